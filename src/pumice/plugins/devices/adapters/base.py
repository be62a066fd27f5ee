"""What an adapter is, and the readers that they share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pumice.api.errors import FieldError
from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, millis
from pumice.api.requests import Container
from pumice.plugins.devices.model import MOST_CARDS, Card, CardFilter, Demand, Room, Share, Want, by_card, charge

UNHEALTHY = "is unhealthy"
SERVED_STAMP = "18446744073709551615"
NANOSECONDS = 10**9

_MOST_DIGITS = 13  # a hundred times as much is still exact in the arrays' floats


class Lock(NamedTuple):
    """A node annotation that the scheduler sets, and the plugin removes when it has served the pod."""

    key: str
    names_pod: bool = False


class Adapter(ABC):
    """One device plugin's protocol: how it registers cards, and learns whose they are."""

    name: str  # of its pool
    title: str  # for people
    noun = "GPU"
    slots = "slots"
    together = "on one NUMA node"  # how cards must lie, where a demand's `grouping` binds
    resources: frozenset[str]  # a pod that requests none of them is not its concern
    parameters: frozenset[str] = frozenset()  # those of them that no node advertises
    ordinary_resource = ""  # the one of them that ordinary device plugins advertise too
    allocated_key: str  # the annotation that says what a bound pod holds
    written_keys: frozenset[str]  # the annotations that a pod must not have until it is bound
    stamp_keys: tuple[str, ...]  # where a pod has the time of its handover, unless the plugin has written over it
    ticks_a_second = 1
    weight = 1
    scores_first_card_only = False

    @abstractmethod
    def cards(self, node: Node) -> tuple[Card, ...] | None:
        """None if the node does not run this plugin. What cannot be read is left out."""

    @abstractmethod
    def demand(self, pod: Pod) -> Demand | None: ...

    @abstractmethod
    def shares(self, pod: Pod) -> Iterable[Share]:
        """What a bound pod with the `allocated_key` holds. What cannot be read is left out."""

    @abstractmethod
    def annotations(self, pod: Pod, shares: Sequence[Share], node: str, stamp: int) -> dict[str, str]: ...

    @abstractmethod
    def is_unserved(self, pod: Pod) -> bool:
        """Whether the plugin has yet to deal with a bound pod."""

    def usage(self, shares: Sequence[Share]) -> Amounts:
        """What a queue is charged."""
        return ()

    def lock_for(self, pod: Pod) -> Lock | None:
        return None

    def warning(self, pod: Pod) -> str:
        return ""

    def tags(self, pod: Pod) -> frozenset[Hashable]:
        """What other pods may avoid it for."""
        return frozenset()

    def wants_on(self, demand: Demand, rooms: Sequence[Room]) -> Iterable[tuple[Want, ...]]:
        """The ways to meet a demand on a node, best first. None of them may fit where `demand.wants` does not."""
        return (demand.wants,)

    def objection(self, want: Want, room: Room) -> str:
        """For a demand with a `detail`: what else keeps a container off a card."""
        return ""

    def points(self, demand: Demand, picks: Sequence[tuple[Room, Share]]) -> float:
        assert demand.card_points is not None
        return float(sum(demand.card_points(room, share.memory) for room, share in picks))

    def stamp_of(self, pod: Pod) -> int:
        for key in self.stamp_keys:
            text = pod.annotations.get(key, "")
            if text.isascii() and text.isdigit() and len(text) < len(SERVED_STAMP):
                return int(text)
        return 0


def limit(container: Container, resource: str) -> int | None:
    thousandths = container.limits.get(resource, container.requests.get(resource))
    return None if thousandths is None else -(-thousandths // 1000)


def capacity(node: Node, resource: str) -> int:
    try:
        return millis(node.capacity[resource]) // 1000 if resource in node.capacity else allocatable(node, resource)
    except FieldError:
        return 0


def allocatable(node: Node, resource: str) -> int:
    return next((amount for name, amount in node.allocatable if name == resource), 0)


def number(text: str) -> int | None:
    text = text.strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS else None


def listed(texts: Mapping[str, str], key: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, texts[key].split(",")))) if key in texts else ()


def models(texts: Mapping[str, str], key: str) -> tuple[str, ...]:
    return tuple(map(str.upper, listed(texts, key)))


def unless_empty(only: CardFilter) -> CardFilter | None:
    return None if only == CardFilter() else only


def distinct(cards: Iterable[Card | None]) -> tuple[Card, ...]:
    """The cards that can be told apart in an annotation."""
    by_id: dict[str, Card] = {}
    for card in cards:
        if card is not None and card.id and not any(mark in card.id for mark in ",:;["):
            by_id.setdefault(card.id, card)
    return tuple(by_id.values()) if len(by_id) <= MOST_CARDS else ()


def totals(shares: Sequence[Share]) -> tuple[int, int]:
    """The memory and cores of a pod, summed over its cards."""
    if len(shares) == 1:
        return shares[0].memory, shares[0].cores
    charges = [charge(own) for own in by_card(shares).values()]
    return sum(memory for memory, _, _ in charges), sum(cores for _, cores, _ in charges)
