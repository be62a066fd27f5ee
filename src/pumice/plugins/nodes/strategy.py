"""Volcano's resource-strategy-fit: packs some resources, spreads others, and keeps scarce ones usable."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from pumice.api.memos import memoized
from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, Filter, Scorer
from pumice.plugins.normalizing import ROUNDING_SLACK

MOST, LEAST = "MostAllocated", "LeastAllocated"

_TYPE, _WEIGHTS = "volcano.sh/resource-strategy-scoring-type", "volcano.sh/resource-strategy-weight"


class Strategy(NamedTuple):
    """Whether one resource is packed or spread, and its weight."""

    packs: bool
    weight: int


class Term(NamedTuple):
    """One resource's part in a pod's score."""

    resource: str
    amount: int
    packs: bool
    points: float


class StrategyFit(Scorer[tuple[Term, ...]]):
    """The score that packs or spreads each resource. In its argument, a name that ends in `*` is a prefix."""

    name = "resource-strategy-fit"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: tuple[tuple[str, Strategy], ...]) -> None:
        super().__init__(cluster)
        self._strategies = dict(args)

    def ask(self, pod: Pod) -> tuple[Term, ...] | None:
        strategies = _own_strategies(pod.annotations.get(_TYPE), pod.annotations.get(_WEIGHTS)) or self._strategies
        chosen = [
            (name, amount, strategy)
            for name, amount in pod.spec.requests.amounts
            if (strategy := _strategy_for(name, strategies)) and strategy.weight
        ]
        whole = sum(strategy.weight for _, _, strategy in chosen)
        terms = [Term(name, amount, each.packs, MAX_SCORE * each.weight / whole) for name, amount, each in chosen]
        return tuple(terms) or None

    def score(self, ask: tuple[Term, ...], nodes: Nodes) -> Vector:
        rows, total = nodes.rows, np.full(len(nodes), ROUNDING_SLACK)
        for resource, amount, packs, points in ask:
            column = nodes.table.resource(resource)
            left = np.maximum(column.free[rows] - amount, 0)
            part = (column.allocatable[rows] - left if packs else left) / column.divisor[rows]
            total += part.astype(float, copy=False) * points
        np.floor(total, out=total)
        return total

    def row_score(self, ask: tuple[Term, ...]) -> Callable[[int], float]:
        terms = [(self.cluster.nodes.resource(term.resource), *term[1:]) for term in ask]

        def score(row: int) -> float:
            total = ROUNDING_SLACK
            for column, amount, packs, points in terms:
                if allocatable := column.allocatable_at[row]:
                    left = max(column.free_at[row] - amount, 0)
                    total += (allocatable - left if packs else left) / allocatable * points
            return int(total)

        return score


class ScarceAvoidance(Scorer[bool]):
    """Prefers the nodes that lack scarce resources. Its argument is those, each with a weight above 0."""

    name = "sra"
    reads = Reads.NODE_ALLOCATABLE
    by_template = True

    def __init__(self, cluster: Cluster, args: tuple[tuple[str, int], ...]) -> None:
        super().__init__(cluster)
        self._weights = args
        self._whole = sum(weight for _, weight in args)

    def ask(self, pod: Pod) -> bool:
        return True

    def score(self, ask: bool, nodes: Nodes) -> Vector:
        lacking = np.zeros(len(nodes), np.int64)
        for name, weight in self._weights:
            lacking += weight * (nodes.table.resource(name).allocatable[nodes.rows] == 0)
        return lacking * MAX_SCORE // self._whole

    def row_score(self, ask: bool) -> Callable[[int], float]:
        columns = [(self.cluster.nodes.resource(name).allocatable_at, weight) for name, weight in self._weights]
        return lambda row: sum(weight for has, weight in columns if not has[row]) * MAX_SCORE // self._whole


class Reserve(NamedTuple):
    """What stays free for each idle unit of a resource."""

    resource: str
    millicores: float
    memory_bytes: float


class Proportional(Filter[tuple[int, int]]):
    """Keeps pods that ask for none of the scarce resources from taking the cpu and memory that idle ones need."""

    name = "proportional"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: tuple[Reserve, ...]) -> None:
        super().__init__(cluster)
        self._reserves = args
        self._scarce = frozenset(each.resource for each in args)

    def ask(self, pod: Pod) -> tuple[int, int] | None:
        amounts = dict(pod.spec.requests.amounts)
        return (amounts.get("cpu", 0), amounts.get("memory", 0)) if self._scarce.isdisjoint(amounts) else None

    def reject(self, ask: tuple[int, int], nodes: Nodes) -> dict[str, Mask]:
        def free(resource: str) -> Vector:
            return nodes.table.resource(resource).free[nodes.rows]

        cpu, memory, reasons = free("cpu") - ask[0], free("memory") - ask[1], {}
        for resource, millicores, memory_bytes in self._reserves:
            idle = free(resource)
            short = (cpu < idle * millicores) | (memory < idle * memory_bytes)
            reasons[f"node(s) keep their cpu and memory for idle {resource}"] = short & (idle > 0)
        return reasons

    def is_wide(self, ask: tuple[int, int]) -> bool:
        return True  # a pod that takes an idle unit can turn a rejection into a fit, which no local filter may allow

    def concerns(self, ask: tuple[int, int], pod: Pod) -> bool:
        return self.ask(pod) is None


def _strategy_for(resource: str, strategies: Mapping[str, Strategy]) -> Strategy | None:
    if resource in strategies:
        return strategies[resource]
    patterns = [name for name in strategies if name.endswith("*") and resource.startswith(name[:-1])]
    return strategies[max(patterns, key=len)] if patterns else None


@memoized(256)
def _own_strategies(scoring: str | None, weights: str | None) -> Mapping[str, Strategy]:
    """A pod's, which count only if both annotations can be read."""
    if scoring not in (MOST, LEAST) or weights is None:
        return {}
    try:
        by_name = msgspec.json.decode(weights, type=dict[str, Annotated[int, msgspec.Meta(ge=0, le=2**31)]])
    except msgspec.DecodeError:
        return {}
    return {name: Strategy(scoring == MOST, weight) for name, weight in by_name.items()}
