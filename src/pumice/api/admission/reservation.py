"""The rules of Reservations."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.admission.known_fields import NETWORK_TOPOLOGY, SELECTOR, top_level
from pumice.api.admission.placement_checks import check_selector
from pumice.api.admission.resource_checks import check_quantities
from pumice.api.admission.spelling import fields, resource_warning
from pumice.api.admission.topology import check_network_topology
from pumice.api.errors import FieldError
from pumice.api.reservation import ReservationBody, ReservationSpec
from pumice.api.wire import Json, read_value

FIELDS = top_level(
    "status",
    spec=fields(
        "start duration nodes queues",
        nodeSelector=SELECTOR,
        minAllocatable=resource_warning,
        networkTopology=NETWORK_TOPOLOGY,
    ),
)


def check(manifest: Json) -> Iterator[FieldError]:
    return check_spec(read_value(manifest, ReservationBody).spec)


def check_spec(spec: ReservationSpec) -> Iterator[FieldError]:
    try:
        spec.span()
    except FieldError as error:
        yield error
    yield from check_selector(spec.node_selector, "spec.nodeSelector")
    yield from check_quantities(spec.min_allocatable, "spec.minAllocatable")
    yield from check_network_topology(spec.network_topology, "spec.networkTopology")
    if spec.network_topology is not None and spec.nodes is None:
        yield FieldError("spec.networkTopology", "needs spec.nodes: without it, all the nodes that match are taken")
    for index, name in enumerate(spec.queues):
        if not name:
            yield FieldError(f"spec.queues[{index}]", "is required: expected the name of a queue")
