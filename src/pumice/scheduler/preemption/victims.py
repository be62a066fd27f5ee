"""Which pods on one node would have to go, and what that would cost. Both are as kube-scheduler reckons them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang, Placement, task_priority
from pumice.cluster.placements import Trial
from pumice.framework.runtime import PodClass
from pumice.framework.sharing import PreemptionRule, Protection
from pumice.framework.unit import PendingUnit
from pumice.plugins.extenders import ResultsByPod
from pumice.plugins.pods.topology_counts import TopologyCounts
from pumice.plugins.preemption.budgets import Budgets
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.evicted_with import evicted_with, is_essential, rest_of_subgroup

Cost = tuple[Any, ...]
"""Lower is better: budgets broken, reluctance, the highest priority, the sum of priorities, how many, how new."""

FREE: Cost = ()
_PRIORITY_OFFSET = 2**31  # so that one more victim never lowers the sum


class Choice(NamedTuple):
    cost: Cost
    node: str
    row: int
    victims: tuple[Placement, ...]  # on that node; the rest of a gang that they would break goes too


class Victims:
    """The pods that one unit may take on one ground."""

    def __init__(
        self,
        picker: NodePicker,
        unit: PendingUnit,
        rule: PreemptionRule,
        protections: Sequence[Protection],
        now: float,
        *,
        leaving_are_free: bool = True,
    ) -> None:
        self.picker = picker
        self.cluster = cluster = picker.cluster
        self.unit = unit
        self.rule = rule
        self.covers: Callable[[Placement], bool] = rule.covers(unit)
        self.budgets = cluster.shared(Budgets)
        self._protections = [each for each in protections if rule.evicts and not each.is_idle()]
        self._gangs_fall_whole = picker.cluster.places_gangs_whole and rule.evicts
        self._now = now
        self._pods = cluster.store.of(POD)
        self._leaving_are_free = leaving_are_free
        self.results = cluster.shared(ResultsByPod)

    def is_free(self, placement: Placement) -> bool:
        return self._leaving_are_free and placement.pod.deleted is not None

    def is_protected(self, victim: Placement) -> bool:
        for protection in self._protections:
            if protection.protects(victim, self._now):
                return True
        return self.rule.spares_gangs and self.is_essential(victim) and victim.gang.members > 1  # type: ignore[union-attr]

    def is_essential(self, victim: Placement) -> bool:
        """Whether its gang would be below its minimum without it."""
        return self.rule.evicts and victim.gang is not self.unit.gang and is_essential(self.cluster, victim)

    def eviction_group(self, victim: Placement) -> list[Placement] | None:
        """A pod with all that would be evicted with it, if they may go as things stand."""
        if self.is_protected(victim):
            return None
        group = [victim]
        if self.rule.evicts and (gang := victim.gang) is not None:
            if gang is not self.unit.gang:
                group += evicted_with(self.cluster, victim)
            elif self._gangs_fall_whole and gang.layout and gang.layout.would_break([victim.pod]):
                group += rest_of_subgroup(victim)
        if len(group) > 1 and any(each.protects_together(group, self._now) for each in self._protections):
            return None
        return group if self.rule.allows(self.unit, group) else None

    def importance(self, victim: Placement) -> tuple[Any, ...]:
        """Lower goes first. Of equals, the pod that started last has done the least."""
        if not self.rule.evicts:
            return 0, 0, 1, 0, 0
        pod, gang = victim.pod, victim.gang
        started = self._pods.get(pod.key, pod).status.started
        has_fellows = gang is not None and gang.members > 1
        return (
            self.rule.victim_tier(self.unit, victim),
            pod.priority if victim.job is None else victim.job.priority,
            gang.placed if gang is not None and has_fellows and self.is_essential(victim) else 1,
            task_priority(pod) if has_fellows else pod.priority,
            -math.inf if started is None else -started,
        )

    def cost(self, ranks: Sequence[tuple[Any, ...]], violations: int = 0) -> Cost:
        """The cost of victims of these importances."""
        reluctances, priorities, _, _, ages = zip(*ranks, strict=True)
        highest, oldest = max(zip(priorities, ages, strict=True))
        return (
            violations,
            max(reluctances),
            highest,
            sum(priorities) + _PRIORITY_OFFSET * len(ranks),
            len(ranks),
            oldest,
        )

    def on_node(self, pod: Pod, row: int) -> Choice | None:
        """The victims that would let a pod onto a node, every filter being judged again as they go."""
        if self._leaving_are_free:
            return self._on_node(pod, row)
        census = self.cluster.shared(TopologyCounts)
        census.miscounted = [
            each for each in self.cluster.placements.on_row[row].values() if each.pod.deleted is not None
        ]
        try:
            return self._on_node(pod, row)
        finally:
            census.miscounted = ()

    def _on_node(self, pod: Pod, row: int) -> Choice | None:
        picker, cluster, framework = self.picker, self.cluster, self.picker.framework(pod)
        if picker.blocking(pod, row):
            return None
        name = cluster.nodes.names[row]
        residents = list(cluster.placements.on_row[row].values())
        with cluster.trial() as trial:
            for leaving in filter(self.is_free, residents):
                trial.remove(leaving)
            picker.assume(trial, picker.reserved_ahead(pod, row), row)
            pod_class = framework.pod_class(pod)
            fits = framework.repeated_fit(pod_class, row)
            if fits():
                return Choice(FREE, name, row, ())
            if self.results and (advice := self.results.get(pod.uid)) and advice.victims is not None:
                return self._as_extenders_say(trial, fits, row, *advice.victims.get(name, (frozenset(), 0)))
            candidates = [each for each in residents if not self.is_free(each) and self.covers(each)]
            candidates.sort(key=lambda each: (len(each.pod.name), each.pod.name), reverse=True)
            ranks = {each: self.importance(each) for each in candidates}
            candidates.sort(key=ranks.__getitem__)
            violating = self.budgets.violating(reversed(candidates)) if self.rule.evicts else set()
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
            falling = self.falling_with(victims)
            cost = self.cost([*map(ranks.__getitem__, victims), *map(self.importance, falling)], len(violating & taken))
            return Choice(cost, name, row, victims)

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
        ranks = [*map(self.importance, victims)]
        for victim in victims:
            if not self.covers(victim) or self.eviction_group(victim) is None:
                return None
            trial.remove(victim)
        if not victims or not fits():
            return None
        ranks += map(self.importance, self.falling_with(victims))
        return Choice(self.cost(ranks, violations), self.cluster.nodes.names[row], row, victims)

    def stranded_by(self, victim: Placement) -> list[Placement]:
        """The rest of a subgroup that is too small now that this pod has been removed, while its gang can go on."""
        gang = victim.gang
        if gang is None or gang.layout is None or not gang.layout.lacks(gang.layout.subgroup_of(victim.pod.labels)):
            return []
        return rest_of_subgroup(victim) if gang.is_ready and self._gangs_fall_whole else []

    def falling_with(self, gone: Sequence[Placement]) -> list[Placement]:
        """The pods that must follow these, which have been removed."""
        whole_gangs = [each for gang in self.broken_by(gone) for each in gang.placements.values()]
        return list(dict.fromkeys([*whole_gangs, *(each for victim in gone for each in self.stranded_by(victim))]))

    def broken_by(self, gone: Sequence[Placement]) -> list[Gang]:
        """The gangs that are below their minimum now that these pods have been removed."""
        gangs = dict.fromkeys(each.gang for each in gone) if self._gangs_fall_whole else {}
        others = (gang for gang in gangs if gang is not None and gang is not self.unit.gang)
        return [gang for gang in others if not gang.is_ready or gang.minimum.is_indivisible]

    def _useful_first(self, candidates: list[Placement], pod: Pod, pod_class: PodClass, row: int) -> list[Placement]:
        """A gang's surplus or a queue's excess must not be spent on pods that free nothing that is lacking."""
        if pod_class.wide or len(pod_class.local) > 1:
            return candidates
        table = self.cluster.nodes
        lacking = {name for name, amount in pod.spec.requests.charge if table.resource(name).free_at[row] < amount}
        return sorted(candidates, key=lambda each: lacking.isdisjoint(dict(each.pod.spec.requests.charge)))
