"""Waking the lines for which eviction, or a reservation, may have become possible."""

from __future__ import annotations

from collections.abc import Hashable
from heapq import heappop, heappush

from pumice.cluster.queues import Queue
from pumice.framework.sharing import Asker
from pumice.scheduler.backlog import Backlog, Line
from pumice.scheduler.eviction.evictor import Evictor


class Vigil:
    def __init__(self, backlog: Backlog, evictor: Evictor) -> None:
        self._backlog = backlog
        self._evictor = evictor
        self._watched: dict[Line, tuple[Asker, Hashable]] = {}  # with the chances that each had when it failed
        self._unopposed: dict[Queue, int] = {}  # the highest priority that failed with no lower one to evict
        self._promises = 0  # the most that there were since the last look
        self._times: list[tuple[float, Line]] = []
        self._time_of: dict[Line, float] = {}

    @property
    def next_wake(self) -> float | None:
        times = self._times
        while times and (not times[0][1].size or self._time_of.get(times[0][1]) != times[0][0]):
            time, line = heappop(times)
            if self._time_of.get(line) == time:
                del self._time_of[line]
        return times[0][0] if times else None

    def watch(self, line: Line, asker: Asker, now: float) -> None:
        if not self._evictor.applicable(asker):
            queue, priority = asker.job.queue, asker.job.priority
            if self._evictor.grounds and min(queue.priorities, default=priority) >= priority:
                self._unopposed[queue] = max(priority, self._unopposed.get(queue, priority))
            return
        self._promises = max(self._promises, self._evictor.promises)
        self._watched[line] = asker, self._chances(asker, now, self._evictor.shields(now))
        if (time := self._evictor.next_chance(asker, now)) is not None and self._time_of.get(line) != time:
            self._time_of[line] = time
            heappush(self._times, (time, line))

    def look(self, now: float, *, room_has_changed: bool) -> None:
        while (time := self.next_wake) is not None and time <= now:
            line = heappop(self._times)[1]
            del self._time_of[line]
            self._backlog.wake(line)
        for queue, priority in list(self._unopposed.items()):
            if min(queue.priorities, default=priority) < priority or not any(queue.wanted.values()):
                self._wake_those_unopposed(queue)
        # A pod that takes up its promise was in the way already, and only now can be evicted.
        room_has_changed |= self._evictor.promises < self._promises
        self._promises = self._evictor.promises
        shields = self._evictor.shields(now) if self._watched else None
        for line, (asker, before) in list(self._watched.items()):
            if line.hints is not None and line.size:
                chances = self._chances(asker, now, shields)
                # Room that is kept for a line must be given up when its claim lapses.
                has_lapsed = chances is None and before is not None and line.promised_rows is not None
                is_settled = line.promised_rows is not None and chances == before and not self._could_evict(asker, now)
                if (chances is None and not has_lapsed) or (chances == before and not room_has_changed) or is_settled:
                    self._watched[line] = asker, chances
                    continue
                self._backlog.wake(line)
            del self._watched[line]

    def _wake_those_unopposed(self, queue: Queue) -> None:
        """They fail again, and are watched from then on if the queue has come to hold a lower priority."""
        del self._unopposed[queue]
        for line in list(self._backlog.failed) if any(queue.wanted.values()) else ():
            if line.size and line not in self._watched and line.head().job.queue is queue:
                self._backlog.wake(line)

    def _could_evict(self, asker: Asker, now: float) -> bool:
        return not all(ground.keeps_whole_nodes for ground, _ in self._evictor.openings(asker, now))

    def _chances(self, asker: Asker, now: float, shields: Hashable) -> Hashable:
        openings = tuple([(*each, each[0].leeway()) for each in self._evictor.openings(asker, now)])
        return (openings, shields) if openings else None
