"""The room that is open to some of a gang's pods: what is free, less what is reserved for others.

A full cluster has little free room that is not reserved, so this is what spares a gang the trials that must fail. No
count is ever too low.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import cast

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.jobs import Job
from pumice.cluster.network import Tier
from pumice.cluster.nodes import Nodes
from pumice.cluster.queues import OverLimit
from pumice.framework.runtime import PodClass
from pumice.plugins.pods.affinity import PodAffinityFilter, RequiredTerms
from pumice.scheduler.placement.capacity import Capacity
from pumice.scheduler.placement.nodes import NodePicker


class OpenRoom:
    """The room for some pods of one gang. Ask before any of them is placed."""

    def __init__(self, picker: NodePicker, pods: list[Pod]) -> None:
        self._picker, self._pods = picker, pods
        self._cluster = picker.cluster
        self._room = picker.cluster.shared(Capacity)
        self.by_class: dict[PodClass, list[Pod]] = {}
        for pod in pods:
            self.by_class.setdefault(picker.pod_class(pod), []).append(pod)

    def could_take(self, least: int) -> bool:
        """Whether the whole cluster has room for so many of them."""
        spare = len(self._pods) - least
        for pod_class, alike in sorted(self.by_class.items(), key=lambda each: -len(each[1])):
            if (most := self._room.slots(pod_class).sum()) >= len(alike) - spare:
                most = self._slots(pod_class).sum()
            if (spare := spare - max(0, len(alike) - most)) < 0:
                return False
        return True

    def by_domain(self) -> Callable[[Tier], Vector]:
        """The most of them that each domain of a tier could take."""
        classes = Counter({pod_class: len(alike) for pod_class, alike in self.by_class.items()})
        return self._room.capacity(classes, {pod_class: self._slots(pod_class) for pod_class in classes})

    def limit_in_way(self, job: Job, least: int) -> OverLimit | None:
        """A limit that so many of them would pass, whichever they were."""
        pods, reservations = self._pods, self._cluster.reservations
        if not (job.queue.is_bounded or job.accounts or job.slots) or any(each.allocators for each in self.by_class):
            return None  # a pod with devices may be charged less than it requests
        if not reservations.by_uid.keys().isdisjoint([pod.uid for pod in pods]):
            return None  # what is reserved for them already counts against the limit
        sizes = [(dict(each.charge), count) for each, count in Counter([pod.spec.requests for pod in pods]).items()]
        totals = [
            (name, _without_largest([(charge.get(name, 0), count) for charge, count in sizes], len(pods) - least))
            for name in dict.fromkeys([name for charge, _ in sizes for name in charge])
        ]
        amounts, found = tuple([each for each in totals if each[1]]), None
        are_treated_alike = job.queue not in reservations.quota_holds and not self._any_is_owed_room
        for pod in pods[:1] if are_treated_alike else pods:
            if (found := self._picker.limit_in_way(pod, job, amounts)) is None:
                break
        return found

    def reserved_for_others(self, among: Vector) -> Iterator[tuple[int, dict[str, int]]]:
        """What all of the pods must leave free, on those rows at which `among` is not 0."""
        row_of, own = self._cluster.nodes.row_of, {pod.uid for pod in self._pods}
        for name, here in self._cluster.reservations.on_node.items():
            if (row := row_of.get(name)) is not None and among.item(row) and own.isdisjoint(here) and self._rank_alike:
                taken: dict[str, int] = {}
                for reservation in self._picker.reserved_ahead(self._pods[0], row):
                    for resource, amount in reservation.pod.spec.requests.charge:
                        taken[resource] = taken.get(resource, 0) + amount
                yield row, taken

    def takes_only_one(self, pod_class: PodClass) -> Mask | None:
        """The nodes that anti-affinity limits to one of the pods of a class."""
        for plugin, ask in pod_class.wide:
            if isinstance(plugin, PodAffinityFilter):
                return plugin.takes_one_of(
                    cast("RequiredTerms", ask), self.by_class[pod_class], Nodes(self._cluster.nodes)
                )
        return None

    def _slots(self, pod_class: PodClass) -> Vector:
        slots, reservations = self._room.slots(pod_class).copy(), self._cluster.reservations
        if any(slots.item(row) for hold in reservations.node_holds for row in hold.rows) and self._rank_alike:
            slots[list(self._picker.held_against(self.by_class[pod_class]))] = 0
        if reservations.on_node:
            resource = self._cluster.nodes.resource
            wanted = [(name, resource(name).free_at, amount) for name, amount in pod_class.amounts if amount > 0]
            for row, taken in self.reserved_for_others(slots):
                most = [(free[row] - taken.get(name, 0)) // amount for name, free, amount in wanted]
                slots[row] = max(0, min([slots.item(row), *most]))
        if (single := self.takes_only_one(pod_class)) is not None:
            np.minimum(slots, 1, out=slots, where=single)
        return slots

    @cached_property
    def _any_is_owed_room(self) -> bool:
        return any(map(self._picker.is_owed_room, self._pods))

    @cached_property
    def _rank_alike(self) -> bool:
        """Whether the same reservations come before each of the pods."""
        cluster, pods = self._cluster, self._pods
        gang = cluster.gang_of(pods[0])
        if gang is not None and gang.job is not None and cluster.applications is None:
            return not self._any_is_owed_room
        job = cluster.job_of(pods[0], gang)
        return not self._any_is_owed_room and all(job.is_charged_like(cluster.job_of(pod, gang)) for pod in pods[1:])


def _without_largest(amounts: list[tuple[int, int]], spare: int) -> int:
    """The sum of so many of each amount, less the `spare` largest."""
    total = 0
    for amount, count in sorted(amounts, reverse=True):
        total += amount * max(0, count - spare)
        spare = max(0, spare - count)
    return total
