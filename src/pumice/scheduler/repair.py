"""Completing several partly bound gangs, as a crash leaves them, so that none takes the only room that another has."""

from __future__ import annotations

from collections.abc import Mapping

from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang, Placement
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.unit import PendingUnit, Placed
from pumice.scheduler.placement.capacity import Capacity, PodSet
from pumice.scheduler.placement.gang import fill_minimum, pod_placer
from pumice.scheduler.placement.place import place, would_place
from pumice.scheduler.placement.search import find_assignments, pinned
from pumice.scheduler.scheduler import Scheduler


class GangRepair(Extension):
    """Looks ahead once for all the broken gangs in the backlog. Each is still placed in its own attempt."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return not policy.extenders  # they book each pod on the node that the usual choice gives

    def __init__(self, scheduler: Scheduler) -> None:
        self._picker, self._backlog = scheduler.picker, scheduler.backlog
        self._assignments: dict[Gang, dict[str, int]] = {}  # rows by UID; empty where the usual choice will do

    def place(self, unit: PendingUnit) -> Placed | None:
        if (gang := unit.gang) is None or not unit.is_minimum or not gang.is_broken or gang.layout is not None:
            return None
        if gang not in self._assignments:
            self._assignments = self._look_ahead()
        rows = self._assignments.pop(gang, None)
        return Placed(placed) if rows and (placed := self._assign(gang, unit.pods, rows)) else None

    def _look_ahead(self) -> dict[Gang, dict[str, int]]:
        picker = self._picker
        units = {unit.owner: unit for unit in self._backlog.before_all_queues() if isinstance(unit.owner, Gang)}
        broken = {gang: unit for gang, unit in units.items() if gang.is_broken and gang.layout is None}
        if len(broken) < 2 or self._fit_in_turn(broken):
            return {gang: {} for gang in broken}
        # A gang that does not fit even alone would only make the search fail for the rest.
        pods = [each.pod for unit in broken.values() for each in would_place(picker, unit)]
        assignments = find_assignments(picker, PodSet(pods, len(pods)), picker.cluster.network.tree.top) if pods else []
        rows = {pod.uid: row for pod, row in assignments}
        return dict.fromkeys(broken, rows)

    def _fit_in_turn(self, broken: Mapping[Gang, PendingUnit]) -> bool:
        with self._picker.cluster.trial():
            return all(place(self._picker, unit).placements for unit in broken.values())

    def _assign(self, gang: Gang, pods: list[Pod], assignments: dict[str, int]) -> list[Placement]:
        """The cluster may have changed since the assignments were found, so every filter still has its say."""
        cluster = self._picker.cluster
        place_pod, room = pod_placer(self._picker, gang, []), cluster.shared(Capacity)
        assigned = [pod for pod in pods if pod.uid in assignments]
        with cluster.trial() as trial:
            placed = fill_minimum(
                self._picker,
                gang,
                assigned,
                lambda pod, pod_class: place_pod(pod, room.confine(pod_class, pinned(assignments[pod.uid]))),
            )
            if not gang.is_ready:
                return []
            trial.keep()
            return placed
