"""Things that fall due. Time jumps from one to the next, so a run costs what happens in it, not how long it lasts."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

from pumice.api.times import parse_time

KeyT = TypeVar("KeyT", bound=Hashable)

NEVER = math.inf
END_OF_TIME = parse_time("9999-12-31T00:00:00Z")  # timestamps have four digits for the year


def after(time: float, seconds: float) -> float:
    """Rounded to the microsecond, so that 0.1 s after 0.2 s is the same instant as 0.3 s."""
    return round((time + seconds) * 1e6) / 1e6


class Timers(Generic[KeyT]):
    """At most one timer for each key. Those of one instant fire in the order in which they were set."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, KeyT]] = []
        self._current: dict[KeyT, int] = {}  # any other entry of the heap was replaced or cancelled
        self._serials = count()

    def set(self, key: KeyT, time: float) -> None:
        self._current[key] = serial = next(self._serials)
        heappush(self._heap, (time, serial, key))

    def cancel(self, key: KeyT) -> None:
        self._current.pop(key, None)

    def earliest(self) -> float:
        heap = self._heap
        while heap:
            time, serial, key = heap[0]
            if self._current.get(key) == serial:
                return time
            heappop(heap)
        return NEVER

    def due(self, now: float) -> Iterator[KeyT]:
        while self.earliest() <= now:
            key = heappop(self._heap)[2]
            del self._current[key]
            yield key
