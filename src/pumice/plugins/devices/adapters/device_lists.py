"""Device lists: `ID,TYPE,MEMORY,CORES:` for each card of a container, and `;` between containers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pumice.api.pod import Pod
from pumice.plugins.devices.adapters.base import number
from pumice.plugins.devices.model import Share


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
