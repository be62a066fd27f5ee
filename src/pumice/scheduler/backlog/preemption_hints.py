"""Waking the buckets for which eviction, or a reservation, may have become possible."""

from __future__ import annotations

from collections.abc import Hashable

from pumice.cluster.queues import Queue
from pumice.cluster.reservations import ReservationKind
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backlog.backlog import Backlog, Bucket, QueuedUnit
from pumice.scheduler.preemption.preemptor import Preemptor


class PreemptionHints:
    """The blocked buckets that a preemption rule applies to, each with the chances that it had when it failed."""

    def __init__(self, backlog: Backlog, preemptor: Preemptor) -> None:
        self._backlog = backlog
        self._preemptor = preemptor
        self._watched: dict[Bucket, tuple[PendingUnit, Hashable]] = {}
        self._unopposed: dict[Queue, int] = {}  # the highest priority that failed with no lower one to evict
        self._reservations = 0  # the most that there were since the last look

    def watch(self, unit: QueuedUnit, now: float) -> None:
        bucket = unit.bucket
        assert bucket is not None
        held = self._preemptor.reservations_of(unit)
        if held and held[0].is_nomination and not any(map(self._preemptor.awaits_slow_victim, held)):
            self._backlog.wake_at(bucket, self._preemptor.next_review(held, now))
            return  # its victims' going will wake it sooner
        self._backlog.wake_at(bucket, self._preemptor.next_chance(unit, now))
        if not self._preemptor.applicable(unit):
            queue, priority = unit.job.queue, unit.job.priority
            if self._preemptor.rules and min(queue.priorities, default=priority) >= priority:
                self._unopposed[queue] = max(priority, self._unopposed.get(queue, priority))
            return
        self._reservations = max(self._reservations, self._preemptor.reserved_count)
        self._watched[bucket] = unit, self._chances(unit, now, self._preemptor.protects(now))

    def look(self, now: float, *, room_has_changed: bool) -> None:
        for queue, priority in list(self._unopposed.items()):
            if min(queue.priorities, default=priority) < priority or not any(queue.wanted.values()):
                self._wake_those_unopposed(queue)
        # A pod that takes up its reservation was in the way already, and only now can be evicted.
        room_has_changed |= self._preemptor.reserved_count < self._reservations
        self._reservations = self._preemptor.reserved_count
        protects = self._preemptor.protects(now) if self._watched else None
        for bucket, (unit, before) in list(self._watched.items()):
            if bucket.hints is not None and bucket.size:
                chances = self._chances(unit, now, protects)
                # Room that is kept for a bucket must be given up when its claim lapses.
                has_lapsed = chances is None and before is not None and bucket.reserved_rows is not None
                is_settled = bucket.reserved_rows is not None and chances == before and not self._could_evict(unit, now)
                if (chances is None and not has_lapsed) or (chances == before and not room_has_changed) or is_settled:
                    self._watched[bucket] = unit, chances
                    continue
                self._backlog.wake(bucket)
            del self._watched[bucket]

    def _wake_those_unopposed(self, queue: Queue) -> None:
        """They fail again, and are watched from then on if the queue has come to hold a lower priority."""
        del self._unopposed[queue]
        for bucket in list(self._backlog.failed) if any(queue.wanted.values()) else ():
            if bucket.size and bucket not in self._watched and bucket.head().job.queue is queue:
                self._backlog.wake(bucket)

    def _could_evict(self, unit: PendingUnit, now: float) -> bool:
        return not all(
            rule.reserves is ReservationKind.WHOLE_NODE for rule, _ in self._preemptor.eligible_rules(unit, now)
        )

    def _chances(self, unit: PendingUnit, now: float, protects: Hashable) -> Hashable:
        eligible_rules = tuple([(*each, each[0].slack()) for each in self._preemptor.eligible_rules(unit, now)])
        return (eligible_rules, protects) if eligible_rules else None
