"""Choosing a pod's cards on one node. It reads rooms and changes none."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from enum import Enum
from itertools import combinations, islice

from pumice.plugins.devices.adapters.base import Adapter
from pumice.plugins.devices.model import ALL_CORES, Demand, Partition, Room, Share, Want

Pick = tuple[Room, Share]
"""A share, and its card as the container found it."""

Ranking = Callable[[Want, Room], float]

_MOST_TRIES = 64
_APART = "is taken by another container of the pod"


class Lack(Enum):
    """What keeps a container off a card, in the order in which it is looked for."""

    HEALTH = "healthy {}s"
    KIND = "{}s of the kind that the pod asks for"
    SLOT = "{}s with a free slot"
    MEMORY = "{}s with enough free memory"
    CORES = "{}s with enough free cores"
    EXCLUSIVE_USE = "idle {}s"
    OTHER = "{}s that suit all of the pod's rules"


def choose(
    adapter: Adapter, demand: Demand, rooms: Sequence[Room], ranking: Ranking | None = None
) -> list[Pick] | None:
    """Each container takes the best cards that the ones before it left, unless that leaves a later one none."""
    for wants in adapter.wants_on(demand, rooms):
        if (picks := _Search(adapter, demand, rooms, ranking).place(wants, rooms, [])) is not None:
            return picks
    return None


def fits(adapter: Adapter, demand: Demand, rooms: Sequence[Room]) -> bool:
    if len(demand.wants) != 1 or demand.grouping is not None or demand.detail is not None:
        return choose(adapter, demand, rooms) is not None
    want = demand.wants[0]
    found = 0
    for room in rooms:
        found += lack(adapter, demand, want, room) is None
        if found == want.count:
            return True
    return False


def lack(adapter: Adapter, demand: Demand, want: Want, room: Room) -> Lack | None:
    card = room.card
    if card.fault:
        return Lack.HEALTH
    if demand.only is not None and not demand.only.takes(card):
        return Lack.KIND
    if room.slots < want.slots:
        return Lack.SLOT
    if card.partitions is None:
        memory, cores = want.memory_of(card.memory), want.cores
    elif (partition := _free_partition(want, room)) is None:
        return Lack.OTHER
    else:
        memory, cores = _size_in(want, room, partition)
    if room.memory < memory:
        return Lack.MEMORY
    if room.cores < cores or (room.cores <= 0 < card.cores):
        return Lack.CORES
    if room.users and (want.alone or cores == ALL_CORES):
        return Lack.EXCLUSIVE_USE
    if (demand.avoids and demand.avoids & room.tags) or (demand.detail is not None and adapter.objection(want, room)):
        return Lack.OTHER
    return None


def shortfalls(adapter: Adapter, demand: Demand, rooms: Sequence[Room]) -> Iterator[str]:
    """What each card lacks for the first container that finds too few, once those before it are placed."""
    wants = list(adapter.wants_on(demand, rooms))[-1:]
    if not wants:
        yield f"the pod's request does not divide into this node's {adapter.noun}s"
        return
    search, picks, now = _Search(adapter, demand, rooms, None), list[Pick](), rooms
    for want in wants[0]:
        if (chosen := next(search.options(want, now, picks), None)) is None:
            whose = f" for container {want.container + 1}" if len(wants[0]) > 1 else ""
            found = 0
            for room in search.as_seen_by(want, now):
                why = _describe(adapter, demand, want, room) or ("" if search.is_open(room, picks) else _APART)
                found += not why
                yield f"{room.card.id} {why or 'has room'}{whose}"
            if found:
                where = f" {adapter.together}" if found >= want.count else ""
                yield f"{want.count} {adapter.noun}s are needed{where}{whose}"
            return
        picks, now = picks + chosen, _after(now, chosen)


def least_to_free(demand: Demand, rooms: Sequence[Room]) -> tuple[int, int]:
    """The memory and the cores that other pods must give up, at the least. Cards that are cut count as lacking none."""
    usable = [room for room in rooms if not room.card.fault and (demand.only is None or demand.only.takes(room.card))]
    uncut = [room for room in usable if room.card.partitions is None]
    memory = cores = 0
    for want in demand.wants:
        count = max(want.count - (len(usable) - len(uncut)), 0)
        memories = sorted(max(want.memory_of(room.total_memory) - room.memory, 0) for room in uncut)
        memory = max(memory, sum(memories[:count]))
        cores = max(cores, sum(sorted(max(want.cores - room.cores, 0) for room in uncut)[:count]))
    return memory, cores


class _Search:
    """A bounded backtracking search for the cards of each container."""

    def __init__(self, adapter: Adapter, demand: Demand, rooms: Sequence[Room], ranking: Ranking | None) -> None:
        self._adapter = adapter
        self._demand = demand
        self._untouched = rooms
        self._ranking = ranking
        self._tries = _MOST_TRIES

    def place(self, wants: Sequence[Want], rooms: Sequence[Room], picks: list[Pick]) -> list[Pick] | None:
        for chosen in islice(self.options(wants[0], rooms, picks), _MOST_TRIES):
            if len(wants) == 1:
                return picks + chosen
            if (done := self.place(wants[1:], _after(rooms, chosen), picks + chosen)) is not None:
                return done
            self._tries -= 1
            if self._tries <= 0:
                break
        return None

    def options(self, want: Want, rooms: Sequence[Room], picks: list[Pick]) -> Iterator[list[Pick]]:
        adapter, demand, ranking = self._adapter, self._demand, self._ranking
        fitting = [
            room
            for room in self.as_seen_by(want, rooms)
            if lack(adapter, demand, want, room) is None and self.is_open(room, picks)
        ]
        if len(fitting) < want.count:
            return
        if ranking is not None:
            fitting.sort(key=lambda room: -ranking(want, room))
        elif demand.order is not None:
            fitting.sort(key=demand.order, reverse=True)
        for chosen in (demand.grouping or combinations)(fitting, want.count):
            yield [(room, _share(demand.pool, want, room)) for room in chosen]

    def as_seen_by(self, want: Want, rooms: Sequence[Room]) -> Sequence[Room]:
        """An init container has the pod's cards to itself, but partitions are all made before any container starts."""
        if not want.brief:
            return rooms
        return [now if now.card.partitions else first for now, first in zip(rooms, self._untouched, strict=True)]

    def is_open(self, room: Room, picks: list[Pick]) -> bool:
        return not self._demand.apart or all(room.index != taken.index for taken, _ in picks)


def _after(rooms: Sequence[Room], chosen: list[Pick]) -> list[Room]:
    rooms = list(rooms)
    for room, share in chosen:
        if not share.brief:
            rooms[room.index] = copy(rooms[room.index])
            rooms[room.index].take((share,))
    return rooms


def _share(pool: str, want: Want, room: Room) -> Share:
    partition = None if room.card.partitions is None else _free_partition(want, room)
    memory, cores = _size_in(want, room, partition) if partition else (want.memory_of(room.total_memory), want.cores)
    return Share(
        pool=pool,
        card=room.card.id,
        container=want.container,
        memory=memory,
        cores=cores,
        slots=want.slots,
        whole=want.whole,
        brief=want.brief and partition is None,
        cut=partition.cut if partition else None,
        template=want.template,
    )


def _least_memory(want: Want, room: Room) -> int:
    """All of a card that is cut is its largest partition, which may be a little less than the card."""
    memory = want.memory_of(room.total_memory)
    return min(memory, max((each.memory for each in room.card.partitions or ()), default=0)) if want.percent else memory


def _size_in(want: Want, room: Room, partition: Partition) -> tuple[int, int]:
    return (_least_memory(want, room), want.cores) if partition.cores is None else (partition.memory, partition.cores)


def _free_partition(want: Want, room: Room) -> Partition | None:
    """The smallest that will do, in the first layout that has one. A card in use keeps its layout."""
    cuts = [share.cut for share in room.shares]
    memory = _least_memory(want, room)
    free = [
        partition
        for partition in room.card.partitions or ()
        if partition.memory >= memory and not any(cut is None or cut.clashes(partition.cut) for cut in cuts)
    ]
    of_first_layout = (partition for partition in free if partition.cut.layout == free[0].cut.layout)
    return min(of_first_layout, key=lambda partition: (partition.memory, partition.cut.start), default=None)


def _describe(adapter: Adapter, demand: Demand, want: Want, room: Room) -> str:
    card = room.card
    match lack(adapter, demand, want, room):
        case None:
            return ""
        case Lack.HEALTH:
            return card.fault
        case Lack.KIND:
            return f"({', '.join(filter(None, (card.model, card.mode)))}) is ruled out by the pod's annotations"
        case Lack.SLOT:
            return f"has {max(room.slots, 0)} of the {want.slots} {adapter.slots} needed" if card.cores else "is in use"
        case Lack.MEMORY:
            return f"has {max(room.memory, 0)} of the {want.memory_of(card.memory)} memory needed"
        case Lack.CORES:
            return f"has {max(room.cores, 0)} of the {want.cores} cores needed" if want.cores else "has no free cores"
        case Lack.EXCLUSIVE_USE:
            return "is in use, and the container needs a card to itself"
        case Lack.OTHER if card.partitions is not None and _free_partition(want, room) is None:
            return f"has no free MIG instance of {_least_memory(want, room)} memory or more"
        case Lack.OTHER:
            return adapter.objection(want, room) or "holds a pod that this one must not share a card with"
