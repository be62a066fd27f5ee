"""A pod that has succeeded is never run again because its object went."""

import pytest

from pumice.api import kinds
from tests.support import timelines
from tests.support.cli import simulate
from tests.support.job_cluster import Cluster, job, on, running, task


@pytest.mark.parametrize("event", ["PodEvicted", "Unknown"])
def test_its_going_raises_no_event_and_it_still_counts(event):
    cluster = running(policies=[on(event, "RestartJob")]).end("worker-0").evict("worker-0")
    assert (cluster.pods, cluster.status.succeeded) == ({"worker-1": "Running"}, 1)

    cluster.end("worker-1")

    assert (cluster.status.state.phase, cluster.status.succeeded) == ("Completed", 2)
    assert cluster.runs == {"worker-0": 1, "worker-1": 1}


def test_it_may_go_while_no_controller_runs():
    cluster = running().end("worker-0")

    cluster.server.remove(cluster.pod("worker-0"))
    cluster.restart()

    assert cluster.settle().pods == {"worker-1": "Running"}


@pytest.mark.parametrize("action", ["RestartJob", "RestartTask"])
def test_a_restart_runs_it_again(action):
    cluster = running(policies=[on("PodFailed", action)]).end("worker-0").evict("worker-0")

    cluster.end("worker-1", code=1)

    assert cluster.pods == {"worker-0": "Running", "worker-1": "Running"}
    assert cluster.all(kinds.POD_GROUP)[0].body.spec.min_member == 2


def test_it_counts_towards_its_task():
    cluster = running(task("ps", 1), task(policies=[on("TaskCompleted", "CompleteJob")]))

    cluster.end("worker-0").evict("worker-0").end("worker-1")

    assert cluster.status.state.phase == "Completed"


def test_a_task_that_depended_on_it_goes_on():
    cluster = Cluster().add(job(task("prepare", 1), task(dependsOn={"name": ["prepare"]})))

    cluster.end("prepare-0").evict("prepare-0", "worker-0", "worker-1")

    assert cluster.runs == {"prepare-0": 1, "worker-0": 2, "worker-1": 2}


@pytest.mark.parametrize("goes_at", ["1m", "2m"], ids=["as it succeeds", "later"])
def test_the_rest_of_its_gang_is_whole_without_it(goes_at):
    work = timelines.job("j", 1, template={"run_for": "1m", "delete_at": goes_at})
    [rest] = timelines.job("j", 1, template={"run_for": "10m", "delete_at": "5m"})["spec"]["tasks"]
    work["spec"]["tasks"].append(rest | {"name": "rest"})
    work["spec"]["policies"] = [on("Unknown", "AbortJob")]

    result = simulate([timelines.node("n1", 2), work])

    bound = [(time, name) for time, what, name in timelines.history(result) if what == "Bound"]
    assert sorted(bound) == [(0, "j-rest-0"), (0, "j-worker-0"), (300, "j-rest-0")]
    assert timelines.final(result, "Job")["j"]["status"]["state"]["phase"] == "Completed"
