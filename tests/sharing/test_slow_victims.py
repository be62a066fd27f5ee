"""A preemptor counts only on room that comes free soon, and an eviction lets its job start."""

import pytest

from tests.support import claims
from tests.support.cli import simulate
from tests.support.manifests import node
from tests.support.sharing import CLASSES, evicted, job, pod, queue, running, starts, tiers

HOUR, DAY = 3600, 86400
BOTH = tiers("preempt, reclaim", second=["capacity"])
DELETED_AT_ONCE = {"sim.pumice/delete-at": "1s"}


def play(nodes, *objects):
    return simulate([*CLASSES, *(node(f"n{number}") for number in range(nodes)), *objects], config=BOTH)


def evictions(result):
    return {each["name"]: (each["time"], each["reason"]) for each in result["events"] if each["type"] == "Evicted"}


def test_the_other_victims_run_and_empty_nodes_are_lent_until_a_slow_victim_is_nearly_gone():
    result = play(
        3,
        pod("slow", 4, "low", on="n0", grace=DAY),
        pod("quick", 4, "low", on="n1", grace=30),
        job("urgent", 3, 4, "high", at="1m"),
        pod("guest", 4, "low", at="1h", grace=30),
    )

    assert {name: time for name, (time, _) in evictions(result).items()} == {
        "slow": 60,
        "quick": DAY - 540,
        "guest": DAY - 540,
    }
    assert starts(result) == {"guest": HOUR, "urgent": DAY + 60}


@pytest.mark.parametrize(("nodes", "capability"), [pytest.param(2, None, id="nodes"), pytest.param(4, 8, id="quota")])
def test_slow_pods_do_not_take_turns_in_lent_room_for_ever(nodes, capability):
    guests = [job(f"guest{n}", 1, 4, "low", queue="a", grace=HOUR, at=at) for n, at in enumerate(["0s", "30m", "40m"])]
    objects = [queue("a", capability=capability), *guests, job("urgent", 2, 4, "high", queue="a", at="1m")]

    result = simulate([*CLASSES, *(node(f"n{n}") for n in range(nodes)), *objects], config=BOTH, until="24h")

    assert starts(result)["urgent"] <= 60 + 2 * HOUR


def test_a_slow_victim_that_ends_early_is_not_waited_for():
    result = play(
        2,
        pod("slow", 4, "low", on="n0", grace=DAY, run_for="1h"),
        pod("quick", 4, "low", on="n1", grace=30),
        job("urgent", 2, 4, "high", at="1m"),
    )

    assert starts(result) == {"urgent": HOUR + 30}


def test_of_slow_victims_only_the_quickest_is_evicted():
    slow = [
        pod(f"slow-{number}", 4, "low", on=f"n{number}", grace=hours * HOUR) for number, hours in enumerate([3, 2, 4])
    ]

    result = play(3, *slow, pod("urgent", 4, "high", at="1m"))

    assert (evicted(result), starts(result)) == (["slow-1"], {"urgent": 2 * HOUR + 60})


def test_a_quick_victim_of_reclaim_goes_before_a_slow_one_of_preemption():
    result = play(
        2,
        queue("a", deserved=8),
        queue("b"),
        pod("slow", 4, "low", queue="a", on="n0", grace=DAY),
        pod("borrower", 4, "mid", queue="b", on="n1", grace=30),
        pod("urgent", 4, "high", queue="a", at="1m"),
    )

    assert (evicted(result), starts(result)) == (["borrower"], {"urgent": 90})


@pytest.mark.parametrize(("grace", "victims", "start"), [(300, [], 301), (DAY, ["quick"], 90)])
def test_the_quota_of_a_terminating_pod_is_counted_on_only_if_it_is_due_soon(grace, victims, start):
    result = play(
        3,
        queue("a", capability=8),
        pod("leaving", 4, "low", queue="a", on="n0", grace=grace, notes=DELETED_AT_ONCE),
        pod("quick", 4, "low", queue="a", on="n1", grace=30),
        pod("urgent", 4, "high", queue="a", at="1m"),
    )

    assert (evicted(result), starts(result)) == (victims, {"urgent": start})


def test_a_preemptor_chooses_again_when_a_terminating_pod_is_two_minutes_late():
    stuck = pod("stuck", 4, "low", on="n0", grace=DAY)
    stuck["metadata"]["deletionTimestamp"] = "2026-01-01T00:02:00Z"

    result = play(2, stuck, pod("quick", 4, "low", on="n1", grace=30), pod("urgent", 4, "high", at="1m"))

    assert (evictions(result), starts(result)) == ({"quick": (240, "Preempted")}, {"urgent": 270})


def test_nobody_is_evicted_for_a_job_that_an_evicted_job_of_its_queue_would_displace():
    result = play(
        2,
        queue("a", deserved=5),
        queue("b", deserved=3),
        job("middle", 1, 4, "mid", queue="a", grace=30),
        job("borrower", 1, 4, queue="b", grace=30, at="1s"),
        job("last", 1, 4, "low", queue="a", at="10s"),
        job("first", 1, 1, "high", queue="a", at="1m"),
    )

    beneficiaries = {each["for"]["name"].partition("-")[0] for each in result["events"] if each["type"] == "Evicted"}
    assert beneficiaries == {"first", "middle"}
    assert running(result) == {"first": 1, "middle": 1}


def test_preemption_frees_the_share_with_which_a_job_reclaims_a_node():
    result = play(
        2,
        queue("a", deserved=4),
        queue("b", deserved=4),
        pod("own", 2, "low", queue="a", on="n0"),
        pod("fixed", 2, queue="b", on="n0", notes={"volcano.sh/preemptable": "false"}),
        pod("borrower", 4, queue="b", on="n1"),
        pod("urgent", 4, "high", queue="a", at="1m"),
    )

    assert evictions(result) == {"own": (60, "Preempted"), "borrower": (60, "Reclaimed")}
    assert starts(result) == {"urgent": 60}


def test_a_gang_starts_where_its_slow_victims_were_though_its_first_pod_has_room_elsewhere():
    """Its claim ties its pods to one node, and only the second has room for them all."""
    objects = [
        *CLASSES,
        claims.GPU_CLASS,
        *claims.gpu_node("n0", 1),
        *claims.gpu_node("n1", 1),
        claims.claim("shared"),
        pod("stays", 2, "high", on="n0"),
        pod("quick", 2, "low", on="n1"),
        job("slow", 2, 2, "low", grace=HOUR),
        job("urgent", 3, 1, "high", at="1m", **claims.using("shared")),
    ]

    result = simulate(objects, config=BOTH, until="24h")

    assert evictions(result).keys() == {"slow-w-0", "slow-w-1", "quick"}
    assert starts(result)["urgent"] == HOUR + 60
