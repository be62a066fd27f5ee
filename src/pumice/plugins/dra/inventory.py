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
from pumice.plugins.indexes import add_count, remove_under

Slice = Resource[SliceBody]
Selection = tuple[int, int, str]
"""The devices that are selected, those on which a selector errs, and the first error."""

_MOST_SELECTIONS = 64


class SliceDevices:
    """One ResourceSlice."""

    __slots__ = ("_selections", "bit_of", "devices", "name", "pool", "shared", "spec", "taken")

    def __init__(self, given: Slice) -> None:
        self.name = given.name
        self.spec = spec = given.body.spec
        self.pool = spec.driver, spec.pool.name
        self.devices = [device for device in spec.devices if device.is_offered]
        self.bit_of = {device.name: 1 << index for index, device in enumerate(self.devices)}
        self.taken = 0
        # Those that it is part of, with the position of its first device in each.
        self.shared: WeakKeyDictionary[SharedSlices, int] | None = None if spec.node_name else WeakKeyDictionary()
        self._selections: dict[tuple[Selector, ...], Selection] = {}

    def mark(self, bit: int, *, taken: bool) -> None:
        if bool(self.taken & bit) != taken:
            self.taken ^= bit
            for shared, offset in self.shared.items() if self.shared else ():
                shared.taken ^= bit << offset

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


SliceOffsets = tuple[tuple[SliceDevices, int], ...]
"""Each with the position of its first device."""


class SharedSlices:
    """The slices of a node that other nodes reach too. They share this object, so a device is marked taken once."""

    __slots__ = ("__weakref__", "taken")

    def __init__(self, slices: SliceOffsets) -> None:
        self.taken = _taken(slices)
        for slice_, offset in slices:
            assert slice_.shared is not None
            slice_.shared[self] = offset


class NodeDevices:
    """The devices that one node can reach, in the order in which they are tried."""

    __slots__ = ("__weakref__", "_own", "_size", "incomplete", "invalid", "shared", "slices")

    def __init__(
        self, reachable: Iterable[SliceDevices], all_shared: WeakValueDictionary[SliceOffsets, SharedSlices]
    ) -> None:
        self.slices: list[tuple[SliceDevices, int]] = []
        self._size = 0
        self.incomplete = self.invalid = False  # some pool is
        for _, pool in groupby(sorted(reachable, key=lambda each: (each.pool, each.name)), lambda each: each.pool):
            self._add_pool(list(pool))
        self._own = tuple([each for each in self.slices if each[0].spec.node_name])
        shared = tuple([each for each in self.slices if not each[0].spec.node_name])
        self.shared = all_shared.get(shared) or all_shared.setdefault(shared, SharedSlices(shared))

    def __iter__(self) -> Iterator[tuple[SliceDevices, Device]]:
        return ((slice_, device) for slice_, _ in self.slices for device in slice_.devices)

    def among(self, devices: int) -> Iterator[tuple[SliceDevices, Device]]:
        while devices:
            position = (devices & -devices).bit_length() - 1
            slice_, offset = self.slices[bisect_right(self.slices, position, key=itemgetter(1)) - 1]
            yield slice_, slice_.devices[position - offset]
            devices ^= 1 << position

    def taken(self) -> int:
        return _taken(self._own) | self.shared.taken

    def own_taken(self) -> int:
        return _taken(self._own)

    def select(self, selectors: tuple[Selector, ...]) -> Selection:
        selected, erring, error = 0, 0, ""
        for slice_, offset in self.slices:
            own = slice_.select(selectors)
            selected, erring, error = selected | own[0] << offset, erring | own[1] << offset, error or own[2]
        return selected, erring, error

    def _add_pool(self, slices: list[SliceDevices]) -> None:
        newest = max(slice_.spec.pool.generation for slice_ in slices)
        slices = [slice_ for slice_ in slices if slice_.spec.pool.generation == newest]
        self.incomplete |= len(slices) != slices[0].spec.pool.resource_slice_count
        names = slices[0].bit_of if len(slices) == 1 else set().union(*(slice_.bit_of for slice_ in slices))
        if len(names) < sum(len(slice_.devices) for slice_ in slices):
            self.invalid = True
            return
        for slice_ in slices:
            self.slices.append((slice_, self._size))
            self._size += len(slice_.devices)


class Inventory:
    """All ResourceSlices, by node and by pool."""

    def __init__(self, table: NodeTable) -> None:
        self.remote: dict[str, SliceDevices] = {}  # by name: the slices that belong to no one node
        self.remote_changes = 0  # counts those that come or go
        self._table = table
        self._local: dict[str, dict[str, SliceDevices]] = {}  # by node and name
        self._pools: dict[tuple[str, str], dict[str, SliceDevices]] = {}
        self._holders: Counter[tuple[str, str, str]] = Counter()  # the API server takes one device in two claims
        self._by_row: dict[int, tuple[Node | None, NodeDevices]] = {}  # by row
        self._by_slices: WeakValueDictionary[tuple[SliceDevices, ...], NodeDevices] = WeakValueDictionary()
        self._shared: WeakValueDictionary[SliceOffsets, SharedSlices] = WeakValueDictionary()

    def node_devices(self, row: int) -> NodeDevices:
        node = self._table.objects[row]
        known = self._by_row.get(row)
        if known is None or known[0] is not node:
            slices = self._reached_from(node) if node else ()
            node_devices = self._by_slices.get(slices) or self._by_slices.setdefault(
                slices, NodeDevices(slices, self._shared)
            )
            known = self._by_row[row] = node, node_devices
        return known[1]

    def replace(self, old: Slice | None, new: Slice | None) -> set[int]:
        """Follows a change to a slice. Returns the rows that it concerns."""
        if old and new and old.body == new.body:
            return set()
        slices = [change(each) for change, each in ((self._remove, old), (self._add, new)) if each]
        self.remote_changes += any(not slice_.spec.node_name for slice_ in slices)
        rows = self.rows_reaching(slices)
        for row in rows:
            self._by_row.pop(row, None)
        return rows

    def count(self, results: Iterable[Result], sign: int) -> None:
        for result in results:
            if result.admin_access:
                continue
            device = result.driver, result.pool, result.device
            add_count(self._holders, device, sign)
            for slice_ in self._pools.get(device[:2], {}).values():
                if bit := slice_.bit_of.get(result.device):
                    slice_.mark(bit, taken=device in self._holders)

    def is_contested(self, result: Result) -> bool:
        return not result.admin_access and self._holders[result.driver, result.pool, result.device] > 1

    def slices_of(self, results: Iterable[Result]) -> set[SliceDevices]:
        return {
            slice_
            for result in results
            for slice_ in self._pools.get((result.driver, result.pool), {}).values()
            if result.device in slice_.bit_of
        }

    def reaches(self, row: int, results: Iterable[Result]) -> bool:
        """Whether a node could use any of these devices."""
        node = self._table.objects[row]
        return node is not None and any(_reaches(slice_, node) for slice_ in self.slices_of(results))

    def _add(self, given: Slice) -> SliceDevices:
        slice_ = SliceDevices(given)
        slice_.taken = sum(bit for name, bit in slice_.bit_of.items() if (*slice_.pool, name) in self._holders)
        home = self._local.setdefault(slice_.spec.node_name, {}) if slice_.spec.node_name else self.remote
        home[slice_.name] = self._pools.setdefault(slice_.pool, {})[slice_.name] = slice_
        return slice_

    def _remove(self, given: Slice) -> SliceDevices:
        node_name = given.body.spec.node_name
        slice_ = (self._local[node_name] if node_name else self.remote)[given.name]
        remove_under(self._pools, slice_.pool, slice_.name)
        if node_name:
            remove_under(self._local, node_name, slice_.name)
        else:
            del self.remote[slice_.name]
        return slice_

    def _reached_from(self, node: Node) -> tuple[SliceDevices, ...]:
        remote = (slice_ for slice_ in self.remote.values() if _reaches(slice_, node))
        return *self._local.get(node.name, {}).values(), *remote

    def rows_reaching(self, slices: Iterable[SliceDevices]) -> set[int]:
        table, rows = self._table, set()
        for spec in (slice_.spec for slice_ in slices):
            if spec.node_name in table.row_of:
                rows.add(table.row_of[spec.node_name])
            elif spec.node_selector is not None:
                rows.update(np.flatnonzero(Nodes(table).matching_any(spec.node_selector)).tolist())
            elif spec.all_nodes:
                rows.update(table.row_of.values())
        return rows


def _taken(slices: SliceOffsets) -> int:
    taken = 0
    for slice_, offset in slices:
        taken |= slice_.taken << offset
    return taken


def _reaches(slice_: SliceDevices, node: Node) -> bool:
    if slice_.spec.node_name:
        return slice_.spec.node_name == node.name
    selector = slice_.spec.node_selector
    if selector is None:
        return slice_.spec.all_nodes
    return any(
        (term.match_expressions or term.match_fields)
        and all(each.accepts(node.labels.get(each.key)) for each in term.match_expressions)
        and all(each.accepts(node.name) for each in term.match_fields)
        for term in selector.node_selector_terms
    )
