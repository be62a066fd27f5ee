"""TaintToleration."""

from __future__ import annotations

from typing import Any

import numpy as np

from pumice.api.constraints import Tolerations
from pumice.api.node import Taint
from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, Filter, RelativeScorer
from pumice.plugins.normalizing import against_highest


class TaintFilter(Filter[Tolerations]):
    """The filter for taints that a pod does not tolerate."""

    name = "TaintToleration"
    reads = Reads.NODE_TAINTS
    by_template = True

    def ask(self, pod: Pod) -> Tolerations:
        return pod.spec.tolerations

    def reject(self, ask: Tolerations, nodes: Nodes) -> dict[str, Mask]:
        return {"node(s) had untolerated taint(s)": nodes.repelling(ask)}


class TaintScore(RelativeScorer[Tolerations]):
    """Prefers the nodes with the fewest `PreferNoSchedule` taints that the pod does not tolerate."""

    name = "TaintToleration"
    reads = Reads.NODE_TAINTS
    by_template = True

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._checked_at = NEVER
        self._has_soft_taints = False

    def ask(self, pod: Pod) -> Tolerations:
        return pod.spec.tolerations

    def is_flat(self, ask: Tolerations) -> bool:
        table = self.cluster.nodes
        if self._checked_at != table.log.end:
            self._checked_at = table.log.end
            self._has_soft_taints = bool(_discouragements(Tolerations(), Nodes(table)).any())
        return not self._has_soft_taints

    def score(self, ask: Tolerations, feasible: Nodes) -> Vector:
        return MAX_SCORE - against_highest(_discouragements(ask, feasible))


def _discouragements(tolerations: Tolerations, nodes: Nodes) -> Vector:
    def count(taints: tuple[Taint, ...]) -> int:
        return sum(taint.effect == "PreferNoSchedule" and not tolerations.tolerate(taint) for taint in taints)

    return nodes.by_taints(count, np.int64)
