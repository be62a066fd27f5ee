"""Where and when a blocked unit could start, if the pods that run were to end as they have declared.

Arithmetic gives the earliest moment that is worth a trial, and mostly it is the answer. The trial is the
scheduler's own placement, so every filter, device and network domain is heeded. If it fails, later moments are tried.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pumice.cluster.end_times import EndTime
from pumice.cluster.gangs import Placement
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backfill.room_over_time import RoomOverTime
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
    picker = picker.with_quota_for(unit).past_limits().past_holds()
    room = RoomOverTime(picker, unit)
    if not room.could_ever_fit():
        return None
    ahead = end_times()
    if (found := room.endings_needed(ahead)) is None:
        return None
    least, useful = found
    if least:  # it then takes what room there is, so scores have next to nothing to choose
        picker = picker.first_fit()
    likely = [each for each in ahead[:least] if each.placement.row in useful]
    with picker.cluster.trial() as trial:
        for end in likely:
            trial.remove(end.placement)
        if assignments := would_place(picker, unit):
            return _start_on(assignments, likely)
    too_soon = room.bearing_on_it(ahead[:least])
    return _search(picker.first_fit(), unit, too_soon + room.bearing_on_it(ahead[least:]), len(too_soon))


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
