"""Volcano's queue allocation gate: a scheduling gate that is lifted once the pod's queue has room for it.

Autoscalers pass over gated pods. A pod that has been let through counts against its queue while it waits for a node, or
the same room would let any number through. Its annotation shows that it was, so a restart forgets nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import partial
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

from pumice.api.automatic_groups import awaits_group
from pumice.api.effects import Patch
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.queue import QUEUE_GATE
from pumice.cluster.gangs import Gang, role_of
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue, ResourceTotals, UsageView, post
from pumice.framework.extension import Extension
from pumice.framework.unit import PendingUnit, pod_demand
from pumice.framework.writes import Write
from pumice.scheduler.order import Rank
from pumice.scheduler.scheduler import Scheduler

_LIFT = {"metadata": {"annotations": {QUEUE_GATE: "true"}}, "spec": {"schedulingGates": None}}


class _GatedUnit(NamedTuple):
    """Pods that go through together: one, or those that their gang cannot start without."""

    rank: Rank
    signature: Hashable
    pods: list[Pod]
    unit: PendingUnit


class QueueGate(Extension):
    """Lifts the gates, in order, of the pods for which their queues have room."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._pods: dict[str, Pod] = {}  # by UID: those that wait with the gate or the annotation
        self._noted: dict[str, None] = {}  # the UIDs of those that have changed
        self._scheduler, self._cluster, self._order = scheduler, scheduler.cluster, scheduler.order
        self._admission, self._preemptor = scheduler.admission, scheduler.preemptor
        self._round = -1
        self._lifting: set[str] = set()  # the UIDs whose gates are being lifted
        self._gated: dict[str, _GatedUnit] = {}  # by the UID of the first pod
        self._heaps: dict[Hashable, list[tuple[Rank, str]]] = {}  # by signature: if one is refused, so are the rest
        self._in_heaps: set[tuple[Hashable, Rank, str]] = set()
        self._growing: dict[Gang, Job] = {}  # ready gangs, whose pods are queued singly as they come, with that job
        self._through: dict[str, tuple[Job, Amounts]] = {}
        self._wanted: defaultdict[Queue, dict[int, ResourceTotals]] = defaultdict(dict)  # what those want, by priority

    @property
    def is_due(self) -> bool:
        return bool(self._noted)

    @property
    def follows_routine_changes(self) -> bool:
        return bool(self._pods)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is not POD:
            return
        if new and not new.node_name and (QUEUE_GATE in new.spec.gates or new.annotations.get(QUEUE_GATE) == "true"):
            self._pods[new.uid], self._noted[new.uid] = new, None
        elif self._pods and old and self._pods.pop(old.uid, None):
            self._noted[old.uid] = None

    def after_admission(self, now: float) -> None:
        if not self._pods and not self._noted:
            return
        gangs = dict(self._scheduler.updates.touched)
        if not (self._noted or gangs) and self._round == self._cluster.changes.round:
            return
        self._round = self._cluster.changes.round
        noted, self._noted = self._noted, {}
        for uid in noted:
            if gang := self._review_pod(uid):
                gangs[gang] = None
        for gang in gangs:
            self._review_gang(gang)
        if not self._pods:  # it hears of no gang's end until the next one comes
            self._growing.clear()
        heads = [head for signature in list(self._heaps) if (head := self._head(signature))]
        heapify(heads)
        while heads:
            gated = self._gated[heappop(heads)[1]]
            if self._has_room(gated.unit, now):
                for pod in gated.pods:
                    self._lifting.add(pod.uid)
                    self._scheduler.writes.send(Patch(pod, _LIFT), partial(self._write_ended, pod.uid))
                    self._review_pod(pod.uid)
                if head := self._head(gated.signature):
                    heappush(heads, head)

    def _write_ended(self, uid: str, write: Write) -> None:
        if write.is_worth_repeating and uid in self._lifting:
            self._lifting.remove(uid)
            self._noted[uid] = None

    def _has_room(self, unit: PendingUnit, now: float) -> bool:
        job, wanted = unit.job, defaultdict[str, int](int, self._scheduler.picker.sure_demand(unit))
        if job.queue.problem:
            return False
        if _is_coming_back(unit.gang):
            return True
        for priority, totals in self._wanted.get(job.queue, {}).items():
            for name in wanted if priority >= job.priority else ():
                wanted[name] += totals.get(name, 0)
        for counted in self._also_reserved(job, unit.gang):
            for name, size in counted:
                if name in wanted:
                    wanted[name] -= size
        amounts = tuple(wanted.items())
        if job.excess(amounts, UsageView.SETTLED) is None:
            return True
        # A gated pod evicts nobody, so one that might make room by eviction must be let through to try.
        is_possible = all(size <= each.limit.get(name, size) for each in job.all_accounts() for name, size in amounts)
        return is_possible and any(self._preemptor.eligible_rules(unit, now))

    def _also_reserved(self, job: Job, gang: Gang | None) -> Iterator[Amounts]:
        """What is counted here against a job, though its queue counts it already for a reservation."""
        for uid, reservation in self._cluster.reservations.by_uid.items():
            other, amounts = self._through.get(uid, (None, ()))
            if (
                other is not None
                and other.queue is job.queue
                and other.priority >= job.priority
                and reservation.accounts
            ):
                yield amounts
            elif reservation.owner is gang and reservation.accounts and uid not in self._cluster.placements.by_uid:
                yield (
                    reservation.amounts + reservation.by_flavor
                )  # the room of a gang that restarts is for these very pods

    def _is_held(self, pod: Pod) -> bool:
        """Another's gate may hold a pod for long, so ours is the last to go."""
        return pod.spec.gates == (QUEUE_GATE,) and pod.uid not in self._lifting

    def _review_pod(self, uid: str) -> Gang | None:
        """Returns its gang, which has yet to be reviewed."""
        if counted := self._through.pop(uid, None):
            self._post(*counted, -1)
        self._gated.pop(uid, None)
        pod, waiting = self._pods.get(uid), self._cluster.waiting.get(uid)
        if pod is None or not pod.spec.gates:
            self._lifting.discard(uid)
        if pod is None or waiting is None:
            return None
        job, gang = waiting
        if gang is not None and gang.group is not None and not self._admission.has_admitted(gang):
            return gang  # it may wait for the claim of a gang that is gated, which must not wait for it in turn
        if not pod.spec.gates or uid in self._lifting:
            self._through[uid] = job, self._scheduler.picker.sure_demand(PendingUnit.of_pod(self._cluster, pod))
            self._post(*self._through[uid], 1)
        elif gang is None and self._is_held(pod) and not awaits_group(self._cluster.store, pod):
            self._add(self._order.of_job(job, None), [pod], job, None)
        elif gang in self._growing and self._is_held(pod):
            self._add(self._order.of_job(job, gang) + self._order.of_member(pod), [pod], job, gang)
        return gang

    def _post(self, job: Job, amounts: Amounts, sign: int) -> None:
        by_priority = self._wanted[job.queue]
        post(totals := by_priority.setdefault(job.priority, defaultdict(int)), amounts, sign)
        if not any(totals.values()):
            del by_priority[job.priority]
        if not by_priority:
            del self._wanted[job.queue]

    def _review_gang(self, gang: Gang) -> None:
        job = self._growing.pop(gang, None)
        if gang.job is not None and gang.waiting and gang.is_ready and self._admission.has_admitted(gang):
            self._growing[gang] = gang.job
            if gang.job.is_charged_like(job):
                return
        for uid in gang.waiting:
            if uid in self._pods:
                self._review_pod(uid)
        held = sorted(filter(self._is_held, gang.waiting.values()), key=self._order.of_member)
        if not held or gang in self._growing or gang.job is None or not self._admission.has_admitted(gang):
            return
        free = [pod for pod in gang.waiting.values() if not pod.spec.gates or pod.uid in self._lifting]
        rank = self._order.of_job(gang.job, gang)
        if gang.could_start_with(free):
            for pod in held:
                self._add(rank + self._order.of_member(pod), [pod], gang.job, gang)
        elif gang.could_start_with(free + held):
            self._add(rank, _fewest_needed(gang, free, held), gang.job, gang)

    def _add(self, rank: Rank, pods: list[Pod], job: Job, gang: Gang | None) -> None:
        total: ResourceTotals = defaultdict(int)
        for pod in pods:
            post(total, pod_demand(self._cluster, pod), 1)
        unit = PendingUnit(self._cluster, job, gang, pods, demand=tuple(total.items()))
        precedence = self._preemptor.signature(job), pods[0].spec.may_preempt, gang is not None and gang.is_ready
        signature = job.queue, job.priority, job.accounts, unit.demand, precedence, _is_coming_back(gang)
        self._gated[uid := pods[0].uid] = _GatedUnit(rank, signature, pods, unit)
        if (signature, rank, uid) not in self._in_heaps:
            self._in_heaps.add((signature, rank, uid))
            heappush(self._heaps.setdefault(signature, []), (rank, uid))

    def _head(self, signature: Hashable) -> tuple[Rank, str] | None:
        heap = self._heaps[signature]
        while heap:
            gated = self._gated.get(heap[0][1])
            if gated and (gated.rank, gated.signature) == (heap[0][0], signature):
                return heap[0]
            self._in_heaps.remove((signature, *heappop(heap)))
        del self._heaps[signature]
        return None


def _is_coming_back(gang: Gang | None) -> bool:
    """Its quota is kept for it, so the pods that went through earlier do not count against it."""
    return gang is not None and gang.is_restarting and gang.has_lost_members


def _fewest_needed(gang: Gang, free: list[Pod], held: list[Pod]) -> list[Pod]:
    lacks = {role: gang.lacks(role) - sum(role_of(pod) == role for pod in free) for role in gang.minimum.roles}
    chosen, spare = [], []
    for pod in held:
        if lacks.get(role := role_of(pod), 0) > 0:
            lacks[role] -= 1
            chosen.append(pod)
        else:
            spare.append(pod)
    chosen += spare[: max(0, gang.minimum.members - gang.ready_count - len(free) - len(chosen))]
    return chosen if gang.could_start_with(free + chosen) else held  # subgroups can take more than a count shows
