"""Where and when a blocked turn could start, if the pods that run were to end as they have declared.

Arithmetic on requests gives the earliest moment that is worth a trial, and mostly it is the answer. The trial is the
scheduler's own placement, so every filter, device and network domain has its say. If it fails, later moments are tried.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from pumice.cluster.endings import Ending
from pumice.cluster.gangs import Gang
from pumice.cluster.placements import Placement
from pumice.framework.needs import Needs
from pumice.scheduler.arrangement import Arrangement
from pumice.scheduler.assembly import place_gang
from pumice.scheduler.backlog import Turn
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.room import Room, copies_if_empty, lacking


class Opening(NamedTuple):
    seats: list[Placement]
    awaited: list[Ending]  # the pods that must have gone by then, the last one last


def earliest_opening(chooser: Chooser, turn: Turn, endings: Callable[[], list[Ending]]) -> Opening | None:
    """None if it would not fit even when all of the `endings` have come."""
    classes = Counter(chooser.judge(pod).needs(pod) for pod in turn.pods)
    optional = len(turn.pods) - (lacking(turn.owner, turn.pods).least if isinstance(turn.owner, Gang) else 1)
    tallies = [_Tally(chooser, needs, count - optional) for needs, count in classes.items() if count > optional]
    if not all(tally.could_ever_fit() for tally in tallies):
        return None
    ahead = endings()
    counts = [tally.endings_needed(ahead) for tally in tallies]
    if None in counts:
        return None
    least = max(filter(None, counts), default=0)
    useful = {row for tally in tallies for row in tally.gained}
    likely = [each for each in ahead[:least] if each.placement.row in useful]
    with chooser.cluster.trial() as trial:
        for ending in likely:
            trial.remove(ending.placement)
        if seats := _try_out(chooser, turn):
            return Opening(seats, likely)
    return _search(chooser, turn, ahead, least)


def _search(chooser: Chooser, turn: Turn, endings: list[Ending], least: int) -> Opening | None:
    """Doubles the number of pods that have gone until the turn fits, and then halves the gap."""
    too_few, gone, count = max(least - 1, 0), 0, max(least, 1)
    found: Opening | None = None
    with chooser.cluster.trial():
        while too_few < count <= len(endings):
            with chooser.cluster.trial() as trial:
                for ending in endings[gone:count]:
                    trial.remove(ending.placement)
                if seats := _try_out(chooser, turn):
                    found = Opening(seats, endings[:count])
                else:
                    trial.keep()
                    too_few = gone = count
            count = (too_few + len(found.awaited)) // 2 if found else min(2 * count, len(endings))
    return found


def _try_out(chooser: Chooser, turn: Turn) -> list[Placement]:
    gang, pod = turn.gang, turn.pods[0]
    with chooser.cluster.trial():
        if gang is not None and gang.layout is not None:
            return Arrangement(chooser, gang, None).place(turn.pods, whole=turn.owner is gang)
        if isinstance(turn.owner, Gang):
            return place_gang(chooser, turn.owner, turn.pods, None)
        seat = chooser.placement_past_limits(pod, chooser.judge(pod).needs(pod), turn.job, gang)
        return [seat] if seat else []


class _Tally:
    """Counts room for the pods of one class by their requests alone, so never too little."""

    def __init__(self, chooser: Chooser, needs: Needs, count: int) -> None:
        self.gained: set[int] = set()  # the rows on which endings have made room for one more
        self._table = chooser.cluster.nodes
        self._room = chooser.cluster.shared(Room)
        self._amounts = {name: amount for name, amount in needs.amounts if amount > 0}
        self._is_open = needs.judge.steady_fit(needs)
        self._count = count

    def could_ever_fit(self) -> bool:
        most = copies_if_empty(self._amounts, self._table)
        return int(most[self._is_open].sum()) >= self._count

    def endings_needed(self, endings: list[Ending]) -> int | None:
        now = self._room.by_resources(self._amounts, slice(None)) * self._is_open
        missing = self._count - int(now.sum())
        if missing <= 0:
            return 0
        slots, is_open, wanted = now.tolist(), self._is_open.tolist(), self._amounts
        free = {name: self._table.resource(name).free.tolist() for name in wanted}
        columns = [(free[name], amount) for name, amount in wanted.items()]
        for index, ending in enumerate(endings, 1):
            placement = ending.placement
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
