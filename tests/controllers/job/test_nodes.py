"""What a Job makes of what nodes do to its pods, with statuses as kubelets write them."""

import msgspec
import pytest

from pumice.api import kinds
from pumice.api.decoding import decode
from tests.support.job_cluster import Cluster, job, on, running, task
from tests.support.manifests import node

BOTH = [on("PodEvicted", "RestartJob"), on("PodFailed", "TerminateJob")]
REFUSED = {"reason": "UnexpectedAdmissionError", "message": "Pod was rejected: Allocate failed"}


def exited(**codes):
    return [{"name": name, "state": {"terminated": {"exitCode": code}}} for name, code in sorted(codes.items())]


def disrupted(reason):
    return [{"type": "DisruptionTarget", "status": "True", "reason": reason}]


def fail(cluster, name, **status):
    document = cluster.pod(name).json()
    document["spec"]["nodeName"], document["status"] = "n1", {"phase": "Failed", **status}
    cluster.server.update(decode(kinds.POD, msgspec.json.encode(document)))
    return cluster.settle()


def lose(cluster, name, *, ready="Unknown"):
    """The pod is deleted with a grace period of 30 s, and stays."""
    if not cluster.all(kinds.NODE):
        lost = node("n1")
        lost["status"]["conditions"] = [{"type": "Ready", "status": ready}]
        cluster.add(lost)
    cluster.stuck.add(name)
    cluster.server.update(cluster.pod(name), node_name="n1", deleted=cluster.server.now + 30)
    return cluster.settle()


@pytest.mark.parametrize(
    ("status", "phase"),
    [
        pytest.param({"conditions": disrupted("PreemptionByScheduler")}, "Running", id="preempted"),
        pytest.param(
            {"conditions": disrupted("TerminationByKubelet"), "reason": "Terminated"}, "Running", id="shutdown"
        ),
        pytest.param(
            {"reason": "Evicted", "message": "The node was low on resource: memory."}, "Running", id="pressure"
        ),
        pytest.param(REFUSED, "Running", id="refused by a kubelet that restarted"),
        pytest.param({"reason": "Evicted", "message": "Usage exceeds the limit 1Gi."}, "Terminated", id="own limit"),
        pytest.param({"reason": "DeadlineExceeded"}, "Terminated", id="own deadline"),
        pytest.param({}, "Terminated", id="own failure"),
    ],
)
def test_an_evicted_pod_raises_pod_evicted_whatever_its_exit_code(status, phase):
    cluster = fail(running(policies=BOTH), "worker-0", containerStatuses=exited(main=143), **status)

    assert (cluster.status.state.phase, cluster.status.retry_count) == (phase, int(phase == "Running"))


def test_a_deleted_pod_that_exits_with_143_has_not_failed():
    cluster = lose(running(policies=BOTH), "worker-0", ready="True")
    assert (cluster.pod("worker-0").status.exit_code, cluster.status.state.phase) == (143, "Running")

    cluster.stuck.clear()
    assert (cluster.settle().status.state.phase, cluster.status.retry_count) == ("Running", 1)


@pytest.mark.parametrize(("ready", "overdue_after"), [("Unknown", 30), ("False", 30), ("True", 150)])
def test_a_job_restarts_beside_a_pod_that_stays_terminating(ready, overdue_after):
    cluster = lose(running(policies=BOTH), "worker-0", ready=ready)
    assert cluster.wait(overdue_after - 1).status.retry_count == 0

    status = cluster.wait(1).status

    assert (status.state.phase, status.retry_count, status.running, status.terminating) == ("Running", 1, 2, 1)
    assert cluster.runs == {"worker-0": 1, "worker-0-r1": 1, "worker-1": 2}
    assert cluster.pod("worker-0-r1").json()["spec"]["hostname"] == "train-worker-0"


@pytest.mark.parametrize("seed", range(6))
def test_spare_names_outlast_a_crash_and_the_going_of_the_old_pods(seed):
    cluster = Cluster(seed).add(job(policies=BOTH, maxRetry=9))
    lose(lose(cluster, "worker-0").wait(30), "worker-0-r1").restart()
    cluster.settle().wait(30).restart()
    cluster.settle().stuck.clear()

    assert cluster.wait(600).pods == {"worker-0-r2": "Running", "worker-1": "Running"}
    assert (cluster.status.retry_count, cluster.status.terminating) == (2, 0)
    assert cluster.evict("worker-1").pods == {"worker-0": "Running", "worker-1": "Running"}


def test_a_stop_does_not_wait_for_ever_for_a_pod_on_a_lost_node():
    cluster = lose(running(policies=[on("PodEvicted", "AbortJob")]), "worker-0").wait(30)

    assert (cluster.status.state.phase, list(cluster.pods)) == ("Aborted", ["worker-0"])


@pytest.mark.parametrize("policies", [[], [on("*", "RestartJob")]])
def test_a_refused_pod_is_made_again_after_growing_pauses_and_uses_no_run(policies):
    cluster = Cluster()
    cluster.unschedulable.add("worker-0")
    cluster.add(job(policies=policies, maxRetry=1))

    for second in range(200):
        if not cluster.pod("worker-0").status.ended:
            fail(cluster, "worker-0", **REFUSED)
        if second == 0:
            cluster.server.patch(cluster.all(kinds.POD_GROUP)[0], {"status": {"phase": "Unknown"}}, status=True)
        cluster.wait(1)

    assert cluster.runs == {"worker-0": 9, "worker-1": 1}  # at 0, 1, 3, 7, 15, 31, 63, 123 and 183 s
    state = cluster.status.state
    assert (state.phase, state.reason, cluster.status.retry_count) == ("Pending", "PodRefused", 0)
    assert "train-worker-0 was refused on node n1: UnexpectedAdmissionError: Pod was rejected" in state.message
    cluster.server.patch(cluster.all(kinds.POD_GROUP)[0], {"status": {"phase": "Running"}}, status=True)
    cluster.settle().unschedulable.clear()
    assert cluster.wait(60).status.state.reason == "PodsStarted"


@pytest.mark.parametrize(
    ("init", "main", "phase"),
    [
        pytest.param({"fetch": 0, "proxy": 0}, {"train": 3, "logs": 4}, "Aborted", id="the spec's order"),
        pytest.param({"fetch": 0, "proxy": 0}, {"train": 0, "logs": 3}, "Aborted", id="the first that failed"),
        pytest.param({"fetch": 3, "proxy": 143}, {}, "Aborted", id="an init container"),
        pytest.param({"fetch": 0, "proxy": 3}, {"train": 4, "logs": 0}, "Terminated", id="never a sidecar"),
    ],
)
def test_the_exit_code_is_that_of_the_first_container_in_the_spec_that_failed(init, main, phase):
    containers = {
        "initContainers": [{"name": "proxy", "image": "i", "restartPolicy": "Always"}, {"name": "fetch", "image": "i"}],
        "containers": [{"name": "train", "image": "i"}, {"name": "logs", "image": "i"}],
    }
    cluster = running(task(pod=containers), policies=[{"exitCode": 3, "action": "AbortJob"}, BOTH[1]])

    fail(cluster, "worker-0", initContainerStatuses=exited(**init), containerStatuses=exited(**main))

    assert cluster.status.state.phase == phase
