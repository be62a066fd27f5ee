"""What has been decided about each Reservation, and its status, from which the next leader takes that up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec import to_builtins

from pumice.api.admission.reservation import check_spec
from pumice.api.effects import Patch, RecordEvent, merge_patch
from pumice.api.reservation import (
    ACTIVE,
    CONFIRMED,
    ENDED,
    REFUSED,
    ReservationObject,
    ReservationSpec,
    ReservationStatus,
)
from pumice.framework.writes import Write, Writes
from pumice.scheduler.calendar.booking import Booking, Lending
from pumice.scheduler.calendar.verdicts import Refusal

_CHANGE_REFUSED = "The change is refused, and status.confirmed stands. "


@dataclass(eq=False)
class Record:
    """One Reservation. It is ahead of the object's status by the write that is under way."""

    obj: ReservationObject
    judged: ReservationSpec | None = None  # the last spec that was confirmed or refused
    booking: Booking | None = None  # it stays once it has ended
    refusal: Refusal | None = None  # beside a booking, that of a change to it
    is_writing: bool = False

    @staticmethod
    def of(obj: ReservationObject, lending: Lending) -> Record:
        spec, status = obj.body.spec, obj.body.status
        is_current = status.phase and status.observed_generation in (0, obj.generation)
        record, granted = Record(obj, spec if is_current else None), status.confirmed or spec
        if status.phase in (CONFIRMED, ACTIVE, ENDED) and not any(check_spec(granted)):
            booking = record.booking = Booking(lending, obj, granted)
            booking.nodes, booking.is_active = status.nodes, status.phase == ACTIVE
        elif status.phase != REFUSED:
            record.judged = None
        if record.judged and (record.booking is None or granted != spec):
            record.refusal = Refusal(status.message.removeprefix(_CHANGE_REFUSED))
        return record

    @property
    def status(self) -> ReservationStatus:
        booking, generation = self.booking, self.obj.generation
        refusal = self.refusal.message if self.refusal else ""
        if booking is None:
            return ReservationStatus(REFUSED, refusal, (), generation)
        phase = ENDED if booking.end <= booking.cluster.now else ACTIVE if booking.is_active else CONFIRMED
        message = _CHANGE_REFUSED + refusal if self.refusal else ""
        if phase != ENDED and len(booking.nodes) < booking.wanted and not message:
            message = f"It has {len(booking.nodes)} of its {booking.wanted} nodes, and takes others as soon as it can."
        return ReservationStatus(phase, message, booking.nodes, generation, booking.spec)

    def write(self, writes: Writes, on_end: Callable[[], object]) -> None:
        stored, status = self.obj.body.status, self.status
        if status == stored or self.is_writing:
            return
        self.is_writing = True
        patch = {"status": merge_patch(to_builtins(stored), to_builtins(status))}
        writes.send(Patch(self.obj, patch, status=True, if_unchanged=True), partial(self._written, on_end))
        if status.message and status.message != stored.message:
            reason = REFUSED if self.refusal else "NodesMissing"
            writes.send(RecordEvent(self.obj, reason, status.message, warning=True))

    def _written(self, on_end: Callable[[], object], write: Write) -> None:
        self.is_writing = False
        on_end()
