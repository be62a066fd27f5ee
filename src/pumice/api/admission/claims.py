"""The API server's defaults and validation for claims, their templates, device classes and slices."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from pumice.api.admission.known_fields import METADATA, top_level
from pumice.api.admission.metadata import DNS_LABEL, DNS_NAME, Format, check_unique_names
from pumice.api.admission.placement_checks import check_node_term
from pumice.api.admission.spelling import fields
from pumice.api.cel import SelectorError, compile_selector, values
from pumice.api.claims import (
    Attribute,
    ClaimBody,
    ClaimTemplateBody,
    Device,
    DeviceClassBody,
    DeviceSelector,
    Option,
    Request,
    SliceBody,
    Wanted,
)
from pumice.api.errors import FieldError
from pumice.api.objects import Object
from pumice.api.wire import Json, printable, read_value, show

_ADMINS = "resource.kubernetes.io/admin-access"
_LONGEST_EXPRESSION = 10 * 1024
_QUALIFIED = Format(re.compile(r"[-.a-z0-9]+/[A-Za-z_]\w{0,31}", re.ASCII), "a name such as example.com/numa")
_ATTRIBUTE = Format(re.compile(r"(?:[-.a-z0-9]+/)?[A-Za-z_]\w{0,31}", re.ASCII), "up to 32 letters, digits and '_'")

# The fields of features that Kubernetes 1.34 leaves off are not listed, since its API server drops them too.
_SELECTORS = fields(cel=fields("expression"))
_OPAQUE = fields("driver parameters")
_CLAIM_SPEC = fields(
    devices=fields(
        requests=fields(
            "name",
            exactly=fields("deviceClassName allocationMode count adminAccess", selectors=_SELECTORS),
            firstAvailable=fields("name deviceClassName allocationMode count", selectors=_SELECTORS),
        ),
        constraints=fields("requests matchAttribute"),
        config=fields("requests", opaque=_OPAQUE),
    )
)
CLAIM_FIELDS = top_level("status", spec=_CLAIM_SPEC)
TEMPLATE_FIELDS = top_level(spec=fields(metadata=METADATA, spec=_CLAIM_SPEC))
CLASS_FIELDS = top_level(spec=fields(selectors=_SELECTORS, config=fields(opaque=_OPAQUE)))
SLICE_FIELDS = top_level(
    spec=fields(
        "driver nodeName nodeSelector allNodes",
        pool=fields("name generation resourceSliceCount"),
        devices=fields("name attributes capacity"),
    )
)


def default_claim(manifest: Json) -> None:
    for request in ((manifest.get("spec") or {}).get("devices") or {}).get("requests") or ():
        for option in filter(None, [request.get("exactly"), *(request.get("firstAvailable") or ())]):
            option["allocationMode"] = option.get("allocationMode") or "ExactCount"
            if option["allocationMode"] == "ExactCount":
                option["count"] = option.get("count") or 1


def default_template(manifest: Json) -> None:
    default_claim(manifest.get("spec") or {})


def default_slice(manifest: Json) -> None:
    for device in (manifest.get("spec") or {}).get("devices") or ():
        for field in ("taints", "consumesCounters", "bindingConditions"):
            device.pop(field, None)


def check_claim(manifest: Json) -> Iterator[FieldError]:
    return _check_wanted(read_value(manifest, ClaimBody).spec.devices, "spec.devices")


def check_template(manifest: Json) -> Iterator[FieldError]:
    return _check_wanted(read_value(manifest, ClaimTemplateBody).spec.spec.devices, "spec.spec.devices")


def check_admin_access(obj: Any, namespace: Object | None) -> Iterator[FieldError]:
    """Of a claim or a template."""
    spec, field = (obj.body.spec, "spec") if isinstance(obj.body, ClaimBody) else (obj.body.spec.spec, "spec.spec")
    for index, request in enumerate(spec.devices.requests):
        if (
            request.exactly
            and request.exactly.admin_access
            and not (namespace and namespace.labels.get(_ADMINS) == "true")
        ):
            message = f'needs the label {_ADMINS}: "true" on the Namespace {obj.namespace}'
            yield FieldError(f"{field}.devices.requests[{index}].exactly.adminAccess", message)


def check_class(manifest: Json) -> Iterator[FieldError]:
    return _check_selectors(read_value(manifest, DeviceClassBody).spec.selectors, "spec.selectors")


def check_slice(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, SliceBody).spec
    yield from DNS_NAME.check(spec.driver.lower(), "spec.driver")
    if not spec.pool.name:
        yield FieldError("spec.pool.name", "is required: expected a name, such as that of the node")
    if spec.pool.resource_slice_count < 1:
        yield FieldError("spec.pool.resourceSliceCount", f"expected 1 or more, got {spec.pool.resource_slice_count}")
    if bool(spec.node_name) + (spec.node_selector is not None) + spec.all_nodes != 1:
        yield FieldError("spec", "expected exactly one of nodeName, nodeSelector and allNodes")
    if spec.node_selector is not None:
        terms, place = spec.node_selector.node_selector_terms, "spec.nodeSelector.nodeSelectorTerms"
        if len(terms) == 1:
            yield from check_node_term(terms[0], f"{place}[0]", any_values=False)
        else:
            yield FieldError(place, f"expected exactly one term, got {len(terms)}")
    yield from _check_names(spec.devices, "spec.devices", most=128)
    for index, device in enumerate(spec.devices):
        yield from _check_device(device, f"spec.devices[{index}]")


def _check_wanted(wanted: Wanted, field: str) -> Iterator[FieldError]:
    yield from _check_names(wanted.requests, f"{field}.requests", most=32)
    for index, request in enumerate(wanted.requests):
        place = f"{field}.requests[{index}]"
        if (request.exactly is None) == (not request.first_available):
            yield FieldError(place, "expected exactly one of exactly and firstAvailable")
        if request.exactly is not None:
            yield from _check_option(request.exactly, f"{place}.exactly")
        yield from _check_names(request.first_available, f"{place}.firstAvailable", most=8)
        for rank, option in enumerate(request.first_available):
            yield from _check_option(option, f"{place}.firstAvailable[{rank}]")
    names = {name for request in wanted.requests for name in (request.name, *request.options())}
    for index, constraint in enumerate(wanted.constraints):
        yield from _QUALIFIED.check(constraint.match_attribute, f"{field}.constraints[{index}].matchAttribute")
        yield from _check_references(constraint.requests, names, f"{field}.constraints[{index}].requests")
    for index, config in enumerate(wanted.config):
        yield from _check_references(config.requests, names, f"{field}.config[{index}].requests")


def _check_references(references: Iterable[str], names: set[str], field: str) -> Iterator[FieldError]:
    for index, name in enumerate(references):
        if name not in names:
            yield FieldError(f"{field}[{index}]", f"expected the name of one of the claim's requests, got {show(name)}")


def _check_option(option: Option, field: str) -> Iterator[FieldError]:
    yield from DNS_NAME.check(option.device_class_name, f"{field}.deviceClassName")
    if option.allocation_mode == "All" and option.count:
        yield FieldError(f"{field}.count", f"expected none with the allocationMode All, got {option.count}")
    yield from _check_selectors(option.selectors, f"{field}.selectors")


def _check_selectors(selectors: Iterable[DeviceSelector], field: str) -> Iterator[FieldError]:
    for index, selector in enumerate(selectors):
        expression, place = selector.cel.expression, f"{field}[{index}].cel.expression"
        if len(expression) > _LONGEST_EXPRESSION:
            yield FieldError(place, f"expected at most {_LONGEST_EXPRESSION:,} characters, got {len(expression):,}")
            continue
        try:
            compile_selector(expression)
        except SelectorError as error:
            if error.is_malformed:  # any other may be sound in Kubernetes, so it stops only the pods that need it
                yield FieldError(place, str(error))


def _check_device(device: Device, field: str) -> Iterator[FieldError]:
    for key, attribute in device.attributes.items():
        place = f"{field}.attributes[{printable(key)}]"
        yield from _ATTRIBUTE.check(key, place)
        yield from _check_attribute(attribute, place)
    for key, capacity in device.capacity.items():
        place = f"{field}.capacity[{printable(key)}]"
        yield from _ATTRIBUTE.check(key, place)
        try:
            values.quantity(capacity.value)
        except ValueError as error:
            yield FieldError(f"{place}.value", str(error))


def _check_attribute(attribute: Attribute, field: str) -> Iterator[FieldError]:
    if msgspec.structs.astuple(attribute).count(None) != 3:
        yield FieldError(field, "expected exactly one of int, bool, string and version")
    elif attribute.version is not None and not values.is_semver(attribute.version):
        yield FieldError(f"{field}.version", f"expected a version such as 1.2.3, got {show(attribute.version)}")


def _check_names(items: Sequence[Device | Request | Option], field: str, *, most: int) -> Iterator[FieldError]:
    if len(items) > most:
        yield FieldError(field, f"expected at most {most}, got {len(items)}")
    yield from check_unique_names(((f"{field}[{i}].name", item.name) for i, item in enumerate(items)), DNS_LABEL)
