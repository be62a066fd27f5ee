"""The sets of movable jobs whose going would let a pod onto a node, by arithmetic, and the cheapest first."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pumice.api.pod import Pod
from pumice.api.requests import Requests, is_extended
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.gangs import Placement
from pumice.framework.runtime import PodClass
from pumice.scheduler.defrag.movers import Mover, Movers
from pumice.scheduler.placement.capacity import Capacity, copies_if_empty
from pumice.scheduler.placement.nodes import NodePicker

_NODES, _NODES_PER_POD = 100, 3  # so many of the emptiest nodes that could be cleared are compared
_NODES_FOR_MOVED = 24  # the same, for a pod that has been displaced
_MOST_SETS = 12  # on one node
_MOST_STEPS = 200  # in finding those
_MOST_ALIKE = 2  # options that displace pods of the same sizes mostly fail or succeed alike

_deciding_fields = attrgetter("requests", "required_nodes", "tolerations")

Displaced = tuple[Mover, Placement | None]
"""A job that leaves its nodes; or one that has been moved, and the one new pod of it that must go elsewhere."""


class _Item(NamedTuple):
    """What can be taken off a node."""

    cost: float
    displaced: Displaced
    frees: Counter[str]
    sizes: tuple[Requests, ...]  # of all the pods that would need a new place


class Option(NamedTuple):
    """A way to make room on a node."""

    cost: float  # the least: filters that count no resource, such as for cards, may need more to go
    row: int
    items: tuple[_Item, ...]


@dataclass(slots=True)
class _Ranking:
    """The options of one class of pods."""

    least: Vector  # by row: the cost of its cheapest option
    on_row: dict[int, list[Option]] = field(default_factory=dict)
    stale: set[int] = field(default_factory=set)


class Displacements:
    """It follows a search's trial, and works a node out again only when that has changed."""

    def __init__(self, picker: NodePicker, movers: Movers, pods: int) -> None:
        self.could_swap = False  # whether `allow_swaps` would give any more options
        self._picker, self._cluster, self._movers = picker, picker.cluster, movers
        self._most_rows = _NODES + _NODES_PER_POD * pods
        self._rankings: dict[PodClass, _Ranking] = {}
        self._successors: dict[str, Mover] = {}  # by UID
        self._scarce: dict[Requests, tuple[str, int]] = {}
        self._swaps = False
        self._has_room: dict[Requests, bool] = {}

    def note_changed(self, row: int) -> None:
        for ranking in self._rankings.values():
            ranking.stale.add(row)

    def note_moved(self, mover: Mover) -> None:
        self._successors |= {pod.uid: mover for pod in mover.successors}

    def allow_swaps(self) -> None:
        """From now on a pod may displace one as large as itself. Few such attempts succeed."""
        self._swaps, self._rankings = True, {}

    def size(self, pod: Pod) -> tuple[object, ...]:
        """Higher for a pod that is harder to place."""
        resource, amount = self._scarcest(pod)
        return is_extended(resource), amount, pod.spec.required_nodes is not None, pod.spec.requests.amounts

    def by_free(self, pod: Pod, rows: Vector) -> list[int]:
        """From the node that has the least free of what the pod needs most."""
        free = self._cluster.nodes.resource(self._scarcest(pod)[0]).free.take(rows)
        in_order: list[int] = rows[np.argsort(free, kind="stable")].tolist()
        return in_order

    def slots_if_empty(self, pod_class: PodClass) -> Vector:
        slots: Vector = copies_if_empty(dict(pod_class.amounts), self._cluster.nodes)
        slots *= pod_class.framework.static_fit(pod_class)
        return slots

    def cheapest_first(self, pod: Pod, pod_class: PodClass, within: Mask | None) -> Iterator[Option]:
        """The trial must be the same whenever the next is asked for."""
        ranking = self._ranking(pod, pod_class, within)
        least = ranking.least if within is None else np.where(within, ranking.least, np.inf)
        rows = np.flatnonzero(least < np.inf)
        rows = rows[np.argsort(least[rows], kind="stable")[:_NODES_FOR_MOVED]]
        alike = Counter[Hashable]()
        for option in sorted((each for row in rows.tolist() for each in ranking.on_row[row]), key=lambda each: each[0]):
            key = tuple(sorted([id(size) for item in option.items for size in item.sizes])) or option.row
            if not self._picker.blocking(pod, option.row) and alike[key] < _MOST_ALIKE:
                alike[key] += 1
                yield option

    def completed(self, option: Option, pod: Pod) -> list[Displaced] | None:
        """With whatever else must go for every filter to pass. None if nothing will do."""
        cluster, picker, row = self._cluster, self._picker, option.row
        pod_class = picker.pod_class(pod)
        if not (pod_class.wide or len(pod_class.local) > 1 or cluster.nodes.names[row] in cluster.reservations.on_node):
            return [item.displaced for item in option.items]
        chosen = {item.displaced for item in option.items}
        others = [item.displaced for item in self._items(pod, pod_class, row) if item.displaced not in chosen]

        def fits(gone: list[Displaced]) -> bool:
            with cluster.trial() as trial:
                for mover, resident in gone:
                    for each in mover.placements if resident is None else [resident]:
                        trial.remove(each)
                pod_class = picker.pod_class(pod)
                return pod_class.framework.fits(pod_class, row) and picker.is_open(pod, pod_class, row)

        gone = [item.displaced for item in option.items]
        while not fits(gone):
            if not others:
                return None
            gone.append(others.pop(0))
        for spared in reversed(gone[:-1]) if len(gone) > len(chosen) else ():
            if fits(rest := [each for each in gone if each != spared]):
                gone = rest
        return gone

    def _ranking(self, pod: Pod, pod_class: PodClass, within: Mask | None) -> _Ranking:
        if (ranking := self._rankings.get(pod_class)) is None:
            ranking = self._rankings[pod_class] = _Ranking(np.full(len(self._cluster.nodes), np.nan))
            ranking.least[self.slots_if_empty(pod_class) == 0] = np.inf
        for row in ranking.stale & ranking.on_row.keys():
            self._rank(ranking, pod, pod_class, row)
        ranking.stale.clear()
        is_wanted = np.ones(len(ranking.least), bool) if within is None else within
        unknown = np.flatnonzero(np.isnan(ranking.least) & is_wanted)
        wanted = _NODES_FOR_MOVED if pod.uid in self._successors else self._most_rows
        if len(unknown) and (lacking := wanted - int((ranking.least[is_wanted] < np.inf).sum())) > 0:
            for row in reversed(self.by_free(pod, unknown)):
                if not (lacking := lacking - self._rank(ranking, pod, pod_class, row)):
                    break
        return ranking

    def _rank(self, ranking: _Ranking, pod: Pod, pod_class: PodClass, row: int) -> bool:
        options = ranking.on_row[row] = self._options(pod, pod_class, row)
        ranking.least[row] = options[0].cost if options else math.inf
        return bool(options)

    def _options(self, pod: Pod, pod_class: PodClass, row: int) -> list[Option]:
        """The sets of which no member could be spared. Of items that free the same, only the cheapest are taken."""
        if not (items := self._items(pod, pod_class, row)):
            return []
        column = self._cluster.nodes.resource
        lacks = {name: gap for name, amount in pod_class.amounts if (gap := amount - column(name).free_at[row]) > 0}
        if not lacks:
            return [Option(items[0].cost, row, ())]
        useful = [(item, frees) for item in items if any(frees := [item.frees[name] for name in lacks])]
        found, steps = list[Option](), 0

        def extend(chosen: list[tuple[_Item, list[int]]], gaps: list[float], first: int) -> None:
            nonlocal steps
            if max(gaps) <= 0:
                if all(any(gap + size > 0 for gap, size in zip(gaps, frees, strict=True)) for _, frees in chosen):
                    found.append(
                        Option(sum([item.cost for item, _ in chosen]), row, tuple([each for each, _ in chosen]))
                    )
                return
            if any(gap > sum([frees[index] for _, frees in useful[first:]]) for index, gap in enumerate(gaps)):
                return
            passed = set[Hashable]()
            for index, (item, frees) in enumerate(useful[first:], first):
                if (kind := (tuple(frees), item.sizes)) not in passed and (steps := steps + 1) <= _MOST_STEPS:
                    passed.add(kind)
                    extend([*chosen, (item, frees)], [a - b for a, b in zip(gaps, frees, strict=True)], index + 1)

        extend([], list(lacks.values()), 0)
        return sorted(found, key=lambda each: each.cost)[:_MOST_SETS]

    def _items(self, pod: Pod, pod_class: PodClass, row: int) -> list[_Item]:
        """From the cheapest."""
        items: dict[Displaced, _Item] = {}
        for resident in list(self._cluster.placements.on_row[row].values()):
            if not (pod_class.allocators or self._could_give_way(resident, pod)):
                continue
            if (moved := self._successors.get(resident.pod.uid)) is not None:
                if moved.gang and moved.gang.layout:
                    continue
                item = _Item(0, (moved, resident), Counter(), (resident.pod.spec.requests,))
            elif resident.pod.uid not in self._cluster.waiting and (mover := self._movers.of(resident)):
                sizes = tuple([each.pod.spec.requests for each in mover.placements])
                item = _Item(mover.cost, (mover, None), Counter(), sizes)
            else:
                continue
            items.setdefault(item.displaced, item).frees.update(dict(resident.pod.spec.requests.charge))
        return sorted(items.values(), key=lambda each: each.cost)

    def _could_give_way(self, resident: Placement, pod: Pod) -> bool:
        """Moving a pod that is no smaller only moves the problem, unless it can go where the other cannot."""
        resource, amount = self._scarcest(pod)
        theirs, own = resident.pod.spec, pod.spec
        if (size := dict(theirs.requests.charge).get(resource, 0)) < amount:
            return True
        if size == amount or resident.pod.uid in self._successors:
            differs = _deciding_fields(theirs) != _deciding_fields(own)
            if differs or ((gang := self._cluster.gang_of(pod)) is not None and gang.layout is not None):
                self.could_swap = True
                if self._swaps:
                    return True
        if (requests := theirs.requests) not in self._has_room:
            slots = self._cluster.shared(Capacity).by_resources(dict(requests.charge), slice(None))
            self._has_room[requests] = bool(slots[self._cluster.totals.schedulable()].any())
        return self._has_room[requests]

    def _scarcest(self, pod: Pod) -> tuple[str, int]:
        """Its request for devices, or else the one that is the largest part of a node."""
        if (requests := pod.spec.requests) not in self._scarce:
            most = {name: self._cluster.nodes.resource(name).allocatable.max() for name, _ in requests.charge}
            self._scarce[requests] = max(
                requests.charge,
                key=lambda each: (is_extended(each[0]), each[1] / most[each[0]]) if most[each[0]] else (),
            )
        return self._scarce[requests]
