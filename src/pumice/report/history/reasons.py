"""The part of a history that says why jobs waited, while they did."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import count, islice

from pumice.api.kinds import POD_GROUP
from pumice.api.place_in_line import IN_LINE, PlaceInLine
from pumice.cluster.gangs import Gang
from pumice.report.history.jobs import Entry
from pumice.report.history.records import History, PastReason, Wait
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.explain.gangs import obstacles_before_nodes
from pumice.scheduler.explain.places import Places
from pumice.scheduler.explain.reasons import Reasons
from pumice.scheduler.scheduler import Scheduler

_GROWTH = 3  # of a wait between two looks, so that a long one costs few


class ReasonTracker:
    """Looks at why each job waits when it begins to, and then less and less often."""

    def __init__(self, history: History, least_pause: float) -> None:
        self._history, self._least_pause = history, least_pause
        self._due: list[tuple[float, int, Entry, Wait, str]] = []  # a heap, each with the reason last noted
        self._serials = count()

    def began(self, entry: Entry, wait: Wait) -> None:
        heappush(self._due, (self._history.now, next(self._serials), entry, wait, ""))

    def look(self, why: Callable[[Entry], str]) -> Iterator[None]:
        """Yields after each job, so that a live history can pause."""
        history, rows = self._history, dict[str, PastReason]()
        while self._due and self._due[0][0] <= (now := history.now):
            *_, entry, wait, last = heappop(self._due)
            if entry.wait is wait:
                if (message := why(entry) or last) != last:
                    if message not in rows:
                        rows[message] = history.past_reasons.add(PastReason(now, message, []))
                        history.retire(rows[message])
                    rows[message].jobs.append(wait.job)
                later = now + max(self._least_pause, (_GROWTH - 1) * (now - max(wait.start, 0)))
                heappush(self._due, (later, next(self._serials), entry, wait, message))
            yield


def _waiter_of(scheduler: Scheduler, entry: Entry) -> QueuedUnit | Gang | None:
    """What stands for a job in the backlog, or else its gang."""
    cluster, updates = scheduler.cluster, scheduler.updates
    pod = next(iter(entry.pending.values()), None)
    gang = cluster.gang_of(pod) if pod else cluster.gangs.get(entry.group) if entry.group else None
    # Like pods that start one by one share the unit of the first.
    owners: list[Gang | str | None] = [gang, pod.uid if pod else None, *(islice(gang.waiting, 1) if gang else ())]
    for owner in filter(None, owners):
        if unit := updates.unit_of(owner):
            return unit
        if owner in updates.held_back:
            return updates.held_back[owner][0]
    return gang


def place_in_line(scheduler: Scheduler, places: Places | None, entry: Entry) -> PlaceInLine | None:
    """Without `places` it is read from the job's status, which the scheduler in charge may keep."""
    if places is None:
        group = scheduler.cluster.store.get(*entry.group) if entry.group and entry.group[0] is POD_GROUP else None
        conditions = group.body.status.conditions if group else ()
        return next((PlaceInLine.read(each.message) for each in conditions if each.type == IN_LINE), None)
    waiter = _waiter_of(scheduler, entry)
    return places.of_gang(waiter) if isinstance(waiter, Gang) else places.of_unit(waiter) if waiter else None


def scheduler_says(scheduler: Scheduler, reasons: Reasons, entry: Entry) -> str:
    """What a report would write now, for a simulation, which makes one only at its end. Empty if it has no say."""
    waiter = _waiter_of(scheduler, entry)
    if isinstance(waiter, Gang):
        obstacles = waiter.application is None and obstacles_before_nodes(scheduler, waiter, [*waiter.waiting.values()])
        return next(iter(obstacles.values())) if obstacles else ""
    if waiter is None:
        return ""
    if held := scheduler.updates.held_back.get(waiter.owner):
        return held[1].message
    if waiter.bucket is None or waiter.bucket.hints is None:
        return ""
    return (reasons.of_gang(waiter) if isinstance(waiter.owner, Gang) else next(reasons.of_single(waiter))[1]).message
