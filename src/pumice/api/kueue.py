"""Kueue's objects, and the keys by which jobs use them. Where `v1beta1` spells a field otherwise, both are read."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Literal, NamedTuple

from pumice.api.constraints import Toleration
from pumice.api.core import Opaque
from pumice.api.node import Taint
from pumice.api.objects import Object, Resource
from pumice.api.quantity import Quantity
from pumice.api.selectors import LabelSelector
from pumice.api.wire import Int32, Wire

GROUP = "kueue.x-k8s.io"

QUEUE_NAME = f"{GROUP}/queue-name"
LOCAL_QUEUE_NAME = f"{GROUP}/local-queue-name"  # Kueue puts it on the pods of a job that it admits
PRIORITY_CLASS = f"{GROUP}/priority-class"
MIN_PARALLELISM = f"{GROUP}/job-min-parallelism"
POD_GROUP_NAME, POD_GROUP_SIZE = f"{GROUP}/pod-group-name", f"{GROUP}/pod-group-total-count"
REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY = f"{GROUP}/podset-required-topology", f"{GROUP}/podset-preferred-topology"
SLICE_TOPOLOGY, SLICE_SIZE = f"{GROUP}/podset-slice-required-topology", f"{GROUP}/podset-slice-size"
POD_SET_GROUP = f"{GROUP}/podset-group-name"
GATES = (f"{GROUP}/admission", f"{GROUP}/topology")

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


class KueueSettings(NamedTuple):
    """What is obeyed of Kueue's Configuration."""

    fair_strategies: tuple[str, ...] = ()  # with none, fair sharing is off
    excluded_prefixes: tuple[str, ...] = ()  # of the resources that need no quota


class ResourceQuota(Wire, frozen=True):
    """The quota of one resource on one flavor. A limit that is left out is none."""

    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Wire, frozen=True):
    """One of a resource group's `flavors`."""

    name: str
    resources: tuple[ResourceQuota, ...] = ()


class ResourceGroup(Wire, frozen=True):
    """Resources that a pod gets from one flavor, with the flavors in the order in which they are tried."""

    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


class FairSharing(Wire, frozen=True):
    """The `fairSharing` of a queue or a cohort."""

    weight: Quantity = 1


class BorrowWithinCohort(Wire, frozen=True):
    """Whom a workload may evict in order to borrow."""

    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Int32 | None = None


class Preemption(Wire, frozen=True):
    """A ClusterQueue's `preemption`."""

    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class FlavorFungibility(Wire, frozen=True):
    """Whether to try the next flavor before borrowing or evicting on this one."""

    when_can_borrow: Literal["MayStopSearch", "Borrow", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "Preempt", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] = "BorrowingOverPreemption"


class _AdmissionChecks(Wire, frozen=True):
    """A ClusterQueue's `admissionChecksStrategy`."""

    admission_checks: tuple[Opaque, ...] = ()


class _AdmissionScope(Wire, frozen=True):
    """A ClusterQueue's `admissionScope`."""

    admission_mode: str = ""


class ClusterQueueSpec(Wire, frozen=True):
    """A ClusterQueue's `spec`."""

    cohort_name: str = ""
    cohort: str = ""
    namespace_selector: LabelSelector | None = None
    resource_groups: tuple[ResourceGroup, ...] = ()
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    stop_policy: StopPolicy = "None"
    preemption: Preemption = Preemption()
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    fair_sharing: FairSharing = FairSharing()
    admission_scope: _AdmissionScope = _AdmissionScope()
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: _AdmissionChecks = _AdmissionChecks()

    @property
    def above(self) -> str:
        return self.cohort_name or self.cohort


class ClusterQueueBody(Wire, frozen=True):
    """A ClusterQueue: a leaf of the tree."""

    spec: ClusterQueueSpec = ClusterQueueSpec()


class CohortSpec(Wire, frozen=True):
    """A Cohort's `spec`."""

    parent_name: str = ""
    parent: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing = FairSharing()

    @property
    def above(self) -> str:
        return self.parent_name or self.parent


class CohortBody(Wire, frozen=True):
    """A Cohort: queues and cohorts that borrow from each other."""

    spec: CohortSpec = CohortSpec()


class _LocalQueueSpec(Wire, frozen=True):
    """A LocalQueue's `spec`."""

    cluster_queue: str = ""
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = FairSharing()


class LocalQueueBody(Wire, frozen=True):
    """A LocalQueue: a namespace's way into a ClusterQueue."""

    spec: _LocalQueueSpec = _LocalQueueSpec()


class FlavorSpec(Wire, frozen=True):
    """A ResourceFlavor's `spec`."""

    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class FlavorBody(Wire, frozen=True):
    """A ResourceFlavor."""

    spec: FlavorSpec = FlavorSpec()


class PriorityClassBody(Wire, frozen=True):
    """A WorkloadPriorityClass."""

    value: Int32


class _Level(Wire, frozen=True):
    """One of a Topology's `levels`."""

    node_label: str


class _TopologySpec(Wire, frozen=True):
    """A Topology's `spec`."""

    levels: tuple[_Level, ...] = ()


class TopologyBody(Wire, frozen=True):
    """A Topology: node labels, the widest first."""

    spec: _TopologySpec = _TopologySpec()

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple([level.node_label for level in self.spec.levels])


class _WorkloadSpec(Wire, frozen=True):
    """A Workload's `spec`."""

    active: bool = True


class WorkloadBody(Wire, frozen=True):
    """Kueue's record of a job. Only whether somebody has deactivated the job is read."""

    spec: _WorkloadSpec = _WorkloadSpec()


ClusterQueue = Resource[ClusterQueueBody]


def local_queue_key(local_queues: Container[str], sources: Sequence[Object]) -> str:
    """The first that a job's objects name, else its namespace's `default`. Empty if there is neither."""
    names = (each.labels.get(key) for key in (QUEUE_NAME, LOCAL_QUEUE_NAME) for each in sources)
    name = next(filter(None, names), "")
    key = f"{sources[0].namespace}/{name or 'default'}"
    return key if name or key in local_queues else ""
