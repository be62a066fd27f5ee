"""NodeResourcesFit, as a filter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.requests import is_extended
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Filter, Scorer, Shortcut
from pumice.plugins.nodes.fast_default import default_ranking

_ONE = np.array(1.0)  # numpy would convert a Python number anew in every call


@dataclass(frozen=True)
class IgnoredResources:
    """Extended resources that something other than the scheduler accounts for."""

    names: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()  # the part of a name before its slash

    def __contains__(self, resource: str) -> bool:
        return is_extended(resource) and (resource in self.names or resource.partition("/")[0] in self.groups)


class ResourceFit(Filter[Amounts]):
    """The filter for a pod's requests."""

    name = "NodeResourcesFit"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: IgnoredResources | None = None) -> None:
        super().__init__(cluster)
        self._ignored = args if args != IgnoredResources() else None

    def ask(self, pod: Pod) -> Amounts:
        amounts, ignored = pod.spec.requests.amounts, self._ignored
        return amounts if ignored is None else tuple(each for each in amounts if each[0] not in ignored)

    def reject(self, ask: Amounts, nodes: Nodes) -> dict[str, Mask]:
        table, rows = nodes.table, nodes.rows
        short: dict[str, Mask] = {"Too many pods": table.resource("pods").free[rows] < _ONE}
        for name, amount in self._advertised(ask):
            short[f"Insufficient {name}"] = table.resource(name).free[rows] < amount
        return short

    def amounts(self, ask: Amounts) -> Amounts:
        return (*self._advertised(ask), ("pods", 1))

    def shortcut(self, ask: Amounts, scorings: Sequence[tuple[Scorer[Any], Any, int]]) -> Shortcut | None:
        return default_ranking(self.cluster.nodes, ask, scorings) if self._advertised(ask) is ask else None

    def row_test(self, ask: Amounts) -> Callable[[int], bool]:
        wanted = [(self.cluster.nodes.resource(name).free_at, amount) for name, amount in self.amounts(ask)]

        def fits(row: int) -> bool:
            for free, amount in wanted:  # noqa: SIM110 (a generator would double the cost of the hottest check)
                if free[row] < amount:
                    return False
            return True

        return fits

    def _advertised(self, ask: Amounts) -> Amounts:
        parameters = self.cluster.parameters
        for name, _ in ask:
            if name in parameters:
                return tuple(each for each in ask if each[0] not in parameters)
        return ask
