"""The part of a history that says which nodes were booked."""

from __future__ import annotations

from contextlib import suppress

from pumice.api.errors import FieldError
from pumice.api.reservation import ACTIVE, ENDED, ReservationObject
from pumice.report.history.records import History, ReservationRow


class ReservationTracker:
    """Keeps a row for each Reservation that has a verdict."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._rows: dict[str, ReservationRow] = {}  # by UID, until it has ended

    def see(self, obj: ReservationObject, *, is_gone: bool) -> None:
        history, status, row = self._history, obj.body.status, self._rows.get(obj.uid)
        spec = status.confirmed or obj.body.spec
        if row is None:
            if is_gone or status.phase in ("", ENDED):
                return
            row = self._rows[obj.uid] = history.reservations.add(ReservationRow(obj.name))
        row.queues, row.nodes, row.phase, row.message = spec.queues, status.nodes, status.phase, status.message
        with suppress(FieldError):  # its message then says what is wrong
            row.start, row.end = (time - history.origin for time in spec.span())
        if is_gone:
            row.phase, row.end = "Cancelled", history.now if status.phase == ACTIVE else row.start
        if is_gone or status.phase == ENDED:
            history.retire(self._rows.pop(obj.uid))
