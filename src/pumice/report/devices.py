"""The output of `pumice devices`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from pumice.api.wire import Json
from pumice.plugins.devices.model import UNLIMITED, Share
from pumice.plugins.devices.usage import CardUse, Stranding, Tenancy
from pumice.report.page import Page, Span
from pumice.report.streaming import json_document
from pumice.report.words import counted


def devices_json(uses: Sequence[CardUse], stranding: Stranding) -> Iterator[bytes]:
    return json_document({}, {"cards": (_card(use, stranding.reason(use)) for use in uses)})


def devices_text(page: Page, uses: Sequence[CardUse], stranding: Stranding) -> None:
    if not uses:
        page.line("No node registers shared GPUs or NPUs by a protocol that is on.", indent=0)
    for pool, group in groupby(uses, lambda use: use.pool):
        cards = [(use, stranding.reason(use)) for use in group]
        nodes = len({use.node for use, _ in cards})
        page.heading(f"{pool.adapter.title}: {counted(len(cards), pool.adapter.noun)} on {counted(nodes, 'node')}")
        page.line(_summary(cards))
        page.gap()
        headers = ["Node", "Card", ">Memory", ">Cores", f">{pool.adapter.slots[0].upper()}{pool.adapter.slots[1:]}"]
        page.table([*headers, "Tenants", "Note"], (row for use, reason in cards for row in _rows(use, reason)))


def _card(use: CardUse, stranded: str) -> Json:
    room, card = use.room, use.room.card
    amounts = ("memory", card.memory, room.memory), ("cores", card.cores, room.cores), ("slots", card.slots, room.slots)
    return {
        "node": use.node,
        "protocol": use.pool.adapter.name,
        "id": card.id,
        "model": card.model,
        **{name: {"total": total, "used": total - free} for name, total, free in amounts if 0 < total != UNLIMITED},
        "fault": card.fault or None,
        "stranded": stranded or None,
        "tenants": [
            {
                "namespace": each.pod.namespace,
                "name": each.pod.name,
                "memory": each.memory,
                "cores": each.cores,
                "partitions": _partitions(each.shares),
            }
            for each in use.tenancies
        ],
    }


def _summary(cards: Sequence[tuple[CardUse, str]]) -> str:
    sizes = [(*_size_and_free(use), reason, use.room.card.fault) for use, reason in cards]
    total = sum(size for size, *_ in sizes) or 1
    parts = {
        "in use": sum(size - free for size, free, _, _ in sizes),
        "free": sum(free for _, free, reason, fault in sizes if not reason and not fault),
        "stranded": sum(free for _, free, reason, _ in sizes if reason),
        "out of service": sum(free for _, free, _, fault in sizes if fault),
    }
    return ", ".join(f"{part / total:.0%} {name}" for name, part in parts.items() if part or name != "out of service")


def _size_and_free(use: CardUse) -> tuple[int, int]:
    """In memory or, for cards that have none counted, in cores or else in cards."""
    room, card = use.room, use.room.card
    size, free = (card.memory, room.memory) if card.memory else (card.cores, room.cores)
    return (size, max(free, 0)) if size else (1, int(not use.tenancies))


def _rows(use: CardUse, stranded: str) -> Iterator[list[Span]]:
    room, card = use.room, use.room.card
    note: Span = (f"stranded: {stranded}", "yellow") if stranded else ""
    if card.fault or min(room.memory, room.cores, room.slots) < 0:
        note = card.fault or "is over-full", "red"
    first, *others = [_tenant(each) for each in use.tenancies] or [""]
    used = _used(card.memory, room.memory), _used(card.cores, room.cores), _used(card.slots, room.slots)
    yield [use.node, card.id, *used, first, note]
    for other in others:
        yield ["", "", "", "", "", other, ""]


def _used(total: int, free: int) -> str:
    return f"{total - free}/{total}" if 0 < total != UNLIMITED else "-"


def _tenant(tenancy: Tenancy) -> str:
    parts = [str(tenancy.memory)] * bool(tenancy.memory) + [f"{tenancy.cores} cores"] * bool(tenancy.cores)
    held = ", ".join(parts + _partitions(tenancy.shares))
    return f"{tenancy.pod.key} ({held})" if held else tenancy.pod.key


def _partitions(shares: Sequence[Share]) -> list[str]:
    cuts = [f"{share.cut.layout or share.cut.profile}-{share.cut.start}" for share in shares if share.cut is not None]
    return cuts + [share.template for share in shares if share.template]
