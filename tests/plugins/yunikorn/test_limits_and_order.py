import pytest

from tests.support.manifests import node, priority_class
from tests.support.yunikorn import Played, app, queue, queues_yaml

BIG = node("n1", 64)
HIGH = priority_class("high", 100)


def vcores(count, **subjects):
    return {"maxresources": {"vcore": count}, **subjects}


def test_a_max_of_zero_forbids_and_pods_are_counted():
    config = queues_yaml(queue("none", max={"nvidia.com/gpu": 0}), queue("two", max={"pods": 2}))

    played = Played(config, node("n1", 64, gpus=8), app("gpu", "none", gpus=1), app("cpu", "none"), app("b", "two", 3))

    assert played.times().keys() == {"cpu-0", "b-0", "b-1"}


def test_a_group_shares_its_allowance_and_the_rest_share_a_pool():
    config = queues_yaml(queue("q", limits=[vcores(3, groups=["dev"]), vcores(2, groups=["*"])]))
    users = {"dev-a": "ann dev", "dev-b": "bob ops dev", "rest-a": "cy ops", "rest-b": "di qa"}

    played = Played(config, BIG, *(app(name, "q", 2, user=user) for name, user in users.items()))

    assert (played.running("dev"), played.running("rest")) == (3, 2)
    assert played.why("dev-b-1") == (
        "WaitingForQueue",
        "It needs 1 cpu, and group dev in queue root.q is at 3 of 3 cpu.",
    )


def test_an_application_counts_to_the_first_group_from_the_leaf():
    config = queues_yaml(queue("q", limits=[vcores(3, groups=["dev"])]), limits=[vcores(1, groups=["ops"])])

    assert Played(config, BIG, app("a", "q", 4, user="ann ops dev")).running() == 3


def test_a_users_limit_covers_the_subtree():
    limits = [{"users": ["*"], "maxapplications": 1}]
    config = queues_yaml(queue("p", queue("a"), queue("b"), limits=limits))

    played = Played(
        config, BIG, app("one", "root.p.a", user="ann", run=9), app("two", "root.p.b", user="ann"), app("z", "root.p.b")
    )

    assert played.times() == {"one-0": 0, "z-0": 0, "two-0": 9}


def test_only_what_quota_has_room_for_is_unschedulable():
    config = queues_yaml(queue("q", max=2), queue("few", maxapplications=1))

    played = Played(config, node("n1", 1), app("a", "few"), app("b", "few", at=1), app("c", "q", 3, at=1))

    assert [played.why(f"c-{index}")[0] for index in range(3)] == ["Unschedulable", "Unschedulable", "WaitingForQueue"]
    assert played.why("b-0") == (
        "WaitingForQueue",
        "Its application has yet to start, and queue root.few is at 1 of 1 applications.",
    )


def test_siblings_share_in_proportion_to_their_guarantees():
    config = queues_yaml(queue("a", guaranteed=1), queue("b", guaranteed=3))

    played = Played(config, node("n1", 8), app("a", "a", 8), app("b", "b", 8))

    assert (played.running("a"), played.running("b")) == (2, 6)


@pytest.mark.parametrize(
    ("of_a", "of_b", "of_root", "to_a"),
    [
        pytest.param({}, {}, {}, 4, id="pending priority goes first"),
        pytest.param({}, {"priority.offset": "101"}, {}, 0, id="an offset adds to it"),
        pytest.param({"priority.policy": "fence"}, {"priority.offset": "1"}, {}, 0, id="a fence hides it"),
        pytest.param({}, {}, {"application.sort.priority": "disabled"}, 2, id="or it only breaks ties"),
    ],
)
def test_priority_among_siblings(of_a, of_b, of_root, to_a):
    config = queues_yaml(
        queue("p", queue("a"), properties=of_a), queue("b", properties=of_b), root={"properties": of_root}
    )

    played = Played(config, node("n1"), HIGH, app("a", "root.p.a", 4, priorityClassName="high"), app("b", "b", 4))

    assert played.running("a") == to_a


@pytest.mark.parametrize(
    ("properties", "priority", "to_old"),
    [
        ({}, "", 4),
        ({"application.sort.policy": "fair"}, "", 2),
        ({"application.sort.policy": "fair"}, "high", 0),
        ({"application.sort.priority": "disabled"}, "high", 4),
    ],
)
def test_sort_policies_are_inherited(properties, priority, to_old):
    config = queues_yaml(queue("q", max=4), root={"properties": properties})
    later = app("new", "q", 4, at=2, priorityClassName=priority)

    played = Played(config, BIG, HIGH, app("full", "q", 1, 4, run=9), app("old", "q", 4, at=1), later)

    assert (played.running("old"), played.running("new")) == (to_old, 4 - to_old)


@pytest.mark.parametrize(
    ("policy", "chosen"),
    [
        ({}, "cpu-used"),
        ({"type": "binpacking"}, "memory-used"),
        ({"resourceweights": {"vcore": 4, "memory": 1}}, "memory-used"),
    ],
)
def test_nodes_are_sorted_by_their_use(policy, chosen):
    bound = app("x", "q", 1, 1, nodeName="cpu-used"), app("y", "q", 1, 0, memory="8Gi", nodeName="memory-used")

    played = Played(
        queues_yaml(queue("q"), nodesortpolicy=policy), node("cpu-used"), node("memory-used"), *bound, app("a", "q")
    )

    assert played.node("a-0") == chosen


@pytest.mark.parametrize(("asks", "starts"), [("2", 30), ("3", 10)])
def test_an_application_rests_after_its_asks_fail(asks, starts):
    config = queues_yaml(queue("q", properties={"application.unschedasks.backoff": asks}))

    played = Played(config, node("n1"), app("a", "q", 2, 99), app("a", "q", first=2, at=10))

    assert played.times() == {"a-2": starts}
