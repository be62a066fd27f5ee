"""NodeVolumeLimits: how many volumes of a CSI driver a node can have attached."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pumice.api.kinds import STORAGE_CLASS
from pumice.api.pod import Pod
from pumice.api.pod_volumes import Attachable, PodVolumes
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import NodeVector
from pumice.framework.plugin import Filter
from pumice.plugins.volumes.storage import Storage

_UNLIMITED = 2**31 - 1


class Attaching(NamedTuple):
    """The volumes of one driver that a pod needs attached."""

    driver: str
    private: int  # how many volumes that no other pod can have brought to a node
    shared: frozenset[str]  # the handles of the others


class NodeVolumeLimits(Filter[tuple[Attaching, ...]]):
    """The filter for CSI attachment limits."""

    name = "NodeVolumeLimits"
    reads = Reads.NODE_PODS
    kinds = (STORAGE_CLASS,)
    by_template = True

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._storage = cluster.shared(Storage)
        self._slots: dict[str, _Slots] = {}

    def ask(self, pod: Pod) -> tuple[Attaching, ...] | None:
        if (volumes := pod.spec.volumes) is None or not self._storage.limits:
            return None
        by_driver: dict[str, dict[str, bool]] = {}
        for (driver, handle), claim in _attachables(self._storage, volumes):
            if driver in self._storage.limits:
                by_driver.setdefault(driver, {})[handle] = self._is_private((driver, handle), claim, pod)
        asks = [
            Attaching(driver, sum(handles.values()), frozenset([each for each in handles if not handles[each]]))
            for driver, handles in sorted(by_driver.items())
        ]
        return tuple(asks) or None

    def reject(self, ask: tuple[Attaching, ...], nodes: Nodes) -> dict[str, Mask]:
        full = nodes.none()
        for each in ask:
            slots = self._slots_of(each.driver)
            short = slots.spare.current() < each.private + len(each.shared)
            if each.shared:
                for row in set(nodes.row_numbers()[short[nodes.rows]].tolist()):
                    short[row] = not slots.take(each, row)
            full |= short[nodes.rows]
        return {"node(s) exceed max volume count": full}

    def row_test(self, ask: tuple[Attaching, ...]) -> Callable[[int], bool]:
        wanted = [(self._slots_of(each.driver), each) for each in ask]
        return lambda row: all(slots.take(each, row) for slots, each in wanted)

    def _slots_of(self, driver: str) -> _Slots:
        if driver not in self._slots:
            self._slots[driver] = _Slots(self.cluster, driver)
        return self._slots[driver]

    def _is_private(self, attachable: Attachable, key: str, pod: Pod) -> bool:
        storage = self._storage
        if not key or not storage.is_private(key, pod) or storage.spellings.get(attachable, 0) > 1:
            return False
        volume = storage.volumes.get(storage.claims[key].body.spec.volume_name)
        return volume is None or len(storage.claims_of[volume.name]) == 1


class _Slots:
    """How many more volumes of one driver each node can attach."""

    def __init__(self, cluster: Cluster, driver: str) -> None:
        self._cluster = cluster
        self._storage = cluster.shared(Storage)
        self._driver = driver
        self._in_use: dict[int, set[str]] = {}  # by row: the handles that its pods have
        self.spare = NodeVector(cluster, Reads.NODE_PODS.value, self._count_all, lambda: self._count)

    def take(self, ask: Attaching, row: int) -> bool:
        spare: int = self.spare.current().item(row)
        new = ask.private + len(ask.shared.difference(self._in_use.get(row, ())))
        return not new or new <= spare

    def _count_all(self, nodes: Nodes) -> Vector:
        return np.array([self._count(row) for row in nodes.row_numbers().tolist()], np.int32)

    def _count(self, row: int) -> int:
        storage, node = self._storage, self._cluster.nodes.names[row]
        limit: int | None = storage.limits.get(self._driver, {}).get(node)
        if limit is None:
            return _UNLIMITED
        in_use = self._in_use[row] = {
            handle
            for placement in self._cluster.placements.on_row[row].values()
            if placement.pod.spec.volumes is not None
            for (driver, handle), _ in _attachables(storage, placement.pod.spec.volumes)
            if driver == self._driver
        }
        # A volume stays attached for a while after its pod has gone.
        attached = {
            volume.body.spec.csi.volume_handle
            for spec in storage.attachments.get(node, {}).values()
            if spec.attacher == self._driver
            and (volume := storage.volumes.get(spec.source.persistent_volume_name)) is not None
            and volume.body.spec.csi is not None
        }
        return max(0, min(limit, _UNLIMITED) - len(in_use | attached))


def _attachables(storage: Storage, volumes: PodVolumes) -> Iterator[tuple[Attachable, str]]:
    """Each with its claim, if it has one."""
    for use in volumes.claims:
        if (attachable := storage.attachable(use.key)) is not None:
            yield attachable, use.key
    for attachable in volumes.inline:
        yield attachable, ""
