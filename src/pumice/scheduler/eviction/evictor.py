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
from pumice.cluster.promises import Promise
from pumice.cluster.queues import Outlook
from pumice.framework.cached import Recent
from pumice.framework.needs import Needs
from pumice.framework.policy import Policy
from pumice.framework.sharing import Asker, Ground, Shares
from pumice.plugins.victims.budgets import Budgets
from pumice.plugins.victims.protections import OptedOut, Undeletable
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.eviction.clearing import Clearing
from pumice.scheduler.eviction.damper import Damper
from pumice.scheduler.eviction.plan import Plan, make_plan
from pumice.scheduler.eviction.reservation import reserve_nodes
from pumice.scheduler.eviction.survey import CANDIDATES, Search, Survey
from pumice.scheduler.eviction.victims import Choice, Victims

_MOST_SURVEYS = 64


class _AlreadyLeaving(Ground):
    """Takes nobody: a plan on this ground rests on the pods that are terminating anyway."""

    name = reason = ""
    outlook = Outlook.CLEARED  # later promises and reservations must not void this one

    def opening(self, asker: Asker) -> Hashable:
        return True

    def covers(self, asker: Asker) -> Callable[[Placement], bool]:
        return lambda _: False


class Evictor:
    def __init__(self, chooser: Chooser, policy: Policy, shares: Shares) -> None:
        self._chooser = chooser
        self._cluster = cluster = chooser.cluster
        self.grounds = [use.plugin(cluster, use.args) for use in policy.grounds]
        for ground in self.grounds:
            ground.shares = shares
        self.attempts = 0  # at a plan that may evict
        self.decisions: Counter[str] = Counter()  # to evict, by the ground's name
        self.latest_victims = 0
        self._damper = Damper(cluster)
        self._refused = Undeletable(cluster)
        self.protections = [
            OptedOut(cluster),
            self._refused,
            *(use.plugin(cluster, use.args) for use in policy.protections),
        ]
        self._already_leaving = _AlreadyLeaving(cluster)
        self._budgets = cluster.shared(Budgets)
        self._surveys: Recent[Hashable, Survey] = Recent(_MOST_SURVEYS)
        self._discerning = [each for each in self.grounds if type(each).likeness is not Ground.likeness]

    @property
    def promises(self) -> int:
        return len(self._cluster.promises.by_uid)

    def likeness(self, job: Job) -> Hashable:
        return tuple([ground.likeness(job) for ground in self._discerning]) if self._discerning else None

    def applicable(self, asker: Asker) -> list[Ground]:
        """The grounds that are open to an asker, or may come to be."""
        pod = asker.pod
        may_evict = pod is None or (pod.spec.may_preempt and self._chooser.judge(pod).profile.preempts)
        return [each for each in self.grounds if (may_evict or not each.evicts) and each.could_apply(asker)]

    def openings(self, asker: Asker, now: float) -> Iterator[tuple[Ground, Hashable]]:
        for ground in self.applicable(asker):
            if ground.due(asker) <= now and (opening := ground.opening(asker)) is not None:
                yield ground, opening

    def shields(self, now: float) -> Hashable:
        return tuple([protection.version(now) for protection in self.protections])

    def next_chance(self, asker: Asker, now: float) -> float | None:
        """When time alone might next open a way."""
        grounds = self.applicable(asker)
        times = [ground.due(asker) for ground in grounds]
        times += [lapse for each in self.protections if grounds and (lapse := each.next_lapse())]
        return min((time for time in times if time > now), default=None)

    def make_room(self, asker: Asker, pods: list[Pod], now: float, *, whole: bool) -> list[Effect] | None:
        """Evicts and promises whatever lets the pods start. None if that changes nothing."""
        uid = asker.job.obj.uid if whole else pods[0].uid
        if not self.grounds or self._damper.is_holding(uid):
            return None
        if (effects := self._make_room(asker, pods, now, whole)) is not None:
            self._damper.note_change(uid)
        return effects

    def _make_room(self, asker: Asker, pods: list[Pod], now: float, whole: bool) -> list[Effect] | None:
        promises = self._cluster.promises
        held = [promise for pod in pods if (promise := promises.by_uid.get(pod.uid))] if promises.by_uid else []
        effects: list[Effect] | None = None
        if held and not held[0].is_reservation:
            if plan := self._plan(asker, self._already_leaving, True, pods, now, whole):
                return self._carry_out(plan, asker, self._already_leaving, held, now)
            if any(map(self._is_clearing, held)):
                return None
            effects, held = self._withdraw(held), []
        for ground, opening in self.openings(asker, now):
            self.attempts += ground.evicts
            if plan := self._plan(asker, ground, opening, pods, now, whole):
                done = self._carry_out(plan, asker, ground, held, now)
                return done if effects is None else effects + (done or [])
        return self._withdraw(held) if held else effects

    def evict_on(self, ground: Ground, asker: Asker, pods: list[Pod], now: float) -> list[Effect] | None:
        """Makes room for a gang's minimum on a ground that is not the policy's. None unless that takes victims."""
        self.attempts += 1
        plan = self._plan(asker, ground, ground.opening(asker), pods, now, whole=True)
        if plan is None or not plan.victims:
            return None
        held = [promise for pod in pods if (promise := self._cluster.promises.by_uid.get(pod.uid))]
        return self._carry_out(plan, asker, ground, held, now)

    def victims(self, asker: Asker, ground: Ground, now: float) -> Victims:
        return Victims(self._chooser, asker, ground, self.protections, now)

    def inherit_promises(self) -> None:
        """A nomination does not say on what ground it was made. It is firm unless its own queue's pods make way."""
        cluster = self._cluster
        if cluster.promises.by_uid:
            self._chooser.cut_short = {uid for gang in cluster.gangs.values() if gang.is_broken for uid in gang.waiting}
        promises = list(cluster.promises.by_uid.values()) if any(each.is_firm for each in self.grounds) else []
        preemptors = {
            promise.job.obj.uid
            for promise in promises
            if (row := cluster.nodes.row_of.get(promise.node)) is not None
            for each in cluster.placements.on_row[row].values()
            if each.pod.deleted is not None and each.job is not None and each.job.queue is promise.job.queue
        }
        for promise in promises:
            if promise.job.obj.uid not in preemptors:
                cluster.promises.make(replace(promise, is_ours=True, is_firm=True))

    def spare(self, pod: Pod, now: float) -> None:
        """Takes back an eviction that the API server refused, so that other victims can be sought."""
        self._refused.note(pod, now)
        self._cluster.mark_evicted(pod, None)

    def would_start(self, asker: Asker, pods: list[Pod], now: float, *, whole: bool) -> Plan | None:
        """The plan that eviction would follow. Nothing is changed."""
        for ground, opening in self.openings(asker, now):
            if ground.evicts and (plan := self._plan(asker, ground, opening, pods, now, whole)):
                return plan
        return None

    def candidates(self, asker: Asker, pod: Pod, now: float) -> list[Choice]:
        """The cheapest nodes for one pod alone, with their victims, on the first ground that has any."""
        self._budgets.catch_up()
        needs = self._chooser.judge(pod).needs(pod)
        for ground in (ground for ground, _ in self.openings(asker, now) if ground.evicts):
            search = Search(Survey(needs), Victims(self._chooser, asker, ground, self.protections, now))
            choices = islice(iter(partial(search.cheapest, pod), None), CANDIDATES)
            if found := [choice for choice in choices if choice.victims]:
                return found
        return []

    def as_kube_scheduler(self, asker: Asker, now: float) -> Choice | None:
        """The node and victims for one pod alone. As there, a pod that is already terminating may be among them."""
        assert asker.pod is not None
        self._budgets.catch_up()
        needs = self._chooser.judge(asker.pod).needs(asker.pod)
        for ground, _ in self.openings(asker, now):
            victims = Victims(self._chooser, asker, ground, self.protections, now, leaving_are_free=False)
            if ground.evicts and (choice := Search(Survey(needs), victims).cheapest(asker.pod)) and choice.victims:
                with self._cluster.trial() as trial:
                    for victim in choice.victims:
                        trial.remove(victim)
                    falling = victims.falling_with(choice.victims)
                return choice._replace(victims=(*choice.victims, *falling))
        return None

    def _plan(
        self, asker: Asker, ground: Ground, opening: Hashable, pods: list[Pod], now: float, whole: bool
    ) -> Plan | None:
        if ground.keeps_whole_nodes:
            return reserve_nodes(self._chooser, asker, pods, whole=whole)
        self._budgets.catch_up()
        job, table = asker.job, self._cluster.nodes
        # Promised pods see fewer rivals than others do, so they do not share estimates.
        promise = self._cluster.promises.by_uid.get(pods[0].uid)
        promised = pods[0].uid if promise is not None and promise.sole_user is None else None
        own_gang = asker.gang if not ground.evicts else None
        context = ground, opening, job.queue, job.priority, promised, own_gang, self.shields(now)

        def survey_for(needs: Needs) -> Survey:
            key = needs, context, table.log.end, table.layout
            return self._surveys.get(key) or self._surveys.put(key, Survey(needs))

        victims = self.victims(asker, ground, now)
        self._chooser.overrules = victims.covers
        try:
            if asker.gang is not None and asker.gang.layout is not None:
                return Clearing(victims, survey_for, asker.gang).plan(pods, whole=whole)
            return make_plan(victims, survey_for, pods, whole=whole)
        finally:
            self._chooser.overrules = None

    def _carry_out(
        self, plan: Plan, asker: Asker, ground: Ground, held: list[Promise], now: float
    ) -> list[Effect] | None:
        promises, names, reserving = self._cluster.promises, self._cluster.nodes.names, not ground.evicts
        wanted = {each.pod.uid: (names[each.row], reserving) for each in plan.placements}
        victims, keeping = [] if reserving else plan.victims, ground.keeps_whole_nodes
        if not victims and wanted == {each.pod.uid: (each.node, each.is_reservation) for each in held}:
            return None
        # Nominations go first, so that after a crash no pod has been evicted for a claim that is forgotten.
        effects = self._withdraw([each for each in held if each.pod.uid not in wanted])
        is_firm = ground.is_firm or any(each.is_firm for each in held)
        ground.note_taken(plan.placements, victims)
        for placement in plan.placements:
            pod, node = placement.pod, names[placement.row]
            old = promises.by_uid.get(pod.uid)
            serial = old.serial if old and (old.node, old.is_reservation) == (node, reserving) else promises.log.end + 1
            if not reserving and self._chooser.is_kept_from(pod, placement.row):
                keepers = promises.on_node.get(node, {}).values()  # none, if the node is only held
                self._withdraw([each for each in keepers if each.sole_user is not None])
            user = (asker.gang if asker.gang and not asker.gang.is_ready else pod.uid) if keeping else None
            promise = Promise(pod, asker.job, node, is_ours=True, is_reservation=reserving, is_firm=is_firm)
            granted = placement.amounts if placement.grants else ()
            promises.make(replace(promise, serial=serial, sole_user=user, granted=granted))
            if not reserving:
                effects.append(Nominate(pod, node))
        if victims:
            self.decisions[ground.name] += 1
            self.latest_victims = len(victims)
        for victim in victims:
            effects.append(
                Evict(self._cluster.mark_evicted(victim.pod, now), names[victim.row], ground.reason, asker.job.obj)
            )
        return effects

    def _is_clearing(self, promise: Promise) -> bool:
        row, needs = self._cluster.nodes.row_of.get(promise.node), self._chooser.judge(promise.pod).needs(promise.pod)
        return row is not None and any(plugin.is_clearing(ask, row) for plugin, ask in needs.granting)

    def _withdraw(self, held: list[Promise]) -> list[Effect]:
        for promise in held:
            self._cluster.promises.withdraw(promise.pod.uid)
        return [Nominate(promise.pod, "") for promise in held if not promise.is_reservation]
