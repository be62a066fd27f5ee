"""How many pods each node, and so each domain, could take: arithmetic that spares most trials."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from pumice.api.pod import Pod
from pumice.api.pod_group import NetworkTopology
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Rows, Vector
from pumice.cluster.network import Domain, Tier
from pumice.cluster.node_table import NodeTable
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import LruCache, NodeVector, RowFunction
from pumice.framework.questions import rejected, row_test
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.plugins.topology.within import WithinDomain

_MOST_SLOTS = 2**20
_MOST_VECTORS = 512
_MOST_CONFINED = 1024
_READS = (Reads.NODE_ALLOCATABLE | Reads.NODE_PODS).value


class PodSet(NamedTuple):
    """So many of these pods, to be placed together."""

    pods: list[Pod]
    least: int
    roles: Mapping[str, int] = {}  # how many of them must be of each task
    topology: NetworkTopology | None = None
    anchors: Mapping[int, int] = {}  # the rows of the pods with which they must share a domain
    is_minimum: bool = False  # they are what their gang lacks in order to start

    @staticmethod
    def of(unit: PendingUnit) -> PodSet:
        """The least that a gang's unit could place, wherever its subgroups go."""
        gang = unit.gang
        assert gang is not None
        roles = {role: lacks for role in gang.minimum.roles if (lacks := gang.lacks(role))} if unit.is_minimum else {}
        if (layout := gang.layout) is None:
            return PodSet(unit.pods, unit.size, roles, is_minimum=unit.is_minimum)
        return PodSet(unit.pods, unit.size, roles, layout.topology, dict(layout.rows.get(None, {})), unit.is_minimum)


def copies(amounts: Mapping[str, int], have: Callable[[str], Vector], size: int) -> Vector:
    """How many times the amounts go into what each node has."""
    count: Vector | None = None
    for name, amount in amounts.items():
        if amount > 0:
            column = have(name)
            times = (column // amount).astype(float) if column.dtype == object else column / amount
            count = np.minimum(times, _MOST_SLOTS if count is None else count, out=times)
    return np.full(size, _MOST_SLOTS, np.int32) if count is None else np.maximum(count, 0, out=count).astype(np.int32)


def copies_if_empty(amounts: Mapping[str, int], table: NodeTable, rows: Rows = slice(None)) -> Vector:
    return copies(amounts, lambda name: table.resource(name).allocatable[rows], len(Nodes(table, rows)))


class Capacity:
    """No count is ever too low. It is exact where resources and a node's own properties are all that matter."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._slots: LruCache[PodClass, NodeVector] = LruCache(cluster.caches, _MOST_VECTORS)
        self._confined: LruCache[tuple[PodClass, Domain], PodClass] = LruCache(cluster.caches, _MOST_CONFINED)
        self._within = WithinDomain(cluster)

    def confine(self, pod_class: PodClass, domain: Domain) -> PodClass:
        """The same pod class, confined to the nodes of a domain."""
        if not domain.name:
            return pod_class
        key = pod_class, domain
        return self._confined.get(key) or self._confined.put(key, self._within.confine(pod_class, domain))

    def slots(self, pod_class: PodClass) -> Vector:
        """How many such pods each node could take. Read-only."""

        def compute(nodes: Nodes) -> Vector:
            count = (
                self.by_resources(dict(pod_class.amounts), nodes.rows)
                * pod_class.framework.static_fit(pod_class)[nodes.rows]
            )
            if (unfit := rejected(pod_class.local, nodes)) is not None:
                count[unfit] = 0
            return count

        def compile_row() -> RowFunction | None:
            if (passes := row_test(pod_class.local)) is None or pod_class.refusal:
                return None
            gate, resource = pod_class.framework.gate(pod_class.steady), self._cluster.nodes.resource
            wanted = [(resource(name).free_at, amount) for name, amount in pod_class.amounts if amount > 0]

            def of_row(row: int) -> int:
                if gate.current().item(row) or not passes(row):
                    return 0
                return int(min([_MOST_SLOTS, *[free[row] // amount for free, amount in wanted]]))

            return of_row

        vector = self._slots.get(pod_class) or self._slots.put(
            pod_class, NodeVector(self._cluster, pod_class.reads | _READS, compute, compile_row)
        )
        return vector.current()

    def by_resources(self, amounts: Mapping[str, int], rows: Rows) -> Vector:
        table = self._cluster.nodes
        return copies(amounts, lambda name: table.resource(name).free[rows], len(Nodes(table, rows)))

    def capacity(
        self, classes: Counter[PodClass], slots: Mapping[PodClass, Vector] | None = None
    ) -> Callable[[Tier], Vector]:
        """For pods of these classes, as things stand: the most of them that each domain of a tier could take.

        Unless `slots` are given, reservations are left out of account.
        """
        if slots is None:  # a trial would write to the cache's own
            slots = {pod_class: self.slots(pod_class).copy() for pod_class in classes}
        if len(slots) == 1:
            [only] = slots.values()
            return lambda tier: tier.sum(only)
        # Classes compete for the same room, so no node takes more pods than it would of the least that any asks.
        asks = [dict(pod_class.amounts) for pod_class in classes]
        least = {name: min(ask.get(name, 0) for ask in asks) for name in asks[0]}
        together = np.minimum(self.by_resources(least, slice(None)), reduce(np.add, slots.values()))

        def of_tier(tier: Tier) -> Vector:
            apart = [np.minimum(tier.sum(slots[pod_class]), count) for pod_class, count in classes.items()]
            most: Vector = np.minimum(tier.sum(together), np.add.reduce(apart))
            return most

        return of_tier

    def fill(self, tier: Tier, weights: Mapping[str, int], more: Mapping[str, int]) -> Vector:
        """How full each domain would be with so much more: a weighted sum over the resources."""
        total = np.zeros(len(tier.domains))
        for name, weight in weights.items():
            if name in more:
                column = self._cluster.nodes.resource(name)
                whole = np.maximum(tier.sum(column.allocatable), 1)
                total += weight * (1 - (tier.sum(column.free) - more[name]) / whole)
        return total
