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
    """What the domains have and use, by resource and domain, one tier after another.

    Each tier ends with an entry for the nodes that are in none of its domains. That counts as full, since a pod on such
    a node breaks no domain up.
    """

    def __init__(self, cluster: Cluster, tiers: list[Tier], resources: list[str], fading: float) -> None:
        super().__init__(cluster.placements)
        sizes = [len(tier.domains) + 1 for tier in tiers]
        self._outside = np.cumsum(sizes) - 1
        self.domains_of = np.repeat(self._outside[:, None], len(cluster.nodes), axis=1)  # by tier and row
        for index, tier in enumerate(tiers):
            self.domains_of[index, tier.rows] += np.repeat(np.arange(-len(tier.domains), 0), tier.sizes)
        shares = np.array([fading ** min(tier.number - tiers[0].number, 64) for tier in tiers])
        self.points = np.repeat(MAX_SCORE * shares / shares.sum(), sizes)  # for a full domain
        self._index = {name: index for index, name in enumerate(resources)}
        columns = [cluster.nodes.resource(name) for name in resources]
        allocatable = np.array([self._sum(column.allocatable) for column in columns])
        self.divisor = np.maximum(allocatable, 1)
        self.used = allocatable - np.array([self._sum(column.free) for column in columns])
        self.used[:, self._outside] = np.inf
        self._position = cluster.placements.log.end

    def clear(self) -> None:
        self.used[:] = 0
        self.used[:, self._outside] = np.inf

    def count(self, placement: Placement, sign: int) -> None:
        used, domains = self.used.data, self.domains_of[:, placement.row].tolist()
        for name, amount in placement.pod.spec.requests.charge:
            if (index := self._index.get(name)) is not None:
                for domain in domains:
                    used[index, domain] += sign * amount

    def _sum(self, column: Vector) -> Vector:
        amounts = np.tile(column.astype(float, copy=False), len(self.domains_of))
        return np.bincount(self.domains_of.ravel(), amounts, len(self.points))


class DomainPacking(RelativeScorer[Amounts]):
    """The score that prefers the fullest network domains."""

    name = "network-topology-aware"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_LABELS | Reads.ALL_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: Packing) -> None:
        super().__init__(cluster)
        self._weights = dict(args.weights)
        self._fading = args.fading
        self._usage: _Usage | None = None
        self._as_of: tuple[Tree, int] | None = None

    def ask(self, pod: Pod) -> Amounts | None:
        gang = self.cluster.gang_of(pod)
        if not self.cluster.network.version or (gang and gang.layout and gang.layout.topology is not None):
            return None
        return tuple([each for each in pod.spec.requests.amounts if each[0] in self._weights]) or None

    def is_flat(self, ask: Amounts) -> bool:
        return not self.cluster.network.tree.tiers

    def score(self, ask: Amounts, feasible: Nodes) -> Vector:
        tree, usage = self.cluster.network.tree, self._usage
        if not tree.tiers:
            return np.zeros(len(feasible))
        if usage is None or self._as_of != (tree, self.cluster.nodes.log.end):
            self._as_of = tree, self.cluster.nodes.log.end
            usage = self._usage = _Usage(self.cluster, tree.tiers, list(self._weights), self._fading)
        usage.catch_up()
        asked, whole = dict(ask), sum([self._weights[name] for name, _ in ask])
        fill = usage.used + np.array([[asked.get(name, 0)] for name in self._weights], float)
        fill /= usage.divisor
        shares = [weight / whole * (name in asked) for name, weight in self._weights.items()]
        points = np.dot(shares, np.minimum(fill, 1, out=fill)) * usage.points
        total: Vector = points.take(usage.domains_of.take(feasible.row_numbers(), axis=1)).sum(axis=0) + ROUNDING_SLACK
        return np.floor(total, out=total)
