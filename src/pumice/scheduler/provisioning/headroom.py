"""Whether more nodes would let a gang start, as far as its limits go."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import cast

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.queues import Account, OverLimit, Queue, UsageView
from pumice.framework.unit import PendingUnit
from pumice.scheduler.provisioning.flavors import charge_on, has_open_nodes, open_flavors


class Headroom:
    """What the gangs that have asked for nodes will take of each limit.

    The autoscaler chooses the nodes, so a gang counts on every flavor that it might get.
    """

    def __init__(self) -> None:
        self._asked: defaultdict[Account, Counter[str]] = defaultdict(Counter)

    def allows(self, unit: PendingUnit) -> bool:
        if (excess := unit.job.excess(unit.demand, UsageView.SETTLED)) and not _yields_to_growth(excess):
            return False
        if not has_open_nodes(unit):
            return False
        charge = _charge(unit)
        return not any(
            _passes(each, tuple((name, size + self._asked[each][name]) for name, size in charge))
            for each in unit.job.all_accounts()
        )

    def take(self, unit: PendingUnit) -> None:
        for account in unit.job.all_accounts():
            self._asked[account].update(dict(_charge(unit)))


def is_held_by_guarantees(unit: PendingUnit) -> bool:
    """Whether others' idle guarantees hold it back, which more nodes would cure."""
    return _yields_to_growth(unit.job.excess(unit.demand, UsageView.SETTLED))


def pods_for_guarantees(unit: PendingUnit, pod: Pod) -> int:
    """For how many such pods the cluster must grow, before the gang would leave others' guarantees their room."""
    sizes, counts = dict(pod.spec.requests.amounts), [0]
    for name, amount in unit.demand:
        excess = unit.job.queue.excess(((name, amount),), UsageView.SETTLED)
        if excess and sizes.get(name) and _yields_to_growth(excess):
            parent = cast(Queue, excess.account)
            left = excess.limit or parent.ceiling(name) - parent.kept[name]  # below 0 while the cluster is too small
            counts.append(math.ceil((excess.held + amount - left) / sizes[name]))
    return max(counts)


def _yields_to_growth(excess: OverLimit | None) -> bool:
    """Below a queue's own limit, what guarantees leave does not grow with the cluster."""
    if excess is None or not excess.for_guarantees or not isinstance(excess.account, Queue):
        return False
    return not any(excess.resource in each.limit for each in excess.account.path)


def _charge(unit: PendingUnit) -> Amounts:
    return sum((charge_on(unit, each) for each in open_flavors(unit)), unit.demand)


def _passes(account: Account, amounts: Amounts) -> bool:
    """Its own limit, which no number of nodes changes."""
    return Account.excess(account, amounts, UsageView.SETTLED) is not None
