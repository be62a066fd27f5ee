"""A queue's limit counts its pods in the node pools of other processes."""

from dataclasses import replace

import pytest
import yaml

from pumice.policy.defaults import DEFAULT_POLICY
from pumice.policy.loading import load_policy
from tests.support import manifests, yunikorn
from tests.support.driver import Driver
from tests.support.manifests import node
from tests.support.sharing import pod, queue

NODES = node("a1", 8, labels={"pool": "a"}), node("b1", 8, labels={"pool": "b"})
OURS, THEIRS = {"schedulerName": "volcano"}, {"schedulerName": "pool-b", "nodeName": "b1"}


def pool_a(*objects, policy=DEFAULT_POLICY):
    policy = replace(policy, node_selector=frozenset({("pool", "a")}))
    return Driver(*NODES, *objects, policy=policy, serves=frozenset({"volcano"}))


@pytest.mark.parametrize("ends", ["Succeeded", "deleted"])
def test_a_pod_waits_for_quota_that_is_in_use_in_another_pool(ends):
    away = pod("away", 3, queue="vision", **THEIRS)
    driver = pool_a(away, queue("vision", capability=4), pod("here", 2, queue="vision", **OURS))

    assert driver.why_waiting("here") == ("WaitingForQueue", "It needs 2 cpu, and queue vision is at 3 of 4 cpu.")
    assert driver.status("Queue", "vision")["allocated"]["cpu"] == "3"

    driver.delete("Pod", "away") if ends == "deleted" else driver.set_phase(ends, "away")
    assert driver.settle() == {"here": "a1"}


def test_a_group_is_not_admitted_past_what_a_gang_holds_in_another_pool():
    theirs = manifests.member("theirs", "away", 3, **THEIRS), manifests.pod_group("theirs", 1, queue="vision")
    ours = manifests.pod_group("ours", 1, queue="vision", minResources={"cpu": "2"})
    driver = pool_a(queue("vision", capability=4), *theirs, ours)
    assert driver.status("PodGroup", "ours")["phase"] == "Pending"

    driver.delete("Pod", "away")
    assert driver.status("PodGroup", "ours")["phase"] == "Inqueue"


def test_the_plain_pods_of_kube_scheduler_are_in_no_queue():
    web = pod("web", 4, schedulerName="default-scheduler", nodeName="b1")

    assert pool_a(queue("default", capability=4), web, pod("here", 2, **OURS)).settle() == {"here": "a1"}


def test_the_max_of_a_parent_in_a_queues_yaml_counts_other_pools(tmp_path):
    research = yunikorn.queue("research", yunikorn.queue("vision"), yunikorn.queue("speech"), max=4)
    (path := tmp_path / "queues.yaml").write_text(yaml.safe_dump(yunikorn.queues_yaml(research)))
    away = yunikorn.app("away", "root.research.speech", cpu=3, **THEIRS)
    here = yunikorn.app("here", "root.research.vision", cpu=2, **OURS)
    driver = pool_a(*away, *here, policy=load_policy([str(path)])[0])
    assert driver.settle() == {}

    driver.delete("Pod", "away-0")
    assert driver.settle() == {"here-0": "a1"}


@pytest.mark.parametrize(("other", "evicted"), [("pool-b", {"g-0", "g-1"}), ("west", set())])
def test_of_two_pools_that_take_the_same_quota_the_one_whose_name_sorts_later_gives_it_back(other, evicted):
    gang = [manifests.member("g", f"g-{index}", 1, **OURS) for index in range(2)]
    driver = pool_a(queue("vision", capability=4), manifests.pod_group("g", 2, queue="vision"), *gang)
    assert len(driver.settle()) == 2

    driver.apply(pod("away", 3, queue="vision", schedulerName=other, nodeName="b1"))
    driver.settle()

    assert set(driver.evicted) == evicted


@pytest.mark.parametrize(("cpu", "started"), [(2, None), (3, "2020-01-01T00:00:00Z")])
def test_a_binding_in_another_pool_evicts_nothing_within_the_limit_and_nothing_that_has_long_run(cpu, started):
    here = pod("here", 2, queue="vision", nodeName="a1", **OURS) | {"status": {"startTime": started}}
    driver = pool_a(queue("vision", capability=4), here)
    driver.settle()

    driver.apply(pod("away", cpu, queue="vision", **THEIRS))
    driver.settle()

    assert set(driver.evicted) == set()
