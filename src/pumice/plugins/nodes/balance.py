"""NodeResourcesBalancedAllocation: prefers nodes on which the resources would be equally full.

kube-scheduler works this out in float64 and then truncates, so the order of the operations here is part of the answer.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, ResourceColumn, Rows, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, Scorer
from pumice.plugins.nodes.allocation import ALWAYS_SCORED

_TWO, _FIFTY = np.array(2.0), np.array(MAX_SCORE / 2)


class BalancedAllocation(Scorer[Amounts]):
    """The score for equally full resources. Its argument is the names of those to balance."""

    name = "NodeResourcesBalancedAllocation"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: tuple[str, ...] | None = None) -> None:
        super().__init__(cluster)
        self._resources = args or ("cpu", "memory")
        self._columns = [(name, cluster.nodes.resource(name), name in ALWAYS_SCORED) for name in self._resources]

    def ask(self, pod: Pod) -> Amounts | None:
        amounts = pod.spec.requests.amounts
        for name, _ in amounts:
            if name in self._resources:
                return amounts
        return None

    def score(self, ask: Amounts, nodes: Nodes) -> Vector:
        terms = self._terms(ask)
        fractions = [_fraction_used(column, amount, nodes.rows) for column, amount in terms]
        if len(terms) != 2 or not terms[0][0].providers == terms[1][0].providers == nodes.table.count:
            deviation = _deviations(fractions, [column.allocatable[nodes.rows] > 0 for column, _ in terms])
            return np.asarray((1 - deviation) * MAX_SCORE, np.int32)
        # (1 - gap / 2) * 100, in place and with a pass less. Halving is exact, so no rounding moves.
        gap = fractions[0]
        gap -= fractions[1]
        np.abs(gap, gap)
        np.subtract(_TWO, gap, gap)
        gap *= _FIFTY
        return gap.astype(np.int32)

    def row_score(self, ask: Amounts) -> Callable[[int], float]:
        terms = [(column.allocatable_at, column.free_at, amount) for column, amount in self._terms(ask)]

        def score(row: int) -> float:
            fractions = []
            for allocatable_at, free_at, amount in terms:
                if allocatable := allocatable_at[row]:
                    fraction = (allocatable - free_at[row] + amount) / allocatable
                    fractions.append(fraction if fraction < 1 else 1.0)
            deviation = abs(fractions[0] - fractions[1]) / 2 if len(fractions) == 2 else _deviation(fractions)
            return int((1 - deviation) * MAX_SCORE)

        return score

    def weighs_only_cpu_and_memory(self, ask: Amounts) -> bool:
        if self._resources == ("cpu", "memory"):
            return True
        asked = dict(ask)
        return [name for name, _, always in self._columns if always or name in asked] == ["cpu", "memory"]

    def _terms(self, ask: Amounts) -> list[tuple[ResourceColumn, int]]:
        amounts = dict(ask)
        return [(column, amounts.get(name, 0)) for name, column, always in self._columns if always or name in amounts]


def _fraction_used(column: ResourceColumn, amount: int, rows: Rows) -> Vector:
    whole = column.divisor[rows]
    used = whole - column.free[rows]
    used += amount
    np.minimum(used, whole, out=used)
    used /= whole
    return np.asarray(used, float)


def _deviation(fractions: list[float]) -> float:
    # Not sum(), which from Python 3.12 on is more exact than Go's loop.
    total = squares = 0.0
    for fraction in fractions:
        total += fraction
    for fraction in fractions:
        distance = fraction - total / len(fractions)
        squares += distance * distance
    return math.sqrt(squares / len(fractions)) if fractions else 0.0


def _deviations(fractions: list[Vector], provided: list[Mask]) -> Vector:
    """The same for many nodes, each by the resources that it has."""
    present = np.array(provided)
    shares = np.array(fractions) * present
    count = np.maximum(present.sum(axis=0), 1)
    distances = (shares - shares.sum(axis=0) / count) * present
    of_many = np.sqrt((distances * distances).sum(axis=0) / count)
    of_two = (shares.max(axis=0) - np.where(present, shares, 1).min(axis=0)) / 2
    deviations: Vector = np.where(count == 2, of_two, of_many)
    return deviations
