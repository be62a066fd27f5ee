"""HAMi's use of a ResourceQuota: `limits.nvidia.com/gpumem` and `gpucores` bind the sum over the cards given.

The API server ignores limits on such resources, and could not work out a percentage before a card is chosen.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from pumice.api.errors import FieldError
from pumice.api.kinds import RESOURCE_QUOTA
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, read_amounts
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import Placement
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import PlacementIndex
from pumice.framework.plugin import Filter
from pumice.plugins.devices.adapters import hami
from pumice.plugins.devices.filter import one_by_one
from pumice.plugins.devices.inventory import DEVICE_CONFIGURATION, Inventory
from pumice.plugins.devices.model import CardAllocation, Demand
from pumice.plugins.devices.pool import REGISTRATION

_PREFIX = "limits."


class Charge(NamedTuple):
    """A pod's demand, with the limits of its namespace."""

    namespace: str
    limits: Amounts
    demand: Demand


class DeviceQuota(Filter[Charge]):
    """The filter that keeps a namespace within its quota of GPU memory and cores."""

    name = "DeviceQuota"
    reads = REGISTRATION | Reads.NODE_PODS | Reads.ALL_PODS
    kinds = (DEVICE_CONFIGURATION,)
    by_template = True

    def __init__(self, cluster: Cluster, args: None = None) -> None:
        super().__init__(cluster)
        self._inventory = cluster.shared(Inventory)
        self._quotas = cluster.shared(_Quotas)
        self._limits = self._quotas.limits

    def ask(self, pod: Pod) -> Charge | None:
        if pod.namespace not in self._limits:
            return None
        demand = self._inventory.demand(pod)
        if demand is None or demand.pool != hami.NAME or demand.refusal:
            return None
        names = self._inventory.pools[hami.NAME].adapter.parameters
        limits = tuple(each for own in self._limits[pod.namespace].values() for each in own if each[0] in names)
        return Charge(pod.namespace, limits, demand) if limits else None

    def concerns(self, ask: Charge, pod: Pod) -> bool:
        return pod.namespace == ask.namespace

    def reject(self, ask: Charge, nodes: Nodes) -> dict[str, Mask]:
        pool, demand = self._inventory.pools[hami.NAME], ask.demand
        pool.arrays(nodes.rows)
        self._quotas.catch_up()
        used, asked = self._quotas.used[ask.namespace], pool.registered[nodes.rows]

        def usage_on(row: int) -> dict[str, int]:
            holding = self._inventory.offer(demand, row)
            return dict(holding.usage) if holding else {}

        usages = one_by_one(pool, demand, nodes, asked, usage_on)
        found = {}
        for name, most in ask.limits:
            over = found[f"node(s) would take the namespace over its quota of {most} {name}"] = nodes.none()
            over[asked] = np.array([usage.get(name, 0) for usage in usages]) > max(most - used[name], 0)
        return found


class _Quotas(PlacementIndex):
    """The device limits of each namespace, and what its pods hold."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self.limits: dict[str, dict[str, Amounts]] = {}  # by namespace and quota: those on extended resources
        self.used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._changes = cluster.changes
        cluster.watch(RESOURCE_QUOTA, self._changed)

    def clear(self) -> None:
        self.used.clear()

    def count(self, placement: Placement, sign: int) -> None:
        for allocation in placement.allocations:
            if isinstance(allocation, CardAllocation):
                for name, amount in allocation.usage:
                    self.used[placement.pod.namespace][name] += sign * amount

    def _changed(self, old: Any, new: Any) -> bool:
        quota, hard = new or old, new.body.spec.hard if new else {}
        ours = {key.removeprefix(_PREFIX): size for key, size in hard.items() if key.startswith(_PREFIX) and "/" in key}
        limits: Amounts = ()
        with suppress(FieldError):  # which an API server would have refused
            limits = read_amounts(ours, "spec.hard")
        if limits == self.limits.get(quota.namespace, {}).get(quota.name, ()):
            return False
        own = self.limits.setdefault(quota.namespace, {})
        own[quota.name] = limits
        if not any(own.values()):
            del self.limits[quota.namespace]
        self._changes.kinds.add(DEVICE_CONFIGURATION)
        return True
