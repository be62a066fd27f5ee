"""What a cluster's pods ask for, learnt from those that are placed. Nothing that has yet to come is known."""

from __future__ import annotations

from collections import Counter

from pumice.api.constraints import RequiredNodes
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.placements import PlacementIndex
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.model import CardAllocation, Room, by_card, charge
from pumice.plugins.devices.packing.fragmentation import CARD
from pumice.plugins.devices.packing.mix import Mix, Shape

WHOLE_GPU = "nvidia.com/gpu"

_MOST_DRIFT = 400


class RequestCounts(PlacementIndex):
    """The number of placed pods of each shape."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self.shapes: Counter[Shape] = Counter()
        self.confined: Counter[RequiredNodes] = Counter()  # the GPU held by pods that only some nodes will do for
        self.gpu = 0
        self._inventory = cluster.shared(Inventory)
        self._of_pod: dict[str, Shape] = {}
        self._mix: Mix | None = None
        self._learnt: Counter[Shape] = Counter()
        self._drift = 0  # by how many pods `shapes` and `_learnt` differ

    def mix(self) -> Mix:
        """It is learnt anew when a quarter of the pods are different, so a trial that rolls back adds nothing."""
        self.catch_up()
        if self._mix is None or self._drift > min(_MOST_DRIFT, len(self._of_pod) // 4):
            self.shapes, self.confined = +self.shapes, +self.confined
            self._mix, self._learnt, self._drift = Mix(self.shapes), self.shapes.copy(), 0
        return self._mix

    def clear(self) -> None:
        self.shapes.clear()
        self.confined.clear()
        self._of_pod.clear()
        self.gpu, self._drift = 0, self._learnt.total()  # the mix stays, or it would depend on when the log is trimmed

    def count(self, placement: Placement, sign: int) -> None:
        pod = placement.pod
        shape = self._of_pod.setdefault(pod.uid, self._shape(placement)) if sign > 0 else self._of_pod.pop(pod.uid)
        surplus = self.shapes[shape] - self._learnt[shape]
        self._drift += abs(surplus + sign) - abs(surplus)
        self.shapes[shape] += sign
        self.gpu += sign * shape.cards * shape.size
        if pod.spec.required_nodes is not None and shape.cards:
            self.confined[pod.spec.required_nodes] += sign * shape.cards * shape.size

    def _shape(self, placement: Placement) -> Shape:
        amounts = dict(placement.pod.spec.requests.amounts)
        sizes = [CARD]
        cards = amounts.get(WHOLE_GPU, 0)
        holding = next(
            (allocation for allocation in placement.allocations if isinstance(allocation, CardAllocation)), None
        )
        if holding is not None and (pool := self._inventory.pools.get(holding.shares[0].pool)) is not None:
            pool.follow_nodes()
            held = by_card(holding.shares)
            known = [card for card in pool.cards.get(placement.row, ()) if card.id in held]
            sizes = [size_of(*charge(held[card.id], card)[:2], card.memory, card.cores) for card in known]
            cards = len(sizes)
        return Shape(amounts.get("cpu", 0), amounts.get("memory", 0), cards, max(sizes) if cards else 0)


def size_of(memory: int, cores: int, total_memory: int, total_cores: int) -> int:
    """The larger of the two shares of a card."""
    shares = [CARD * part // whole for part, whole in ((memory, total_memory), (cores, total_cores)) if whole]
    return max(1, min(CARD, max(shares, default=CARD)))


def gap_of(room: Room) -> int:
    """The share of a card that can still be given out: the smaller of its free memory and its free cores."""
    if room.card.fault or room.slots <= 0:
        return 0
    if not room.users:
        return CARD
    free = (room.memory, room.total_memory), (room.cores, room.total_cores)
    return max(0, min([CARD * part // whole for part, whole in free if whole], default=0))
