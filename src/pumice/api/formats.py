"""Traces and snapshots. Both are ordinary manifests, after a header that says in which version of the format."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec

from pumice.api.errors import FieldError
from pumice.api.times import format_time, parse_time
from pumice.api.wire import Json, Wire, read, show

FORMAT_VERSION = 2  # only a recording needs it: in 1, that had no Jobs, and did not say what had stopped a pod
HEADER_GROUP = "sim.pumice/"
BY_EVICTION, BY_JOB, BY_DELETION = "eviction", "job", "deletion"  # the values of `sim.pumice/ended-by`

_API_VERSION = f"{HEADER_GROUP}v1"
_TRACE_HEADER = re.compile(rb'\{"apiVersion":"sim\.pumice/[^"]*","kind":"Trace"')


class _Versioned(Wire, frozen=True):
    """The fields in which a file states its format's version."""

    api_version: str
    format_version: Any = None


class _Header(Wire, frozen=True):
    """The header of a trace or a snapshot."""

    start: str = ""


def header(kind: Literal["Trace", "Snapshot"], start: float | None = None) -> Json:
    """`start` is time 0 of a recording, whose objects keep the `creationTimestamp`s that the cluster gave them."""
    fields = {"apiVersion": _API_VERSION, "kind": kind, "formatVersion": 1}
    return fields if start is None else fields | {"formatVersion": FORMAT_VERSION, "start": format_time(start)}


def read_header(raw: bytes) -> float | None:
    """Its `start`. Raises `FieldError` for a version that is not ours."""
    given = read(raw, _Versioned)
    version = given.format_version
    if type(version) is not int or version < 1:
        raise FieldError("formatVersion", f"expected a whole number such as {FORMAT_VERSION}, got {show(version)}")
    if version > FORMAT_VERSION:
        raise FieldError("formatVersion", f"is {version}, and this pumice reads up to {FORMAT_VERSION}: upgrade pumice")
    if given.api_version != _API_VERSION:
        raise FieldError("apiVersion", f"expected {_API_VERSION}, got {show(given.api_version)}: upgrade pumice")
    return parse_time(start, "start") if (start := read(raw, _Header).start) else None


def line_of(document: Json) -> bytes:
    """In ASCII, so that a terminal acts on none of it, and a line that is cut short is still text."""
    return json.dumps(document, separators=(",", ":")).encode()


def as_list(first: Json, documents: Iterable[Json]) -> Iterator[bytes]:
    """One JSON document, with a line for each object."""
    yield b'{"apiVersion":"v1","kind":"List","items":[\n' + line_of(first)
    for document in documents:
        yield b",\n" + line_of(document)
    yield b"\n]}\n"


def without_torn_line(data: bytes) -> bytes:
    """A trace less a last line that its writer did not live to finish. Any other file comes back as it is."""
    if data.endswith(b"\n") or not _TRACE_HEADER.match(data) or not (end := data.rfind(b"\n") + 1):
        return data
    try:
        msgspec.json.decode(data[end:], type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return data[:end]
    return data


def name_in_recording(name: str, uid: str) -> str:
    """For a pod or group whose name was used before. The number that ends a pod's gives its place in its gang."""
    return re.sub(r"(-[0-9]+)?$", rf".{uid[:8]}\1", name, count=1)


def name_on_cluster(name: str, uid: str) -> str:
    return name.replace(f".{uid[:8]}", "")


def annotation_duration(seconds: float) -> str:
    """For a `sim.pumice/*` annotation, to the millisecond."""
    return f"{seconds:.3f}".rstrip("0").removesuffix(".") + "s"
