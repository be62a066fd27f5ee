"""VolumeRestrictions: disks that two pods on a node cannot share, and claims that two pods anywhere cannot."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from pumice.api.pod import Pod
from pumice.api.pod_volumes import DiskUse
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import Placement
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import PlacementIndex
from pumice.framework.plugin import Filter
from pumice.plugins.indexes import add_count_under
from pumice.plugins.volumes.storage import Storage

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)


class Exclusive(NamedTuple):
    """The disks and claims that a pod cannot share."""

    disks: tuple[DiskUse, ...] = ()
    claims: tuple[str, ...] = ()
    missing: str = ""


class VolumeRestrictions(Filter[Exclusive]):
    """The filter for volumes that cannot be shared."""

    name = "VolumeRestrictions"
    reads = Reads.NODE_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._storage = cluster.shared(Storage)

    def ask(self, pod: Pod) -> Exclusive | None:
        if (volumes := pod.spec.volumes) is None:
            return None
        exclusive = []
        for use in volumes.claims:
            if use.is_ephemeral:
                continue
            if (claim := self._storage.claims.get(use.key)) is None:
                return Exclusive(missing=use.name)
            if "ReadWriteOncePod" in claim.body.spec.access_modes and not self._storage.is_private(use.key, pod):
                exclusive.append(use.key)
        return Exclusive(volumes.disks, tuple(exclusive)) if volumes.disks or exclusive else None

    def is_wide(self, ask: Exclusive) -> bool:
        return bool(ask.claims)

    def refuse(self, ask: Exclusive) -> str | None:
        return f'persistentvolumeclaim "{ask.missing}" not found' if ask.missing else None

    def reject(self, ask: Exclusive, nodes: Nodes) -> dict[str, Mask]:
        users = self.cluster.shared(_Users)
        users.catch_up()
        clashing = [DiskUse(use.disk, can_share) for use in ask.disks for can_share in {False, not use.can_share}]
        taken = nodes.among(row for use in clashing for row in users.rows.get(use, ()))
        in_use = any(claim in users.rows for claim in ask.claims)
        return {"node(s) had no available disk": taken, _IN_USE: ~taken if in_use else nodes.none()}

    def concerns(self, ask: Exclusive, pod: Pod) -> bool:
        if (volumes := pod.spec.volumes) is None:
            return False
        return any(use.key in ask.claims for use in volumes.claims) or bool(ask.disks and volumes.disks)


class _Users(PlacementIndex):
    """The nodes on which each disk and claim is in use."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self.rows: dict[Hashable, dict[int, int]] = {}  # by a claim's key, or by the use of a disk

    def clear(self) -> None:
        self.rows.clear()

    def count(self, placement: Placement, sign: int) -> None:
        if (volumes := placement.pod.spec.volumes) is None:
            return
        for used in (*volumes.disks, *(use.key for use in volumes.claims if not use.is_ephemeral)):
            add_count_under(self.rows, used, placement.row, sign)
