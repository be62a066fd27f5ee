"""Deciding to make room for a unit that does not fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import islice, product
from typing import cast

from pumice.api.effects import Effect
from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.jobs import Job
from pumice.cluster.queues import OverLimit, UsageView
from pumice.cluster.reservations import PodReservation, Reservation, ReservationKind
from pumice.cluster.residents import Residents, VictimScope
from pumice.framework.cached import LruCache
from pumice.framework.policy import Policy
from pumice.framework.runtime import PodClass
from pumice.framework.sharing import Obstacle, PreemptionRule, Shares
from pumice.framework.unit import PendingUnit
from pumice.plugins.preemption.budgets import Budgets
from pumice.plugins.preemption.lost_work import LostWork
from pumice.plugins.preemption.preempt import Preempt, PreemptAndReclaim
from pumice.plugins.preemption.protections import OptedOut, Undeletable
from pumice.plugins.preemption.reclaim import Reclaim
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.estimates import CANDIDATES, CostEstimates, NodeSearch
from pumice.scheduler.preemption.flavors import RulesByFlavor
from pumice.scheduler.preemption.least_loss import LeastLossVictims, loses_less
from pumice.scheduler.preemption.limit_victims import LimitVictims
from pumice.scheduler.preemption.nominations import Nominations
from pumice.scheduler.preemption.plan import Caches, Plan, make_plan
from pumice.scheduler.preemption.progress import Progress, SearchPaused
from pumice.scheduler.preemption.replan_limit import ReplanLimit
from pumice.scheduler.preemption.shortage import Shortage, find_shortage, shortage_now
from pumice.scheduler.preemption.terminating import (
    TerminatingPods,
    due,
)
from pumice.scheduler.preemption.topology import TopologyPreemption
from pumice.scheduler.preemption.victims import Choice, Victims
from pumice.scheduler.preemption.whole_nodes import reserve_nodes

_MOST_ESTIMATES = 64
_PODS_PER_READ = 1000
_SMALL_LOSS = 3600  # GPU-seconds that are not worth a search under another rule


class _AlreadyTerminating(PreemptionRule):
    """The rule that evicts nobody: its plans rest on pods that are terminating anyway."""

    name = reason = ""
    view = UsageView.CLEARED  # later reservations must not void this one

    def eligibility(self, unit: PendingUnit) -> Hashable:
        return True

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        return lambda _: False

    def scope(self, unit: PendingUnit) -> VictimScope:
        return frozenset()


class Preemptor:
    """Makes room for units that do not fit, by the first of the policy's rules that lets them start."""

    def __init__(self, picker: NodePicker, policy: Policy, shares: Shares) -> None:
        self._picker = picker
        self._cluster = cluster = picker.cluster
        self.rules = [use.plugin(cluster, use.args) for use in policy.preemption_rules]
        both: list[PreemptionRule] = [
            PreemptAndReclaim(a, b)
            for a, b in product(self.rules, repeat=2)
            if isinstance(a, Preempt) and isinstance(b, Reclaim)
        ]
        self.rules += both
        for rule in self.rules:
            rule.shares = shares
        self._lost_work = cluster.shared(LostWork)
        self._lost_work.is_counted, self._lost_work.longest_wait = policy.goodput, policy.checkpoint_wait
        self._victims_class = LeastLossVictims if policy.goodput else Victims
        self._rules_by_flavor = RulesByFlavor(picker)
        self.attempts = 0  # at a plan that may evict
        self.nominations = Nominations(picker)
        self.work = 0  # of all searches for victims, as `Progress` counts it
        self.last_search_was_outdated = False  # it was resumed after changes, so its failure proves nothing
        self._replan_limit = ReplanLimit(cluster)
        self._refused = Undeletable(cluster)
        self.protections = [
            OptedOut(cluster),
            self._refused,
            *(use.plugin(cluster, use.args) for use in policy.protections),
        ]
        self._already_terminating = _AlreadyTerminating(cluster)
        self._budgets = cluster.shared(Budgets)
        self._estimates_by_key: LruCache[Hashable, CostEstimates] = LruCache(cluster.caches, _MOST_ESTIMATES)
        self._limit_victims: LruCache[Hashable, LimitVictims] = LruCache(cluster.caches, _MOST_ESTIMATES)
        self._awaited_replacements: dict[str, Job] = {}  # by controller: the jobs of victims that have gone
        self._deferred: dict[Gang | str, None] = {}  # the owners of units that did not evict for that reason
        self._paused: dict[str, Progress] = {}  # by the UID of a unit's job or pod
        self._terminating = cluster.shared(TerminatingPods)
        self._shortages: dict[VictimScope, Shortage | None] = {}  # of the latest unit
        self._shortages_as_of: Hashable = None
        self._rules_with_signature = [
            each for each in self.rules if type(each).signature is not PreemptionRule.signature
        ]

    def signature(self, job: Job) -> Hashable:
        if not job.may_preempt:
            return "Never", *[rule.signature(job) for rule in self._rules_with_signature]
        return (
            tuple([rule.signature(job) for rule in self._rules_with_signature]) if self._rules_with_signature else None
        )

    def applicable(self, unit: PendingUnit) -> list[PreemptionRule]:
        """The rules that apply to a unit, or may come to."""
        return [each for each in self._permitted(unit) if each.could_apply(unit.on(each.flavors))]

    def _permitted(self, unit: PendingUnit) -> list[PreemptionRule]:
        pod = unit.pod
        may_evict = pod is None or (pod.spec.may_preempt and self._picker.framework(pod).profile.preempts)
        may_evict = may_evict and unit.job.may_preempt
        may_reserve = unit.gang is None or not unit.gang.is_restarting  # it has stronger reservations already
        rules = [each for each in self.rules if (may_evict if each.evicts else may_reserve)]
        return self._rules_by_flavor.expand(rules, unit) if self._cluster.flavors.in_use else rules

    def eligible_rules(
        self, unit: PendingUnit, now: float, *, evicts: bool | None = None
    ) -> Iterator[tuple[PreemptionRule, Hashable]]:
        """The rules that apply now, with their `eligibility`: all of them, or only those that do or do not evict."""
        for rule in self.applicable(unit):
            is_due = evicts in (None, rule.evicts) and rule.due(unit) <= now
            if is_due and (eligibility := rule.eligibility(unit.on(rule.flavors))) is not None:
                yield rule, eligibility

    def obstacles(self, unit: PendingUnit, now: float) -> frozenset[Obstacle] | None:
        """While all of these stand, no rule that is due can make room for the unit. None if some rule has none."""
        found: list[Obstacle] = []
        for rule in self._permitted(unit):
            if obstacle := rule.obstacle(there := unit.on(rule.flavors)):
                found.append(obstacle)
            elif rule.could_apply(there) and rule.due(there) <= now:
                if not (lasting := rule.lasting_scope(there)) or not (shortage := self.shortage(there, lasting[0])):
                    return None
                found += [shortage, *lasting[1]]
        return frozenset(found)

    def shortage(self, unit: PendingUnit, scope: VictimScope | None) -> Shortage | None:
        """What the unit would lack even with all the scope's pods gone."""
        if scope is None:
            return None
        cluster = self._cluster
        state = unit, cluster.placements.commits, cluster.nodes.log.end, cluster.changes.round
        if state != self._shortages_as_of:
            self._shortages, self._shortages_as_of = {}, state
        if scope not in self._shortages:
            self._shortages[scope] = find_shortage(self._picker.for_unit(unit), unit, scope)
        return self._shortages[scope]

    def is_short(self, unit: PendingUnit, rules: Iterable[PreemptionRule]) -> bool:
        """Whether the nodes would be too few under each of the rules, whichever victims went."""
        return all(self._is_short(self.victims(unit, rule)) for rule in rules)

    def _is_short(self, victims: Victims) -> bool:
        return victims.scope is not None and bool(shortage_now(victims.picker, victims.unit, victims.scope))

    def protects(self, now: float) -> Hashable:
        return tuple([protection.version(now) for protection in self.protections])

    def next_chance(self, unit: PendingUnit, now: float) -> float | None:
        """When the passing of time alone might next let the unit make room, were no pod terminating."""
        rules = self.applicable(unit)
        times = [rule.due(unit) for rule in rules]
        times += [lapse for each in self.protections if rules and (lapse := each.next_lapse())]
        return min((time for time in times if now < time < math.inf), default=None)

    def make_room(self, unit: PendingUnit, now: float, budget: float = math.inf) -> list[Effect] | None:
        """Evicts and reserves whatever lets the unit start. None if that changes nothing.

        Once it has done a `budget` of `work` it raises `SearchPaused`, and goes on when it is next called for the unit.
        """
        uid = unit.job.obj.uid if unit.is_minimum else unit.pods[0].uid
        self.last_search_was_outdated = False
        if not self.rules or self._replan_limit.is_holding(uid):
            return None
        progress, effects = self._paused.pop(uid, None) or Progress(self._cluster), list[Effect]()
        progress.go_on(budget)
        try:
            has_changed = self._make_room(unit, progress, effects)
        except SearchPaused:
            self._paused = dict([*self._paused.items()][-_MOST_ESTIMATES:]) | {uid: progress}
            if effects:  # nominations that it gave up
                return effects
            raise
        finally:
            self.work += progress.work
        self.last_search_was_outdated = progress.is_outdated
        if has_changed:
            self._replan_limit.note_change(uid)
        return effects if has_changed else None

    def _make_room(self, unit: PendingUnit, progress: Progress, effects: list[Effect]) -> bool:
        """Keeps a nomination that still holds. Otherwise evicts, and failing that reserves without evicting."""
        held, now = self.nominations.of(unit), self._cluster.now
        is_nominated = bool(held) and held[0].is_nomination
        slow = list(filter(self.nominations.awaits_slow_victim, held)) if is_nominated else []
        if is_nominated:
            progress.was_nominated = True
            if plan := self._plan(self.victims(unit, self._already_terminating, progress=progress), True):
                done = self.nominations.carry_out(plan, unit, self._already_terminating, held)
                effects += done or ()
                return done is not None
            if any(map(self.nominations.is_clearing, held)) or any(map(self._picker.distant.is_early, held)):
                return False
            progress.former_nodes = {each.pod.uid: each.node for each in held}
            # Beside slow victims it stays nominated, and looks only for a quicker way.
            effects += self.nominations.withdraw([each for each in held if each not in slow])
            held = slow
        found = None if self._must_defer(unit) else self._eviction_plan(unit, progress, takes_slow=not slow)
        self.attempts += progress.has_tried_to_evict
        if found and found[1].victims and self._would_be_displaced(unit):
            found = None
        if not found and not slow:
            found = self._first_plan(unit, progress, self.eligible_rules(unit, now, evicts=False))
        if found and (done := self.nominations.carry_out(found[1], unit, found[0], held)) is not None:
            effects += done
            return True
        if held and not (found or slow):
            effects += self.nominations.withdraw(held)
            return True
        return bool(effects)

    def _eviction_plan(
        self, unit: PendingUnit, progress: Progress, *, takes_slow: bool = True
    ) -> tuple[PreemptionRule, Plan] | None:
        """Victims are ranked as if their next checkpoints were waited for. If none would be, they are chosen again."""
        found = self._best_plan(unit, progress, takes_slow=takes_slow)
        if found and self._lost_work.counts_on_a_wait_in_vain(found[1].placements, found[1].victims):
            again = Progress(self._cluster)
            again.former_nodes = progress.former_nodes
            with self._lost_work.without_waits():
                found = self._best_plan(unit, again, takes_slow=False) or found
            progress.work += again.work
        return found

    def _best_plan(
        self, unit: PendingUnit, progress: Progress, *, takes_slow: bool
    ) -> tuple[PreemptionRule, Plan] | None:
        """Every rule is tried with quick victims before any is tried with slow ones.

        The first plan is taken, unless a later rule's breaks fewer budgets or, if lost work counts, loses less.
        No rule is tried after one that reclaims, or a borrower that never saves would make the owner's own jobs go in
        its place.
        """
        with_slow: list[tuple[PreemptionRule, Hashable]] = [(self._already_terminating, True)] * progress.was_nominated
        best: tuple[PreemptionRule, Plan] | None = None
        for rule, eligibility in self.eligible_rules(unit, self._cluster.now, evicts=True):
            progress.has_tried_to_evict = True
            if plan := self._plan(self.victims(unit, rule, progress=progress), eligibility):
                if best is None or self._is_better(plan, best[1]):
                    best = rule, plan
                if rule.is_firm or self._is_good_enough(best[1]):
                    break
            elif rule in progress.passed_over_slow:
                with_slow.append((rule, eligibility))
        if best is not None:
            return best
        return self._first_plan(unit, progress, with_slow) if takes_slow else None

    def _is_better(self, plan: Plan, other: Plan) -> bool:
        if more := len(self._budgets.violating(plan.victims)) - len(self._budgets.violating(other.victims)):
            return more < 0
        return self._lost_work.is_counted and loses_less(self._lost_work, plan.victims, other.victims)

    def _is_good_enough(self, plan: Plan) -> bool:
        if self._budgets.violating(plan.victims):
            return False
        return not self._lost_work.is_counted or self._lost_work.total(plan.victims, 1)[1] < _SMALL_LOSS

    def _first_plan(
        self, unit: PendingUnit, progress: Progress, rules: Iterable[tuple[PreemptionRule, Hashable]]
    ) -> tuple[PreemptionRule, Plan] | None:
        for rule, eligibility in rules:
            if plan := self._plan(self.victims(unit, rule, takes_slow=True, progress=progress), eligibility):
                return rule, plan
        return None

    def _must_defer(self, unit: PendingUnit) -> bool:
        """Whether a search is of no use, since the unit `_would_be_displaced` and cannot start without victims."""
        return self._would_be_displaced(unit) and not self.plan_without_victims(unit)

    def plan_without_victims(self, unit: PendingUnit) -> Plan | None:
        """Where it would start once the pods that are terminating anyway have gone."""
        nobody = self.victims(unit, self._already_terminating)
        return None if self._is_short(nobody) else self._plan(nobody, True)

    def _would_be_displaced(self, unit: PendingUnit) -> bool:
        """Whether evicted pods that outrank the unit in its queue are about to come back and take its room."""
        job = unit.job
        if any(
            each.queue is job.queue and each.priority > job.priority for each in self._awaited_replacements.values()
        ):
            self._deferred[unit.owner] = None
            return True
        if max(job.queue.priorities, default=job.priority) <= job.priority:
            return False
        return self._terminating.catch_up().returning.get(job.queue, job.priority) > job.priority

    def await_replacement(self, controller: str, job: Job) -> None:
        """For a victim that has gone, and that its controller has yet to make again."""
        self._awaited_replacements[controller] = job

    def stop_awaiting_replacement(self, controller: str) -> Iterable[Gang | str]:
        """Returns the owners of the units that are to be tried again."""
        if self._awaited_replacements.pop(controller, None) is None:
            return ()
        deferred, self._deferred = self._deferred, {}
        return deferred

    def evict_by(self, rule: PreemptionRule, unit: PendingUnit, now: float, picker: NodePicker) -> list[Effect] | None:
        """Makes room by a rule that is not the policy's. None unless that takes victims."""
        self.attempts += 1
        for takes_slow in (False, True):
            plan = self._plan(
                victims := self.victims(unit, rule, picker, takes_slow=takes_slow), rule.eligibility(unit)
            )
            if plan or not victims.progress.passed_over_slow:
                break
        return (
            self.nominations.carry_out(plan, unit, rule, self.nominations.of(unit)) if plan and plan.victims else None
        )

    def victims(
        self,
        unit: PendingUnit,
        rule: PreemptionRule,
        picker: NodePicker | None = None,
        *,
        takes_slow: bool = False,
        progress: Progress | None = None,
    ) -> Victims:
        covers = rule.covers(unit := unit.on(rule.flavors))

        def gives_way(reservation: Reservation) -> bool:
            """Room that is kept for a job that the unit could evict is not kept from the unit."""
            if reservation.pod is None:
                return False
            by_flavor = reservation.by_flavor if isinstance(reservation, PodReservation) else ()
            if reservation.kind is not ReservationKind.RESTART:
                return covers(Placement(reservation.pod, 0, None, (), reservation.job, by_flavor))
            member = Placement(reservation.pod, 0, cast(Gang, reservation.owner), (), reservation.job, by_flavor)
            if not rule.evicts or rule.spares_gangs or not covers(member):
                return False
            is_protected = any(each.protects(member, self._cluster.now) for each in self.protections)
            return not is_protected and rule.allows(unit, [member]) and not rule.is_last_resort(unit, member)

        picker = (picker or self._picker).for_unit(unit).overruling(gives_way)
        victims_class = self._victims_class if rule.evicts else Victims
        return victims_class(picker, unit, rule, self.protections, takes_slow=takes_slow, progress=progress)

    def spare(self, pod: Pod, now: float) -> None:
        """Takes back an eviction that the API server refused, so that other victims can be sought."""
        self._refused.note(pod, now)
        self._cluster.mark_evicted(pod, None)

    def would_start(self, unit: PendingUnit) -> Plan | None:
        """The plan that eviction would follow. Nothing is changed."""
        return found[1] if (found := self._eviction_plan(unit, Progress(self._cluster))) else None

    def candidates(self, unit: PendingUnit, pod: Pod, now: float) -> list[Choice]:
        """The cheapest nodes for one pod alone, with their victims, under the first rule that has any."""
        self._budgets.catch_up()
        for rule, _ in self.eligible_rules(unit, now, evicts=True):
            picker = self._picker.for_unit(there := unit.on(rule.flavors))
            victims = self._victims_class(picker, there, rule, self.protections, takes_slow=True)
            search = NodeSearch(CostEstimates(picker.pod_class(pod)), victims)
            choices = islice(iter(partial(search.cheapest, pod), None), CANDIDATES)
            if found := [choice for choice in choices if choice.victims]:
                return found
        return []

    def as_kube_scheduler(self, unit: PendingUnit, now: float) -> Choice | None:
        """The node and victims for one pod alone. As there, a pod that is already terminating may be among them."""
        assert unit.pod is not None
        self._budgets.catch_up()
        for rule, _ in self.eligible_rules(unit, now, evicts=True):
            picker = self._picker.for_unit(there := unit.on(rule.flavors))
            pod_class = picker.pod_class(unit.pod)
            victims = self._victims_class(picker, there, rule, self.protections, as_kube_scheduler=True)
            if (choice := NodeSearch(CostEstimates(pod_class), victims).cheapest(unit.pod)) and choice.victims:
                with self._cluster.trial() as trial:
                    for victim in choice.victims:
                        trial.remove(victim)
                    falling = victims.falling_with(trial, choice.victims)
                return choice._replace(victims=(*choice.victims, *falling))
        return None

    def _plan(self, victims: Victims, eligibility: Hashable) -> Plan | None:
        """It takes no booked node that will be closed to the unit by the time that its victims have gone."""
        cluster, unit, closed = self._cluster, victims.unit, frozenset[int]()
        plan = self._search(victims, eligibility)
        while plan and plan.victims and victims.rule.evicts and cluster.reservations.terms is not None:
            start = max((due(cluster, each.pod) for each in plan.awaited), default=cluster.now)
            closing = closed.union(*[hold.will_block(unit.pods, start) for hold in cluster.reservations.node_holds])
            if closing == closed or closing.isdisjoint([each.row for each in plan.placements]):
                break
            with cluster.reservations.closing(unit.job, closed := closing):
                plan = self._search(victims.afresh(), (eligibility, closed))
        return plan

    def _search(self, victims: Victims, eligibility: Hashable) -> Plan | None:
        unit, rule, progress = victims.unit, victims.rule, victims.progress
        if rule.reserves is ReservationKind.WHOLE_NODE:
            return reserve_nodes(self._picker.with_quota_for(unit), unit)
        if victims.first_step.is_decided:
            return None  # it failed before a pause
        if victims.scope is not None and rule is not self._already_terminating:
            while self._cluster.shared(Residents).catch_up(_PODS_PER_READ) == _PODS_PER_READ:
                progress.spend(_PODS_PER_READ)
                progress.pause_if_spent()
            # For one pod, the estimates tell as soon.
            if unit.size > 1 and self._is_short(victims):
                return None
        self._budgets.catch_up()
        if victims.for_quota is None:
            return None
        if unit.job.queue.is_bounded or unit.job.accounts or unit.job.slots:
            self._terminating.catch_up()
        caches = self._caches_for(victims, eligibility)
        if unit.gang is not None and unit.gang.layout is not None:
            plan = TopologyPreemption(victims, caches, unit.gang).plan()
        else:
            plan = make_plan(victims, caches)
        if plan is None:
            victims.first_step.decide(None)
        return plan

    def _caches_for(self, victims: Victims, eligibility: Hashable) -> Caches:
        unit, rule = victims.unit, victims.rule
        job, table, first = unit.job, self._cluster.nodes, unit.pods[0].uid
        # Fewer reservations are ahead of a pod that has one itself, so it shares no estimates.
        own = self._cluster.reservations.by_uid.get(first)
        reserved = first if own is not None and not own.is_whole_node else None
        own_gang = unit.gang if not rule.evicts else None
        context = rule, eligibility, job.queue, job.priority, reserved, own_gang, self.protects(self._cluster.now)
        spared = victims.spared

        def estimates_for(pod_class: PodClass) -> CostEstimates:
            key = pod_class, context, spared, victims.cache_key, table.log.end, table.epoch
            return self._estimates_by_key.get(key) or self._estimates_by_key.put(key, CostEstimates(pod_class))

        def limit_victims(limit: OverLimit) -> LimitVictims:
            key = (
                limit.account,
                limit.resource,
                context[:4],
                victims.cache_key,
                bool(unit.pods[0].spec.requests.amounts),
            )
            return self._limit_victims.get(key) or self._limit_victims.put(key, LimitVictims(limit))

        return Caches(estimates_for, limit_victims)
