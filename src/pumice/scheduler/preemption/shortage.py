"""Telling by arithmetic that a unit would not fit even with every possible victim gone."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.network import Tier
from pumice.cluster.queues import Queue
from pumice.cluster.residents import Residents, VictimScope
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.capacity import Capacity, copies
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.open_room import OpenRoom

_FEW_ROWS = 16


def _slots_without(
    cluster: Cluster, scope: VictimScope | None, pod_class: PodClass, amounts: Mapping[str, int]
) -> Vector:
    """How many times each node that is open to the class would have the amounts, with the scope's pods gone."""
    residents = cluster.shared(Residents)
    slots: Vector = copies(amounts, lambda name: residents.room(scope, name), len(cluster.nodes))
    slots *= pod_class.framework.static_fit(pod_class)
    return slots


class _Parts(NamedTuple):
    """Pods that come in subgroups of one size, each of which must be inside one of these tiers' domains."""

    size: int
    tiers: tuple[Tier, ...]

    def most(self, slots: Vector) -> int:
        """For how many of the pods there is room, in whole subgroups."""
        return sum([int((tier.sum(slots) // self.size).sum()) for tier in self.tiers]) * self.size


@dataclass(unsafe_hash=True)
class Shortage:
    """An obstacle: with a scope's pods gone, the nodes would still be too few for so many pods.

    Units that differ only in what is plentiful have equal shortages, so one check serves them all.
    """

    scope: VictimScope | None  # with none, only room that is free now counts
    open_nodes: Hashable  # equal for classes that pass the same steady filters
    amounts: Amounts
    count: int
    tiers: tuple[Tier, ...] | None  # if the pods must share one of these tiers' domains
    parts: _Parts | None
    pod_class: PodClass = field(compare=False)
    missing: int = field(default=0, compare=False)  # room for at least so many pods
    _is_hopeless: bool = field(default=False, compare=False, init=False)  # even empty nodes would be too few
    _nodes_as_of: int = field(default=NEVER, compare=False, init=False)

    def stands(self, changed_rows: Collection[int]) -> bool:
        if self._would_lack_on_empty_nodes():
            return True
        if len(changed_rows) > _FEW_ROWS:
            return self.recount()
        for row in changed_rows:
            self.missing -= self._slots_on(row)
        return self.missing > 0 or self.recount()

    def is_eased_by(self, changed_rows: Collection[int]) -> bool:
        """False if none of these nodes has the amounts even once."""
        return len(changed_rows) > _FEW_ROWS or any(map(self._slots_on, changed_rows))

    def recount(self) -> bool:
        framework, amounts = self.pod_class.framework, dict(self.amounts)
        if self.scope is None:
            free = framework.cluster.shared(Capacity).by_resources(amounts, slice(None))
            slots = free * framework.static_fit(self.pod_class)
        else:
            slots = _slots_without(framework.cluster, self.scope, self.pod_class, amounts)
        return self.is_true_of(slots)

    def is_true_of(self, slots: Vector) -> bool:
        """Whether nodes with room for so many pods each would be too few."""
        self.missing = self.count - self._most(slots)
        if self.missing <= 0 and self.parts and self.parts.most(slots) < self.count:
            self.missing = 1  # room for one more may complete a subgroup's
        return self.missing > 0

    def _would_lack_on_empty_nodes(self) -> bool:
        cluster = self.pod_class.framework.cluster
        if self._nodes_as_of != cluster.nodes.log.end:
            self._nodes_as_of = cluster.nodes.log.end
            slots = _slots_without(cluster, None, self.pod_class, dict(self.amounts))
            self._is_hopeless, self.missing = self._most(slots) < self.count, 0
        return self._is_hopeless

    def _most(self, slots: Vector) -> int:
        if self.tiers is None:
            return int(slots.sum())
        return int(max((tier.sum(slots).max() for tier in self.tiers), default=0))

    def _slots_on(self, row: int) -> int:
        cluster, slots = self.pod_class.framework.cluster, self.count
        gone = () if self.scope is None else _gone_from(cluster, row, dict(self.scope))
        for name, amount in self.amounts:
            room = cluster.nodes.resource(name).free_at[row] + sum([each.get(name, 0) for each in gone])
            if room < amount:
                return 0
            slots = min(slots, int(room // amount))
        return slots


def _gone_from(cluster: Cluster, row: int, below: dict[Queue, float]) -> list[dict[str, int]]:
    return [
        dict(each.pod.spec.requests.charge)
        for each in cluster.placements.on_row[row].values()
        if each.pod.deleted is not None
        or (each.job is not None and each.job.queue in below and each.job.priority < below[each.job.queue])
    ]


def find_shortage(picker: NodePicker, unit: PendingUnit, scope: VictimScope | None) -> Shortage | None:
    """It takes no account of reservations, so only a change to a node or its pods can end it."""
    for together in _needs(unit, scope, OpenRoom(picker, unit.pods)):
        # Devices are the likeliest to be short, and the sizes of requests for them are few.
        by_size = sorted(together.amounts, key=lambda each: (each[0] == "pods", each[1]))
        alone = (replace(together, amounts=(each,)) for each in by_size)
        if (likeliest := next(alone, together)).recount():
            return likeliest
        if together.recount():
            return next(filter(Shortage.recount, alone), together)
    return None


def shortage_now(picker: NodePicker, unit: PendingUnit, scope: VictimScope | None) -> Shortage | None:
    """What the unit would lack beside all that is reserved. It is true only for the moment."""
    room = OpenRoom(picker, unit.pods)
    slots = room.slots if scope is None else partial(room.slots_without, scope)
    return next((each for each in _needs(unit, scope, room) if each.is_true_of(slots(each.pod_class))), None)


def _needs(unit: PendingUnit, scope: VictimScope | None, room: OpenRoom) -> Iterator[Shortage]:
    """The shortages that it could have: one for each class of pods that it cannot start without."""
    spare_pods, tiers = len(unit.pods) - unit.size, _allowed_tiers(unit)
    for pod_class, pods in sorted(room.by_class.items(), key=lambda each: -len(each[1])):
        if len(pods) > spare_pods:
            amounts = tuple([each for each in pod_class.amounts if each[1] > 0])
            open_nodes = pod_class.framework, pod_class.steady, pod_class.refusal
            yield Shortage(scope, open_nodes, amounts, len(pods) - spare_pods, tiers, _parts(unit, pods), pod_class)


def _parts(unit: PendingUnit, pods: list[Pod]) -> _Parts | None:
    """If these pods are whole subgroups of the one policy, with a hard limit and no pod to spare."""
    if unit.gang is None or (layout := unit.gang.layout) is None or len(layout.policies) != 1 or not unit.is_minimum:
        return None
    tree, grouped = unit.cluster.network.tree_for(layout.topology), layout.by_subgroup(pods)
    limit, size = tree.limit(layout.policies[0].network_topology), len(next(iter(grouped.values())))
    if None in grouped or any(not len(members) == layout.lacks(each) == size for each, members in grouped.items()):
        return None
    return _Parts(size, tuple(tree.outermost(limit))) if limit < tree.top.tier else None


def _allowed_tiers(unit: PendingUnit) -> tuple[Tier, ...] | None:
    """Those under a hard limit. Once some of the gang's pods are placed, only the domains that hold them."""
    if unit.gang is None or (layout := unit.gang.layout) is None:
        return None
    tree, nodes = unit.cluster.network.tree_for(layout.topology), unit.cluster.nodes.objects
    if (limit := tree.limit(layout.topology)) >= tree.top.tier:
        return None
    if anchors := [row for row in layout.rows.get(None, ()) if nodes[row] is not None]:
        return tuple([each.alone for each in tree.holding(anchors) if each.tier <= limit])
    return tuple([tier for tier in tree.tiers if tier.number <= limit])
