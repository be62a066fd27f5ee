"""What a device takes besides itself: its pool's counters, or a part of its own capacity. Amounts are thousandths."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from pumice.api.claims import Capacity, Device, SliceSpec
from pumice.api.quantity import Quantity, millis, spell

Consumption = tuple[tuple[int, int], ...]
"""Positions in a list of what is left, each with the amount that is taken from it."""


class Remaining(NamedTuple):
    """What is left of the counters and the shared capacities that one node can reach."""

    amounts: tuple[int, ...] = ()
    in_use: int = 0  # the devices that have a share taken, and so have consumed their counters already


def capacity_taken(device: Device, requests: Mapping[str, Quantity]) -> dict[str, int] | None:
    """How much of each capacity a request would get. None if the device could not serve it even when idle."""
    if not requests.keys() <= device.capacity.keys():
        return None
    taken = {}
    for name, capacity in device.capacity.items():
        amount = _granted(requests.get(name), capacity)
        if amount is None or amount > millis(capacity.value):
            return None
        taken[name] = amount
    return taken


def _granted(requested: Quantity | None, capacity: Capacity) -> int | None:
    """The request, rounded up to an amount that the capacity's policy allows."""
    policy = capacity.request_policy
    if requested is None:
        return millis(capacity.value if policy is None or policy.default is None else policy.default)
    amount = millis(requested)
    if policy is not None and (valid := policy.valid_range) is not None:
        amount = max(amount, least := millis(valid.min))
        if step := millis(valid.step):
            amount += (least - amount) % step
        return amount if valid.max is None or amount <= millis(valid.max) else None
    if policy is not None and policy.valid_values:
        return min((each for each in map(millis, policy.valid_values) if each >= amount), default=None)
    return amount


def as_quantity(amount: int) -> str:
    """The API server gives plain digits a decimal suffix, so a binary one is used only where it is shorter."""
    if amount % 1000:
        return f"{amount}m"
    plain, binary = str(amount // 1000), spell("memory", amount // 1000)
    return binary if len(binary) <= len(plain.rstrip("0")) else plain


class PoolCounters:
    """The shared counters of one pool, and what its devices in use have left of them."""

    def __init__(self, slices: Iterable[tuple[str, SliceSpec]], in_use: Container[str]) -> None:
        """`slices` has each slice's name with each of its parts."""
        parts = sorted(slices, key=lambda part: part[0])
        self.generation = max(spec.pool.generation for _, spec in parts)
        parts = [(name, spec) for name, spec in parts if spec.pool.generation == self.generation]
        self.is_complete = len({name for name, _ in parts}) == parts[0][1].pool.resource_slice_count
        self.spans_nodes = len({spec.node_name for _, spec in parts if spec.devices}) > 1
        self.unknown_field = next((spec.unknown_field for _, spec in parts if spec.unknown_field), "")
        self.is_invalid = False  # a device consumes a counter that is not defined exactly once
        self.totals: list[int] = []
        self.of_device: dict[str, Consumption] = {}
        sets: dict[str, dict[str, dict[str, int]]] = {}  # each counter's position, by its set and its slice
        for name, spec in dict(parts).items():
            for counter_set in spec.shared_counters:
                positions = {key: position for position, key in enumerate(counter_set.counters, len(self.totals))}
                sets.setdefault(counter_set.name, {})[name] = positions
                self.totals += [millis(counter.value) for counter in counter_set.counters.values()]
        self.left = list(self.totals)
        for name, spec in parts:
            for device in spec.devices:
                self.of_device[device.name] = self._consumption(device, name, sets)
                if device.name in in_use:
                    self.count(device.name, 1)

    def count(self, device: str, sign: int) -> None:
        for position, amount in self.of_device.get(device, ()):
            self.left[position] -= sign * amount

    def is_overdrawn(self, device: str) -> bool:
        return any(self.left[position] < 0 for position, amount in self.of_device.get(device, ()) if amount)

    def fraction(self, device: str) -> float:
        """The largest part of a counter that it takes, leaving aside those that are all or nothing, if it can."""
        taken = self.of_device.get(device, ())
        parts = [amount / self.totals[position] for position, amount in taken if self.totals[position] > 1000]
        return max(parts, default=1.0)

    def _consumption(self, device: Device, home: str, sets: dict[str, dict[str, dict[str, int]]]) -> Consumption:
        """Up to Kubernetes 1.34 a set is in its device's slice, and since then in any one slice of the pool."""
        taken: dict[int, int] = {}
        for consumed in device.consumes_counters:
            defined = sets.get(consumed.counter_set, {})
            positions = next(iter(defined.values())) if len(defined) == 1 else defined.get(home, {})
            for key, counter in consumed.counters.items():
                if key in positions:
                    taken[positions[key]] = taken.get(positions[key], 0) + millis(counter.value)
                else:
                    self.is_invalid = True
        return tuple(taken.items())
