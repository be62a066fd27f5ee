"""PodGroups, in Volcano's and coscheduling's spellings, and how pods join them."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from pumice.api.objects import Object, Resource
from pumice.api.quantity import Quantity
from pumice.api.selectors import LabelSelector
from pumice.api.wire import Wire

GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
KAI_GROUP_ANNOTATION = "pod-group-name"
MIN_MEMBER_ANNOTATION = "scheduling.volcano.sh/group-min-member"
TASK_KEY = "volcano.sh/task-spec"
TASK_PRIORITY_ANNOTATION = "volcano.sh/task-priority"

_PREEMPTABLE = "volcano.sh/preemptable"
_TRUE = frozenset(("1", "t", "T", "true", "True", "TRUE"))

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class NetworkTopology(Wire, frozen=True):
    """The highest network tier that pods may span, and whether that is hard or soft."""

    mode: str = ""
    highest_tier_allowed: Count | None = None
    highest_tier_name: str = ""

    @property
    def is_hard(self) -> bool:
        return self.mode != "soft"


class SubGroupPolicy(Wire, frozen=True):
    """How a group's pods are split into subgroups."""

    name: str = ""
    sub_group_size: Count = 1
    min_sub_groups: Count = 0
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None


class PodGroupSpec(Wire, frozen=True):
    """A PodGroup's `spec`."""

    min_member: Count = 0
    min_task_member: dict[str, Count] = {}
    min_resources: dict[str, Quantity] = {}
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()


class PodGroupCondition(Wire, frozen=True):
    """One of a PodGroup's `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class PodGroupStatus(Wire, frozen=True):
    """A PodGroup's `status`."""

    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[PodGroupCondition, ...] = ()


class PodGroupBody(Wire, frozen=True):
    """A Volcano PodGroup."""

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


PodGroup = Resource[PodGroupBody]


def says_preemptable(obj: Object) -> bool | None:
    """Of a pod or a group. None if it says nothing. What cannot be read is a no."""
    said = obj.annotations.get(_PREEMPTABLE) or obj.labels.get(_PREEMPTABLE)
    return None if said is None else said in _TRUE
