"""The node scores of the protocols' own policies: binpack, spread and the rest."""

from __future__ import annotations

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Scorer
from pumice.plugins.devices.filter import fitting_cards, memory_of, one_by_one, unsettled
from pumice.plugins.devices.fitting import choose
from pumice.plugins.devices.inventory import DEVICE_CONFIGURATION, Inventory
from pumice.plugins.devices.model import Demand
from pumice.plugins.devices.pool import REGISTRATION, Pool, Rooms

_MOST_POINTS = 100_000_000
_SLACK = 1e-6  # so that a whole number is not rounded down for the error of a sum


class DeviceScore(Scorer[Demand]):
    """The score of a protocol's policy, at that protocol's weight. As in Volcano, it adds up over cards, past 100."""

    name = "deviceshare"
    reads = REGISTRATION | Reads.NODE_PODS
    kinds = (DEVICE_CONFIGURATION,)
    by_template = True

    def __init__(self, cluster: Cluster, args: None = None) -> None:
        super().__init__(cluster)
        self._inventory = cluster.shared(Inventory)

    def ask(self, pod: Pod) -> Demand | None:
        demand = self._inventory.demand(pod)
        return demand if demand is not None and (demand.card_points or demand.node_points) else None

    def score(self, ask: Demand, nodes: Nodes) -> Vector:
        pool = self._inventory.pools[ask.pool]
        rooms = pool.arrays(nodes.rows)
        points: Vector = np.zeros(len(nodes)) if ask.node_points is None else ask.node_points(rooms)
        if ask.card_points is not None:
            points = points + _card_points(pool, ask, nodes, rooms)
        points *= pool.registered[nodes.rows]
        weighted: Vector = np.floor((points * pool.adapter.weight + _SLACK).clip(0, _MOST_POINTS))
        return weighted


def _card_points(pool: Pool, demand: Demand, nodes: Nodes, rooms: Rooms) -> Vector:
    assert demand.card_points is not None
    want, adapter = demand.wants[0], pool.adapter
    cards = fitting_cards(pool, demand, want, rooms, pool.partitioned[nodes.rows])
    ranks = np.where(cards, 0 if demand.order is None else -demand.order(rooms), np.inf)
    chosen = ranks.argsort(axis=0, kind="stable")[: 1 if adapter.scores_first_card_only else want.count]
    each = demand.card_points(rooms, memory_of(want, rooms))
    points: Vector = np.take_along_axis(np.broadcast_to(each, cards.shape), chosen, axis=0).sum(axis=0, dtype=float)

    def of_row(row: int) -> float:
        picks = choose(adapter, demand, pool.rooms(row))
        return 0 if picks is None else adapter.points(demand, picks)

    unsure = (cards.sum(axis=0) >= want.count) & (demand.grouping is not None or unsettled(pool, demand, nodes))
    points[unsure] = one_by_one(pool, demand, nodes, unsure, of_row)
    return points
