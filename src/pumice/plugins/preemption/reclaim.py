"""Reclaim: a queue within its share takes back room from queues above theirs.

One test decides both sides. A pod may be placed by reclaim only if its queue is then not above its share, and evicted
only while its queue is. So a pod that came by reclaim cannot be sent away by it, nor its victim force its way back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from pumice.api.quantity import Amounts
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import Queue
from pumice.framework.sharing import PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.plugins.preemption.reclaim_guard import ReclaimGuard

_PRIORITY_RANGE = 2**32


@dataclass(frozen=True)
class Reclamation:
    spares_gangs: bool = False
    ancestor_levels: int = 0  # so many ancestors may stand in for a queue that is not within its own share


class Reclaim(PreemptionRule):
    name = "reclaim"
    reason = "Reclaimed"
    is_firm = True

    def __init__(self, cluster: Cluster, args: Reclamation | None = None) -> None:
        super().__init__(cluster)
        cluster.queues.reclaims = True
        rules = args or Reclamation()
        self.spares_gangs = rules.spares_gangs
        self._levels = rules.ancestor_levels
        self._scarce: frozenset[str] = frozenset()
        self._lenders: dict[Queue, None] = {}
        self._surveyed_in = -1

    def could_apply(self, unit: PendingUnit) -> bool:
        return len(self.cluster.queues.by_name) > 2

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        if not self.could_apply(unit):
            return None
        self._survey()
        claimant = self._claimant(unit.job.queue, unit.demand, adding=True)
        if claimant is None:
            return None
        self._lenders = {queue: None for queue in self._lenders if self._may_be_above(queue)}
        lenders = frozenset(queue for queue in self._lenders if claimant not in queue.path)
        return (claimant, lenders) if lenders else None

    def slack(self) -> Hashable:
        """A lender that takes more, or comes to deserve less, can spare more pods."""
        shares = {each: self.shares.deserved(each) for each in self._lenders}
        return tuple([each.held(name) - due.get(name, 0) for each, due in shares.items() for name in list(each.used)])

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        claimant = self._claimant(unit.job.queue, unit.demand, adding=True)
        lenders = {queue for queue in self._lenders if claimant not in queue.path}
        return lambda victim: victim.job is not None and victim.job.queue in lenders

    def allows(self, unit: PendingUnit, victims: Sequence[Placement]) -> bool:
        assert victims[0].job is not None
        queue = victims[0].job.queue
        unshared = [each for each in queue.path[: self._levels + 1] if each not in unit.job.queue.path]
        if any(self._is_within(each, victims[0].amounts, adding=False) for each in unshared):
            return False
        return all(
            queue.held(name) - taken >= guaranteed
            for name, guaranteed in queue.spec.guarantee.items()
            if (taken := sum(amount for victim in victims for used, amount in victim.amounts if used == name))
        )

    def approves(self, unit: PendingUnit, placed: Sequence[Placement]) -> bool:
        kinds = {placement.amounts for placement in placed}
        return all(self._claimant(unit.job.queue, amounts, adding=False) for amounts in kinds)

    def note_taken(self, placed: Sequence[Placement], victims: Sequence[Placement]) -> None:
        self.cluster.shared(ReclaimGuard).note(placed, victims)

    def victim_tier(self, unit: PendingUnit, victim: Placement) -> int:
        """The nearest relatives give first, and of those the queues of lowest priority."""
        assert victim.job is not None
        queue = victim.job.queue
        return sum(each not in queue.path for each in unit.job.queue.path) * _PRIORITY_RANGE + queue.spec.priority

    def _claimant(self, queue: Queue, amounts: Amounts, *, adding: bool) -> Queue | None:
        """The queue, or the nearest ancestor allowed to stand in for it, that is within its share."""
        candidates = queue.path[:-1][: self._levels + 1]
        return next((each for each in candidates if self._is_within(each, amounts, adding=adding)), None)

    def _is_within(self, queue: Queue, amounts: Amounts, *, adding: bool) -> bool:
        """Judged by what a pod uses and the queue deserves, and of that by what is scarce, if anything is."""
        deserved = self.shares.deserved(queue)
        judged = [each for each in amounts if each[0] in deserved]
        judged = [each for each in judged if each[0] in self._scarce] or judged
        return bool(judged) and all(queue.held(name) + adding * size <= deserved[name] for name, size in judged)

    def _may_be_above(self, queue: Queue) -> bool:
        deserved = self.shares.deserved(queue)
        return any(queue.held(name) > deserved.get(name, 0) for name in list(queue.used) if name != "pods")

    def _survey(self) -> None:
        """Within a round queues only lose what they have too much of, so the lenders need finding only once."""
        if self._surveyed_in == self.cluster.changes.round:
            return
        self._surveyed_in = self.cluster.changes.round
        tree = self.cluster.queues
        demand = Counter({name: used - tree.root.leaving[name] for name, used in tree.root.used.items()})
        for queue in tree.by_name.values():
            demand.update(queue.wanted)
        self._scarce = frozenset(name for name, amount in demand.items() if amount > tree.total(name))
        self._lenders = {
            queue: None
            for queue in tree.by_name.values()
            if queue.priorities and queue.spec.reclaimable and self._may_be_above(queue)
        }
