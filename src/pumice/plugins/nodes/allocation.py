"""NodeResourcesFit, as a score: how full a node would be with the pod on it.

kube-scheduler works in integers, and each of its divisions rounds down. So does each one here.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import ResourceColumn, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, Scorer

_ONE = np.array(1, np.int32)
_HUNDRED = np.array(MAX_SCORE, float)  # numpy would convert a Python number anew in every call


@dataclass(frozen=True)
class Strategy:
    """The `scoringStrategy` of NodeResourcesFit."""

    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    weights: tuple[tuple[str, int], ...] = (("cpu", 1), ("memory", 1))
    shape: tuple[tuple[int, int], ...] = ()  # for the ratio: points of percent used, rising, and a score of 0 to 10


ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")
"""A pod is scored by any other resource, such as GPUs, only if it asks for some."""


class ResourceAllocation(Scorer[Amounts]):
    """The score for how full a node would be."""

    name = "NodeResourcesFit"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: Strategy | None = None) -> None:
        super().__init__(cluster)
        strategy = args or Strategy()
        self._columns = [
            (name, cluster.nodes.resource(name), weight, name in ALWAYS_SCORED) for name, weight in strategy.weights
        ]
        self.is_default = strategy == Strategy()
        self._by_room_left = strategy.type == "LeastAllocated"
        self._curve = _curve(strategy.shape) if strategy.type == "RequestedToCapacityRatio" else None

    def ask(self, pod: Pod) -> Amounts:
        return pod.spec.requests.scored

    def score(self, ask: Amounts, nodes: Nodes) -> Vector:
        # Each pass over the nodes counts when no two pods are alike, so the work is done in place.
        rows, node_count = nodes.rows, nodes.table.count
        total: Vector | None = None
        weights: Vector | int = 0
        for column, padding, amount, weight in self._terms(ask):
            whole = column.divisor[rows]
            left = column.free[rows] - amount
            if padding is not None:
                left += padding.free[rows].astype(np.int64).astype(left.dtype) if column.is_wide else padding.free[rows]
            np.maximum(left, column.zeros[: len(left)], out=left)
            score = _percent(left if self._by_room_left else column.allocatable[rows] - left, whole)
            counted = None if column.providers == node_count else column.allocatable[rows] > 0
            if self._curve is not None:
                score = np.take(self._curve, score, mode="clip")
                counted = (score > 0) & (column.allocatable[rows] > 0)
                score *= counted
            if weight != 1:
                score *= weight
            total = score if total is None else np.add(total, score, score)
            weights = weights + (weight if counted is None else counted * weight)
        if total is None:
            return np.zeros(len(nodes), np.int32)
        divisor = weights if isinstance(weights, int) else np.maximum(weights, 1)
        if self._curve is None and isinstance(weights, int) and weights == 2:  # the default, and a shift is cheaper
            total >>= _ONE
            return total
        return total // divisor if self._curve is None else (2 * total + divisor) // (2 * divisor)

    def row_score(self, ask: Amounts) -> Callable[[int], float]:
        terms = [
            (column.allocatable_at, column.free_at, padding, amount, weight)
            for column, padding, amount, weight in self._terms(ask)
        ]
        by_room_left, curve = self._by_room_left, self._curve

        def score(row: int) -> float:
            total, weights = 0.0, 0
            for allocatable_at, free_at, padding, amount, weight in terms:
                if allocatable := allocatable_at[row]:
                    left = free_at[row] - amount
                    if padding is not None:
                        left += int(padding.free_at[row])
                    if left < 0:
                        left = 0
                    percent = (left if by_room_left else allocatable - left) * MAX_SCORE // allocatable
                    if curve is None or (percent := curve[int(percent)]):
                        total += percent * weight
                        weights += weight
            if not weights:
                return 0
            return total // weights if curve is None else (total / weights + 0.5) // 1

        return score

    def _terms(self, ask: Amounts) -> list[tuple[ResourceColumn, ResourceColumn | None, int, int]]:
        amounts, padding = dict(ask), self.cluster.nodes.padding
        return [
            (column, padding(name), amounts.get(name, 0), weight)
            for name, column, weight, always in self._columns
            if always or name in amounts
        ]


def _percent(part: Vector, whole: Vector) -> Vector:
    """Rounded down. It may write over `part`."""
    if part.dtype.hasobject:
        return np.asarray(part * MAX_SCORE // whole, np.int32)
    part *= _HUNDRED
    part /= whole
    return part.astype(np.int32)


def _curve(shape: tuple[tuple[int, int], ...]) -> list[int]:
    """The score for each whole percent used."""
    points = [(percent, score * MAX_SCORE // 10) for percent, score in shape]
    curve = [points[0][1]] * (points[0][0] + 1)
    for (start, low), (end, high) in pairwise(points):
        # int() rounds towards zero on a falling slope, as Go's division does.
        curve += [low + int((high - low) * step / (end - start)) for step in range(1, end - start + 1)]
    return curve + [points[-1][1]] * (MAX_SCORE + 1 - len(curve))
