"""Deciding to make room for a turn that failed, and keeping that room for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import islice

from msgspec.structs import replace

from pumice.api.effects import Effect, Evict, Nominate
from pumice.api.pod import Pod
from pumice.cluster.jobs import Job
from pumice.cluster.placements import Placement
from pumice.cluster.queues import UsageView
from pumice.cluster.reservations import PodReservation
from pumice.framework.cached import LruCache
from pumice.framework.pod_class import PodClass
from pumice.framework.policy import Policy
from pumice.framework.sharing import Asker, PreemptionRule, Shares
from pumice.plugins.preemption.budgets import Budgets
from pumice.plugins.preemption.protections import OptedOut, Undeletable
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.estimates import CANDIDATES, CostEstimates, NodeSearch
from pumice.scheduler.preemption.plan import Plan, make_plan
from pumice.scheduler.preemption.replan_limit import ReplanLimit
from pumice.scheduler.preemption.topology import TopologyPreemption
from pumice.scheduler.preemption.victims import Choice, Victims
from pumice.scheduler.preemption.whole_nodes import reserve_nodes

_MOST_ESTIMATES = 64


class _AlreadyLeaving(PreemptionRule):
    """Takes nobody: a plan on this ground rests on the pods that are terminating anyway."""

    name = reason = ""
    view = UsageView.CLEARED  # later promises and reservations must not void this one

    def eligibility(self, asker: Asker) -> Hashable:
        return True

    def covers(self, asker: Asker) -> Callable[[Placement], bool]:
        return lambda _: False


class Preemptor:
    def __init__(self, picker: NodePicker, policy: Policy, shares: Shares) -> None:
        self._picker = picker
        self._cluster = cluster = picker.cluster
        self.preemption_rules = [use.plugin(cluster, use.args) for use in policy.preemption_rules]
        for rule in self.preemption_rules:
            rule.shares = shares
        self.attempts = 0  # at a plan that may evict
        self.decisions: Counter[str] = Counter()  # to evict, by the ground's name
        self.latest_victims = 0
        self._replan_limit = ReplanLimit(cluster)
        self._refused = Undeletable(cluster)
        self.protections = [
            OptedOut(cluster),
            self._refused,
            *(use.plugin(cluster, use.args) for use in policy.protections),
        ]
        self._already_leaving = _AlreadyLeaving(cluster)
        self._budgets = cluster.shared(Budgets)
        self._estimates_by_key: LruCache[Hashable, CostEstimates] = LruCache(_MOST_ESTIMATES)
        self._discerning = [
            each for each in self.preemption_rules if type(each).signature is not PreemptionRule.signature
        ]

    @property
    def reservations(self) -> int:
        return len(self._cluster.reservations.by_uid)

    def signature(self, job: Job) -> Hashable:
        return tuple([rule.signature(job) for rule in self._discerning]) if self._discerning else None

    def applicable(self, asker: Asker) -> list[PreemptionRule]:
        """The grounds that are open to an asker, or may come to be."""
        pod = asker.pod
        may_evict = pod is None or (pod.spec.may_preempt and self._picker.framework(pod).profile.preempts)
        return [each for each in self.preemption_rules if (may_evict or not each.evicts) and each.could_apply(asker)]

    def eligible_rules(self, asker: Asker, now: float) -> Iterator[tuple[PreemptionRule, Hashable]]:
        for rule in self.applicable(asker):
            if rule.due(asker) <= now and (eligibility := rule.eligibility(asker)) is not None:
                yield rule, eligibility

    def protects(self, now: float) -> Hashable:
        return tuple([protection.version(now) for protection in self.protections])

    def next_chance(self, asker: Asker, now: float) -> float | None:
        """When time alone might next open a way."""
        preemption_rules = self.applicable(asker)
        times = [rule.due(asker) for rule in preemption_rules]
        times += [lapse for each in self.protections if preemption_rules and (lapse := each.next_lapse())]
        return min((time for time in times if time > now), default=None)

    def make_room(self, asker: Asker, pods: list[Pod], now: float, *, whole: bool) -> list[Effect] | None:
        """Evicts and promises whatever lets the pods start. None if that changes nothing."""
        uid = asker.job.obj.uid if whole else pods[0].uid
        if not self.preemption_rules or self._replan_limit.is_holding(uid):
            return None
        if (effects := self._make_room(asker, pods, now, whole)) is not None:
            self._replan_limit.note_change(uid)
        return effects

    def _make_room(self, asker: Asker, pods: list[Pod], now: float, whole: bool) -> list[Effect] | None:
        reservations = self._cluster.reservations
        held = (
            [reservation for pod in pods if (reservation := reservations.by_uid.get(pod.uid))]
            if reservations.by_uid
            else []
        )
        effects: list[Effect] | None = None
        if held and not held[0].is_reservation:
            if plan := self._plan(asker, self._already_leaving, True, pods, now, whole):
                return self._carry_out(plan, asker, self._already_leaving, held, now)
            if any(map(self._is_clearing, held)):
                return None
            effects, held = self._withdraw(held), []
        for rule, eligibility in self.eligible_rules(asker, now):
            self.attempts += rule.evicts
            if plan := self._plan(asker, rule, eligibility, pods, now, whole):
                done = self._carry_out(plan, asker, rule, held, now)
                return done if effects is None else effects + (done or [])
        return self._withdraw(held) if held else effects

    def evict_on(self, rule: PreemptionRule, asker: Asker, pods: list[Pod], now: float) -> list[Effect] | None:
        """Makes room for a gang's minimum on a ground that is not the policy's. None unless that takes victims."""
        self.attempts += 1
        plan = self._plan(asker, rule, rule.eligibility(asker), pods, now, whole=True)
        if plan is None or not plan.victims:
            return None
        held = [reservation for pod in pods if (reservation := self._cluster.reservations.by_uid.get(pod.uid))]
        return self._carry_out(plan, asker, rule, held, now)

    def victims(self, asker: Asker, rule: PreemptionRule, now: float) -> Victims:
        return Victims(self._picker, asker, rule, self.protections, now)

    def inherit_nominations(self) -> None:
        """A nomination does not say on what ground it was made. It is firm unless its own queue's pods make way."""
        cluster = self._cluster
        if cluster.reservations.by_uid:
            self._picker.unbound_at_start = {
                uid for gang in cluster.gangs.values() if gang.is_broken for uid in gang.waiting
            }
        reservations = (
            list(cluster.reservations.by_uid.values()) if any(each.is_firm for each in self.preemption_rules) else []
        )
        preemptors = {
            reservation.job.obj.uid
            for reservation in reservations
            if (row := cluster.nodes.row_of.get(reservation.node)) is not None
            for each in cluster.placements.on_row[row].values()
            if each.pod.deleted is not None and each.job is not None and each.job.queue is reservation.job.queue
        }
        for reservation in reservations:
            if reservation.job.obj.uid not in preemptors:
                cluster.reservations.make(replace(reservation, is_ours=True, is_firm=True))

    def spare(self, pod: Pod, now: float) -> None:
        """Takes back an eviction that the API server refused, so that other victims can be sought."""
        self._refused.note(pod, now)
        self._cluster.mark_evicted(pod, None)

    def would_start(self, asker: Asker, pods: list[Pod], now: float, *, whole: bool) -> Plan | None:
        """The plan that eviction would follow. Nothing is changed."""
        for rule, eligibility in self.eligible_rules(asker, now):
            if rule.evicts and (plan := self._plan(asker, rule, eligibility, pods, now, whole)):
                return plan
        return None

    def candidates(self, asker: Asker, pod: Pod, now: float) -> list[Choice]:
        """The cheapest nodes for one pod alone, with their victims, on the first ground that has any."""
        self._budgets.catch_up()
        pod_class = self._picker.framework(pod).pod_class(pod)
        for rule in (rule for rule, _ in self.eligible_rules(asker, now) if rule.evicts):
            search = NodeSearch(CostEstimates(pod_class), Victims(self._picker, asker, rule, self.protections, now))
            choices = islice(iter(partial(search.cheapest, pod), None), CANDIDATES)
            if found := [choice for choice in choices if choice.victims]:
                return found
        return []

    def as_kube_scheduler(self, asker: Asker, now: float) -> Choice | None:
        """The node and victims for one pod alone. As there, a pod that is already terminating may be among them."""
        assert asker.pod is not None
        self._budgets.catch_up()
        pod_class = self._picker.framework(asker.pod).pod_class(asker.pod)
        for rule, _ in self.eligible_rules(asker, now):
            victims = Victims(self._picker, asker, rule, self.protections, now, leaving_are_free=False)
            if (
                rule.evicts
                and (choice := NodeSearch(CostEstimates(pod_class), victims).cheapest(asker.pod))
                and choice.victims
            ):
                with self._cluster.trial() as trial:
                    for victim in choice.victims:
                        trial.remove(victim)
                    falling = victims.falling_with(choice.victims)
                return choice._replace(victims=(*choice.victims, *falling))
        return None

    def _plan(
        self, asker: Asker, rule: PreemptionRule, eligibility: Hashable, pods: list[Pod], now: float, whole: bool
    ) -> Plan | None:
        if rule.keeps_whole_nodes:
            return reserve_nodes(self._picker, asker, pods, whole=whole)
        self._budgets.catch_up()
        job, table = asker.job, self._cluster.nodes
        # Promised pods see fewer rivals than others do, so they do not share estimates.
        reservation = self._cluster.reservations.by_uid.get(pods[0].uid)
        reserved = pods[0].uid if reservation is not None and reservation.sole_user is None else None
        own_gang = asker.gang if not rule.evicts else None
        context = rule, eligibility, job.queue, job.priority, reserved, own_gang, self.protects(now)

        def estimates_for(pod_class: PodClass) -> CostEstimates:
            key = pod_class, context, table.log.end, table.epoch
            return self._estimates_by_key.get(key) or self._estimates_by_key.put(key, CostEstimates(pod_class))

        victims = self.victims(asker, rule, now)
        self._picker.overrules = victims.covers
        try:
            if asker.gang is not None and asker.gang.layout is not None:
                return TopologyPreemption(victims, estimates_for, asker.gang).plan(pods, whole=whole)
            return make_plan(victims, estimates_for, pods, whole=whole)
        finally:
            self._picker.overrules = None

    def _carry_out(
        self, plan: Plan, asker: Asker, rule: PreemptionRule, held: list[PodReservation], now: float
    ) -> list[Effect] | None:
        reservations, names, reserving = self._cluster.reservations, self._cluster.nodes.names, not rule.evicts
        wanted = {each.pod.uid: (names[each.row], reserving) for each in plan.placements}
        victims, keeping = [] if reserving else plan.victims, rule.keeps_whole_nodes
        if not victims and wanted == {each.pod.uid: (each.node, each.is_reservation) for each in held}:
            return None
        # Nominations go first, so that after a crash no pod has been evicted for a claim that is forgotten.
        effects = self._withdraw([each for each in held if each.pod.uid not in wanted])
        is_firm = rule.is_firm or any(each.is_firm for each in held)
        rule.note_taken(plan.placements, victims)
        for placement in plan.placements:
            pod, node = placement.pod, names[placement.row]
            old = reservations.by_uid.get(pod.uid)
            serial = (
                old.serial if old and (old.node, old.is_reservation) == (node, reserving) else reservations.log.end + 1
            )
            if not reserving and self._picker.is_kept_from(pod, placement.row):
                keepers = reservations.on_node.get(node, {}).values()  # none, if the node is only held
                self._withdraw([each for each in keepers if each.sole_user is not None])
            user = (asker.gang if asker.gang and not asker.gang.is_ready else pod.uid) if keeping else None
            reservation = PodReservation(pod, asker.job, node, is_ours=True, is_reservation=reserving, is_firm=is_firm)
            granted = placement.amounts if placement.allocations else ()
            reservations.make(replace(reservation, serial=serial, sole_user=user, granted=granted))
            if not reserving:
                effects.append(Nominate(pod, node))
        if victims:
            self.decisions[rule.name] += 1
            self.latest_victims = len(victims)
        for victim in victims:
            effects.append(
                Evict(self._cluster.mark_evicted(victim.pod, now), names[victim.row], rule.reason, asker.job.obj)
            )
        return effects

    def _is_clearing(self, reservation: PodReservation) -> bool:
        row, pod_class = (
            self._cluster.nodes.row_of.get(reservation.node),
            self._picker.framework(reservation.pod).pod_class(reservation.pod),
        )
        return row is not None and any(plugin.is_clearing(ask, row) for plugin, ask in pod_class.allocators)

    def _withdraw(self, held: list[PodReservation]) -> list[Effect]:
        for reservation in held:
            self._cluster.reservations.withdraw(reservation.pod.uid)
        return [Nominate(reservation.pod, "") for reservation in held if not reservation.is_reservation]
