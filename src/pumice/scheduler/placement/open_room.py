"""The room that is open to some of a gang's pods: what is free, less what is reserved for others.

A full cluster has little free room that is not reserved, so this is what spares a gang the trials that must fail. No
count is ever too low.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.columns import Vector
from pumice.cluster.network import Tier
from pumice.cluster.queues import OverLimit
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.capacity import Capacity
from pumice.scheduler.placement.nodes import NodePicker


class OpenRoom:
    """How many of some pods of one gang each node could take, as things stand when this is made."""

    def __init__(self, picker: NodePicker, pods: list[Pod]) -> None:
        self._picker, self._pods = picker, pods
        self._room = picker.cluster.shared(Capacity)
        by_class = group_by_class(picker, pods)
        self._classes = Counter({pod_class: len(alike) for pod_class, alike in by_class.items()})
        self._slots = {pod_class: self._open_slots(pod_class, alike) for pod_class, alike in by_class.items()}

    def most(self) -> int:
        """In the whole cluster."""
        return sum([min(int(self._slots[each].sum(dtype=np.int64)), count) for each, count in self._classes.items()])

    def by_domain(self) -> Callable[[Tier], Vector]:
        return self._room.capacity(self._classes, self._slots)

    def _open_slots(self, pod_class: PodClass, alike: list[Pod]) -> Vector:
        picker, slots = self._picker, self._room.slots(pod_class).copy()
        reservations, resource = picker.cluster.reservations, picker.cluster.nodes.resource
        if any(slots.item(row) for hold in reservations.node_holds for row in hold.rows):
            slots[list(set.intersection(*map(picker.held_against, alike)))] = 0
        if reservations.on_node:
            wanted = [(name, resource(name).free_at, amount) for name, amount in pod_class.amounts if amount > 0]
            for row, taken in reserved_for_others(picker, self._pods, slots):
                most = [(free[row] - taken.get(name, 0)) // amount for name, free, amount in wanted]
                slots[row] = max(0, min([slots.item(row), *most]))
        return slots


def group_by_class(picker: NodePicker, pods: list[Pod]) -> dict[PodClass, list[Pod]]:
    grouped: dict[PodClass, list[Pod]] = {}
    for pod in pods:
        grouped.setdefault(picker.pod_class(pod), []).append(pod)
    return grouped


def reserved_for_others(picker: NodePicker, pods: list[Pod], among: Vector) -> Iterator[tuple[int, dict[str, int]]]:
    """What all of some pods of one gang must leave free, on those rows at which `among` is not 0."""
    cluster, first = picker.cluster, pods[0]
    on_node, row_of = cluster.reservations.on_node, cluster.nodes.row_of
    rows = [(row, here) for name, here in on_node.items() if (row := row_of.get(name)) is not None and among.item(row)]
    if not rows:
        return
    gang = cluster.gang_of(first)
    job, own = cluster.job_of(first, gang), {pod.uid for pod in pods}
    if any(picker.is_owed_room(pod) or not job.is_charged_like(cluster.job_of(pod, gang)) for pod in pods):
        return  # they differ in whom they must leave room for
    for row, here in rows:
        if own.isdisjoint(here):
            taken: dict[str, int] = {}
            for reservation in picker.reserved_ahead(first, row):
                for name, amount in reservation.pod.spec.requests.charge:
                    taken[name] = taken.get(name, 0) + amount
            yield row, taken


def limit_in_way(picker: NodePicker, unit: PendingUnit) -> OverLimit | None:
    """A limit that a gang's minimum would pass, whichever of its pods made it up."""
    job, pods = unit.job, unit.pods
    if not (job.queue.is_bounded or job.accounts or job.slots) or unit.gang is None or unit.gang.job is None:
        return None
    if not picker.cluster.reservations.by_uid.keys().isdisjoint([pod.uid for pod in pods]):
        return None  # what is reserved for them is already counted against the limit
    sizes = [(dict(each.charge), count) for each, count in Counter([pod.spec.requests for pod in pods]).items()]
    spare = len(pods) - unit.size
    least = tuple(
        (name, amount)
        for name in dict.fromkeys([name for charge, _ in sizes for name in charge])
        if (amount := _without_largest([(charge.get(name, 0), count) for charge, count in sizes], spare)) > 0
    )
    found = None
    for pod in pods:  # a hold on the limit may let some of them pass
        if (found := picker.limit_in_way(pod, job, least)) is None:
            break
    return found


def _without_largest(amounts: list[tuple[int, int]], spare: int) -> int:
    """The sum of so many of each amount, less the `spare` largest."""
    total = 0
    for amount, count in sorted(amounts, reverse=True):
        total += amount * max(0, count - spare)
        spare = max(0, spare - count)
    return total
