"""When to look for moves, and carrying them out.

Scattered room wakes no waiting unit, so the blocked ones are looked over after a cycle that changed something. Nearly
all are ruled out by a sum: moves make no more room than is free.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from pumice.api.checkpoints import CHECKPOINT_INTERVAL, LAST_CHECKPOINT, MOVABLE
from pumice.api.gpu_amounts import weight
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.cluster.gangs import Placement
from pumice.framework.extension import DEFERRED, Deferred, Extension
from pumice.framework.faults import blaming
from pumice.framework.policy import Policy
from pumice.framework.sharing import PreemptionRule
from pumice.framework.unit import Blocked, PendingUnit
from pumice.plugins.preemption.lost_work import LostWork
from pumice.scheduler.backlog.buckets import Bucket, QueuedUnit
from pumice.scheduler.defrag.movers import Movers, Work
from pumice.scheduler.defrag.places import MovedPlaces
from pumice.scheduler.defrag.plan import FreeTotals, MovePlan, NoPlan, plan_moves
from pumice.scheduler.defrag.worth import worthwhile_from
from pumice.scheduler.preemption.plan import Plan
from pumice.scheduler.scheduler import Scheduler

_LOOK_SECONDS = 10  # the least time between two looks over the blocked units, unless they are few
_FEW_BUCKETS = 32
_SECONDS_PER_SEARCH, _SECONDS_PER_POD = 2, 0.25  # searches that move nobody are spaced so, after a burst
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 30, 600  # between two searches for the units of one bucket


class _Move(PreemptionRule):
    """The rule under which a plan of moves is carried out. No other job may take the room that they were made for."""

    name = "defrag"
    reason = "Moved"
    is_firm = True

    def eligibility(self, unit: PendingUnit) -> Hashable:
        return None

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        return lambda _: False


@dataclass(slots=True)
class _Searched:
    """What came of the last search for a bucket, which moved nobody."""

    state: Hashable  # of the cluster
    pause: float
    paused_until: float  # whatever changes
    due: float  # when it is worth another, though nothing changes


class Defrag(Extension):
    """Moves running jobs for a unit that waits only because they are scattered."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return policy.goodput and not policy.extenders  # an extender could refuse any of the new places

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._rule = _Move(scheduler.cluster)
        self._declaring: set[str] = set()  # the UIDs of the objects that could make a pod movable
        self._declarations = 0  # advances when one of them changes
        self._movable: dict[Placement, Work] = {}  # as earlier searches found
        self._searched: dict[Bucket, _Searched] = {}
        self._awaited: dict[str, set[str]] = {}  # by a nominee's UID: those of the moved pods on its job's nodes
        self._looked_at: Hashable = None
        self._next_look = self._due = -math.inf
        self._next_search = -math.inf

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        notes = new and new.annotations
        if notes and (CHECKPOINT_INTERVAL in notes or LAST_CHECKPOINT in notes or MOVABLE in notes):
            self._declaring.add(new.uid)
            self._declarations += old is None or old.annotations != notes
            if kind is not POD and old is not None and old.annotations != notes:  # a pod would get a new placement
                self._movable.clear()
        elif self._declaring and old is not None:
            self._declaring.discard(old.uid)
            if not self._declaring:
                self._movable.clear()

    def place(self, unit: PendingUnit) -> Blocked | None:
        """While nodes are held it waits for its moves: as a nominee it could take those, and the moves be in vain."""
        if not self._awaited or not self._cluster.reservations.node_holds:
            return None
        return Blocked() if self._awaits_moves(unit.pods[0].uid) else None

    def before_preemption(self, unit: PendingUnit, why: Blocked) -> Deferred | None:
        """Moves take the place of evictions that would lose more."""
        if not self._declaring or why.limits or not self._may_move_for(unit, FreeTotals(self._scheduler.picker)):
            return None
        preemptor, now = self._scheduler.preemptor, self._cluster.now
        if now < self._next_search or not any(preemptor.eligible_rules(unit, now, evicts=True)):
            return None
        plan, _ = self._plan(unit)
        if isinstance(plan, MovePlan) and sum(each.cost for each in plan.moves) < self._lost_by_evictions(unit):
            self._carry_out(unit, plan)
            return DEFERRED
        self._count_search(unit)
        return None

    def blocked(self, unit: PendingUnit, why: Blocked) -> None:
        self._looked_at = None

    def after_cycle(self, now: float) -> None:
        if self._awaited:
            self._awaited = {uid: each for uid, each in self._awaited.items() if self._awaits_moves(uid)}
        failed, timers = self._scheduler.backlog.failed, self._scheduler.timers
        if not self._declaring or not failed:
            if self._searched:
                self._searched = {}
                timers.cancel(self)
            return
        if now < self._next_look:
            timers.set(self, self._next_look)
            return
        if (state := self._state()) == self._looked_at and now < self._due:
            timers.set(self, self._due)
            return
        self._next_look = now + _LOOK_SECONDS * (len(failed) > _FEW_BUCKETS)
        free, backlog = FreeTotals(self._scheduler.picker), self._scheduler.backlog
        heads = [each.head() for each in failed if not backlog.is_at_a_limit(each)]
        self._due, self._looked_at = math.inf, state
        self._searched = {bucket: each for bucket, each in self._searched.items() if bucket.size}
        for unit in sorted([each for each in heads if self._may_move_for(each, free)], key=_in_order):
            with blaming(unit.gang, *unit.pods):
                self._due = min(self._due, self._try(unit, state, now))
            if unit.bucket is None:  # it has moves, so the others are looked at again
                self._due = now
                break
        timers.set(self, self._due if self._due > now else None)

    def _awaits_moves(self, uid: str) -> bool:
        cluster, own = self._cluster, self._cluster.reservations.by_uid.get(uid)
        is_there = not cluster.placements.terminating.keys().isdisjoint(self._awaited.get(uid, ()))
        return is_there and own is not None and cluster.awaits_victims(own)

    def _lost_by_evictions(self, unit: PendingUnit) -> float:
        """With the cost of waiting for the victims' checkpoints, where that is less. 0 if none would start it."""
        lost_work, evictions = self._cluster.shared(LostWork), self._scheduler.preemptor.would_start(unit)
        if evictions is None or not evictions.victims:
            return 0
        gpus, _ = lost_work.total(evictions.victims)
        return lost_work.total(evictions.victims, weight(unit.demand) / gpus)[1]

    def _state(self) -> Hashable:
        """Equal for as long as a search would find the same, but for its cost."""
        cluster, table = self._cluster, self._cluster.reservations
        protected = self._scheduler.preemptor.protects(cluster.now)
        return (
            (cluster.placements.commits, cluster.nodes.log.end, table.log.end, *table.node_holds),
            (self._declarations, protected, cluster.changes.round),
        )

    def _may_move_for(self, unit: PendingUnit, free: FreeTotals) -> bool:
        if free.lacking(unit) or unit.job.queue.problem or not (unit.job.may_preempt and unit.pods[0].spec.may_preempt):
            return False
        reserved, gang = self._cluster.reservations.by_uid, unit.gang
        has_room = any(pod.uid in reserved and reserved[pod.uid].cost_evictions for pod in unit.pods)
        return not has_room and not (gang and gang.placeholders)

    def _count_search(self, unit: PendingUnit) -> None:
        since = max(self._next_search, self._cluster.now - _LOOK_SECONDS)
        self._next_search = since + _SECONDS_PER_SEARCH + _SECONDS_PER_POD * unit.size

    def _try(self, unit: QueuedUnit, state: Hashable, now: float) -> float:
        """Moves jobs for the unit if that is worth it. Returns when to try again, though nothing changes."""
        scheduler, bucket = self._scheduler, unit.bucket
        assert bucket is not None
        last = self._searched.get(bucket)
        if last and (due := last.due if last.state == state else min(last.due, last.paused_until)) > now:
            return due
        if scheduler.hooks.wait_for(unit):
            return math.inf
        if now < self._next_search:
            return self._next_search
        plan, due = self._plan(unit)
        pause = min(2 * last.pause, _LONGEST_PAUSE_SECONDS) if last else _FIRST_PAUSE_SECONDS
        if isinstance(plan, MovePlan):
            if (due := worthwhile_from(scheduler.picker, unit, plan)) <= now:
                self._searched.pop(bucket, None)
                self._carry_out(unit, plan)
                return math.inf
            if due < math.inf:  # other jobs may reach a checkpoint sooner
                due = min(due, now + _LONGEST_PAUSE_SECONDS)
            pause = _LONGEST_PAUSE_SECONDS
        self._count_search(unit)
        self._searched[bucket] = _Searched(state, pause, now + pause, due)
        return due

    def _plan(self, unit: PendingUnit) -> tuple[MovePlan | NoPlan, float]:
        """With the time from which a job that must stay for now could be moved."""
        scheduler = self._scheduler
        if len(self._movable) > 2 * len(self._cluster.placements.by_uid):
            self._movable.clear()
        plan = plan_moves(scheduler, unit, movers := Movers(scheduler, unit, self._movable))
        if isinstance(plan, MovePlan) and not movers.confirms(plan.moves):
            self._movable.clear()
            plan = plan_moves(scheduler, unit, movers := Movers(scheduler, unit, self._movable))
        return plan, movers.next_lapse

    def _carry_out(self, unit: PendingUnit, plan: MovePlan) -> None:
        scheduler, places = self._scheduler, self._scheduler.hooks.find(MovedPlaces)
        assert places is not None
        for mover, targets in plan.moves.items():
            places.reserve(mover, targets)
        rows = {each.row for each in plan.placements}
        awaited = {each.pod.uid for each in plan.victims if each.row in rows}
        self._awaited |= {each.pod.uid: awaited for each in plan.placements}
        evictions = Plan(plan.placements, plan.victims, [*plan.victims, *plan.leaving])
        nominations = scheduler.preemptor.nominations
        scheduler.carry_out(unit, nominations.carry_out(evictions, unit, self._rule, nominations.of(unit)) or [])


def _in_order(unit: QueuedUnit) -> tuple[Any, ...]:
    return -unit.job.priority, unit.job.obj.created, unit.pods[0].key
