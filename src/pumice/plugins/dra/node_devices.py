"""The devices that one node can reach, numbered across its slices. A set of devices has a bit for each."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from weakref import WeakValueDictionary

from pumice.api.cel import Selector
from pumice.api.claims import Device, Toleration
from pumice.plugins.dra.consumption import Consumption, PoolCounters, Remaining
from pumice.plugins.dra.slices import Selection, SharedSlices, SliceDevices, SliceOffsets, taken_in, unknown_field

PoolId = tuple[str, str]
"""A driver's name and a pool's."""

_LISTED_TWICE = "a resource pool of the node lists a device twice"
_NO_SUCH_COUNTER = "a device of the node consumes a counter that its resource pool does not define exactly once"


class NodeDevices:
    """The devices that one node can reach, in the order in which they are tried."""

    __slots__ = (
        "__weakref__",
        "_capacity_offset",
        "_lefts",
        "_own",
        "_size",
        "counters",
        "incomplete",
        "invalid",
        "shareable",
        "shared",
        "slices",
        "withheld",
    )

    def __init__(
        self,
        reachable: Iterable[SliceDevices],
        counters: Mapping[PoolId, PoolCounters],
        all_shared: WeakValueDictionary[SliceOffsets, SharedSlices],
    ) -> None:
        self.slices: list[tuple[SliceDevices, int]] = []
        self.incomplete = False  # some pool is
        self.invalid = ""  # why some pool is
        self.shareable = 0  # the devices that allow multiple allocations
        self.counters: dict[int, Consumption] = {}  # by a device's bit
        self.withheld: dict[int, str] = {}  # by bit: why a device is given to nobody
        self._size = 0
        self._lefts: list[list[int]] = []  # end to end, these are `Remaining.amounts`
        self._capacity_offset: dict[SliceDevices, int] = {}
        for pool, slices in groupby(sorted(reachable, key=attrgetter("pool", "name", "part")), attrgetter("pool")):
            self._add_pool(list(slices), counters.get(pool))
        self._own = tuple([each for each in self.slices if each[0].spec.node_name])
        shared = tuple([each for each in self.slices if not each[0].spec.node_name])
        self.shared = all_shared.get(shared) or all_shared.setdefault(shared, SharedSlices(shared))

    def __iter__(self) -> Iterator[tuple[SliceDevices, Device]]:
        return ((slice_, device) for slice_, _ in self.slices for device in slice_.devices)

    def among(self, devices: int) -> Iterator[tuple[int, SliceDevices, Device]]:
        """Each of a set, with its bit."""
        while devices:
            bit = devices & -devices
            position = bit.bit_length() - 1
            slice_, offset = self.slices[bisect_right(self.slices, position, key=itemgetter(1)) - 1]
            yield bit, slice_, slice_.devices[position - offset]
            devices ^= bit

    def taken(self) -> int:
        return taken_in(self._own) | self.shared.taken

    def own_taken(self) -> int:
        return taken_in(self._own)

    def remaining(self) -> Remaining:
        in_use = sum(slice_.in_use << offset for slice_, offset in self.slices)
        return Remaining(tuple(chain.from_iterable(self._lefts)), in_use)

    def consumption(self, slice_: SliceDevices, device: Device, amounts: Mapping[str, int]) -> Consumption:
        """Of a share of a device."""
        offset, positions = self._capacity_offset[slice_], slice_.capacity_at[device.name]
        return tuple([(offset + positions[name], amount) for name, amount in amounts.items()])

    def repelling(self, tolerations: Sequence[Toleration]) -> int:
        return sum(slice_.repelling(tolerations) << offset for slice_, offset in self.slices if slice_.tainted)

    def select(self, selectors: tuple[Selector, ...]) -> Selection:
        selected, erring, error = 0, 0, ""
        for slice_, offset in self.slices:
            own = slice_.select(selectors)
            selected, erring, error = selected | own[0] << offset, erring | own[1] << offset, error or own[2]
        return selected, erring, error

    def _add_pool(self, slices: list[SliceDevices], counters: PoolCounters | None) -> None:
        newest = max(slice_.spec.pool.generation for slice_ in slices)
        slices = [slice_ for slice_ in slices if slice_.spec.pool.generation == newest]
        if counters is None:
            self.incomplete |= len({slice_.name for slice_ in slices}) != slices[0].spec.pool.resource_slice_count
        elif not counters.is_complete or counters.generation != newest:
            self.incomplete = True  # a device in use may be in a slice that is missing, so what is left is not known
            return
        names = slices[0].bit_of if len(slices) == 1 else set().union(*(slice_.bit_of for slice_ in slices))
        if len(names) < sum(len(slice_.devices) for slice_ in slices):
            self.invalid = _LISTED_TWICE
        elif counters is not None and counters.is_invalid:
            self.invalid = _NO_SUCH_COUNTER
        else:
            first = 0 if counters is None else self._follow(counters.left)
            for slice_ in slices:
                if counters is not None:
                    self._add_counters(slice_, counters, first)
                self._add_slice(slice_)

    def _add_counters(self, slice_: SliceDevices, counters: PoolCounters, first: int) -> None:
        for name, bit in slice_.bit_of.items():
            if consumed := counters.of_device[name]:
                self.counters[bit << self._size] = tuple([(first + at, amount) for at, amount in consumed])
                if counters.unknown_field:
                    self.withheld[bit << self._size] = unknown_field("a ResourceSlice", counters.unknown_field)

    def _add_slice(self, slice_: SliceDevices) -> None:
        offset = self._size
        self.slices.append((slice_, offset))
        self._size += len(slice_.devices)
        if slice_.withheld:
            self.withheld |= {bit << offset: reason for bit, reason in slice_.withheld.items()}
        if slice_.capacity_at:
            self._capacity_offset[slice_] = self._follow(slice_.left)
            self.shareable |= sum(map(slice_.bit_of.__getitem__, slice_.capacity_at)) << offset

    def _follow(self, left: list[int]) -> int:
        """Returns the position of the list's first amount among them all."""
        first = sum(map(len, self._lefts))
        self._lefts.append(left)
        return first
