"""Room that is held for one turn, and whom it keeps out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable

from pumice.api.pod import Pod
from pumice.api.requests import Requests
from pumice.api.run_times import UNKNOWN
from pumice.api.times import format_time
from pumice.cluster.endings import Endings, declared_run_time
from pumice.cluster.placements import Placement, Trial
from pumice.scheduler.backfill.outlook import Opening
from pumice.scheduler.backlog import Turn
from pumice.scheduler.chooser import Chooser


class Hold:
    """A pod may use a held node if it will have ended by `start`, or if the holder would still fit beside it."""

    def __init__(self, chooser: Chooser, turn: Turn, opening: Opening, is_exempt: Callable[[Pod], bool]) -> None:
        self.turn = turn
        self.seats: defaultdict[int, list[Pod]] = defaultdict(list)
        for seat in opening.seats:
            self.seats[seat.row].append(seat.pod)
        self.awaited = [each for each in opening.awaited if each.placement.row in self.seats]
        last = opening.awaited[-1].declared if opening.awaited else UNKNOWN
        self.start = -math.inf if last == UNKNOWN else last  # if it is unknown, it may be at any moment
        self._chooser, self._cluster = chooser, chooser.cluster
        self._endings = chooser.cluster.shared(Endings)
        self._is_exempt = is_exempt
        self._leaving = {each.uid for each in self.awaited}
        self._too_full: dict[Requests, set[int]] = {}

    @property
    def seconds_left(self) -> float:
        return self.start - self._endings.now

    @property
    def reason(self) -> str:
        """As a filter would give it."""
        held = f"node(s) were held for {self.turn.job.obj!r}"
        if self.seconds_left <= 0:
            return f"{held} which may start at any moment"
        return f"{held} and the pod does not declare that it ends by {format_time(self.start)}"

    @property
    def notice(self) -> str:
        """For the holder."""
        held = f"Room is held for it on {len(self.seats)} node{'s' * (len(self.seats) != 1)}"
        if self.seconds_left <= 0 or any(each.declared == UNKNOWN for each in self.awaited):
            return f"{held}, where it waits for pods that have overrun or declare no run time."
        return f"{held}, whose pods have declared that they end by {format_time(self.start)}."

    def binds(self, pod: Pod) -> bool:
        if declared_run_time(self._cluster, pod) <= self.seconds_left or self._is_exempt(pod):
            return False
        overrules, turn = self._chooser.overrules, self.turn
        return overrules is None or not overrules(Placement(turn.pods[0], next(iter(self.seats)), None, (), turn.job))

    def bars(self, pod: Pod, row: int) -> bool:
        if row not in self.seats or not self.binds(pod):
            return False
        return row in self._rows_too_full_for(pod) or not self._leaves_room(pod, row)

    def surely_barred(self, pod: Pod) -> set[int]:
        """Some of the rows that it `bars`, at little cost."""
        return self._rows_too_full_for(pod) if self.binds(pod) else set()

    def _rows_too_full_for(self, pod: Pod) -> set[int]:
        """Those on which it would not fit beside the holder alone."""
        requests = pod.spec.requests
        if requests not in self._too_full:
            table, rows = self._cluster.nodes, set()
            for name, amount in self._chooser.judge(pod).needs(pod).amounts:
                allocatable = table.resource(name).allocatable_at
                for row, seated in self.seats.items():
                    if allocatable[row] - sum(dict(each.spec.requests.charge).get(name, 0) for each in seated) < amount:
                        rows.add(row)
            self._too_full[requests] = rows
        return self._too_full[requests]

    def _leaves_room(self, pod: Pod, row: int) -> bool:
        residents = self._endings.on_row(row)
        with self._cluster.trial() as trial:
            self._put(trial, pod, row)
            for resident in residents:
                if resident.uid in self._leaving or self._endings.now <= resident.declared <= self.start:
                    trial.remove(resident.placement)
            return all(self._put(trial, each, row) for each in self.seats[row])

    def _put(self, trial: Trial, pod: Pod, row: int) -> bool:
        """Places it whether or not it fits, and says which."""
        needs = self._chooser.judge(pod).needs(pod)
        fits = needs.judge.fits(needs, row)
        trial.place(Placement(pod, row, None, needs.grants(pod, row) if fits and needs.granting else ()))
        return fits
