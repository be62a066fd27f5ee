import pytest

from pumice.api import kinds
from pumice.api.job import Action
from pumice.controllers.job import command
from tests.support.job_cluster import Cluster, job, on, running, task

PARTITIONED = task(replicas=4, partitionPolicy={"totalPartitions": 2, "partitionSize": 2})


def test_no_pod_is_made_until_the_group_is_admitted():
    cluster = Cluster()
    cluster.admits = False

    cluster.add(job())
    assert (cluster.pods, cluster.status.state.reason) == ({}, "PodGroupPending")

    cluster.admits = True
    assert cluster.settle().status.state.phase == "Running"


@pytest.mark.parametrize(
    ("tasks", "spec", "failing", "phase"),
    [
        pytest.param([task()], {}, [], "Completed", id="all succeed"),
        pytest.param([task()], {}, ["worker-0"], "Failed", id="short of minAvailable"),
        pytest.param([task(minAvailable=1)], {}, ["worker-0"], "Completed", id="a spare pod may fail"),
        pytest.param([task(minAvailable=1)], {"minSuccess": 2}, ["worker-0"], "Failed", id="short of minSuccess"),
        pytest.param([task(minAvailable=1), task("ps", 1)], {}, ["ps-0"], "Failed", id="one task is short"),
        pytest.param([task(), task("ps", 1)], {"minAvailable": 2}, ["ps-0"], "Completed", id="a lower job minimum"),
    ],
)
def test_the_outcome_once_all_pods_have_ended(tasks, spec, failing, phase):
    cluster = running(*tasks, **spec)

    cluster.end(*failing, code=1).end(*(set(cluster.pods) - set(failing)))

    assert (cluster.status.state.phase, cluster.status.failed) == (phase, len(failing))
    assert cluster.all(kinds.POD_GROUP) == []


def test_min_success_ends_the_stragglers():
    cluster = running(minSuccess=1).end("worker-1")

    assert (cluster.status.state.phase, cluster.pods) == ("Completed", {"worker-1": "Succeeded"})


def test_a_finished_job_keeps_its_counts_when_its_pods_are_cleared_away():
    cluster = running().wait(90).end("worker-0", "worker-1").evict("worker-0", "worker-1")

    status = cluster.status
    assert (status.succeeded, status.task_status_count["worker"].phase, cluster.pods) == (2, {"Succeeded": 2}, {})
    assert (status.state.message, status.running_duration) == ("2 of 2 pods succeeded", "1m30s")
    assert [condition.status for condition in status.conditions] == ["Pending", "Running", "Completed"]


def test_a_job_of_no_replicas_stays_running():
    assert running(task(replicas=0)).status.state.phase == "Running"


def test_a_missing_pod_is_made_again_and_the_job_is_pending_until_it_runs():
    cluster = running()
    cluster.unschedulable.add("worker-0")

    status = cluster.evict("worker-0").status

    assert (status.state.phase, status.pending, status.running, status.retry_count) == ("Pending", 1, 1, 0)


@pytest.mark.parametrize(
    ("action", "again"),
    [
        ("RestartPod", {"worker-2"}),
        ("RestartPartition", {"worker-2", "worker-3"}),
        ("RestartTask", {"worker-0", "worker-1", "worker-2", "worker-3"}),
        ("RestartJob", {"worker-0", "worker-1", "worker-2", "worker-3", "ps-0"}),
    ],
)
def test_a_restart_replaces_its_scope_and_keeps_the_group_and_the_key(action, again):
    cluster = running(PARTITIONED, task("ps", 1), plugins={"ssh": []}, policies=[on("*", action)])

    cluster.end("worker-2", code=1)

    assert {name for name, runs in cluster.runs.items() if runs == 2} == again
    assert (cluster.status.state.phase, cluster.status.retry_count) == ("Running", 1)
    assert cluster.made["Secret", "train-ssh"] == cluster.made["PodGroup", ""] == 1
    assert cluster.events == [("ExecuteAction", f"{action}, on PodFailed of pod train-worker-2")]


@pytest.mark.parametrize(
    ("action", "waiting", "phase"),
    [
        ("AbortJob", "Aborting", "Aborted"),
        ("TerminateJob", "Terminating", "Terminated"),
        ("CompleteJob", "Completing", "Completed"),
    ],
)
def test_a_stop_waits_for_unfinished_pods_to_go_and_keeps_the_rest(action, waiting, phase):
    cluster = running(plugins={"svc": []}, policies=[on("PodFailed", action)])
    cluster.stuck.add("worker-1")

    cluster.end("worker-0", code=1)
    assert (cluster.status.state.phase, cluster.status.terminating) == (waiting, 1)

    cluster.stuck.clear()
    assert (cluster.settle().status.state.phase, cluster.pods) == (phase, {"worker-0": "Failed"})
    assert not any(map(cluster.all, (kinds.POD_GROUP, kinds.SERVICE, kinds.CONFIG_MAP, kinds.NETWORK_POLICY)))


def test_a_job_that_can_spare_a_pod_restarts_while_that_pod_is_stuck():
    cluster = running(task(minAvailable=1), policies=[on("*", "RestartJob")])
    cluster.stuck.add("worker-1")

    assert cluster.end("worker-0", code=1).status.state.phase == "Running"

    cluster.stuck.clear()
    assert (cluster.settle().runs, cluster.status.retry_count) == ({"worker-0": 2, "worker-1": 2}, 1)


@pytest.mark.parametrize(("code", "phase"), [(3, "Terminated"), (4, "Aborted"), (5, "Completed")])
def test_the_first_match_wins_and_a_task_comes_before_the_job(code, phase):
    worker = task(policies=[{"exitCode": 3, "action": "TerminateJob"}])
    policies = [
        {"exitCode": 4, "action": "AbortJob"},
        on("PodFailed", "CompleteJob"),
        {"exitCode": 5, "action": "AbortJob"},
    ]

    assert running(worker, policies=policies).end("worker-0", code=code).status.state.phase == phase


def test_container_restarts_add_up_to_task_failed():
    cluster = running(task(maxRetry=3), policies=[on("TaskFailed", "RestartPod")])

    assert cluster.report("worker-0", phase="Running", restarts=1).status.retry_count == 0
    assert cluster.report("worker-1", phase="Running", restarts=2).runs == {"worker-0": 1, "worker-1": 2}


def test_an_unknown_group_restarts_the_job_once():
    cluster = running(policies=[on("Unknown", "RestartJob")])

    cluster.server.patch(cluster.all(kinds.POD_GROUP)[0], {"status": {"phase": "Unknown"}}, status=True)

    assert cluster.settle().status.retry_count == 1


def test_a_pod_that_stays_pending_sets_off_its_timeout():
    cluster = Cluster()
    cluster.unschedulable.add("worker-1")
    cluster.add(job(policies=[on("PodPending", "AbortJob", timeout="5m")]))

    assert cluster.wait(299).status.state.phase == "Pending"
    assert cluster.wait(1).status.state.phase == "Aborted"


@pytest.mark.parametrize("event", ["PodPending", "PodEvicted"])
def test_a_timeout_is_cancelled_when_the_pod_runs(event):
    cluster = running(policies=[on(event, "AbortJob", timeout="5m")])
    cluster.unschedulable.add("worker-1")
    cluster.evict("worker-1").wait(200)

    cluster.unschedulable.clear()
    cluster.settle()

    assert cluster.reconciler.next_wake is None
    assert cluster.wait(600).status.state.phase == "Running"


def test_a_job_whose_pods_have_all_failed_waits_for_its_delayed_restart():
    cluster = running(policies=[on("PodFailed", "RestartJob", timeout="1m")]).end("worker-0", "worker-1", code=1)

    assert cluster.wait(59).status.state.reason == "ActionDelayed"
    assert cluster.wait(600).runs == {"worker-0": 2, "worker-1": 2}


def test_a_command_runs_once_however_often_it_is_read():
    cluster = running().command("RestartJob", "abc")

    assert command(cluster.job, Action.RESTART_JOB, "abc", cluster.server.now) is None
    assert command(cluster.job, Action.RESUME_JOB, "def", cluster.server.now) is None
    assert cluster.status.retry_count == 1


def test_the_ttl_deletes_a_finished_job_but_never_an_aborted_one():
    finished = running(ttlSecondsAfterFinished=60).end("worker-0", "worker-1")
    aborted = running(ttlSecondsAfterFinished=60).command("AbortJob", "abc")

    assert finished.wait(59).job is not None
    assert finished.wait(1).job is None
    assert aborted.wait(3600).job is not None


def test_the_gang_grows_as_tasks_are_released():
    cluster = Cluster()
    cluster.unschedulable.add("worker-1")

    cluster.add(job(task("launcher", 1, dependsOn={"name": ["worker"]}), task()))
    group = cluster.all(kinds.POD_GROUP)[0].body.spec
    assert (group.min_member, group.min_task_member, group.min_resources["cpu"]) == (2, {"worker": 2}, "3")
    assert "launcher-0" not in cluster.pods

    cluster.unschedulable.clear()
    assert (cluster.settle().status.running, cluster.all(kinds.POD_GROUP)[0].body.spec.min_member) == (3, 3)


@pytest.mark.parametrize(("iteration", "starts"), [("any", True), ("all", False), ("", False)])
def test_a_task_waits_for_any_or_all_of_its_dependencies(iteration, starts):
    cluster = Cluster()
    cluster.unschedulable.add("b-0")

    cluster.add(job(task("a", 1), task("b", 1), task("c", 1, dependsOn={"name": ["a", "b"], "iteration": iteration})))

    assert ("c-0" in cluster.pods) == starts


def test_a_job_fails_when_a_dependency_can_never_be_met():
    cluster = Cluster()
    cluster.unschedulable.add("first-0")
    cluster.add(job(task("first", 1), task(dependsOn={"name": ["first"]})))

    state = cluster.end("first-0", code=1).status.state

    assert (state.phase, state.reason) == ("Failed", "DependencyFailed")


def test_scaling_up_keeps_the_default_minimum_that_the_job_was_created_with():
    cluster = running(plugins={"svc": []}).edit(tasks=[task(replicas=4)])

    assert (cluster.status.running, cluster.status.min_available) == (4, 2)
    assert cluster.get(kinds.CONFIG_MAP, "train-svc").body.data["VC_WORKER_NUM"] == "4"
