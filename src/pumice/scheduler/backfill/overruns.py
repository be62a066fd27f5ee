"""Evicting pods that were let into held room for their declared run time, and have run past it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

from pumice.cluster.cluster import Cluster
from pumice.cluster.end_times import declared_run_time
from pumice.cluster.gangs import Gang, Placement
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.sharing import PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backfill.reservation import BackfillHold
from pumice.scheduler.scheduler import Scheduler

_GRACE_SECONDS = 60  # a run time is counted from the binding, and a pod takes a moment to start and to stop


class _Overran(PreemptionRule):
    """A holder may take the room of these pods, by UID."""

    name = "overrun"
    reason = "Overran"

    def __init__(self, cluster: Cluster, uids: frozenset[str]) -> None:
        super().__init__(cluster)
        self._uids = uids

    def eligibility(self, unit: PendingUnit) -> Hashable:
        return self._uids

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        return lambda placement: placement.pod.uid in self._uids


class Overruns(Extension):
    """The backfilled pods, each with the time by which it said it would end. Revising that later does not move it."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return bool(policy.patience)

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._deadlines: dict[Gang | str, dict[str, float]] = {}  # by the holder, and the backfilled pod's UID
        self._checked: Hashable = None  # the state of the cluster at the last check
        self._next_deadline = math.inf

    def placed(self, unit: PendingUnit, placements: list[Placement]) -> None:
        cluster = self._cluster
        for hold in (*cluster.reservations.node_holds, cluster.reservations.quota_holds.get(unit.job.queue)):
            if isinstance(hold, BackfillHold):
                for pod in (each.pod for each in placements if hold.has_backfilled(each)):
                    deadline = cluster.now + declared_run_time(cluster, pod) + _GRACE_SECONDS
                    self._deadlines.setdefault(hold.owner, {})[pod.uid] = deadline

    def after_cycle(self, now: float) -> None:
        if not self._deadlines:
            return
        scheduler, cluster, preemptor = self._scheduler, self._cluster, self._scheduler.preemptor
        state = cluster.placements.commits, cluster.nodes.log.end, cluster.reservations.log.end, preemptor.protects(now)
        if state == self._checked and now < self._next_deadline:
            return
        self._checked, placed, times = state, cluster.placements.by_uid, list[float]()
        for owner, deadlines in list(self._deadlines.items()):
            self._deadlines[owner] = running = {uid: time for uid, time in deadlines.items() if uid in placed}
            if not running or (unit := scheduler.updates.unit_of(owner)) is None:
                del self._deadlines[owner]
                continue
            times += running.values()
            if late := frozenset(uid for uid, time in running.items() if time <= now):
                times += filter(None, (each.next_lapse() for each in preemptor.protections))
                if unit.bucket not in scheduler.backlog.failed:
                    self._checked = None  # it is yet to be tried, and may start without an eviction
                elif effects := preemptor.evict_by(_Overran(cluster, late), unit, now, scheduler.picker):
                    scheduler.carry_out(unit, effects)
        self._next_deadline = min((time for time in times if time > now), default=math.inf)
        scheduler.timers.set(self, self._next_deadline)
