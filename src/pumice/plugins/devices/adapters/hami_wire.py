"""What HAMi's plugins have in common, for NVIDIA and for Ascend."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import field

from pumice.api.errors import FieldError
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.wire import Wire, read
from pumice.plugins.devices.adapters.base import Adapter, Lock, totals
from pumice.plugins.devices.adapters.config import Size
from pumice.plugins.devices.adapters.device_lists import Entry, awaits_plugin, segments
from pumice.plugins.devices.model import Cut, Share

T = TypeVar("T")

NODE_KEY = "hami.io/vgpu-node"
_PHASE = "hami.io/bind-phase"
_TIMES = ("hami.io/vgpu-time", "hami.io/bind-time")


class Placement(Wire, frozen=True):
    """Where on a card a MIG instance lies."""

    start: Size = 0
    size: Size = 1


class Profile(Wire, frozen=True):
    """A size of MIG instance that a card offers."""

    name: str = ""
    memory: Size = field(default=0, name="memoryMB")
    core: Size = 0
    placements: tuple[Placement, ...] = ()


class CustomInfo(Wire, frozen=True):
    """The vendor's part of a card's registration."""

    network: int = field(default=0, name="NetworkID")


class Registered(Wire, frozen=True):
    """A card in a node's registration. A field that is zero or false is left out."""

    id: str = ""
    count: Size = 0
    devmem: Size = 0
    devcore: Size = 0
    type: str = ""
    numa: int = 0
    mode: str = ""
    health: bool = False
    mig_profiles: tuple[Profile, ...] = ()
    custominfo: CustomInfo = CustomInfo()
    index: Size = 0


def json_items(text: str, schema: type[T]) -> Iterator[T]:
    """The items of a JSON list that can be read."""
    try:
        items = msgspec.json.decode(text.encode(errors="replace"), type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return
    for item in items:
        with suppress(FieldError, msgspec.DecodeError, RecursionError):
            yield read(item, schema)


class HamiAdapter(Adapter):
    """The base of the adapters that use HAMi's annotations and node lock."""

    stamp_keys = _TIMES
    memory: str  # this and `cores` are the names of resources
    cores: str
    _factor: int  # MiB in a unit of that memory

    def __init__(self, prefix: str, kind: str, more_keys: set[str]) -> None:
        self.allocated_key = f"hami.io/{prefix}-devices-allocated"
        self._to_allocate = f"hami.io/{prefix}-devices-to-allocate"
        self._kind = kind
        self.written_keys = frozenset({self.allocated_key, self._to_allocate, NODE_KEY, _PHASE, *_TIMES, *more_keys})

    def annotations(self, pod: Pod, shares: Sequence[Share], node: str, stamp: int) -> dict[str, str]:
        text = "".join(f"{each};" for each in segments(shares, self._kind, range(len(pod.spec.containers))))
        lists = {self.allocated_key: text, self._to_allocate: text}
        return lists | {NODE_KEY: node, _PHASE: "allocating"} | dict.fromkeys(_TIMES, str(stamp))

    def usage(self, shares: Sequence[Share]) -> Amounts:
        memory, cores = totals(shares)
        return (self.memory, -(-memory // self._factor)), (self.cores, cores)

    def is_unserved(self, pod: Pod) -> bool:
        return awaits_plugin(pod, _PHASE, self._to_allocate)

    def lock_for(self, pod: Pod) -> Lock:
        # With no pod named in a lock the plugin may pick one that it has already served.
        return Lock("hami.io/mutex.lock", names_pod=True)

    def _share(self, pod: Pod, entry: Entry, cut: Cut | None = None) -> Share:
        containers = pod.spec.containers
        # A list that lacks segments, as older schedulers wrote, does not say which entries are an init container's.
        is_aligned = pod.annotations[self.allocated_key].count(";") == len(containers) > entry.segment
        return Share(
            pool=self.name,
            card=entry.card,
            container=entry.segment,
            memory=entry.memory,
            cores=entry.cores,
            brief=is_aligned and cut is None and not containers[entry.segment].lasting,
            cut=cut,
        )
