"""From changes to objects, to changes to the cluster and the backlog."""

from __future__ import annotations

from functools import partial
from typing import Any

from pumice.api.effects import Evict, Failure, MarkWaiting
from pumice.api.kinds import HYPER_NODE, JOB, NODE, NODE_FLAVOR, POD, QUEUE, RESOURCE_CLAIM
from pumice.api.objects import Kind
from pumice.cluster.gangs import GROUP_KINDS
from pumice.framework.extension import ChangeHook, is_routine
from pumice.framework.timers import backoff_seconds
from pumice.scheduler.scheduler import Scheduler


class EventHandlers:
    """A change is only noted when it comes. All that it bears on is brought up to date before the next decision."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._cluster = scheduler.cluster
        self._updates = scheduler.updates
        self._binder = scheduler.binder
        self._hooks = scheduler.hooks
        self._queues_have_changed = True
        self._network_version = 0
        self._routine_hooks: list[ChangeHook] | None = None  # known until the extensions are next called
        scheduler.writes.on_failure(Evict, self._eviction_failed)
        scheduler.writes.on_failure(MarkWaiting, self._condition_failed)

    @property
    def is_due(self) -> bool:
        changes = self._cluster.changes
        has_changes = changes.nodes or changes.pods or changes.kinds or changes.requeue or changes.supplied
        return bool(has_changes or changes.demand or self._queues_have_changed or self._updates.is_due)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """Takes in a change that is already in the store. If there are both objects, they have one UID."""
        self._binder.changed(kind, old, new)
        hooks: list[ChangeHook] | None
        if old is new or not is_routine(kind, old, new):
            hooks, self._routine_hooks = self._hooks.changed, None
        elif (hooks := self._routine_hooks) is None:
            hooks = self._routine_hooks = self._hooks.for_routine_changes()
        for hook in hooks:
            hook(kind, old, new)
        if kind is POD:
            self._updates.pod_changed(old, new)
        else:
            self._other_changed(kind, old, new)

    def _other_changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        cluster, updates = self._cluster, self._updates
        if kind is NODE:
            selector = self._scheduler.policy.node_selector
            is_ours = not selector or (new and not selector.isdisjoint(new.labels.items()))
            cluster.update_node((new or old).name, new if is_ours else None)
        elif kind in GROUP_KINDS:
            gang = cluster.update_group((kind, (new or old).key), new)
            updates.status_changed(gang)
            is_same = old and new and old.body.spec == new.body.spec and old.annotations == new.annotations
            if not is_same or not self._scheduler.admission.has_admitted(gang):
                updates.gang_changed(gang)
        else:
            cluster.update_object(kind, old, new)
            self._queues_have_changed |= kind is QUEUE or kind is NODE_FLAVOR or cluster.must_reassign
            cluster.changes.demand |= kind is HYPER_NODE and self._network_version != cluster.network.version
            if kind is RESOURCE_CLAIM:
                for pod in list(cluster.claimants.get((new or old).key, {}).values()):
                    updates.pod_changed(pod, pod)
            if kind is JOB:
                self._scheduler.admission.job_changed(old, new)
            for gang in cluster.reconsider_priorities(kind, new or old):
                updates.gang_changed(gang)

    def extensions_were_called(self) -> None:
        """They may now follow other changes than they did."""
        self._routine_hooks = None

    def update_queues(self) -> None:
        if not self._queues_have_changed and not self._cluster.must_reassign:
            return
        self._queues_have_changed = False
        scheduler, cluster, updates = self._scheduler, self._cluster, self._updates
        if cluster.define_queues(scheduler.shares.specs(), scheduler.shares.flavors()):
            cluster.changes.demand = cluster.changes.queue_tree = True
            scheduler.admission.recount_all()
            for gang in scheduler.admission.held_back:
                updates.status_changed(gang)
            scheduler.backlog.wake_all()
        gangs, pods = cluster.reassign()
        for gang in gangs:
            updates.gang_changed(gang)
        for pod in pods:
            self.changed(POD, pod, pod)

    def start_round(self) -> None:
        """Applies all that has changed since the last cycle."""
        scheduler, cluster, updates = self._scheduler, self._cluster, self._updates
        changes = cluster.changes
        if self._network_version != cluster.network.version:
            self._network_version = cluster.network.version
            for gang in cluster.gangs.values():
                updates.member_changed(gang if gang.layout else None)
        if changes.demand or changes.nodes or changes.kinds:
            changes.demand = False
            changes.round += 1
            scheduler.backlog.queue_order.expire()
            scheduler.admission.retry()
        for gang in scheduler.admission.take_changed_claims():
            updates.status_changed(gang)
        for gang in updates.touched:
            scheduler.admission.recount(gang)
        for gang in updates.gangs:
            updates.status_changed(gang)
        scheduler.preemption_hints.start_round(changes.nodes)
        self._wake_and_queue()

    def catch_up(self) -> None:
        """Applies what has changed since the last attempt."""
        if rows := self._cluster.changes.nodes:
            self._scheduler.preemption_hints.note_changed(rows)
        self._wake_and_queue()

    def _wake_and_queue(self) -> None:
        """Wakes whatever the latest changes could help, and queues the pods and gangs that were touched."""
        cluster, backlog, updates = self._cluster, self._scheduler.backlog, self._updates
        changes = cluster.changes
        for hook in self._hooks.cluster_changed:
            hook(changes)
        if changes.kinds:
            for unit in backlog.blocked_units_reading(changes.kinds):
                updates.requeue(unit)
        while changes.requeue:
            if (pod := cluster.find_pod(changes.requeue.popitem()[0])) and cluster.is_waiting(pod):
                updates.pod_changed(pod, pod)
        if backlog.failed:
            backlog.wake_for(changes)
        changes.clear()
        if updates.is_due:
            updates.apply()

    def _condition_failed(self, effect: MarkWaiting, failure: Failure, message: str, now: float) -> None:
        if failure is Failure.UNAVAILABLE and (pod := self._cluster.store.get(POD, effect.pod.key)):
            self._updates.pod_changed(pod, pod)

    def _eviction_failed(self, evict: Evict, failure: Failure, message: str, now: float) -> None:
        if (pod := self._cluster.store.current(evict.pod)) is None or failure is Failure.GONE:
            return
        if failure is Failure.REFUSED:
            self._scheduler.preemptor.spare(pod, now)
            self._updates.member_changed(self._cluster.gang_of(pod))
        else:
            self._scheduler.timers.set(evict, now + backoff_seconds(1), partial(self._evict_again, evict))

    def _evict_again(self, evict: Evict) -> None:
        if (pod := self._cluster.store.current(evict.pod)) is not None and pod.deleted is None:
            self._scheduler.writes.send(evict)
