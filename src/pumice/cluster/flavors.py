"""Which flavors each node has, and so what a pod on it is charged besides its plain amounts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from pumice.api.kinds import NODE_FLAVOR, QUEUE, QUEUE_POLICY
from pumice.api.memos import memoized
from pumice.api.node import Node
from pumice.api.node_flavor import FlavorLabels, FlavorSet, flavors_of, labels_by_flavor, on_flavor, split_flavor
from pumice.api.quantity import Amounts
from pumice.api.queue_policy import FlavorQuota, amounts_by_flavor
from pumice.api.queue_tree import QueueTree
from pumice.api.requests import PADDING_OF
from pumice.api.selectors import Selector
from pumice.api.store import Store
from pumice.cluster.columns import CodedColumn
from pumice.cluster.flavor_quotas import UsableNodes, add_policies, confine_guarantees, limits_from_outside
from pumice.cluster.gangs import Placement
from pumice.cluster.node_table import NodeTable
from pumice.cluster.queues import Account, FlavorGroup, Queue, QueueSpec

T = TypeVar("T")


class Flavors:
    """The flavors of the nodes. With none defined `in_use` is false, and nothing else here need be asked."""

    def __init__(self, store: Store, table: NodeTable) -> None:
        self.in_use = False
        self.labels: FlavorLabels = {}
        self.usable_nodes: Mapping[str, UsableNodes] = {}  # flavors that no user has named: see `confine_guarantees`
        self.node_groups: Callable[[str], Selector | None] = lambda _: None  # by queue: the only nodes that it may use
        self.sets: tuple[FlavorSet, ...] = ()  # those that some node has, in order
        self.outer_accounts: dict[str, tuple[Account, ...]] = {}  # by queue: see `limits_from_outside`
        self._store, self._table = store, table
        self._of_row: dict[int, FlavorSet] = {}
        self._nodes_with = Counter[FlavorSet]()
        self._groups: dict[str, tuple[FlavorGroup, ...]] = {}  # by queue
        self._inside: dict[str, frozenset[str]] = {}

    def define(self, given: Iterable[QueueSpec], labels: FlavorLabels) -> tuple[list[QueueSpec], bool]:
        """Takes in the flavors. Returns the specs with their QueuePolicies' amounts, and whether charges may differ."""
        specs, policies = {spec.name: spec for spec in given}, self._store.of(QUEUE_POLICY)
        if quotas := {name: each.body.spec.flavors for name, each in policies.items() if each.body.spec.flavors}:
            add_policies(specs, quotas, self._store.of(QUEUE).__contains__)
        before = self.labels, self.usable_nodes, self._groups
        self._find_outer_accounts(specs, quotas)
        self.labels = {**labels, **labels_by_flavor(self._store.of(NODE_FLAVOR).values())}
        self.usable_nodes = confine_guarantees(specs, self.node_groups)
        self._groups = {name: spec.flavor_groups for name, spec in specs.items() if spec.flavor_groups}
        if has_changed := before != (self.labels, self.usable_nodes, self._groups):
            self.in_use = bool(self.labels or self.usable_nodes or self._groups)
            self._table.forget_codes()
            self._inside.clear()
            for row, node in enumerate(self._table.objects):
                self.set_node(row, node)
        return list(specs.values()), has_changed

    def _find_outer_accounts(self, specs: dict[str, QueueSpec], quotas: dict[str, tuple[FlavorQuota, ...]]) -> None:
        """An account whose limit has changed gives way to a new one, and its jobs are then charged afresh."""
        known = {each.title: each for accounts in self.outer_accounts.values() for each in accounts}
        limits = {name: limit for name in quotas if (limit := amounts_by_flavor(quotas[name], "capability"))}
        accounts = {name: Account(f"queue {name}", limit) for name, limit in limits.items()}
        accounts |= {
            name: old for name, new in accounts.items() if (old := known.get(new.title)) and old.limit == new.limit
        }
        above = limits_from_outside(specs, limits, QueueTree(self._store.of(QUEUE))) if limits else {}
        self.outer_accounts = {queue: tuple(map(accounts.__getitem__, names)) for queue, names in above.items()}

    def set_node(self, row: int, node: Node | None) -> bool:
        """Returns whether its flavors have changed."""
        old, new = self._of_row.pop(row, None), None if node is None else self.of_node(node)
        if new is not None:
            self._of_row[row] = new
            self._nodes_with[new] += 1
        if old is not None:
            self._nodes_with[old] -= 1
        if (sets := tuple(sorted(+self._nodes_with))) != self.sets:
            self.sets, self._nodes_with, self._inside = sets, +self._nodes_with, {}
        return (old or ()) != (new or ())

    def of_node(self, node: Node) -> FlavorSet:
        named = flavors_of(node.labels, self.labels)
        return (*named, *(name for name, nodes in self.usable_nodes.items() if nodes.include(node.labels, named)))

    def of_row(self, row: int) -> FlavorSet:
        return self._of_row.get(row, ())

    def of_name(self, node: str) -> FlavorSet:
        return self._of_row.get(self._table.row_of.get(node, -1), ())

    @property
    def column(self) -> CodedColumn[FlavorSet]:
        return self._table.coded(("flavors",), self.of_node)

    def inside(self, flavor: str) -> frozenset[str]:
        """The other flavors whose nodes all have this one. Every node has the flavor with no name."""
        if flavor not in self._inside:
            beyond = {name for each in self.sets if flavor and flavor not in each for name in each}
            self._inside[flavor] = frozenset().union(*self.sets) - beyond - {flavor}
        return self._inside[flavor]

    def amounts(self, queue: Queue, flavors: FlavorSet, plain: Amounts) -> Amounts:
        """What the queue is charged by flavor for so much, on a node with these flavors."""
        return _by_flavor(queue.spec.flavor_groups, flavors, plain) if flavors else ()

    def apart(self, amounts: Mapping[str, T]) -> tuple[dict[str, T], dict[str, dict[str, T]]]:
        """For reports: the plain amounts, and those on each flavor that a user has named."""
        parts: dict[str, dict[str, T]] = {"": {}}
        for name, amount in amounts.items():
            resource, flavor = split_flavor(name)
            if flavor not in self.usable_nodes:
                parts.setdefault(flavor, {})[resource] = amount
        return parts.pop(""), parts

    def stated_guarantee(self, queue: Queue) -> Counter[str]:
        """As it was before `confine_guarantees`."""
        stated = Counter[str]()
        for name, amount in queue.spec.guarantee.items():
            resource, flavor = split_flavor(name)
            stated[resource if flavor in self.usable_nodes else name] += amount
        return stated

    def charging(self, placement: Placement) -> Placement:
        """The placement with its `by_flavor`. It is the same object if that was right already."""
        if placement.job is None or not (self.in_use or placement.by_flavor):
            return placement
        amounts = self.amounts(placement.job.queue, self.of_row(placement.row), placement.amounts)
        return placement if amounts == placement.by_flavor else replace(placement, by_flavor=amounts)


@memoized(4096)
def _by_flavor(groups: tuple[FlavorGroup, ...], flavors: FlavorSet, plain: Amounts) -> Amounts:
    def charged_on(resource: str) -> Iterable[str]:
        if not groups:
            return () if resource in PADDING_OF.values() else flavors
        return [name for group in groups if resource in group.resources for name in group.flavors if name in flavors][
            :1
        ]

    return tuple([(on_flavor(resource, flavor), size) for resource, size in plain for flavor in charged_on(resource)])
