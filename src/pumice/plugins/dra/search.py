"""From what a pod's unallocated claims ask for, to the devices that they would get on each node."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from uuid import NAMESPACE_OID, uuid5
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec.structs import replace

from pumice.api.cel import Selector, SelectorError, compile_selector
from pumice.api.claims import (
    ALLOCATION_MODES,
    MOST_DEVICES,
    AllocationResult,
    Attribute,
    Constraint,
    Device,
    Option,
    Request,
    Result,
    Results,
    spellings,
)
from pumice.api.kinds import DEVICE_CLASS
from pumice.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from pumice.api.store import Store
from pumice.api.wire import printable, show
from pumice.plugins.dra.allocator import NO_DEVICES, Answer, Choice, DeviceAllocator, Groups, Problem, Slot
from pumice.plugins.dra.consumption import Remaining, as_quantity, capacity_taken
from pumice.plugins.dra.inventory import Inventory
from pumice.plugins.dra.node_devices import NodeDevices
from pumice.plugins.dra.slices import SharedSlices, SliceDevices, unknown_field

Demand = tuple[tuple[Request, ...], tuple[Constraint, ...]]
"""The part of a claim's spec that decides its devices."""

_NOTHING = Remaining()


class Unsatisfiable(Exception):
    """No node will do, whatever its devices."""


class _ResolvedOption(NamedTuple):
    """An option of a request, with its class looked up."""

    name: str
    option: Option
    selectors: tuple[Selector, ...]
    constraints: tuple[int, ...]


class Situation(NamedTuple):
    """All that an answer depends on, but for what is taken of the shared devices. Many nodes have the same."""

    allocator: DeviceAllocator | str
    own_taken: int
    shared: SharedSlices
    hindrance: str  # the likely reason, if there is no answer
    consuming: NodeDevices | None  # the node's devices, if their counters or capacities bear on the answer

    def solve(self) -> Answer | str:
        """The answer as things are now, or the reason why there is none."""
        if isinstance(self.allocator, str):
            return self.allocator
        remaining = _NOTHING if self.consuming is None else self.consuming.remaining()
        answer = self.allocator.solve(self.own_taken | self.shared.taken, remaining)
        return self.hindrance if self.hindrance and answer == NO_DEVICES else answer


class Search:
    """The search for one set of demands, shared by pods until a DeviceClass changes. Raises `Unsatisfiable`."""

    def __init__(self, demands: tuple[Demand, ...], store: Store, inventory: Inventory) -> None:
        self._inventory = inventory
        self._constraints: list[Constraint] = []  # of every claim
        self._requests: list[tuple[int, list[_ResolvedOption]]] = []  # each with the position of its claim
        self._on_row: dict[int, tuple[NodeDevices, DeviceAllocator | str]] = {}
        self._allocator_of: WeakKeyDictionary[NodeDevices, DeviceAllocator | str] = WeakKeyDictionary()
        self._allocators: WeakValueDictionary[Problem, DeviceAllocator] = WeakValueDictionary()
        self._remote = -1, False
        for claim, (requests, constraints) in enumerate(demands):
            numbered = list(enumerate(constraints, len(self._constraints)))
            self._constraints += constraints
            self._requests += [(claim, list(_ways(request, numbered, store))) for request in requests]
        if not all(map(_attribute_of, self._constraints)) or not all(ways for _, ways in self._requests):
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
            found = any(any(slice_.select(way.selectors)) for slice_ in inventory.reaching_far() for way in ways)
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
        if isinstance(allocator, str):
            return Situation(allocator, 0, node_devices.shared, "", None)
        hindrance = node_devices.invalid
        if node_devices.withheld and not hindrance:
            hindrance = next((why for bit, why in node_devices.withheld.items() if bit & allocator.matters), "")
        own_taken = node_devices.own_taken() & allocator.matters
        consuming = node_devices if allocator.consumes else None
        return Situation(allocator, own_taken, node_devices.shared, hindrance, consuming)

    def details(self, row: int) -> Iterator[str]:
        """For people: the matching devices of a node that are too small or are tainted."""
        node_devices = self._inventory.node_devices(row)
        for way in (way for _, ways in self._requests for way in ways):
            option, selected = way.option, node_devices.select(way.selectors)[0]
            faults: Counter[str] = Counter()
            for _, _, device in node_devices.among(selected):
                if option.capacity.requests and capacity_taken(device, option.capacity.requests) is None:
                    faults["cannot give the capacity that it asks for"] += 1
                for taint in device.taints:
                    if taint.repels and not any(each.tolerates(taint) for each in option.tolerations):
                        faults[f"have the taint {printable(taint.key)}:{taint.effect}"] += 1
            for fault, count in faults.items():
                yield f"request {way.name}: {count} of {selected.bit_count()} matching devices {fault}"

    def allocate(self, row: int, node_name: str, claim_ids: Sequence[str]) -> list[AllocationResult] | None:
        """What each claim would get. The IDs of its shares follow from its own, so that a run can be repeated."""
        if isinstance(answer := self.situation(row).solve(), str):
            return None
        node_devices = self._inventory.node_devices(row)
        results: list[list[Result]] = [[] for _ in claim_ids]
        given: list[list[tuple[SliceDevices, Device]]] = [[] for _ in claim_ids]
        for slot, position, chosen in answer:
            claim, ways = self._requests[slot]
            for _, slice_, device in node_devices.among(chosen):
                results[claim].append(_result(ways[position], slice_, device, claim_ids[claim]))
                given[claim].append((slice_, device))
        return [
            AllocationResult(Results(tuple(each)), _reach(devices, node_name))
            for each, devices in zip(results, given, strict=True)
        ]

    def _allocator_for(self, node_devices: NodeDevices) -> DeviceAllocator | str:
        slots, wanted = [], 0
        for claim, ways in self._requests:
            choices = tuple(_choice(way, node_devices) for way in ways)
            for way, choice in zip(ways, choices, strict=True):
                wanted |= choice.selected
                if choice.count is None and choice.erring:
                    return choice.error
                if choice.count is None and (node_devices.incomplete or node_devices.invalid):
                    state = "invalid" if node_devices.invalid else "being updated"
                    return f"request {way.name}: asks for all devices, but a resource pool is currently {state}"
            slots.append(Slot(claim, choices))
        problem = Problem(
            tuple(slots),
            tuple(_groups(constraint, node_devices) for constraint in self._constraints),
            tuple([each for each in node_devices.counters.items() if each[0] & wanted]),
        )
        return self._allocators.get(problem) or self._allocators.setdefault(problem, DeviceAllocator(problem))


def _ways(request: Request, constraints: list[tuple[int, Constraint]], store: Store) -> Iterator[_ResolvedOption]:
    for name, option in request.options().items():
        device_class = store.get(DEVICE_CLASS, option.device_class_name)
        if device_class is None:
            raise Unsatisfiable(f"request {name}: device class {printable(option.device_class_name)} does not exist")
        if field := device_class.body.spec.unknown_field:
            raise Unsatisfiable(unknown_field(f"DeviceClass {device_class.name}", field))
        if option.allocation_mode not in ALLOCATION_MODES:
            raise Unsatisfiable(
                f"request {name}: pumice does not know the allocationMode {show(option.allocation_mode)}"
            )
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
    option = way.option
    selected, erring, error = node_devices.select(way.selectors)
    withheld = sum(node_devices.withheld)
    selected, erring = selected | (erring & withheld), erring & ~withheld  # what is not known may be why it errs
    shares, requests = [], option.capacity.requests
    for bit, slice_, device in node_devices.among(selected if requests else selected & node_devices.shareable):
        if (taken := capacity_taken(device, requests)) is None:
            selected ^= bit
        elif device.allow_multiple_allocations:
            shares.append((bit, node_devices.consumption(slice_, device, taken)))
    return Choice(
        selected=selected,
        count=None if option.allocation_mode == "All" else option.count or 1,
        is_admin=option.admin_access,
        constraints=way.constraints,
        erring=erring,
        error=error and f"request {way.name}: CEL runtime error: {error}",
        barred=selected & (withheld | node_devices.repelling(option.tolerations)),
        shares=tuple(shares),
    )


def _result(way: _ResolvedOption, slice_: SliceDevices, device: Device, claim_id: str) -> Result:
    option = way.option
    whole = Result(way.name, *slice_.pool, device.name, option.admin_access, option.tolerations)
    if not device.allow_multiple_allocations:
        return whole
    taken = capacity_taken(device, option.capacity.requests) or {}
    return replace(
        whole,
        share_id=str(uuid5(NAMESPACE_OID, " ".join((claim_id, way.name, *slice_.pool, device.name)))),
        consumed_capacity={name: as_quantity(amount) for name, amount in taken.items()},
    )


def _attribute_of(constraint: Constraint) -> str:
    return constraint.match_attribute or constraint.distinct_attribute


def _groups(constraint: Constraint, node_devices: NodeDevices) -> Groups:
    domain, _, name = _attribute_of(constraint).rpartition("/")
    by_value: defaultdict[Attribute, int] = defaultdict(int)
    for index, (slice_, device) in enumerate(node_devices):
        qualified, short = spellings(domain, name, slice_.spec.driver)
        if value := device.attributes.get(qualified) or device.attributes.get(short):
            by_value[value] |= 1 << index
    return Groups(tuple(by_value.values()), is_distinct=not constraint.match_attribute)


def _reach(devices: list[tuple[SliceDevices, Device]], node_name: str) -> NodeSelector | None:
    """The nodes from which all the devices can be used."""
    if any(slice_.spec.node_name or device.binds_to_node for slice_, device in devices):
        return NodeSelector((NodeSelectorTerm((), (Requirement("metadata.name", "In", (node_name,)),)),))
    selectors = filter(None, (slice_.spec.node_selector for slice_, _ in devices))
    terms = [term for selector in selectors for term in selector.node_selector_terms]
    merged = NodeSelectorTerm(
        _once(each for term in terms for each in term.match_expressions),
        _once(each for term in terms for each in term.match_fields),
    )
    return NodeSelector((merged,)) if terms else None


def _once(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    return tuple(dict.fromkeys(requirements))
