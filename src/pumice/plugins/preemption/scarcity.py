"""Which resources are scarce. Reclaim holds a queue to its share of those, and overlooks the plentiful ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.nodes import Nodes
from pumice.cluster.queues import Queue
from pumice.cluster.residents import Residents
from pumice.cluster.useful_nodes import NodeConstraints, allowed_by, node_constraints
from pumice.framework.unit import PendingUnit

_MOST_CONSTRAINTS = 8  # whose nodes are kept from one round to the next


class Scarcity:
    """What is short in the whole cluster, or on the nodes that a unit may use.

    An answer stands until `refresh`, so that it does not change as a trial removes victims.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.everywhere: frozenset[str] = frozenset()
        self._by_unit: dict[tuple[str, int], frozenset[str]] = {}  # by its first pod's UID, and its number of pods
        self._free: dict[tuple[NodeConstraints, str], Vector] = {}  # on the nodes that are allowed, least first
        self._rows: dict[NodeConstraints, Vector] = {}
        self._rows_as_of = 0, 0
        self._residents: dict[NodeConstraints, set[Queue]] = {}
        self._in_the_way: dict[tuple[str, int], set[Queue]] = {}  # by unit

    def refresh(self) -> None:
        tree = self._cluster.queues
        demand = {name: used - tree.root.leaving[name] for name, used in tree.root.used.items()}
        for queue in tree.by_name.values():
            for name, amount in queue.wanted.items():
                demand[name] = demand.get(name, 0) + amount
        self.everywhere = frozenset(name for name, amount in demand.items() if amount > tree.total(name))
        self._by_unit, self._free, self._residents, self._in_the_way = {}, {}, {}, {}
        table = self._cluster.nodes
        if self._rows_as_of != (table.log.end, len(table)) or len(self._rows) > _MOST_CONSTRAINTS:
            self._rows, self._rows_as_of = {}, (table.log.end, len(table))

    def for_unit(self, unit: PendingUnit) -> frozenset[str]:
        if not unit.pods:
            return self.everywhere
        key = unit.pods[0].uid, len(unit.pods)
        if key not in self._by_unit:
            self._by_unit[key] = self.for_pods(unit.pods)
        return self._by_unit[key]

    def for_pods(self, pods: Sequence[Pod]) -> frozenset[str]:
        """Room that is free in pieces too small for a pod is of no more use to it than room on a node it cannot use."""
        scarce = set(self.everywhere)
        alike = Counter((node_constraints(pod), pod.spec.requests.charge) for pod in pods)
        for (constraints, amounts), count in alike.items():
            for name, amount in amounts:
                if amount and name not in scarce and not self._has_room(constraints, name, amount, count):
                    scarce.add(name)
        return frozenset(scarce)

    def queues_in_the_way(self, unit: PendingUnit) -> set[Queue]:
        """The queues that have pods on nodes that the unit may use."""
        key = unit.pods[0].uid, len(unit.pods)
        if key not in self._in_the_way:
            distinct = set(map(node_constraints, unit.pods))
            for constraints in distinct - self._residents.keys():
                self._residents[constraints] = self._cluster.shared(Residents).queues_on(
                    self._allowed_rows(constraints)
                )
            self._in_the_way[key] = {queue for constraints in distinct for queue in self._residents[constraints]}
        return self._in_the_way[key]

    def _has_room(self, constraints: NodeConstraints, resource: str, amount: int, count: int) -> bool:
        """Whether there is enough of one resource for so many such pods."""
        table, key = self._cluster.nodes, (constraints, resource)
        if (free := self._free.get(key)) is None:
            if not table.provides(resource):
                return True
            free = self._free[key] = np.sort(table.resource(resource).free[self._allowed_rows(constraints)])
        if count <= len(free) and free.item(-count) >= amount:
            return True
        return bool(sum([each // amount for each in free[-count:].tolist() if each > 0]) >= count)

    def _allowed_rows(self, constraints: NodeConstraints) -> Vector:
        if constraints not in self._rows:
            allowed = self._cluster.totals.schedulable() & allowed_by(constraints, Nodes(self._cluster.nodes))
            self._rows[constraints] = np.flatnonzero(allowed)
        return self._rows[constraints]
