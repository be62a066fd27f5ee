"""Devices under queues' limits, preemption and reclaim."""

import pytest

from tests.support.claims import GPU_CLASS, claim, gpu_node, template, using, using_template
from tests.support.cli import explain, simulate
from tests.support.driver import Driver
from tests.support.manifests import gang, manifest, member, pod, pod_group, priority_class
from tests.support.timelines import clock_annotations, history, times

GPUS = "deviceclass/gpu"
URGENT = {"priorityClassName": "urgent"}


def config(shares):
    first, second = ("priority", "gang", "conformance"), ("predicates", shares, "nodeorder")
    tiers = [{"plugins": [{"name": name} for name in names]} for names in (first, second)]
    return {"actions": "enqueue, allocate, reclaim", "tiers": tiers}


def queue(name, **spec):
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


def job(name, size, queue="default", *, clock=None, min_member=None, **spec):
    group, *members = gang(name, size, min_member=min_member, **(using_template("t") | spec))
    group["spec"] |= {"queue": queue} | (URGENT if "priorityClassName" in spec else {})
    for each in (group, *members):
        own = {key: value for key, value in (clock or {}).items() if each is not group or key == "submit_at"}
        each["metadata"]["annotations"] = each["metadata"].get("annotations", {}) | clock_annotations(**own)
    return [group, *members]


def cluster(*gpus):
    nodes = [each for index, count in enumerate(gpus) for each in gpu_node(f"n{index}", count, cpu=64)]
    return [GPU_CLASS, template("t"), priority_class("urgent", 100), *nodes]


@pytest.mark.parametrize("shares", ["capacity", "proportion"])
def test_a_queue_is_held_to_its_limit_on_a_class(shares):
    jobs = [*job("a", 2, "lab", clock={"run_for": "10s"}), *job("b", 2, "lab")]

    result = simulate([*cluster(8), queue("lab", capability={GPUS: "3"}), *jobs], config=config(shares))

    assert times(result, "Bound") == [0, 0, 10, 10]


def test_a_shared_claim_counts_once_against_the_limit():
    objects = [*cluster(8), claim("c", 2), queue("lab", capability={GPUS: "2"}), *job("a", 3, "lab", **using("c"))]

    result = simulate([*objects, *job("b", 1, "lab")], config=config("capacity"))

    assert [name for _, _, name in history(result)] == ["a-0", "a-1", "a-2"]


def test_explain_names_the_limit():
    objects = [*cluster(8), queue("lab", capability={GPUS: "1"}), *job("a", 2, "lab")]

    [answer] = explain(objects, config=config("capacity"))["jobs"]

    assert (answer["fits"], answer["blockedBy"], GPUS in answer["message"]) == (2, ["queue"], True)


def test_a_queue_reclaims_the_devices_that_it_deserves():
    queues = [queue(name, deserved={GPUS: "2"}, reclaimable=True) for name in ("one", "two")]
    jobs = [*job("a", 4, "one", min_member=1), *job("b", 2, "two", clock={"submit_at": "10s"})]

    result = simulate([*cluster(4), *queues, *jobs], config=config("capacity"))

    assert (times(result, "Evicted"), times(result, "Bound")) == ([10, 10], [0, 0, 0, 0, 10, 10])


def test_a_gang_evicts_only_pods_that_hold_the_devices_it_needs():
    low = [pod(f"gpu-{index}", terminationGracePeriodSeconds=5, **using_template("t")) for index in range(4)]
    bystanders = [pod(f"plain-{index}") for index in range(4)]

    result = simulate([*cluster(2, 2), *low, *bystanders, *job("high", 3, clock={"submit_at": "10s"}, **URGENT)])

    assert [name[:3] for _, event, name in history(result) if event == "Evicted"] == ["gpu"] * 3
    assert times(result, "Bound")[-3:] == [15, 15, 15]


def test_all_the_users_of_a_shared_claim_go_to_free_it():
    low = [pod(name, **using("c")) for name in "ab"]

    result = simulate([*cluster(1), claim("c"), *low, *job("high", 1, clock={"submit_at": "10s"}, **URGENT)])

    assert sorted(history(result)[2:]) == [(10, "Bound", "high-0"), (10, "Evicted", "a"), (10, "Evicted", "b")]


def test_no_second_victim_is_sought_while_the_claim_of_the_first_is_being_freed():
    nodes = [*gpu_node("n1", 1), *gpu_node("n2", 1)]
    driver = Driver(GPU_CLASS, *nodes, *map(claim, "abc"), *(pod(name, **using(name)) for name in "ab"))
    driver.settle()
    driver.apply(pod("c", priority=100, **using("c")))
    driver.settle()
    [victim] = (name for name in "ab" if is_leaving(driver, name))
    if ("Pod", victim) in driver.objects:
        driver.delete("Pod", victim)

    assert driver.settle() == {}
    assert [name for name in "ab" if is_leaving(driver, name)] == [victim]
    driver.patch("ResourceClaim", victim, status={"allocation": None, "reservedFor": None})
    assert list(driver.settle()) == ["c"]


def is_leaving(driver, name):
    found = driver.objects.get(("Pod", name))
    return found is None or "deletionTimestamp" in found["metadata"]


def test_a_gang_is_tried_again_with_its_largest_claims_first():
    members = [member("g", name, **using(name)) for name in "ab"]

    result = simulate([*cluster(4, 1), claim("a", 1), claim("b", 4), pod_group("g", 2), *members])

    assert times(result, "Bound") == [0, 0]


def test_members_that_share_a_claim_go_where_there_is_room_for_them_all():
    nodes = [*gpu_node("n1", 1, cpu=2), *gpu_node("n2", 1, cpu=8), pod("old", 5, nodeName="n2")]

    assert times(simulate([GPU_CLASS, *nodes, claim("c"), *gang("g", 3, **using("c"))]), "Bound") == [0, 0, 0]
