"""The kinds of job whose operators pumice knows. Another takes a line here, in `kinds` and in `operator_jobs`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pumice.api import kinds
from pumice.api.objects import Kind
from pumice.api.operators import job_set, kubeflow, leader_worker_set, ray, spark, train_job
from pumice.api.operators.description import Description
from pumice.api.operators.membership import OperatorJob
from pumice.api.pod import Pod
from pumice.api.store import Store


class Operator(NamedTuple):
    """What is known of one kind of job."""

    describe: Callable[[OperatorJob, Store, Pod | None], Description]
    place_of: Callable[[Pod], tuple[str, str]]  # which of the job's like groups a pod is in, if it has any; its role
    success: str = "Succeeded"  # the type of the condition that says so


def _by_spec(describe: Callable[[OperatorJob], Description], role_label: str = "", **more: str) -> Operator:
    return Operator(lambda job, _store, _pod: describe(job), lambda pod: ("", pod.labels.get(role_label, "")), **more)


OPERATORS: Mapping[Kind[Any], Operator] = {
    kinds.PYTORCH_JOB: _by_spec(kubeflow.pytorch_job, kubeflow.REPLICA_TYPE),
    kinds.MPI_JOB: _by_spec(kubeflow.mpi_job, kubeflow.JOB_ROLE),
    kinds.JOB_SET: _by_spec(job_set.job_set, job_set.REPLICATED_JOB, success="Completed"),
    kinds.RAY_CLUSTER: _by_spec(ray.ray_cluster, ray.GROUP),
    kinds.RAY_JOB: _by_spec(ray.ray_job),
    kinds.SPARK_APPLICATION: _by_spec(spark.spark_application, spark.ROLE),
    kinds.TRAIN_JOB: Operator(lambda job, store, _: train_job.train_job(job, store), lambda _: ("", ""), "Complete"),
    kinds.LEADER_WORKER_SET: Operator(
        lambda job, _, pod: leader_worker_set.leader_worker_set(job, pod), leader_worker_set.group_and_role
    ),
}


def describe(job: OperatorJob, store: Store, member: Pod | None = None) -> Description:
    """Raises `FieldError` for a job of which its operator could make nothing."""
    return OPERATORS[job.kind].describe(job, store, member)
