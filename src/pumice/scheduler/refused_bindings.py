"""Releasing a gang that stays partly bound because a member's binding goes on being refused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pumice.api.effects import Bind, Failure, Nominate
from pumice.api.kinds import POD, POD_GROUP
from pumice.api.objects import Kind
from pumice.cluster.gangs import Gang
from pumice.framework.extension import Extension, Wait
from pumice.framework.policy import Policy
from pumice.framework.timers import backoff_seconds
from pumice.framework.unit import PendingUnit
from pumice.scheduler.awaited_pods import condition_since
from pumice.scheduler.scheduler import Scheduler

BINDING_REFUSED = "BindingRefused"

_PATIENCE_SECONDS = 600
_LONGEST_PAUSE = 16  # times the patience


@dataclass(slots=True)
class _Refusals:
    """A gang's run of refused bindings."""

    since: float | None = None
    releases: int = 0
    pause: Wait | None = None  # or its new pods would at once hold the same room to no purpose


class RefusedBindings(Extension):
    """Keeps `Gang.refused` up to date, and evicts the bound members of a gang that has been refused for too long."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return policy.gangs

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._refusals: dict[Gang, _Refusals] = {}
        self._overdue: dict[Gang, None] = {}
        scheduler.writes.on_failure(Bind, self._bind_failed)

    @property
    def is_due(self) -> bool:
        return bool(self._overdue)

    @property
    def follows_routine_changes(self) -> bool:
        return bool(self._refusals)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if not self._refusals or kind is not POD or old is None or (new is not None and not new.node_name):
            return
        if (gang := self._cluster.gang_of(old)) is not None and gang.refused and gang.refused.pop(old.uid, None):
            if new is None:
                self._refusals[gang].since = None
            elif not gang.refused:
                del self._refusals[gang]

    def before_cycle(self, now: float) -> None:
        if not self._refusals:
            return
        overdue, self._overdue = self._overdue, {}
        for gang in overdue:
            if message := gang.binding_problem:
                self._release(gang, message, now)
        self._refusals = {
            gang: each for gang, each in self._refusals.items() if self._cluster.gangs.get(gang.key) is gang
        }

    def before_attempt(self, unit: PendingUnit) -> Wait | None:
        refusals = self._refusals.get(unit.gang) if unit.gang is not None else None
        return refusals.pause if refusals and refusals.pause and self._cluster.now < refusals.pause.until else None

    def _bind_failed(self, bind: Bind, failure: Failure, message: str, now: float) -> None:
        pod = self._cluster.store.current(bind.pod)
        is_refusal = failure in (Failure.REFUSED, Failure.UNAVAILABLE)  # a webhook that is broken gives the second
        if not is_refusal or pod is None or pod.node_name or not (gang := self._cluster.gang_of(pod)):
            return
        if (refusals := self._refusals.get(gang)) is None:  # an earlier leader may have been refused too
            since = condition_since(gang.group, BINDING_REFUSED) if gang.group and gang.key[0] is POD_GROUP else 0
            refusals = self._refusals[gang] = _Refusals(min(since, now) or None)
        gang.refused = gang.refused or {}
        gang.refused[pod.uid] = f"The binding of pod {pod.name} was refused: {message.rstrip('.')}."
        self._scheduler.updates.status_changed(gang)
        if refusals.since is None:
            refusals.since = now
        elif now >= refusals.since + _PATIENCE_SECONDS:
            self._overdue[gang] = None

    def _release(self, gang: Gang, message: str, now: float) -> None:
        cluster, refusals = self._cluster, self._refusals[gang]
        bound = [each for each in gang.placements.values() if each.job and cluster.latest(each.pod).node_name]
        if not bound:
            return
        refusals.since, refusals.releases = None, refusals.releases + 1
        seconds = _PATIENCE_SECONDS * backoff_seconds(refusals.releases, _LONGEST_PAUSE)
        refusals.pause = Wait(
            f"{message} Its gang was released, and is tried again after {seconds / 60:.0f} minutes.", now + seconds
        )
        # A member's status keeps its nomination until it is bound, and the gang has no use for that room in its pause.
        members = map(cluster.latest, [*gang.waiting.values(), *(each.pod for each in gang.placements.values())])
        withdrawals = [Nominate(pod, "") for pod in members if pod.status.nominated_node and not pod.node_name]
        self._scheduler.evict([*withdrawals, *(cluster.evict(each, BINDING_REFUSED) for each in bound)])
