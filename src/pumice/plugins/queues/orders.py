"""The orders in which jobs can be taken."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pumice.api.errors import FieldError
from pumice.api.node_flavor import is_by_flavor
from pumice.api.times import parse_duration
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.framework.sharing import JobOrder

_WAITING_TIME_KEYS = ("volcano.sh/sla-waiting-time", "sla-waiting-time")


class ByPriority(JobOrder):
    """The order that puts higher priorities first."""

    name = "priority"

    def key(self, job: Job, gang: Gang | None) -> int:
        return -job.priority


class UnreadyFirst(JobOrder):
    """The order in which jobs start before any grows."""

    name = "gang"

    def key(self, job: Job, gang: Gang | None) -> bool:
        return gang is not None and gang.is_ready


class ByDominantShare(JobOrder):
    """The order that puts the job with the lowest dominant share first."""

    name = "drf"

    def key(self, job: Job, gang: Gang | None) -> float:
        return dominant_share(self.cluster, gang.used.items()) if gang is not None and gang.placed else 0.0


class ByDeadline(JobOrder):
    """The order that puts the earliest deadline first. Its argument is the waiting time of a job that states none."""

    name = "sla"

    def __init__(self, cluster: Cluster, args: float | None = None) -> None:
        super().__init__(cluster)
        self._default = args

    def key(self, job: Job, gang: Gang | None) -> float:
        return job.obj.created + waiting_time(job, self._default)


def dominant_share(cluster: Cluster, amounts: Iterable[tuple[str, int]]) -> float:
    """The largest part of any of the cluster's resources that so much would be."""
    most, total_of = 0.0, cluster.totals.allocatable
    for name, amount in amounts:
        if name != "pods" and (total := total_of(name)) and amount / total > most and not is_by_flavor(name):
            most = amount / total
    return most


def waiting_time(job: Job, default: float | None) -> float:
    """How long a job may be kept waiting."""
    for key in _WAITING_TIME_KEYS:
        if key in job.obj.annotations:
            try:
                if (seconds := parse_duration(job.obj.annotations[key])) > 0:
                    return seconds
            except FieldError:
                continue  # as in Volcano; a file gets a warning when it is read
    return default or math.inf
