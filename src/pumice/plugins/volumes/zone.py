"""VolumeZone: the zone and region labels of bound volumes, from before volumes had node affinity."""

from __future__ import annotations

from typing import Any, NamedTuple

from pumice.api.kinds import STORAGE_CLASS
from pumice.api.pod import Pod
from pumice.api.pod_volumes import ClaimUse
from pumice.api.storage import BETA_REGION, BETA_ZONE, REGION, ZONE, class_name, zones_in
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Filter
from pumice.plugins.volumes.storage import Storage

_KEYS = {BETA_ZONE: ZONE, BETA_REGION: REGION, ZONE: ZONE, REGION: REGION}  # with what a node may have instead


class Zones(NamedTuple):
    """The zone and region labels of a pod's volumes."""

    labels: frozenset[tuple[str, tuple[str, ...]]] = frozenset()
    refusal: str = ""


class VolumeZone(Filter[Zones]):
    """The filter for the zone labels of volumes."""

    name = "VolumeZone"
    reads = Reads.NODE_LABELS
    kinds = (STORAGE_CLASS,)
    by_template = True

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._storage = cluster.shared(Storage)

    def ask(self, pod: Pod) -> Zones | None:
        if pod.spec.volumes is None:
            return None
        storage, labels = self._storage, set()
        for use in pod.spec.volumes.claims:
            if use.is_ephemeral:
                continue
            if refusal := self._refusal(use):
                return Zones(refusal=refusal)
            if (volume := storage.volumes.get(storage.claims[use.key].body.spec.volume_name)) and volume.labels:
                labels |= {(key, zones) for key in _KEYS if (zones := zones_in(volume.labels.get(key, "")))}
        return Zones(frozenset(labels)) if labels else None

    def refuse(self, ask: Zones) -> str | None:
        return ask.refusal or None

    def reject(self, ask: Zones, nodes: Nodes) -> dict[str, Mask]:
        has = {key: nodes.has_label(key) for key in _KEYS}
        elsewhere = nodes.none()
        for key, zones in ask.labels:
            own, instead = (nodes.table.label(each).among(zones, nodes.rows) for each in (key, _KEYS[key]))
            elsewhere |= ~(own | (instead & ~has[key]))
        is_zoned = has[ZONE] | has[REGION] | has[BETA_ZONE] | has[BETA_REGION]
        return {"node(s) had no available volume zone": elsewhere & is_zoned}

    def _refusal(self, use: ClaimUse) -> str:
        storage = self._storage
        if (claim := storage.claims.get(use.key)) is None:
            return f'persistentvolumeclaim "{use.name}" not found'
        if name := claim.body.spec.volume_name:
            return "" if name in storage.volumes else f'persistentvolume "{name}" not found'
        if not (name := class_name(claim)):
            return "PersistentVolumeClaim had no pv name and storageClass name"
        if name not in storage.classes:
            return f'storageclass.storage.k8s.io "{name}" not found'
        return "" if storage.classes[name].body.waits_for_consumer else "PersistentVolume had no name"
