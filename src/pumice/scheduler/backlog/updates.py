"""Keeping the backlog true to the pods and gangs that wait.

A change is only noted when it comes. All that was noted is applied at once before the next decision, so a gang whose
thousand pods arrive together is queued one time.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial
from heapq import heappop, heappush
from itertools import groupby
from typing import Any

from pumice.api.automatic_groups import awaits_group
from pumice.api.pod import Pod, same_template
from pumice.cluster.end_times import declared_run_time
from pumice.cluster.gangs import Gang, Placement, role_of, task_priority
from pumice.cluster.jobs import Job
from pumice.cluster.subgroups import Subgroup
from pumice.framework.extension import Hooks, Wait
from pumice.framework.faults import blame
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.admission import Admission
from pumice.scheduler.backlog.backlog import Backlog
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.order import Order, Rank
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.preemptor import Preemptor

_FEW_BATCHES = 16


class _Batch:
    """Identical members of a growing gang. Only the first is queued, so a change of the gang's rank moves few units."""

    __slots__ = ("gang", "head", "heap", "pods", "signature", "subgroup")

    def __init__(self, gang: Gang, signature: Hashable, subgroup: Subgroup | None) -> None:
        self.gang = gang
        self.subgroup = subgroup
        self.signature = signature
        self.pods: dict[str, Pod] = {}
        self.heap: list[tuple[Rank, str]] = []  # which may hold pods that have since left
        self.head = ""  # the UID of the pod that is queued


class BacklogUpdates:
    """Makes the units: one for all the pods of a gang below its minimum, and one for each pod once it is ready."""

    def __init__(
        self,
        backlog: Backlog,
        picker: NodePicker,
        order: Order,
        admission: Admission,
        preemptor: Preemptor,
        hooks: Hooks,
    ) -> None:
        self.pods: dict[str, Pod] = {}  # noted, by UID
        self.gangs: dict[Gang, None] = {}  # noted
        self.touched: dict[Gang, None] = {}  # the gangs whose status may be out of date
        self.held_back: dict[str | Gang, tuple[QueuedUnit, Wait]] = {}  # by owner: units that an extension makes wait
        self._backlog = backlog
        self._cluster = picker.cluster
        self._picker = picker
        self._order = order
        self._admission = admission
        self._signature = preemptor.signature
        self._queued = hooks.queued
        self._shared_queue = None if backlog.shares.orders_queues else self._cluster.queues.root
        self._set_aside: set[str] = set()  # the UIDs of pods that are not to be tried for now
        self._unreported: dict[str | Gang, None] = {}  # of `held_back`
        self._units: dict[str | Gang, QueuedUnit] = {}
        self._growing: dict[Gang, dict[Hashable, _Batch]] = {}
        self._unreserved: dict[Gang, dict[_Batch, None]] = {}  # the batches whose first pod has no reservation
        self._batch_of: dict[str, _Batch] = {}
        self._unsettled: dict[_Batch, None] = {}

    @property
    def is_due(self) -> bool:
        return bool(self.pods or self.gangs or self._unsettled)

    def unit_of(self, owner: str | Gang) -> QueuedUnit | None:
        return self._units.get(owner)

    def pods_of(self, unit: PendingUnit) -> Iterable[Pod]:
        """All the pods that a unit stands for."""
        batch = None if isinstance(unit.owner, Gang) else self._batch_of.get(unit.owner)
        return unit.pods if batch is None else batch.pods.values()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """Brings the cluster up to date with a pod. If there are both versions, they have one UID."""
        cluster = self._cluster
        if old is not None:
            if new is not None and (placement := cluster.confirms(old, new)) is not None:
                if placement.gang is not None:
                    self.touched[placement.gang] = None
                return
            self.member_changed(cluster.gang_of(old))
            if new is None:
                cluster.remove_pod(old)
                self.drop_pod(old.uid)
        cluster.changes.demand = True
        if new is not None:
            if (gang := cluster.update_pod(old, new)) is not None:
                self.member_changed(gang)
            if new.uid in cluster.waiting:
                if gang is None or old is not None or gang in self._growing:  # or it is part of its gang's unit
                    self.pods[new.uid] = new
            elif old is not None:
                self.drop_pod(new.uid)

    def member_changed(self, gang: Gang | None) -> None:
        if gang is not None:
            self.touched[gang] = None
            if gang.waiting or gang in self._growing:
                self.gangs[gang] = None

    def gang_changed(self, gang: Gang) -> None:
        """Its minimum, queue or priority may be different."""
        self.gangs[gang] = None
        self.pods |= gang.waiting
        self._cluster.changes.demand = True

    def review(self, gang: Gang) -> None:
        """Whether it is admitted, or why it is not, may be different."""
        self.touched[gang] = self.gangs[gang] = None

    def status_changed(self, gang: Gang) -> None:
        self.touched[gang] = None

    def take_touched(self) -> dict[Gang, None]:
        touched, self.touched = self.touched, {}
        return touched

    def placed(self, unit: QueuedUnit, placements: list[Placement]) -> None:
        if (gang := unit.gang) is None:
            self._drop_unit(unit.owner)
            self._cluster.stop_waiting(placements[0].pod)
            return
        self.drop(unit)
        for placement in placements:
            if gang.layout is not None and not unit.is_minimum:  # each had a place of its own
                self.drop_pod(placement.pod.uid)
            self._cluster.stop_waiting(placement.pod)
        self._admission.recount(gang)
        self.member_changed(gang)

    def await_victims(self, unit: PendingUnit) -> QueuedUnit | None:
        """Blocks and returns a unit for which pods have just been evicted, since another attempt would only fail."""
        self._backlog.queue_order.expire()
        if unit.job.queue.is_bounded or unit.job.accounts or (unit.gang and unit.gang.application):
            return None  # only an attempt can tell which limits it must wait for
        if self._cluster.reservations.node_holds:
            return None  # now that it is nominated, it may use held nodes
        self.apply()
        if (successor := self._units.get(unit.owner)) and successor.bucket:
            self._backlog.block(successor)
            return successor
        return None

    def set_aside(self, uid: str) -> None:
        """Keeps a pod, and any minimum that it is part of, from being queued."""
        self._set_aside.add(uid)

    def bring_back(self, uid: str) -> None:
        self._set_aside.discard(uid)

    def is_set_aside(self, uid: str) -> bool:
        return uid in self._set_aside

    def hold_back(self, unit: QueuedUnit, wait: Wait) -> None:
        self.drop(unit)
        self.held_back[unit.owner], self._unreported[unit.owner] = (unit, wait), None
        self._backlog.timers.set((self, unit.owner), wait.until, partial(self._release, unit.owner))

    def retry_held_back(self) -> None:
        """For an extension whose answers to `before_attempt` may have changed."""
        for owner in list(self.held_back):
            self._release(owner)

    def take_unreported(self) -> list[tuple[QueuedUnit, Wait]]:
        """Those held back that have yet to be told why."""
        owners, self._unreported = self._unreported, {}
        return [self.held_back[owner] for owner in owners]

    def is_in_its_bucket(self, unit: QueuedUnit) -> bool:
        """Whether it still has the signature that it was queued with."""
        return unit.bucket is not None and self._describe(unit)[0] == unit.bucket.signature

    def drop_pod(self, uid: str) -> None:
        self.pods.pop(uid, None)
        self._drop_unit(uid)
        if self._batch_of:
            self._leave_batch(uid)

    def drop(self, unit: PendingUnit) -> None:
        self._drop_unit(unit.owner)
        if unit.gang is not None and isinstance(unit.owner, str):
            self._leave_batch(unit.owner)

    def requeue(self, unit: PendingUnit, *, alone: bool = False) -> None:
        """Has a unit queued again by its present signature; with the rest of its batch, unless `alone`."""
        if isinstance(unit.owner, Gang):
            self.gangs[unit.owner] = None
        else:
            for pod in unit.pods if alone else self.pods_of(unit):
                self.pods.setdefault(pod.uid, pod)  # one that is already noted is newer
        self.drop(unit)

    def apply(self) -> None:
        gangs, self.gangs = self.gangs, {}
        try:
            for gang in gangs:
                self._queue_gang(gang)
        except Exception as error:
            blame(error, gang)
            raise
        pods, self.pods = self.pods, {}
        try:
            for pod in pods.values():
                self._queue_pod(pod)
        except Exception as error:
            blame(error, pod)
            raise
        if self._unsettled:
            batches, self._unsettled = self._unsettled, {}
            subgroups: dict[Gang, dict[Subgroup | None, list[Pod]]] = {}
            for batch in batches:
                self._queue_batch(batch, self._subgroup_pods(batch, subgroups) if batch.subgroup else ())
                self._note_reservation(batch)

    def candidates(self, gang: Gang) -> list[Pod]:
        """The members that may be placed, in order. Those with a reservation go first."""
        pods = sorted([pod for pod in gang.candidates if not pod.spec.gates], key=self._order.of_member)
        if reserved := self._cluster.reservations.by_uid:
            pods.sort(key=lambda pod: pod.uid not in reserved)
        return pods

    def _describe(self, unit: QueuedUnit) -> tuple[Hashable, tuple[PodClass, ...]]:
        """Its signature, which it shares with the units that would fail as it does, and the classes of its pods."""
        job = unit.job
        rights: Hashable = job.queue, job.priority, job.accounts, job.slots and job.needs_slot, self._signature(job)
        if unit.gang is not None and unit.gang.layout is not None:
            rights = rights, self._as_laid_out(unit.gang, unit)
        if not isinstance(gang := unit.owner, Gang):
            member = self._as_member(unit.pods[0])
            # A job that is growing has other rights than one that has yet to start, and may take from itself.
            outranks = unit.gang is not None and task_priority(unit.pods[0]) > unit.gang.lowest_task_priority
            return (member, rights, unit.gang if outranks else unit.gang is None), member[:1]
        roles = gang.minimum.roles
        runs = self._runs(unit.pods, by_role=bool(roles))
        pod_classes = tuple({member[0]: None for member, _ in runs})
        lacking = gang.minimum.members - gang.ready_count, tuple([(role, gang.lacks(role)) for role in roles])
        # Members with filters that look across nodes bear on each other in ways that their classes do not show.
        is_unique = (
            gang.is_broken
            or gang.is_restarting
            or gang.placeholders
            or any(pod_class.wide for pod_class in pod_classes)
        )
        return (runs, lacking, rights, gang if is_unique else None), pod_classes

    def _runs(self, pods: list[Pod], *, by_role: bool) -> tuple[tuple[tuple[Any, ...], int], ...]:
        """The members in order, with how many like ones follow each other."""
        first = pods[0]
        is_plain = self._picker.framework(first).asks_by_template and not self._cluster.reservations.by_uid
        if is_plain and all(same_template(first, pod) for pod in pods):
            return (((*self._as_member(first), role_of(first) if by_role else ""), len(pods)),)
        members = ((*self._as_member(pod), role_of(pod) if by_role else "") for pod in pods)
        return tuple([(member, len(list(run))) for member, run in groupby(members)])

    def _as_laid_out(self, gang: Gang, unit: QueuedUnit) -> Hashable:
        """The members that a gang has placed say where the rest may go, so then it is like no other."""
        assert gang.layout is not None
        subgroups = tuple([gang.layout.subgroup_of(pod.labels) for pod in unit.pods]) if gang.layout.policies else ()
        own = (gang, gang.ready_count, gang.placed) if gang.ready_count else None
        return gang.layout.terms, subgroups, own, self._cluster.network.version

    def _subgroup_pods(self, batch: _Batch, known: dict[Gang, dict[Subgroup | None, list[Pod]]]) -> list[Pod]:
        """The pods of a subgroup that has yet to start, which each of its units stands for."""
        gang = batch.gang
        if not (gang.layout and self._cluster.places_gangs_whole and batch.pods and gang.layout.lacks(batch.subgroup)):
            return []
        if gang not in known:
            known[gang] = {}
            for each in self._growing[gang].values():
                known[gang].setdefault(each.subgroup, []).extend(each.pods.values())
        return sorted(known[gang][batch.subgroup], key=self._order.of_member)

    def _as_member(self, pod: Pod) -> tuple[PodClass, Hashable, bool, Hashable]:
        reservations = self._cluster.reservations
        own: Hashable = None
        if reservations.by_uid:
            if reservation := reservations.by_uid.get(pod.uid):
                own = pod.uid, reservation.node
            # A nominated pod is not placed, so this pod's class does not show if that one's anti-affinity selects it.
            own = (own, pod.namespace, frozenset(pod.labels.items())) if reservations.repelling else own
            if reservations.far_reaching and (sharing := reservations.sharing_claims(pod)):
                own = own, sharing
        if (
            self._cluster.applications
            and (gang := self._cluster.gang_of(pod))
            and gang.placeholders
            and gang.application
        ):
            own = own, gang, pod.annotations.get(gang.application.role_key)  # room may be held for it
        if reservations.terms is not None:
            own = own, reservations.terms(pod)
        return self._picker.pod_class(pod), pod.spec.requests, pod.spec.may_preempt, own

    def _queue_pod(self, pod: Pod) -> None:
        job, gang = self._cluster.waiting[pod.uid]
        is_held = awaits_group(self._cluster.store, pod) if gang is None else gang not in self._growing
        if gang is None and (rules := self._cluster.jobs.rules) is not None:
            is_held = is_held or rules.awaits_group(pod)
        if is_held or pod.spec.gates or pod.uid in self._set_aside:
            self.drop_pod(pod.uid)
        elif gang is None:
            if self._batch_of:
                self._leave_batch(pod.uid)
            self._add(pod.uid, self._order.of_job(job, None), [pod], job, None)
        else:
            self._join_batch(pod, gang)

    def _queue_gang(self, gang: Gang) -> None:
        admitted = self._admission.review(gang)
        grows = admitted and gang.waiting and (gang.is_ready or not self._cluster.places_gangs_whole)
        if bool(grows) != (gang in self._growing):
            self.pods |= gang.waiting
            if self._growing.pop(gang, None) is None:
                self._growing[gang] = {}
        elif grows:
            self._unsettled |= dict.fromkeys(self._moving_with(gang))
        pods = []
        if admitted and not grows and gang.ready_count + len(gang.waiting) >= gang.minimum.members:
            pods = self.candidates(gang)
        if pods and gang.could_start_with(pods) and (not self._set_aside or self._set_aside.isdisjoint(gang.waiting)):
            assert gang.job is not None
            self._add(gang, self._order.of_job(gang.job, gang), pods, gang.job, gang)
            self._admission.has_unit(gang)
        else:
            self._drop_unit(gang)

    def _moving_with(self, gang: Gang) -> Iterable[_Batch]:
        """A nominated pod is a batch of its own, and a gang may have thousands. Each has its room whatever its rank."""
        batches = self._growing[gang]
        return batches.values() if len(batches) <= _FEW_BATCHES or gang.layout else self._unreserved.get(gang, ())

    def _note_reservation(self, batch: _Batch) -> None:
        unreserved = self._unreserved.setdefault(batch.gang, {})
        if batch.pods and batch.head not in self._cluster.reservations.by_uid:
            unreserved[batch] = None
        else:
            unreserved.pop(batch, None)
        if not unreserved:
            del self._unreserved[batch.gang]

    def _join_batch(self, pod: Pod, gang: Gang) -> None:
        subgroup = None if gang.layout is None else gang.layout.subgroup_of(pod.labels)
        run_time = declared_run_time(self._cluster, pod) if self._queued else None  # extensions may go by it
        queue = self._cluster.waiting[pod.uid][0].queue  # an application may have pods of a namespace that is barred
        batches, signature = self._growing[gang], (self._as_member(pod), subgroup, run_time, queue)
        batch = batches.get(signature) or batches.setdefault(signature, _Batch(gang, signature, subgroup))
        if self._batch_of.get(pod.uid) is not batch:
            self._leave_batch(pod.uid)
            self._drop_unit(pod.uid)
            self._batch_of[pod.uid] = batch
            heappush(batch.heap, (self._order.of_member(pod), pod.uid))
        batch.pods[pod.uid] = pod
        self._unsettled[batch] = None

    def _leave_batch(self, uid: str) -> None:
        if (batch := self._batch_of.pop(uid, None)) is not None:
            del batch.pods[uid]
            self._unsettled[batch] = None
            if batch.head == uid:
                batch.head = ""

    def _queue_batch(self, batch: _Batch, mates: Iterable[Pod]) -> None:
        gang, former = batch.gang, batch.head
        if not batch.pods:
            if self._growing.get(gang, {}).get(batch.signature) is batch:
                del self._growing[gang][batch.signature]
            return
        while batch.heap[0][1] not in batch.pods:
            heappop(batch.heap)
        member_rank, batch.head = batch.heap[0]
        pods = [batch.pods[batch.head]]
        job = self._cluster.job_of(pods[0], gang)
        if mates:
            pods += [pod for pod in mates if pod.uid != batch.head]
        self._add(batch.head, self._order.of_job(job, gang) + member_rank, pods, job, gang)
        if former != batch.head:
            self._drop_unit(former)

    def _add(self, owner: str | Gang, rank: Rank, pods: list[Pod], job: Job, gang: Gang | None) -> None:
        cluster = self._cluster
        unit = QueuedUnit(cluster, job, gang, pods, owner is gang)
        # A gang that lost a member is first in line for room, whatever its queue.
        goes_first = gang is not None and owner is gang and gang.has_lost_members
        # So are the pods that keep a node from others, as only applications do, but after those gangs.
        unit.rank = rank if cluster.applications is None else (not goes_first, *rank)
        unit.generation = cluster.changes.generation
        signature, unit.pod_classes = self._describe(unit)
        if reservation := cluster.reservations.by_uid.get(pods[0].uid):
            goes_first |= reservation.is_whole_node
        if self.held_back:
            self._forget_wait(owner)
        replaced, self._units[owner] = self._units.get(owner), unit
        self._backlog.add(unit, signature, None if goes_first else self._shared_queue or job.queue)
        # Only now, or a bucket of one would be forgotten, and with it that there is no use in trying.
        if replaced is not None:
            self._backlog.remove(replaced)
        for hook in self._queued:
            hook(unit)

    def _drop_unit(self, owner: str | Gang) -> None:
        if (unit := self._units.pop(owner, None)) is not None:
            self._backlog.remove(unit)
        elif self.held_back:
            self._forget_wait(owner)

    def _release(self, owner: str | Gang) -> None:
        self.requeue(self.held_back[owner][0], alone=True)

    def _forget_wait(self, owner: str | Gang) -> None:
        if self.held_back.pop(owner, None):
            self._unreported.pop(owner, None)
            self._backlog.timers.cancel((self, owner))
