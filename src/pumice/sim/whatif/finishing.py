"""Which running pods a job is best off waiting for, in order: those whose ending makes room at the least harm."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush, nsmallest

import numpy as np

from pumice.api.node_flavor import on_flavor
from pumice.api.quantity import Amounts
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.queues import JOBS, Queue
from pumice.sim.whatif.harm import ORDINARY, Harm
from pumice.sim.whatif.limits import Limit
from pumice.sim.whatif.room import best_domain
from pumice.sim.whatif.waiting_job import Shape, WaitingJob

_SPARE_NODES = 64
_FURTHER = 8  # so many times as many nodes are looked at, if the nearest have pods that should stay
_MOST_PODS = 1000


def in_its_way(waiting: WaitingJob, limits: Sequence[Limit], others: int) -> tuple[list[str], int]:
    """The pods, and how many of the first would do if nothing else waited."""
    limits = [each for each in limits if each.excess > 0]
    harm = Harm(waiting)
    rows = [_nearest_rows(waiting, harm, shape, min(others, _MOST_PODS)) for shape in waiting.shapes]
    chosen: dict[str, Placement] = {}
    clearings = [
        _clearings(waiting, harm, shape, own, limits, chosen) for shape, own in zip(waiting.shapes, rows, strict=True)
    ]
    for shape, own, clearing in zip(waiting.shapes, rows, clearings, strict=True):
        lack = shape.count - int(np.sum(shape.room[shape.open_but_for()], dtype=np.int64))
        lack = max(lack, waiting.lack if shape is waiting.shapes[0] else 0)
        while lack > 0 and own and (step := next(clearing, None)):
            lack -= step
    holders = [_holders(waiting, limit) for limit in limits]
    for limit, held in zip(limits, holders, strict=True):
        _relieve(waiting, harm, limit, held, chosen, limit.excess)
    guess = len(chosen)
    # Others may be ahead of it, and what is in its way may be no resource at all, but a port or a pod that it shuns.
    for limit, held in zip(limits, holders, strict=True):
        _relieve(waiting, harm, limit, held, chosen, limit.held)
    for clearing in clearings:
        while len(chosen) < _MOST_PODS and next(clearing, None):
            pass
    for row in (row for own in rows for row in own if len(chosen) < _MOST_PODS):
        chosen |= {each.pod.key: each for each in _finishable(waiting, row)}
    return list(chosen)[: max(guess, _MOST_PODS)], guess


def _nearest_rows(waiting: WaitingJob, harm: Harm, shape: Shape, others: int) -> list[int]:
    table = waiting.cluster.nodes
    is_open = shape.open_but_for() & (shape.per_node > 0)
    shortfall = np.zeros(len(table))
    for name, size in shape.amounts.items():
        after_those_that_fit = table.resource(name).free.astype(float) - shape.room * float(size)
        shortfall += np.maximum(size - after_those_that_fit, 0) / max(size, 1)
    worth = (
        np.minimum(shape.per_node, waiting.size) * 1e3 + np.minimum(shape.room, waiting.size) * 10 - shortfall
    ) * is_open
    rows = np.flatnonzero(is_open & best_domain(waiting, worth)).tolist()
    busy = [row for row in rows if waiting.cluster.placements.on_row.get(row)]
    lacks: list[float] = shortfall.tolist()
    # Room that is made where its own queue has pods gives quota back as well.
    own = set(_rows_of_queue(waiting))
    count = 2 * waiting.size + others + _SPARE_NODES
    nearest, ordinary = [], 0
    for row in nsmallest(_FURTHER * count, busy, key=lambda row: (lacks[row], table.names[row])):
        nearest.append(row)
        ordinary += all(harm.level(each) == ORDINARY for each in _finishable(waiting, row) if harm.size(each))
        if ordinary == count:
            break
    return list(dict.fromkeys([*nearest, *[row for row in busy if row in own][:count]]))


def _rows_of_queue(waiting: WaitingJob) -> Iterator[int]:
    queue = waiting.job.queue
    for gang in waiting.cluster.gangs.values() if queue.is_bounded else ():
        if gang.job is not None and gang.job.queue is queue:
            yield from (each.row for each in gang.placements.values())


def _clearings(
    waiting: WaitingJob,
    harm: Harm,
    shape: Shape,
    rows: list[int],
    limits: Sequence[Limit],
    chosen: dict[str, Placement],
) -> Iterator[int]:
    """Adds to `chosen` the pods whose going makes room for one more at the least harm, again and again."""
    table, amounts = waiting.cluster.nodes, shape.amounts
    slots = {row: int(shape.room[row]) + 1 for row in rows}  # how many pods each node would hold after its next offer
    broken: set[Gang] = set()  # to end more of their pods costs nothing more

    def offer(row: int) -> tuple[tuple[int, ...], str, int, int, int, list[Placement]] | None:
        free = {name: int(table.resource(name).free[row]) for name in amounts}
        short = Counter({name: size * slots[row] - free[name] for name, size in amounts.items()})
        residents = _finishable(waiting, row)
        for each in (each for each in residents if each.pod.key in chosen):
            short.subtract(dict(each.pod.spec.requests.charge))
        short, going = +short, []
        alike: dict[tuple[Amounts, int, int, int], list[Placement]] = {}
        for each in residents:
            if each.pod.key not in chosen and _eases(charge := each.pod.spec.requests.charge, short):
                kind = charge, harm.level(each), harm.lost([each], broken), _frees(waiting, each, limits)
                alike.setdefault(kind, []).append(each)
        while short := +short:
            left = ((kind, eases) for kind, pods in alike.items() if pods and (eases := _eases(kind[0], short)))
            best = min(left, key=lambda each: (each[0][1], each[0][2] / each[1], -each[1], -each[0][3]), default=None)
            if best is None:
                return None
            going.append(alike[best[0]].pop(0))
            short.subtract(dict(best[0][0]))
        frees = sum(_frees(waiting, each, limits) for each in going)
        cost = max(map(harm.level, going), default=ORDINARY), harm.lost(going, broken), len(going), -frees
        return cost, table.names[row], next(serials), row, slots[row], going

    serials = itertools.count()
    offers = list(filter(None, map(offer, rows)))
    heapify(offers)
    while offers:
        *_, row, offered, going = heappop(offers)
        if offered != slots[row]:
            continue
        chosen |= {each.pod.key: each for each in going}
        yield 1
        slots[row] += 1
        gangs = set(filter(None, map(harm.broken_by, going))) - broken
        broken |= gangs
        for cheaper in sorted({row} | {each.row for gang in gangs for each in gang.placements.values()} & slots.keys()):
            if slots[cheaper] <= waiting.size + _MOST_PODS and (following := offer(cheaper)):
                heappush(offers, following)


def _eases(charge: Amounts, short: Counter[str]) -> float:
    return sum(min(size / short[name], 1) for name, size in charge if name in short)


def _frees(waiting: WaitingJob, placement: Placement, limits: Sequence[Limit]) -> int:
    return sum(_share(waiting, placement, limit) > 0 for limit in limits)


def _share(waiting: WaitingJob, placement: Placement, limit: Limit) -> int:
    """How much of a limit a pod takes up."""
    if limit.account is None:
        if placement.pod.namespace != waiting.obj.namespace:
            return 0
    elif placement.job is None or limit.account not in placement.job.all_accounts():
        return 0
    if limit.flavor:
        return dict(placement.by_flavor).get(on_flavor(limit.resource, limit.flavor), 0)
    return 1 if limit.term in (JOBS, "count/pods") else dict(placement.amounts).get(limit.resource, 0)


def _holders(waiting: WaitingJob, limit: Limit) -> list[tuple[int, Placement]]:
    """The pods that count towards a limit, each with how much."""
    placed: Iterable[Placement] = waiting.cluster.placements.by_uid.values() if limit.held else ()
    if isinstance(limit.account, Queue):
        placed = [each for each in placed if each.job and limit.account in each.job.queue.path]
    return [(size, each) for each in placed if (size := _share(waiting, each, limit)) and _can_finish(waiting, each)]


def _relieve(
    waiting: WaitingJob,
    harm: Harm,
    limit: Limit,
    holders: list[tuple[int, Placement]],
    chosen: dict[str, Placement],
    excess: int,
) -> None:
    """Adds the least harmful of the holders to `chosen`, until those come to so much."""
    excess -= sum(_share(waiting, each, limit) for each in chosen.values())
    if limit.term == JOBS:  # an application gives up its place only with its last pod
        assert limit.account is not None
        sizes = {uid: (count, uid) for uid, count in limit.account.jobs.items()}
        going = set(nsmallest(excess, sizes, key=sizes.__getitem__))
        chosen |= {each.pod.key: each for _, each in holders if each.job and each.job.obj.uid in going}
        return
    ranked = [
        (harm.level(each), harm.lost([each]) / max(harm.size(each), 1), -size, each.pod.key, each)
        for size, each in holders
        if each.pod.key not in chosen
    ]
    for _, equals in itertools.groupby(nsmallest(_MOST_PODS, ranked), key=lambda each: each[:2]):
        too_large = None  # the smallest that is
        for *_, negative_size, key, each in equals:
            if -negative_size > excess:
                too_large = each
            else:
                chosen[key], excess = each, excess + negative_size
        if excess > 0 and too_large is not None:
            chosen[too_large.pod.key], excess = too_large, 0


def _finishable(waiting: WaitingJob, row: int) -> list[Placement]:
    return [each for each in waiting.cluster.placements.on_row[row].values() if _can_finish(waiting, each)]


def _can_finish(waiting: WaitingJob, placement: Placement) -> bool:
    """A pod that belongs to its node never finishes, one that is leaving will anyway, and its own are no obstacle."""
    pod = placement.pod
    is_of_node = any(owner.kind in ("DaemonSet", "Node") for owner in pod.owners)
    return not is_of_node and pod.deleted is None and (placement.gang is None or placement.gang is not waiting.own_gang)
