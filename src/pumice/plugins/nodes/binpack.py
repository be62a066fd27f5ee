"""Volcano's binpack: prefers the nodes that would be fullest in the resources that the pod asks for."""

from __future__ import annotations

from collections.abc import Callable

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, Scorer
from pumice.plugins.nodes.strategy import StrategyFit, Term


class Binpack(Scorer[Amounts]):
    """The score for the fullest node. Its argument is the resources that count, each with a weight above 0."""

    name = "binpack"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: tuple[tuple[str, int], ...] | None = None) -> None:
        super().__init__(cluster)
        self._weights = {"cpu": 1, "memory": 1} if args is None else dict(args)
        self._fit = StrategyFit(cluster, ())

    def ask(self, pod: Pod) -> Amounts | None:
        return tuple([each for each in pod.spec.requests.amounts if each[0] in self._weights]) or None

    def score(self, ask: Amounts, nodes: Nodes) -> Vector:
        return self._fit.score(self._terms(ask), nodes)

    def row_score(self, ask: Amounts) -> Callable[[int], float]:
        return self._fit.row_score(self._terms(ask))

    def _terms(self, ask: Amounts) -> tuple[Term, ...]:
        whole = sum(self._weights[name] for name, _ in ask)
        return tuple([Term(name, amount, True, MAX_SCORE * self._weights[name] / whole) for name, amount in ask])
