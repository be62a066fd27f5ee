"""The one table of room that is kept. Nothing else keeps a pod off room that it fits in.

A `PodReservation` keeps room for one pod on one node, and others may have what is left beside it. A `Hold` covers many
nodes, or part of a queue's limit, and has a rule of its own for who may use them meanwhile.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import ClassVar

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.times import format_time
from pumice.cluster.changes import Changes, Log, Reads
from pumice.cluster.flavors import Flavors
from pumice.cluster.gangs import Gang, GangKey
from pumice.cluster.jobs import Job
from pumice.cluster.node_table import NodeTable
from pumice.cluster.queues import Account, OverLimit, Queue, UsageView, post


class ReservationKind(IntEnum):
    """What room is kept for. Each kind gives way to those after it."""

    BACKFILL = auto()  # nodes or quota that `short-waits` holds for a large job
    WHOLE_NODE = auto()  # YuniKorn's: a node that is left to empty for a pod that has found none
    PROVISIONING = auto()  # for a gang whose other nodes an autoscaler is adding
    SLA = auto()  # for a job that is past its `sla-waiting-time`
    RESTART = auto()  # the room that a gang had, while its pods are replaced
    NOMINATION = auto()  # room that victims are leaving. The pod's `nominatedNodeName` shows it
    MOVE = auto()  # the new place of a pod that is being moved
    CALENDAR = auto()  # the nodes of a Reservation object


_PURPOSES = {
    ReservationKind.BACKFILL: "is first in line and waits for pods to end",
    ReservationKind.WHOLE_NODE: "waits for a node to empty",
    ReservationKind.PROVISIONING: "waits for an autoscaler to add nodes",
    ReservationKind.SLA: "is past its sla-waiting-time",
    ReservationKind.RESTART: "is restarting",
    ReservationKind.NOMINATION: "waits for pods to terminate",
    ReservationKind.MOVE: "is being moved",
}


@dataclass(eq=False, kw_only=True)
class Reservation(ABC):
    """Room that is kept for an owner."""

    plugin: ClassVar[str] = "Reservation"  # under which name its rejections are given

    owner: Gang | str  # a gang, or the UID of a pod
    kind: ReservationKind
    job: Job
    pod: Pod | None  # one of those that it is for. Nodes are booked for no pod
    end: float = math.inf

    @property
    def purpose(self) -> str:
        """What its owner is doing, such as "is restarting"."""
        return _PURPOSES[self.kind]

    @property
    def description(self) -> str:
        """A sentence for others: for whom the room is kept, why, and until when."""
        end = f"{format_time(self.end)} at the latest" if self.end < math.inf else "it starts or no longer can"
        return f"Room is reserved for {self.job.obj!r}, which {self.purpose}, until {end}."

    @abstractmethod
    def reason_for(self, pod: Pod) -> str:
        """Why it keeps this pod out, as a filter would give it."""

    @property
    @abstractmethod
    def notice(self) -> str:
        """A sentence for its owner."""


@dataclass(eq=False, kw_only=True)
class PodReservation(Reservation):
    """Room for one pod on one node. It counts in the pod's accounts for as long as the pod is not placed."""

    pod: Pod
    node: str
    is_ours: bool = False  # it was made here, so the pod's status may not show it yet
    is_firm: bool = False  # it holds against any priority
    lends_nothing: bool = False  # its owner waits for a slow victim, maybe on another node
    reaches_far: bool = False  # its pod needs something that pods on other nodes could take
    awaited: frozenset[str] = frozenset()  # the UIDs of the pods that a nomination waited for when it was made
    awaited_until: float = 0  # when they would count as stuck
    follows: str = ""  # the UID of a pod whose room it is, and which keeps others out itself until it has gone
    serial: int = 0  # higher for one that was made later; unknown after a restart
    charge: Amounts = ()  # what the pod will be charged, if cards or devices make that other than its requests
    by_flavor: Amounts = ()  # the same again, under the flavors of its node. The table sets it

    @property
    def is_nomination(self) -> bool:
        return self.kind is ReservationKind.NOMINATION

    @property
    def is_for_a_replacement(self) -> bool:
        """Its pod may be yet to be made. Only the extension that reserved it may withdraw it."""
        return self.kind in (ReservationKind.RESTART, ReservationKind.MOVE)

    @property
    def cost_evictions(self) -> bool:
        return self.kind in (ReservationKind.NOMINATION, ReservationKind.MOVE)

    @property
    def is_whole_node(self) -> bool:
        return self.kind is ReservationKind.WHOLE_NODE

    @property
    def amounts(self) -> Amounts:
        return self.charge or self.pod.spec.requests.charge

    @property
    def accounts(self) -> tuple[Account, ...]:
        """One that keeps a whole node holds no quota."""
        return () if self.is_whole_node else self.job.all_accounts()

    def reason_for(self, pod: Pod) -> str:
        return "node(s) were reserved for a pod that has waited longer"

    @property
    def notice(self) -> str:
        where = "its nodes" if isinstance(self.owner, Gang) else f"node {self.node}"
        leaving = "terminate" if self.is_nomination else "end"
        return f"Room is kept for it on {where}, where it waits for pods to {leaving}."

    def count(self, sign: int) -> None:
        for account in self.accounts:
            post(account.reserved, self.amounts + self.by_flavor, sign)


class Hold(Reservation):
    """Nodes, or part of a queue's limit, that others may use only on the hold's terms."""

    rows: Collection[int] = ()
    queue: Queue | None = None  # if it holds part of this queue's limit
    amounts: Mapping[str, int] = {}  # and that part

    def blocks(self, pod: Pod, row: int) -> bool:
        return False

    def keeps(self, row: int, resource: str) -> float:
        """How much of one of its nodes it is for."""
        return math.inf

    def surely_blocks(self, pods: Sequence[Pod]) -> Set[int]:
        """At little cost, some of the rows on which it `blocks` all of these pods. They are of one job and class."""
        return set()

    def will_block(self, pods: Sequence[Pod], time: float) -> Set[int]:
        """Rows that it is known to keep these pods off at a later time."""
        return set()

    def excess(self, pod: Pod, amounts: Amounts) -> OverLimit | None:
        """The limit that the pod would pass, given what is held of it."""
        return None


class _Closed(Hold):
    """Rows that are closed to all for the length of one attempt."""

    notice = ""

    def __init__(self, job: Job, rows: frozenset[int]) -> None:
        super().__init__(owner="", kind=ReservationKind.CALENDAR, job=job, pod=None)
        self.rows: frozenset[int] = rows

    def reason_for(self, pod: Pod) -> str:
        return "node(s) were passed over"

    def blocks(self, pod: Pod, row: int) -> bool:
        return True

    def surely_blocks(self, pods: Sequence[Pod]) -> frozenset[int]:
        return self.rows


class Reservations:
    """The table, by pod, by node and by queue."""

    def __init__(self, table: NodeTable, changes: Changes, placed: Container[str], flavors: Flavors) -> None:
        self.by_uid: dict[str, PodReservation] = {}
        self.on_node: dict[str, dict[str, PodReservation]] = {}  # by node name and UID
        self.far_reaching: dict[str, PodReservation] = {}  # by UID
        self.claimants: dict[str, dict[str, Pod]] = {}  # by a ResourceClaim's key and UID: waiting pods that name it
        self.moving: Counter[GangKey] = Counter()  # how many places are kept for each gang that is being moved
        self.node_holds: list[Hold] = []
        self.quota_holds: dict[Queue, Hold] = {}
        # While nodes are booked: a value that is equal for two pods of one queue if the bookings treat them alike.
        self.terms: Callable[[Pod], Hashable] | None = None
        self.repelling = 0  # how many are for pods with required anti-affinity
        self.log: Log[str] = Log(table.caches)  # the nodes on which pods' reservations changed
        self.edits: Log[str] = Log(table.caches)  # those, and the ones on which a reservation was only made anew
        self.withdrawn: dict[str, str] = {}  # by UID: a node that the pod's status may still name
        self._table = table
        self._changes = changes
        self._placed = placed
        self._flavors = flavors

    def __iter__(self) -> Iterator[Reservation]:
        yield from (*self.by_uid.values(), *self.node_holds, *self.quota_holds.values())

    def blocking(
        self, pod: Pod, gang: Gang | None, row: int, gives_way: Callable[[Reservation], bool]
    ) -> Reservation | None:
        """The reservation that keeps a pod off a node altogether. One that `gives_way` does not."""
        for hold in self.node_holds:
            if row in hold.rows and not gives_way(hold) and hold.blocks(pod, row):
                return hold
        here = self.on_node.get(self._table.names[row])
        if here and pod.uid not in here and not pod.is_daemon:
            for each in here.values():
                if each.is_whole_node and each.owner is not gang and not gives_way(each):
                    return each
        return None

    def ahead_of(
        self, pod: Pod, job: Job, gang: Gang | None, node: str, weakest: ReservationKind
    ) -> list[PodReservation]:
        """The reservations on a node, of the kind `weakest` or stronger, that the pod must leave room for.

        A higher priority takes the room of a lower in its own queue, unless the reservation is firm. Otherwise the
        stronger kind comes first, and then the earlier, or each pod could wait for the other. Getting a reservation
        must put none ahead of a pod, or it would be withdrawn and made for ever.
        """
        here = self.on_node[node]
        ahead, own = [], here.get(pod.uid)
        for uid, other in here.items():
            if other is own or uid in self._placed or other.is_whole_node or other.kind < weakest:
                continue
            lead = other.job.priority - job.priority if other.job.queue is job.queue else 0
            if other.kind is ReservationKind.RESTART:
                is_ahead = not (other.owner is gang or other.follows in self._placed or (own and own.is_nomination))
            elif own is None:
                is_ahead = lead >= 0 or other.is_firm
            elif other.kind < own.kind:
                is_ahead = False
            elif lead and not (own if lead > 0 else other).is_firm:
                is_ahead = lead > 0
            else:
                is_earlier = (other.serial, other.pod.created, other.pod.key) < (own.serial, pod.created, pod.key)
                is_ahead = other.kind > own.kind or is_earlier
            if is_ahead:
                ahead.append(other)
        return ahead

    def kept_from_queue(self, row: int, queue: Queue) -> dict[str, int]:
        """What is reserved on a node `ahead_of` every pod of a queue that has no claim to any room of its own."""
        kept: dict[str, int] = {}
        for uid, each in self.on_node.get(self._table.names[row], {}).items():
            may_be_passed = each.job.queue is queue and (each.kind is ReservationKind.RESTART or not each.is_firm)
            if not (may_be_passed or each.is_whole_node or uid in self._placed or each.follows in self._placed):
                for name, amount in each.pod.spec.requests.charge:
                    kept[name] = kept.get(name, 0) + amount
        return kept

    def excess_beside_restarts(self, own: PodReservation, amounts: Amounts) -> OverLimit | None:
        """The limit that a pod would pass by taking what is reserved for it, once restarting gangs have theirs back."""
        for account in own.accounts:
            if Account.excess(account, amounts, UsageView.CAUTIOUS) is None:
                continue
            wanted = Counter(dict(amounts))
            for uid, each in self.by_uid.items():
                is_free = uid not in self._placed and each.follows not in self._placed
                is_others = each.kind is ReservationKind.RESTART and each.owner is not own.owner
                if is_free and is_others and account in each.accounts:
                    wanted.update({name: amount for name, amount in each.amounts + each.by_flavor if name in wanted})
            if excess := Account.excess(account, tuple(wanted.items()), UsageView.ACTUAL):
                return excess
        return None

    def idle(self, resource: str) -> Counter[ReservationKind]:
        """How much of a resource is free but kept. What several reservations keep counts for the strongest."""
        free, row_of = [max(0, each) for each in self._table.resource(resource).free.tolist()], self._table.row_of
        kept = [(hold.kind, row, hold.keeps(row, resource)) for hold in self.node_holds for row in hold.rows]
        kept += [
            (each.kind, row_of[each.node], math.inf if each.is_whole_node else dict(each.amounts).get(resource, 0))
            for uid, each in self.by_uid.items()
            if each.node in row_of and uid not in self._placed
        ]
        idle = Counter[ReservationKind]()
        for kind, row, amount in sorted(kept, reverse=True):
            taken = int(min(amount, free[row]))
            idle[kind] += taken
            free[row] -= taken
        left, on_nodes = sum(free), {hold.owner for hold in self.node_holds}
        for queue, hold in self.quota_holds.items():
            if resource in hold.amounts and resource in queue.limit and hold.owner not in on_nodes:
                taken = max(0, min(hold.amounts[resource], queue.limit[resource] - queue.used[resource], left))
                idle[hold.kind] += taken
                left -= taken
        return idle

    def add_hold(self, hold: Hold) -> None:
        """A hold on a queue's limit takes the place of the one that the queue had."""
        if hold.queue is None:
            self.node_holds.append(hold)
        else:
            self.quota_holds[hold.queue] = hold

    def remove_hold(self, hold: Hold) -> None:
        if hold.queue is None:
            self.node_holds.remove(hold)
        else:
            del self.quota_holds[hold.queue]

    @contextmanager
    def closing(self, job: Job, rows: frozenset[int]) -> Iterator[None]:
        self.add_hold(hold := _Closed(job, rows))
        try:
            yield
        finally:
            self.remove_hold(hold)

    def follow(self, pod: Pod, job: Job, gang: Gang | None, charge: Amounts) -> None:
        """Takes in a waiting pod as it now is."""
        node, current = pod.status.nominated_node, self.by_uid.get(pod.uid)
        if current is not None and current.kind is ReservationKind.SLA and current.job.obj.uid != job.obj.uid:
            self.withdraw(pod.uid)  # the group that it has joined has a waiting time of its own
        elif current is not None and current.is_ours:
            self.make(replace(current, pod=pod, job=job))
        elif not node:
            self.drop(pod.uid)
        elif node != self.withdrawn.get(pod.uid):
            owner, kind = gang if gang and not gang.is_ready else pod.uid, ReservationKind.NOMINATION
            end = current.end if current is not None and current.node == node else math.inf  # until it is reviewed
            self.make(PodReservation(owner=owner, kind=kind, job=job, pod=pod, node=node, end=end, charge=charge))

    def make(self, new: PodReservation) -> None:
        pod, old = new.pod, self.by_uid.get(new.pod.uid)
        if (flavors := self._flavors).in_use or new.by_flavor:
            by_flavor = flavors.amounts(new.job.queue, flavors.of_name(new.node), new.amounts)
            new = new if by_flavor == new.by_flavor else replace(new, by_flavor=by_flavor)
        if old is not None and old.node == new.node:
            self._count(old, -1)
            before, after = (
                (each.pod.spec, each.pod.labels, each.is_whole_node, each.charge, each.by_flavor) for each in (old, new)
            )
            if not new.job.is_charged_like(old.job) or before != after:
                self._note_freed(old)
        else:
            self.drop(pod.uid)
            self.log.append(new.node)
        self.by_uid[pod.uid] = self.on_node.setdefault(new.node, {})[pod.uid] = new
        self._count(new, 1)
        if new.reaches_far or self.far_reaching:
            self._note_reach(pod, new if new.reaches_far else None)

    def withdraw(self, uid: str) -> None:
        """Drops a pod's reservation, though its status may go on naming the node for a while."""
        gone = self.by_uid[uid]
        self.drop(uid)
        self.withdrawn[uid] = gone.node if gone.is_nomination else gone.pod.status.nominated_node or gone.node

    def drop(self, uid: str) -> None:
        self.withdrawn.pop(uid, None)
        if (gone := self.by_uid.pop(uid, None)) is None:
            return
        del self.on_node[gone.node][uid]
        if not self.on_node[gone.node]:
            del self.on_node[gone.node]
        self._count(gone, -1)
        self._note_freed(gone)
        if gone.reaches_far:
            self._note_reach(gone.pod, None)

    def sharing_claims(self, pod: Pod) -> frozenset[str]:
        """The UIDs of the nominated pods that have a claim in common with it."""
        nominees = self.far_reaching.keys()
        return frozenset(uid for key in named_claims(pod) for uid in nominees & self.claimants.get(key, {}).keys())

    def _note_reach(self, pod: Pod, reservation: PodReservation | None) -> None:
        if (reservation is None) == (pod.uid in self.far_reaching):
            others = (each for key in sorted(named_claims(pod)) for each in self.claimants.get(key, {}).values())
            self._changes.requeue |= {each.key: None for each in others if each.uid not in self.by_uid}
        if reservation is None:
            self.far_reaching.pop(pod.uid, None)
        else:
            self.far_reaching[pod.uid] = reservation

    def _note_freed(self, gone: PodReservation) -> None:
        self.log.append(gone.node)
        self.log.trim(0)
        self._changes.accounts.update(gone.job.all_accounts())
        if (row := self._table.row_of.get(gone.node)) is not None:
            self._changes.touch(row, Reads.NODE_PODS.value)
            self._changes.pods.append(gone.pod)

    def _count(self, reservation: PodReservation, sign: int) -> None:
        self.edits.append(reservation.node)
        self.edits.trim(0)
        if reservation.pod.uid not in self._placed:
            reservation.count(sign)
        if (terms := reservation.pod.spec.terms) is not None and terms.apart:
            self.repelling += sign
            self._changes.generation += 1


def named_claims(pod: Pod) -> set[str]:
    """The keys of its ResourceClaims that other pods may use too."""
    return {each.key for each in pod.spec.claims if each.name and not each.template}
