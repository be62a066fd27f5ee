"""Network domains as sets of rows, over which any column can be summed in one call."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import groupby, takewhile

import numpy as np
from numpy.typing import NDArray

from pumice.api.hyper_node import HyperNode
from pumice.api.native_group import SameLabel
from pumice.api.node import Node
from pumice.api.pod_group import NetworkTopology
from pumice.cluster.columns import Vector
from pumice.cluster.hyper_nodes import HyperNodeIndex
from pumice.cluster.node_table import NodeTable


class Domain:
    """The nodes under one HyperNode. It never changes: when they do, another takes its place."""

    def __init__(self, name: str, tier: int, rows: NDArray[np.intp]) -> None:
        self.name = name  # empty for the implied top one
        self.tier = tier
        self.rows = rows  # in the order of the nodes' names

    def __repr__(self) -> str:
        return f"HyperNode {self.name} (tier {self.tier})" if self.name else "the whole cluster"

    @cached_property
    def row_set(self) -> frozenset[int]:
        return frozenset(self.rows.tolist())

    @cached_property
    def alone(self) -> Tier:
        return Tier([self])


class _Labelled(Domain):
    """The nodes that have one value of a label."""

    def __repr__(self) -> str:
        return self.name


class Tier:
    """Some domains of one tier."""

    def __init__(self, domains: Iterable[Domain]) -> None:
        self.domains = list(domains)
        self.number = self.domains[0].tier
        self.sizes = np.array([len(domain.rows) for domain in self.domains])
        self.rows = np.concatenate([domain.rows for domain in self.domains])
        self._starts = np.cumsum(self.sizes) - self.sizes

    def sum(self, column: Vector) -> Vector:
        """For each domain, the sum of its nodes' entries."""
        sums: Vector = np.add.reduceat(column.take(self.rows), self._starts, dtype=float)
        return sums


class Tree:
    """The domains at one moment, under an implied top one that holds every row and is one tier above them all.

    They are HyperNodes, or else the values of some node labels, its `levels`, of which the narrowest is tier 0.
    """

    def __init__(self, domains: list[Domain], wiring: HyperNodeIndex, size: int, levels: Sequence[str] = ()) -> None:
        specs = wiring.specs
        self.domains = sorted(domains, key=lambda domain: (domain.tier, domain.name))
        self.top = Domain(
            "", len(levels) or max((spec.tier for spec in specs.values()), default=0) + 1, np.arange(size)
        )
        self.tiers = _tiers(self.domains)
        self._named = {spec.tier_name: spec.tier for spec in sorted(specs.values(), key=lambda spec: -spec.tier)}
        self._named |= {key: tier for tier, key in enumerate(reversed(levels))}
        self._tier_above = {
            each: min((tier for name in wiring.parents(each.name) if (tier := specs[name].tier) > each.tier), default=0)
            or (each.tier + 1 if each.tier + 1 < len(levels) else math.inf)
            for each in domains
        }
        self._below: dict[Domain, list[Tier]] = {self.top: self.tiers}
        self._outermost: dict[int, list[Tier]] = {}

    def limit(self, topology: NetworkTopology | None) -> int:
        """The highest tier that pods may span; -1 if none will do."""
        if topology is None or not topology.is_hard:
            return self.top.tier
        if not self.domains:
            return -1
        if isinstance(topology, SameLabel):
            return self._named.get(topology.key, -1)
        if topology.highest_tier_name:
            return self._named.get(topology.highest_tier_name, -1)
        return self.top.tier - 1 if topology.highest_tier_allowed is None else topology.highest_tier_allowed

    def below(self, outer: Domain) -> list[Tier]:
        """The domains of lower tiers that lie wholly inside one, lowest first."""
        if outer not in self._below:
            inside = np.zeros(len(self.top.rows), bool)
            inside[outer.rows] = True
            self._below[outer] = _tiers(
                tier.domains[index]
                for tier in self.tiers
                if tier.number < outer.tier
                for index in np.flatnonzero(tier.sum(inside) == tier.sizes).tolist()
            )
        return self._below[outer]

    def holding(self, rows: Collection[int]) -> list[Domain]:
        """The domains that hold all of some rows, lowest first. The last is the top."""
        around_first = self._around.get(next(iter(rows)), ())
        return [*(each for each in around_first if each.row_set.issuperset(rows)), self.top]

    @cached_property
    def _around(self) -> dict[int, list[Domain]]:
        """By row: the domains that hold it, lowest first."""
        around: dict[int, list[Domain]] = {}
        for domain in self.domains:
            for row in domain.rows.tolist():
                around.setdefault(row, []).append(domain)
        return around

    def outermost(self, limit: int) -> list[Tier]:
        """The domains up to a tier that are not members of another such."""
        if limit not in self._outermost:
            self._outermost[limit] = _tiers(
                each for each in self.domains if each.tier <= limit < self._tier_above[each]
            )
        return self._outermost[limit]


def _tiers(domains: Iterable[Domain]) -> list[Tier]:
    return [Tier(run) for _, run in groupby(domains, lambda domain: domain.tier)]


class Network:
    """The network domains of a cluster's nodes.

    Only the domains that a change touches are worked out again, and only when they are next needed.
    """

    def __init__(self, table: NodeTable) -> None:
        self.version = 0  # advances when any HyperNode's nodes or tier change
        self._table = table
        self._wiring = HyperNodeIndex()
        self._domains: dict[str, Domain] = {}
        self._stale: set[str] = set()
        self._tree: Tree | None = None
        # For each list of labels that a gang has asked about: by node, their values; and the tree.
        self._label_values: dict[tuple[str, ...], dict[str, tuple[str, ...]]] = {}
        self._label_trees: dict[tuple[str, ...], Tree] = {}

    def set_node(self, name: str, node: Node | None) -> None:
        self._outdate(self._wiring.set_node(name, None if node is None else node.labels))
        for levels, by_node in self._label_values.items():
            was = by_node.pop(name, None)
            if node is not None and (values := _values(node, levels)):
                by_node[name] = values
            if by_node.get(name) != was:
                self._label_trees.pop(levels, None)
                self.version += 1

    def set_hyper_node(self, old: HyperNode | None, new: HyperNode | None) -> bool:
        """Returns whether that changed any domain."""
        self._outdate(names := self._wiring.set_hyper_node(old, new))
        return bool(names)

    @property
    def tree(self) -> Tree:
        if self._tree is None or len(self._tree.top.rows) != len(self._table):
            wiring, row_of = self._wiring, self._table.row_of
            for name in self._stale:
                if name in wiring.specs and (rows := [row_of[node] for node in sorted(wiring.nodes_under(name))]):
                    self._domains[name] = Domain(name, wiring.specs[name].tier, np.array(rows, np.intp))
                else:
                    self._domains.pop(name, None)
            self._stale.clear()
            self._tree = Tree(list(self._domains.values()), wiring, len(self._table))
        return self._tree

    def tree_for(self, topology: NetworkTopology | None) -> Tree:
        """The tree of HyperNodes; or for a topology by labels, one with a tier for each label."""
        if not isinstance(topology, SameLabel):
            return self.tree
        levels, table = topology.labels, self._table
        if levels not in self._label_values:
            nodes = (node for node in table.objects if node is not None)
            self._label_values[levels] = {node.name: values for node in nodes if (values := _values(node, levels))}
        if levels not in self._label_trees or len(self._label_trees[levels].top.rows) != len(table):
            rows: dict[tuple[str, ...], list[int]] = {}
            for name, values in sorted(self._label_values[levels].items()):
                for depth in range(len(values)):  # two racks of one name in different blocks are two racks
                    rows.setdefault(values[: depth + 1], []).append(table.row_of[name])
            domains: list[Domain] = [
                _Labelled(",".join(map("{}={}".format, levels, path)), len(levels) - len(path), np.array(held, np.intp))
                for path, held in rows.items()
            ]
            self._label_trees[levels] = Tree(domains, HyperNodeIndex(), len(table), levels)
        return self._label_trees[levels]

    def _outdate(self, names: set[str]) -> None:
        if names:
            self._stale |= names
            self._tree = None
            self.version += 1


def _values(node: Node, levels: Sequence[str]) -> tuple[str, ...]:
    """A node's place at each level, as far down as it has the labels."""
    return tuple([node.labels[key] for key in takewhile(node.labels.__contains__, levels)])
