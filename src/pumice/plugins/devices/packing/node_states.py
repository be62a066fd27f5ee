"""What each node has free. Nodes that have the same share one state, so that it is weighed once.

A large cluster has few states, and a trial that is rolled back leaves every node in the state that it had.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.model import MOST_CARDS
from pumice.plugins.devices.packing.fragmentation import CARD
from pumice.plugins.devices.packing.request_counts import WHOLE_GPU, gap_of
from pumice.plugins.devices.pool import Pool

_SPARE_STATES = 1024  # beyond two for each node


class _State(NamedTuple):
    """The free CPU and memory of a node, and its cards."""

    cpu: float
    memory: float
    cards: int
    card_memory: int
    card_cores: int
    gaps: tuple[int, ...]


class NodeStates:
    """The states as columns. When they are full, all nodes are read again and the states are numbered anew."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._table = cluster.nodes
        self._inventory = cluster.shared(Inventory)
        self._pools: list[Pool] = []  # those that have cards
        self._layout = self._node_position = self._pod_position = NEVER
        self._clear(0)

    def catch_up(self) -> bool:
        """Returns whether the states have been numbered anew."""
        table, pod_rows = self._table, self._cluster.placements.rows
        nodes, pods = table.log.since(self._node_position), pod_rows.since(self._pod_position)
        self._node_position, self._pod_position = table.log.end, pod_rows.end
        if nodes != [] or self._layout != table.epoch:
            self._pools = [pool for pool in self._inventory.in_use() if pool.cards]
        if nodes is not None and pods is not None and self._layout == table.epoch:
            changed = {*pods, *[row for row, _ in nodes]}
            if len(self._numbers) + len(changed) <= self.limit:
                self._read(changed)
                return False
        self._layout = table.epoch
        self._clear(len(table))
        self._read(set(range(len(table))))
        return True

    def _clear(self, nodes: int) -> None:
        self.limit = 2 * nodes + _SPARE_STATES
        self.of_row = np.zeros(nodes, np.intp)
        self.free_on_row = np.zeros(nodes)  # the sum of its gaps
        self._amounts = np.zeros((len(_State._fields) - 1, self.limit))
        self.cpu, self.memory, self.cards, self.card_memory, self.card_cores = self._amounts
        self.gaps = np.zeros((1, self.limit), np.intp)  # by card and state
        self._numbers: dict[_State, int] = {}

    def _read(self, rows: set[int]) -> None:
        if not rows:
            return
        for pool in self._pools:
            pool.catch_up()
        resource = self._table.resource
        cpu, memory, whole = resource("cpu").free_at, resource("memory").free_at, resource(WHOLE_GPU)
        for row in rows:
            rooms = next((pool.rooms(row) for pool in self._pools if row in pool.cards), None) if self._pools else None
            if rooms:
                card = rooms[0].total_memory or 1, rooms[0].total_cores or 1
                state = _State(cpu[row], memory[row], len(rooms), *card, tuple(map(gap_of, rooms)))
            else:
                has = 0 if rooms is not None else min(int(whole.allocatable_at[row]), MOST_CARDS)
                state = _State(cpu[row], memory[row], has, 1, 1, (CARD,) * min(int(whole.free_at[row]), has))
            number = self._numbers.get(state)
            self.of_row[row] = self._add(state) if number is None else number
            self.free_on_row[row] = sum(state.gaps)

    def _add(self, state: _State) -> int:
        number = self._numbers[state] = len(self._numbers)
        if (wider := len(state.gaps) - len(self.gaps)) > 0:
            self.gaps = np.pad(self.gaps, ((0, wider), (0, 0)))
        self._amounts[:, number] = state[:-1]
        self.gaps[: len(state.gaps), number] = state.gaps
        return number
