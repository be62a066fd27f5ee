"""The GPUs that the cluster has, and which of them are down or reserved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pumice.api import gpu_amounts
from pumice.api.kinds import RESERVATION
from pumice.api.node import is_lost
from pumice.api.reservation import ACTIVE
from pumice.api.usage_record import Capacity
from pumice.cluster.cluster import Cluster
from pumice.plugins import gpus


class Supply:
    """The GPUs of each node, as the scheduler last saw it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._total = 0.0
        self._on_node: dict[str, float] = {}  # under no name are devices that many nodes reach
        self._down: dict[str, None] = {}
        self._devices: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)  # by node and ResourceSlice

    def slice_changed(self, old: Any, new: Any) -> list[str]:
        """Returns the nodes that must be updated."""
        if old is not None:
            self._devices[old.body.spec.node_name].pop(old.name, None)
        if new is not None:
            self._devices[new.body.spec.node_name][new.name] = gpus.published(new.body.spec)
        return [each.body.spec.node_name for each in (old, new) if each is not None]

    def update(self, name: str) -> None:
        row = self._cluster.nodes.row_of.get(name)
        node = None if row is None else self._cluster.nodes.objects[row]
        size: float = len({device for each in self._devices[name].values() for device in each})
        if not self._devices[name]:
            del self._devices[name]
        if node is not None:
            sizes, cards = gpus.offered(self._cluster, node)
            size += sizes.whole + len(cards)
        self._total -= self._on_node.pop(name, 0)
        self._down.pop(name, None)
        if size and (node is not None or not name):
            self._on_node[name] = size
            self._total += size
            if node is not None and (node.unschedulable or is_lost(node)):
                self._down[name] = None

    def reserved(self) -> dict[str, None]:
        statuses = (each.body.status for each in self._cluster.store.of(RESERVATION).values())
        return {name: None for status in statuses if status.phase == ACTIVE for name in status.nodes}

    def divide(self, held: float, held_on: Mapping[str, float], reserved: Mapping[str, None]) -> Capacity:
        """As GPUs at this moment. A node that is cordoned for its maintenance is reserved, not down."""

        def free_on(name: str) -> float:
            return max(0, self._on_node.get(name, 0) - held_on.get(name, 0))

        kept = sum(map(free_on, reserved))
        down = sum(free_on(name) for name in self._down if name not in reserved)
        queues = self._cluster.queues.by_name.values()
        wanted = sum(
            gpu_amounts.counted(tuple(each.wanted.items())) for each in queues if each.wanted and not each.problem
        )
        return Capacity("", self._total, down, kept, min(wanted, max(0, self._total - held - kept - down)))
