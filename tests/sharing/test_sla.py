"""Room is kept for a job that has waited too long."""

import pytest

from tests.support.cli import simulate
from tests.support.manifests import node
from tests.support.sharing import CLASSES, evicted, job, pod, queue, running, starts, tiers
from tests.support.timelines import final

SLA = tiers("backfill", ["sla"], ["overcommit"])
FIVE_MINUTES = {"volcano.sh/sla-waiting-time": "5m"}


def stream():
    """Keeps two nodes busy, with one pod ending at a time."""
    heads = [pod(f"head-{index}", 2, run_for=f"{index + 1}m") for index in range(4)]
    return [node("n1"), node("n2"), *heads, *(pod(f"small-{index}", 2, at="10s", run_for="4m") for index in range(30))]


def play(*objects, config=SLA, until=None):
    return simulate([*CLASSES, *objects], config=config, until=until)


@pytest.mark.parametrize(
    ("notes", "config"),
    [
        pytest.param(FIVE_MINUTES, SLA, id="by the job"),
        pytest.param({"sla-waiting-time": "5m"}, SLA, id="by the job, without a prefix"),
        pytest.param(
            {}, tiers("backfill", [{"name": "sla", "arguments": {"sla-waiting-time": "5m"}}]), id="by default"
        ),
    ],
)
def test_an_overdue_gang_gathers_room_on_several_nodes(notes, config):
    result = play(*stream(), job("big", 2, 4, at="5s", notes=notes, run_for="1m"), config=config)

    assert starts(result)["big"] <= 305 + 240
    assert evicted(result) == []


def test_without_sla_the_same_gang_waits_for_the_stream_to_end():
    result = play(*stream(), job("big", 2, 4, at="5s", notes=FIVE_MINUTES), config=tiers("backfill"))

    assert starts(result)["big"] > 30 * 60


def test_the_earlier_deadline_goes_first():
    waiting = (
        pod("lax", 4, at="1s", notes={"sla-waiting-time": "2h"}),
        pod("keen", 4, at="2s", notes={"sla-waiting-time": "1h"}),
    )

    assert running(play(node("n1"), pod("old", 4, run_for="1m"), *waiting)) == {"keen": 1}


def test_a_job_that_could_never_fit_holds_no_room():
    result = play(node("n1"), job("huge", 2, 4, notes=FIVE_MINUTES), pod("small", 1, at="10m"))

    assert running(result) == {"small": 1}


def test_a_job_that_admission_holds_back_is_let_in_when_it_is_overdue():
    objects = node("n1"), pod("old", 4), job("big", 1, 4, at="1m", notes=FIVE_MINUTES)

    assert ["big-w-0" in final(play(*objects, until=until), "Pod") for until in ("359s", "361s")] == [False, True]


def test_a_reservation_does_not_take_room_for_which_another_pod_was_evicted():
    olds = pod("victim", 2, "low", grace=600), pod("stayer", 2, "high")
    waiting = pod("overdue", 2, "low", at="1s", notes=FIVE_MINUTES), pod("urgent", 2, "mid", at="1m")

    assert running(play(node("n1"), *olds, *waiting, config=tiers("preempt", ["sla"]))) == {"stayer": 1, "urgent": 1}


def test_a_later_reservation_leaves_a_preemptor_its_room_whatever_the_priorities():
    olds = pod("victim", 2, "low", grace=600), pod("stayer", 2, "high", run_for="20m")
    waiting = pod("modest", 2, "mid", at="1s"), pod("overdue", 4, "high", at="2s", notes=FIVE_MINUTES)

    started = starts(play(node("n1"), *olds, *waiting, config=tiers("preempt", ["sla"])))

    assert (started["modest"], started["overdue"]) == (601, 1200)


def test_a_reservation_under_the_same_limit_does_not_void_a_nomination():
    olds = pod("victim", 2, "low", on="n1", queue="lab", grace=600), pod("stayer", 2, "mid", on="n2", queue="lab")
    overdue = pod("overdue", 2, "low", at="1s", queue="lab", notes=FIVE_MINUTES)
    objects = node("n1", 2), node("n2", 2), queue("lab", capability=4), *olds, overdue

    result = play(
        *objects, pod("urgent", 2, "high", at="1m", queue="lab"), config=tiers("preempt", ["sla"], ["capacity"])
    )

    assert (starts(result)["urgent"], evicted(result)) == (660, ["victim"])
