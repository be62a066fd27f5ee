import pytest

from tests.support.driver import Driver
from tests.support.manifests import GPU, container, node, pod


def test_ties_go_to_the_first_name_in_whatever_order_nodes_came():
    driver = Driver(node("c"), node("a"), node("b"), pod("p1"), pod("p2"), pod("p3"))

    assert list(driver.settle().values()) == ["a", "b", "c"]


def test_a_pod_bound_to_a_node_that_comes_later_takes_its_room():
    driver = Driver(pod("early", cpu=4, nodeName="n1"), pod("web"))
    assert driver.settle() == {}

    driver.apply(node("n1"))
    assert driver.settle() == {}

    driver.delete("Pod", "early")
    assert driver.settle() == {"web": "n1"}


def test_a_new_node_inherits_nothing_from_one_that_left():
    driver = Driver(node("old", gpus=8, labels={"disk": "ssd"}), pod("first", cpu=4))
    driver.settle()
    driver.delete("Node", "old")
    driver.delete("Pod", "first")

    driver.apply(node("new"), pod("gpu", gpus=1), pod("ssd", nodeSelector={"disk": "ssd"}), pod("whole", cpu=4))

    assert driver.settle() == {"whole": "new"}


@pytest.mark.parametrize("gpus", [None, 0], ids=["huge pages", "a device plugin that has gone"])
def test_a_node_that_lists_none_of_a_resource_can_change_after_pods_have_come_and_gone(gpus):
    driver = Driver(node("grows", 1, gpus=gpus), node("goes", 1, gpus=gpus))
    for index in range(20):
        driver.apply(pod(f"brief-{index}"))
        driver.settle()
        driver.delete("Pod", f"brief-{index}")

    driver.delete("Node", "goes")
    driver.apply(node("grows", 8, gpus=1, resources={"hugepages-2Mi": "1Gi"}))
    driver.apply(pod("large", containers=[container(requests={"cpu": 8, GPU: 1, "hugepages-2Mi": "1Gi"})]))

    assert driver.settle() == {"large": "grows"}


@pytest.mark.parametrize("size", [2**46, 2**53, 2**62])
def test_one_byte_counts_at_any_size(size):
    pods = pod("a", memory=size - 1), pod("b", memory=2), pod("c", memory=1)

    assert list(Driver(node("n1", memory=size), *pods).settle()) == ["a", "c"]
