"""Card fit for many nodes at once.

Arrays settle what one container asks of cards that are not cut. For anything more they rule out the nodes that fail
some container by itself, and `fitting` looks at the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from operator import attrgetter
from typing import TypeVar

import numpy as np

from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.plugins.devices.fitting import Lack, fits
from pumice.plugins.devices.model import ALL_CORES, Demand, Want
from pumice.plugins.devices.pool import FAULTY, Pool, Rooms
from pumice.plugins.devices.preferences import best_linked_in_one_group, in_one_group

T = TypeVar("T")

_hardware = attrgetter("memory", "cores", "slots", "model", "mode", "fault", "group")


def rejections(pool: Pool, demand: Demand, nodes: Nodes) -> dict[str, Mask]:
    noun = pool.adapter.noun
    rooms = pool.arrays(nodes.rows)
    left = pool.registered[nodes.rows].copy()
    found = {} if demand.optional else {f"node(s) had no {noun}s registered for {pool.adapter.title}": ~left}
    if demand.refusal:
        return found | {demand.refusal: left}
    cut = pool.partitioned[nodes.rows]
    lacking: dict[Lack, Mask] = {}
    for want in demand.wants:
        for lack, cards in narrowing(pool, demand, want, rooms, cut):
            short = left & (cards.sum(axis=0) < want.count)
            left ^= short
            lacking[lack] = lacking[lack] | short if lack in lacking else short
    if (unsure := left & unsettled(pool, demand, nodes)).any():
        passes = one_by_one(pool, demand, nodes, unsure, lambda row: fits(pool.adapter, demand, pool.rooms(row)))
        unsure[unsure] = np.logical_not(passes)
        lacking[Lack.OTHER] = unsure
    return found | {f"node(s) had too few {lack.value.format(noun)}": mask for lack, mask in lacking.items()}


def narrowing(pool: Pool, demand: Demand, want: Want, rooms: Rooms, cut: Mask) -> Iterator[tuple[Lack, Mask]]:
    """The cards that are left after each test. Those of a node that is `cut` pass all tests of size."""
    cards = rooms.kind > FAULTY
    yield Lack.HEALTH, cards
    if (only := demand.only) is not None:
        taken = np.array([isinstance(kind, tuple) and only.takes_kind(*kind) for kind in pool.kinds])
        yield Lack.KIND, (cards := taken[rooms.kind.astype(np.intp)])
    yield Lack.SLOT, (cards := cards & (rooms.slots >= want.slots))
    yield Lack.MEMORY, (cards := cards & ((rooms.memory >= memory_of(want, rooms)) | cut))
    yield Lack.CORES, (cards := cards & ((rooms.cores >= (want.cores or np.sign(rooms.total_cores))) | cut))
    if want.alone or want.cores == ALL_CORES:
        yield Lack.EXCLUSIVE_USE, cards & ((rooms.users == 0) | cut)


def fitting_cards(pool: Pool, demand: Demand, want: Want, rooms: Rooms, cut: Mask) -> Mask:
    *_, (_, cards) = narrowing(pool, demand, want, rooms, cut)
    return cards


def memory_of(want: Want, rooms: Rooms) -> Vector | int:
    return np.maximum(rooms.total_memory * want.percent // 100, 1) if want.percent else want.memory


def unsettled(pool: Pool, demand: Demand, nodes: Nodes) -> Mask:
    """The nodes for which the arrays alone cannot decide."""
    is_bound = demand.grouping in (in_one_group, best_linked_in_one_group)
    if len(demand.wants) > 1 or demand.detail is not None or is_bound or _names_cards(demand):
        return ~nodes.none()
    cut: Mask = pool.partitioned[nodes.rows]
    return cut | nodes.among(row for tag in demand.avoids for row in pool.tagged.get(tag, ())) if demand.avoids else cut


def one_by_one(pool: Pool, demand: Demand, nodes: Nodes, which: Mask, answer: Callable[[int], T]) -> list[T]:
    """`answer` for each of those nodes. Nodes with no tenants are mostly alike, and then only the first is asked."""
    known: dict[Hashable, T] = {}
    answers = []
    for row in nodes.row_numbers()[which].tolist():
        key: Hashable = row
        if not pool.tenants[row] and not _names_cards(demand):
            key = tuple((_hardware(card), id(card.partitions)) for card in pool.cards[row])
        if key not in known:
            known[key] = answer(row)
        answers.append(known[key])
    return answers


def _names_cards(demand: Demand) -> bool:
    return demand.only is not None and bool(demand.only.ids or demand.only.not_ids)
