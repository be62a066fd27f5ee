"""Giving back quota that the process of another node pool took at the same moment.

Neither process sees the other's binding in time, but both see it soon after. The pods whose scheduler name sorts later
then give way. Both sides know the names, so exactly one gives way, and the two cannot take turns for ever.
"""

from __future__ import annotations

from typing import Any

from pumice.api.effects import Effect
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.cluster.queues import Account, UsageView
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.scheduler.preemption.evicted_with import evicted_with
from pumice.scheduler.scheduler import Scheduler

_NEW_SECONDS = 60  # far longer than a watch lags. Older pods had no part in the conflict, and have work to lose


class PoolConflicts(Extension):
    """Evicts pods that have only just been placed, if a binding in another pool puts their queue over its limit."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return bool(policy.node_selector)

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._bound_elsewhere: dict[str, Pod] = {}  # by UID, since the last cycle

    @property
    def is_due(self) -> bool:
        return bool(self._bound_elsewhere)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD and new is None:
            self._bound_elsewhere.pop(old.uid, None)
        elif kind is POD and new.node_name and not (old and old.node_name) and not self._cluster.serves(new):
            self._bound_elsewhere[new.uid] = new

    def after_admission(self, now: float) -> None:
        pods, self._bound_elsewhere = self._bound_elsewhere, {}
        contested = {
            (account, resource, pod.spec.scheduler_name): pod
            for pod in pods.values()
            if self._cluster.other_pools and self._is_new(pod)
            for account, resource in self._cluster.other_pools.limits_on(pod)
        }
        for (account, resource, _), winner in contested.items():
            if _is_over(account, resource) and (evictions := self._give_back(account, resource, winner)):
                self._scheduler.evict(evictions)

    def _give_back(self, account: Account, resource: str, winner: Pod) -> list[Effect]:
        cluster, evictions = self._cluster, list[Effect]()
        candidates = [
            each
            for each in reversed(cluster.placements.by_uid.values())
            if each.job is not None
            and account in each.job.all_accounts()
            and resource in dict(each.amounts)
            and each.pod.spec.scheduler_name > winner.spec.scheduler_name
            and self._is_new(each.pod)
        ]
        # Nothing makes a pod with no owner again, so it goes last.
        for victim in sorted(candidates, key=lambda each: (not each.pod.owners, each.pod.priority)):
            if not _is_over(account, resource):
                break
            if victim.pod.deleted is None and cluster.placements.by_uid.get(victim.pod.uid) is victim:
                group = [victim, *(each for each in evicted_with(cluster, victim) if self._is_new(each.pod))]
                evictions += [cluster.evict(each, "QuotaConflict") for each in group]
        return evictions

    def _is_new(self, pod: Pod) -> bool:
        started = self._cluster.latest(pod).status.started
        return started is None or self._cluster.now - started < _NEW_SECONDS


def _is_over(account: Account, resource: str) -> bool:
    return account.excess(((resource, 0),), UsageView.CLEARED) is not None
