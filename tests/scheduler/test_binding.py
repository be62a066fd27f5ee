"""The stages between a placement and its binding, through a plugin whose steps the test directs."""

from dataclasses import replace

import pytest
from msgspec import structs

from pumice.api.effects import Bind, Failure, Patch
from pumice.api.kinds import CONFIG_MAP, POD
from pumice.cluster.changes import Reads
from pumice.cluster.gangs import Allocation
from pumice.framework.plugin import Allocator
from pumice.framework.profile import PluginConfig
from pumice.framework.steps import READY, Step
from pumice.policy.defaults import DEFAULT_POLICY, DEFAULT_PROFILE
from tests.support.driver import Driver
from tests.support.manifests import manifest, member, node, pod, pod_group

TIMEOUT = 100


class Ticket(Allocation, frozen=True):
    key: str


class Tickets(Allocator):
    """A pod with the label `ticket` writes `wanted` to that ConfigMap, and is ready once it says `answer: ok`."""

    name = "Tickets"
    reads = Reads.NODE_NAME
    staged = Ticket

    def __init__(self, cluster, args):
        super().__init__(cluster)
        self._note = args

    def ask(self, pod):
        return pod.labels.get("ticket")

    def reject(self, ask, nodes):
        return {}

    def allocate(self, ask, pod, row):
        return Ticket(f"default/{ask}")

    def prepare(self, allocation, binding):
        self._note(binding.pod.name)
        ticket, deadline = self.cluster.store.get(CONFIG_MAP, allocation.key), binding.since + TIMEOUT
        if "wanted" not in ticket.labels:
            return Step(writes=[Patch(ticket, {"metadata": {"labels": {"wanted": "yes"}}})])
        if ticket.labels.get("answer") == "no" or binding.now >= deadline:
            return Step(failure="no ticket")
        return Step(ready=ticket.labels.get("answer") == "ok", awaits=[(CONFIG_MAP, allocation.key)], wake_at=deadline)

    def release(self, allocation, binding):
        ticket = self.cluster.store.get(CONFIG_MAP, allocation.key)
        if "wanted" not in ticket.labels:
            return READY
        return Step(writes=[Patch(ticket, {"metadata": {"labels": {"wanted": None, "answer": None}}})])


class OneAtATime(Tickets):
    """Hands a pod over once those bound to its node run."""

    takes_turns = True

    def hand_over(self, allocation, binding):
        pods = self.cluster.store.of(POD).values()
        starting = [(POD, each.key) for each in pods if each.node_name == binding.node and not each.status.ready]
        return Step(ready=not starting, awaits=starting, annotations={"at": str(binding.now)})


def cluster(*manifests, plugin=Tickets, tickets="ab"):
    asked = []
    profile = replace(DEFAULT_PROFILE, filters=(*DEFAULT_PROFILE.filters, PluginConfig(plugin, asked.append)))
    maps = [manifest("v1", "ConfigMap", name) for name in tickets]
    driver = Driver(*maps, *manifests, policy=replace(DEFAULT_POLICY, default_profile=profile))
    driver.asked = asked
    return driver


def answer(driver, text, *tickets):
    for name in tickets:
        driver.patch("ConfigMap", name, metadata={"labels": {"answer": text}})


def wanted(driver):
    return {name for (_, name), each in driver.objects.items() if "wanted" in each["metadata"].get("labels", {})}


def pair(min_member=2):
    return [pod_group("g", min_member), *(member("g", name, labels={"ticket": name}) for name in "ab")]


def test_a_pod_keeps_its_room_while_it_waits_and_others_go_ahead():
    driver = cluster(node("n1", cpu=2), pod("a", labels={"ticket": "a"}), pod("b"), pod("c"))
    assert driver.settle() == {"b": "n1"}

    answer(driver, "ok", "a")
    assert driver.settle() == {"a": "n1"}
    assert driver.engine.next_wake is None
    assert wanted(driver) == {"a"}


def test_no_member_is_bound_until_all_of_the_minimum_are_ready():
    driver = cluster(node("n1"), *pair(), member("g", "extra"))
    answer(driver, "ok", "a")
    assert driver.settle() == {}

    answer(driver, "ok", "b")
    assert driver.settle().keys() == {"a", "b", "extra"}


def test_members_beyond_the_minimum_hold_up_no_one():
    driver = cluster(node("n1"), *pair(min_member=1), member("g", "extra"))
    answer(driver, "ok", "a")

    assert driver.settle().keys() == {"a", "extra"}


def test_a_member_that_was_ready_may_stop_being_so():
    driver = cluster(node("n1"), *pair())
    answer(driver, "ok", "a")
    driver.settle()
    answer(driver, "ok", "b")
    answer(driver, "wait", "a")

    assert driver.settle() == {}


@pytest.mark.parametrize(
    "mishap",
    [
        pytest.param(lambda driver: answer(driver, "no", "b"), id="a step fails"),
        pytest.param(lambda driver: setattr(driver, "now", driver.now + TIMEOUT), id="time runs out"),
        pytest.param(lambda driver: driver.delete("Pod", "b"), id="a member goes"),
    ],
)
def test_a_decision_is_taken_back_whole(mishap):
    driver = cluster(node("n1", cpu=3), *pair(), member("g", "extra"))
    driver.settle()
    driver.apply(pod("other", cpu=3))
    assert driver.settle() == {}

    mishap(driver)
    assert driver.settle() == {"other": "n1"}
    assert wanted(driver) == set()


def test_a_gang_is_tried_again_after_a_pause_and_told_why():
    driver = cluster(node("n1"), *pair())
    driver.settle()
    answer(driver, "no", "b")
    assert driver.why_waiting("b") == ("SchedulerError", "no ticket")
    assert wanted(driver) == set()

    driver.settle(after=1)
    answer(driver, "ok", "a", "b")
    assert driver.settle().keys() == {"a", "b"}


def test_a_pod_whose_node_goes_is_placed_again():
    driver = cluster(node("n1"), node("n2"), pod("a", labels={"ticket": "a"}))
    driver.settle()
    driver.delete("Node", "n1")
    driver.settle()
    driver.settle(after=1)
    answer(driver, "ok", "a")

    assert driver.settle() == {"a": "n2"}


def test_a_refused_binding_is_released():
    driver = cluster(node("n1"), pod("a", labels={"ticket": "a"}))
    driver.refusing.add("n1")
    answer(driver, "ok", "a")

    assert driver.settle() == {"a": "n1"}
    assert wanted(driver) == set()


def test_a_waiting_binding_costs_nothing_until_what_it_awaits_changes():
    driver = cluster(node("n1"), *pair())
    driver.settle()
    driver.asked.clear()

    driver.apply(node("n2"), pod("other"))
    answer(driver, "wait", "a")
    driver.settle(after=5)
    assert driver.asked == ["a"]


def test_a_write_is_not_repeated_while_the_watch_lags_nor_made_by_two_pods():
    driver = cluster(node("n1"), pod("a", labels={"ticket": "a"}), pod("b", labels={"ticket": "a"}))
    [write] = driver.engine.run(driver.now)
    driver.engine.written(write, structs.replace(write.target, resource_version="999"))

    assert driver.engine.run(driver.now + 5) == []


@pytest.mark.parametrize("failure", [Failure.CONFLICT, Failure.UNAVAILABLE])
def test_a_write_that_fails_is_made_again_after_a_pause(failure):
    driver = cluster(node("n1"), pod("a", labels={"ticket": "a"}))
    [write] = driver.engine.run(driver.now)
    driver.engine.failed(write, failure, "not now", driver.now)

    assert driver.engine.run(driver.now) == []
    assert [type(each) for each in driver.engine.run(driver.engine.next_wake)] == [Patch]


def test_a_write_that_is_refused_fails_the_decision():
    driver = cluster(node("n1"), pod("a", labels={"ticket": "a"}))
    [write] = driver.engine.run(driver.now)
    driver.engine.failed(write, Failure.REFUSED, "forbidden", driver.now)

    assert driver.why_waiting("a") == ("SchedulerError", "writing to ConfigMap default/a was refused: forbidden")


def test_a_node_is_handed_one_pod_at_a_time_and_other_nodes_never_wait():
    pods = [pod(name, labels={"ticket": name}) for name in "abc"]
    driver = cluster(node("n1", cpu=2), node("n2", cpu=1), *pods, plugin=OneAtATime, tickets="abc")
    answer(driver, "ok", *"abc")
    first = driver.settle()
    assert sorted(first.values()) == ["n1", "n2"]

    driver.set_phase("Running", *first)
    [bind] = [each for each in driver.engine.run(driver.now) if isinstance(each, Bind)]
    assert (bind.node, bind.annotations) == ("n1", {"at": str(driver.now)})
