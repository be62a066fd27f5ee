"""Killed after any write, and behind any watch, the controllers other than the Job's come to the same end."""

import pytest

from pumice.api import kinds
from pumice.controllers.automatic_groups import PlainGroupController
from pumice.controllers.registry import standard_controllers
from tests.support.job_cluster import Cluster, job, task
from tests.support.manifests import GROUP_ANNOTATION
from tests.support.timelines import pod, workload
from tests.support.volcano import command, cron_job, job_flow, job_template, queue

SMALL = job(task(replicas=1))


def stamped(cluster, manifest):
    """As by a server with no webhook."""
    manifest["metadata"]["uid"] = f"uid-{cluster.server.version}"
    return cluster.add(manifest)


def states(cluster):
    return {each.name: each.body.status.state for each in cluster.all(kinds.QUEUE)}


def queues_close_and_open(cluster):
    cluster.add(queue("a")).add(queue("b", {"parent": "a"})).add(queue("c", {"parent": "b"}))
    cluster.add(job(task(replicas=1), queue="c")).add(command("CloseQueue", "a"))
    assert states(cluster) == {"root": "Open", "default": "Open", "a": "Closed", "b": "Closed", "c": "Closing"}
    cluster.end("worker-0")
    assert states(cluster)["c"] == "Closed"
    cluster.add(command("OpenQueue", "a"))
    assert set(states(cluster).values()) == {"Open"}
    assert not any(each.annotations for each in cluster.all(kinds.QUEUE))


def a_job_waits_for_its_queue(cluster):
    stamped(cluster.settle(), job(task(replicas=1), queue="later"))
    assert (cluster.status.state.reason, cluster.pods) == ("QueueUnavailable", {})
    assert cluster.add(queue("later")).pods == {"worker-0": "Running"}


def each_command_runs_once(cluster):
    cluster.settle().add(job(task(replicas=1), maxRetry=9))
    cluster.add(command("RestartJob", "train")).add(command("AbortJob", "train")).add(command("ResumeJob", "train"))
    assert (cluster.status.retry_count, cluster.runs, cluster.all(kinds.COMMAND)) == (1, {"worker-0": 3}, [])


def each_scheduled_run_is_made_once(cluster):
    cluster.settle().add(cron_job("train", "@hourly", SMALL, successfulJobsHistoryLimit=0))
    cluster.wait(3600).end("29453820-worker-0").wait(3600)
    assert [each.name for each in cluster.all(kinds.JOB)] == ["train-29453880"]
    assert [count for (kind, _), count in cluster.made.items() if kind == "Job"] == [1, 1]


def each_step_of_a_flow_runs_once(cluster):
    cluster.settle().add(job_flow("train", {"a": "", "b": "a"}, jobRetainPolicy="delete"))
    cluster.add(job_template("a", SMALL)).add(job_template("b", SMALL)).end("a-worker-0").end("b-worker-0")
    assert (cluster.get(kinds.JOB_FLOW, "train").body.status.state.phase, cluster.all(kinds.JOB)) == ("Succeed", [])
    assert cluster.runs == {"a-worker-0": 1, "b-worker-0": 1}


def pods_join_one_group_for_each_owner(cluster):
    cluster.settle().add(pod("lone"))
    for name, minimum in (("plain", "1"), ("gang", "2")):
        annotations = {"scheduling.volcano.sh/group-min-member": minimum}
        cluster.add(workload("ReplicaSet", name, {"replicas": 2}, meta={"annotations": annotations}))
        uid = cluster.get(kinds.REPLICA_SET, name).uid
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": True}
        for index in range(2):
            cluster.add(pod(f"{name}-{index}", meta={"ownerReferences": [owner]}))
    groups = {each.name: each.body.spec.min_member for each in cluster.all(kinds.POD_GROUP)}
    assert [groups[each.annotations[GROUP_ANNOTATION]] for each in cluster.all(kinds.POD)] == [1, 1, 1, 2, 2]
    assert cluster.made["PodGroup", ""] == 3


def controllers():
    return [*standard_controllers(builtin_queues=True), PlainGroupController(None)]


@pytest.mark.parametrize(
    "life",
    [
        queues_close_and_open,
        a_job_waits_for_its_queue,
        each_command_runs_once,
        each_scheduled_run_is_made_once,
        each_step_of_a_flow_runs_once,
        pods_join_one_group_for_each_owner,
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_a_crash_after_any_write_changes_nothing(life, seed):
    calm = Cluster(seed, controllers=controllers)
    life(calm)
    writes = len(calm.writes)

    calm.restart()
    assert len(calm.settle().writes) == writes
    for write in range(1, writes + 1):
        life(Cluster(seed if write % 2 else 1000 * seed + write, killed_after=write, controllers=controllers))
