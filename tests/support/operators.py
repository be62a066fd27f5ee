"""Operators' jobs, whose pods each ask for one CPU. Keywords such as `run_for` are the clock of their pods."""

from tests.support.timelines import clock_annotations, pod_spec, timed


def template(cpu=1, *, spec=None, **clock):
    return {"metadata": {"annotations": clock_annotations(**clock)}, "spec": pod_spec(cpu) | (spec or {})}


def _job(api_version, kind, name, spec, meta, at):
    return timed(api_version, kind, name, meta=meta, fields={"spec": spec}, **({"submit_at": at} if at else {}))


def pytorch_job(name, pods, *, spec=None, meta=None, at=None, pod=None, restart="OnFailure", **clock):
    roles = {
        role: {"replicas": count, "restartPolicy": restart, "template": template(spec=pod, **clock)}
        for role, count in (("Master", 1), ("Worker", pods - 1))
    }
    return _job("kubeflow.org/v1", "PyTorchJob", name, {"pytorchReplicaSpecs": roles} | (spec or {}), meta, at)


def mpi_job(name, pods, *, spec=None, meta=None, at=None, pod=None, **clock):
    roles = {
        role: {"replicas": count, "template": template(spec=pod, **clock)}
        for role, count in (("Launcher", 1), ("Worker", pods - 1))
    }
    return _job("kubeflow.org/v2beta1", "MPIJob", name, {"mpiReplicaSpecs": roles} | (spec or {}), meta, at)


def replicated(name, pods, *, replicas=1, after=None, pod=None, **clock):
    job = {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": template(spec=pod, **clock)}
    depends = {"dependsOn": [{"name": each, "status": status} for each, status in after.items()]} if after else {}
    return {"name": name, "replicas": replicas, "template": {"spec": job}} | depends


def job_set(name, pods=0, *, jobs=None, spec=None, meta=None, at=None, pod=None, **clock):
    jobs = jobs or [replicated("lead", 1, pod=pod, **clock), replicated("rest", pods - 1, pod=pod, **clock)]
    return _job("jobset.x-k8s.io/v1alpha2", "JobSet", name, {"replicatedJobs": jobs} | (spec or {}), meta, at)


def runtime(name="torch", *, jobs=None, policy=None, **clock):
    trainer = replicated("node", 1, **clock)
    trainer["template"]["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    spec = {"mlPolicy": {"numNodes": 1} | (policy or {}), "template": {"spec": {"replicatedJobs": jobs or [trainer]}}}
    return timed("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", name, fields={"spec": spec})


def train_job(name, pods, *, spec=None, meta=None, at=None, **_):
    given = {"runtimeRef": {"name": "torch"}, "trainer": {"numNodes": pods}} | (spec or {})
    return _job("trainer.kubeflow.org/v1alpha1", "TrainJob", name, given, meta, at)


def ray_spec(pods, group=None, pod=None, **clock):
    workers = {"groupName": "w", "replicas": pods - 1, "template": template(spec=pod, **clock)} | (group or {})
    return {"headGroupSpec": {"template": template(spec=pod, **clock)}, "workerGroupSpecs": [workers]}


def ray_cluster(name, pods, *, group=None, spec=None, meta=None, at=None, pod=None, **clock):
    return _job("ray.io/v1", "RayCluster", name, ray_spec(pods, group, pod, **clock) | (spec or {}), meta, at)


def ray_job(name, pods, *, spec=None, meta=None, at=None, pod=None, **clock):
    given = {"rayClusterSpec": ray_spec(pods, None, pod, **clock), "shutdownAfterJobFinishes": True} | (spec or {})
    return _job("ray.io/v1", "RayJob", name, given, meta, at)


def leader_worker_set(name, pods, *, groups=1, spec=None, meta=None, at=None, pod=None, **clock):
    given = {"replicas": groups, "leaderWorkerTemplate": {"size": pods, "workerTemplate": template(spec=pod, **clock)}}
    return _job("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, given | (spec or {}), meta, at)


def spark_application(name, pods, *, spec=None, meta=None, at=None, **clock):
    role = {"cores": 1, "memory": "512m", "annotations": clock_annotations(**clock)}
    given = {"type": "Scala", "image": "spark:4", "driver": role, "executor": role | {"instances": pods - 1}}
    return _job("sparkoperator.k8s.io/v1beta2", "SparkApplication", name, given | (spec or {}), meta, at)


ALL = [pytorch_job, mpi_job, job_set, train_job, ray_cluster, ray_job, leader_worker_set, spark_application]
