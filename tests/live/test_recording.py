"""What a recording makes of a cluster's changes, judged by how it plays."""

import gc
import tracemalloc
from itertools import pairwise

import pytest

from pumice.api.times import format_time
from tests.support.driver import START
from tests.support.manifests import gang, manifest, node, pod, pod_group
from tests.support.tape import DONE, RUNNING, Tape, owned_by


def test_a_pod_runs_for_as_long_from_whenever_it_starts():
    since = {"phase": "Running", "startTime": format_time(START - 50)}
    tape = Tape(node("n1", 1), pod("old", nodeName="n1", status=since))
    tape.create(1, pod("new", annotations={"sim.pumice/run-for": "1h"}))
    tape.patch(10, "old", DONE)
    tape.patch(10, "new", RUNNING)
    tape.patch(15, "new", {"status": {"phase": "Failed"}})
    tape.delete(16, "old", "new")

    assert tape.play() == [(10, "Succeeded", "old"), (10, "Bound", "new"), (15, "Failed", "new")]
    assert tape.play(node("n2")) == [(1, "Bound", "new"), (6, "Failed", "new"), (10, "Succeeded", "old")]


def test_an_evicted_pod_goes_when_it_went_and_holds_its_room_until_then():
    tape = Tape(node("n1", 1))
    tape.create(1, pod("victim", terminationGracePeriodSeconds=30), pod("waiter"))
    tape.patch(1, "victim", RUNNING)
    marked = {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "Any"}]}}
    tape.patch(5, "victim", marked, {"metadata": {"deletionTimestamp": format_time(START + 35)}})
    tape.delete(8, "victim")

    assert tape.play() == [(1, "Bound", "victim"), (5, "Deleted", "victim"), (8, "Bound", "waiter")]


@pytest.mark.parametrize("order", [1, -1], ids=["the group comes first", "its pods come first"])
def test_a_job_that_is_submitted_again_is_another_job(order):
    tape = Tape(node("n1", 2))
    for at in (1, 20):
        tape.create(at, *gang("train", 2)[::order])
        for name in ("train-0", "train-1"):
            tape.patch(at, name, RUNNING)
        for name in ("train-0", "train-1"):
            tape.patch(at + 10, name, DONE)
        tape.delete(at + 11, "train", "train-0", "train-1")
    blocker = pod("blocker", 2, nodeName="n1", annotations={"sim.pumice/run-for": "100s"})

    starts = [(time, name[-2:]) for time, kind, name in tape.play(blocker) if kind == "Bound"]

    assert sorted(starts) == [(100, "-0"), (100, "-1"), (110, "-0"), (110, "-1")]


def test_a_gated_pod_arrives_when_it_is_let_in():
    tape = Tape(node("n1"))
    tape.create(1, pod("gated", schedulingGates=[{"name": "example.com/quota"}]))
    tape.patch(7, "gated", {"spec": {"schedulingGates": None}})

    assert tape.play() == [(7, "Bound", "gated")]


def test_what_happened_while_a_watch_was_down_is_timed_by_the_cluster():
    tape = Tape(node("n1"))
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(START + 20)}
    ended = {"name": "main", "state": {"terminated": {"finishedAt": format_time(START + 49)}}}
    status = {"phase": "Succeeded", "conditions": [bound], "containerStatuses": [ended]}

    tape.create(9, pod("missed", nodeName="n1", status=status), late=600)

    assert tape.play() == [(10, "Bound", "missed"), (40, "Succeeded", "missed")]


def test_changes_to_nodes_are_played_but_their_heartbeats_are_not_written():
    tape = Tape(node("n1", unschedulable=True), pod("web"))
    written = len(tape.lines)
    tape.patch(1, "n1", {"metadata": {"annotations": {"hami.io/node-handshake": "now"}}})
    tape.patch(2, "n1", {"status": {"images": [{"names": ["new"]}]}})
    assert len(tape.lines) == written

    tape.patch(5, "n1", {"spec": {"unschedulable": None}})
    tape.delete(9, "n1")

    assert tape.play() == [(5, "Bound", "web"), (9, "Deleted", "web")]


def test_pods_that_a_controller_makes_a_gang_of_are_one_in_the_replay():
    tape = Tape(node("n1", 1))
    tape.create(1, owner := manifest("batch/v1", "Job", "mpi"))
    name = f"podgroup-{owner['metadata']['uid']}"
    tape.create(1, owned_by(owner, pod("a")), owned_by(owner, pod("b")), owned_by(owner, pod_group(name, 2)))
    for each in "ab":
        tape.patch(2, each, {"metadata": {"annotations": {"scheduling.k8s.io/group-name": name}}})

    assert tape.play() == []
    assert len(tape.play(node("n2"))) == 2


def test_memory_does_not_grow_with_history():
    tape = Tape(node("n1"), write=lambda _: None)

    def held_after(numbers):
        for number in numbers:
            tape.create(number, *gang(f"job-{number}", 1))
            tape.patch(number + 1, f"job-{number}-0", RUNNING, DONE)
            tape.delete(number + 1, f"job-{number}", f"job-{number}-0")
        for each in gc.get_objects():  # they are bounded, but far from full
            if type(each) is type(format_time):
                each.cache_clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    gc.unfreeze()  # a driver that ran in this process has hidden the caches from `get_objects`
    tracemalloc.start()
    try:
        held = [held_after(range(first, first + 300)) for first in range(1, 1200, 300)]
    finally:
        tracemalloc.stop()

    # A leak shows in every stretch. The decoder's table of recent strings fills in the first.
    assert min(after - before for before, after in pairwise(held)) < 300 * 30
