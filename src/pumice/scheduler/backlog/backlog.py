"""What waits, in order, and what is worth trying again.

Turns that need the same stand in one line. If the first of a line cannot be placed, none of the others can, so the
whole line sleeps at the cost of one attempt. It wakes only for news that could help it.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any

from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.run_times import UNKNOWN
from pumice.cluster.changes import Changes, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Account, Queue
from pumice.framework.pod_class import PodClass
from pumice.framework.sharing import Shares
from pumice.scheduler.backlog.heap import Entry, Heap
from pumice.scheduler.backlog.queue_order import QueueOrder
from pumice.scheduler.order import Rank

_MOST_HINTS = 16  # with more nodes than this to look at, an attempt costs less than looking
_NODE_NAME = Reads.NODE_NAME.value
_RESHAPES_DOMAINS = (Reads.NODE_NAME | Reads.NODE_LABELS | Reads.NODE_TAINTS).value
_CHANGES_TOTALS = (Reads.NODE_ALLOCATABLE | Reads.NODE_CORDON).value


class PendingUnit:
    """One decision: a single pod, or the minimum of a gang, which is chosen from `pods`."""

    __slots__ = ("bucket", "gang", "generation", "job", "owner", "pods", "rank", "run_time")

    def __init__(
        self, owner: str | Gang, rank: Rank, pods: list[Pod], job: Job, gang: Gang | None, generation: int
    ) -> None:
        self.owner = owner  # the single pod's UID, or the gang
        self.rank = rank
        self.pods = pods
        self.job = job
        self.gang = gang
        self.generation = generation  # the `Changes.generation` in which its needs were worked out
        self.bucket: Bucket | None = None
        self.run_time = UNKNOWN  # of the longest of its pods; worked out only where there is backfill

    def __lt__(self, other: PendingUnit) -> bool:
        return False  # two turns have one rank only when the later replaced the earlier


class Bucket:
    __slots__ = ("entry", "hints", "pod_classes", "promised_rows", "queue", "ranked_as", "signature", "size", "units")

    def __init__(self, signature: Hashable, pod_classes: tuple[PodClass, ...], queue: Queue | None) -> None:
        self.signature = signature
        self.pod_classes = pod_classes
        self.queue = queue  # the queue in whose turn it is served; None to go before them all
        self.units = Heap()  # ranks, each with its turn appended, which may have since left
        self.size = 0
        self.hints: set[int] | None = None  # after a failure: the only rows that can have become of use
        self.promised_rows: frozenset[int] | None = None
        self.ranked_as: Rank = ()
        self.entry: Entry | None = None  # its place among the lines that are awake

    def __lt__(self, other: object) -> bool:
        return False  # it ends an entry, and is compared only where the rest is a stale twin of another's

    __gt__ = __lt__

    def __iter__(self) -> Iterator[PendingUnit]:
        return (entry[-1] for entry in self.units if entry[-1].bucket is self)

    def head(self) -> PendingUnit:
        while (entry := self.units.first()) is not None:
            unit: PendingUnit = entry[-1]
            if unit.bucket is self:
                return unit
            self.units.drop_first(entry)
        raise AssertionError("an empty line has no head")

    def has_room_on(self, row: int) -> bool:
        return any(pod_class.framework.fits_locally(pod_class, row) for pod_class in self.pod_classes)


_ByClasses = dict[tuple[PodClass, ...], dict[Bucket, None]]
"""Lines that differ only in their queue, say, have room on the same nodes."""


class Backlog:
    def __init__(self, cluster: Cluster, shares: Shares) -> None:
        self.unreported: dict[
            Bucket, dict[PendingUnit, None] | None
        ] = {}  # failed lines, with who has yet to hear why; None: all
        self.failed: dict[Bucket, None] = {}
        self.queue_order = QueueOrder(shares)
        self._cluster = cluster
        self._buckets: dict[Hashable, Bucket] = {}
        self._awake: dict[Queue | None, Heap] = {}  # by lane
        self._yielded: list[Bucket] = []
        self._all_have_had_their_due = False
        self._unpromised: _ByClasses = {}  # the failed lines that have no room promised
        self._reserved: _ByClasses = {}  # the others
        self._promised_on: dict[int, dict[Bucket, None]] = {}  # the same, by row
        self._failed_wide: dict[Bucket, None] = {}
        self._failed_on_limits: dict[Bucket, frozenset[Account]] = {}

    @property
    def buckets(self) -> Collection[Bucket]:
        return self._buckets.values()

    @property
    def is_awake(self) -> bool:
        return bool(self._awake or self._yielded)

    @property
    def minds_every_pod(self) -> bool:
        """Whether a pod's being placed could help another."""
        return bool(self._failed_wide)

    @property
    def is_contested(self) -> bool:
        """Whether other queues than the first turn's may still have a claim."""
        return (len(self._awake) > 1 or bool(self._yielded)) and not self._all_have_had_their_due

    def add(
        self, unit: PendingUnit, signature: Hashable, pod_classes: tuple[PodClass, ...], queue: Queue | None
    ) -> None:
        bucket = self._buckets.get(signature)
        if bucket is None:
            bucket = self._buckets[signature] = Bucket(signature, pod_classes, queue)
        unit.bucket = bucket
        bucket.size += 1
        bucket.units.push((*unit.rank, unit))
        if bucket.hints is not None and (unreported := self.unreported.setdefault(bucket, {})) is not None:
            unreported[unit] = None
        if (bucket.hints is None or bucket.hints) and (bucket.entry is None or unit.rank < bucket.ranked_as):
            self._enqueue(bucket)

    def remove(self, unit: PendingUnit) -> None:
        bucket, unit.bucket = unit.bucket, None
        if bucket is None:
            return
        bucket.size -= 1
        if bucket.hints is not None and (unreported := self.unreported.get(bucket)):
            unreported.pop(unit, None)
        if not bucket.size:
            del self._buckets[bucket.signature]
            bucket.entry = None
            if bucket.hints is not None:
                self._unblock(bucket)
        elif len(bucket.units) > 4 * bucket.size + 16:
            bucket.units = Heap(entry for entry in bucket.units if entry[-1].bucket is bucket)

    def first(self) -> PendingUnit | None:
        """The first turn that is worth an attempt. It stays first until it is removed, or its line blocks or yields."""
        queues = self._awake
        while queues or self._recall_yielded():
            queue = (
                next(iter(queues)) if len(queues) == 1 else None if None in queues else self.queue_order.first(queues)
            )
            if (unit := self._first_in(queues[queue])) is not None:
                return unit
            del queues[queue]
        return None

    def before_all_queues(self) -> list[PendingUnit]:
        """The turns that are awake and wait for no queue, in order."""
        entries = sorted(entry for entry in self._awake.get(None, ()) if entry[-1].entry is entry)
        return [entry[-1].head() for entry in entries]

    def give_way(self, bucket: Bucket) -> None:
        """Sets a line aside until no other is left to try."""
        bucket.entry = None
        self._yielded.append(bucket)

    def block(
        self, bucket: Bucket, limits: Iterable[Account] = (), promised_rows: frozenset[int] | None = None
    ) -> None:
        if bucket.hints is not None:
            self._unblock(bucket)
        bucket.hints, bucket.entry, bucket.promised_rows = set(), None, promised_rows
        self.failed[bucket] = self.unreported[bucket] = None
        (self._reserved if promised_rows else self._unpromised).setdefault(bucket.pod_classes, {})[bucket] = None
        for row in promised_rows or ():
            self._promised_on.setdefault(row, {})[bucket] = None
        if any(pod_class.wide for pod_class in bucket.pod_classes):
            self._failed_wide[bucket] = None
        if accounts := frozenset(limits):
            self._failed_on_limits[bucket] = accounts

    def wake(self, bucket: Bucket) -> None:
        if bucket.hints is not None and bucket.size:
            self._unblock(bucket)
            if bucket.entry is None:
                self._enqueue(bucket)

    def is_at_a_limit(self, bucket: Bucket) -> bool:
        return bucket in self._failed_on_limits

    def report_again(self, unit: PendingUnit) -> None:
        """Why it waits may have changed."""
        if (
            unit.bucket in self.failed
            and unit.bucket
            and (unreported := self.unreported.setdefault(unit.bucket, {})) is not None
        ):
            unreported[unit] = None

    def hear(self, changes: Changes) -> None:
        """Wakes the lines that the news could help."""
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
        if changes.nodes:
            self._hint(self._unpromised, changes.nodes)
            if self._promised_on:
                self._hear_for_promised(changes.nodes)

    def blocked_units_reading(self, kinds: set[Kind[Any]]) -> list[PendingUnit]:
        """The turns of failed lines whose needs may have changed with objects of these kinds."""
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

    def _first_in(self, awake: Heap) -> PendingUnit | None:
        while (entry := awake.first()) is not None:
            bucket: Bucket = entry[-1]
            if bucket.entry is not entry:
                awake.drop_first(entry)
                continue
            head = bucket.head()
            if head.rank is not bucket.ranked_as and len(awake) > 1:  # with no other line, its place is of no account
                awake.drop_first(entry)
                self._enqueue(bucket)
                continue
            if bucket.hints is None or any(map(bucket.has_room_on, bucket.hints)):
                return head
            bucket.hints.clear()  # others have taken the room that woke it
            bucket.entry = None
        return None

    def _recall_yielded(self) -> bool:
        yielded, self._yielded = self._yielded, []
        for bucket in yielded:
            if bucket.size and bucket.entry is None and (bucket.hints is None or bucket.hints):
                self._enqueue(bucket)
        self._all_have_had_their_due = bool(self._awake)
        return bool(self._awake)

    def _hear_for_promised(self, changes: dict[int, int]) -> None:
        """They mind their own nodes and those promised to nobody, or each victim's going would wake them all."""
        for row in changes:
            for bucket in list(self._promised_on.get(row, ())):
                self.wake(bucket)
        names, reserved = self._cluster.nodes.names, self._cluster.reservations.on_node
        if elsewhere := {row: changed for row, changed in changes.items() if names[row] not in reserved}:
            self._hint(self._reserved, elsewhere)

    def _hint(self, failed: _ByClasses, changes: dict[int, int]) -> None:
        for pod_classes, buckets in list(failed.items()):
            reads = _NODE_NAME
            for pod_class in pod_classes:
                reads |= pod_class.reads
            rows = [row for row, changed in changes.items() if changed & reads]
            if len(rows) <= _MOST_HINTS:
                rows = list(filter(next(iter(buckets)).has_room_on, rows))
            for bucket in list(buckets) if rows else ():
                assert bucket.hints is not None
                if len(rows) + len(bucket.hints) > _MOST_HINTS:
                    self.wake(bucket)
                else:
                    bucket.hints.update(rows)
                    if bucket.entry is None:
                        self._enqueue(bucket)

    def _unblock(self, bucket: Bucket) -> None:
        bucket.hints = None
        del self.failed[bucket]
        failed = self._reserved if bucket.promised_rows else self._unpromised
        del failed[bucket.pod_classes][bucket]
        if not failed[bucket.pod_classes]:
            del failed[bucket.pod_classes]
        for row in bucket.promised_rows or ():
            del self._promised_on[row][bucket]
            if not self._promised_on[row]:
                del self._promised_on[row]
        self._failed_wide.pop(bucket, None)
        self._failed_on_limits.pop(bucket, None)
        self.unreported.pop(bucket, None)

    def _enqueue(self, bucket: Bucket) -> None:
        bucket.ranked_as = bucket.head().rank
        bucket.entry = *bucket.ranked_as, bucket
        if bucket.queue not in self._awake:
            self._awake[bucket.queue] = Heap()
            self.queue_order.expire()
        self._awake[bucket.queue].push(bucket.entry)
