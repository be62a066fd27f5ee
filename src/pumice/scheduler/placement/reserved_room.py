"""The pods' reservations as columns, so that those on all nodes can be heeded at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.jobs import Job
from pumice.cluster.placements import PlacementIndex
from pumice.cluster.queues import Queue
from pumice.cluster.reservations import ReservationKind


class ReservedRoom(PlacementIndex):
    """How much is reserved on each node, and what it takes to pass any of those reservations.

    `Reservations.ahead_of` has the rule. Most pods must leave room for all that is reserved on most nodes. Where one
    might not, the node is left out here.
    """

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        cluster.caches.add(self)
        self._table, self._reservations = cluster.nodes, cluster.reservations
        self._edit_position = self._as_of = NEVER
        self.clear()

    def kept_from(self, pods: list[Pod], job: Job, gang: Gang | None, *, with_restarts: bool) -> dict[str, Vector]:
        """By resource: the least that all of these pods of one job must leave free on each node."""
        self._refresh()
        by_uid, row_of = self._reservations.by_uid, self._table.row_of
        is_sure = np.ones(len(self._table), bool) if with_restarts else ~self._restarting
        if job.queue in self._lowest_priority:
            is_sure &= self._lowest_priority[job.queue] >= job.priority
        nodes = [by_uid[pod.uid].node for pod in pods if pod.uid in by_uid]
        if own := [*[row_of[name] for name in nodes if name in row_of], *self._rows_of.get(gang, ())]:
            is_sure[own] = False
        wanted = dict.fromkeys(
            [name for requests in {pod.spec.requests for pod in pods} for name, _ in requests.charge]
        )
        return {
            name: self._amounts[name] * is_sure
            for name in wanted
            if name in self._amounts and not self._table.resource(name).is_wide
        }

    def clear(self) -> None:
        size = len(self._table)
        self._amounts: defaultdict[str, Vector] = defaultdict(lambda: np.zeros(size))
        # Of those that a higher priority in their queue may pass.
        self._lowest_priority: defaultdict[Queue, Vector] = defaultdict(lambda: np.full(size, np.inf))
        self._restarting = np.zeros(size, bool)
        self._rows_of: dict[Gang | str | None, set[int]] = {}  # by the owner of a restart
        self._owners_on: dict[int, set[Gang | str]] = {}
        self._stale = set(self._reservations.on_node)

    def count(self, placement: Placement, sign: int) -> None:
        reservations = self._reservations
        if (own := reservations.by_uid.get(placement.pod.uid)) is not None:
            self._stale.add(own.node)
        if (name := self._table.names[placement.row]) in reservations.on_node:  # one may follow this pod
            self._stale.add(name)

    def _refresh(self) -> None:
        table, log = self._table, self._reservations.edits
        edited, self._edit_position = log.since(self._edit_position), log.end
        # Rows change hands as nodes come and go.
        if edited is None or self._as_of != table.epoch + table.log.end:
            self._as_of = table.epoch + table.log.end
            self.clear()
        self.catch_up()
        if stale := self._stale.union(edited or ()):
            self._stale.clear()
            self._read(name for name in stale if name in table.row_of)

    def _read(self, nodes: Iterable[str]) -> None:
        placed, row_of = self._placements.by_uid, self._table.row_of
        rows = {row_of[name]: self._reservations.on_node.get(name, {}) for name in nodes}
        self._forget(np.fromiter(rows, np.intp, len(rows)))
        for row, here in rows.items():
            for uid, each in here.items():
                if uid in placed or each.is_whole_node or each.follows in placed:
                    continue
                for name, amount in each.pod.spec.requests.charge:
                    self._amounts[name][row] += amount
                if each.kind is ReservationKind.RESTART:
                    self._restarting[row] = True
                    self._rows_of.setdefault(each.owner, set()).add(row)
                    self._owners_on.setdefault(row, set()).add(each.owner)
                elif not each.is_firm:
                    lowest = self._lowest_priority[each.job.queue]
                    lowest[row] = min(lowest[row], each.job.priority)

    def _forget(self, rows: Vector) -> None:
        for column in (*self._amounts.values(), self._restarting):
            column[rows] = 0
        for column in self._lowest_priority.values():
            column[rows] = np.inf
        for row in rows.tolist():
            for owner in self._owners_on.pop(row, ()):
                self._rows_of[owner].discard(row)
                if not self._rows_of[owner]:
                    del self._rows_of[owner]
