"""How much the cluster has. Nodes that are cordoned or not ready are left out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter

import numpy as np

from pumice.api.node_flavor import split_flavor
from pumice.cluster.changes import NEVER
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.flavors import Flavors
from pumice.cluster.node_table import NodeTable
from pumice.cluster.nodes import Nodes
from pumice.cluster.useful_nodes import UsefulNodes


class Totals:
    """The sums of each resource over the schedulable nodes, cached until a node changes."""

    def __init__(self, table: NodeTable, useful_nodes: UsefulNodes, flavors: Flavors) -> None:
        self.on_cards: Callable[[str, Vector], int] = lambda *_: 0  # of a resource that no node lists, in these rows
        self.before_summing: Callable[[str], None] = lambda _: None  # for a resource that is counted only on demand
        self._table, self._flavors = table, flavors
        self._position = NEVER
        self._allocatable: dict[str, int] = {}
        self._useful_nodes = useful_nodes
        self._useless_rows: list[int] = []
        self._booked_rows: list[int] = []
        self._unbooked: dict[str, int] = {}
        self._shared: dict[str, int] = {}  # without those rows

    def allocatable(self, resource: str) -> int:
        self._catch_up()
        total = self._allocatable.get(resource)
        if total is None:
            self.before_summing(split_flavor(resource)[0])
            total = self._allocatable[resource] = self._sum(resource, self._usable)
        return total

    def unbooked(self, resource: str) -> int:
        total = self.allocatable(resource)
        if self._booked_rows and resource not in self._unbooked:
            self._unbooked[resource] = self._sum(resource, np.setdiff1d(self._usable, self._booked_rows))
        return self._unbooked.get(resource, total)

    def shared(self, resource: str) -> int:
        """What queues divide among them: the part of `allocatable` on unbooked nodes that are of use to their pods."""
        total, useless = self.allocatable(resource), self._useful_nodes.useless_rows()
        if not useless and not self._booked_rows:
            return total
        if useless is not self._useless_rows:
            self._useless_rows, self._shared = useless, {}
        if resource not in self._shared:
            self._shared[resource] = self._sum(resource, np.setdiff1d(self._usable, useless + self._booked_rows))
        return self._shared[resource]

    def set_booked(self, rows: Iterable[int]) -> None:
        self._booked_rows, self._unbooked, self._shared = list(rows), {}, {}

    def schedulable(self) -> Mask:
        self._catch_up()
        return self._is_usable

    def sweep(self) -> None:
        self._allocatable.clear()
        self._unbooked.clear()
        self._shared.clear()

    def free(self, resource: str) -> int:
        if not self.allocatable(resource):
            return 0
        return int(np.maximum(self._table.resource(resource).free[self._usable], 0).sum())

    def stranded(self, resource: str) -> int:
        """What pods hold on the nodes that are left out."""
        if not self.allocatable(resource) or not len(self._left_out):
            return 0
        resource, rows = self._without_flavor(resource, self._left_out)
        if not self._table.provides(resource):
            return 0
        column = self._table.resource(resource)
        return int((column.allocatable[rows] - column.free[rows]).sum())

    def _without_flavor(self, name: str, rows: Vector) -> tuple[str, Vector]:
        """The plain resource, and those of the rows that count."""
        resource, flavor = split_flavor(name)
        return resource, rows[self._flavors.column.map(lambda each: flavor in (each or ()), rows)] if flavor else rows

    def _sum(self, resource: str, rows: Vector) -> int:
        resource, rows = self._without_flavor(resource, rows)
        if self._table.provides(resource):
            return int(self._table.resource(resource).allocatable[rows].sum())
        return self.on_cards(resource, rows)

    def _catch_up(self) -> None:
        table = self._table
        if self._position == table.log.end and len(self._is_usable) == len(table):
            return
        self._position, self._allocatable, self._unbooked, self._shared = table.log.end, {}, {}, {}
        nodes = Nodes(table)
        ready = table.coded(("ready",), attrgetter("ready")).map(bool, nodes.rows)
        self._is_usable: Mask = ready & ~nodes.cordoned()
        self._usable, self._left_out = np.flatnonzero(self._is_usable), np.flatnonzero(~self._is_usable)
