"""With no webhook in the way, a Job that cannot go on says why."""

from pumice.api import kinds
from tests.support.job_cluster import AS_GO_WRITES_IT, AS_WRITTEN, Cluster, job, running, task


def core(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields


def test_an_invalid_job_makes_nothing_until_it_is_put_right():
    cluster = running(minAvailable=5)

    state = cluster.status.state
    assert (state.phase, state.reason, cluster.made) == ("Pending", "InvalidSpec", {})
    assert state.message.startswith("spec.minAvailable: job 'minAvailable' should not be greater")
    assert cluster.events == [("InvalidSpec", state.message)]

    assert cluster.edit(minAvailable=2).status.state.phase == "Running"


def test_a_forbidden_update_holds_the_job_as_it_is_until_it_is_undone():
    cluster = running().edit(tasks=[task(replicas=1, container={"image": "other"})]).evict("worker-0")

    assert "job updates may not change fields other than" in cluster.status.state.message
    assert cluster.pods == {"worker-1": "Running"}

    assert cluster.edit(tasks=[task()]).status.running == 2


def test_a_client_with_gos_types_may_scale_a_job():
    cluster = running(**AS_WRITTEN).edit(**AS_GO_WRITES_IT)

    assert cluster.status.running == 3


def test_a_missing_claim_keeps_the_job_out_of_its_queue_until_it_comes():
    cluster = running(volumes=[{"mountPath": "/data", "volumeClaimName": "corpus"}])
    assert (cluster.status.state.reason, cluster.made, cluster.reconciler.next_wake) == ("PVCError", {}, None)

    assert cluster.add(core("PersistentVolumeClaim", "corpus")).status.running == 2


def test_a_name_that_another_pod_holds_is_waited_for():
    cluster = Cluster().add(core("Pod", "train-worker-0", spec={"containers": [{"name": "main"}]})).add(job())
    assert cluster.status.state.message == "the pod default/train-worker-0 is not this Job's"

    assert cluster.evict("worker-0").status.running == 2


def test_a_full_quota_is_waited_out_with_one_write_at_a_time():
    cluster = Cluster()
    cluster.refusal = "exceeded quota: team"

    cluster.add(job(task(replicas=50))).wait(3600)
    assert (cluster.status.state.phase, cluster.status.state.reason) == ("Pending", "FailedCreate")
    assert sum(getattr(write, "kind", None) is kinds.POD for write in cluster.writes) < 50 + 70

    cluster.refusal = None
    assert cluster.wait(60).status.running == 50


def test_a_job_whose_pods_are_always_refused_is_terminated():
    cluster = Cluster()
    cluster.refusal = "violates PodSecurity"

    state = cluster.add(job()).wait(3600).status.state

    assert (state.phase, state.reason) == ("Terminated", "FailedCreate")
    assert state.message.endswith("was refused: violates PodSecurity")


def test_a_lost_key_is_not_replaced_under_running_pods():
    cluster = running(plugins={"ssh": []}).remove(kinds.SECRET, "train-ssh")
    assert (cluster.status.state.reason, cluster.all(kinds.SECRET)) == ("PluginError", [])

    assert cluster.command("RestartJob", "abc").status.state.reason == "PodsStarted"


def test_a_service_of_the_users_own_is_used_and_left():
    cluster = Cluster().add(core("Service", "train")).add(job(plugins={"svc": []})).end("worker-0", "worker-1")

    assert (cluster.status.state.phase, len(cluster.all(kinds.SERVICE))) == ("Completed", 1)


def test_a_job_waits_for_what_an_earlier_one_of_its_name_left():
    cluster = running(plugins={"ssh": []}).remove(kinds.JOB, "train").evict("worker-0", "worker-1")

    cluster.add(job(plugins={"ssh": []}))
    assert (cluster.status.state.message, cluster.pods) == ("the Secret train-ssh belongs to another Job", {})

    assert cluster.remove(kinds.SECRET, "train-ssh").status.running == 2


def test_counts_whose_sum_overflows_are_only_an_invalid_job():
    huge = {"totalPartitions": 2**31 - 1, "partitionSize": 2**31 - 1, "minPartitions": 2**31 - 1}

    cluster = running(task("a", 2**31 - 1), task("b", 2**31 - 1, partitionPolicy=huge)).command("RestartJob", "abc")

    assert "150000 replicas at most" in cluster.status.state.message
