"""Room that is promised to waiting pods: by an eviction, by a reservation, or by a `nominatedNodeName` in a status."""

from __future__ import annotations

from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Changes, Log, Reads
from pumice.cluster.jobs import Job
from pumice.cluster.node_table import NodeTable
from pumice.cluster.queues import Account, post


class PodReservation(Struct, frozen=True, eq=False):
    pod: Pod
    job: Job
    node: str
    is_ours: bool = False  # it was made here, so the pod's status may not show it yet
    is_reservation: bool = False  # it waits for pods to end, and is written nowhere
    is_firm: bool = False  # it holds against any priority
    serial: int = 0  # higher for one that was made later; unknown after a restart
    sole_user: object = None  # the pod's UID, or its gang, if nobody else may use the node meanwhile
    granted: Amounts = ()  # what it will be charged, if cards or devices make that other than its requests

    @property
    def amounts(self) -> Amounts:
        return self.granted or self.pod.spec.requests.charge

    @property
    def accounts(self) -> tuple[Account, ...]:
        """One that keeps a whole node holds no quota."""
        return self.job.all_accounts() if self.sole_user is None else ()

    def count(self, sign: int) -> None:
        for account in self.accounts:
            post(account.reserved, self.amounts, sign)


class Reservations:
    """A promise counts in its accounts for as long as its pod is not placed."""

    def __init__(self, table: NodeTable, changes: Changes, placed: Container[str]) -> None:
        self.by_uid: dict[str, PodReservation] = {}
        self.on_node: dict[str, dict[str, PodReservation]] = {}  # by node name and UID
        self.repelling = 0  # how many are to pods with required anti-affinity
        self.log: Log[str] = Log()  # the nodes on which they changed
        self.withdrawn: dict[str, str] = {}  # by UID: a node that the pod's status may still name
        self._table = table
        self._changes = changes
        self._placed = placed

    def follow(self, pod: Pod, job: Job, granted: Amounts) -> None:
        """Takes in a waiting pod as it now is."""
        node, current = pod.status.nominated_node, self.by_uid.get(pod.uid)
        if current is not None and current.is_ours:
            self.make(replace(current, pod=pod, job=job))
        elif not node:
            self.drop(pod.uid)
        elif node != self.withdrawn.get(pod.uid):
            self.make(PodReservation(pod, job, node, granted=granted))

    def make(self, reservation: PodReservation) -> None:
        pod, old = reservation.pod, self.by_uid.get(reservation.pod.uid)
        if old is not None and old.node == reservation.node:
            self._count(old, -1)
            before, after = (
                (each.pod.spec, each.pod.labels, each.sole_user, each.granted) for each in (old, reservation)
            )
            if not reservation.job.is_charged_like(old.job) or before != after:
                self._announce(old)
        else:
            self.drop(pod.uid)
            self.log.append(reservation.node)
        self.by_uid[pod.uid] = self.on_node.setdefault(reservation.node, {})[pod.uid] = reservation
        self._count(reservation, 1)

    def withdraw(self, uid: str) -> None:
        node = self.by_uid[uid].node
        self.drop(uid)
        self.withdrawn[uid] = node

    def drop(self, uid: str) -> None:
        self.withdrawn.pop(uid, None)
        if (reservation := self.by_uid.pop(uid, None)) is None:
            return
        del self.on_node[reservation.node][uid]
        if not self.on_node[reservation.node]:
            del self.on_node[reservation.node]
        self._count(reservation, -1)
        self._announce(reservation)

    def _announce(self, gone: PodReservation) -> None:
        self.log.append(gone.node)
        self.log.trim(0)
        self._changes.accounts.update(gone.job.all_accounts())
        if (row := self._table.row_of.get(gone.node)) is not None:
            self._changes.touch(row, Reads.NODE_PODS.value)
            self._changes.pods.append(gone.pod)

    def _count(self, reservation: PodReservation, sign: int) -> None:
        if reservation.pod.uid not in self._placed:
            reservation.count(sign)
        if (terms := reservation.pod.spec.terms) is not None and terms.apart:
            self.repelling += sign
            self._changes.generation += 1
