"""What extenders have said of a pod, as a filter and a score. A pod of which they have said nothing yet passes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Filter, RelativeScorer

_NOT_OFFERED = "node(s) had not been offered to the extenders"


@dataclass(frozen=True, eq=False)
class ExtenderResult:
    """What the extenders said in one attempt at one pod."""

    allowed: frozenset[str] | None = None  # with None, a node that they have not rejected may yet be offered
    rejected: Mapping[str, list[str]] = field(default_factory=dict)  # nodes, by reason
    scores: Mapping[str, int] = field(default_factory=dict)  # weighted, by node
    victims: Mapping[str, tuple[frozenset[str], int]] | None = None  # by node: UIDs, and how many break a budget
    error: str = ""
    is_refusal: bool = False  # the error is the extender's answer, and no fault


class ResultsByPod(dict[str, ExtenderResult]):
    """The extenders' results, by the pod's UID."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()


class ExtenderFilter(Filter[ExtenderResult]):
    """The filter that applies the extenders' result for a pod."""

    name = "Extenders"
    reads = Reads.NODE_NAME

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._results = cluster.shared(ResultsByPod)

    def ask(self, pod: Pod) -> ExtenderResult | None:
        return self._results.get(pod.uid)

    def refuse(self, ask: ExtenderResult) -> str | None:
        return ask.error or None

    def reject(self, ask: ExtenderResult, nodes: Nodes) -> dict[str, Mask]:
        reasons = {reason: nodes.named(names) for reason, names in ask.rejected.items()}
        if ask.allowed is None:
            return reasons
        offered = ask.allowed.union(*ask.rejected.values())
        return reasons | {_NOT_OFFERED: ~nodes.named(offered)}


class ExtenderScore(RelativeScorer[ExtenderResult]):
    """The extenders' scores. They carry each extender's own weight, so they may pass `MAX_SCORE`."""

    name = "Extenders"
    reads = Reads.NODE_NAME

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._results = cluster.shared(ResultsByPod)

    def ask(self, pod: Pod) -> ExtenderResult | None:
        result = self._results.get(pod.uid)
        return result if result is not None and result.scores else None

    def score(self, ask: ExtenderResult, feasible: Nodes) -> Vector:
        scores = np.fromiter((ask.scores.get(name, 0) for name in feasible.table.names), np.int64)
        return scores[feasible.rows]
