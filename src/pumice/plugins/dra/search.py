"""From what a pod's unallocated claims ask for, to the devices that they would get on each node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from pumice.api.cel import Selector, SelectorError, compile_selector
from pumice.api.claims import (
    MOST_DEVICES,
    AllocationResult,
    Attribute,
    Constraint,
    Option,
    Request,
    Result,
    Results,
    spellings,
)
from pumice.api.kinds import DEVICE_CLASS
from pumice.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from pumice.api.store import Store
from pumice.api.wire import printable
from pumice.plugins.dra.allocator import NO_DEVICES, Answer, Choice, DeviceAllocator, Groups, Slot
from pumice.plugins.dra.inventory import Inventory, NodeDevices, SharedSlices, SliceDevices

Demand = tuple[tuple[Request, ...], tuple[Constraint, ...]]
"""The part of a claim's spec that decides its devices."""

_POOL_IS_INVALID = "a resource pool of the node lists a device twice"


class Unsatisfiable(Exception):
    """No node will do, whatever its devices."""


class _ResolvedOption(NamedTuple):
    """An option of a request, with its class looked up."""

    name: str
    option: Option
    selectors: tuple[Selector, ...]
    constraints: tuple[int, ...]


class Situation(NamedTuple):
    """All that an answer depends on, but for which of the shared devices are taken. Many nodes have the same."""

    allocator: DeviceAllocator | str
    own_taken: int
    shared: SharedSlices
    is_invalid: bool

    def solve(self) -> Answer | str:
        """The answer as things are now, or the reason why there is none."""
        allocator = self.allocator
        answer = allocator if isinstance(allocator, str) else allocator.solve(self.own_taken | self.shared.taken)
        return _POOL_IS_INVALID if self.is_invalid and answer == NO_DEVICES else answer


class Search:
    """The search for one set of demands, shared by pods until a DeviceClass changes. Raises `Unsatisfiable`."""

    def __init__(self, demands: tuple[Demand, ...], store: Store, inventory: Inventory) -> None:
        self._inventory = inventory
        self._claims = len(demands)
        self._attributes: list[str] = []  # of every claim's constraints
        self._requests: list[tuple[int, list[_ResolvedOption]]] = []  # each with the position of its claim
        self._on_row: dict[int, tuple[NodeDevices, DeviceAllocator | str]] = {}
        self._allocator_of: WeakKeyDictionary[NodeDevices, DeviceAllocator | str] = WeakKeyDictionary()
        self._allocators: WeakValueDictionary[tuple[tuple[Slot, ...], tuple[Groups, ...]], DeviceAllocator] = (
            WeakValueDictionary()
        )
        self._remote = -1, False
        for claim, (requests, constraints) in enumerate(demands):
            numbered = list(enumerate(constraints, len(self._attributes)))
            self._attributes += [constraint.match_attribute for constraint in constraints]
            self._requests += [(claim, list(_ways(request, numbered, store))) for request in requests]
        if not all(self._attributes) or not all(ways for _, ways in self._requests):
            raise Unsatisfiable("a claim has a request or a constraint of an unsupported type")
        for requests, _ in demands:
            least = sum(min(option.count or 1 for option in request.options().values()) for request in requests)
            if least > MOST_DEVICES:
                raise Unsatisfiable(f"number of requested devices {least} exceeds the claim limit of {MOST_DEVICES}")

    def may_take_remote(self) -> bool:
        """Whether it could get devices that several nodes reach, so that a pod on one bears on the others."""
        inventory = self._inventory
        if self._remote[0] != inventory.remote_changes:
            ways = [way for _, ways in self._requests for way in ways]
            found = any(any(slice_.select(way.selectors)) for slice_ in inventory.remote.values() for way in ways)
            self._remote = inventory.remote_changes, found
        return self._remote[1]

    def situation(self, row: int) -> Situation:
        node_devices = self._inventory.node_devices(row)
        known = self._on_row.get(row)
        if known is None or known[0] is not node_devices:
            known = self._on_row[row] = (
                node_devices,
                self._allocator_of.get(node_devices)
                or self._allocator_of.setdefault(node_devices, self._allocator_for(node_devices)),
            )
        allocator = known[1]
        own_taken = 0 if isinstance(allocator, str) else node_devices.own_taken() & allocator.matters
        return Situation(allocator, own_taken, node_devices.shared, node_devices.invalid)

    def allocate(self, row: int, node_name: str) -> list[AllocationResult] | None:
        """What each claim would get."""
        if isinstance(answer := self.situation(row).solve(), str):
            return None
        node_devices = self._inventory.node_devices(row)
        given: list[list[tuple[SliceDevices, Result]]] = [[] for _ in range(self._claims)]
        for slot, position, chosen in answer:
            claim, ways = self._requests[slot]
            way = ways[position]
            for slice_, device in node_devices.among(chosen):
                given[claim].append((slice_, Result(way.name, *slice_.pool, device.name, way.option.admin_access)))
        return [
            AllocationResult(
                Results(tuple(result for _, result in each)), _reach([slice_ for slice_, _ in each], node_name)
            )
            for each in given
        ]

    def _allocator_for(self, node_devices: NodeDevices) -> DeviceAllocator | str:
        slots = []
        for claim, ways in self._requests:
            choices = tuple(_choice(way, node_devices) for way in ways)
            for way, choice in zip(ways, choices, strict=True):
                if choice.count is None and choice.erring:
                    return choice.error
                if choice.count is None and (node_devices.incomplete or node_devices.invalid):
                    state = "invalid" if node_devices.invalid else "being updated"
                    return f"request {way.name}: asks for all devices, but a resource pool is currently {state}"
            slots.append(Slot(claim, choices))
        key = tuple(slots), tuple(_groups(attribute, node_devices) for attribute in self._attributes)
        return self._allocators.get(key) or self._allocators.setdefault(key, DeviceAllocator(*key))


def _ways(request: Request, constraints: list[tuple[int, Constraint]], store: Store) -> Iterator[_ResolvedOption]:
    for name, option in request.options().items():
        device_class = store.get(DEVICE_CLASS, option.device_class_name)
        if device_class is None:
            raise Unsatisfiable(f"request {name}: device class {printable(option.device_class_name)} does not exist")
        listed = device_class.body.spec.selectors + option.selectors
        try:
            selectors = tuple(compile_selector(each.cel.expression) for each in listed)
        except SelectorError as error:
            raise Unsatisfiable(f"request {name}: {error}") from None
        bearing = tuple(index for index, each in constraints if applies(each.requests, name))
        yield _ResolvedOption(name, option, selectors, bearing)


def applies(requests: tuple[str, ...], name: str) -> bool:
    """Whether a constraint or a configuration that lists `requests` is for the option of this name."""
    return not requests or name in requests or name.partition("/")[0] in requests


def _choice(way: _ResolvedOption, node_devices: NodeDevices) -> Choice:
    selected, erring, error = node_devices.select(way.selectors)
    count = None if way.option.allocation_mode == "All" else way.option.count or 1
    error = error and f"request {way.name}: CEL runtime error: {error}"
    return Choice(selected, count, way.option.admin_access, way.constraints, erring, error)


def _groups(attribute: str, node_devices: NodeDevices) -> Groups:
    domain, _, name = attribute.rpartition("/")
    by_value: defaultdict[Attribute, int] = defaultdict(int)
    for index, (slice_, device) in enumerate(node_devices):
        qualified, short = spellings(domain, name, slice_.spec.driver)
        if value := device.attributes.get(qualified) or device.attributes.get(short):
            by_value[value] |= 1 << index
    return tuple(by_value.values())


def _reach(slices: list[SliceDevices], node_name: str) -> NodeSelector | None:
    """The nodes from which all the slices can be used."""
    if any(slice_.spec.node_name for slice_ in slices):
        return NodeSelector((NodeSelectorTerm((), (Requirement("metadata.name", "In", (node_name,)),)),))
    selectors = filter(None, (slice_.spec.node_selector for slice_ in slices))
    terms = [term for selector in selectors for term in selector.node_selector_terms]
    merged = NodeSelectorTerm(
        _once(each for term in terms for each in term.match_expressions),
        _once(each for term in terms for each in term.match_fields),
    )
    return NodeSelector((merged,)) if terms else None


def _once(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    return tuple(dict.fromkeys(requirements))
