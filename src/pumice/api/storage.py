"""Claims, volumes, and the kinds that say what storage a node can have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from pumice.api.errors import FieldError
from pumice.api.objects import Resource
from pumice.api.pod_volumes import Attachable, InTreeSources
from pumice.api.quantity import Quantity, millis, read_millis
from pumice.api.selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
    Selector,
    compile_selector,
)
from pumice.api.wire import Json, Wire

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
ZONE, BETA_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
REGION, BETA_REGION = "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"

_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_MARKS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")

AccessMode = Literal["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]
VolumeMode = Literal["Filesystem", "Block"]


class _Phase(Wire, frozen=True):
    """The `status` of a claim or a volume."""

    phase: str = ""


class _ClaimResources(Wire, frozen=True):
    """A PersistentVolumeClaim's `resources`."""

    requests: dict[str, Quantity] = {}


class ClaimSpec(Wire, frozen=True):
    """A PersistentVolumeClaim's `spec`."""

    access_modes: tuple[AccessMode, ...] = ()
    selector: LabelSelector | None = None
    resources: _ClaimResources = _ClaimResources()
    volume_name: str = ""
    storage_class_name: str | None = None  # None gets the default class, while "" means no class
    volume_mode: VolumeMode = "Filesystem"
    volume_attributes_class_name: str = ""


class ClaimBody(Wire, frozen=True):
    """A PersistentVolumeClaim."""

    spec: ClaimSpec = ClaimSpec()
    status: _Phase = _Phase()

    def check_quantities(self) -> None:
        read_millis(self.spec.resources.requests, "spec.resources.requests")


class ClaimRef(Wire, frozen=True):
    """A volume's reference to its claim."""

    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Csi(Wire, frozen=True):
    """A volume's `csi` source."""

    driver: str = ""
    volume_handle: str = ""


class _VolumeAffinity(Wire, frozen=True):
    """A volume's `nodeAffinity`."""

    required: NodeSelector | None = None


class _VolumeSpec(InTreeSources, frozen=True):
    """A PersistentVolume's `spec`."""

    capacity: dict[str, Quantity] = {}
    access_modes: tuple[AccessMode, ...] = ()
    claim_ref: ClaimRef | None = None
    persistent_volume_reclaim_policy: Literal["Retain", "Delete", "Recycle"] = "Retain"
    storage_class_name: str = ""
    volume_mode: VolumeMode = "Filesystem"
    volume_attributes_class_name: str = ""
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    csi: _Csi | None = None


class VolumeBody(Wire, frozen=True):
    """A PersistentVolume."""

    spec: _VolumeSpec = _VolumeSpec()
    status: _Phase = _Phase()

    def check_quantities(self) -> None:
        read_millis(self.spec.capacity, "spec.capacity")


class _TopologyValues(Wire, frozen=True):
    """The allowed values of one topology label."""

    key: str
    values: tuple[str, ...] = ()


class _TopologyTerm(Wire, frozen=True):
    """One of a StorageClass's `allowedTopologies`."""

    match_label_expressions: tuple[_TopologyValues, ...] = ()


class StorageClassBody(Wire, frozen=True):
    """A StorageClass."""

    provisioner: str = ""
    reclaim_policy: Literal["Retain", "Delete"] = "Delete"
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[_TopologyTerm, ...] = ()

    @property
    def waits_for_consumer(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def can_provision(self) -> bool:
        return self.provisioner not in ("", NO_PROVISIONER)

    def allowed_nodes(self) -> NodeSelector | None:
        terms = [
            NodeSelectorTerm(tuple([Requirement(each.key, "In", each.values) for each in term.match_label_expressions]))
            for term in self.allowed_topologies
        ]
        return NodeSelector(tuple(terms)) if terms else None


class _Count(Wire, frozen=True):
    """How many of a driver's volumes a node can attach."""

    count: int | None = None


class _NodeDriver(Wire, frozen=True):
    """One of a CSINode's `drivers`."""

    name: str = ""
    topology_keys: tuple[str, ...] | None = None
    allocatable: _Count = _Count()


class _CsiNodeSpec(Wire, frozen=True):
    """A CSINode's `spec`."""

    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNodeBody(Wire, frozen=True):
    """A CSINode."""

    spec: _CsiNodeSpec = _CsiNodeSpec()


class _CsiDriverSpec(Wire, frozen=True):
    """A CSIDriver's `spec`."""

    storage_capacity: bool = False


class CsiDriverBody(Wire, frozen=True):
    """A CSIDriver."""

    spec: _CsiDriverSpec = _CsiDriverSpec()


class CapacityBody(Wire, frozen=True):
    """A CSIStorageCapacity."""

    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    def check_quantities(self) -> None:
        for field, given in (("capacity", self.capacity), ("maximumVolumeSize", self.maximum_volume_size)):
            try:
                millis(given or 0)
            except FieldError as error:
                raise error.under(field) from None

    @property
    def largest_volume(self) -> int | None:
        limit = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return None if limit is None else _bytes(limit)


class _AttachmentSource(Wire, frozen=True):
    """A VolumeAttachment's `source`."""

    persistent_volume_name: str = ""


class _AttachmentSpec(Wire, frozen=True):
    """A VolumeAttachment's `spec`."""

    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = _AttachmentSource()


class AttachmentBody(Wire, frozen=True):
    """A VolumeAttachment."""

    spec: _AttachmentSpec = _AttachmentSpec()


Claim = Resource[ClaimBody]
Volume = Resource[VolumeBody]
StorageClass = Resource[StorageClassBody]


def class_name(obj: Claim | Volume) -> str:
    return obj.annotations.get(_BETA_CLASS, obj.body.spec.storage_class_name or "")


def wants_default_class(claim: Claim) -> bool:
    return claim.body.spec.storage_class_name is None and _BETA_CLASS not in claim.annotations


def default_class(classes: Mapping[str, StorageClass]) -> str:
    """Of those that are marked as the default, the newest."""
    marked = [each for each in classes.values() if any(each.annotations.get(key) == "true" for key in _DEFAULT_MARKS)]
    return min(marked, key=lambda each: (-each.created, each.name)).name if marked else ""


def is_bound(claim: Claim) -> bool:
    return bool(claim.body.spec.volume_name) and BIND_COMPLETED in claim.annotations


def is_kept_for(volume: Volume, claim: Claim) -> bool:
    ref = volume.body.spec.claim_ref
    return ref is not None and ref.key == claim.key and ref.uid in ("", claim.uid)


def claim_reference(claim: Claim) -> Json:
    return {
        "apiVersion": "v1",
        "kind": claim.kind.name,
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
    }


def volume_binding_patch(volume: Volume, claim: Claim) -> Json:
    """The patch that gives a volume to a claim. The mark lets the controller undo it, so a user's choice gets none."""
    patch: Json = {"spec": {"claimRef": claim_reference(claim)}}
    return patch if is_kept_for(volume, claim) else patch | {"metadata": {"annotations": {BOUND_BY_CONTROLLER: "yes"}}}


def is_free(volume: Volume) -> bool:
    return volume.body.spec.claim_ref is None and volume.body.status.phase == "Available" and volume.deleted is None


def claimed_size(claim: Claim) -> int:
    return _bytes(claim.body.spec.resources.requests.get("storage", 0))


def volume_size(volume: Volume) -> int:
    return _bytes(volume.body.spec.capacity.get("storage", 0))


def wanted_labels(claim: Claim) -> Selector | None:
    return None if claim.body.spec.selector is None else compile_selector(claim.body.spec.selector)


def could_serve(volume: Volume, claim: Claim) -> bool:
    """What is required even of a volume that was set aside for the claim."""
    has, wants = volume.body.spec, claim.body.spec
    return (
        volume.deleted is None
        and volume_size(volume) >= claimed_size(claim)
        and (has.volume_mode, has.volume_attributes_class_name)
        == (wants.volume_mode, wants.volume_attributes_class_name)
    )


def reachable_from(volume: Volume) -> NodeSelector | None:
    """A volume's node affinity, or None for every node. Only labels count: Kubernetes passes over `matchFields`."""
    required = volume.body.spec.node_affinity.required
    if required is None or not any(term.match_fields for term in required.node_selector_terms):
        return required
    if any(term.match_fields and not term.match_expressions for term in required.node_selector_terms):
        return None
    return NodeSelector(tuple(NodeSelectorTerm(term.match_expressions) for term in required.node_selector_terms))


def zones_in(label: str) -> tuple[str, ...]:
    """The values that a volume's zone or region label lists; none if it is malformed."""
    zones = tuple(each.strip() for each in label.split("__"))
    return zones if all(zones) else ()


def attachable(volume: Volume) -> Attachable | None:
    spec = volume.body.spec
    if spec.csi is not None:
        return (spec.csi.driver, spec.csi.volume_handle) if spec.csi.driver and spec.csi.volume_handle else None
    if spec.gce_persistent_disk is None:
        return spec.migrated()
    zone, *others = (volume.labels.get(BETA_ZONE) or volume.labels.get(ZONE, "")).split("__")
    return spec.migrated(f"regions/{zone.rpartition('-')[0]}" if others else zone and f"zones/{zone}")


def _bytes(quantity: Quantity) -> int:
    return -(-millis(quantity) // 1000)
