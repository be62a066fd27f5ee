"""Handing a node one device pod at a time.

The kubelet tells a device plugin how many devices a container wants, but not whose container it is. The plugin guesses
from the annotations, and is right only if it has one pod to choose from. So a pod is bound when the one before it has
been served, under the node's lock if the plugin knows one, and with a time later than any before it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from pumice.api.effects import Patch
from pumice.api.errors import FieldError
from pumice.api.kinds import NODE, POD
from pumice.api.node import Node
from pumice.api.objects import object_key
from pumice.api.pod import Pod
from pumice.api.times import format_time, parse_time
from pumice.cluster.cluster import Cluster
from pumice.framework.steps import READY, Binding, Ref, Step
from pumice.plugins.devices.adapters.base import Adapter, Lock
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.model import CardAllocation
from pumice.plugins.devices.pool import Pool
from pumice.plugins.devices.stale_annotations import stale_annotations_patch

LOCK_SECONDS = 300
PATIENCE_SECONDS = 5
"""How long a plugin is given where no lock says that it is still at work."""


class Handover:
    """The steps before a device pod is bound, with the node locks that they have taken."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._store = cluster.store
        self._inventory = cluster.shared(Inventory)
        # By row, what the objects may not show. Without them a lock that names no pod is waited out, no more.
        # The latest write may not have landed, so a node may still have an earlier lock of ours.
        self._own_locks: dict[int, dict[tuple[Lock, str], str]] = {}  # a pod's key, by lock and value
        self._last_stamps: dict[tuple[int, int], int] = {}  # and by the ticks in a second

    def step(self, holding: CardAllocation, binding: Binding) -> Step:
        pod, row = binding.pod, self._cluster.nodes.row_of[binding.node]
        pool = self._inventory.pools.get(holding.shares[0].pool)
        if pool is None:
            return Step(failure="the device ConfigMap no longer lists the pod's devices")
        pool.catch_up()
        faults = {card.id: card.fault for card in pool.cards.get(row, ())}
        for share in holding.shares:
            if fault := faults.get(share.card, "is no longer registered"):
                return Step(failure=f"{share.card} {fault}")
        if (
            patch := stale_annotations_patch(self._inventory, pod)
        ) is not None:  # a binding can replace a key, but not remove one
            return Step(writes=[patch])
        adapter, others = pool.adapter, list(self._bound_tenants(pool, row))
        if (wait := _wait_for_plugin(adapter, others, binding)) is not None:
            return wait
        if (lock := adapter.lock_for(pod)) is not None and (wait := self._lock(lock, row, binding)) is not None:
            return wait
        clock = row, adapter.ticks_a_second
        latest = max([self._last_stamps.get(clock, 0), *map(adapter.stamp_of, others)])
        stamp = self._last_stamps[clock] = max(int(binding.now * adapter.ticks_a_second), latest + 1)
        annotations = adapter.annotations(pod, holding.shares, binding.node, stamp)
        return Step(ready=True, annotations=annotations, warning=adapter.warning(pod))

    def release(self, binding: Binding) -> Step:
        node, row = self._store.get(NODE, binding.node), self._cluster.nodes.row_of.get(binding.node)
        if node is None or row not in self._own_locks:
            return READY
        for (lock, value), holder in self._own_locks[row].items():
            if holder == binding.pod.key and node.annotations.get(lock.key) == value:
                return Step(writes=[_annotate(node, lock, None)])
        return READY

    def _bound_tenants(self, pool: Pool, row: int) -> Iterator[Pod]:
        for tenant in pool.tenants[row].values():
            if (pod := self._store.get(POD, tenant.pod.key)) is not None and pod.node_name:
                yield pod

    def _lock(self, lock: Lock, row: int, binding: Binding) -> Step | None:
        """What is still to be done for the pod to hold the lock."""
        node, pod = self._store.get(NODE, binding.node), binding.pod
        assert node is not None
        own = self._own_locks.get(row, {})
        if (value := node.annotations.get(lock.key)) is not None:
            taken, holder = _read_lock(value)
            if (lock, value) in own:
                holder = own[lock, value]
                if holder == pod.key and binding.now < taken + LOCK_SECONDS:
                    return None
            until = min(taken, binding.since) + LOCK_SECONDS  # its time may come from a clock that is ahead
            awaits: list[Ref] = [(NODE, node.name)]
            if holder:
                until = min(until, self._needed_until(self._store.get(POD, holder), taken, binding))
                awaits.append((POD, holder))
            # One that an earlier engine took for this pod is taken anew, since that engine's unlocking may yet land.
            if binding.now < until and holder != pod.key:
                return Step(awaits=awaits, wake_at=until)
        value = format_time(int(binding.now)) + (f",{pod.namespace},{pod.name}" if lock.names_pod else "")
        recent = {key: holder for key, holder in own.items() if binding.now < _read_lock(key[1])[0] + LOCK_SECONDS}
        self._own_locks[row] = recent | {(lock, value): pod.key}
        return Step(writes=[_annotate(node, lock, value)])

    def _needed_until(self, holder: Pod | None, taken: float, binding: Binding) -> float:
        if holder is None or holder.status.ended or holder.node_name not in ("", binding.node):
            return 0
        if not holder.node_name:
            # Our pods take turns, so one of them can hold a lock only from before a restart.
            is_ours = self._cluster.serves(holder)
            return min(taken, binding.since) + (PATIENCE_SECONDS if is_ours else LOCK_SECONDS)
        # A plugin unlocks right after it has served a pod, and would remove a lock that was taken in between.
        return taken + LOCK_SECONDS if holder.status.phase == "Pending" else 0


def _wait_for_plugin(adapter: Adapter, others: list[Pod], binding: Binding) -> Step | None:
    unserved = [pod for pod in others if adapter.is_unserved(pod)]
    if not unserved:
        return None
    # By the last one's own time too, or a pod that is never served would delay every pod after it.
    until = min(binding.since, max(map(adapter.stamp_of, unserved)) / adapter.ticks_a_second + 1) + PATIENCE_SECONDS
    return Step(awaits=[(POD, pod.key) for pod in unserved], wake_at=until) if binding.now < until else None


def _read_lock(value: str) -> tuple[float, str]:
    """When it was taken, which is long ago if that cannot be read, and the key of the pod that it names."""
    time, *holder = value.split(",")
    with suppress(FieldError):
        return parse_time(time), object_key(*holder) if len(holder) == 2 else ""
    return 0.0, ""


def _annotate(node: Node, lock: Lock, value: str | None) -> Patch:
    return Patch(node, {"metadata": {"annotations": {lock.key: value}}}, if_unchanged=True)
