"""The scheduling cycle: admit what may be tried, then take turns in order, making room where there is a right to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pumice.api.effects import Bind, Effect, Evict, Failure
from pumice.api.kinds import HYPER_NODE, JOB, NODE, POD, QUEUE, RESOURCE_CLAIM
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.queue import QUEUE_GATE
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import GROUP_KINDS, Gang
from pumice.cluster.placements import Placement
from pumice.cluster.promises import Promise
from pumice.cluster.queues import Excess
from pumice.framework.policy import Policy
from pumice.framework.sharing import Asker
from pumice.plugins.waits.past_use import PastUse
from pumice.scheduler.admission import Admission
from pumice.scheduler.arrangement import Arrangement, least_charge
from pumice.scheduler.assembly import charge_of, least_needed, place_gang
from pumice.scheduler.backfill.keeper import Keeper
from pumice.scheduler.backlog import Line, Turn
from pumice.scheduler.binding import Binder
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.chronicle import Chronicle
from pumice.scheduler.eviction.deadlocks import Deadlocks
from pumice.scheduler.eviction.evictor import Evictor
from pumice.scheduler.eviction.overdrafts import Overdrafts
from pumice.scheduler.eviction.shuffle import Shuffler
from pumice.scheduler.eviction.vigil import Vigil
from pumice.scheduler.extenders.consultant import Consultant
from pumice.scheduler.extenders.dialogue import Caller
from pumice.scheduler.filing import Filing
from pumice.scheduler.mending import Mender
from pumice.scheduler.order import Order
from pumice.scheduler.queue_gate import QueueGate
from pumice.scheduler.setbacks import Setbacks
from pumice.scheduler.steward import Steward


class Scheduler:
    def __init__(self, cluster: Cluster, policy: Policy, call: Caller | None = None) -> None:
        self.cluster = cluster
        self.shares = policy.shares.plugin(cluster, policy.shares.args)
        self.chooser = Chooser(cluster, policy)
        self.order = Order(cluster, policy)
        self.evictor = Evictor(self.chooser, policy, self.shares)
        self.admission = Admission(cluster, policy, self.order, self.shares, self.evictor)
        self.filing = Filing(self.chooser, self.order, self.admission, self.shares, self.evictor.likeness)
        self.backlog = self.filing.backlog
        self.keeper = Keeper(self.chooser, self.filing, self.shares, policy.patience) if policy.patience else None
        self._past = PastUse(cluster, policy.half_life) if policy.half_life else None
        self.chronicle = Chronicle(cluster.store, self._past) if self._past else None
        self.shares.past_share = self._past.share if self._past else None
        self.gate = QueueGate(cluster, self.order, self.admission, self.evictor)
        self.setbacks = Setbacks(self.chooser, self.filing)
        self.binder = Binder(self.chooser, self._give_up, self.bind_failed, gangs=policy.gangs)
        self.tidier = self.binder.tidier
        parts = self.chooser, self.filing, self.evictor, self.admission
        self.consultant = Consultant(policy.extenders, *parts, call) if policy.extenders else None
        intake = cluster.intake
        self.steward = Steward(self.chooser, intake, self._pod_changed, self._gang_changed) if intake else None
        overdraft = policy.overdraft
        self._overdrafts = overdraft and Overdrafts(self.evictor, overdraft.plugin(cluster, overdraft.args))
        self.touched: dict[Gang, None] = {}  # the gangs whose status may be out of date
        self.now = 0.0
        self.node_selector = policy.node_selector
        self._mender = Mender(self.chooser, self.backlog)
        self._deadlocks = Deadlocks(self.chooser, self.evictor, self.filing, self.asker)
        self._vigil = Vigil(self.backlog, self.evictor)
        self._shuffler = Shuffler(self.chooser, policy, self.evictor) if policy.routines else None
        self._queues_have_changed = True
        self._demand_has_changed = False
        self._has_unwatched_placements = False
        self._network_version = 0

    @property
    def busy(self) -> bool:
        news, filing = self.cluster.news, self.filing
        is_noted = filing.is_due or self._demand_has_changed or self._queues_have_changed or self.admission.is_due
        has_news = news.nodes or news.pods or news.kinds or news.stirred or news.supplied
        is_noted = is_noted or bool(self.steward and self.steward.is_due) or bool(self.keeper and self.keeper.is_due)
        return bool(is_noted or has_news or self.gate.noted or self.backlog.is_awake)

    @property
    def next_wake(self) -> float | None:
        parts = self.setbacks, self._vigil, self.admission, self.steward, self._overdrafts, self._shuffler, self.keeper
        times = [part.next_wake for part in (*parts, self._deadlocks) if part]
        return min((time for time in times if time is not None), default=None)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """Takes in a change that is already in the store. If there are both objects, they have one UID."""
        if self.binder.errands or self.binder.pacer.writes:
            self.binder.changed(kind, old, new)
        if kind is POD:
            if self.consultant:
                self.consultant.pod_changed(old, new)
            if self.gate.pods or (new and (new.spec.gates or QUEUE_GATE in new.annotations)):
                self.gate.see(old, new)
            self._pod_changed(old, new)
        elif kind is NODE:
            is_ours = not self.node_selector or (new and not self.node_selector.isdisjoint(new.labels.items()))
            self.cluster.update_node((new or old).name, new if is_ours else None)
        elif kind in GROUP_KINDS:
            gang = self.cluster.update_group((kind, (new or old).key), new)
            self.touched[gang] = None
            is_same = old and new and old.body.spec == new.body.spec and old.annotations == new.annotations
            if self.keeper and not is_same:
                self.keeper.declarations_changed(gang)
            if not is_same or not self.admission.has_admitted(gang):
                self._gang_changed(gang)
        else:
            self.cluster.update_object(kind, old, new)
            self._queues_have_changed |= kind is QUEUE or self.cluster.must_reassign
            self._demand_has_changed |= kind is HYPER_NODE and self._network_version != self.cluster.network.version
            if kind is JOB:
                self._claims_changed(self.admission.job_changed(old, new))
            if kind is RESOURCE_CLAIM:
                for pod in list(self.cluster.claimants.get((new or old).key, {}).values()):
                    self._pod_changed(pod, pod)
            for gang in self.cluster.reconsider_priorities(kind, new or old):
                self._gang_changed(gang)

    def bind_failed(self, bind: Bind, now: float, message: str = "") -> None:
        self.binder.refused(bind)
        self.setbacks.binding_failed(bind, now, message)

    def evict_failed(self, evict: Evict, failure: Failure, now: float) -> None:
        pod = self.cluster.store.get(POD, evict.pod.key)
        if pod is None or pod.uid != evict.pod.uid or failure is Failure.GONE:
            return
        if failure is Failure.REFUSED:
            self.evictor.spare(pod, now)
            self._member_changed(self.cluster.gang_of(pod))
        else:
            self.setbacks.eviction_failed(evict, now)

    def admit(self, now: float) -> None:
        """The first half of a cycle: brings the queues, admission and the backlog up to date."""
        self.now, news = now, self.cluster.news
        self._claims_changed(self.admission.advance(now))
        if self._shuffler:
            self._shuffler.advance(now)
        for pod in self.setbacks.rested(now):
            self._pod_changed(pod, pod)
        if self._queues_have_changed:
            self._define_queues()
        if self.keeper:
            self.keeper.advance(now)
        if self._past and self.chronicle:
            self.chronicle.read()
            self._past.advance(now)
            self.backlog.rota.expire()
        if self.steward:
            self.steward.review(now)
        if self._network_version != self.cluster.network.version:
            self._network_version = self.cluster.network.version
            for gang in self.cluster.gangs.values():
                self._member_changed(gang if gang.layout else None)
        if self._demand_has_changed or news.nodes or news.kinds:
            self._demand_has_changed = False
            news.round += 1
            self.backlog.rota.expire()
            self.admission.is_due |= self.admission.holds_any
        for gang in self.touched:
            self.admission.recount(gang)
        self.touched |= self.filing.gangs
        self._vigil.look(now, room_has_changed=bool(news.nodes))
        self._hear_news()
        self.filing.file_noted()
        if self.admission.is_due or (self.admission.next_wake or math.inf) <= now:
            for gang in self.admission.admit_held(now):
                self.touched[gang] = self.filing.gangs[gang] = None
            self.filing.file_noted()

    def allocate(self, limit: int | None = None) -> list[Effect]:
        """The second half: takes turns in order, until none is left that could succeed or `limit` have been taken."""
        effects: list[Effect] = [*self.setbacks.evictions_to_repeat(self.now)]
        backlog, filing, news = self.backlog, self.filing, self.cluster.news
        if steward := self.steward:
            if self._overdrafts:
                effects += steward.screen([*self._overdrafts.collect(self.now)])
                steward.review(self.now)
                filing.file_noted()
            effects += steward.take_writes()
        attempts = self.evictor.attempts
        taken, next_turn = 0, self.keeper.next_turn if self.keeper else backlog.first
        while taken != limit and (turn := next_turn() or self._after_the_last_turn()) is not None:
            taken += 1
            effects += self._take(turn)
            if steward and steward.is_due:
                steward.review(self.now)
            if news.nodes or news.stirred or backlog.minds_every_pod or self.keeper:
                self._hear_news()
            else:
                news.pods.clear()
            if filing.is_due:
                filing.file_noted()
        if released := self._deadlocks.release(self.now):
            effects += self._follow_plan(*released)
        if self.evictor.attempts != attempts and not steward:
            effects, spared = self.setbacks.without_needless_bindings(effects, self.now)
            for pod in spared:
                self._pod_changed(pod, pod)
        for evict in self._shuffler.evictions() if self._shuffler and limit != 0 else ():
            effects.append(evict)
            self._member_changed(self.cluster.gang_of(evict.pod))
        if self._past and taken:
            self._past.advance(self.now)
        self.cluster.placements.trim_logs()
        self.cluster.sweep_if_due()
        return effects

    def asker(self, turn: Turn) -> Asker:
        is_whole = isinstance(turn.owner, Gang)
        cluster, gang = self.cluster, turn.gang
        amounts = least_needed(cluster, gang, turn.pods) if gang and is_whole else charge_of(cluster, turn.pods[0])
        if gang and gang.layout:
            amounts = least_charge(self.chooser, gang, turn.pods, whole=is_whole)
        return Asker(turn.job, turn.gang, amounts, turn.pods[0])

    def _take(self, turn: Turn) -> list[Effect]:
        line, job, gang = turn.line, turn.job, turn.gang
        assert line is not None
        if job.queue.problem:
            self.backlog.block(line)
            return []
        if self.steward and gang is not None and self.steward.sends_to_rest(gang, self.now):
            return []
        if self.backlog.is_contested and self.shares.is_short() and self._must_yield(turn):
            self.backlog.give_way(line)
            return []
        if self.consultant and self.consultant.holds(turn):
            return []
        limits_met: list[Excess] = []
        is_current = turn.context == self.cluster.news.context  # asked now, since the attempt may advance it
        if gang is not None and gang.layout is not None:
            placed = Arrangement(self.chooser, gang, limits_met).place(turn.pods, whole=turn.owner is gang)
            for placement in placed if turn.owner is not gang else ():
                self.filing.drop_pod(placement.pod.uid)
        elif turn.owner is gang and gang is not None and gang.is_broken and not self.consultant:
            placed = self._mender.place(gang, turn.pods, limits_met)
        elif isinstance(turn.owner, Gang):
            placed = place_gang(self.chooser, turn.owner, turn.pods, limits_met)
        else:
            placed = self._place_single(turn, line, limits_met)
        if not placed:
            if isinstance(turn.owner, Gang) and turn.owner.is_broken:
                self._deadlocks.failed(turn.owner, self.now)
            if self.steward and gang is not None and gang.terms is not None:
                if turn.owner is gang and gang.holds:
                    self.steward.not_gathered(gang, job, self.now)
                elif gang.terms.patience and not limits_met:
                    count = sum(1 for _ in self.filing.pods_of(turn))
                    self.steward.found_no_node(gang, turn.pods[0].uid, count, self.now)
            return self._make_room(turn, line, limits_met, is_current=is_current)
        self.filing.drop(turn)
        for placement in placed:
            self.cluster.stop_waiting(placement.pod)
        if gang is not None:
            self.admission.recount(gang)
            self._member_changed(gang)
        self._has_unwatched_placements = True
        if self.steward and gang is not None and placed[0].pod.uid in gang.holds:
            self.steward.gathered(gang, self.now)
            return []
        return self.binder.bind(placed)

    def _must_yield(self, turn: Turn) -> bool:
        if turn.pods[0].uid in self.cluster.promises.by_uid or (turn.gang is not None and turn.gang.has_lost_members):
            return False
        return self.shares.must_yield(turn.job.queue, self.asker(turn).amounts)

    def _place_single(self, turn: Turn, line: Line, limits_met: list[Excess]) -> list[Placement]:
        pod, gang = turn.pods[0], turn.gang
        if gang is not None and gang.holds and self.steward and (taken := self.steward.take_over(pod, turn.job, gang)):
            return [taken]
        needs = line.needs[0] if turn.context == self.cluster.news.context else self.chooser.judge(pod).needs(pod)
        found = self.chooser.placement(pod, needs, turn.job, turn.gang)
        if isinstance(found, Placement):
            self.cluster.placements.settle(found)
            return [found]
        if found is not None:
            limits_met.append(found)
        return []

    def _make_room(self, turn: Turn, line: Line, limits_met: list[Excess], *, is_current: bool) -> list[Effect]:
        asker = self.asker(turn)
        if self.consultant and self.consultant.holds_eviction(turn, asker):
            return []
        effects = self.evictor.make_room(asker, turn.pods, self.now, whole=isinstance(turn.owner, Gang))
        self.cluster.placements.trim_logs()
        if effects is not None:
            return self._follow_plan(turn, effects)
        # A line stands for what its turns needed when they were filed. If this one's needs have changed since, its
        # failure says nothing about the others.
        if not is_current and self.filing.shape(turn)[0] != line.shape:
            self.filing.note_again(turn)
            return []
        held = self._block(turn, line, limits_met)
        if not held or held[0].is_reservation:
            self._vigil.watch(line, asker, self.now)
        if self.keeper:
            self.keeper.failed(turn, line)
        return [write for needs in line.needs for write in needs.unblocking()]

    def _follow_plan(self, turn: Turn, effects: list[Effect]) -> list[Effect]:
        self.filing.note_again(turn, alone=True)
        if evictions := [effect for effect in effects if isinstance(effect, Evict)]:
            self._await_victims(turn, evictions)
        return self.steward.screen(effects) if self.steward else effects

    def _await_victims(self, turn: Turn, evictions: list[Evict]) -> None:
        for evict in evictions:
            self._member_changed(self.cluster.gang_of(evict.pod))
        self.backlog.rota.expire()
        # Otherwise only an attempt can tell which limits to mind.
        if not turn.job.queue.is_bounded and not turn.job.accounts and not self.steward:
            self.filing.file_noted()
            if (refiled := self.filing.turn_of(turn.owner)) and refiled.line:
                self._block(refiled, refiled.line, [])

    def _block(self, turn: Turn, line: Line, limits_met: list[Excess]) -> list[Promise]:
        """Puts a line to sleep. Returns the promises that its first turn holds."""
        promises, row_of = self.cluster.promises.by_uid, self.cluster.nodes.row_of
        held = [promises[pod.uid] for pod in turn.pods if pod.uid in promises] if promises else []
        rows = frozenset(row_of.get(each.node, -1) for each in held) if held and self.evictor.grounds else None
        self.backlog.block(line, (excess.account for excess in limits_met), rows)
        return held

    def _after_the_last_turn(self) -> Turn | None:
        """What was placed may have put a queue above its share, and so opened a way for another."""
        if self._has_unwatched_placements:
            self._has_unwatched_placements = False
            self.cluster.news.round += 1
            self._vigil.look(self.now, room_has_changed=False)
            self.admission.is_due |= self.admission.holds_any and bool(self.evictor.grounds)
        if (turn := self.backlog.first()) is None:
            self.admission.all_were_tried()
            self.chooser.cut_short.clear()
        return turn

    def _define_queues(self) -> None:
        self._queues_have_changed = False
        if self.cluster.queues.define(self.shares.specs()):
            self._demand_has_changed = True
            self.admission.recount_all()
            if self.keeper:
                self.keeper.start_afresh()
            self.touched |= dict.fromkeys(self.admission.held_back)
            for line in list(self.backlog.failed):
                self.backlog.wake(line)
        gangs, pods = self.cluster.reassign()
        for gang in gangs:
            self._gang_changed(gang)
        for pod in pods:
            self.changed(POD, pod, pod)

    def _give_up(self, pods: Sequence[Pod], blamed: Bind | None, now: float) -> None:
        for pod in self.setbacks.give_up(pods, blamed, now):
            self._member_changed(self.cluster.gang_of(pod))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        cluster, setbacks = self.cluster, self.setbacks
        if old is not None:
            if setbacks.failures and (new is None or new.node_name):
                setbacks.forget(old.uid)
            if new is not None and (placement := cluster.confirms(old, new)) is not None:
                if placement.gang is not None:
                    self.touched[placement.gang] = None
                return
            self._member_changed(cluster.gang_of(old))
            if self.tidier.untidy:
                self.tidier.forget(old)
            if new is None:
                cluster.remove_pod(old)
                self.filing.drop_pod(old.uid)
        self._demand_has_changed = True
        if new is not None:
            self._member_changed(gang := cluster.update_pod(old, new))
            if new.annotations or new.labels:
                self.tidier.see(new)
            if new.uid in cluster.waiting:
                if gang is None or old is not None or self.filing.is_growing(gang):  # or its gang's turn is its own
                    self.filing.pods[new.uid] = new
            elif old is not None:
                self.filing.drop_pod(new.uid)

    def _member_changed(self, gang: Gang | None) -> None:
        if gang is not None:
            self.touched[gang] = None
            if gang.waiting or self.filing.is_growing(gang):
                self.filing.gangs[gang] = None

    def _gang_changed(self, gang: Gang) -> None:
        self.filing.gangs[gang] = None
        self.filing.pods |= gang.waiting
        self._demand_has_changed = True

    def _claims_changed(self, gangs: list[Gang]) -> None:
        for gang in gangs:
            self.touched[gang] = None
            self._demand_has_changed = True

    def _hear_news(self) -> None:
        news = self.cluster.news
        if news.kinds:
            for turn in self.backlog.blocked_turns_reading(news.kinds):
                self.filing.note_again(turn)
            news.kinds.clear()
        while news.stirred:
            if (pod := self.cluster.store.get(POD, news.stirred.popitem()[0])) and self.cluster.is_waiting(pod):
                self._pod_changed(pod, pod)
        self.backlog.hear(news)
        if self.keeper:
            self.keeper.hear(news)
        news.supplied = False
        news.nodes.clear()
        news.pods.clear()
        news.accounts.clear()
