"""From JSON to typed objects. Equal labels, annotations and pod specs come out as one shared value."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, cast

from msgspec import Raw

from pumice.api import kai
from pumice.api.claim_decoding import CHECKED_BODIES, read_checked
from pumice.api.conversion import in_latest_version
from pumice.api.core import LimitRangeBody, RuntimeClassBody
from pumice.api.kinds import NODE, POD
from pumice.api.memos import memoized
from pumice.api.native_group import NativeGroupBody
from pumice.api.node import Node, WireNode, gpu_fault, repaired
from pumice.api.objects import Kind, Object, ObjectT_co, Owner, Resource, object_key
from pumice.api.pod import Pod
from pumice.api.pod_decoding import decode_pod_parts
from pumice.api.pod_group import PodGroupBody
from pumice.api.quantity import read_amounts
from pumice.api.storage import CapacityBody, ClaimBody, VolumeBody
from pumice.api.times import parse_time
from pumice.api.wire import Wire, read

_TEXTS, _OWNERS = dict[str, str | None], tuple[Owner, ...]


class Metadata(Wire, frozen=True):
    """An object's `metadata`."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: Raw = Raw()
    annotations: Raw = Raw()
    owner_references: Raw = Raw()


class Envelope(Wire, frozen=True):
    """The top-level fields of any object."""

    metadata: Metadata = Metadata()
    spec: Raw = Raw()
    status: Raw = Raw()


def decode(kind: Kind[ObjectT_co], raw: bytes) -> ObjectT_co:
    """The object that `raw` spells, with no defaults applied. Raises `FieldError` if it cannot be understood."""
    envelope = read(raw, Envelope)
    meta = envelope.metadata
    decoded: Object
    if kind is POD:
        decoded = assemble_pod(meta, bytes(envelope.spec), bytes(envelope.status), raw)
    elif kind is NODE:
        decoded = _node(read(raw, WireNode), _common(kind, meta, raw))
    else:
        raw = in_latest_version(kind, raw)
        body = read_body(kind, raw)
        if isinstance(body, PodGroupBody):
            read_amounts(body.spec.min_resources, "spec.minResources")
        elif isinstance(body, ClaimBody | VolumeBody | CapacityBody | LimitRangeBody | RuntimeClassBody):
            body.check_quantities()
        decoded = Resource(body=body, **_common(kind, meta, raw))
    return cast(ObjectT_co, decoded)


def read_body(kind: Kind[Any], raw: bytes) -> Wire:
    assert kind.body is not None
    body = read_checked(raw, kind.body) if kind.body in CHECKED_BODIES else read(raw, kind.body)
    return body.in_common_spelling() if isinstance(body, NativeGroupBody | kai.GroupBody) else body


def assemble_pod(meta: Metadata, spec_json: bytes, status_json: bytes, raw: bytes) -> Pod:
    """A pod from its parts. Pods are most of any input, so this spells out what `_common` does for other kinds."""
    namespace = sys.intern(meta.namespace or "default")
    spec, node_name, native_group, priority, status = decode_pod_parts(
        _mapping(spec_json), _mapping(status_json), namespace, meta.name
    )
    created, deleted = meta.creation_timestamp, meta.deletion_timestamp
    return Pod(
        kind=POD,
        key=f"{namespace}/{meta.name}",
        namespace=namespace,
        name=meta.name,
        uid=meta.uid,
        resource_version=meta.resource_version,
        generation=meta.generation,
        created=parse_time(created, "metadata.creationTimestamp") if created else 0.0,
        deleted=parse_time(deleted, "metadata.deletionTimestamp") if deleted else None,
        labels=read_texts(bytes(meta.labels), "metadata.labels"),
        annotations=read_texts(bytes(meta.annotations), "metadata.annotations"),
        owners=_owners(bytes(meta.owner_references)),
        raw=raw,
        spec=spec,
        node_name=node_name,
        priority=priority,
        status=status,
        native_group=native_group,
    )


def _common(kind: Kind[Any], meta: Metadata, raw: bytes) -> dict[str, Any]:
    namespace = (meta.namespace or "default") if kind.namespaced else ""
    created, deleted = meta.creation_timestamp, meta.deletion_timestamp
    return {
        "kind": kind,
        "key": object_key(namespace, meta.name),
        "namespace": namespace,
        "name": meta.name,
        "uid": meta.uid,
        "resource_version": meta.resource_version,
        "generation": meta.generation,
        "created": parse_time(created, "metadata.creationTimestamp") if created else 0.0,
        "deleted": parse_time(deleted, "metadata.deletionTimestamp") if deleted else None,
        "labels": read_texts(bytes(meta.labels), "metadata.labels"),
        "annotations": read_texts(bytes(meta.annotations), "metadata.annotations"),
        "owners": _owners(bytes(meta.owner_references)),
        "raw": raw,
    }


def _node(given: WireNode, common: dict[str, Any]) -> Node:
    status = given.status
    field = "status.allocatable" if status.allocatable else "status.capacity"
    return Node(
        unschedulable=given.spec.unschedulable,
        taints=given.spec.taints,
        allocatable=read_amounts(status.allocatable or status.capacity, field),
        images=status.images,
        declared_features=status.declared_features,
        capacity=status.capacity,
        ready=not any(each.type == "Ready" and each.status != "True" for each in status.conditions),
        gpu_fault=gpu_fault(status.conditions) if status.conditions else "",
        repaired=repaired(status.conditions, common["created"]),
        **common,
    )


def _mapping(data: bytes) -> bytes:
    return data if data and data != b"null" else b"{}"


@memoized(4096)
def read_texts(data: bytes, field: str) -> Mapping[str, str]:
    """Labels or annotations."""
    texts: Any = read(_mapping(data), _TEXTS, field)
    return {key: text or "" for key, text in texts.items()} if b"null" in data else texts


@memoized(1024)
def _owners(data: bytes) -> tuple[Owner, ...]:
    return read(data, _OWNERS, "metadata.ownerReferences") if data and data != b"null" else ()
