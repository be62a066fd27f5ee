"""Which devices each node can reach, and which of them are taken. A set of devices is an integer, a bit for each."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from weakref import WeakKeyDictionary, WeakValueDictionary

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


class SliceDevices:
    """One ResourceSlice."""

    __slots__ = ("_selections", "bit_of", "commons", "devices", "name", "pool", "spec", "taken")

    def __init__(self, given: Slice) -> None:
        self.name = given.name
        self.spec = spec = given.body.spec
        self.pool = spec.driver, spec.pool.name
        self.devices = [device for device in spec.devices if device.is_offered]
        self.bit_of = {device.name: 1 << index for index, device in enumerate(self.devices)}
        self.taken = 0
        # Those that it is part of, with the position of its first device in each.
        self.commons: WeakKeyDictionary[SharedSlices, int] | None = None if spec.node_name else WeakKeyDictionary()
        self._selections: dict[tuple[Selector, ...], Selection] = {}

    def mark(self, bit: int, *, taken: bool) -> None:
        if bool(self.taken & bit) != taken:
            self.taken ^= bit
            for commons, offset in self.commons.items() if self.commons else ():
                commons.taken ^= bit << offset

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
                if (verdict := selector.matches(self.spec.driver, device)) is not True:
                    if verdict:
                        erring, error = erring | 1 << index, error or verdict
                    break
            else:
                selected |= 1 << index
        return selected, erring, error


Shelves = tuple[tuple[SliceDevices, int], ...]
"""Each with the position of its first device."""


class SharedSlices:
    """The part of a stock that is no one node's. Nodes that reach the same share one, so a taking is noted once."""

    __slots__ = ("__weakref__", "taken")

    def __init__(self, shelves: Shelves) -> None:
        self.taken = _taken(shelves)
        for shelf, offset in shelves:
            assert shelf.commons is not None
            shelf.commons[self] = offset


class NodeDevices:
    """The devices that one node can reach, in the order in which they are tried."""

    __slots__ = ("__weakref__", "_own", "_size", "commons", "incomplete", "invalid", "shelves")

    def __init__(
        self, reachable: Iterable[SliceDevices], all_commons: WeakValueDictionary[Shelves, SharedSlices]
    ) -> None:
        self.shelves: list[tuple[SliceDevices, int]] = []
        self._size = 0
        self.incomplete = self.invalid = False  # some pool is
        for _, pool in groupby(sorted(reachable, key=lambda each: (each.pool, each.name)), lambda each: each.pool):
            self._add_pool(list(pool))
        self._own = tuple([each for each in self.shelves if each[0].spec.node_name])
        shared = tuple([each for each in self.shelves if not each[0].spec.node_name])
        self.commons = all_commons.get(shared) or all_commons.setdefault(shared, SharedSlices(shared))

    def __iter__(self) -> Iterator[tuple[SliceDevices, Device]]:
        return ((shelf, device) for shelf, _ in self.shelves for device in shelf.devices)

    def among(self, devices: int) -> Iterator[tuple[SliceDevices, Device]]:
        while devices:
            position = (devices & -devices).bit_length() - 1
            shelf, offset = self.shelves[bisect_right(self.shelves, position, key=itemgetter(1)) - 1]
            yield shelf, shelf.devices[position - offset]
            devices ^= 1 << position

    def taken(self) -> int:
        return _taken(self._own) | self.commons.taken

    def own_taken(self) -> int:
        return _taken(self._own)

    def select(self, selectors: tuple[Selector, ...]) -> Selection:
        selected, erring, error = 0, 0, ""
        for shelf, offset in self.shelves:
            own = shelf.select(selectors)
            selected, erring, error = selected | own[0] << offset, erring | own[1] << offset, error or own[2]
        return selected, erring, error

    def _add_pool(self, shelves: list[SliceDevices]) -> None:
        newest = max(shelf.spec.pool.generation for shelf in shelves)
        shelves = [shelf for shelf in shelves if shelf.spec.pool.generation == newest]
        self.incomplete |= len(shelves) != shelves[0].spec.pool.resource_slice_count
        names = shelves[0].bit_of if len(shelves) == 1 else set().union(*(shelf.bit_of for shelf in shelves))
        if len(names) < sum(len(shelf.devices) for shelf in shelves):
            self.invalid = True
            return
        for shelf in shelves:
            self.shelves.append((shelf, self._size))
            self._size += len(shelf.devices)


class Inventory:
    def __init__(self, table: NodeTable) -> None:
        self.remote: dict[str, SliceDevices] = {}  # by name: the shelves that belong to no one node
        self.remote_changes = 0  # counts those that come or go
        self._table = table
        self._local: dict[str, dict[str, SliceDevices]] = {}  # by node and name
        self._pools: dict[tuple[str, str], dict[str, SliceDevices]] = {}
        self._holders: Counter[tuple[str, str, str]] = Counter()  # the API server takes one device in two claims
        self._stocks: dict[int, tuple[Node | None, NodeDevices]] = {}  # by row
        self._stock_of: WeakValueDictionary[tuple[SliceDevices, ...], NodeDevices] = WeakValueDictionary()
        self._commons: WeakValueDictionary[Shelves, SharedSlices] = WeakValueDictionary()

    def stock(self, row: int) -> NodeDevices:
        node = self._table.objects[row]
        known = self._stocks.get(row)
        if known is None or known[0] is not node:
            shelves = self._reached_from(node) if node else ()
            stock = self._stock_of.get(shelves) or self._stock_of.setdefault(
                shelves, NodeDevices(shelves, self._commons)
            )
            known = self._stocks[row] = node, stock
        return known[1]

    def replace(self, old: Slice | None, new: Slice | None) -> set[int]:
        """Follows a change to a slice. Returns the rows that it concerns."""
        if old and new and old.body == new.body:
            return set()
        shelves = [*([self._remove(old)] if old else ()), *([self._add(new)] if new else ())]
        self.remote_changes += any(not shelf.spec.node_name for shelf in shelves)
        rows = self.rows_reaching(shelves)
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
                    shelf.mark(bit, taken=device in self._holders)

    def is_contested(self, result: Result) -> bool:
        return not result.admin_access and self._holders[result.driver, result.pool, result.device] > 1

    def shelves_of(self, results: Iterable[Result]) -> set[SliceDevices]:
        return {
            shelf
            for result in results
            for shelf in self._pools.get((result.driver, result.pool), {}).values()
            if result.device in shelf.bit_of
        }

    def reaches(self, row: int, results: Iterable[Result]) -> bool:
        """Whether a node could use any of these devices."""
        node = self._table.objects[row]
        return node is not None and any(_reaches(shelf, node) for shelf in self.shelves_of(results))

    def _add(self, given: Slice) -> SliceDevices:
        shelf = SliceDevices(given)
        shelf.taken = sum(bit for name, bit in shelf.bit_of.items() if (*shelf.pool, name) in self._holders)
        home = self._local.setdefault(shelf.spec.node_name, {}) if shelf.spec.node_name else self.remote
        home[shelf.name] = self._pools.setdefault(shelf.pool, {})[shelf.name] = shelf
        return shelf

    def _remove(self, given: Slice) -> SliceDevices:
        node_name = given.body.spec.node_name
        shelf = (self._local[node_name] if node_name else self.remote).pop(given.name)
        del self._pools[shelf.pool][shelf.name]
        if not self._pools[shelf.pool]:
            del self._pools[shelf.pool]
        if node_name and not self._local[node_name]:
            del self._local[node_name]
        return shelf

    def _reached_from(self, node: Node) -> tuple[SliceDevices, ...]:
        remote = (shelf for shelf in self.remote.values() if _reaches(shelf, node))
        return *self._local.get(node.name, {}).values(), *remote

    def rows_reaching(self, shelves: Iterable[SliceDevices]) -> set[int]:
        table, rows = self._table, set()
        for spec in (shelf.spec for shelf in shelves):
            if spec.node_name in table.row_of:
                rows.add(table.row_of[spec.node_name])
            elif spec.node_selector is not None:
                rows.update(np.flatnonzero(Nodes(table).matching_any(spec.node_selector)).tolist())
            elif spec.all_nodes:
                rows.update(table.row_of.values())
        return rows


def _taken(shelves: Shelves) -> int:
    taken = 0
    for shelf, offset in shelves:
        taken |= shelf.taken << offset
    return taken


def _reaches(shelf: SliceDevices, node: Node) -> bool:
    if shelf.spec.node_name:
        return shelf.spec.node_name == node.name
    selector = shelf.spec.node_selector
    if selector is None:
        return shelf.spec.all_nodes
    return any(
        (term.match_expressions or term.match_fields)
        and all(each.accepts(node.labels.get(each.key)) for each in term.match_expressions)
        and all(each.accepts(node.name) for each in term.match_fields)
        for term in selector.node_selector_terms
    )
