"""The ClusterQueue and the priority that Kueue gives a job, and its place in line."""

from __future__ import annotations

from typing import Any

from pumice.api import kueue
from pumice.api.gang_requests import kueue_gang
from pumice.api.kinds import (
    CLUSTER_QUEUE,
    COHORT,
    DEPLOYMENT,
    LOCAL_QUEUE,
    NAMESPACE,
    REPLICA_SET,
    RESOURCE_FLAVOR,
    WORKLOAD_PRIORITY_CLASS,
)
from pumice.api.objects import Object
from pumice.api.owners import label_of, lineage
from pumice.api.pod import Pod
from pumice.api.selectors import compile_selector
from pumice.api.wire import printable
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.job_rules import JobRules
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue
from pumice.framework.sharing import JobOrder
from pumice.plugins.kueue.quota import LendingLimits
from pumice.plugins.kueue.tree import Tree, leaf_name


class KueueJobs(JobRules):
    """Kueue's rules. They leave alone a job that names no LocalQueue, unless its namespace has one called `default`."""

    leaf_kind = CLUSTER_QUEUE
    kinds = (CLUSTER_QUEUE, COHORT, LOCAL_QUEUE, RESOURCE_FLAVOR, WORKLOAD_PRIORITY_CLASS, NAMESPACE)
    labels = (kueue.QUEUE_NAME, kueue.PRIORITY_CLASS)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.store)
        self.tree = Tree(cluster.store)
        self._cluster = cluster
        self._lending_limits: dict[Queue, LendingLimits] = {}

    def awaits_group(self, pod: Pod) -> bool:
        return kueue_gang(self.store, pod) is not None

    def job_of(self, obj: Object, member: Pod | None, priority: int) -> Job:
        sources, cluster = self.sources(obj, member), self._cluster
        if not (key := kueue.local_queue_key(self.store.of(LOCAL_QUEUE), sources)):
            return Job(obj, cluster.queues.get(self.unmanaged), priority)
        if (local := self.store.get(LOCAL_QUEUE, key)) is None:
            return self._barred(obj, key, f"LocalQueue {printable(key)} does not exist")
        name = local.body.spec.cluster_queue
        if (target := self.store.get(CLUSTER_QUEUE, name)) is None:
            return self._barred(obj, name, f"ClusterQueue {printable(name)}, of LocalQueue {key}, does not exist")
        if not compile_selector(target.body.spec.namespace_selector).matches(cluster.namespace_labels(obj.namespace)):
            return self._barred(obj, name, f"the namespaceSelector of ClusterQueue {name} leaves out its namespace")
        if named := label_of(sources, kueue.PRIORITY_CLASS):
            if (found := self.store.get(WORKLOAD_PRIORITY_CLASS, named)) is not None:
                priority = found.body.value
            elif member is None or not member.node_name:  # one that runs goes on using its quota
                return self._barred(obj, name, f"WorkloadPriorityClass {printable(named)} does not exist")
        queue = cluster.queues.get(leaf_name(name))
        top = self.tree.quotas.get(queue.path[-2].name)
        if top is None or not top.kept_below:
            return Job(obj, queue, priority)
        limits = self._lending_limits
        return Job(obj, queue, priority, (limits.get(queue) or limits.setdefault(queue, self._limits_of(queue)),))

    def usual_queue(self, namespace: str) -> str:
        local = self.store.get(LOCAL_QUEUE, f"{namespace}/default")
        name = local.body.spec.cluster_queue if local else ""
        return leaf_name(name) if name in self.store.of(CLUSTER_QUEUE) else self.unmanaged

    def forget_queues(self) -> None:
        """Those that no ClusterQueue defines any more."""
        self._lending_limits = {key: each for key, each in self._lending_limits.items() if key.name in self.tree.quotas}

    def queued_at(self, job: Job) -> float:
        """When the job was submitted. Each pod of a Deployment is a job of its own."""
        chain = lineage(self.store, job.obj)
        return next((each for each in chain if each.kind not in (DEPLOYMENT, REPLICA_SET)), job.obj).created

    def _limits_of(self, queue: Queue) -> LendingLimits:
        return LendingLimits(queue, self.tree.quotas)

    def _barred(self, obj: Object, name: str, problem: str) -> Job:
        return Job(obj, self._cluster.jobs.access.stand_in(name, problem), 0)


def jobs_of(cluster: Cluster) -> KueueJobs:
    assert isinstance(cluster.jobs.rules, KueueJobs)
    return cluster.jobs.rules


class BySubmission(JobOrder):
    """The order in which a job that was evicted keeps its place, though its pods are new."""

    name = "kueue"

    def key(self, job: Job, gang: Gang | None) -> Any:
        return jobs_of(self.cluster).queued_at(job)
