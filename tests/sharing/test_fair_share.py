"""Fair share over time: a queue's past use lowers its rank, fades, and outlives the scheduler."""

import json

import pytest

from pumice.api.effects import Failure, Patch, RecordEvent
from tests.support import sharing, yunikorn
from tests.support.cli import simulate
from tests.support.configs import policy_of, volcano
from tests.support.driver import Driver
from tests.support.sharing import queue
from tests.support.timelines import final
from tests.support.waits import HOUR, SHORT_WAITS, nodes, starts, task

PAST_USE = "scheduling.pumice/past-use"
FAIR_SHARE = {"presets": ["fair-share"], "halfLife": "1h"}


def contest(at):
    return [task(name, 4, 10, at=at, queue=name) for name in ("a", "b")]


def winner(objects, *configs):
    started = starts([*nodes(1), *objects], *configs)
    return min("ab", key=started.get)


@pytest.mark.parametrize(
    ("config", "first"),
    [
        pytest.param(FAIR_SHARE, "b", id="fair-share"),
        pytest.param(SHORT_WAITS, "b", id="short-waits"),
        pytest.param(SHORT_WAITS | {"halfLife": "0s"}, "a", id="switched off"),
        pytest.param({"presets": []}, "a", id="no preset"),
    ],
)
def test_the_queue_that_has_used_less_goes_first(config, first):
    assert winner([queue("a"), queue("b"), task("past", 4, 100, queue="a"), *contest(200)], config) == first


@pytest.mark.parametrize(("half_life", "first"), [("1h", "a"), ("100h", "b")])
def test_old_use_fades(half_life, first):
    past = task("much", 4, 2 * HOUR, queue="a"), task("little", 4, HOUR, at=8 * HOUR, queue="b")
    assert winner([queue("a"), queue("b"), *past, *contest(9 * HOUR)], FAIR_SHARE | {"halfLife": half_life}) == first


@pytest.mark.parametrize(
    ("spec", "plugin", "first"),
    [
        ({}, "proportion", "b"),
        ({"weight": 3}, "proportion", "a"),
        ({"priority": 1}, "proportion", "a"),
        ({"deserved": 3}, "capacity", "a"),
    ],
)
def test_use_is_measured_against_what_a_queue_is_due(spec, plugin, first):
    queues = queue("a", **spec), queue("b", deserved=1 if "deserved" in spec else None)
    past = task("much", 2, 100, queue="a"), task("little", 1, 100, queue="b")
    assert winner([*queues, *past, *contest(200)], FAIR_SHARE, volcano("gang", "predicates", plugin)) == first


def test_a_siblings_use_counts_against_the_whole_branch():
    queues = queue("team"), queue("a", parent="team"), queue("mate", parent="team"), queue("z"), queue("b", parent="z")
    config = volcano("gang", "predicates", {"name": "capacity", "enableHierarchy": True})
    assert winner([*queues, task("past", 4, 100, queue="mate"), *contest(200)], FAIR_SHARE, config) == "b"


def test_it_orders_the_queues_of_a_queues_yaml():
    apps = [("past", "a", 0), ("a", "a", 200), ("b", "b", 200)]
    pods = [yunikorn.app(name, f"root.{path}", cpu=4, at=at, run=100)[0] for name, path, at in apps]
    assert winner(pods, FAIR_SHARE, yunikorn.queues_yaml(yunikorn.queue("a"), yunikorn.queue("b"))) == "b"


def test_the_record_is_an_average_that_halves():
    objects = [*nodes(1), queue("a"), task("past", 2, HOUR, queue="a"), task("clock", 0, 2 * HOUR)]
    root = final(simulate(objects, config=FAIR_SHARE), "Queue")["root"]
    record = json.loads(root["metadata"]["annotations"][PAST_USE])
    assert record == {"version": 1, "time": "2026-01-01T02:00:00Z", "queues": {"a": [0.125, 0]}}


def started_afresh(*objects):
    return Driver(*nodes(1), *objects, policy=policy_of(FAIR_SHARE))


def records(effects):
    return [each for each in effects if isinstance(each, Patch) and PAST_USE in str(each.patch)]


def test_it_survives_a_restart_and_is_seldom_written():
    driver = started_afresh(queue("root"), queue("a"), queue("b"), sharing.pod("past", 3, queue="a"))
    assert len(records(driver.report())) == 1
    driver.settle(after=HOUR)
    assert not records(driver.report()), "nothing has changed"
    written = 0
    for index in range(25):
        driver.apply(sharing.pod(f"brief{index}", "10m", queue="a"))
        driver.settle(after=1)
        written += len(records(driver.report()))
    assert written == 2

    successor = started_afresh(*(each for (kind, _), each in driver.objects.items() if kind == "Queue"), *contest(0))
    assert list(successor.settle(after=2 * HOUR)) == ["b"]


def test_a_write_that_failed_is_made_again():
    driver = started_afresh(queue("root"), queue("a"), sharing.pod("past", 3, queue="a"))
    driver.settle()
    [write] = records(driver.engine.report(driver.now))
    driver.engine.failed(write, Failure.UNAVAILABLE, "timed out", driver.now)
    assert records(driver.report()) == []
    driver.settle(after=1)
    assert len(records(driver.report())) == 1


@pytest.mark.parametrize(
    "text",
    [
        "{",
        '{"version": 2, "time": "2027-01-15T08:00:00Z", "queues": {"a": [1, 0]}}',
        '{"version": 1, "time": "yesterday", "queues": {"a": [1, 0]}}',
        '{"version": 1, "time": "2027-01-15T08:00:00Z", "queues": {"b": [-1, 0]}}',
    ],
)
def test_a_record_that_cannot_be_read_is_reported_and_not_used(text):
    driver = started_afresh(queue("root", notes={PAST_USE: text}), queue("a"), queue("b"), *contest(0))
    assert list(driver.settle()) == ["a"]
    [event] = [each for each in driver.engine.report(driver.now) if isinstance(each, RecordEvent)]
    assert (event.target.name, event.reason) == ("root", "InvalidPastUse")


def test_node_pools_keep_separate_records():
    pools = [sharing.manifests.node(name, 4, labels={"pool": name}) for name in "xy"]
    objects = [*pools, queue("a"), task("past", 4, 100, queue="a")]

    results = (simulate(objects, f"--node-selector=pool:{name}", config=FAIR_SHARE) for name in "xy")

    (first,), (second,) = (final(each, "Queue")["root"]["metadata"]["annotations"] for each in results)
    assert first != second
    assert first.startswith(PAST_USE)
