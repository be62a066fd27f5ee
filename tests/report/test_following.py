"""The history of a running scheduler: its bounds, and that it never holds the scheduler up."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from pumice.api.admission import prepare
from pumice.api.effects import Evict
from pumice.api.kinds import NODE, POD, POD_GROUP
from pumice.engine import Engine
from pumice.live import slices
from pumice.policy.defaults import DEFAULT_POLICY
from pumice.report.history import live as following
from pumice.report.history.builder import HistoryBuilder
from pumice.report.html.document import data
from tests.support.manifests import gang, node, pod


class Watched:
    """An engine that is followed as the live driver's is, on a clock that the test sets."""

    def __init__(self, monkeypatch):
        self.now, self.engine, self.following = 1000.0, Engine(DEFAULT_POLICY), following.LiveHistory()
        supervisor = SimpleNamespace(engine=self.engine, is_sound=True)
        self.driver = SimpleNamespace(
            is_current=True, supervisor=supervisor, thread=SimpleNamespace(idle=AsyncMock()), informers=[], shadow=None
        )
        monkeypatch.setattr(following, "time", SimpleNamespace(time=lambda: self.now))
        monkeypatch.setattr(slices, "time", SimpleNamespace(monotonic=lambda: 0))
        monkeypatch.setattr(following, "_REST_SECONDS", 0)

    def add(self, kind, manifest):
        manifest["metadata"]["uid"] = manifest["metadata"]["name"]
        self.engine.observe(obj := prepare(kind, manifest))
        self.following.changed(None, obj)
        return obj

    def remove(self, obj):
        self.engine.forget(obj)
        self.following.changed(obj, None)

    async def look(self):
        writing = asyncio.create_task(self.following.follow(self.driver))
        for _ in range(5):
            await asyncio.sleep(0)
        async with self.following.paused(self.driver, "") as run:
            writing.cancel()
            return run and json.loads(b"".join(data([run], {})))["runs"][0]


@pytest.fixture
def watched(monkeypatch):
    made = Watched(monkeypatch)
    made.add(NODE, node("n", gpus=8))
    made.add(POD, pod("lasting", nodeName="n"))
    asyncio.run(made.look())
    return made


def names(run):
    return [row[1] for row in run["jobs"]["rows"]]


def come_and_go(watched, count, seconds):
    for index in range(count):
        obj = watched.add(POD, pod(f"p{index}", nodeName="n"))
        watched.now += seconds
        watched.remove(obj)


def test_only_so_many_rows_of_the_past_are_kept(watched, monkeypatch):
    monkeypatch.setattr(following, "MOST_ROWS", 4)
    come_and_go(watched, 50, 1)

    run = asyncio.run(watched.look())

    assert names(run) == ["default/lasting", "default/p48", "default/p49"]
    assert (run["horizon"], run["now"], len(run["stints"]["rows"])) == (48, 50, 3)


def test_only_a_day_is_kept(watched):
    come_and_go(watched, 4, 10 * 3600)

    run = asyncio.run(watched.look())

    assert names(run) == ["default/lasting", "default/p1", "default/p2", "default/p3"]
    assert run["now"] - run["horizon"] == 24 * 3600


def test_a_burst_is_worked_off_in_slices(watched, monkeypatch):
    come_and_go(watched, 50, 1)
    turns, seen, see = [0], [], HistoryBuilder.see
    monkeypatch.setattr(slices.time, "monotonic", lambda: len(seen) / 1000)  # each change takes a millisecond
    monkeypatch.setattr(HistoryBuilder, "see", lambda *arguments: seen.append(turns[0]) or see(*arguments))

    async def schedule_beside():
        looking = asyncio.create_task(watched.look())
        while not looking.done():
            turns[0] += 1
            await asyncio.sleep(0)

    asyncio.run(schedule_beside())

    assert len(seen) == 100
    assert max(map(seen.count, seen)) <= 3


def test_an_eviction_counts_though_the_pod_is_seen_to_go_first(watched):
    victim = watched.add(POD, pod("victim", gpus=2, nodeName="n"))
    watched.now += 60
    watched.remove(victim)
    watched.following.wrote(Evict(victim, "n", "Preempted"))

    run = asyncio.run(watched.look())

    assert run["interruptions"]["rows"] == [[0, 60, 1, "default/victim", "default", "", "", "Preempted", 1, 1, 120]]
    assert run["overheads"]["rows"] == [["default", "n", 2, 0, 0, 60]]


@pytest.mark.parametrize("order", ["aAbB", "aBAb", "abAB", "ABab", "AbaB"])
def test_a_gangs_eviction_is_one_row_in_whichever_order_the_answers_and_the_ends_come(watched, order):
    group, *members = gang("train", 2, gpus=2, nodeName="n")
    watched.add(POD_GROUP, group)
    disrupted = {"phase": "Running", "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "Any"}]}
    pods = dict(zip("ab", (watched.add(POD, each | {"status": disrupted}) for each in members), strict=True))
    asyncio.run(watched.look())
    watched.now += 60
    for step in order:
        if step.islower():
            watched.remove(pods[step])
        else:
            watched.following.wrote(Evict(pods[step.lower()], "n", "Preempted"))

    run = asyncio.run(watched.look())

    assert [row[-4:] for row in run["interruptions"]["rows"]] == [["Preempted", 2, 2, 240]]


def test_live_losses_go_by_the_checkpoints_that_a_pod_declares(watched):
    declared = {"scheduling.pumice/checkpoint-interval": "1m", "scheduling.pumice/start-up-time": "10s"}
    victim = watched.add(POD, pod("victim", gpus=2, nodeName="n", annotations=declared))
    watched.now += 150
    watched.following.wrote(Evict(victim, "n", "Preempted"))
    watched.remove(victim)

    run = asyncio.run(watched.look())

    assert [row[-3:] for row in run["overheads"]["rows"]] == [[0, 0, 10], [0, 130, 150]]


def test_a_fault_stays_with_the_history_which_starts_again(watched, monkeypatch, caplog):
    come_and_go(watched, 1, 1)
    with monkeypatch.context() as patch:
        patch.setattr(HistoryBuilder, "see", lambda *_: 1 / 0)
        assert asyncio.run(watched.look()) is None

    assert "a fault in the dashboard" in caplog.text
    assert names(asyncio.run(watched.look())) == ["default/lasting"]
