"""The rules of each kind that need nothing but the manifest. A new kind adds one entry to `RULES`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pumice.api import kinds
from pumice.api.admission import (
    claims,
    flavors,
    job_makers,
    kai,
    known_fields,
    kueue,
    native_group,
    queue,
    queue_policy,
    reservation,
    storage,
    topology,
    workloads,
)
from pumice.api.admission.disruption import BUDGET_FIELDS, check_budget
from pumice.api.admission.job import JOB_FIELDS, check_job, check_job_update, default_job
from pumice.api.admission.limit_range import check_limit_range, default_limit_range
from pumice.api.admission.metadata import DNS_LABEL, DNS_NAME, LABEL_KEY, LABEL_VALUE, Format, check_labels
from pumice.api.admission.placement_checks import check_tolerations
from pumice.api.admission.pod_checks import check_pod_spec
from pumice.api.admission.pod_schema import Template
from pumice.api.admission.priority import check_priority_class
from pumice.api.admission.resource_checks import check_quantities
from pumice.api.admission.spelling import Fields
from pumice.api.core import PlainSelecting, RuntimeClassBody
from pumice.api.errors import FieldError
from pumice.api.node import WireNode
from pumice.api.numa import NumatopologyBody, unreadable_sets
from pumice.api.objects import Kind
from pumice.api.pod_group import PodGroupBody
from pumice.api.wire import Json, read_value, show


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """The defaults and checks of one kind. `default`, and then `check`, get a manifest whose types are right."""

    fields: Fields | None = None  # with which misspelt fields are found
    on_unknown: str = ""  # what comes of an unknown field in the spec, if it is not ignored
    default: Callable[[Json], None] | None = None
    check: Callable[[Json], Iterable[FieldError]] | None = None
    name: Format = DNS_NAME
    immutable: tuple[str, ...] = ()  # fields that an update may not change
    check_update: Callable[[Any, Any], Iterable[FieldError]] | None = None  # of the old object and the new


def _check_pod(manifest: Json) -> Iterator[FieldError]:
    try:
        labels = read_value(manifest, Template).metadata.labels
    except FieldError:  # told with the rest of the metadata
        labels = {}
    return check_pod_spec(manifest.get("spec") or {}, "spec", labels)


def _default_node(manifest: Json) -> None:
    status = manifest.get("status") or {}
    if status.get("capacity") and not status.get("allocatable"):
        status["allocatable"] = status["capacity"]


def _check_node(manifest: Json) -> Iterator[FieldError]:
    node = read_value(manifest, WireNode)
    seen = set()
    for index, taint in enumerate(node.spec.taints):
        place = f"spec.taints[{index}]"
        yield from LABEL_KEY.check(taint.key, f"{place}.key")
        yield from LABEL_VALUE.check(taint.value, f"{place}.value")
        if (taint.key, taint.effect) in seen:
            yield FieldError(place, f"repeats {show(taint.key)} with {taint.effect}: keep one")
        seen.add((taint.key, taint.effect))
    yield from check_quantities(node.status.capacity, "status.capacity")
    if node.status.allocatable != node.status.capacity:
        yield from check_quantities(node.status.allocatable, "status.allocatable")


def _default_namespace(manifest: Json) -> None:
    metadata = manifest.get("metadata") or {}
    metadata["labels"] = (metadata.get("labels") or {}) | {"kubernetes.io/metadata.name": metadata.get("name")}


def _default_priority_class(manifest: Json) -> None:
    manifest["value"] = manifest.get("value") or 0
    manifest["preemptionPolicy"] = manifest.get("preemptionPolicy") or "PreemptLowerPriority"


def _check_runtime_class(manifest: Json) -> Iterator[FieldError]:
    body = read_value(manifest, RuntimeClassBody)
    yield from DNS_LABEL.check(body.handler, "handler")
    yield from check_quantities(body.overhead.pod_fixed, "overhead.podFixed", of_pod=True)
    yield from check_labels(body.scheduling.node_selector, "scheduling.nodeSelector")
    yield from check_tolerations(body.scheduling.tolerations, "scheduling.tolerations")


def _check_plain_selector(manifest: Json) -> Iterator[FieldError]:
    return check_labels(read_value(manifest, PlainSelecting).spec.selector or {}, "spec.selector")


def _of_set(fields: Fields, check: Callable[[Json], Iterable[FieldError]] = workloads.check_set) -> Rules:
    return Rules(fields=fields, default=workloads.default_replicas, check=check, immutable=("spec.selector",))


def _check_group(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, PodGroupBody).spec
    yield from topology.check_group_topology(spec)
    # A custom resource's quantities need only be well spelt, so half a GPU is allowed here.
    for name, quantity in spec.min_resources.items():
        yield from (FieldError(f"spec.minResources[{name}]", e.message) for e in check_quantities({"": quantity}, ""))


NO_RULES = Rules()
RULES: Mapping[Kind[Any], Rules] = {
    # A pod's defaults depend on its spec alone, so `preparing` applies them once for all the pods that share one.
    kinds.POD: Rules(fields=known_fields.POD, check=_check_pod),
    kinds.NODE: Rules(fields=known_fields.NODE, default=_default_node, check=_check_node),
    kinds.NAMESPACE: Rules(fields=known_fields.NAMESPACE, default=_default_namespace, name=DNS_LABEL),
    kinds.SERVICE: Rules(check=_check_plain_selector, name=DNS_LABEL),
    kinds.REPLICATION_CONTROLLER: Rules(fields=known_fields.REPLICATION_CONTROLLER, check=_check_plain_selector),
    kinds.REPLICA_SET: _of_set(known_fields.REPLICA_SET),
    kinds.STATEFUL_SET: _of_set(known_fields.STATEFUL_SET),
    kinds.DEPLOYMENT: _of_set(known_fields.DEPLOYMENT, workloads.check_deployment),
    kinds.DAEMON_SET: Rules(fields=known_fields.DAEMON_SET, check=workloads.check_set, immutable=("spec.selector",)),
    **dict.fromkeys((*kinds.OPERATOR_JOBS, *kinds.TRAINING_RUNTIMES), Rules(fields=known_fields.OPERATOR_JOB)),
    kinds.BATCH_JOB: Rules(
        fields=known_fields.BATCH_JOB,
        default=workloads.default_batch_job,
        check=workloads.check_batch_job,
        immutable=("spec.completionMode",),
    ),
    kinds.RESOURCE_QUOTA: Rules(
        fields=known_fields.RESOURCE_QUOTA, check=workloads.check_quota, immutable=("spec.scopes",)
    ),
    kinds.PRIORITY_CLASS: Rules(
        fields=known_fields.PRIORITY_CLASS,
        default=_default_priority_class,
        check=check_priority_class,
        immutable=("value", "preemptionPolicy"),
    ),
    kinds.RUNTIME_CLASS: Rules(fields=known_fields.RUNTIME_CLASS, check=_check_runtime_class, immutable=("handler",)),
    kinds.LIMIT_RANGE: Rules(fields=known_fields.LIMIT_RANGE, default=default_limit_range, check=check_limit_range),
    kinds.DEVICE_CLASS: Rules(fields=claims.CLASS_FIELDS, on_unknown=claims.ON_UNKNOWN, check=claims.check_class),
    kinds.RESOURCE_SLICE: Rules(fields=claims.SLICE_FIELDS, on_unknown=claims.ON_UNKNOWN, check=claims.check_slice),
    kinds.DEVICE_TAINT_RULE: Rules(
        fields=claims.TAINT_RULE_FIELDS, on_unknown=claims.ON_UNKNOWN, check=claims.check_taint_rule
    ),
    kinds.RESOURCE_CLAIM: Rules(
        fields=claims.CLAIM_FIELDS,
        on_unknown=claims.ON_UNKNOWN,
        default=claims.default_claim,
        check=claims.check_claim,
        immutable=("spec",),
    ),
    kinds.CLAIM_TEMPLATE: Rules(
        fields=claims.TEMPLATE_FIELDS,
        on_unknown=claims.ON_UNKNOWN,
        default=claims.default_template,
        check=claims.check_template,
        immutable=("spec",),
    ),
    kinds.PERSISTENT_VOLUME_CLAIM: Rules(
        fields=storage.CLAIM_FIELDS, default=storage.default_claim, check=storage.check_claim
    ),
    kinds.PERSISTENT_VOLUME: Rules(
        fields=storage.VOLUME_FIELDS, default=storage.default_volume, check=storage.check_volume
    ),
    kinds.STORAGE_CLASS: Rules(
        fields=storage.CLASS_FIELDS,
        default=storage.default_storage_class,
        check=storage.check_storage_class,
        immutable=("provisioner", "volumeBindingMode"),
    ),
    kinds.JOB: Rules(fields=JOB_FIELDS, default=default_job, check=check_job, check_update=check_job_update),
    kinds.CRON_JOB: Rules(
        fields=job_makers.CRON_JOB_FIELDS, default=job_makers.default_cron_job, check=job_makers.check_cron_job
    ),
    kinds.JOB_TEMPLATE: Rules(fields=JOB_FIELDS, check=job_makers.check_job_template),
    kinds.JOB_FLOW: Rules(fields=job_makers.JOB_FLOW_FIELDS, check=job_makers.check_job_flow),
    kinds.COMMAND: Rules(fields=job_makers.COMMAND_FIELDS, check=job_makers.check_command),
    kinds.QUEUE: Rules(
        fields=queue.QUEUE_FIELDS,
        default=queue.default_queue,
        check=queue.check_queue,
        check_update=queue.check_queue_update,
    ),
    kinds.QUEUE_POLICY: Rules(fields=queue_policy.FIELDS, check=queue_policy.check),
    kinds.RESERVATION: Rules(fields=reservation.FIELDS, check=reservation.check),
    kinds.NODE_FLAVOR: Rules(fields=flavors.NODE_FLAVOR_FIELDS, check=flavors.check_node_flavor),
    kinds.HYPER_NODE: Rules(fields=topology.HYPER_NODE_FIELDS, check=topology.check_hyper_node),
    kinds.DISRUPTION_BUDGET: Rules(fields=BUDGET_FIELDS, check=check_budget),
    kinds.NUMA_TOPOLOGY: Rules(check=lambda manifest: unreadable_sets(read_value(manifest, NumatopologyBody).spec)),
    kinds.POD_GROUP: Rules(fields=known_fields.POD_GROUP, check=_check_group),
    kinds.NATIVE_GROUP: Rules(fields=native_group.FIELDS, check=native_group.check, immutable=native_group.IMMUTABLE),
    kinds.WORKLOAD: Rules(fields=native_group.WORKLOAD_FIELDS, check=native_group.check_workload),
    kinds.CLUSTER_QUEUE: Rules(fields=kueue.CLUSTER_QUEUE_FIELDS, check=kueue.check_cluster_queue),
    kinds.COHORT: Rules(fields=kueue.COHORT_FIELDS, check=kueue.check_cohort),
    kinds.LOCAL_QUEUE: Rules(fields=kueue.LOCAL_QUEUE_FIELDS, immutable=("spec.clusterQueue",)),
    kinds.RESOURCE_FLAVOR: Rules(fields=kueue.FLAVOR_FIELDS, check=kueue.check_flavor),
    kinds.KAI_QUEUE: Rules(fields=kai.QUEUE_FIELDS, check=kai.check_queue),
    kinds.KAI_GROUP: Rules(fields=kai.GROUP_FIELDS, check=kai.check_group),
    kinds.COSCHEDULING_GROUP: Rules(fields=known_fields.COSCHEDULING_GROUP, check=_check_group),
}
