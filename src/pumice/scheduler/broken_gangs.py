"""Releasing a gang that stays below its minimum, once other work can use what it holds.

Until then it keeps its nodes, since one repaired node would make it whole. The work that gets them is chosen by the
backlog's usual order: a review only wakes the units that would fit, and each evicts in its own attempt.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from functools import cache

from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.reservations import ReservationKind
from pumice.framework.extension import DEFERRED, Deferred, Extension
from pumice.framework.faults import blaming
from pumice.framework.policy import Policy
from pumice.framework.runtime import PodClass
from pumice.framework.unit import Blocked, PendingUnit
from pumice.scheduler.deadlocks import CHECK_SECONDS, KEEP_SECONDS, GangBroken
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.place import would_place
from pumice.scheduler.scheduler import Scheduler

_REPLACEMENT_SECONDS = 10  # from a member's going to its replacement's first attempt


class BrokenGangs(Extension):
    """Follows the partly bound gangs whose other members find no room. It does nothing until one is overdue."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return policy.goodput and policy.gangs

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster, self._preemptor = scheduler, scheduler.cluster, scheduler.preemptor
        self._due_at: dict[Gang, float] = {}
        self._reviewed: Hashable = None  # the state of the cluster at the last review
        self._next_review = -math.inf  # at the earliest

    def before_preemption(self, unit: PendingUnit, why: Blocked) -> Deferred | None:
        """A gang that does no work goes before any that does."""
        scheduler, now = self._scheduler, self._cluster.now
        if isinstance(gang := unit.owner, Gang) and gang.is_broken and gang not in self._due_at:
            self._due_at[gang] = self._first_due(unit, now)
        if not self._due_at or not self._waits_for_room(unit.owner):
            return None
        if not (gangs := frozenset(self._overdue(now)) - {unit.gang}):
            return None
        with self._without(gangs) as picker:
            if not would_place(picker, unit):
                return None
        if effects := self._preemptor.evict_by(GangBroken(self._cluster, gangs), unit, now, scheduler.picker):
            scheduler.carry_out(unit, effects)
            return DEFERRED
        return None

    def placed(self, unit: PendingUnit, placements: list[Placement]) -> None:
        if self._due_at and unit.gang is not None:
            self._due_at.pop(unit.gang, None)

    def after_cycle(self, now: float) -> None:
        if not self._due_at:
            return
        self._due_at = {gang: time for gang, time in self._due_at.items() if gang.is_broken}
        times = list(self._due_at.values())
        if not (overdue := self._overdue(now)):
            self._reviewed = None
        elif (state := self._state(overdue)) != self._reviewed:
            if self._next_review <= now:
                self._offer(overdue, now)
                self._reviewed, self._next_review = state, now + CHECK_SECONDS
            else:
                times.append(self._next_review)
        times += [lapse for each in self._preemptor.protections if self._due_at and (lapse := each.next_lapse())]
        self._scheduler.timers.set(self, min((time for time in times if time > now), default=None))

    def _first_due(self, unit: PendingUnit, now: float) -> float:
        """Its restart's room lapses a moment sooner. A job that this lets in must not evict one that still works."""
        due = now + KEEP_SECONDS
        kept = filter(None, (self._cluster.reservations.by_uid.get(pod.uid) for pod in unit.pods))
        ends = [each.end for each in kept if each.kind is ReservationKind.RESTART]
        return min([due, *(end for end in ends if end >= due - _REPLACEMENT_SECONDS)])

    def _state(self, overdue: list[Gang]) -> Hashable:
        """All that could let more work use the room. A unit that is new asks for it in its first attempt."""
        cluster, held_back = self._cluster, self._scheduler.admission.held_back
        logs = cluster.placements.commits, cluster.nodes.log.end, cluster.reservations.log.end
        return tuple(overdue), logs, len(cluster.reservations.node_holds), cluster.changes.round * bool(held_back)

    def _overdue(self, now: float) -> list[Gang]:
        protections = self._preemptor.protections
        return [
            gang
            for gang, time in self._due_at.items()
            if time <= now
            and gang.is_broken
            and self._waits_for_room(gang)
            and not any(each.protects_together(gang.placements.values(), now) for each in protections)
        ]

    def _waits_for_room(self, owner: Gang | str) -> bool:
        """One for which victims are leaving has found its room."""
        unit = self._scheduler.updates.unit_of(owner)
        if unit is None or unit.job.queue.problem:
            return False
        return not any(each.is_nomination for each in self._preemptor.nominations.of(unit))

    def _offer(self, gangs: list[Gang], now: float) -> None:
        """Wakes the blocked units that would fit without these gangs, and admits a group that would be let in."""
        backlog, admission = self._scheduler.backlog, self._scheduler.admission
        rows = sorted({each.row for gang in gangs for each in gang.placements.values()})

        @cache
        def has_room(pod_class: PodClass) -> bool:
            return any(pod_class.framework.fits_locally(pod_class, row) for row in rows)

        with self._without(gangs) as picker:
            hopeful = []
            for bucket in backlog.failed:
                unit = bucket.head()
                is_helped = backlog.is_at_a_limit(bucket) or any(map(has_room, bucket.lacking))
                if is_helped and [unit.gang] != gangs and self._waits_for_room(unit.owner):
                    with blaming(unit.gang or unit.pods[0]):
                        hopeful += [bucket] if unit.gang in gangs or would_place(picker, unit) else []
            admissible = admission.first_admissible(now)
        for bucket in hopeful:
            backlog.wake(bucket)
        if admissible is not None:
            admission.admit(admissible)
            self._scheduler.updates.review(admissible)

    @contextmanager
    def _without(self, gangs: Collection[Gang]) -> Iterator[NodePicker]:
        """A trial in which they have gone, and a picker that keeps no room for them."""
        with self._cluster.trial() as trial:
            for placement in [each for gang in gangs for each in gang.placements.values()]:
                trial.remove(placement)
            yield self._scheduler.picker.overruling(lambda reservation: reservation.owner in gangs)
