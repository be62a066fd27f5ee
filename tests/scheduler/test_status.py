import pytest

from tests.support.driver import Driver
from tests.support.manifests import coscheduled_gang, gang, node, pod, pod_group, taint
from tests.support.sharing import queue

GATE = [{"name": "example.com/hold"}]


def state(driver, name="train"):
    status = driver.status("PodGroup", name)
    return status["phase"], [condition["type"] for condition in status.get("conditions", [])]


def test_a_gang_that_its_queue_has_no_room_for_after_those_before_it_never_turns_unschedulable():
    driver = Driver(queue("default", capability=3), *gang("a", 2), *gang("b", 2))
    assert driver.why_waiting("b-0")[0] == "WaitingForQueue"
    driver.report()

    driver.patch("PodGroup", "b", metadata={"labels": {"seen": "yes"}})

    assert (driver.report(), driver.why_waiting("b-0")[0]) == ([], "WaitingForQueue")


def test_a_volcano_group_goes_through_its_phases():
    group, *pods = gang("train", 2)
    group["spec"]["minResources"] = {"cpu": "2"}
    driver = Driver(node("n1", cpu=2), queue("default", capability=1), group)
    assert state(driver) == ("Pending", ["Unschedulable"])

    driver.apply(queue("default", capability=2))
    assert state(driver) == ("Inqueue", ["Unschedulable"])

    driver.apply(*pods)
    assert state(driver) == ("Running", ["Scheduled"])

    driver.set_phase("Running", "train-0", "train-1")
    assert driver.status("PodGroup", "train")["running"] == 2

    driver.set_phase("Succeeded", "train-0", "train-1")
    status = driver.status("PodGroup", "train")
    assert (status["phase"], status["succeeded"], status.get("running")) == ("Completed", 2, None)


def test_a_running_group_that_lost_a_member_is_unknown():
    driver = Driver(node("n1"), *gang("train", 2))
    driver.settle()
    driver.set_phase("Running", "train-0", "train-1")

    driver.delete("Pod", "train-1")

    assert state(driver) == ("Unknown", ["Unschedulable"])


@pytest.mark.parametrize(("ending", "phase"), [("Succeeded", "Finished"), ("Failed", "Failed")])
def test_a_coscheduling_group_goes_through_its_phases(ending, phase):
    group, first, second = coscheduled_gang("train", 2)
    driver = Driver(group, first)
    assert state(driver) == ("Pending", [])

    driver.apply(second)
    assert state(driver) == ("Scheduling", [])

    driver.apply(node("n1"))
    assert state(driver) == ("Scheduling", []), "bound pods have yet to run"

    driver.set_phase("Running", "train-0", "train-1")
    assert state(driver) == ("Running", [])

    driver.set_phase(ending, "train-0", "train-1")
    assert state(driver) == (phase, [])


def test_a_group_without_pods_is_admitted_without_waiting_for_a_report():
    driver = Driver(node("n1"), pod_group("train", 2, minResources={"cpu": "2"}))

    driver.settle()

    assert driver.objects["PodGroup", "train"]["status"] == {"phase": "Inqueue"}


@pytest.mark.parametrize(
    ("objects", "group_reason", "pod_reason", "words"),
    [
        pytest.param(gang("train", 5), "NotEnoughResources", "Unschedulable", "1 Insufficient cpu", id="no room"),
        pytest.param(gang("train", 2, min_member=3), "NotEnoughTasks", "WaitingForGang", "2 of the 3", id="too few"),
        pytest.param(
            [*gang("train", 2), gang("train", 2, schedulingGates=GATE)[2]],
            "SchedulingGated",
            "WaitingForGang",
            "example.com/hold",
            id="a member is gated",
        ),
    ],
)
def test_a_waiting_gang_and_its_pods_say_why(objects, group_reason, pod_reason, words):
    driver = Driver(node("n1"), *objects)

    [condition] = driver.status("PodGroup", "train")["conditions"]

    assert condition["reason"] == group_reason
    assert words in condition["message"]
    reason, message = driver.why_waiting("train-0")
    assert reason == pod_reason
    assert words in message


def test_a_groups_condition_leads_with_the_short_form():
    driver = Driver(node("n1"), *gang("train", 5))

    [condition] = driver.status("PodGroup", "train")["conditions"]

    assert condition["message"].startswith("Needs 5 pods of 1 CPU, there is room for 4. For the next, 0/1 nodes")
    assert driver.why_waiting("train-0")[1].startswith("There is room for 4 of the 5 pods that must start together.")


def test_a_pod_says_that_its_group_is_missing():
    driver = Driver(node("n1"), *gang("train", 1)[1:])

    assert driver.why_waiting("train-0") == ("WaitingForGang", "PodGroup default/train does not exist.")


def test_a_pod_that_joins_a_sleeping_class_is_told_why_it_waits():
    driver = Driver(node("n1"), node("n2", cpu=8, taints=[taint("gpu")]), pod("first", cpu=5))
    driver.report()

    driver.apply(pod("second", cpu=5))

    message = "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint(s)."
    assert driver.why_waiting("second") == driver.why_waiting("first") == ("Unschedulable", message)


def test_nothing_is_said_twice_even_after_a_restart():
    driver = Driver(node("n1"), pod("huge", cpu=9), *gang("runs", 2), *gang("waits", 3), *coscheduled_gang("co", 5))
    assert driver.report() != []

    assert driver.report() == []
    assert Driver(*driver.objects.values()).report() == []
