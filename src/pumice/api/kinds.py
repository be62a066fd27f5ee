"""Every kind that pumice reads or writes. Kinds share names, so one is always found by its group too."""

from __future__ import annotations

from typing import Any, TypeVar

from pumice.api import kai, kueue, operator_jobs, storage
from pumice.api.claims import ClaimBody, ClaimTemplateBody, DeviceClassBody, SliceBody, TaintRuleBody
from pumice.api.command import CommandBody
from pumice.api.config_map import ConfigMapBody
from pumice.api.core import LimitRangeBody, Opaque, PlainSelecting, PriorityClassBody, RuntimeClassBody
from pumice.api.cron_job import CronJobBody
from pumice.api.disruption import BudgetBody
from pumice.api.hyper_node import HyperNodeBody
from pumice.api.job import JobBody
from pumice.api.job_flow import JobFlowBody, JobTemplateBody
from pumice.api.native_group import NativeGroupBody, WorkloadBody
from pumice.api.node import Node
from pumice.api.node_flavor import NodeFlavorBody
from pumice.api.numa import NumatopologyBody
from pumice.api.objects import Kind, Resource
from pumice.api.pod import Pod
from pumice.api.pod_group import PodGroupBody
from pumice.api.provisioning import RequestBody
from pumice.api.queue import QueueBody
from pumice.api.queue_policy import QueuePolicyBody
from pumice.api.quota import QuotaBody
from pumice.api.reservation import ReservationBody
from pumice.api.usage_record import ClusterUsageRecordBody
from pumice.api.wire import Wire
from pumice.api.workloads import BatchJobBody, DeploymentBody, ReplicaSetBody, StatefulSetBody

_Body = TypeVar("_Body", bound=Wire)

_EARLIER_VERSIONS = {
    **dict.fromkeys(("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate"), ("v1beta2", "v1beta1")),
    "DeviceTaintRule": ("v1beta2", "v1alpha3"),
}
_KUEUE = f"{kueue.GROUP}/v1beta2"


def _kind(
    api_version: str, name: str, plural: str, body: type[_Body], *, namespaced: bool = True, status: bool = True
) -> Kind[Resource[_Body]]:
    group, _, version = api_version.rpartition("/")
    earlier = ("v1beta1", "v1alpha1") if api_version == _KUEUE else _EARLIER_VERSIONS.get(name, ())
    return Kind(group, version, name, plural, namespaced, status, body, earlier)


POD: Kind[Pod] = Kind("", "v1", "Pod", "pods")
NODE: Kind[Node] = Kind("", "v1", "Node", "nodes", namespaced=False)
NAMESPACE = _kind("v1", "Namespace", "namespaces", Opaque, namespaced=False)
SERVICE = _kind("v1", "Service", "services", PlainSelecting)
REPLICATION_CONTROLLER = _kind("v1", "ReplicationController", "replicationcontrollers", PlainSelecting)
REPLICA_SET = _kind("apps/v1", "ReplicaSet", "replicasets", ReplicaSetBody)
STATEFUL_SET = _kind("apps/v1", "StatefulSet", "statefulsets", StatefulSetBody)
DEPLOYMENT = _kind("apps/v1", "Deployment", "deployments", DeploymentBody)
DAEMON_SET = _kind("apps/v1", "DaemonSet", "daemonsets", ReplicaSetBody)
BATCH_JOB = _kind("batch/v1", "Job", "jobs", BatchJobBody)
PRIORITY_CLASS = _kind(
    "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", PriorityClassBody, namespaced=False, status=False
)
RUNTIME_CLASS = _kind(
    "node.k8s.io/v1", "RuntimeClass", "runtimeclasses", RuntimeClassBody, namespaced=False, status=False
)
LIMIT_RANGE = _kind("v1", "LimitRange", "limitranges", LimitRangeBody, status=False)
RESOURCE_QUOTA = _kind("v1", "ResourceQuota", "resourcequotas", QuotaBody)
CONFIG_MAP = _kind("v1", "ConfigMap", "configmaps", ConfigMapBody, status=False)
SECRET = _kind("v1", "Secret", "secrets", Opaque, status=False)
PERSISTENT_VOLUME_CLAIM = _kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", storage.ClaimBody)
PERSISTENT_VOLUME = _kind("v1", "PersistentVolume", "persistentvolumes", storage.VolumeBody, namespaced=False)
_STORAGE = "storage.k8s.io/v1"
STORAGE_CLASS = _kind(
    _STORAGE, "StorageClass", "storageclasses", storage.StorageClassBody, namespaced=False, status=False
)
CSI_NODE = _kind(_STORAGE, "CSINode", "csinodes", storage.CsiNodeBody, namespaced=False, status=False)
CSI_DRIVER = _kind(_STORAGE, "CSIDriver", "csidrivers", storage.CsiDriverBody, namespaced=False, status=False)
CSI_STORAGE_CAPACITY = _kind(_STORAGE, "CSIStorageCapacity", "csistoragecapacities", storage.CapacityBody, status=False)
VOLUME_ATTACHMENT = _kind(_STORAGE, "VolumeAttachment", "volumeattachments", storage.AttachmentBody, namespaced=False)
POD_TEMPLATE = _kind("v1", "PodTemplate", "podtemplates", Opaque, status=False)
PROVISIONING_REQUEST = _kind("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests", RequestBody)
NETWORK_POLICY = _kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", Opaque, status=False)

_DRA = "resource.k8s.io/v1"
DEVICE_CLASS = _kind(_DRA, "DeviceClass", "deviceclasses", DeviceClassBody, namespaced=False, status=False)
RESOURCE_SLICE = _kind(_DRA, "ResourceSlice", "resourceslices", SliceBody, namespaced=False, status=False)
DEVICE_TAINT_RULE = _kind(_DRA, "DeviceTaintRule", "devicetaintrules", TaintRuleBody, namespaced=False)
RESOURCE_CLAIM = _kind(_DRA, "ResourceClaim", "resourceclaims", ClaimBody)
CLAIM_TEMPLATE = _kind(_DRA, "ResourceClaimTemplate", "resourceclaimtemplates", ClaimTemplateBody, status=False)

JOB = _kind("batch.volcano.sh/v1alpha1", "Job", "jobs", JobBody)
CRON_JOB = _kind("batch.volcano.sh/v1alpha1", "CronJob", "cronjobs", CronJobBody)
JOB_TEMPLATE = _kind("flow.volcano.sh/v1alpha1", "JobTemplate", "jobtemplates", JobTemplateBody)
JOB_FLOW = _kind("flow.volcano.sh/v1alpha1", "JobFlow", "jobflows", JobFlowBody)
COMMAND = _kind("bus.volcano.sh/v1alpha1", "Command", "commands", CommandBody, status=False)
DISRUPTION_BUDGET = _kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", BudgetBody)

POD_GROUP = _kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", PodGroupBody, status=False)
QUEUE = _kind("scheduling.volcano.sh/v1beta1", "Queue", "queues", QueueBody, namespaced=False)
QUEUE_POLICY = _kind("scheduling.pumice/v1alpha1", "QueuePolicy", "queuepolicies", QueuePolicyBody, namespaced=False)
RESERVATION = _kind("scheduling.pumice/v1alpha1", "Reservation", "reservations", ReservationBody, namespaced=False)
NODE_FLAVOR = _kind(
    "scheduling.pumice/v1alpha1", "NodeFlavor", "nodeflavors", NodeFlavorBody, namespaced=False, status=False
)
CLUSTER_USAGE_RECORD = _kind(
    "scheduling.pumice/v1alpha1",
    "ClusterUsageRecord",
    "clusterusagerecords",
    ClusterUsageRecordBody,
    namespaced=False,
    status=False,
)
USAGE_RECORD = _kind("scheduling.pumice/v1alpha1", "UsageRecord", "usagerecords", Opaque, status=False)
NUMA_TOPOLOGY = _kind(
    "nodeinfo.volcano.sh/v1alpha1", "Numatopology", "numatopologies", NumatopologyBody, namespaced=False, status=False
)
HYPER_NODE = _kind("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes", HyperNodeBody, namespaced=False)
COSCHEDULING_GROUP = _kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", PodGroupBody)
NATIVE_GROUP: Kind[Resource[PodGroupBody]] = Kind(
    "scheduling.k8s.io",
    "v1beta1",
    "PodGroup",
    "podgroups",
    body=NativeGroupBody,
    earlier_versions=("v1alpha3", "v1alpha2"),
)
# Only in 1.35 do pods name a Workload. Its later versions are templates for PodGroups, which are read in their place.
WORKLOAD = _kind("scheduling.k8s.io/v1alpha1", "Workload", "workloads", WorkloadBody, status=False)

CLUSTER_QUEUE = _kind(_KUEUE, "ClusterQueue", "clusterqueues", kueue.ClusterQueueBody, namespaced=False)
COHORT = _kind(_KUEUE, "Cohort", "cohorts", kueue.CohortBody, namespaced=False)
LOCAL_QUEUE = _kind(_KUEUE, "LocalQueue", "localqueues", kueue.LocalQueueBody)
RESOURCE_FLAVOR = _kind(_KUEUE, "ResourceFlavor", "resourceflavors", kueue.FlavorBody, namespaced=False, status=False)
WORKLOAD_PRIORITY_CLASS = _kind(
    _KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses", kueue.PriorityClassBody, namespaced=False, status=False
)
KUEUE_TOPOLOGY = _kind(_KUEUE, "Topology", "topologies", kueue.TopologyBody, namespaced=False, status=False)
KUEUE_WORKLOAD = _kind(_KUEUE, "Workload", "workloads", kueue.WorkloadBody)

KAI_QUEUE = _kind("scheduling.run.ai/v2", "Queue", "queues", kai.QueueBody, namespaced=False)
KAI_GROUP: Kind[Resource[PodGroupBody]] = Kind(
    "scheduling.run.ai", "v2alpha2", "PodGroup", "podgroups", body=kai.GroupBody
)


def _operators(api_version: str, name: str, spec: type[Wire], *, namespaced: bool = True) -> Kind[Resource[Any]]:
    return _kind(api_version, name, f"{name.lower()}s", operator_jobs.body_with(spec), namespaced=namespaced)


_TRAINER = "trainer.kubeflow.org/v1alpha1"
TRAINING_RUNTIME = _operators(_TRAINER, "TrainingRuntime", operator_jobs.RuntimeSpec)
CLUSTER_TRAINING_RUNTIME = _operators(_TRAINER, "ClusterTrainingRuntime", operator_jobs.RuntimeSpec, namespaced=False)
TRAINING_RUNTIMES = (TRAINING_RUNTIME, CLUSTER_TRAINING_RUNTIME)
OPERATOR_JOBS = (
    PYTORCH_JOB := _operators("kubeflow.org/v1", "PyTorchJob", operator_jobs.PyTorchSpec),
    MPI_JOB := _operators("kubeflow.org/v2beta1", "MPIJob", operator_jobs.MpiSpec),
    TRAIN_JOB := _operators(_TRAINER, "TrainJob", operator_jobs.TrainSpec),
    JOB_SET := _operators("jobset.x-k8s.io/v1alpha2", "JobSet", operator_jobs.JobSetSpec),
    RAY_JOB := _operators("ray.io/v1", "RayJob", operator_jobs.RayJobSpec),
    RAY_CLUSTER := _operators("ray.io/v1", "RayCluster", operator_jobs.RayClusterSpec),
    LEADER_WORKER_SET := _operators("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", operator_jobs.LeaderWorkerSpec),
    SPARK_APPLICATION := _operators("sparkoperator.k8s.io/v1beta2", "SparkApplication", operator_jobs.SparkSpec),
)

ALL: tuple[Kind[Any], ...] = tuple(value for value in list(globals().values()) if isinstance(value, Kind))
_BY_NAME = {(kind.group, kind.name): kind for kind in ALL}


def find(api_version: str, name: str) -> Kind[Any] | None:
    """The kind of that group and name, whatever the version."""
    return _BY_NAME.get((api_version.rpartition("/")[0], name))
