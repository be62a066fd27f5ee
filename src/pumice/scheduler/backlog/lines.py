"""Offering room that comes free to the blocked buckets in turn, until it is taken.

Nearly every job has a size of its own, and an empty node would do for most of them. But the first takes it, so a look
at each would cost the whole backlog for every pod that ends.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from pumice.api.quantity import Amounts
from pumice.api.requests import is_extended
from pumice.cluster.changes import Reads
from pumice.cluster.queues import Queue
from pumice.framework.questions import Question
from pumice.framework.runtime import Framework, PodClass
from pumice.scheduler.backlog.heap import Entry

B = TypeVar("B")
"""A bucket, with the rank that it is `ranked_as`."""


class Shape(NamedTuple):
    """What many classes of pods have in common: the nodes that are open to them, and the devices that they need."""

    framework: Framework
    steady: tuple[Question, ...]
    devices: Amounts
    reads: int

    @staticmethod
    def of(pod_class: PodClass) -> Shape:
        devices = tuple([each for each in pod_class.amounts if each[1] > 0 and is_extended(each[0])])
        return Shape(pod_class.framework, pod_class.steady, devices, pod_class.reads | Reads.NODE_NAME.value)

    def fits(self, row: int, kept: Mapping[str, int]) -> bool:
        column = self.framework.cluster.nodes.resource
        for name, amount in self.devices:
            if column(name).free_at[row] - kept.get(name, 0) < amount:
                return False
        return not self.framework.gate(self.steady).current()[row]


class Line(Generic[B]):
    """The blocked buckets of one queue that wait for room for a pod of the same shapes."""

    __slots__ = ("buckets", "entry", "queue", "rows", "shapes", "yet_to_see")

    def __init__(self, shapes: frozenset[Shape], queue: Queue | None) -> None:
        self.shapes = shapes
        self.queue = queue  # of their jobs. None if they may pass reservations that the rest of that queue may not
        self.buckets: dict[B, None] = {}
        self.rows: dict[int, None] = {}  # on offer
        self.yet_to_see: dict[B, None] = {}  # those that have yet to be offered them; the first in order is last
        self.entry: Entry | None = None  # its place among the buckets that are awake

    def __lt__(self, other: object) -> bool:
        return False  # it ends an entry, as a bucket does

    __gt__ = __lt__

    def offer(self, rows: Iterable[int]) -> None:
        self.rows.update(dict.fromkeys(rows))
        self.buckets = dict.fromkeys(sorted(self.buckets, key=attrgetter("ranked_as"), reverse=True))
        self.yet_to_see = self.buckets.copy()

    def remove(self, bucket: B) -> None:
        del self.buckets[bucket]
        self.yet_to_see.pop(bucket, None)

    def close(self) -> None:
        self.rows, self.yet_to_see, self.entry = {}, {}, None
