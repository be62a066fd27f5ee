"""The packer's costs as a node score."""

from __future__ import annotations

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, OverridingScorer
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.packing.packer import Packer, Request, request_of
from pumice.plugins.devices.packing.request_counts import WHOLE_GPU
from pumice.plugins.devices.pool import REGISTRATION
from pumice.plugins.devices.score import DeviceScore
from pumice.plugins.nodes.allocation import ResourceAllocation
from pumice.plugins.nodes.balance import BalancedAllocation
from pumice.plugins.nodes.binpack import Binpack
from pumice.plugins.yunikorn.orders import NodeSort

_COST_OF_A_POINT = 20
_ROUNDING = 1e-6  # nodes that are alike must tie, whatever the order in which their cards were summed


class GpuPacking(OverridingScorer[Request]):
    """The score of `gpu-packing`. Only the cheapest nodes get all of it, so that rounding never decides.

    It scores a pod that asks for no GPU only while some pod holds one. Until then nothing is known of the CPU and
    memory that GPUs need beside them, and the scores that go by resources are far quicker.
    """

    name = "gpu-packing"
    reads = REGISTRATION | Reads.NODE_PODS | Reads.ALL_PODS
    by_template = True
    overrides = (ResourceAllocation, BalancedAllocation, Binpack, DeviceScore, NodeSort)

    def __init__(self, cluster: Cluster, args: None = None) -> None:
        super().__init__(cluster)
        self._inventory = cluster.shared(Inventory)
        self._packer = cluster.shared(Packer)

    def is_active(self) -> bool:
        used, shared = self.cluster.queues.root.used, self._inventory.resources
        return bool(used.get(WHOLE_GPU)) or (not shared.isdisjoint(used) and any(map(used.get, shared)))

    def ask(self, pod: Pod) -> Request | None:
        amounts = dict(pod.spec.requests.amounts)
        is_concerned = WHOLE_GPU in amounts or not self._inventory.resources.isdisjoint(amounts) or self.is_active()
        if not is_concerned:
            return None
        demand = self._inventory.demand(pod)
        return None if demand is not None and demand.keeps_own_policy else request_of(pod, demand)

    def score(self, ask: Request, feasible: Nodes) -> Vector:
        costs = self._packer.costs(ask, feasible.row_numbers())
        # In place, and from the top down, so that rounding towards zero does the rest.
        costs -= costs.min() + _ROUNDING + MAX_SCORE * _COST_OF_A_POINT
        costs *= -1 / _COST_OF_A_POINT
        scores: Vector = np.maximum(costs, 0, out=costs).astype(np.int32)
        return scores
