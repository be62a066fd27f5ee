"""One trial in which a pod, or the minimum of a gang, is placed with victims gone. It is always rolled back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, filterfalse
from typing import NamedTuple

from msgspec.structs import replace

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.network import Domain
from pumice.cluster.placements import Trial
from pumice.cluster.queues import OverLimit, UsageView
from pumice.framework.runtime import PodClass
from pumice.scheduler.placement.capacity import Capacity
from pumice.scheduler.placement.gang import fill_minimum, orders_to_try
from pumice.scheduler.preemption.estimates import CostEstimates, NodeSearch
from pumice.scheduler.preemption.victims import Choice, Victims


class Plan(NamedTuple):
    """Where a unit's pods would go, whom that evicts, and whose going it must wait for."""

    placements: list[Placement]
    victims: list[Placement]
    awaited: Sequence[Placement] = ()  # victims, and pods that are terminating already
    slow_victims: Sequence[Placement] = ()  # of `victims`: the slow ones, and all that must go with them


def make_plan(victims: Victims, estimates_for: Callable[[PodClass], CostEstimates]) -> Plan | None:
    gang, pods = victims.unit.gang, victims.unit.pods
    for order in orders_to_try(victims.cluster, pods):
        with victims.cluster.trial() as trial:
            planner = Planner(victims, estimates_for, trial)
            try:
                if victims.unit.is_minimum and gang is not None:
                    fill_minimum(victims.picker, gang, order, planner.place)
                    starts = gang.is_ready
                else:
                    starts = planner.place(pods[0], victims.picker.pod_class(pods[0])) is not None
            finally:
                planner.close()
            if starts and (plan := planner.finish()):
                return plan
    return None


class Planner:
    """Places a unit's pods one by one in a trial, removing victims as it goes, and then spares those that it can."""

    def __init__(self, victims: Victims, estimates_for: Callable[[PodClass], CostEstimates], trial: Trial) -> None:
        self._victims = victims
        self._picker, self._cluster, self._unit = victims.picker, victims.cluster, victims.unit
        self._estimates_for = estimates_for
        self._trial = trial
        self._searches: dict[PodClass, NodeSearch] = {}
        self._placed: dict[int, list[Placement]] = {}  # by row
        self._eviction_groups: dict[Placement, list[Placement]] = {}  # victims that go, or stay, together
        self._groups_of: dict[Gang, list[Placement]] = {}  # the keys of each gang's eviction groups
        self._terminating: list[Placement] = []  # whose room has been counted as free
        self._is_wide = False
        self._domains: dict[str, Domain] = {}  # by UID: where a pod must stay if it is moved
        self._may_spare = False  # whether a victim may have become needless since it was chosen
        self._latest: tuple[PodClass, int] | None = None  # of the last pod that was placed, unless it is the only one

    def place(self, pod: Pod, pod_class: PodClass) -> Placement | None:
        self._is_wide |= bool(pod_class.wide)
        choice = self._as_reserved(pod)
        if pod_class.within is not None:
            domain = self._domains[pod.uid] = pod_class.within[1]
            choice = choice if choice and choice.row in domain.row_set else None
        row = choice.row if choice else self._picker.choose(pod, pod_class)
        if row is None:
            if pod_class not in self._searches:
                self._may_spare |= bool(self._searches or self._eviction_groups)
                self._searches[pod_class] = NodeSearch(self._estimates_for(pod_class), self._victims)
            if (choice := self._searches[pod_class].cheapest(pod)) is None:
                return None
            row = choice.row
        if choice is not None:
            self._may_spare |= row in self._placed and bool(choice.victims)
            for leaving in list(filter(self._victims.is_free, self._cluster.placements.on_row[row].values())):
                self._trial.remove(leaving)
                self._terminating.append(leaving)
            self._evict(choice.victims)
        self._latest = (pod_class, row) if self._placed else None
        return self._put(self._trial, self._placed, pod, pod_class, row)

    def close(self) -> None:
        for search in self._searches.values():
            search.close()
        self._searches.clear()

    @property
    def evicted(self) -> list[Placement]:
        return [victim for eviction_group in self._eviction_groups.values() for victim in eviction_group]

    def finish(self) -> Plan | None:
        rule = self._victims.rule
        if self._latest is not None:  # its victims may have left room for an earlier pod too
            pod_class, row = self._latest
            self._may_spare |= pod_class.framework.fits_locally(pod_class, row)
        while excess := self._excess():
            if not rule.evicts or not self._evict_for(excess):
                return None
        results = [self._victims.results.get(each.pod.uid) for on_row in self._placed.values() for each in on_row]
        is_dictated = any(result and result.victims is not None for result in results)
        if rule.evicts and (self._may_spare or self._is_wide) and len(self._eviction_groups) > 1 and not is_dictated:
            for key in sorted(self._eviction_groups, key=self._weight, reverse=True):
                self._try_to_spare(key)
        placements, victims = self._placements, list(filterfalse(self._victims.is_terminating, self.evicted))
        if not rule.approves(self._unit, placements) or rule.would_loop(self._unit, placements, victims):
            return None
        slow = (group for group in self._eviction_groups.values() if any(map(self._victims.is_slow, group)))
        slow_victims = list(filterfalse(self._victims.is_terminating, chain.from_iterable(slow)))
        return Plan(placements, victims, self._awaited(), slow_victims)

    def _awaited(self) -> list[Placement]:
        job, gone = self._unit.job, [*self._terminating, *self.evicted]
        if limit := job.excess(self._resources, UsageView.ACTUAL):
            charged = (each for each in self._cluster.placements.terminating.values() if _is_charged(each, limit))
            gone += filter(self._victims.is_free, charged)
        return gone if job.queue.is_bounded or job.accounts else [each for each in gone if each.row in self._placed]

    @property
    def _placements(self) -> list[Placement]:
        return [placement for on_row in self._placed.values() for placement in on_row]

    @property
    def _resources(self) -> Amounts:
        """None of each resource that the placed pods use, for asking whether a limit is passed already."""
        return tuple({name: 0 for each in self._placements for name, _ in each.amounts}.items())

    def _as_reserved(self, pod: Pod) -> Choice | None:
        """The node that is reserved for the pod, if that needs no new victim."""
        reservation = self._cluster.reservations.by_uid.get(pod.uid)
        row = None if reservation is None else self._cluster.nodes.row_of.get(reservation.node)
        choice = None if row is None else self._victims.on_node(pod, row)
        return choice if choice and not (choice.victims and self._victims.rule.evicts) else None

    def _put(
        self, trial: Trial, placed: dict[int, list[Placement]], pod: Pod, pod_class: PodClass, row: int
    ) -> Placement:
        placement = Placement(pod, row, self._unit.gang, pod_class.allocate(pod, row), self._unit.job)
        trial.place(placement)
        placed.setdefault(row, []).append(placement)
        return placement

    def _evict(self, chosen: tuple[Placement, ...]) -> None:
        for victim in chosen:
            if victim.pod.uid not in self._cluster.placements.by_uid:
                continue  # it went with an earlier one
            earlier = self._inseparable_from(victim)
            group = [victim, *self._victims.evicted_with(victim)]
            for member in group:
                self._trial.remove(member)
            self._may_spare |= len(group) > 1
            self._eviction_groups[victim] = [each for key in earlier for each in self._eviction_groups.pop(key)] + group
            if victim.gang is not None:
                self._groups_of.setdefault(victim.gang, []).append(victim)

    def _inseparable_from(self, victim: Placement) -> list[Placement]:
        """The earlier victims that it would be of no use to spare, once this one breaks their gang or subgroup."""
        if (gang := victim.gang) is None:
            return []
        earlier = (key for key in self._groups_of.get(gang, ()) if key in self._eviction_groups)
        if self._victims.is_essential(victim):
            return list(earlier)
        if gang.layout is None or not (broken := gang.layout.would_break([victim.pod])):
            return []
        return [key for key in earlier if gang.layout.subgroup_of(key.pod.labels) in broken]

    def _excess(self) -> OverLimit | None:
        job, resources, rule = self._unit.job, self._resources, self._victims.rule
        with self._cluster.trial() as trial:
            if job.excess(resources, UsageView.ACTUAL):
                # The views take every terminating pod as gone, but one that is slow or stuck still holds its quota.
                for each in list(filterfalse(self._victims.is_free, self._cluster.placements.terminating.values())):
                    trial.remove(each)
                    trial.place(replace(each, pod=replace(each.pod, deleted=None)))
            # A sibling's reservation can hide its idle guarantee, which still counts when the pods come to be bound.
            excess = job.excess(resources, rule.view) or job.excess(resources, UsageView.CLEARED)
        return excess or rule.excess(self._unit, self._placements)

    def _evict_for(self, excess: OverLimit) -> bool:
        """Makes room under a limit. Victims may be on any node."""
        victims, placed = self._victims, self._cluster.placements.by_uid.values()
        candidates = [each for each in placed if victims.is_candidate(each) and _is_charged(each, excess)]
        self._may_spare = True
        for victim in victims.in_order(candidates):
            if victim.pod.uid in self._cluster.placements.by_uid and victims.eviction_group(victim) is not None:
                self._evict((victim,))
                if (left := self._excess()) is None or left[:2] != excess[:2]:
                    return True
        return False

    def _weight(self, key: Placement) -> tuple[object, ...]:
        eviction_group = self._eviction_groups[key]
        return *self._victims.importance(eviction_group[0])[:2], len(eviction_group)

    def _try_to_spare(self, key: Placement) -> None:
        eviction_group = self._eviction_groups[key]
        rows = (
            list(self._placed) if self._is_wide else sorted({each.row for each in eviction_group} & self._placed.keys())
        )
        before = self._placed
        with self._cluster.trial() as trial:
            displaced = [placement for row in rows for placement in before[row]]
            for placement in displaced:
                trial.remove(placement)
            for victim in eviction_group:
                trial.place(victim)
            moved: dict[int, list[Placement]] = {}
            for pod in (placement.pod for placement in displaced):
                pod_class = self._picker.pod_class(pod)
                if pod.uid in self._domains:
                    pod_class = self._cluster.shared(Capacity).confine(pod_class, self._domains[pod.uid])
                if (row := self._picker.choose(pod, pod_class)) is None:
                    return
                self._put(trial, moved, pod, pod_class, row)
            self._placed = {row: on_row for row, on_row in before.items() if row not in rows}
            for row, on_row in moved.items():
                self._placed[row] = self._placed.get(row, []) + on_row
            if self._excess():
                self._placed = before
                return
            trial.keep()
            del self._eviction_groups[key]


def _is_charged(placement: Placement, limit: OverLimit) -> bool:
    job = placement.job
    return job is not None and limit.account in job.all_accounts() and limit.resource in dict(placement.amounts)
