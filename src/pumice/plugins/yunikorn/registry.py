"""The applications: each is placed in a queue by its first pod, and lasts until all its pods have ended."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from pumice.api.errors import FieldError
from pumice.api.kinds import NAMESPACE
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod
from pumice.api.quantity import spell
from pumice.api.wire import printable
from pumice.cluster.application_spec import ApplicationSpec, Refusal, Role
from pumice.cluster.applications import ApplicationRules
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, GangKey, Minimum
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue
from pumice.plugins.indexes import add_count_under, remove_under
from pumice.plugins.yunikorn import labels
from pumice.plugins.yunikorn.config import Partition
from pumice.plugins.yunikorn.placement import RECOVERY_QUEUE, Applicant, NoQueueError, place
from pumice.plugins.yunikorn.tree import Tree

APPLICATION: Kind[Any] = Kind("yunikorn.apache.org", "v1", "Application", "applications")


@dataclass(slots=True, eq=False)
class _Application:
    """The state of one application."""

    first: Pod | None = None
    group_queue: str | None = None  # that its PodGroup names, if it has one
    pods: int = 0  # that have not ended
    has_bound_pod: bool = False
    job: Job | None = None
    by_priority: dict[int, Job] = field(default_factory=dict)


class Applications(ApplicationRules):
    """All applications. A PodGroup keeps its own minimum and status, but is placed and charged as one of them."""

    def __init__(self, cluster: Cluster, partition: Partition) -> None:
        super().__init__()
        self.tree = Tree(cluster, partition)
        self._cluster = cluster
        self._rules = partition.rules
        self._applications: dict[Gang, _Application] = {}
        self._by_namespace: dict[str, dict[Gang, None]] = {}
        self._pending: dict[Hashable, dict[int, int]] = {}  # for each gang and queue: its children's priorities
        cluster.object_log(NAMESPACE)
        cluster.watch(NAMESPACE, self._namespace_changed)

    def key(self, pod: Pod) -> GangKey:
        """With its namespace, or a pod could join another team's application, and run in its queue as its user."""
        return APPLICATION, f"{pod.namespace}/{labels.application_of(pod)}"

    def count_member(self, pod: Pod, gang: Gang, sign: int) -> None:
        if gang.refusal or (gang.application and gang.application.roles):
            self.changed.setdefault(gang, False)
        if pod.status.ended:
            return
        application = self._applications.get(gang) or self._applications.setdefault(gang, _Application())
        application.pods += sign
        if sign > 0:
            application.has_bound_pod |= bool(pod.node_name)
            # A list after a restart comes in no useful order.
            is_first = application.first is None or pod.created < application.first.created
            if is_first:
                application.first = pod
            if is_first or (pod.node_name and application.job and application.job.queue.problem):
                self._take_in(gang, application)
        if not application.pods:
            self.changed.setdefault(gang, False)

    def count_waiting(self, pod: Pod, job: Job, gang: Gang, sign: int) -> None:
        if sign > 0 and gang.application and gang.application.roles:  # its binding may have failed
            self.changed.setdefault(gang, False)
        add_count_under(self._pending, gang, pod.priority, sign)
        if not job.queue.problem:
            self._count_upwards(job.queue, pod.priority, sign)

    def pending_priority(self, of: Gang | Queue) -> int:
        return max(self._pending.get(of, ()), default=0)

    def job_of(self, pod: Pod, gang: Gang) -> Job:
        application = self._applications.get(gang)
        if application is None or application.job is None:  # it has ended, and is only being asked about
            return Job(pod, self._nowhere("its application has ended"), pod.priority)
        if (job := application.by_priority.get(pod.priority)) is None:
            job = application.by_priority[pod.priority] = replace(application.job, priority=pod.priority)
        return job

    def job_of_gang(self, gang: Gang) -> Job | None:
        if gang.key[0] is not APPLICATION:
            if gang.group is None:
                self.changed.setdefault(gang, False)
                return None
            application = self._applications.setdefault(gang, _Application())
            if application.group_queue != gang.group.body.spec.queue:
                application.group_queue = gang.group.body.spec.queue
                self._take_in(gang, application)
        return self._applications[gang].job if gang in self._applications else None

    def enter_from_other_pool(self, pod: Pod) -> Job | None:
        gang = self._cluster.gang_of(pod)
        namespace = self._cluster.store.get(NAMESPACE, pod.namespace)
        applicant = _applicant(pod, namespace, gang.group.body.spec.queue if gang and gang.group else None)
        try:
            queue = self.tree.enter(place(applicant, self._rules, self.tree.configs), namespace)
        except NoQueueError:
            return None
        return Job(pod, queue, pod.priority, self.tree.accounts(queue, applicant.user))

    def leave_from_other_pool(self, job: Job) -> None:
        self.tree.leave(job.queue.name)

    def is_first_pod(self, pod: Pod, gang: Gang | None) -> bool:
        application = gang and self._applications.get(gang)
        return bool(application and application.first and application.first.uid == pod.uid)

    def is_over(self, gang: Gang) -> bool:
        return gang.group is None and not (gang in self._applications and self._applications[gang].pods)

    def retire(self, gang: Gang) -> None:
        if (application := self._applications.pop(gang, None)) is not None:
            self._take_out(gang, application.job)
            gang.job = None

    def _take_in(self, gang: Gang, application: _Application) -> None:
        source, former = application.first or gang.group, application.job
        assert source is not None
        name, is_group = gang.key[1].partition("/")[2], gang.key[0] is not APPLICATION
        namespace, user = self._cluster.store.get(NAMESPACE, source.namespace), labels.user_of(source)
        applicant = _applicant(source, namespace, application.group_queue)
        if (first := application.first) is not None and not first.node_name:
            for each in filter(None, (first, namespace)):
                self.doubts += [
                    (first, f"The annotation {key} of {each!r} {why}.") for key, why in labels.illegible(each)
                ]
        queue, spec = None, ApplicationSpec()
        try:
            queue = self.tree.enter(place(applicant, self._rules, self.tree.configs), namespace)
            if application.first and not is_group:
                spec = self._spec(application.first, queue, may_refuse=not application.has_bound_pod)
        except NoQueueError as error:
            if queue is not None:
                self.tree.leave(queue.name)
            if application.has_bound_pod:
                queue = self.tree.enter(RECOVERY_QUEUE, None)
            else:
                queue = self._nowhere(f"application {printable(name)} is rejected: {error}")
                spec = ApplicationSpec(refusal=Refusal("ApplicationRejected", f"A{queue.problem[1:]}."))
        accounts = () if queue.problem or queue.name == RECOVERY_QUEUE else self.tree.accounts(queue, user)
        obj = gang.group or Object.stand_in(APPLICATION, source.namespace, name, source.created)
        priority = application.first.priority if application.first else 0
        application.job = Job(obj, queue, priority, accounts, self.tree.slots(queue, accounts))
        application.by_priority = {}
        if not is_group:
            gang.application = spec
            gang.minimum = gang.minimum if former else Minimum(0)
        # The waiting pods move before the old queue can go, and its pending priorities with it.
        if former is not None:
            self._cluster.reconsider(gang)
            self._take_out(gang, former)
        self._by_namespace.setdefault(source.namespace, {})[gang] = None
        if former is not None or spec.refusal or spec.roles:
            self.changed[gang] = True

    def _take_out(self, gang: Gang, job: Job | None) -> None:
        if job is not None:
            remove_under(self._by_namespace, job.obj.namespace, gang)
            if not job.queue.problem:
                self.tree.leave(job.queue.name)

    def _spec(self, first: Pod, queue: Queue, *, may_refuse: bool) -> ApplicationSpec:
        try:
            roles = self._roles(first, queue)
        except NoQueueError:
            if may_refuse:
                raise
            roles = ()
        properties = self.tree.properties(queue)
        spec = ApplicationSpec(patience=properties.backoff_asks, rest_seconds=properties.backoff_delay)
        if not roles:
            return spec
        timeout, is_hard = labels.gang_parameters(first)
        message = f"There was no room for all of its task groups within {timeout} s, and its gang's style is Hard."
        on_timeout = Refusal("ResourceReservationTimeout", message) if is_hard else None
        return replace(spec, roles=roles, role_key=labels.TASK_GROUP_NAME, timeout=timeout, on_timeout=on_timeout)

    def _roles(self, first: Pod, queue: Queue) -> tuple[Role, ...]:
        try:
            roles = labels.task_groups(first)
        except FieldError as error:
            raise NoQueueError(f"the annotation {labels.TASK_GROUPS} of {first!r} cannot be read: {error}") from None
        if roles and self.tree.properties(queue).sorts_fairly:
            raise NoQueueError(f"it has task groups, and queue {queue.name} sorts applications by fair share")
        total: Counter[str] = Counter()
        for role in roles:
            total.update({name: amount * role.members for name, amount in role.template.spec.requests.charge})
        for name, amount in total.items():
            for each in queue.path:
                if amount > each.limit.get(name, amount):
                    needs, most = spell(name, amount), spell(name, each.limit[name])
                    raise NoQueueError(f"its task groups need {needs} {name}, and the max of {each.title} is {most}")
        return roles

    def _nowhere(self, why: str) -> Queue:
        queue = Queue("", self._cluster.queues)
        queue.problem, queue.parent = why, self._cluster.queues.root
        queue.path = queue, queue.parent
        return queue

    def _namespace_changed(self, old: Object | None, new: Object | None) -> bool:
        """Applications stay where they are, unless they were placed before their Namespace was known."""
        if new is not None and (old.annotations if old else {}) != new.annotations:
            for gang in list(self._by_namespace.get(new.name, ())):
                application = self._applications[gang]
                if old is None and (application.first or gang.group):
                    self._take_in(gang, application)
                elif application.job is not None:
                    self.tree.follow_namespace(application.job.queue.name, new, has_changed=True)
        return True

    def _count_upwards(self, queue: Queue, priority: int, sign: int) -> None:
        before = max(self._pending.get(queue, ()), default=None)
        add_count_under(self._pending, queue, priority, sign)
        after = max(self._pending.get(queue, ()), default=None)
        if before != after and queue.parent is not None:
            lift = self.tree.properties(queue).lift
            for highest, change in ((after, 1), (before, -1)):
                if highest is not None:
                    self._count_upwards(queue.parent, lift(highest), change)


def _applicant(source: Object, namespace: Object | None, group_queue: str | None) -> Applicant:
    tags = {"namespace": source.namespace}
    tags["namespace.parentqueue"] = namespace.annotations.get(labels.PARENT_QUEUE, "") if namespace else ""
    return Applicant(labels.user_of(source), labels.queue_of(source) or group_queue or "", tags)


def applications_of(cluster: Cluster) -> Applications:
    assert isinstance(cluster.applications, Applications)
    return cluster.applications
