"""Killed after any write, and behind any watch, the controller brings a Job to the same end."""

import pytest

from pumice.api import kinds
from tests.support.job_cluster import Cluster, job, on, task

SIZE = {"requests": {"storage": "1Gi"}}
CLAIM = {"mountPath": "/data", "volumeClaim": {"accessModes": ["ReadWriteMany"], "resources": SIZE}}


def restarts_then_completes(cluster):
    policies = [on("*", "RestartJob")]
    workers = task(policies=[on("TaskCompleted", "CompleteJob")])
    cluster.add(job(task("master", 1), workers, plugins={"mpi": []}, volumes=[CLAIM], policies=policies))
    cluster.end("worker-0", "worker-1", code=1).evict("master-0").end("worker-0", "worker-1")
    return "Completed", 2, {"master-0": 3, "worker-0": 3, "worker-1": 3}


def runs_out_of_retries(cluster):
    cluster.add(job(maxRetry=2, policies=[on("PodFailed", "RestartJob")]))
    cluster.end("worker-0", code=1).end("worker-1", code=1)
    return "Failed", 2, {"worker-0": 2, "worker-1": 2}


def restarts_pods_one_by_one(cluster):
    policies = [on("PodFailed", "RestartPod"), on("PodEvicted", "RestartPod")]
    cluster.add(job(task(replicas=3), maxRetry=9, plugins={"ssh": []}, policies=policies))
    cluster.end("worker-0", "worker-1", code=1).evict("worker-1", "worker-2")
    return "Running", 4, {"worker-0": 2, "worker-1": 3, "worker-2": 2}


def acts_after_a_timeout(cluster):
    cluster.add(job(policies=[on("PodEvicted", "RestartTask", timeout="1m")]))
    cluster.unschedulable.add("worker-0")
    cluster.evict("worker-0").wait(59).wait(1)
    return "Pending", 1, {"worker-0": 3, "worker-1": 2}


def scales(cluster):
    cluster.add(job(task(minAvailable=1), plugins={"svc": []}, policies=[on("*", "RestartJob")]))
    for replicas in (3, 1, 2):
        cluster.edit(tasks=[task(replicas=replicas, minAvailable=1)])
    return "Running", 0, {"worker-0": 1, "worker-1": 2, "worker-2": 1}


def is_suspended_and_resumed(cluster):
    cluster.add(job(plugins={"ssh": []}, policies=[on("PodEvicted", "RestartJob")])).end("worker-0")
    cluster.command("AbortJob", "first").command("ResumeJob", "second").end("worker-1")
    return "Completed", 0, {"worker-0": 1, "worker-1": 2}


def starts_in_order(cluster):
    cluster.add(job(task("launcher", 1, dependsOn={"name": ["worker"]}), task()))
    cluster.end("launcher-0", "worker-0", "worker-1")
    return "Completed", 0, {"launcher-0": 1, "worker-0": 1, "worker-1": 1}


def loses_a_pod_that_succeeded(cluster):
    cluster.add(job(task(replicas=3), policies=[on("PodEvicted", "RestartPod")]))
    cluster.end("worker-0").evict("worker-0", "worker-1").end("worker-1", "worker-2")
    return "Completed", 1, {"worker-0": 1, "worker-1": 2, "worker-2": 1}


def outcome(cluster):
    status = cluster.status
    left = {kind.name: len(cluster.all(kind)) for kind in kinds.ALL}
    return status.state.reason, status.version, status.task_status_count, cluster.pods, cluster.made, left


@pytest.mark.parametrize(
    "life",
    [
        restarts_then_completes,
        runs_out_of_retries,
        restarts_pods_one_by_one,
        acts_after_a_timeout,
        scales,
        is_suspended_and_resumed,
        starts_in_order,
        loses_a_pod_that_succeeded,
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_crash_after_any_write_changes_nothing(life, seed):
    calm = Cluster(seed)
    life(calm)

    for write in range(1, len(calm.writes) + 1):
        cluster = Cluster(seed if write % 2 else 1000 * seed + write, killed_after=write)
        expected = life(cluster)

        assert (cluster.status.state.phase, cluster.status.retry_count, cluster.runs) == expected, write
        assert outcome(cluster) == outcome(calm), write


def test_a_pod_that_goes_while_no_controller_runs_is_still_an_eviction():
    cluster = Cluster().add(job(policies=[on("PodEvicted", "AbortJob")]))

    cluster.server.remove(cluster.pod("worker-1"))
    cluster.restart()

    assert cluster.settle().status.state.phase == "Aborted"


def test_a_fresh_controller_has_nothing_to_write():
    cluster = Cluster().add(job(task("master", 1), task(), plugins={"mpi": []}, policies=[on("*", "RestartJob")]))
    writes = len(cluster.writes)

    cluster.restart()

    assert len(cluster.settle().writes) == writes
