"""Adding the amounts that QueuePolicies give by flavor to the queue tree, however that is spelt."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from pumice.api.node_flavor import FlavorSet, is_by_flavor, on_flavor, split_flavor
from pumice.api.queue import ROOT_QUEUE
from pumice.api.queue_policy import FlavorQuota, amounts_by_flavor, policy_names
from pumice.api.queue_tree import QueueTree
from pumice.api.requests import largest
from pumice.api.selectors import Selector
from pumice.cluster.queues import QueueSpec

Specs = dict[str, QueueSpec]


class UsableNodes(NamedTuple):
    """The nodes that a queue may use, where that is not all of them."""

    selector: Selector | None
    barred_flavors: frozenset[str]

    def include(self, labels: Mapping[str, str], flavors: FlavorSet) -> bool:
        return self.barred_flavors.isdisjoint(flavors) and (self.selector is None or self.selector.matches(labels))


def add_policies(
    specs: Specs, policies: Mapping[str, tuple[FlavorQuota, ...]], is_object: Callable[[str], bool]
) -> None:
    """A parent is guaranteed, and deserves, at least what its children are together, or theirs would not hold."""
    guaranteed: defaultdict[str, Counter[str]] = defaultdict(Counter)
    deserved: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name in _leaves_first(specs):
        spec, names = specs[name], (name,) if is_object(name) else policy_names(name)
        quotas = next((policies[each] for each in names if each in policies), ())
        if not quotas and not deserved[name]:
            continue
        limit = amounts_by_flavor(quotas, "capability")
        guarantee = _within(largest(amounts_by_flavor(quotas, "guarantee"), guaranteed[name]), limit)
        share = _within(largest(amounts_by_flavor(quotas, "deserved"), deserved[name], guarantee), limit)
        if name == ROOT_QUEUE:
            guarantee = share = {}
        guaranteed[spec.parent].update(guarantee)
        deserved[spec.parent].update(share)
        specs[name] = replace(
            spec,
            limit={**spec.limit, **_within(limit, spec.limit)},
            guarantee={**spec.guarantee, **guarantee},
            deserved={**spec.deserved, **share},
        )


def limits_from_outside(specs: Specs, policies: Container[str], objects: QueueTree) -> dict[str, tuple[str, ...]]:
    """By queue: its ancestors by `spec.parent` with limits by flavor, where the configuration keeps the tree flat."""
    found = {}
    for name in specs.keys() & objects.queues.keys():
        above = (each.name for each in objects.ancestors(objects.queues[name]) if each.name in policies)
        if outside := tuple(each for each in above if each not in _path(specs, name)):
            found[name] = outside
    return found


def confine_guarantees(specs: Specs, node_groups: Callable[[str], Selector | None]) -> dict[str, UsableNodes]:
    """Moves the plain guarantee of a leaf that may use only some nodes onto those nodes, so that it keeps no others.

    Returns those sets of nodes, by the names that they have as flavors.
    """
    names: dict[UsableNodes, str] = {}
    parents = {spec.parent for spec in specs.values()}
    for leaf in sorted(name for name, spec in specs.items() if spec.guarantee and name not in parents):
        path = list(_path(specs, leaf))
        closed = [split_flavor(name) for each in path for name, most in specs[each].limit.items() if not most]
        for resource, amount in list(specs[leaf].guarantee.items()):
            barred = frozenset(flavor for name, flavor in closed if name == resource and flavor)
            usable = UsableNodes(node_groups(leaf), barred)
            if is_by_flavor(resource) or not amount or usable == (None, frozenset()):
                continue
            confined = on_flavor(resource, names.setdefault(usable, f"the nodes that queue {leaf} may use"))
            for spec in [specs[each] for each in path if each != ROOT_QUEUE]:
                moved = min(amount, spec.guarantee.get(resource, 0))
                guarantee = Counter(spec.guarantee) - Counter({resource: moved}) + Counter({confined: moved})
                specs[spec.name] = replace(spec, guarantee=dict(guarantee))
    return {name: usable for usable, name in names.items()}


def _within(amounts: Mapping[str, int], limit: Mapping[str, int]) -> dict[str, int]:
    return {name: min(amount, limit.get(name, amount)) for name, amount in amounts.items()}


def _leaves_first(specs: Specs) -> list[str]:
    return sorted(specs, key=lambda name: -len(list(_path(specs, name))))


def _path(specs: Specs, name: str) -> Iterator[str]:
    """From a queue up. A parent may be missing, and there may be a cycle."""
    seen = set()
    while name in specs and name not in seen:
        seen.add(name)
        yield name
        name = specs[name].parent
