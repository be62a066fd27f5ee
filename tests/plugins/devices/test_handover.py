"""Locks, turns and leftovers."""

import pytest

from pumice.api.effects import Failure
from pumice.api.times import format_time
from tests.support.cli import simulate
from tests.support.devices import (
    HAMI_CARDS,
    HAMI_LOCK,
    LOCKING,
    annotated,
    annotations_of,
    device_pod,
    given,
    gpushare_node,
    hami,
    hami_node,
    policy_of,
    vgpu,
    vgpu_node,
)
from tests.support.driver import START, Driver
from tests.support.manifests import node, pod


def test_a_refused_binding_gives_back_the_lock_and_the_cards():
    driver = Driver(vgpu_node("n1", 16000), device_pod("a", vgpu(16000)), policy=policy_of(LOCKING))
    driver.refusing.add("n1")

    driver.settle()

    assert "hamivgpu" not in annotations_of(driver, "Node", "n1")
    assert annotations_of(driver, "Pod", "a") == {}
    driver.refusing.clear()
    driver.apply(device_pod("b", vgpu(16000)))
    assert driver.settle() == {"b": "n1"}


def test_a_lock_whose_reply_was_lost_is_known_for_our_own():
    driver = Driver(vgpu_node("n1", 16000), device_pod("a", vgpu(1)), policy=policy_of(LOCKING))
    [lock] = driver.engine.run(START)

    driver.patch("Node", "n1", **lock.patch)
    driver.engine.failed(lock, Failure.CONFLICT, "the second attempt found the node changed", START)

    assert driver.settle() == {"a": "n1"}


def test_our_own_lock_is_still_known_after_writes_to_remove_and_replace_it_were_refused():
    driver = Driver(vgpu_node("n1", 16000), device_pod("a", vgpu(1)), policy=policy_of(LOCKING))
    driver.step()
    driver.delete("Pod", "a")
    driver.apply(device_pod("b", vgpu(1)))
    for _ in range(4):
        driver.now += 2
        for write in driver.engine.run(driver.now):
            driver.engine.failed(write, Failure.REFUSED, "a webhook said no", driver.now)
    assert annotations_of(driver, "Node", "n1")["hamivgpu"] == format_time(START)

    assert driver.settle(after=10) | driver.settle(after=10) == {"b": "n1"}


def test_a_lock_from_an_earlier_engine_is_taken_anew_so_that_a_late_unlocking_conflicts():
    locked = annotated(hami_node("n1", 16000), {HAMI_LOCK: f"{format_time(START - 2)},default,a"})
    driver = Driver(locked, device_pod("a", hami(1)))

    assert driver.settle() == {"a": "n1"}
    assert annotations_of(driver, "Node", "n1")[HAMI_LOCK] == f"{format_time(START)},default,a"


@pytest.mark.parametrize(("scheduler", "seconds"), [("pumice", 5), ("hami-scheduler", 300)])
def test_a_lock_of_an_unbound_pod_is_broken_soon_only_if_the_pod_is_ours(scheduler, seconds):
    locked = annotated(hami_node("n1", 16000), {HAMI_LOCK: f"{format_time(START)},default,stuck"})
    pods = (
        device_pod("stuck", hami(99999), schedulerName=scheduler),
        device_pod("next", hami(1), schedulerName="pumice"),
    )
    driver = Driver(locked, *pods, serves=frozenset({"pumice"}))

    assert driver.settle(after=seconds - 1) == {}
    assert driver.settle(after=1) == {"next": "n1"}


def test_without_a_lock_a_pod_that_is_never_served_delays_the_next_by_seconds():
    driver = Driver(gpushare_node("n1", 2), *(device_pod(name, {"volcano.sh/gpu-number": 1}) for name in "ab"))

    assert [driver.settle(after=seconds) for seconds in (0, 4, 1)] == [{"a": "n1"}, {}, {"b": "n1"}]


@pytest.mark.parametrize("resources", [{}, hami()], ids=["no device", "a GPU of an ordinary node"])
def test_a_pod_that_is_given_no_cards_is_not_bound_with_old_ones(resources):
    stale = {HAMI_CARDS: "n1-0,NVIDIA,1,0:;", "hami.io/vgpu-node": "n1"}

    result = simulate([node("n2", gpus=1), device_pod("p", resources, annotations=stale)])

    assert (result["summary"]["bound"], given(result, HAMI_CARDS)) == (1, {"p": None})


def test_leftovers_go_from_our_unbound_pods_and_from_pods_that_ended_unserved():
    left = {"labels": {"hami.io/vgpu-node": "n1", "app": "x"}, "annotations": {HAMI_CARDS: "n1-0,NVIDIA,1,0:;"}}
    ended = annotated(
        pod("ended", nodeName="n1", status={"phase": "Failed"}), {"volcano.sh/devices-to-allocate": "a,b,1,0:"}
    )
    ours, theirs = pod("ours", schedulerName="pumice", **left), pod("theirs", schedulerName="hami-scheduler", **left)
    driver = Driver(ours, theirs, ended, serves=frozenset({"pumice"}))

    for effect in driver.engine.run(START):
        driver.engine.failed(effect, Failure.UNAVAILABLE, "try again", START)
    driver.settle(after=1)

    assert (annotations_of(driver, "Pod", "ours"), driver.objects["Pod", "ours"]["metadata"]["labels"]) == (
        {},
        {"app": "x"},
    )
    assert annotations_of(driver, "Pod", "theirs") == left["annotations"]
    assert annotations_of(driver, "Pod", "ended") == {"volcano.sh/devices-to-allocate": ""}
