"""From a pod's JSON to a `PodSpec` and a `PodStatus`."""

from __future__ import annotations

import re
from typing import Literal

import msgspec
from msgspec.structs import replace

from pumice.api.claims import PodClaim, WirePodClaim, pod_claims
from pumice.api.constraints import PodTerms, RequiredNodes, Spread, Toleration, Tolerations, WireAffinity, WireSpread
from pumice.api.core import Named
from pumice.api.memos import memoized
from pumice.api.native_group import WorkloadReference
from pumice.api.node_features import needed_features
from pumice.api.pod import HostPort, PodCondition, PodSpec, PodStatus
from pumice.api.pod_fields import first_unknown_field
from pumice.api.pod_volumes import WireVolume, pod_volumes, scheduling_volumes
from pumice.api.quantity import Quantity, read_millis
from pumice.api.requests import Container, Millis, Requests, WireContainer, WireResources, largest
from pumice.api.selectors import Selector
from pumice.api.times import parse_time
from pumice.api.wire import Int32, Wire, read

ANY_ADDRESS = "0.0.0.0"

_LONGEST_CAUSE = 512
_STOPPED_BY_NODE = ("Evicted", "Preempting", "Terminated", "NodeShutdown", "NodeLost", "UnexpectedAdmissionError")
_NODE_NAME = re.compile(rb'"nodeName":"([a-z0-9.-]+)"')
_TOKEN_NAME = re.compile(rb'kube-api-access-(?<="name":"kube-api-access-)[a-z0-9]{5}"')  # a rare first letter is quick


class _GroupName(Wire, frozen=True):
    """A pod's reference to its group."""

    pod_group_name: str = ""


class WirePodSpec(Wire, frozen=True):
    """A Pod's `spec`, as far as scheduling reads it."""

    node_name: str = ""
    priority: Int32 = 0
    scheduler_name: str = ""
    priority_class_name: str = ""
    runtime_class_name: str = ""
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"
    termination_grace_period_seconds: int | None = None
    active_deadline_seconds: int | None = None
    scheduling_gates: tuple[Named, ...] = ()
    init_containers: tuple[WireContainer, ...] = ()
    containers: tuple[WireContainer, ...] = ()
    resources: WireResources = WireResources()
    overhead: dict[str, Quantity] = {}
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: WireAffinity = WireAffinity()
    topology_spread_constraints: tuple[WireSpread, ...] = ()
    volumes: tuple[WireVolume, ...] = ()
    resource_claims: tuple[WirePodClaim, ...] = ()
    scheduling_group: _GroupName | None = None
    workload_ref: WorkloadReference | None = None


class _Terminated(Wire, frozen=True):
    """A container's `state.terminated`."""

    exit_code: int = 0


class _State(Wire, frozen=True):
    """A container's `state`."""

    terminated: _Terminated | None = None


class _ContainerStatus(Wire, frozen=True):
    """The status of one container."""

    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: _State = _State()
    resources: WireResources | None = None
    allocated_resources: dict[str, Quantity] = {}


class _Condition(Wire, frozen=True):
    """One of a Pod's `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class WirePodStatus(Wire, frozen=True):
    """A Pod's `status`."""

    phase: Literal["", "Pending", "Running", "Succeeded", "Failed", "Unknown"] = ""
    reason: str = ""
    message: str = ""
    start_time: str = ""
    nominated_node_name: str = ""
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[WirePodClaim, ...] = ()
    resources: WireResources | None = None
    allocated_resources: dict[str, Quantity] = {}
    extended_resource_claim_status: WirePodClaim | None = None


_Decoded = tuple[PodSpec, WirePodSpec, str, str, tuple[WireVolume, ...]]


def decode_pod_parts(
    spec_json: bytes, status_json: bytes, namespace: str, name: str
) -> tuple[PodSpec, str, str, int, PodStatus]:
    """The spec, the node's name, the native PodGroup's name, the priority and the status."""
    spec, given, node_name, group, ephemeral = _decode_as_template(spec_json, namespace)
    if ephemeral:  # their claims are named after the pod
        spec = replace(spec, volumes=pod_volumes(ephemeral, namespace, name))
    status, given_status = _decode_status(status_json)
    if status.phase == "Failed":
        status = _with_cause(status, given_status, spec, is_bound=bool(node_name))
    if b'"resources"' in status_json:
        spec = _resized(spec, given, given_status)
    if given.resource_claims:
        spec = replace(spec, claims=pod_claims(namespace, given.resource_claims, given_status.resource_claim_statuses))
    if (extended := given_status.extended_resource_claim_status) is not None:
        entry = PodClaim("", f"{namespace}/{extended.resource_claim_name}", "", is_extended=True)
        spec = replace(spec, claims=(*spec.claims, entry))
    return spec, node_name, group, given.priority, status


def _decode_as_template(data: bytes, namespace: str) -> _Decoded:
    """Blanks out what sets a pod apart from its siblings, its node and its token, so that the cache knows it."""
    if node := _NODE_NAME.search(data):
        blanked = data.replace(node[0], b'"nodeName":"?"', 1)
        if token := _TOKEN_NAME.search(blanked):
            blanked = blanked.replace(b'"name":"' + token[0], b'"name":"kube-api-access"')
        spec, given, node_name, group, ephemeral = _decode_spec(blanked, namespace)
        if node_name == "?" and not ephemeral:  # or else the text that was found meant something else
            return spec, given, node[1].decode(), group, ephemeral
    elif token := _TOKEN_NAME.search(data):
        decoded = _decode_spec(data.replace(b'"name":"' + token[0], b'"name":"kube-api-access"'), namespace)
        if not decoded[-1]:
            return decoded
    return _decode_spec(data, namespace)


@memoized(4096)
def _decode_spec(data: bytes, namespace: str) -> _Decoded:
    """The last part is the pod's volumes if one of them is ephemeral, and the spec is then without them."""
    given = read(data, WirePodSpec, "spec")
    # Pods of one template differ in their node, their group and undecoded fields. Without those, they share.
    shared = msgspec.json.encode(replace(given, node_name="", volumes=(), scheduling_group=None, workload_ref=None))
    group = given.scheduling_group.pod_group_name if given.scheduling_group else ""
    if given.workload_ref and not group:
        group = given.workload_ref.group_name
    volumes = given.volumes and scheduling_volumes(given.volumes)
    if not given.node_name and any(features := (first_unknown_field(data), needed_features(data))):
        ephemeral = volumes if any(volume.ephemeral for volume in volumes) else ()
        return *_spec_with_features(shared, namespace, () if ephemeral else volumes, *features), "", group, ephemeral
    if not volumes or any(volume.ephemeral for volume in volumes):
        return *_shared_spec(shared, namespace), given.node_name, group, volumes
    return *_spec_with_volumes(shared, namespace, volumes), given.node_name, group, ()


@memoized(4096)
def _spec_with_volumes(data: bytes, namespace: str, volumes: tuple[WireVolume, ...]) -> tuple[PodSpec, WirePodSpec]:
    spec, given = _shared_spec(data, namespace)
    return replace(spec, volumes=pod_volumes(volumes, namespace, "")), given


@memoized(256)
def _spec_with_features(
    data: bytes, namespace: str, volumes: tuple[WireVolume, ...], unknown_field: str, features: tuple[str, ...]
) -> tuple[PodSpec, WirePodSpec]:
    spec, given = _spec_with_volumes(data, namespace, volumes) if volumes else _shared_spec(data, namespace)
    return replace(spec, unknown_field=unknown_field, node_features=features), given


@memoized(4096)
def _shared_spec(data: bytes, namespace: str) -> tuple[PodSpec, WirePodSpec]:
    given = read(data, WirePodSpec, "spec")
    containers = (
        *(Container.of(each, f"spec.initContainers[{i}]", init=True) for i, each in enumerate(given.init_containers)),
        *(Container.of(each, f"spec.containers[{i}]", init=False) for i, each in enumerate(given.containers)),
    )
    listed = given.init_containers + given.containers
    nodes, spread = given.affinity.node_affinity, given.topology_spread_constraints
    restricted = given.node_selector or nodes.required is not None
    spec = PodSpec(
        scheduler_name=given.scheduler_name or "default-scheduler",
        priority_class=given.priority_class_name,
        runtime_class=given.runtime_class_name,
        may_preempt=given.preemption_policy != "Never",
        grace_seconds=given.termination_grace_period_seconds,
        deadline_seconds=given.active_deadline_seconds,
        gates=tuple(gate.name for gate in given.scheduling_gates),
        containers=containers,
        requests=_requests(containers, given),
        images=tuple(container.image for container in listed),
        host_ports=tuple(
            HostPort(port.protocol or "TCP", port.host_port, port.host_ip or ANY_ADDRESS)
            for wire, container in zip(listed, containers, strict=True)
            for port in wire.ports
            if container.lasting and port.host_port > 0
        ),
        tolerations=_shared_tolerations(given.tolerations),
        required_nodes=RequiredNodes(Selector.of(given.node_selector), nodes.required) if restricted else None,
        preferred_nodes=nodes.preferred,
        terms=PodTerms.of(given.affinity, namespace),
        hard_spread=tuple(Spread.of(each) for each in spread if each.when_unsatisfiable == "DoNotSchedule"),
        soft_spread=tuple(Spread.of(each) for each in spread if each.when_unsatisfiable == "ScheduleAnyway"),
        source=data,
    )
    return spec, given


_shared_tolerations = memoized(1024)(Tolerations)


def _requests(containers: tuple[Container, ...], given: WirePodSpec, pod_level: Millis | None = None) -> Requests:
    pod_level = pod_level or read_millis(given.resources.requests, "spec.resources.requests")
    return Requests.of(containers, pod_level, read_millis(given.overhead, "spec.overhead"))


def _resized(spec: PodSpec, given: WirePodSpec, status: WirePodStatus) -> PodSpec:
    """While a pod is resized in place, it takes the larger of what it asks and what it has been given."""
    reported = {
        each.name: largest(
            read_millis(each.resources.requests, f"status.{name}[{index}].resources.requests"),
            read_millis(each.allocated_resources, f"status.{name}[{index}].allocatedResources"),
        )
        for name, statuses in (
            ("containerStatuses", status.container_statuses),
            ("initContainerStatuses", status.init_container_statuses),
        )
        for index, each in enumerate(statuses)
        if each.resources is not None
    }
    has_pod_level = bool(given.resources.requests) and status.resources is not None
    if not reported and not has_pod_level:
        return spec
    resize = next((each.reason for each in status.conditions if each.type == "PodResizePending"), "")
    containers = tuple(
        replace(each, requests=largest(reported[each.name], {} if resize == "Infeasible" else each.requests))
        if each.lasting and each.name in reported
        else each
        for each in spec.containers
    )
    pod_level = _resized_pod_level(given, status, is_infeasible=resize == "Infeasible") if has_pod_level else None
    if containers == spec.containers and pod_level is None:
        return spec
    return replace(spec, requests=_requests(containers, given, pod_level))


def _resized_pod_level(given: WirePodSpec, status: WirePodStatus, *, is_infeasible: bool) -> Millis | None:
    """None if the pod has just what it asks. The status also adds up containers' resources, which are left to them."""
    assert status.resources is not None
    asked = read_millis(given.resources.requests, "spec.resources.requests")
    held = largest(
        read_millis(status.resources.requests, "status.resources.requests"),
        read_millis(status.allocated_resources, "status.allocatedResources"),
        {} if is_infeasible else asked,
    )
    taken = {name: held.get(name, size) for name, size in asked.items()}
    return None if taken == asked else taken


def _with_cause(status: PodStatus, given: WirePodStatus, spec: PodSpec, *, is_bound: bool) -> PodStatus:
    """Adds why a pod is Failed. A kubelet gives a pod a `reason` only when it ends the pod itself."""
    reported = (*given.init_container_statuses, *given.container_statuses)
    codes = {each.name: each.state.terminated.exit_code for each in reported if each.state.terminated}
    # A sidecar is killed when its pod ends, so its code says nothing.
    in_order = (codes.get(each.name) for each in spec.containers if not (each.init and each.lasting))
    is_past_limit = given.reason == "DeadlineExceeded" or (given.reason == "Evicted" and " limit" in given.message)
    by_kubelet = is_bound and bool(given.reason) and not is_past_limit
    refused = by_kubelet and not (codes or status.restarts or status.disruption)
    # A kubelet that restarts admits its pods again, and may refuse one that was running.
    is_stopped = given.reason in _STOPPED_BY_NODE or given.message.startswith("Pod was rejected")
    evicted = bool(status.disruption) or (by_kubelet and is_stopped and not refused)
    cause = ": ".join(filter(None, (given.reason or status.disruption, given.message))) if refused or evicted else ""
    return replace(
        status,
        exit_code=next(filter(None, in_order), None),
        refused=refused,
        evicted=evicted,
        cause=cause[:_LONGEST_CAUSE],
    )


@memoized(256)
def _decode_status(data: bytes) -> tuple[PodStatus, WirePodStatus]:
    given = read(data, WirePodStatus, "status")
    started = parse_time(given.start_time, "status.startTime") if given.start_time else None
    containers = given.container_statuses
    # Plain loops, since no two running pods have the same status and so each of them comes this way.
    scheduled, disruption, ready, restarts = None, "", given.phase == "Running", 0
    for condition in reversed(given.conditions):
        if condition.type == "PodScheduled":
            scheduled = PodCondition(condition.status, condition.reason, condition.message)
        elif condition.type == "DisruptionTarget" and condition.status == "True":
            disruption = condition.reason
    for each in containers:
        ready, restarts = ready and each.ready, restarts + each.restart_count
    for each in given.init_container_statuses:
        restarts += each.restart_count
    status = PodStatus(
        phase=given.phase or "Pending",
        ended=given.phase in ("Succeeded", "Failed"),
        started=started,
        nominated_node=given.nominated_node_name,
        scheduled=scheduled,
        ready=ready,
        restarts=restarts,
        disruption=disruption,
    )
    return status, given
