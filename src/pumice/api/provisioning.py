"""ProvisioningRequest, by which cluster-autoscaler is asked for room for many pods at once, and its PodTemplates."""

from __future__ import annotations

from pumice.api.core import Named
from pumice.api.wire import Int32, Wire

ATOMIC_CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
"""Uses the room that there is, and adds nodes for all the rest or for none."""

ACCEPTED, PROVISIONED, FAILED = "Accepted", "Provisioned", "Failed"  # types of conditions
FOUND, ADDED, NOT_FOUND = "CapacityIsFound", "CapacityIsProvisioned", "CapacityIsNotFound"  # reasons of PROVISIONED
BAD_TEMPLATE = "FailedToCreatePods"  # a reason of FAILED

MOST_POD_SETS = 32
LOWEST_PRIORITY = -10
"""cluster-autoscaler adds no node for a pod below this."""


class RequestedPods(Wire, frozen=True):
    """One of a ProvisioningRequest's `podSets`."""

    count: Int32 = 0
    pod_template_ref: Named = Named()


class RequestSpec(Wire, frozen=True):
    """A ProvisioningRequest's `spec`."""

    provisioning_class_name: str = ""
    pod_sets: tuple[RequestedPods, ...] = ()


class RequestCondition(Wire, frozen=True):
    """One of a ProvisioningRequest's `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""


class RequestStatus(Wire, frozen=True):
    """A ProvisioningRequest's `status`."""

    conditions: tuple[RequestCondition, ...] = ()


class RequestBody(Wire, frozen=True):
    """A ProvisioningRequest."""

    spec: RequestSpec = RequestSpec()
    status: RequestStatus = RequestStatus()
