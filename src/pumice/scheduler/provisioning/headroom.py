"""Whether more nodes would let a gang start, as far as its limits go."""

from __future__ import annotations

from collections import Counter, defaultdict

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.selectors import Requirement
from pumice.cluster.queues import Account, UsageView
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.flavors import leading_pod


class Headroom:
    """What the gangs that have asked for nodes will take of each limit.

    The autoscaler chooses the nodes, so a gang counts on every flavor that it might get.
    """

    def __init__(self) -> None:
        self._asked: defaultdict[Account, Counter[str]] = defaultdict(Counter)

    def allows(self, unit: PendingUnit) -> bool:
        if unit.job.excess(unit.demand, UsageView.SETTLED):
            return False
        full = _full_flavors(unit)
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


def avoided_nodes(unit: PendingUnit) -> tuple[Requirement, ...]:
    """Keeps the autoscaler off the flavors of which the gang's queue may have no more, by a label of each."""
    labels, full = unit.cluster.flavors.labels, _full_flavors(unit)
    shared = {pair for name in labels if name not in full for pair in labels[name].items()}
    pairs = (min(labels[name].items(), key=lambda pair: (pair in shared, pair)) for name in full if labels[name])
    return tuple(Requirement(key, "NotIn", (value,)) for key, value in pairs)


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


def _terms(pod: Pod) -> list[tuple[Requirement, ...]]:
    """A node's labels must meet all the requirements of one of these."""
    if (required := pod.spec.required_nodes) is None:
        return [()]
    terms = [term.match_expressions for term in required.affinity.node_selector_terms] if required.affinity else [()]
    return [required.selector.requirements + term for term in terms]


def _on(unit: PendingUnit, flavor: str) -> Amounts:
    return unit.cluster.flavors.amounts(unit.job.queue, (flavor,), unit.demand)


def _passes(account: Account, amounts: Amounts) -> bool:
    """Its own limit, which no number of nodes changes."""
    return Account.excess(account, amounts, UsageView.SETTLED) is not None
