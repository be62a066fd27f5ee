"""A queue's `maxRunTime`."""

import pytest

from pumice.api.effects import Evict, Failure, RecordEvent
from pumice.api.queue_policy import TIME_LIMIT_AT
from pumice.api.times import format_time
from tests.support import manifests, timelines, yunikorn
from tests.support.cli import Preset, explain, simulate
from tests.support.driver import START, Driver
from tests.support.manifests import node
from tests.support.sharing import budget, job, pod, queue, queue_rules, starts
from tests.support.timelines import final

HOUR = 3600
DECLARED = "scheduling.pumice/expected-run-time"


def evictions(result):
    return {each["name"]: (each["time"], each["reason"]) for each in result["events"] if each["type"] == "Evicted"}


class Listening(Driver):
    """Keeps the Events, and refuses evictions if asked to."""

    refuses = False

    def __init__(self, *objects):
        self.told, self.refusals = [], 0
        super().__init__(*objects)

    def perform(self, effects):
        for effect in effects:
            if isinstance(effect, RecordEvent):
                self.told.append((effect.target.name, effect.reason, effect.message))
            elif isinstance(effect, Evict) and self.refuses:
                self.refusals += 1
                self.engine.failed(effect, Failure.REFUSED, "refused", self.now)
            else:
                super().perform([effect])

    def deadline_of(self, name):
        return self.objects["Pod", name]["metadata"].get("annotations", {}).get(TIME_LIMIT_AT)


def running_since(time):
    return {"nodeName": "n1", "status": {"phase": "Running", "startTime": format_time(time)}}


def test_a_job_is_evicted_whole_with_its_grace_and_is_terminated_though_it_is_protected():
    hog = job("hog", 2, 2, minimum=1, grace=30, labels={"app": "hog"}, notes={"volcano.sh/preemptable": "false"})
    hog["spec"]["policies"] = [{"event": "PodEvicted", "action": "RestartJob"}]
    protection = budget("hog", {"app": "hog"}, maxUnavailable=0)

    result = simulate([node("n1"), queue_rules("default", maxRunTime="2h"), hog, protection, pod("next", 4, at="1m")])

    limit = 2 * HOUR, "TimeLimitExceeded"
    assert evictions(result) == {"hog-w-0": limit, "hog-w-1": limit, "next": (4 * HOUR + 30, "TimeLimitExceeded")}
    state = final(result, "Job")["hog"]["status"]["state"]
    assert (state["phase"], "TimeLimitExceeded" in state["message"]) == ("Terminated", True)


def test_the_shortest_limit_above_a_queue_counts_and_other_queues_have_none():
    tree = [queue("research"), queue("vision", parent="research"), queue("other")]
    limits = [queue_rules("research", maxRunTime="1h"), queue_rules("vision", maxRunTime="2h")]
    work = [pod("long", queue="vision"), pod("exact", queue="vision", run_for="1h"), pod("free", queue="other")]

    assert evictions(simulate([node("n1"), *tree, *limits, *work])) == {"long": (HOUR, "TimeLimitExceeded")}


def test_a_limit_binds_a_queue_of_a_queues_yaml():
    work = pod("long", labels={"applicationId": "long", "queue": "root.batch"})

    result = simulate(
        [node("n1"), queue_rules("batch", maxRunTime="1h"), work], config=yunikorn.queues_yaml(yunikorn.queue("batch"))
    )

    assert evictions(result) == {"long": (HOUR, "TimeLimitExceeded")}


def test_the_time_counts_from_the_last_start():
    work = [job("low", 1, 4, "low"), pod("high", 4, "high", at="1h", run_for="30m")]
    classes = [manifests.priority_class("low", 1), manifests.priority_class("high", 9)]

    result = simulate([node("n1"), queue_rules("default", maxRunTime="2h"), *classes, *work])

    assert evictions(result) == {"low-w-0": (3.5 * HOUR, "TimeLimitExceeded")}


def test_replacing_members_one_at_a_time_does_not_start_the_time_again():
    group = {"annotations": {manifests.GROUP_ANNOTATION: "rolling"}}
    members = [timelines.pod(f"rolling-{n}", meta=group, submit_at=f"{n * 50}m", run_for="1h") for n in range(3)]

    result = simulate(
        [node("n1"), queue_rules("default", maxRunTime="2h"), manifests.pod_group("rolling", 1), *members]
    )

    assert evictions(result) == {"rolling-2": (2 * HOUR, "TimeLimitExceeded")}


def test_each_pod_of_a_batch_job_has_its_own_time_and_a_daemon_has_no_limit():
    many = timelines.workload("Job", "many", {"completions": 6, "parallelism": 2}, template={"run_for": "50m"})
    many["spec"]["template"]["spec"]["restartPolicy"] = "Never"
    daemon = pod("agent")
    daemon["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "a"}]

    result = simulate([node("n1"), queue_rules("default", maxRunTime="1h"), many, daemon])

    assert (evictions(result), final(result, "Job")["many"]["status"]["succeeded"]) == ({}, 6)


def test_a_job_is_warned_before_and_the_warning_is_taken_back_if_the_limit_is_raised():
    driver = Listening(node("n1"), queue_rules("default", maxRunTime="2h"), pod("long", **running_since(START)))

    driver.settle(2 * HOUR - 901)
    assert (driver.told, driver.deadline_of("long")) == ([], None)

    driver.settle(1)
    deadline = format_time(START + 2 * HOUR)
    message = f"It will be evicted at {deadline}: QueuePolicy default stops a job after 2h."
    assert (driver.told, driver.deadline_of("long")) == ([("long", "TimeLimitNear", message)], deadline)

    driver.apply(queue_rules("default", maxRunTime="3h"))
    driver.settle(900)
    assert (driver.evicted, driver.deadline_of("long")) == ([], None)


@pytest.mark.parametrize(
    ("annotated", "evicted_after"),
    [
        pytest.param(None, 900, id="it has had no notice"),
        pytest.param(START + 100, 100, id="an earlier leader gave it notice"),
        pytest.param(START + 99 * HOUR, 900, id="its owner cannot put the time off"),
    ],
)
def test_a_job_that_is_found_past_its_limit_gets_its_notice_once(annotated, evicted_after):
    notes = annotated and {TIME_LIMIT_AT: format_time(annotated)}
    old = pod("old", notes=notes, **running_since(START - 480 * HOUR))
    driver = Listening(node("n1"), queue_rules("default", maxRunTime="168h"), old)

    driver.settle()
    driver.settle(evicted_after - 1)
    assert (driver.evicted, driver.deadline_of("old")) == ([], format_time(START + evicted_after))

    driver.settle(1)
    assert driver.evicted == ["old"]


def test_an_eviction_that_is_refused_is_tried_again_each_minute():
    driver = Listening(node("n1"), queue_rules("default", maxRunTime="1h"), pod("long", **running_since(START)))
    driver.refuses = True

    for seconds in (HOUR - 900, 900, 30, 30):
        driver.settle(seconds)

    assert driver.refusals == 2


def test_a_job_that_declares_more_is_told_at_once_and_only_once():
    group, *members = manifests.gang("long", 2)
    group["metadata"]["annotations"] = {DECLARED: "10h"}
    driver = Listening(queue_rules("default", maxRunTime="2h"), group, pod("short", notes={DECLARED: "2h"}))

    driver.settle()
    told = [
        ("long", "RunTimeAboveLimit", "It declares a run time of 10h, and QueuePolicy default stops a job after 2h.")
    ]
    assert driver.told == told

    driver.apply(*members)
    driver.settle()
    assert driver.told == told


@pytest.mark.parametrize(("limit", "start"), [("1h", 120), ("5h", 3 * HOUR)])
def test_backfill_counts_on_the_limit_of_a_job_that_declares_nothing(limit, start):
    work = [
        pod("first", 2, queue="other", run_for="2h", notes={DECLARED: "2h"}),
        pod("large", 4, at="1m", run_for="1h", notes={DECLARED: "1h"}),
        pod("small", 2, at="2m", run_for="30m"),
    ]

    result = simulate(
        [node("n1"), queue("other"), queue_rules("default", maxRunTime=limit), *work], config=Preset("short-waits")
    )

    assert (starts(result)["small"], starts(result)["large"]) == (start, 2 * HOUR)


def test_an_estimate_counts_on_the_limit():
    objects = [node("n1"), queue_rules("default", maxRunTime="2h"), pod("endless", 4, on="n1"), job("next", 1, 4)]

    [waiting] = explain(objects, "job/default/next")["jobs"]

    assert waiting["start"]["inSeconds"] == 2 * HOUR


def test_a_gang_that_comes_back_after_its_limit_goes_behind_those_that_waited():
    gang = {"annotations": {"scheduling.volcano.sh/group-min-member": "4"}}
    hog = timelines.workload("StatefulSet", "hog", {"replicas": 4, "podManagementPolicy": "Parallel"}, meta=gang)
    work = [hog, job("next", 2, 2, at="1m", run_for="10m")]

    result = simulate([node("n1"), queue_rules("default", maxRunTime="1h"), *work], until="90m")

    assert starts(result)["next"] == HOUR


def test_a_start_time_that_is_heard_of_late_counts():
    driver = Listening(node("n1"), queue_rules("default", maxRunTime="2h"), pod("long", on="n1"))
    driver.settle()

    driver.patch("Pod", "long", status=running_since(START - 60)["status"])
    for seconds in (0, 2 * HOUR - 960, 900):
        driver.settle(seconds)

    assert driver.evicted == ["long"]


@pytest.mark.parametrize("named", ["missing", "root"])
def test_a_running_job_does_not_escape_by_naming_a_queue_in_which_nothing_could_start(named):
    work = [pod("work"), pod("work", queue=named, at="1h")]
    result = simulate([node("n1"), queue_rules("default", maxRunTime="2h"), *work])
    assert evictions(result) == {"work": (2 * HOUR, "TimeLimitExceeded")}


def test_a_running_job_is_held_to_its_own_queue_once_that_is_seen():
    objects = [node("n1"), queue_rules("default", maxRunTime="2h"), queue("late", at="1h")]
    assert evictions(simulate([*objects, pod("work", queue="late", on="n1")])) == {}


def test_a_waiting_member_of_a_job_that_is_terminated_does_not_start():
    members = [manifests.member("hog", "hog-0", 3, priority=9, **running_since(START))]
    members.append(manifests.member("hog", "hog-1", 3, priority=9))
    for each in members:
        owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "hog", "uid": "hog"}
        each["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    driver = Listening(node("n1", 4), queue_rules("default", maxRunTime="1h"), manifests.pod_group("hog", 1), *members)
    for seconds in (HOUR - 900, 900, 0):
        driver.settle(seconds)

    driver.delete("Pod", "hog-0")

    assert (driver.settle(), driver.evicted) == ({}, ["hog-0"])
