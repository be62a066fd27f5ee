"""Deciding which job, queue and priority a pod or a gang is charged to."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from pumice.api.kinds import POD_GROUP, QUEUE_POLICY
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.pod_group import PodGroup
from pumice.api.queue import DEFAULT_QUEUE, QUEUE_ANNOTATION
from pumice.api.queue_choice import queue_for
from pumice.api.store import Store
from pumice.cluster.applications import ApplicationRules
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.job_rules import JobRules
from pumice.cluster.jobs import Job
from pumice.cluster.priorities import GroupPriorities
from pumice.cluster.protection import ProtectedWork
from pumice.cluster.queue_access import BarredQueue, QueueAccess
from pumice.cluster.queues import Account, Queue, QueueTree


class JobResolver:
    """The rules that give a pod or a gang its `Job`: its group's queue, QueuePolicies, priorities and protection."""

    def __init__(self, store: Store, queues: QueueTree) -> None:
        self._store, self._queues = store, queues
        self.access = QueueAccess(store, queues)
        self.priorities = GroupPriorities(store)
        self.protected = ProtectedWork(queues)
        self.applications: ApplicationRules | None = None
        self.rules: JobRules | None = None
        self.outer_accounts: dict[str, tuple[Account, ...]] = {}  # by queue: see `Flavors.outer_accounts`
        self._leaves: frozenset[str] = frozenset()  # of the tree, while some queue has a time limit or a budget

    def use_applications(self, rules: ApplicationRules) -> None:
        self.applications = rules

    def refresh(self) -> bool:
        """Takes in the policies, the rules and the tree as they now are. Tells whether any job may have changed."""
        is_stale = self.rules is not None and self.rules.is_stale
        if self.rules is not None:
            self.rules.is_stale = False
        specs = (policy.body.spec for policy in self._store.of(QUEUE_POLICY).values())
        limits_time = self.applications is None and any(spec.max_run_time or spec.budget for spec in specs)
        before, self._leaves = self._leaves, self._queues.leaves() if limits_time else frozenset()
        return self.access.refresh() or is_stale or before != self._leaves

    def of_pod(self, pod: Pod, gang: Gang | None) -> Job:
        """A pod with no group, or whose group is missing, is a job of its own."""
        if gang is not None and self.applications is not None:
            job = self._if_allowed(self.applications.job_of(pod, gang), pod.namespace)
        elif gang is not None and gang.job is not None:
            job = gang.job
        elif self.rules is not None:
            job = self._if_allowed(self.rules.job_of(pod, pod, pod.priority), pod.namespace)
        else:
            job = self._job(pod, self._queue_for(pod.namespace, pod.annotations.get(QUEUE_ANNOTATION)), pod.priority)
        return self.protected.charged(job, pod, gang) if self._queues.reclaims else job

    def of_placed_pod(self, pod: Pod, gang: Gang | None) -> Job:
        """A pod may come to run in a queue that it may not use: by naming its node, or by naming the queue afterwards.

        It is then charged as if it named none, so that it neither uses up that queue nor escapes its own. Nor does it
        escape a time limit or a budget by naming a queue in which nothing could have started.
        """
        if self.applications is not None and gang is not None:  # placement rules leave no other queue to charge
            return self.protected.charged(self.applications.job_of(pod, gang), pod, gang)
        job = self.of_pod(pod, gang)
        if self._may_be_charged(job.queue):
            return job
        rules, namespace = self.rules, pod.namespace
        own = self._queues.get(rules.usual_queue(namespace)) if rules else self._queue_for(namespace, None)
        job = self._job(job.obj, own if self._may_be_charged(own) else self._queues.get(DEFAULT_QUEUE), job.priority)
        return self.protected.charged(job, pod, gang)

    def recharged(self, current: Placement, job: Job) -> Job:
        """For a placed pod that has changed: no label or annotation protects room that it has borrowed."""
        return self.protected.recharged(current, self.rules.recharged(current, job) if self.rules else job)

    def of_gang(self, gang: Gang) -> Job | None:
        """None while it has neither a group nor an application."""
        if self.applications is None:
            return None if gang.group is None else self.of_group(gang.group, gang)
        job = self.applications.job_of_gang(gang)
        return job and self.protected.charged_for_minimum(self._if_allowed(job, job.obj.namespace), gang)

    def of_group(self, group: PodGroup, gang: Gang) -> Job:
        if gang.requeued_at > group.created:
            group = replace(group, created=gang.requeued_at)
        if self.applications is not None and (job := self.applications.job_of_gang(gang)):
            job = self._if_allowed(job, group.namespace)
        elif self.rules is not None:
            job = self.rules.job_of(group, gang.first_member, self.priorities.of(group, gang))
            job = self._if_allowed(job, group.namespace)
        else:
            job = self._job(
                group, self._queue_for(group.namespace, group.body.spec.queue), self.priorities.of(group, gang)
            )
        return self.protected.charged_for_minimum(job, gang)

    def of_planned_group(self, group: PodGroup, pods: Iterable[Pod]) -> Job:
        """The job that a group would be with pods that are yet to be made."""
        gang = Gang((group.kind, group.key))
        gang.group = group
        for pod in pods:
            gang.count_member(pod, 1)
            gang.first_member = gang.first_member or pod
        job = self.of_group(group, gang)
        self.priorities.forget(gang)
        return job

    def depends_on_members(self, gang: Gang) -> bool:
        """Whether its job may have changed with a pod. Most Volcano PodGroups say all there is to say themselves."""
        if gang.key[0] is not POD_GROUP or self.rules is not None:
            return True
        if (job := gang.job) is None:
            return False
        is_above_pods = job.priority > max(gang.pod_priorities, default=job.priority)
        return is_above_pods or gang in self.priorities.above_their_pods or bool(gang.opting_out or job.accounts)

    def _may_be_charged(self, queue: Queue) -> bool:
        return not isinstance(queue, BarredQueue) and (not self._leaves or queue.name in self._leaves)

    def _job(self, obj: Object, queue: Queue, priority: int) -> Job:
        return Job(obj, queue, priority, self.outer_accounts.get(queue.name, ()))

    def _queue_for(self, namespace: str, named: str | None) -> Queue:
        queue = self._queues.get(queue_for(self._store, namespace, named))
        return (self.access.allowed and self.access.barred(queue, namespace)) or queue

    def _if_allowed(self, job: Job, namespace: str) -> Job:
        barred = self.access.allowed and self.access.barred(job.queue, namespace)
        return replace(job, queue=barred) if barred else job
