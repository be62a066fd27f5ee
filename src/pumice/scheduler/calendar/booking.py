"""A confirmed Reservation as a hold on nodes, and the terms on which others may borrow those."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from enum import Enum
from typing import NamedTuple

from pumice.api.checkpoints import declared_checkpoints
from pumice.api.pod import Pod
from pumice.api.reservation import ReservationObject, ReservationSpec
from pumice.api.run_times import UNKNOWN
from pumice.api.times import format_time
from pumice.cluster.cluster import Cluster
from pumice.cluster.end_times import declared_run_time
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue
from pumice.cluster.reservations import Hold, ReservationKind

NOTICE_SECONDS = 12 * 3600  # from so long before the start, a pod that declares nothing is kept off
_MIRROR = "kubernetes.io/config.mirror"


class Bar(Enum):
    """Why a pod may not start on a booking's nodes, as the end of a sentence."""

    ACTIVE = ""
    TOO_LATE = ", and the pod's grace period would not be over by the start"
    TOO_LONG = ", and the pod declares no checkpoints and would not end by the start"
    UNDECLARED = ", and the pod declares neither checkpoints nor a run time"


class Terms(NamedTuple):
    """How the bookings that are not its queue's treat a waiting pod."""

    bars: dict[Booking, Bar]
    at_risk: list[Booking]  # it may start on their nodes, but may not have ended in time


class Booking(Hold):
    """The nodes of one Reservation. Until it is active they are only those that it would take, and may change."""

    plugin = "Reservation"

    def __init__(self, lending: Lending, obj: ReservationObject, spec: ReservationSpec) -> None:
        self.start, end = spec.span()
        job = Job(obj, lending.cluster.queues.root, 0)
        super().__init__(owner=obj.uid, kind=ReservationKind.CALENDAR, job=job, pod=None, end=end)
        self.spec = spec
        self.nodes: tuple[str, ...] = ()  # by name, since a node that goes gives up its row
        self.rows: frozenset[int] = frozenset()
        self.wanted = 0  # how many nodes it should have
        self.is_active = False
        self.due = math.inf  # when its nodes are next to be chosen or cleared
        self.cleared_at = -math.inf  # when it last evicted from these nodes
        self._lending, self.cluster = lending, lending.cluster
        self._admitted: dict[Queue, bool] = {}

    @property
    def is_movable(self) -> bool:
        return not self.is_active and self.spec.nodes is not None

    @property
    def is_near(self) -> bool:
        return self.cluster.now >= self.start - NOTICE_SECONDS

    def overlaps(self, other: Booking) -> bool:
        return self.start < other.end and other.start < self.end and other.owner != self.owner

    def admits(self, queue: Queue) -> bool:
        """Whether it is one of its queues, or below one."""
        if (found := self._admitted.get(queue)) is None:
            names = *self.cluster.jobs.access.names_of(queue), *(each.name for each in queue.path)
            found = self._admitted[queue] = not set(self.spec.queues).isdisjoint(names)
        return found

    def forget_queues(self) -> None:
        self._admitted.clear()

    def clears_at(self, pod: Pod) -> float:
        """When a pod must be evicted, in order to have gone by the start."""
        return self.start - (pod.spec.grace_seconds or 0) - self._lending.margin

    def is_owners(self, placement: Placement) -> bool:
        """Under a `queues.yaml`, a running pod may be charged to a queue that its namespace may not use."""
        job, access = placement.job, self.cluster.jobs.access
        if job is None or not self.admits(job.queue):
            return False
        return not (access.allowed and access.barred(job.queue, placement.pod.namespace))

    def outsiders(self, row: int) -> list[Placement]:
        """The pods that must have left a node by the start."""
        residents = self.cluster.placements.on_row[row].values()
        return [each for each in residents if not self.is_owners(each) and not _belongs_to_its_node(each.pod)]

    @property
    def description(self) -> str:
        return f"Nodes are {self._booked}."

    @property
    def notice(self) -> str:
        return self.description

    @property
    def _booked(self) -> str:
        purpose = f"queue {' and '.join(self.spec.queues)}" if self.spec.queues else "maintenance"
        return f"kept by {self.job.obj!r} for {purpose} from {format_time(self.start)} until {format_time(self.end)}"

    def reason_for(self, pod: Pod) -> str:
        return f"node(s) were {self._booked}{self._lending.terms(pod).bars[self].value}"

    def keeps(self, row: int, resource: str) -> float:
        return math.inf if self.is_near else 0

    def will_block(self, pods: Sequence[Pod], time: float) -> frozenset[int]:
        if time >= self.end or not any(self in self._lending.terms_at(pod, time, [self]).bars for pod in pods):
            return frozenset()
        return self.rows - self._lending.own_rows(self._lending.queue_of(pods[0]))

    def blocks(self, pod: Pod, row: int) -> bool:
        return row in self.surely_blocks([pod])

    def surely_blocks(self, pods: Sequence[Pod]) -> frozenset[int]:
        bars = {self._lending.terms(pod).bars.get(self) for pod in pods}
        if None in bars:
            return frozenset()
        if not self.cluster.placements.booked or not bars & {Bar.TOO_LONG, Bar.UNDECLARED}:
            return self.rows
        # The next booking of a node must not keep a queue off it while the node is the queue's own.
        return self.rows - self._lending.own_rows(self._lending.queue_of(pods[0]))


class Lending:
    """All the bookings, and what each has against a pod. `margin` is the time for an eviction's writes."""

    def __init__(self, cluster: Cluster, margin: float) -> None:
        self.cluster, self.margin = cluster, margin
        self.bookings: list[Booking] = []
        self._terms: dict[Pod, Terms] = {}
        self._generation = cluster.changes.generation

    def forget(self) -> None:
        """The time has moved on, or the bookings have changed."""
        self._terms.clear()

    def signature(self, pod: Pod) -> Hashable:
        return tuple(self.terms(pod).bars.items())

    def queue_of(self, pod: Pod) -> Queue:
        return self.cluster.job_of(pod, self.cluster.gang_of(pod)).queue

    def own_rows(self, queue: Queue) -> frozenset[int]:
        """Those that are booked for a queue now."""
        return frozenset[int]().union(*[each.rows for each in self.bookings if each.is_active and each.admits(queue)])

    def terms(self, pod: Pod) -> Terms:
        if self._generation != self.cluster.changes.generation:  # a pod's gang, and so its queue, may be another
            self._generation = self.cluster.changes.generation
            self.forget()
        if (terms := self._terms.get(pod)) is None:
            terms = self._terms[pod] = self.terms_at(pod, self.cluster.now, self.bookings)
        return terms

    def terms_at(self, pod: Pod, now: float, bookings: list[Booking]) -> Terms:
        cluster, gang, queue, terms = self.cluster, self.cluster.gang_of(pod), self.queue_of(pod), Terms({}, [])
        run_time = declared_run_time(cluster, pod)
        has_checkpoints = declared_checkpoints(pod, gang.group if gang else None, cluster.store).are_declared
        may_run_on = has_checkpoints or (gang is not None and self._started_without(gang, pod))
        for booking in () if pod.is_daemon else bookings:
            deadline = now if booking.is_active else booking.clears_at(pod)
            if (now < deadline and now + run_time <= deadline) or booking.admits(queue):
                continue
            if now >= deadline:
                terms.bars[booking] = Bar.ACTIVE if booking.is_active else Bar.TOO_LATE
            elif may_run_on or (run_time == UNKNOWN and now < booking.start - NOTICE_SECONDS):
                terms.at_risk.append(booking)
            else:
                terms.bars[booking] = Bar.UNDECLARED if run_time == UNKNOWN else Bar.TOO_LONG
        return terms

    def _started_without(self, gang: Gang, pod: Pod) -> bool:
        """Whether a gang runs in part for lack of a member that it had at its start, as after a failed binding."""
        if gang.is_ready or not gang.phases.get("Running") or pod.uid not in gang.waiting:
            return False
        starts = (self.cluster.latest(each.pod).status.started for each in gang.placements.values())
        return any(start is not None and pod.created <= start for start in starts)


def _belongs_to_its_node(pod: Pod) -> bool:
    """A DaemonSet's pod, or a static one in kube-system. Elsewhere a tenant could give a pod the marks of one."""
    if pod.namespace != "kube-system":
        return pod.is_daemon
    return pod.is_daemon or _MIRROR in pod.annotations or any(owner.kind == "Node" for owner in pod.owners)
