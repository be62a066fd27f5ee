"""One trial in which a pod, or the minimum of a gang, is placed with victims gone. It is always rolled back."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import chain, filterfalse, islice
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
from pumice.scheduler.placement.search import sharing_a_claim
from pumice.scheduler.preemption.estimates import CostEstimates, NodeSearch
from pumice.scheduler.preemption.limit_victims import LimitVictims
from pumice.scheduler.preemption.progress import SearchPaused, Step
from pumice.scheduler.preemption.sparing import SpareRoom
from pumice.scheduler.preemption.terminating import TerminatingPods
from pumice.scheduler.preemption.victims import Choice, Victims

_MOST_NODES_TO_SHARE = 8  # that are tried for pods with a claim in common
_MOST_CLASSES = 4  # of a unit's pods, for which arithmetic is tried before a trial


class Plan(NamedTuple):
    """Where a unit's pods would go, whom that evicts, and whose going it must wait for."""

    placements: list[Placement]
    victims: list[Placement]
    awaited: Sequence[Placement] = ()  # victims, and pods that are terminating already
    slow_victims: Sequence[Placement] = ()  # of `victims`: the slow ones, and all that must go with them


class Caches(NamedTuple):
    """What a plan shares with those of other units that have the same rights."""

    estimates: Callable[[PodClass], CostEstimates]
    limit_victims: Callable[[OverLimit], LimitVictims]


def make_plan(victims: Victims, caches: Caches) -> Plan | None:
    plan = _plan_from(victims.first_step, victims, caches, {})
    if plan is not None or victims.unit.size == 1 or not victims.rule.evicts:
        return plan
    for name, first_choices in _other_starts(victims):
        if plan := _plan_from(victims.first_step.then("first choices", name), victims, caches, first_choices):
            return plan
    return None


def _other_starts(victims: Victims) -> Iterator[tuple[str, Mapping[str, str]]]:
    """The cheapest node for one pod may leave none for the next. These are other nodes to try, by the pods' UIDs."""
    if former := victims.progress.former_nodes:  # victims have already gone from there
        yield "", former
    cluster, unit = victims.cluster, victims.unit
    if len(sharers := sharing_a_claim(cluster.store, unit.pods)) < 2:
        return
    least, pod_class = max(1, unit.size - len(unit.pods) + len(sharers)), victims.picker.pod_class(sharers[0])

    def could_hold_them(row: int) -> bool:
        room = Counter({name: cluster.nodes.resource(name).free_at[row] for name, _ in pod_class.amounts})
        for each in cluster.placements.on_row[row].values():
            if victims.is_free(each) or victims.is_candidate(each):
                room.update(dict(each.pod.spec.requests.charge))
        return all(room[name] >= least * amount for name, amount in pod_class.amounts)

    passing = pod_class.framework.static_fit(pod_class)
    nodes = (node for node, row in sorted(cluster.nodes.row_of.items()) if passing[row] and could_hold_them(row))
    # A node with room may lack the volume or the devices. Past the first few, a trial of one pod sorts those out.
    others = (node for node in nodes if victims.on_node(sharers[0], cluster.nodes.row_of[node]))
    for node in chain(islice(nodes, _MOST_NODES_TO_SHARE), islice(others, _MOST_NODES_TO_SHARE)):
        yield node, {pod.uid: node for pod in sharers}


def _plan_from(step: Step, victims: Victims, caches: Caches, first_choices: Mapping[str, str]) -> Plan | None:
    gang, pods = victims.unit.gang, victims.unit.pods
    for order in orders_to_try(victims.cluster, pods):
        with victims.cluster.trial() as trial:
            planner = Planner(victims, caches, trial, step, first_choices)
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

    def __init__(
        self, victims: Victims, caches: Caches, trial: Trial, step: Step, first_choices: Mapping[str, str] | None = None
    ) -> None:
        self.step = step  # how far it has come
        self._first_choices = first_choices or {}  # by UID: a node to take whatever its victims cost
        self._victims = victims
        self._picker, self._cluster, self._unit = victims.picker, victims.cluster, victims.unit
        self._caches = caches
        self._trial = trial
        self._searches: dict[PodClass, NodeSearch] = {}
        self._searched: set[PodClass] = set()  # also before a pause
        self._placed: dict[int, list[Placement]] = {}  # by row
        self._eviction_groups: dict[Placement, list[Placement]] = {}  # victims that go, or stay, together
        self._groups_of: dict[Gang, list[Placement]] = {}  # the keys of each gang's eviction groups
        self._terminating: list[Placement] = []  # whose room has been counted as free
        self._is_wide = False
        self._domains: dict[str, Domain] = {}  # by UID: where a pod must stay if it is moved
        self._may_spare = False  # whether a victim may have become needless since it was chosen
        self._latest: tuple[PodClass, int] | None = None  # of the last pod that was placed, unless it is the only one
        if victims.for_quota:
            self._evict(tuple(victims.for_quota))
            self._may_spare = False  # the rule has spared those that it can

    def place(self, pod: Pod, pod_class: PodClass) -> Placement | None:
        self._is_wide |= bool(pod_class.wide)
        if self._unit.flavors is None and len(self._unit.pods) > 1:
            pod_class = self._picker.within_flavor_limits(pod, pod_class, self._unit.job)
        choice, domain, is_repeated = self._as_reserved(pod), None, False
        if pod_class.within is not None:
            domain = self._domains[pod.uid] = pod_class.within[1]
            choice = choice if choice and choice.row in domain.row_set else None
        step = self.step = self.step.then(pod.uid, domain)
        if choice is None and (choice := self._as_before(step, pod)):
            is_repeated = True
            self._note_search(pod_class)
        row = choice.row if choice else self._picker.choose(pod, pod_class)
        if row is None:
            if (choice := self._search(step, pod, pod_class)) is None:
                return None
            row = choice.row
        if choice is not None:
            self._may_spare |= row in self._placed and bool(choice.victims)
            for leaving in list(filter(self._victims.is_free, self._cluster.placements.on_row[row].values())):
                self._trial.remove(leaving)
                self._terminating.append(leaving)
            is_doubtful = is_repeated and self._victims.progress.is_outdated
            if not self._evict(choice.victims, checks=is_doubtful) or (is_doubtful and not self._fits(pod, row)):
                step.decide(None)
                raise SearchPaused  # a planner cannot be rolled back in part
        self._latest = (pod_class, row) if self._placed else None
        return self._put(self._trial, self._placed, pod, pod_class, row)

    def close(self) -> None:
        for search in self._searches.values():
            search.close()
        self._searches.clear()
        self._searched.clear()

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
            self._spare_the_needless()
        placements, victims = self._placements, list(filterfalse(self._victims.is_terminating, self.evicted))
        if not rule.approves(self._unit, placements) or rule.would_loop(self._unit, placements, victims):
            return None
        slow = (group for group in self._eviction_groups.values() if any(map(self._victims.is_slow, group)))
        slow_victims = list(filterfalse(self._victims.is_terminating, chain.from_iterable(slow)))
        return Plan(placements, victims, self._awaited(), slow_victims)

    def _awaited(self) -> list[Placement]:
        job, gone = self._unit.job, [*self._terminating, *self.evicted]
        if limit := job.excess(self._resources, UsageView.ACTUAL):
            # Of those that are nearly gone, only the last to go says how long the wait is.
            last = self._cluster.shared(TerminatingPods).last_due.get((limit.account, limit.resource))
            gone += last[1:] if last else ()
        return gone if job.queue.is_bounded or job.accounts else [each for each in gone if each.row in self._placed]

    @property
    def _placements(self) -> list[Placement]:
        return [placement for on_row in self._placed.values() for placement in on_row]

    @property
    def _resources(self) -> Amounts:
        """None of each resource that the placed pods use, for asking whether a limit is passed already."""
        return tuple({name: 0 for each in self._placements for name, _ in each.charged}.items())

    def _as_reserved(self, pod: Pod) -> Choice | None:
        """Its first choice, or the node that is reserved for the pod if that needs no new victim."""
        if (row := self._cluster.nodes.row_of.get(self._first_choices.get(pod.uid, ""))) is not None:
            self._may_spare = True
            return self._victims.on_node(pod, row)
        reservation = self._cluster.reservations.by_uid.get(pod.uid)
        row = None if reservation is None else self._cluster.nodes.row_of.get(reservation.node)
        choice = None if row is None else self._victims.on_node(pod, row)
        return choice if choice and not (choice.victims and self._victims.rule.evicts) else None

    def _search(self, step: Step, pod: Pod, pod_class: PodClass) -> Choice | None:
        self._note_search(pod_class)
        if (gang := self._unit.gang) is not None:
            self._victims.seek_room_for(gang.minimum.members - gang.ready_count)
        if pod_class not in self._searches:
            self._searches[pod_class] = NodeSearch(self._caches.estimates(pod_class), self._victims)
        if (choice := self._searches[pod_class].cheapest(pod)) is not None:
            step.decide((choice, self._node_state(pod, choice.row)))
            self._victims.progress.pause_if_spent()
        return choice

    def _note_search(self, pod_class: PodClass) -> None:
        if pod_class not in self._searched:
            self._may_spare |= bool(self._searched or self._eviction_groups)
            self._searched.add(pod_class)

    def _as_before(self, step: Step, pod: Pod) -> Choice | None:
        """What a search chose at this point before a pause, or in a dry run, unless that node has changed."""
        if step.decision is None:
            return None
        choice: Choice = step.decision[0]
        is_same = not self._victims.progress.is_outdated or step.decision[1] == self._node_state(pod, choice.row)
        return choice if is_same else None

    def _node_state(self, pod: Pod, row: int) -> Hashable:
        picker, residents = self._picker, frozenset(self._cluster.placements.on_row[row].values())
        return self._cluster.nodes.names[row], residents, picker.blocking(pod, row), *picker.reserved_ahead(pod, row)

    def _fits(self, pod: Pod, row: int) -> bool:
        with self._cluster.trial() as trial:
            self._picker.assume(trial, self._picker.reserved_ahead(pod, row), row)
            return self._picker.framework(pod).fits(self._picker.pod_class(pod), row)

    def _put(
        self, trial: Trial, placed: dict[int, list[Placement]], pod: Pod, pod_class: PodClass, row: int
    ) -> Placement:
        placement = Placement(pod, row, self._unit.gang, pod_class.allocate(pod, row), self._unit.job)
        trial.place(placement := self._cluster.flavors.charging(placement))
        placed.setdefault(row, []).append(placement)
        return placement

    def _evict(self, chosen: tuple[Placement, ...], *, checks: bool = False) -> bool:
        """With `checks`, it stops at a victim that may not be taken, and says so."""
        for victim in chosen:
            if victim.pod.uid not in self._cluster.placements.by_uid:
                continue  # it went with an earlier one
            if checks and not (self._victims.is_candidate(victim) and self._victims.eviction_group(victim)):
                return False
            earlier = self._inseparable_from(victim)
            group = [victim, *self._victims.evicted_with(victim)]
            for member in group:
                self._trial.remove(member)
            self._may_spare |= len(group) > 1
            self._eviction_groups[victim] = [each for key in earlier for each in self._eviction_groups.pop(key)] + group
            if victim.gang is not None:
                self._groups_of.setdefault(victim.gang, []).append(victim)
        return True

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
                for each in self._lingering():
                    trial.remove(each)
                    trial.place(replace(each, pod=replace(each.pod, deleted=None)))
            # A sibling's reservation can hide its idle guarantee, which still counts when the pods come to be bound.
            excess = job.excess(resources, rule.view) or job.excess(resources, UsageView.CLEARED)
        return excess or rule.excess(self._unit, self._placements)

    def _lingering(self) -> list[Placement]:
        """The terminating pods whose room does not count as free."""
        terminating = self._cluster.placements.terminating
        if not self._victims.rule.evicts:
            return list(filterfalse(self._victims.is_free, terminating.values()))
        return [each for each in self._cluster.shared(TerminatingPods).lingering if each.pod.uid in terminating]

    def _evict_for(self, excess: OverLimit) -> bool:
        """Makes room under a limit. Victims may be on any node."""
        self._may_spare = True
        largest_pod = max([dict(each.charged).get(excess.resource, 1) for each in self._placements], default=1)
        self._victims.seek_room_for(math.ceil((excess.held - excess.limit) / max(1, largest_pod)))
        with self._caches.limit_victims(excess).in_order(self._victims) as candidates:
            for victim in self._victims.within_budgets_first(candidates):
                if victim.pod.uid not in self._cluster.placements.by_uid or not self._evict((victim,), checks=True):
                    continue
                if (left := self._excess()) is None or left[:2] != excess[:2]:
                    return True
        return False

    def _spare_the_needless(self) -> None:
        placements, by_class = self._placements, dict[Hashable, list[Placement]]()
        for each in placements:
            by_class.setdefault(self._picker.pod_class(each.pod), []).append(each)
        largest = sorted(by_class.values(), key=len, reverse=True)[:_MOST_CLASSES]
        weight = self._victims.weight
        rooms = [SpareRoom(self._picker, of_class, placements) for of_class in largest if len(placements) > 1]
        for key, group in sorted(self._eviction_groups.items(), key=lambda pair: weight(pair[1]), reverse=True):
            if all(room.could_hold(group) for room in rooms) and self._try_to_spare(group):
                del self._eviction_groups[key]
                for room in rooms:
                    room.put_back(group)

    def _try_to_spare(self, group: list[Placement]) -> bool:
        """The pods on its nodes must find room. Only then, if filters look across nodes, are all placed again."""
        rows = sorted({each.row for each in group} & self._placed.keys())
        if not self._is_wide or len(rows) == len(self._placed):
            return self._place_again(group, rows, keeps=True)
        return self._place_again(group, rows, keeps=False) and self._place_again(group, list(self._placed), keeps=True)

    def _place_again(self, group: list[Placement], rows: list[int], *, keeps: bool) -> bool:
        """Whether the unit's pods on these rows still find nodes, within its limits, with some victims put back."""
        before = self._placed
        with self._cluster.trial() as trial:
            displaced = [placement for row in rows for placement in before[row]]
            for placement in displaced:
                trial.remove(placement)
            for victim in group:
                trial.place(victim)
            moved: dict[int, list[Placement]] = {}
            for pod in (placement.pod for placement in displaced):
                pod_class = self._picker.pod_class(pod)
                if pod.uid in self._domains:
                    pod_class = self._cluster.shared(Capacity).confine(pod_class, self._domains[pod.uid])
                if (row := self._picker.choose(pod, pod_class)) is None:
                    return False
                self._put(trial, moved, pod, pod_class, row)
            self._placed = {row: on_row for row, on_row in before.items() if row not in rows}
            for row, on_row in moved.items():
                self._placed[row] = self._placed.get(row, []) + on_row
            fits = not self._excess()
            if fits and keeps:
                trial.keep()
            else:
                self._placed = before
            return fits
