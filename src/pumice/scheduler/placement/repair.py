"""Completing several partly bound gangs, as a crash leaves them, so that none takes the only room that another has."""

from __future__ import annotations

from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang
from pumice.cluster.placements import Placement
from pumice.cluster.queues import OverLimit
from pumice.scheduler.backlog.backlog import Backlog, PendingUnit
from pumice.scheduler.placement.capacity import Capacity, PodSet
from pumice.scheduler.placement.gang import fill_minimum, place_gang, pod_placer
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.search import find_assignments, pinned


class GangRepair:
    """Looks ahead once for all the broken gangs that are in line. Each still takes its own turn."""

    def __init__(self, picker: NodePicker, backlog: Backlog) -> None:
        self._picker = picker
        self._backlog = backlog
        self._assignments: dict[Gang, dict[str, int]] = {}  # rows by UID; empty where the usual choice will do

    def place(self, gang: Gang, pods: list[Pod], limits_met: list[OverLimit]) -> list[Placement]:
        if gang not in self._assignments:
            self._assignments = self._look_ahead()
        assignments = self._assignments.pop(gang, None)
        return (assignments and self._assignment(gang, pods, assignments)) or place_gang(
            self._picker, gang, pods, limits_met
        )

    def _look_ahead(self) -> dict[Gang, dict[str, int]]:
        picker = self._picker
        units = {unit.owner: unit for unit in self._backlog.before_all_queues() if isinstance(unit.owner, Gang)}
        broken = {gang: unit for gang, unit in units.items() if gang.is_broken and gang.layout is None}
        if len(broken) < 2 or self._fit_in_turn(broken):
            return {gang: {} for gang in broken}
        # A gang that does not fit even alone would only make the search fail for the rest.
        pods = [pod for gang, unit in broken.items() for pod in self._that_would_do(gang, unit.pods)]
        assignments = find_assignments(picker, PodSet(pods, len(pods)), picker.cluster.network.tree.top) if pods else []
        rows = {pod.uid: row for pod, row in assignments}
        return dict.fromkeys(broken, rows)

    def _fit_in_turn(self, broken: dict[Gang, PendingUnit]) -> bool:
        with self._picker.cluster.trial():
            return all(place_gang(self._picker, gang, unit.pods, []) for gang, unit in broken.items())

    def _that_would_do(self, gang: Gang, pods: list[Pod]) -> list[Pod]:
        with self._picker.cluster.trial():
            return [placement.pod for placement in place_gang(self._picker, gang, pods, [])]

    def _assignment(self, gang: Gang, pods: list[Pod], assignments: dict[str, int]) -> list[Placement]:
        """The cluster may have changed since the seats were found, so every filter still has its say."""
        cluster = self._picker.cluster
        place, room = pod_placer(self._picker, gang, []), cluster.shared(Capacity)
        assigned = [pod for pod in pods if pod.uid in assignments]
        with cluster.trial() as trial:
            placed = fill_minimum(
                self._picker,
                gang,
                assigned,
                lambda pod, pod_class: place(pod, room.confine(pod_class, pinned(assignments[pod.uid]))),
            )
            if not gang.is_ready:
                return []
            trial.keep()
            return placed
