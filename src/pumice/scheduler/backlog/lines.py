"""Offering room that comes free to the blocked buckets in turn, until it is taken.

Nearly every job has a size of its own, and an empty node would do for most of them. But the first takes it, so a look
at each would cost the whole backlog for every pod that ends.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, Protocol

from pumice.api.quantity import Amounts
from pumice.api.requests import is_extended
from pumice.cluster.changes import Reads
from pumice.cluster.gangs import Gang
from pumice.cluster.queues import Queue
from pumice.cluster.reservations import ReservationKind
from pumice.framework.questions import Question
from pumice.framework.runtime import Framework, PodClass
from pumice.scheduler.backlog.buckets import Bucket, QueuedUnit
from pumice.scheduler.backlog.heap import Entry
from pumice.scheduler.order import Rank
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.shortage import Shortage, shortage_now

MOST_HINTS = 128  # with more nodes than this to look at, an attempt costs less than looking
_NODE_NAME = Reads.NODE_NAME.value


class Shape(NamedTuple):
    """What many classes of pods have in common: the nodes that are open to them, and the devices that they need."""

    framework: Framework
    steady: tuple[Question, ...]
    devices: Amounts
    reads: int

    @staticmethod
    def of(pod_class: PodClass) -> Shape:
        devices = tuple([each for each in pod_class.amounts if each[1] > 0 and is_extended(each[0])])
        return Shape(pod_class.framework, pod_class.steady, devices, pod_class.reads | _NODE_NAME)

    def fits(self, row: int, kept: Mapping[str, int]) -> bool:
        column = self.framework.cluster.nodes.resource
        for name, amount in self.devices:
            if column(name).free_at[row] - kept.get(name, 0) < amount:
                return False
        return not self.framework.gate(self.steady).current()[row]


class Line:
    """The blocked buckets of one queue that wait for room for a pod of the same shapes."""

    __slots__ = ("buckets", "entry", "queue", "rows", "shapes", "yet_to_see")

    def __init__(self, shapes: frozenset[Shape], queue: Queue | None) -> None:
        self.shapes = shapes
        self.queue = queue  # of their jobs. None if they may pass reservations that the rest of that queue may not
        self.buckets: dict[Bucket, None] = {}
        self.rows: dict[int, None] = {}  # on offer
        self.yet_to_see: dict[Bucket, None] = {}  # those that have yet to be offered them; the first in order is last
        self.entry: Entry | None = None  # its place among the buckets that are awake

    def __lt__(self, other: object) -> bool:
        return False  # it ends an entry, as a bucket does

    __gt__ = __lt__

    def offer(self, rows: Iterable[int]) -> None:
        self.rows.update(dict.fromkeys(rows))
        self.buckets = dict.fromkeys(sorted(self.buckets, key=attrgetter("ranked_as"), reverse=True))
        self.yet_to_see = self.buckets.copy()

    def remove(self, bucket: Bucket) -> None:
        del self.buckets[bucket]
        self.yet_to_see.pop(bucket, None)

    def close(self) -> None:
        self.rows, self.yet_to_see, self.entry = {}, {}, None


_ByShapes = dict[frozenset[Shape], dict[tuple[Queue | None, Queue | None], Line]]
"""Lines by their shapes, and then by `Bucket.queue` and `Line.queue`."""


class _Backlog(Protocol):
    """What the lines need of the backlog."""

    unreported: dict[Bucket, dict[QueuedUnit, None] | None]

    def wake(self, bucket: Bucket) -> None: ...
    def hint(self, bucket: Bucket, rows: Collection[int]) -> None: ...
    def push(self, queue: Queue | None, entry: Entry) -> None: ...


class Lines:
    """The blocked buckets that wait for room on nodes, each in its line."""

    def __init__(self, picker: NodePicker, backlog: _Backlog) -> None:
        self._picker, self._cluster, self._backlog = picker, picker.cluster, backlog
        self._line_of: dict[Bucket, Line] = {}
        self._unreserved: dict[Shortage | None, _ByShapes] = {}  # of the buckets that have no reservation
        self._reserved: _ByShapes = {}  # of the others
        self._reserved_classes: Counter[PodClass] = Counter()  # of their pods
        self._reserved_on: dict[int, dict[Bucket, None]] = {}  # by row, with those that wait only for quota
        self._top_reserved: dict[Queue, int] = {}  # by queue: none of those in line has a higher priority

    def watch_reserved_rows(self, bucket: Bucket) -> None:
        """Until it leaves, any change to one of them wakes it."""
        for row in bucket.reserved_rows or ():
            self._reserved_on.setdefault(row, {})[bucket] = None

    def join(self, bucket: Bucket, unit: QueuedUnit) -> None:
        has_claims, bucket.lacking = self._has_claims(unit), bucket.pod_classes
        # Else room for its launcher, which is anywhere, would wake a gang that lacks room for its workers.
        if len(bucket.lacking) > 1 and not has_claims:
            shortage = bucket.shortage or shortage_now(self._picker, unit, None)
            if shortage is not None and shortage.pod_class in bucket.lacking:
                bucket.lacking = (shortage.pod_class,)
        if bucket.reserved_rows:
            self._count_reserved(bucket, unit)
        failed = self._reserved if bucket.reserved_rows else self._unreserved.setdefault(bucket.shortage, {})
        shapes, queue = frozenset(map(Shape.of, bucket.lacking)), None if has_claims else unit.job.queue
        lines, key = failed.setdefault(shapes, {}), (bucket.queue, queue)
        line = self._line_of[bucket] = lines.get(key) or lines.setdefault(key, Line(shapes, queue))
        line.buckets[bucket] = None

    def leave(self, bucket: Bucket) -> None:
        for row in bucket.reserved_rows or ():
            del self._reserved_on[row][bucket]
            if not self._reserved_on[row]:
                del self._reserved_on[row]
        if (line := self._line_of.pop(bucket, None)) is None:
            return
        failed = self._reserved if bucket.reserved_rows else self._unreserved[bucket.shortage]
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

    def move_up(self, bucket: Bucket, rank: Rank) -> None:
        """A blocked bucket has a new first unit."""
        if (line := self._line_of.get(bucket)) is not None:
            bucket.ranked_as = rank
            if bucket in line.yet_to_see:  # its turn comes sooner than the line knows
                self._backlog.hint(bucket, line.rows)

    def offer(self, changes: dict[int, int]) -> None:
        """Offers the room on some rows, each given with what has changed of it."""
        self._offer_to_unreserved(changes)
        if self._reserved_on:
            self._offer_to_reserved(changes)

    def offer_to_next(self, line: Line) -> None:
        """Hints the next bucket in line, unless the room has been taken or is kept from them all."""
        reservations, is_kept = self._cluster.reservations, False
        for row in list(line.rows) if line.yet_to_see else ():
            if any(shape.fits(row, {}) for shape in line.shapes):
                kept = reservations.kept_from_queue(row, line.queue) if line.queue else {}
                if not kept or any(shape.fits(row, kept) for shape in line.shapes):
                    self._backlog.hint(line.yet_to_see.popitem()[0], line.rows)
                    self._enqueue(line)
                    return
                is_kept = True
            del line.rows[row]
        if is_kept:  # which is news to them
            self._backlog.unreported |= line.yet_to_see
        line.close()

    def could_use(self, bucket: Bucket, rows: set[int]) -> bool:
        """Whether room on these nodes makes a blocked bucket worth an attempt."""
        with_room = filter(bucket.could_be_helped_by, rows)
        if (first := next(with_room, None)) is None:
            return False
        unit, picker = bucket.head(), self._picker
        if self._has_claims(unit) and not self._only_awaits_victims(unit):
            return True
        if bucket.size > 1 and self._cluster.reservations.node_holds:
            return True  # a hold may let in another of its units, which ends sooner
        if len(unit.pods) > 1:
            shortage = shortage_now(picker, unit, None)
            could = shortage is None or shortage.pod_class not in bucket.lacking
        else:
            pod, held = unit.pods[0], picker.held_against(unit.pods[0])
            unheld = (row for row in chain([first], with_room) if row not in held)
            could = any(picker.is_open(pod, bucket.pod_classes[0], row) for row in unheld)
        if not could:
            self._backlog.unreported[bucket] = None
        return could

    def _has_claims(self, unit: QueuedUnit) -> bool:
        """Whether some room may be its own, though that is reserved or in use."""
        reserved = self._cluster.reservations.by_uid
        return _gang_has_claims(unit.gang) or (bool(reserved) and any(pod.uid in reserved for pod in unit.pods))

    def _only_awaits_victims(self, unit: QueuedUnit) -> bool:
        """Then it keeps its nominations, and room elsewhere is of use only if the unit could start at once."""
        reserved = self._cluster.reservations.by_uid
        own = [reserved[pod.uid] for pod in unit.pods if pod.uid in reserved]
        return len(own) >= unit.size and not _gang_has_claims(unit.gang) and all(map(self._cluster.awaits_victims, own))

    def _count_reserved(self, bucket: Bucket, unit: QueuedUnit) -> None:
        job, top = unit.job, self._top_reserved
        if not self._reserved:
            top.clear()
        top[job.queue] = max(job.priority, top.get(job.queue, job.priority))
        self._reserved_classes.update(bucket.lacking)

    def _offer_to_unreserved(self, changes: dict[int, int]) -> None:
        """Buckets with one shortage are not looked at while it lasts, however many shapes they have."""
        for shortage, failed in list(self._unreserved.items()):
            if shortage is None:
                self._offer(failed, changes)
            elif shortage.is_eased_by(changes):
                if shortage.stands(changes):  # how many of their pods fit has changed
                    for line in chain.from_iterable(map(dict.values, failed.values())):
                        self._backlog.unreported |= line.buckets
                else:
                    self._offer(failed, changes)

    def _offer_to_reserved(self, changes: dict[int, int]) -> None:
        """Each wakes only for its own nodes and those with spare room, or every victim's going would wake them all."""
        # -1 stands for a node that had gone when its bucket was blocked, and any new node may be that one.
        for row in (*changes, -1) if any(changed & _NODE_NAME for changed in changes.values()) else changes:
            for bucket in list(self._reserved_on.get(row, ())):
                self._backlog.wake(bucket)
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

    def _offer(self, failed: _ByShapes, changes: dict[int, int]) -> None:
        for shapes, lines in list(failed.items()):
            rows = [
                row
                for row, changed in changes.items()
                if any(changed & shape.reads and shape.fits(row, {}) for shape in shapes)
            ]
            for (served_with, _), line in list(lines.items()) if rows else ():
                if served_with is None or len(rows) + len(line.rows) > MOST_HINTS:
                    for bucket in list(line.buckets):
                        self._backlog.hint(bucket, rows if served_with is None else (*rows, *line.rows))
                else:
                    line.offer(rows)
                    self._enqueue(line)

    def _enqueue(self, line: Line) -> None:
        if (first := next(reversed(line.yet_to_see), None)) is None:
            line.close()
        else:
            line.entry = *first.ranked_as, line
            self._backlog.push(first.queue, line.entry)


def _gang_has_claims(gang: Gang | None) -> bool:
    return gang is not None and bool(gang.is_broken or gang.is_restarting or gang.placeholders)
