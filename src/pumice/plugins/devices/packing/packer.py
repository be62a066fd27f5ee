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
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.model import MOST_CARDS, Demand, Room, Want
from pumice.plugins.devices.packing.fragmentation import CARD
from pumice.plugins.devices.packing.mix import MOST_IDLE, Mix
from pumice.plugins.devices.packing.request_counts import WHOLE_GPU, RequestCounts, gap_of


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
    """The loss of every node, kept up to date, and the cost of adding a pod to each."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._table = cluster.nodes
        self._inventory = cluster.shared(Inventory)
        self._request_counts = RequestCounts(cluster)
        self._mix = Mix({})
        self._weights, self._headrooms = _SPARE, (_SPARE.headroom, _SPARE.headroom)
        self._gaps = np.zeros((1, 0), np.intp)  # by card and row
        self._card_sizes = np.zeros((3, 0))  # by row: how many cards, and the memory and cores of one
        self._sums = np.zeros((len(_Sums._fields), 0))
        self._losses = np.zeros(0)
        self._versions = np.zeros(0, np.int64)  # by row: it rises whenever the node's loss is worked out anew
        self._known: LruCache[Request, tuple[Vector, Vector]] = LruCache(
            cluster.caches, _MOST_REQUESTS
        )  # by row: costs, and their versions
        self._confinements: list[tuple[RequiredNodes, Vector]] = []
        self._last_weighed: tuple[Request, Vector, Vector] | None = None  # a card is chosen right after its node
        self._layout = self._node_position = self._pod_position = NEVER

    def costs(self, request: Request, rows: Vector) -> Vector:
        """For each of these nodes, on its best card. Only nodes that changed since a like request are weighed again."""
        self._catch_up()
        size = len(self._versions)
        known, versions = self._known.get(request) or self._known.put(
            request, (np.zeros(size), np.zeros(size, np.int64))
        )
        if len(stale := rows[(versions != self._versions).take(rows)]):
            known[stale], versions[stale] = self._weigh(request, stale), self._versions.take(stale)
        costs: Vector = known.take(rows)
        if request.want is not None and self._confinements:
            costs += _PRESSURE * request.want.count * self._size(request.want, rows) * self._pressure().take(rows)
        return costs

    def ranking(self, request: Request, row: int) -> Ranking:
        """Of the cards of one node."""
        self._catch_up()
        gaps = self._gaps[:, row].tolist()
        known: dict[Want, list[float]] = {}

        def rank(want: Want, room: Room) -> float:
            if want not in known:
                known[want] = self._after_on(request._replace(want=want), row)
            losses = known[want]
            return -losses[gaps.index(gaps[room.index])] if len(losses) > 1 else 0

        return rank

    def _weigh(self, request: Request, rows: Vector) -> Vector:
        """The part of the costs that depends on no other node."""
        weights, free = self._weights, self._sums[0].take(rows)
        after = self._after(request, rows)
        self._last_weighed = request, rows, after
        costs: Vector = after.min(axis=0) - self._losses.take(rows)
        costs += (weights.emptiness_without_gpu if request.want is None else weights.emptiness) / CARD * free
        return costs

    def _after_on(self, request: Request, row: int) -> list[float]:
        last = self._last_weighed
        if last is None or last[0] != request or row not in last[1]:
            last = request, np.array([row]), self._after(request, np.array([row]))
        losses: list[float] = last[2][:, (last[1] == row).argmax()].tolist()
        return losses

    def _after(self, request: Request, rows: Vector) -> Vector:
        """The loss of each node with the pod on each card; only one card's, where the choice makes no difference."""
        mix, want = self._mix, request.want
        cpu, memory = self._free("cpu", rows) - request.cpu, self._free("memory", rows) - request.memory
        gaps, sums = self._gaps.take(rows, axis=1), self._sums.take(rows, axis=1)
        room = mix.room(cpu, memory)
        usable = mix.usable(room, gaps).sum(axis=0)
        if want is None:
            return self._loss(cpu, memory, _Sums(*sums), room, usable)[None]
        size, count = self._size(want, rows), want.count
        if size.min() == CARD:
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

    def _size(self, want: Want, rows: Vector) -> Vector:
        if want.whole or want.alone or want.percent >= 100:
            return np.full(len(rows), CARD)
        _, memory, cores = self._card_sizes
        share = want.percent * CARD // 100 if want.percent else CARD * want.memory / memory.take(rows)
        size: Vector = np.maximum(share, CARD * want.cores / cores.take(rows) if want.cores else np.ones(len(rows)))
        return np.minimum(size, CARD).astype(np.intp)

    def _pressure(self) -> Vector:
        """How much each node is sought after by pods that can go nowhere else: their share of demand over supply."""
        request_counts, free = self._request_counts, self._sums[0]
        masks = np.array([mask for _, mask in self._confinements])
        demand = np.array([request_counts.confined[required] for required, _ in self._confinements]) / max(
            request_counts.gpu, 1
        )
        pressure: Vector = np.minimum((demand * (free.sum() + 1) / (masks @ free + 1)) @ masks, _MOST_PRESSURE)
        return pressure

    def _free(self, resource: str, rows: Vector) -> Vector:
        return self._table.resource(resource).free.take(rows).astype(float, copy=False)

    def _catch_up(self) -> None:
        table, pod_rows = self._table, self._cluster.placements.rows
        mix = self._request_counts.mix()
        nodes, pods = table.log.since(self._node_position), pod_rows.since(self._pod_position)
        self._node_position, self._pod_position = table.log.end, pod_rows.end
        if nodes is None or pods is None or self._layout != table.epoch:
            self._layout, size = table.epoch, len(table)
            self._gaps, self._card_sizes = np.zeros((1, size), np.intp), np.ones((3, size))
            self._sums, self._losses = np.zeros((len(_Sums._fields), size)), np.zeros(size)
            self._versions = np.zeros(size, np.int64)
            self._known.clear()
            self._read(set(range(size)))
        else:
            changed = {*pods, *(row for row, _ in nodes)}
            self._read(changed)
            if mix is self._mix:
                if changed:
                    self._sum_up(np.array(sorted(changed)))
                return
        self._learn(mix)
        self._sum_up(np.arange(len(table)))

    def _read(self, rows: set[int]) -> None:
        pools, whole = list(self._inventory.in_use()) if rows else [], self._table.resource(WHOLE_GPU)
        for row in rows:
            rooms = next((pool.rooms(row) for pool in pools if row in pool.cards), None)
            if rooms:
                gaps = list(map(gap_of, rooms))
                self._card_sizes[:, row] = len(rooms), rooms[0].total_memory or 1, rooms[0].total_cores or 1
            else:
                has = 0 if rooms is not None else min(int(whole.allocatable_at[row]), MOST_CARDS)
                gaps = [CARD] * min(int(whole.free_at[row]), has)
                self._card_sizes[:, row] = has, 1, 1
            if (wider := len(gaps) - len(self._gaps)) > 0:
                self._gaps = np.pad(self._gaps, ((0, wider), (0, 0)))
            self._gaps[:, row] = gaps + [0] * (len(self._gaps) - len(gaps))

    def _sum_up(self, rows: Vector) -> None:
        self._last_weighed = None
        self._versions[rows] += 1
        mix, gaps = self._mix, self._gaps.take(rows, axis=1)
        cpu, memory = self._free("cpu", rows), self._free("memory", rows)
        sums = self._sums[:, rows] = mix.by_gap.take(gaps, axis=1).sum(axis=1)
        room = mix.room(cpu, memory)
        self._losses[rows] = self._loss(cpu, memory, _Sums(*sums), room, mix.usable(room, gaps).sum(axis=0))

    def _learn(self, mix: Mix) -> None:
        request_counts, table = self._request_counts, self._table
        self._mix = mix
        load = CARD * self._card_sizes[0].sum() / max(request_counts.gpu, 1) * bool(request_counts.gpu)
        scarcities = [
            load * sum(shape[field] * count for shape, count in request_counts.shapes.items()) / max(supply, 1)
            for field, supply in enumerate(float(table.resource(name).allocatable.sum()) for name in ("cpu", "memory"))
        ]
        self._weights = _weights_for(max(scarcities))
        self._headrooms = _weights_for(scarcities[0]).headroom, _weights_for(scarcities[1]).headroom
        commonest = request_counts.confined.most_common(_MOST_CONFINEMENTS)
        self._confinements = [(required, Nodes(table).satisfying(required).astype(float)) for required, _ in commonest]


def _weights_for(scarcity: float) -> Weights:
    share = min(max((scarcity - _SCARCE_FROM) / (_SCARCE_AT - _SCARCE_FROM), 0), 1)
    return Weights(*(spare + (scarce - spare) * share for spare, scarce in zip(_SPARE, _SCARCE, strict=True)))
