"""ProvisioningRequests, with the test as the autoscaler."""

import pytest

from pumice.api import kinds
from pumice.api.effects import Create, Delete
from pumice.api.times import format_time
from tests.support.driver import Driver
from tests.support.manifests import GPU, container, gang, node, pod, taint
from tests.support.sharing import QUEUE, queue

KIND = "ProvisioningRequest"


class Cluster(Driver):
    def __init__(self, *manifests):
        super().__init__(*manifests, live=True)
        self.engine.use_provisioning_requests(True)

    def requests(self, after=0):
        """By the gang that each is for, once the engine has nothing more to write."""
        self.settle(after)
        while self.report() or self.engine.busy:
            pass
        return {name.partition("-")[0]: name for kind, name in self.objects if kind == KIND}

    def answer(self, group, condition="Provisioned", status="True", reason="CapacityIsProvisioned"):
        given = {"type": condition, "status": status, "reason": reason, "lastTransitionTime": format_time(self.now)}
        self.patch(KIND, self.requests()[group], status={"conditions": [given]})
        self.requests()

    def reason(self, name, after=0):
        self.requests(after)
        return self.why_waiting(name)[0]

    def restarted(self):
        successor = Cluster()
        successor.now, successor.objects, successor._serials = self.now, self.objects, self._serials
        for kind in kinds.ALL:
            for obj in self.engine.store.of(kind).values():
                successor.engine.observe(obj)
        return successor


def test_a_request_describes_the_minimum_of_the_gang_and_nothing_private():
    main = container(requests={"cpu": 2, GPU: 8}, env=[{"name": "TOKEN", "value": "secret"}])
    placing = {"nodeSelector": {"pool": "h100"}, "tolerations": [{"key": GPU, "operator": "Exists"}]}
    cluster = Cluster(*gang("a", 5, min_member=3, containers=[main], labels={"app": "a"}, **placing))

    [pods] = cluster.objects[KIND, cluster.requests()["a"]]["spec"]["podSets"]
    template = cluster.objects["PodTemplate", pods["podTemplateRef"]["name"]]["template"]

    assert (pods["count"], template["metadata"]["labels"]) == (3, {"app": "a"})
    assert template["spec"]["containers"][0]["resources"] == {"requests": {"cpu": "2", GPU: "8"}, "limits": {GPU: "8"}}
    assert (template["spec"]["nodeSelector"], list(template["spec"]["tolerations"])) == tuple(placing.values())
    assert "secret" not in str(template)


@pytest.mark.parametrize("restarts", [False, True])
def test_each_new_node_is_kept_until_the_last_has_come(restarts):
    cluster = Cluster(*gang("a", 2, 3))
    cluster.answer("a")
    cluster.now += 200
    cluster.apply(node("new-1"), pod("early", 1, priority=0))
    cluster = cluster.restarted() if restarts else cluster

    assert cluster.settle() == {}
    assert "reserved for PodGroup default/a until its new nodes come" in cluster.why_waiting("early")[1]
    cluster.apply(node("new-2"))
    assert cluster.settle(10) == {"a-0": "new-1", "a-1": "new-2", "early": "new-1"}
    assert cluster.requests() == {}
    assert not [name for kind, name in cluster.objects if kind == "PodTemplate"]


def test_a_new_node_is_kept_while_its_device_plugin_starts_and_one_of_another_pool_is_not():
    cluster = Cluster(*gang("a", 2, 4, gpus=8))
    cluster.answer("a")
    cluster.apply(node("gpu", labels={"cloud.google.com/gke-accelerator": "h100"}), node("web"))
    cluster.apply(pod("first", 4), pod("second", 4))

    assert cluster.settle() == {"first": "web"}


def test_room_that_comes_free_after_the_answer_is_not_kept():
    cluster = Cluster(node("old"), pod("busy", 4, nodeName="old"))
    cluster.now += 3600
    cluster.apply(*gang("a", 2, 4))
    cluster.answer("a")
    cluster.delete("Pod", "busy")
    cluster.apply(node("other", taints=[taint("x")]), pod("small"))

    assert cluster.settle() == {"small": "old"}


def test_if_the_nodes_do_not_all_come_in_15_minutes_others_get_them_and_the_gang_asks_again_later():
    cluster = Cluster(*gang("a", 2, 4))
    cluster.answer("a")
    cluster.apply(node("new-1"), pod("small"))

    assert (cluster.settle(899), cluster.settle(1)) == ({}, {"small": "new-1"})
    assert (cluster.requests(), cluster.reason("a-0")) == ({}, "WaitingForNodes")
    assert (list(cluster.requests(119)), list(cluster.requests(1))) == ([], ["a"])
    cluster.answer("a")
    assert [list(cluster.requests(seconds)) for seconds in (900, 239, 1)] == [[], [], ["a"]]


@pytest.mark.parametrize("restarts", [False, True])
def test_after_two_minutes_with_no_answer_the_pods_are_unschedulable_until_one_comes(restarts):
    cluster = Cluster(*gang("a", 2))
    assert (cluster.reason("a-0"), cluster.reason("a-0", 119)) == ("WaitingForNodes",) * 2
    cluster = cluster.restarted() if restarts else cluster

    assert cluster.reason("a-0", 1) == "Unschedulable"
    cluster.apply(*gang("b", 3))
    assert cluster.reason("b-0") == "Unschedulable"
    cluster.answer("a", "Accepted", reason="Accepted")
    assert (cluster.reason("a-0"), cluster.reason("b-0")) == ("WaitingForNodes",) * 2


def test_a_refusal_is_not_trusted_for_ever():
    cluster = Cluster(*gang("a", 2))
    cluster.answer("a", status="False", reason="CapacityIsNotFound")

    assert [cluster.reason("a-0", seconds) for seconds in (1799, 1, 120)] == [*["WaitingForNodes"] * 2, "Unschedulable"]


@pytest.mark.parametrize("kind", ["PodTemplate", KIND])
def test_a_gang_whose_request_cannot_be_made_falls_back_at_once_and_alone(kind):
    cluster = Cluster(*gang("a", 2))
    cluster.refusing.add(kind)

    assert cluster.reason("a-0") == "Unschedulable"
    cluster.refusing.clear()
    cluster.apply(*gang("b", 2))
    assert (list(cluster.requests()), cluster.reason("b-0")) == (["b"], "WaitingForNodes")


def test_a_gang_whose_templates_the_autoscaler_cannot_read_falls_back():
    cluster = Cluster(*gang("a", 2))
    cluster.answer("a", "Failed", reason="FailedToCreatePods")

    assert (cluster.requests(), cluster.reason("a-0")) == ({}, "Unschedulable")


def test_a_gang_that_changes_asks_afresh():
    cluster = Cluster(*gang("a", 3, min_member=2))
    first = cluster.requests()["a"]
    cluster.patch("PodGroup", "a", spec={"minMember": 3})

    assert cluster.objects[KIND, cluster.requests()["a"]]["spec"]["podSets"][0]["count"] == 3
    assert (KIND, first) not in cluster.objects


def test_a_request_is_not_made_again_while_its_templates_are_being_deleted():
    cluster = Cluster(*gang("a", 2))
    cluster.answer("a", status="False", reason="CapacityIsNotFound")
    cluster.settle(1800)

    assert {type(effect) for effect in cluster.engine.report(cluster.now)} & {Create, Delete} == {Delete}


def in_queue(name, queue_name, size):
    group, *pods = gang(name, size)
    group["spec"]["queue"] = queue_name
    return [group, *pods]


def test_a_request_is_withdrawn_when_its_queue_has_no_more_room_for_the_gang():
    cluster = Cluster(queue("q", capability=3), *in_queue("a", "q", 3))
    assert list(cluster.requests()) == ["a"]

    cluster.apply(node("n1", 1), pod("other", nodeName="n1", annotations={QUEUE: "q"}))

    assert cluster.requests() == {}


def test_a_deep_backlog_makes_few_requests_and_leaves_a_turn_for_another_queue():
    backlog = [each for index in range(12) for each in in_queue(f"a{index:02}", "deep", 2 + index // 2)]
    cluster = Cluster(queue("deep"), queue("other"), *backlog)
    assert list(cluster.requests()) == ["a00", "a02", "a04", "a06"]

    cluster.now += 1
    cluster.apply(*in_queue("b", "other", 2))
    cluster.answer("a00")

    assert list(cluster.requests()) == ["a00", "a02", "a04", "a06", "b"]
    assert cluster.reason("a11-0") == "WaitingForNodes"


def test_the_requests_of_others_are_left_alone():
    cluster = Cluster(*gang("a", 2))
    name = cluster.requests()["a"]
    elsewhere = Driver(serves=frozenset({"other"}), live=True)
    elsewhere.engine.use_provisioning_requests(True)
    elsewhere.apply(*cluster.objects.values())

    elsewhere.report()

    assert (KIND, name) in elsewhere.objects
