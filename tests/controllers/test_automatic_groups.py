import pytest

from pumice.api import kinds
from pumice.api.admission import prepare
from pumice.api.effects import Bind, Create
from pumice.engine import Engine
from pumice.policy.defaults import DEFAULT_POLICY
from pumice.sim.cluster.server import ApiServer
from tests.support.cli import simulate
from tests.support.configs import policy_of
from tests.support.driver import Driver
from tests.support.manifests import GROUP_ANNOTATION, pod_group
from tests.support.sharing import job
from tests.support.timelines import final, gang, node, pod, times, workload

GANG_OF_3 = {"annotations": {"scheduling.volcano.sh/group-min-member": "3"}}


def test_lone_pods_have_groups_that_tell_how_they_stand():
    pods = [pod("bound", spec={"nodeName": "n"}), pod("done", run_for="1m"), pod("huge", 9)]

    result = simulate([node("n", 2), *pods])

    groups = final(result, "PodGroup")
    own = {
        name: groups[each["metadata"]["annotations"][GROUP_ANNOTATION]] for name, each in final(result, "Pod").items()
    }
    assert {name: each["status"]["phase"] for name, each in own.items()} == {
        "bound": "Running",
        "done": "Completed",
        "huge": "Pending",
    }
    assert "Insufficient cpu" in own["huge"]["status"]["conditions"][0]["message"]
    assert own["huge"]["spec"]["minResources"] == {"count/pods": "1", "cpu": "9", "pods": "1", "requests.cpu": "9"}


def test_siblings_share_a_group_and_members_of_another_get_none():
    result = simulate([node("n", 8), workload("Deployment", "web", {"replicas": 3}), *gang("g", 2)])

    assert sorted(each["status"]["running"] for each in final(result, "PodGroup").values()) == [2, 3]


def test_the_result_of_a_run_can_be_run_again():
    first = simulate([node("n", 8), workload("Deployment", "web", {"replicas": 2}), pod("lone")])

    second = simulate(first["objects"])

    assert (second["events"], final(second, "PodGroup").keys()) == ([], final(first, "PodGroup").keys())


def why_pods_wait(result):
    return [each["status"]["conditions"][0]["message"] for each in final(result, "Pod").values()]


@pytest.mark.parametrize("waiting", [pod("lone"), workload("Deployment", "web", {"replicas": 1})])
def test_a_pod_is_told_the_same_once_it_has_joined_its_group(waiting):
    before = simulate([node("n", "500m"), waiting])

    after = simulate(before["objects"])

    assert why_pods_wait(after) == why_pods_wait(before) == ["0/1 nodes are available: 1 Insufficient cpu."]


def test_the_group_of_a_pod_that_waits_keeps_no_job_from_being_admitted():
    dump = simulate([node("n", 10), pod("huge", 99)])["objects"]

    result = simulate([*dump, job("first", 1, 6), job("second", 1, 6)], until="0s")

    assert final(result, "Pod").keys() == {"huge", "first-w-0", "second-w-0"}


def test_a_pod_keeps_its_place_in_line_when_its_group_is_made_later():
    resident = pod("resident", spec={"nodeName": "n"})
    driver = Driver(node("n", 1), resident, pod("first"), policy=policy_of({"presets": ["short-waits"]}))
    driver.settle(after=10)
    driver.apply(pod("second"))
    for name in ("second", "first"):
        driver.settle(after=10)
        uid = driver.objects["Pod", name]["metadata"]["uid"]
        group = pod_group(f"podgroup-{uid}", 1)
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": True}
        group["metadata"]["ownerReferences"] = [owner]
        driver.apply(group)
        driver.patch("Pod", name, metadata={"annotations": {GROUP_ANNOTATION: f"podgroup-{uid}"}})
    driver.delete("Pod", "resident")

    assert driver.settle().keys() == {"first"}


def test_an_owner_that_asks_for_a_minimum_is_a_gang():
    web = workload("Deployment", "web", {"replicas": 3}, meta=GANG_OF_3)

    result = simulate([node("a", 2), node("b", submit_at="1m"), web])

    assert times(result, "Bound") == [60, 60, 60]
    assert [each["spec"]["minMember"] for each in final(result, "PodGroup").values()] == [3]


def test_the_group_goes_when_its_owner_scales_to_nothing():
    sizes = [
        workload("StatefulSet", "s", {"replicas": n, "podManagementPolicy": "Parallel"}, meta=GANG_OF_3, submit_at=at)
        for n, at in ((3, "0s"), (0, "1m"))
    ]

    assert final(simulate([node("n", 3), *sizes]), "PodGroup") == {}


class Live:
    """An engine as it runs on a real cluster. Nothing that it writes is answered."""

    def __init__(self):
        self.engine, self.server = Engine(DEFAULT_POLICY, live=True), ApiServer(0.0, b"")
        self.see(node("n", 500))

    def make(self, manifest):
        return self.server.create(prepare(kinds.find(manifest["apiVersion"], manifest["kind"]), manifest))

    def see(self, *manifests):
        for manifest in manifests:
            self.engine.observe(self.make(manifest))

    def bound(self, now):
        return [each.pod.name for each in self.engine.run(now, 1000) if isinstance(each, Bind)]


def with_queues():
    live = Live()
    for effect in live.engine.run(0, 1):
        live.see(effect.manifest)
    return live


def owned_by(owner):
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner.name, "uid": owner.uid}
    return pod("p", meta={"ownerReferences": [reference | {"controller": True}]})


def test_live_pods_are_bound_first_and_get_their_groups_a_few_at_a_time():
    live = with_queues()
    live.see(*(pod(f"p{index}") for index in range(110)))

    assert len(live.bound(0)) == 110
    made = [sum(isinstance(each, Create) for each in live.engine.report(0))]
    assert live.engine.next_wake is not None
    made += [sum(isinstance(each, Create) for each in live.engine.report(now)) for now in (1, 2)]
    assert made == [100, 10, 0]


def test_live_a_pod_seen_before_its_owner_waits_for_it():
    live = with_queues()
    owner = live.make(workload("ReplicaSet", "r"))
    live.see(owned_by(owner))

    assert live.bound(0) == []
    live.engine.observe(owner)
    assert live.bound(0) == ["p"]


def test_live_it_waits_on_if_the_owner_makes_it_one_of_a_gang():
    live = with_queues()
    owner = live.make(workload("ReplicaSet", "r", meta=GANG_OF_3))
    live.see(owned_by(owner))
    live.engine.observe(owner)

    assert live.bound(0) + live.bound(60) == []


def test_live_it_does_not_wait_long_for_an_owner_that_never_comes():
    live = with_queues()
    live.see(owned_by(live.make(workload("ReplicaSet", "r"))))

    assert live.bound(0) == []
    assert live.bound(live.engine.next_wake) == ["p"]
