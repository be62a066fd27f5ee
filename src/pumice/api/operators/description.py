"""The terms in which each kind of job is described: its pod sets, their names and stages, and how it ends.

The simulator makes pods from a description, and the scheduler makes gangs from the same one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sized
from hashlib import sha1
from typing import Any, Literal

from msgspec import Struct

from pumice.api.constraints import REQUIRED, WireAffinity
from pumice.api.core import TemplateMetadata
from pumice.api.errors import FieldError
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.api.operator_jobs import PodTemplate
from pumice.api.wire import Json, read_value

Stage = Literal["Bound", "Ready", "Complete"]
_MOST_ENTRIES = 256


class PodSet(Struct, frozen=True, kw_only=True):
    """Pods of one template, and the objects through which they are made: the pods themselves, or Jobs and the like."""

    role: str
    field: str  # where the template stands in the job
    template: PodTemplate | None  # None for an object that is a job itself, such as a RayJob's RayCluster
    name: str  # of each object, with {index} and {owner}. One that ends in a dash gets random letters
    replicas: int = 1  # how many objects
    kind: Kind[Any] = POD
    spec: Json = {}  # of an object that is not a pod, less its template
    metadata: TemplateMetadata = TemplateMetadata()  # the same
    pods_each: int = 1
    labels: Callable[[int], Mapping[str, str]] = lambda _: {}  # of an object and its pods, by its index
    owner: str = ""  # a role. Each of its pods has a set like this, and owns it
    after: tuple[tuple[str, Stage], ...] = ()  # it is made only once these roles have come so far
    gang: str = ""  # sets with the same one start together
    minimum: int | None = None  # how many of its pods the gang needs, if not all
    first_pod_leads: bool = False  # a Job's other pods are made only once its first is bound
    on_failure: Literal["Recreate", "RecreateOwner", "RestartJob", "FailJob"] = "FailJob"

    @property
    def pods(self) -> int:
        return self.replicas * self.pods_each


class Description(Struct, frozen=True, kw_only=True):
    """What a job stands for."""

    pod_sets: tuple[PodSet, ...]
    is_suspended: bool = False
    minimum: int | None = None  # of any roles, in place of the sets' own
    queue: str = ""
    priority_class: str = ""
    ends_with: tuple[str, ...] = ()  # the roles whose success is the job's
    ends_with_any: bool = False  # one object of those is enough
    retries: int | None = None  # how many failures it survives, if there is a limit
    deadline_seconds: int | None = None
    clean_up: Literal["None", "Running", "All"] = "Running"  # what is deleted once it has ended
    clean_up_seconds: int = 0  # how long after
    ttl_seconds: int | None = None  # after which the job itself is


def check_length(entries: Sized, field: str) -> None:
    """A tenant may write tens of thousands, and the work on them grows with the square of that."""
    if len(entries) > _MOST_ENTRIES:
        raise FieldError(field, f"expected {_MOST_ENTRIES} entries at most, got {len(entries)}")


def labelled(
    template: PodTemplate, labels: Mapping[str, str], annotations: Mapping[str, str] | None = None, **spec: Any
) -> PodTemplate:
    """A template with what an operator adds to it."""
    given = template.metadata
    metadata = TemplateMetadata({**given.labels, **labels}, {**given.annotations, **(annotations or {})})
    return PodTemplate(metadata, template.spec | spec)


def containers_of(template: PodTemplate) -> list[Json]:
    """A cluster may store a template unchecked, so it may have any shape."""
    given = template.spec.get("containers")
    return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []


def hashed(namespace: str, name: str) -> str:
    """The label value by which JobSet and LeaderWorkerSet tell one group of pods from another."""
    return sha1(f"{namespace}/{name}".encode(), usedforsecurity=False).hexdigest()


def exclusive(spec: Json, label: str, value: str, topology_key: str) -> Json:
    """A pod's spec, kept in one domain with the pods that have this value of the label, and apart from other values."""
    own = {"key": label, "operator": "In", "values": [value]}
    others = [{"key": label, "operator": "Exists"}, own | {"operator": "NotIn"}]
    try:
        read_value(spec.get("affinity") or {}, WireAffinity)
    except FieldError:  # the pod is refused for that
        return spec
    affinity = dict(spec.get("affinity") or {})
    for side, expressions in (("podAffinity", [own]), ("podAntiAffinity", others)):
        terms = affinity.get(side) or {}
        term = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology_key}
        affinity[side] = terms | {REQUIRED: [*(terms.get(REQUIRED) or ()), term]}
    return spec | {"affinity": affinity}
