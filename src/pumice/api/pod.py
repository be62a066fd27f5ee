"""Pods, reduced to what scheduling and the controllers read."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from pumice.api.claims import PodClaim
from pumice.api.constraints import PodTerms, PreferredNodes, RequiredNodes, Spread, Tolerations
from pumice.api.objects import Object
from pumice.api.pod_volumes import PodVolumes
from pumice.api.requests import Container, Requests
from pumice.api.wire import Json


class HostPort(NamedTuple):
    """A port that a pod takes on its node."""

    protocol: str
    port: int
    address: str


class PodSpec(Struct, frozen=True, gc=False, kw_only=True):
    """The spec, less what differs between pods of one template, which therefore share one of these."""

    scheduler_name: str
    priority_class: str
    runtime_class: str
    may_preempt: bool
    grace_seconds: int | None
    deadline_seconds: int | None
    gates: tuple[str, ...]
    containers: tuple[Container, ...]  # init containers first
    requests: Requests
    images: tuple[str, ...]
    host_ports: tuple[HostPort, ...]
    tolerations: Tolerations
    required_nodes: RequiredNodes | None
    preferred_nodes: tuple[PreferredNodes, ...]
    terms: PodTerms | None
    hard_spread: tuple[Spread, ...]
    soft_spread: tuple[Spread, ...]
    source: bytes  # the JSON of those fields: a live pod keeps no document from which to describe it to an autoscaler
    volumes: PodVolumes | None = None  # those that bear on its node, if there are any
    claims: tuple[PodClaim, ...] = ()  # they belong to the pod, so one that has any shares its spec with no other
    # These two are worked out only for a pod that has no node.
    node_features: tuple[str, ...] = ()  # those that its node must declare
    unknown_field: str = ""  # the path of one that pumice does not know, or whose value it cannot read


class PodCondition(Struct, frozen=True, gc=False):
    """One condition in a pod's status."""

    status: str
    reason: str = ""
    message: str = ""


class PodStatus(Struct, frozen=True, gc=False, kw_only=True):
    """What scheduling and the controllers read of a pod's status."""

    phase: str = "Pending"
    ended: bool = False  # the phase is Succeeded or Failed
    started: float | None = None
    nominated_node: str = ""
    scheduled: PodCondition | None = None
    ready: bool = False  # every container is
    restarts: int = 0  # summed over the containers
    exit_code: int | None = None  # of a failed pod: that of the first container in the spec that failed
    disruption: str = ""  # the reason of the condition DisruptionTarget, while that is true
    refused: bool = False  # it is Failed because its kubelet did not admit it, so it never ran
    evicted: bool = False  # it is Failed because it was stopped from outside
    cause: str = ""  # of a pod that was refused or evicted, in its kubelet's words


class Pod(Object, frozen=True, kw_only=True):
    """A pod, with the fields that differ between pods of one template kept outside its `spec`."""

    spec: PodSpec
    node_name: str
    priority: int
    status: PodStatus
    native_group: str = ""  # from the spec, but kept here so that the pods of many groups share a `PodSpec`

    @property
    def is_daemon(self) -> bool:
        return bool(self.owners) and any(owner.kind == "DaemonSet" for owner in self.owners)

    def json(self) -> Json:
        document = super().json()
        if self.node_name:
            document["spec"]["nodeName"] = self.node_name
        return document


def same_template(first: Pod, second: Pod) -> bool:
    """A quick test that two pods differ only in name, node and status. It may miss pods that do."""
    return (
        first.spec is second.spec
        and first.annotations is second.annotations
        and first.labels is second.labels
        and first.owners is second.owners
        and first.namespace == second.namespace
        and first.priority == second.priority
        and first.native_group == second.native_group
    )
