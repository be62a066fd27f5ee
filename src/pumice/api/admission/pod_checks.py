"""What the API server would refuse in a pod's spec, as far as it bears on scheduling."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from pumice.api.admission.metadata import (
    DNS_LABEL,
    DNS_NAME,
    LABEL_KEY,
    check_annotations,
    check_labels,
    check_unique_names,
)
from pumice.api.admission.placement_checks import check_affinity, check_spread, check_tolerations
from pumice.api.admission.pod_schema import ContainerSpec, Spec, Template
from pumice.api.admission.resource_checks import check_pod_resources, check_quantities, check_requirements
from pumice.api.core import TemplateMetadata
from pumice.api.errors import FieldError
from pumice.api.wire import Json, mismatches, read_value


def check_pod_template(template: Json, field: str) -> Iterator[FieldError]:
    """The faults in the template at `field`. It may be of any shape, and need not have its defaults."""
    metadata = TemplateMetadata()
    try:
        metadata = read_value(template, Template, field).metadata
    except FieldError:
        yield from mismatches(template, Template, field)
    else:
        yield from check_labels(metadata.labels, f"{field}.metadata.labels")
        yield from check_annotations(metadata.annotations, f"{field}.metadata.annotations")
    if isinstance(template, dict):
        yield from check_pod_spec(template.get("spec") or {}, f"{field}.spec", metadata.labels)


def check_pod_spec(spec: Json, field: str = "spec", labels: Mapping[str, str] | None = None) -> Iterator[FieldError]:
    """The faults in the spec at `field`. It may be of any shape, and need not have its defaults."""
    try:
        given = read_value(spec, Spec, field)
    except FieldError as error:
        yield from list(mismatches(spec, Spec, field)) or [error]
        yield from _check_sound_parts(spec, field)
    else:
        yield from check_typed_spec(given, field, labels or {})


def check_typed_spec(spec: Spec, field: str, labels: Mapping[str, str]) -> Iterator[FieldError]:
    if not spec.containers:
        yield FieldError(f"{field}.containers", "is required: expected at least one container")
    faults = list(_check_containers(spec, field))
    yield from faults
    if (spec.resources.requests or spec.resources.limits) and not faults:
        yield from check_pod_resources(spec, field)
    if spec.overhead:
        yield from check_quantities(spec.overhead, f"{field}.overhead", of_pod=True)
    for name, value in (
        ("nodeName", spec.node_name),
        ("priorityClassName", spec.priority_class_name),
        ("runtimeClassName", spec.runtime_class_name),
    ):
        if value:
            yield from DNS_NAME.check(value, f"{field}.{name}")
    if spec.scheduling_gates:
        gates = ((f"{field}.schedulingGates[{i}].name", gate.name) for i, gate in enumerate(spec.scheduling_gates))
        yield from check_unique_names(gates, LABEL_KEY)
        if spec.node_name:
            yield FieldError(f"{field}.nodeName", "cannot be set while the pod has schedulingGates")
    if spec.volumes:
        volumes = ((f"{field}.volumes[{i}].name", volume.name) for i, volume in enumerate(spec.volumes))
        yield from check_unique_names(volumes, DNS_LABEL)
    if spec.resource_claims:
        yield from _check_claims(spec, f"{field}.resourceClaims")
    if spec.node_selector:
        yield from check_labels(spec.node_selector, f"{field}.nodeSelector")
    if spec.tolerations:
        yield from check_tolerations(spec.tolerations, f"{field}.tolerations")
    if spec.affinity:
        yield from check_affinity(spec.affinity, f"{field}.affinity", labels)
    if spec.topology_spread_constraints:
        yield from check_spread(spec.topology_spread_constraints, f"{field}.topologySpreadConstraints", labels)


def _check_sound_parts(spec: Any, field: str) -> Iterator[FieldError]:
    """Checks the fields that have the right types, so that one wrong type does not hide the other faults."""
    if not isinstance(spec, dict):
        return
    sound = {key: value for key, value in spec.items() if not any(mismatches({key: value}, Spec))}
    broken = tuple(f"{field}.{key}" for key in spec if key not in sound)
    for error in check_typed_spec(read_value(sound, Spec, field), field, {}):
        if error.field not in broken:
            yield error


def _check_containers(spec: Spec, field: str) -> Iterator[FieldError]:
    ordinary = [(f"{field}.containers[{i}]", each) for i, each in enumerate(spec.containers)]
    starting = [(f"{field}.initContainers[{i}]", each) for i, each in enumerate(spec.init_containers)]
    yield from check_unique_names([(f"{place}.name", each.name) for place, each in ordinary + starting], DNS_LABEL)
    for place, container in ordinary + starting:
        if not container.image:
            yield FieldError(f"{place}.image", "is required: expected the name of an image")
        yield from check_requirements(container.resources, f"{place}.resources")
    if any(container.ports for _, container in ordinary + starting):
        yield from _check_ports(ordinary, spec.host_network, must_match=True)
        for each in starting:  # init containers run one at a time, so they may share a port
            yield from _check_ports([each], spec.host_network, must_match=False)


def _check_claims(spec: Spec, field: str) -> Iterator[FieldError]:
    entries = [(f"{field}[{i}]", each) for i, each in enumerate(spec.resource_claims)]
    yield from check_unique_names([(f"{place}.name", each.name) for place, each in entries], DNS_LABEL)
    for place, each in entries:
        if bool(each.resource_claim_name) == bool(each.resource_claim_template_name):
            yield FieldError(place, "expected exactly one of resourceClaimName and resourceClaimTemplateName")


def _check_ports(
    containers: list[tuple[str, ContainerSpec]], host_network: bool, *, must_match: bool
) -> Iterator[FieldError]:
    taken = set()
    for place, container in containers:
        for index, port in enumerate(container.ports):
            field = f"{place}.ports[{index}].hostPort"
            number = port.host_port or (port.container_port if host_network else 0)
            if host_network and must_match and number != port.container_port:
                yield FieldError(
                    field, f"expected the containerPort {port.container_port} with hostNetwork, got {number}"
                )
            claim = (port.protocol or "TCP", port.host_ip, number)
            if number and claim in taken:
                yield FieldError(field, f"{claim[0]} port {number} is used twice in this pod")
            taken.add(claim)
