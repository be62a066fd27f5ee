"""Topology domains, and counts over them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pumice.api.constraints import RequiredNodes, Tolerations
from pumice.cluster.columns import Vector
from pumice.cluster.node_table import NodeTable
from pumice.cluster.nodes import Nodes


class Topology(NamedTuple):
    """A way to divide nodes into domains, and which nodes' pods count."""

    key: str | None  # a label; None makes each node a domain
    needed_keys: tuple[str, ...] = ()
    required_nodes: RequiredNodes | None = None
    tolerations: Tolerations | None = None  # if given, nodes with other taints do not count
    absent_is_empty: bool = False  # a node without the label counts towards the domain ""


class Domains:
    """Each node's domain as a code. Code 0 is for nodes that are in none."""

    def __init__(self, table: NodeTable, topology: Topology) -> None:
        nodes = Nodes(table)
        if topology.key is None:
            self.of_node: Vector = np.arange(1, len(table) + 1)
            self.size = len(table) + 1
        else:
            column = table.label(topology.key)
            self.of_node, self.size = column.codes, len(column.values)
        self.grouping = self.of_node  # differs only by `absent_is_empty`
        if topology.key is not None and topology.absent_is_empty and "" in column.code_of:
            self.grouping = np.where(self.of_node == 0, column.code_of[""], self.of_node)
        counted = table.present.copy()
        for key in topology.needed_keys:
            counted &= nodes.has_label(key)
        if topology.required_nodes is not None:
            counted &= nodes.satisfying(topology.required_nodes)
        if topology.tolerations is not None:
            counted &= ~nodes.repelling(topology.tolerations)
        self.counted_in: Vector = self.grouping * counted  # where the pods of each node are counted
        self.eligible: Vector = np.flatnonzero(np.bincount(self.counted_in)[1:]) + 1


class Tally:
    """A number for each domain. That of code 0 stays 0."""

    __slots__ = ("_counted_in", "_counts_at", "counts", "domains", "total")

    def __init__(self, domains: Domains) -> None:
        self.domains = domains
        self.counts: Vector = np.zeros(domains.size, np.int32)
        self.total = 0
        self._counted_in = domains.counted_in.data
        self._counts_at = self.counts.data

    def add(self, row: int, amount: int) -> None:
        if code := self._counted_in[row]:
            self._counts_at[code] += amount
            self.total += amount

    def at(self, nodes: Nodes) -> Vector:
        """The number of each node's domain."""
        return self.counts.take(self.domains.of_node[nodes.rows])
