"""Which queue is served next."""

from __future__ import annotations

from collections.abc import Collection
from heapq import heapify, heappop, heapreplace
from typing import Any

from pumice.cluster.queues import Queue
from pumice.framework.sharing import Shares


class QueueOrder:
    """At each level of the tree, a heap of the children that have work.

    Serving a queue can only make its rank worse, so a rank is brought up to date only when it comes to the top.
    """

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._heaps: dict[Queue, list[tuple[Any, ...]]] | None = None
        self._root = shares.cluster.queues.root

    def expire(self) -> None:
        """A queue has new work, or a rank may have improved."""
        self._heaps = None

    def first(self, working: Collection[Queue | None]) -> Queue:
        if self._heaps is None:
            below: dict[Queue, dict[Queue, None]] = {}
            for queue in filter(None, working):
                for child, parent in zip(queue.path, queue.path[1:], strict=False):
                    below.setdefault(parent, {})[child] = None
            self._heaps = {parent: [(self._shares.rank(each), each) for each in below[parent]] for parent in below}
            for heap in self._heaps.values():
                heapify(heap)
        found = self._first_under(self._root, working)
        assert found is not None
        return found

    def _first_under(self, queue: Queue, working: Collection[Queue | None]) -> Queue | None:
        if queue in working:
            return queue
        assert self._heaps is not None
        heap = self._heaps.get(queue)
        while heap:
            rank, child = heap[0]
            if len(heap) > 1 and (current := self._shares.rank(child)) != rank:
                heapreplace(heap, (current, child))
            elif found := self._first_under(child, working):
                return found
            else:
                heappop(heap)
        return None
