"""The room that is open to some of a gang's pods: what is free, less what is reserved for others.

A full cluster has little free room that is not reserved, so this is what spares a gang the trials that must fail. No
count is ever too low.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import cast

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.network import Tier
from pumice.cluster.nodes import Nodes
from pumice.cluster.residents import Residents, VictimScope
from pumice.framework.runtime import PodClass
from pumice.plugins.pods.affinity import PodAffinityFilter, RequiredTerms
from pumice.scheduler.placement.capacity import Capacity, copies
from pumice.scheduler.placement.nodes import NodePicker


class OpenRoom:
    """The room for some pods of one gang. Ask before any of them is placed."""

    def __init__(self, picker: NodePicker, pods: list[Pod]) -> None:
        self._picker, self._pods = picker, pods
        self._cluster = picker.cluster
        self._room = picker.cluster.shared(Capacity)

    @cached_property
    def by_class(self) -> dict[PodClass, list[Pod]]:
        grouped: dict[PodClass, list[Pod]] = {}
        for pod in self._pods:
            grouped.setdefault(self._picker.pod_class(pod), []).append(pod)
        return grouped

    def could_take(self, least: int) -> bool:
        """Whether the whole cluster has room for so many of them."""
        spare = len(self._pods) - least
        for pod_class, alike in sorted(self.by_class.items(), key=lambda each: -len(each[1])):
            if (most := self._room.slots(pod_class).sum()) >= len(alike) - spare:
                most = self.slots(pod_class).sum()
            if (spare := spare - max(0, len(alike) - most)) < 0:
                return False
        return True

    def by_domain(self) -> Callable[[Tier], Vector]:
        """The most of them that each domain of a tier could take."""
        classes = Counter({pod_class: len(alike) for pod_class, alike in self.by_class.items()})
        return self._room.capacity(classes, {pod_class: self.slots(pod_class) for pod_class in classes})

    def free_beside_reservations(self, resource: str) -> Vector:
        """A new array."""
        free: Vector = self._cluster.nodes.resource(resource).free - self._kept.get(resource, 0)
        return free

    def takes_only_one(self, pod_class: PodClass) -> Mask | None:
        """The nodes that anti-affinity limits to one of the pods of a class."""
        for plugin, ask in pod_class.wide:
            if isinstance(plugin, PodAffinityFilter):
                return plugin.takes_one_of(
                    cast("RequiredTerms", ask), self.by_class[pod_class], Nodes(self._cluster.nodes)
                )
        return None

    def slots_without(self, scope: VictimScope | None, pod_class: PodClass) -> Vector:
        """How many pods of a class each node could take, were a scope's pods and the terminating ones gone."""
        residents, kept = self._cluster.shared(Residents), {} if scope is None else self._kept

        def room(resource: str) -> Vector:
            return residents.room(scope, resource) - kept.get(resource, 0)

        slots = copies(dict(pod_class.amounts), room, len(self._cluster.nodes))
        return self._unless_kept_off(slots * pod_class.framework.static_fit(pod_class), pod_class)

    def slots(self, pod_class: PodClass) -> Vector:
        """How many pods of a class each node could take."""
        slots = self._room.slots(pod_class).copy()
        if self._kept:
            np.minimum(slots, copies(dict(pod_class.amounts), self.free_beside_reservations, len(slots)), out=slots)
        return self._unless_kept_off(slots, pod_class)

    def _unless_kept_off(self, slots: Vector, pod_class: PodClass) -> Vector:
        """By a hold, or by each other. It writes to `slots`."""
        holds = self._cluster.reservations.node_holds
        if any(slots.item(row) for hold in holds for row in hold.rows) and self._rank_alike:
            slots[list(self._picker.held_against(*self.by_class[pod_class]))] = 0
        if (single := self.takes_only_one(pod_class)) is not None:
            np.minimum(slots, 1, out=slots, where=single)
        return slots

    @cached_property
    def _kept(self) -> dict[str, Vector]:
        return self._picker.kept_from(self._pods) if self._cluster.reservations.on_node and self._rank_alike else {}

    @cached_property
    def _rank_alike(self) -> bool:
        """Whether the same reservations come before each of the pods."""
        cluster, pods = self._cluster, self._pods
        if any(map(self._picker.is_owed_room, pods)):
            return False
        gang = cluster.gang_of(pods[0])
        if gang is not None and gang.job is not None and cluster.applications is None:
            return True
        job = cluster.job_of(pods[0], gang)
        return all(job.is_charged_like(cluster.job_of(pod, gang)) for pod in pods[1:])
