"""Volcano's task-topology: the tasks of a job that would like to share a node, and those that would not.

A gang's pods are sorted into buckets, each of which would ideally have a node to itself. Buckets are placed largest
first, and a node scores by how much of the pod's bucket is there or would fit there, less the pods that it shuns.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np

from pumice.api.pod import Pod
from pumice.api.requests import Requests
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import Gang, Placement, role_of
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import PlacementIndex
from pumice.framework.cached import LruCache
from pumice.framework.plugin import MAX_SCORE, RelativeScorer
from pumice.framework.sharing import MemberOrder

_AFFINITY = "volcano.sh/task-topology-affinity"
_ANTI_AFFINITY = "volcano.sh/task-topology-anti-affinity"
_ORDER = "volcano.sh/task-topology-task-order"
_MOST_LAYOUTS = 1024


class _TaskAffinity:
    """What a group's annotations say of the tasks that it has."""

    def __init__(self, annotations: Mapping[str, str], tasks: set[str]) -> None:
        def lists(key: str) -> list[list[str]]:
            return [[name.strip() for name in each.split(",")] for each in annotations.get(key, "").split(";")]

        self.near: set[tuple[str, str]] = set()
        self.apart: set[tuple[str, str]] = set()
        urgency: dict[str, int] = {}
        # Tasks that shun their own kind start the buckets, and those that seek others join them next.
        for key, pairs, alone, together in ((_AFFINITY, self.near, 2, 3), (_ANTI_AFFINITY, self.apart, 4, 1)):
            for names in lists(key):
                present = sorted(tasks.intersection(names) - {""})
                pairs.update(permutations(present, 2) if len(names) > 1 else [(name, name) for name in present])
                for name in present:
                    urgency[name] = max(urgency.get(name, 0), together if len(names) > 1 else alone)
        order = {name: index for index, name in enumerate(lists(_ORDER)[0])}
        self.rank = {name: (order.get(name, len(order)), -level) for name, level in urgency.items()}


@dataclass(eq=False)
class _Bucket:
    """Pods of a gang that would ideally share a node."""

    index: int
    members: Counter[Requests] = field(default_factory=Counter)
    placed: Counter[Requests] = field(default_factory=Counter)
    rows: Counter[int] = field(default_factory=Counter)


class _Layout(PlacementIndex):
    """The buckets of one gang, and where their pods are."""

    def __init__(self, cluster: Cluster, gang: Gang, annotations: Mapping[str, str]) -> None:
        super().__init__(cluster.placements)
        placed = sorted(gang.placements.values(), key=lambda each: each.pod.name)
        pods = [*(each.pod for each in placed), *gang.waiting.values()]
        self.basis = gang, annotations, gang.members
        self.known = {pod.uid for pod in pods}
        self.affinity = _TaskAffinity(annotations, set(map(role_of, pods)))
        self.bucket_of: dict[str, _Bucket] = {}
        self.rows_of: defaultdict[str, Counter[int]] = defaultdict(Counter)  # by task
        self._buckets: list[_Bucket] = []
        self._sort(placed, [pod for pod in gang.waiting.values() if pod.uid not in gang.placements])
        self.largest = max((bucket.members.total() for bucket in self._buckets), default=1)
        self._position = cluster.placements.log.end
        for placement in placed:
            self.count(placement, 1)

    def clear(self) -> None:
        self.rows_of.clear()
        for bucket in self._buckets:
            bucket.placed.clear()
            bucket.rows.clear()

    def count(self, placement: Placement, sign: int) -> None:
        pod = placement.pod
        if pod.deleted is None and (bucket := self.bucket_of.get(pod.uid)) is not None:
            bucket.placed[pod.spec.requests] += sign
            bucket.rows[placement.row] += sign
            self.rows_of[role_of(pod)][placement.row] += sign

    def _sort(self, placed: list[Placement], waiting: list[Pod]) -> None:
        affinity = self.affinity
        column = {task: index for index, task in enumerate(sorted(affinity.rank))}
        liking = np.zeros((len(column), len(column)), np.int64)
        for pairs, sign in ((affinity.near, 1), (affinity.apart, -1)):
            for first, second in pairs:
                liking[column[first], column[second]] += sign
        appeal = np.zeros((len(column), len(self.known)), np.int64)  # of each bucket, to each task
        sizes = np.zeros(len(self.known), np.int64)

        def add(pod: Pod, index: int) -> None:
            if index == len(self._buckets):
                self._buckets.append(_Bucket(index))
            self.bucket_of[pod.uid] = self._buckets[index]
            self._buckets[index].members[pod.spec.requests] += 1
            appeal[:, index] += liking[column[role_of(pod)]]
            sizes[index] += 1

        by_row: dict[int, int] = {}
        for placement in placed:
            if role_of(placement.pod) in column:
                add(placement.pod, by_row.setdefault(placement.row, len(by_row)))
        waiting = [pod for pod in waiting if role_of(pod) in column]
        for pod in sorted(waiting, key=lambda pod: (affinity.rank[role_of(pod)], len(pod.name), pod.name)):
            appeals = appeal[column[role_of(pod)], : len(self._buckets)]
            best = np.flatnonzero(appeals == appeals.max(initial=0))
            add(pod, int(best[sizes[best].argmin()]) if len(best) else len(self._buckets))


class _Layouts:
    """The layouts of the gangs that were last asked about."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._recent: LruCache[Gang, _Layout] = LruCache(cluster.caches, _MOST_LAYOUTS)

    def holding(self, pod: Pod) -> _Layout | None:
        """The layout in which a waiting pod has a bucket."""
        gang = self._cluster.gang_of(pod)
        if gang is None or gang.group is None or pod.uid not in gang.waiting:
            return None
        annotations = gang.group.annotations
        if _AFFINITY not in annotations and _ANTI_AFFINITY not in annotations:
            return None
        layout = self._recent.get(gang)
        if layout is None or layout.basis != (gang, annotations, gang.members) or pod.uid not in layout.known:
            layout = self._recent.put(gang, _Layout(self._cluster, gang, annotations))
        return layout if pod.uid in layout.bucket_of else None


class ByBucket(MemberOrder):
    """The order that takes a gang's largest bucket first."""

    name = "task-topology"

    def key(self, pod: Pod) -> tuple[Any, ...]:
        if (layout := self.cluster.shared(_Layouts).holding(pod)) is None:
            return (0,)
        bucket = layout.bucket_of[pod.uid]
        return -bucket.members.total(), bucket.index, layout.affinity.rank[role_of(pod)]


_Ask = tuple[_Layout, _Bucket, str, Requests]


class TaskTopology(RelativeScorer[_Ask]):
    """The score that keeps a bucket's pods together."""

    name = "task-topology"
    reads = Reads.NODE_ALLOCATABLE | Reads.ALL_PODS

    def ask(self, pod: Pod) -> _Ask | None:
        layout = self.cluster.shared(_Layouts).holding(pod)
        return None if layout is None else (layout, layout.bucket_of[pod.uid], role_of(pod), pod.spec.requests)

    def score(self, ask: _Ask, feasible: Nodes) -> Vector:
        layout, bucket, task, own = ask
        layout.catch_up()
        raw = _tally(bucket.rows, feasible)
        for other, rows in layout.rows_of.items():
            if (task, other) in layout.affinity.apart:
                raw -= _tally(rows, feasible)
        unplaced = bucket.members - bucket.placed
        raw += _how_many_fit(sorted(unplaced.items(), key=lambda each: each[0] != own), feasible)
        raw -= min(0, raw.min())
        scores: Vector = raw * MAX_SCORE // max(layout.largest, raw.max())
        return scores


def _tally(by_row: Counter[int], nodes: Nodes) -> Vector:
    counts = np.zeros(len(nodes.table), np.int64)
    counts[list(by_row)] = list(by_row.values())
    return counts[nodes.rows]


def _how_many_fit(pods: Iterable[tuple[Requests, int]], nodes: Nodes) -> Vector:
    free: dict[str, Vector] = {}
    total = np.zeros(len(nodes), np.int64)
    for requests, count in pods:
        fitting = np.full(len(nodes), float(count))
        for name, amount in requests.amounts:
            if name not in free:
                free[name] = nodes.table.resource(name).free[nodes.rows].astype(float)
            fitting = np.clip(free[name] // amount, 0, fitting)
        for name, amount in requests.amounts:
            free[name] -= fitting * amount
        total += fitting.astype(np.int64)
    return total
