"""What a pod, its PodGroup or its Job declares of its run time. The scheduler knows nothing else about it."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from pumice.api.errors import FieldError
from pumice.api.kinds import BATCH_JOB, JOB
from pumice.api.objects import Kind, Object, Resource, object_key
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.api.times import parse_duration, parse_time

EXPECTED_RUN_TIME = "scheduling.pumice/expected-run-time"

UNKNOWN = math.inf
"""The run time, or the end, of a pod that declares nothing. Such a pod ends before no deadline."""


def run_time(pod: Pod, group: Object | None, store: Store) -> float:
    """For how many seconds a pod will run, at most. `group` is its PodGroup, and `store` has its Job."""
    if group is None and not pod.annotations and not pod.owners:
        return UNKNOWN if pod.spec.deadline_seconds is None else pod.spec.deadline_seconds
    return _run_time(pod, group, job_of(pod, store))


def group_run_time(group: Object, store: Store) -> float:
    """What a PodGroup or its Job declares, whether or not it has pods."""
    return _estimate(group, None, job_of(group, store))


def estimate(pod: Pod, group: Object | None, store: Store) -> float:
    """What is declared of a pod's run time, deadlines apart."""
    return _estimate(pod, group, job_of(pod, store))


def end_time(pod: Pod, group: Object | None, store: Store, started: float) -> float:
    """When a pod that started then will have ended. A time in the past means that it has overrun."""
    job = job_of(pod, store)
    end = started + _run_time(pod, group, job)
    # A batch/v1 Job's deadline counts from the Job's own start, which may be long before its pod's.
    if job is not None and (deadline := _deadline_of(job)) is not None:
        with suppress(FieldError):
            end = min(end, parse_time(job.body.status.start_time) + deadline)
    return end


def _run_time(pod: Pod, group: Object | None, job: Resource[Any] | None) -> float:
    seconds = _estimate(pod, group, job)
    for deadline in (pod.spec.deadline_seconds, _deadline_of(job)):
        if deadline is not None:
            seconds = min(seconds, deadline)
    return seconds


def _estimate(pod: Object, group: Object | None, job: Resource[Any] | None) -> float:
    """The most specific estimate counts: the pod's, then its group's, then its Job's."""
    for holder in (pod, group, job):
        text = None if holder is None else holder.annotations.get(EXPECTED_RUN_TIME)
        if text and (seconds := _seconds(text)) < UNKNOWN:
            return seconds
    if job is not None and job.kind is JOB and job.body.spec.running_estimate:
        return _seconds(job.body.spec.running_estimate)
    return UNKNOWN


def _seconds(text: str) -> float:
    """A bad duration declares nothing. In a file it is an error, but a cluster's objects are taken as they are."""
    try:
        return seconds if (seconds := parse_duration(text)) > 0 else UNKNOWN
    except FieldError:
        return UNKNOWN


def job_of(pod: Object, store: Store) -> Resource[Any] | None:
    for owner in pod.owners:
        if owner.kind == "Job":
            kind: Kind[Any] = JOB if owner.api_version == JOB.api_version else BATCH_JOB
            job: Resource[Any] | None = store.get(kind, object_key(pod.namespace, owner.name))
            if job is not None and job.uid == owner.uid:
                return job
    return None


def _deadline_of(job: Resource[Any] | None) -> int | None:
    return job.body.spec.active_deadline_seconds if job is not None and job.kind is BATCH_JOB else None
