"""The packer's costs as a node score."""

from __future__ import annotations

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, RelativeScorer
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.packing.packer import Packer, Request, request_of
from pumice.plugins.devices.pool import REGISTRATION

_COST_OF_A_POINT = 20
_ROUNDING = 1e-6  # nodes that are alike must tie, whatever the order in which their cards were summed


class GpuPacking(RelativeScorer[Request]):
    """Only the cheapest nodes get the full score, so that rounding never decides."""

    name = "gpu-packing"
    reads = REGISTRATION | Reads.NODE_PODS | Reads.ALL_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: None = None) -> None:
        super().__init__(cluster)
        self._inventory = cluster.shared(Inventory)
        self._packer = cluster.shared(Packer)

    def ask(self, pod: Pod) -> Request:
        return request_of(pod, self._inventory.demand(pod))

    def score(self, ask: Request, feasible: Nodes) -> Vector:
        rows = feasible.rows
        costs = self._packer.costs(ask, np.arange(len(feasible.table))[rows] if isinstance(rows, slice) else rows)
        scores: Vector = MAX_SCORE - np.ceil((costs - costs.min() - _ROUNDING) / _COST_OF_A_POINT)
        return np.maximum(scores, 0, out=scores)
