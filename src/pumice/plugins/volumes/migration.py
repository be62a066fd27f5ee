"""In-tree volumes as their CSI drivers see them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from pumice.api.objects import Object
from pumice.api.pod_volumes import AWS_DRIVER, AZURE_DRIVER, CINDER_DRIVER, GCE_DRIVER, PORTWORX_DRIVER
from pumice.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from pumice.api.storage import BETA_REGION, BETA_ZONE, REGION, ZONE, StorageClass, Volume, reachable_from, zones_in

_AWS, _GCE, _CINDER = "kubernetes.io/aws-ebs", "kubernetes.io/gce-pd", "kubernetes.io/cinder"
_MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"

_DRIVERS: Mapping[str, str] = {
    _AWS: AWS_DRIVER,
    _GCE: GCE_DRIVER,
    _CINDER: CINDER_DRIVER,
    "kubernetes.io/azure-disk": AZURE_DRIVER,
    "kubernetes.io/portworx-volume": PORTWORX_DRIVER,
}
_ZONE_LABELS: Mapping[str, tuple[str, str]] = {
    AWS_DRIVER: (_AWS, "topology.ebs.csi.aws.com/zone"),
    GCE_DRIVER: (_GCE, "topology.gke.io/zone"),
    CINDER_DRIVER: (_CINDER, "topology.cinder.csi.openstack.org/zone"),
}


class Reach(NamedTuple):
    """The nodes that can use a bound volume: `once_migrated` for those on which `plugin` has given way to CSI."""

    nodes: NodeSelector | None
    plugin: str = ""
    once_migrated: NodeSelector | None = None


EVERYWHERE = Reach(None)


def driver_of(storage_class: StorageClass) -> str:
    return _DRIVERS.get(storage_class.body.provisioner, storage_class.body.provisioner)


def migrated_plugins(csi_node: Object | None) -> set[str]:
    return set(csi_node.annotations.get(_MIGRATED_PLUGINS, "").split(",")) - {""} if csi_node else set()


def reach_of(volume: Volume) -> Reach:
    given, in_tree = reachable_from(volume), volume.body.spec.migrated()
    if in_tree is None or in_tree[0] not in _ZONE_LABELS:
        return Reach(given)
    plugin, drivers_zone = _ZONE_LABELS[in_tree[0]]
    terms = [term.match_expressions for term in given.node_selector_terms] if given else []
    keys = {each.key for term in terms for each in term}
    zone = next((key for names in (keys, volume.labels) for key in (ZONE, BETA_ZONE) if key in names), ZONE)
    renamed = {BETA_REGION: REGION} if zone == BETA_ZONE else {}
    if any(each.key == zone and each.values for term in terms for each in term):
        renamed[zone] = drivers_zone
    elif zones := zones_in(volume.labels.get(zone, "")):
        terms = [(*term, Requirement(drivers_zone, "In", zones)) for term in terms or [()]]
    translated = tuple(
        NodeSelectorTerm(tuple(replace(each, key=renamed.get(each.key, each.key)) for each in term)) for term in terms
    )
    return Reach(given, plugin, NodeSelector(translated)) if terms else Reach(given)
