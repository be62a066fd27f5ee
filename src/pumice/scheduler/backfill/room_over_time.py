"""How a unit's room grows as pods end. It is counted by requests alone, so there is never too little."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pumice.cluster.columns import Vector
from pumice.cluster.end_times import EndTime
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.capacity import copies, copies_if_empty
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.open_room import group_by_class, reserved_for_others


class Endings(NamedTuple):
    """How many pods must end, at the least, and the rows on which that makes room."""

    least: int
    rows: set[int]


class RoomOverTime:
    """The room for one unit, in each of the network domains that it could have."""

    def __init__(self, picker: NodePicker, unit: PendingUnit) -> None:
        self._picker, self._unit = picker, unit
        by_class, optional = group_by_class(picker, unit.pods), len(unit.pods) - unit.size
        self._is_open = {each: each.framework.static_fit(each) for each in by_class}
        self._needs = {each: len(pods) - optional for each, pods in by_class.items() if len(pods) > optional}
        self._domain_of, self._domains = _domains_for(unit)

    def could_ever_fit(self) -> bool:
        table, could = self._picker.cluster.nodes, np.ones(self._domains, bool)
        for pod_class, count in self._needs.items():
            could &= self._by_domain(pod_class, copies_if_empty(dict(pod_class.amounts), table)) >= count
        return bool(could.any())

    def bearing_on_it(self, end_times: list[EndTime]) -> list[EndTime]:
        """Those on nodes that it could have; all, if pods on other nodes may be in its way too."""
        if any(pod_class.wide or pod_class.allocators for pod_class in self._is_open):
            return end_times
        is_open = np.logical_or.reduce(list(self._is_open.values())).data
        return [each for each in end_times if is_open[each.placement.row]]

    def endings_needed(self, end_times: list[EndTime]) -> Endings | None:
        """None if all of them would not do."""
        table, rooms = self._picker.cluster.nodes, list[_ClassRoom]()
        for pod_class, count in self._needs.items():
            is_open, amounts = self._is_open[pod_class], {name: size for name, size in pod_class.amounts if size > 0}
            free = {name: table.resource(name).free.copy() for name in amounts}
            for row, taken in reserved_for_others(self._picker, self._unit.pods, is_open):
                for name in taken.keys() & free.keys():
                    free[name][row] -= taken[name]
            slots = copies(amounts, free.__getitem__, len(table))
            rooms.append(_ClassRoom(amounts, free, slots, is_open, count - self._by_domain(pod_class, slots)))
        if not rooms or (np.maximum.reduce([room.missing for room in rooms]) <= 0).any():
            return Endings(0, set())
        domain_of, gained = self._domain_of.data, set[int]()
        for index, end in enumerate(end_times, 1):
            if (domain := domain_of[row := end.placement.row]) == self._domains:
                continue
            if sum([room.take_in(end, domain) for room in rooms]):
                gained.add(row)
                if all(room.missing[domain] <= 0 for room in rooms):
                    return Endings(index, {row for row in gained if domain_of[row] == domain})
        return None

    def _by_domain(self, pod_class: PodClass, slots: Vector) -> Vector:
        return np.bincount(self._domain_of, slots * self._is_open[pod_class], self._domains + 1)[:-1]


class _ClassRoom:
    """The room for the pods of one class. `missing` says for how many each domain has none."""

    def __init__(
        self, amounts: dict[str, int], free: dict[str, Vector], slots: Vector, is_open: Vector, missing: Vector
    ) -> None:
        self.missing: list[float] = missing.tolist()
        self._free = {name: column.tolist() for name, column in free.items()}
        self._wanted = [(self._free[name], amount) for name, amount in amounts.items()]
        self._slots, self._is_open = slots.data, is_open.data

    def take_in(self, end: EndTime, domain: int) -> bool:
        """Returns whether that made room that the domain lacked."""
        row, free = end.placement.row, self._free
        if not self._is_open[row] or self.missing[domain] <= 0:
            return False
        for name, amount in end.placement.pod.spec.requests.charge:
            if name in free:
                free[name][row] += amount
        more = int(min([column[row] // amount for column, amount in self._wanted])) - self._slots[row]
        if more > 0:
            self._slots[row] += more
            self.missing[domain] -= more
        return more > 0


def _domains_for(unit: PendingUnit) -> tuple[Vector, int]:
    """Each row's domain, and their number, which stands for none. Domains that overlap count as one cluster."""
    cluster, layout = unit.cluster, unit.gang.layout if unit.gang else None
    size = len(cluster.nodes)
    if layout is not None and layout.topology is not None:
        tree = cluster.network.tree_for(layout.topology)
        if (limit := tree.limit(layout.topology)) < tree.top.tier:
            domain_of, count = np.full(size, -1), 0
            for tier in (tiers := tree.outermost(limit)):
                domain_of[tier.rows] = np.repeat(np.arange(count, count + len(tier.domains)), tier.sizes)
                count += len(tier.domains)
            if np.count_nonzero(domain_of >= 0) == sum(len(tier.rows) for tier in tiers):
                return np.where(domain_of < 0, count, domain_of), count
    return np.zeros(size, np.intp), 1
