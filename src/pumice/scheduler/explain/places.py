"""Each waiting job's place in its queue's line, and the estimated starts of those at the front.

They are worked out at most every ten seconds, and only if something has changed. A job that could not start even if
nothing else ran stands behind all that could.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator

from pumice.api.place_in_line import EXACT_PLACES, PlaceInLine, end_of_next_range
from pumice.cluster.gangs import Gang
from pumice.cluster.queues import Queue
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.explain.estimates import estimate_starts
from pumice.scheduler.explain.out_of_reach import OutOfReach
from pumice.scheduler.order import Rank
from pumice.scheduler.scheduler import Scheduler

Waiter = Gang | str
"""A gang, or the UID of a pod that is in none."""

_PAUSE_SECONDS = 10
_REFRESHED_PER_SECOND = 20  # of the jobs at the fronts of all lines


class Places:
    """The lines as they last stood. A job that has come since gets a place only if no other has been told that one."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._lines: dict[Queue, list[Waiter]] = {}
        self._ranks: dict[Queue, list[Rank]] = {}
        self._starts: dict[Waiter, float] = {}
        self._out_of_reach = OutOfReach(scheduler)
        self._as_of: Hashable = None
        self._paused_until = -math.inf
        self._good_until = math.inf  # when an end that the estimates count on would be overdue

    @property
    def count(self) -> int:
        return sum(map(len, self._lines.values()))

    def update(self, now: float) -> list[Waiter]:
        """Returns the jobs whose place, estimate or reason may no longer be what they were told."""
        if now < self._paused_until or (now < self._good_until and self._circumstances() == self._as_of):
            return []
        before, self._lines, self._ranks = self._lines, {}, {}
        self._out_of_reach = OutOfReach(self._scheduler)
        for queue, ranks in self._waiting().items():
            # In its last order, since sorting what is nearly in order takes one pass.
            line = [*(each for each in before.get(queue, ()) if each in ranks), *ranks]
            self._lines[queue] = line = sorted(dict.fromkeys(line), key=ranks.__getitem__)
            self._ranks[queue] = list(map(ranks.__getitem__, line))
        front = [each for line in self._lines.values() for each in line[:EXACT_PLACES]]
        starts, self._good_until = estimate_starts(self._scheduler, self._worth_estimating())
        self._starts = {waiter: 60.0 * math.ceil(start / 60) for waiter, start in starts.items()}
        self._as_of = self._circumstances()
        self._paused_until = now + max(_PAUSE_SECONDS, len(front) / _REFRESHED_PER_SECOND) if front else now
        return front + [each for queue, line in self._lines.items() for each in _moved(line, before.get(queue, []))]

    def of_unit(self, unit: QueuedUnit) -> PlaceInLine | None:
        return self._place(unit.gang or unit.owner, unit.job.queue, self._rank(unit))

    def is_far_back(self, unit: QueuedUnit) -> bool:
        ranks = self._ranks.get(unit.job.queue, ())
        return len(ranks) >= EXACT_PLACES and self._rank(unit) > ranks[EXACT_PLACES - 1]

    def of_gang(self, gang: Gang) -> PlaceInLine | None:
        """None unless it waits for its minimum, and a place would tell it something."""
        updates = self._scheduler.updates
        if unit := updates.unit_of(gang) or updates.held_back.get(gang, (None,))[0]:
            return self.of_unit(unit)
        if gang.job and (rank := self._scheduler.admission.rank_of(gang)):
            return self._place(gang, gang.job.queue, self._like_a_units(gang, rank))
        return None

    def _place(self, waiter: Waiter, queue: Queue, rank: Rank) -> PlaceInLine | None:
        if queue.problem:
            return None
        line, ranks = self._lines.setdefault(queue, []), self._ranks.setdefault(queue, [])
        pods = waiter.waiting if isinstance(waiter, Gang) else {}  # a lone pod may have been given a group since
        told = [index for index, each in enumerate(line[:EXACT_PLACES]) if each == waiter or each in pods]
        index = told[0] if told else bisect_left(ranks, rank)
        if not told and index < EXACT_PLACES:
            if index < len(line):
                self._as_of = None  # so that the next update tells it, with those that it goes before
                return None
            line.append(waiter)
            ranks.append(rank)
        return PlaceInLine.at(queue.name, index + 1, self._starts.get(waiter))

    def _waiting(self) -> dict[Queue, dict[Waiter, Rank]]:
        scheduler = self._scheduler
        waiting: defaultdict[Queue, dict[Waiter, Rank]] = defaultdict(dict)
        queued = (unit for bucket in scheduler.backlog.buckets for unit in bucket)
        for units in (queued, (unit for unit, _ in scheduler.updates.held_back.values())):
            for unit in units:
                ranks, waiter, own = waiting[unit.job.queue], unit.gang or unit.owner, self._rank(unit)
                ranks[waiter] = min(own, ranks.get(waiter, own))  # a gang that is growing may have several units
        for gang in scheduler.admission.held_back:
            if gang.job and (rank := scheduler.admission.rank_of(gang)):
                waiting[gang.job.queue][gang] = self._like_a_units(gang, rank)
        return {queue: ranks for queue, ranks in waiting.items() if not queue.problem}

    def _rank(self, unit: QueuedUnit) -> Rank:
        """A gang that has lost members goes first, whatever its own rank."""
        rank = unit.rank
        if unit.gang is not None and not unit.is_minimum:  # the rank of a member follows that of its job
            rank = rank[: rank.index(unit.job.obj.uid) + 1]
        return self._out_of_reach.has_unit(unit), unit.bucket is None or unit.bucket.queue is not None, *rank

    def _like_a_units(self, gang: Gang, rank: Rank) -> Rank:
        rank = rank if self._scheduler.cluster.applications is None else (True, *rank)
        return self._out_of_reach.has_group(gang), True, *rank

    def _worth_estimating(self) -> set[Waiter]:
        """A group that is not admitted may have no pods to try, so nothing can be said of it or of those behind it."""
        wanted = set[Waiter]()
        for line in self._lines.values():
            for waiter in line[:EXACT_PLACES]:
                if isinstance(waiter, Gang) and self._scheduler.admission.rank_of(waiter):
                    break
                wanted.add(waiter)
        return wanted

    def _circumstances(self) -> Hashable:
        cluster = self._scheduler.cluster
        holds = *cluster.reservations.node_holds, *cluster.reservations.quota_holds.values()
        return cluster.placements.commits, cluster.changes.round, cluster.reservations.log.end, holds


def _moved(line: list[Waiter], before: list[Waiter]) -> Iterator[Waiter]:
    """Those behind the front that are in another range of places than they were."""
    first = EXACT_PLACES
    while first < len(line):
        last = end_of_next_range(first)
        stayed = set(before[first:last])
        yield from (each for each in line[first:last] if each not in stayed)
        first = last
