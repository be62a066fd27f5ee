"""KAI's fractions of a GPU.

Such a pod requests no GPU. It shares a card with others of one GPU group, and on a cluster a reservation pod holds the
card for that group. A group that is opened here has no such pod, so its card is kept from whole GPUs by a filter.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple, cast

import numpy as np

from pumice.api import kai
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.selectors import whole_number
from pumice.api.wire import show
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import Allocation, Placement
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import PlacementIndex
from pumice.framework.plugin import Allocator, Filter

GPU = "nvidia.com/gpu"

_GROUP_LABEL = "runai-gpu-group"
_GROUPS_ANNOTATION = "scheduling.pumice/gpu-groups"
_CARD_MIB = "nvidia.com/gpu.memory"
_GRAINS = 2**20  # a power of two, so that sums of fractions are exact
_MOST_CARDS = 64
_LEAST_FRACTION = 0.01


def gpu_amount(gpus: float, *, round_up: bool = False) -> int:
    """A number of GPUs as queues count it: the one amount that need not be whole."""
    amount = (math.ceil if round_up else math.floor)(gpus * _GRAINS) / _GRAINS
    return int(amount) if amount.is_integer() else cast(int, amount)


class Fraction(NamedTuple):
    """What a pod asks of each of so many cards: a part, or memory."""

    part: float = 0
    mib: int = 0
    cards: int = 1
    fault: str = ""

    @staticmethod
    def of(pod: Pod) -> Fraction | None:
        notes = pod.annotations
        if kai.GPU_FRACTION not in notes and kai.GPU_MEMORY not in notes:
            return None
        key = kai.GPU_FRACTION if kai.GPU_FRACTION in notes else kai.GPU_MEMORY
        cards = whole_number(notes.get(kai.FRACTION_DEVICES, "1")) or 0
        if not 0 < cards <= _MOST_CARDS:
            return Fraction(fault=f"{kai.FRACTION_DEVICES} must be from 1 to {_MOST_CARDS}")
        if dict(pod.spec.requests.amounts).get(GPU):
            return Fraction(fault=f"a pod with {key} may not also request {GPU}")
        if key == kai.GPU_MEMORY:
            mib = whole_number(notes[key]) or 0
            return Fraction(0, mib, cards) if mib > 0 else Fraction(fault=f"{key} must be MiB, not {show(notes[key])}")
        try:
            part = float(notes[key])
        except ValueError:
            part = 0
        if not 1 / _GRAINS <= part < 1:
            return Fraction(fault=f"{key} must be between 0 and 1, not {show(notes[key])}")
        return Fraction(part, 0, cards)


class _Shared(Allocation, frozen=True, kw_only=True):
    """A pod's part of each of some cards."""

    groups: tuple[str, ...]
    part: float


class _SharedCards(PlacementIndex):
    """The GPU groups of each node."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self.used: defaultdict[int, dict[str, float]] = defaultdict(dict)  # by row and group
        self._reserved: Counter[tuple[int, str]] = Counter()  # the groups whose card a reservation pod requests

    def clear(self) -> None:
        self.used.clear()
        self._reserved.clear()

    def count(self, placement: Placement, sign: int) -> None:
        row, pod = placement.row, placement.pod
        if _GROUP_LABEL in pod.labels and dict(pod.spec.requests.amounts).get(GPU):
            self._reserved.update({(row, pod.labels[_GROUP_LABEL]): sign})
            self._reserved = +self._reserved
        for held in placement.allocations:
            for group in held.groups if isinstance(held, _Shared) else ():
                if used := self.used[row].pop(group, 0) + sign * cast(_Shared, held).part:
                    self.used[row][group] = used
                elif not self.used[row]:
                    del self.used[row]

    def unreserved(self, row: int) -> int:
        """How many of a node's cards are shared, though no pod requests them."""
        return sum((row, group) not in self._reserved for group in self.used.get(row, ()))


class GpuFractions(Allocator[Fraction]):
    """Gives a pod its part of the fullest cards that have room, and else of free ones."""

    name = "GpuFractions"
    reads = Reads.NODE_PODS | Reads.NODE_LABELS | Reads.NODE_ALLOCATABLE
    by_template = True

    def __init__(self, cluster: Cluster, args: None = None) -> None:
        super().__init__(cluster)
        self._cards = cluster.shared(_SharedCards)
        if self.name not in cluster.holders:  # each profile makes one of these
            of_devices = cluster.expected_usage
            cluster.expected_usage = lambda pod: _expected_usage(pod) or of_devices(pod)

    def ask(self, pod: Pod) -> Fraction | None:
        return Fraction.of(pod)

    def refuse(self, ask: Fraction) -> str | None:
        return ask.fault or None

    def reject(self, ask: Fraction, nodes: Nodes) -> dict[str, Mask]:
        self._cards.catch_up()
        rows = nodes.row_numbers()
        fits = nodes.table.resource(GPU).free[nodes.rows] >= ask.cards
        for index in np.flatnonzero(nodes.among(self._cards.used)).tolist():
            fits[index] = len(self._with_room(ask, rows[index])) + self._free(rows[index]) >= ask.cards
        is_too_small = nodes.label_int(_CARD_MIB, 0) < ask.mib
        return {
            f"node(s) had too little GPU memory, by their label {_CARD_MIB}": is_too_small,
            "node(s) had no GPU with room for the fraction": ~fits & ~is_too_small,
        }

    def allocate(self, ask: Fraction, pod: Pod, row: int) -> Allocation:
        self._cards.catch_up()
        taken = self._cards.used.get(row, {})
        new = [name for index in range(len(taken) + ask.cards) if (name := str(index)) not in taken]
        return self._share(ask, row, [*self._with_room(ask, row), *new][: ask.cards])

    def holding(self, pod: Pod) -> Allocation | None:
        if (ask := Fraction.of(pod)) is None or ask.fault:
            return None
        groups = [value for key, value in pod.labels.items() if key.partition("/")[0] == _GROUP_LABEL]
        groups = groups or list(filter(None, pod.annotations.get(_GROUPS_ANNOTATION, "").split(",")))
        groups = list(dict.fromkeys(groups)) or [f"{pod.uid}/{index}" for index in range(ask.cards)]
        return self._share(ask, self.cluster.nodes.row_of[pod.node_name], groups)

    def _share(self, ask: Fraction, row: int, groups: list[str]) -> _Shared:
        part = self._part(ask, row)
        usage = ((GPU, gpu_amount(part * len(groups))),)
        return _Shared(annotations={_GROUPS_ANNOTATION: ",".join(groups)}, usage=usage, groups=tuple(groups), part=part)

    def _part(self, ask: Fraction, row: int) -> float:
        node = self.cluster.nodes.objects[row]
        card_mib = whole_number(node.labels.get(_CARD_MIB, "")) if node else None
        return gpu_amount(ask.part or max(ask.mib / max(card_mib or 0, ask.mib, 1), 1 / _GRAINS))

    def _with_room(self, ask: Fraction, row: int) -> list[str]:
        used, part = self._cards.used.get(row, {}), self._part(ask, row)
        return sorted((group for group in used if used[group] + part <= 1), key=lambda group: (-used[group], group))

    def _free(self, row: int) -> int:
        return max(0, int(self.cluster.nodes.resource(GPU).free_at[row]) - self._cards.unreserved(row))


class WholeGpus(Filter[int]):
    """Keeps a pod that requests GPUs off the cards that fractions share."""

    name = "GpuFractions"
    reads = Reads.NODE_PODS | Reads.NODE_ALLOCATABLE
    by_template = True

    def ask(self, pod: Pod) -> int | None:
        return dict(pod.spec.requests.amounts).get(GPU) or None

    def reject(self, ask: int, nodes: Nodes) -> dict[str, Mask]:
        cards, free = self.cluster.shared(_SharedCards), nodes.table.resource(GPU).free_at
        cards.catch_up()
        rows = cards.used if isinstance(nodes.rows, slice) else cards.used.keys() & set(nodes.rows.tolist())
        short = [row for row in rows if free[row] - cards.unreserved(row) < ask]
        return {"node(s) had too few GPUs that are not shared": nodes.among(short)}


def _expected_usage(pod: Pod) -> Amounts:
    """The least that a waiting pod with a fraction will be charged."""
    ask = Fraction.of(pod) if pod.annotations else None
    return ((GPU, gpu_amount(ask.part or _LEAST_FRACTION) * ask.cards),) if ask and not ask.fault else ()
