"""What `pumice run` reads and writes. Its watches and the RBAC that it ships both come from these tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from pumice.api import kinds
from pumice.api.core import Opaque
from pumice.api.objects import Kind

EVENT: Kind[Any] = Kind("events.k8s.io", "v1", "Event", "events", status_subresource=False, body=Opaque)
LEASE: Kind[Any] = Kind("coordination.k8s.io", "v1", "Lease", "leases", status_subresource=False, body=Opaque)
NODE_METRICS: Kind[Any] = Kind(
    "custom.metrics.k8s.io", "v1beta1", "MetricValue", "nodes", namespaced=False, body=Opaque
)
LOAD_METRICS = ("node_cpu_usage_avg", "node_memory_usage_avg")
DEFINITION: Kind[Any] = Kind(
    "apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False, body=Opaque
)


class Detail(Enum):
    """How much of each object is kept in memory, from least to most."""

    NONE = auto()  # the kind is not watched
    NAME = auto()  # name, UID and owners; the server is asked for metadata alone
    OURS = auto()  # the whole object if a Volcano object owns it or it describes devices, else as NAME
    FIELDS = auto()  # the typed fields, without the document: `Object.json` is of no use
    WHOLE = auto()


@dataclass(frozen=True, slots=True)
class Access:
    """What pumice reads and writes of one kind."""

    kind: Kind[Any]
    detail: Detail
    writes: tuple[str, ...] = ()  # RBAC verbs, beyond those that watching takes
    subresources: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def verbs(self) -> tuple[str, ...]:
        return self.writes if self.detail is Detail.NONE else ("list", "watch", *self.writes)


# A binding whose outcome is in doubt is settled by reading the pod back, which takes "get".
SCHEDULER = (
    Access(kinds.NODE, Detail.FIELDS, ("patch",)),  # for device plugins' locks
    Access(kinds.CONFIG_MAP, Detail.OURS),
    Access(kinds.NAMESPACE, Detail.FIELDS),
    Access(kinds.PRIORITY_CLASS, Detail.FIELDS),
    Access(kinds.SERVICE, Detail.FIELDS),
    Access(kinds.REPLICATION_CONTROLLER, Detail.FIELDS),
    Access(kinds.REPLICA_SET, Detail.FIELDS),
    Access(kinds.STATEFUL_SET, Detail.FIELDS),
    Access(kinds.BATCH_JOB, Detail.FIELDS),
    Access(kinds.POD_GROUP, Detail.WHOLE, ("patch",)),
    Access(kinds.NATIVE_GROUP, Detail.WHOLE, (), {"status": ("patch",)}),
    Access(kinds.WORKLOAD, Detail.FIELDS),
    Access(kinds.COSCHEDULING_GROUP, Detail.FIELDS, (), {"status": ("patch",)}),
    Access(kinds.KAI_GROUP, Detail.FIELDS),
    Access(kinds.POD, Detail.FIELDS, ("get", "patch", "delete"), {"binding": ("create",), "status": ("patch",)}),
    Access(kinds.PERSISTENT_VOLUME_CLAIM, Detail.FIELDS, ("patch",)),
    Access(kinds.PERSISTENT_VOLUME, Detail.FIELDS, ("patch",)),
    Access(kinds.STORAGE_CLASS, Detail.FIELDS),
    Access(kinds.CSI_NODE, Detail.FIELDS),
    Access(kinds.CSI_DRIVER, Detail.FIELDS),
    Access(kinds.CSI_STORAGE_CAPACITY, Detail.FIELDS),
    Access(kinds.VOLUME_ATTACHMENT, Detail.FIELDS),
    Access(kinds.QUEUE, Detail.FIELDS, ("create", "patch"), {"status": ("patch",)}),  # `root` records past use
    Access(kinds.QUEUE_POLICY, Detail.FIELDS, (), {"status": ("patch",)}),  # what is spent of its budget
    Access(kinds.COMMAND, Detail.NONE, ("create",)),  # to end a Job at its time limit
    Access(kinds.RESERVATION, Detail.FIELDS, (), {"status": ("patch",)}),
    Access(kinds.NODE_FLAVOR, Detail.FIELDS),
    Access(kinds.CLUSTER_USAGE_RECORD, Detail.WHOLE, ("create", "patch", "delete")),
    Access(kinds.USAGE_RECORD, Detail.NAME, ("create", "patch", "delete")),
    Access(kinds.NUMA_TOPOLOGY, Detail.FIELDS),
    Access(kinds.HYPER_NODE, Detail.FIELDS),
    Access(kinds.DISRUPTION_BUDGET, Detail.FIELDS),
    Access(kinds.RESOURCE_QUOTA, Detail.FIELDS),
    Access(kinds.DEVICE_CLASS, Detail.FIELDS),
    Access(kinds.RESOURCE_SLICE, Detail.FIELDS),
    Access(kinds.DEVICE_TAINT_RULE, Detail.FIELDS),
    Access(
        kinds.RESOURCE_CLAIM,
        Detail.FIELDS,
        ("get", "create", "patch", "update"),  # it creates those that serve extended resources
        dict.fromkeys(("status", "binding"), ("patch",)),
    ),
    Access(kinds.PROVISIONING_REQUEST, Detail.FIELDS, ("create", "delete")),
    Access(kinds.POD_TEMPLATE, Detail.NAME, ("create", "delete")),  # the pods of those requests
    Access(EVENT, Detail.NONE, ("create", "patch")),
    Access(NODE_METRICS, Detail.NONE, (), dict.fromkeys(LOAD_METRICS, ("get",))),  # for prometheus_adaptor
)

BY_PRESET = (
    Access(kinds.CLUSTER_QUEUE, Detail.FIELDS),
    Access(kinds.COHORT, Detail.FIELDS),
    Access(kinds.LOCAL_QUEUE, Detail.FIELDS),
    Access(kinds.RESOURCE_FLAVOR, Detail.FIELDS),
    Access(kinds.WORKLOAD_PRIORITY_CLASS, Detail.FIELDS),
    Access(kinds.KUEUE_TOPOLOGY, Detail.FIELDS),
    Access(kinds.KUEUE_WORKLOAD, Detail.FIELDS),
    Access(kinds.KAI_QUEUE, Detail.FIELDS),
    Access(kinds.DEPLOYMENT, Detail.FIELDS),  # for its labels
)
"""Watched only under a policy that has them among its `kinds`."""

# An owner reference that blocks its owner's deletion takes "update" on the owner's finalizers.
_OWNER = {"status": ("patch",), "finalizers": ("update",)}
CONTROLLERS = (
    Access(kinds.JOB, Detail.WHOLE, ("create", "patch", "delete"), _OWNER),
    Access(kinds.CRON_JOB, Detail.WHOLE, (), _OWNER),
    Access(kinds.JOB_FLOW, Detail.WHOLE, (), _OWNER),
    Access(kinds.JOB_TEMPLATE, Detail.WHOLE, (), {"status": ("patch",)}),
    Access(kinds.HYPER_NODE, Detail.WHOLE, ("create", "patch", "delete"), {"status": ("patch",)}),
    Access(kinds.COMMAND, Detail.WHOLE, ("delete",)),
    Access(kinds.QUEUE, Detail.WHOLE, ("create", "patch"), {"status": ("patch",)}),
    Access(kinds.POD_GROUP, Detail.WHOLE, ("create", "patch", "delete")),
    Access(kinds.POD, Detail.FIELDS, ("create", "patch", "delete")),
    Access(kinds.SERVICE, Detail.FIELDS, ("create", "delete")),
    Access(kinds.CONFIG_MAP, Detail.OURS, ("create", "patch", "delete")),
    Access(kinds.SECRET, Detail.NAME, ("create", "delete")),
    Access(kinds.NETWORK_POLICY, Detail.NAME, ("create", "delete")),
    Access(kinds.PERSISTENT_VOLUME_CLAIM, Detail.NAME, ("create",)),
    Access(kinds.BATCH_JOB, Detail.FIELDS),
    *(Access(kind, Detail.FIELDS) for kind in kinds.OPERATOR_JOBS),  # to size their gangs
    Access(DEFINITION, Detail.NONE, ("get",)),  # to warn of one that prunes templates
)

FOR_KUEUE = tuple(Access(kind, Detail.NONE, ("patch",)) for kind in (kinds.BATCH_JOB, *kinds.OPERATOR_JOBS))
"""With these the controllers resume suspended jobs, which they do only under the preset `kueue`."""

OWN_NAMESPACE = (
    Access(LEASE, Detail.NONE, ("get", "create", "update")),  # for --leader-elect
    Access(kinds.CONFIG_MAP, Detail.WHOLE),  # for --config-map
)
"""Needed only in the namespace where pumice runs."""

ONLY_FOR_WRITING = (kinds.SECRET, kinds.CLUSTER_USAGE_RECORD, kinds.USAGE_RECORD)
"""No decision depends on these, and read-only rights may not reach to them."""


def watched(*, controllers: bool) -> dict[Kind[Any], Detail]:
    """The kinds that the engine is fed, each in the most detail that any of its users needs."""
    details: dict[Kind[Any], Detail] = {}
    for access in SCHEDULER + (CONTROLLERS if controllers else ()):
        if access.detail.value > details.get(access.kind, Detail.NONE).value:
            details[access.kind] = access.detail
    return details
