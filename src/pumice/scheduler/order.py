"""Who goes first within a queue."""

from __future__ import annotations

from typing import Any

from pumice.api.automatic_groups import lone_pod
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, task_priority
from pumice.cluster.jobs import Job
from pumice.framework.policy import Policy

Rank = tuple[Any, ...]
"""Lower goes first."""

_DIGITS = "0123456789"


def by_arrival(obj: Object) -> Rank:
    """Stamps are whole seconds, so names settle ties. Stem, length and then text put job-9 before job-10."""
    return obj.created, obj.key.rstrip(_DIGITS), len(obj.key), obj.key


class Order:
    """The policy's order of jobs, and of the pods within each."""

    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._keys = [use.plugin(cluster, use.args).key for use in policy.job_order]
        self._pods_by_priority = policy.pods_by_priority
        self._by_arrival = cluster.applications is not None  # an application may be all the pods of a namespace
        self._members = policy.member_order and policy.member_order.plugin(cluster, policy.member_order.args)

    def of_job(self, job: Job, gang: Gang | None) -> Rank:
        """By the policy's orders, then by arrival."""
        obj = job.obj
        if gang is not None and (owner := lone_pod(obj)):
            # Its group is made later and has a random name, which must not cost the pod its place in line.
            obj = gang.waiting.get(owner.uid, obj)
        rank = []
        for key in self._keys:
            rank.append(key(job, gang))
        return *rank, *by_arrival(obj), job.obj.uid  # the UID keeps a pod and a group of one name apart

    def of_member(self, pod: Pod) -> Rank:
        """Within a gang: by priority, then by the number that ends the name, so that tasks take turns."""
        index = int(pod.name[len(pod.name.rstrip(_DIGITS)) :] or 0)
        place = self._members.key(pod) if self._members else 0
        if self._by_arrival:
            return -task_priority(pod), pod.created, index, pod.key
        return -task_priority(pod) if self._pods_by_priority else 0, place, index, pod.created, pod.name
