"""Bringing a queue back under a limit that has been lowered beneath what it holds."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pumice.api.effects import Evict
from pumice.api.kinds import QUEUE
from pumice.api.objects import Object
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue
from pumice.framework.sharing import Asker, PreemptionRule
from pumice.scheduler.preemption.preemptor import Preemptor


class OverQuotaEviction:
    def __init__(self, preemptor: Preemptor, rule: PreemptionRule) -> None:
        self._preemptor = preemptor
        self._rule = rule
        self._cluster = rule.cluster
        self._due: dict[Queue, float] = {}
        self._left: dict[Queue, dict[str, int]] = {}  # what each still had too much of when no more could be taken

    @property
    def next_wake(self) -> float | None:
        return min((time for time in self._due.values() if time < math.inf), default=None)

    def collect(self, now: float) -> list[Evict]:
        over = {queue: excess for queue in self._cluster.queues.evicting_over_quota if (excess := _excess(queue))}
        self._left = {queue: left for queue, left in self._left.items() if over.get(queue) == left}
        self._due = {
            queue: math.inf if queue in self._left else self._first_due(queue, now)
            for queue in sorted(over, key=lambda queue: -len(queue.path))
        }
        evictions: list[Evict] = []
        for queue in [queue for queue, time in self._due.items() if time <= now]:
            evictions += self._evict_from(queue, now)
            self._due[queue], self._left[queue] = math.inf, _excess(queue)
        return evictions

    def _first_due(self, queue: Queue, now: float) -> float:
        due = self._due.get(queue, math.inf)
        return due if due < math.inf else now + queue.spec.over_quota_seconds

    def _evict_from(self, queue: Queue, now: float) -> Iterator[Evict]:
        cluster = self._cluster
        subject = Object.stand_in(QUEUE, "", queue.name, now)
        victims = self._preemptor.victims(Asker(Job(subject, queue, 0), None, ()), self._rule, now)
        candidates = [each for each in cluster.placements.by_uid.values() if victims.covers(each)]
        candidates.sort(key=lambda each: (len(each.pod.key), each.pod.key), reverse=True)
        for victim in sorted(candidates, key=victims.importance):
            if not (excess := _excess(queue)):
                return
            is_there = victim.pod.deleted is None and cluster.placements.by_uid.get(victim.pod.uid) is victim
            if is_there and not excess.keys().isdisjoint(dict(victim.amounts)):
                for each in victims.eviction_group(victim) or ():
                    node = cluster.nodes.names[each.row]
                    yield Evict(cluster.mark_evicted(each.pod, now), node, self._rule.reason, subject)


def _excess(queue: Queue) -> dict[str, int]:
    held = {name: queue.used[name] - queue.leaving[name] for name in queue.limit}
    return {name: held[name] - limit for name, limit in queue.limit.items() if held[name] > limit}
