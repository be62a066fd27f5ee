"""Kubernetes' own gangs, which are turned into the common spelling as they are read.

In 1.35 a pod names a group within a Workload. From 1.36 it names a PodGroup, whose spelling changed again in 1.37.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from pumice.api.core import Opaque
from pumice.api.pod_group import NetworkTopology, PodGroupBody, PodGroupSpec, PodGroupStatus
from pumice.api.queue import QUEUE_ANNOTATION
from pumice.api.wire import Int32, Wire

VERSION_OF_1_36 = "scheduling.k8s.io/v1alpha2"

_HOST_LABEL = "kubernetes.io/hostname"
_SEPARATOR = ":"  # no object's name holds it


class SameLabel(NetworkTopology, frozen=True):
    """A topology whose domains are the values of node labels, and not HyperNodes."""

    key: str = ""  # the widest level that the pods may span; none if it is soft
    levels: tuple[str, ...] = ()  # all that count, the widest first, if there are more than `key`

    @staticmethod
    def of(required: str, preferred: str) -> SameLabel | None:
        if required:
            return SameLabel(key=required, levels=(required, preferred) if preferred not in ("", required) else ())
        return SameLabel(mode="soft", levels=(preferred,)) if preferred else None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.levels or (self.key,)

    @staticmethod
    def around(own: SameLabel | None, inner: Iterable[NetworkTopology | None]) -> SameLabel | None:
        """A gang's topology, with the levels of its subgroups below its own, since one tree serves them all."""
        below = [key for each in inner if isinstance(each, SameLabel) for key in each.labels]
        if not below:
            return own
        levels = dict.fromkeys([*(own.labels if own else ()), *below])
        in_order = tuple(sorted(levels, key=lambda key: key == _HOST_LABEL))
        return SameLabel(mode=own.mode if own else "soft", key=own.key if own else "", levels=in_order)


class NativeSpec(PodGroupSpec, frozen=True):
    """The common spec, with what only this spelling can say."""

    priority: int | None = None
    is_indivisible: bool = False  # eviction takes all of it or none, whatever its minimum
    scheduled_condition: str = ""  # the type of the condition to write; none for a group within a Workload
    may_preempt: bool = True
    unsupported_field: str = ""  # one that pumice cannot obey, so that the group waits


class _Gang(Wire, frozen=True):
    """The `gang` scheduling policy."""

    min_count: Annotated[int, Meta(ge=1, le=2**31 - 1)]


class Policy(Wire, frozen=True):
    """A group's scheduling policy: `basic` or `gang`."""

    basic: Opaque | None = None
    gang: _Gang | None = None

    @property
    def minimum(self) -> int:
        return self.gang.min_count if self.gang else 1


class _Topology(Wire, frozen=True):
    """The node label in which a group's nodes must agree."""

    key: str


class _Constraints(Wire, frozen=True):
    """A PodGroup's `schedulingConstraints`."""

    topology: tuple[_Topology, ...] = ()


class DisruptionMode(Wire, frozen=True):
    """Whether a group's pods are disrupted singly or all together."""

    single: Opaque | None = None
    all: Opaque | None = None


class _Spec(Wire, frozen=True):
    """The `spec` of Kubernetes's own PodGroup."""

    scheduling_policy: Policy = Policy()
    scheduling_constraints: _Constraints = _Constraints()
    disruption_mode: Literal["Pod", "PodGroup"] | DisruptionMode | None = None
    parent_composite_pod_group_name: str = ""
    priority_class_name: str = ""
    priority: Int32 | None = None
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"
    resource_claims: tuple[Opaque, ...] = ()

    @property
    def unsupported_field(self) -> str:
        if self.parent_composite_pod_group_name:  # it could be left running without the other groups
            return "spec.parentCompositePodGroupName"
        return "spec.resourceClaims" if self.resource_claims else ""


class _Metadata(Wire, frozen=True):
    """A PodGroup's `metadata`, for its annotations."""

    annotations: dict[str, str] = {}


class NativeGroupBody(Wire, frozen=True):
    """Kubernetes's own PodGroup."""

    api_version: str = ""
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: PodGroupStatus = PodGroupStatus()

    def in_common_spelling(self) -> PodGroupBody:
        given = self.spec
        mode, topology = given.disruption_mode, given.scheduling_constraints.topology
        is_of_1_36 = self.api_version == VERSION_OF_1_36
        spec = NativeSpec(
            min_member=given.scheduling_policy.minimum,
            queue=self.metadata.annotations.get(QUEUE_ANNOTATION, ""),
            priority_class_name=given.priority_class_name,
            priority=given.priority,
            is_indivisible=mode.all is not None if isinstance(mode, DisruptionMode) else mode == "PodGroup",
            scheduled_condition="PodGroupScheduled" if is_of_1_36 else "PodGroupInitiallyScheduled",
            may_preempt=given.preemption_policy != "Never",
            unsupported_field=given.unsupported_field,
            network_topology=SameLabel(key=topology[0].key) if topology else None,
        )
        return PodGroupBody(spec, self.status)


class WorkloadReference(Wire, frozen=True):
    """A pod's `workloadRef`."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""

    @property
    def group_name(self) -> str:
        """A name for the gang, of which the API server has no object."""
        return _SEPARATOR.join((self.name, self.pod_group, self.pod_group_replica_key)).removesuffix(_SEPARATOR)

    @staticmethod
    def of(group_name: str) -> WorkloadReference | None:
        """None for the name of a PodGroup."""
        return WorkloadReference(*group_name.split(_SEPARATOR, 2)) if _SEPARATOR in group_name else None


class _WorkloadGroup(Wire, frozen=True):
    """One of a Workload's `podGroups`."""

    name: str
    policy: Policy = Policy()


class _WorkloadSpec(Wire, frozen=True):
    """A Workload's `spec`."""

    pod_groups: tuple[_WorkloadGroup, ...] = ()


class WorkloadBody(Wire, frozen=True):
    """A Workload."""

    spec: _WorkloadSpec = _WorkloadSpec()
