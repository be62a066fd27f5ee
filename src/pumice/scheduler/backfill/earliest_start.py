"""Where and when a blocked unit could start, if the pods that run were to end as they have declared.

Arithmetic on requests gives the earliest moment that is worth a trial, and mostly it is the answer. The trial is the
scheduler's own placement, so every filter, device and network domain is heeded. If it fails, later moments are tried.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from pumice.cluster.end_times import EndTime
from pumice.cluster.gangs import Placement
from pumice.cluster.reservations import ReservationKind
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.capacity import Capacity, copies_if_empty
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.place import would_place


class EarliestStart(NamedTuple):
    """Where a unit's pods would go, and which pods must end first."""

    assignments: list[Placement]
    awaited: list[EndTime]  # the last to end is last


def earliest_start(
    picker: NodePicker, unit: PendingUnit, end_times: Callable[[], list[EndTime]]
) -> EarliestStart | None:
    """None if it would not fit even when all of the `end_times` have come."""
    picker = picker.past_limits().overruling(lambda reservation: reservation.kind is ReservationKind.BACKFILL)
    classes = Counter(picker.pod_class(pod) for pod in unit.pods)
    optional = len(unit.pods) - unit.size
    room_counts = [
        _RoomCount(picker, pod_class, count - optional) for pod_class, count in classes.items() if count > optional
    ]
    if not all(room.could_ever_fit() for room in room_counts):
        return None
    ahead = end_times()
    counts = [room.endings_needed(ahead) for room in room_counts]
    if None in counts:
        return None
    least = max(filter(None, counts), default=0)
    useful = {row for room in room_counts for row in room.gained}
    likely = [each for each in ahead[:least] if each.placement.row in useful]
    with picker.cluster.trial() as trial:
        for end in likely:
            trial.remove(end.placement)
        if assignments := would_place(picker, unit):
            return _start_on(assignments, likely)
    return _search(picker, unit, ahead, least)


def _search(picker: NodePicker, unit: PendingUnit, end_times: list[EndTime], least: int) -> EarliestStart | None:
    """Doubles the number of pods that have gone until the unit fits, and then halves the gap."""
    too_few, gone, count = max(least - 1, 0), 0, max(least, 1)
    found, enough = list[Placement](), 0
    with picker.cluster.trial():
        while too_few < count <= len(end_times):
            with picker.cluster.trial() as trial:
                for end in end_times[gone:count]:
                    trial.remove(end.placement)
                if assignments := would_place(picker, unit):
                    found, enough = assignments, count
                else:
                    trial.keep()
                    too_few = gone = count
            count = (too_few + enough) // 2 if found else min(2 * count, len(end_times))
    return _start_on(found, end_times[:enough]) if found else None


def _start_on(assignments: list[Placement], gone: list[EndTime]) -> EarliestStart:
    """The last to go may be on another node, if it is in the way of a term that spans a zone."""
    rows = {each.row for each in assignments}
    return EarliestStart(assignments, [each for each in gone[:-1] if each.placement.row in rows] + gone[-1:])


class _RoomCount:
    """Counts room for the pods of one class by their requests alone, so never too little."""

    def __init__(self, picker: NodePicker, pod_class: PodClass, count: int) -> None:
        self.gained: set[int] = set()  # the rows on which endings have made room for one more
        self._table = picker.cluster.nodes
        self._room = picker.cluster.shared(Capacity)
        self._amounts = {name: amount for name, amount in pod_class.amounts if amount > 0}
        self._is_open = pod_class.framework.static_fit(pod_class)
        self._count = count

    def could_ever_fit(self) -> bool:
        most = copies_if_empty(self._amounts, self._table)
        return int(most[self._is_open].sum()) >= self._count

    def endings_needed(self, end_times: list[EndTime]) -> int | None:
        now = self._room.by_resources(self._amounts, slice(None)) * self._is_open
        missing = self._count - int(now.sum())
        if missing <= 0:
            return 0
        slots, is_open, wanted = now.tolist(), self._is_open.tolist(), self._amounts
        free = {name: self._table.resource(name).free.tolist() for name in wanted}
        columns = [(free[name], amount) for name, amount in wanted.items()]
        for index, end in enumerate(end_times, 1):
            placement = end.placement
            if not is_open[row := placement.row]:
                continue
            for name, amount in placement.pod.spec.requests.charge:
                if name in free:
                    free[name][row] += amount
            if (more := min([column[row] // amount for column, amount in columns]) - slots[row]) > 0:
                slots[row] += more
                self.gained.add(row)
                if (missing := missing - more) <= 0:
                    return index
        return None
