"""Device lists: `ID,TYPE,MEMORY,CORES:` for each card of a container, and `;` between containers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pumice.api.pod import Pod
from pumice.plugins.devices.adapters.base import number
from pumice.plugins.devices.model import Cut, Share

_INSTANCE = re.compile(r"([^\[]+)\[([^\[]+)-([0-9]{1,3})\]")


class Entry(NamedTuple):
    """One card of one container."""

    segment: int
    position: int  # within its segment
    card: str
    memory: int
    cores: int


def entries(text: str) -> Iterator[Entry]:
    for segment, part in enumerate(text.split(";")):
        for position, entry in enumerate(part.split(":")):
            card, *rest = entry.split(",")
            if card and len(rest) >= 3:
                memory, cores = number(rest[1]), number(rest[2])
                if memory is not None and cores is not None:
                    yield Entry(segment, position, card.strip(), memory, cores)


def card_and_cut(device: str) -> tuple[str, Cut | None]:
    """A MIG instance is written `ID[LAYOUT-POSITION]`."""
    if instance := device.endswith("]") and _INSTANCE.fullmatch(device):
        return instance[1], Cut(instance[2], int(instance[3]))
    return device, None


def segments(shares: Iterable[Share], kind: str, containers: range) -> list[str]:
    texts = dict.fromkeys(containers, "")
    for share in shares:
        cut = f"[{share.cut.layout}-{share.cut.start}]" if share.cut is not None and share.cut.layout else ""
        texts[share.container] += f"{share.card}{cut},{kind},{share.memory},{share.cores}:"
    return list(texts.values())


def awaits_plugin(pod: Pod, phase_key: str, to_allocate_key: str) -> bool:
    annotations = pod.annotations
    return (
        pod.status.phase == "Pending"
        and annotations.get(phase_key) == "allocating"
        and next(entries(annotations.get(to_allocate_key, "")), None) is not None
    )
