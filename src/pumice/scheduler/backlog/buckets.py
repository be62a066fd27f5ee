"""Units with one signature share a bucket. If the first cannot be placed, none of the others can."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from pumice.cluster.queues import Queue
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backlog.heap import Entry, Heap
from pumice.scheduler.order import Rank
from pumice.scheduler.preemption.shortage import Shortage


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
