"""Which operator's job a pod belongs to. This is all that a cluster without such jobs ever imports or calls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pumice.api import kinds
from pumice.api.objects import Kind, Object, Resource
from pumice.api.pod import Pod
from pumice.api.store import Store

OperatorJob = Resource[Any]
JobKey = tuple[Kind[OperatorJob], str]

GANG_ANNOTATION = "scheduling.pumice/gang"
"""On a PodGroup that pumice made for a job: its stage or group. It is empty for the first stage."""

JOB_KINDS = frozenset(kinds.OPERATOR_JOBS)

_BY_NAME = {(kind.api_version, kind.name): kind for kind in kinds.OPERATOR_JOBS}
_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name", kinds.LEADER_WORKER_SET
# Where something stands between a job and its pods, a label names the job. By the kind of an object's controller:
_LABELS = {
    "Job": (("jobset.sigs.k8s.io/jobset-name", kinds.JOB_SET), ("training.kubeflow.org/job-name", kinds.MPI_JOB)),
    "StatefulSet": (_LEADER_WORKER_SET,),
    "Pod": (("sparkoperator.k8s.io/app-name", kinds.SPARK_APPLICATION), _LEADER_WORKER_SET),
}


def job_key(obj: Object) -> JobKey | None:
    """The job that made an object, whether or not that job exists."""
    if (owner := obj.controller) is None:
        return None
    if kind := _BY_NAME.get((owner.api_version, owner.kind)):
        return kind, f"{obj.namespace}/{owner.name}"
    for label, kind in _LABELS.get(owner.kind, ()):
        if name := obj.labels.get(label):
            return kind, f"{obj.namespace}/{name}"
    return None


def operator_job(store: Store, obj: Object) -> OperatorJob | None:
    return store.get(*key) if obj.owners and (key := job_key(obj)) else None


def submitted_job(store: Store, job: OperatorJob) -> OperatorJob:
    """What the user made: the TrainJob of a JobSet, the RayJob of a RayCluster, else the job itself."""
    return operator_job(store, job) or job


def descendants(store: Store, job: Object) -> Iterator[Object]:
    """All that a job owns, however indirectly."""
    seen, owners = {job.uid}, [job]
    for owner in owners:
        for kind in list(store.kinds_owned_by(owner.uid)):
            found = [each for each in store.owned(kind, owner.uid).values() if each.uid not in seen]
            seen.update(each.uid for each in found)
            owners += found
            yield from found


def pods_of(store: Store, job: Object) -> list[Pod]:
    return [each for each in descendants(store, job) if isinstance(each, Pod)]
