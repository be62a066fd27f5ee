"""The flavors of the nodes that an autoscaler might add for a unit. A pool may be empty, so this goes by labels."""

from __future__ import annotations

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.requests import is_extended
from pumice.api.selectors import Requirement
from pumice.cluster.queues import Account, FlavorGroup, UsageView
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.flavors import leading_pod

Terms = tuple[tuple[Requirement, ...], ...]
"""A node's labels must meet all the requirements of one of these."""


def open_flavors(unit: PendingUnit) -> list[str]:
    """Those that its pods do not rule out, and on which its limits have room for it."""
    return [name for name in _possible_flavors(unit) if not _is_full(unit, name)]


def has_open_nodes(unit: PendingUnit) -> bool:
    """Whether a new node could be of any use to it, as far as flavors go."""
    usable = set(open_flavors(unit))
    if groups := _groups_of(unit, unit.demand):
        return not any(usable.isdisjoint(group.flavors) for group in groups)
    return bool(usable) or not required_flavors(unit)


def required_flavors(unit: PendingUnit) -> list[str]:
    """Its nodes must have one of these. Empty if a node of no flavor would do."""
    possible = _possible_flavors(unit)
    if groups := _groups_of(unit, unit.demand):
        return [name for name in groups[0].flavors if name in possible]
    return [name for name in possible if _selects(unit, name)]


def charge_on(unit: PendingUnit, flavor: str) -> Amounts:
    return unit.cluster.flavors.amounts(unit.job.queue, (flavor,), unit.demand)


def allowed_nodes(unit: PendingUnit, pod: Pod) -> Terms:
    """Keeps the autoscaler to the flavors that the queue lists, and off those of which it may have no more."""
    labels, usable = unit.cluster.flavors.labels, open_flavors(unit)
    full = [name for name in _possible_flavors(unit) if name not in usable]
    shared = {pair for name in labels if name not in full for pair in labels[name].items()}
    pairs = (min(labels[name].items(), key=lambda pair: (pair in shared, pair)) for name in full if labels[name])
    avoided = tuple(Requirement(key, "NotIn", (value,)) for key, value in pairs)
    groups = _groups_of(unit, pod.spec.requests.amounts)[:1]  # the product of them all could have millions of terms
    listed = [labels[name] for group in groups for name in group.flavors if name in usable]
    if not listed or not all(listed):
        return (avoided,)
    return tuple(avoided + tuple(Requirement(key, "In", (each[key],)) for key in sorted(each)) for each in listed)


def _groups_of(unit: PendingUnit, amounts: Amounts) -> list[FlavorGroup]:
    """Those of its queue that cover any of these, the ones with devices first."""
    groups = (group for group in unit.job.queue.spec.flavor_groups if not group.resources.isdisjoint(dict(amounts)))
    return sorted(groups, key=lambda group: not any(map(is_extended, group.resources)))


def _is_full(unit: PendingUnit, flavor: str) -> bool:
    """By the accounts' own limits, which no number of nodes changes."""
    return any(Account.excess(each, charge_on(unit, flavor), UsageView.SETTLED) for each in unit.job.all_accounts())


def _possible_flavors(unit: PendingUnit) -> list[str]:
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
