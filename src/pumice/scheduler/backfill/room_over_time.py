"""How a unit's room grows as pods end. It is counted, not tried, and there is never too little."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.columns import Vector
from pumice.cluster.end_times import EndTime
from pumice.cluster.network import Tier
from pumice.cluster.nodes import Nodes
from pumice.framework.questions import rejected
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.plugins.pods.affinity import PodAffinityFilter
from pumice.scheduler.placement.capacity import PodSet, copies, copies_if_empty
from pumice.scheduler.placement.domains import Domains
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.open_room import OpenRoom


class Endings(NamedTuple):
    """How many pods must end, at the least, and the rows on which that makes room."""

    least: int
    rows: set[int]


class _Division(NamedTuple):
    """Network domains that do not overlap. Their number stands for none of them."""

    of_row: Vector
    number: int

    @staticmethod
    def of(tiers: list[Tier], rows: int) -> _Division | None:
        number = sum(len(tier.domains) for tier in tiers)
        of_row, first = np.full(rows, number), 0
        for tier in tiers:
            of_row[tier.rows] = np.repeat(np.arange(first, first + len(tier.domains)), tier.sizes)
            first += len(tier.domains)
        overlap = np.count_nonzero(of_row < number) < sum(len(tier.rows) for tier in tiers)
        return None if overlap else _Division(of_row, number)

    def sum(self, column: Vector) -> Vector:
        return np.bincount(self.of_row, column, self.number + 1)

    def parents(self, outer: _Division) -> Vector:
        """For each domain, an outer one with which it shares a node."""
        parents = np.zeros(self.number + 1, np.intp)
        parents[self.of_row] = outer.of_row
        return parents

    def is_nested_in(self, outer: _Division) -> bool:
        return bool(((self.parents(outer).take(self.of_row) == outer.of_row) | (self.of_row == self.number)).all())


class RoomOverTime:
    """The room for one unit, in each of the network domains that it could have."""

    def __init__(self, picker: NodePicker, unit: PendingUnit, *, heeds_holds: bool = True) -> None:
        self._picker, self._unit, self._table = picker, unit, picker.cluster.nodes
        self._room, optional = OpenRoom(picker, unit.pods), len(unit.pods) - unit.size
        by_class = self._room.by_class
        self._needs = {each: len(pods) - optional for each, pods in by_class.items() if len(pods) > optional}
        self._domains = self._allowed_domains() or _Division(np.zeros(len(self._table), np.intp), 1)
        is_inside = self._domains.of_row < self._domains.number
        self._is_open = {each: each.framework.static_fit(each) & is_inside for each in by_class}
        for pod_class, pods in by_class.items() if heeds_holds and picker.cluster.reservations.terms else ():
            self._is_open[pod_class][list(picker.held_against(*pods))] = False

    def could_ever_fit(self) -> bool:
        could = np.ones(self._domains.number + 1, bool)
        for pod_class, count in self._needs.items():
            slots = copies_if_empty(dict(pod_class.amounts), self._table) * self._is_open[pod_class]
            could &= self._domains.sum(slots) >= count
        return bool(could.any())

    def bearing_on_it(self, end_times: list[EndTime]) -> list[EndTime]:
        """Those on nodes that it could have, and those elsewhere that may be in its way too."""
        if any(pod_class.allocators for pod_class in self._is_open):  # a device or a volume may be no one node's
            return end_times
        is_open, wide = np.logical_or.reduce(list(self._is_open.values())).data, [c for c in self._is_open if c.wide]
        return [
            end
            for end in end_times
            if is_open[end.placement.row] or any(pod_class.concerned_by([end.placement.pod]) for pod_class in wide)
        ]

    def endings_needed(self, end_times: list[EndTime]) -> Endings | None:
        """None if all of them would not do."""
        rooms = [self._room_for(pod_class, count, end_times) for pod_class, count in self._needs.items()]
        if not rooms or (np.maximum.reduce([room.missing for room in rooms]) <= 0).any():
            return Endings(0, set())
        rooms = [room for room in rooms if max(room.missing[:-1]) > 0]
        domain_of, gained = self._domains.of_row.data, set[int]()
        for index, end in enumerate(end_times, 1):
            domain = domain_of[row := end.placement.row]
            for room in rooms:
                if room.most[row] and room.missing[domain] > 0 and room.take_in(end, domain):
                    gained.add(row)
                    if all(each.missing[domain] <= 0 for each in rooms):
                        return Endings(index, {row for row in gained if domain_of[row] == domain})
        return None

    def _room_for(self, pod_class: PodClass, count: int, end_times: list[EndTime]) -> _ClassRoom:
        amounts, is_open = {name: size for name, size in pod_class.amounts if size > 0}, self._is_open[pod_class]
        free = {name: self._room.free_beside_reservations(name) for name in amounts}
        most = is_open * count
        if (single := self._room.takes_only_one(pod_class)) is not None:
            np.minimum(most, 1, out=most, where=single)
        if (repelled := self._repelled_for_good(pod_class, end_times)) is not None:
            most[repelled] = 0
        return _ClassRoom(amounts, free, most, count, self._domains, self._subgroups(self._room.by_class[pod_class]))

    def _repelled_for_good(self, pod_class: PodClass, end_times: list[EndTime]) -> Vector | None:
        """The nodes that anti-affinity bars because of pods that are not waited for, such as the gang's own."""
        terms = self._room.by_class[pod_class][0].spec.terms
        questions = [each for each in pod_class.wide if isinstance(each[0], PodAffinityFilter)]
        if terms is None or terms.near or (repelled := rejected(questions, Nodes(self._table))) is None:
            return None
        plugin, ask = questions[0]
        is_repelled = repelled.data
        # A pod that bars any node bars its own.
        could_lift = (end.placement.pod for end in end_times if is_repelled[end.placement.row])
        return None if any(plugin.concerns(ask, pod) for pod in could_lift) else repelled

    def _allowed_domains(self) -> _Division | None:
        gang = self._unit.gang
        if gang is None or gang.layout is None or gang.layout.topology is None:
            return None
        domains, pod_set = Domains(self._picker, gang), PodSet.of(self._unit)
        if (limit := domains.tree.limit(pod_set.topology)) == domains.tree.top.tier:
            return None
        if not domains.present(pod_set.anchors):
            return _Division.of(domains.tree.outermost(limit), len(self._table))
        rows = np.zeros(len(self._table), bool)
        for tier in domains.allowed(pod_set, domains.tree.top):
            rows[tier.rows] = True
        return _Division(np.where(rows, 0, 1), 1)

    def _subgroups(self, pods: list[Pod]) -> tuple[_Division, int] | None:
        """If the pods come only in subgroups of one size: the domains that each must fit in, and that size."""
        gang = self._unit.gang
        if gang is None or (layout := gang.layout) is None or not layout.policies or not self._unit.is_minimum:
            return None
        grouped, tree = layout.by_subgroup(pods), self._picker.cluster.network.tree_for(layout.topology)
        shapes = {(layout.topology_of(each), layout.lacks(each), len(members)) for each, members in grouped.items()}
        topology, lacks, size = shapes.pop()
        if shapes or lacks != size or size < 2 or tree.limit(topology) >= tree.limit(layout.topology):
            return None
        if sum(layout.subgroup_of(pod.labels) in grouped for pod in self._unit.pods) > len(pods):
            return None  # pods of another class could stand in for some of them
        inner = _Division.of(tree.outermost(tree.limit(topology)), len(self._table))
        return (inner, size) if inner is not None and inner.is_nested_in(self._domains) else None


class _ClassRoom:
    """The room for the pods of one class. `missing` says for how many of them each domain has none.

    No node takes more than its `most`. Pods that come in subgroups can use only as much of an inner domain's room as
    makes whole subgroups.
    """

    def __init__(
        self,
        amounts: dict[str, int],
        free: dict[str, Vector],
        most: Vector,
        count: int,
        domains: _Division,
        subgroups: tuple[_Division, int] | None,
    ) -> None:
        inner, self._step = subgroups or (domains, 1)
        most = most * (inner.of_row < inner.number)
        slots = np.minimum(copies(amounts, free.__getitem__, len(most)), most)
        in_inner = inner.sum(slots)
        usable = np.bincount(inner.parents(domains), in_inner - in_inner % self._step, domains.number + 1)
        self.missing: list[float] = (count - usable).tolist()
        self.most = most.data
        self._free = {name: column if column.dtype == object else column.data for name, column in free.items()}
        self._wanted = [(self._free[name], amount) for name, amount in amounts.items()]
        self._slots, self._inner_of, self._in_inner = slots.data, inner.of_row.data, in_inner.tolist()

    def take_in(self, end: EndTime, domain: int) -> bool:
        """Returns whether the pod's end makes room for more on its node."""
        row, free, step = end.placement.row, self._free, self._step
        for name, amount in end.placement.pod.spec.requests.charge:
            if name in free:
                free[name][row] += amount
        slots = int(min([self.most[row], *[column[row] // amount for column, amount in self._wanted]]))
        if (more := slots - self._slots[row]) <= 0:
            return False
        before = self._in_inner[inner := self._inner_of[row]]
        self._slots[row], self._in_inner[inner] = slots, before + more
        self.missing[domain] -= step * ((before + more) // step - before // step)
        return True
