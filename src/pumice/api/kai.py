"""KAI's Queues and PodGroups, and the keys by which pods use them."""

from __future__ import annotations

from typing import Literal

from pumice.api.native_group import NativeSpec, SameLabel
from pumice.api.pod_group import Count, PodGroupBody, SubGroupPolicy
from pumice.api.selectors import LabelSelector, Requirement
from pumice.api.wire import Int32, Wire

SCHEDULER_NAME = "kai-scheduler"
QUEUE_LABEL, SUBGROUP_LABEL = "kai.scheduler/queue", "kai.scheduler/subgroup-name"
PREEMPTIBILITY = "kai.scheduler/preemptibility"
MIN_MEMBER = "kai.scheduler/batch-min-member"
TOPOLOGY = "kai.scheduler/topology"
REQUIRED_LEVEL, PREFERRED_LEVEL = f"{TOPOLOGY}-required-placement", f"{TOPOLOGY}-preferred-placement"
GPU_FRACTION, GPU_MEMORY, FRACTION_DEVICES = "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"

SHIPPED_CLASSES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
UNLIMITED = -1


class Allowance(Wire, frozen=True):
    """What a Queue may have of one resource, in GPUs, millicores or millions of bytes."""

    quota: float = 0
    limit: float = 0
    over_quota_weight: float = 0


class _Resources(Wire, frozen=True):
    """A Queue's `resources`."""

    gpu: Allowance = Allowance()
    cpu: Allowance = Allowance()
    memory: Allowance = Allowance()


class QueueSpec(Wire, frozen=True):
    """A Queue's `spec`."""

    parent_queue: str = ""
    priority: Int32 = 100
    preempt_min_runtime: str = ""
    reclaim_min_runtime: str = ""
    resources: _Resources = _Resources()


class QueueBody(Wire, frozen=True):
    """KAI's Queue."""

    spec: QueueSpec = QueueSpec()


class Constraint(Wire, frozen=True):
    """A `topologyConstraint`. Its levels are node labels."""

    topology: str = ""
    required_topology_level: str = ""
    preferred_topology_level: str = ""

    def in_common_spelling(self) -> SameLabel | None:
        return SameLabel.of(self.required_topology_level, self.preferred_topology_level)


class _SubGroup(Wire, frozen=True):
    """One of a PodGroup's `subGroups`."""

    name: str
    parent: str = ""
    min_member: Count = 0
    min_sub_group: Count | None = None
    topology_constraint: Constraint = Constraint()


class _GroupSpec(Wire, frozen=True):
    """A PodGroup's `spec`."""

    queue: str = ""
    priority_class_name: str = ""
    min_member: Count = 0
    min_sub_group: Count | None = None
    sub_groups: tuple[_SubGroup, ...] = ()
    topology_constraint: Constraint = Constraint()
    preemptibility: Literal["", "preemptible", "non-preemptible"] = ""
    preemption_delay: str = ""
    staleness_grace_period: str = ""

    @property
    def leaves(self) -> list[_SubGroup]:
        parents = {each.parent for each in self.sub_groups}
        return [each for each in self.sub_groups if each.name not in parents and each.min_member]

    @property
    def unsupported_field(self) -> str:
        """Subgroups are kept as one level. That is exact if all are needed, or some of several that are alike."""
        for index, each in enumerate(self.sub_groups):
            children = sum(other.parent == each.name for other in self.sub_groups)
            if children and each.min_sub_group not in (None, children):
                return f"spec.subGroups[{index}].minSubGroup below the number of children"
            if children and each.topology_constraint.required_topology_level:
                return f"spec.subGroups[{index}].topologyConstraint on a subgroup that has children"
        kinds = {(each.parent, each.min_member, each.topology_constraint) for each in self.sub_groups}
        return "spec.minSubGroup with subgroups that differ" if self.needs_only_some and len(kinds) > 1 else ""

    @property
    def needs_only_some(self) -> bool:
        return self.min_sub_group is not None and self.min_sub_group < sum(not each.parent for each in self.sub_groups)


class GroupSpec(NativeSpec, frozen=True):
    """The common spec, with what only KAI says."""

    preemptibility: str = ""
    ignored_fields: tuple[str, ...] = ()


class GroupBody(Wire, frozen=True):
    """KAI's PodGroup."""

    spec: _GroupSpec = _GroupSpec()

    def in_common_spelling(self) -> PodGroupBody:
        given = self.spec
        if given.needs_only_some and given.leaves:
            policies = [_policy(given.leaves, given.min_sub_group or 0)]
        else:
            policies = [_policy([each], 1) for each in given.leaves]
        in_subgroups = sum(each.sub_group_size * each.min_sub_groups for each in policies)
        times = {"preemptionDelay": given.preemption_delay, "stalenessGracePeriod": given.staleness_grace_period}
        spec = GroupSpec(
            min_member=max(given.min_member, in_subgroups, 1),
            queue=given.queue,
            priority_class_name=given.priority_class_name,
            network_topology=SameLabel.around(
                given.topology_constraint.in_common_spelling(), [each.network_topology for each in policies]
            ),
            sub_group_policy=tuple(policies),
            unsupported_field=given.unsupported_field,
            preemptibility=given.preemptibility,
            ignored_fields=tuple([name for name, time in times.items() if time]),
        )
        return PodGroupBody(spec)


def _policy(alike: list[_SubGroup], needed: int) -> SubGroupPolicy:
    names = tuple([each.name for each in alike])
    return SubGroupPolicy(
        name=names[0] if len(names) == 1 else "subGroups",
        sub_group_size=alike[0].min_member,
        min_sub_groups=needed,
        label_selector=LabelSelector(match_expressions=(Requirement(SUBGROUP_LABEL, "In", names),)),
        match_label_keys=(SUBGROUP_LABEL,),
        network_topology=alike[0].topology_constraint.in_common_spelling(),
    )
