"""Kubernetes' own workloads: Deployments, ReplicaSets, StatefulSets and `batch/v1` Jobs."""

from __future__ import annotations

from typing import Literal

from pumice.api.core import Opaque
from pumice.api.objects import Resource
from pumice.api.pod_group import Count
from pumice.api.selectors import LabelSelector
from pumice.api.wire import Wire


class _TemplateMetadata(Wire, frozen=True):
    """A pod template's `metadata`."""

    labels: Opaque | None = None
    annotations: Opaque | None = None


class _TemplateSpec(Wire, frozen=True):
    """A pod template's `spec`, for its volumes, its scheduler and its node."""

    volumes: tuple[Opaque, ...] | None = None
    scheduler_name: str = ""
    node_name: str = ""


class _Template(Wire, frozen=True):
    """Only its shape is read here. The simulator takes the rest from the JSON."""

    metadata: _TemplateMetadata | None = None
    spec: _TemplateSpec | None = None


class _SetStatus(Wire, frozen=True):
    """The `status` of a ReplicaSet, a Deployment or a StatefulSet."""

    replicas: Count = 0
    ready_replicas: Count = 0


class _SetSpec(Wire, frozen=True):
    """What the specs of a ReplicaSet, a Deployment and a StatefulSet have in common."""

    template: _Template | None = None
    selector: LabelSelector | None = None
    replicas: Count = 1


class ReplicaSetBody(Wire, frozen=True):
    """A ReplicaSet or a DaemonSet."""

    spec: _SetSpec = _SetSpec()
    status: _SetStatus = _SetStatus()


class _RollingUpdate(Wire, frozen=True):
    """A Deployment's `strategy.rollingUpdate`."""

    max_surge: Count | str = "25%"
    max_unavailable: Count | str = "25%"


class _Strategy(Wire, frozen=True):
    """A Deployment's `strategy`."""

    type: Literal["", "RollingUpdate", "Recreate"] = ""
    rolling_update: _RollingUpdate = _RollingUpdate()


class _DeploymentSpec(_SetSpec, frozen=True):
    """A Deployment's `spec`."""

    paused: bool = False
    strategy: _Strategy = _Strategy()


class DeploymentBody(Wire, frozen=True):
    """A Deployment."""

    spec: _DeploymentSpec = _DeploymentSpec()
    status: _SetStatus = _SetStatus()


class _Ordinals(Wire, frozen=True):
    """A StatefulSet's `ordinals`."""

    start: Count = 0


class _Named(Wire, frozen=True):
    """A claim template's `metadata`."""

    name: str


class _ClaimTemplate(Wire, frozen=True):
    """One of a StatefulSet's `volumeClaimTemplates`."""

    metadata: _Named


class _StatefulSetSpec(_SetSpec, frozen=True):
    """A StatefulSet's `spec`."""

    service_name: str = ""
    pod_management_policy: Literal["", "OrderedReady", "Parallel"] = ""
    ordinals: _Ordinals = _Ordinals()
    volume_claim_templates: tuple[_ClaimTemplate, ...] = ()


class StatefulSetBody(Wire, frozen=True):
    """A StatefulSet."""

    spec: _StatefulSetSpec = _StatefulSetSpec()
    status: _SetStatus = _SetStatus()


class _OnPodCondition(Wire, frozen=True):
    """One of a rule's `onPodConditions`."""

    type: str = ""


class _FailureRule(Wire, frozen=True):
    """One rule of a `podFailurePolicy`."""

    action: str = ""
    on_pod_conditions: tuple[_OnPodCondition, ...] = ()


class _PodFailurePolicy(Wire, frozen=True):
    """A batch/v1 Job's `podFailurePolicy`."""

    rules: tuple[_FailureRule, ...] = ()


class _BatchJobSpec(Wire, frozen=True):
    """A batch/v1 Job's `spec`."""

    template: _Template | None = None
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["", "NonIndexed", "Indexed"] = ""
    backoff_limit: Count = 6
    pod_failure_policy: _PodFailurePolicy | None = None
    active_deadline_seconds: Count | None = None
    ttl_seconds_after_finished: Count | None = None
    suspend: bool = False


class _BatchJobCondition(Wire, frozen=True):
    """One of a batch/v1 Job's `status.conditions`."""

    type: str = ""
    status: str = ""
    last_transition_time: str = ""


class _BatchJobStatus(Wire, frozen=True):
    """A batch/v1 Job's `status`."""

    ready: Count = 0
    succeeded: Count = 0
    failed: Count = 0
    start_time: str = ""
    completed_indexes: str = ""
    conditions: tuple[_BatchJobCondition, ...] = ()


class BatchJobBody(Wire, frozen=True):
    """A batch/v1 Job."""

    spec: _BatchJobSpec = _BatchJobSpec()
    status: _BatchJobStatus = _BatchJobStatus()


Deployment = Resource[DeploymentBody]
ReplicaSet = Resource[ReplicaSetBody]
StatefulSet = Resource[StatefulSetBody]
BatchJob = Resource[BatchJobBody]
