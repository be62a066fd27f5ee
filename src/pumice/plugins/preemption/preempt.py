"""Preemption: room taken within a queue, from jobs that matter less, or within a job, from pods that do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import task_priority
from pumice.cluster.placements import Placement
from pumice.framework.sharing import Asker, PreemptionRule
from pumice.plugins.preemption.reclaim_guard import ReclaimGuard
from pumice.plugins.queues.orders import dominant_share


@dataclass(frozen=True)
class Preemption:
    by_priority: bool = True  # a victim's job has a lower priority
    by_share: bool = False  # a victim's job keeps a dominant share of at least the preemptor's new one
    spares_gangs: bool = False
    like_for_like: bool = False  # a pod with no requests evicts only such pods


class Preempt(PreemptionRule):
    name = "preempt"
    reason = "Preempted"

    def __init__(self, cluster: Cluster, args: Preemption | None = None) -> None:
        super().__init__(cluster)
        self._rules = args or Preemption()
        self.spares_gangs = self._rules.spares_gangs
        self._share_sought = 0.0  # by the asker for which `covers` was last called

    def could_apply(self, asker: Asker) -> bool:
        # A pod of lower priority that is placed later takes only room that was free, so its going would not help
        # until more comes free, which the vigil sees to. That is not so of one to which room is promised.
        is_expecting = any(asker.job.queue.reserved.values())
        return not self._rules.by_priority or is_expecting or self.eligibility(asker) is not None

    def eligibility(self, asker: Asker) -> Hashable | None:
        job = asker.job
        if not job.queue.priorities or min(job.queue.priorities) >= self._below(asker):
            return None
        return job.queue, job.priority, asker.gang if asker.gang is not None and asker.gang.placed else None

    def covers(self, asker: Asker) -> Callable[[Placement], bool]:
        queue, below, own = asker.job.queue, self._below(asker), asker.gang
        is_modest = self._rules.like_for_like and asker.pod is not None and not asker.pod.spec.requests.amounts
        if by_share := self._rules.by_share:
            self._share_sought = self._share_with(asker)

        def covered(victim: Placement) -> bool:
            job = victim.job
            return (
                job is not None
                and job.queue is queue
                and job.priority < below
                and (own is None or victim.gang is not own)
                and not (is_modest and victim.pod.spec.requests.amounts)
                and not (by_share and (victim.gang is None or victim.gang.members < 2))
            )

        return covered

    def allows(self, asker: Asker, victims: Sequence[Placement]) -> bool:
        if not self._rules.by_share:
            return True
        gang = victims[0].gang
        if gang is None or len(victims) > 1:
            return False  # it would be left with nothing
        kept = dict(gang.used)
        for name, amount in victims[0].amounts:
            kept[name] -= amount
        return dominant_share(self.cluster, kept.items()) >= self._share_sought

    def would_loop(self, asker: Asker, placed: Sequence[Placement], victims: Sequence[Placement]) -> bool:
        if not any(map(self.cluster.shared(ReclaimGuard).is_contested, victims)):
            return False
        growth: Counter[str] = Counter()
        for each in placed:
            growth.update(dict(each.amounts))
        for each in victims:
            growth.subtract(dict(each.amounts))
        queue, deserved = asker.job.queue, self.shares.deserved(asker.job.queue)
        return any(growth[name] > 0 and queue.held(name) > amount for name, amount in deserved.items())

    def _share_with(self, asker: Asker) -> float:
        """Its dominant share once it has what it asks for, and what it was promised before."""
        gained, gang = Counter(dict(asker.amounts)), asker.gang
        if gang is not None:
            gained.update(gang.used)
            for uid in gang.waiting.keys() & self.cluster.reservations.by_uid.keys() if gang.is_ready else ():
                gained.update(dict(gang.waiting[uid].spec.requests.charge))
        return dominant_share(self.cluster, gained.items())

    def _below(self, asker: Asker) -> int:
        # By share alone, equals may be taken from. Never those of higher priority, which would take it back.
        return asker.job.priority + (not self._rules.by_priority)


class PreemptWithinJob(PreemptionRule):
    name = "preempt"
    reason = "Preempted"

    def could_apply(self, asker: Asker) -> bool:
        return self.eligibility(asker) is not None

    def eligibility(self, asker: Asker) -> Hashable | None:
        gang, pod = asker.gang, asker.pod
        if gang is None or pod is None or not gang.is_ready or task_priority(pod) <= gang.lowest_task_priority:
            return None
        return gang, task_priority(pod)

    def covers(self, asker: Asker) -> Callable[[Placement], bool]:
        assert asker.pod is not None
        priority = task_priority(asker.pod)
        return lambda victim: victim.gang is asker.gang and task_priority(victim.pod) < priority

    def approves(self, asker: Asker, placed: Sequence[Placement]) -> bool:
        return asker.gang is not None and asker.gang.is_ready
