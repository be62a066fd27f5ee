"""Two processes share a cluster, as docs/scale.md says."""

from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import await_log, placements, pod, why_waiting
from tests.support.sharing import job, queue


def test_each_pool_has_a_leader_and_a_full_one_holds_up_no_job_of_another(cluster, start_pumice):
    cluster.create(node("a1", 2, labels={"pool": "a"}), node("b1", 8, labels={"pool": "b"}), pod("filler", 2))
    first = start_pumice("--leader-elect", "--node-selector=pool:a")
    second = start_pumice(
        "--leader-elect", "--lease-name=pool-b", "--scheduler-name=pool-b", "--node-selector=pool:b", "--no-controllers"
    )
    await_log(first, "scheduling")
    await_log(second, "scheduling")

    train = job("train", 2, 3)
    train["spec"]["schedulerName"] = "pool-b"
    cluster.create(train, pod("late", 1))

    eventually(lambda: len(placements(cluster)) == 3)
    assert placements(cluster) == {"filler": "a1", "train-w-0": "b1", "train-w-1": "b1"}
    assert why_waiting(cluster, "late").startswith("0/1 nodes are available")
    assert {each["metadata"]["name"] for each in cluster.all("Lease", "pumice-system")} == {"pumice", "pool-b"}


def test_two_pools_that_take_the_same_quota_end_within_the_limit(cluster, kubelets, start_pumice):
    cluster.create(node("a1", 8, labels={"pool": "a"}), node("b1", 8, labels={"pool": "b"}), queue("q", capability=2))
    first = start_pumice("--node-selector=pool:a")
    second = start_pumice("--scheduler-name=pool-b", "--node-selector=pool:b", "--no-controllers")
    await_log(first, "scheduling")
    await_log(second, "scheduling")
    in_queue = {"annotations": {"scheduling.volcano.sh/queue-name": "q"}}
    cluster.create(pod("ours", 2, **in_queue))
    eventually(lambda: placements(cluster) == {"ours": "a1"})

    cluster.create(pod("theirs", 2, schedulerName="pool-b", nodeName="b1", **in_queue))  # as if it had not seen ours

    eventually(lambda: placements(cluster) == {"theirs": "b1"})
