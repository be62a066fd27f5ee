"""The fields of operators' jobs that decide which pods are made, and when."""

from __future__ import annotations

from typing import Literal

from msgspec import defstruct, field

from pumice.api.core import TemplateMetadata
from pumice.api.pod_group import Count
from pumice.api.quantity import Quantity
from pumice.api.wire import Json, Wire

_SUCCEEDED = frozenset({"Succeeded", "Complete", "Completed", "COMPLETED"})
_FAILED = frozenset({"Failed", "FAILED", "ValidationFailed"})


class PodTemplate(Wire, frozen=True):
    """A pod template, whose `spec` is passed on as it is."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: Json = {}


class _Condition(Wire, frozen=True):
    """One of a job's `status.conditions`."""

    type: str = ""
    status: str = ""
    last_transition_time: str = ""


class _State(Wire, frozen=True):
    """A SparkApplication's `status.applicationState`."""

    state: str = ""


class Status(Wire, frozen=True):
    """The `status` of any of these kinds. Each has its own way to say that it has ended."""

    conditions: tuple[_Condition, ...] = ()
    restarts: Count = 0
    state: str = ""
    job_deployment_status: str = ""
    application_state: _State = _State()

    @property
    def ending(self) -> Literal["", "Succeeded", "Failed"]:
        said = {self.job_deployment_status, self.application_state.state}
        said.update(each.type for each in self.conditions if each.status == "True")
        return "Failed" if said & _FAILED else "Succeeded" if said & _SUCCEEDED else ""


class ReplicaSpec(Wire, frozen=True):
    """One role of a Kubeflow job."""

    template: PodTemplate
    replicas: Count | None = None
    restart_policy: Literal["", "Always", "OnFailure", "Never", "ExitCode"] = ""


class _SchedulingPolicy(Wire, frozen=True):
    """A Kubeflow job's `runPolicy.schedulingPolicy`."""

    min_available: Count | None = None
    queue: str = ""
    priority_class: str = ""


class RunPolicy(Wire, frozen=True):
    """A Kubeflow job's `runPolicy`."""

    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()
    clean_pod_policy: Literal["", "None", "Running", "All"] = ""
    backoff_limit: Count | None = None
    active_deadline_seconds: Count | None = None
    ttl_seconds_after_finished: Count | None = None
    suspend: bool = False


class _PyTorchRoles(Wire, frozen=True, rename="pascal"):
    """A PyTorchJob's `pytorchReplicaSpecs`."""

    master: ReplicaSpec | None = None
    worker: ReplicaSpec | None = None


class _ElasticPolicy(Wire, frozen=True):
    """A PyTorchJob's `elasticPolicy`."""

    min_replicas: Count | None = None
    max_replicas: Count | None = None


class PyTorchSpec(Wire, frozen=True):
    """A PyTorchJob's `spec`."""

    pytorch_replica_specs: _PyTorchRoles = _PyTorchRoles()
    elastic_policy: _ElasticPolicy | None = None
    run_policy: RunPolicy = RunPolicy()


class _MpiRoles(Wire, frozen=True, rename="pascal"):
    """An MPIJob's `mpiReplicaSpecs`."""

    launcher: ReplicaSpec | None = None
    worker: ReplicaSpec | None = None


class MpiSpec(Wire, frozen=True):
    """An MPIJob's `spec`."""

    mpi_replica_specs: _MpiRoles = _MpiRoles()
    launcher_creation_policy: Literal["", "AtStartup", "WaitForWorkersReady"] = ""
    run_launcher_as_worker: bool = False
    run_policy: RunPolicy = RunPolicy()


class _JobSpec(Wire, frozen=True):
    """The `spec` of the Jobs that a JobSet makes."""

    template: PodTemplate = PodTemplate()
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["", "NonIndexed", "Indexed"] = ""
    backoff_limit: Count | None = None
    active_deadline_seconds: Count | None = None


class _JobTemplate(Wire, frozen=True):
    """A replicated job's `template`."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: _JobSpec = _JobSpec()


class _DependsOn(Wire, frozen=True):
    """An entry of a replicated job's `dependsOn`."""

    name: str
    status: Literal["Ready", "Complete"]


class ReplicatedJob(Wire, frozen=True):
    """One of a JobSet's `replicatedJobs`."""

    name: str
    template: _JobTemplate = _JobTemplate()
    replicas: Count = 1
    depends_on: tuple[_DependsOn, ...] = ()


class _JobSetPolicy(Wire, frozen=True):
    """A JobSet's `startupPolicy`, `successPolicy` or `failurePolicy`."""

    startup_policy_order: Literal["", "AnyOrder", "InOrder"] = ""
    operator: Literal["", "All", "Any"] = ""
    target_replicated_jobs: tuple[str, ...] = ()
    max_restarts: Count = 0


class JobSetSpec(Wire, frozen=True):
    """A JobSet's `spec`."""

    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: _JobSetPolicy = _JobSetPolicy()
    success_policy: _JobSetPolicy = _JobSetPolicy()
    failure_policy: _JobSetPolicy = _JobSetPolicy()
    ttl_seconds_after_finished: Count | None = None
    suspend: bool = False


class _JobSetTemplate(Wire, frozen=True):
    """A training runtime's `template`, or a patch to it."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: JobSetSpec = JobSetSpec()


class _MpiPolicy(Wire, frozen=True):
    """A training runtime's `mlPolicy.mpi`."""

    run_launcher_as_node: bool = False


class _MlPolicy(Wire, frozen=True):
    """A training runtime's `mlPolicy`."""

    num_nodes: Count = 1
    mpi: _MpiPolicy | None = None


class RuntimeSpec(Wire, frozen=True):
    """The `spec` of a TrainingRuntime or a ClusterTrainingRuntime."""

    template: _JobSetTemplate = _JobSetTemplate()
    ml_policy: _MlPolicy = _MlPolicy()


class _Reference(Wire, frozen=True):
    """A TrainJob's `runtimeRef`, or one of an override's `targetJobs`."""

    name: str = ""
    kind: Literal["", "ClusterTrainingRuntime", "TrainingRuntime"] = ""


class _Resources(Wire, frozen=True):
    """A container's `resources`."""

    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class _Trainer(Wire, frozen=True):
    """A TrainJob's `trainer`."""

    image: str = ""
    num_nodes: Count | None = None
    resources_per_node: _Resources | None = None


class _RuntimePatch(Wire, frozen=True):
    """One of a TrainJob's `runtimePatches`."""

    training_runtime_spec: RuntimeSpec = RuntimeSpec()


class _Override(PodTemplate, frozen=True):
    """One of a TrainJob's `podTemplateOverrides`, which came before `runtimePatches`."""

    target_jobs: tuple[_Reference, ...] = ()


class TrainSpec(Wire, frozen=True):
    """A TrainJob's `spec`."""

    runtime_ref: _Reference = _Reference()
    trainer: _Trainer = _Trainer()
    runtime_patches: tuple[_RuntimePatch, ...] = ()
    pod_template_overrides: tuple[_Override, ...] = ()
    active_deadline_seconds: Count | None = None
    suspend: bool = False


class _RayGroup(Wire, frozen=True):
    """A RayCluster's `headGroupSpec`, or one of its `workerGroupSpecs`."""

    template: PodTemplate = PodTemplate()
    group_name: str = ""
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False


class _RayAutoscaler(Wire, frozen=True):
    """A RayCluster's `autoscalerOptions`."""

    resources: _Resources | None = None


class RayClusterSpec(Wire, frozen=True):
    """A RayCluster's `spec`."""

    head_group_spec: _RayGroup = _RayGroup()
    worker_group_specs: tuple[_RayGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _RayAutoscaler = _RayAutoscaler()
    suspend: bool = False


class RayJobSpec(Wire, frozen=True):
    """A RayJob's `spec`."""

    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: Literal["", "K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"] = ""
    submitter_pod_template: PodTemplate | None = None
    shutdown_after_job_finishes: bool = False
    ttl_seconds_after_finished: Count = 0
    active_deadline_seconds: Count | None = None
    suspend: bool = False


class _LeaderWorkerTemplate(Wire, frozen=True):
    """A LeaderWorkerSet's `leaderWorkerTemplate`."""

    worker_template: PodTemplate = PodTemplate()
    leader_template: PodTemplate | None = None
    size: Count = 1
    restart_policy: str = ""


class LeaderWorkerSpec(Wire, frozen=True):
    """A LeaderWorkerSet's `spec`."""

    leader_worker_template: _LeaderWorkerTemplate = _LeaderWorkerTemplate()
    replicas: Count = 1
    startup_policy: Literal["", "LeaderCreated", "LeaderReady"] = ""


class _Gpu(Wire, frozen=True):
    """The `gpu` of a Spark driver or executor."""

    name: str
    quantity: Count


class SparkRole(TemplateMetadata, frozen=True):
    """A SparkApplication's `driver` or `executor`."""

    template: PodTemplate = PodTemplate()
    instances: Count | None = None
    pod_name: str = ""
    image: str = ""
    cores: Count | None = None
    core_request: str = ""
    core_limit: str = ""
    memory: str = ""
    memory_overhead: str = ""
    gpu: _Gpu | None = None
    scheduler_name: str = ""
    priority_class_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Json = {}
    tolerations: tuple[Json, ...] = ()
    sidecars: tuple[Json, ...] = ()
    init_containers: tuple[Json, ...] = ()
    termination_grace_period_seconds: Count | None = None


class _SparkConf(Wire, frozen=True):
    """The keys of `sparkConf` that size pods. Others may hold secrets."""

    executors: str = field(default="", name="spark.executor.instances")
    driver_cores: str = field(default="", name="spark.driver.cores")
    executor_cores: str = field(default="", name="spark.executor.cores")
    driver_memory: str = field(default="", name="spark.driver.memory")
    executor_memory: str = field(default="", name="spark.executor.memory")


class _DynamicAllocation(Wire, frozen=True):
    """A SparkApplication's `dynamicAllocation`."""

    enabled: bool = False
    initial_executors: Count = 0
    min_executors: Count = 0


class _SparkRestartPolicy(Wire, frozen=True):
    """A SparkApplication's `restartPolicy`."""

    type: Literal["", "Never", "OnFailure", "Always"] = ""
    on_failure_retries: Count = 0


class _BatchOptions(Wire, frozen=True):
    """A SparkApplication's `batchSchedulerOptions`."""

    queue: str = ""
    priority_class_name: str = ""


class SparkSpec(Wire, frozen=True):
    """A SparkApplication's `spec`."""

    type: str = ""
    image: str = ""
    driver: SparkRole = SparkRole()
    executor: SparkRole = SparkRole()
    spark_conf: _SparkConf = _SparkConf()
    node_selector: dict[str, str] = {}
    memory_overhead_factor: str = ""
    dynamic_allocation: _DynamicAllocation = _DynamicAllocation()
    restart_policy: _SparkRestartPolicy = _SparkRestartPolicy()
    batch_scheduler_options: _BatchOptions = _BatchOptions()
    time_to_live_seconds: Count | None = None
    suspend: bool = False


def body_with(spec: type[Wire]) -> type[Wire]:
    """The schema of a kind that has this `spec`."""
    members = [("spec", spec, spec()), ("status", Status, Status())]
    return defstruct(f"{spec.__name__}Body", members, bases=(Wire,), frozen=True)  # type: ignore[return-value]
