"""Which devices each node can reach, and how much of them is taken."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from weakref import WeakValueDictionary

import numpy as np

from pumice.api.claims import Result
from pumice.api.node import Node
from pumice.api.quantity import millis
from pumice.cluster.node_table import NodeTable
from pumice.cluster.nodes import Nodes
from pumice.plugins.dra.consumption import PoolCounters
from pumice.plugins.dra.node_devices import NodeDevices, PoolId
from pumice.plugins.dra.slices import SharedSlices, Slice, SliceDevices, SliceOffsets, TaintRule
from pumice.plugins.indexes import add_count, remove_under

DeviceId = tuple[str, str, str]
_Parts = dict[tuple[str, int], SliceDevices]  # by the slice's name and the part's number


class Inventory:
    """All ResourceSlices, by node and by pool, and all DeviceTaintRules."""

    def __init__(self, table: NodeTable) -> None:
        self.remote_changes = 0  # advances when `reaching_far` may have changed
        self._table = table
        self._given: dict[str, tuple[Slice, list[SliceDevices]]] = {}  # by name
        self._remote: _Parts = {}  # those that belong to no one node
        self._local: dict[str, _Parts] = {}  # by node
        self._pools: dict[PoolId, _Parts] = {}
        self._counters: dict[PoolId, PoolCounters] = {}  # of the pools that have any
        self._rules: dict[str, dict[str, TaintRule]] = {}  # by the pool that they select, or "", and by name
        self._holders: Counter[DeviceId] = Counter()  # of whole devices: the API server takes one in two claims
        self._shares: Counter[DeviceId] = Counter()
        self._consumed: dict[DeviceId, Counter[str]] = {}  # of each capacity, by the device's shares
        self._by_row: dict[int, tuple[Node | None, NodeDevices]] = {}
        self._by_slices: WeakValueDictionary[Hashable, NodeDevices] = WeakValueDictionary()
        self._shared: WeakValueDictionary[SliceOffsets, SharedSlices] = WeakValueDictionary()

    def node_devices(self, row: int) -> NodeDevices:
        node = self._table.objects[row]
        known = self._by_row.get(row)
        if known is None or known[0] is not node:
            slices = self._reached_from(node) if node else ()
            key = (slices, *(self._counters.get(each.pool) for each in slices)) if self._counters else slices
            node_devices = self._by_slices.get(key) or self._by_slices.setdefault(
                key, NodeDevices(slices, self._counters, self._shared)
            )
            known = self._by_row[row] = node, node_devices
        return known[1]

    def reaching_far(self) -> Iterator[SliceDevices]:
        """The slices whose devices, when taken, change what several nodes can give."""
        yield from self._remote.values()
        for pool, counters in self._counters.items():
            yield from self._pools[pool].values() if counters.spans_nodes else ()

    def reaches_far(self, slice_: SliceDevices) -> bool:
        return not slice_.spec.node_name or (slice_.pool in self._counters and self._counters[slice_.pool].spans_nodes)

    def replace(self, old: Slice | None, new: Slice | None) -> set[int]:
        """Follows a change to a slice. Returns the rows that it concerns."""
        return set() if old and new and old.body == new.body else self._replace(old, new)

    def replace_rule(self, old: TaintRule | None, new: TaintRule | None) -> set[int]:
        """Follows a change to a DeviceTaintRule. Returns the rows that it concerns."""
        if old and new and old.body == new.body:
            return set()
        if old:
            remove_under(self._rules, old.body.spec.device_selector.pool, old.name)
        if new:
            self._rules.setdefault(new.body.spec.device_selector.pool, {})[new.name] = new
        names = {
            slice_.name: None
            for selector in (rule.body.spec.device_selector for rule in (old, new) if rule)
            for (driver, pool), parts in self._pools.items()
            if selector.pool in ("", pool) and selector.driver in ("", driver)
            for slice_ in parts.values()
            if not selector.device or selector.device in slice_.bit_of
        }
        return {row for name in names for row in self._replace(self._given[name][0], self._given[name][0])}

    def count(self, results: Iterable[Result], sign: int) -> None:
        for result in results:
            if result.admin_access:
                continue
            device = result.driver, result.pool, result.device
            was_in_use = self._is_in_use(device)
            add_count(self._shares if result.share_id else self._holders, device, sign)
            if device not in self._shares:
                self._consumed.pop(device, None)
            elif result.share_id:
                amounts = {name: sign * millis(amount) for name, amount in result.consumed_capacity.items()}
                self._consumed.setdefault(device, Counter()).update(amounts)
            if (counters := self._counters.get(device[:2])) is not None:
                counters.count(result.device, self._is_in_use(device) - was_in_use)
            for slice_ in self._pools.get(device[:2], {}).values():
                if result.device in slice_.bit_of:
                    self._mark(slice_, device)

    def is_contested(self, result: Result) -> bool:
        """Whether more has been given out of its device, or of that one's counters, than there is."""
        if result.admin_access:
            return False
        device, counters = (result.driver, result.pool, result.device), self._counters.get((result.driver, result.pool))
        if self._holders[device] + (device in self._shares) > 1:
            return True
        if result.share_id and any(slice_.is_overdrawn(result.device) for slice_ in self.slices_of([result])):
            return True
        return counters is not None and counters.is_overdrawn(result.device)

    def portion(self, result: Result) -> tuple[str, float]:
        """For reports: the device, or the counter set of which it is a partition, and the fraction that is taken."""
        name, fraction = result.device, 1.0
        if not result.share_id and (result.driver, result.pool) not in self._counters:
            return name, fraction
        if slice_ := min(self.slices_of([result]), key=lambda each: each.name, default=None):
            device = slice_.device(name)
            if device.consumes_counters:
                name, fraction = device.consumes_counters[0].counter_set, self._counters[slice_.pool].fraction(name)
            totals = {key: millis(capacity.value) for key, capacity in device.capacity.items()}
            taken = result.consumed_capacity.items()
            fraction *= max((millis(amount) / totals[key] for key, amount in taken if totals.get(key)), default=1.0)
        return name, min(fraction, 1.0)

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
        return node is not None and any(slice_.reaches(node) for slice_ in self.slices_of(results))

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

    def _replace(self, old: Slice | None, new: Slice | None) -> set[int]:
        slices = [*(self._remove(old) if old else ()), *(self._add(new) if new else ())]
        is_far = any(map(self.reaches_far, slices))
        for pool in {slice_.pool for slice_ in slices if slice_.pool in self._counters or slice_.has_counters}:
            slices += self._pools.get(pool, {}).values()
            self._gather_counters(pool)
        self.remote_changes += is_far or any(map(self.reaches_far, slices))
        rows = self.rows_reaching(slices)
        for row in rows:
            self._by_row.pop(row, None)
        return rows

    def _add(self, given: Slice) -> list[SliceDevices]:
        spec = given.body.spec
        rules = [rule for pool in ("", spec.pool.name) for _, rule in sorted(self._rules.get(pool, {}).items())]
        rules = [rule for rule in rules if rule.body.spec.device_selector.driver in ("", spec.driver)]
        parts = list(SliceDevices.parts_of(given, rules))
        self._given[given.name] = given, parts
        for slice_ in parts:
            for device in filter(self._is_in_use, ((*slice_.pool, name) for name in slice_.bit_of)):
                self._mark(slice_, device)
            key, node_name = (slice_.name, slice_.part), slice_.spec.node_name
            home = self._local.setdefault(node_name, {}) if node_name else self._remote
            home[key] = self._pools.setdefault(slice_.pool, {})[key] = slice_
        return parts

    def _remove(self, given: Slice) -> list[SliceDevices]:
        _, parts = self._given.pop(given.name)
        for slice_ in parts:
            key = slice_.name, slice_.part
            remove_under(self._pools, slice_.pool, key)
            if slice_.spec.node_name:
                remove_under(self._local, slice_.spec.node_name, key)
            else:
                del self._remote[key]
        return parts

    def _gather_counters(self, pool: PoolId) -> None:
        slices = self._pools.get(pool, {}).values()
        if any(slice_.has_counters for slice_ in slices):
            in_use = {name for slice_ in slices for name in slice_.bit_of if self._is_in_use((*pool, name))}
            self._counters[pool] = PoolCounters([(slice_.name, slice_.spec) for slice_ in slices], in_use)
        else:
            self._counters.pop(pool, None)

    def _is_in_use(self, device: DeviceId) -> bool:
        return device in self._holders or device in self._shares

    def _mark(self, slice_: SliceDevices, device: DeviceId) -> None:
        slice_.mark(device[2], is_held=device in self._holders, consumed=self._consumed.get(device))

    def _reached_from(self, node: Node) -> tuple[SliceDevices, ...]:
        remote = (slice_ for slice_ in self._remote.values() if slice_.reaches(node))
        return *self._local.get(node.name, {}).values(), *remote
