"""Writes a history from the changes that a driver sees. Each change costs the same, whatever the cluster's size.

It goes by the objects, so a pod runs once it is seen on a node, whoever put it there. It asks the scheduler's books
only for what objects do not say in one way: a pod's queue, its gang and its cards.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from pumice.api.kinds import JOB, NODE, POD, RESOURCE_SLICE
from pumice.api.objects import Object, Resource
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import GROUP_KINDS, Placement
from pumice.plugins.devices.model import Holding
from pumice.plugins.dra.ledger import ClaimAllocation
from pumice.report.history import gpus
from pumice.report.history.jobs import Entry, Roll, name_queue
from pumice.report.history.nodes import Fleet
from pumice.report.history.records import Cards, Eviction, History, PodRun, Reason

KINDS = (NODE, RESOURCE_SLICE, POD, JOB, *GROUP_KINDS)
"""Those that it reads."""

_MOST_DEPARTED = 4096


class _Member(Struct, eq=False):
    pod: Pod
    entry: Entry
    asked: float
    placement: Placement | None = None
    stint: PodRun | None = None
    spent: float = 0  # GPU-seconds before that stint
    is_lost: bool = False


class HistoryBuilder:
    def __init__(self, origin: float, *, backdate: bool = False) -> None:
        self.history = History(origin)
        self._fleet = Fleet(self.history)
        self._roll = Roll(self.history, backdate=backdate)
        self._members: dict[str, _Member] = {}  # by UID: the pods that wait or run
        self._departed: OrderedDict[str, _Member] = OrderedDict()  # a watch may outrun the answer to an eviction
        self._claim_users: dict[str, dict[_Member, None]] = {}  # by the claim's UID. The first is charged for it

    def advance(self, now: float) -> None:
        self.history.now = max(self.history.now, round(now - self.history.origin, 6))

    def see(self, cluster: Cluster, changes: Iterable[tuple[Any, bool]]) -> None:
        """Takes objects, each with whether it is gone. `cluster` must have heard of them already."""
        for obj, is_gone in changes:
            kind = obj.kind
            if kind is POD:
                self._see_pod(cluster, obj, is_gone)
            elif kind is NODE:
                self._fleet.node_changed(obj.name)
            elif kind is RESOURCE_SLICE:
                self._fleet.slice_changed(obj.name, None if is_gone else obj)
            elif kind in KINDS:
                self._roll.see(cluster, obj, is_gone=is_gone)
        self._fleet.catch_up(cluster)
        self._roll.catch_up(cluster)

    def lose_sight_of(self, cluster: Cluster, obj: Object) -> None:
        """Of an object of which no more is known than its metadata."""
        member = self._members.get(obj.uid)
        if member or obj.kind is not POD:
            self.see(cluster, [(member.pod if member else obj, True)])

    def refused(self, cluster: Cluster, obj: Object) -> None:
        """What was refused to a controller is no job: the controller tries again. Nor is a refused update."""
        if obj.kind in (JOB, POD) and isinstance(obj, Resource | Pod) and cluster.store.get(obj.kind, obj.key) is None:
            self._roll.refuse(cluster, obj)

    def evicted(self, pod: Object, reason: str, beneficiary: Object | None) -> None:
        if (member := self._members.get(pod.uid) or self._departed.get(pod.uid)) is None or member.is_lost:
            return
        history, entry = self.history, member.entry
        cause = (*self._named(beneficiary), reason)
        if (blow := entry.blow) is None or (blow.for_job, blow.for_queue, blow.reason) != cause:
            blow = entry.blow = history.evictions.add(Eviction(history.now, entry.row.name, entry.row.queue, *cause))
            history.retire(blow)
        blow.pods += 1
        self._lose(member, blow)
        if pod.uid in self._departed and entry.row.end is not None:
            entry.row.state = "evicted"

    def reasons(self, cluster: Cluster, store: Store) -> Iterator[Reason]:
        """One for each job that may yet change, as the objects in `store` say. Most have no message."""
        for entry in list(self._roll.entries.values()):
            yield Reason(entry.row.id, len(entry.pending), self._roll.why(cluster, entry, store))

    def _named(self, beneficiary: Object | None) -> tuple[str, str]:
        if beneficiary is None:
            return "", ""
        member = self._members.get(beneficiary.uid)
        entry = member.entry if member else self._roll.entry_of(beneficiary)
        return (entry.row.name, entry.row.queue) if entry else (beneficiary.key, "")

    def _see_pod(self, cluster: Cluster, pod: Pod, is_gone: bool) -> None:
        is_over = is_gone or pod.status.ended or (pod.deleted is not None and not pod.node_name)
        if (member := self._members.get(pod.uid)) is None:
            if is_over:
                return
            member = self._enrol(cluster, pod)
        member.pod, entry = pod, member.entry
        self._roll.stale[entry] = None
        is_cut_short = (is_gone or pod.deleted is not None) and not pod.status.ended
        if is_cut_short and entry.blow and not member.is_lost and self._roll.is_stopped(cluster, entry):
            self._lose(member, entry.blow)
        if is_over:
            self._dismiss(cluster, member)
        elif pod.node_name:
            placement = cluster.placements.by_uid.get(pod.uid)
            if member.stint is None or placement not in (None, member.placement):
                self._seat(cluster, member, placement)
        else:
            entry.pending[pod.uid] = pod
            name_queue(cluster, entry, pod)

    def _enrol(self, cluster: Cluster, pod: Pod) -> _Member:
        entry, asked = self._roll.entry_of_pod(cluster, pod), gpus.sizes(pod.spec.requests.amounts).asked
        if pod.spec.claims:
            asked += gpus.asked_by_claims(cluster.store, pod.namespace, pod.spec.claims)
        entry.asked += asked
        entry.came_running |= bool(pod.node_name)
        member = self._members[pod.uid] = _Member(pod, entry, asked)
        return member

    def _seat(self, cluster: Cluster, member: _Member, placement: Placement | None) -> None:
        """Begins a stint, unless the present one says what the pod holds."""
        history, pod, entry, old = self.history, member.pod, member.entry, member.stint
        member.placement = placement
        name_queue(cluster, entry, pod)
        held = self._held(cluster, member)
        if old is not None and (old.gpus, old.cpu, old.memory, old.cards) == held:
            return
        self._end_stint(member)
        member.stint = history.stints.add(PodRun(entry.row.id, pod.node_name, *held, history.now))
        if old is None:
            entry.pending.pop(pod.uid, None)
            entry.running += 1
            entry.blow = None
            if pod.status.started is not None and (since := pod.status.started - history.origin) < 0:
                member.spent = member.stint.gpus * (history.now - since)

    def _held(self, cluster: Cluster, member: _Member) -> tuple[float, int, int, Cards]:
        row, placement = cluster.nodes.row_of.get(member.pod.node_name), member.placement
        if row is None or cluster.nodes.objects[row] is None:
            return 0, 0, 0, ()
        whole, _, cpu, memory = gpus.sizes(member.pod.spec.requests.amounts)
        cards: Cards = ()
        for allocation in placement.allocations if placement else ():
            if isinstance(allocation, Holding):
                whole, cards = 0, cards + gpus.parts_held(cluster, row, allocation)
            elif isinstance(allocation, ClaimAllocation):
                for share in allocation.shares:
                    users = self._claim_users.setdefault(share.uid, {})
                    users[member] = None
                    cards += tuple(gpus.claimed(share)) if next(iter(users)) is member else ()
        return (round(whole + sum(part for _, part in cards), 6) if cards else whole), cpu, memory, cards

    def _end_stint(self, member: _Member) -> None:
        if (stint := member.stint) is not None:
            stint.end, member.stint = self.history.now, None
            member.spent += stint.gpus * (stint.end - stint.start)
            self.history.retire(stint)

    def _dismiss(self, cluster: Cluster, member: _Member) -> None:
        pod, entry = member.pod, member.entry
        del self._members[pod.uid]
        entry.pending.pop(pod.uid, None)
        entry.asked -= member.asked
        entry.ending = "evicted" if member.is_lost else pod.status.phase.lower() if pod.status.ended else "deleted"
        if member.stint is None:
            return
        entry.running -= 1
        if entry.row.started is None:  # it came and went within one batch
            entry.row.started = member.stint.start
        self._end_stint(member)
        self._departed[pod.uid] = member
        if len(self._departed) > _MOST_DEPARTED:
            self._departed.popitem(last=False)
        for allocation in member.placement.allocations if member.placement else ():
            for share in allocation.shares if isinstance(allocation, ClaimAllocation) else ():
                self._leave_claim(cluster, member, share.uid)

    def _leave_claim(self, cluster: Cluster, member: _Member, uid: str) -> None:
        users = self._claim_users.get(uid, {})
        users.pop(member, None)
        if heir := next(iter(users), None):
            self._seat(cluster, heir, heir.placement)
        else:
            self._claim_users.pop(uid, None)

    def _lose(self, member: _Member, blow: Eviction) -> None:
        member.is_lost, stint = True, member.stint
        blow.lost = round(blow.lost + member.spent + (stint.gpus * (self.history.now - stint.start) if stint else 0), 6)
