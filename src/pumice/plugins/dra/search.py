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


class Unmeetable(Exception):
    """No node will do, whatever its devices."""


class _Way(NamedTuple):
    """An option of a request, with its class looked up."""

    name: str
    option: Option
    selectors: tuple[Selector, ...]
    constraints: tuple[int, ...]


class Situation(NamedTuple):
    """All that an answer depends on, but for which of the shared devices are taken. Many nodes have the same."""

    puzzle: DeviceAllocator | str
    own_taken: int
    commons: SharedSlices
    is_invalid: bool

    def solve(self) -> Answer | str:
        """The answer as things are now, or the reason why there is none."""
        puzzle = self.puzzle
        answer = puzzle if isinstance(puzzle, str) else puzzle.solve(self.own_taken | self.commons.taken)
        return _POOL_IS_INVALID if self.is_invalid and answer == NO_DEVICES else answer


class Search:
    """Shared by all pods with equal demands, until a DeviceClass changes. Raises `Unmeetable`."""

    def __init__(self, demands: tuple[Demand, ...], store: Store, inventory: Inventory) -> None:
        self._inventory = inventory
        self._claims = len(demands)
        self._attributes: list[str] = []  # of every claim's constraints
        self._requests: list[tuple[int, list[_Way]]] = []  # each with the position of its claim
        self._on_row: dict[int, tuple[NodeDevices, DeviceAllocator | str]] = {}
        self._posed: WeakKeyDictionary[NodeDevices, DeviceAllocator | str] = WeakKeyDictionary()
        self._puzzles: WeakValueDictionary[tuple[tuple[Slot, ...], tuple[Groups, ...]], DeviceAllocator] = (
            WeakValueDictionary()
        )
        self._remote = -1, False
        for claim, (requests, constraints) in enumerate(demands):
            numbered = list(enumerate(constraints, len(self._attributes)))
            self._attributes += [constraint.match_attribute for constraint in constraints]
            self._requests += [(claim, list(_ways(request, numbered, store))) for request in requests]
        if not all(self._attributes) or not all(ways for _, ways in self._requests):
            raise Unmeetable("a claim has a request or a constraint of an unsupported type")
        for requests, _ in demands:
            least = sum(min(option.count or 1 for option in request.options().values()) for request in requests)
            if least > MOST_DEVICES:
                raise Unmeetable(f"number of requested devices {least} exceeds the claim limit of {MOST_DEVICES}")

    def may_take_remote(self) -> bool:
        """Whether it could get devices that several nodes reach, so that a pod on one bears on the others."""
        inventory = self._inventory
        if self._remote[0] != inventory.remote_changes:
            ways = [way for _, ways in self._requests for way in ways]
            found = any(any(shelf.select(way.selectors)) for shelf in inventory.remote.values() for way in ways)
            self._remote = inventory.remote_changes, found
        return self._remote[1]

    def situation(self, row: int) -> Situation:
        stock = self._inventory.stock(row)
        known = self._on_row.get(row)
        if known is None or known[0] is not stock:
            known = self._on_row[row] = (
                stock,
                self._posed.get(stock) or self._posed.setdefault(stock, self._pose(stock)),
            )
        puzzle = known[1]
        own_taken = 0 if isinstance(puzzle, str) else stock.own_taken() & puzzle.matters
        return Situation(puzzle, own_taken, stock.commons, stock.invalid)

    def allocate(self, row: int, node_name: str) -> list[AllocationResult] | None:
        """What each claim would get."""
        if isinstance(answer := self.situation(row).solve(), str):
            return None
        stock = self._inventory.stock(row)
        given: list[list[tuple[SliceDevices, Result]]] = [[] for _ in range(self._claims)]
        for slot, position, chosen in answer:
            claim, ways = self._requests[slot]
            way = ways[position]
            for shelf, device in stock.among(chosen):
                given[claim].append((shelf, Result(way.name, *shelf.pool, device.name, way.option.admin_access)))
        return [
            AllocationResult(
                Results(tuple(result for _, result in each)), _reach([shelf for shelf, _ in each], node_name)
            )
            for each in given
        ]

    def _pose(self, stock: NodeDevices) -> DeviceAllocator | str:
        slots = []
        for claim, ways in self._requests:
            choices = tuple(_choice(way, stock) for way in ways)
            for way, choice in zip(ways, choices, strict=True):
                if choice.count is None and choice.erring:
                    return choice.error
                if choice.count is None and (stock.incomplete or stock.invalid):
                    state = "invalid" if stock.invalid else "being updated"
                    return f"request {way.name}: asks for all devices, but a resource pool is currently {state}"
            slots.append(Slot(claim, choices))
        key = tuple(slots), tuple(_groups(attribute, stock) for attribute in self._attributes)
        return self._puzzles.get(key) or self._puzzles.setdefault(key, DeviceAllocator(*key))


def _ways(request: Request, constraints: list[tuple[int, Constraint]], store: Store) -> Iterator[_Way]:
    for name, option in request.options().items():
        device_class = store.get(DEVICE_CLASS, option.device_class_name)
        if device_class is None:
            raise Unmeetable(f"request {name}: device class {printable(option.device_class_name)} does not exist")
        listed = device_class.body.spec.selectors + option.selectors
        try:
            selectors = tuple(compile_selector(each.cel.expression) for each in listed)
        except SelectorError as error:
            raise Unmeetable(f"request {name}: {error}") from None
        bearing = tuple(index for index, each in constraints if applies(each.requests, name))
        yield _Way(name, option, selectors, bearing)


def applies(requests: tuple[str, ...], name: str) -> bool:
    """Whether a constraint or a configuration that lists `requests` is for the option of this name."""
    return not requests or name in requests or name.partition("/")[0] in requests


def _choice(way: _Way, stock: NodeDevices) -> Choice:
    selected, erring, error = stock.select(way.selectors)
    count = None if way.option.allocation_mode == "All" else way.option.count or 1
    error = error and f"request {way.name}: CEL runtime error: {error}"
    return Choice(selected, count, way.option.admin_access, way.constraints, erring, error)


def _groups(attribute: str, stock: NodeDevices) -> Groups:
    domain, _, name = attribute.rpartition("/")
    by_value: defaultdict[Attribute, int] = defaultdict(int)
    for index, (shelf, device) in enumerate(stock):
        qualified, short = spellings(domain, name, shelf.spec.driver)
        if value := device.attributes.get(qualified) or device.attributes.get(short):
            by_value[value] |= 1 << index
    return tuple(by_value.values())


def _reach(shelves: list[SliceDevices], node_name: str) -> NodeSelector | None:
    """The nodes from which all the shelves can be used."""
    if any(shelf.spec.node_name for shelf in shelves):
        return NodeSelector((NodeSelectorTerm((), (Requirement("metadata.name", "In", (node_name,)),)),))
    selectors = filter(None, (shelf.spec.node_selector for shelf in shelves))
    terms = [term for selector in selectors for term in selector.node_selector_terms]
    merged = NodeSelectorTerm(
        _once(each for term in terms for each in term.match_expressions),
        _once(each for term in terms for each in term.match_fields),
    )
    return NodeSelector((merged,)) if terms else None


def _once(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    return tuple(dict.fromkeys(requirements))
