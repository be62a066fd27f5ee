"""Reservation: nodes that are booked for some queues, or for maintenance, from a time and for a time."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from pumice.api.errors import FieldError
from pumice.api.objects import Resource
from pumice.api.pod_group import NetworkTopology
from pumice.api.quantity import Quantity
from pumice.api.selectors import LabelSelector
from pumice.api.times import parse_duration, parse_time
from pumice.api.wire import Wire, show

REFUSED, CONFIRMED, ACTIVE, ENDED = "Refused", "Confirmed", "Active", "Ended"

_YEAR_9000 = 221_845_392_000  # with the longest duration added, a time can still be written


class ReservationSpec(Wire, frozen=True):
    """A Reservation's `spec`."""

    start: str = ""
    duration: str = ""
    node_selector: LabelSelector | None = None  # None matches every node
    nodes: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None  # None for all that match
    queues: tuple[str, ...] = ()  # none for maintenance
    min_allocatable: dict[str, Quantity] = {}  # only nodes that have so much match
    network_topology: NetworkTopology | None = None  # as a PodGroup's: the nodes are in one such domain

    def span(self) -> tuple[float, float]:
        """Its start and its end. Raises `FieldError`."""
        start, seconds = parse_time(self.start, "spec.start"), parse_duration(self.duration, "spec.duration")
        if not 0 <= start < _YEAR_9000:
            raise FieldError("spec.start", f"expected a time between the years 1970 and 9000, got {show(self.start)}")
        if seconds <= 0:
            raise FieldError("spec.duration", f"expected a duration above 0, got {show(self.duration)}")
        return start, start + seconds


class ReservationStatus(Wire, frozen=True):
    """A Reservation's `status`."""

    phase: str = ""
    message: str = ""
    nodes: tuple[str, ...] = ()  # those that it holds while it is Active. While Confirmed, those that it would take
    observed_generation: int = 0
    confirmed: ReservationSpec | None = None  # the spec that was granted, which stands if a change to it is refused


class ReservationBody(Wire, frozen=True):
    """A Reservation."""

    spec: ReservationSpec = ReservationSpec()
    status: ReservationStatus = ReservationStatus()


ReservationObject = Resource[ReservationBody]
