"""PyTorchJob and MPIJob."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from pumice.api.kinds import BATCH_JOB
from pumice.api.operator_jobs import MpiSpec, PyTorchSpec, ReplicaSpec, RunPolicy
from pumice.api.operators.description import Description, PodSet, labelled
from pumice.api.operators.membership import OperatorJob

_PREFIX = "training.kubeflow.org/"
REPLICA_TYPE, JOB_ROLE, _INDEX = f"{_PREFIX}replica-type", f"{_PREFIX}job-role", f"{_PREFIX}replica-index"
_AWAIT_MASTER = {  # the init container that the operator gives each worker
    "name": "init-pytorch",
    "image": "alpine",
    "resources": {"requests": {"cpu": "50m", "memory": "10Mi"}, "limits": {"cpu": "100m", "memory": "20Mi"}},
}


def pytorch_job(job: OperatorJob) -> Description:
    spec: PyTorchSpec = job.body.spec
    roles, elastic = spec.pytorch_replica_specs, spec.elastic_policy
    chief = "master" if roles.master else "worker"
    fewest = (elastic.max_replicas if elastic.min_replicas is None else elastic.min_replicas) if elastic else None

    def pod_set(role: str, given: ReplicaSpec) -> PodSet:
        others = given.template.spec.get("initContainers") or []
        if role != chief and isinstance(others, list):
            given = replace(given, template=labelled(given.template, {}, initContainers=[*others, _AWAIT_MASTER]))
        return PodSet(
            **_common(job, "pytorchjob-controller", role, given, REPLICA_TYPE, given.restart_policy or "OnFailure"),
            field=f"spec.pytorchReplicaSpecs.{role.title()}.template",
            name=f"{job.name}-{role}-{{index}}",
            replicas=1 if given.replicas is None else given.replicas,
            labels=lambda index: {_INDEX: str(index)} | ({JOB_ROLE: "master"} if (role, index) == (chief, 0) else {}),
            minimum=fewest if role == "worker" else None,
        )

    sets = [pod_set(role, given) for role, given in (("master", roles.master), ("worker", roles.worker)) if given]
    return _description(spec.run_policy, sets, chief, ends_with_any=elastic is not None)


def mpi_job(job: OperatorJob) -> Description:
    spec: MpiSpec = job.body.spec
    roles, is_worker_too, sets = spec.mpi_replica_specs, spec.run_launcher_as_worker, []
    if given := roles.worker:
        workers = PodSet(
            **_common(job, "mpi-operator", "worker", given, JOB_ROLE, given.restart_policy or "Never"),
            field="spec.mpiReplicaSpecs.Worker.template",
            name=f"{job.name}-worker-{{index}}",
            replicas=given.replicas or 0,
            labels=lambda index: {_INDEX: str(index + is_worker_too)},
        )
        sets.append(workers)
    if given := roles.launcher:
        is_staged = bool(sets) and spec.launcher_creation_policy == "WaitForWorkersReady"
        common = _common(job, "mpi-operator", "launcher", given, JOB_ROLE, given.restart_policy or "OnFailure")
        common["on_failure"] = "FailJob"  # its Job has tried again already
        launcher = PodSet(
            **common,
            field="spec.mpiReplicaSpecs.Launcher.template",
            name=f"{job.name}-launcher",
            kind=BATCH_JOB,
            spec={"backoffLimit": spec.run_policy.backoff_limit},
            labels=lambda _: {_INDEX: "0"} if is_worker_too else {},
            after=(("worker", "Ready"),) if is_staged else (),
            minimum=0 if is_staged else None,
        )
        sets.append(launcher)
    return _description(spec.run_policy, sets, "launcher")


def _common(
    job: OperatorJob, operator: str, role: str, given: ReplicaSpec, role_label: str, restart_policy: str
) -> dict[str, Any]:
    labels = {f"{_PREFIX}job-name": job.name, f"{_PREFIX}operator-name": operator, role_label: role}
    in_place = "Never" if restart_policy == "ExitCode" else restart_policy
    return {
        "role": role,
        "template": labelled(given.template, labels, restartPolicy=in_place),
        "on_failure": "FailJob" if restart_policy == "Never" else "Recreate",
    }


def _description(policy: RunPolicy, sets: list[PodSet], chief: str, *, ends_with_any: bool = False) -> Description:
    return Description(
        pod_sets=tuple(sets),
        is_suspended=policy.suspend,
        minimum=policy.scheduling_policy.min_available,
        queue=policy.scheduling_policy.queue,
        priority_class=policy.scheduling_policy.priority_class,
        ends_with=(chief,),
        ends_with_any=ends_with_any,
        retries=policy.backoff_limit,
        deadline_seconds=policy.active_deadline_seconds,
        clean_up=policy.clean_pod_policy or "None",
        ttl_seconds=policy.ttl_seconds_after_finished,
    )
