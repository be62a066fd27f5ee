"""The queue and priority that KAI gives a job, and whether it may be evicted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pumice.api import kai
from pumice.api.gang_requests import kai_gang
from pumice.api.kinds import DEPLOYMENT, KAI_GROUP, KAI_QUEUE, PRIORITY_CLASS
from pumice.api.objects import Object, Resource
from pumice.api.owners import label_of
from pumice.api.pod import Pod
from pumice.api.queue import ROOT_QUEUE
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.job_rules import JobRules
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Account, UsageView

_DEFAULT_QUEUE = "default-queue"
_PROJECT, _PRIORITY_CLASS = "project", "priorityClassName"
_LOWEST_NOT_PREEMPTIBLE = 100
_HIGHEST_OF_USERS = 10**9  # above it are the system's classes, which a label cannot claim


def tree_name(queue: str) -> str:
    """The tree's own root has that name."""
    return f"{ROOT_QUEUE}/{queue}" if queue == ROOT_QUEUE else queue


class NotPreemptible(Account):
    """The part of a queue's work that cannot be evicted, and so must stay within its quota."""

    def __init__(self, queue: str) -> None:
        super().__init__(f"the work in queue {queue} that is not preemptible, and so must stay within quota,")


class KaiJobs(JobRules):
    """KAI's rules. They leave alone the pods of the default scheduler that name no queue."""

    leaf_kind = KAI_QUEUE
    kinds = (KAI_QUEUE, PRIORITY_CLASS)
    labels = (kai.QUEUE_LABEL, kai.PREEMPTIBILITY, _PROJECT, _PRIORITY_CLASS)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.store)
        self._tree, self._access = cluster.queues, cluster.jobs.access
        self._accounts: dict[str, NotPreemptible] = {}

    def set_quotas(self, quotas: Mapping[str, Mapping[str, int]]) -> None:
        self._accounts = {name: self._accounts.get(name) or NotPreemptible(name) for name in quotas}
        for name, account in self._accounts.items():
            account.limit = quotas[name]

    def awaits_group(self, pod: Pod) -> bool:
        return kai_gang(self.store, pod) is not None

    def job_of(self, obj: Object, member: Pod | None, priority: int) -> Job:
        sources = self.sources(obj, member)
        own = obj.body.spec if isinstance(obj, Resource) and obj.kind is KAI_GROUP else kai.GroupSpec()
        name = own.queue or label_of(sources, kai.QUEUE_LABEL)
        if not name and obj.kind is not KAI_GROUP and (not member or member.spec.scheduler_name == "default-scheduler"):
            return Job(obj, self._tree.get(self.unmanaged), priority)
        queue = self._tree.get(tree_name(name or label_of(sources, _PROJECT) or _DEFAULT_QUEUE))
        if queue.name == self.unmanaged:  # which is no way round the limits
            queue = self._access.stand_in(queue.name, f"queue {queue.name} does not exist")
        if own.priority_class_name not in self.store.of(PRIORITY_CLASS):
            priority = self._priority(own.priority_class_name or label_of(sources, _PRIORITY_CLASS), sources, member)
        said = own.preemptibility or label_of(sources, kai.PREEMPTIBILITY)
        if said == "preemptible" or (said != "non-preemptible" and priority < _LOWEST_NOT_PREEMPTIBLE):
            return Job(obj, queue, priority)
        accounts = [self._accounts[each.name] for each in queue.path if each.name in self._accounts]
        return Job(obj, queue, priority, tuple(accounts))

    def usual_queue(self, namespace: str) -> str:
        return _DEFAULT_QUEUE

    def recharged(self, current: Placement, job: Job) -> Job:
        """Running work ceases to be preemptible only if its quota has room for it, and a gang only as a whole."""
        was, gang = current.job, current.gang
        # At the start a group may be read after its pods, and that is another job, not a change to one.
        if was is None or was.obj.uid != job.obj.uid:
            return job
        added = [each for each in job.accounts if isinstance(each, NotPreemptible) and each not in was.accounts]
        if not added or (gang and any(each.job and added[0] in each.job.accounts for each in gang.placements.values())):
            return job
        amounts = tuple([each for each in gang.used.items() if each[1]]) if gang else current.amounts
        if not any(each.excess(amounts, UsageView.CLEARED) for each in added):
            return job
        return replace(job, accounts=tuple([each for each in job.accounts if not isinstance(each, NotPreemptible)]))

    def _priority(self, named: str, sources: Sequence[Object], member: Pod | None) -> int:
        if (value := self._value(named)) is not None:
            return value
        if member is not None and member.spec.priority_class:
            return member.priority
        owners = {reference.kind for each in sources for reference in each.owners}
        usual = "inference" if DEPLOYMENT.name in owners else "build" if "Notebook" in owners else "train"
        return self._value(usual) or 0

    def _value(self, name: str) -> int | None:
        found = self.store.get(PRIORITY_CLASS, name)
        return found.body.value if found and found.body.value <= _HIGHEST_OF_USERS else kai.SHIPPED_CLASSES.get(name)
