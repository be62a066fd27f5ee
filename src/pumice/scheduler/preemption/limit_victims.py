"""The order in which pods are evicted to make room under a limit, kept from one preemptor to the next."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from heapq import heapify, heappop, heappush

from pumice.cluster.changes import NEVER
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import OverLimit
from pumice.scheduler.preemption.victims import Cost, Victims

_Entry = tuple[Cost, int, bytes, int, Placement]

_INVERTED = bytes(reversed(range(256)))


def is_charged(placement: Placement, limit: OverLimit) -> bool:
    job = placement.job
    return job is not None and limit.account in job.all_accounts() and limit.resource in dict(placement.charged)


class LimitVictims:
    """The candidates that are charged to one limit, as a heap in the order of `Victims.in_order`."""

    def __init__(self, limit: OverLimit) -> None:
        self._limit = limit
        self._heap: list[_Entry] = []
        self._current: dict[Placement, _Entry] = {}
        self._position = NEVER
        self._unread: list[Placement] = []

    @contextmanager
    def in_order(self, victims: Victims) -> Iterator[Iterator[Placement]]:
        """The least important first. Within the block the caller may remove any of them in its trial."""
        self._catch_up(victims)
        taken: list[_Entry] = []

        def candidates() -> Iterator[Placement]:
            while self._heap:
                entry = heappop(self._heap)
                placement = entry[-1]
                if self._current.get(placement) is entry and entry[0][-1] == -math.inf:
                    self._read(victims, placement)  # it may have started since
                if self._current.get(placement) is entry:
                    taken.append(entry)
                    yield placement

        try:
            yield candidates()
        finally:
            for entry in taken:
                heappush(self._heap, entry)

    def _catch_up(self, victims: Victims) -> None:
        placements = victims.cluster.placements
        changes = placements.log.since(self._position)
        self._position = placements.log.end
        changed: Iterable[Placement]
        if changes is None:
            changed = self._current.keys() ^ set(placements.by_uid.values())
            gangs = {each.gang for each in changed} | {each.gang for each in self._current}
        else:
            changed = {placement for placement, _ in changes}
            gangs = {each.gang for each in changed}
        # How many pods fall with a member depends on the rest of its gang.
        self._unread += {*changed, *(each for gang in filter(None, gangs) for each in gang.placements.values())}
        while self._unread:
            self._read(victims, self._unread.pop())
            victims.progress.spend(1)
            victims.progress.pause_if_spent()
        if len(self._heap) > 2 * len(self._current) + 16:
            self._heap = list(self._current.values())
            heapify(self._heap)

    def _read(self, victims: Victims, placement: Placement) -> None:
        is_placed = victims.cluster.placements.by_uid.get(placement.pod.uid) is placement
        if not (is_placed and is_charged(placement, self._limit) and victims.is_candidate(placement)):
            self._current.pop(placement, None)
            return
        importance, key, known = victims.importance(placement), placement.pod.key, self._current.get(placement)
        if known is None or known[0] != importance:
            entry = importance, -len(key), key.encode().translate(_INVERTED), self._position, placement
            self._current[placement] = entry
            heappush(self._heap, entry)
