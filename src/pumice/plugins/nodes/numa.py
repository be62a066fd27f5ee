"""Volcano's numa-aware: keeps a Guaranteed pod off nodes whose kubelet would refuse it for its topology policy.

Only counts matter, so a node is the number of free CPUs on each of its NUMA nodes. Its report lags behind the
scheduler, so the pods that it does not show yet are given their CPUs here as the kubelet would give them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from pumice.api.errors import FieldError
from pumice.api.kinds import NUMA_TOPOLOGY
from pumice.api.numa import NUMA_POLICY_ANNOTATION, Numatopology, NumatopologySpec, cpus_in
from pumice.api.pod import Pod
from pumice.api.quantity import millis
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import LruCache, NodeVector, vectors_to_keep
from pumice.framework.plugin import MAX_SCORE, Filter, RelativeScorer
from pumice.plugins.normalizing import against_highest

_READS = Reads.NODE_STATE | Reads.NODE_PODS
_NO_REPORT, _NOT_STATIC, _OTHER_POLICY, _MISALIGNED = -1, -2, -3, -4
_REASONS = {
    _NO_REPORT: "node(s) had no Numatopology",
    _NOT_STATIC: "node(s) didn't have the static CPU manager policy",
    _OTHER_POLICY: "node(s) had another NUMA topology policy",
    _MISALIGNED: "node(s) couldn't align the pod's CPUs on their NUMA nodes",
}


class _CpuRequest(NamedTuple):
    """The topology policy and the whole CPUs that a pod asks for."""

    policy: str  # empty if any will do
    cpus: tuple[int, ...]  # for each container that gets CPUs of its own


def _cpu_request(pod: Pod) -> _CpuRequest | None:
    containers = pod.spec.containers
    for each in containers:
        for name in ("cpu", "memory"):
            if not (limit := each.limits.get(name)) or each.requests.get(name, limit) != limit:
                return None  # it is not Guaranteed
    policy = pod.annotations.get(NUMA_POLICY_ANNOTATION, "")
    cpus = tuple(each.limits["cpu"] // 1000 for each in containers if each.lasting and not each.limits["cpu"] % 1000)
    request = _CpuRequest("" if policy == "none" else policy, cpus)
    return request if any(request) else None


class _NumaReport:
    """One report. `residents` are the UIDs of the pods that had been placed there when it came."""

    def __init__(self, spec: NumatopologySpec, residents: frozenset[str]) -> None:
        self.is_static = spec.policies.get("CPUManagerPolicy") == "static"
        self.policy = spec.policies.get("TopologyManagerPolicy") or "none"
        self._residents = residents
        cells = sorted({place.numa for place in spec.cpu_detail.values()})

        def by_cell(cpus: set[str]) -> list[int]:
            counts = Counter(spec.cpu_detail[cpu].numa for cpu in cpus & spec.cpu_detail.keys())
            return [counts[cell] for cell in cells]

        self._sizes = by_cell(set(spec.cpu_detail))
        self._free = by_cell(cpus_in(spec.numares["cpu"].allocatable if "cpu" in spec.numares else ""))
        self._taken = sum(self._sizes) - sum(self._free)
        self._held = {
            f"{pod.namespace}/{pod.name}": by_cell(
                {cpu for each in pod.container_allocations for cpu in cpus_in(each.allocations.get("cpu", ""))}
            )
            for pod in spec.pod_allocations
        }
        with suppress(FieldError):
            reserved = -(-millis(spec.res_reserved.get("cpu", 0)) // 1000)
            _take(self._free, range(len(cells)), max(0, reserved))

    def free_beside(self, pods: list[Pod]) -> list[int]:
        free, unexplained, keys = self._free.copy(), self._taken, {pod.key for pod in pods}
        for key, held in self._held.items():
            unexplained -= sum(held)
            if key not in keys:
                free = [count + more for count, more in zip(free, held, strict=True)]
        for pod in pods:
            if pod.key in self._held or (request := _cpu_request(pod)) is None:
                continue
            # A report that names no pods still tells how many CPUs are taken.
            if (pod.node_name or pod.uid in self._residents) and sum(request.cpus) <= unexplained:
                unexplained -= sum(request.cpus)
                continue
            for count in request.cpus:
                _take(free, _narrowest(free, count) or range(len(free)), count)
        return free

    def span(self, cpus: tuple[int, ...], free: list[int]) -> int:
        """On how many NUMA nodes the kubelet would put these containers."""
        used: set[int] = set()
        for count in cpus:
            cells = _narrowest(free, count)
            widest = {"single-numa-node": 1, "restricted": _fewest(self._sizes, count)}.get(self.policy, len(free))
            if not cells or len(cells) > widest:
                return _MISALIGNED
            _take(free, cells, count)
            used.update(cells)
        return len(used)


def _fewest(sizes: Sequence[int], count: int) -> int:
    """How many cells it takes to hold so many CPUs; 0 if all cannot."""
    for width, size in enumerate(sorted(sizes, reverse=True), 1):
        if (count := count - size) <= 0:
            return width
    return 0


def _narrowest(free: list[int], count: int) -> list[int]:
    """The fewest cells that have so many CPUs free. Of equally few the kubelet takes the lowest."""
    width, cells = _fewest(free, count), list(range(len(free)))
    for cell in reversed(range(len(free))):
        if _fewest([free[each] for each in cells if each != cell], count) == width:
            cells.remove(cell)
    return cells


def _take(free: list[int], cells: Sequence[int], count: int) -> None:
    for cell in cells:
        taken = min(free[cell], count)
        free[cell] -= taken
        count -= taken


class _NumaReports:
    """The latest Numatopology of each node."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_name: dict[str, _NumaReport] = {}
        self._spans: LruCache[_CpuRequest, NodeVector] = LruCache(cluster.caches, vectors_to_keep(cluster))
        cluster.watch(NUMA_TOPOLOGY, self._changed)

    def spans(self, request: _CpuRequest) -> NodeVector:
        """For each node, how many NUMA nodes the pod would get, or one of `_REASONS`."""

        def compute(nodes: Nodes) -> Vector:
            return np.array([self._span(request, row) for row in nodes.row_numbers().tolist()], np.int32)

        return self._spans.get(request) or self._spans.put(request, NodeVector(self._cluster, _READS.value, compute))

    def _span(self, request: _CpuRequest, row: int) -> int:
        report = self._by_name.get(self._cluster.nodes.names[row])
        if report is None:
            return _NO_REPORT if request.policy else 0
        if not report.is_static:
            return _NOT_STATIC if request.policy else 0
        if request.policy and request.policy != report.policy:
            return _OTHER_POLICY
        if report.policy == "none":
            return 0
        pods = [each.pod for each in self._cluster.placements.on_row[row].values()]
        return report.span(request.cpus, report.free_beside(pods))

    def _changed(self, old: Numatopology | None, new: Numatopology | None) -> bool:
        report = new or old
        assert report is not None
        if old is not None and new is not None and old.body == new.body:
            return False
        row = self._cluster.nodes.row_of.get(report.name)
        if new is None:
            del self._by_name[report.name]
        else:
            residents = () if row is None else self._cluster.placements.on_row[row]
            self._by_name[new.name] = _NumaReport(new.body.spec, frozenset(residents))
        self._cluster.touch_rows(() if row is None else (row,), Reads.NODE_STATE)
        return False


class NumaFilter(Filter[_CpuRequest]):
    """The filter for the kubelet's topology policy."""

    name = "numa-aware"
    reads = _READS
    by_template = True

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._reports = cluster.shared(_NumaReports)

    def ask(self, pod: Pod) -> _CpuRequest | None:
        return _cpu_request(pod)

    def reject(self, ask: _CpuRequest, nodes: Nodes) -> dict[str, Mask]:
        spans = self._reports.spans(ask).current()[nodes.rows]
        return {reason: spans == code for code, reason in _REASONS.items()}

    def row_test(self, ask: _CpuRequest) -> Callable[[int], bool]:
        spans = self._reports.spans(ask)
        return lambda row: bool(spans.current()[row] >= 0)


class NumaScore(RelativeScorer[_CpuRequest]):
    """The score that prefers nodes where a pod spans the fewest NUMA nodes."""

    name = "numa-aware"
    reads = _READS
    by_template = True

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._reports = cluster.shared(_NumaReports)

    def ask(self, pod: Pod) -> _CpuRequest | None:
        request = _cpu_request(pod)
        return request if request is not None and request.policy else None

    def score(self, ask: _CpuRequest, feasible: Nodes) -> Vector:
        spans = self._reports.spans(ask).current()[feasible.rows]
        return np.where(spans < 0, 0, MAX_SCORE - against_highest(np.maximum(spans, 0)))
