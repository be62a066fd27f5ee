"""One ResourceSlice's devices, with the taints that rules put on them. A set of devices has a bit for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from pumice.api.cel import Selector
from pumice.api.claims import Device, SliceBody, SliceSpec, TaintRuleBody, Toleration
from pumice.api.node import Node
from pumice.api.objects import Resource
from pumice.api.quantity import millis

Slice = Resource[SliceBody]
TaintRule = Resource[TaintRuleBody]
Selection = tuple[int, int, str]
"""The devices that are selected, those on which a selector errs, and the first error."""

_MOST_SELECTIONS = 64
_place_of = attrgetter("node_name", "node_selector", "all_nodes")


def unknown_field(owner: str, field: str) -> str:
    return f"{owner} has the field {field}, which pumice does not know"


class SliceDevices:
    """One ResourceSlice. If its devices choose their own nodes, one run of them that choose the same."""

    __slots__ = (
        "_selections",
        "bit_of",
        "capacity_at",
        "devices",
        "in_use",
        "left",
        "name",
        "part",
        "pool",
        "shared",
        "spec",
        "tainted",
        "taken",
        "withheld",
    )

    def __init__(self, name: str, part: int, spec: SliceSpec, rules: Sequence[TaintRule]) -> None:
        self.name, self.part, self.spec = name, part, spec
        self.pool = spec.driver, spec.pool.name
        self.devices = list(spec.devices)
        self.bit_of = {device.name: 1 << index for index, device in enumerate(self.devices)}
        self.taken = 0  # by a claim that has the whole device
        self.in_use = 0  # by claims that have a share
        self.tainted = 0
        self.withheld: dict[int, str] = {}  # by bit: why a device is given to nobody
        self.left: list[int] = []  # of each capacity of the devices that allow multiple allocations
        self.capacity_at: dict[str, dict[str, int]] = {}  # by such a device and its capacity: the position in `left`
        # Those that it is part of, with the position of its first device in each.
        self.shared: WeakKeyDictionary[SharedSlices, int] | None = None if spec.node_name else WeakKeyDictionary()
        self._selections: dict[tuple[Selector, ...], Selection] = {}
        for index in range(len(self.devices)):
            self._take_in(index, rules)

    @staticmethod
    def parts_of(given: Slice, rules: Sequence[TaintRule]) -> Iterator[SliceDevices]:
        spec = given.body.spec
        if not spec.per_device_node_selection or not spec.devices:
            yield SliceDevices(given.name, 0, spec, rules)
            return
        for part, ((node, selector, all_nodes), devices) in enumerate(groupby(spec.devices, _place_of)):
            run = replace(spec, node_name=node, node_selector=selector, all_nodes=all_nodes, devices=tuple(devices))
            yield SliceDevices(given.name, part, run, rules)

    @property
    def has_counters(self) -> bool:
        return bool(self.spec.shared_counters) or any(device.consumes_counters for device in self.devices)

    def mark(self, name: str, *, is_held: bool, consumed: Mapping[str, int] | None) -> None:
        """`consumed` is the sum of the device's shares, or None if it has none."""
        bit, positions = self.bit_of[name], self.capacity_at.get(name)
        if bool(self.taken & bit) != (is_held or (consumed is not None and positions is None)):
            self.taken ^= bit
            for shared, offset in self.shared.items() if self.shared else ():
                shared.taken ^= bit << offset
        if positions is not None:
            self.in_use = self.in_use & ~bit if consumed is None else self.in_use | bit
            for key, capacity in self.device(name).capacity.items():
                self.left[positions[key]] = millis(capacity.value) - (consumed or {}).get(key, 0)

    def device(self, name: str) -> Device:
        return self.devices[self.bit_of[name].bit_length() - 1]

    def is_overdrawn(self, name: str) -> bool:
        return any(self.left[position] < 0 for position in self.capacity_at.get(name, {}).values())

    def repelling(self, tolerations: Iterable[Toleration]) -> int:
        """The devices that have a taint which is not tolerated."""
        return sum(
            1 << index
            for index, device in enumerate(self.devices if self.tainted else ())
            if any(taint.repels and not any(each.tolerates(taint) for each in tolerations) for taint in device.taints)
        )

    def reaches(self, node: Node) -> bool:
        if self.spec.node_name:
            return self.spec.node_name == node.name
        if (selector := self.spec.node_selector) is None:
            return self.spec.all_nodes
        return any(
            (term.match_expressions or term.match_fields)
            and all(each.accepts(node.labels.get(each.key)) for each in term.match_expressions)
            and all(each.accepts(node.name) for each in term.match_fields)
            for term in selector.node_selector_terms
        )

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

    def _take_in(self, index: int, rules: Sequence[TaintRule]) -> None:
        device, bit = self.devices[index], 1 << index
        for rule in rules:
            spec = rule.body.spec
            if spec.device_selector.device not in ("", device.name):
                continue
            if spec.unknown_field:
                self.withheld[bit] = unknown_field(f"DeviceTaintRule {rule.name}", spec.unknown_field)
            device = self.devices[index] = replace(device, taints=(*device.taints, spec.taint))
        if device.taints:
            self.tainted |= bit
        # The reasons name no slice and no index, so that nodes with the same one are counted together.
        if self.spec.unknown_field:
            self.withheld[bit] = unknown_field("a ResourceSlice", self.spec.unknown_field)
        elif device.unknown_field:
            self.withheld[bit] = unknown_field("a device", device.unknown_field.partition("].")[2])
        elif device.binding_conditions:
            self.withheld[bit] = "a device has the field bindingConditions, which pumice does not support"
        if device.allow_multiple_allocations:
            self.capacity_at[device.name] = {key: at for at, key in enumerate(device.capacity, len(self.left))}
            self.left += [millis(capacity.value) for capacity in device.capacity.values()]


SliceOffsets = tuple[tuple[SliceDevices, int], ...]
"""Each with the position of its first device."""


class SharedSlices:
    """The slices of a node that other nodes reach too. They share this object, so a device is marked taken once."""

    __slots__ = ("__weakref__", "taken")

    def __init__(self, slices: SliceOffsets) -> None:
        self.taken = taken_in(slices)
        for slice_, offset in slices:
            assert slice_.shared is not None
            slice_.shared[self] = offset


def taken_in(slices: SliceOffsets) -> int:
    taken = 0
    for slice_, offset in slices:
        taken |= slice_.taken << offset
    return taken
