"""Making room for a gang that has a network topology or subgroups, in the domain where that costs least.

Domains are ranked by the cost estimates for their nodes. Only the first few get a real plan.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.network import Domain
from pumice.framework.runtime import PodClass
from pumice.scheduler.placement.capacity import PodSet, copies_if_empty
from pumice.scheduler.placement.domains import Domains
from pumice.scheduler.placement.gang import fill_pod_set, orders_to_try
from pumice.scheduler.placement.subgroups import fill_parts
from pumice.scheduler.preemption.estimates import CostEstimates
from pumice.scheduler.preemption.plan import Plan, Planner
from pumice.scheduler.preemption.victims import FREE, Cost, Victims

T = TypeVar("T")

_WORST_OF = 3  # the first parts of a cost are the worst among the victims, and the next two are sums


class TopologyPreemption:
    """The search for the cheapest domain, and the plan within it."""

    def __init__(self, victims: Victims, estimates_for: Callable[[PodClass], CostEstimates], gang: Gang) -> None:
        self._victims = victims
        self._picker, self._cluster = victims.picker, victims.cluster
        self._shared_estimates = estimates_for
        self._gang = gang
        self._domains = Domains(victims.picker, gang)

    def plan(self) -> Plan | None:
        pod_set = PodSet.of(self._victims.unit)
        trials = self._picker.domain_choice.eviction_trials
        return self._cheapest(pod_set, self._domains.tree.top, partial(self._plan_in, pod_set), trials)

    def _cheapest(
        self, pod_set: PodSet, outer: Domain, attempt: Callable[[Domain], tuple[T, list[Placement]] | None], trials: int
    ) -> T | None:
        """`attempt` gives a result with its victims, and leaves nothing changed."""
        reserved = self._domains.reserved(pod_set, outer)
        if reserved and (found := attempt(reserved)) and not (found[1] and self._victims.rule.evicts):
            return found[0]
        best: tuple[Cost, T] | None = None
        for tried, domain in enumerate(self._by_estimate(pod_set, outer), 1):
            if (found := attempt(domain)) is not None:
                result, gone = found
                if not gone:
                    return result
                violations = len(self._victims.budgets.violating(gone)) if self._victims.rule.evicts else 0
                *cost, newness = self._victims.cost([*map(self._victims.importance, gone)], violations)
                if best is None or (*cost, domain.tier, newness) < best[0]:
                    best = (*cost, domain.tier, newness), result
            if best is not None and tried >= trials:
                break
        return None if best is None else best[1]

    def _plan_in(self, pod_set: PodSet, domain: Domain) -> tuple[Plan, list[Placement]] | None:
        by_size = ((order, bool(retry)) for retry, order in enumerate(orders_to_try(self._cluster, pod_set.pods)))
        for order, loose_first in chain(by_size, ((order, False) for order in self._domains.hardest_first(pod_set))):
            with self._cluster.trial() as trial:
                planner = Planner(self._victims, self._estimates_for, trial)
                place = partial(self._place_part, planner, domain, pod_set.least)
                starts = fill_parts(self._gang, pod_set._replace(pods=order), place, loose_first=loose_first)
                if starts and (plan := planner.finish()):
                    return plan, plan.victims
        return None

    def _place_part(self, planner: Planner, outer: Domain, in_all: int, part: PodSet) -> bool:
        """A planner cannot be rolled back in part, so a subgroup is first tried with another."""
        assert self._gang.layout is not None
        if not self._gang.layout.policies:
            return self._fill(planner, part, outer)

        def dry_run(domain: Domain) -> tuple[Domain, list[Placement]] | None:
            with self._cluster.trial() as trial:
                other = Planner(self._victims, self._estimates_for, trial)
                return (domain, other.evicted) if self._fill(other, part, domain) else None

        trials = max(1, self._picker.domain_choice.eviction_trials * part.least // max(1, in_all))
        domain = self._cheapest(part, outer, dry_run, trials)
        return domain is not None and self._fill(planner, part, domain)

    def _fill(self, planner: Planner, pod_set: PodSet, domain: Domain) -> bool:
        def place(pod: Pod, pod_class: PodClass) -> Placement | None:
            return planner.place(pod, self._domains.room.confine(pod_class, domain))

        try:
            return fill_pod_set(self._picker, self._gang, pod_set, pod_set.pods, place)
        finally:
            planner.close()

    def _estimates_for(self, pod_class: PodClass) -> CostEstimates:
        return self._shared_estimates(pod_class) if pod_class.within is None else CostEstimates(pod_class)

    def _by_estimate(self, pod_set: PodSet, outer: Domain) -> Iterator[Domain]:
        """The domains that could hold the pods with victims gone: the cheapest first, and of equals the lowest."""
        if pod_set.topology is None:
            yield outer
            return
        classes: dict[PodClass, list[Pod]] = {}
        for pod in pod_set.pods:
            classes.setdefault(self._picker.pod_class(pod), []).append(pod)
        room_by_class = {pod_class: self._room_by_node(pod_class, pods[0]) for pod_class, pods in classes.items()}
        main = max(classes, key=lambda pod_class: len(classes[pod_class]))
        costs, slots, more = room_by_class[main]
        ranked: list[tuple[Cost, int, int, Domain]] = []
        for tier in self._domains.allowed(pod_set, outer):
            most = [
                np.minimum(tier.sum(now + extra), len(classes[of])) for of, (_, now, extra) in room_by_class.items()
            ]
            missing = min(pod_set.least, len(classes[main])) - tier.sum(slots)
            for index in np.flatnonzero(np.add.reduce(most) >= pod_set.least).tolist():
                domain = tier.domains[index]
                ranked.append((_estimate(domain, int(missing[index]), costs, more), domain.tier, len(ranked), domain))
        yield from (each[-1] for each in sorted(ranked))

    def _room_by_node(self, pod_class: PodClass, pod: Pod) -> tuple[dict[int, Cost], Vector, Vector]:
        """For each node: what room for one more pod would cost, how many it takes now, and the most that could add."""
        estimates, table = self._shared_estimates(pod_class), self._cluster.nodes
        estimates.catch_up(self._victims, pod)
        costs, slots = estimates.costs(), self._domains.room.slots(pod_class).copy()
        rows, more = np.fromiter(costs, np.intp, len(costs)), np.zeros(len(table), np.int32)
        if_empty = copies_if_empty(dict(pod_class.amounts), table, rows)
        more[rows] = np.maximum(if_empty - slots[rows], 0)
        return costs, slots, more


def _estimate(domain: Domain, missing: int, costs: dict[int, Cost], more: Vector) -> Cost:
    total = FREE
    rows = domain.rows[more[domain.rows] > 0].tolist() if missing > 0 else []
    for row in sorted(rows, key=costs.__getitem__):
        count = min(missing, int(more[row]))
        if cost := costs[row]:
            worst = [*map(max, total[:_WORST_OF], cost)] if total else cost[:_WORST_OF]
            sums = zip(total[_WORST_OF:] or (0, 0), cost[_WORST_OF:], strict=False)
            total = (*worst, *(before + count * each for before, each in sums))
        if not (missing := missing - count):
            break
    return total
