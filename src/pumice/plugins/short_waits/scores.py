"""Choosing nodes so that whole ones come free."""

from __future__ import annotations

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.requests import is_extended
from pumice.api.run_times import UNKNOWN
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.end_times import EndTimes, declared_run_time
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, RelativeScorer
from pumice.plugins.nodes.binpack import Binpack


class FullestNode(Binpack):
    """A score for the fullest node: by the accelerators that a pod asks for, or else by CPU and memory."""

    name = "fullest-node"

    def ask(self, pod: Pod) -> Amounts | None:
        amounts, provides = pod.spec.requests.amounts, self.cluster.nodes.provides
        accelerators = tuple([each for each in amounts if is_extended(each[0]) and provides(each[0])])
        for name, _ in accelerators:
            self._weights[name] = 1
        return accelerators or tuple([each for each in amounts if each[0] in ("cpu", "memory")]) or None


class AlreadyBusy(RelativeScorer[float]):
    """Prefers a node that is busy anyway for as long as the pod will run, so that the others can empty."""

    name = "already-busy"
    reads = Reads.NODE_PODS | Reads.ALL_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: None = None) -> None:
        super().__init__(cluster)
        self._end_times = cluster.shared(EndTimes)

    def ask(self, pod: Pod) -> float | None:
        seconds = declared_run_time(self.cluster, pod)
        return None if seconds == UNKNOWN else seconds

    def score(self, ask: float, feasible: Nodes) -> Vector:
        is_busy: Vector = self._end_times.latest()[feasible.rows] >= self.cluster.now + ask
        return is_busy * (MAX_SCORE // 2)
