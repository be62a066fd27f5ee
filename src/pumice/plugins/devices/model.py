"""The one model of devices: nodes have cards, containers want parts of them, and placed pods hold shares."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from msgspec import Struct

from pumice.api.pod import Pod
from pumice.cluster.gangs import Allocation

ALL_CORES = 100
UNLIMITED = 2**31
MOST_CARDS = 64
"""On one node. A registration with more is taken to be malformed."""


class Cut(Struct, frozen=True, gc=False):
    """Where a partition lies. Cuts can share a card if they are of one layout and do not overlap."""

    layout: str
    start: int
    size: int = 1
    profile: str = ""

    def clashes(self, other: Cut) -> bool:
        overlap = self.start < other.start + other.size and other.start < self.start + self.size
        return overlap or self.layout != other.layout


class Partition(Struct, frozen=True, gc=False):
    """A part that a card can be cut into, such as a MIG instance."""

    cut: Cut
    memory: int
    cores: int | None = None  # if it has its own, a share of it shows its size and not what was asked for


class Card(Struct, frozen=True, gc=False, kw_only=True):
    """A GPU or NPU as its node registers it. It has no memory or cores where its protocol does not count them."""

    id: str
    memory: int = 0
    cores: int = 0
    slots: int = UNLIMITED
    model: str = ""
    mode: str = ""
    fault: str = ""  # why it takes no new pod
    group: int = 0  # its NUMA node, or its network
    partitions: tuple[Partition, ...] | None = None  # those of its first layout first; None if it is not cut
    links: tuple[tuple[str, int], ...] = ()  # how well it is connected to other cards


class Share(Struct, frozen=True, gc=False, kw_only=True):
    """What one container has of one card."""

    pool: str
    card: str
    container: int = 0  # among init containers and then the others
    memory: int = 0
    cores: int = 0
    slots: int = 1
    whole: bool = False  # it takes all that the card has, however much that is
    brief: bool = False  # of an init container that ends before the others start
    cut: Cut | None = None
    template: str = ""
    group: int | None = None  # the part of an NPU that its plugin put it in; -1 while it has yet to say


class CardAllocation(Allocation, frozen=True, kw_only=True):
    """All the shares of cards that one pod has."""

    shares: tuple[Share, ...]


class Want(Struct, frozen=True, gc=False, kw_only=True):
    """What one container asks of each of `count` cards."""

    container: int = 0
    count: int = 1
    memory: int = 0
    percent: int = 0  # of the card's memory, in place of `memory`
    cores: int = 0
    slots: int = 1
    alone: bool = False  # the card must have no user
    whole: bool = False
    brief: bool = False
    template: str = ""

    def memory_of(self, total: int) -> int:
        return max(1, total * self.percent // 100) if self.percent else self.memory


class CardFilter(Struct, frozen=True, gc=False, kw_only=True):
    """The cards that a pod accepts. Models are in capitals, and match any part of a card's."""

    models: tuple[str, ...] = ()
    not_models: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    not_ids: tuple[str, ...] = ()

    def takes_kind(self, model: str, mode: str) -> bool:
        model = model.upper()
        return (
            (not self.models or any(part in model for part in self.models))
            and not any(part in model for part in self.not_models)
            and (not self.modes or mode in self.modes)
        )

    def takes(self, card: Card) -> bool:
        listed = (not self.ids or card.id in self.ids) and card.id not in self.not_ids
        return listed and self.takes_kind(card.model, card.mode)


Measure = Callable[[Any], Any]
"""A number for a `Room`, or an array of them for `Rooms`: one formula serves both."""


class Demand(Struct, frozen=True, gc=False, kw_only=True, cache_hash=True):
    """All that a pod asks of one pool."""

    pool: str
    wants: tuple[Want, ...] = ()
    refusal: str = ""  # why no card will do
    optional: bool = False  # it asks for a count alone, which a node with an ordinary device plugin can serve too
    only: CardFilter | None = None
    avoids: frozenset[Hashable] = frozenset()  # it shares no card with a pod that has one of these tags
    apart: bool = False  # nor do its containers with each other
    order: Measure | None = None  # the highest card is tried first; of equals, the first
    grouping: Callable[[list[Room], int], Iterable[tuple[Room, ...]]] | None = None  # the sets to try, best first
    card_points: Callable[[Any, Any], Any] | None = None  # for the node, given a chosen room and the memory taken
    node_points: Measure | None = None  # for the node, given all its rooms
    keeps_own_policy: bool = False  # its order and points hold under `gpu-packing` too
    detail: Hashable = None  # for the adapter's own rules, which take every node one by one


class Tenant(Struct, frozen=True, gc=False):
    """A placed pod with its shares in one pool."""

    pod: Pod
    shares: tuple[Share, ...]
    tags: frozenset[Hashable] = frozenset()


class Room(Struct, gc=False):
    """A card and what is free on it, which is less than nothing if it is over-full."""

    card: Card
    index: int
    total_memory: int
    total_cores: int
    total_slots: int
    memory: int
    cores: int
    slots: int
    users: int = 0
    shares: tuple[Share, ...] = ()
    tags: frozenset[Hashable] = frozenset()

    @staticmethod
    def of(card: Card, index: int) -> Room:
        return Room(card, index, card.memory, card.cores, card.slots, card.memory, card.cores, card.slots)

    def take(self, shares: tuple[Share, ...]) -> None:
        """Charges it with one pod's shares of it."""
        memory, cores, slots = charge(shares, self.card)
        self.memory -= memory
        self.cores -= cores
        self.slots -= slots
        self.users += sum(not share.brief for share in shares) or 1
        self.shares += shares


def charge(shares: Iterable[Share], card: Card | None = None) -> tuple[int, int, int]:
    """The memory, cores and slots that one pod's shares of one card take: the most that is in use at once."""
    lasting, peak = (0, 0, 0), (0, 0, 0)
    for share in shares:
        memory = share.memory
        if card is not None:
            if share.whole:
                return card.memory, card.cores, card.slots
            if share.cut is not None:
                memory = next((each.memory for each in card.partitions or () if each.cut == share.cut), memory)
        if share.brief:
            peak = max(peak[0], memory), max(peak[1], share.cores), max(peak[2], share.slots)
        else:
            lasting = lasting[0] + memory, lasting[1] + share.cores, lasting[2] + share.slots
    return (max(lasting[0], peak[0]), max(lasting[1], peak[1]), max(lasting[2], peak[2])) if peak[2] else lasting


def by_card(shares: Iterable[Share]) -> dict[str, tuple[Share, ...]]:
    grouped: dict[str, tuple[Share, ...]] = {}
    for share in shares:
        grouped[share.card] = (*grouped.get(share.card, ()), share)
    return grouped
