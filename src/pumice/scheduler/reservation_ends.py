"""Giving an end to the reservations that wait for pods to finish: `sla`'s, and YuniKorn's whole nodes."""

from __future__ import annotations

from dataclasses import replace

from pumice.cluster.end_times import EndTimes
from pumice.cluster.reservations import ReservationKind
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.unit import Blocked, PendingUnit
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.scheduler import Scheduler


class ReservationEnds(Extension):
    """Has a unit tried again when it stops waiting for a pod, or when a pod's declared end comes within patience."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return any(not config.plugin.evicts for config in policy.preemption_rules)

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._end_times = scheduler.cluster.shared(EndTimes)

    def blocked(self, unit: PendingUnit, why: Blocked) -> None:
        assert isinstance(unit, QueuedUnit)
        scheduler, cluster, end_times = self._scheduler, self._cluster, self._end_times
        if unit.bucket is None or all(rule.evicts for rule, _ in scheduler.preemptor.eligible_rules(unit, cluster.now)):
            return
        held = [each for each in scheduler.preemptor.nominations.of(unit) if each.kind <= ReservationKind.SLA]
        arrival, row_of = unit.job.obj.created, cluster.nodes.row_of
        ends = [
            end_times.patience_ends(each, arrival)
            for node in {reservation.node for reservation in held} & row_of.keys()
            for each in end_times.on_row(row_of[node])
            if end_times.is_awaited(each.uid, arrival)
        ]
        for reservation in held if ends else ():
            cluster.reservations.make(replace(reservation, end=max(ends)))
        time = min(ends) if ends else end_times.next_within_patience()
        # A bucket has one timer, so this one must also serve what that was set for.
        nominations = [each for each in scheduler.preemptor.nominations.of(unit) if each.is_nomination]
        others = (
            scheduler.preemptor.next_chance(unit, cluster.now),
            scheduler.preemptor.nominations.next_review(nominations, cluster.now),
        )
        scheduler.backlog.wake_at(unit.bucket, min([time, *filter(None, others)]))
