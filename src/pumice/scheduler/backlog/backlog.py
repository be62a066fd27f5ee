"""What waits, in order, and what is worth trying again.

Units with one signature share a bucket. If the first of a bucket cannot be placed, none of the others can, so the whole
bucket is blocked at the cost of one attempt. It wakes only for a change that could help it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.cluster.changes import Changes, Reads
from pumice.cluster.queues import Account, OverLimit, Queue
from pumice.cluster.reservations import ReservationKind
from pumice.framework.runtime import PodClass
from pumice.framework.sharing import Shares
from pumice.framework.timers import Timers
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backlog.heap import Entry, Heap
from pumice.scheduler.backlog.lines import Line, Shape
from pumice.scheduler.backlog.queue_order import QueueOrder
from pumice.scheduler.backlog.quota_waiters import QuotaWaiters
from pumice.scheduler.backlog.turns import Turns
from pumice.scheduler.order import Rank
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.shortage import Shortage, shortage_now

_MOST_HINTS = 128  # with more nodes than this to look at, an attempt costs less than looking
_NODE_NAME = Reads.NODE_NAME.value
_RESHAPES_DOMAINS = (Reads.NODE_NAME | Reads.NODE_LABELS | Reads.NODE_TAINTS).value
_CHANGES_TOTALS = (Reads.NODE_ALLOCATABLE | Reads.NODE_CORDON).value


class QueuedUnit(PendingUnit):
    """A unit with its place in the backlog."""

    __slots__ = ("bucket", "rank")

    bucket: Bucket | None  # none once it has left
    rank: Rank

    def __lt__(self, other: QueuedUnit) -> bool:
        return False  # two units have one rank only when the later replaced the earlier


class Bucket:
    """Units that would all fail if the first did, in order."""

    __slots__ = (
        "entry",
        "hints",
        "lacking",
        "line",
        "pod_classes",
        "queue",
        "ranked_as",
        "reserved_rows",
        "shortage",
        "signature",
        "size",
        "units",
    )

    def __init__(self, signature: Hashable, pod_classes: tuple[PodClass, ...], queue: Queue | None) -> None:
        self.signature = signature
        self.pod_classes = pod_classes
        self.queue = queue  # the queue that it is served with; None to go before them all
        self.units = Heap()  # ranks, each with its unit appended, which may have since left
        self.size = 0
        self.hints: set[int] | None = None  # after a failure: the only rows that can have become of use
        self.reserved_rows: frozenset[int] | None = None
        self.shortage: Shortage | None = None  # of free room, if that is enough to explain its failure
        self.lacking = pod_classes  # only room for one of these could help it
        self.line: Line[Bucket] | None = None  # while it is blocked, unless it waits only for quota
        self.ranked_as: Rank = ()
        self.entry: Entry | None = None  # its place among the buckets that are awake

    def __lt__(self, other: object) -> bool:
        return False  # it ends an entry, and is compared only with a stale entry of the same rank

    __gt__ = __lt__

    def __iter__(self) -> Iterator[QueuedUnit]:
        return (entry[-1] for entry in self.units if entry[-1].bucket is self)

    def head(self) -> QueuedUnit:
        while (entry := self.units.first()) is not None:
            unit: QueuedUnit = entry[-1]
            if unit.bucket is self:
                return unit
            self.units.drop_first(entry)
        raise AssertionError("an empty bucket has no head")

    def has_room_on(self, row: int) -> bool:
        return any(pod_class.framework.fits_locally(pod_class, row) for pod_class in self.pod_classes)

    def could_be_helped_by(self, row: int) -> bool:
        return any(pod_class.framework.fits_locally(pod_class, row) for pod_class in self.lacking)


_Lines = dict[frozenset[Shape], dict[tuple[Queue | None, Queue | None], Line[Bucket]]]
"""By their shapes, and then by `Bucket.queue` and `Line.queue`."""


class Backlog:
    """The buckets: those that are worth an attempt, and the blocked ones with what could wake each."""

    def __init__(self, picker: NodePicker, shares: Shares, timers: Timers, *, preempts: bool) -> None:
        # Blocked buckets, with the units that have yet to be told why. None stands for all.
        self.unreported: dict[Bucket, dict[QueuedUnit, None] | None] = {}
        self.failed: dict[Bucket, None] = {}
        self.queue_order = QueueOrder(shares)
        self._turns = Turns(shares, lambda queue: self._first_in(self._awake[queue])) if shares.takes_turns else None
        self.alternates: dict[Bucket, list[QueuedUnit]] = {}  # who is tried in place of a bucket's head, last first
        self.shares, self.timers = shares, timers
        self._picker, self._cluster = picker, picker.cluster
        self._preempts = preempts
        self._buckets: dict[Hashable, Bucket] = {}
        self._awake: dict[Queue | None, Heap] = {}  # by `Bucket.queue`
        self._yielded: list[Bucket] = []
        self._postponed: list[Bucket] = []
        self._all_have_their_share = False
        self._unreserved: dict[Shortage | None, _Lines] = {}  # the blocked buckets that have no reservation
        self._reserved: _Lines = {}  # the others
        self._reserved_classes: Counter[PodClass] = Counter()  # of their pods
        self._reserved_on: dict[int, dict[Bucket, None]] = {}  # the same, by row
        self._top_reserved: dict[Queue, int] = {}  # by queue: none of those has a higher priority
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
        if (line := bucket.line) and bucket.entry is None and unit.rank < bucket.ranked_as:
            bucket.ranked_as = unit.rank
            if bucket in line.yet_to_see:  # its turn comes sooner than the line knows
                self._hint(bucket, line.rows)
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
        for row in rows or ():
            self._reserved_on.setdefault(row, {})[bucket] = None
        if any(pod_class.wide for pod_class in bucket.pod_classes):
            self._failed_wide[bucket] = None
        if rows and (quota := _only_quota(limits)) and any(map(self._is_nominated, pods)):
            self._await_quota(bucket, quota)
            return
        if rows:
            job, top = unit.job, self._top_reserved
            if not self._reserved:
                top.clear()
            top[job.queue] = max(job.priority, top.get(job.queue, job.priority))
        bucket.shortage = shortage
        self._join_line(bucket, unit, self._reserved if rows else self._unreserved.setdefault(shortage, {}))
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
            self._hint_unreserved(changes.nodes)
            if self._reserved_on:
                self._wake_reserved(changes.nodes)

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
            bucket: Bucket | Line[Bucket] = entry[-1]
            if bucket.entry is not entry:
                awake.drop_first(entry)
                continue
            if isinstance(bucket, Line):
                awake.drop_first(entry)
                self._offer_to_next(bucket)
                continue
            head = bucket.head()
            if head.rank is not bucket.ranked_as and len(awake) > 1:  # a lone bucket needs no order
                awake.drop_first(entry)
                self._enqueue(bucket)
                continue
            if bucket.hints is None or self._could_use(bucket, bucket.hints):
                return head
            bucket.hints.clear()  # others have taken the room that woke it
            bucket.entry = None
        return None

    def _could_use(self, bucket: Bucket, rows: set[int]) -> bool:
        """Whether room on these nodes makes a blocked bucket worth an attempt."""
        with_room = filter(bucket.could_be_helped_by, rows)
        if (first := next(with_room, None)) is None:
            return False
        unit, picker = bucket.head(), self._picker
        if self._has_claims(unit) or (bucket.size > 1 and self._cluster.reservations.node_holds):
            return True  # a hold may let in another of its units, which ends sooner
        if len(unit.pods) > 1:
            shortage = shortage_now(picker, unit, None)
            could = shortage is None or shortage.pod_class not in bucket.lacking
        else:
            pod, held = unit.pods[0], picker.held_against(unit.pods[0])
            unheld = (row for row in chain([first], with_room) if row not in held)
            could = any(picker.is_open(pod, bucket.pod_classes[0], row) for row in unheld)
        if not could:
            self.unreported[bucket] = None
        return could

    def _has_claims(self, unit: QueuedUnit) -> bool:
        """Whether some room may be its own, though that is reserved or in use."""
        gang, reserved = unit.gang, self._cluster.reservations.by_uid
        if gang is not None and (gang.is_broken or gang.is_restarting or gang.placeholders):
            return True
        return bool(reserved) and any(pod.uid in reserved for pod in unit.pods)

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

    def _wake_reserved(self, changes: dict[int, int]) -> None:
        """Each wakes only for its own nodes and those with spare room, or every victim's going would wake them all."""
        # -1 stands for a node that had gone when its bucket was blocked, and any new node may be that one.
        for row in (*changes, -1) if any(changed & _NODE_NAME for changed in changes.values()) else changes:
            for bucket in list(self._reserved_on.get(row, ())):
                self.wake(bucket)
        if elsewhere := {row: changed for row, changed in changes.items() if self._has_spare_room(row)}:
            self._offer(self._reserved, elsewhere)

    def _has_spare_room(self, row: int) -> bool:
        """Whether a bucket that has reservations elsewhere might fit here, beside those that none can overrule."""
        table, reservations = self._cluster.nodes, self._cluster.reservations
        if (here := reservations.on_node.get(table.names[row])) is None:
            return True
        has_nominations = any(each.is_nomination for each in reservations.by_uid.values())
        kept = [
            dict(each.amounts)
            for each in here.values()
            if (each.is_nomination or not has_nominations)
            and each.kind is not ReservationKind.RESTART  # any member of its gang may have that room
            and (each.is_firm or self._top_reserved.get(each.job.queue, each.job.priority) <= each.job.priority)
        ]
        return any(
            all(
                table.resource(name).free_at[row] - sum(each.get(name, 0) for each in kept) >= amount
                for name, amount in pod_class.amounts
            )
            for pod_class in self._reserved_classes
        )

    def _is_nominated(self, pod: Pod) -> bool:
        return (own := self._cluster.reservations.by_uid.get(pod.uid)) is not None and own.is_nomination

    def _await_quota(self, bucket: Bucket, quota: tuple[Account, str]) -> None:
        if quota not in self._quota_waiters:
            self._quota_waiters[quota] = QuotaWaiters(*quota, attrgetter("ranked_as"))
        self._quota_waiters[quota].members[bucket], self._awaited_quota[bucket] = None, quota

    def _hint_unreserved(self, changes: dict[int, int]) -> None:
        """Buckets with one shortage are not looked at while it lasts, however many shapes they have."""
        for shortage, failed in list(self._unreserved.items()):
            if shortage is None:
                self._offer(failed, changes)
            elif shortage.is_eased_by(changes):
                if shortage.stands(changes):  # how many of their pods fit has changed
                    for line in chain.from_iterable(map(dict.values, failed.values())):
                        self.unreported |= line.buckets
                else:
                    self._offer(failed, changes)

    def _join_line(self, bucket: Bucket, unit: QueuedUnit, failed: _Lines) -> None:
        has_claims, bucket.lacking = self._has_claims(unit), bucket.pod_classes
        # Else room for its launcher, which is anywhere, would wake a gang that lacks room for its workers.
        if len(bucket.lacking) > 1 and not has_claims:
            shortage = bucket.shortage or shortage_now(self._picker, unit, None)
            if shortage is not None and shortage.pod_class in bucket.lacking:
                bucket.lacking = (shortage.pod_class,)
        shapes, queue = frozenset(map(Shape.of, bucket.lacking)), None if has_claims else unit.job.queue
        lines, key = failed.setdefault(shapes, {}), (bucket.queue, queue)
        bucket.line = lines.get(key) or lines.setdefault(key, Line(shapes, queue))
        bucket.line.buckets[bucket] = None
        if bucket.reserved_rows:
            self._reserved_classes.update(bucket.lacking)

    def _leave_line(self, bucket: Bucket, line: Line[Bucket]) -> None:
        failed = self._reserved if bucket.reserved_rows else self._unreserved[bucket.shortage]
        bucket.line = None
        line.remove(bucket)
        for each in bucket.lacking if bucket.reserved_rows else ():
            if count := self._reserved_classes.pop(each) - 1:
                self._reserved_classes[each] = count
        if not line.buckets:
            del failed[line.shapes][bucket.queue, line.queue]
            if not failed[line.shapes]:
                del failed[line.shapes]
            if not failed and not bucket.reserved_rows:
                del self._unreserved[bucket.shortage]

    def _offer(self, failed: _Lines, changes: dict[int, int]) -> None:
        for shapes, lines in list(failed.items()):
            rows = [
                row
                for row, changed in changes.items()
                if any(changed & shape.reads and shape.fits(row, {}) for shape in shapes)
            ]
            for (served_with, _), line in list(lines.items()) if rows else ():
                if served_with is None or len(rows) + len(line.rows) > _MOST_HINTS:
                    for bucket in list(line.buckets):
                        self._hint(bucket, rows if served_with is None else (*rows, *line.rows))
                else:
                    line.offer(rows)
                    self._enqueue_line(line)

    def _offer_to_next(self, line: Line[Bucket]) -> None:
        """Hints the next bucket in line, unless the room has been taken or is kept from them all."""
        reservations, is_kept = self._cluster.reservations, False
        for row in list(line.rows) if line.yet_to_see else ():
            if any(shape.fits(row, {}) for shape in line.shapes):
                kept = reservations.kept_from_queue(row, line.queue) if line.queue else {}
                if not kept or any(shape.fits(row, kept) for shape in line.shapes):
                    self._hint(line.yet_to_see.popitem()[0], line.rows)
                    self._enqueue_line(line)
                    return
                is_kept = True
            del line.rows[row]
        if is_kept:  # which is news to them
            self.unreported |= line.yet_to_see
        line.close()

    def _hint(self, bucket: Bucket, rows: Collection[int]) -> None:
        assert bucket.hints is not None
        bucket.hints.update(rows)
        if len(bucket.hints) > _MOST_HINTS:
            self.wake(bucket)
        elif bucket.entry is None:
            self._enqueue(bucket)

    def _unblock(self, bucket: Bucket) -> None:
        bucket.hints = None
        del self.failed[bucket]
        if quota := self._awaited_quota.pop(bucket, None):
            del self._quota_waiters[quota].members[bucket]
            if not self._quota_waiters[quota].members:
                del self._quota_waiters[quota]
        elif bucket.line is not None:
            self._leave_line(bucket, bucket.line)
        for row in bucket.reserved_rows or ():
            del self._reserved_on[row][bucket]
            if not self._reserved_on[row]:
                del self._reserved_on[row]
        self._failed_wide.pop(bucket, None)
        if self._failed_on_limits.pop(bucket, None):
            self._failed_in_part.discard(bucket)
        self.unreported.pop(bucket, None)

    def _enqueue(self, bucket: Bucket) -> None:
        bucket.ranked_as = bucket.head().rank
        bucket.entry = *bucket.ranked_as, bucket
        self._push(bucket.queue, bucket.entry)

    def _enqueue_line(self, line: Line[Bucket]) -> None:
        if (first := next(reversed(line.yet_to_see), None)) is None:
            line.close()
        else:
            line.entry = *first.ranked_as, line
            self._push(first.queue, line.entry)

    def _push(self, queue: Queue | None, entry: Entry) -> None:
        if queue not in self._awake:
            self._awake[queue] = Heap()
            self.queue_order.expire()
        self._awake[queue].push(entry)


def _only_quota(limits: Collection[OverLimit]) -> tuple[Account, str] | None:
    """The account and the resource, if all these are one stated limit."""
    quotas = {(each.account, each.resource) for each in limits}
    is_stated = all(
        each.resource in each.account.limit and not (each.for_guarantees or each.is_partial) for each in limits
    )
    return quotas.pop() if is_stated and len(quotas) == 1 else None
