"""Keeping the backlog true to the pods and gangs that wait.

A change is only noted when it comes. All that was touched is filed at once before the next decision, so a gang whose
thousand pods arrive together is filed one time.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from heapq import heappop, heappush
from itertools import groupby
from typing import Any

from pumice.api.automatic_groups import awaits_group
from pumice.api.pod import Pod, same_template
from pumice.cluster.end_times import declared_run_time
from pumice.cluster.gangs import Gang, role_of, task_priority
from pumice.cluster.jobs import Job
from pumice.cluster.subgroups import Subgroup
from pumice.framework.pod_class import PodClass
from pumice.framework.sharing import Shares
from pumice.scheduler.admission.admission import Admission
from pumice.scheduler.backlog.backlog import Backlog, PendingUnit
from pumice.scheduler.order import Order, Rank
from pumice.scheduler.placement.nodes import NodePicker

_FEW_BATCHES = 16


class _Batch:
    """Like members of a growing gang. Only the first has a turn, so a change of the gang's rank moves few turns."""

    __slots__ = ("gang", "head", "heap", "pods", "signature", "subgroup")

    def __init__(self, gang: Gang, signature: Hashable, subgroup: Subgroup | None) -> None:
        self.gang = gang
        self.subgroup = subgroup
        self.signature = signature
        self.pods: dict[str, Pod] = {}
        self.heap: list[tuple[Rank, str]] = []  # which may hold pods that have since left
        self.head = ""  # the UID that has the turn


class BacklogUpdates:
    """A gang below its minimum has one turn for all its pods. Once it is ready, they take turns singly."""

    def __init__(
        self,
        picker: NodePicker,
        order: Order,
        admission: Admission,
        shares: Shares,
        signature: Callable[[Job], Hashable],
    ) -> None:
        self.backlog = Backlog(picker.cluster, shares)
        self.pods: dict[str, Pod] = {}  # noted, by UID
        self.gangs: dict[Gang, None] = {}  # noted
        self.resting: set[str] = set()  # the UIDs of pods that are not to be tried for now
        self.on_filed: Callable[[PendingUnit], None] | None = None
        self._cluster = picker.cluster
        self._picker = picker
        self._order = order
        self._admission = admission
        self._signature = signature
        self._shared_queue = None if shares.orders_queues else picker.cluster.queues.root
        self._units: dict[str | Gang, PendingUnit] = {}
        self._growing: dict[Gang, dict[Hashable, _Batch]] = {}
        self._unpromised: dict[Gang, dict[_Batch, None]] = {}  # the batches whose first pod has no room promised
        self._batch_of: dict[str, _Batch] = {}
        self._unsettled: dict[_Batch, None] = {}

    @property
    def is_due(self) -> bool:
        return bool(self.pods or self.gangs or self._unsettled)

    def is_growing(self, gang: Gang) -> bool:
        return gang in self._growing

    def unit_of(self, owner: str | Gang) -> PendingUnit | None:
        return self._units.get(owner)

    def pods_of(self, unit: PendingUnit) -> Iterable[Pod]:
        """All for whom a turn stands."""
        batch = None if isinstance(unit.owner, Gang) else self._batch_of.get(unit.owner)
        return unit.pods if batch is None else batch.pods.values()

    def drop_pod(self, uid: str) -> None:
        self.pods.pop(uid, None)
        self._drop_unit(uid)
        if self._batch_of:
            self._leave_batch(uid)

    def drop(self, unit: PendingUnit) -> None:
        self._drop_unit(unit.owner)
        if unit.gang is not None and isinstance(unit.owner, str):
            self._leave_batch(unit.owner)

    def note_again(self, unit: PendingUnit, *, alone: bool = False) -> None:
        """Takes a turn out of its line, to be filed by what it needs now; with those behind it, unless `alone`."""
        if isinstance(unit.owner, Gang):
            self.gangs[unit.owner] = None
        else:
            for pod in unit.pods if alone else self.pods_of(unit):
                self.pods.setdefault(pod.uid, pod)  # one that is already noted is newer
        self.drop(unit)

    def file_noted(self) -> None:
        gangs, self.gangs = self.gangs, {}
        for gang in gangs:
            self._file_gang(gang)
        pods, self.pods = self.pods, {}
        for pod in pods.values():
            self._file_pod(pod)
        if self._unsettled:
            batches, self._unsettled = self._unsettled, {}
            subgroups: dict[Gang, dict[Subgroup | None, list[Pod]]] = {}
            for batch in batches:
                self._file_batch(batch, self._mates(batch, subgroups) if batch.subgroup else ())
                self._note_promise(batch)

    def candidates(self, gang: Gang) -> list[Pod]:
        """The members that may be placed, in order. Those that were promised room go first."""
        pods = sorted([pod for pod in gang.candidates if not pod.spec.gates], key=self._order.of_member)
        if reserved := self._cluster.reservations.by_uid:
            pods.sort(key=lambda pod: pod.uid not in reserved)
        return pods

    def signature(self, unit: PendingUnit) -> tuple[Hashable, tuple[PodClass, ...]]:
        """What a turn has in common with those that would fail as it does, and the needs of its pods."""
        job = unit.job
        standing: Hashable = job.queue, job.priority, job.accounts, job.slots and job.needs_slot, self._signature(job)
        if unit.gang is not None and unit.gang.layout is not None:
            standing = standing, self._as_laid_out(unit.gang, unit)
        if not isinstance(gang := unit.owner, Gang):
            member = self._as_member(unit.pods[0])
            # A job that is growing has other rights than one that has yet to start, and may take from itself.
            outranks = unit.gang is not None and task_priority(unit.pods[0]) > unit.gang.lowest_task_priority
            return (member, standing, unit.gang if outranks else unit.gang is None), member[:1]
        roles = gang.minimum.roles
        runs = self._runs(unit.pods, by_role=bool(roles))
        pod_classes = tuple({member[0]: None for member, _ in runs})
        lacking = gang.minimum.members - gang.ready_count, tuple([(role, gang.lacks(role)) for role in roles])
        # Members with wide needs bear on each other in ways that the needs alone do not show.
        is_unique = gang.is_broken or gang.placeholders or any(pod_class.wide for pod_class in pod_classes)
        return (runs, lacking, standing, gang if is_unique else None), pod_classes

    def _runs(self, pods: list[Pod], *, by_role: bool) -> tuple[tuple[tuple[Any, ...], int], ...]:
        """The members in order, with how many like ones follow each other."""
        first = pods[0]
        is_plain = self._picker.framework(first).asks_by_template and not self._cluster.reservations.by_uid
        if is_plain and all(same_template(first, pod) for pod in pods):
            return (((*self._as_member(first), role_of(first) if by_role else ""), len(pods)),)
        members = ((*self._as_member(pod), role_of(pod) if by_role else "") for pod in pods)
        return tuple([(member, len(list(run))) for member, run in groupby(members)])

    def _as_laid_out(self, gang: Gang, unit: PendingUnit) -> Hashable:
        """The members that a gang has placed say where the rest may go, so then it is like no other."""
        assert gang.layout is not None
        subgroups = tuple([gang.layout.subgroup_of(pod.labels) for pod in unit.pods]) if gang.layout.policies else ()
        own = (gang, gang.ready_count) if gang.ready_count else None
        return gang.layout.terms, subgroups, own, self._cluster.network.version

    def _mates(self, batch: _Batch, known: dict[Gang, dict[Subgroup | None, list[Pod]]]) -> list[Pod]:
        """The pods of a subgroup that has yet to start, for all of whom each of its turns stands."""
        gang = batch.gang
        if not (gang.layout and self._picker.places_gangs_whole and batch.pods and gang.layout.lacks(batch.subgroup)):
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
            # A promised pod is not placed, so whether its anti-affinity selects this one does not show in the needs.
            own = (own, pod.namespace, frozenset(pod.labels.items())) if reservations.repelling else own
        if (
            self._cluster.applications
            and (gang := self._cluster.gang_of(pod))
            and gang.placeholders
            and gang.application
        ):
            own = own, gang, pod.annotations.get(gang.application.role_key)  # room may be held for it
        return self._picker.framework(pod).pod_class(pod), pod.spec.requests, pod.spec.may_preempt, own

    def _file_pod(self, pod: Pod) -> None:
        job, gang = self._cluster.waiting[pod.uid]
        is_held = awaits_group(self._cluster.store, pod) if gang is None else gang not in self._growing
        if is_held or pod.spec.gates or pod.uid in self.resting:
            self.drop_pod(pod.uid)
        elif gang is None:
            if self._batch_of:
                self._leave_batch(pod.uid)
            self._add(pod.uid, self._order.of_job(job, None), [pod], job, None)
        else:
            self._join_batch(pod, gang)

    def _file_gang(self, gang: Gang) -> None:
        admitted = self._admission.review(gang)
        grows = admitted and gang.waiting and (gang.is_ready or not self._picker.places_gangs_whole)
        if bool(grows) != (gang in self._growing):
            self.pods |= gang.waiting
            if self._growing.pop(gang, None) is None:
                self._growing[gang] = {}
        elif grows:
            self._unsettled |= dict.fromkeys(self._moving_with(gang))
        pods = []
        if admitted and not grows and gang.ready_count + len(gang.waiting) >= gang.minimum.members:
            pods = self.candidates(gang)
        if pods and gang.could_start_with(pods) and (not self.resting or self.resting.isdisjoint(gang.waiting)):
            assert gang.job is not None
            self._add(gang, self._order.of_job(gang.job, gang), pods, gang.job, gang)
            self._admission.has_unit(gang)
        else:
            self._drop_unit(gang)

    def _moving_with(self, gang: Gang) -> Iterable[_Batch]:
        """A promised pod is a batch of its own, and a gang may have thousands. Each has its room whatever its rank."""
        batches = self._growing[gang]
        return batches.values() if len(batches) <= _FEW_BATCHES or gang.layout else self._unpromised.get(gang, ())

    def _note_promise(self, batch: _Batch) -> None:
        unpromised = self._unpromised.setdefault(batch.gang, {})
        if batch.pods and batch.head not in self._cluster.reservations.by_uid:
            unpromised[batch] = None
        else:
            unpromised.pop(batch, None)
        if not unpromised:
            del self._unpromised[batch.gang]

    def _join_batch(self, pod: Pod, gang: Gang) -> None:
        subgroup = None if gang.layout is None else gang.layout.subgroup_of(pod.labels)
        run_time = declared_run_time(self._cluster, pod) if self.on_filed else None  # backfill tells them apart by it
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

    def _file_batch(self, batch: _Batch, mates: Iterable[Pod]) -> None:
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
        # A gang that lost a member is first in line for room, whatever its queue.
        goes_first = gang is not None and owner is gang and gang.has_lost_members
        if (
            self._cluster.applications is not None
        ):  # before even those who keep a node from others, as only applications do
            rank = not goes_first, *rank
        unit = PendingUnit(owner, rank, pods, job, gang, self._cluster.changes.generation)
        replaced = self._units.get(owner)
        self._units[owner] = unit
        signature, pod_classes = self.signature(unit)
        if reservation := self._cluster.reservations.by_uid.get(pods[0].uid):  # they too wait for no queue
            goes_first |= reservation.sole_user is not None
        self.backlog.add(unit, signature, pod_classes, None if goes_first else self._shared_queue or job.queue)
        # Only now, or a line of one would be forgotten, and with it that there is no use in trying.
        if replaced is not None:
            self.backlog.remove(replaced)
        if self.on_filed:
            self.on_filed(unit)

    def _drop_unit(self, owner: str | Gang) -> None:
        if (unit := self._units.pop(owner, None)) is not None:
            self.backlog.remove(unit)
