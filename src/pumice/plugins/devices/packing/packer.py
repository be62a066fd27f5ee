"""What it costs to put a pod on a node and a card: by how much the GPU that is likely to stay unused grows.

A node's loss, in thousandths of a GPU, is the weighted sum of three things:

1. Waste: on each card, the part of the gap that no set of the usual pods would fill (see `fragmentation`).
2. Stranding: free GPU for which the node lacks the CPU or the memory that the usual pods would bring with them.
3. Fragments: free GPU that a pod drawn from the usual ones could not use. This is the measure of Weng and others'
   "Beware of Fragmentation" (USENIX ATC 2023).

While the cluster has CPU to spare, pods also fill nodes one by one, which keeps whole nodes for large pods. Where the
usual pods would exhaust the CPU before the GPUs, that would leave idle nodes to pods that ask for no GPU. There,
stranding starts sooner and GPU pods go to the emptiest nodes, to claim the CPU beside the GPUs first.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pumice.api.constraints import RequiredNodes
from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import LruCache
from pumice.plugins.devices.fitting import Ranking
from pumice.plugins.devices.model import Demand, Room, Want
from pumice.plugins.devices.packing.fragmentation import CARD
from pumice.plugins.devices.packing.mix import MOST_IDLE, Mix
from pumice.plugins.devices.packing.node_states import NodeStates
from pumice.plugins.devices.packing.request_counts import WHOLE_GPU, RequestCounts


class Weights(NamedTuple):
    """The weight of each term in a node's loss."""

    waste: float
    stranding: float  # times the share of the need that is lacking
    deep_stranding: float  # times its square
    fragments: float
    emptiness: float  # for each free GPU on the node, for a pod that asks for some
    emptiness_without_gpu: float
    headroom: float  # stranding starts below this many times the need


_SPARE = Weights(5, 0, 0.8, 0.3, 1.2, 1.2, 0.9)
_SCARCE = Weights(2.2, 0.3, 0.6, 1.4, -3.5, 5, 3.5)
_SCARCE_FROM, _SCARCE_AT = 0.85, 1.0  # the share of the CPU or memory that a full load of the usual pods would take
_PRESSURE, _MOST_PRESSURE = 0.045, 2
_MOST_CONFINEMENTS = 16
_MOST_REQUESTS = 64  # whose costs are kept
_NO_GAP = 1e5  # for a node that fits by memory and by cores, but on cards whose smaller share seems too small


class Request(NamedTuple):
    """What the packer needs to know of a pod."""

    cpu: int
    memory: int
    want: Want | None  # the largest of the pod's


class _Sums(NamedTuple):
    """Sums over the cards of each node."""

    free: Vector
    idle: Vector
    waste: Vector
    cpu_needed: Vector
    memory_needed: Vector


def request_of(pod: Pod, demand: Demand | None) -> Request:
    amounts = dict(pod.spec.requests.amounts)
    want = Want(count=amounts[WHOLE_GPU], whole=True) if WHOLE_GPU in amounts else None
    if demand is not None and demand.wants:
        want = max(demand.wants, key=lambda each: (each.count, each.percent, each.memory))
    return Request(amounts.get("cpu", 0), amounts.get("memory", 0), want)


class Packer:
    """The cost of adding a pod to each node. A state is weighed when a node that is in it is first asked about."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._table = cluster.nodes
        self._states = NodeStates(cluster)
        self._request_counts = RequestCounts(cluster)
        self._mix, self._layout = Mix({}), NEVER
        self._weights, self._headrooms = _SPARE, (_SPARE.headroom, _SPARE.headroom)
        # By state. A loss or a cost is NaN until it has been worked out.
        self._sums = np.zeros((len(_Sums._fields), 0))
        self._losses = np.zeros(0)
        self._costs: LruCache[Request, Vector] = LruCache(cluster.caches, _MOST_REQUESTS)
        self._confinements: list[RequiredNodes] = []
        self._confined_to = np.zeros((0, 0))  # by confinement and row: 1 if it allows the node
        self._last_weighed: tuple[Request, Vector, Vector] | None = None  # a card is chosen right after its node

    def count_placed_pods(self) -> None:
        """Does now what the first score would have to do. It changes no answer."""
        self._request_counts.catch_up()

    def costs(self, request: Request, rows: Vector) -> Vector:
        """For each of these nodes, on its best card, less any part that all share."""
        self._catch_up()
        if (known := self._costs.get(request)) is None:
            known = self._costs.put(request, np.full(self._states.limit, np.nan))
        states = self._states.of_row.take(rows)
        costs: Vector = known.take(states)
        if math.isnan(costs.min()):
            if (states == states[0]).all() or not self._states.free_on_row.take(rows).any():
                costs.fill(0)  # they are alike, as empty nodes are, or have no GPU to lose
            else:
                new = np.bincount(states[np.isnan(costs)]).nonzero()[0]
                known[new] = self._weigh(request, new)
                costs = known.take(states)
        if request.want is not None and self._confinements:
            costs += _PRESSURE * request.want.count * self._size(request.want, states) * self._pressure(rows)
        return costs

    def ranking(self, request: Request, row: int) -> Ranking:
        """Of the cards of one node."""
        self._catch_up()
        state = self._states.of_row.item(row)
        gaps = self._states.gaps[:, state].tolist()
        known: dict[Want, list[float]] = {}

        def rank(want: Want, room: Room) -> float:
            if want not in known:
                known[want] = self._after_in(request._replace(want=want), state)
            losses = known[want]
            return -losses[gaps.index(gaps[room.index])] if len(losses) > 1 else 0

        return rank

    def _weigh(self, request: Request, states: Vector) -> Vector:
        """The part of the costs that depends on no other node."""
        after, weights = self._after(request, states), self._weights
        self._last_weighed = request, states, after
        emptiness = weights.emptiness_without_gpu if request.want is None else weights.emptiness
        costs: Vector = after.min(axis=0) - self._losses.take(states) + emptiness / CARD * self._sums[0].take(states)
        return costs

    def _after_in(self, request: Request, state: int) -> list[float]:
        last = self._last_weighed
        if last is None or last[0] != request or state not in last[1]:
            last = request, np.array([state]), self._after(request, np.array([state]))
        losses: list[float] = last[2][:, (last[1] == state).argmax()].tolist()
        return losses

    def _after(self, request: Request, states: Vector) -> Vector:
        """The loss of each state with the pod on each card; only one card's, where the choice makes no difference."""
        if len(new := states[np.isnan(self._losses.take(states))]):
            self._sum_up(new)
        mix, want = self._mix, request.want
        cpu, memory = self._states.cpu.take(states) - request.cpu, self._states.memory.take(states) - request.memory
        gaps, sums = self._states.gaps.take(states, axis=1), self._sums.take(states, axis=1)
        room = mix.room(cpu, memory)
        usable = mix.usable(room, gaps).sum(axis=0)
        if want is None:
            return self._loss(cpu, memory, _Sums(*sums), room, usable)[None]
        size, count = self._size(want, states), want.count
        if isinstance(size, int) or size.min() == CARD:
            sums -= count * mix.by_gap[:, CARD, None]
            return self._loss(cpu, memory, _Sums(*sums), room, usable - count * mix.usable(room, CARD))[None]
        worth_trying = gaps >= size
        worth_trying[1:] &= gaps[1:] != gaps[:-1]  # mostly idle cards, which are all alike
        cards, nodes = np.nonzero(worth_trying)
        before = gaps[cards, nodes]
        after, room = before - size.take(nodes), room.take(nodes)
        sums = sums.take(nodes, axis=1) + count * (mix.by_gap.take(after, axis=1) - mix.by_gap.take(before, axis=1))
        usable = usable.take(nodes) + count * (mix.usable(room, after) - mix.usable(room, before))
        losses = np.full(gaps.shape, _NO_GAP)
        losses[cards, nodes] = self._loss(cpu.take(nodes), memory.take(nodes), _Sums(*sums), room, usable)
        return losses

    def _loss(self, cpu: Vector, memory: Vector, sums: _Sums, room: Vector, usable: Vector) -> Vector:
        weights, (cpu_headroom, memory_headroom) = self._weights, self._headrooms
        cpu_had = (cpu + 1) / np.maximum(cpu_headroom * sums.cpu_needed, 1)
        had = np.minimum(cpu_had, (memory + 1) / np.maximum(memory_headroom * sums.memory_needed, 1))
        lacking = 1 - np.minimum(np.maximum(had, 0), 1)
        idle = np.maximum(sums.idle, 0)
        usable = usable + CARD * idle * self._mix.fit_idle.take(
            room * (MOST_IDLE + 1) + np.minimum(idle, MOST_IDLE).astype(np.intp)
        )
        stranded = (weights.deep_stranding * lacking + weights.stranding) * lacking * sums.free
        loss: Vector = weights.waste * sums.waste + stranded + weights.fragments * (sums.free - usable)
        return loss

    def _size(self, want: Want, states: Vector) -> Vector | int:
        if want.whole or want.alone or want.percent >= 100:
            return CARD
        memory, cores = self._states.card_memory.take(states), self._states.card_cores.take(states)
        share = want.percent * CARD // 100 if want.percent else CARD * want.memory / memory
        size: Vector = np.maximum(share, CARD * want.cores / cores if want.cores else np.ones(len(states)))
        return np.minimum(size, CARD).astype(np.intp)

    def _pressure(self, rows: Vector) -> Vector:
        """How much each node is sought after by pods that can go nowhere else: their share of demand over supply."""
        counts, free, masks = self._request_counts, self._states.free_on_row, self._confined_to
        scale = (float(free.sum()) + 1) / max(counts.gpu, 1)
        supplies = zip(self._confinements, masks.dot(free).tolist(), strict=True)
        shares = [counts.confined[required] * scale / (supply + 1) for required, supply in supplies]
        pressure: Vector = np.minimum(np.dot(shares, masks.take(rows, axis=1)), _MOST_PRESSURE)
        return pressure

    def _catch_up(self) -> None:
        self._request_counts.catch_up()
        mix = self._mix if self._cluster.is_only_watched else self._request_counts.mix()
        is_renumbered = self._states.catch_up()
        is_new = mix is not self._mix or self._layout != self._table.epoch
        if is_new:
            self._learn(mix)
        if is_new or is_renumbered:
            self._sums = np.zeros((len(_Sums._fields), self._states.limit))
            self._losses = np.full(self._states.limit, np.nan)
            self._costs.clear()
            self._last_weighed = None

    def _sum_up(self, states: Vector) -> None:
        mix, gaps = self._mix, self._states.gaps.take(states, axis=1)
        cpu, memory = self._states.cpu.take(states), self._states.memory.take(states)
        sums = self._sums[:, states] = mix.by_gap.take(gaps, axis=1).sum(axis=1)
        room = mix.room(cpu, memory)
        self._losses[states] = self._loss(cpu, memory, _Sums(*sums), room, mix.usable(room, gaps).sum(axis=0))

    def _learn(self, mix: Mix) -> None:
        request_counts, table = self._request_counts, self._table
        self._mix, self._layout = mix, NEVER if self._cluster.is_only_watched else table.epoch
        load = (
            CARD
            * self._states.cards.take(self._states.of_row).sum()
            / max(request_counts.gpu, 1)
            * bool(request_counts.gpu)
        )
        scarcities = [
            load * sum(shape[field] * count for shape, count in request_counts.shapes.items()) / max(supply, 1)
            for field, supply in enumerate(float(table.resource(name).allocatable.sum()) for name in ("cpu", "memory"))
        ]
        self._weights = _weights_for(max(scarcities))
        self._headrooms = _weights_for(scarcities[0]).headroom, _weights_for(scarcities[1]).headroom
        commonest = request_counts.confined.most_common(_MOST_CONFINEMENTS)
        self._confinements = [required for required, _ in commonest]
        self._confined_to = np.array([Nodes(table).satisfying(each) for each in self._confinements], float)


def _weights_for(scarcity: float) -> Weights:
    share = min(max((scarcity - _SCARCE_FROM) / (_SCARCE_AT - _SCARCE_FROM), 0), 1)
    return Weights(*(spare + (scarce - spare) * share for spare, scarce in zip(_SPARE, _SCARCE, strict=True)))
