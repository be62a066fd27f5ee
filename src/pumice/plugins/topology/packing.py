"""Packs pods that have no topology of their own into the fullest domains, which keeps others whole for gangs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import Placement
from pumice.cluster.network import Tier, Tree
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import PlacementIndex
from pumice.framework.plugin import MAX_SCORE, RelativeScorer
from pumice.plugins.normalizing import ROUNDING_SLACK


@dataclass(frozen=True)
class Packing:
    """The arguments of `DomainPacking`."""

    weights: tuple[tuple[str, int], ...]  # of the resources that count
    fading: float  # what a tier counts for, against the one below


class _Usage(PlacementIndex):
    """What the domains of one tier have and use. The last entry stands for the nodes that are in none of them."""

    def __init__(self, cluster: Cluster, tier: Tier, resources: list[str]) -> None:
        super().__init__(cluster.placements)
        self.domain_of = np.full(len(cluster.nodes), len(tier.domains))
        self.domain_of[tier.rows] = np.repeat(np.arange(len(tier.domains)), tier.sizes)
        self._table = cluster.nodes
        self._size = len(tier.domains) + 1
        self.allocatable = {name: self._sum(self._table.resource(name).allocatable) for name in resources}
        self.used = {
            name: self.allocatable[name] - self._sum(self._table.resource(name).free) for name in self.allocatable
        }
        self._position = cluster.placements.log.end

    def clear(self) -> None:
        self.used = {name: np.zeros(self._size) for name in self.used}

    def count(self, placement: Placement, sign: int) -> None:
        for name, amount in placement.pod.spec.requests.charge:
            if name in self.used:
                self.used[name][self.domain_of[placement.row]] += sign * amount

    def _sum(self, column: Vector) -> Vector:
        return np.bincount(self.domain_of, column.astype(float, copy=False), self._size)


class DomainPacking(RelativeScorer[Amounts]):
    """The score that prefers the fullest network domains."""

    name = "network-topology-aware"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_LABELS | Reads.ALL_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: Packing) -> None:
        super().__init__(cluster)
        self._weights = dict(args.weights)
        self._fading = args.fading
        self._usage: list[_Usage] = []
        self._as_of: tuple[Tree, int] | None = None

    def ask(self, pod: Pod) -> Amounts | None:
        gang = self.cluster.gang_of(pod)
        if not self.cluster.network.version or (gang and gang.layout and gang.layout.topology is not None):
            return None
        return tuple([each for each in pod.spec.requests.amounts if each[0] in self._weights]) or None

    def is_flat(self, ask: Amounts) -> bool:
        return not self.cluster.network.tree.tiers

    def score(self, ask: Amounts, feasible: Nodes) -> Vector:
        tree = self.cluster.network.tree
        if self._as_of != (tree, self.cluster.nodes.log.end):
            self._as_of = tree, self.cluster.nodes.log.end
            self._usage = [_Usage(self.cluster, tier, list(self._weights)) for tier in tree.tiers]
        shares = [self._fading ** min(tier.number - tree.tiers[0].number, 64) for tier in tree.tiers]
        total, whole = np.full(len(feasible), ROUNDING_SLACK), sum(self._weights[name] for name, _ in ask)
        for usage, share in zip(self._usage, shares, strict=True):
            usage.catch_up()
            fill: Vector = np.add.reduce(
                [
                    np.minimum((usage.used[name] + amount) / np.maximum(usage.allocatable[name], 1), 1)
                    * (self._weights[name] / whole)
                    for name, amount in ask
                ]
            )
            fill[-1] = 1  # a pod on a node that is in no domain breaks none up
            total += (fill * (MAX_SCORE * share / sum(shares))).take(usage.domain_of[feasible.rows])
        np.floor(total, out=total)
        return total
