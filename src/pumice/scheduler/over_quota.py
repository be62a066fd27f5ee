"""Bringing a queue back under a limit that has been lowered beneath what it holds."""

from __future__ import annotations

import math

from pumice.api.effects import Effect
from pumice.api.kinds import QUEUE
from pumice.api.objects import Object
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.unit import PendingUnit
from pumice.scheduler.scheduler import Scheduler


class OverQuotaEviction(Extension):
    """Evicts from a queue that has been over its limit for its `over_quota_seconds`."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return policy.over_quota_rule is not None

    def __init__(self, scheduler: Scheduler) -> None:
        config = scheduler.policy.over_quota_rule
        assert config is not None
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._rule = config.plugin(self._cluster, config.args)
        self._due: dict[Queue, float] = {}
        self._left: dict[Queue, dict[str, int]] = {}  # what each still had too much of when no more could be taken

    def after_admission(self, now: float) -> None:
        over = {queue: excess for queue in self._cluster.queues.evicting_over_quota if (excess := _excess(queue))}
        self._left = {queue: left for queue, left in self._left.items() if over.get(queue) == left}
        self._due = {
            queue: math.inf if queue in self._left else self._first_due(queue, now)
            for queue in sorted(over, key=lambda queue: -len(queue.path))
        }
        for queue in [queue for queue, time in self._due.items() if time <= now]:
            self._scheduler.evict(self._evict_from(queue, now))
            self._due[queue], self._left[queue] = math.inf, _excess(queue)
        self._scheduler.timers.set(self, min(self._due.values(), default=None))

    def _first_due(self, queue: Queue, now: float) -> float:
        due = self._due.get(queue, math.inf)
        return due if due < math.inf else now + queue.spec.over_quota_seconds

    def _evict_from(self, queue: Queue, now: float) -> list[Effect]:
        cluster, evictions = self._cluster, list[Effect]()
        subject = Object.stand_in(QUEUE, "", queue.name, now)
        unit = PendingUnit(cluster, Job(subject, queue, 0), None, [], demand=())
        victims = self._scheduler.preemptor.victims(unit, self._rule, takes_slow=True)
        victims.budgets.catch_up()
        in_order = victims.in_order(filter(victims.covers, cluster.placements.by_uid.values()))
        for victim in victims.within_budgets_first(in_order):
            if not (excess := _excess(queue)):
                break
            is_there = victim.pod.deleted is None and cluster.placements.by_uid.get(victim.pod.uid) is victim
            if is_there and not excess.keys().isdisjoint(dict(victim.charged)):
                group = victims.eviction_group(victim) or ()
                evictions += [cluster.evict(each, self._rule.reason, subject) for each in group]
        return evictions


def _excess(queue: Queue) -> dict[str, int]:
    held = {name: queue.used[name] - queue.leaving[name] for name in queue.limit}
    return {name: held[name] - limit for name, limit in queue.limit.items() if held[name] > limit}
