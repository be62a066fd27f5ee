"""Evicting pods that were let into held room for their declared run time, and have run past it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from contextlib import suppress

from msgspec.structs import replace

from pumice.api.effects import Bind, Effect
from pumice.cluster.cluster import Cluster
from pumice.cluster.end_times import declared_run_time
from pumice.cluster.gangs import Gang, Placement
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.sharing import PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backfill.reservation import BackfillHold
from pumice.scheduler.preemption.shortage import shortage_now
from pumice.scheduler.scheduler import Scheduler

BACKFILLED = "scheduling.pumice/backfilled"
"""Written with the binding, for the next leader: the pod's own UID, that of a pod of the holder, and the deadline."""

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
        self._unwritten: dict[str, str] = {}  # by UID: the annotations of pods whose bindings have yet to be sent
        self._is_new = True

    def placed(self, unit: PendingUnit, placements: list[Placement]) -> None:
        cluster, table = self._cluster, self._cluster.reservations
        if not (table.node_holds or table.quota_holds):
            return
        for hold in (*table.node_holds, table.quota_holds.get(unit.job.queue)):
            if isinstance(hold, BackfillHold):
                for pod in (each.pod for each in placements if hold.has_backfilled(each)):
                    deadline = cluster.now + declared_run_time(cluster, pod) + _GRACE_SECONDS
                    self._deadlines.setdefault(hold.owner, {})[pod.uid] = deadline
                    if self._scheduler.is_live:
                        self._unwritten[pod.uid] = f"{pod.uid} {hold.unit.pods[0].uid} {math.ceil(deadline)}"

    def before_writing(self, effects: list[Effect]) -> list[Effect]:
        if not self._unwritten:
            return effects
        effects = [self._annotated(each) if isinstance(each, Bind) else each for each in effects]
        self._unwritten = {uid: text for uid, text in self._unwritten.items() if uid in self._cluster.placements.by_uid}
        return effects

    def _annotated(self, bind: Bind) -> Bind:
        text = self._unwritten.pop(bind.pod.uid, None)
        return replace(bind, annotations={**(bind.annotations or {}), BACKFILLED: text}) if text else bind

    def _inherit(self) -> None:
        """A tenant who forges the annotation can only have their own pod evicted."""
        for uid, placement in self._cluster.placements.by_uid.items():
            if text := placement.pod.annotations.get(BACKFILLED):
                with suppress(ValueError):
                    own, holder, deadline = text.split()
                    if own == uid and (time := float(deadline)) < math.inf:
                        self._deadlines.setdefault(holder, {})[uid] = time

    def _by_present_holder(self) -> dict[Gang | str, dict[str, float]]:
        """Those that still run, of holders that still wait. A pod may have come to wait as part of its gang."""
        cluster, found = self._cluster, dict[Gang | str, dict[str, float]]()
        for owner, deadlines in self._deadlines.items():
            gang = owner if isinstance(owner, Gang) else cluster.waiting.get(owner, (None, None))[1]
            holder = gang if gang and not gang.is_ready and cluster.places_gangs_whole else owner
            waits = (
                bool(holder.waiting) and not holder.is_ready if isinstance(holder, Gang) else holder in cluster.waiting
            )
            if waits and (
                running := {uid: time for uid, time in deadlines.items() if uid in cluster.placements.by_uid}
            ):
                found.setdefault(holder, {}).update(running)
        return found

    def after_cycle(self, now: float) -> None:
        if self._is_new and (self._cluster.reservations.node_holds or self._cluster.reservations.quota_holds):
            self._is_new = False
            self._inherit()
        if not self._deadlines:
            return
        scheduler, cluster, preemptor = self._scheduler, self._cluster, self._scheduler.preemptor
        table = cluster.reservations
        holds = *table.node_holds, *table.quota_holds.values()  # they change when a queue opens, or its limit does
        state = cluster.placements.commits, cluster.nodes.log.end, table.log.end, holds, preemptor.protects(now)
        if state == self._checked and now < self._next_deadline:
            return
        self._checked, self._deadlines, times = state, self._by_present_holder(), list[float]()
        for owner, running in self._deadlines.items():
            times += running.values()
            if late := frozenset(uid for uid, time in running.items() if time <= now):
                times += filter(None, (each.next_lapse() for each in preemptor.protections))
                if (unit := scheduler.updates.unit_of(owner)) is None or unit.bucket not in scheduler.backlog.failed:
                    self._checked = None  # it is yet to be tried, and may start without an eviction
                elif self._could_start_without(late, unit) and (
                    effects := preemptor.evict_by(_Overran(cluster, late), unit, now, scheduler.picker)
                ):
                    scheduler.carry_out(unit, effects)
        self._next_deadline = min((time for time in times if time > now), default=math.inf)
        scheduler.timers.set(self, self._next_deadline)

    def _could_start_without(self, late: frozenset[str], unit: PendingUnit) -> bool:
        """Or their gangs. This arithmetic spares a search after each change, while the holder waits for others too."""
        cluster = self._cluster
        going: dict[str, Placement] = {}
        for uid in sorted(late):
            placement = cluster.placements.by_uid[uid]
            going |= placement.gang.placements if placement.gang else {uid: placement}
        with cluster.trial() as trial:
            for placement in going.values():
                trial.remove(placement)
            return shortage_now(self._scheduler.picker, unit, frozenset()) is None
