"""Which devices each node can reach, and which of them are taken. A set of devices is an integer, a bit for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import groupby

import numpy as np

from pumice.api.cel import Selector
from pumice.api.claims import Device, Result, SliceBody
from pumice.api.node import Node
from pumice.api.objects import Resource
from pumice.cluster.node_table import NodeTable
from pumice.cluster.nodes import Nodes

Slice = Resource[SliceBody]
Selection = tuple[int, int, str]
"""The devices that are selected, those on which a selector errs, and the first error."""

_MOST_SELECTIONS = 64


class Shelf:
    """One ResourceSlice."""

    __slots__ = ("_selections", "bit_of", "devices", "name", "pool", "spec", "taken")

    def __init__(self, given: Slice) -> None:
        self.name = given.name
        self.spec = spec = given.body.spec
        self.pool = spec.driver, spec.pool.name
        self.devices = [device for device in spec.devices if device.is_offered]
        self.bit_of = {device.name: 1 << index for index, device in enumerate(self.devices)}
        self.taken = 0
        self._selections: dict[tuple[Selector, ...], Selection] = {}

    def select(self, selectors: tuple[Selector, ...]) -> Selection:
        selection = self._selections.get(selectors)
        if selection is None:
            if len(self._selections) >= _MOST_SELECTIONS:
                self._selections.clear()
            selection = self._selections[selectors] = self._select(selectors)
        return selection

    def _select(self, selectors: tuple[Selector, ...]) -> Selection:
        selected, erring, error = 0, 0, ""
        for index, device in enumerate(self.devices):
            for selector in selectors:
                if (verdict := selector.judge(self.spec.driver, device)) is not True:
                    if verdict:
                        erring, error = erring | 1 << index, error or verdict
                    break
            else:
                selected |= 1 << index
        return selected, erring, error


class Stock:
    """The devices that one node can reach, in the order in which they are tried."""

    __slots__ = ("devices", "incomplete", "invalid", "shelves")

    def __init__(self, reachable: Iterable[Shelf]) -> None:
        self.shelves: list[tuple[Shelf, int]] = []  # each with the position of its first device
        self.devices: list[tuple[Shelf, Device]] = []
        self.incomplete = self.invalid = False  # some pool is
        for _, pool in groupby(sorted(reachable, key=lambda each: (each.pool, each.name)), lambda each: each.pool):
            self._add_pool(list(pool))

    def taken(self) -> int:
        taken = 0
        for shelf, offset in self.shelves:
            taken |= shelf.taken << offset
        return taken

    def select(self, selectors: tuple[Selector, ...]) -> Selection:
        selected, erring, error = 0, 0, ""
        for shelf, offset in self.shelves:
            own = shelf.select(selectors)
            selected, erring, error = selected | own[0] << offset, erring | own[1] << offset, error or own[2]
        return selected, erring, error

    def _add_pool(self, shelves: list[Shelf]) -> None:
        newest = max(shelf.spec.pool.generation for shelf in shelves)
        shelves = [shelf for shelf in shelves if shelf.spec.pool.generation == newest]
        self.incomplete |= len(shelves) != shelves[0].spec.pool.resource_slice_count
        if len({name for shelf in shelves for name in shelf.bit_of}) < sum(len(shelf.devices) for shelf in shelves):
            self.invalid = True
            return
        for shelf in shelves:
            self.shelves.append((shelf, len(self.devices)))
            self.devices += [(shelf, device) for device in shelf.devices]


class Inventory:
    def __init__(self, table: NodeTable) -> None:
        self.remote: dict[str, Shelf] = {}  # by name: the shelves that belong to no one node
        self.remote_changes = 0  # counts those that come or go
        self.remote_takings = 0  # counts each of their devices that is taken or freed
        self._table = table
        self._local: dict[str, dict[str, Shelf]] = {}  # by node and name
        self._pools: dict[tuple[str, str], dict[str, Shelf]] = {}
        self._holders: Counter[tuple[str, str, str]] = Counter()  # the API server takes one device in two claims
        self._stocks: dict[int, tuple[Node | None, list[Shelf], Stock]] = {}  # by row

    def stock(self, row: int) -> Stock:
        node = self._table.objects[row]
        known = self._stocks.get(row)
        if known is None or known[0] is not node:
            shelves = self._shelves_of(node) if node else []
            stock = known[2] if known and known[1] == shelves else Stock(shelves)
            known = self._stocks[row] = node, shelves, stock
        return known[2]

    def replace(self, old: Slice | None, new: Slice | None) -> set[int]:
        """Follows a change to a slice. Returns the rows that it concerns."""
        if old and new and old.body == new.body:
            return set()
        shelves = [*([self._remove(old)] if old else ()), *([self._add(new)] if new else ())]
        self.remote_changes += any(not shelf.spec.node_name for shelf in shelves)
        rows = self._rows_reaching(shelves)
        for row in rows:
            self._stocks.pop(row, None)
        return rows

    def count(self, results: Iterable[Result], sign: int) -> None:
        for result in results:
            if result.admin_access:
                continue
            device = result.driver, result.pool, result.device
            self._holders[device] += sign
            if not self._holders[device]:
                del self._holders[device]
            for shelf in self._pools.get(device[:2], {}).values():
                if bit := shelf.bit_of.get(result.device):
                    shelf.taken = shelf.taken | bit if device in self._holders else shelf.taken & ~bit
                    self.remote_takings += not shelf.spec.node_name

    def is_contested(self, result: Result) -> bool:
        return not result.admin_access and self._holders[result.driver, result.pool, result.device] > 1

    def rows_of(self, results: Iterable[Result]) -> set[int]:
        return self._rows_reaching(
            {
                shelf
                for result in results
                for shelf in self._pools.get((result.driver, result.pool), {}).values()
                if result.device in shelf.bit_of
            }
        )

    def _add(self, given: Slice) -> Shelf:
        shelf = Shelf(given)
        shelf.taken = sum(bit for name, bit in shelf.bit_of.items() if (*shelf.pool, name) in self._holders)
        home = self._local.setdefault(shelf.spec.node_name, {}) if shelf.spec.node_name else self.remote
        home[shelf.name] = self._pools.setdefault(shelf.pool, {})[shelf.name] = shelf
        return shelf

    def _remove(self, given: Slice) -> Shelf:
        node_name = given.body.spec.node_name
        shelf = (self._local[node_name] if node_name else self.remote).pop(given.name)
        del self._pools[shelf.pool][shelf.name]
        if not self._pools[shelf.pool]:
            del self._pools[shelf.pool]
        if node_name and not self._local[node_name]:
            del self._local[node_name]
        return shelf

    def _shelves_of(self, node: Node) -> list[Shelf]:
        remote = (shelf for shelf in self.remote.values() if _reaches(shelf, node))
        return [*self._local.get(node.name, {}).values(), *remote]

    def _rows_reaching(self, shelves: Iterable[Shelf]) -> set[int]:
        table, rows = self._table, set()
        for spec in (shelf.spec for shelf in shelves):
            if spec.node_name in table.row_of:
                rows.add(table.row_of[spec.node_name])
            elif spec.node_selector is not None:
                rows.update(np.flatnonzero(Nodes(table).matching_any(spec.node_selector)).tolist())
            elif spec.all_nodes:
                rows.update(table.row_of.values())
        return rows


def _reaches(shelf: Shelf, node: Node) -> bool:
    selector = shelf.spec.node_selector
    if selector is None:
        return shelf.spec.all_nodes
    return any(
        (term.match_expressions or term.match_fields)
        and all(each.accepts(node.labels.get(each.key)) for each in term.match_expressions)
        and all(each.accepts(node.name) for each in term.match_fields)
        for term in selector.node_selector_terms
    )
