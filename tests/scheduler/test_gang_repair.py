"""A crash leaves any part of the bindings that were in flight."""

import random

import pytest

from tests.support import sharing
from tests.support.cli import simulate
from tests.support.driver import Driver
from tests.support.manifests import gang, member, node, pod_group


def half_bound(name, cpu, on):
    return pod_group(name, 2), member(name, f"{name}-0", 1, nodeName=on), member(name, f"{name}-1", cpu)


def test_a_small_member_leaves_the_only_large_room_to_another_gang():
    driver = Driver(node("n1", cpu=5), node("n2", cpu=3), *half_bound("a", 2, "n1"), *half_bound("b", 4, "n2"))

    assert driver.settle() == {"a-1": "n2", "b-1": "n1"}


def test_a_gang_that_cannot_be_completed_does_not_spoil_it_for_the_rest():
    gangs = *half_bound("a", 2, "n1"), *half_bound("b", 4, "n2"), *half_bound("c", 9, "n1")

    assert Driver(node("n1", cpu=6), node("n2", cpu=3), *gangs).settle() == {"a-1": "n2", "b-1": "n1"}


@pytest.mark.parametrize("seed", range(20))
def test_no_gang_stays_partly_bound_on_a_full_cluster(seed):
    draw = random.Random(seed)
    nodes = [node(f"n{index}", cpu=8) for index in range(draw.randint(2, 6))]
    gangs = [gang(f"g{index}", draw.randint(2, 4), draw.choice([1, 2, 3, 4, 8])) for index in range(12)]
    objects = [each for parts in gangs for each in parts]
    landed = {pod: on for pod, on in Driver(*nodes, *objects).settle().items() if draw.random() < 0.5}
    for each in objects:
        if on := landed.get(each["metadata"]["name"]):
            each["spec"]["nodeName"] = on

    bound = landed | Driver(*nodes, *objects).settle()

    for parts in gangs:
        assert len({each["metadata"]["name"] in bound for each in parts if each["kind"] == "Pod"}) == 1


def test_a_gang_whose_members_repel_each_other_is_left_a_node_for_each():
    term = {"labelSelector": {"matchLabels": {"app": "b"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    together = [member("a", f"a-{index}", 2, nodeName=on) for index, on in enumerate(["n1", "n2", "", ""])]
    apart = [
        member("b", f"b-{index}", 2, nodeName=on, labels={"app": "b"}, affinity=affinity)
        for index, on in enumerate(["", "", "n2", "n3"])
    ]
    nodes = [node(f"n{index}", cpu=4, labels={"kubernetes.io/hostname": f"n{index}"}) for index in range(4)]

    bound = Driver(*nodes, pod_group("a", 4), pod_group("b", 4), *together, *apart).settle()

    assert bound.keys() == {"a-2", "a-3", "b-0", "b-1"}


def three_of_four(name, priority, on, **keywords):
    pods = [member(name, f"{name}-{i}", 2, terminationGracePeriodSeconds=5, **keywords) for i in range(4)]
    for each in pods[:3]:
        each["spec"]["nodeName"] = on
    return pod_group(name, 4, queue="q", priorityClassName=priority), *pods


def released(result):
    events = [each for each in result["events"] if each["type"] == "Evicted"]
    return {(sharing.job_of(each["name"]), each["reason"], each["time"]) for each in events}


NO_PREEMPTION = sharing.tiers("backfill", second=["capacity"])


@pytest.mark.parametrize("config", [None, NO_PREEMPTION], ids=["the default", "no preemption"])
@pytest.mark.parametrize(
    ("cpus", "limit", "time"),
    [pytest.param(8, 8, 10, id="at a limit"), pytest.param(6, None, 600, id="on full nodes")],
)
def test_of_gangs_that_block_each_other_one_is_released(config, cpus, limit, time):
    gangs = *three_of_four("a", "low", "n1"), *three_of_four("b", "low", "n2")
    setting = *sharing.CLASSES, sharing.queue("q", capability=limit), node("n1", cpus), node("n2", cpus)

    result = simulate([*setting, *gangs], config=config)

    assert released(result) == {("b", "GangBroken", time)}
    assert sharing.running(result) == {"a": 4}
    assert sharing.starts(result)["a"] == time + 5


@pytest.mark.parametrize(
    ("priority", "labels", "kept"),
    [
        pytest.param("high", None, "b", id="a higher priority"),
        pytest.param("low", {"volcano.sh/preemptable": "false"}, "b", id="protected"),
    ],
)
def test_which_gang_is_kept(priority, labels, kept):
    gangs = *three_of_four("a", "low", "n1"), *three_of_four("b", priority, "n2", labels=labels)
    setting = *sharing.CLASSES, sharing.queue("q", capability=8), node("n1", 8), node("n2", 8)

    assert sharing.running(simulate([*setting, *gangs], config=NO_PREEMPTION)) == {kept: 4}


def test_no_more_gangs_are_released_than_need_be():
    gangs = [each for name in "abc" for each in three_of_four(name, "low", "n1")]

    result = simulate([*sharing.CLASSES, sharing.queue("q", capability=14), node("n1", 32), *gangs])

    assert len(released(result)) == 1
    assert sorted(sharing.running(result).values()) == [3, 4]


@pytest.mark.parametrize(("limit", "run_for"), [(16, "5m"), (7, None)], ids=["room comes free", "it would not help"])
def test_no_gang_is_released_needlessly(limit, run_for):
    gangs = *three_of_four("a", "low", "n1"), *three_of_four("b", "low", "n1")
    other = sharing.pod("other", 4, "low", queue="q", on="n1", run_for=run_for)

    result = simulate([*sharing.CLASSES, sharing.queue("q", capability=limit), node("n1", 32), other, *gangs])

    assert not released(result)
    assert sharing.running(result) == ({"a": 4, "b": 4} if run_for else {"a": 3, "b": 3, "other": 1})
