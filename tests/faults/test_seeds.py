"""A few seeds, and proof that they can fail. `python -m tests.faults SEED` prints the log of one that does."""

import ast
import math
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from pumice.accounts.meter import Meter
from pumice.cluster.charges import Charges
from pumice.cluster.gangs import Minimum
from pumice.cluster.jobs import Job
from pumice.engine.eviction_marks import EvictionMarks
from pumice.framework.extension import Extension
from pumice.scheduler import awaited_pods, broken_gangs
from pumice.scheduler.backfill.backfill import Backfill
from pumice.scheduler.backfill.overruns import Overruns
from pumice.scheduler.backlog.backlog import Backlog
from pumice.scheduler.backlog.lines import Lines
from pumice.scheduler.binding.backoff import BindBackoff
from pumice.scheduler.broken_gangs import BrokenGangs
from pumice.scheduler.budgets import Budgets
from pumice.scheduler.calendar.booking import Booking
from pumice.scheduler.calendar.plan import Plan
from pumice.scheduler.defrag import defrag, movers
from pumice.scheduler.defrag.places import MovedPlaces
from pumice.scheduler.preemption import plan, terminating
from pumice.scheduler.refused_bindings import RefusedBindings
from pumice.scheduler.restarts.restarts import Restarts
from pumice.scheduler.time_limits import TimeLimits
from tests.faults import bookings, checker, goodput_rules, time_rules
from tests.faults.inputs import FEATURES, PLOTS, THEMES
from tests.faults.network import REQUEST_FAULTS
from tests.faults.run import FaultRun

SEEDS = range(80)
_MOST_SEEDS_TO_CATCH = 1000


@pytest.fixture(autouse=True)
def invariants_hold():
    """Takes the place of the fixture that looks inside every engine: here the checker must find faults by itself."""


def test_the_invariants_hold_under_every_fault_and_with_every_feature():
    counts = Counter()
    for seed in SEEDS:
        run = FaultRun(seed)
        try:
            run.run()
        except Exception as error:
            error.add_note(f"Replay it with: python -m tests.faults {seed}")
            raise
        counts += run.counts + Counter([run.inputs.dialect, run.inputs.theme, run.inputs.plot, *run.inputs.features])

    faults = {
        *REQUEST_FAULTS,
        "watch lags",
        "watch is cut",
        "watch is cut and expires",
        "crash",
        "change of leader",
        "reload",
    }
    assert {
        *faults,
        *FEATURES,
        *THEMES,
        *PLOTS,
        "outage",
        "Moved",
        "GangBroken",
        "Job restart",
        "default",
        "kube",
        "volcano",
        "yunikorn",
        "Evict",
        "time limit",
        "QueuePolicy",
        "ClusterUsageRecord",
    } <= counts.keys()


def test_gangs_that_block_each_other_under_a_lowered_limit_come_to_an_end():
    run = FaultRun(18180, with_reservations=False, with_time_rules=False, with_goodput=False)
    run.run()

    assert "GangBroken" in run.log()


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(88, id="a gang goes back to a node that is deleted and made again"),
        pytest.param(222, id="a nominated pod takes room beside a weaker reservation"),
        pytest.param(238, id="the queue gate lets a restarting gang into its own room"),
        pytest.param(459, id="a pod that has just been nominated takes a held node"),
        pytest.param(1123, id="a lock from before a reload is waited out"),
        pytest.param(1391, id="a job whose victims are stuck has no claim when they go"),
        pytest.param(3015, id="a job is evicted in the cycle that places it"),
        pytest.param(3845, id="evictions go out after another of their decision was refused"),
        pytest.param(3915, id="a lent node goes to a pod that the preemptor cannot evict"),
        pytest.param(4094, id="a gang whose eviction a new leader finishes is not restarting"),
        pytest.param(4444, id="a restarting gang passes the queue gate though others wait beyond it"),
        pytest.param(5949, id="the last member of a gang keeps its quota while its claim is prepared again"),
        pytest.param(6223, id="a gang that is released for a refused binding gives up its nominations"),
        pytest.param(7196, id="a member of a restarting gang wakes for the room of another member"),
        pytest.param(103989, id="a pod overruns while the holder's queue is closed"),
        pytest.param(107809, id="a new leader makes a placeholder for a member that has failed"),
        pytest.param(108125, id="a placeholder's nomination outlasts a crash"),
        pytest.param(117945, id="a gang that has lost a member enters held room by precedence"),
    ],
)
def test_a_seed_that_once_failed(seed):
    FaultRun(seed, with_reservations=False, with_time_rules=False, with_goodput=False).run()


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(115, id="a forecast goes on past the start of a booking that evicts"),
        pytest.param(225937, id="a nomination waits for its victim's next checkpoint"),
        pytest.param(226009, id="two pods that are moved to one node leave each other a card"),
        pytest.param(227234, id="a time limit does not count while a binding is delayed"),
        pytest.param(227495, id="a hold is asked about when one of its holder's pods is placed"),
        pytest.param(227702, id="no wait for a checkpoint takes a victim past its time limit"),
        pytest.param(225490, id="an overdue job's nomination is reviewed at its end"),
        pytest.param(230050, id="a job for which pods are moved starts on other room that comes free"),
    ],
)
def test_a_seed_that_once_failed_with_all_that_is_drawn(seed):
    FaultRun(seed).run()


def test_a_new_limit_binds_running_jobs_though_a_reservation_asked_for_their_ends_first():
    run = FaultRun(779, with_goodput=False)
    run.run()

    assert "evict w1-0: TimeLimitExceeded" in run.log()


def test_accounts_go_on_when_a_binding_that_a_reload_counted_on_fails():
    run = FaultRun(201065, with_goodput=False)
    run.run()

    assert run.inputs.keeps_accounts


def test_a_budget_is_charged_for_the_placeholder_of_a_lost_member():
    run = FaultRun(223427, with_goodput=False)
    run.run()

    assert "kubelet: delete Pod default/w1-0" in run.log()


def test_a_broken_gang_goes_before_one_that_works_when_its_restarts_room_lapses():
    run = FaultRun(243329)
    run.run()

    assert "evict w0-w-0: GangBroken" in run.log()


@pytest.mark.parametrize("seed", range(3))
def test_a_seed_gives_the_same_log_again(seed):
    first, second = FaultRun(seed), FaultRun(seed)
    first.run()
    second.run()

    assert "pumice: bind" in first.log()
    assert first.log() == second.log()


@pytest.mark.parametrize("module", [checker, bookings, goodput_rules, time_rules])
def test_the_checker_shares_no_code_with_pumice(module):
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    imported = {each.module for each in nodes if isinstance(each, ast.ImportFrom)}
    imported |= {alias.name for each in nodes if isinstance(each, ast.Import) for alias in each.names}

    assert not {name.partition(".")[0] for name in imported - {checker.__name__}} & {"pumice", "tests"}


def a_gang_starts_one_short(patch):
    of = Minimum.of
    patch.setattr(Minimum, "of", lambda group: replace(of(group), members=max(1, of(group).members - 1)))


def a_terminating_pod_holds_no_room(patch):
    follow = Charges.follow

    def follow_unless_terminating(charges, current, pod, gang):
        if pod.deleted is not None:
            pod = replace(pod, status=replace(pod.status, ended=True))
        follow(charges, current, pod, gang)

    patch.setattr(Charges, "follow", follow_unless_terminating)


def queues_have_no_limits(patch):
    patch.setattr(Job, "excess", lambda *_: None)


def the_cards_of_bound_pods_are_forgotten(patch):
    patch.setattr(Charges, "_holdings", lambda *_: ())


def a_refused_binding_is_never_tried_again(patch):
    patch.setattr(BindBackoff, "_try_again", lambda *_: None)


def a_new_leader_does_not_finish_an_eviction(patch):
    patch.setattr(EvictionMarks, "changed", lambda *_: None)


def freed_room_wakes_nobody(patch):
    patch.setattr(Backlog, "hint", lambda *_: None)


def an_empty_group_keeps_its_claim(patch):
    patch.setattr(awaited_pods, "_GRACE_SECONDS", math.inf)


def a_restarting_gang_keeps_no_room(patch):
    patch.setattr(Restarts, "changed", Extension.changed)


def a_distant_hold_leaves_room_idle(patch):
    patch.setattr(Backfill, "_is_distant", lambda *_: False)


def a_pod_that_overruns_is_left_alone(patch):
    patch.setattr(Overruns, "placed", Extension.placed)


def a_stuck_pod_is_waited_for(patch):
    patch.setattr(terminating, "LATE_SECONDS", 10**6)


def a_preemptor_misses_the_end_of_its_victims(patch):
    patch.setattr(Lines, "_offer_to_reserved", lambda *_: None)
    patch.setattr("tests.faults.run.room_is_kept_only_by_the_rules", lambda _: None)  # or that would catch it first


def booked_nodes_are_cleared_only_at_the_start(patch):
    patch.setattr(Booking, "clears_at", lambda booking, _: booking.start)


def two_bookings_may_share_a_node(patch):
    patch.setattr(Plan, "_open", lambda _plan, _booking, rows: rows)


def a_time_limit_is_not_enforced(patch):
    patch.setattr(TimeLimits, "_stop", lambda *_: None)


def a_job_gets_no_warning_of_its_limit(patch):
    patch.setattr(TimeLimits, "_annotate", lambda *_: None)


def a_spent_budget_stops_nothing(patch):
    patch.setattr(Budgets, "before_attempt", Extension.before_attempt)


def a_new_leader_counts_running_pods_twice(patch):
    start = Meter.__init__
    patch.setattr(Meter, "__init__", lambda meter, scheduler, _, began: start(meter, scheduler, began, began))


def a_refused_gang_is_never_released(patch):
    patch.setattr(RefusedBindings, "_release", lambda *_: None)


def a_moved_job_has_no_place_kept(patch):
    patch.setattr(MovedPlaces, "reserve", lambda *_: None)


def pods_are_moved_for_a_job_that_gets_no_room(patch):
    patch.setattr(defrag, "Plan", lambda _, victims, awaited: plan.Plan([], victims, awaited))


def a_moved_job_may_be_moved_again_at_once(patch):
    patch.setattr(movers, "REST_SECONDS", 0)


def a_job_that_declares_nothing_is_moved(patch):
    patch.setattr(movers, "declared_movable", lambda *_: True)


def a_broken_gang_never_lets_go(patch):
    patch.setattr(BrokenGangs, "_offer", lambda *_: None)


def a_broken_gang_lets_go_at_once(patch):
    patch.setattr(broken_gangs, "KEEP_SECONDS", 0)


@pytest.mark.parametrize(
    ("plant", "invariants", "first_seed"),
    [
        (a_gang_starts_one_short, {"gang"}, 34),
        (a_terminating_pod_holds_no_room, {"node"}, 6),
        (queues_have_no_limits, {"queue"}, 2),
        (the_cards_of_bound_pods_are_forgotten, {"card"}, 12),
        (a_refused_binding_is_never_tried_again, {"progress", "restart"}, 26),
        (a_new_leader_does_not_finish_an_eviction, {"gang"}, 818),
        (freed_room_wakes_nobody, {"table"}, 4),
        (an_empty_group_keeps_its_claim, {"admission"}, 24),
        (a_restarting_gang_keeps_no_room, {"restart room"}, 94),
        (a_distant_hold_leaves_room_idle, {"patience"}, 89),
        (a_pod_that_overruns_is_left_alone, {"overrun"}, 64),
        (a_stuck_pod_is_waited_for, {"slow victims"}, 422),
        (a_preemptor_misses_the_end_of_its_victims, {"eviction"}, 38),
        (booked_nodes_are_cleared_only_at_the_start, {"reservation"}, 1),
        (two_bookings_may_share_a_node, {"reservation"}, 16),
        (a_time_limit_is_not_enforced, {"time limit"}, 0),
        (a_job_gets_no_warning_of_its_limit, {"time limit"}, 8),
        (a_spent_budget_stops_nothing, {"budget"}, 30),
        (a_new_leader_counts_running_pods_twice, {"accounts"}, 19),
        (a_refused_gang_is_never_released, {"refused binding"}, 198),
        (a_moved_job_has_no_place_kept, {"move"}, 506),
        (pods_are_moved_for_a_job_that_gets_no_room, {"eviction"}, 634),
        (a_moved_job_may_be_moved_again_at_once, {"moved again"}, 380),
        (a_job_that_declares_nothing_is_moved, {"move"}, 174),
        (a_broken_gang_never_lets_go, {"broken gang"}, 22),
        (a_broken_gang_lets_go_at_once, {"early release"}, 22),
    ],
)
def test_a_planted_fault_is_caught(plant, invariants, first_seed):
    """The search starts at a seed that is known to catch it, and goes on if that seed's log has changed."""

    def is_caught(seed):
        try:
            FaultRun(seed).run()
        except Exception as error:
            return isinstance(error, checker.Violation) and error.args[0] in invariants
        return False

    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        seed = next(filter(is_caught, range(first_seed, first_seed + _MOST_SEEDS_TO_CATCH)), None)

    assert seed is not None
    FaultRun(seed).run()  # without the fault
