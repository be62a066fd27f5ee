"""Volcano's usage: goes by how busy nodes really are. A node with no recent measurement passes, and scores 0."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from pumice.api.kinds import POD
from pumice.api.load import STALE_SECONDS, Load, Measurement
from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import NodeVector
from pumice.framework.periodic import Periodic
from pumice.framework.plugin import MAX_SCORE, Filter, Scorer
from pumice.plugins.normalizing import ROUNDING_SLACK

PERIOD_SECONDS = 600
_WARM_UP_SECONDS = 300  # until a pod shows in the average


class Loads:
    """The latest measurements that are not stale, by their period."""

    def __init__(self, cluster: Cluster) -> None:
        self.latest: dict[int, Measurement] = {}
        self.ceiling = Load(1, 1)  # above which a node takes no pods
        self._cluster = cluster

    def over(self, period_seconds: int) -> Mapping[str, Load]:
        measurement = self.latest.get(period_seconds)
        return {} if measurement is None else measurement.by_node

    def overloaded(self) -> tuple[set[str], set[str]]:
        """The nodes above the ceiling, in cpu and in memory."""
        loads, most = self.over(PERIOD_SECONDS).items(), self.ceiling
        by_cpu = {name for name, at in loads if at.cpu > most.cpu}
        return by_cpu, {name for name, at in loads if at.memory > most.memory}

    def replace(self, period_seconds: int, measurement: Measurement | None) -> None:
        table, before = self._cluster.nodes, set.union(*self.overloaded())
        if measurement is None:
            del self.latest[period_seconds]
        else:
            self.latest[period_seconds] = measurement
        # Every score is out of date, but only a node that has come below the ceiling is worth waking a pod for.
        for row in table.row_of.values():
            table.log.append((row, Reads.NODE_STATE.value))
        relieved = sorted(before.difference(*self.overloaded()) & table.row_of.keys())
        self._cluster.touch_rows([table.row_of[name] for name in relieved], Reads.NODE_STATE)


class Expiry(Periodic):
    """Forgets a measurement once it is stale."""

    name = "metrics"

    def advance(self, now: float) -> None:
        loads = self.cluster.shared(Loads)
        for period, measurement in list(loads.latest.items()):
            if measurement.taken + STALE_SECONDS <= now:
                loads.replace(period, None)

    @property
    def due_at(self) -> float | None:
        return min((each.taken + STALE_SECONDS for each in self.cluster.shared(Loads).latest.values()), default=None)


class UsageFilter(Filter[bool]):
    """The filter for overloaded nodes. Its argument is the highest load at which a node still takes pods."""

    name = "usage"
    reads = Reads.NODE_STATE
    by_template = True

    def __init__(self, cluster: Cluster, args: Load) -> None:
        super().__init__(cluster)
        self._loads = cluster.shared(Loads)
        self._loads.ceiling = args

    def ask(self, pod: Pod) -> bool:
        return True

    def reject(self, ask: bool, nodes: Nodes) -> dict[str, Mask]:
        loads, most, names = self._loads.over(PERIOD_SECONDS), self._loads.ceiling, nodes.table.names
        listed = np.array([loads.get(names[row], (0, 0)) for row in nodes.row_numbers().tolist()], float).reshape(-1, 2)
        return {
            "node(s) had a CPU load above the threshold": listed[:, 0] > most.cpu,
            "node(s) had a memory load above the threshold": listed[:, 1] > most.memory,
        }


@dataclass(frozen=True)
class Scoring:
    """The weights of the two loads, and how to estimate what a pod adds that is too new to have been measured."""

    weights: tuple[int, int]
    request_ratio: float
    burst_ratio: float  # of what its limits allow beyond its requests
    risk_threshold: float  # from this load on, estimates are multiplied by `risk_factor`
    risk_factor: float
    best_effort: tuple[int, int]  # millicores and bytes, for a pod that requests none


class UsageScore(Scorer[bool]):
    """The score that prefers nodes with a low measured load."""

    name = "usage"
    reads = Reads.NODE_STATE | Reads.NODE_ALLOCATABLE | Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: Scoring) -> None:
        super().__init__(cluster)
        self._scoring = args
        self._loads = cluster.shared(Loads)
        self._pods = cluster.store.of(POD)
        # All pods get the same scores, so they are kept here, and not worked out for each class.
        self._scores = NodeVector(
            cluster,
            self.reads.value,
            lambda nodes: np.array([self._of_row(row) for row in nodes.row_numbers().tolist()], np.int32),
            lambda: self._of_row,
        )

    def ask(self, pod: Pod) -> bool:
        return True

    def score(self, ask: bool, nodes: Nodes) -> Vector:
        return self._scores.current()[nodes.rows].copy()

    def row_score(self, ask: bool) -> Callable[[int], float]:
        return lambda row: int(self._scores.current()[row])

    def _of_row(self, row: int) -> int:
        table, scoring, measurement = self.cluster.nodes, self._scoring, self._loads.latest.get(PERIOD_SECONDS)
        if measurement is None or (load := measurement.by_node.get(table.names[row])) is None:
            return 0
        residents = [each.pod for each in self.cluster.placements.on_row[row].values()]
        new = [pod for pod in residents if self._is_new(pod, measurement.taken)]
        idle = 0.0
        for resource, measured, weight, least in zip(
            Load._fields, load, scoring.weights, scoring.best_effort, strict=True
        ):
            added = sum(self._estimate(pod, resource, least) for pod in new) / table.resource(resource).divisor[row]
            risk = scoring.risk_factor if measured >= scoring.risk_threshold else 1
            idle += weight * max(0, 1 - measured - added * risk)
        return int(MAX_SCORE * idle / sum(scoring.weights) + ROUNDING_SLACK)

    def _is_new(self, pod: Pod, taken: float) -> bool:
        started = self._pods.get(pod.key, pod).status.started
        return started is None or started > taken - _WARM_UP_SECONDS

    def _estimate(self, pod: Pod, resource: str, least: int) -> float:
        if not (request := dict(pod.spec.requests.amounts).get(resource)):
            return least
        thousandths = sum(each.limits.get(resource, 0) for each in pod.spec.containers if each.lasting)
        burst = max(0, (thousandths if resource == "cpu" else thousandths // 1000) - request)
        return request * self._scoring.request_ratio + burst * self._scoring.burst_ratio
