"""Who has room held for it, and who may go ahead meanwhile.

The first turn in order that finds no room gets the hold, and keeps it until it starts. Only a better right, or a job of
a larger class that is also ahead in order, takes it away. There is one hold on nodes, and one on each queue's limit.
Nothing is stored: after a restart the turns are taken in the same order, and the first that fails gets the hold again.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable

from pumice.cluster.changes import Changes, Reads
from pumice.cluster.end_times import EndTime, EndTimes, declared_run_time
from pumice.cluster.gangs import Gang
from pumice.cluster.queues import Queue, UsageView
from pumice.framework.sharing import Shares
from pumice.scheduler.backfill.earliest_start import EarliestStart, earliest_start
from pumice.scheduler.backfill.precedence import Precedence, entitlement
from pumice.scheduler.backfill.quotas import endings_for_quota, needs_much
from pumice.scheduler.backfill.reservation import Hold, NodeHold, QuotaHold, start_after
from pumice.scheduler.backlog.backlog import Bucket, PendingUnit
from pumice.scheduler.backlog.updates import BacklogUpdates
from pumice.scheduler.placement.nodes import NodePicker

_NODE_PODS = Reads.NODE_PODS.value


class Backfill:
    """The holds themselves are the chooser's, which is where they take effect."""

    def __init__(self, picker: NodePicker, updates: BacklogUpdates, shares: Shares, patience: float) -> None:
        self._picker, self._cluster = picker, picker.cluster
        self._updates, self._backlog = updates, updates.backlog
        self._precedence = Precedence(self._cluster, updates, shares)
        self._end_times = self._cluster.shared(EndTimes)
        self._end_times.patience = patience
        self._is_stale = False
        self._stale_queues: dict[Queue, None] = {}
        self._is_on_offer = False  # nobody holds nodes, and a line that sleeps may be due them
        self._next_in_line: PendingUnit | None = None  # the best of those, once it has been sought
        self._hopeless: set[Bucket] = set()  # no ending would make room for them
        self._hopeless_as_of: Hashable = None
        self._alternates: dict[
            Bucket, list[PendingUnit]
        ] = {}  # who is tried in place of a head that a hold bars, last first
        self._takers: set[tuple[PendingUnit, type[Hold]]] = set()
        self._takers_as_of = 0
        updates.on_filed = self._filed

    @property
    def next_wake(self) -> float | None:
        holds: list[Hold | None] = [self._picker.hold, *self._picker.quota_holds.values()]
        return min([each.lapses for each in holds if each and each.lapses < math.inf], default=None)

    @property
    def is_due(self) -> bool:
        return self._is_stale or self._is_on_offer or bool(self._stale_queues)

    def advance(self, now: float) -> None:
        self._end_times.now, picker = now, self._picker
        if self._precedence.is_before_any_attempt:
            self._precedence.is_before_any_attempt, picker.hold, picker.quota_holds = False, None, {}
        self._is_stale |= picker.hold is not None and picker.hold.lapses <= now
        for queue, hold in picker.quota_holds.items():
            if hold.lapses <= now:
                self._stale_queues[queue] = None

    def declarations_changed(self, gang: Gang) -> None:
        if gang.placements:
            self._end_times.read_again(gang)
            self.start_afresh()

    def start_afresh(self) -> None:
        """Anything that a hold rests on may have changed."""
        self._hopeless.clear()
        self._stale_queues |= dict.fromkeys(self._picker.quota_holds)
        self._is_stale, self._is_on_offer = self._picker.hold is not None, self._picker.hold is None

    def hear(self, changes: Changes) -> None:
        hold = self._picker.hold
        if self._hopeless and self._hopeless_as_of != self._circumstances():
            self._hopeless.clear()
            self._is_on_offer = hold is None
        if changes.nodes:
            self._alternates.clear()
        if changes.accounts:
            self._stale_queues |= {queue: None for queue in self._picker.quota_holds if queue in changes.accounts}
            self._is_on_offer |= hold is None and bool(self._backlog.failed)
        if hold is not None:
            self._is_stale = self._is_stale or self._bears_on(hold, changes)
            for bucket in list(self._backlog.failed) if changes.accounts else ():
                if (
                    bucket.queue and bucket.queue in changes.accounts and entitlement(bucket.queue)
                ):  # it may be within that now
                    self._backlog.wake(bucket)

    def next_unit(self) -> PendingUnit | None:
        """`Backlog.first`, once the holds are up to date."""
        self._review_nodes()
        for queue, hold in self._picker.quota_holds.items():
            if not self._may_hold(hold.unit):
                self._stale_queues[queue] = None
        while self._stale_queues:
            self._review_quota(self._stale_queues.popitem()[0])
        unit = self._backlog.first()
        while self._is_on_offer and (best := self._best_asleep()):
            if unit is not None and self._precedence.standing(unit) <= self._precedence.standing(best):
                break
            self._hold_nodes(best)
            unit = self._backlog.first()
        if unit is None or unit.bucket is None:
            return None
        alternates = self._alternates.get(unit.bucket)
        while alternates:
            if (alternate := alternates.pop()).bucket is unit.bucket:
                return alternate
        return unit

    def failed(self, unit: PendingUnit, bucket: Bucket) -> None:
        """A turn has found no room, and its line has gone to sleep."""
        untried = self._alternates.pop(bucket, [])
        if any(pod_class.wide for pod_class in bucket.pod_classes):  # any pod's coming may have given it hope
            self._hopeless.discard(bucket)
        self._offer_quota(unit)
        if (hold := self._picker.hold) and unit is hold.unit:
            if not hold.awaited:  # it has all the room that it wants, so something else keeps it waiting
                self._mark_hopeless(bucket)
        elif self._may_hold_nodes(unit) and self._may_take(unit, hold) and (start_plan := self._start_plan(unit)):
            if start_plan.awaited or hold is not None:
                self._replace_node_hold(NodeHold(self._picker, self._precedence, unit, start_plan))
            else:
                self._mark_hopeless(bucket)
        # A deputy that fails leaves only those after it, or two holds could have two turns stand in for each other.
        others = bucket if unit is bucket.head() else untried
        if bucket.hints is not None and (alternates := self._alternates_of(unit, bucket, others)):
            self._alternates[bucket] = alternates
            self._backlog.wake(bucket)

    def foresee(self) -> None:
        """For explaining a cluster in which no turn has been taken: holds that last until the next cycle."""
        picker, precedence = self._picker, self._precedence
        if picker.hold or picker.quota_holds or precedence.is_before_any_attempt or not self._backlog.is_awake:
            return
        precedence.is_before_any_attempt = True
        for unit in sorted([bucket.head() for bucket in self._backlog.buckets], key=precedence.standing):
            start_plan = self._start_plan(unit) if picker.hold is None and self._may_hold_nodes(unit) else None
            if start_plan and start_plan.awaited:
                picker.hold = NodeHold(picker, precedence, unit, start_plan)
            if not start_plan or start_plan.awaited:
                self._offer_quota(unit)

    def _filed(self, unit: PendingUnit) -> None:
        """Turns of one line differ in how long they run, so a newcomer may get in where the rest could not."""
        bucket = unit.bucket
        unit.run_time = max([declared_run_time(self._cluster, pod) for pod in unit.pods])
        if (
            bucket
            and bucket.hints is not None
            and any(unit.run_time <= each.seconds_left for each in self._in_way(bucket))
        ):
            self._backlog.wake(bucket)

    def _in_way(self, bucket: Bucket) -> list[Hold]:
        """The holds that may be what keeps a line waiting."""
        if self._backlog.is_at_a_limit(bucket):
            quota = self._picker.quota_holds.get(bucket.head().job.queue)
            return [quota] if quota else []
        hold = self._picker.hold
        return [hold] if hold and any(map(bucket.has_room_on, hold.assignments)) else []

    def _alternates_of(self, unit: PendingUnit, bucket: Bucket, others: Iterable[PendingUnit]) -> list[PendingUnit]:
        for hold in self._in_way(bucket) if bucket.size > 1 else ():
            if any(map(hold.binds, unit.pods)):
                seconds = hold.seconds_left
                in_time = [each for each in others if each.run_time <= seconds or each is hold.unit]
                return sorted(in_time, key=lambda each: (each is not hold.unit, each.rank), reverse=True)
        return []

    def _bears_on(self, hold: NodeHold, changes: Changes) -> bool:
        bucket, placed = hold.unit.bucket, self._cluster.placements.by_uid
        for row, changed in changes.nodes.items():
            if row in hold.assignments or changed != _NODE_PODS or (bucket and bucket.has_room_on(row)):
                return True
        # A pod that the hold does not bind, such as another scheduler's, may have taken the room.
        intruders = (
            placed[pod.uid] for pod in changes.pods if pod.uid in placed and placed[pod.uid].row in hold.assignments
        )
        return any(each.job is None or self._precedence.is_exempt(each.pod, hold.unit) for each in intruders)

    def _review_nodes(self) -> None:
        if (hold := self._picker.hold) is not None:
            unit = self._updates.unit_of(hold.unit.owner)
            needs_plan = self._is_stale or unit is not hold.unit
            if unit is None or not self._may_hold_nodes(unit) or (needs_plan and not self._hold_nodes(unit)):
                self._replace_node_hold(None)

    def _best_asleep(self) -> PendingUnit | None:
        best = self._next_in_line
        if best is None or not self._may_hold_nodes(best):
            heads = filter(self._may_hold_nodes, (bucket.head() for bucket in self._backlog.failed))
            best = self._next_in_line = min(heads, key=self._precedence.standing, default=None)
        self._is_on_offer = best is not None
        return best

    def _may_take(self, unit: PendingUnit, hold: Hold | None) -> bool:
        """Rights of several sorts can form a circle, so each turn gets one go while nothing starts or ends."""
        if hold is None:
            return True
        if self._takers_as_of != self._cluster.placements.commits:
            self._takers, self._takers_as_of = set(), self._cluster.placements.commits
        if (taker := (unit, type(hold))) in self._takers or not self._precedence.displaces(unit, hold.unit):
            return False
        self._takers.add(taker)
        return True

    def _may_hold(self, unit: PendingUnit) -> bool:
        is_promised = unit.pods[0].uid in self._cluster.reservations.by_uid
        return not (unit.bucket is None or unit.bucket in self._hopeless or unit.job.queue.problem or is_promised)

    def _may_hold_nodes(self, unit: PendingUnit) -> bool:
        """Not while more nodes would be of no use to it."""
        job = unit.job
        if not self._may_hold(unit) or (unit.bucket and self._backlog.is_at_a_limit(unit.bucket)):
            return False
        is_limited = job.queue.is_bounded or job.accounts or job.slots
        return not is_limited or not job.excess(self._precedence.amounts(unit), UsageView.CAUTIOUS)

    def _hold_nodes(self, unit: PendingUnit) -> bool:
        if start_plan := self._start_plan(unit):
            self._replace_node_hold(NodeHold(self._picker, self._precedence, unit, start_plan))
        return start_plan is not None

    def _replace_node_hold(self, new: NodeHold | None) -> None:
        old, self._picker.hold = self._picker.hold, new
        self._is_stale, self._is_on_offer, self._next_in_line = False, new is None, None
        self._alternates.clear()
        if new is not None and not new.awaited and new.unit.bucket:
            self._backlog.wake(new.unit.bucket)
        if old and new and old.unit is new.unit and (old.start, old.assignments) == (new.start, new.assignments):
            return
        for hold in filter(None, (old, new)):
            self._backlog.report_again(hold.unit)
            if hold.unit.job.queue in self._picker.quota_holds:
                self._stale_queues[hold.unit.job.queue] = None
        if old is not None:
            self._backlog.hear(Changes(nodes=dict.fromkeys(old.assignments, _NODE_PODS)))

    def _offer_quota(self, unit: PendingUnit) -> None:
        queue = unit.job.queue
        if not (queue.limit and self._may_hold(unit) and needs_much(queue, self._precedence.amounts(unit))):
            return
        held = self._picker.quota_holds.get(queue)
        start_plan = self._start_plan(unit) if self._may_take(unit, held) else None
        if start_plan and self._hold_quota(unit, start_after(start_plan.awaited)) and held:
            self._backlog.hear(Changes(accounts={queue}))

    def _hold_quota(self, unit: PendingUnit, nodes_start: float) -> bool:
        queue, picker = unit.job.queue, self._picker
        awaited = endings_for_quota(queue, self._precedence.amounts(unit), self._to_wait_for(unit), nodes_start)
        if awaited is not None:
            picker.quota_holds[queue] = QuotaHold(picker, self._precedence, unit, awaited, nodes_start)
        elif unit.bucket:
            self._mark_hopeless(unit.bucket)
        return awaited is not None

    def _review_quota(self, queue: Queue) -> None:
        if (old := self._picker.quota_holds.pop(queue, None)) is None:
            return
        unit, nodes = self._updates.unit_of(old.unit.owner), self._picker.hold
        if unit is not None and self._may_hold(unit) and needs_much(queue, self._precedence.amounts(unit)):
            self._hold_quota(unit, nodes.start if nodes and nodes.unit is unit else old.nodes_start)
        self._alternates.clear()
        self._backlog.hear(Changes(accounts={queue}))

    def _start_plan(self, unit: PendingUnit) -> EarliestStart | None:
        hold, self._picker.hold = self._picker.hold, None
        try:
            start_plan = earliest_start(self._picker, unit, lambda: self._to_wait_for(unit))
        finally:
            self._picker.hold = hold
        if start_plan is None and unit.bucket:
            self._mark_hopeless(unit.bucket)
        return start_plan

    def _to_wait_for(self, unit: PendingUnit) -> list[EndTime]:
        end_times = self._end_times.counted_on_by(unit.job.obj.created)
        if unit.gang is not None and unit.gang.placements:
            return [each for each in end_times if each.placement.gang is not unit.gang]
        return end_times

    def _mark_hopeless(self, bucket: Bucket) -> None:
        if len(self._hopeless) > 2 * len(self._backlog.buckets):
            self._hopeless = {each for each in self._hopeless if each.size}
        self._hopeless.add(bucket)
        self._hopeless_as_of = self._circumstances()

    def _circumstances(self) -> Hashable:
        return self._cluster.nodes.log.end, self._cluster.reservations.log.end, self._end_times.surprises()
