"""NodeName."""

from __future__ import annotations

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.columns import Mask
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Filter


class NodeName(Filter[str]):
    """A pod that names a node fits only there."""

    name = "NodeName"
    reads = Reads.NODE_NAME
    by_template = True

    def ask(self, pod: Pod) -> str | None:
        return pod.node_name or None

    def reject(self, ask: str, nodes: Nodes) -> dict[str, Mask]:
        return {"node(s) didn't match the requested node name": ~nodes.named((ask,))}
