"""A lower bound on the cost of making room on each of many nodes, in numpy.

Victims go by tier and then by priority, so the first level at which a node's pods would free enough bounds the worst
of them. The largest pod up to that level bounds their number. Gangs, protections and reservations only add to the cost.
"""

from __future__ import annotations

import math

import numpy as np

from pumice.cluster.columns import Vector
from pumice.cluster.residents import Residents, VictimScope
from pumice.framework.runtime import PodClass
from pumice.scheduler.preemption.least_loss import LeastLossVictims
from pumice.scheduler.preemption.victims import FREE, PRIORITY_OFFSET, Cost, Victims

_TERMINATING_ONLY: VictimScope = frozenset()


def lower_bounds(victims: Victims, pod_class: PodClass, rows: Vector) -> dict[int, Cost]:
    """For those of the rows on which the pod could fit with victims gone."""
    cluster, scope = victims.cluster, victims.scope
    residents, amounts = cluster.shared(Residents), dict(pod_class.amounts)
    for name, amount in amounts.items():
        rows = rows[residents.room(scope, name)[rows] >= amount]
    if scope is None or any(cluster.nodes.resource(name).is_wide for name in amounts):
        return dict.fromkeys(rows.tolist(), FREE)
    short = {name: amount - residents.room(_TERMINATING_ONLY, name) for name, amount in amounts.items()}
    is_short = np.zeros(len(cluster.nodes), bool)
    for lack in short.values():
        is_short[rows] |= lack[rows] > 0
    bounds = dict.fromkeys(rows[~is_short[rows]].tolist(), FREE)
    if len(bounds) < len(rows):
        bounds |= _with_victims(victims, scope, short, is_short)
    return bounds


def _with_victims(victims: Victims, scope: VictimScope, short: dict[str, Vector], is_short: Vector) -> dict[int, Cost]:
    residents = victims.cluster.shared(Residents)
    cohorts = [each for each in residents.cohorts(scope) if (each.queue, each.resources) not in victims.spared]
    slots = residents.slots_of(cohorts)
    for name, lack in short.items():
        is_short &= np.bincount(residents.rows[slots], residents.requests(name)[slots], len(lack)) >= lack
    if not len(slots := slots[is_short[residents.rows[slots]]]):
        return {}
    present = set(residents.codes[slots].tolist())
    cohorts = [each for each in cohorts if each.code in present]
    ranks = [(victims.rule.victim_tier(victims.unit, next(iter(each.members))), each.priority) for each in cohorts]
    levels = sorted(set(ranks))
    level_of_code, codes = np.zeros(residents.code_count, np.intp), [cohort.code for cohort in cohorts]
    level_of_code[codes] = list(map({rank: level for level, rank in enumerate(levels)}.__getitem__, ranks))

    # The candidates, node by node, and on each node level by level.
    slots = slots[np.argsort(residents.rows[slots] * len(levels) + level_of_code[residents.codes[slots]])]
    row, level = residents.rows[slots], level_of_code[residents.codes[slots]]
    rows, starts, sizes = np.unique(row, return_index=True, return_counts=True)
    requests = {name: residents.requests(name)[slots] for name, lack in short.items() if (lack[rows] > 0).any()}

    suffices = np.ones(len(slots), bool)
    for name, request in requests.items():
        total = np.cumsum(request.astype(np.int64))
        suffices &= total - np.repeat(total[starts] - request[starts].astype(np.int64), sizes) >= short[name][row]
    worst = np.minimum.reduceat(np.where(suffices, level, len(levels) - 1), starts)
    is_taken = level <= np.repeat(worst, sizes)

    if isinstance(victims, LeastLossVictims):
        taken = [each for slot in slots[is_taken].tolist() if (each := residents.placements[slot])]
        losses, at = np.array(victims.least_losses(taken)), np.repeat(np.arange(len(rows)), sizes)[is_taken]
        covers = [_least_loss(at, losses, request[is_taken], short[name][rows]) for name, request in requests.items()]
        by_row = zip(*(each.tolist() for each in (rows, worst, np.maximum.reduce(covers))), strict=True)
        return {node: (0, (0, levels[at][0]), levels[at][1], loss) for node, at, loss in by_row}

    count = np.ones(len(rows))
    for name, request in requests.items():
        largest = np.maximum.reduceat(request * is_taken, starts)
        count = np.maximum(count, np.ceil(short[name][rows] / np.maximum(largest, 1)))
    priority = np.array([priority for _, priority in levels])[level]
    lowest = np.minimum.reduceat(priority, starts)

    ages, is_worst = np.full(len(slots), math.inf), level == np.repeat(worst, sizes)
    ages[is_worst] = [
        victims.age(each.pod) for slot in slots[is_worst].tolist() if (each := residents.placements[slot])
    ]
    newest = np.minimum.reduceat(ages, starts)

    bounds: dict[int, Cost] = {}
    columns = rows, worst, count.astype(np.intp), lowest, newest
    for node, at, pods, least, age in zip(*(column.tolist() for column in columns), strict=True):
        tier, highest = levels[at]
        bounds[node] = 0, (0, tier), highest, highest + (pods - 1) * least + pods * PRIORITY_OFFSET, pods, age
    return bounds


def _least_loss(node: Vector, loss: Vector, request: Vector, short: Vector) -> Vector:
    """For each node, what freeing so much would lose if part of a pod could go, or its cheapest pod if that is more.

    `node` says where each pod is.
    """
    cheapest = np.minimum.reduceat(loss, np.searchsorted(node, np.arange(len(short))))
    order = np.lexsort((loss / np.maximum(request, 1e-9), node))
    node, loss, request = node[order], loss[order], request[order]
    before = np.cumsum(request) - request
    before -= before[np.searchsorted(node, node)]
    part = np.clip((short[node] - before) / np.maximum(request, 1), 0, 1) * (request > 0)
    least: Vector = np.maximum(np.bincount(node, loss * part, len(short)), cheapest)
    return least
