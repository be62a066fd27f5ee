"""Restarts and evictions in a recording: played as they were, and under a change that adds or avoids them."""

import pytest

from pumice.api.times import format_time
from tests.support.driver import START
from tests.support.job_cluster import job, task
from tests.support.manifests import gang, manifest, member, node, pod, pod_group, priority_class
from tests.support.tape import DONE, RUNNING, Tape, owned_by

FAILED = {"status": {"phase": "Failed"}}
PREEMPTED = {
    "status": {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]}
}
RESTARTS = [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}]
EVICTS_AT_ONCE = "--config", "gpu-packing"  # without `goodput`, which would wait for a checkpoint
WORKERS = ("train-worker-0", "train-worker-1")


def times(events, kind, prefix):
    return [time for time, what, name in events if what == kind and name.startswith(prefix)]


def intruder(at, seconds, cpu=2):
    """What a what-if adds: a pod that evicts others."""
    played = {"sim.pumice/submit-at": f"{at}s", "sim.pumice/run-for": f"{seconds}s"}
    return priority_class("high", 10), pod("intruder", cpu, annotations=played, priorityClassName="high")


def submit_job(tape, at, **spec):
    tape.create(at, job(task(metadata={"annotations": {"sim.pumice/run-for": "1s"}}), policies=RESTARTS, **spec))
    owner = tape.objects["train"]
    tape.create(at, owned_by(owner, pod_group(f"train-{owner['metadata']['uid']}", 2)))


def start_job(tape, at, version=0):
    """As its controller and the scheduler would."""
    owner = tape.objects["train"]
    for name in WORKERS:
        made = member(f"train-{owner['metadata']['uid']}", name, task="worker")
        made["metadata"]["annotations"]["volcano.sh/job-version"] = str(version)
        tape.create(at, owned_by(owner, made))
        tape.patch(at, name, RUNNING)
    set_phase(tape, at, "Running", version)


def set_phase(tape, at, phase, version):
    tape.patch(at, "train", {"status": {"state": {"phase": phase}, "version": version}})


def finish(tape, at, *names):
    for name in names:
        tape.patch(at, name, DONE)


def evict(tape, at, *names):
    for name in names:
        tape.patch(at, name, PREEMPTED)
    tape.delete(at, *names)


def run_urgent_pod(tape, at, seconds, cpu=2):
    tape.create(at, pod("urgent", cpu, priority=10))
    tape.patch(at, "urgent", RUNNING)
    tape.patch(at + seconds, "urgent", DONE)


def test_a_jobs_wait_is_no_part_of_the_workload_even_if_it_never_got_pods():
    tape = Tape(node("n1", 1))
    submit_job(tape, 2.5)

    assert tape.play() == []
    assert tape.play(node("n2")) == [(2.5, "Bound", name) for name in WORKERS]


def test_a_job_does_not_wait_for_gates_that_only_the_cluster_could_lift():
    tape = Tape(node("n1", 2))
    tape.create(1, job(task(pod={"schedulingGates": [{"name": "example.com/approval"}]})))

    assert times(tape.play(), "Bound", "train") == [1, 1]


@pytest.mark.parametrize("template", [{"metadata": [1]}, {"spec": [1]}, {"spec": {"schedulingGates": "x"}}, {}])
def test_a_job_with_a_malformed_template_does_not_spoil_the_recording(template):
    tape = Tape(node("n1"), job(task() | {"template": template}), pod("web"))

    assert tape.play() == [(0, "Bound", "web")]


def test_a_job_that_failed_and_restarted_does_so_again_whenever_it_starts():
    tape = Tape(node("n1", 2))
    submit_job(tape, 1)
    start_job(tape, 1)
    tape.patch(101, WORKERS[0], FAILED)
    set_phase(tape, 101.1, "Restarting", 1)
    tape.delete(101.2, *WORKERS)
    start_job(tape, 102, version=1)
    finish(tape, 132, *WORKERS)

    for delay, more in (0, ()), (499, intruder(0, 500)):
        events = tape.play(*more)

        assert times(events, "Bound", "train") == [1 + delay] * 2 + [101 + delay] * 2
        assert times(events, "Failed", "train") == [101 + delay]
        assert times(events, "Succeeded", "train") == [131 + delay] * 2


@pytest.mark.parametrize(
    ("second_run", "declared", "whole"),
    [
        pytest.param(300, {}, 300, id="it started over"),
        pytest.param(40, {}, 140, id="it must have saved its work"),
        pytest.param(300, {"scheduling.pumice/checkpoint-interval": "30s"}, 390, id="it declares checkpoints"),
    ],
)
def test_an_eviction_is_played_only_if_the_replay_evicts_too(second_run, declared, whole):
    tape = Tape(node("n1", 2))
    submit_job(tape, 1, metadata={"annotations": declared})
    start_job(tape, 1)
    evict(tape, 101, *WORKERS)
    run_urgent_pod(tape, 101, 50)
    start_job(tape, 151, version=1)
    finish(tape, 151 + second_run, *WORKERS)

    as_it_was, with_more_room = tape.play(flags=EVICTS_AT_ONCE), tape.play(node("n2", 4))

    assert times(as_it_was, "Evicted", "train") == [101, 101]
    assert times(as_it_was, "Succeeded", "train") == [151 + second_run] * 2
    assert {kind for _, kind, _ in with_more_room} == {"Bound", "Succeeded"}
    assert times(with_more_room, "Succeeded", "train") == [1 + whole] * 2


def a_job(tape, annotations):
    submit_job(tape, 1, metadata={"annotations": annotations})
    start_job(tape, 1)
    return WORKERS


def a_gang(tape, annotations):
    group, *members = gang("train", 2)
    group["metadata"]["annotations"] = annotations
    tape.create(1, group, *members)
    for name in (names := ("train-0", "train-1")):
        tape.patch(1, name, RUNNING)
    return names


@pytest.mark.parametrize("workload", [a_job, a_gang])
@pytest.mark.parametrize(("declared", "end"), [({}, 1150), ({"scheduling.pumice/checkpoint-interval": "40s"}, 1070)])
def test_a_job_that_only_the_replay_evicts_comes_back(workload, declared, end):
    tape = Tape(node("n1", 2))
    finish(tape, 1001, *workload(tape, declared))

    events = tape.play(*intruder(100, 50), flags=EVICTS_AT_ONCE)

    assert times(events, "Evicted", "train") == [100, 100]
    assert times(events, "Bound", "train") == [1, 1, 150, 150]
    assert times(events, "Succeeded", "train") == [end, end]


def test_a_pod_that_ran_before_the_recording_comes_back_too_but_a_daemon_goes_with_its_node():
    since = {"phase": "Running", "startTime": format_time(START - 50)}
    daemon = pod("daemon", 0, nodeName="n1", status=since)
    daemon["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d"}]
    tape = Tape(node("n1", 2), pod("old", nodeName="n1", status=since), daemon)
    tape.patch(450, "old", DONE)
    failing = manifest("v1", "Node", "n1", annotations={"sim.pumice/submit-at": "1s", "sim.pumice/outages": "10s-20s"})

    events = tape.play(failing | {"status": tape.objects["n1"]["status"]})

    assert events[2:] == [(20, "Bound", "old"), (520, "Succeeded", "old")]


def test_the_replacement_of_an_evicted_pod_is_no_new_work():
    tape = Tape(node("n1", 2))
    tape.create(1, owner := manifest("batch/v1", "Job", "once"))
    tape.create(1, owned_by(owner, pod("once-abcde", 2)))
    tape.patch(1, "once-abcde", RUNNING)
    evict(tape, 101, "once-abcde")
    run_urgent_pod(tape, 101, 50)
    tape.create(111, owned_by(owner, pod("once-fghij", 2)))
    tape.patch(151, "once-fghij", RUNNING)
    finish(tape, 451, "once-fghij")

    def of_job(events):
        return [(time, kind, name[5]) for time, kind, name in events if name.startswith("once")]

    assert of_job(tape.play()) == [
        (1, "Bound", "a"),
        (101, "Evicted", "a"),
        (151, "Bound", "f"),
        (451, "Succeeded", "f"),
    ]
    assert of_job(tape.play(node("n2", 2))) == [(1, "Bound", "a"), (301, "Succeeded", "a")]


@pytest.mark.parametrize("names", [("train-0", "train-1"), ("again-0", "again-1")], ids=["the same names", "others"])
def test_a_gang_that_its_operator_restarts_never_starts_in_part(names):
    tape = Tape(node("n1", 2))
    tape.delete(50, *a_gang(tape, {}))
    tape.create(51, pod("web"))
    tape.create(400, *(member("train", name) for name in names))

    events = tape.play()

    assert [name for _, kind, name in events if kind == "Bound"] == ["train-0", "train-1", "web"]
    assert times(events, "Deleted", "train") == [50, 50]


def test_a_pod_that_a_drain_deleted_goes_when_it_went():
    tape = Tape(node("n1", 2))
    a_job(tape, {})
    tape.delete(300, WORKERS[1])
    set_phase(tape, 300.1, "Restarting", 1)
    tape.delete(300.2, WORKERS[0])
    start_job(tape, 301, version=1)
    finish(tape, 321, *WORKERS)

    events = tape.play()

    assert times(events, "Bound", "train") == [1, 1, 300, 300]
    assert times(events, "Succeeded", "train") == [320, 320]


def test_a_job_that_was_deleted_as_it_ran_has_its_run_time_and_one_that_waited_goes():
    tape = Tape(node("n1", 2))
    a_job(tape, {})
    tape.delete(61, "train", *WORKERS)
    submit_job(tape, 70, minAvailable=2)
    tape.delete(80, "train")

    events = tape.play(*intruder(0, 500))

    assert times(events, "Bound", "train") == [500, 500]
    assert times(events, "Succeeded", "train") == [560, 560]


def test_a_command_reaches_a_job_whose_name_was_used_before():
    tape = Tape(node("n1", 4))
    finish(tape, 5, *a_job(tape, {}))
    set_phase(tape, 5, "Completed", 0)
    tape.delete(6, "train", *WORKERS)
    submit_job(tape, 10)
    target = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "train"}
    tape.create(30, manifest("bus.volcano.sh/v1alpha1", "Command", "c", action="AbortJob", target=target, reason="why"))
    tape.delete(30.1, "c")

    assert times(tape.play(), "Deleted", "train") == [30, 30]
    assert not any(b"why" in line for line in tape.lines)


@pytest.mark.parametrize("workload", [a_job, a_gang])
def test_what_had_not_ended_runs_on_whatever_it_declares(workload):
    tape = Tape(node("n1", 2))
    workload(tape, {"scheduling.pumice/expected-run-time": "10s"})

    assert [kind for _, kind, _ in tape.play()] == ["Bound", "Bound"]
