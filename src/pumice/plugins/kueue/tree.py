"""ClusterQueues and Cohorts, compiled to the queue tree."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from pumice.api.errors import FieldError
from pumice.api.kinds import CLUSTER_QUEUE, COHORT
from pumice.api.kueue import ClusterQueueSpec, CohortSpec
from pumice.api.node_flavor import on_flavor
from pumice.api.quantity import Quantity, millis
from pumice.api.queue import ROOT_QUEUE
from pumice.api.store import Store
from pumice.cluster.queues import FlavorGroup, QueueSpec
from pumice.plugins.kueue.quota import Quota


def leaf_name(cluster_queue: str) -> str:
    """The tree's own root has that name."""
    return f"{ROOT_QUEUE}/{cluster_queue}" if cluster_queue == ROOT_QUEUE else cluster_queue


def _cohort_name(cohort: str) -> str:
    """A cohort and a ClusterQueue may have one name."""
    return f"cohort/{cohort}" if cohort else ROOT_QUEUE


class Tree:
    """The specs and the quotas of all ClusterQueues and cohorts. A cohort that is only named has no quota itself."""

    def __init__(self, store: Store) -> None:
        self.quotas: dict[str, Quota] = {}
        self.cluster_queues: dict[str, ClusterQueueSpec] = {}  # by the name in the tree, as are the rest
        self._store = store
        self._given: dict[str, ClusterQueueSpec | CohortSpec] = {}
        self._children: dict[str, list[str]] = {}

    def specs(self) -> Iterator[QueueSpec]:
        """Reads the objects afresh. `quotas` stays the same mapping."""
        store = self._store
        self.cluster_queues = {leaf_name(name): each.body.spec for name, each in store.of(CLUSTER_QUEUE).items()}
        cohorts = {_cohort_name(name): each.body.spec for name, each in store.of(COHORT).items()}
        self._given = {**cohorts, **self.cluster_queues}
        for given in [each for each in self._given.values() if each.above]:
            self._given.setdefault(_cohort_name(given.above), CohortSpec())
        self._children = {}
        for name, given in self._given.items():
            self._children.setdefault(_cohort_name(given.above), []).append(name)
        self.quotas.clear()
        from_the_top = list(self._children.get(ROOT_QUEUE, ()))
        for name in from_the_top:
            from_the_top += self._children.get(name, ())
        for name in reversed(from_the_top):
            self.quotas[name] = self._quota(name)
        return map(self._spec, self._given)

    def _quota(self, name: str) -> Quota:
        given = self._given[name]
        quota = Quota(weight=_amount("cpu", given.fair_sharing.weight) / 1000)
        for child in map(self.quotas.__getitem__, self._children.get(name, ())):
            quota.total.update({each: total - child.kept[each] for each, total in child.total.items()})
            quota.kept_below.update(child.kept + child.kept_below)
            quota.height = max(quota.height, child.height + 1)
        for flavor in (flavor for group in given.resource_groups for flavor in group.flavors):
            for each in flavor.resources:
                key = on_flavor(each.name, flavor.name)
                quota.total[key] += _amount(each.name, each.nominal_quota)
                if each.lending_limit is not None and given.above:
                    quota.kept[key] = max(0, quota.total[key] - _amount(each.name, each.lending_limit))
                if each.borrowing_limit is not None:
                    quota.borrowing_limit[key] = _amount(each.name, each.borrowing_limit)
        for group in given.resource_groups:  # on a cluster with no webhook, a flavor may leave a resource out
            quota.total.update({on_flavor(r, f.name): 0 for f in group.flavors for r in group.covered_resources})
        return quota

    def _spec(self, name: str) -> QueueSpec:
        given, quota = self._given[name], self.quotas.get(name, Quota())  # one in a cycle has none, and takes no jobs
        whole = {each: total + quota.kept_below[each] for each, total in quota.total.items()}
        limit = {each: whole[each] + more for each, more in quota.borrowing_limit.items()} if given.above else whole
        if isinstance(given, CohortSpec):
            return QueueSpec(name, _cohort_name(given.above), quota.weight, limit=limit, deserved=whole)
        return QueueSpec(
            name,
            _cohort_name(given.above),
            quota.weight,
            limit=limit,
            deserved=whole,
            flavor_groups=tuple(
                FlavorGroup(frozenset(group.covered_resources), tuple([flavor.name for flavor in group.flavors]))
                for group in given.resource_groups
            ),
            borrows_last=given.flavor_fungibility.when_can_borrow == "TryNextFlavor",
        )


def _amount(resource: str, quantity: Quantity) -> int:
    """One that cannot be read is none. Offline, admission has said why."""
    with suppress(FieldError):
        return max(0, millis(quantity) // (1 if resource == "cpu" else 1000))
    return 0
