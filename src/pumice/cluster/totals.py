"""How much the cluster has to share out. Nodes that are cordoned or not ready are left out."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from pumice.cluster.changes import NEVER
from pumice.cluster.columns import Vector
from pumice.cluster.node_table import NodeTable
from pumice.cluster.nodes import Nodes


class Totals:
    def __init__(self, table: NodeTable) -> None:
        self.on_cards: Callable[[str, Vector], int] = lambda *_: 0  # of a resource that no node lists, in these rows
        self._table = table
        self._position = NEVER
        self._allocatable: dict[str, int] = {}

    def allocatable(self, resource: str) -> int:
        if self._position != self._table.log.end:
            self._start_afresh()
        total = self._allocatable.get(resource)
        if total is None:
            if self._table.provides(resource):
                total = int(self._table.resource(resource).allocatable[self._usable].sum())
            else:
                total = self.on_cards(resource, self._usable)
            self._allocatable[resource] = total
        return total

    def sweep(self) -> None:
        self._allocatable.clear()

    def free(self, resource: str) -> int:
        if not self.allocatable(resource):
            return 0
        return int(np.maximum(self._table.resource(resource).free[self._usable], 0).sum())

    def stranded(self, resource: str) -> int:
        """What pods hold on the nodes that are left out."""
        if not self.allocatable(resource) or not self._table.provides(resource) or not len(self._left_out):
            return 0
        column = self._table.resource(resource)
        return int((column.allocatable[self._left_out] - column.free[self._left_out]).sum())

    def _start_afresh(self) -> None:
        table = self._table
        self._position, self._allocatable = table.log.end, {}
        nodes = Nodes(table)
        ready = table.coded(("ready",), attrgetter("ready")).map(bool, nodes.rows)
        is_usable = ready & ~nodes.cordoned()
        self._usable, self._left_out = np.flatnonzero(is_usable), np.flatnonzero(~is_usable)
