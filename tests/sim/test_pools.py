"""Node pools that grow and shrink, with the scheduler's requests for whole gangs."""

import os
from collections import Counter
from random import Random

import pytest

from tests.support import kueue, manifests, operators, yunikorn
from tests.support.cli import Preset, explain, run, simulate
from tests.support.flavors import node_flavor, policy
from tests.support.manifests import GPU, apart, manifest, node, taint, term
from tests.support.observing import scheduled_condition
from tests.support.sharing import CLASSES, evicted, job, pod, queue, running, starts, tiers
from tests.support.timelines import clock_annotations, final, workload


def pool(name="cloud", most=4, takes="5m", cpu=8, *, clock=None, **keywords):
    model = node(name, cpu, **keywords)
    model["metadata"]["annotations"] = clock_annotations(scale_up_to=most, scale_up_takes=takes, **clock or {})
    return model


def reasons(result):
    waiting = (each for each in final(result, "Pod").values() if "nodeName" not in each["spec"])
    return {scheduled_condition(each)["reason"] for each in waiting}


def totals(objects, *flags):
    return run("compare", "-o", "json", *flags, objects=objects).json()


@pytest.mark.parametrize("config", [None, Preset("short-waits"), tiers("preempt", second=["proportion"])])
@pytest.mark.parametrize("flags", [(), ("--delays", "50ms")])
def test_a_gang_gets_all_its_nodes_and_one_that_is_too_large_gets_none(config, flags):
    result = simulate([pool(), job("large", 5, 8), job("train", 3, 8, at="1h")], *flags, config=config)

    assert starts(result) == {"train": pytest.approx(3900, abs=3)}
    assert sorted(final(result, "Node")) == ["cloud-new-1", "cloud-new-2", "cloud-new-3"]
    [request] = final(result, "ProvisioningRequest").values()
    assert (request["metadata"]["name"][:5], len(final(result, "PodTemplate"))) == ("large", 1)
    assert reasons(result) == {"WaitingForNodes"}
    assert "cannot add all the nodes" in scheduled_condition(final(result, "Pod")["large-w-0"])["message"]


def test_single_pods_share_the_nodes_that_are_added_for_them():
    result = simulate([pool(), *(pod(f"p{index}", 4, at=f"{index}m") for index in range(3))])

    assert starts(result) == {"p0": 300, "p1": 300, "p2": 420}
    assert len(final(result, "Node")) == 2


def test_a_node_goes_after_ten_minutes_with_no_pod_and_compare_counts_its_hours():
    cluster = [node("own", 1), pool(), job("a", 2, 8, run_for="50m"), pod("b", 8, at="1h", run_for="55m")]

    result, figures = simulate(cluster), totals(cluster, "--with-config", "short-waits")["baseline"]

    assert (starts(result), list(final(result, "Node"))) == ({"a": 300, "b": 3600}, ["own"])
    assert (figures["simulatedSeconds"], figures["nodeHours"]) == (7500, pytest.approx(7500 / 3600 + 1 + 2))


def test_a_pool_grows_only_as_far_as_the_queue_could_use():
    jobs = [job(name, 2, 8, queue="q") for name in "abc"]

    result = simulate([pool(most=10), queue("q", capability=40), *jobs])

    assert (running(result), len(final(result, "Node"))) == ({"a": 2, "b": 2}, 4)
    assert not final(result, "ProvisioningRequest")


def test_a_refused_gang_does_not_keep_its_queues_limit_from_the_next():
    result = simulate([pool(), queue("q", capability=48), job("large", 5, 8, queue="q"), job("b", 3, 8, queue="q")])

    assert starts(result) == {"b": 300}


@pytest.mark.parametrize(("selector", "added"), [({}, {"a100": 2, "h100": 2}), ({"pool": "h100"}, {"h100": 2})])
def test_a_pool_grows_only_as_far_as_the_queue_could_use_its_flavor(selector, added):
    api = "scheduling.pumice/v1alpha1"
    flavors = [manifest(api, "NodeFlavor", name, spec={"nodeLabels": {"pool": name}}) for name in ("a100", "h100")]
    policy = manifest(api, "QueuePolicy", "q", spec={"flavors": [{"name": "h100", "capability": {GPU: "24"}}]})
    pools = pool("h100", gpus=8, labels={"pool": "h100"}), pool("a100", cpu=16, gpus=8, labels={"pool": "a100"})
    jobs = [job(name, 2, gpus=8, queue="q", nodeSelector=selector) for name in "ab"]

    result = simulate([*flavors, policy, queue("q"), *pools, *jobs], until="12m")

    assert Counter(name[:4] for name in final(result, "Node")) == added
    assert sum(running(result).values()) == sum(added.values())


@pytest.mark.parametrize(("pods", "added"), [(2, {"h100": 2}), (4, {})])
def test_only_the_flavors_that_a_cluster_queue_lists_grow_for_it(pods, added):
    flavors = [kueue.flavor(name, nodeLabels={"pool": name}) for name in ("a100", "h100")]
    queues = kueue.cluster_queue("q", {"h100": {GPU: 24}}), kueue.local_queue("q")
    pools = [pool(name, gpus=8, labels={"pool": name}) for name in ("a100", "h100")]

    result = simulate([*flavors, *queues, *pools, kueue.job("a", "q", {GPU: 8}, pods)], until="12m")

    assert Counter(name[:4] for name in final(result, "Node")) == added
    assert sum(running(result).values()) == sum(added.values())


@pytest.mark.parametrize("spelling", ["kueue", "NodeFlavor"])
def test_an_empty_pool_grows_for_single_pods_only_as_far_as_the_limit_on_its_flavor(spelling):
    labels, names = {"pool": "h100"}, [f"p{index}" for index in range(4)]
    if spelling == "kueue":
        queues = [kueue.cluster_queue("q", {"h100": {GPU: 16}}), kueue.local_queue("q")]
        given = [kueue.flavor("h100", nodeLabels=labels), *queues, *(kueue.job(each, "q", {GPU: 8}) for each in names)]
    else:
        queues = [queue("q"), policy("q", h100={"capability": 16})]
        jobs = [job(each, 1, gpus=8, queue="q", nodeSelector=labels) for each in names]
        given = [node_flavor("h100"), *queues, *jobs]

    result = simulate([pool(gpus=8, labels=labels), *given], until="12m")

    assert (running(result), len(final(result, "Node"))) == ({"p0": 1, "p1": 1}, 2)


@pytest.mark.parametrize(("own_nodes", "added"), [(0, 3), (1, 2), (2, 1)])
def test_the_cluster_grows_for_a_gang_that_an_idle_guarantee_holds_back(own_nodes, added):
    nodes = [node(f"own{index}", 8) for index in range(own_nodes)]
    queues = queue("kept", guarantee=8, deserved=8), queue("q")

    result = simulate([*nodes, pool(most=10), *queues, job("a", 2, 8, queue="q")], until="12m")

    assert (starts(result), len(final(result, "Node"))) == ({"a": 300}, own_nodes + added)


def test_a_queue_grows_past_its_own_guarantee():
    assert starts(simulate([pool(), queue("q", guarantee=8, deserved=8), job("a", 3, 8, queue="q")])) == {"a": 300}


@pytest.mark.parametrize("config", [None, Preset("short-waits")])
def test_the_room_that_the_autoscaler_counted_on_is_kept_for_the_gang(config):
    cluster = [node("own", 8), pool(most=2), job("train", 3, 8, run_for="1h"), pod("small", 1, at="1m")]

    early, result = simulate(cluster, config=config, until="2m"), simulate(cluster, config=config)

    assert "reserved for PodGroup default/train" in scheduled_condition(final(early, "Pod")["small"])["message"]
    assert starts(result) == {"train": 300, "small": 3900}


def test_a_job_that_could_preempt_the_gang_takes_its_room_and_evicts_nobody():
    cluster = [*CLASSES, node("own", 8), pool(most=2), job("train", 3, 8, "low"), pod("urgent", 8, "high", at="1m")]

    result = simulate(cluster, until="10m")

    assert (starts(result), evicted(result)) == ({"urgent": 60}, [])


def test_many_gangs_that_are_too_large_do_not_keep_one_that_fits_from_asking():
    large = [job(f"large{size}", size, 8) for size in range(5, 12)]

    result = simulate([pool(), *large, job("train", 2, 8, at="1m")])

    assert (starts(result), len(final(result, "Node")), reasons(result)) == ({"train": 360}, 2, {"WaitingForNodes"})
    assert len(final(result, "ProvisioningRequest")) <= 4
    assert result["summary"]["simulatedSeconds"] < 3600


def test_a_gang_gets_its_nodes_once_the_limit_of_the_pool_is_raised():
    result = simulate([pool(most=2), pool(most=3, clock={"submit_at": "1h"}), job("train", 3, 8)])

    assert starts(result) == {"train": 3900}


def test_each_pod_gets_the_smallest_nodes_that_suit_it():
    pools = pool("gpu", gpus=8, taints=[taint(GPU)]), pool("cpu", cpu=64), pool("tiny", cpu=2)
    train = job("train", 2, gpus=8, tolerations=[{"key": GPU, "operator": "Exists"}])
    train["spec"]["tasks"].append(job("x", 1, 16)["spec"]["tasks"][0] | {"name": "launcher"})
    train["spec"]["minAvailable"] = 3

    result = simulate([*pools, train, pod("web", 1, at="1h", nodeSelector={manifests.HOST: "tiny-new-1"})])

    assert sorted(final(result, "Node")) == ["cpu-new-1", "gpu-new-1", "gpu-new-2", "tiny-new-1"]
    assert running(result) == {"train": 3, "web": 1}


def test_new_nodes_are_counted_less_their_daemon_sets_and_go_in_spite_of_them():
    cluster = [pool(), workload("DaemonSet", "agent"), job("train", 4, 4, run_for="1h"), job("whole", 2, 8)]

    during, after = simulate(cluster, until="6m"), simulate(cluster)

    assert (running(during), starts(during)["train"]) == ({"agent": 4, "train": 4}, 300)
    assert (final(after, "Node"), after["summary"]["simulatedSeconds"]) == ({}, 4500)


def test_an_operators_job_asks_as_a_gang():
    template = {"spec": {"containers": [manifests.container("pytorch", {"cpu": 8})]}}
    specs = {"Master": {"replicas": 1, "template": template}, "Worker": {"replicas": 4, "template": template}}
    torch = manifest("kubeflow.org/v1", "PyTorchJob", "torch", spec={"pytorchReplicaSpecs": specs})

    too_small, large_enough = simulate([pool(), torch]), simulate([pool(most=5), torch])

    assert (final(too_small, "Node"), starts(large_enough)) == ({}, {"torch": 300})


@pytest.mark.parametrize("seed", [*range(int(os.environ.get("PUMICE_SEEDS", "3"))), 18, 28])
def test_of_a_random_workload_all_that_could_fit_runs_and_the_pool_ends_empty(seed):
    rng = Random(seed)
    sizes = {f"j{index}": (rng.randint(1, 7), rng.choice([2, 4, 8])) for index in range(12)}
    jobs = [
        job(name, *size, rng.choice([None, "high"]), queue=rng.choice("ab"), at=f"{rng.randrange(90)}m", run_for="20m")
        for name, size in sizes.items()
    ]
    cluster = [*CLASSES, queue("a", capability=56), queue("b"), node("own", 8), pool(takes=f"{rng.randrange(20)}m")]
    config, flags = rng.choice([None, Preset("short-waits")]), rng.choice([(), ("--delays", "50ms")])

    result = simulate([*cluster, *jobs], *flags, config=config)

    done = {name for name, each in final(result, "Job").items() if each["status"]["state"]["phase"] == "Completed"}
    assert done == {name for name, (count, cpu) in sizes.items() if count * cpu <= 40}
    assert (list(final(result, "Node")), result["summary"]["simulatedSeconds"] < 12 * 3600) == (["own"], True)


def test_pods_that_repel_each_other_get_a_node_each():
    spread = job("train", 3, 1, labels={"app": "train"}, affinity=apart(term({"app": "train"})))

    result = simulate([pool(), spread])

    assert (starts(result), len(final(result, "Node"))) == ({"train": 300}, 3)


def test_the_members_of_a_task_group_that_have_no_pod_yet_get_nodes():
    driver = yunikorn.app("a", "root.q", cpu=8, notes=yunikorn.task_groups("w", w=(3, 8)))

    result = simulate([pool(), *driver], config=yunikorn.queues_yaml(yunikorn.queue("q")), until="6m")

    assert (starts(result), len(final(result, "Node"))) == ({"a": 300}, 3)


def test_an_expendable_gang_gets_no_nodes():
    result = simulate(
        [pool(), manifests.priority_class("spare", -11), job("a", 2, 8, "spare", priorityClassName="spare")]
    )

    assert (final(result, "Node"), final(result, "ProvisioningRequest")) == ({}, {})


def test_overcommit_is_named_where_it_keeps_a_job_from_the_autoscaler():
    cluster = [node("n1", 8), pool(), job("big", 3, 8)]
    config = tiers("backfill", second=["overcommit"])

    [found] = explain(cluster, config=config)["jobs"]

    assert "The overcommit plugin therefore holds it back, and no autoscaler adds nodes" in found["message"]
    assert "overcommit" in run("explain", objects=cluster, config=config).stdout
    assert not final(simulate(cluster, config=config), "Pod")


def test_explain_says_that_it_counts_no_node_of_a_pool():
    assert "Node cloud: is the model of a pool" in run("explain", objects=[pool(), pod("p")]).stderr


def test_with_no_configuration_a_job_that_lacks_nodes_has_unschedulable_pods():
    result = simulate([node("n1", 8), job("big", 3, 8)])

    assert (len(final(result, "Pod")), reasons(result)) == (3, {"Unschedulable"})


def test_a_group_that_is_admitted_to_be_seen_keeps_no_job_out():
    huge = manifests.pod_group("huge", 2, minResources={"cpu": "1000"})

    assert starts(simulate([node("n1", 8), huge, job("small", 2, 1, at="1s")])) == {"small": 1}


def test_explain_reads_the_requests_in_a_dump():
    dump = simulate([node("own", 8), pool(), job("train", 3, 8), pod("small", 1, at="1m")], until="2m")["objects"]

    result = explain(dump, "small", "job/default/train")

    assert [(each["kind"], each["nodes"]) for each in result["pods"][0]["reservations"]] == [("provisioning", ["own"])]
    assert "The autoscaler is adding nodes for its ProvisioningRequest train-" in result["jobs"][0]["message"]


@pytest.mark.parametrize(
    ("most", "takes", "complaint"),
    [
        ("many", "5m", "to]: expected a number of nodes"),
        (10_001, "5m", "from 0 to 10,000"),
        (1, "5", "takes]"),
    ],
)
def test_a_pool_that_cannot_be_read_is_refused(most, takes, complaint):
    done = run("simulate", objects=[pool(most=most, takes=takes)])

    assert (done.status, "Node cloud" in done.stderr, complaint in done.stderr) == (2, True, True)


def test_the_pool_grows_for_the_executors_of_one_spark_application_after_another():
    jobs = [operators.spark_application(name, 3, run_for="1h") for name in "ab"]

    result = simulate([node("own", 1), pool(most=5, cpu=1), *jobs], until="30m")

    assert running(result) == {"a": 3, "b": 3}


def test_leaders_that_start_before_their_workers_do_not_fill_the_pool():
    groups = operators.leader_worker_set("a", 3, groups=3, spec={"startupPolicy": "LeaderReady"})

    result = simulate([pool(most=3, cpu=1), groups], until="1h")

    assert sorted(name for name, each in final(result, "Pod").items() if "nodeName" in each["spec"]) == [
        "a-0",
        "a-0-1",
        "a-0-2",
    ]


def test_a_spark_application_that_is_too_large_for_the_pool_keeps_no_job_out():
    large = operators.spark_application("large", 50)
    large["spec"]["executor"] |= {"cores": 9}

    result = simulate([node("own", 8), pool(most=1), large, job("small", 2, 1, at="1m")], until="10m")

    assert starts(result) == {"large": 0, "small": 60}


@pytest.mark.parametrize(("labels", "started"), [({"karpenter.sh/nodepool": "default"}, {"a": 1}), ({}, {})])
def test_a_spark_driver_starts_without_room_for_its_executors_only_if_the_cluster_may_grow(labels, started):
    jobs = [operators.spark_application("a", 3, run_for="1h")]

    result = simulate([node("own", 1, labels=labels), *jobs], until="10m")

    assert running(result) == started
