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
from pumice.cluster.queues import OverLimit
from pumice.cluster.reservations import PodReservation
from pumice.framework.policy import Policy
from pumice.framework.sharing import Asker
from pumice.plugins.short_waits.past_use import PastUse
from pumice.scheduler.admission.admission import Admission
from pumice.scheduler.admission.queue_gate import QueueGate
from pumice.scheduler.backfill.backfill import Backfill
from pumice.scheduler.backlog.backlog import Bucket, PendingUnit
from pumice.scheduler.backlog.preemption_hints import PreemptionHints
from pumice.scheduler.backlog.updates import BacklogUpdates
from pumice.scheduler.binding.backoff import BindBackoff
from pumice.scheduler.binding.binder import Binder
from pumice.scheduler.deadlocks import Deadlocks
from pumice.scheduler.extenders.calls import Caller
from pumice.scheduler.extenders.extenders import Extenders
from pumice.scheduler.fair_share import UsageCheckpoint
from pumice.scheduler.order import Order
from pumice.scheduler.over_quota import OverQuotaEviction
from pumice.scheduler.placeholders import Placeholders
from pumice.scheduler.placement.gang import charge_of, least_needed, place_gang
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.repair import GangRepair
from pumice.scheduler.placement.subgroups import TopologyPlacer, least_charge
from pumice.scheduler.preemption.preemptor import Preemptor
from pumice.scheduler.shuffle import Shuffle


class Scheduler:
    def __init__(self, cluster: Cluster, policy: Policy, call: Caller | None = None) -> None:
        self.cluster = cluster
        self.shares = policy.shares.plugin(cluster, policy.shares.args)
        self.picker = NodePicker(cluster, policy)
        self.order = Order(cluster, policy)
        self.preemptor = Preemptor(self.picker, policy, self.shares)
        self.admission = Admission(cluster, policy, self.order, self.shares, self.preemptor)
        self.updates = BacklogUpdates(self.picker, self.order, self.admission, self.shares, self.preemptor.signature)
        self.backlog = self.updates.backlog
        self.backfill = Backfill(self.picker, self.updates, self.shares, policy.patience) if policy.patience else None
        self._past = PastUse(cluster, policy.half_life) if policy.half_life else None
        self.checkpoint = UsageCheckpoint(cluster.store, self._past) if self._past else None
        self.shares.past_share = self._past.share if self._past else None
        self.gate = QueueGate(cluster, self.order, self.admission, self.preemptor)
        self.backoff = BindBackoff(self.picker, self.updates)
        self.binder = Binder(self.picker, self._give_up, self.bind_failed, gangs=policy.gangs)
        self.cleanup = self.binder.cleanup
        parts = self.picker, self.updates, self.preemptor, self.admission
        self.extender_calls = Extenders(policy.extenders, *parts, call) if policy.extenders else None
        applications = cluster.applications
        self.placeholders = (
            Placeholders(self.picker, applications, self._pod_changed, self._gang_changed) if applications else None
        )
        over_quota_rule = policy.over_quota_rule
        self._over_quota = over_quota_rule and OverQuotaEviction(
            self.preemptor, over_quota_rule.plugin(cluster, over_quota_rule.args)
        )
        self.touched: dict[Gang, None] = {}  # the gangs whose status may be out of date
        self.now = 0.0
        self.node_selector = policy.node_selector
        self._repair = GangRepair(self.picker, self.backlog)
        self._deadlocks = Deadlocks(self.picker, self.preemptor, self.updates, self.asker)
        self._preemption_hints = PreemptionHints(self.backlog, self.preemptor)
        self._shuffle = Shuffle(self.picker, policy, self.preemptor) if policy.periodics else None
        self._queues_have_changed = True
        self._demand_has_changed = False
        self._has_unwatched_placements = False
        self._network_version = 0

    @property
    def busy(self) -> bool:
        changes, updates = self.cluster.changes, self.updates
        is_noted = updates.is_due or self._demand_has_changed or self._queues_have_changed or self.admission.is_due
        has_changes = changes.nodes or changes.pods or changes.kinds or changes.requeue or changes.supplied
        is_noted = (
            is_noted
            or bool(self.placeholders and self.placeholders.is_due)
            or bool(self.backfill and self.backfill.is_due)
        )
        return bool(is_noted or has_changes or self.gate.noted or self.backlog.is_awake)

    @property
    def next_wake(self) -> float | None:
        parts = (
            self.backoff,
            self._preemption_hints,
            self.admission,
            self.placeholders,
            self._over_quota,
            self._shuffle,
            self.backfill,
        )
        times = [part.next_wake for part in (*parts, self._deadlocks) if part]
        return min((time for time in times if time is not None), default=None)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """Takes in a change that is already in the store. If there are both objects, they have one UID."""
        if self.binder.bindings or self.binder.pacer.writes:
            self.binder.changed(kind, old, new)
        if kind is POD:
            if self.extender_calls:
                self.extender_calls.pod_changed(old, new)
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
            if self.backfill and not is_same:
                self.backfill.declarations_changed(gang)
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
        self.backoff.binding_failed(bind, now, message)

    def evict_failed(self, evict: Evict, failure: Failure, now: float) -> None:
        pod = self.cluster.store.get(POD, evict.pod.key)
        if pod is None or pod.uid != evict.pod.uid or failure is Failure.GONE:
            return
        if failure is Failure.REFUSED:
            self.preemptor.spare(pod, now)
            self._member_changed(self.cluster.gang_of(pod))
        else:
            self.backoff.eviction_failed(evict, now)

    def admit(self, now: float) -> None:
        """The first half of a cycle: brings the queues, admission and the backlog up to date."""
        self.now, changes = now, self.cluster.changes
        self._claims_changed(self.admission.advance(now))
        if self._shuffle:
            self._shuffle.advance(now)
        for pod in self.backoff.rested(now):
            self._pod_changed(pod, pod)
        if self._queues_have_changed:
            self._define_queues()
        if self.backfill:
            self.backfill.advance(now)
        if self._past and self.checkpoint:
            self.checkpoint.read()
            self._past.advance(now)
            self.backlog.queue_order.expire()
        if self.placeholders:
            self.placeholders.review(now)
        if self._network_version != self.cluster.network.version:
            self._network_version = self.cluster.network.version
            for gang in self.cluster.gangs.values():
                self._member_changed(gang if gang.layout else None)
        if self._demand_has_changed or changes.nodes or changes.kinds:
            self._demand_has_changed = False
            changes.round += 1
            self.backlog.queue_order.expire()
            self.admission.is_due |= self.admission.holds_any
        for gang in self.touched:
            self.admission.recount(gang)
        self.touched |= self.updates.gangs
        self._preemption_hints.look(now, room_has_changed=bool(changes.nodes))
        self._apply_changes()
        self.updates.file_noted()
        if self.admission.is_due or (self.admission.next_wake or math.inf) <= now:
            for gang in self.admission.admit_held(now):
                self.touched[gang] = self.updates.gangs[gang] = None
            self.updates.file_noted()

    def allocate(self, limit: int | None = None) -> list[Effect]:
        """The second half: takes turns in order, until none is left that could succeed or `limit` have been taken."""
        effects: list[Effect] = [*self.backoff.evictions_to_repeat(self.now)]
        backlog, updates, changes = self.backlog, self.updates, self.cluster.changes
        if placeholders := self.placeholders:
            if self._over_quota:
                effects += placeholders.screen([*self._over_quota.collect(self.now)])
                placeholders.review(self.now)
                updates.file_noted()
            effects += placeholders.take_writes()
        attempts = self.preemptor.attempts
        taken, next_unit = 0, self.backfill.next_unit if self.backfill else backlog.first
        while taken != limit and (unit := next_unit() or self._after_the_last_turn()) is not None:
            taken += 1
            effects += self._take(unit)
            if placeholders and placeholders.is_due:
                placeholders.review(self.now)
            if changes.nodes or changes.requeue or backlog.minds_every_pod or self.backfill:
                self._apply_changes()
            else:
                changes.pods.clear()
            if updates.is_due:
                updates.file_noted()
        if released := self._deadlocks.release(self.now):
            effects += self._follow_plan(*released)
        if self.preemptor.attempts != attempts and not placeholders:
            effects, spared = self.backoff.without_needless_bindings(effects, self.now)
            for pod in spared:
                self._pod_changed(pod, pod)
        for evict in self._shuffle.evictions() if self._shuffle and limit != 0 else ():
            effects.append(evict)
            self._member_changed(self.cluster.gang_of(evict.pod))
        if self._past and taken:
            self._past.advance(self.now)
        self.cluster.placements.trim_logs()
        self.cluster.sweep_if_due()
        return effects

    def asker(self, unit: PendingUnit) -> Asker:
        is_whole = isinstance(unit.owner, Gang)
        cluster, gang = self.cluster, unit.gang
        amounts = least_needed(cluster, gang, unit.pods) if gang and is_whole else charge_of(cluster, unit.pods[0])
        if gang and gang.layout:
            amounts = least_charge(self.picker, gang, unit.pods, whole=is_whole)
        return Asker(unit.job, unit.gang, amounts, unit.pods[0])

    def _take(self, unit: PendingUnit) -> list[Effect]:
        bucket, job, gang = unit.bucket, unit.job, unit.gang
        assert bucket is not None
        if job.queue.problem:
            self.backlog.block(bucket)
            return []
        if self.placeholders and gang is not None and self.placeholders.sends_to_rest(gang, self.now):
            return []
        if self.backlog.is_contested and self.shares.is_short() and self._must_yield(unit):
            self.backlog.give_way(bucket)
            return []
        if self.extender_calls and self.extender_calls.holds(unit):
            return []
        limits_met: list[OverLimit] = []
        is_current = unit.generation == self.cluster.changes.generation  # asked now, since the attempt may advance it
        if gang is not None and gang.layout is not None:
            placed = TopologyPlacer(self.picker, gang, limits_met).place(unit.pods, whole=unit.owner is gang)
            for placement in placed if unit.owner is not gang else ():
                self.updates.drop_pod(placement.pod.uid)
        elif unit.owner is gang and gang is not None and gang.is_broken and not self.extender_calls:
            placed = self._repair.place(gang, unit.pods, limits_met)
        elif isinstance(unit.owner, Gang):
            placed = place_gang(self.picker, unit.owner, unit.pods, limits_met)
        else:
            placed = self._place_single(unit, bucket, limits_met)
        if not placed:
            if isinstance(unit.owner, Gang) and unit.owner.is_broken:
                self._deadlocks.failed(unit.owner, self.now)
            if self.placeholders and gang is not None and gang.application is not None:
                if unit.owner is gang and gang.placeholders:
                    self.placeholders.not_gathered(gang, job, self.now)
                elif gang.application.patience and not limits_met:
                    count = sum(1 for _ in self.updates.pods_of(unit))
                    self.placeholders.found_no_node(gang, unit.pods[0].uid, count, self.now)
            return self._make_room(unit, bucket, limits_met, is_current=is_current)
        self.updates.drop(unit)
        for placement in placed:
            self.cluster.stop_waiting(placement.pod)
        if gang is not None:
            self.admission.recount(gang)
            self._member_changed(gang)
        self._has_unwatched_placements = True
        if self.placeholders and gang is not None and placed[0].pod.uid in gang.placeholders:
            self.placeholders.gathered(gang, self.now)
            return []
        return self.binder.bind(placed)

    def _must_yield(self, unit: PendingUnit) -> bool:
        if unit.pods[0].uid in self.cluster.reservations.by_uid or (
            unit.gang is not None and unit.gang.has_lost_members
        ):
            return False
        return self.shares.must_yield(unit.job.queue, self.asker(unit).amounts)

    def _place_single(self, unit: PendingUnit, bucket: Bucket, limits_met: list[OverLimit]) -> list[Placement]:
        pod, gang = unit.pods[0], unit.gang
        if (
            gang is not None
            and gang.placeholders
            and self.placeholders
            and (taken := self.placeholders.take_over(pod, unit.job, gang))
        ):
            return [taken]
        pod_class = (
            bucket.pod_classes[0]
            if unit.generation == self.cluster.changes.generation
            else self.picker.framework(pod).pod_class(pod)
        )
        found = self.picker.placement(pod, pod_class, unit.job, unit.gang)
        if isinstance(found, Placement):
            self.cluster.placements.settle(found)
            return [found]
        if found is not None:
            limits_met.append(found)
        return []

    def _make_room(
        self, unit: PendingUnit, bucket: Bucket, limits_met: list[OverLimit], *, is_current: bool
    ) -> list[Effect]:
        asker = self.asker(unit)
        if self.extender_calls and self.extender_calls.holds_eviction(unit, asker):
            return []
        effects = self.preemptor.make_room(asker, unit.pods, self.now, whole=isinstance(unit.owner, Gang))
        self.cluster.placements.trim_logs()
        if effects is not None:
            return self._follow_plan(unit, effects)
        # A line stands for what its turns needed when they were filed. If this one's needs have changed since, its
        # failure says nothing about the others.
        if not is_current and self.updates.signature(unit)[0] != bucket.signature:
            self.updates.note_again(unit)
            return []
        held = self._block(unit, bucket, limits_met)
        if not held or held[0].is_reservation:
            self._preemption_hints.watch(bucket, asker, self.now)
        if self.backfill:
            self.backfill.failed(unit, bucket)
        return [write for pod_class in bucket.pod_classes for write in pod_class.unblocking()]

    def _follow_plan(self, unit: PendingUnit, effects: list[Effect]) -> list[Effect]:
        self.updates.note_again(unit, alone=True)
        if evictions := [effect for effect in effects if isinstance(effect, Evict)]:
            self._await_victims(unit, evictions)
        return self.placeholders.screen(effects) if self.placeholders else effects

    def _await_victims(self, unit: PendingUnit, evictions: list[Evict]) -> None:
        for evict in evictions:
            self._member_changed(self.cluster.gang_of(evict.pod))
        self.backlog.queue_order.expire()
        # Otherwise only an attempt can tell which limits to mind.
        if not unit.job.queue.is_bounded and not unit.job.accounts and not self.placeholders:
            self.updates.file_noted()
            if (refiled := self.updates.unit_of(unit.owner)) and refiled.bucket:
                self._block(refiled, refiled.bucket, [])

    def _block(self, unit: PendingUnit, bucket: Bucket, limits_met: list[OverLimit]) -> list[PodReservation]:
        """Puts a line to sleep. Returns the promises that its first turn holds."""
        reservations, row_of = self.cluster.reservations.by_uid, self.cluster.nodes.row_of
        held = [reservations[pod.uid] for pod in unit.pods if pod.uid in reservations] if reservations else []
        rows = (
            frozenset(row_of.get(each.node, -1) for each in held) if held and self.preemptor.preemption_rules else None
        )
        self.backlog.block(bucket, (excess.account for excess in limits_met), rows)
        return held

    def _after_the_last_turn(self) -> PendingUnit | None:
        """What was placed may have put a queue above its share, and so opened a way for another."""
        if self._has_unwatched_placements:
            self._has_unwatched_placements = False
            self.cluster.changes.round += 1
            self._preemption_hints.look(self.now, room_has_changed=False)
            self.admission.is_due |= self.admission.holds_any and bool(self.preemptor.preemption_rules)
        if (unit := self.backlog.first()) is None:
            self.admission.all_were_tried()
            self.picker.unbound_at_start.clear()
        return unit

    def _define_queues(self) -> None:
        self._queues_have_changed = False
        if self.cluster.queues.define(self.shares.specs()):
            self._demand_has_changed = True
            self.admission.recount_all()
            if self.backfill:
                self.backfill.start_afresh()
            self.touched |= dict.fromkeys(self.admission.held_back)
            for bucket in list(self.backlog.failed):
                self.backlog.wake(bucket)
        gangs, pods = self.cluster.reassign()
        for gang in gangs:
            self._gang_changed(gang)
        for pod in pods:
            self.changed(POD, pod, pod)

    def _give_up(self, pods: Sequence[Pod], blamed: Bind | None, now: float) -> None:
        for pod in self.backoff.give_up(pods, blamed, now):
            self._member_changed(self.cluster.gang_of(pod))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        cluster, backoff = self.cluster, self.backoff
        if old is not None:
            if backoff.failures and (new is None or new.node_name):
                backoff.forget(old.uid)
            if new is not None and (placement := cluster.confirms(old, new)) is not None:
                if placement.gang is not None:
                    self.touched[placement.gang] = None
                return
            self._member_changed(cluster.gang_of(old))
            if self.cleanup.untidy:
                self.cleanup.forget(old)
            if new is None:
                cluster.remove_pod(old)
                self.updates.drop_pod(old.uid)
        self._demand_has_changed = True
        if new is not None:
            self._member_changed(gang := cluster.update_pod(old, new))
            if new.annotations or new.labels:
                self.cleanup.see(new)
            if new.uid in cluster.waiting:
                if gang is None or old is not None or self.updates.is_growing(gang):  # or its gang's turn is its own
                    self.updates.pods[new.uid] = new
            elif old is not None:
                self.updates.drop_pod(new.uid)

    def _member_changed(self, gang: Gang | None) -> None:
        if gang is not None:
            self.touched[gang] = None
            if gang.waiting or self.updates.is_growing(gang):
                self.updates.gangs[gang] = None

    def _gang_changed(self, gang: Gang) -> None:
        self.updates.gangs[gang] = None
        self.updates.pods |= gang.waiting
        self._demand_has_changed = True

    def _claims_changed(self, gangs: list[Gang]) -> None:
        for gang in gangs:
            self.touched[gang] = None
            self._demand_has_changed = True

    def _apply_changes(self) -> None:
        changes = self.cluster.changes
        if changes.kinds:
            for unit in self.backlog.blocked_units_reading(changes.kinds):
                self.updates.note_again(unit)
            changes.kinds.clear()
        while changes.requeue:
            if (pod := self.cluster.store.get(POD, changes.requeue.popitem()[0])) and self.cluster.is_waiting(pod):
                self._pod_changed(pod, pod)
        self.backlog.hear(changes)
        if self.backfill:
            self.backfill.hear(changes)
        changes.supplied = False
        changes.nodes.clear()
        changes.pods.clear()
        changes.accounts.clear()
