"""Answers about every node that are worked out once, and then again only for the nodes that change."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import numpy as np

from pumice.cluster.changes import NEVER, Caches, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.nodes import Nodes

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
RowFunction = Callable[[int], int]

_FEW_ROWS = 12  # up to here plain Python beats the fixed cost of numpy's calls
_NODE_NAME, _NODE_PODS = Reads.NODE_NAME.value, Reads.NODE_PODS.value
_CACHE_CELLS = 2**23


class LruCache(Generic[K, T]):
    """The most recently used values. `on_drop` is told of each that has to go."""

    def __init__(self, caches: Caches, limit: int, on_drop: Callable[[T], None] | None = None) -> None:
        caches.add(self)
        self._limit = limit
        self._on_drop = on_drop
        self._values: OrderedDict[K, T] = OrderedDict()

    def get(self, key: K) -> T | None:
        value = self._values.get(key)
        if value is not None:
            self._values.move_to_end(key)
        return value

    def put(self, key: K, value: T) -> T:
        self._values[key] = value
        if len(self._values) > self._limit:
            _, dropped = self._values.popitem(last=False)
            if self._on_drop:
                self._on_drop(dropped)
        return value

    def clear(self) -> None:
        if self._on_drop:
            for dropped in self._values.values():
                self._on_drop(dropped)
        self._values.clear()


def vectors_to_keep(cluster: Cluster) -> int:
    """How many vectors over the nodes one cache may hold."""
    return min(4096, max(256, _CACHE_CELLS // len(cluster.nodes)))


class NodeVector:
    """A whole number for each node, which depends on that node alone."""

    __slots__ = (
        "_compile",
        "_compute",
        "_epoch",
        "_node_position",
        "_of_row",
        "_pod_position",
        "_pod_rows",
        "_reads",
        "_table",
        "_values",
        "cells",
    )

    def __init__(
        self,
        cluster: Cluster,
        reads: int,
        compute: Callable[[Nodes], Vector],
        compile_row: Callable[[], RowFunction | None] | None = None,
    ) -> None:
        self._table = cluster.nodes
        self._pod_rows = cluster.placements.rows if reads & _NODE_PODS else None
        self._reads = reads | _NODE_NAME
        self._compute = compute
        self._compile = compile_row
        self._of_row: RowFunction | None = None
        self._epoch = self._node_position = self._pod_position = NEVER
        self._values: Vector
        self.cells: Any  # the values as of the last `current`, quick to read one by one

    def current(self) -> Vector:
        """The values now. They are the cache's own: do not write to them."""
        table, pod_rows = self._table, self._pod_rows
        if self._epoch != table.epoch:
            self._start_afresh()
        elif self._node_position != table.log.end:
            self._follow_nodes()
        if pod_rows is not None and self._pod_position != pod_rows.end:
            if self._pod_position + 1 == pod_rows.end and self._of_row is not None:  # as within a run of equal pods
                row = pod_rows.entries[-1]
                self.cells[row] = self._of_row(row)
            else:
                self._refresh(pod_rows.since(self._pod_position))
            self._pod_position = pod_rows.end
        return self._values

    def _start_afresh(self) -> None:
        self._epoch, self._node_position, self._of_row = self._table.epoch, self._table.log.end, None
        if self._pod_rows is not None:
            self._pod_position = self._pod_rows.end
        self._values = self._compute(Nodes(self._table)).astype(np.int32, copy=False)
        self.cells = self._values.data

    def _follow_nodes(self) -> None:
        log = self._table.log
        changes = log.since(self._node_position)
        self._node_position = log.end
        rows = None if changes is None else [row for row, changed in changes if changed & self._reads]
        if rows != []:
            self._refresh_at_once(rows)

    def _refresh(self, rows: list[int] | None) -> None:
        if rows is not None and _FEW_ROWS < len(rows) <= 8 * _FEW_ROWS:  # trials go over the same rows again and again
            rows = list(set(rows))
        if rows is not None and len(rows) <= _FEW_ROWS and self._compile is not None:
            of_row = self._of_row
            if of_row is None:
                of_row = self._of_row = self._compile()
            if of_row is not None:
                for row in rows:
                    self.cells[row] = of_row(row)
                return
            self._compile = None
        self._refresh_at_once(rows)

    def _refresh_at_once(self, rows: list[int] | None) -> None:
        size = len(self._values)  # rows may repeat, but a plugin is never asked about more than there are
        if rows is None or len(rows) > min(size, size // 4 + _FEW_ROWS):
            self._values[:] = self._compute(Nodes(self._table))
        else:
            indices = np.fromiter(rows, np.intp, len(rows))
            self._values[indices] = self._compute(Nodes(self._table, indices))
