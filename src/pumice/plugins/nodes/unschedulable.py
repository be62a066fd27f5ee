"""NodeUnschedulable."""

from __future__ import annotations

from pumice.api.constraints import Tolerations
from pumice.api.memos import memoized
from pumice.api.node import CORDON_TAINT, Taint
from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.columns import Mask
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Filter

_CORDON = Taint(CORDON_TAINT, "NoSchedule")


class NodeUnschedulable(Filter[bool]):
    """Keeps a pod off cordoned nodes, unless it tolerates that."""

    name = "NodeUnschedulable"
    reads = Reads.NODE_CORDON
    by_template = True

    def ask(self, pod: Pod) -> bool | None:
        return _minds_cordons(pod.spec.tolerations) or None

    def reject(self, ask: bool, nodes: Nodes) -> dict[str, Mask]:
        return {"node(s) were unschedulable": nodes.cordoned()}


@memoized(1024)
def _minds_cordons(tolerations: Tolerations) -> bool:
    return not tolerations.tolerate(_CORDON)
