"""The filter that fits pods to cards, allocates them, and hands them over."""

from __future__ import annotations

from collections.abc import Callable

from pumice.api.effects import Patch
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Allocator
from pumice.framework.steps import Binding, Step
from pumice.plugins.devices.filter import rejections
from pumice.plugins.devices.fitting import fits, least_to_free, shortfalls
from pumice.plugins.devices.handover import Handover
from pumice.plugins.devices.inventory import DEVICE_CONFIGURATION, Inventory
from pumice.plugins.devices.model import CardAllocation, Demand, Share
from pumice.plugins.devices.packing.packer import Packer, request_of
from pumice.plugins.devices.pool import REGISTRATION
from pumice.plugins.devices.settings import DeviceSettings
from pumice.plugins.devices.stale_annotations import node_label_patch, stale_annotations_patch


class Devices(Allocator[Demand]):
    """The allocator of shared GPUs and NPUs."""

    name = "deviceshare"
    reads = REGISTRATION | Reads.NODE_PODS
    kinds = (DEVICE_CONFIGURATION,)
    by_template = True
    staged = CardAllocation
    takes_turns = True

    def __init__(self, cluster: Cluster, args: DeviceSettings | None = None) -> None:
        super().__init__(cluster)
        settings = args or DeviceSettings()
        self._inventory = cluster.shared(Inventory)
        self._inventory.configure(settings)
        self._handover = cluster.shared(Handover)
        self._packer = cluster.shared(Packer) if settings.packing else None
        # Every pod passes through these two, so they go to the inventory without a call in between.
        self.ask = self._inventory.demand  # type: ignore[method-assign]
        self.holding = self._inventory.holding  # type: ignore[method-assign]

    def ask(self, pod: Pod) -> Demand | None:
        return self._inventory.demand(pod)

    def holding(self, pod: Pod) -> CardAllocation | None:
        return self._inventory.holding(pod)

    def refuse(self, ask: Demand) -> str | None:
        return None if ask.optional else ask.refusal or None

    def reject(self, ask: Demand, nodes: Nodes) -> dict[str, Mask]:
        pool = self._inventory.pools.get(ask.pool)
        return {} if pool is None else rejections(pool, ask, nodes)

    def row_test(self, ask: Demand) -> Callable[[int], bool]:
        pool = self._inventory.pools.get(ask.pool)

        def passes(row: int) -> bool:
            if pool is None:  # the ask is from before its ConfigMap changed, and will be made again
                return True
            pool.catch_up()
            if row not in pool.cards:
                return ask.optional
            return not ask.refusal and fits(pool.adapter, ask, pool.rooms(row))

        return passes

    def details(self, ask: Demand, row: int) -> tuple[str, ...]:
        pool = self._inventory.pools[ask.pool]
        pool.catch_up()
        if ask.refusal or row not in pool.cards:
            return ()
        return tuple(shortfalls(pool.adapter, ask, pool.rooms(row))) or ("its registration lists no usable card",)

    def shortfall(self, ask: Demand, row: int) -> Amounts:
        if (pool := self._inventory.pools.get(ask.pool)) is None:
            return ()
        pool.catch_up()
        memory, cores = least_to_free(ask, pool.rooms(row))
        return pool.adapter.usage([Share(pool=ask.pool, card="", memory=memory, cores=cores)])

    def allocate(self, ask: Demand, pod: Pod, row: int) -> CardAllocation | None:
        pool = self._inventory.pools[ask.pool]
        pool.catch_up()
        if row not in pool.cards:
            return None
        packer = None if ask.keeps_own_policy else self._packer
        packed = packer and self._inventory.offer(ask, row, packer.ranking(request_of(pod, ask), row))
        holding = packed or self._inventory.offer(ask, row)
        assert holding is not None, "cards are allocated only on a node that fits"
        return holding

    def tidy(self, pod: Pod) -> Patch | None:
        if pod.node_name and not pod.status.ended:
            return patch if (patch := node_label_patch(pod)) and self.cluster.serves(pod) else None
        return stale_annotations_patch(self._inventory, pod)

    def hand_over(self, allocation: CardAllocation, binding: Binding) -> Step:
        return self._handover.step(allocation, binding)

    def release(self, allocation: CardAllocation, binding: Binding) -> Step:
        return self._handover.release(binding)
