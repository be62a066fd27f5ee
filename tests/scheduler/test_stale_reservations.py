import pytest

from tests.support import sharing, storage, yunikorn
from tests.support.configs import policy_of
from tests.support.driver import Driver
from tests.support.manifests import (
    COSCHEDULING_LABEL,
    GROUP_ANNOTATION,
    coscheduled_gang,
    gang,
    member,
    node,
    pod,
    pod_group,
)

NOMINATED = {"nominatedNodeName": "n1"}
GATHERING_ROOM = pytest.mark.parametrize(
    "config",
    [
        pytest.param(sharing.tiers("backfill", [{"name": "sla", "arguments": {"sla-waiting-time": "1s"}}]), id="sla"),
        pytest.param(yunikorn.queues_yaml(yunikorn.queue("default")), id="whole node"),
    ],
)


@pytest.mark.parametrize(
    "nominee",
    [
        pytest.param([pod("first", 4, schedulingGates=[{"name": "later"}], status=NOMINATED)], id="gated"),
        pytest.param(
            [pod_group("pair", 2), pod("first", 4, annotations={GROUP_ANNOTATION: "pair"}, status=NOMINATED)],
            id="its gang lacks a pod",
        ),
    ],
)
def test_a_pod_that_is_not_tried_keeps_its_nomination_for_two_minutes(nominee):
    driver = Driver(node("n1", 4), *nominee, pod("other", 4))

    assert driver.settle() == driver.settle(after=119) == {}
    assert driver.settle(after=1) == {"other": "n1"}
    assert "nominatedNodeName" not in driver.objects["Pod", "first"]["status"]


def test_others_are_told_when_such_a_nomination_ends():
    driver = Driver(node("n1", 4), pod("first", 4, schedulingGates=[{"name": "later"}], status=NOMINATED))
    driver.settle()
    driver.patch("Pod", "first", metadata={"labels": {"changed": "yes"}})
    driver.apply(pod("other", 4))

    assert driver.why_waiting("other")[1].endswith("until 2027-01-15T08:02:00Z at the latest.")


@GATHERING_ROOM
def test_a_gang_that_has_lost_a_waiting_pod_stops_gathering_room(config):
    running = [pod(f"on-{name}", 2, nodeName=name) for name in ("n1", "n2")]
    driver = Driver(node("n1"), node("n2"), *running, *gang("big", 2, 4), policy=policy_of(config))
    driver.settle()
    driver.settle(after=5)
    driver.apply(pod("other-0", 2), pod("other-1", 2))
    assert driver.settle() == {}

    driver.delete("Pod", "big-1")

    assert (driver.settle() | driver.settle(after=1)).keys() == {"other-0", "other-1"}


@GATHERING_ROOM
def test_a_gang_whose_pods_all_need_the_last_volume_keeps_no_empty_nodes(config):
    claims = [storage.storage_class(), storage.volume("last"), storage.claim("c0"), storage.claim("c1")]
    members = [member("big", f"big-{index}", 4, volumes=storage.using(f"c{index}")) for index in range(2)]
    driver = Driver(node("n1"), node("n2"), *claims, pod_group("big", 2), *members, policy=policy_of(config))
    driver.settle()
    driver.settle(after=5)

    driver.apply(pod("other", 2))

    assert driver.settle().keys() == {"other"}


def test_nominated_pods_that_join_a_group_with_a_lower_minimum_all_keep_their_room():
    old = [pod(f"old-{name}", 4, nodeName=name) for name in ("n1", "n2")]
    driver = Driver(node("n1"), node("n2"), *old, pod("a", 4, priority=9), pod("b", 4, priority=9))
    driver.settle()

    driver.apply(*coscheduled_gang("both", 0, min_member=1))
    for name in "ab":
        driver.patch("Pod", name, metadata={"labels": {COSCHEDULING_LABEL: "both"}})
    driver.settle()
    driver.apply(pod("rival", 4, priority=9))
    driver.settle()
    driver.delete("Pod", *driver.evicted)

    assert driver.settle().keys() == {"a", "b"}


def test_a_nominated_pod_takes_room_that_comes_free_under_the_nomination_of_a_lower_priority():
    old = [pod(f"old-{name}", 4, nodeName=name) for name in ("n1", "n2", "n3")]
    waiting = pod("high", 4, priority=9), *coscheduled_gang("mid", 2, 4, priority=5)
    driver = Driver(node("n1"), node("n2"), node("n3"), *old, *waiting)
    driver.settle()
    taken = driver.objects["Pod", "mid-0"]["status"]["nominatedNodeName"]

    driver.delete("Pod", f"old-{taken}")

    assert driver.settle() == {"high": taken}
