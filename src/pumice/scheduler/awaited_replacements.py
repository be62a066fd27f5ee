"""Keeping lower jobs from evicting in the moments between a victim's going and its replacement's coming.

The replacement outranks them, and would take the room that their victims had left. Offline there are no such moments.
"""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Any

from pumice.api.automatic_groups import awaits_group
from pumice.api.effects import Effect, Evict
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.cluster.jobs import Job
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.scheduler.scheduler import Scheduler

REPLACEMENT_SECONDS = 10  # a controller that takes longer may not mean to replace the pod at all


class AwaitedReplacements(Extension):
    """Follows each victim's controller until it has made as many new pods as it lost."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return bool(policy.preemption_rules)

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._victims: dict[str, tuple[str, Job]] = {}  # by UID, with its controller's: those that are still there
        self._terminating: Counter[str] = Counter()  # how many of them each controller has
        self._unreplaced: Counter[str] = Counter()
        self._just_gone: dict[str, Job] = {}  # by controller
        self._arrived: dict[str, str] = {}  # by key, with its controller's UID: new pods that are not queued yet

    def before_evicting(self, effects: list[Effect]) -> list[Effect]:
        for pod in (each.pod for each in effects if isinstance(each, Evict)) if self._scheduler.is_live else ():
            placement = self._cluster.placements.by_uid.get(pod.uid)
            if placement and placement.job and (owner := pod.controller) and pod.uid not in self._victims:
                self._victims[pod.uid] = owner.uid, placement.job
                self._terminating[owner.uid] += 1
                self._unreplaced[owner.uid] += 1
        return effects

    @property
    def follows_routine_changes(self) -> bool:
        return bool(self._unreplaced)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is not POD or not (self._victims or self._unreplaced):
            return
        if old is None:
            if (owner := new.controller) and owner.uid in self._unreplaced:
                self._arrived[new.key] = owner.uid
        elif old.uid in self._victims and (new is None or new.status.ended):
            controller, job = self._victims.pop(old.uid)
            _count_down(self._terminating, controller)
            if controller in self._unreplaced:
                self._just_gone[controller] = job

    def before_cycle(self, now: float) -> None:
        for key, controller in list(self._arrived.items()):
            if (pod := self._cluster.store.get(POD, key)) is None or not awaits_group(self._cluster.store, pod):
                del self._arrived[key]
                if controller in self._unreplaced and not _count_down(self._unreplaced, controller):
                    self._stop_waiting(controller)
        while self._just_gone:
            controller, job = self._just_gone.popitem()
            self._scheduler.preemptor.await_replacement(controller, job)
            give_up = partial(self._stop_waiting, controller)
            self._scheduler.timers.set((self, controller), now + REPLACEMENT_SECONDS, give_up)

    def _stop_waiting(self, controller: str) -> None:
        scheduler = self._scheduler
        self._just_gone.pop(controller, None)
        if controller not in self._terminating:
            self._unreplaced.pop(controller, None)
        scheduler.timers.cancel((self, controller))
        for owner in scheduler.preemptor.stop_awaiting_replacement(controller):
            if (unit := scheduler.updates.unit_of(owner)) and unit.bucket:
                scheduler.backlog.wake(unit.bucket)


def _count_down(counts: Counter[str], key: str) -> int:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
    return counts[key]
