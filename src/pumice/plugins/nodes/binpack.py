"""Volcano's binpack: prefers the nodes that would be fullest in the resources that the pod asks for."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import ResourceColumn, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, Scorer

_SLACK = 1e-9  # so that a mean of exactly 29 in 100, which float64 makes 28.999..., is not rounded down


class Binpack(Scorer[Amounts]):
    """Its argument is the resources that count, each with a weight above 0."""

    name = "binpack"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: tuple[tuple[str, int], ...] | None = None) -> None:
        super().__init__(cluster)
        self._weights = {"cpu": 1, "memory": 1} if args is None else dict(args)

    def ask(self, pod: Pod) -> Amounts | None:
        return tuple([each for each in pod.spec.requests.amounts if each[0] in self._weights]) or None

    def score(self, ask: Amounts, nodes: Nodes) -> Vector:
        rows = nodes.rows
        total = np.full(len(nodes), _SLACK)
        for column, amount, points in self._terms(ask):
            allocatable = column.allocatable[rows]
            fill = np.minimum(allocatable - column.free[rows] + amount, allocatable) / column.divisor[rows]
            total += fill.astype(float, copy=False) * points
        np.floor(total, out=total)
        return total

    def row_score(self, ask: Amounts) -> Callable[[int], float]:
        terms = [(column.allocatable_at, column.free_at, amount, points) for column, amount, points in self._terms(ask)]

        def score(row: int) -> float:
            total = _SLACK
            for allocatable_at, free_at, amount, points in terms:
                if allocatable := allocatable_at[row]:
                    total += min(allocatable - free_at[row] + amount, allocatable) / allocatable * points
            return int(total)

        return score

    def _terms(self, ask: Amounts) -> list[tuple[ResourceColumn, int, float]]:
        """Each resource, with the points that it gives when it is full."""
        table, weights = self.cluster.nodes, self._weights
        whole = sum(weights[name] for name, _ in ask)
        return [(table.resource(name), amount, MAX_SCORE * weights[name] / whole) for name, amount in ask]
