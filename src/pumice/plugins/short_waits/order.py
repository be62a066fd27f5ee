"""Large jobs and short jobs first, and nobody last for ever.

A job stands in line as if it had come earlier or later than it did. The shift is fixed and bounded, so a rank never
has to be worked out again as time passes, and whoever has waited long enough is ahead of every newcomer.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from pumice.api.automatic_groups import lone_pod
from pumice.api.pod import Pod
from pumice.api.requests import Requests
from pumice.api.run_times import UNKNOWN
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.end_times import declared_run_time
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.framework.cached import LruCache
from pumice.framework.sharing import JobOrder

_HOUR = 3600.0
_UNDECLARED_RUN_TIME = 4 * _HOUR
_LONGEST_DELAY = 7 * 24 * _HOUR
_START_PER_DOUBLING = 6 * _HOUR
_START_FOR_SEVERAL_NODES = 72 * _HOUR
_SMALLEST_SIZE = 1 / 8
_MOST_SIZES = 1024


class Sizes:
    """Measures jobs in nodes, by whichever resource they need the most of."""

    def __init__(self, cluster: Cluster) -> None:
        self._table = cluster.nodes
        self._position = NEVER
        self._per_node: dict[str, float] = {}
        self._of_requests: LruCache[tuple[Requests, ...], float] = LruCache(cluster.caches, _MOST_SIZES)

    def of(self, pods: Iterable[Pod]) -> float:
        table = self._table
        if self._position != table.log.end:
            self._position, self._per_node = table.log.end, {}
            self._of_requests.clear()
        if (size := self._of_requests.get(key := tuple([pod.spec.requests for pod in pods]))) is None:
            total: Counter[str] = Counter()
            for requests in key:
                total.update(dict(requests.amounts))
            parts = [amount / self._on_a_node(name) for name, amount in total.items()]
            size = self._of_requests.put(key, max([_SMALLEST_SIZE, *parts]))
        return size

    def _on_a_node(self, resource: str) -> float:
        table = self._table
        if resource not in self._per_node:
            column = table.resource(resource) if table.provides(resource) else None
            self._per_node[resource] = float(column.allocatable.sum()) / column.providers if column else math.inf
        return self._per_node[resource]


def size_class(size: float) -> int:
    """1 for several nodes, 0 for up to one, -1 for up to half of one, and so on."""
    return min(1, math.ceil(math.log2(size)))


def first_to_start(gang: Gang, pods: Iterable[Pod], *, whole: bool) -> list[Pod]:
    return list(islice(pods, max(1, gang.minimum.members - gang.ready_count) if whole else 1))


class LargeAndShortFirst(JobOrder):
    """The job order of `short-waits`. Its argument says whether gangs start whole."""

    name = "short-waits"

    def __init__(self, cluster: Cluster, args: bool = True) -> None:
        super().__init__(cluster)
        self._gangs_start_whole = args
        self._sizes = cluster.shared(Sizes)

    def key(self, job: Job, gang: Gang | None) -> float:
        if gang is not None:
            pods = first_to_start(gang, gang.waiting.values(), whole=self._gangs_start_whole)
        else:
            pods = [job.obj] if isinstance(job.obj, Pod) else []
        if not pods:
            return job.obj.created
        if pods[0].is_daemon:  # it has only one node, where it must come before the jobs that would fill that
            return -math.inf
        size, seconds = self._sizes.of(pods), declared_run_time(self.cluster, pods[0])
        delay = min(_LONGEST_DELAY, (_UNDECLARED_RUN_TIME if seconds == UNKNOWN else seconds) / math.sqrt(size))
        head_start = _START_PER_DOUBLING * size_class(size) + _START_FOR_SEVERAL_NODES * (size > 1)
        # A lone pod's group is made later, which must not cost the pod its place in line.
        created = pods[0].created if gang is not None and lone_pod(job.obj) else job.obj.created
        return created + delay - head_start
