"""When waiting jobs will start, if the pods that run end as they have declared and nothing else arrives.

The cluster is played forward in one trial, by the scheduler's own placement and order. A pod that declares nothing, or
has overrun, is taken never to end. Nothing is preempted, so a job that has a right to preempt gets no estimate.
The work is limited, and a job that is not reached within it gets none either, unless room is held for it.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from heapq import heappop, heappush, nsmallest
from operator import attrgetter
from typing import Any, NamedTuple

from pumice.api.pod import Pod
from pumice.api.run_times import UNKNOWN
from pumice.cluster.end_times import EndTime, EndTimes, declared_run_time
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.placements import Trial
from pumice.cluster.queues import Queue, UsageView, post
from pumice.cluster.reservations import Hold, ReservationKind
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backfill.earliest_start import earliest_start
from pumice.scheduler.backfill.precedence import Precedence
from pumice.scheduler.backfill.quotas import endings_for_quota, needs_much
from pumice.scheduler.backfill.reservation import BackfillHold, NodeHold, start_after
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.calendar.booking import Booking
from pumice.scheduler.fair_share import FairShare
from pumice.scheduler.order import Rank
from pumice.scheduler.placement.place import place
from pumice.scheduler.preemption.shortage import shortage_now
from pumice.scheduler.scheduler import Scheduler

_GRACE_SECONDS = 120  # few pods end on the second, and one that is a little late is still counted on
_MOST_WORK = 4000  # in units of some 10 µs, such as one pod's going
_WORK_OF_A_POD, _WORK_OF_AN_ATTEMPT = 6, 12
_MOST_ALIKE = 100  # of one bucket's units


class Estimates(NamedTuple):
    """The starts that could be told, by gang or by the UID of a lone pod."""

    starts: dict[Gang | str, float]
    good_until: float  # when they must be worked out again, though nothing changes


def estimate_starts(scheduler: Scheduler, wanted: Collection[Gang | str]) -> Estimates:
    if not wanted or scheduler.policy.extenders:  # only they know what they would allow
        return Estimates({}, math.inf)
    forecast, now = _Forecast(scheduler), scheduler.cluster.now
    if (first := forecast.next_time()) == math.inf:
        return Estimates({}, math.inf)
    holds = [each for each in _holds(scheduler) if isinstance(each, BackfillHold)]
    preemptors = {waiter for waiter in wanted if _may_preempt(scheduler, waiter)}
    starts = forecast.play(set(wanted) - preemptors, holds)
    for hold in holds if forecast.is_cut_short else ():
        if hold.start > now and all(now <= each.declared < UNKNOWN for each in hold.awaited):
            starts.setdefault(hold.unit.gang or hold.unit.owner, hold.start)
    told = {waiter: start for waiter, start in starts.items() if waiter in wanted and waiter not in preemptors}
    return Estimates(told, first + _GRACE_SECONDS)


def _holds(scheduler: Scheduler) -> list[Hold]:
    table = scheduler.cluster.reservations
    return [*table.node_holds, *table.quota_holds.values()]


def _may_preempt(scheduler: Scheduler, waiter: Gang | str) -> bool:
    """Unless it already has, it may start as soon as its victims and the pods that have ended make room together."""
    unit = scheduler.updates.unit_of(waiter)
    if unit is None or unit.pods[0].uid in scheduler.cluster.reservations.by_uid:
        return False
    return any(scheduler.preemptor.eligible_rules(unit, scheduler.cluster.now, evicts=True))


@dataclass(eq=False)
class _Alike:
    """Units that would all fail if the first did, in order."""

    units: list[tuple[Rank, PendingUnit]]
    pod_classes: tuple[PodClass, ...]
    goes_first: bool = False
    not_before: float = -math.inf
    lacks_nodes: bool = False  # then only room that comes free is worth another attempt
    holds_nothing_before: float = -math.inf

    @property
    def queue(self) -> Queue:
        return self.units[0][1].job.queue

    def __lt__(self, other: _Alike) -> bool:
        return False


class _Held(Hold):
    """As in backfill: room that others may have only if they end by `start`, or leave enough for the holder."""

    notice = ""

    def __init__(
        self, unit: QueuedUnit, start: float, leaving: Iterable[EndTime], pods: Mapping[int, list[Pod]] = {}
    ) -> None:
        super().__init__(owner=unit.owner, kind=ReservationKind.BACKFILL, job=unit.job, pod=unit.pods[0])
        self.unit, self.start, self.rows, self._pods = unit, start, pods.keys(), pods
        self.leaving = {each.uid: each.placement for each in leaving}  # by the start

    def reason_for(self, pod: Pod) -> str:
        return "node(s) were held"

    def blocks(self, pod: Pod, row: int) -> bool:
        cluster = self.unit.cluster
        staying = [each.pod for uid, each in cluster.placements.on_row[row].items() if uid not in self.leaving]
        charges = [dict(each.spec.requests.charge) for each in (pod, *self._pods[row], *staying)]
        return any(
            sum(each.get(name, 0) for each in charges) > cluster.nodes.resource(name).allocatable_at[row]
            for name in charges[0].keys() & charges[1].keys()
        )

    def lacks_quota_beside(self, other: PendingUnit) -> bool:
        queue, placed, wanted = self.job.queue, self.unit.cluster.placements.by_uid, dict(self.unit.demand)
        leaving = [dict(each.charged) for uid, each in self.leaving.items() if uid in placed]
        return any(
            queue.used[name] - sum(each.get(name, 0) for each in leaving) + wanted[name] + amount > queue.limit[name]
            for name, amount in other.demand
            if name in wanted and name in queue.limit
        )


class _Forecast:
    """One run forward. Whatever it changes is undone when `play` returns."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._time, self._work = self._cluster.now, 0.0
        self._running = self._cluster.shared(EndTimes).counted_on_by(self._time)
        oldest = self._time - _GRACE_SECONDS
        self._ends = [each for each in self._running if oldest < each.declared < UNKNOWN]  # sorted, and so a heap
        self._bookings = [each for each in _holds(scheduler) if isinstance(each, Booking)]
        waits = (wait.until for _, wait in scheduler.updates.held_back.values())
        times = {*waits, *(time for each in self._bookings for time in (each.start, each.end))}
        self._other_times = sorted(time for time in times if time > self._time)
        self._precedence = Precedence(scheduler.picker, scheduler.updates, scheduler.shares)
        self._waiting: list[_Alike] = []
        self._node_hold: _Held | None = None
        self._quota_holds: dict[Queue, _Held] = {}
        self._freed: set[int] = set()
        self._starts: dict[Gang | str, float] = {}

    @property
    def is_cut_short(self) -> bool:
        return self._work > _MOST_WORK

    def next_time(self) -> float:
        return min([math.inf, *(each.declared for each in self._ends[:1]), *self._other_times[:1]])

    def play(self, wanted: set[Gang | str], holds: list[BackfillHold]) -> dict[Gang | str, float]:
        self._waiting = list(self._line_up())
        for hold in holds:
            if isinstance(hold, NodeHold):
                self._hold_nodes(hold.unit, hold.awaited, hold.assignments)
            else:
                self._quota_holds[hold.job.queue] = _Held(hold.unit, hold.start, hold.awaited)
        # The terms of these two kinds go by the real time.
        others = [each for each in _holds(self._scheduler) if not isinstance(each, (BackfillHold, Booking))]
        fair_share = self._scheduler.hooks.find(FairShare)
        with (
            self._holding(others),
            self._with_own_demand(),
            fair_share.looking_ahead() if fair_share else nullcontext() as past_use,
            self._cluster.trial() as trial,
        ):
            while not wanted <= self._starts.keys() and (time := self.next_time()) < math.inf:
                self._time = max(time, self._time)
                has_evicted = self._end_what_is_due(trial)
                if past_use:
                    past_use.advance(self._time)
                self._start_what_fits()
                if past_use:
                    past_use.advance(self._time)
                if has_evicted or self.is_cut_short:  # those evicted come back, and where in line is not known
                    break
        return self._starts

    @contextmanager
    def _holding(self, holds: list[Hold]) -> Iterator[None]:
        table = self._cluster.reservations
        before, table.node_holds, table.quota_holds = (table.node_holds, table.quota_holds), holds, {}
        try:
            yield
        finally:
            table.node_holds, table.quota_holds = before

    @contextmanager
    def _with_own_demand(self) -> Iterator[None]:
        """What a queue deserves follows what it waits for, which no trial covers, and is kept for a round."""
        before = {each.queue: each.queue.wanted for each in self._waiting}
        try:
            for queue, wanted in before.items():
                queue.wanted = wanted.copy()
            yield
        finally:
            for queue, wanted in before.items():
                queue.wanted = wanted
            self._cluster.changes.round += 1

    def _line_up(self) -> Iterator[_Alike]:
        updates = self._scheduler.updates
        for bucket in self._scheduler.backlog.buckets:
            units = [
                each for each in nsmallest(_MOST_ALIKE, bucket, key=attrgetter("rank")) if not each.job.queue.problem
            ]
            if ranked := [each for unit in units for each in self._split(unit)][:_MOST_ALIKE]:
                lacks_nodes = bucket.hints is not None and not self._scheduler.backlog.is_at_a_limit(bucket)
                yield _Alike(ranked, bucket.pod_classes, goes_first=bucket.queue is None, lacks_nodes=lacks_nodes)
        for unit, wait in updates.held_back.values():
            if wait.until < math.inf:
                yield _Alike([(unit.rank, unit)], unit.pod_classes, not_before=wait.until)

    def _split(self, unit: QueuedUnit) -> Iterable[tuple[Rank, PendingUnit]]:
        """One unit stands for all the like pods of a gang that is growing."""
        if unit.gang is None or unit.is_minimum or len(unit.pods) > 1:
            return [(unit.rank, unit)]
        pods = zip(self._scheduler.updates.pods_of(unit), range(_MOST_ALIKE), strict=False)
        return [(unit.rank, PendingUnit.of_pod(self._cluster, pod)) for pod, _ in pods]

    def _end_what_is_due(self, trial: Trial) -> bool:
        """Returns whether a booking began, and evicted pods."""
        placed, evicted = self._cluster.placements.by_uid, list[Placement]()
        while self._ends and self._ends[0].declared <= self._time and not self.is_cut_short:
            end = heappop(self._ends)
            del self._running[bisect_left(self._running, end[:2])]
            trial.remove(placed[end.uid])
            self._freed.add(end.placement.row)
            self._work += 1
        while self._other_times and self._other_times[0] <= self._time:
            del self._other_times[0]
        for booking in self._bookings:
            if self._time in (booking.start, booking.end):
                self._freed |= booking.rows
            if self._time == booking.start and not booking.is_active:
                evicted += [each for row in booking.rows for each in booking.outsiders(row) if each not in evicted]
        for placement in evicted:
            trial.remove(placement)
        if evicted:
            self._running = [each for each in self._running if each.uid in placed]
        return bool(evicted)

    def _start_what_fits(self) -> None:
        """As in a cycle, a queue goes past its share only once the others have had their turn."""
        self._waiting = [each for each in self._waiting if each.units]
        if is_contested := len({each.queue for each in self._waiting}) > 1:
            self._cluster.changes.round += 1
            self._work += len(self._cluster.queues.by_name) * _WORK_OF_A_POD
        is_short = is_contested and self._scheduler.shares.is_short()
        if is_short and len({each.queue for each in self._waiting if self._is_awake(each)}) > 1:
            self._take_turns(within_shares=True)
        self._take_turns(within_shares=False)
        self._freed.clear()

    def _take_turns(self, *, within_shares: bool) -> None:
        ranks: dict[Queue, Rank] = {}

        def entry(alike: _Alike) -> tuple[Any, ...]:
            if alike.queue not in ranks:
                ranks[alike.queue] = self._rank_of(alike.queue)
            return not alike.goes_first, ranks[alike.queue], alike.units[0][0], alike

        def all_entries() -> list[tuple[Any, ...]]:
            self._work += len(self._waiting) / 3
            return sorted(entry(each) for each in self._waiting if each.units and each.not_before <= self._time)

        heap = all_entries()
        while heap and not self.is_cut_short:
            alike = (first := heappop(heap))[-1]
            if (current := entry(alike)) != first:
                heappush(heap, current)
                continue
            is_awake, holder, count = self._is_awake(alike), self._node_hold, len(self._waiting)
            if within_shares and is_awake and self._scheduler.shares.must_yield(alike.queue, alike.units[0][1].demand):
                continue
            if has_started := is_awake and self._start_one_of(alike):
                ranks.clear()
            else:
                self._hold_room(alike)
            if (holder and holder is not self._node_hold) or count != len(self._waiting):
                heap = all_entries()  # those that were passed get another chance
            elif has_started and alike.units:
                heappush(heap, entry(alike))

    def _rank_of(self, queue: Queue) -> Rank:
        shares = self._scheduler.shares
        return tuple(map(shares.rank, queue.path[-2::-1])) if shares.orders_queues else ()

    def _start_one_of(self, alike: _Alike) -> bool:
        """The first, or else one that a hold lets in where it keeps the first out."""
        first = alike.units[0][1]
        holds = [each for each in (self._node_hold, self._quota_holds.get(first.job.queue)) if each]
        holds = [each for each in holds if self._keeps_out(each, first)]
        others = (
            index
            for index, (_, unit) in enumerate(alike.units if holds else ())
            if not all(self._keeps_out(each, unit) for each in holds)
        )
        for index in (0, next(others, None)):
            if index is not None and self._start(alike, alike.units[index][1]):
                del alike.units[index]
                return True
        return False

    def _is_awake(self, alike: _Alike) -> bool:
        if not alike.lacks_nodes:
            return True
        self._work += len(self._freed) / 4
        unit = alike.units[0][1]
        if not any(each.wide or self._fits_in_freed_room(each) for each in alike.pod_classes):
            return False
        self._work += _WORK_OF_A_POD * (len(unit.pods) > 1)
        return len(unit.pods) == 1 or shortage_now(self._scheduler.picker, unit, None) is None

    def _fits_in_freed_room(self, pod_class: PodClass) -> bool:
        wanted = [(self._cluster.nodes.resource(name).free_at, size) for name, size in pod_class.amounts if size > 0]
        return any(all(free[row] >= size for free, size in wanted) for row in self._freed)

    def _keeps_out(self, held: _Held, unit: PendingUnit) -> bool:
        return self._time + unit.run_time > held.start and not self._precedence.is_exempt(unit.pods[0], held.unit)

    def _start(self, alike: _Alike, unit: PendingUnit) -> bool:
        cluster, queue, nodes = self._cluster, unit.job.queue, self._node_hold
        if (quota := self._quota_holds.get(queue)) and self._keeps_out(quota, unit) and quota.lacks_quota_beside(unit):
            alike.lacks_nodes = False
            return False
        position = cluster.placements.log.end
        in_way = [nodes] if nodes and self._keeps_out(nodes, unit) else []
        with self._holding([*cluster.reservations.node_holds, *in_way]), self._booked_against(unit):
            result = place(self._scheduler.picker, unit)
        self._work += _WORK_OF_AN_ATTEMPT + _WORK_OF_A_POD * (cluster.placements.log.end - position)
        if not result.placements:
            alike.lacks_nodes = not getattr(result, "limits", ())
            return False
        self._started(unit, result.placements)
        return True

    def _booked_against(self, unit: PendingUnit) -> AbstractContextManager[None]:
        rows = frozenset[int]().union(*[each.will_block(unit.pods, self._time) for each in self._bookings])
        return self._cluster.reservations.closing(unit.job, rows) if rows else nullcontext()

    def _started(self, unit: PendingUnit, placements: Iterable[Placement]) -> None:
        cluster, gang, now = self._cluster, unit.gang, self._time
        if gang is None or gang.is_ready:
            self._starts.setdefault(gang or unit.owner, now)
        for each in placements:
            post(unit.job.queue.wanted, each.pod.spec.requests.amounts, -1)
            declared = now + declared_run_time(cluster, each.pod)
            assumed = declared if declared < UNKNOWN else now + cluster.shared(EndTimes).patience
            insort(self._running, end := EndTime(assumed, each.pod.uid, now, declared, each))
            if declared < UNKNOWN:
                heappush(self._ends, end)
            for held in filter(None, (self._node_hold, self._quota_holds.get(unit.job.queue))):
                held.leaving |= {end.uid: each} if declared <= held.start else {}
        if self._node_hold and self._node_hold.unit.owner == unit.owner:
            self._freed.update(self._node_hold.rows)
            self._node_hold = None
        if (quota := self._quota_holds.get(unit.job.queue)) and quota.unit.owner == unit.owner:
            del self._quota_holds[unit.job.queue]
        if gang is not None and unit.is_minimum and (left := [p for p in unit.pods if p.uid not in gang.placements]):
            rank = self._scheduler.order.of_job(unit.job, gang)
            rank = rank if cluster.applications is None else (True, *rank)
            units = [(rank, PendingUnit.of_pod(cluster, pod)) for pod in left[:_MOST_ALIKE]]
            self._waiting.append(_Alike(units, unit.pod_classes))

    def _hold_room(self, alike: _Alike) -> None:
        """For a unit that has failed, as `short-waits` would."""
        patience, picker, unit = self._scheduler.policy.patience, self._scheduler.picker, alike.units[0][1]
        if not patience or self._time < alike.holds_nothing_before or not isinstance(unit, QueuedUnit):
            return
        queue, self._work = unit.job.queue, self._work + 3
        is_within_limits = not unit.job.excess(unit.demand, UsageView.CAUTIOUS)
        wants_nodes = is_within_limits and self._may_take(unit, self._node_hold)
        is_large = queue.limit and needs_much(queue, picker.sure_demand(unit))
        wants_quota = is_large and self._may_take(unit, self._quota_holds.get(queue))
        if not (wants_nodes or wants_quota):
            return
        position, ends = self._cluster.placements.log.end, self._counted_on()
        with self._booked_against(unit):
            plan = earliest_start(picker, unit, lambda: ends)
        self._work += 3 * _WORK_OF_AN_ATTEMPT + 2 * (self._cluster.placements.log.end - position) + len(ends) / 500
        start = math.inf if plan is None else start_after(plan.awaited)
        if plan is None or start - patience > self._time:
            alike.holds_nothing_before = start - patience
            return
        if wants_nodes and (plan.awaited or self._node_hold):
            pods: dict[int, list[Pod]] = {}
            for each in plan.assignments:
                pods.setdefault(each.row, []).append(each.pod)
            self._hold_nodes(unit, plan.awaited, pods)
        if wants_quota and (awaited := endings_for_quota(queue, picker.sure_demand(unit), ends, start)) is not None:
            self._quota_holds[queue] = _Held(unit, max(start, start_after(awaited)), awaited)

    def _may_take(self, unit: QueuedUnit, held: _Held | None) -> bool:
        return held is None or self._precedence.displaces(unit, held.unit)

    def _hold_nodes(self, unit: QueuedUnit, awaited: list[EndTime], pods: Mapping[int, list[Pod]]) -> None:
        start = start_after(awaited)
        leaving = self._running[: bisect_right(self._running, start, key=attrgetter("assumed"))]
        self._freed.update(self._node_hold.rows if self._node_hold else ())
        self._node_hold = _Held(unit, start, [*awaited, *(each for each in leaving if each.declared <= start)], pods)

    def _counted_on(self) -> list[EndTime]:
        running = self._running
        return running[bisect_left(running, (self._time,)) : bisect_left(running, (math.inf,))]
