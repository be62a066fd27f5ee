"""The volumes of a pod that bear on where it can run."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from pumice.api.core import Opaque
from pumice.api.wire import Wire

AWS_DRIVER = "ebs.csi.aws.com"
GCE_DRIVER = "pd.csi.storage.gke.io"
AZURE_DRIVER = "disk.csi.azure.com"
CINDER_DRIVER = "cinder.csi.openstack.org"
PORTWORX_DRIVER = "pxd.portworx.com"

Attachable = tuple[str, str]
"""A CSI driver, and the handle by which it knows a volume."""


class _ById(Wire, frozen=True, rename={"volume_id": "volumeID"}):
    """An in-tree disk that is named by its `volumeID`."""

    volume_id: str = ""


class _GceDisk(Wire, frozen=True):
    """A `gcePersistentDisk` volume."""

    pd_name: str = ""
    read_only: bool = False


class _AzureDisk(Wire, frozen=True, rename={"disk_uri": "diskURI"}):
    """An `azureDisk` volume."""

    disk_uri: str = ""


class InTreeSources(Wire, frozen=True):
    """The old sources that a CSI driver now serves. They may stand in a pod or in a PersistentVolume."""

    aws_elastic_block_store: _ById | None = None
    gce_persistent_disk: _GceDisk | None = None
    azure_disk: _AzureDisk | None = None
    cinder: _ById | None = None
    portworx_volume: _ById | None = None

    def migrated(self, gce_location: str = "") -> Attachable | None:
        if self.aws_elastic_block_store:
            return AWS_DRIVER, self.aws_elastic_block_store.volume_id.rstrip("/").rpartition("/")[2]
        if self.gce_persistent_disk:
            return (
                GCE_DRIVER,
                f"projects/UNSPECIFIED/{gce_location or 'zones/UNSPECIFIED'}/disks/{self.gce_persistent_disk.pd_name}",
            )
        if self.azure_disk:
            return AZURE_DRIVER, self.azure_disk.disk_uri
        if self.cinder:
            return CINDER_DRIVER, self.cinder.volume_id
        return (PORTWORX_DRIVER, self.portworx_volume.volume_id) if self.portworx_volume else None


class _ClaimSource(Wire, frozen=True):
    """A `persistentVolumeClaim` volume."""

    claim_name: str = ""


class _Iscsi(Wire, frozen=True):
    """An `iscsi` volume."""

    iqn: str = ""
    read_only: bool = False


class _Rbd(Wire, frozen=True):
    """An `rbd` volume."""

    monitors: tuple[str, ...] = ()
    pool: str = ""
    image: str = ""
    read_only: bool = False


class WireVolume(InTreeSources, frozen=True):
    """One of a pod's `volumes`."""

    name: str = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: Opaque | None = None
    iscsi: _Iscsi | None = None
    rbd: _Rbd | None = None


class ClaimUse(NamedTuple):
    """A PersistentVolumeClaim that a pod mounts."""

    key: str
    name: str
    is_ephemeral: bool


class DiskUse(NamedTuple):
    """A disk that two pods on one node can share only if both can."""

    disk: tuple[str, ...]
    can_share: bool


class PodVolumes(Struct, frozen=True, gc=False):
    """The claims, disks and inline volumes that limit where a pod can run."""

    claims: tuple[ClaimUse, ...]
    disks: tuple[DiskUse, ...]
    inline: tuple[Attachable, ...]


def scheduling_volumes(volumes: tuple[WireVolume, ...]) -> tuple[WireVolume, ...]:
    """Leaves out secrets and the like, among them the token whose name differs from pod to pod."""
    return tuple([each for each in volumes if each != WireVolume(name=each.name)])


def pod_volumes(volumes: tuple[WireVolume, ...], namespace: str, pod_name: str) -> PodVolumes:
    claims: list[ClaimUse] = []
    disks: list[DiskUse] = []
    inline: list[Attachable] = []
    for volume in volumes:
        if source := volume.persistent_volume_claim:
            claims.append(ClaimUse(f"{namespace}/{source.claim_name}", source.claim_name, False))
        elif volume.ephemeral is not None:
            claims.append(ClaimUse(f"{namespace}/{pod_name}-{volume.name}", f"{pod_name}-{volume.name}", True))
        else:
            disks += _disks(volume)
            inline += filter(None, [volume.migrated()])
    return PodVolumes(tuple(dict.fromkeys(claims)), tuple(disks), tuple(inline))


def _disks(volume: WireVolume) -> list[DiskUse]:
    if aws := volume.aws_elastic_block_store:
        return [DiskUse(("aws", aws.volume_id), False)]
    if gce := volume.gce_persistent_disk:
        return [DiskUse(("gce", gce.pd_name), gce.read_only)]
    if iscsi := volume.iscsi:
        return [DiskUse(("iscsi", iscsi.iqn), iscsi.read_only)]
    if rbd := volume.rbd:  # two images are the same if they have one monitor in common
        return [DiskUse(("rbd", monitor, rbd.pool or "rbd", rbd.image), rbd.read_only) for monitor in rbd.monitors]
    return []
