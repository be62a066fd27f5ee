"""Kueue's arithmetic of quota. Each name here is a resource on one flavor.

For each ClusterQueue or cohort:

- its `total` is its own nominal quota, and what each child does not keep of its total;
- it keeps its total less its `lendingLimit`, or nothing without that limit;
- only its use above what it keeps counts at its parent;
- its use may pass its total by its `borrowingLimit`, as far as its parent has room.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pumice.api.node_flavor import split_flavor
from pumice.api.quantity import Amounts
from pumice.cluster.queues import Account, OverLimit, Queue, UsageView


@dataclass
class Quota:
    """The amounts of one ClusterQueue or cohort."""

    total: Counter[str] = field(default_factory=Counter)
    kept: Counter[str] = field(default_factory=Counter)
    kept_below: Counter[str] = field(default_factory=Counter)  # by its descendants, and so no part of `total`
    borrowing_limit: dict[str, int] = field(default_factory=dict)
    height: int = 0  # 0 for a ClusterQueue, 1 for a cohort of those, and so on
    weight: float = 1


Quotas = Mapping[str, Quota]
"""By the name in the queue tree."""


def cohort_of(queue: Queue) -> Queue | None:
    return queue.parent if len(queue.path) > 2 else None


def cohorts_of(queue: Queue) -> tuple[Queue, ...]:
    """Nearest first."""
    return queue.path[1:-1]


def leaves(queue: Queue) -> Iterator[Queue]:
    if not queue.children:
        yield queue
    for child in queue.children:
        yield from leaves(child)


class Ledger:
    """The queues' use as it is, or as it would be after some changes. The cluster must not change meanwhile."""

    def __init__(self, quotas: Quotas, view: UsageView = UsageView.SETTLED) -> None:
        self.quotas = quotas
        self._view = view
        self._added: Counter[tuple[Queue, str]] = Counter()

    def add(self, queue: Queue, amounts: Amounts, sign: int = 1) -> None:
        for each in queue.path:
            for name, amount in amounts:
                self._added[each, name] += sign * amount

    def held(self, queue: Queue, name: str) -> int:
        """By all its pods, also in other node pools."""
        return queue.held(name, self._view) + queue.elsewhere.get(name, 0) + self._added[queue, name]

    def use(self, queue: Queue, name: str) -> int:
        """What counts against its total."""
        if not self.quotas[queue.name].kept_below[name]:
            return self.held(queue, name)
        return sum(max(0, self.use(each, name) - self.quotas[each.name].kept[name]) for each in queue.children)

    def idle_kept(self, queue: Queue, name: str) -> int:
        kept = self.quotas[queue.name].kept[name]
        return kept and max(0, kept - self.use(queue, name))

    def borrows(self, queue: Queue, name: str, more: int = 0) -> bool:
        return self.use(queue, name) + more > self.quotas[queue.name].total[name]

    def borrows_any(self, queue: Queue, names: Iterable[str]) -> bool:
        return any(self.borrows(queue, name) for name in names)

    def limit_in_way(self, queue: Queue, name: str, amount: int) -> OverLimit | None:
        """The lowest limit that so much more would pass. With 0, one that the queue's use helps to pass already."""
        for each in queue.path[:-1]:
            quota, use = self.quotas[each.name], self.use(each, name)
            most = quota.total[name] + (quota.borrowing_limit.get(name, math.inf) if cohort_of(each) else 0)
            if use + amount > most:
                held = self.held(each, name)
                is_kept_idle = held - use < quota.kept_below[name]
                return OverLimit(each, name, held, int(most) + held - use, for_guarantees=is_kept_idle)
            if (above := use + amount - quota.kept[name]) <= 0:
                break
            amount = min(amount, above)
        return None

    def fits(self, queue: Queue, amounts: Amounts) -> bool:
        return not any(self.limit_in_way(queue, *each) for each in amounts)

    def most(self, queue: Queue, name: str) -> int:
        """What it could have if nobody else used anything."""
        quota = self.quotas[queue.name]
        if (cohort := cohort_of(queue)) is None:
            return quota.total[name]
        most = quota.kept[name] + self.most(cohort, name)
        return min(most, quota.total[name] + quota.borrowing_limit.get(name, most))

    def lender(self, queue: Queue, name: str, amount: int) -> Queue:
        """The lowest of a queue and its cohorts whose total has room for so much more; failing that, the highest."""
        for each in queue.path[:-2]:
            if not self.borrows(each, name, amount):
                return each
            amount -= self.idle_kept(each, name)
        return queue.path[-2]

    def reach(self, queue: Queue, amounts: Amounts) -> int:
        """How far up the tree it must borrow so much. 0 is within its own quota."""
        return max((self.quotas[self.lender(queue, *each).name].height for each in amounts), default=0)

    def share(self, queue: Queue) -> tuple[bool, float]:
        """For fair sharing: the largest part that it borrows of what can be lent, over its weight. Lower is less."""
        quota, cohort = self.quotas[queue.name], cohort_of(queue)
        borrowed, lendable = Counter[str](), Counter[str]()
        for name, total in quota.total.items() if cohort else ():
            borrowed[split_flavor(name)[0]] += max(0, self.use(queue, name) - total)
        for name in self.quotas[queue.path[-2].name].total if cohort and borrowed.total() else ():
            lendable[split_flavor(name)[0]] += self.most(queue.path[1], name)
        part = max((amount / lendable[each] for each, amount in borrowed.items() if lendable[each]), default=0)
        return (False, part / quota.weight) if quota.weight else (part > 0, part)


class LendingLimits(Account):
    """Holds a queue to what the others in its cohorts lend. The tree's own limits cannot tell what is kept idle."""

    def __init__(self, queue: Queue, quotas: Quotas) -> None:
        super().__init__(queue.title)
        self._queue, self._quotas = queue, quotas

    def excess(self, amounts: Amounts, view: UsageView) -> OverLimit | None:
        if view is UsageView.CAUTIOUS:
            return self.excess(amounts, UsageView.ACTUAL) or self.excess(amounts, UsageView.SETTLED)
        ledger, kept = Ledger(self._quotas, view), self._quotas[self._queue.path[-2].name].kept_below
        limits = (ledger.limit_in_way(self._queue, name, amount) for name, amount in amounts if kept[name])
        return next(filter(None, limits), None)
