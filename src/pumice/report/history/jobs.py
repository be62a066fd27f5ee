"""The part of a history that says which jobs there were, and when each waited and ran."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from pumice.accounts.figures import OTHER_SCHEDULERS
from pumice.api import gpu_amounts
from pumice.api.automatic_groups import awaits_group, has_group
from pumice.api.gang_requests import REQUESTED, requested_key
from pumice.api.kinds import JOB, POD, POD_GROUP
from pumice.api.objects import Kind, Object, object_key
from pumice.api.operators.membership import GANG_ANNOTATION, operator_job, submitted_job
from pumice.api.pod import Pod
from pumice.api.queue import DEFAULT_QUEUE, QUEUE_ANNOTATION
from pumice.api.queue_choice import queue_for
from pumice.api.store import Store
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Minimum, gang_key
from pumice.controllers.automatic_groups import group_name
from pumice.plugins import gpus
from pumice.report.history.records import RUNNING, WAITING, History, Interruption, JobRow, Wait
from pumice.report.waits import why_job_waits, why_pod_waits

_JOB_WAITS = ("", "Pending", "Restarting")
_JOB_IS_STOPPED = ("Restarting", "Aborting", "Aborted", "Terminating", "Terminated", "Failed")
_JOB_IS_OVER = ("Completing", "Completed", "Aborted", "Terminated", "Failed")
_GROUP_WAITS = ("", "Pending", "Inqueue")

_Key = tuple[Kind[Any], str]


class Entry(Struct, eq=False, gc=False):
    """A job that may yet change. It lasts while it has pods, or an object of its own."""

    row: JobRow
    key: _Key
    subject: str  # the key of that object
    group: _Key | None = None  # once its PodGroup has been seen
    is_deleted: bool = False  # its Job was, before it was over
    pending: dict[str, Pod] = {}  # by UID
    running: int = 0
    asked: float = 0  # GPUs, by the pods that are pending or running
    came_running: bool = False
    ending: str = "deleted"
    wait: Wait | None = None
    interruption: Interruption | None = None  # the last, until it is next given a node


class JobTracker:
    """Keeps the rows of jobs and waits.

    With `backdate`, a job that is there at the start waits from its creation. Unless it `sees_jobs`, a Volcano Job is
    known by its PodGroup and its pods.
    """

    def __init__(self, history: History, *, backdate: bool, sees_jobs: bool) -> None:
        self.on_wait: Callable[[Entry, Wait], None] | None = None
        self.entries: dict[_Key, Entry] = {}
        self.stale: dict[Entry, None] = {}
        self._history = history
        self._backdate, self._sees_jobs = backdate, sees_jobs

    def entry_of_pod(self, cluster: Cluster, pod: Pod) -> Entry:
        owner = pod.controller if pod.owners else None
        if owner and _is_job(owner.api_version, owner.kind):
            return self._entry((JOB, owner.uid), object_key(pod.namespace, owner.name), pod)
        if owner and (job := operator_job(cluster.store, pod)) and not _has_operators_group(cluster, pod):
            entry = self._entry((job.kind, job.key), job.key, pod)
            entry.row.name = submitted_job(cluster.store, job).key
            return entry
        rules = cluster.jobs.rules
        if rules and (requested := requested_key(pod)) and (has_group(pod) or rules.awaits_group(pod)):
            entry = self._entry((POD_GROUP, requested), requested, pod)
            entry.row.name = requested.rpartition("-")[0]
            return entry
        if (key := _gang_of(cluster, pod)) is None:
            return self._entry((POD, pod.uid), pod.key, pod)
        entry = self._entry(key, key[1], pod)
        if owner and key[1].endswith(group_name(pod)):  # a UID says nothing to people
            entry.row.name = object_key(pod.namespace, owner.name)
        return entry

    def entry_of(self, obj: Object) -> Entry | None:
        """Of a Job or a PodGroup."""
        owner = obj.controller
        if owner and obj.kind is POD_GROUP and _is_job(owner.api_version, owner.kind):
            return self.entries.get((JOB, owner.uid))
        return self.entries.get((obj.kind, obj.uid if obj.kind is JOB else obj.key))

    def see(self, cluster: Cluster, obj: Any, *, is_gone: bool) -> None:
        """A Job or a PodGroup has changed."""
        entry = self.entry_of(obj)
        if entry is None and not is_gone and self._waits_for_pods(obj):
            if (owner := obj.controller) and obj.kind is POD_GROUP and _is_job(owner.api_version, owner.kind):
                entry = self._entry((JOB, owner.uid), object_key(obj.namespace, owner.name), obj)
            else:
                entry = self._entry((obj.kind, obj.uid if obj.kind is JOB else obj.key), obj.key, obj)
            entry.row.queue = queue_for(cluster.store, obj.namespace, obj.body.spec.queue)
            if obj.kind is not JOB:
                least = Minimum.of(obj)
                entry.row.pods, entry.row.gpus = least.members, gpu_amounts.sizes(least.resources).asked
        if entry is not None:
            self.stale[entry] = None
            if obj.kind is not JOB:
                entry.group = obj.kind, obj.key
            elif (is_gone or obj.deleted is not None) and obj.body.status.state.phase not in _JOB_IS_OVER:
                entry.is_deleted = True
            if obj.kind is JOB and not is_gone and not entry.row.pods:
                entry.row.pods, entry.row.gpus = obj.body.spec.replicas, gpus.asked_by_job(cluster.store, obj)

    def refuse(self, cluster: Cluster, obj: Any) -> None:
        """A Job or a pod was kept out by the state of the cluster, and so never starts."""
        history = self._history
        if obj.kind is JOB:
            queue, pods, size = obj.body.spec.queue, obj.body.spec.replicas, gpus.asked_by_job(cluster.store, obj)
        else:
            queue, pods, size = (
                obj.annotations.get(QUEUE_ANNOTATION),
                1,
                gpu_amounts.sizes(obj.spec.requests.amounts).asked,
            )
        queue = queue_for(cluster.store, obj.namespace, queue)
        row = JobRow(next(history.job_ids), obj.key, queue, history.now, size, pods, "refused")
        row.end = history.now
        history.retire(history.jobs.add(row))

    def is_stopped(self, cluster: Cluster, entry: Entry) -> bool:
        """Whether it is a Job whose controller is taking its pods down."""
        job = self._subject(cluster.store, entry)
        return job is not None and job.kind is JOB and job.body.status.state.phase in _JOB_IS_STOPPED

    def catch_up(self, cluster: Cluster) -> None:
        history = self._history
        for entry in self.stale:
            row, subject = entry.row, self._subject(cluster.store, entry)
            row.pods, row.gpus = max(row.pods, entry.running + len(entry.pending)), max(row.gpus, entry.asked)
            wants_pods = subject and (subject.kind is JOB or row.started is None) and self._waits_for_pods(subject)
            if entry.running:
                self._end_wait(entry)
                if row.started is None:
                    row.started, row.waited = history.now, None if entry.came_running and not row.waited else row.waited
                row.state, row.end = RUNNING, None
            elif (entry.pending or wants_pods) and not entry.is_deleted:
                if entry.wait is None:
                    is_first = row.started is None and row.end is None
                    entry.wait = history.waits.add(Wait(row.id, row.arrived if is_first else history.now))
                    if self.on_wait:
                        self.on_wait(entry, entry.wait)
                row.state, row.end = WAITING, None
            else:
                self._end_wait(entry)
                if row.end is None:
                    row.state, row.end = "deleted" if entry.is_deleted else entry.ending, history.now
                if subject is None and not entry.pending:
                    del self.entries[entry.key]
                    history.retire(row)
        self.stale.clear()

    def why(self, cluster: Cluster, entry: Entry, store: Store) -> str:
        """What keeps it or some of its pods waiting, as the objects in `store` say; empty if nothing does."""
        if not entry.is_deleted and (pod := next(iter(entry.pending.values()), None)):
            name_queue(cluster, entry, pod)
            return why_pod_waits(store.get(POD, pod.key) or pod)
        subject = self._subject(store, entry) if entry.wait else None
        return why_job_waits(store, subject) if subject else ""

    def _subject(self, store: Store, entry: Entry) -> Any:
        kind, identity = entry.key
        if kind is JOB and not self._sees_jobs:
            return store.get(*entry.group) if entry.group else None
        found = None if kind is POD else store.get(kind, entry.subject)
        return found if found is not None and (kind is not JOB or found.uid == identity) else None

    def _waits_for_pods(self, obj: Any) -> bool:
        """A Job gets no pods until it is admitted, and nor does the PodGroup of an operator."""
        if obj.deleted is not None or GANG_ANNOTATION in obj.annotations or REQUESTED in obj.annotations:
            return False
        if obj.kind is JOB:
            return obj.body.status.state.phase in _JOB_WAITS
        if (owner := obj.controller if obj.kind is POD_GROUP else None) is None:
            return False
        is_a_jobs = _is_job(owner.api_version, owner.kind)
        stands_for_owner = not self._sees_jobs if is_a_jobs else not obj.name.endswith(owner.uid)
        return stands_for_owner and obj.body.status.phase in _GROUP_WAITS

    def _entry(self, key: _Key, subject: str, first: Object) -> Entry:
        if (entry := self.entries.get(key)) is None:
            history = self._history
            made = round(first.created - history.origin, 6)
            arrived = made if self._backdate and first.created and made < -1 else history.now
            row = history.jobs.add(JobRow(next(history.job_ids), subject, DEFAULT_QUEUE, arrived))
            entry = self.entries[key] = Entry(row, key, subject)
        return entry

    def _end_wait(self, entry: Entry) -> None:
        history, wait, entry.wait = self._history, entry.wait, None
        if wait is not None and wait.start == history.now:
            del history.waits.rows[wait]
        elif wait is not None:
            wait.end, entry.row.waited = history.now, round((entry.row.waited or 0) + history.now - wait.start, 6)
            history.retire(wait)


def name_queue(cluster: Cluster, entry: Entry, pod: Pod) -> None:
    """The scheduler has the last word, since a configuration's rules may choose the queue."""
    if (placement := cluster.placements.by_uid.get(pod.uid)) and placement.job:
        entry.row.queue = placement.job.queue.name
    elif waiting := cluster.waiting.get(pod.uid):
        entry.row.queue = waiting[0].queue.name
    elif not cluster.serves(pod):
        entry.row.queue = OTHER_SCHEDULERS
    elif (
        cluster.applications is None and not entry.row.pods
    ):  # it has come and gone since the change that is being read
        entry.row.queue = cluster.job_of(pod, cluster.gang_of(pod)).queue.name


def _is_job(api_version: str, kind: str) -> bool:
    return kind == JOB.name and api_version == JOB.api_version


def _has_operators_group(cluster: Cluster, pod: Pod) -> bool:
    """Whether it names a group that pumice did not make for it. Such a group may wait before it has pods."""
    group = cluster.store.get(*key) if (key := gang_key(pod)) else None
    return key is not None and (group is None or GANG_ANNOTATION not in group.annotations)


def _gang_of(cluster: Cluster, pod: Pod) -> _Key | None:
    """None for pods that start one by one, though they be in an automatic group or in an application."""
    if awaits_group(cluster.store, pod):
        return POD_GROUP, object_key(pod.namespace, group_name(pod))
    key, gang = gang_key(pod), cluster.gang_of(pod)
    if key is None:
        return gang.key if gang and gang.application and gang.application.roles else None
    return None if key[1].endswith(group_name(pod)) and (not gang or gang.minimum.members <= 1) else key
