"""The nodes that nominations have filled, so that each new pod need not look at them one by one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.jobs import Job
from pumice.framework.cached import LruCache
from pumice.framework.runtime import PodClass

_FEW_NODES = 16
_MOST_KEPT = 64


@dataclass
class _Filled:
    """Rows, and the positions in the logs for which they hold."""

    rows: set[int] = field(default_factory=set)
    pod_position: int = NEVER
    reservation_position: int = NEVER


class NominatedRoom:
    """For each class of pod, queue and priority, the nodes on which nominations leave it too little."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._filled: LruCache[Hashable, _Filled] = LruCache(cluster.caches, _MOST_KEPT)

    def filled_rows(self, pod_class: PodClass, job: Job) -> set[int]:
        """For a pod that has no reservation itself. None, where looking at each costs less. Read-only."""
        table, reservations, log = self._cluster.nodes, self._cluster.reservations, self._cluster.placements.rows
        if len(reservations.on_node) <= _FEW_NODES:
            return set()
        key = pod_class, job.queue, job.priority, table.log.end
        filled = self._filled.get(key) or self._filled.put(key, _Filled())
        rows, names = log.since(filled.pod_position), reservations.log.since(filled.reservation_position)
        filled.pod_position, filled.reservation_position = log.end, reservations.log.end
        changed: Iterable[str] = reservations.on_node
        if rows is None or names is None:
            filled.rows.clear()
        else:
            changed = {*names, *map(table.names.__getitem__, rows)}
        for name in filter(table.row_of.__contains__, changed):
            is_filled = name in reservations.on_node and self._is_filled(name, pod_class, job)
            (filled.rows.add if is_filled else filled.rows.discard)(table.row_of[name])
        return filled.rows

    def _is_filled(self, node: str, pod_class: PodClass, job: Job) -> bool:
        cluster = self._cluster
        taken = [
            dict(each.pod.spec.requests.charge)
            for uid, each in cluster.reservations.on_node[node].items()
            if each.is_nomination
            and uid not in cluster.placements.by_uid
            and (each.job.queue is not job.queue or each.job.priority >= job.priority)
        ]
        row, column = cluster.nodes.row_of[node], cluster.nodes.resource
        return any(
            column(name).free_at[row] - sum(each.get(name, 0) for each in taken) < amount
            for name, amount in pod_class.amounts
        )
