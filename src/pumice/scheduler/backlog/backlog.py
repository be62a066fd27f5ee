"""What waits, in order, and what is worth trying again.

A whole bucket is blocked at the cost of one attempt. It wakes only for a change that could help it.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from functools import partial
from operator import attrgetter
from typing import Any

from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.cluster.changes import Changes, Reads
from pumice.cluster.queues import Account, OverLimit, Queue
from pumice.framework.sharing import Shares
from pumice.framework.timers import Timers
from pumice.scheduler.backlog.buckets import Bucket, QueuedUnit
from pumice.scheduler.backlog.heap import Entry, Heap
from pumice.scheduler.backlog.lines import MOST_HINTS, Line, Lines
from pumice.scheduler.backlog.queue_order import QueueOrder
from pumice.scheduler.backlog.quota_waiters import QuotaWaiters
from pumice.scheduler.backlog.turns import Turns
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.shortage import Shortage

_RESHAPES_DOMAINS = (Reads.NODE_NAME | Reads.NODE_LABELS | Reads.NODE_TAINTS).value
_CHANGES_TOTALS = (Reads.NODE_ALLOCATABLE | Reads.NODE_CORDON).value


class Backlog:
    """The buckets: those that are worth an attempt, and the blocked ones with what could wake each."""

    def __init__(self, picker: NodePicker, shares: Shares, timers: Timers, *, preempts: bool) -> None:
        # Blocked buckets, with the units that have yet to be told why. None stands for all.
        self.unreported: dict[Bucket, dict[QueuedUnit, None] | None] = {}
        self.failed: dict[Bucket, None] = {}
        self.failed_unreserved: dict[Bucket, None] = {}  # of those, the ones for which no room is reserved
        self.queue_order = QueueOrder(shares)
        self._turns = Turns(shares, lambda queue: self._first_in(self._awake[queue])) if shares.takes_turns else None
        self.alternates: dict[Bucket, list[QueuedUnit]] = {}  # who is tried in place of a bucket's head, last first
        self.shares, self.timers = shares, timers
        self._cluster = picker.cluster
        self._preempts = preempts
        self._buckets: dict[Hashable, Bucket] = {}
        self._awake: dict[Queue | None, Heap] = {}  # by `Bucket.queue`
        self._yielded: list[Bucket] = []
        self._postponed: list[Bucket] = []
        self._all_have_their_share = False
        self._lines = Lines(picker, self)
        self._failed_wide: dict[Bucket, None] = {}
        self._failed_on_limits: dict[Bucket, frozenset[Account]] = {}  # but for those that follow
        self._failed_in_part: set[Bucket] = set()  # of those, the ones that room on another flavor would start
        self._quota_waiters: dict[tuple[Account, str], QuotaWaiters[Bucket]] = {}
        self._awaited_quota: dict[Bucket, tuple[Account, str]] = {}

    @property
    def buckets(self) -> Collection[Bucket]:
        return self._buckets.values()

    @property
    def is_awake(self) -> bool:
        return bool(self._awake or self._yielded or self._postponed)

    @property
    def has_postponed(self) -> bool:
        return bool(self._postponed)

    def add(self, unit: QueuedUnit, signature: Hashable, queue: Queue | None) -> None:
        bucket = self._buckets.get(signature)
        if bucket is None:
            bucket = self._buckets[signature] = Bucket(signature, unit.pod_classes, queue)
        unit.bucket = bucket
        bucket.size += 1
        bucket.units.push((*unit.rank, unit))
        if bucket.hints is not None and (unreported := self.unreported.setdefault(bucket, {})) is not None:
            unreported[unit] = None
        if bucket.hints is not None and bucket.entry is None and unit.rank < bucket.ranked_as:
            self._lines.move_up(bucket, unit.rank)
        if (bucket.hints is None or bucket.hints) and (bucket.entry is None or unit.rank < bucket.ranked_as):
            self._enqueue(bucket)

    def remove(self, unit: QueuedUnit) -> None:
        bucket, unit.bucket = unit.bucket, None
        if bucket is None:
            return
        bucket.size -= 1
        if bucket.hints is not None and (unreported := self.unreported.get(bucket)):
            unreported.pop(unit, None)
        if not bucket.size:
            del self._buckets[bucket.signature]
            self.timers.cancel(bucket)
            self.alternates.pop(bucket, None)
            bucket.entry = None
            if bucket.hints is not None:
                self._unblock(bucket)
        elif len(bucket.units) > 4 * bucket.size + 16:
            bucket.units = Heap(entry for entry in bucket.units if entry[-1].bucket is bucket)

    def first(self) -> QueuedUnit | None:
        """The first unit that is worth an attempt. It stays first until it is removed, blocked or gives way."""
        queues = self._awake
        while queues or self._recall_yielded():
            order = self._turns or self.queue_order
            queue = next(iter(queues)) if len(queues) == 1 else None if None in queues else order.first(queues)
            if (unit := self._first_in(queues[queue])) is not None:
                return self._alternate_for(unit) if self.alternates else unit
            del queues[queue]
        return None

    def before_all_queues(self) -> list[QueuedUnit]:
        """The units that are awake and wait for no queue, in order."""
        entries = sorted(entry for entry in self._awake.get(None, ()) if entry[-1].entry is entry)
        return [entry[-1].head() for entry in entries]

    def gives_way(self, unit: QueuedUnit) -> bool:
        """Sets its bucket aside until no other is left to try, if other queues must have their share first."""
        is_contested = (len(self._awake) > 1 or self._yielded) and not self._all_have_their_share
        if not is_contested or not self.shares.is_short():
            return False
        if unit.pods[0].uid in self._cluster.reservations.by_uid or (
            unit.gang is not None and unit.gang.has_lost_members
        ):
            return False
        if unit.bucket is None or not self.shares.must_yield(unit.job.queue, unit.demand):
            return False
        unit.bucket.entry = None
        self._yielded.append(unit.bucket)
        return True

    def postpone(self, unit: QueuedUnit) -> None:
        """Sets its bucket aside until `recall_postponed`."""
        if unit.bucket is not None:
            unit.bucket.entry = None
            self._postponed.append(unit.bucket)

    def recall_postponed(self) -> None:
        postponed, self._postponed = self._postponed, []
        self._recall(postponed)

    def block(self, unit: QueuedUnit, limits: Collection[OverLimit] = (), shortage: Shortage | None = None) -> None:
        """Blocks the bucket of a unit that has failed, at these limits or for lack of nodes."""
        bucket, reserved, row_of = unit.bucket, self._cluster.reservations.by_uid, self._cluster.nodes.row_of
        assert bucket is not None
        if bucket.hints is not None:
            self._unblock(bucket)
        pods = unit.pods if reserved and self._preempts else ()
        rows = frozenset(row_of.get(reserved[pod.uid].node, -1) for pod in pods if pod.uid in reserved) or None
        bucket.hints, bucket.entry, bucket.reserved_rows = set(), None, rows
        self.failed[bucket] = self.unreported[bucket] = None
        if rows is None:
            self.failed_unreserved[bucket] = None
        self._lines.watch_reserved_rows(bucket)
        if any(pod_class.wide for pod_class in bucket.pod_classes):
            self._failed_wide[bucket] = None
        if rows and (quota := _only_quota(limits)) and any(map(self._is_nominated, pods)):
            self._await_quota(bucket, quota)
            return
        bucket.shortage = shortage
        self._lines.join(bucket, unit)
        if accounts := frozenset(limit.account for limit in limits):
            self._failed_on_limits[bucket] = accounts
            if all(limit.is_partial for limit in limits):
                self._failed_in_part.add(bucket)

    def wake(self, bucket: Bucket) -> None:
        if bucket.hints is not None and bucket.size:
            self._unblock(bucket)
            if bucket.entry is None:
                self._enqueue(bucket)

    def wake_at(self, bucket: Bucket, time: float | None) -> None:
        self.timers.set(bucket, time, partial(self.wake, bucket))

    def wake_all(self) -> None:
        for bucket in list(self.failed):
            self.wake(bucket)

    def hint(self, bucket: Bucket, rows: Collection[int]) -> None:
        """Has a blocked bucket look at these rows when its turn comes."""
        assert bucket.hints is not None
        bucket.hints.update(rows)
        if len(bucket.hints) > MOST_HINTS:
            self.wake(bucket)
        elif bucket.entry is None:
            self._enqueue(bucket)

    def push(self, queue: Queue | None, entry: Entry) -> None:
        """Gives a bucket or a line its place among those that are awake."""
        if queue not in self._awake:
            self._awake[queue] = Heap()
            self.queue_order.expire()
        self._awake[queue].push(entry)

    def try_instead(self, bucket: Bucket, units: list[QueuedUnit]) -> None:
        """Wakes a bucket so that these are tried, the last one first, in place of its head."""
        self.alternates[bucket] = units
        self.wake(bucket)

    def take_unreported(self) -> list[QueuedUnit]:
        """The blocked units that have yet to be told why they wait."""
        unreported, self.unreported = self.unreported, {}
        told = ((bucket, bucket if newcomers is None else newcomers) for bucket, newcomers in unreported.items())
        return [unit for bucket, units in told for unit in units if unit.bucket is bucket]

    def is_at_a_limit(self, bucket: Bucket) -> bool:
        return (
            bucket in self._failed_on_limits and bucket not in self._failed_in_part
        ) or bucket in self._awaited_quota

    def report_again(self, unit: QueuedUnit) -> None:
        """Why it waits may have changed."""
        bucket = unit.bucket
        if bucket and bucket in self.failed and (unreported := self.unreported.setdefault(bucket, {})) is not None:
            unreported[unit] = None

    def wake_for(self, changes: Changes) -> None:
        """Wakes the buckets that these changes could help."""
        if not self.failed:
            return
        changed = 0
        for aspects in changes.nodes.values():
            changed |= aspects
        reshaped = changes.supplied or changed & _RESHAPES_DOMAINS
        if reshaped or changes.pods:
            for bucket in list(self._failed_wide):
                if reshaped or any(pod_class.concerned_by(changes.pods) for pod_class in bucket.pod_classes):
                    self.wake(bucket)
        if changed & _CHANGES_TOTALS or changes.accounts:
            for bucket, accounts in list(self._failed_on_limits.items()):
                if changed & _CHANGES_TOTALS or any(account in changes.accounts for account in accounts):
                    self.wake(bucket)
        for waiters in list(self._quota_waiters.values()):
            for bucket in waiters.take_due(changes.accounts):
                self.wake(bucket)
        if changes.nodes:
            self._lines.offer(changes.nodes)

    def blocked_units_reading(self, kinds: set[Kind[Any]]) -> list[QueuedUnit]:
        """The blocked units whose pod classes may have changed with objects of these kinds."""
        return [
            unit
            for bucket in self.failed
            if any(
                kind in kinds
                for pod_class in bucket.pod_classes
                for plugin, _ in pod_class.questions
                for kind in plugin.kinds
            )
            for unit in bucket
        ]

    def _first_in(self, awake: Heap) -> QueuedUnit | None:
        while (entry := awake.first()) is not None:
            bucket: Bucket | Line = entry[-1]
            if bucket.entry is not entry:
                awake.drop_first(entry)
                continue
            if isinstance(bucket, Line):
                awake.drop_first(entry)
                self._lines.offer_to_next(bucket)
                continue
            head = bucket.head()
            if head.rank is not bucket.ranked_as and len(awake) > 1:  # a lone bucket needs no order
                awake.drop_first(entry)
                self._enqueue(bucket)
                continue
            if bucket.hints is None or self._lines.could_use(bucket, bucket.hints):
                return head
            bucket.hints.clear()  # others have taken the room that woke it
            bucket.entry = None
        return None

    def _alternate_for(self, head: QueuedUnit) -> QueuedUnit:
        assert head.bucket is not None
        alternates = self.alternates.get(head.bucket, [])
        while alternates and alternates[-1].bucket is not head.bucket:
            alternates.pop()
        return alternates[-1] if alternates else head

    def _recall_yielded(self) -> bool:
        yielded, self._yielded = self._yielded, []
        self._recall(yielded)
        self._all_have_their_share = bool(self._awake)
        return bool(self._awake)

    def _recall(self, buckets: list[Bucket]) -> None:
        for bucket in buckets:
            if bucket.size and bucket.entry is None and (bucket.hints is None or bucket.hints):
                self._enqueue(bucket)

    def _is_nominated(self, pod: Pod) -> bool:
        return (own := self._cluster.reservations.by_uid.get(pod.uid)) is not None and own.is_nomination

    def _await_quota(self, bucket: Bucket, quota: tuple[Account, str]) -> None:
        if quota not in self._quota_waiters:
            self._quota_waiters[quota] = QuotaWaiters(*quota, attrgetter("ranked_as"))
        self._quota_waiters[quota].members[bucket], self._awaited_quota[bucket] = None, quota

    def _unblock(self, bucket: Bucket) -> None:
        bucket.hints = None
        del self.failed[bucket]
        self.failed_unreserved.pop(bucket, None)
        if quota := self._awaited_quota.pop(bucket, None):
            del self._quota_waiters[quota].members[bucket]
            if not self._quota_waiters[quota].members:
                del self._quota_waiters[quota]
        self._lines.leave(bucket)
        self._failed_wide.pop(bucket, None)
        if self._failed_on_limits.pop(bucket, None):
            self._failed_in_part.discard(bucket)
        self.unreported.pop(bucket, None)

    def _enqueue(self, bucket: Bucket) -> None:
        bucket.ranked_as = bucket.head().rank
        bucket.entry = *bucket.ranked_as, bucket
        self.push(bucket.queue, bucket.entry)


def _only_quota(limits: Collection[OverLimit]) -> tuple[Account, str] | None:
    """The account and the resource, if all these are one stated limit."""
    quotas = {(each.account, each.resource) for each in limits}
    is_stated = all(
        each.resource in each.account.limit and not (each.for_guarantees or each.is_partial) for each in limits
    )
    return quotas.pop() if is_stated and len(quotas) == 1 else None
