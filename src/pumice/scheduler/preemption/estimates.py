"""Finding the node that costs least without a trial on each.

Every node starts with a lower bound, found for all at once. When a bound comes first it gives way to an estimate, by
arithmetic on that node's pods and cards, which stands until the node changes. A search tries nodes in the order of
their estimates, for real, until none is lower than the best that it has found.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from heapq import heapify, heappop, heappush
from operator import itemgetter

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER
from pumice.cluster.gangs import Allocation, Gang, Placement
from pumice.framework.runtime import PodClass
from pumice.scheduler.preemption.bounds import lower_bounds
from pumice.scheduler.preemption.victims import FREE, Choice, Cost, Victims

Estimate = tuple[Cost, str, int]

CANDIDATES = 100
"""kube-scheduler, too, looks no further than this many nodes that would do, unless they all break a budget."""

_FEW_ROWS = 12  # up to here estimates cost less than bounds
_ON_CARDS = "on cards "  # before a resource's name: what cards lack of it, which is apart from what the node lacks


class CostEstimates:
    """For one class of pods, the estimated cost of making room on each node."""

    def __init__(self, pod_class: PodClass) -> None:
        self._pod_class = pod_class
        self._heap: list[Estimate] = []
        self._current: dict[int, Estimate] = {}
        self._at_minimum: dict[Gang, set[int]] = {}  # with the rows whose estimates assumed so
        self._bounded: set[int] = set()  # the rows that have only a lower bound so far
        self._provisional: set[int] = set()  # estimated within a trial, whose victims may have used up a budget
        self._over_budget: set[int] = set()  # the rows whose estimates hold only until a budget allows more
        self._budgets_version: Hashable = None
        self._expired: set[int] = set()
        self._position = self._reservation_position = NEVER

    def catch_up(self, victims: Victims, pod: Pod) -> None:
        cluster = victims.cluster
        changes = cluster.placements.log.since(self._position)
        reserved = cluster.reservations.log.since(self._reservation_position)
        if self._budgets_version != victims.budgets.version:
            self._expired |= self._over_budget
            self._over_budget, self._budgets_version = set(), victims.budgets.version
        if changes == [] and reserved == [] and not self._expired:
            return
        is_open = self._pod_class.framework.static_fit(self._pod_class)
        if changes is None or reserved is None or len(self._heap) > 4 * len(cluster.nodes):
            self._heap, self._current, self._at_minimum, self._bounded = [], {}, {}, set()
            rows: list[int] = np.flatnonzero(is_open).tolist()
        else:
            changed = {placement.row for placement, _ in changes} | self._expired
            changed.update(cluster.nodes.row_of[name] for name in reserved if name in cluster.nodes.row_of)
            for gang in self._at_minimum.keys() & {placement.gang for placement, _ in changes}:
                if gang.ready_count > gang.minimum.members or not gang.placed:
                    changed |= self._at_minimum.pop(gang)
            rows = [row for row in changed if is_open[row]]
        self._expired = set()
        if len(rows) <= _FEW_ROWS or self._tries_every_node(victims):
            for row in rows:
                self._redo(victims, pod, row)
        else:
            for row in rows if self._current else ():
                self._current.pop(row, None)
            bounds = lower_bounds(victims, self._pod_class, np.array(rows))
            fresh = {row: (cost, cluster.nodes.names[row], row) for row, cost in bounds.items()}
            self._current |= fresh
            self._bounded.update(fresh)
            if cluster.placements.has_uncommitted and victims.scope is not None and len(victims.scope) > 1:
                self._provisional.update(fresh)  # a lender's tier depends on what it has left
            self.put_back(list(fresh.values()))
            victims.progress.spend(len(fresh))
        self.ignore_changes(victims)

    def ignore_changes(self, victims: Victims) -> None:
        """For after trials that were all rolled back."""
        self._position = victims.cluster.placements.log.end
        self._reservation_position = victims.cluster.reservations.log.end

    def end_trial(self) -> None:
        self._expired |= self._provisional
        self._provisional = set()

    def renew_after_trial(self, row: int) -> None:
        self._provisional.add(row)

    def costs(self, rows: Iterable[int]) -> dict[int, Cost]:
        """The estimate, or the bound, for each of the rows that has one."""
        current = self._current
        return {row: current[row][0] for row in rows if row in current}

    def refine(self, victims: Victims, pod: Pod, rows: Iterable[int]) -> None:
        """Replaces these rows' bounds with estimates."""
        for row in self._bounded.intersection(rows):
            if row in self._current:
                self._redo(victims, pod, row)

    def lowest(self, victims: Victims, pod: Pod) -> Estimate | None:
        heap = self._heap
        while heap:
            row = heap[0][2]
            if self._current.get(row) is not heap[0]:
                heappop(heap)
            elif row in self._bounded:
                heappop(heap)
                self._redo(victims, pod, row)
                victims.progress.pause_if_spent()
            else:
                return heap[0]
        return None

    def take_lowest(self) -> Estimate:
        return heappop(self._heap)

    def put_back(self, estimates: list[Estimate]) -> None:
        if len(estimates) > len(self._heap):
            self._heap += estimates
            heapify(self._heap)
        else:
            for estimate in estimates:
                heappush(self._heap, estimate)

    def _redo(self, victims: Victims, pod: Pod, row: int) -> None:
        cluster = victims.cluster
        victims.progress.spend(1 + len(cluster.placements.on_row[row]))
        self._bounded.discard(row)
        if cluster.placements.has_uncommitted:
            self._provisional.add(row)
        if (cost := self._estimate(victims, pod, row)) is None:
            self._current.pop(row, None)
        else:
            self._current[row] = cost, cluster.nodes.names[row], row
            heappush(self._heap, self._current[row])

    def _tries_every_node(self, victims: Victims) -> bool:
        """Where an estimate could be too high, and there are few enough nodes to try them all."""
        is_inexact = self._pod_class.wide or len(self._pod_class.local) > 1 or victims.budgets.objects
        return bool(is_inexact) and victims.cluster.nodes.count <= CANDIDATES

    def _estimate(self, victims: Victims, pod: Pod, row: int) -> Cost | None:
        cluster, pod_class = victims.cluster, self._pod_class
        table = cluster.nodes
        short = {name: amount - table.resource(name).free_at[row] for name, amount in pod_class.amounts}
        for plugin, ask in pod_class.allocators:
            short |= {_ON_CARDS + name: amount for name, amount in plugin.shortfall(ask, row)}
        candidates, has_terminating = [], False
        for resident in cluster.placements.on_row[row].values():
            # Even a slow one counts as gone: too low an estimate only costs a trial, and this one holds as time passes.
            if resident.pod.deleted is not None and victims.is_terminating(resident):
                has_terminating = True
                _count(short, resident.pod, -1, resident.allocations)
            elif victims.covers(resident) and not victims.is_spared(resident):
                if resident.gang is not None and resident.gang.members > 1 and victims.is_essential(resident):
                    self._at_minimum.setdefault(resident.gang, set()).add(row)
                if not victims.is_protected(resident):
                    candidates.append(resident)
        if not candidates and not has_terminating:
            return None
        if self._tries_every_node(victims):
            return FREE
        for reservation in victims.picker.reserved_ahead(pod, row):
            _count(short, reservation.pod, 1)
        short = {name: amount for name, amount in short.items() if amount > 0}
        if not short and has_terminating:
            return FREE
        ranked = sorted([(victims.importance(each), each) for each in candidates], key=itemgetter(0))
        in_order = victims.cheapest_first(ranked, short) if short else [each for _, each in ranked]
        if violating := victims.violating(in_order, short):
            self._over_budget.add(row)
            in_order.sort(key=violating.__contains__)
        if not (taken := _enough(in_order, short) if short else in_order[:1]):
            return None
        ranks = {each: rank for rank, each in ranked}
        return victims.estimated_cost({each: ranks[each] for each in taken}, victims.violations(violating, taken, ()))


def _enough(in_order: list[Placement], short: dict[str, int]) -> list[Placement]:
    """Takes them until nothing is short, then spares whichever of them it can."""
    requests = in_order[0].pod.spec.requests if in_order and not in_order[0].allocations else None
    if requests is not None and all(each.pod.spec.requests is requests for each in in_order):  # as on most GPU nodes
        sizes = dict(requests.charge)
        count = max(-(-amount // sizes[name]) if name in sizes else len(in_order) + 1 for name, amount in short.items())
        return in_order[: int(count)] if count <= len(in_order) else []
    taken = []
    for each in in_order:
        _count(short, each.pod, -1, each.allocations)
        taken.append(each)
        if max(short.values()) <= 0:
            break
    else:
        return []
    needed = [taken.pop()]
    for each in reversed(taken):
        _count(short, each.pod, 1, each.allocations)
        if max(short.values()) > 0:
            _count(short, each.pod, -1, each.allocations)
            needed.append(each)
    return needed


def _count(short: dict[str, int], pod: Pod, sign: int, allocations: tuple[Allocation, ...] = ()) -> None:
    for name, amount in pod.spec.requests.charge:
        if name in short:
            short[name] += sign * amount
    for allocation in allocations:
        for name, amount in allocation.usage:
            if _ON_CARDS + name in short:
                short[_ON_CARDS + name] += sign * amount


class NodeSearch:
    """One unit's use of the estimates, for as many pods as it has to place. `close` must follow."""

    def __init__(self, estimates: CostEstimates, victims: Victims) -> None:
        self._estimates = estimates
        self._victims = victims
        self._taken: list[Estimate] = []
        self._found: list[tuple[Cost, str, int, int, Choice]] = []  # a heap; the third is the pod that it was tried for
        self._pods = 0

    def cheapest(self, pod: Pod) -> Choice | None:
        estimates, found = self._estimates, self._found
        estimates.catch_up(self._victims, pod)
        self._pods += 1
        best = None
        while best is None and ((estimate := estimates.lowest(self._victims, pod)) or found):
            if estimate is not None and self._is_worth_a_trial(estimate):
                self._taken.append(estimates.take_lowest())
                cost, _, row = estimate
                if (tried := self._try(pod, row)) and cost and _violations(tried.cost) > _violations(cost):
                    estimates.renew_after_trial(row)  # a budget has run out since
                continue
            _, _, tried_for, _, choice = heappop(found)
            if tried_for == self._pods:
                best = choice
            else:
                self._try(pod, choice.row)  # the victims of earlier pods may have used up what allowed these
        estimates.ignore_changes(self._victims)
        return best

    def close(self) -> None:
        self._estimates.put_back(self._taken)
        self._estimates.end_trial()

    def _is_worth_a_trial(self, estimate: Estimate) -> bool:
        found = self._found
        if len(found) >= CANDIDATES:
            return _violations(estimate[0]) < _violations(found[0][0])
        return not found or estimate[:2] < found[0][:2]

    def _try(self, pod: Pod, row: int) -> Choice | None:
        if (choice := self._victims.on_node(pod, row)) is not None:
            heappush(self._found, (choice.cost, choice.node, self._pods, id(choice), choice))
        return choice


def _violations(cost: Cost) -> int:
    return cost[0] if cost else 0
