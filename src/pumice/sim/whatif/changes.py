"""What a remedy is made of. Each is printed by `explain -o json` just as it stands here."""

from __future__ import annotations

from msgspec import Struct

from pumice.api.constraints import Toleration


class _Change(Struct, frozen=True, tag_field="type", rename="camel", omit_defaults=True):
    """A change to the cluster or to the job."""


class RaiseLimit(_Change, frozen=True, tag="raiseLimit"):
    """A higher limit for a queue or a ResourceQuota."""

    kind: str  # "Queue", "QueuePolicy", "ResourceQuota", or "queues.yaml" for what a YuniKorn configuration limits
    name: str  # of a ResourceQuota, NAMESPACE/NAME
    resource: str
    before: str
    after: str
    holder: str = ""  # such as "user sue", if the limit is on one part of the queue
    flavor: str = ""  # if the limit is a QueuePolicy's


class OpenQueue(_Change, frozen=True, tag="openQueue"):
    """A closed queue that is opened."""

    name: str


class Finish(_Change, frozen=True, tag="finish"):
    """Running pods that end."""

    pods: tuple[str, ...]


class AddNodes(_Change, frozen=True, tag="addNodes"):
    """More nodes like one that is there."""

    like: str
    count: int


class Uncordon(_Change, frozen=True, tag="uncordon"):
    """Cordoned nodes that take pods again."""

    nodes: tuple[str, ...]


class Tolerate(_Change, frozen=True, tag="tolerate"):
    """A toleration that is added to the job's pods."""

    toleration: Toleration


class DropNodeSelector(_Change, frozen=True, tag="dropNodeSelector"):
    """A key that is taken out of the pods' node selector."""

    key: str


class LiftGates(_Change, frozen=True, tag="liftGates"):
    """Scheduling gates that are removed."""

    gates: tuple[str, ...]


class Operation(Struct, frozen=True):
    """One step of a JSON Patch (RFC 6902)."""

    op: str
    path: str
    value: int | str


class Shrink(_Change, frozen=True, tag="shrink"):
    """A smaller minimum for the gang."""

    before: int
    after: int
    patch: tuple[Operation, ...]  # to the Job or the PodGroup


class AskLess(_Change, frozen=True, tag="askLess"):
    """A smaller request for each pod."""

    resource: str
    before: str
    after: str


class LowerGuarantee(_Change, frozen=True, tag="lowerGuarantee"):
    """A smaller guarantee for another Queue."""

    name: str
    resource: str
    before: str
    after: str


class Configure(_Change, frozen=True, tag="configure"):
    """A setting of the scheduler's configuration. To `actions` and `plugins` the value is added."""

    setting: str  # or such as "gang.enablePreemptable", "preemption.enabled" or "DefaultPreemption"
    value: bool | str


class SetField(_Change, frozen=True, tag="setField"):
    """A field of a queue or a group that allows an eviction."""

    kind: str  # with its API group, as kubectl takes it; or "queues.yaml" for a property of one of YuniKorn's queues
    name: str
    field: str
    value: bool | str


class Mark(_Change, frozen=True, tag="mark"):
    """A label that takes away the protection of running work. An annotation with that key changes too."""

    kind: str
    names: tuple[str, ...]
    key: str
    value: str


class AllowDisruptions(_Change, frozen=True, tag="allowDisruptions"):
    """A PodDisruptionBudget that lets more of its pods be evicted."""

    name: str
    before: int
    after: int


class AllowPreemption(_Change, frozen=True, tag="allowPreemption"):
    """The `preemptionPolicy` PreemptLowerPriority for the job, in place of Never."""

    priority_class: str = ""  # if that is where the policy comes from


Change = (
    RaiseLimit
    | OpenQueue
    | Finish
    | AddNodes
    | Uncordon
    | Tolerate
    | DropNodeSelector
    | LiftGates
    | Shrink
    | AskLess
    | LowerGuarantee
    | Configure
    | SetField
    | Mark
    | AllowDisruptions
    | AllowPreemption
)

Remedy = tuple[Change, ...]
"""Changes that together start a job."""
