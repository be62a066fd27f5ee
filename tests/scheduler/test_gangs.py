import pytest

from tests.support.driver import Driver
from tests.support.manifests import (
    coscheduled_gang,
    gang,
    member,
    near,
    node,
    pod,
    pod_group,
    priority_class,
    term,
)

both_spellings = pytest.mark.parametrize("spelt", [gang, coscheduled_gang], ids=["volcano", "coscheduling"])


@both_spellings
def test_a_gang_that_does_not_fit_holds_nothing(spelt):
    driver = Driver(node("n1", cpu=3), *spelt("a-gang", 4), pod("later", cpu=3))

    assert driver.settle() == {"later": "n1"}


@both_spellings
def test_a_gang_starts_whole_when_the_last_room_comes(spelt):
    driver = Driver(node("n1", cpu=2), *spelt("train", 4))
    assert driver.settle() == {}

    driver.apply(node("n2", cpu=1))
    assert driver.settle() == {}

    driver.apply(node("n3", cpu=1))
    assert sorted(driver.settle().values()) == ["n1", "n1", "n2", "n3"]


@both_spellings
@pytest.mark.parametrize("last", [0, 2], ids=["the group", "a member"])
def test_a_gang_waits_for_its_last_object(spelt, last):
    objects = spelt("train", 3)
    late = objects.pop(last)
    driver = Driver(node("n1"), *objects)
    assert driver.settle() == {}

    driver.apply(late)
    assert len(driver.settle()) == 3


@both_spellings
def test_two_gangs_do_not_deadlock(spelt):
    interleaved = [obj for pair in zip(spelt("b", 3), spelt("a", 3), strict=True) for obj in pair]
    driver = Driver(node("n1"), *interleaved)
    assert list(driver.settle()) == ["a-0", "a-1", "a-2"]

    driver.set_phase("Succeeded", "a-0", "a-1")
    assert list(driver.settle()) == ["b-0", "b-1", "b-2"]


@both_spellings
def test_every_gang_starts_before_any_grows(spelt):
    driver = Driver(node("n1", cpu=5), *spelt("a", 4, min_member=2), *spelt("b", 4, min_member=2))

    assert list(driver.settle()) == ["a-0", "a-1", "b-0", "b-1", "a-2"]


@both_spellings
def test_a_gang_that_lost_a_member_is_first_in_line(spelt):
    objects = spelt("train", 2)
    driver = Driver(node("n1", cpu=2), *objects)
    driver.settle()

    driver.delete("Pod", "train-1")
    driver.apply(pod("urgent", priority=100), objects[2])

    assert driver.settle() == {"train-1": "n1"}


@both_spellings
def test_a_member_whose_binding_failed_keeps_its_room(spelt):
    driver = Driver(node("n1", cpu=1), node("n2", cpu=1), *spelt("train", 2))
    driver.refusing = {"n2"}
    driver.settle()

    driver.refusing = set()
    driver.apply(pod("urgent", priority=100, preemptionPolicy="Never"))

    assert driver.settle() == {}
    assert driver.settle(after=1) == {"train-1": "n2"}


def test_a_volcano_gang_has_the_priority_of_its_class():
    vip = [pod_group("vip", 1, priorityClassName="high"), member("vip", "vip-0")]
    driver = Driver(node("n1", cpu=1), priority_class("high", 10), *gang("early", 1, priority=99), *vip)

    assert driver.settle() == {"vip-0": "n1"}


def test_a_coscheduled_gang_has_the_priority_of_its_pods():
    driver = Driver(node("n1", cpu=1), *coscheduled_gang("early", 1), *coscheduled_gang("vip", 1, priority=1))

    assert driver.settle() == {"vip-0": "n1"}


def test_gangs_of_one_name_in_two_namespaces_are_apart():
    driver = Driver(node("n1"), *gang("a/train", 1, min_member=2), *gang("b/train", 1, min_member=2))

    assert driver.settle() == {}


def test_each_task_must_reach_its_own_minimum():
    workers = [member("job", f"worker-{index}", task="worker") for index in range(3)]
    server = member("job", "server-0", task="server", nodeSelector={"disk": "ssd"})
    driver = Driver(node("n1"), pod_group("job", 2, minTaskMember={"server": 1}), *workers, server)
    assert driver.settle() == {}

    driver.patch("Node", "n1", metadata={"labels": {"disk": "ssd"}})
    assert len(driver.settle()) == 4


def test_a_mixed_gang_is_tried_again_largest_first():
    members = member("job", "small-0", cpu=1), member("job", "large-1", cpu=4)
    driver = Driver(node("big", cpu=4), pod_group("job", 2), *members)
    assert driver.settle() == {}

    driver.apply(node("tiny", cpu=1))
    assert driver.settle() == {"large-1": "big", "small-0": "tiny"}


def test_a_member_may_need_one_that_comes_after_it():
    follower = member("job", "follower-0", affinity=near(term({"role": "leader"})))
    leader = member("job", "leader-1", labels={"role": "leader"})
    driver = Driver(node("n1"), node("n2"), pod_group("job", 2), follower, leader)

    assert driver.settle() == {"leader-1": "n1", "follower-0": "n1"}


def test_lowering_the_minimum_starts_a_gang():
    driver = Driver(node("n1", cpu=2), *gang("train", 3))
    assert driver.settle() == {}

    driver.patch("PodGroup", "train", spec={"minMember": 2})
    assert len(driver.settle()) == 2


def test_a_gang_is_not_tried_until_its_min_resources_are_free():
    group = pod_group("job", 1, minResources={"cpu": "3"})
    driver = Driver(node("n1"), pod("other", cpu=2, nodeName="n1"), group, member("job", "job-0"))
    assert driver.settle() == {}

    driver.delete("Pod", "other")
    assert driver.settle() == {"job-0": "n1"}
