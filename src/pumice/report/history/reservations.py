"""The part of a history that says which nodes were booked, and what room the scheduler kept for jobs."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from contextlib import suppress

from pumice.api.errors import FieldError
from pumice.api.objects import Object
from pumice.api.reservation import ACTIVE, ENDED, ReservationObject
from pumice.cluster.cluster import Cluster
from pumice.cluster.reservations import Hold, PodReservation, Reservation, ReservationKind
from pumice.report.history.records import History, ReservationRow, ReservedRoom


class ReservationTracker:
    """Keeps a row for each Reservation that has a verdict, and for each job that room is kept for."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._rows: dict[str, ReservationRow] = {}  # by UID, until it has ended
        self._kept: dict[Hashable, ReservedRoom] = {}  # by owner and kind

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

    def look(self, cluster: Cluster, named: Callable[[Object], tuple[str, str]]) -> None:
        """At the scheduler's table. `named` gives the job and the queue of a pod."""
        history, names = self._history, cluster.nodes.names
        found: dict[Hashable, tuple[Reservation, set[str]]] = {}
        for each in cluster.reservations:
            if each.kind is not ReservationKind.CALENDAR:
                _, nodes = found.setdefault((each.owner, each.kind), (each, set()))
                nodes.update(map(names.__getitem__, each.rows) if isinstance(each, Hold) else ())
                nodes.update([each.node] if isinstance(each, PodReservation) else ())
        for key, row in list(self._kept.items()):
            if key not in found or found[key][1] != set(row.nodes):
                row.end = history.now
                history.retire(self._kept.pop(key))
        for key, (each, nodes) in found.items():
            if key not in self._kept:
                job, _ = named(each.pod or each.job.obj)
                row = ReservedRoom(job, each.job.queue.name, each.purpose, tuple(sorted(nodes)), history.now)
                self._kept[key] = history.reserved_room.add(row)
            self._kept[key].latest_end = None if each.end == math.inf else round(each.end - history.origin, 6)
