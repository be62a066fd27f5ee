"""Completing several partly bound gangs, as a crash leaves them, so that none takes the only room that another has."""

from __future__ import annotations

from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang
from pumice.cluster.placements import Placement
from pumice.cluster.queues import Excess
from pumice.scheduler.assembly import fill_minimum, place_gang, placer
from pumice.scheduler.backlog import Backlog, Turn
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.room import Room, Want
from pumice.scheduler.search import find_seats, pinned


class Mender:
    """Looks ahead once for all the broken gangs that are in line. Each still takes its own turn."""

    def __init__(self, chooser: Chooser, backlog: Backlog) -> None:
        self._chooser = chooser
        self._backlog = backlog
        self._seats: dict[Gang, dict[str, int]] = {}  # rows by UID; empty where the usual choice will do

    def place(self, gang: Gang, pods: list[Pod], limits_met: list[Excess]) -> list[Placement]:
        if gang not in self._seats:
            self._seats = self._look_ahead()
        seats = self._seats.pop(gang, None)
        return (seats and self._seat(gang, pods, seats)) or place_gang(self._chooser, gang, pods, limits_met)

    def _look_ahead(self) -> dict[Gang, dict[str, int]]:
        chooser = self._chooser
        turns = {turn.owner: turn for turn in self._backlog.before_all_queues() if isinstance(turn.owner, Gang)}
        broken = {gang: turn for gang, turn in turns.items() if gang.is_broken and gang.layout is None}
        if len(broken) < 2 or self._fit_in_turn(broken):
            return {gang: {} for gang in broken}
        # A gang that does not fit even alone would only make the search fail for the rest.
        pods = [pod for gang, turn in broken.items() for pod in self._that_would_do(gang, turn.pods)]
        seats = find_seats(chooser, Want(pods, len(pods)), chooser.cluster.network.tree.top) if pods else []
        rows = {pod.uid: row for pod, row in seats}
        return dict.fromkeys(broken, rows)

    def _fit_in_turn(self, broken: dict[Gang, Turn]) -> bool:
        with self._chooser.cluster.trial():
            return all(place_gang(self._chooser, gang, turn.pods, []) for gang, turn in broken.items())

    def _that_would_do(self, gang: Gang, pods: list[Pod]) -> list[Pod]:
        with self._chooser.cluster.trial():
            return [placement.pod for placement in place_gang(self._chooser, gang, pods, [])]

    def _seat(self, gang: Gang, pods: list[Pod], seats: dict[str, int]) -> list[Placement]:
        """The cluster may have changed since the seats were found, so every filter still has its say."""
        cluster = self._chooser.cluster
        place, room = placer(self._chooser, gang, []), cluster.shared(Room)
        seated = [pod for pod in pods if pod.uid in seats]
        with cluster.trial() as trial:
            placed = fill_minimum(
                self._chooser, gang, seated, lambda pod, needs: place(pod, room.confine(needs, pinned(seats[pod.uid])))
            )
            if not gang.is_ready:
                return []
            trial.keep()
            return placed
