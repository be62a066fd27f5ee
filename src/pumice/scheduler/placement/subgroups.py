"""Placing the pods of a gang that has a network topology or subgroups.

A domain is chosen for the job, and inside it one for each subgroup. One unit places the gang's minimum; once that is
met, one more subgroup or one more pod.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang, Placement, role_of
from pumice.cluster.network import Domain
from pumice.cluster.queues import OverLimit
from pumice.cluster.subgroups import Subgroup
from pumice.framework.runtime import PodClass
from pumice.framework.unit import Blocked, PendingUnit, Placed
from pumice.scheduler.placement.capacity import PodSet
from pumice.scheduler.placement.domains import Domains
from pumice.scheduler.placement.gang import (
    Place,
    fill_pod_set,
    orders_to_try,
    place_by_search,
    pod_placer,
    sure_to_fail,
)
from pumice.scheduler.placement.nodes import NodePicker


def fill_parts(gang: Gang, pod_set: PodSet, place: Callable[[PodSet], bool], *, loose_first: bool = False) -> bool:
    """Meets a job's want part by part: first the subgroups that it must have, then its tasks, then its number."""
    layout = gang.layout
    assert layout is not None
    if not layout.policies:
        return place(pod_set._replace(topology=None))
    grouped, failed = layout.by_subgroup(pod_set.pods), set[Subgroup | None]()

    def attempt(subgroup: Subgroup | None, pods: list[Pod], least: int) -> bool:
        anchors = dict(layout.rows.get(subgroup, {})) if subgroup else {}
        return len(pods) >= least and place(PodSet(pods, least, {}, layout.topology_of(subgroup), anchors))

    def bring_in(pod: Pod) -> None:
        subgroup = layout.subgroup_of(pod.labels)
        if not (lacks := layout.lacks(subgroup)):
            attempt(subgroup, [pod], 1)
        elif subgroup not in failed and not attempt(subgroup, grouped[subgroup], lacks):
            failed.add(subgroup)

    if not pod_set.is_minimum:
        return attempt(layout.subgroup_of(pod_set.pods[0].labels), pod_set.pods, pod_set.least)
    for pod in grouped.get(None, ()) if loose_first else ():
        if gang.lacks(role_of(pod)) or gang.ready_count + len(pod_set.pods) <= gang.minimum.members + gang.placed:
            bring_in(pod)
    for subgroup in sorted(filter(None, grouped), key=lambda each: each not in layout.rows):
        if layout.lacks_subgroups(subgroup[0]) and layout.lacks(subgroup):
            bring_in(grouped[subgroup][0])
    if not layout.is_met:
        return False
    for pod in pod_set.pods if gang.minimum.roles else ():
        if pod.uid not in gang.placements and gang.lacks(role_of(pod)):
            bring_in(pod)
    for pod in pod_set.pods:
        if pod.uid not in gang.placements and gang.ready_count < gang.minimum.members:
            bring_in(pod)
    return gang.is_ready


def _avoiding_failed_nodes(picker: NodePicker, place: Place) -> Place:
    def place_elsewhere(pod: Pod, pod_class: PodClass) -> Placement | None:
        with picker.cluster.trial() as trial:
            found = place(pod, pod_class)
            if found is None or picker.cluster.nodes.names[found.row] in picker.nodes_to_avoid(pod):
                return None
            trial.keep()
            return found

    return place_elsewhere


class TopologyPlacer:
    """Places one unit of a gang that has a network topology or subgroups."""

    def __init__(self, picker: NodePicker, gang: Gang, *, avoids_failed_nodes: bool = False) -> None:
        assert gang.layout is not None
        self.domains = Domains(picker, gang)
        self._picker = picker
        self._cluster = picker.cluster
        self._gang = gang
        self._layout = gang.layout
        self._limits_met: list[OverLimit] = []
        place = pod_placer(picker, gang, self._limits_met)
        self._place = _avoiding_failed_nodes(picker, place) if avoids_failed_nodes else place

    def place(self, unit: PendingUnit) -> Placed | Blocked:
        if unit.is_minimum and (blocked := sure_to_fail(self._picker, self._gang, unit)):
            return blocked
        pod_set, picker, placed = PodSet.of(unit), self._picker, []
        # A pod goes back to a node that it failed to bind to only if no allowed domain has another.
        if (picker.failed_nodes or picker.refusing_nodes) and any(map(picker.nodes_to_avoid, unit.pods)):
            placed = TopologyPlacer(self._picker, self._gang, avoids_failed_nodes=True)._meet(pod_set)
        placed = placed or self._meet(pod_set)
        return Placed(placed) if placed else Blocked(self._limits_met)

    def _meet(self, pod_set: PodSet) -> list[Placement]:
        gang, pods = self._gang, pod_set.pods
        for domain in self.domains.with_room(pod_set, self.domains.tree.top, for_job=True):
            for order, loose_first in self._orders_of_parts(pod_set):
                with self._cluster.trial() as trial:
                    if self.fill(pod_set._replace(pods=order), domain, loose_first=loose_first):
                        trial.keep()
                        return [gang.placements[pod.uid] for pod in pods if pod.uid in gang.placements]
            if self._limits_met:  # which would be in the way in the next domain too
                break
        return []

    def fill(self, pod_set: PodSet, outer: Domain, *, loose_first: bool = False) -> bool:
        """Places a job's pods in one domain. If that fails, the parts that did fit are left in place."""

        def place(part: PodSet) -> bool:
            for domain in self.domains.with_room(part, outer):
                if self._place_together(part, domain):
                    return True
                if self._limits_met:
                    break
            return False

        return fill_parts(self._gang, pod_set, place, loose_first=loose_first)

    def inside(self, domain: Domain) -> Place:
        return lambda pod, pod_class: self._place(pod, self.domains.room.confine(pod_class, domain))

    def _orders_of_parts(self, pod_set: PodSet) -> Iterator[tuple[list[Pod], bool]]:
        yield pod_set.pods, False
        if self._layout.policies and pod_set.is_minimum and len(self.domains.classes(pod_set.pods)) > 1:
            *_, largest_first = orders_to_try(self._cluster, pod_set.pods)
            yield largest_first, True
        yield from ((order, False) for order in self.domains.hardest_first(pod_set))

    def _place_together(self, pod_set: PodSet, domain: Domain) -> bool:
        reserved = self._cluster.reservations.by_uid
        keeps_close = pod_set.topology is not None or self._layout.topology is not None
        if keeps_close and self.domains.tree.below(domain) and not any(pod.uid in reserved for pod in pod_set.pods):
            if self._try(pod_set, pod_set.pods, self._close_together(domain, pod_set.least)):
                return True
            classes = self.domains.classes(pod_set.pods)
            if len(classes) == 1 and not next(iter(classes)).wide:  # such pods fit in any order, or in none
                return False
        if any(self._try(pod_set, order, self.inside(domain)) for order in orders_to_try(self._cluster, pod_set.pods)):
            return True
        return not self._limits_met and bool(place_by_search(self._picker, self._gang, pod_set, self._place, domain))

    def _try(self, pod_set: PodSet, pods: list[Pod], place: Place) -> bool:
        with self._cluster.trial() as trial:
            if fits := fill_pod_set(self._picker, self._gang, pod_set, pods, place):
                trial.keep()
            return fits

    def _close_together(self, domain: Domain, count: int) -> Place:
        """Fills one of the lowest domains after another."""
        room, goal, current = self.domains.room, self._gang.placed + count, None

        def place(pod: Pod, pod_class: PodClass) -> Placement | None:
            nonlocal current
            if current is not None and (placement := self._place(pod, room.confine(pod_class, current))):
                return placement
            current = self.domains.nearest(pod_class, domain, max(1, goal - self._gang.placed))
            return self._place(pod, room.confine(pod_class, current)) or self._place(
                pod, room.confine(pod_class, domain)
            )

        return place
