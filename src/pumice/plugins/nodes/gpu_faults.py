"""Nodes whose conditions say that a GPU is failing, or that they were lately repaired.

One bad GPU stops a whole gang, so a large one waits, or preempts, for healthy nodes. It does so only while those could
hold it if they were empty: a condition that nobody clears must not keep it out for ever. Any other pod with GPUs takes
such a node as a last resort.
"""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter
from typing import Any

import numpy as np

from pumice.api.kinds import NODE
from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.gangs import Gang, role_of
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, Filter, Scorer

_DAY = 24 * 3600
_LARGE_GANG_GPUS = 16


class GpuFaultFilter(Filter[bool]):
    """Keeps the members of a large gang off those nodes."""

    name = "GpuFaults"
    reads = Reads.NODE_CORDON
    kinds = (NODE,)
    by_template = True

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._healthy_room: dict[Hashable, float] = {}  # by what a pod asks of a node
        self._counted_at = NEVER

    def ask(self, pod: Pod) -> bool | None:
        if not self.cluster.nodes.with_gpu_faults or (gang := self.cluster.gang_of(pod)) is None:
            return None
        least = gang.minimum.roles.get(role_of(pod)) or gang.minimum.members
        return (large_gang_gpus(gang, pod) > 0 and self._room_for(pod) >= least) or None

    def reject(self, ask: bool, nodes: Nodes) -> dict[str, Mask]:
        return {"node(s) had a failing GPU": _are_failing(nodes)}

    def details(self, ask: bool, row: int) -> tuple[str, ...]:
        node = self.cluster.nodes.objects[row]
        return (f"its condition {node.gpu_fault} is True",) if node else ()

    def _room_for(self, pod: Pod) -> float:
        """How many such pods the healthy nodes would hold if they were empty."""
        table, spec = self.cluster.nodes, pod.spec
        if self._counted_at != table.log.end:
            self._counted_at, self._healthy_room = table.log.end, {}
        key = spec.requests.amounts, spec.tolerations, spec.required_nodes
        if key not in self._healthy_room:
            nodes = Nodes(table)
            usable = table.present & ~(_are_failing(nodes) | nodes.cordoned() | nodes.repelling(spec.tolerations))
            if spec.required_nodes is not None:
                usable &= nodes.satisfying(spec.required_nodes)
            provided = [(name, amount) for name, amount in spec.requests.amounts if amount and table.provides(name)]
            counts = [table.resource(name).allocatable[usable] // amount for name, amount in provided]
            self._healthy_room[key] = float(np.min(counts, axis=0).sum()) if counts else 0
        return self._healthy_room[key]


class GpuFaultScore(Scorer[bool]):
    """Prefers any other node, for a pod with GPUs."""

    name = "GpuFaults"
    reads = Reads.NODE_CORDON
    by_template = True

    def ask(self, pod: Pod) -> bool | None:
        return True if self.cluster.nodes.with_gpu_faults and _gpus(pod) else None

    def score(self, ask: bool, nodes: Nodes) -> Vector:
        return np.where(_are_failing(nodes), 0, MAX_SCORE)


class RecentRepairScore(Scorer[float]):
    """Prefers, for a large gang, the nodes least likely to fail. Its clock is the cluster's latest repair."""

    name = "RecentRepairs"
    reads = Reads.NODE_CORDON
    by_template = True

    def ask(self, pod: Pod) -> float | None:
        latest = self.cluster.nodes.last_repair
        return latest if latest and large_gang_gpus(self.cluster.gang_of(pod), pod) else None

    def score(self, ask: float, nodes: Nodes) -> Vector:
        repairs = nodes.table.coded(("repaired",), attrgetter("repaired"))
        chances = repairs.map(lambda time: chance_to_fail(time or 0, ask), nodes.rows, float)
        scores: Vector = np.floor(MAX_SCORE * (1 - chances / chance_to_fail(ask, ask)))
        return scores


def chance_to_fail(repaired: float, now: float) -> float:
    """Within a day, beyond that of any node. It fits the InfiniteHBD trace: 25% at first, and 0.4% after a month."""
    return 0.125 / (0.5 + max(0, now - repaired) / _DAY) if repaired else 0


def large_gang_gpus(gang: Gang | None, pod: Pod) -> int:
    """The GPUs of a gang of such pods. 0 if it is not a large one."""
    members = gang.minimum.members if gang else 1
    return members * _gpus(pod) if members > 1 and members * _gpus(pod) >= _LARGE_GANG_GPUS else 0


def _gpus(pod: Pod) -> int:
    return sum(amount for name, amount in pod.spec.requests.amounts if name.endswith("/gpu"))


def _are_failing(nodes: Nodes) -> Mask:
    return nodes.table.coded(("GPU fault",), attrgetter("gpu_fault")).map(bool, nodes.rows)
