"""The API server's defaults and validation for claims, their templates, device classes, slices and taint rules."""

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
    ALLOCATION_MODES,
    Attribute,
    Capacity,
    ClaimBody,
    ClaimTemplateBody,
    Device,
    DeviceClassBody,
    DeviceSelector,
    Option,
    Request,
    SliceBody,
    SliceSpec,
    Taint,
    TaintRuleBody,
    Toleration,
    Wanted,
)
from pumice.api.errors import FieldError
from pumice.api.objects import Object
from pumice.api.quantity import read_millis
from pumice.api.requests import is_extended
from pumice.api.wire import Json, one_of, printable, read_value, show

ON_UNKNOWN = "so the pods that it bears on will wait"

_ADMINS = "resource.kubernetes.io/admin-access"
_EFFECTS = ("NoSchedule", "NoExecute", "None")
_LONGEST_EXPRESSION = 10 * 1024
_QUALIFIED = Format(re.compile(r"[-.a-z0-9]+/[A-Za-z_]\w{0,31}", re.ASCII), "a name such as example.com/numa")
_ATTRIBUTE = Format(re.compile(r"(?:[-.a-z0-9]+/)?[A-Za-z_]\w{0,31}", re.ASCII), "up to 32 letters, digits and '_'")

_SELECTORS = fields(cel=fields("expression"))
_OPAQUE = fields("driver parameters")
_TAINT = fields("key value effect timeAdded")
_OPTION = fields(
    "deviceClassName allocationMode count",
    selectors=_SELECTORS,
    tolerations=fields("key operator value effect tolerationSeconds"),
    capacity=fields("requests"),
)
_CLAIM_SPEC = fields(
    devices=fields(
        requests=fields(
            "name",
            exactly={**_OPTION, "adminAccess": None},
            firstAvailable={**_OPTION, "name": None},
        ),
        constraints=fields("requests matchAttribute distinctAttribute"),
        config=fields("requests", opaque=_OPAQUE),
    )
)
CLAIM_FIELDS = top_level("status", spec=_CLAIM_SPEC)
TEMPLATE_FIELDS = top_level(spec=fields(metadata=METADATA, spec=_CLAIM_SPEC))
CLASS_FIELDS = top_level(spec=fields("extendedResourceName", selectors=_SELECTORS, config=fields(opaque=_OPAQUE)))
SLICE_FIELDS = top_level(
    spec=fields(
        "driver nodeName nodeSelector allNodes perDeviceNodeSelection partitionTypeAttribute",
        sharedCounters=fields("name counters"),
        pool=fields("name generation resourceSliceCount"),
        devices=fields(
            "name attributes capacity allowMultipleAllocations nodeName nodeSelector allNodes"
            " bindsToNode bindingConditions bindingFailureConditions",
            consumesCounters=fields("counterSet counters"),
            taints=_TAINT,
        ),
    )
)
TAINT_RULE_FIELDS = top_level("status", spec=fields(deviceSelector=fields("driver pool device"), taint=_TAINT))


def default_claim(manifest: Json) -> None:
    for request in ((manifest.get("spec") or {}).get("devices") or {}).get("requests") or ():
        for option in filter(None, [request.get("exactly"), *(request.get("firstAvailable") or ())]):
            option["allocationMode"] = option.get("allocationMode") or "ExactCount"
            if option["allocationMode"] == "ExactCount":
                option["count"] = option.get("count") or 1
            for toleration in option.get("tolerations") or ():
                toleration["operator"] = toleration.get("operator") or "Equal"


def default_template(manifest: Json) -> None:
    default_claim(manifest.get("spec") or {})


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
    spec = read_value(manifest, DeviceClassBody).spec
    yield from _check_selectors(spec.selectors, "spec.selectors")
    if (name := spec.extended_resource_name) and not is_extended(name):
        yield FieldError("spec.extendedResourceName", f"expected a name such as nvidia.com/gpu, got {show(name)}")


def check_taint_rule(manifest: Json) -> Iterator[FieldError]:
    return _check_taint(read_value(manifest, TaintRuleBody).spec.taint, "spec.taint")


def check_slice(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, SliceBody).spec
    yield from DNS_NAME.check(spec.driver.lower(), "spec.driver")
    if not spec.pool.name:
        yield FieldError("spec.pool.name", "is required: expected a name, such as that of the node")
    if spec.pool.resource_slice_count < 1:
        yield FieldError("spec.pool.resourceSliceCount", f"expected 1 or more, got {spec.pool.resource_slice_count}")
    if _places(spec) + spec.per_device_node_selection != 1:
        yield FieldError("spec", "expected exactly one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection")
    yield from _check_node_selector(spec, "spec")
    yield from _check_names(spec.devices, "spec.devices", most=128)
    for index, device in enumerate(spec.devices):
        place = f"spec.devices[{index}]"
        yield from _check_device(device, place)
        if _places(device) != spec.per_device_node_selection:
            how_many = "exactly one" if spec.per_device_node_selection else "without perDeviceNodeSelection, none"
            yield FieldError(place, f"expected {how_many} of nodeName, nodeSelector and allNodes")


def _places(part: SliceSpec | Device) -> int:
    return bool(part.node_name) + (part.node_selector is not None) + part.all_nodes


def _check_node_selector(part: SliceSpec | Device, field: str) -> Iterator[FieldError]:
    if part.node_selector is not None:
        terms, place = part.node_selector.node_selector_terms, f"{field}.nodeSelector.nodeSelectorTerms"
        if len(terms) == 1:
            yield from check_node_term(terms[0], f"{place}[0]", any_values=False)
        else:
            yield FieldError(place, f"expected exactly one term, got {len(terms)}")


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
        place = f"{field}.constraints[{index}]"
        if not constraint.distinct_attribute:
            yield from _QUALIFIED.check(constraint.match_attribute, f"{place}.matchAttribute")
        elif constraint.match_attribute:
            yield FieldError(place, "expected exactly one of matchAttribute and distinctAttribute")
        else:
            yield from _QUALIFIED.check(constraint.distinct_attribute, f"{place}.distinctAttribute")
        yield from _check_references(constraint.requests, names, f"{place}.requests")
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
    yield from _check_choice(option.allocation_mode, ALLOCATION_MODES, f"{field}.allocationMode")
    yield from _check_selectors(option.selectors, f"{field}.selectors")
    try:
        read_millis(option.capacity.requests, f"{field}.capacity.requests")
    except FieldError as error:
        yield error
    for index, toleration in enumerate(option.tolerations):
        yield from _check_toleration(toleration, f"{field}.tolerations[{index}]")


def _check_toleration(toleration: Toleration, field: str) -> Iterator[FieldError]:
    yield from _check_choice(toleration.operator, ("Equal", "Exists"), f"{field}.operator")
    if toleration.effect:
        yield from _check_choice(toleration.effect, _EFFECTS, f"{field}.effect")
    if toleration.operator == "Exists" and toleration.value:
        yield FieldError(f"{field}.value", f"expected none with the operator Exists, got {show(toleration.value)}")


def _check_taint(taint: Taint, field: str) -> Iterator[FieldError]:
    if not taint.key:
        yield FieldError(f"{field}.key", "is required: expected a name such as example.com/unhealthy")
    yield from _check_choice(taint.effect, _EFFECTS, f"{field}.effect")


def _check_choice(value: str, choices: Sequence[str], field: str) -> Iterator[FieldError]:
    if value not in choices:
        yield FieldError(field, f"expected {one_of(choices)}, got {show(value)}")


def _check_selectors(selectors: Iterable[DeviceSelector], field: str) -> Iterator[FieldError]:
    for index, selector in enumerate(selectors):
        expression, place = selector.cel.expression, f"{field}[{index}].cel.expression"
        if not expression:
            yield FieldError(place, "is required: expected a CEL expression")
            continue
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
        yield from _check_request_policy(device, capacity, f"{place}.requestPolicy")
    for index, taint in enumerate(device.taints):
        yield from _check_taint(taint, f"{field}.taints[{index}]")
    yield from _check_node_selector(device, field)


def _check_request_policy(device: Device, capacity: Capacity, field: str) -> Iterator[FieldError]:
    if (policy := capacity.request_policy) is None:
        return
    if not device.allow_multiple_allocations:
        yield FieldError(field, "expected none unless the device has allowMultipleAllocations: true")
    if policy.valid_values and policy.valid_range:
        yield FieldError(field, "expected at most one of validValues and validRange")
    if (policy.valid_values or policy.valid_range) and policy.default is None:
        yield FieldError(f"{field}.default", "is required with validValues or validRange: expected a quantity")


def _check_attribute(attribute: Attribute, field: str) -> Iterator[FieldError]:
    if msgspec.structs.astuple(attribute).count(None) != 3:
        yield FieldError(field, "expected exactly one of int, bool, string and version")
    elif attribute.version is not None and not values.is_semver(attribute.version):
        yield FieldError(f"{field}.version", f"expected a version such as 1.2.3, got {show(attribute.version)}")


def _check_names(items: Sequence[Device | Request | Option], field: str, *, most: int) -> Iterator[FieldError]:
    if len(items) > most:
        yield FieldError(field, f"expected at most {most}, got {len(items)}")
    yield from check_unique_names(((f"{field}[{i}].name", item.name) for i, item in enumerate(items)), DNS_LABEL)
