"""What a recording makes of a cluster's changes, judged by how it plays."""

import gc
import json
import tracemalloc
from itertools import count, pairwise

import pytest

from pumice.api.formats import line_of
from pumice.api.times import format_time
from pumice.live.recording.recording import Recording
from pumice.live.recording.redaction import Redactor
from pumice.sim.cluster.patches import merged
from tests.support.cli import run
from tests.support.driver import START, decoded
from tests.support.job_cluster import job
from tests.support.manifests import gang, manifest, member, node, pod, pod_group

RUNNING = {"spec": {"nodeName": "n1"}, "status": {"phase": "Running"}}
DONE = {"status": {"phase": "Succeeded"}}


class Tape:
    """Times are seconds from the start."""

    def __init__(self, *manifests, write=None):
        self.lines, self.objects, self.uids = [], {}, count(1)
        self.recording = Recording(Redactor(), write or (lambda each: self.lines.append(line_of(each))), START)
        self.recording.begin([self._stamped(each, -100) for each in manifests])

    def _stamped(self, given, at):
        stamps = {"uid": f"{next(self.uids):08}-0000-0000-0000-000000000000"}
        given["metadata"] |= stamps | {"creationTimestamp": format_time(START + at)}
        self.objects[given["metadata"]["name"]] = given
        return decoded(given)

    def create(self, at, *manifests, late=0):
        for each in manifests:
            self.recording.changed(None, self._stamped(each, at), START + at + late, after_gap=bool(late))

    def patch(self, at, name, *patches):
        for patch in patches:
            old, self.objects[name] = self.objects[name], merged(self.objects[name], patch)
            self.recording.changed(decoded(old), decoded(self.objects[name]), START + at)

    def delete(self, at, *names):
        for name in names:
            self.recording.changed(decoded(self.objects.pop(name)), None, START + at)

    def play(self, *more):
        done = run("simulate", "-f", "-", "-o", "json", objects=more or None, stdin=b"\n".join(self.lines))
        assert not done.stderr
        return [(each["time"], each["type"], each["name"]) for each in done.json()["events"]]


def owned_by(owner, owned):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    owned["metadata"]["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    return owned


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


def held_job(tape):
    """A Volcano Job that comes at 2.5, while the only node is taken until 10."""
    tape.create(1, pod("first"))
    tape.patch(1, "first", RUNNING)
    tape.create(2.5, owner := job(name="owner", runningEstimate="1h"))
    tape.create(2.5, owned_by(owner, pod_group("held", 1, minResources={"cpu": "1"})))
    return owned_by(owner, member("held", "held-0"))


def test_a_jobs_wait_for_admission_is_no_part_of_the_workload():
    tape = Tape(node("n1", 1))
    its_pod = held_job(tape)
    tape.patch(10, "first", DONE)
    tape.create(10.1, its_pod)

    assert (2.5, "Bound", "held-0") in tape.play(node("n2"))
    assert json.loads(tape.lines[-1])["metadata"]["annotations"]["scheduling.pumice/expected-run-time"] == "3600s"


def test_a_job_that_ranks_ahead_and_starts_meanwhile_has_not_overtaken_it():
    tape = Tape(node("n1", 1))
    its_pod = held_job(tape)
    tape.create(2.9, pod("ahead"))
    tape.patch(10, "first", DONE)
    tape.patch(10.01, "ahead", RUNNING)
    tape.create(10.1, its_pod)

    assert (2.5, "Bound", "held-0") in tape.play(node("n2"))


@pytest.mark.parametrize(
    ("at", "priority"), [(3, 0), (2.1, 0), (1.5, -1)], ids=["a later pod", "one of the same second", "a lesser one"]
)
def test_a_job_that_was_overtaken_while_its_pods_were_made_is_overtaken_again(at, priority):
    tape = Tape(node("n1", 1))
    its_pod = held_job(tape)
    tape.create(at, pod("rival", priority=priority))
    tape.patch(10, "first", DONE)
    tape.patch(10.01, "rival", RUNNING)
    tape.create(10.1, its_pod)
    tape.patch(20.01, "rival", DONE)

    assert [name for _, kind, name in tape.play() if kind == "Bound"] == ["first", "rival", "held-0"]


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
