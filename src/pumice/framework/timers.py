"""Things that fall due. Time jumps from one to the next, so a run costs what happens in it, not how long it lasts."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from heapq import heappop, heappush
from itertools import count

_Entry = tuple[float, int, Hashable, Callable[[], object]]
_SPARE_ENTRIES = 64
LONGEST_BACKOFF_SECONDS = 60.0


class Timers:
    """At most one timer for each key. Those of one instant fire in the order in which they were set."""

    def __init__(self) -> None:
        self._heap: list[_Entry] = []
        self._current: dict[Hashable, _Entry] = {}  # any other entry of the heap was replaced or cancelled
        self._serials = count()

    def set(self, key: Hashable, time: float | None, callback: Callable[[], object] = lambda: None) -> None:
        """With no time, or an infinite one, it cancels. With no callback, the timer only wakes the driver."""
        if time is None or time == math.inf:
            self.cancel(key)
            return
        self._current[key] = entry = time, next(self._serials), key, callback
        heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._current) + _SPARE_ENTRIES:
            self._heap[:] = sorted(self._current.values())

    def cancel(self, key: Hashable) -> None:
        self._current.pop(key, None)

    def earliest(self) -> float:
        """Infinite if no timer is set."""
        heap = self._heap
        while heap and self._current.get(heap[0][2]) is not heap[0]:
            heappop(heap)
        return heap[0][0] if heap else math.inf

    def earliest_except(self, is_ignored: Callable[[Hashable], bool]) -> float:
        return min((entry[0] for key, entry in self._current.items() if not is_ignored(key)), default=math.inf)

    def fire(self, now: float) -> None:
        while self._heap and self._heap[0][0] <= now and self.earliest() <= now:
            _, _, key, callback = heappop(self._heap)
            del self._current[key]
            callback()


def backoff_seconds(failures: int, longest: float = LONGEST_BACKOFF_SECONDS) -> float:
    """The wait after so many failures in a row: a second, doubled each time."""
    return min(2.0 ** min(failures - 1, 16), longest)
