"""Kubernetes' own PodGroup, which is turned into the common spelling as it is read."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from pumice.api.core import Opaque
from pumice.api.pod_group import NetworkTopology, PodGroupBody, PodGroupSpec, PodGroupStatus
from pumice.api.queue import QUEUE_ANNOTATION
from pumice.api.wire import Int32, Wire

SCHEDULED_CONDITION = "PodGroupScheduled"


class SameLabel(NetworkTopology, frozen=True):
    """A hard topology whose domains are the values of a node label, and not HyperNodes."""

    key: str = ""


class NativeSpec(PodGroupSpec, frozen=True):
    """The common spec, with what only this spelling can say."""

    priority: int | None = None
    is_indivisible: bool = False  # eviction takes all of it or none, whatever its minimum


class _Gang(Wire, frozen=True):
    min_count: Annotated[int, Meta(ge=1, le=2**31 - 1)]


class _Policy(Wire, frozen=True):
    basic: Opaque | None = None
    gang: _Gang | None = None


class _Topology(Wire, frozen=True):
    key: str


class _Constraints(Wire, frozen=True):
    topology: tuple[_Topology, ...] = ()


class _Spec(Wire, frozen=True):
    scheduling_policy: _Policy = _Policy()
    scheduling_constraints: _Constraints = _Constraints()
    disruption_mode: Literal["Pod", "PodGroup"] = "Pod"
    priority_class_name: str = ""
    priority: Int32 | None = None


class _Metadata(Wire, frozen=True):
    annotations: dict[str, str] = {}


class NativeGroupBody(Wire, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: PodGroupStatus = PodGroupStatus()

    def in_common_spelling(self) -> PodGroupBody:
        given = self.spec
        gang, topology = given.scheduling_policy.gang, given.scheduling_constraints.topology
        spec = NativeSpec(
            min_member=gang.min_count if gang else 1,
            queue=self.metadata.annotations.get(QUEUE_ANNOTATION, ""),
            priority_class_name=given.priority_class_name,
            priority=given.priority,
            is_indivisible=given.disruption_mode == "PodGroup",
            network_topology=SameLabel(key=topology[0].key) if topology else None,
        )
        return PodGroupBody(spec, self.status)
