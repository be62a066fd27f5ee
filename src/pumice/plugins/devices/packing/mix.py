"""The pods that a cluster runs, reduced to tables that say what a gap on a card is good for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pumice.cluster.columns import Vector
from pumice.plugins.devices.packing.fragmentation import CARD, worth_of_gaps

MOST_IDLE = 16
"""More idle cards than this on one node are of no more use to a single pod."""

_MOST_SIZES = 32
_MOST_SHAPES = 40
_GAPS = np.arange(CARD + 1)


class Shape(NamedTuple):
    """What one pod asks for."""

    cpu: int
    memory: int
    cards: int
    size: int  # on each card


class Mix:
    """Lookup tables of the waste and the use of each gap, for one mix of pods."""

    def __init__(self, seen: Mapping[Shape, int]) -> None:
        counts = {shape: count for shape, count in sorted(seen.items()) if shape.cards} or {Shape(0, 0, 1, CARD): 1}
        waste = _GAPS - worth_of_gaps(_demand_by_size(counts))
        # For each gap: its size, whether it is a whole card, its waste, and the CPU and memory that it needs.
        self.by_gap: Vector = np.array([_GAPS, _GAPS == CARD, waste, *_needs(counts)], float)
        commonest = sorted(counts, key=lambda shape: -counts[shape] * shape.cards * shape.size)[:_MOST_SHAPES]
        cpu, memory, cards, size = (np.array(field, float) for field in zip(*commonest, strict=True))
        shares = np.array([counts[shape] for shape in commonest]) / sum(counts[shape] for shape in commonest)
        self._cpus, self._memories, sizes = np.unique(cpu), np.unique(memory), np.unique(size)
        self._size_rank: Vector = sizes.searchsorted(_GAPS, "right")
        room = np.digitize(cpu, self._cpus), np.digitize(memory, self._memories)
        several = (cards > 1) & (size == CARD)
        # The share of pods that fit, by the `room` and then by the rank of a gap, or by the number of idle cards.
        self._fit_gap = self._cumulative(room, np.digitize(size, sizes), len(sizes), shares * ~several)
        self.fit_idle = self._cumulative(room, np.minimum(cards, MOST_IDLE).astype(int), MOST_IDLE, shares * several)

    def room(self, cpu: Vector, memory: Vector) -> Vector:
        """A number that stands for the pods that so much CPU and memory would do for."""
        return self._cpus.searchsorted(cpu, "right") * (len(self._memories) + 1) + self._memories.searchsorted(
            memory, "right"
        )

    def usable(self, room: Vector, gaps: Vector | int) -> Vector:
        """Each gap, times the share of pods that could use it by itself."""
        usable: Vector = gaps * self._fit_gap.take(room * self._fit_gap.shape[2] + self._size_rank.take(gaps))
        return usable

    def _cumulative(self, room: tuple[Vector, Vector], ranks: Vector, highest: int, shares: Vector) -> Vector:
        table = np.zeros((len(self._cpus) + 1, len(self._memories) + 1, highest + 1))
        np.add.at(table, (*room, ranks), shares)
        return table.cumsum(0).cumsum(1).cumsum(2)


def _demand_by_size(counts: Mapping[Shape, int]) -> Counter[int]:
    """Sizes are rounded up to a coarser grain until they are few enough to be priced quickly."""
    grain = 1
    while True:
        demand: Counter[int] = Counter()
        for shape, count in counts.items():
            demand[min(CARD, -(-shape.size // grain) * grain)] += count * shape.cards
        if len(demand) <= _MOST_SIZES:
            return demand
        grain *= 5 if grain == 1 else 2


def _needs(counts: Mapping[Shape, int]) -> tuple[Vector, Vector]:
    """The CPU and memory that it takes to use a gap: pro rata, those of the pods that would fill half of it or more."""
    totals = np.zeros((CARD + 2, 3))
    for (cpu, memory, cards, size), count in counts.items():
        totals[size + 1] += count * cpu, count * memory, count * cards * size
    below = totals.cumsum(0)
    cpus, memories, sizes = (below[_GAPS + 1] - below[(_GAPS + 1) // 2]).T
    scale = _GAPS / np.maximum(sizes, 1)
    return cpus * scale, memories * scale
