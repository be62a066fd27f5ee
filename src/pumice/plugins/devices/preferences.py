"""The orders in which protocols try cards, and the points that they give a node.

A function of a room takes one `Room`, or the arrays of `Rooms`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, combinations, islice
from typing import Any

from pumice.plugins.devices.model import Room

_MOST_SETS = 2000  # eight cards of sixteen would be 12,870
_LOAD_POINTS = 1000  # HAMi picks the node itself, so its policy outweighs kube-scheduler's scores


def last_first(room: Any) -> Any:
    return room.index


def most_memory_used(room: Any) -> Any:
    return room.total_memory - room.memory


def fewest_users(room: Any) -> Any:
    return -room.users


def fewest_free_cores(room: Any) -> Any:
    return -room.cores


def fullness(room: Any, more: Any = 0) -> Any:
    return 100 * _used(room.memory - more, room.total_memory)


def fullness_before(room: Any, _: Any) -> Any:
    return fullness(room)


def idleness(room: Any, _: Any = 0) -> Any:
    return 100 * (room.users == 0)


def most_loaded(room: Any) -> Any:
    used_slots = _used(room.slots, room.total_slots)
    return used_slots + _used(room.cores, room.total_cores) + _used(room.memory, room.total_memory)


def least_loaded(room: Any) -> Any:
    return -most_loaded(room)


def most_loaded_node(rooms: Any) -> Any:
    return (_LOAD_POINTS / 3 * most_loaded(rooms.summed())).clip(0, _LOAD_POINTS)


def least_loaded_node(rooms: Any) -> Any:
    return _LOAD_POINTS - most_loaded_node(rooms)


def fewest_free_cores_node(rooms: Any) -> Any:
    return 200 - rooms.summed().cores.clip(0, 200)


def in_one_group(rooms: list[Room], count: int) -> Iterator[tuple[Room, ...]]:
    for group in dict.fromkeys(room.card.group for room in rooms):
        yield from combinations([room for room in rooms if room.card.group == group], count)


def in_one_group_if_possible(rooms: list[Room], count: int) -> Iterable[tuple[Room, ...]]:
    return chain(in_one_group(rooms, count), combinations(rooms, count))


def largest_group_first(rooms: list[Room], count: int) -> Iterable[tuple[Room, ...]]:
    sizes = Counter(room.card.group for room in rooms)
    rank = {group: index for index, (group, _) in enumerate(sizes.most_common())}
    return combinations(sorted(rooms, key=lambda room: rank[room.card.group]), count)


def best_linked(rooms: list[Room], count: int) -> Iterable[tuple[Room, ...]]:
    return _by_links(rooms, count, combinations(rooms, count))


def best_linked_in_one_group(rooms: list[Room], count: int) -> Iterable[tuple[Room, ...]]:
    return _by_links(rooms, count, in_one_group(rooms, count))


def _by_links(rooms: list[Room], count: int, sets: Iterable[tuple[Room, ...]]) -> list[tuple[Room, ...]]:
    """Several cards should be well linked. A single one should not be, so that the good links are left for others."""
    links = {room.card.id: dict(room.card.links) for room in rooms}

    def cost(chosen: tuple[Room, ...]) -> int:
        if count == 1:
            return sum(links[chosen[0].card.id].get(other, 0) for other in links)
        return -sum(links[one.card.id].get(other.card.id, 0) for one, other in combinations(chosen, 2))

    return sorted(islice(sets, _MOST_SETS), key=cost)


def _used(free: Any, total: Any) -> Any:
    return (total - free) / (total + (total == 0))
