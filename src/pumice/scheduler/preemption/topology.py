"""Making room for a gang that has a network topology or subgroups, in the domain where that costs least.

Domains are ranked by the cost estimates for their nodes. Only the first few get a real plan.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import chain
from typing import TypeVar

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.network import Domain
from pumice.framework.runtime import PodClass
from pumice.scheduler.placement.capacity import PodSet
from pumice.scheduler.placement.domains import Domains
from pumice.scheduler.placement.gang import fill_pod_set, orders_to_try
from pumice.scheduler.placement.open_room import OpenRoom
from pumice.scheduler.placement.subgroups import fill_parts
from pumice.scheduler.preemption.estimates import CostEstimates
from pumice.scheduler.preemption.plan import Caches, Plan, Planner
from pumice.scheduler.preemption.progress import Step
from pumice.scheduler.preemption.victims import FREE, Cost, Victims

T = TypeVar("T")

_UNKNOWN: Cost = (math.inf,)
_WORST_OF = 3  # the first parts of a cost are budgets broken and the worst among the victims; the next two are sums
_BEFORE_TIER = 5  # a domain's tier counts for more than how new the victims are


class TopologyPreemption:
    """The search for the cheapest domain, and the plan within it."""

    def __init__(self, victims: Victims, caches: Caches, gang: Gang) -> None:
        self._victims = victims
        self._picker, self._cluster = victims.picker, victims.cluster
        self._shared_estimates = caches.estimates
        self._caches = caches._replace(estimates=partial(_estimates_for, caches))
        self._gang = gang
        self._domains = Domains(victims.picker, gang)

    def plan(self) -> Plan | None:
        pod_set = PodSet.of(self._victims.unit)
        trials = self._picker.domain_choice.eviction_trials
        top, step = self._domains.tree.top, self._victims.first_step
        return self._cheapest(pod_set, top, partial(self._plan_in, pod_set), trials, step)

    def _cheapest(
        self,
        pod_set: PodSet,
        outer: Domain,
        attempt: Callable[[Domain], tuple[T, list[Placement]] | None],
        trials: int,
        step: Step,
    ) -> T | None:
        """`attempt` gives a result with its victims, and leaves nothing changed.

        A whole gang goes on past its `trials` while its best plan breaks a budget: estimates count those node by node.
        Subgroups do not, since that would cost too much.
        """
        is_whole_gang = step is self._victims.first_step
        reserved = self._domains.reserved(pod_set, outer)
        if reserved and (found := attempt(reserved)) and not (found[1] and self._victims.rule.evicts):
            return found[0]
        best: tuple[Cost, Domain] | None = None
        results: dict[Domain, T] = {}
        for tried, (estimate, domain) in enumerate(self._by_estimate(pod_set, outer), 1):
            if best is not None and best[0][:_WORST_OF] < estimate[:_WORST_OF] < _UNKNOWN:
                break  # here and in all the rest, some victim would matter more than any of the best's
            if best is not None and tried > trials and estimate[:1] >= best[0][:1]:
                break
            if not (trial := step.then("cost in", domain)).is_decided:
                if (found := attempt(domain)) is not None:
                    results[domain], gone = found
                    if not gone:
                        return found[0]
                trial.decide(found and self._cost(found[1], domain))
                self._victims.progress.pause_if_spent()
            if trial.decision is not None and (best is None or trial.decision < best[0]):
                best = trial.decision, domain
            if best is not None and tried >= trials and not (is_whole_gang and best[0][0]):
                break
        if best is None:
            return None
        if best[1] in results:
            return results[best[1]]
        return found[0] if (found := attempt(best[1])) else None  # it was tried before a pause

    def _cost(self, gone: list[Placement], domain: Domain) -> Cost:
        violations = len(self._victims.budgets.violating(gone)) if self._victims.rule.evicts else 0
        cost = self._victims.cost_in_all({each: self._victims.importance(each) for each in gone}, violations)
        return *cost[:_BEFORE_TIER], domain.tier, *cost[_BEFORE_TIER:]

    def _plan_in(self, pod_set: PodSet, domain: Domain) -> tuple[Plan, list[Placement]] | None:
        by_size = ((order, bool(retry)) for retry, order in enumerate(orders_to_try(self._cluster, pod_set.pods)))
        for order, loose_first in chain(by_size, ((order, False) for order in self._domains.hardest_first(pod_set))):
            with self._cluster.trial() as trial:
                planner = Planner(self._victims, self._caches, trial, self._victims.first_step.then(domain))
                place = self._part_placer(planner, domain, pod_set)
                starts = fill_parts(self._gang, pod_set._replace(pods=order), place, loose_first=loose_first)
                if starts and (plan := planner.finish()):
                    return plan, plan.victims
        return None

    def _part_placer(self, planner: Planner, domain: Domain, pod_set: PodSet) -> Callable[[PodSet], bool]:
        """It gives up once the subgroups that have failed leave too few pods."""
        spare = len(pod_set.pods) - pod_set.least

        def place(part: PodSet) -> bool:
            nonlocal spare
            if spare >= 0 and self._place_part(planner, domain, pod_set.least, part):
                return True
            if part.least > 1:  # a single pod may be tried again
                spare -= len(part.pods)
            return False

        return place

    def _place_part(self, planner: Planner, outer: Domain, in_all: int, part: PodSet) -> bool:
        """A planner cannot be rolled back in part, so a subgroup is first tried with another."""
        assert self._gang.layout is not None
        if not self._gang.layout.policies:
            return self._fill(planner, part, outer)

        def dry_run(domain: Domain) -> tuple[Domain, list[Placement]] | None:
            with self._cluster.trial() as trial:
                other = Planner(self._victims, self._caches, trial, planner.step)
                return (domain, other.evicted) if self._fill(other, part, domain) else None

        trials = max(1, self._picker.domain_choice.eviction_trials * part.least // max(1, in_all))
        if not (step := planner.step.then("domain of", part.pods[0].uid, part.least)).is_decided:
            step.decide(self._cheapest(part, outer, dry_run, trials, step))
        return step.decision is not None and self._fill(planner, part, step.decision)

    def _fill(self, planner: Planner, pod_set: PodSet, domain: Domain) -> bool:
        def place(pod: Pod, pod_class: PodClass) -> Placement | None:
            return planner.place(pod, self._domains.room.confine(pod_class, domain))

        try:
            return fill_pod_set(self._picker, self._gang, pod_set, pod_set.pods, place)
        finally:
            planner.close()

    def _by_estimate(self, pod_set: PodSet, outer: Domain) -> Iterator[tuple[Cost, Domain]]:
        """The domains that could hold the pods with victims gone: the cheapest first, and of equals the lowest."""
        if pod_set.topology is None:
            yield FREE, outer
            return
        room, victims = OpenRoom(self._picker, pod_set.pods), self._victims
        classes = room.by_class
        at_most = {each: room.slots_without(victims.scope, each) for each in classes}
        main = max(classes, key=lambda pod_class: len(classes[pod_class]))
        slots, pod = self._domains.room.slots(main).copy(), classes[main][0]
        large_enough: list[tuple[Domain, int]] = []  # each with how many pods it has no room for yet
        for tier in self._domains.allowed(pod_set, outer):
            most = np.add.reduce([np.minimum(tier.sum(at_most[each]), len(classes[each])) for each in classes])
            missing = (min(pod_set.least, len(classes[main])) - tier.sum(slots)).astype(int).tolist()
            large_enough += [(tier.domains[at], missing[at]) for at in np.flatnonzero(most >= pod_set.least).tolist()]
        if len(large_enough) <= 1:
            yield from ((FREE, domain) for domain, _ in large_enough)
            return
        victims.seek_room_for(min(missing for _, missing in large_enough))
        estimates, more = self._shared_estimates(main), np.maximum(at_most[main] - slots, 0).tolist()

        def entry(index: int) -> tuple[Cost, int, int] | None:
            domain, missing = large_enough[index]
            cost = _estimate(missing, estimates.costs(domain.rows.tolist()), more)
            if cost is None and len(classes) > 1:
                cost = _UNKNOWN  # pods of the other classes may make up the number
            return None if cost is None else (cost, domain.tier, index)

        estimates.catch_up(victims, pod)
        heap = list(filter(None, map(entry, range(len(large_enough)))))
        heapify(heap)
        victims.progress.spend(len(large_enough))
        while heap:  # a domain is ranked by its nodes' bounds until it comes first
            cost, _, index = first = heappop(heap)
            domain = large_enough[index][0]
            estimates.refine(victims, pod, domain.row_set)
            estimates.end_trial()
            if (refined := entry(index)) == first:
                yield cost, domain
            elif refined:
                heappush(heap, refined)


def _estimates_for(shared: Caches, pod_class: PodClass) -> CostEstimates:
    return shared.estimates(pod_class) if pod_class.within is None else CostEstimates(pod_class)


def _estimate(missing: int, costs: dict[int, Cost], more: list[int]) -> Cost | None:
    """The cost of room for so many more pods on nodes of these costs. None if they could not take so many."""
    total, violations = FREE, 0
    for row in sorted(costs, key=costs.__getitem__) if missing > 0 else ():
        count = min(missing, more[row])
        if count and (cost := costs[row]):
            worst = [*map(max, total[:_WORST_OF], cost)] if total else cost[:_WORST_OF]
            violations += cost[0]
            sums = zip(total[_WORST_OF:] or (0, 0), cost[_WORST_OF:], strict=False)
            total = (violations, *worst[1:], *(before + count * each for before, each in sums))
        if not (missing := missing - count):
            break
    return total if missing <= 0 else None
