"""NodeAffinity: node selectors, and required and preferred node affinity."""

from __future__ import annotations

import numpy as np

from pumice.api.constraints import NodeAffinity, PreferredNodes, RequiredNodes
from pumice.api.pod import Pod
from pumice.api.selectors import EVERYTHING
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import LruCache, NodeVector
from pumice.framework.plugin import Filter, RelativeScorer
from pumice.plugins.normalizing import against_highest

Preferences = tuple[PreferredNodes, ...]

_ANYWHERE = RequiredNodes(EVERYTHING, None)


class NodeAffinityFilter(Filter[RequiredNodes]):
    """The filter for node selectors and required affinity. Its argument is an affinity added to every pod's."""

    name = "NodeAffinity"
    reads = Reads.NODE_LABELS
    by_template = True

    def __init__(self, cluster: Cluster, args: NodeAffinity | None = None) -> None:
        super().__init__(cluster)
        self._enforced = args.required if args else None
        self._unrestricted = None if self._enforced is None else _ANYWHERE

    def ask(self, pod: Pod) -> RequiredNodes | None:
        return pod.spec.required_nodes or self._unrestricted

    def refuse(self, ask: RequiredNodes) -> str | None:
        return "pod affinity terms conflict" if self.narrow(ask) == frozenset() else None

    def narrow(self, ask: RequiredNodes) -> frozenset[str] | None:
        if ask.affinity is None or not ask.affinity.node_selector_terms:
            return None
        names: frozenset[str] = frozenset()
        for term in ask.affinity.node_selector_terms:
            lists = [frozenset(each.values) for each in term.match_fields if each.operator == "In"]
            if not lists:
                return None
            names |= frozenset.intersection(*lists)
        return names

    def reject(self, ask: RequiredNodes, nodes: Nodes) -> dict[str, Mask]:
        allowed = ~nodes.none() if self._enforced is None else nodes.matching_any(self._enforced)
        return {
            "node(s) didn't match scheduler-enforced node affinity": ~allowed,
            "node(s) didn't match Pod's node affinity/selector": allowed & ~nodes.satisfying(ask),
        }


class UnnarrowedAffinityFilter(NodeAffinityFilter):
    """NodeAffinity at `filter` but not at `preFilter`: the same nodes fit, but none is set aside by its name."""

    def narrow(self, ask: RequiredNodes) -> None:
        return None


class NarrowingOnly(NodeAffinityFilter):
    """NodeAffinity at `preFilter` but not at `filter`: only the node names in `matchFields` hold."""

    def reject(self, ask: RequiredNodes, nodes: Nodes) -> dict[str, Mask]:
        names = self.narrow(ask)
        return {} if names is None else {f"node(s) didn't satisfy plugin(s) [{self.name}]": ~nodes.named(names)}


class NodeAffinityScore(RelativeScorer[Preferences]):
    """The score for preferred node affinity."""

    name = "NodeAffinity"
    reads = Reads.NODE_LABELS
    by_template = True

    def __init__(self, cluster: Cluster, args: NodeAffinity | None = None) -> None:
        super().__init__(cluster)
        self._added = args.preferred if args else ()
        self._sums: LruCache[Preferences, NodeVector] = LruCache(cluster.caches, 256)

    def ask(self, pod: Pod) -> Preferences | None:
        return pod.spec.preferred_nodes + self._added or None

    def score(self, ask: Preferences, feasible: Nodes) -> Vector:
        def matched_weight(nodes: Nodes) -> Vector:
            return sum((nodes.matching_term(each.preference) * each.weight for each in ask), np.zeros(len(nodes), int))

        sums = self._sums.get(ask) or self._sums.put(ask, NodeVector(self.cluster, self.reads.value, matched_weight))
        return against_highest(sums.current()[feasible.rows])
