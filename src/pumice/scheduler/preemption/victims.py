"""Which pods on one node would have to go, and what that would cost. Both follow kube-scheduler."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import filterfalse
from typing import Any, NamedTuple

from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang, Placement, task_priority
from pumice.cluster.placements import Trial
from pumice.cluster.queues import Queue
from pumice.cluster.residents import Residents
from pumice.framework.runtime import PodClass
from pumice.framework.sharing import PreemptionRule, Protection
from pumice.framework.unit import PendingUnit
from pumice.plugins.extenders import ResultsByPod
from pumice.plugins.pods.spread import subtracting
from pumice.plugins.preemption.budgets import Budgets
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.evicted_with import evicted_with, is_essential
from pumice.scheduler.preemption.progress import Progress
from pumice.scheduler.preemption.terminating import due, is_nearly_gone, is_slow

Cost = tuple[Any, ...]
"""Lower is better: budgets broken, slowness and tier, the highest priority, their sum, how many, how new."""

Rank = tuple[Any, ...]
"""Lower goes first: slowness and tier, the job's priority, what goes with the pod, its priority in its job, its age."""

FREE: Cost = ()
_TRIAL_WORK = 4  # a pod costs so many times as much in a trial as in an estimate
PRIORITY_OFFSET = 2**31  # so that one more victim never lowers the sum


class Choice(NamedTuple):
    """A node for a pod, and the victims that it takes."""

    cost: Cost
    node: str
    row: int
    victims: tuple[Placement, ...]  # on that node; the rest of a gang that they would break goes too


class Victims:
    """The pods that one unit may evict under one rule.

    With `takes_slow` they include those that are slow to go and the rule's last resort, and a slow pod that is already
    terminating is a victim that needs no eviction.
    With `as_kube_scheduler` time does not count, and terminating pods are like any other.
    """

    def __init__(
        self,
        picker: NodePicker,
        unit: PendingUnit,
        rule: PreemptionRule,
        protections: Sequence[Protection],
        *,
        takes_slow: bool = False,
        as_kube_scheduler: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self.picker = picker
        self.cluster = cluster = picker.cluster
        self.unit = unit
        self.rule = rule
        self.covers: Callable[[Placement], bool] = rule.covers(unit)
        self.scope = None if as_kube_scheduler else rule.scope(unit)
        self.progress = progress or Progress(cluster)
        self.first_step = self.progress.first_step.then(rule, takes_slow)
        self.budgets = cluster.shared(Budgets)
        self._protections = [each for each in protections if rule.evicts and not each.is_idle()]
        self._pods = cluster.store.of(POD)
        self._takes_slow = takes_slow
        self._as_kube_scheduler = as_kube_scheduler
        self._minds_time = rule.evicts and not as_kube_scheduler
        self.results = cluster.shared(ResultsByPod)
        self.pods_left = self.most_pods_left = 1

    def seek_room_for(self, pods: int) -> None:
        """Says how many of the unit's pods have yet to find room."""
        self.pods_left, self.most_pods_left = max(1, pods), max(pods, self.most_pods_left)

    @property
    def cache_key(self) -> Hashable:
        """What costs depend on, besides the unit's rights and the pods on the nodes."""
        return None

    def afresh(self) -> Victims:
        """For another search, which repeats nothing that this one has decided and does not pause."""
        other = type(self)(self.picker, self.unit, self.rule, self._protections, takes_slow=self._takes_slow)
        other.progress.passed_over_slow = self.progress.passed_over_slow
        return other

    @cached_property
    def for_quota(self) -> Sequence[Placement] | None:
        """Those that the rule chooses itself. Ask before a trial has changed anything."""
        return self.rule.victims_for_quota(self.unit, self._may_go)

    @cached_property
    def spared(self) -> frozenset[tuple[Queue, tuple[str, ...]]]:
        """Queues in scope, each with the resources of its pods that the rule leaves alone. Ask before a trial."""
        cohorts = self.cluster.shared(Residents).cohorts(self.scope) if self.scope else ()
        samples = {(each.queue, each.resources): next(iter(each.members)) for each in cohorts}
        rule, unit = self.rule, self.unit
        return frozenset([key for key, each in samples.items() if rule.for_victim(each).spares_its_like(unit, each)])

    def is_spared(self, victim: Placement) -> bool:
        return bool(self.spared and victim.job and (victim.job.queue, tuple(dict(victim.charged))) in self.spared)

    def _may_go(self, victim: Placement) -> bool:
        if self.is_slow(victim) and not self._takes_slow:
            self.progress.passed_over_slow.add(self.rule)
            return False
        return not self.is_protected(victim)

    def is_terminating(self, placement: Placement) -> bool:
        return placement.pod.deleted is not None and not self._as_kube_scheduler

    def is_free(self, placement: Placement) -> bool:
        """Whether its room counts as free already."""
        if not self.is_terminating(placement):
            return False
        return is_nearly_gone(self.cluster, placement.pod) if self.rule.evicts else self.covers(placement)

    def is_slow(self, placement: Placement) -> bool:
        return self._minds_time and is_slow(self.cluster, placement.pod)

    def is_candidate(self, placement: Placement) -> bool:
        return self.is_slow(placement) if self.is_terminating(placement) else self.covers(placement)

    def is_protected(self, victim: Placement) -> bool:
        if victim in self.cluster.placements.inside and victim.job and victim.job.queue is not self.unit.job.queue:
            return True
        for protection in self._protections:
            if protection.protects(victim, self.cluster.now):
                return True
        gang = victim.gang
        return bool(
            gang and self.rule.for_victim(victim).spares_gangs and gang.members > 1 and self.is_essential(victim)
        )

    def is_essential(self, victim: Placement) -> bool:
        """Whether its gang would be below its minimum without it."""
        return self.rule.evicts and victim.gang is not self.unit.gang and is_essential(self.cluster, victim)

    def evicted_with(self, victim: Placement) -> list[Placement]:
        """The unit's own gang never falls whole, since the unit's pods make up for its victims."""
        if (gang := victim.gang) is None or not self.rule.evicts:
            return []
        return evicted_with(self.cluster, victim, gang_survives=gang is self.unit.gang)

    def eviction_group(self, victim: Placement) -> list[Placement] | None:
        """A pod with all that would be evicted with it, if they may go as things stand."""
        group = [victim]
        if not self.is_terminating(victim):
            if self.is_protected(victim):
                return None
            group += self.evicted_with(victim)
            if len(group) > 1 and any(each.protects_together(group, self.cluster.now) for each in self._protections):
                return None
            if not self.rule.for_victim(victim).allows(self.unit, group):
                return None
        if not self._takes_slow and (any(map(self.is_slow, group)) or self._is_last_resort(victim)):
            self.progress.passed_over_slow.add(self.rule)
            return None
        return group

    def _is_last_resort(self, victim: Placement) -> bool:
        return not self.is_terminating(victim) and self.rule.for_victim(victim).is_last_resort(self.unit, victim)

    def importance(self, victim: Placement) -> Rank:
        """Of equals, the pod that started last has done the least."""
        if not self.rule.evicts:
            return (0, 0), 0, 1, 0, 0
        pod, gang = victim.pod, victim.gang
        if self.is_terminating(victim):
            return self.tier(victim), 0, 1, 0, 0
        has_peers = gang is not None and gang.members > 1
        return (
            self.tier(victim),
            pod.priority if victim.job is None else victim.job.priority,
            gang.placed if gang is not None and has_peers and self.is_essential(victim) else 1,
            task_priority(pod) if has_peers else pod.priority,
            self.age(pod),
        )

    def tier(self, victim: Placement) -> tuple[float, float]:
        wait = due(self.cluster, victim.pod) - self.cluster.now if self.is_slow(victim) else 0
        return wait, -math.inf if self.is_terminating(victim) else self.rule.victim_tier(self.unit, victim)

    def age(self, pod: Pod) -> float:
        """Lower for a pod that started later."""
        started = self._pods.get(pod.key, pod).status.started
        return -math.inf if started is None else -started

    def in_order(self, candidates: Iterable[Placement]) -> list[Placement]:
        """The least important first, and of equals the highest numbered."""
        by_name = sorted(candidates, key=lambda each: (len(each.pod.key), each.pod.key), reverse=True)
        return sorted(by_name, key=self.importance)

    def within_budgets_first(self, candidates: Iterable[Placement]) -> Iterator[Placement]:
        """Puts last those that would break a budget, as things stand when their turn comes."""
        breaking, whole_gangs = [], set[Gang | None]()

        def breaks_one(victim: Placement) -> bool:
            if victim.gang in whole_gangs and self.is_essential(victim):
                return True
            self.progress.spend(len(group := [victim, *self.evicted_with(victim)]))
            if (breaks := bool(self._violating(group))) and self.is_essential(victim):
                whole_gangs.add(victim.gang)
            return breaks

        for each in candidates:
            if self.budgets.objects and each.pod.uid in self.cluster.placements.by_uid and breaks_one(each):
                breaking.append(each)
            else:
                yield each
        yield from breaking

    def cheapest_first(self, ranked: list[tuple[Rank, Placement]], short: Mapping[str, float]) -> list[Placement]:
        """The order in which to take the candidates on a node that is short of so much. They come by rank."""
        return [each for _, each in ranked]

    def violating(self, in_order: list[Placement], short: Mapping[str, float]) -> set[Placement]:
        """Those of a node's candidates that would break a budget. What a budget allows goes to the most important."""
        return self._violating(reversed(in_order))

    def violations(self, violating: set[Placement], taken: Sequence[Placement], falling: Sequence[Placement]) -> int:
        """How many of a node's victims, and of the pods that fall with them, break a budget. All are still placed."""
        return len(violating.intersection(taken)) + len(self._violating([*taken, *falling]).intersection(falling))

    def _violating(self, in_order: Iterable[Placement]) -> set[Placement]:
        return self.budgets.violating(filterfalse(self.is_terminating, in_order)) if self.rule.evicts else set()

    def cost(self, ranks: Mapping[Placement, Rank], violations: int = 0) -> Cost:
        """Of the victims for one pod, with all that would fall with them."""
        return _cost(ranks.values(), violations)

    def cost_in_all(self, ranks: Mapping[Placement, Rank], violations: int = 0) -> Cost:
        """Of all the victims of a plan."""
        return _cost(ranks.values(), violations)

    def estimated_cost(self, ranks: Mapping[Placement, Rank], violations: int) -> Cost:
        """Of the victims for one pod. The third part of a rank says how many would fall with each."""
        if all(rank[2] == 1 for rank in ranks.values()):
            return _cost(ranks.values(), violations)
        falling = {each.gang if rank[2] > 1 else each: rank for each, rank in ranks.items()}
        return _cost([rank for rank in falling.values() for _ in range(rank[2])], violations)

    def weight(self, eviction_group: Sequence[Placement]) -> tuple[Any, ...]:
        """The highest is the first to be spared."""
        return *self.importance(eviction_group[0])[:2], len(eviction_group)

    def on_node(self, pod: Pod, row: int) -> Choice | None:
        """The victims that would let a pod onto a node, with every filter run again as they go."""
        picker, cluster, framework = self.picker, self.cluster, self.picker.framework(pod)
        if picker.blocking(pod, row):
            return None
        name = cluster.nodes.names[row]
        residents = list(cluster.placements.on_row[row].values())
        self.progress.spend(_TRIAL_WORK * (1 + len(residents)))
        with cluster.trial() as trial:
            for leaving in filter(self.is_free, residents):
                trial.remove(leaving)
            picker.assume(trial, picker.reserved_ahead(pod, row), row)
            pod_class = framework.pod_class(pod)
            if self._as_kube_scheduler:
                pod_class = subtracting(pod_class, tuple(each for each in residents if each.pod.deleted is not None))
            fits = framework.repeated_fit(pod_class, row)
            if fits():
                return Choice(FREE, name, row, ())
            if self.results and (result := self.results.get(pod.uid)) and result.victims is not None:
                return self._as_extenders_say(trial, fits, row, *result.victims.get(name, (frozenset(), 0)))
            candidates = list(filter(self.is_candidate, residents))
            candidates.sort(key=lambda each: (len(each.pod.name), each.pod.name), reverse=True)
            ranks = {each: self.importance(each) for each in candidates}
            candidates.sort(key=ranks.__getitem__)
            free = {name: cluster.nodes.resource(name).free_at[row] for name, _ in pod_class.amounts}
            short = {name: amount - free[name] for name, amount in pod_class.amounts if amount > free[name]}
            candidates = self.cheapest_first([(ranks[each], each) for each in candidates], short)
            violating = self.violating(candidates, short)
            candidates.sort(key=violating.__contains__)

            taken = set()
            for victim in self._useful_first(candidates, pod, pod_class, row):
                if self.eviction_group(victim) is not None:
                    trial.remove(victim)
                    taken.add(victim)
                    # With pods counted across nodes, one more going can undo a fit, so all go, as in kube-scheduler.
                    if not pod_class.wide and fits():
                        break
            if not taken or not fits():
                return None
            wanted = dict(pod_class.amounts)
            for spared in filter(taken.__contains__, reversed(candidates)):
                if len(taken) > 1 and self._leaves_room(spared, wanted):
                    trial.place(spared)
                    if fits():
                        taken.remove(spared)
                    else:
                        trial.remove(spared)
            victims = tuple(filter(taken.__contains__, candidates))
            going = {each: ranks[each] for each in victims}
            falling = self.falling_with(trial, victims)
            going |= {each: self.importance(each) for each in falling}
            _, *rest = self.cost(going)
        return Choice((self.violations(violating, victims, falling), *rest), name, row, victims)

    def _leaves_room(self, removed: Placement, wanted: dict[str, int]) -> bool:
        """Whether so much would still be free were it put back. Where not, that saves a trial."""
        column = self.cluster.nodes.resource
        return all(
            column(name).free_at[removed.row] - amount >= wanted[name]
            for name, amount in removed.pod.spec.requests.charge
            if name in wanted
        )

    def _as_extenders_say(
        self, trial: Trial, fits: Callable[[], bool], row: int, uids: frozenset[str], violations: int
    ) -> Choice | None:
        """They choose among the pods that could be taken anyway, and their choice must make room."""
        victims = tuple(each for uid, each in self.cluster.placements.on_row[row].items() if uid in uids)
        ranks = {each: self.importance(each) for each in victims}
        for victim in victims:
            if not self.is_candidate(victim) or self.eviction_group(victim) is None:
                return None
            trial.remove(victim)
        if not victims or not fits():
            return None
        ranks |= {each: self.importance(each) for each in self.falling_with(trial, victims)}
        return Choice(self.cost(ranks, violations), self.cluster.nodes.names[row], row, victims)

    def falling_with(self, trial: Trial, gone: Sequence[Placement]) -> list[Placement]:
        """The other pods that must follow these, which the trial has removed."""
        members, falling = [each for each in gone if each.gang is not None], dict[Placement, None]()
        for member in members:
            trial.place(member)
        for member in members:
            falling |= dict.fromkeys(self.evicted_with(member))
            trial.remove(member)
        return [each for each in falling if each.pod.uid in self.cluster.placements.by_uid]

    def _useful_first(self, candidates: list[Placement], pod: Pod, pod_class: PodClass, row: int) -> list[Placement]:
        """A gang's surplus or a queue's excess must not be spent on pods that free nothing that is lacking."""
        if pod_class.wide or len(pod_class.local) > 1:
            return candidates
        table = self.cluster.nodes
        lacking = {name for name, amount in pod.spec.requests.charge if table.resource(name).free_at[row] < amount}
        return sorted(candidates, key=lambda each: lacking.isdisjoint(dict(each.pod.spec.requests.charge)))


def _cost(ranks: Collection[Rank], violations: int) -> Cost:
    tiers, priorities, _, _, ages = zip(*ranks, strict=True)
    highest, oldest = max(zip(priorities, ages, strict=True))
    return violations, max(tiers), highest, sum(priorities) + PRIORITY_OFFSET * len(ranks), len(ranks), oldest
