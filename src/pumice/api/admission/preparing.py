"""From a manifest to an object, with the defaults and the validation that need no other object.

Pods come in thousands and differ in little, so their specs, labels and annotations are each checked once, by their
bytes. That path only accepts: a pod with any fault takes the general one, which finds all its faults.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, starmap
from typing import Any, cast

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from pumice.api.admission.known_fields import METADATA, POD_SPEC
from pumice.api.admission.metadata import DNS_LABEL, DNS_NAME, LARGEST_ANNOTATIONS, check_annotations, check_labels
from pumice.api.admission.pod_checks import check_typed_spec
from pumice.api.admission.pod_defaults import default_pod_spec
from pumice.api.admission.pod_schema import Spec
from pumice.api.admission.rules import NO_RULES, RULES, Rules
from pumice.api.admission.spelling import drop_slips, unknown_fields
from pumice.api.admission.verdicts import Invalid, require_none
from pumice.api.conversion import in_latest_version
from pumice.api.decoding import Envelope, Metadata, assemble_pod, decode, read_body, read_texts
from pumice.api.errors import FieldError
from pumice.api.kinds import JOB, NODE, POD
from pumice.api.memos import memoized
from pumice.api.node import WireNode
from pumice.api.objects import Kind, Object, ObjectT_co
from pumice.api.pod import Pod
from pumice.api.pod_fields import has_only_known_fields
from pumice.api.wire import Json, Wire, mismatches, read, read_value

Warnings = tuple[FieldError, ...]

_LABELS, _ANNOTATIONS = "metadata.labels", "metadata.annotations"


class _KnownMetadata(Metadata, frozen=True, forbid_unknown_fields=True):
    """The fields of `metadata` that the API server knows."""

    generate_name: str = ""
    finalizers: Raw = Raw()
    managed_fields: Raw = Raw()


class _KnownPod(Wire, frozen=True, forbid_unknown_fields=True):
    """A Pod, with the fields that the API server knows."""

    metadata: _KnownMetadata
    spec: Raw
    status: Raw = Raw()
    api_version: str = ""
    kind: str = ""


class _TypedMetadata(Metadata, frozen=True):
    """Labels and annotations, whose types are checked."""

    labels: dict[str, str] = {}  # type: ignore[assignment]
    annotations: dict[str, str] = {}  # type: ignore[assignment]


_decode_known_pod = msgspec.json.Decoder(_KnownPod).decode
_open = msgspec.json.Decoder(dict[str, Raw]).decode


def prepare(kind: Kind[ObjectT_co], manifest: Json) -> ObjectT_co:
    """The object that the API server would make of a manifest, before admission. Raises `Invalid`."""
    return cast(ObjectT_co, prepare_json(kind, msgspec.json.encode(manifest), with_warnings=False)[0])


def prepare_json(kind: Kind[Any], raw: bytes, *, with_warnings: bool = True) -> tuple[Object, Warnings]:
    """As `prepare`, with the fields that look misspelt. One with a uid came from a cluster and is only decoded."""
    if kind is POD:
        try:
            if prepared := _prepare_sound_pod(raw, with_warnings):
                return prepared
        except (FieldError, msgspec.ValidationError):
            pass
    return _prepare_any(kind, in_latest_version(kind, raw), with_warnings)


def stored_pod(raw: bytes) -> Pod | None:
    """A pod that came from a cluster and gets no warning, as most of a dump does. None for anything else."""
    try:
        given = _decode_known_pod(raw)
        meta, spec = given.metadata, bytes(given.spec)
        if given.kind != "Pod" or given.api_version != "v1" or not (meta.uid and meta.name and spec.startswith(b"{")):
            return None
        if meta.annotations and b"pumice/" in (notes := bytes(meta.annotations)) and _annotation_warnings(notes):
            return None
        return assemble_pod(meta, spec, bytes(given.status), raw)
    except (FieldError, msgspec.DecodeError):
        return None


def _prepare_sound_pod(raw: bytes, with_warnings: bool) -> tuple[Pod, Warnings] | None:
    given = _decode_known_pod(raw)
    meta, spec = given.metadata, bytes(given.spec)
    annotations = bytes(meta.annotations)
    if meta.uid:
        if not spec.startswith(b"{"):
            return None
        warnings = _annotation_warnings(annotations) if b"pumice/" in annotations else ()
        return assemble_pod(meta, spec, bytes(given.status), raw), warnings
    labels = bytes(meta.labels)
    if not (DNS_NAME.pattern.fullmatch(meta.name) and _sound_metadata(meta.namespace, labels)):
        return None
    defaulted, warnings = _defaulted_spec(spec, labels if b"atchLabelKeys" in spec else b"", with_warnings)
    if annotations:
        warnings += _checked_annotations(annotations)
    before, _, after = raw.partition(spec)
    if spec in after:
        return None
    return assemble_pod(meta, defaulted, bytes(given.status), b"".join((before, defaulted, after))), warnings


@memoized(4096)
def _sound_metadata(namespace: str, labels: bytes) -> bool:
    faults = check_labels(read_texts(labels, _LABELS), _LABELS)
    return not any(faults) and not DNS_LABEL.check(namespace or "default", "")


@memoized(4096)
def _checked_annotations(annotations: bytes) -> Warnings:
    """The pods of a Job differ in one or two of their annotations, so each is checked by itself."""
    if len(annotations) > LARGEST_ANNOTATIONS:
        raise FieldError(_ANNOTATIONS, "may be too large")
    return tuple(chain.from_iterable(starmap(_checked_annotation, read_texts(annotations, _ANNOTATIONS).items())))


@memoized(4096)
def _checked_annotation(key: str, value: str) -> Warnings:
    for fault in check_annotations({key: value}, _ANNOTATIONS):
        raise FieldError(fault.field, fault.message)
    return tuple(unknown_fields({"annotations": {key: value}}, METADATA, "metadata"))


@memoized(4096)
def _annotation_warnings(annotations: bytes) -> Warnings:
    return tuple(unknown_fields({"annotations": read_texts(annotations, _ANNOTATIONS)}, METADATA, "metadata"))


@memoized(4096)
def _defaulted_spec(data: bytes, labels: bytes, with_warnings: bool) -> tuple[bytes, Warnings]:
    given = read(data, Spec, "spec")
    for fault in check_typed_spec(given, "spec", read_texts(labels, _LABELS)):
        raise FieldError(fault.field, fault.message)
    spec = msgspec.json.decode(data)
    warnings = tuple(unknown_fields(spec, POD_SPEC, "spec")) if with_warnings else ()
    if not has_only_known_fields(data):
        drop_slips(spec)
    default_pod_spec(spec, given, read_texts(labels, _LABELS))
    return msgspec.json.encode(spec), warnings


def _prepare_any(kind: Kind[Any], raw: bytes, with_warnings: bool) -> tuple[Object, Warnings]:
    rules = RULES.get(kind, NO_RULES)
    try:
        given = decode(kind, raw)
    except FieldError as error:
        manifest = msgspec.json.decode(raw)
        raise Invalid(_with_typos(_all_faults(kind, rules, manifest, error), manifest, rules)) from None
    if given.uid:
        if kind is POD and not bytes(read(raw, Envelope).spec).startswith(b"{"):
            raise Invalid([FieldError("spec", "is required: expected a mapping with containers")])
        annotated = any("pumice/" in key for key in given.annotations)
        return given, _annotation_warnings(msgspec.json.encode(given.annotations)) if annotated else ()
    manifest = msgspec.json.decode(raw)
    warnings = tuple(unknown_fields(manifest, rules.fields)) if rules.fields and with_warnings else ()
    if rules.on_unknown:
        warnings = tuple(
            FieldError(each.field, each.message.replace("ignored", rules.on_unknown, 1))
            if each.field.startswith("spec.") and not each.field.startswith("spec.metadata")
            else each
            for each in warnings
        )
    faults = list(_check_metadata(kind, rules, given))
    if rules.default:
        rules.default(manifest)
    faults += rules.check(manifest) if rules.check else ()
    require_none(faults and _with_typos(faults, manifest, rules))
    if kind is POD:
        spec = _defaulted_spec(bytes(read(raw, Envelope).spec), msgspec.json.encode(given.labels), False)[0]
        return decode(kind, msgspec.json.encode(_open(raw) | {"spec": Raw(spec)})), warnings
    try:
        return _with_defaults(given, msgspec.json.encode(manifest)) if rules.default else given, warnings
    except FieldError as error:
        raise Invalid([error]) from None


def _with_defaults(given: Object, raw: bytes) -> Object:
    """Nodes and Jobs come in thousands, so only what their defaults can change is decoded again."""
    if given.kind is NODE:
        return replace(given, raw=raw)
    if given.kind is JOB:
        return replace(given, raw=raw, body=read_body(JOB, raw), is_validated=True)
    decoded: Object = decode(given.kind, raw)
    return decoded


def _check_metadata(kind: Kind[Any], rules: Rules, meta: Object | _TypedMetadata) -> Iterator[FieldError]:
    yield from rules.name.check(meta.name, "metadata.name")
    if kind.namespaced and meta.namespace:
        yield from DNS_LABEL.check(meta.namespace, "metadata.namespace")
    yield from check_labels(meta.labels, _LABELS)
    yield from check_annotations(meta.annotations, _ANNOTATIONS)


def _all_faults(kind: Kind[Any], rules: Rules, manifest: Json, first: FieldError) -> list[FieldError]:
    """Decoding stops at its first fault. This looks for the others."""
    metadata = manifest.get("metadata") or {}
    faults = list(mismatches(metadata, _TypedMetadata, "metadata"))
    from_cluster = isinstance(metadata, dict) and metadata.get("uid")
    if not faults and not from_cluster:
        faults += _check_metadata(kind, rules, read_value(metadata, _TypedMetadata))
    # A pod's check takes any shape, while the others rely on the types.
    mistyped = [] if kind is POD else list(mismatches(manifest, WireNode if kind is NODE else kind.body))
    faults += mistyped
    if rules.check and not (mistyped or from_cluster) and (kind is POD or first.field.startswith(("spec", "status"))):
        faults += rules.check(manifest)
    return faults if any(fault.field == first.field for fault in faults) else [*faults, first]


def _with_typos(faults: list[FieldError], manifest: Json, rules: Rules) -> list[FieldError]:
    """A required field is most often missing because it is misspelt, so the likely typo is told with it."""
    typos = list(unknown_fields(manifest, rules.fields)) if rules.fields else []
    told = list(faults)
    for fault in faults:
        parent, _, name = fault.field.rpartition(".")
        told += (s for s in typos if s.field.rpartition(".")[0] == parent and s.message.endswith(f" {name}?"))
    return told
