"""A group's `minResources` count against others only while its pods can still come."""

import pytest

from pumice.engine import Engine
from pumice.policy.defaults import DEFAULT_POLICY
from tests.support import timelines
from tests.support.cli import simulate
from tests.support.driver import Driver, decoded
from tests.support.manifests import coscheduled_gang, member, node, pod_group

WHOLE_NODE = {"cpu": "4"}


def claimant(min_member=2):
    """A cluster whose one node is claimed by the group `first`, and a group `next` that needs it."""
    driver = Driver(node("n1"), pod_group("first", min_member, minResources=WHOLE_NODE))
    driver.report()
    driver.apply(pod_group("next", 1, minResources=WHOLE_NODE))
    return driver


def restart(driver):
    driver.report()
    driver.engine = Engine(DEFAULT_POLICY, controllers=False)
    for each in driver.objects.values():
        driver.engine.observe(decoded(each))


def phase(driver, name, after=0):
    driver.settle(after)
    return driver.status("PodGroup", name)["phase"]


@pytest.fixture(params=[False, True], ids=["one process", "restarted"])
def maybe_restart(request):
    return restart if request.param else lambda driver: None


def test_a_group_with_no_pods_keeps_its_claim_for_a_minute(maybe_restart):
    driver = claimant()
    assert phase(driver, "next", after=40) == "Pending"
    maybe_restart(driver)

    assert phase(driver, "next", after=19) == "Pending"
    assert driver.engine.next_wake == driver.now + 1
    assert phase(driver, "next", after=1) == "Inqueue"


def test_the_minute_runs_from_admission_and_not_from_creation(maybe_restart):
    driver = claimant()
    driver.apply(pod_group("third", 1, minResources=WHOLE_NODE))
    assert phase(driver, "next", after=60) == "Inqueue"
    driver.settle(30)
    maybe_restart(driver)

    assert phase(driver, "third", after=29) == "Pending"
    assert phase(driver, "third", after=1) == "Inqueue"


def test_a_group_with_too_few_pods_keeps_its_claim_for_a_minute_after_the_last(maybe_restart):
    driver = claimant()
    driver.settle(50)
    driver.apply(member("first", "first-0", 2))
    driver.settle()
    maybe_restart(driver)

    assert phase(driver, "next", after=59) == "Pending"
    assert phase(driver, "next", after=1) == "Inqueue"


def test_pods_that_come_late_still_start():
    driver = claimant()
    driver.settle(3600)

    driver.apply(member("first", "first-0", 2), member("first", "first-1", 2))

    assert set(driver.settle()) == {"first-0", "first-1"}


def test_a_coscheduling_group_with_no_pods_has_no_claim():
    suspended = coscheduled_gang("first", 1)[0]
    suspended["spec"]["minResources"] = WHOLE_NODE

    assert phase(Driver(node("n1"), suspended, pod_group("next", 1, minResources=WHOLE_NODE)), "next") == "Inqueue"


@pytest.mark.parametrize(("last_phase", "group_phase"), [("Running", "Inqueue"), ("Succeeded", "Completed")])
def test_a_group_that_has_run_and_has_no_pods_left_keeps_nothing(last_phase, group_phase, maybe_restart):
    driver = Driver(node("n1"), pod_group("first", 1, minResources=WHOLE_NODE), member("first", "first-0", 4))
    driver.settle()
    driver.set_phase(last_phase, "first-0")
    driver.settle()
    driver.delete("Pod", "first-0")
    maybe_restart(driver)

    driver.apply(pod_group("next", 1, minResources=WHOLE_NODE))

    assert (phase(driver, "first"), phase(driver, "next")) == (group_phase, "Inqueue")


def test_a_running_driver_keeps_the_room_of_its_executors(maybe_restart):
    driver = claimant(min_member=1)
    driver.apply(member("first", "driver"))
    driver.settle()
    driver.set_phase("Running", "driver")
    maybe_restart(driver)

    assert phase(driver, "next", after=3600) == "Pending"


def test_a_job_that_its_quota_refuses_keeps_nothing_and_starts_when_the_quota_allows():
    def quota(pods, **clock):
        return timelines.timed("v1", "ResourceQuota", "cap", fields={"spec": {"hard": {"pods": pods}}}, **clock)

    other = timelines.job("other", 4, template={"run_for": "1m"}, submit_at="5s")
    other["metadata"]["namespace"] = "prod"
    objects = [timelines.node("n1", 4), quota("1"), quota("4", submit_at="10m"), timelines.job("big", 4), other]

    bound = {name: time for time, what, name in timelines.history(simulate(objects, until="1h")) if what == "Bound"}

    assert bound["other-worker-0"] == 5
    assert 600 <= bound["big-worker-0"] <= 720


@pytest.mark.parametrize("spelling", ["volcano", "coscheduling"])
def test_a_group_is_not_over_while_a_member_waits(spelling):
    group, first, second = coscheduled_gang("g", 2, 4, min_member=1)
    if spelling == "volcano":
        group, first, second = pod_group("g", 1), member("g", "g-0", 4), member("g", "g-1", 4)
    driver = Driver(node("n1"), group, first, second)
    driver.settle()
    driver.patch("Node", "n1", spec={"unschedulable": True})
    driver.set_phase("Succeeded", "g-0")
    assert phase(driver, "g") == "Running"

    driver.delete("Pod", "g-1")

    assert phase(driver, "g") == {"volcano": "Completed", "coscheduling": "Finished"}[spelling]
