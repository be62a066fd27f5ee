"""Waking the lines for which eviction, or a reservation, may have become possible."""

from __future__ import annotations

from collections.abc import Hashable
from heapq import heappop, heappush

from pumice.cluster.queues import Queue
from pumice.framework.sharing import Asker
from pumice.scheduler.backlog.backlog import Backlog, Bucket
from pumice.scheduler.preemption.preemptor import Preemptor


class PreemptionHints:
    def __init__(self, backlog: Backlog, preemptor: Preemptor) -> None:
        self._backlog = backlog
        self._preemptor = preemptor
        self._watched: dict[Bucket, tuple[Asker, Hashable]] = {}  # with the chances that each had when it failed
        self._unopposed: dict[Queue, int] = {}  # the highest priority that failed with no lower one to evict
        self._reservations = 0  # the most that there were since the last look
        self._times: list[tuple[float, Bucket]] = []
        self._time_of: dict[Bucket, float] = {}

    @property
    def next_wake(self) -> float | None:
        times = self._times
        while times and (not times[0][1].size or self._time_of.get(times[0][1]) != times[0][0]):
            time, bucket = heappop(times)
            if self._time_of.get(bucket) == time:
                del self._time_of[bucket]
        return times[0][0] if times else None

    def watch(self, bucket: Bucket, asker: Asker, now: float) -> None:
        if not self._preemptor.applicable(asker):
            queue, priority = asker.job.queue, asker.job.priority
            if self._preemptor.preemption_rules and min(queue.priorities, default=priority) >= priority:
                self._unopposed[queue] = max(priority, self._unopposed.get(queue, priority))
            return
        self._reservations = max(self._reservations, self._preemptor.reservations)
        self._watched[bucket] = asker, self._chances(asker, now, self._preemptor.protects(now))
        if (time := self._preemptor.next_chance(asker, now)) is not None and self._time_of.get(bucket) != time:
            self._time_of[bucket] = time
            heappush(self._times, (time, bucket))

    def look(self, now: float, *, room_has_changed: bool) -> None:
        while (time := self.next_wake) is not None and time <= now:
            bucket = heappop(self._times)[1]
            del self._time_of[bucket]
            self._backlog.wake(bucket)
        for queue, priority in list(self._unopposed.items()):
            if min(queue.priorities, default=priority) < priority or not any(queue.wanted.values()):
                self._wake_those_unopposed(queue)
        # A pod that takes up its promise was in the way already, and only now can be evicted.
        room_has_changed |= self._preemptor.reservations < self._reservations
        self._reservations = self._preemptor.reservations
        protects = self._preemptor.protects(now) if self._watched else None
        for bucket, (asker, before) in list(self._watched.items()):
            if bucket.hints is not None and bucket.size:
                chances = self._chances(asker, now, protects)
                # Room that is kept for a line must be given up when its claim lapses.
                has_lapsed = chances is None and before is not None and bucket.promised_rows is not None
                is_settled = (
                    bucket.promised_rows is not None and chances == before and not self._could_evict(asker, now)
                )
                if (chances is None and not has_lapsed) or (chances == before and not room_has_changed) or is_settled:
                    self._watched[bucket] = asker, chances
                    continue
                self._backlog.wake(bucket)
            del self._watched[bucket]

    def _wake_those_unopposed(self, queue: Queue) -> None:
        """They fail again, and are watched from then on if the queue has come to hold a lower priority."""
        del self._unopposed[queue]
        for bucket in list(self._backlog.failed) if any(queue.wanted.values()) else ():
            if bucket.size and bucket not in self._watched and bucket.head().job.queue is queue:
                self._backlog.wake(bucket)

    def _could_evict(self, asker: Asker, now: float) -> bool:
        return not all(rule.keeps_whole_nodes for rule, _ in self._preemptor.eligible_rules(asker, now))

    def _chances(self, asker: Asker, now: float, protects: Hashable) -> Hashable:
        eligible_rules = tuple([(*each, each[0].slack()) for each in self._preemptor.eligible_rules(asker, now)])
        return (eligible_rules, protects) if eligible_rules else None
