"""Gangs, which are pods that start together or not at all, and placements. The two refer to each other."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import Any

from msgspec import Struct

from pumice.api.automatic_groups import is_automatic
from pumice.api.kinds import COSCHEDULING_GROUP, KAI_GROUP, NATIVE_GROUP, POD_GROUP
from pumice.api.label_topology import with_labels
from pumice.api.native_group import NativeSpec
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.pod_group import (
    COSCHEDULING_LABEL,
    GROUP_ANNOTATION,
    KAI_GROUP_ANNOTATION,
    TASK_KEY,
    TASK_PRIORITY_ANNOTATION,
    PodGroup,
    says_preemptable,
)
from pumice.api.quantity import Amounts, read_amounts
from pumice.api.queue import QUEUE_GATE
from pumice.api.requests import largest
from pumice.api.selectors import whole_number
from pumice.cluster.application_spec import ApplicationSpec, Refusal
from pumice.cluster.jobs import Job
from pumice.cluster.queues import ResourceTotals, post
from pumice.cluster.subgroups import GangLayout

GROUP_KINDS = (POD_GROUP, COSCHEDULING_GROUP, NATIVE_GROUP, KAI_GROUP)

GangKey = tuple[Kind[Any], str]


def gang_key(pod: Pod) -> GangKey | None:
    if pod.native_group:  # first, since Volcano's controllers annotate any pod that lacks their own spelling
        return NATIVE_GROUP, f"{pod.namespace}/{pod.native_group}"
    if name := pod.annotations.get(GROUP_ANNOTATION):
        return POD_GROUP, f"{pod.namespace}/{name}"
    if name := pod.labels.get(COSCHEDULING_LABEL):
        return COSCHEDULING_GROUP, f"{pod.namespace}/{name}"
    if KAI_GROUP_ANNOTATION in pod.annotations and (name := pod.annotations[KAI_GROUP_ANNOTATION]):
        return KAI_GROUP, f"{pod.namespace}/{name}"
    return None


def role_of(pod: Pod) -> str:
    return pod.annotations.get(TASK_KEY) or pod.labels.get(TASK_KEY, "")


def task_priority(pod: Pod) -> int:
    """A pod's priority within its gang."""
    if TASK_PRIORITY_ANNOTATION in pod.annotations:
        stated = whole_number(pod.annotations[TASK_PRIORITY_ANNOTATION])
        return pod.priority if stated is None else stated
    return pod.priority


class Minimum(Struct, frozen=True, gc=False):
    """What a gang needs in order to start."""

    members: int = 1
    roles: Mapping[str, int] = {}
    resources: Amounts = ()
    is_indivisible: bool = False  # eviction may not take even the members above the minimum singly

    @staticmethod
    def of(group: PodGroup) -> Minimum:
        spec = group.body.spec
        if isinstance(spec, NativeSpec):
            return Minimum(spec.min_member, is_indivisible=spec.is_indivisible)
        # As in Volcano, minimums by task mean nothing when they add up to more than the gang's own.
        roles = spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}
        return Minimum(spec.min_member, roles, _requested(read_amounts(spec.min_resources, "spec.minResources")))


def _requested(quota_terms: Amounts) -> Amounts:
    """`minResources` is in a ResourceQuota's terms, of which only the plain names are requests."""
    others = ("requests.", "limits.", "count/")
    return tuple((name, size) for name, size in quota_terms if size and name != "pods" and not name.startswith(others))


class Allocation(Struct, frozen=True, gc=False, kw_only=True):
    """Something that a pod is given along with its node, such as cards or volumes. Each plugin has its own subclass."""

    annotations: Mapping[str, str] = {}  # they travel in the binding
    usage: Amounts = ()  # what the pod's queue is charged for these resources, in place of the pod's requests


class Placement(Struct, frozen=True, eq=False):
    """Everything that a pod is given. `pod` is as it was when it was placed: its status may have moved on."""

    pod: Pod
    row: int
    gang: Gang | None = None
    allocations: tuple[Allocation, ...] = ()
    job: Job | None = None  # another scheduler's pod has none
    by_flavor: Amounts = ()  # its amounts again, under the flavors of its node. `Flavors.charging` sets it

    @property
    def charged(self) -> Amounts:
        """What its accounts are charged."""
        return self.amounts + self.by_flavor

    @property
    def amounts(self) -> Amounts:
        """What it takes, on whichever flavor."""
        charge = self.pod.spec.requests.charge
        if not self.allocations:
            return charge
        return tuple(
            (dict(charge) | {name: size for allocation in self.allocations for name, size in allocation.usage}).items()
        )


class Gang:
    """A PodGroup and its pods, of which either may come first; or an application, which has a spec and no group."""

    __slots__ = (
        "application",
        "failure",
        "first_member",
        "foreign",
        "gated",
        "group",
        "had",
        "is_restarting",
        "is_resting",
        "job",
        "key",
        "layout",
        "lowest_task_priority",
        "members",
        "minimum",
        "opting_out",
        "phases",
        "placeholders",
        "placements",
        "pod_classes",
        "pod_priorities",
        "ready_by_role",
        "ready_count",
        "refused",
        "requested",
        "requeued_at",
        "succeeded",
        "used",
        "waiting",
    )

    def __init__(self, key: GangKey) -> None:
        self.key = key
        self.group: PodGroup | None = None
        self.application: ApplicationSpec | None = None
        self.failure: Refusal | None = None  # it lasts for as long as any of its pods does
        self.is_resting = False
        self.requeued_at = 0.0  # when it last met its time limit. It waits as if it had come then
        self.is_restarting = False  # room that it had is kept for its new pods
        self.refused: dict[str, str] | None = None  # by UID: why the last binding of an unbound member was refused
        self.placeholders: dict[str, Pod] = {}  # by UID: members that stand in for real pods, and exist only in memory
        self.minimum = Minimum()
        self.layout: GangLayout | None = None  # if it has subgroups or a network topology
        self.succeeded: dict[frozenset[tuple[str, str]], int] = {}  # how many such members have each set of labels
        self.members = 0
        self.first_member: Pod | None = None  # under `JobRules`: the pod whose labels speak for all
        self.foreign = 0  # the members that are another scheduler's
        self.phases: defaultdict[str, int] = defaultdict(int)
        self.waiting: dict[str, Pod] = {}  # by UID: the members that are ours to place
        self.job: Job | None = None  # while it has a group
        self.pod_priorities: dict[int, int] = {}  # how many members have each
        self.pod_classes: dict[str, int] = {}  # the same, by the name of the PriorityClass
        self.opting_out = 0  # the members that say that they are not preemptable
        self.requested: ResourceTotals = defaultdict(int)  # by all its members
        self.had: dict[str, int] | None = None  # the most that it held while ready; None if it was not seen to be
        self.lowest_task_priority = math.inf
        self.placements: dict[str, Placement] = {}  # by UID, less those that are terminating
        self.used: ResourceTotals = defaultdict(int)
        self.gated: ResourceTotals | None = None  # what its members ask for that others' scheduling gates hold
        self.ready_count = 0  # the members that count towards the minimum: placed, or succeeded
        self.ready_by_role: defaultdict[str, int] = defaultdict(int)

    def __lt__(self, other: Gang) -> bool:
        return False  # in a heap, two have one rank only when they are the same

    def __repr__(self) -> str:
        return f"PodGroup {self.key[1]}"

    @property
    def refusal(self) -> Refusal | None:
        return self.failure or (self.application.refusal if self.application else None)

    @property
    def candidates(self) -> list[Pod]:
        """The waiting members from which its minimum is made up."""
        return [pod for pod in self.waiting.values() if pod.uid in self.placeholders or not self.placeholders]

    @property
    def placed(self) -> int:
        return len(self.placements)

    @property
    def is_ready(self) -> bool:
        minimum = self.minimum
        if self.ready_count < minimum.members or (minimum.roles and any(map(self.lacks, minimum.roles))):
            return False
        return self.layout is None or self.layout.is_met

    @property
    def is_broken(self) -> bool:
        """Whether it holds room that is of no use until more members are placed."""
        return bool(self.placements) and not self.is_ready

    @property
    def has_lost_members(self) -> bool:
        """Whether it is broken or restarting, and would be whole with no more than it had. One that grows is not.

        A gang that was never seen ready was found in part, as a crash between two bindings leaves it.
        """
        is_short = bool(self.placements or self.is_restarting) and not self.is_ready
        if not is_short or self.had is None:
            return is_short
        lacking = self._most_lacking()
        return all(self.used[name] + amount <= self.had.get(name, 0) for name, amount in lacking.items())

    @property
    def binding_problem(self) -> str:
        """Why it cannot run, if that is for members whose bindings were refused. Those count as placed meanwhile."""
        if not self.refused:
            return ""
        unbound = [self.placements[uid].pod for uid in self.refused if uid in self.placements]
        return next(iter(self.refused.values())) if self.needs(unbound) else ""

    def needs(self, placed: Sequence[Pod]) -> bool:
        """Whether it would be below its minimum without these members."""
        if self.ready_count - len(placed) < self.minimum.members or (self.layout and self.layout.would_break(placed)):
            return True
        roles = Counter(map(role_of, placed))
        return any(self.ready_by_role[role] - roles[role] < least for role, least in self.minimum.roles.items())

    def remember_size(self, *, afresh: bool = False) -> None:
        """Called before it loses a member or, `afresh`, before its minimum changes. Not for within a trial."""
        if self.group is not None and self.placements and self.is_ready:
            self.had = largest({} if afresh else self.had or {}, self.used)

    def _most_lacking(self) -> dict[str, int]:
        """The most of each resource that making up its minimum could take, whichever waiting members do so."""
        sizes: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for pod in self.waiting.values():
            for name, amount in pod.spec.requests.amounts:
                sizes[name][role_of(pod)].append(amount)
        for_roles = sum(map(self.lacks, self.minimum.roles))
        others = max(self.minimum.members - self.ready_count, for_roles, 1) - for_roles
        most = {}
        for name, by_role in sizes.items():
            total, spare = 0, []
            for role, amounts in by_role.items():
                amounts.sort(reverse=True)
                total += sum(amounts[: self.lacks(role)])
                spare += amounts[self.lacks(role) :]
            most[name] = total + sum(nlargest(others, spare))
        return {name: amount for name, amount in most.items() if amount}

    def lacks(self, role: str) -> int:
        return max(0, self.minimum.roles.get(role, 0) - self.ready_by_role[role])

    def could_start_with(self, pods: Sequence[Pod]) -> bool:
        """Whether it would be ready if all these were placed."""
        if self.ready_count + len(pods) < self.minimum.members or (self.layout and self.layout.shortfall(pods)):
            return False
        roles = Counter(map(role_of, pods)) if self.minimum.roles else {}
        return all(roles[role] >= self.lacks(role) for role in self.minimum.roles)

    def lay_out(self, group: PodGroup | None) -> None:
        """Takes up a group's subgroups and network topology."""
        self.layout = None
        if group is None or group.kind is COSCHEDULING_GROUP:
            return
        if (spec := group.body.spec).sub_group_policy or spec.network_topology is not None:
            self.layout = GangLayout(with_labels(group))
            for placement in self.placements.values():
                self.layout.count(placement.pod.labels, placement.row, 1)
            for labels, count in self.succeeded.items():
                self.layout.count(dict(labels), None, count)

    def count_member(self, pod: Pod, sign: int) -> None:
        if sign > 0 and (priority := task_priority(pod)) < self.lowest_task_priority:
            self.lowest_task_priority = priority
        if count := self.pod_priorities.get(pod.priority, 0) + sign:
            self.pod_priorities[pod.priority] = count
        else:
            del self.pod_priorities[pod.priority]
        if count := self.pod_classes.pop(pod.spec.priority_class, 0) + sign:
            self.pod_classes[pod.spec.priority_class] = count
        if says_preemptable(pod) is False:
            self.opting_out += sign
        post(self.requested, pod.spec.requests.charge, sign)
        if pod.spec.gates and pod.spec.gates != (QUEUE_GATE,):
            self.gated = self.gated or defaultdict(int)
            post(self.gated, pod.spec.requests.amounts, sign)
        self.members += sign
        self.phases[pod.status.phase] += sign
        if pod.status.phase == "Succeeded":
            labels = frozenset(pod.labels.items())
            if count := self.succeeded.pop(labels, 0) + sign:
                self.succeeded[labels] = count
            if self.layout is not None:
                self.layout.count(pod.labels, None, sign)
            self.ready_count += sign
            self.ready_by_role[role_of(pod)] += sign

    def count_placed(self, placement: Placement, amounts: Amounts, sign: int) -> None:
        pod = placement.pod
        if sign > 0:
            self.placements[pod.uid] = placement
        else:
            del self.placements[pod.uid]
        post(self.used, amounts, sign)
        if self.layout is not None:
            self.layout.count(pod.labels, placement.row, sign)
        self.ready_count += sign
        self.ready_by_role[role_of(pod)] += sign


def as_one_job(gang: Gang | None) -> Gang | None:
    """None if each of its pods is a job of its own, as in an automatic group or an application with no task groups."""
    if gang is not None and gang.application is not None:
        return gang if gang.application.roles else None
    return gang if gang and gang.group and (gang.minimum.members > 1 or not is_automatic(gang.group)) else None
