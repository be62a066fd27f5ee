"""What the scheduler decides about, one at a time, and what can come of trying to place it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct

from pumice.api.node_flavor import FlavorSet
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.end_times import declared_run_time
from pumice.cluster.gangs import Gang, Placement, role_of
from pumice.cluster.jobs import Job
from pumice.cluster.placements import added, with_usage
from pumice.cluster.queues import OverLimit
from pumice.framework.runtime import PodClass


class PendingUnit:
    """A pod, a subgroup or a gang's minimum: pods that are placed together or not at all.

    It is made up of the first of `pods` that will do. Its `owner` is the gang whose minimum it is, or else the UID of
    its first pod. A unit does not follow the cluster: when its pods or its gang change, another takes its place.
    """

    __slots__ = (
        "_demand",
        "_on_flavors",
        "_run_time",
        "cluster",
        "flavors",
        "gang",
        "generation",
        "is_minimum",
        "job",
        "owner",
        "pod_classes",
        "pods",
    )

    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        gang: Gang | None,
        pods: list[Pod],
        is_minimum: bool = False,
        demand: Amounts | None = None,
    ) -> None:
        self.cluster = cluster
        self.job = job
        self.gang = gang
        self.pods = pods  # none, for a group whose pods are yet to be made. Its `demand` is then given
        self.is_minimum = is_minimum  # it is what its gang lacks in order to start
        self.owner: Gang | str = gang if is_minimum and gang else pods[0].uid if pods else ""
        self.pod_classes: tuple[PodClass, ...] = ()
        self.generation = NEVER  # the `Changes.generation` for which `pod_classes` hold
        self.flavors: FlavorSet | None = None  # see `on`
        self._on_flavors: dict[tuple[FlavorSet, Amounts], PendingUnit] | None = None
        self._demand = demand
        self._run_time: float | None = None

    @staticmethod
    def of_pod(cluster: Cluster, pod: Pod) -> PendingUnit:
        gang = cluster.gang_of(pod)
        return PendingUnit(cluster, cluster.job_of(pod, gang), gang, [pod], demand=pod_demand(cluster, pod))

    @staticmethod
    def of_gang(cluster: Cluster, gang: Gang, pods: list[Pod]) -> PendingUnit:
        """A gang whose group is missing must have pods."""
        return PendingUnit(cluster, gang.job or cluster.job_of(pods[0], gang), gang, pods, is_minimum=True)

    def on(self, flavors: FlavorSet | None) -> PendingUnit:
        """The same unit, bound for the nodes with these flavors. Its demand is also what it would be charged there."""
        if flavors is None or flavors == self.flavors:
            return self
        by_flavor = self.cluster.flavors.amounts(self.job.queue, flavors, self.demand)
        known = self._on_flavors = self._on_flavors or {}
        if (unit := known.get((flavors, by_flavor))) is None:
            unit = PendingUnit(self.cluster, self.job, self.gang, self.pods, self.is_minimum, self.demand + by_flavor)
            unit.flavors, unit.pod_classes, known[flavors, by_flavor] = flavors, self.pod_classes, unit
        return unit

    @property
    def pod(self) -> Pod | None:
        return self.pods[0] if self.pods else None

    @property
    def is_one_pod_set(self) -> bool:
        """Whether its pods are alike. In a queue that lists flavors they must then all have one."""
        return len({(pod.spec.requests, pod.spec.required_nodes) for pod in self.pods}) == 1

    @property
    def size(self) -> int:
        """How many of its pods must be placed."""
        if (gang := self.gang) is None:
            return 1
        layout = gang.layout
        if self.is_minimum:
            in_subgroups = layout.least_pods(self.pods) if layout else 0
            return max(gang.minimum.members - gang.ready_count, sum(map(gang.lacks, gang.minimum.roles)), in_subgroups)
        if layout is None or not self.cluster.places_gangs_whole:
            return 1
        return max(1, layout.lacks(layout.subgroup_of(self.pods[0].labels)))

    @property
    def demand(self) -> Amounts:
        """The least that its queue would be charged. It is kept, so ask before a trial places any of its pods."""
        if self._demand is None:
            self._demand = demand_of(self.cluster, self.least_pods)
        return self._demand

    @property
    def least_pods(self) -> list[Pod]:
        """The first of its pods that would do."""
        return self.pods if self.gang is None else _first_that_will_do(self.gang, self.pods, self.size)

    @property
    def run_time(self) -> float:
        """The longest that any of its pods declares."""
        if self._run_time is None:
            self._run_time = max([declared_run_time(self.cluster, pod) for pod in self.pods])
        return self._run_time


class Placed(Struct, gc=False):
    """The unit fits. Its placements are in the cluster, or in the trial that is open."""

    placements: list[Placement]


class Blocked(Struct, gc=False):
    """The unit does not fit: for these limits, or if there are none, for lack of nodes."""

    limits: Sequence[OverLimit] = ()
    placements: ClassVar[Sequence[Placement]] = ()


def pod_demand(cluster: Cluster, pod: Pod) -> Amounts:
    charge = with_usage(pod.spec.requests.charge, cluster.expected_usage(pod))
    return added(charge, cluster.expected_devices([pod])) if pod.spec.claims else charge


def demand_of(cluster: Cluster, pods: list[Pod]) -> Amounts:
    if len(pods) == 1:
        return pod_demand(cluster, pods[0])
    total: dict[str, int] = {}
    for pod in pods:
        for name, amount in with_usage(pod.spec.requests.charge, cluster.expected_usage(pod)):
            total[name] = total.get(name, 0) + amount
    return added(tuple(total.items()), cluster.expected_devices(pods))


def _first_that_will_do(gang: Gang, pods: list[Pod], count: int) -> list[Pod]:
    """The pods that its tasks lack, and then others up to so many."""
    if len(pods) <= count or not gang.minimum.roles:
        return pods[: max(0, count)]
    lacks = {role: gang.lacks(role) for role in gang.minimum.roles}
    chosen, spare = [], []
    for pod in pods:
        if lacks.get(role := role_of(pod)):
            lacks[role] -= 1
            chosen.append(pod)
        else:
            spare.append(pod)
    return chosen + spare[: max(0, count - len(chosen))]
