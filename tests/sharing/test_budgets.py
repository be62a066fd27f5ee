"""A queue's budget. Time 0 of a simulation is Thursday, 1 January."""

import pytest

from pumice.api.times import format_time
from tests.support import yunikorn
from tests.support.cli import explain, simulate
from tests.support.driver import START, Driver
from tests.support.manifests import node
from tests.support.sharing import CLASSES, evicted, job, pod, queue, queue_rules, running, starts, tiers
from tests.support.timelines import final

HOUR, DAY = 3600, 86400
MONDAY = 4 * DAY


def cpu_budget(name="default", hours=8, per="week", **more):
    return queue_rules(name, budget={"resource": "cpu", "hours": hours, "per": per}, **more)


@pytest.mark.parametrize(
    ("budget", "start"),
    [
        pytest.param(cpu_budget(hours=8), MONDAY, id="spent to the hour"),
        pytest.param(cpu_budget(hours=8.01), 4 * HOUR, id="a little is left"),
        pytest.param(cpu_budget(per="month"), 31 * DAY, id="by the month"),
        pytest.param(cpu_budget(at="3h"), MONDAY, id="a new budget counts what running pods have used"),
    ],
)
def test_a_spent_budget_starts_nothing_until_it_renews_and_what_runs_goes_on(budget, start):
    result = simulate([node("n1"), budget, job("first", 2, run_for="9h"), job("second", 1, at="4h", run_for="1h")])

    assert (starts(result)["second"], evicted(result)) == (start, [])


def test_queues_share_the_budget_above_them_and_others_go_on():
    tree = [queue("research"), queue("vision", parent="research"), queue("speech", parent="research"), queue("other")]
    later = [pod(name, queue=name, at="5h", run_for="1h") for name in ("speech", "other")]

    result = simulate(
        [node("n1"), *tree, cpu_budget("research"), pod("vision", 2, queue="vision", run_for="4h"), *later]
    )

    assert starts(result) == {"vision": 0, "other": 5 * HOUR, "speech": MONDAY}


def test_a_job_that_runs_through_the_renewal_counts_in_both_periods():
    result = simulate([node("n1"), cpu_budget(), pod("long", run_for="104h"), pod("next", at="105h", run_for="1h")])

    assert starts(result)["next"] == MONDAY + 7 * DAY


def test_raising_the_budget_lets_work_start_at_once_and_keeps_what_was_spent():
    work = [pod("first", 4, run_for="2h"), *(pod(name, 4, at="3h", run_for="1h") for name in ("second", "third"))]

    result = simulate([node("n1"), cpu_budget(), cpu_budget(hours=12, at="5h"), *work])

    assert starts(result) == {"first": 0, "second": 5 * HOUR, "third": MONDAY}


def test_a_run_ends_though_a_pod_never_does_and_another_never_fits():
    result = simulate([node("n1"), cpu_budget(), pod("endless"), pod("huge", 9, at="20h")])

    assert result["summary"]["simulatedSeconds"] == MONDAY


def test_a_running_job_may_replace_a_member_but_a_job_that_was_stopped_may_not_start_again():
    restarts = job("restarts", 2, run_for="30h")
    restarts["spec"]["policies"] = [{"event": "PodEvicted", "action": "RestartJob"}]
    lost = node("n0", 1)
    lost["metadata"]["annotations"] = {"sim.pumice/delete-at": "10h"}
    spare = node("n2", 1)
    spare["metadata"]["annotations"] = {"sim.pumice/submit-at": "9h"}
    urgent = pod("urgent", 1, "high", queue="other", at="20h", run_for="1h")
    objects = [lost, node("n1", 1), spare, *CLASSES, queue("other"), cpu_budget(), restarts, urgent]

    result = simulate(objects, config=tiers("reclaim", second=["proportion"]))

    bound = [each["time"] for each in result["events"] if each["type"] == "Bound" and each["name"] == "restarts-w-0"]
    assert bound == [0, 10 * HOUR, MONDAY]


def test_a_queue_that_can_start_nothing_evicts_nothing_and_takes_no_share():
    spent = [queue("spent"), cpu_budget("spent", hours=0), job("barred", 6, 1, "high", minimum=1, queue="spent")]
    others = [queue("a"), queue("b"), job("a", 6, minimum=1, queue="a"), job("b", 6, minimum=1, queue="b", at="1h")]

    result = simulate([node("n1", 6), *CLASSES, *spent, *others], config=tiers("reclaim", second=["proportion"]))

    assert running(result) == {"a": 3, "b": 3}


def test_explain_says_when_the_budget_renews_from_what_the_status_says():
    spent = simulate([node("n1"), cpu_budget(), pod("first", 4, run_for="3h")])
    [policy] = final(spent, "QueuePolicy").values()
    assert policy["status"]["budget"]["usedHours"] == 12

    [waiting] = explain([node("n1"), policy, job("next", 1)], "job/default/next")["jobs"]

    said = "The budget of QueuePolicy default, 8 hours of cpu a week, is spent. It renews at 2026-01-05T00:00:00Z."
    assert (waiting["message"], waiting["start"]["inSeconds"]) == (said, MONDAY)


def test_a_new_leader_goes_on_from_the_status_and_adds_what_has_run_since():
    def started(name, time):
        return pod(name, on="n1", status={"phase": "Running", "startTime": format_time(time)})

    first = Driver(node("n1"), cpu_budget(hours=4), started("stays", START), started("ends", START))
    first.settle()
    first.settle(HOUR)
    first.delete("Pod", "ends")
    assert first.status("QueuePolicy", "default")["budget"]["usedHours"] == 2

    second = Driver(*first.objects.values(), started("since", START + 2 * HOUR), pod("waits"))

    assert second.settle(2.5 * HOUR) == {}
    assert second.status("QueuePolicy", "default")["budget"]["usedHours"] == 4


def test_a_running_job_that_comes_to_name_a_missing_queue_is_still_counted():
    work = [pod("first", 4, run_for="3h"), pod("first", 4, run_for="3h", queue="missing", at="1m")]
    assert starts(simulate([node("n1", 8), cpu_budget(), *work, pod("next", at="4h")]))["next"] == MONDAY


def test_a_pod_takes_its_placeholder_though_the_budget_has_run_out_and_a_further_one_waits():
    def member(index, role, at):
        notes = yunikorn.task_groups(role, driver=(1, 1), worker=(2, 1))
        return yunikorn.app("train", "root.lab", first=index, at=at, notes=notes)

    pods = [*member(0, "driver", 0), *member(1, "worker", 300), *member(2, "driver", 300)]
    config = yunikorn.queues_yaml(yunikorn.queue("lab"))
    result = simulate([node("n1", 8), cpu_budget("lab", hours=0.1), *pods], config=config, until="10m")
    assert {each["name"]: each["time"] for each in result["events"]} == {"train-0": 0, "train-1": 300}
