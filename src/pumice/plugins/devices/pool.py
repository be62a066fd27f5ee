"""One protocol's cards on every node, and who holds them.

It follows the nodes and the placements, so whichever of a registration and its pods comes first makes no difference,
and a rollback needs no code here. A node's rooms are worked out afresh from its tenants whenever either has changed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Rows, Vector
from pumice.cluster.gangs import Placement
from pumice.cluster.placements import PlacementIndex
from pumice.plugins.devices.adapters.base import Adapter
from pumice.plugins.devices.model import Card, CardAllocation, Room, Tenant, by_card
from pumice.plugins.indexes import add_count, add_count_under

REGISTRATION = Reads.NODE_NAME | Reads.NODE_LABELS | Reads.NODE_ANNOTATIONS | Reads.NODE_ALLOCATABLE
NO_CARD, FAULTY = 0, 1
"""The kinds that take no pod."""

_REGISTRATION = REGISTRATION.value


class Rooms(NamedTuple):
    """The fields of `Room` as arrays, by card and then by node."""

    kind: Vector  # an index into `Pool.kinds`
    index: Vector  # type: ignore[assignment]
    total_memory: Vector
    total_cores: Vector
    total_slots: Vector
    memory: Vector
    cores: Vector
    slots: Vector
    users: Vector

    def summed(self) -> Rooms:
        return Rooms(*(field.sum(axis=0) for field in self))


class Pool(PlacementIndex):
    """The cards of one protocol, and the pods on them. Call `catch_up` before reading an attribute."""

    def __init__(self, cluster: Cluster, adapter: Adapter) -> None:
        super().__init__(cluster.placements)
        self.adapter = adapter
        self.cards: dict[int, tuple[Card, ...]] = {}  # by row, for the nodes that register with this protocol
        self.tenants: defaultdict[int, dict[str, Tenant]] = defaultdict(dict)  # by row and UID
        self.memories: Counter[int] = Counter()  # how many cards have each size
        self.tagged: dict[Hashable, dict[int, int]] = {}  # the rows that have tenants with a tag
        self.kinds: dict[tuple[str, str] | int, int] = {NO_CARD: NO_CARD, FAULTY: FAULTY}  # by model and mode
        self.registered: Mask = np.zeros(0, bool)  # this and `partitioned` are as of the last call of `arrays`
        self.partitioned: Mask = np.zeros(0, bool)
        self._table = cluster.nodes
        self._node_position = NEVER
        self._rooms: dict[int, list[Room]] = {}
        self._cells = np.zeros((len(Rooms._fields), 1, 0))
        self._unwritten: set[int] = set()

    def follow_nodes(self) -> None:
        log = self._table.log
        if self._node_position == log.end:
            return
        changes = log.since(self._node_position)
        self._node_position = log.end
        rows: Iterable[int] = range(len(self._table))
        if changes is not None:
            rows = {row for row, changed in changes if changed & _REGISTRATION}
        for row in rows:
            node = self._table.objects[row]
            cards = None if node is None else self.adapter.cards(node)
            if cards != self.cards.get(row):
                for card in self.cards.get(row, ()):
                    add_count(self.memories, card.memory, -1)
                self.memories.update(card.memory for card in cards or ())
                if cards is None:
                    del self.cards[row]
                else:
                    self.cards[row] = cards
                self._outdate(row)

    def catch_up(self) -> None:
        self.follow_nodes()
        super().catch_up()

    def clear(self) -> None:
        for row in self.tenants:
            self._outdate(row)
        self.tenants.clear()
        self.tagged.clear()

    def _relevant(self) -> Iterable[Placement]:
        return filter(attrgetter("allocations"), self._placements.by_uid.values())

    def count(self, placement: Placement, sign: int) -> None:
        for allocation in placement.allocations:
            if isinstance(allocation, CardAllocation) and (
                shares := [s for s in allocation.shares if s.pool == self.adapter.name]
            ):
                pod, row = placement.pod, placement.row
                if sign > 0:
                    tenant = self.tenants[row][pod.uid] = Tenant(pod, tuple(shares), self.adapter.tags(pod))
                else:
                    tenant = self.tenants[row].pop(pod.uid)
                for tag in tenant.tags:
                    add_count_under(self.tagged, tag, row, sign)
                self._outdate(row)

    def rooms(self, row: int) -> list[Room]:
        """They are the pool's own: do not change them."""
        rooms = self._rooms.get(row)
        if rooms is None:
            rooms = self._rooms[row] = [Room.of(card, index) for index, card in enumerate(self.cards.get(row, ()))]
            by_id = {room.card.id: room for room in rooms}
            for tenant in self.tenants[row].values():
                shares = tenant.shares
                for card, own in by_card(shares).items() if len(shares) > 1 else ((shares[0].card, shares),):
                    if (room := by_id.get(card)) is not None:
                        room.take(own)
                        if tenant.tags:
                            room.tags |= tenant.tags
        return rooms

    def arrays(self, rows: Rows) -> Rooms:
        self.catch_up()
        if self._unwritten or self._cells.shape[2] != len(self._table):
            self._write()
        return Rooms(*(self._cells[:, :, rows] if isinstance(rows, slice) else self._cells.take(rows, axis=2)))

    def _outdate(self, row: int) -> None:
        self._rooms.pop(row, None)
        self._unwritten.add(row)

    def _write(self) -> None:
        _, width, size = self._cells.shape
        wider = max([width, *(len(self.cards.get(row, ())) for row in self._unwritten)]) - width
        if (longer := len(self._table) - size) or wider:
            self._cells = np.pad(self._cells, ((0, 0), (0, wider), (0, longer)))
            self.registered = np.pad(self.registered, (0, longer))
            self.partitioned = np.pad(self.partitioned, (0, longer))
        for row in self._unwritten:
            rooms = self.rooms(row)
            self.registered[row] = row in self.cards
            self.partitioned[row] = any(room.card.partitions is not None for room in rooms)
            cells = self._cells[:, :, row].T
            cells[len(rooms) :] = 0
            if rooms:
                cells[: len(rooms)] = [self._fields(room) for room in rooms]
        self._unwritten.clear()

    def _fields(self, room: Room) -> tuple[int, ...]:
        card = room.card
        kind = FAULTY if card.fault else self.kinds.setdefault((card.model, card.mode), len(self.kinds))
        return kind, room.index, card.memory, card.cores, card.slots, room.memory, room.cores, room.slots, room.users
