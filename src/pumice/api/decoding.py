"""From JSON to typed objects. Equal labels, annotations and pod specs come out as one shared value."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, cast

from msgspec import Raw

from pumice.api.errors import FieldError
from pumice.api.kinds import NODE, POD
from pumice.api.node import Node, WireNode
from pumice.api.objects import Kind, Object, ObjectT_co, Owner, Resource, object_key
from pumice.api.pod import Pod
from pumice.api.pod_decoding import decode_pod_parts
from pumice.api.pod_group import PodGroupBody
from pumice.api.quantity import read_amounts
from pumice.api.times import parse_time
from pumice.api.wire import Wire, read


class _Metadata(Wire, frozen=True):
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


class _Envelope(Wire, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: Raw = Raw()
    status: Raw = Raw()


def decode(kind: Kind[ObjectT_co], raw: bytes) -> ObjectT_co:
    """The object that `raw` spells, with no defaults applied. Raises `FieldError` if it cannot be understood."""
    envelope = read(raw, _Envelope)
    meta = envelope.metadata
    namespace = (meta.namespace or "default") if kind.namespaced else ""
    common: dict[str, Any] = {
        "kind": kind,
        "key": object_key(namespace, meta.name),
        "namespace": namespace,
        "name": meta.name,
        "uid": meta.uid,
        "resource_version": meta.resource_version,
        "generation": meta.generation,
        "created": _time(meta.creation_timestamp, "metadata.creationTimestamp") or 0.0,
        "deleted": _time(meta.deletion_timestamp, "metadata.deletionTimestamp"),
        "labels": _texts(_or(meta.labels, b"{}"), "metadata.labels"),
        "annotations": _texts(_or(meta.annotations, b"{}"), "metadata.annotations"),
        "owners": _owners(_or(meta.owner_references, b"[]")),
        "raw": raw,
    }
    decoded: Object
    if kind is POD:
        parts = decode_pod_parts(_or(envelope.spec, b"{}"), _or(envelope.status, b"{}"), namespace)
        decoded = Pod(spec=parts[0], node_name=parts[1], priority=parts[2], status=parts[3], **common)
    elif kind is NODE:
        decoded = _node(read(raw, WireNode), common)
    else:
        assert kind.body is not None
        body = read(raw, kind.body)
        if isinstance(body, PodGroupBody):
            read_amounts(body.spec.min_resources, "spec.minResources")
        decoded = Resource(body=body, **common)
    return cast(ObjectT_co, decoded)


def _node(given: WireNode, common: dict[str, Any]) -> Node:
    status = given.status
    field = "status.allocatable" if status.allocatable else "status.capacity"
    return Node(
        unschedulable=given.spec.unschedulable,
        taints=given.spec.taints,
        allocatable=read_amounts(status.allocatable or status.capacity, field),
        images=status.images,
        ready=not any(each.type == "Ready" and each.status != "True" for each in status.conditions),
        **common,
    )


def _or(part: Raw, empty: bytes) -> bytes:
    data = bytes(part)
    return data if data and data != b"null" else empty


def _time(text: str | None, field: str) -> float | None:
    try:
        return parse_time(text) if text else None
    except FieldError as error:
        raise error.under(field) from None


@lru_cache(maxsize=4096)
def _texts(data: bytes, field: str) -> Mapping[str, str]:
    return {key: text or "" for key, text in read(data, dict[str, str | None], field).items()}


@lru_cache(maxsize=1024)
def _owners(data: bytes) -> tuple[Owner, ...]:
    return read(data, tuple[Owner, ...], "metadata.ownerReferences")
