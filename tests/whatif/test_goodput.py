"""Under `goodput`, `explain` tells who is moved or evicted and when the job starts. PUMICE_SEEDS tries more."""

import os
import re
from random import Random

import pytest

from pumice.sim.whatif import adviser
from tests.support import defrag, sharing
from tests.support.cli import explain, run, simulate
from tests.support.reservations import at_hour

SEEDS = range(int(os.environ.get("PUMICE_SEEDS", "12")))
CONFIG = defrag.config("preempt, reclaim", "short-waits")


def running(name, node, gpus, *, since, notes=defrag.SAVES, **keywords):
    """A StatefulSet and its pod, as a dump has them at one o'clock."""
    owner = defrag.owned("StatefulSet", name, node, notes=notes, gpus=gpus, **keywords)
    owner["metadata"] |= {"uid": name, "creationTimestamp": at_hour(1)}
    pod = sharing.pod(f"{name}-0", gpus=gpus, on=node, notes=notes, labels={"app": name}, **keywords)
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": name, "controller": True}
    pod["metadata"]["ownerReferences"] = [reference]
    return [owner, pod | {"status": {"phase": "Running", "startTime": at_hour(1 - since / 60)}}]


def scattered(seed):
    random, objects = Random(seed), [*sharing.CLASSES, *defrag.nodes(4)]
    for index in range(4):
        for name in "ab"[: random.randint(1, 2)]:
            notes = random.choice([defrag.SAVES, defrag.SAVES, {defrag.EVERY: "2h"}, {}])
            keywords = {"since": random.choice([1, 28, 58]), "notes": notes, "grace": random.choice([None, 30])}
            objects += running(f"{name}{index}", f"n{index}", random.choice([1, 2, 4]), priority="low", **keywords)
    return [*objects, defrag.train(random.randint(1, 2), at=None, priority=random.choice(["low", "high"]))]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_start_and_those_who_make_way_are_the_simulated_ones(seed, monkeypatch):
    monkeypatch.setattr(adviser, "_FOR_ALL_UNNAMED", 0)  # remedies have a test of their own
    objects = scattered(seed)
    result = simulate(objects, config=CONFIG, until="48h")
    start = min((time for time, _ in defrag.bindings(result, "train")), default=None)
    evicted = (each for each in result["events"] if each["type"] == "Evicted" and "train" in each["for"]["name"])

    [job] = explain(objects, config=CONFIG)["jobs"]

    assert job["start"]["inSeconds"] == start
    foretold = [(each["pod"], each["reason"]) for each in job["start"].get("evictions", ())]
    assert foretold == sorted((f"default/{each['name']}", each["reason"]) for each in evicted)


def told(*objects):
    return run("explain", "job/default/train", objects=[*sharing.CLASSES, *objects], config=CONFIG).stdout


def test_it_says_whom_a_job_would_move():
    page = told(
        *defrag.nodes(2), defrag.fixed("n1", 4), *running("small", "n0", 1, since=1, grace=30), defrag.train(at=None)
    )

    assert page.startswith("Job default/train can start in 30s by moving 1 pod.\n  It would move default/small-0,")


def test_a_move_that_is_only_worth_its_cost_later_is_in_the_estimate():
    page = told(*defrag.nodes(2), defrag.fixed("n1", 4), *running("small", "n0", 4, since=25), defrag.train(at=None))

    assert page.startswith("Job default/train cannot start: needs a whole node, none is free.")
    assert "Estimated start: in 5m30s" in page
    assert "It then moves default/small-0." in page


def test_it_says_that_an_eviction_waits_for_a_checkpoint():
    old = running("old", "n0", 8, since=28, priority="low")

    lines = told(*defrag.nodes(1), *old, defrag.train(at=None, priority="high")).splitlines()

    assert re.fullmatch(r"Job default/train can start in 2m\S* by evicting 1 pod.", lines[0])
    assert lines[2] == "  It first waits for the next checkpoint of default/old-0, so that less work is lost."
