"""Telling by arithmetic which victims a plan cannot do without."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from pumice.cluster.gangs import Placement
from pumice.scheduler.placement.capacity import copies
from pumice.scheduler.placement.nodes import NodePicker


class SpareRoom:
    """How many more pods of one class the nodes have room for than a plan has placed, were all its pods lifted."""

    def __init__(self, picker: NodePicker, of_class: list[Placement], all_placed: list[Placement]) -> None:
        table, pod_class = picker.cluster.nodes, picker.pod_class(of_class[0].pod)
        self._amounts = {name: amount for name, amount in pod_class.amounts if amount > 0}
        self._room = {name: table.resource(name).free.copy() for name in self._amounts}
        for placement in all_placed:
            self._count(placement, 1)
        self._slots = copies(self._amounts, self._room.__getitem__, len(table))
        self._slots *= pod_class.framework.static_fit(pod_class)
        self._surplus = int(self._slots.sum()) - len(of_class)

    def could_hold(self, victims: Iterable[Placement]) -> bool:
        """False if the class's pods would be sure to lack room with these put back."""
        return sum(self._losses(victims).values()) <= self._surplus

    def put_back(self, victims: list[Placement]) -> None:
        for row, loss in self._losses(victims).items():
            self._slots[row] -= loss
            self._surplus -= loss
        for victim in victims:
            self._count(victim, -1)

    def _losses(self, victims: Iterable[Placement]) -> dict[int, int]:
        taken: Counter[tuple[int, str]] = Counter()
        for victim in victims:
            for name, amount in victim.pod.spec.requests.charge:
                if name in self._amounts:
                    taken[victim.row, name] += amount
        losses: dict[int, int] = {}
        for (row, name), amount in taken.items():
            left = max(0, int((self._room[name].item(row) - amount) // self._amounts[name]))
            losses[row] = max(losses.get(row, 0), self._slots.item(row) - left)
        return losses

    def _count(self, placement: Placement, sign: int) -> None:
        for name, amount in placement.pod.spec.requests.charge:
            if name in self._room:
                self._room[name][placement.row] += sign * amount
