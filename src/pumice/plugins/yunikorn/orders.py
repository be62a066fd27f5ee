"""The order of sibling queues, of the applications in a leaf, and of nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.nodes import Nodes
from pumice.cluster.queues import Queue, QueueSpec
from pumice.framework.plugin import MAX_SCORE, Scorer
from pumice.framework.sharing import JobOrder, Shares
from pumice.plugins.yunikorn.config import Partition
from pumice.plugins.yunikorn.registry import Applications, applications_of

_STEPS = 100 * MAX_SCORE  # the only score there is must tell apart large nodes that differ by one small pod


class ConfiguredQueues(Shares):
    """Shares as a `queues.yaml` states them."""

    name = "queues.yaml"

    def __init__(self, cluster: Cluster, args: Partition) -> None:
        super().__init__(cluster)
        self._applications = Applications(cluster, args)
        cluster.use_applications(self._applications)

    def specs(self) -> list[QueueSpec]:
        return self._applications.tree.specs()

    def share(self, queue: Queue) -> float:
        return _share(queue, [(name, queue.held(name)) for name in queue.shared_resources()])

    def rank(self, queue: Queue) -> tuple[Any, ...]:
        properties = self._applications.tree.properties
        priority = properties(queue).lift(self._applications.pending_priority(queue))
        if queue.parent is None or properties(queue.parent).sorts_by_priority:
            return -priority, self.burden(queue), queue.name
        return self.burden(queue), -priority, queue.name


class BySortPolicy(JobOrder):
    """The order of the applications in a leaf queue."""

    name = "application.sort.policy"

    def key(self, job: Job, gang: Gang | None) -> tuple[float, float]:
        assert gang is not None
        applications = applications_of(self.cluster)
        properties, priority = applications.tree.properties(job.queue), applications.pending_priority(gang)
        by_policy = _share(job.queue, gang.used.items()) if properties.sorts_fairly else job.obj.created
        return (-priority, by_policy) if properties.sorts_by_priority else (by_policy, -priority)


def _share(queue: Queue, used: Iterable[tuple[str, int]]) -> float:
    """The largest part of the queue's guarantee that so much is; failing that of its nearest max, or of the cluster."""
    most = 0.0
    for name, amount in used:
        if not amount:
            continue
        whole = queue.spec.deserved.get(name)
        for each in () if whole or not queue.is_bounded else queue.path:
            whole = whole or each.limit.get(name)
        if (whole := whole or queue.tree.total(name)) and amount / whole > most:
            most = amount / whole
    return most


@dataclass(frozen=True)
class NodeSorting:
    """A partition's `nodesortpolicy`."""

    packs: bool = False
    weights: tuple[tuple[str, float], ...] = (("cpu", 1), ("memory", 1))


class NodeSort(Scorer[bool]):
    """The score for how full a node is before the pod comes: a weighted mean over the resources that it has."""

    name = "nodesortpolicy"
    reads = Reads.NODE_ALLOCATABLE | Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: NodeSorting) -> None:
        super().__init__(cluster)
        self._packs = args.packs
        self._columns = [(cluster.nodes.resource(name), weight) for name, weight in args.weights]

    def ask(self, pod: Pod) -> bool:
        return True

    def score(self, ask: bool, nodes: Nodes) -> Vector:
        free, weights = np.zeros(len(nodes)), np.zeros(len(nodes))
        for column, weight in self._columns:
            has_any = column.allocatable[nodes.rows] > 0
            left = np.maximum(column.free[nodes.rows], 0) / column.divisor[nodes.rows]
            free += left.astype(float) * weight * has_any
            weights += weight * has_any
        steps: Vector = np.floor(free / np.where(weights > 0, weights, 1) * _STEPS)
        return _STEPS - steps if self._packs else steps

    def row_score(self, ask: bool) -> Callable[[int], float]:
        terms, packs = [(each.allocatable_at, each.free_at, weight) for each, weight in self._columns], self._packs

        def score(row: int) -> float:
            free, weights = 0.0, 0.0
            for allocatable_at, free_at, weight in terms:
                if allocatable := allocatable_at[row]:
                    free += max(free_at[row], 0) / allocatable * weight
                    weights += weight
            steps = int(free / (weights or 1) * _STEPS)
            return _STEPS - steps if packs else steps

        return score
