"""Keeping a place for each moved pod, until the pod that replaces it has started there.

The place is reserved for a copy of the old pod, and handed to the new one when that comes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec

from pumice.api.effects import Bind, Effect, Evict, Failure
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.times import format_time
from pumice.cluster.gangs import Gang, GangKey, Placement, role_of
from pumice.cluster.reservations import PodReservation, ReservationKind
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.unit import PendingUnit
from pumice.scheduler.defrag.movers import MOVED_AT, Mover
from pumice.scheduler.preemption.terminating import due
from pumice.scheduler.restarts.expected import KEEP_SECONDS
from pumice.scheduler.scheduler import Scheduler


class MoveReservation(PodReservation):
    """The new place of one pod of a job that is being moved."""

    @property
    def notice(self) -> str:
        return f"It is being moved. Room is kept for it on node {self.node}."


@dataclass(slots=True, eq=False)
class _Place:
    """The place for the successor of one pod."""

    old: str  # that pod's UID
    vacant: MoveReservation  # as it is while no new pod has it
    holder: str  # the UID under which it is reserved

    @property
    def gangs(self) -> Counter[GangKey]:
        return Counter([owner.key] if isinstance(owner := self.vacant.owner, Gang) else [])


class MovedPlaces(Extension):
    """The places that are kept, by whoever makes the new pods."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return policy.goodput

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster, self._table = scheduler, scheduler.cluster, scheduler.cluster.reservations
        self._places: dict[Hashable, list[_Place]] = {}
        self._arrived: dict[str, Pod] = {}  # by UID: new pods that may be successors
        self._unwritten: set[str] = set()  # the UIDs of successors whose bindings have yet to be sent
        scheduler.writes.on_failure(Evict, self._eviction_failed)

    def reserve(self, mover: Mover, targets: list[Placement]) -> None:
        cluster = self._cluster
        end = max(due(cluster, each.pod) for each in mover.placements) + KEEP_SECONDS
        for old, new in zip(mover.placements, targets, strict=True):
            reservation = MoveReservation(
                owner=mover.gang or new.pod.uid,
                kind=ReservationKind.MOVE,
                job=mover.job,
                pod=new.pod,
                node=cluster.nodes.names[new.row],
                end=end,
                is_ours=True,
                is_firm=True,
                charge=new.amounts if new.allocations else (),
            )
            self._add(_Place(old.pod.uid, reservation, new.pod.uid))

    @property
    def follows_routine_changes(self) -> bool:
        return bool(self._places)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if self._places and kind is POD and _maker(pod := new or old) in self._places:
            if old is None:
                self._arrived[pod.uid] = pod
            elif new is None or new.node_name or new.deleted is not None:
                for place in [each for each in self._places[_maker(pod)] if each.holder == pod.uid]:
                    self._give_up(place)

    def before_cycle(self, now: float) -> None:
        arrived, self._arrived = self._arrived, {}
        for pod in filter(None, map(self._cluster.store.current, arrived.values())):
            if pod.uid in self._cluster.waiting and (place := self._place_for(pod)):
                self._hand_over(place, pod)

    def placed(self, unit: PendingUnit, placements: list[Placement]) -> None:
        for pod in (each.pod for each in placements) if self._places else ():
            for place in [each for each in self._places.get(_maker(pod), ()) if each.holder == pod.uid]:
                self._unwritten.add(pod.uid)
                self._give_up(place)

    def before_writing(self, effects: list[Effect]) -> list[Effect]:
        if not self._unwritten:
            return effects
        note = {MOVED_AT: format_time(self._cluster.now)}
        effects = [
            msgspec.structs.replace(each, annotations={**(each.annotations or {}), **note})
            if isinstance(each, Bind) and each.pod.uid in self._unwritten
            else each
            for each in effects
        ]
        # A binding that fails is sent again.
        placed, waiting = self._cluster.placements.by_uid, self._cluster.waiting
        self._unwritten = {
            uid
            for uid in self._unwritten
            if uid in waiting or (uid in placed and not self._cluster.latest(placed[uid].pod).node_name)
        }
        return effects

    def _add(self, place: _Place) -> None:
        self._places.setdefault(_maker(place.vacant.pod), []).append(place)
        self._table.make(place.vacant)
        self._table.moving += place.gangs
        self._scheduler.timers.set(place, place.vacant.end, partial(self._give_up, place))

    def _place_for(self, pod: Pod) -> _Place | None:
        """That of the pod of its name, else of its task. It gets no more than that one had."""
        vacant = [
            each
            for each in self._places.get(_maker(pod), ())
            if each.holder == each.vacant.pod.uid and each.vacant.pod.spec.requests == pod.spec.requests
        ]
        return min(
            vacant,
            key=lambda each: (each.vacant.pod.key != pod.key, role_of(each.vacant.pod) != role_of(pod)),
            default=None,
        )

    def _hand_over(self, place: _Place, pod: Pod) -> None:
        job, gang = self._cluster.waiting[pod.uid]
        self._table.drop(place.holder)
        self._table.make(replace(place.vacant, owner=gang if gang and not gang.is_ready else pod.uid, pod=pod, job=job))
        place.holder = pod.uid
        self._scheduler.updates.pod_changed(pod, pod)

    def _give_up(self, place: _Place) -> None:
        places = self._places[maker := _maker(place.vacant.pod)]
        places.remove(place)
        if not places:
            del self._places[maker]
        self._table.moving -= place.gangs
        self._scheduler.timers.cancel(place)
        if isinstance(held := self._table.by_uid.get(place.holder), MoveReservation):
            self._table.drop(place.holder)
            if place.holder in self._cluster.waiting:
                self._cluster.changes.requeue[held.pod.key] = None

    def _eviction_failed(self, evict: Evict, failure: Failure, message: str, now: float) -> None:
        for place in list(self._places.get(_maker(evict.pod), ())) if failure is Failure.REFUSED else ():
            if place.old == evict.pod.uid:
                self._give_up(place)


def _maker(pod: Pod) -> Hashable:
    """What a pod has in common with the one that replaces it."""
    return (pod.namespace, pod.controller.uid) if pod.controller else pod.key
