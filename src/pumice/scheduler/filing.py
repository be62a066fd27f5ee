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
from pumice.cluster.endings import declared_run_time
from pumice.cluster.gangs import Gang, role_of, task_priority
from pumice.cluster.jobs import Job
from pumice.cluster.layout import Subgroup
from pumice.framework.needs import Needs
from pumice.framework.sharing import Shares
from pumice.scheduler.admission import Admission
from pumice.scheduler.backlog import Backlog, Turn
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.order import Order, Rank

_FEW_BATCHES = 16


class _Batch:
    """Like members of a growing gang. Only the first has a turn, so a change of the gang's rank moves few turns."""

    __slots__ = ("gang", "head", "heap", "likeness", "pods", "subgroup")

    def __init__(self, gang: Gang, likeness: Hashable, subgroup: Subgroup | None) -> None:
        self.gang = gang
        self.subgroup = subgroup
        self.likeness = likeness
        self.pods: dict[str, Pod] = {}
        self.heap: list[tuple[Rank, str]] = []  # which may hold pods that have since left
        self.head = ""  # the UID that has the turn


class Filing:
    """A gang below its minimum has one turn for all its pods. Once it is ready, they take turns singly."""

    def __init__(
        self, chooser: Chooser, order: Order, admission: Admission, shares: Shares, likeness: Callable[[Job], Hashable]
    ) -> None:
        self.backlog = Backlog(chooser.cluster, shares)
        self.pods: dict[str, Pod] = {}  # noted, by UID
        self.gangs: dict[Gang, None] = {}  # noted
        self.resting: set[str] = set()  # the UIDs of pods that are not to be tried for now
        self.on_filed: Callable[[Turn], None] | None = None
        self._cluster = chooser.cluster
        self._chooser = chooser
        self._order = order
        self._admission = admission
        self._likeness = likeness
        self._shared_lane = None if shares.orders_queues else chooser.cluster.queues.root
        self._turns: dict[str | Gang, Turn] = {}
        self._growing: dict[Gang, dict[Hashable, _Batch]] = {}
        self._unpromised: dict[Gang, dict[_Batch, None]] = {}  # the batches whose first pod has no room promised
        self._batch_of: dict[str, _Batch] = {}
        self._unsettled: dict[_Batch, None] = {}

    @property
    def is_due(self) -> bool:
        return bool(self.pods or self.gangs or self._unsettled)

    def is_growing(self, gang: Gang) -> bool:
        return gang in self._growing

    def turn_of(self, owner: str | Gang) -> Turn | None:
        return self._turns.get(owner)

    def pods_of(self, turn: Turn) -> Iterable[Pod]:
        """All for whom a turn stands."""
        batch = None if isinstance(turn.owner, Gang) else self._batch_of.get(turn.owner)
        return turn.pods if batch is None else batch.pods.values()

    def drop_pod(self, uid: str) -> None:
        self.pods.pop(uid, None)
        self._drop_turn(uid)
        if self._batch_of:
            self._leave_batch(uid)

    def drop(self, turn: Turn) -> None:
        self._drop_turn(turn.owner)
        if turn.gang is not None and isinstance(turn.owner, str):
            self._leave_batch(turn.owner)

    def note_again(self, turn: Turn, *, alone: bool = False) -> None:
        """Takes a turn out of its line, to be filed by what it needs now; with those behind it, unless `alone`."""
        if isinstance(turn.owner, Gang):
            self.gangs[turn.owner] = None
        else:
            for pod in turn.pods if alone else self.pods_of(turn):
                self.pods.setdefault(pod.uid, pod)  # one that is already noted is newer
        self.drop(turn)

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
        pods = sorted([pod for pod in gang.founders if not pod.spec.gates], key=self._order.of_member)
        if promised := self._cluster.promises.by_uid:
            pods.sort(key=lambda pod: pod.uid not in promised)
        return pods

    def shape(self, turn: Turn) -> tuple[Hashable, tuple[Needs, ...]]:
        """What a turn has in common with those that would fail as it does, and the needs of its pods."""
        job = turn.job
        standing: Hashable = job.queue, job.priority, job.accounts, job.slots and job.needs_slot, self._likeness(job)
        if turn.gang is not None and turn.gang.layout is not None:
            standing = standing, self._as_laid_out(turn.gang, turn)
        if not isinstance(gang := turn.owner, Gang):
            member = self._as_member(turn.pods[0])
            # A job that is growing has other rights than one that has yet to start, and may take from itself.
            outranks = turn.gang is not None and task_priority(turn.pods[0]) > turn.gang.lowest_task_priority
            return (member, standing, turn.gang if outranks else turn.gang is None), member[:1]
        roles = gang.minimum.roles
        runs = self._runs(turn.pods, by_role=bool(roles))
        all_needs = tuple({member[0]: None for member, _ in runs})
        lacking = gang.minimum.members - gang.standing, tuple([(role, gang.lacks(role)) for role in roles])
        # Members with wide needs bear on each other in ways that the needs alone do not show.
        is_unique = gang.is_broken or gang.holds or any(needs.wide for needs in all_needs)
        return (runs, lacking, standing, gang if is_unique else None), all_needs

    def _runs(self, pods: list[Pod], *, by_role: bool) -> tuple[tuple[tuple[Any, ...], int], ...]:
        """The members in order, with how many like ones follow each other."""
        first = pods[0]
        is_plain = self._chooser.judge(first).asks_by_template and not self._cluster.promises.by_uid
        if is_plain and all(same_template(first, pod) for pod in pods):
            return (((*self._as_member(first), role_of(first) if by_role else ""), len(pods)),)
        members = ((*self._as_member(pod), role_of(pod) if by_role else "") for pod in pods)
        return tuple([(member, len(list(run))) for member, run in groupby(members)])

    def _as_laid_out(self, gang: Gang, turn: Turn) -> Hashable:
        """The members that a gang has placed say where the rest may go, so then it is like no other."""
        assert gang.layout is not None
        subgroups = tuple([gang.layout.subgroup_of(pod.labels) for pod in turn.pods]) if gang.layout.policies else ()
        own = (gang, gang.standing) if gang.standing else None
        return gang.layout.terms, subgroups, own, self._cluster.network.version

    def _mates(self, batch: _Batch, known: dict[Gang, dict[Subgroup | None, list[Pod]]]) -> list[Pod]:
        """The pods of a subgroup that has yet to start, for all of whom each of its turns stands."""
        gang = batch.gang
        if not (gang.layout and self._chooser.places_gangs_whole and batch.pods and gang.layout.lacks(batch.subgroup)):
            return []
        if gang not in known:
            known[gang] = {}
            for each in self._growing[gang].values():
                known[gang].setdefault(each.subgroup, []).extend(each.pods.values())
        return sorted(known[gang][batch.subgroup], key=self._order.of_member)

    def _as_member(self, pod: Pod) -> tuple[Needs, Hashable, bool, Hashable]:
        promises = self._cluster.promises
        own: Hashable = None
        if promises.by_uid:
            if promise := promises.by_uid.get(pod.uid):
                own = pod.uid, promise.node
            # A promised pod is not placed, so whether its anti-affinity selects this one does not show in the needs.
            own = (own, pod.namespace, frozenset(pod.labels.items())) if promises.repelling else own
        if self._cluster.intake and (gang := self._cluster.gang_of(pod)) and gang.holds and gang.terms:
            own = own, gang, pod.annotations.get(gang.terms.role_key)  # room may be held for it
        return self._chooser.judge(pod).needs(pod), pod.spec.requests, pod.spec.may_preempt, own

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
        grows = admitted and gang.waiting and (gang.is_ready or not self._chooser.places_gangs_whole)
        if bool(grows) != (gang in self._growing):
            self.pods |= gang.waiting
            if self._growing.pop(gang, None) is None:
                self._growing[gang] = {}
        elif grows:
            self._unsettled |= dict.fromkeys(self._moving_with(gang))
        pods = []
        if admitted and not grows and gang.standing + len(gang.waiting) >= gang.minimum.members:
            pods = self.candidates(gang)
        if pods and gang.could_start_with(pods) and (not self.resting or self.resting.isdisjoint(gang.waiting)):
            assert gang.job is not None
            self._add(gang, self._order.of_job(gang.job, gang), pods, gang.job, gang)
            self._admission.has_turn(gang)
        else:
            self._drop_turn(gang)

    def _moving_with(self, gang: Gang) -> Iterable[_Batch]:
        """A promised pod is a batch of its own, and a gang may have thousands. Each has its room whatever its rank."""
        batches = self._growing[gang]
        return batches.values() if len(batches) <= _FEW_BATCHES or gang.layout else self._unpromised.get(gang, ())

    def _note_promise(self, batch: _Batch) -> None:
        unpromised = self._unpromised.setdefault(batch.gang, {})
        if batch.pods and batch.head not in self._cluster.promises.by_uid:
            unpromised[batch] = None
        else:
            unpromised.pop(batch, None)
        if not unpromised:
            del self._unpromised[batch.gang]

    def _join_batch(self, pod: Pod, gang: Gang) -> None:
        subgroup = None if gang.layout is None else gang.layout.subgroup_of(pod.labels)
        run_time = declared_run_time(self._cluster, pod) if self.on_filed else None  # backfill tells them apart by it
        queue = self._cluster.waiting[pod.uid][0].queue  # an application may have pods of a namespace that is barred
        batches, likeness = self._growing[gang], (self._as_member(pod), subgroup, run_time, queue)
        batch = batches.get(likeness) or batches.setdefault(likeness, _Batch(gang, likeness, subgroup))
        if self._batch_of.get(pod.uid) is not batch:
            self._leave_batch(pod.uid)
            self._drop_turn(pod.uid)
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
            if self._growing.get(gang, {}).get(batch.likeness) is batch:
                del self._growing[gang][batch.likeness]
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
            self._drop_turn(former)

    def _add(self, owner: str | Gang, rank: Rank, pods: list[Pod], job: Job, gang: Gang | None) -> None:
        # A gang that lost a member is first in line for room, whatever its queue.
        goes_first = gang is not None and owner is gang and gang.has_lost_members
        if self._cluster.intake is not None:  # before even those who keep a node from others, as only applications do
            rank = not goes_first, *rank
        turn = Turn(owner, rank, pods, job, gang, self._cluster.news.context)
        replaced = self._turns.get(owner)
        self._turns[owner] = turn
        shape, needs = self.shape(turn)
        if promise := self._cluster.promises.by_uid.get(pods[0].uid):  # they too wait for no queue
            goes_first |= promise.sole_user is not None
        self.backlog.add(turn, shape, needs, None if goes_first else self._shared_lane or job.queue)
        # Only now, or a line of one would be forgotten, and with it that there is no use in trying.
        if replaced is not None:
            self.backlog.remove(replaced)
        if self.on_filed:
            self.on_filed(turn)

    def _drop_turn(self, owner: str | Gang) -> None:
        if (turn := self._turns.pop(owner, None)) is not None:
            self.backlog.remove(turn)
