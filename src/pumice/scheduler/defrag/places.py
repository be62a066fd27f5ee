"""Keeping a place for each moved pod, until the pod that replaces it has started there.

The place is reserved for a copy of the old pod, and handed to the new one when that comes. On a cluster the places are
also written to the job's Queue, as a restart is, since the old pods may have gone when the next leader starts.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import msgspec

from pumice.api.effects import Bind, Effect, Evict, Failure
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.times import format_time
from pumice.cluster.gangs import GROUP_KINDS, Gang, GangKey, Placement, role_of
from pumice.cluster.jobs import Job
from pumice.cluster.reservations import PodReservation, ReservationKind
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.unit import PendingUnit
from pumice.scheduler.defrag.movers import MOVED_AT, Mover
from pumice.scheduler.preemption.terminating import due
from pumice.scheduler.restarts.expected import KEEP_SECONDS
from pumice.scheduler.restarts.records import Record, Records
from pumice.scheduler.scheduler import Scheduler

_MOST_FAR_REACHING = 64  # `DistantNominees` gives up on all of them if there are many more


class MoveReservation(PodReservation):
    """The new place of one pod of a job that is being moved."""

    @property
    def notice(self) -> str:
        return f"It is being moved. Room is kept for it on node {self.node}."


class _MoveRecord(Record, frozen=True):
    """The places of one controller's pods. For a lone pod, `group` is that pod and `kind` is empty."""

    prefix: ClassVar[str] = "scheduling.pumice/move-v1-"
    most_bytes: ClassVar[int] = 64 * 1024

    queue: str
    priority: int
    evicted: list[str]  # the UIDs of the old pods


@dataclass(slots=True, eq=False)
class _Place:
    """The place for the successor of one pod."""

    old: str  # that pod's UID
    gang: GangKey | None
    vacant: MoveReservation  # as it is while no new pod has it
    holder: str = ""  # the UID of the new pod


class MovedPlaces(Extension):
    """The places that are kept, by whoever makes the new pods."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return policy.goodput

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster, self._table = scheduler, scheduler.cluster, scheduler.cluster.reservations
        self._places: dict[str, dict[_Place, None]] = {}
        self._held: dict[str, _Place] = {}  # by the UID of the new pod
        self._arrived: dict[str, Pod] = {}  # by UID: new pods that may be successors
        self._unwritten: set[str] = set()  # the UIDs of successors whose bindings have yet to be seen
        self._records = Records(scheduler.cluster.store, scheduler.writes, _MoveRecord)
        self._unrecorded: dict[str, None] = {}
        self._is_new = True
        scheduler.writes.on_failure(Evict, self._eviction_failed)

    def reserve(self, mover: Mover, targets: list[Placement]) -> None:
        cluster, gang = self._cluster, mover.gang
        end = max(due(cluster, each.pod) for each in mover.placements) + KEEP_SECONDS
        # Any pod can be kept out from another node, by the anti-affinity of one that starts there meanwhile.
        reaches_far = len(self._table.far_reaching) + len(targets) <= _MOST_FAR_REACHING
        for old, new in zip(mover.placements, targets, strict=True):
            charge = new.amounts if new.allocations else ()
            vacant = _vacant(gang or new.pod.uid, mover.job, new.pod, cluster.nodes.names[new.row], end, charge)
            self._add(_Place(old.pod.uid, gang.key if gang else None, replace(vacant, reaches_far=reaches_far)))
        self._save()

    @property
    def follows_routine_changes(self) -> bool:
        return bool(self._places)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if not self._places or kind is not POD:
            return
        if old is None:
            self._arrived[new.uid] = new
        elif old.uid in self._held and (new is None or new.node_name or new.deleted is not None):
            self._give_up(self._held[old.uid])

    def before_cycle(self, now: float) -> None:
        if self._is_new:
            self._is_new = False
            self._resume(now)
        arrived, self._arrived = self._arrived, {}
        for pod in filter(None, map(self._cluster.store.current, arrived.values())):
            if pod.uid in self._cluster.waiting and (place := self._place_for(pod)):
                self._hand_over(place, pod)

    def placed(self, unit: PendingUnit, placements: list[Placement]) -> None:
        for uid in [each.pod.uid for each in placements if each.pod.uid in self._held] if self._held else ():
            self._unwritten.add(uid)
            self._give_up(self._held[uid])

    def after_cycle(self, now: float) -> None:
        if self._unrecorded:
            self._save()

    def before_writing(self, effects: list[Effect]) -> list[Effect]:
        if not self._unwritten:
            return effects
        cluster, note = self._cluster, {MOVED_AT: format_time(self._cluster.now)}
        effects = [
            msgspec.structs.replace(each, annotations={**(each.annotations or {}), **note})
            if isinstance(each, Bind) and each.pod.uid in self._unwritten
            else each
            for each in effects
        ]
        placed = cluster.placements.by_uid
        self._unwritten = {
            uid
            for uid in self._unwritten  # a binding that fails is sent again
            if uid in cluster.waiting or (uid in placed and not cluster.latest(placed[uid].pod).node_name)
        }
        return effects

    def _add(self, place: _Place) -> None:
        maker = _maker(place.vacant.pod)
        self._places.setdefault(maker, {})[place] = self._unrecorded[maker] = None
        self._table.make(place.vacant)
        self._table.moving += Counter(filter(None, [place.gang]))
        self._scheduler.timers.set(place, place.vacant.end, partial(self._give_up, place))

    def _place_for(self, pod: Pod) -> _Place | None:
        """That of the pod of its name, else of its task. It gets no more than that one had."""
        vacant = [
            each
            for each in self._places.get(_maker(pod), ())
            if not each.holder and each.vacant.pod.spec.requests.amounts == pod.spec.requests.amounts
        ]
        return min(
            vacant,
            key=lambda each: (each.vacant.pod.key != pod.key, role_of(each.vacant.pod) != role_of(pod)),
            default=None,
        )

    def _hand_over(self, place: _Place, pod: Pod) -> None:
        job, gang = self._cluster.waiting[pod.uid]
        self._table.drop(place.vacant.pod.uid)
        self._table.make(replace(place.vacant, owner=gang if gang and not gang.is_ready else pod.uid, pod=pod, job=job))
        place.holder, self._held[pod.uid] = pod.uid, place
        self._scheduler.updates.pod_changed(pod, pod)

    def _give_up(self, place: _Place) -> None:
        maker, uid = _maker(place.vacant.pod), place.holder or place.vacant.pod.uid
        del self._places[maker][place]
        if not self._places[maker]:
            del self._places[maker]
        self._held.pop(uid, None)
        self._unrecorded[maker] = None
        self._table.moving -= Counter(filter(None, [place.gang]))
        self._scheduler.timers.cancel(place)
        if isinstance(held := self._table.by_uid.get(uid), MoveReservation):
            self._table.drop(uid)
            if uid in self._cluster.waiting:
                self._cluster.changes.requeue[held.pod.key] = None

    def _eviction_failed(self, evict: Evict, failure: Failure, message: str, now: float) -> None:
        for place in list(self._places.get(_maker(evict.pod), ())) if failure is Failure.REFUSED else ():
            if place.old == evict.pod.uid:
                self._give_up(place)

    def _save(self) -> None:
        makers, self._unrecorded = self._unrecorded, {}
        if not self._scheduler.is_live:
            return
        for maker in makers:
            self._records.remove((POD, maker))
            if places := list(self._places.get(maker, ())):
                self._records.put(places[0].vacant.job.queue.name, (POD, maker), _record(places))
        self._records.save()

    def _resume(self, now: float) -> None:
        """Takes up the moves whose evictions an earlier leader had begun."""
        cluster, kinds = self._cluster, {kind.api_version: kind for kind in GROUP_KINDS}
        for record in list(self._records.read()):
            if record.until <= now or record.controller is None or record.queue not in cluster.queues.by_name:
                continue
            pods = cluster.store.owned(POD, record.controller.uid).values()
            if {pod.uid for pod in pods if pod.deleted is None}.issuperset(record.evicted):
                continue
            self._arrived |= {pod.uid: pod for pod in pods}
            started = Counter(
                pod.node_name for pod in pods if MOVED_AT in pod.annotations and pod.uid not in record.evicted
            )
            gang = (kinds[record.kind], record.group) if record.kind in kinds else None
            for (stand_in, node), old in zip(record.stand_ins(), record.evicted, strict=False):
                started[node] -= 1
                if started[node] < 0:
                    key, name = record.group, record.group.partition("/")[2]
                    pod = msgspec.structs.replace(
                        stand_in, key=key, name=name, uid=f"moved {old}", owners=(record.controller,)
                    )
                    group = cluster.store.get(*gang) if gang else None
                    job = Job(group or pod, cluster.queues.by_name[record.queue], record.priority)
                    self._add(_Place(old, gang, _vacant(pod.uid, job, pod, node, record.until)))
        if self._scheduler.is_live:
            self._save()


def _vacant(owner: Gang | str, job: Job, pod: Pod, node: str, end: float, charge: Amounts = ()) -> MoveReservation:
    return MoveReservation(
        owner=owner,
        kind=ReservationKind.MOVE,
        job=job,
        pod=pod,
        node=node,
        end=end,
        is_ours=True,
        is_firm=True,
        charge=charge,
    )


def _record(places: list[_Place]) -> _MoveRecord:
    first, by_size = places[0], defaultdict(list)
    for place in places:
        by_size[place.vacant.pod.spec.requests.amounts].append(place)
    pod, job = first.vacant.pod, first.vacant.job
    return _MoveRecord(
        kind=first.gang[0].api_version if first.gang else "",
        group=first.gang[1] if first.gang else f"{pod.namespace}/{pod.name}",
        controller=pod.controller,
        until=max(each.vacant.end for each in places),
        had=None,
        members=[(size, [each.vacant.node for each in alike]) for size, alike in by_size.items()],
        queue=job.queue.name,
        priority=job.priority,
        evicted=[each.old for alike in by_size.values() for each in alike],
    )


def _maker(pod: Pod) -> str:
    """What a pod has in common with the one that replaces it."""
    return f"{pod.namespace} {pod.controller.uid}" if pod.controller else pod.key
