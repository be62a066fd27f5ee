"""Preemption: room taken within a queue, from jobs that matter less, or within a job, from pods that do."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from pumice.api.node_flavor import is_by_flavor
from pumice.api.quantity import Amounts
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement, task_priority
from pumice.cluster.queues import OverLimit, Queue
from pumice.cluster.residents import Residents, VictimScope
from pumice.framework.sharing import Condition, Obstacle, PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.plugins.preemption.reclaim import Reclaim
from pumice.plugins.preemption.reclaim_guard import ReclaimGuard
from pumice.plugins.queues.orders import dominant_share


@dataclass(frozen=True)
class Preemption:
    """The arguments of `Preempt`."""

    by_priority: bool = True  # a victim's job has a lower priority
    by_share: bool = False  # a victim's job keeps a dominant share of at least the preemptor's new one
    spares_gangs: bool = False
    like_for_like: bool = False  # a pod with no requests evicts only such pods


class Preempt(PreemptionRule):
    """The rule by which a job evicts other jobs of its own queue."""

    name = "preempt"
    reason = "Preempted"

    def __init__(self, cluster: Cluster, args: Preemption | None = None) -> None:
        super().__init__(cluster)
        self._rules = args or Preemption()
        self.spares_gangs = self._rules.spares_gangs
        self._share_sought = 0.0  # by the unit for which `covers` was last called

    def could_apply(self, unit: PendingUnit) -> bool:
        # A pod of lower priority that is placed later takes only room that was free, so its going would not help
        # until more comes free, which `PreemptionHints` sees to. That is not so of one with a reservation.
        has_reservations = any(unit.job.queue.reserved.values())
        return not self._rules.by_priority or has_reservations or self.eligibility(unit) is not None

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        job = unit.job
        if _has_none_below(job.queue, self.below(unit)):
            return None
        return job.queue, job.priority, unit.gang if unit.gang is not None and unit.gang.placed else None

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        queue, below, own = unit.job.queue, self.below(unit), unit.gang
        is_best_effort = self._rules.like_for_like and unit.pod is not None and not unit.pod.spec.requests.amounts
        if by_share := self._rules.by_share:
            self._share_sought = self._share_with(unit)

        def covered(victim: Placement) -> bool:
            job = victim.job
            return (
                job is not None
                and job.queue is queue
                and job.priority < below
                and (own is None or victim.gang is not own)
                and not (is_best_effort and victim.pod.spec.requests.amounts)
                and not (by_share and (victim.gang is None or victim.gang.members < 2))
            )

        return covered

    def scope(self, unit: PendingUnit) -> VictimScope:
        return frozenset([(unit.job.queue, self.below(unit))])

    def lasting_scope(self, unit: PendingUnit) -> tuple[VictimScope, list[Obstacle]]:
        return self.scope(unit), []

    def obstacle(self, unit: PendingUnit) -> Obstacle | None:
        arguments = unit.job.queue, self.below(unit)
        return Condition(_has_none_below, arguments) if _has_none_below(*arguments) else None

    def allows(self, unit: PendingUnit, victims: Sequence[Placement]) -> bool:
        if not self._rules.by_share:
            return True
        gang = victims[0].gang
        if gang is None or len(victims) > 1:
            return False  # it would be left with nothing
        kept = dict(gang.used)
        for name, amount in victims[0].amounts:
            kept[name] -= amount
        return dominant_share(self.cluster, kept.items()) >= self._share_sought

    def would_loop(self, unit: PendingUnit, placed: Sequence[Placement], victims: Sequence[Placement]) -> bool:
        if not any(map(self.cluster.shared(ReclaimGuard).is_contested, victims)):
            return False
        growth: Counter[str] = Counter()
        for each in placed:
            growth.update(dict(each.charged))
        for each in victims:
            growth.subtract(dict(each.charged))
        queue, deserved = unit.job.queue, self.shares.deserved(unit.job.queue)
        return any(growth[name] > 0 and queue.held(name) > amount for name, amount in deserved.items())

    def _share_with(self, unit: PendingUnit) -> float:
        """Its dominant share once it has what it asks for, and what is reserved for it already."""
        gained, gang = Counter(dict(unit.demand)), unit.gang
        if gang is not None:
            gained.update(gang.used)
            for uid in gang.waiting.keys() & self.cluster.reservations.by_uid.keys() if gang.is_ready else ():
                gained.update(dict(gang.waiting[uid].spec.requests.charge))
        return dominant_share(self.cluster, gained.items())

    def below(self, unit: PendingUnit) -> int:
        """By share alone, equals may be taken from. Never those of higher priority, which would take it back."""
        return unit.job.priority + (not self._rules.by_priority)


def _has_none_below(queue: Queue, priority: int) -> bool:
    return not queue.priorities or min(queue.priorities) >= priority


class PreemptAndReclaim(PreemptionRule):
    """Both at once, for a unit that neither can start alone. Its queue must end up within its share.

    It must be so beforehand too. Otherwise a small gang could evict any amount of its own queue's work, for no other
    gain than a claim on the room of others.
    """

    name = "reclaim"
    reason = "Reclaimed"
    is_firm = True

    def __init__(self, preempt: Preempt, reclaim: Reclaim) -> None:
        super().__init__(preempt.cluster)
        self._preempt, self._reclaim = preempt, reclaim
        self._residents = self.cluster.shared(Residents)
        self._is_preempted: Callable[[Placement], bool] = lambda _: False  # as of the last call to `covers`
        self._claimant: Queue | None = None  # likewise

    def could_apply(self, unit: PendingUnit) -> bool:
        return self._reclaim.could_apply(unit) and self._preempt.could_apply(unit)

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        own = self._preempt.eligibility(unit)
        others = None if own is None else self._reclaim.eligibility(self._after_preemption(unit))
        return None if others is None else (own, others)

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        is_preempted = self._is_preempted = self._preempt.covers(unit)
        after = self._after_preemption(unit)
        is_reclaimed, self._claimant = self._reclaim.covers(after), self._reclaim.claimant(after)
        return lambda victim: is_preempted(victim) or is_reclaimed(victim)

    def scope(self, unit: PendingUnit) -> VictimScope:
        lenders = self._reclaim.scope(self._after_preemption(unit))
        return lenders | self._preempt.scope(unit)

    def lasting_scope(self, unit: PendingUnit) -> tuple[VictimScope, list[Obstacle]]:
        lenders, obstacles = self._reclaim.lasting_scope(unit)
        return lenders | self._preempt.scope(unit), obstacles

    def obstacle(self, unit: PendingUnit) -> Obstacle | None:
        if obstacle := self._preempt.obstacle(unit) or self._reclaim.lack_of_lenders():
            return obstacle
        queue, below = unit.job.queue, self._preempt.below(unit)
        amounts = self._unreserved(unit, self._reclaim.decisive(unit))
        conditions = [Condition(self._stays_over_share, (queue, below, *each)) for each in amounts]
        conditions.append(Condition(self._has_no_claim, (unit,)))
        return next((each for each in conditions if each.stands(())), None)

    def for_victim(self, victim: Placement) -> PreemptionRule:
        return self._preempt if self._is_preempted(victim) else self._reclaim

    def slack(self) -> Hashable:
        return self._reclaim.slack()

    def excess(self, unit: PendingUnit, placed: Sequence[Placement]) -> OverLimit | None:
        if self.approves(unit, placed):
            return None
        queue, deserved = unit.job.queue, self.shares.deserved(unit.job.queue)
        names = sorted(dict(unit.demand), key=is_by_flavor, reverse=True)
        over = (name for name in names if name in deserved and queue.held(name) > deserved[name])
        return next((OverLimit(queue, name, queue.held(name), int(deserved[name])) for name in over), None)

    def approves(self, unit: PendingUnit, placed: Sequence[Placement]) -> bool:
        """An ancestor cannot stand in afterwards: the victims may be its own, and siblings would evict each other."""
        return self._reclaim.ends_within(unit, placed, self._claimant)

    def note_taken(self, placed: Sequence[Placement], victims: Sequence[Placement]) -> None:
        self._reclaim.note_taken(placed, [each for each in victims if not self._is_preempted(each)])

    def victim_tier(self, unit: PendingUnit, victim: Placement) -> int:
        return -sys.maxsize if self._is_preempted(victim) else self._reclaim.victim_tier(unit, victim)

    def _after_preemption(self, unit: PendingUnit) -> PendingUnit:
        """The unit, asking only for what its queue would gain if preemption took all that it could."""
        queue, below = unit.job.queue, self._preempt.below(unit)
        demand = self._unreserved(unit, unit.demand)
        growth = [(name, self._growth(queue, below, name, amount)) for name, amount in demand]
        after = PendingUnit(unit.cluster, unit.job, unit.gang, unit.pods, unit.is_minimum, tuple(growth))
        after.flavors = unit.flavors
        return after

    def _growth(self, queue: Queue, below: int, resource: str, amount: int) -> int:
        return max(0, amount - self._residents.held_below(queue, below, resource))

    def _has_no_claim(self, unit: PendingUnit) -> bool:
        return self._reclaim.has_no_claim(self._after_preemption(unit))

    def _unreserved(self, unit: PendingUnit, demand: Amounts) -> Amounts:
        """Less what is reserved for the unit, which its queue is charged already. What others have reserved stays."""
        reserved = self.cluster.reservations.by_uid
        if not (own := [reserved[pod.uid] for pod in unit.pods if pod.uid in reserved]):
            return demand
        charges = [dict(each.amounts + each.by_flavor) for each in own]
        return tuple([(name, amount - sum(each.get(name, 0) for each in charges)) for name, amount in demand])

    def _stays_over_share(self, queue: Queue, below: int, resource: str, amount: int) -> bool:
        is_over = self._reclaim.would_be_over_share
        return is_over(queue, resource, amount) and is_over(
            queue, resource, self._growth(queue, below, resource, amount)
        )


class PreemptWithinJob(PreemptionRule):
    """Takes from the unit's own gang the members of a lower task priority."""

    name = "preempt"
    reason = "Preempted"

    def could_apply(self, unit: PendingUnit) -> bool:
        return self.eligibility(unit) is not None

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        gang, pod = unit.gang, unit.pod
        if gang is None or pod is None or not gang.is_ready or task_priority(pod) <= gang.lowest_task_priority:
            return None
        return gang, task_priority(pod)

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        assert unit.pod is not None
        priority = task_priority(unit.pod)
        return lambda victim: victim.gang is unit.gang and task_priority(victim.pod) < priority

    def approves(self, unit: PendingUnit, placed: Sequence[Placement]) -> bool:
        return unit.gang is not None and unit.gang.is_ready
