"""Kueue's fair sharing: victims come from the queue that borrows the most for its weight."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue
from pumice.plugins.kueue.claims import Claim, Running
from pumice.plugins.kueue.quota import leaves

STRATEGIES = ("LessThanOrEqualToFinalShare", "LessThanInitialShare")

_Pending = dict[Queue, list[Running]]
"""The candidates that are left in each queue, the next one last."""


class FairClaim(Claim):
    """A claim under fair sharing. A job that would borrow may evict only from a branch with a larger share."""

    strategies: tuple[str, ...] = STRATEGIES

    def may_borrow_from(self, other: Job) -> bool:
        """For room on nodes, which shares say nothing of."""
        return other.queue is self.queue

    @property
    def _may_evict_to_borrow(self) -> bool:
        return self.policy.reclaim_within_cohort != "Never"

    def _lenders(self) -> Iterator[tuple[Queue, bool]]:
        for each in leaves(self.queue.path[-2]) if self._may_evict_to_borrow else ():
            if each is not self.queue and each.priorities and self.ledger.borrows_any(each, self.contested):
                yield each, False

    def _choose(self, candidates: list[Running]) -> list[Running] | None:
        ledger, taken = self.ledger, list[Running]()
        is_owed = not any(ledger.borrows(self.queue, *each) for each in self.amounts if each[0] in self.lacking)
        for is_retry, strategy in enumerate(self.strategies):
            pending: _Pending = {}
            for each in reversed(candidates):
                pending.setdefault(each.job.queue, []).append(each)
            candidates = []  # those that this strategy passes over
            while (queue := self._greediest(self.queue.path[-2], pending)) is not None:
                left = pending.pop(queue)[-1:] if is_retry else pending[queue]
                while left and not (is_owed or self._is_fair(left[-1], strategy)):
                    candidates.append(left.pop())
                if left:
                    self._count([victim := left.pop()], -1)
                    taken.append(victim)
                    if self._fits():
                        return self._without_needless(taken)
        self._count(taken, 1)
        return None

    def _share(self, queue: Queue) -> tuple[bool, float]:
        """With the claim granted."""
        self.ledger.add(self.queue, self.amounts)
        share = self.ledger.share(queue)
        self.ledger.add(self.queue, self.amounts, -1)
        return share

    def _greediest(self, queue: Queue, pending: _Pending) -> Queue | None:
        """At each level, of the children that borrow and have candidates, that with the largest share."""
        is_own = queue in self.queue.path
        if not is_own and not self.ledger.borrows_any(queue, self.ledger.quotas[queue.name].total):
            return None
        if not queue.children:
            return queue if pending.get(queue) else None
        found = {child: leaf for child in queue.children if (leaf := self._greediest(child, pending))}
        in_order = sorted(found, key=lambda child: pending[found[child]][-1].rank)
        best = max(in_order, key=lambda child: (self._share(child), bool(child.children)), default=None)
        return best and found[best]

    def _is_fair(self, victim: Running, strategy: str) -> bool:
        """Compares the two branches just below their common cohort."""
        if victim.job.queue is self.queue:
            return True
        theirs = [each for each in victim.job.queue.path if each not in self.queue.path][-1]
        ours = self._share(next(each for each in self.queue.path if each.parent is theirs.parent))
        if strategy == "LessThanInitialShare":
            return ours < self._share(theirs)
        self._count([victim], -1)
        final = self._share(theirs)
        self._count([victim], 1)
        return ours <= final
