"""On a cluster, a pod with no controller is given a PodGroup some time after it arrives."""

from pumice.controllers.automatic_groups import group_manifest
from tests.support.driver import Driver, decoded
from tests.support.manifests import node, pod


def give_group(driver, name):
    group = group_manifest(driver.engine.store, decoded(driver.objects["Pod", name]), None)
    driver.apply(group)
    driver.patch("Pod", name, metadata={"annotations": {"scheduling.k8s.io/group-name": group["metadata"]["name"]}})


def test_a_pod_keeps_its_place_in_line_when_it_gets_its_group():
    driver = Driver(node("n1", 1), pod("running", nodeName="n1"), pod("first"))
    driver.settle()
    driver.now += 5
    driver.apply(pod("second"))
    give_group(driver, "second")
    driver.settle(after=5)
    give_group(driver, "first")

    driver.delete("Pod", "running")

    assert driver.settle() == {"first": "n1"}


def test_the_group_of_a_pod_that_has_gone_holds_no_room_while_it_waits_to_be_collected():
    driver = Driver(node("n1", 1), pod("gone"))
    give_group(driver, "gone")
    assert driver.settle() == {"gone": "n1"}
    driver.apply(pod("next"))
    give_group(driver, "next")
    driver.settle()

    driver.delete("Pod", "gone")

    assert driver.settle() == {"next": "n1"}
