"""Ending the reservations of pods that are not being tried: gated, in a closed queue, or in a gang that lacks pods.

Any other reservation is reviewed when its pod is tried. These would keep their room for ever, and so would all
nominations under a policy with no preemption. A restart has timers of its own.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

from pumice.api.effects import Failure, Nominate
from pumice.api.kinds import POD, QUEUE
from pumice.api.objects import Kind
from pumice.cluster.gangs import GROUP_KINDS, Gang
from pumice.cluster.reservations import PodReservation
from pumice.framework.extension import Extension
from pumice.scheduler.scheduler import Scheduler

_GRACE_SECONDS = 120  # for a controller to lift the gate, or to replace the member
_RETRY_SECONDS = 60


class StaleReservations(Extension):
    """The reservations that nothing else reviews, each with a timer that withdraws it."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._reservations = scheduler.cluster.reservations
        self._changed_pods: dict[str, None] = {}
        self._changed_gangs: dict[Gang, None] = {}
        self._timed: set[str] = set()
        scheduler.writes.on_failure(Nominate, self._nomination_failed)

    @property
    def follows_routine_changes(self) -> bool:
        return bool(self._reservations.by_uid)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD:
            if new is not None and new.status.nominated_node:
                self._changed_pods[new.uid] = None
            if self._reservations.by_uid and (gang := self._cluster.gang_of(new or old)):
                self._changed_gangs[gang] = None
        elif kind is QUEUE and (new is None or old is None or old.body.status.state != new.body.status.state):
            self._changed_pods |= dict.fromkeys(self._reservations.by_uid)
        elif (
            kind in GROUP_KINDS
            and self._reservations.by_uid
            and (gang := self._cluster.gangs.get((kind, (new or old).key)))
        ):
            self._changed_gangs[gang] = None

    def after_cycle(self, now: float) -> None:
        if failures := self._scheduler.binder.backoff.failures:  # such a pod comes to wait again with no event
            self._changed_pods |= {uid: None for uid in failures if uid in self._reservations.by_uid}
        if not (self._changed_pods or self._changed_gangs or self._timed):
            return
        uids, gangs, self._changed_pods, self._changed_gangs = self._changed_pods, self._changed_gangs, {}, {}
        uids |= {uid: None for gang in gangs if not self._is_tried(gang) for uid in gang.waiting}
        for uid in [uid for uid in self._timed if not self._is_stale(uid)]:
            self._timed.remove(uid)
            self._scheduler.timers.cancel((self, uid))
        for uid in uids:
            if uid not in self._timed and self._is_stale(uid):
                self._timed.add(uid)
                self._schedule_end(self._reservations.by_uid[uid], now)

    def _nomination_failed(self, nominate: Nominate, failure: Failure, message: str, now: float) -> None:
        """The next leader would believe a nomination that was withdrawn and still shows."""

        def again() -> None:
            pod = self._cluster.store.current(nominate.pod)
            if pod is not None and pod.status.nominated_node and pod.uid in self._reservations.withdrawn:
                self._scheduler.writes.send(Nominate(pod, ""))

        if not nominate.node and failure is not Failure.GONE:
            self._scheduler.timers.set((Nominate, nominate.pod.uid), now + _RETRY_SECONDS, again)

    def _schedule_end(self, reservation: PodReservation, now: float) -> None:
        if not reservation.is_nomination:
            end = now  # it cost no victims, and is made again when its pod is next tried
        elif reservation.end < math.inf and not self._scheduler.preemptor.rules:
            end = max(now, reservation.end)
        else:
            end = now + _GRACE_SECONDS
        uid = reservation.pod.uid
        self._reservations.make(replace(reservation, end=end))
        self._scheduler.timers.set((self, uid), end, partial(self._withdraw, uid))

    def _is_tried(self, gang: Gang) -> bool:
        grows = gang.is_ready or not self._cluster.places_gangs_whole
        return self._scheduler.admission.has_admitted(gang) and (grows or bool(self._scheduler.updates.unit_of(gang)))

    def _is_stale(self, uid: str) -> bool:
        reservation = self._reservations.by_uid.get(uid)
        if reservation is None or reservation.is_for_a_replacement or uid not in self._cluster.waiting:
            return False
        job, gang = self._cluster.waiting[uid]
        is_tried = not (reservation.pod.spec.gates or job.queue.problem or (gang and not self._is_tried(gang)))
        return not is_tried or not self._scheduler.preemptor.rules

    def _withdraw(self, uid: str) -> None:
        self._timed.remove(uid)
        if self._is_stale(uid):
            reservation = self._reservations.by_uid[uid]
            pod = self._cluster.latest(reservation.pod)
            self._reservations.withdraw(uid)
            self._scheduler.updates.pod_changed(pod, pod)
            if reservation.is_nomination:
                self._scheduler.writes.send(Nominate(pod, ""))
