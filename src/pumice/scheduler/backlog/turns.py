"""Queues that take turns, as Kueue's do: the first unit of each is tried before the second of any."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from pumice.cluster.queues import Queue
from pumice.framework.sharing import Shares


class Turns:
    """The heads that have yet to be tried in this turn. `head` gives a queue's first unit that is worth an attempt."""

    def __init__(self, shares: Shares, head: Callable[[Queue], Any]) -> None:
        self._shares, self._head = shares, head
        self._left: list[tuple[Queue, Any]] = []  # the next one last

    def first(self, working: Collection[Queue | None]) -> Queue:
        while self._left:
            queue, unit = self._left[-1]
            if queue in working and self._head(queue) is unit:
                return queue
            self._left.pop()
        heads = [(queue, self._head(queue)) for queue in filter(None, working)]
        if idle := [queue for queue, unit in heads if unit is None]:
            return idle[0]
        self._left = sorted(heads, key=lambda each: (self._shares.rank_in_turn(each[1]), each[1].rank), reverse=True)
        return self._left[-1][0]
