"""Whether more nodes would let a gang start, as far as its limits go."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import cast

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.requests import is_extended
from pumice.api.selectors import Requirement
from pumice.cluster.queues import Account, FlavorGroup, OverLimit, Queue, UsageView
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.flavors import leading_pod

Terms = tuple[tuple[Requirement, ...], ...]
"""A node's labels must meet all the requirements of one of these."""


class Headroom:
    """What the gangs that have asked for nodes will take of each limit.

    The autoscaler chooses the nodes, so a gang counts on every flavor that it might get.
    """

    def __init__(self) -> None:
        self._asked: defaultdict[Account, Counter[str]] = defaultdict(Counter)

    def allows(self, unit: PendingUnit) -> bool:
        if (excess := unit.job.excess(unit.demand, UsageView.SETTLED)) and not _yields_to_growth(excess):
            return False
        full = _full_flavors(unit)
        if not all(_open_flavors(unit, group) for group in _groups_of(unit, unit.demand)):
            return False
        if full and len(full) == len(_possible_flavors(unit)) and any(_selects(unit, each) for each in full):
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


def allowed_nodes(unit: PendingUnit, pod: Pod) -> Terms:
    """Keeps the autoscaler to the flavors that the queue lists, and off those of which it may have no more."""
    labels, full = unit.cluster.flavors.labels, _full_flavors(unit)
    shared = {pair for name in labels if name not in full for pair in labels[name].items()}
    pairs = (min(labels[name].items(), key=lambda pair: (pair in shared, pair)) for name in full if labels[name])
    avoided = tuple(Requirement(key, "NotIn", (value,)) for key, value in pairs)
    # Of several resource groups, the one with devices decides. Their product could have millions of terms.
    groups = sorted(
        _groups_of(unit, pod.spec.requests.amounts), key=lambda each: not any(map(is_extended, each.resources))
    )
    listed = [labels[name] for name in _open_flavors(unit, groups[0])] if groups else []
    if not listed or not all(listed):
        return (avoided,)
    return tuple(avoided + tuple(Requirement(key, "In", (each[key],)) for key in sorted(each)) for each in listed)


def _yields_to_growth(excess: OverLimit | None) -> bool:
    """Below a queue's own limit, what guarantees leave does not grow with the cluster."""
    if excess is None or not excess.for_guarantees or not isinstance(excess.account, Queue):
        return False
    return not any(excess.resource in each.limit for each in excess.account.path)


def _groups_of(unit: PendingUnit, amounts: Amounts) -> list[FlavorGroup]:
    return [group for group in unit.job.queue.spec.flavor_groups if not group.resources.isdisjoint(dict(amounts))]


def _open_flavors(unit: PendingUnit, group: FlavorGroup) -> list[str]:
    usable = set(_possible_flavors(unit)).difference(_full_flavors(unit))
    return [name for name in group.flavors if name in usable]


def _charge(unit: PendingUnit) -> Amounts:
    full = _full_flavors(unit)
    return sum((_on(unit, each) for each in _possible_flavors(unit) if each not in full), unit.demand)


def _full_flavors(unit: PendingUnit) -> list[str]:
    accounts = unit.job.all_accounts()
    return [name for name in _possible_flavors(unit) if any(_passes(each, _on(unit, name)) for each in accounts)]


def _possible_flavors(unit: PendingUnit) -> list[str]:
    """Those that its pods do not rule out. A pool may be empty, so this goes by labels and not by nodes."""
    if not (flavors := unit.cluster.flavors.labels):
        return []
    terms = _terms(leading_pod(unit))
    return [
        name
        for name, labels in sorted(flavors.items())
        if any(all(each.accepts(labels[each.key]) for each in term if each.key in labels) for term in terms)
    ]


def _selects(unit: PendingUnit, flavor: str) -> bool:
    """Whether it could not do with a node of no flavor in place of this one."""
    labels = unit.cluster.flavors.labels[flavor]
    terms = _terms(leading_pod(unit))
    return not labels or all(any(each.key in labels and not each.accepts(None) for each in term) for term in terms)


def _terms(pod: Pod) -> Terms:
    if (required := pod.spec.required_nodes) is None:
        return ((),)
    terms = [term.match_expressions for term in required.affinity.node_selector_terms] if required.affinity else [()]
    return tuple(required.selector.requirements + term for term in terms)


def _on(unit: PendingUnit, flavor: str) -> Amounts:
    return unit.cluster.flavors.amounts(unit.job.queue, (flavor,), unit.demand)


def _passes(account: Account, amounts: Amounts) -> bool:
    """Its own limit, which no number of nodes changes."""
    return Account.excess(account, amounts, UsageView.SETTLED) is not None
