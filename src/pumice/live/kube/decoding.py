"""From what the API server sends to what is kept of it, even when not all of it can be understood."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any, cast

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from pumice.api.config_map import CONTROLLER_CONFIG_MAPS, DEVICE_CONFIG_KEY, DEVICE_REPORT_PREFIXES
from pumice.api.decoding import Metadata, decode
from pumice.api.errors import FieldError
from pumice.api.kinds import CONFIG_MAP, NODE, POD
from pumice.api.nesting import TOO_DEEP, nests_deeply, pruned
from pumice.api.objects import Kind, Object, Owner, object_key
from pumice.api.pod import Pod
from pumice.api.quantity import read_millis
from pumice.api.times import parse_time
from pumice.api.wire import Json, Wire, read
from pumice.live.permissions import Detail

_NOTHING: Mapping[str, str] = MappingProxyType({})


class Unreadable(Object, frozen=True, kw_only=True):
    """Stands for an object that cannot be understood."""

    problem: str
    remains: Object | None  # of a bound pod: as much as can be read, since it takes room whatever else it says
    waiting: Pod | None = None  # the same of a pod with no node. It fits none, and so gets a condition that says why


class _Header(Wire, frozen=True):
    """An object, for its `metadata` alone."""

    metadata: Metadata = Metadata()


def header(raw: bytes | Raw) -> Metadata:
    return read(raw, _Header).metadata


def keep(kind: Kind[Any], detail: Detail, raw: bytes | Raw) -> Object:
    """The object in that much detail, or an `Unreadable`. It holds no reference to `raw`."""
    try:
        if kind is not POD and kind is not NODE and nests_deeply(bytes(raw)):  # those two have no free-form fields
            raise FieldError("", f"it {TOO_DEEP}")
        if detail is Detail.FIELDS:
            return replace(cast(Object, decode(kind, raw)), raw=b"")
        if detail is not Detail.WHOLE:
            # Not even annotations: `kubectl apply` copies a Secret's data into one.
            named = _named(kind, header(raw))
            is_ours = any(".volcano.sh/" in owner.api_version for owner in named["owners"])
            if detail is Detail.NAME or not (is_ours or (kind is CONFIG_MAP and _describes_nodes(named["key"], raw))):
                return _bare(kind, named)
        return cast(Object, decode(kind, bytes(raw)))
    except Exception as error:  # whatever the fault, it must stay with this object
        problem = str(error) if isinstance(error, FieldError) else f"{type(error).__name__}: {error}"
        raw = pruned(bytes(raw))
        remains = _remains(msgspec.json.decode(raw)) if kind is POD else None
        if remains is not None and not remains.node_name:
            field = (error.field if isinstance(error, FieldError) else "") or "spec"
            waiting = replace(remains, spec=replace(remains.spec, unknown_field=field))
            return Unreadable(problem=problem, remains=None, waiting=waiting, **_named(kind, header(raw)))
        return Unreadable(problem=problem, remains=remains, **_named(kind, header(raw)))


def _describes_nodes(key: str, raw: bytes | Raw) -> bool:
    if key in CONTROLLER_CONFIG_MAPS:
        return True
    return key.startswith(DEVICE_REPORT_PREFIXES) or f'"{DEVICE_CONFIG_KEY}"'.encode() in bytes(raw)


def _named(kind: Kind[Any], meta: Metadata) -> dict[str, Any]:
    return {
        "kind": kind,
        "key": object_key(meta.namespace, meta.name),
        "namespace": meta.namespace,
        "name": meta.name,
        "uid": meta.uid,
        "resource_version": meta.resource_version,
        "generation": meta.generation,
        "created": parse_time(meta.creation_timestamp) if meta.creation_timestamp else 0.0,
        "deleted": parse_time(meta.deletion_timestamp) if meta.deletion_timestamp else None,
        "labels": _NOTHING,
        "annotations": _NOTHING,
        "owners": read(meta.owner_references, tuple[Owner, ...]) if meta.owner_references else (),
        "raw": b"",
    }


def _bare(kind: Kind[Any], named: dict[str, Any]) -> Object:
    return replace(cast(Object, decode(kind, b"{}")), **named)


def _remains(pod: Json) -> Pod | None:
    """Builds a pod up again part by part, and leaves out each part that cannot be read."""
    node = pod.get("spec", {}).get("nodeName", "")
    kept: Json = {"metadata": {}, "spec": {"nodeName": node}, "status": {}}
    result: Pod | None = None
    for section, field, value in _parts(pod):
        trial = kept | {section: kept[section] | {field: value}}
        with suppress(Exception):
            result, kept = decode(POD, msgspec.json.encode(trial)), trial
    return result


def _parts(pod: Json) -> Iterator[tuple[str, str, Any]]:
    for section in ("metadata", "spec", "status"):
        for field, value in pod.get(section, {}).items():
            if field in ("containers", "initContainers"):
                yield section, field, [_readable_requests(container) for container in value]
            yield section, field, value


def _readable_requests(container: Json) -> Json:
    requests = {}
    for name, amount in container.get("resources", {}).get("requests", {}).items():
        with suppress(FieldError):
            read_millis({name: amount}, "")
            requests[name] = amount
    return container | {"resources": {"requests": requests}}
