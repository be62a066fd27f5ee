"""The two filters that every profile has, since no configuration can make it safe to do without them."""

from __future__ import annotations

from operator import attrgetter

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.columns import CodedColumn, Mask
from pumice.cluster.nodes import ALL_ROWS, Nodes
from pumice.framework.plugin import Filter


class UnknownField(Filter[str]):
    """Keeps a pod waiting if it has a field that might limit where it runs, and that pumice does not know."""

    name = "UnknownField"
    reads = Reads.NODE_NAME
    by_template = True

    def ask(self, pod: Pod) -> str | None:
        return pod.spec.unknown_field or None

    def refuse(self, ask: str) -> str:
        return f"pumice does not understand the pod's {ask}, which may limit where it can run"

    def reject(self, ask: str, nodes: Nodes) -> dict[str, Mask]:
        return {self.refuse(ask): ~nodes.none()}


class NodeDeclaredFeatures(Filter[frozenset[str]]):
    """Keeps a pod off nodes whose kubelets lack a feature that it uses.

    Where no node declares anything, the cluster is older than declared features, and nothing can be told from them.
    """

    name = "NodeDeclaredFeatures"
    reads = Reads.NODE_LABELS
    by_template = True

    def ask(self, pod: Pod) -> frozenset[str] | None:
        needed = pod.spec.node_features
        return frozenset(needed) if needed and self._declared().map(bool, ALL_ROWS).any() else None

    def reject(self, ask: frozenset[str], nodes: Nodes) -> dict[str, Mask]:
        lacking = self._declared().map(lambda declared: not ask.issubset(declared or ()), nodes.rows)
        return {"node(s) didn't match Pod's required features": lacking}

    def _declared(self) -> CodedColumn[tuple[str, ...]]:
        return self.cluster.nodes.coded(("features",), attrgetter("declared_features"))
