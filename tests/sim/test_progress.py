"""Outages, start-up and checkpoints in the simulator."""

import pytest

from tests.support.cli import explain, run, simulate
from tests.support.timelines import final, history, job, node, pod, times, workload

MINUTE, HOUR = 60, 3600
WORK = {"run_for": "5h", "start_up": "10m", "checkpoint_every": "1h"}
RESTART = {"policies": [{"event": "PodEvicted", "action": "RestartJob"}, {"event": "PodFailed", "action": "AbortJob"}]}
TOLERANT = {"tolerations": [{"operator": "Exists"}]}


def minutes(result, event_type):
    return [time / MINUTE for time in times(result, event_type)]


@pytest.mark.parametrize(
    ("outages", "work", "ends"),
    [
        pytest.param("2h40m-4h", WORK, 430, id="it goes on from its last checkpoint"),
        pytest.param("2h10m-4h", WORK, 430, id="a checkpoint at the very instant counts"),
        pytest.param("2h9m-4h", WORK, 490, id="start-up is no progress"),
        pytest.param("5m-1h", WORK, 370, id="stopped during start-up"),
        pytest.param("70m-2h, 200m-4h", WORK, 430, id="progress adds up"),
        pytest.param("3h-4h,160m-190m", WORK, 430, id="spans that overlap are one, in any order"),
        pytest.param("0s-1h", WORK, 370, id="down from the start"),
        pytest.param("310m-6h", WORK, 310, id="it ends before an outage of the same instant"),
        pytest.param("2h40m-4h", {"run_for": "5h", "start_up": "10m"}, 550, id="without checkpoints it starts over"),
    ],
)
def test_when_a_pod_ends(outages, work, ends):
    result = simulate([node("n", outages=outages), pod("a", resubmit="true", **work)])

    assert minutes(result, "Succeeded") == [ends]


def test_a_node_is_not_ready_during_an_outage_even_after_an_update():
    update = node(
        "n", spec={"taints": [{"key": "mine", "effect": "PreferNoSchedule"}]}, submit_at="90m", outages="1h-2h"
    )
    objects = [node("n", outages="1h-2h"), update, pod("a")]

    def state(until):
        found = final(simulate(objects, until=until), "Node")["n"]
        return found["status"]["conditions"][0]["status"], {each["key"] for each in found["spec"]["taints"]}

    assert state("100m") == ("False", {"mine", "node.kubernetes.io/not-ready"})
    assert state("2h") == ("True", {"mine"})


def test_a_pod_that_comes_with_a_node_that_is_down_fails():
    result = simulate([node("n", outages="0s-1h"), pod("a", spec={"nodeName": "n"})])

    assert [(each["time"], each["type"], each["reason"]) for each in result["events"]] == [(0, "Failed", "NodeOutage")]


def test_a_pod_that_tolerates_everything_runs_only_once_its_node_is_back():
    result = simulate([node("n", outages="0s-1h"), pod("a", spec=TOLERANT, run_for="1m")])

    assert history(result) == [(0, "Bound", "a"), (HOUR + MINUTE, "Succeeded", "a")]


def test_an_outage_uses_none_of_a_batch_jobs_retries_and_its_new_pod_starts_over():
    once = workload("Job", "once", {"backoffLimit": 0}, template=WORK)

    assert minutes(simulate([node("n", outages="2h40m-4h"), once]), "Succeeded") == [550]


def test_a_deleted_node_has_no_more_outages():
    assert simulate([node("n", outages="2h-3h", delete_at="1h")])["summary"]["simulatedSeconds"] == HOUR


def test_explain_knows_of_no_outage():
    assert explain([node("n", outages="0s-1h"), pod("a")])["pods"][0]["feasible"] == ["n"]


@pytest.mark.parametrize("grace", [0, 1800])
def test_a_gang_that_restarts_goes_on_from_one_checkpoint(grace):
    train = job("train", 2, template=WORK, spec=RESTART)
    train["spec"]["tasks"][0]["template"]["spec"]["terminationGracePeriodSeconds"] = grace

    result = simulate([node("a", outages="3h-4h"), node("b"), train])

    assert minutes(result, "Bound") == [0, 0, 240, 240]
    assert minutes(result, "Succeeded") == [430, 430]


def test_a_gang_waits_for_a_member_that_is_made_again_later():
    result = simulate([node("a", outages="3h-6h"), node("b"), job("train", 2, template=WORK)])

    assert minutes(result, "Bound") == [0, 0, 360]
    assert minutes(result, "Succeeded") == [550, 550]


def test_a_gang_goes_on_without_a_member_above_its_minimum():
    elastic = job("train", 2, template=WORK, spec={"minAvailable": 1})

    assert minutes(simulate([node("a", outages="3h-6h"), node("b"), elastic]), "Succeeded") == [310, 500]


def test_a_member_that_comes_back_under_a_new_name_has_its_gangs_checkpoint():
    nodes = node("a"), node("a", submit_at="160m", unreachable="true"), node("b"), node("c", submit_at="4h")

    result = simulate([*nodes, job("train", 2, template=WORK, spec=RESTART)])

    assert minutes(result, "Succeeded") == [430, 430]


def test_all_members_fail_together():
    result = simulate([node("n", 2), job("train", 2, template=WORK | {"exit_code": 1})])

    assert minutes(result, "Failed") == [310, 310]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (node("n", outages="1h"), "outages]: expected spans such as 1h-3h,90h-91h, got '1h'"),
        (node("n", outages="1h-2h,3-4h"), "outages]: expected spans such as 1h-3h,90h-91h, got '3-4h'"),
        (node("n", outages="2h-1h"), "outages]: expected a span that ends after it starts"),
        (pod("a", checkpoint_every="0s"), "checkpoint-every]: expected a duration of more than 0"),
        (job("a", 1, template={"start_up": "-1m"}), "start-up]: expected a duration of 0 or more"),
    ],
)
def test_a_value_that_cannot_be_understood_is_an_error(given, message):
    done = run("simulate", objects=[given])

    assert done.status == 2
    assert message in done.stderr


def test_the_annotations_get_no_warning():
    assert run("simulate", objects=[node("n", outages="1h-2h"), job("train", 1, template=WORK)]).stderr == ""
