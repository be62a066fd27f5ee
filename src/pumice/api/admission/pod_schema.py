"""A pod's spec as validation sees it, which is more than scheduling needs."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, field

from pumice.api.claims import WirePodClaim
from pumice.api.constraints import PREFERRED, REQUIRED, NodeAffinity, Toleration, WireSpread, WireTerm
from pumice.api.core import Named, TemplateMetadata
from pumice.api.quantity import Quantity
from pumice.api.requests import WireResources
from pumice.api.wire import Int32, Wire

Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]


class Port(Wire, frozen=True):
    """A container's port."""

    container_port: Annotated[int, Meta(ge=1, le=65535)]
    host_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: Literal["", "TCP", "UDP", "SCTP"] = ""


class ContainerSpec(Wire, frozen=True):
    """A container, as validation reads it."""

    name: str = ""
    image: str = ""
    resources: WireResources = WireResources()
    ports: tuple[Port, ...] = ()
    restart_policy: Literal["Always", "OnFailure", "Never"] | None = None


class TimedToleration(Toleration, frozen=True):
    """A toleration with its `tolerationSeconds`."""

    toleration_seconds: int | None = None


class PodTerm(WireTerm, frozen=True):
    """A pod affinity term, as validation reads it."""

    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedTerm(Wire, frozen=True):
    """A preferred pod affinity term."""

    weight: int
    pod_affinity_term: PodTerm


class Terms(Wire, frozen=True):
    """The required and preferred terms of pod affinity or anti-affinity."""

    required: tuple[PodTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[WeightedTerm, ...] = field(default=(), name=PREFERRED)


class Affinity(Wire, frozen=True):
    """A pod's `affinity`, as validation reads it."""

    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: Terms = Terms()
    pod_anti_affinity: Terms = Terms()


class SpreadConstraint(WireSpread, frozen=True):
    """A topology spread constraint, as validation reads it."""

    max_skew: Positive
    min_domains: Positive | None = None  # type: ignore[assignment]  # validation must tell absent from 1


class Spec(Wire, frozen=True):
    """A pod's `spec`, as validation reads it."""

    containers: tuple[ContainerSpec, ...] = ()
    init_containers: tuple[ContainerSpec, ...] = ()
    resources: WireResources = WireResources()
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    scheduler_name: str = ""
    priority: Int32 = 0
    priority_class_name: str = ""
    runtime_class_name: str = ""
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"
    restart_policy: Literal["", "Always", "OnFailure", "Never"] = ""
    termination_grace_period_seconds: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    active_deadline_seconds: Positive | None = None
    host_network: bool = False
    scheduling_gates: tuple[Named, ...] = ()
    volumes: tuple[Named, ...] = ()
    tolerations: tuple[TimedToleration, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    resource_claims: tuple[WirePodClaim, ...] = ()


class Template(Wire, frozen=True):
    """A pod template, for its `metadata`."""

    metadata: TemplateMetadata = TemplateMetadata()
