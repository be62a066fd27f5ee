"""The API server's defaults and checks for claims, volumes and storage classes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from pumice.api.admission.known_fields import NODE_TERM, SELECTOR, top_level
from pumice.api.admission.placement_checks import check_node_term, check_selector
from pumice.api.admission.spelling import fields
from pumice.api.errors import FieldError
from pumice.api.quantity import Quantity, read_millis
from pumice.api.storage import Claim, ClaimBody, StorageClass, VolumeBody, default_class, wants_default_class
from pumice.api.wire import Json, read, read_value

_SOURCES = (
    "awsElasticBlockStore azureDisk azureFile cephfs cinder csi fc flexVolume flocker gcePersistentDisk glusterfs "
    "hostPath iscsi local nfs photonPersistentDisk portworxVolume quobyte rbd scaleIO storageos vsphereVolume"
)

CLAIM_FIELDS = top_level(
    "status",
    spec=fields(
        "accessModes volumeName storageClassName volumeMode dataSource dataSourceRef volumeAttributesClassName",
        selector=SELECTOR,
        resources=fields("requests limits"),
    ),
)
VOLUME_FIELDS = top_level(
    "status",
    spec=fields(
        f"{_SOURCES} capacity accessModes claimRef persistentVolumeReclaimPolicy storageClassName mountOptions "
        "volumeMode volumeAttributesClassName",
        nodeAffinity=fields(required=fields(nodeSelectorTerms=NODE_TERM)),
    ),
)
CLASS_FIELDS = top_level(
    "provisioner parameters reclaimPolicy mountOptions allowVolumeExpansion volumeBindingMode",
    allowedTopologies=fields(matchLabelExpressions=fields("key values")),
)


def default_claim(manifest: Json) -> None:
    _fill(manifest, "spec", volumeMode="Filesystem")
    _fill(manifest, "status", phase="Pending")


def default_volume(manifest: Json) -> None:
    _fill(manifest, "spec", volumeMode="Filesystem", persistentVolumeReclaimPolicy="Retain")
    # The volume controller says so at once, and `explain` runs no controllers.
    _fill(manifest, "status", phase="Available")


def default_storage_class(manifest: Json) -> None:
    manifest["reclaimPolicy"] = manifest.get("reclaimPolicy") or "Delete"
    manifest["volumeBindingMode"] = manifest.get("volumeBindingMode") or "Immediate"


def check_claim(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, ClaimBody).spec
    yield from _check_modes(spec.access_modes)
    yield from _check_size(spec.resources.requests, "spec.resources.requests")
    yield from check_selector(spec.selector, "spec.selector")


def check_volume(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, VolumeBody).spec
    yield from _check_modes(spec.access_modes)
    yield from _check_size(spec.capacity, "spec.capacity")
    required, field = spec.node_affinity.required, "spec.nodeAffinity.required.nodeSelectorTerms"
    terms = required.node_selector_terms if required else ()
    if not terms and (required is not None or manifest["spec"].get("local")):
        yield FieldError(field, "is required: expected the nodes that can reach the volume")
    for index, term in enumerate(terms):
        yield from check_node_term(term, f"{field}[{index}]", any_values=False)


def check_storage_class(manifest: Json) -> Iterator[FieldError]:
    if not manifest.get("provisioner"):
        yield FieldError("provisioner", "is required: expected a driver's name, or kubernetes.io/no-provisioner")


def with_default_class(claim: Claim, classes: Mapping[str, StorageClass]) -> Claim:
    if not wants_default_class(claim) or not (name := default_class(classes)):
        return claim
    manifest = msgspec.json.decode(claim.raw)
    manifest["spec"]["storageClassName"] = name
    raw = msgspec.json.encode(manifest)
    return replace(claim, raw=raw, body=read(raw, ClaimBody))


def _fill(manifest: Json, part: str, **defaults: str) -> None:
    given = manifest.get(part) or {}
    manifest[part] = given | {key: value for key, value in defaults.items() if not given.get(key)}


def _check_modes(modes: tuple[str, ...]) -> Iterator[FieldError]:
    if not modes:
        yield FieldError("spec.accessModes", "is required: expected at least one, such as ReadWriteOnce")
    elif "ReadWriteOncePod" in modes and len(set(modes)) > 1:
        yield FieldError("spec.accessModes", "expected ReadWriteOncePod alone, or not at all")


def _check_size(sizes: Mapping[str, Quantity], field: str) -> Iterator[FieldError]:
    if not read_millis(sizes, field).get("storage"):
        yield FieldError(f"{field}[storage]", "is required: expected a size above 0, such as 10Gi")
