"""Who has room held for it, and who may go ahead meanwhile.

The first unit in order that finds no room gets the hold, and keeps it until it starts. Only a unit that takes
precedence, or a job of a larger class that is also ahead in order, takes it away. There is one hold on nodes, and one
on each queue's limit. Nothing is stored: after a restart the units are tried in the same order, and the first that
fails gets the hold again. A unit that could not start within patience gets none until it could.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.cluster.changes import Changes, Reads
from pumice.cluster.end_times import DEFAULT_PATIENCE_SECONDS, EndTime, EndTimes
from pumice.cluster.gangs import GROUP_KINDS
from pumice.cluster.queues import Account, Queue, UsageView
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.unit import Blocked, PendingUnit
from pumice.scheduler.backfill.earliest_start import EarliestStart, earliest_start
from pumice.scheduler.backfill.precedence import Precedence
from pumice.scheduler.backfill.quotas import endings_for_quota, needs_much
from pumice.scheduler.backfill.reservation import BackfillHold, NodeHold, QuotaHold, start_after
from pumice.scheduler.backlog.buckets import Bucket, QueuedUnit
from pumice.scheduler.placement.flavors import limits_by_flavor
from pumice.scheduler.scheduler import Scheduler

_NODE_PODS = Reads.NODE_PODS.value


class Backfill(Extension):
    """Slurm's backfill: holds room for a blocked job, and lends it to whatever will end in time."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return bool(policy.patience)

    def __init__(self, scheduler: Scheduler) -> None:
        self._picker, self._cluster, self._timers = scheduler.picker, scheduler.cluster, scheduler.timers
        self._updates, self._backlog = scheduler.updates, scheduler.backlog
        self._preemption_hints = scheduler.preemption_hints
        self._precedence = Precedence(self._picker, self._updates, scheduler.shares)
        self._end_times = self._cluster.shared(EndTimes)
        self._end_times.patience = scheduler.policy.patience or DEFAULT_PATIENCE_SECONDS
        self._node_hold: NodeHold | None = None
        self._quota_holds: dict[Queue, QuotaHold] = {}
        self._is_stale = False
        self._stale_queues: dict[Queue, None] = {}
        self._is_on_offer = False  # nobody holds nodes, and a blocked bucket may be due them
        self._next_in_line: QueuedUnit | None = None  # the best of those, once it has been sought
        self._hopeless: set[Bucket] = set()  # no pod's end would make room for them within patience
        self._distant: dict[Bucket, float] = {}  # some of those, with the time from which it would
        self._hopeless_as_of: Hashable = None
        self._takers: set[tuple[QueuedUnit, type[BackfillHold]]] = set()
        self._takers_as_of = 0

    @property
    def is_due(self) -> bool:
        return self._is_stale or self._is_on_offer or bool(self._stale_queues)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """What a running group declares may have changed."""
        gang = self._cluster.gangs.get((kind, (new or old).key)) if kind in GROUP_KINDS else None
        if (
            gang is not None
            and gang.placements
            and not (old and new and old.body.spec == new.body.spec and old.annotations == new.annotations)
        ):
            self._end_times.read_again(gang)
            self._start_afresh()

    def before_cycle(self, now: float) -> None:
        for bucket in [bucket for bucket, time in self._distant.items() if time <= now]:
            del self._distant[bucket]
            self._hopeless.discard(bucket)
            self._backlog.wake(bucket)
        if self._precedence.is_before_any_attempt:
            self._precedence.is_before_any_attempt = False
            self._set_node_hold(None)
            for queue in list(self._quota_holds):
                self._set_quota_hold(queue, None)

    def cluster_changed(self, changes: Changes) -> None:
        hold = self._node_hold
        if changes.queue_tree:
            self._start_afresh()
        if self._hopeless and self._hopeless_as_of != self._circumstances():
            self._hopeless.clear()
            self._is_on_offer = hold is None
        if changes.nodes:
            self._backlog.alternates.clear()
        if changes.accounts:
            self._stale_queues |= {queue: None for queue in self._quota_holds if queue in changes.accounts}
            self._is_on_offer |= hold is None and bool(self._backlog.failed)
        if hold is not None:
            self._is_stale = self._is_stale or self._bears_on(hold, changes)
            if changes.accounts and not self._precedence.is_entitled(hold.unit):
                self._wake_the_entitled(changes.accounts)

    def queued(self, unit: PendingUnit) -> None:
        """The units of one bucket differ in how long they run, so a newcomer may get in where the rest could not."""
        assert isinstance(unit, QueuedUnit)
        bucket = unit.bucket
        if bucket is None or bucket.hints is None:
            return
        if any(unit.run_time <= hold.seconds_left for hold in self._in_way(bucket)):
            self._backlog.wake(bucket)

    def before_next_unit(self) -> None:
        """Brings the holds up to date."""
        if not (self._node_hold or self._quota_holds or self._stale_queues or self._is_on_offer):
            return
        self._review_nodes()
        for queue, hold in self._quota_holds.items():
            if not self._may_hold(hold.unit):
                self._stale_queues[queue] = None
        while self._stale_queues:
            self._review_quota(self._stale_queues.popitem()[0])
        position = self._precedence.position
        for best in self._blocked_in_order() if self._is_on_offer else ():
            first = self._backlog.first()
            if first and first.bucket and position(first.bucket.head()) <= position(best):
                break
            if self._hold_nodes(best):
                break

    def after_cycle(self, now: float) -> None:
        if self._distant:
            self._distant = {bucket: time for bucket, time in self._distant.items() if bucket.size}
            self._timers.set(self, min(self._distant.values(), default=None))

    def blocked(self, unit: PendingUnit, why: Blocked) -> None:
        assert isinstance(unit, QueuedUnit)
        bucket = unit.bucket
        assert bucket is not None
        untried = [each for each in self._backlog.alternates.pop(bucket, ()) if each is not unit]
        if any(pod_class.wide for pod_class in bucket.pod_classes):  # any pod's coming may have made room possible
            self._hopeless.discard(bucket)
        self._offer_quota(unit)
        if (hold := self._node_hold) and unit is hold.unit:
            if not hold.awaited:  # it has all the room that it wants, so something else keeps it waiting
                self._mark_hopeless(bucket)
        elif self._may_hold_nodes(unit) and self._may_take(unit, hold) and (plan := self._start_plan(unit)):
            if plan.awaited or hold is not None:
                self._replace_node_hold(NodeHold(self._picker, self._precedence, unit, plan))
            else:
                self._mark_hopeless(bucket)
        # An alternate that fails leaves only those after it, or two holds could have two units stand in for each other.
        others = bucket if unit is bucket.head() else untried
        if bucket.hints is not None and (alternates := self._alternates_of(unit, bucket, others)):
            self._backlog.try_instead(bucket, alternates)

    def explaining(self, pods: Sequence[Pod], unit: PendingUnit | None) -> AbstractContextManager[object]:
        """Where no unit has been tried yet, makes the holds that a cycle would. They last until the next one."""
        precedence = self._precedence
        if self._backlog.is_awake and not (self._node_hold or self._quota_holds or precedence.is_before_any_attempt):
            precedence.is_before_any_attempt = True
            for head in sorted([bucket.head() for bucket in self._backlog.buckets], key=precedence.position):
                plan = self._start_plan(head) if self._node_hold is None and self._may_hold_nodes(head) else None
                if plan and plan.awaited:
                    self._set_node_hold(NodeHold(self._picker, precedence, head, plan))
                if not plan or plan.awaited:
                    self._offer_quota(head)
        return nullcontext()

    def _wake_the_entitled(self, accounts: set[Account]) -> None:
        """A queue that has come to be within its share may take the hold, or use its room."""
        for bucket in [bucket for bucket in self._backlog.failed if bucket.queue in accounts]:
            head = bucket.head()
            may_take = self._precedence.is_entitled(head) and self._may_hold_nodes(head)
            if may_take or (bucket.shortage is None and self._precedence.may_be_entitled(head)):
                self._backlog.wake(bucket)

    def _start_afresh(self) -> None:
        """Anything that a hold rests on may have changed."""
        self._hopeless.clear()
        self._stale_queues |= dict.fromkeys(self._quota_holds)
        self._is_stale, self._is_on_offer = self._node_hold is not None, self._node_hold is None

    def _set_node_hold(self, new: NodeHold | None) -> None:
        self._swap(self._node_hold, new)
        self._node_hold = new

    def _set_quota_hold(self, queue: Queue, new: QuotaHold | None) -> None:
        self._swap(self._quota_holds.get(queue), new)
        if new is None:
            self._quota_holds.pop(queue, None)
        else:
            self._quota_holds[queue] = new

    def _swap(self, old: BackfillHold | None, new: BackfillHold | None) -> None:
        if old is not None:
            self._cluster.reservations.remove_hold(old)
            self._timers.cancel(old)
            if new is None or new.unit is not old.unit:
                self._preemption_hints.note_hold_ended()
        if new is not None:
            self._cluster.reservations.add_hold(new)
            self._timers.set(new, new.end, partial(self._expire, new))

    def _expire(self, hold: BackfillHold) -> None:
        if hold.queue is None:
            self._is_stale = True
        else:
            self._stale_queues[hold.queue] = None

    def _in_way(self, bucket: Bucket) -> list[BackfillHold]:
        """The holds that may be what keeps a bucket waiting."""
        if self._backlog.is_at_a_limit(bucket):
            quota = self._quota_holds.get(bucket.head().job.queue)
            return [quota] if quota else []
        hold = self._node_hold
        return [hold] if hold and any(map(bucket.has_room_on, hold.assignments)) else []

    def _alternates_of(self, unit: QueuedUnit, bucket: Bucket, others: Iterable[QueuedUnit]) -> list[QueuedUnit]:
        for hold in self._in_way(bucket) if bucket.size > 1 else ():
            if any(map(hold.applies_to, unit.pods)):
                seconds = hold.seconds_left
                in_time = [
                    each for each in others if each is not unit and (each.run_time <= seconds or each is hold.unit)
                ]
                return sorted(in_time, key=lambda each: (each is not hold.unit, each.rank), reverse=True)
        return []

    def _bears_on(self, hold: NodeHold, changes: Changes) -> bool:
        bucket, placed = hold.unit.bucket, self._cluster.placements.by_uid
        end, as_foreseen = hold.end, hold.take_in(changes.pods)
        if hold.end != end:
            self._timers.set(hold, hold.end, partial(self._expire, hold))
        for row, changed in changes.nodes.items():
            if changed != _NODE_PODS:
                return True
            if row not in as_foreseen and (row in hold.assignments or (bucket and bucket.could_be_helped_by(row))):
                return True
        # A pod that the hold does not bind, such as another scheduler's, may have taken the room.
        intruders = (
            placed[pod.uid] for pod in changes.pods if pod.uid in placed and placed[pod.uid].row in hold.assignments
        )
        return any(each.job is None or self._precedence.is_exempt(each.pod, hold.unit) for each in intruders)

    def _review_nodes(self) -> None:
        if (hold := self._node_hold) is not None:
            unit = self._updates.unit_of(hold.unit.owner)
            needs_plan = self._is_stale or unit is not hold.unit
            if unit is None or not self._may_hold_nodes(unit) or (needs_plan and not self._hold_nodes(unit)):
                self._replace_node_hold(None)

    def _blocked_in_order(self) -> Iterator[QueuedUnit]:
        """Those that may hold nodes. Once all have been passed over, the hold is no longer on offer."""
        if self._next_in_line is not None and self._may_hold_nodes(self._next_in_line):
            yield self._next_in_line
        heads = filter(self._may_hold_nodes, (bucket.head() for bucket in self._backlog.failed_unreserved))
        for head in sorted(heads, key=self._precedence.position):
            if head.bucket in self._backlog.failed:
                self._next_in_line = head
                yield head
        self._is_on_offer, self._next_in_line = False, None

    def _may_take(self, unit: QueuedUnit, hold: BackfillHold | None) -> bool:
        """Precedence can form a circle, so each unit gets one try while nothing starts or ends."""
        if hold is None:
            return True
        if self._takers_as_of != self._cluster.placements.commits:
            self._takers, self._takers_as_of = set(), self._cluster.placements.commits
        if (taker := (unit, type(hold))) in self._takers or not self._precedence.displaces(unit, hold.unit):
            return False
        self._takers.add(taker)
        return True

    def _may_hold(self, unit: QueuedUnit) -> bool:
        is_reserved = unit.pods[0].uid in self._cluster.reservations.by_uid
        return not (unit.bucket is None or unit.bucket in self._hopeless or unit.job.queue.problem or is_reserved)

    def _may_hold_nodes(self, unit: QueuedUnit) -> bool:
        """Not while more nodes would be of no use to it."""
        job = unit.job
        if not self._may_hold(unit) or (unit.bucket and self._backlog.is_at_a_limit(unit.bucket)):
            return False
        is_limited = job.queue.is_bounded or job.accounts or job.slots
        if is_limited and self._cluster.flavors.in_use:
            sets = [each for tier in self._picker.flavors_for(unit) for each in tier]
            if len(limits_by_flavor(unit, sets)) == len(sets):
                return False
        return not is_limited or not job.excess(unit.demand, UsageView.CAUTIOUS)

    def _hold_nodes(self, unit: QueuedUnit) -> bool:
        if start_plan := self._start_plan(unit):
            self._replace_node_hold(NodeHold(self._picker, self._precedence, unit, start_plan))
        return start_plan is not None

    def _replace_node_hold(self, new: NodeHold | None) -> None:
        old = self._node_hold
        self._set_node_hold(new)
        self._is_stale, self._is_on_offer, self._next_in_line = False, new is None, None
        self._backlog.alternates.clear()
        if new is not None and not new.awaited and new.unit.bucket:
            self._backlog.wake(new.unit.bucket)
        if old and new and old.unit is new.unit and (old.start, old.assignments) == (new.start, new.assignments):
            return
        for hold in filter(None, (old, new)):
            self._backlog.report_again(hold.unit)
            if hold.unit.job.queue in self._quota_holds:
                self._stale_queues[hold.unit.job.queue] = None
        if old is not None:
            self._backlog.wake_for(Changes(nodes=dict.fromkeys(old.eased_by(new), _NODE_PODS)))

    def _offer_quota(self, unit: QueuedUnit) -> None:
        queue = unit.job.queue
        if not (queue.limit and self._may_hold(unit) and needs_much(queue, self._picker.sure_demand(unit))):
            return
        held = self._quota_holds.get(queue)
        start_plan = self._start_plan(unit) if self._may_take(unit, held) else None
        if start_plan and self._hold_quota(unit, start_after(start_plan.awaited)) and held:
            self._backlog.wake_for(Changes(accounts={queue}))

    def _hold_quota(self, unit: QueuedUnit, nodes_start: float) -> bool:
        queue = unit.job.queue
        awaited = endings_for_quota(queue, self._picker.sure_demand(unit), self._to_wait_for(unit), nodes_start)
        if awaited is None or self._is_distant(unit, [each for each in awaited if each.assumed > nodes_start]):
            self._mark_hopeless(unit.bucket)
            return False
        self._set_quota_hold(queue, QuotaHold(self._picker, self._precedence, unit, awaited, nodes_start))
        return True

    def _review_quota(self, queue: Queue) -> None:
        if (old := self._quota_holds.get(queue)) is None:
            return
        self._set_quota_hold(queue, None)
        unit, nodes = self._updates.unit_of(old.unit.owner), self._node_hold
        if unit is not None and self._may_hold(unit) and needs_much(queue, self._picker.sure_demand(unit)):
            self._hold_quota(unit, nodes.start if nodes and nodes.unit is unit else old.nodes_start)
        self._backlog.alternates.clear()
        self._backlog.wake_for(Changes(accounts={queue}))

    def _start_plan(self, unit: QueuedUnit) -> EarliestStart | None:
        plan, table, closed = self._earliest(unit), self._cluster.reservations, frozenset[int]()
        while plan and plan.awaited and table.terms:  # by then it may be too late to borrow nodes that are booked
            time = max(start_after(plan.awaited), self._cluster.now)
            closing = closed.union(*[hold.will_block(unit.pods, time) for hold in table.node_holds])
            if closing == closed or closing.isdisjoint([each.row for each in plan.assignments]):
                break
            with table.closing(unit.job, closed := closing):
                plan = self._earliest(unit)
        if plan is None or self._is_distant(unit, plan.awaited):
            self._mark_hopeless(unit.bucket)
            return None
        return plan

    def _earliest(self, unit: QueuedUnit) -> EarliestStart | None:
        return earliest_start(self._picker, unit, lambda: self._to_wait_for(unit))

    def _is_distant(self, unit: QueuedUnit, awaited: list[EndTime]) -> bool:
        """Whether it could not start within patience. If so, it is tried again when it could."""
        time = max((self._end_times.patience_begins(each, unit.job.obj.created) for each in awaited), default=0)
        if (is_distant := time > self._cluster.now) and unit.bucket:
            self._distant[unit.bucket] = time
        return is_distant

    def _to_wait_for(self, unit: QueuedUnit) -> list[EndTime]:
        end_times = self._end_times.counted_on_by(unit.job.obj.created)
        if unit.gang is not None and unit.gang.placements:
            return [each for each in end_times if each.placement.gang is not unit.gang]
        return end_times

    def _mark_hopeless(self, bucket: Bucket | None) -> None:
        assert bucket is not None
        if len(self._hopeless) > 2 * len(self._backlog.buckets):
            self._hopeless = {each for each in self._hopeless if each.size}
        self._hopeless.add(bucket)
        self._hopeless_as_of = self._circumstances()

    def _circumstances(self) -> Hashable:
        return self._cluster.nodes.log.end, self._cluster.reservations.log.end, self._end_times.surprises()
