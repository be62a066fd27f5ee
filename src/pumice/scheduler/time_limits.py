"""Time limits: a job that has run for its queue's `maxRunTime` is warned, and then evicted whole.

A job's time counts from its pods' `startTime`, which their owner cannot change, so it outlasts a restart.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pumice.api.effects import Create, Evict, Failure, Patch, RecordEvent
from pumice.api.errors import FieldError
from pumice.api.job import Action
from pumice.api.kinds import COMMAND, JOB, POD
from pumice.api.objects import Kind, Object, Owner, object_key
from pumice.api.pod import Pod
from pumice.api.queue_policy import TIME_LIMIT_AT
from pumice.api.run_times import UNKNOWN, group_run_time, run_time
from pumice.api.times import format_time, parse_time
from pumice.cluster.changes import Changes
from pumice.cluster.end_times import EndTimes
from pumice.cluster.gangs import GROUP_KINDS, Gang, Placement, as_one_job
from pumice.cluster.queue_access import bears_on_policies
from pumice.cluster.queues import Queue
from pumice.framework.extension import Extension, Wait
from pumice.framework.unit import PendingUnit
from pumice.framework.writes import Write
from pumice.plugins import gpus
from pumice.scheduler.restarts.expected import is_job
from pumice.scheduler.scheduler import Scheduler

REASON = "TimeLimitExceeded"

_NOTICE_SECONDS = 900  # or a quarter of the limit, if that is less
_SECONDS_AFTER_REFUSAL = 60
_SECONDS_TO_TERMINATE = 60  # for a Job's controller to delete the pods that wait


@dataclass(frozen=True, order=True)
class TimeLimit:
    """The shortest `maxRunTime` that binds a queue."""

    seconds: float = UNKNOWN
    clause: str = ""  # such as "QueuePolicy vision stops a job after 168h"

    def warning_for(self, declared: float) -> str:
        """Empty unless a job that declares this run time would be stopped."""
        if not self.seconds < declared < UNKNOWN:
            return ""
        return f"It declares a run time of {declared / 3600:g}h, and {self.clause}."


@dataclass(slots=True)
class _Run:
    """A job, for as long as it has had pods on nodes without a break."""

    bound: float = math.inf  # when that was first seen. It stands for `started` until a kubelet gives that
    started: float = math.inf
    members: set[str] = field(default_factory=set)  # the UIDs
    deadline: float | None = None  # that it has been told
    is_stopping: bool = False  # its Job is being terminated


class TimeLimits(Extension):
    """Warns and evicts jobs by their queues' time limits, and tells the rest of the scheduler of those limits."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._is_stale = self._is_new = True
        self._limits: WeakKeyDictionary[Queue, TimeLimit] = WeakKeyDictionary()
        self._runs: dict[Gang | str, _Run] = {}  # by the gang, or by a lone pod's UID
        self._job_of: dict[str, Gang | str] = {}  # by the UID of a member of one of those
        self._due: dict[Gang | str, None] = {}
        self._moved: dict[str, None] = {}  # the UIDs of pods that have come to a node or left one
        self._arrived: dict[str, Object] = {}  # by UID: pods and groups whose run time is yet to be looked at
        self._told: set[str] = set()  # the UIDs of those that have been told that they declare too much
        self._annotating: set[str] = set()  # the UIDs of pods
        self._refused_until: dict[str, float] = {}  # by UID
        self._cluster.time_limit = lambda pod: self._limit_of(pod).seconds
        scheduler.writes.on_failure(Evict, self._eviction_failed)

    @property
    def is_due(self) -> bool:
        return self._is_stale or bool(self._due or self._moved or self._arrived)

    def limit(self, queue: Queue) -> TimeLimit:
        if queue not in self._limits:
            policies = self._cluster.jobs.access.policies_binding(queue)
            self._limits[queue] = min(
                (
                    TimeLimit(seconds, f"QueuePolicy {each.name} stops a job after {each.body.spec.max_run_time}")
                    for each in policies
                    if (seconds := each.body.spec.max_run_seconds) < UNKNOWN
                ),
                default=TimeLimit(),
            )
        return self._limits[queue]

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is not POD and kind not in GROUP_KINDS:
            self._is_stale |= bears_on_policies(kind, old, new)
        elif new is None:
            self._told.discard(old.uid)
            self._arrived.pop(old.uid, None)
            self._refused_until.pop(old.uid, None)
        elif old is None or (kind is not POD and old.annotations != new.annotations):
            self._arrived[new.uid] = new
        elif (job := self._job_of.get(new.uid)) and self._runs[job].started == math.inf and new.node_name:
            self._due[job] = None  # it may have started before this process counted it as placed

    def before_cycle(self, now: float) -> None:
        if self._is_stale or self._cluster.changes.queue_tree:
            self._start_afresh()
        while self._arrived:
            self._check_declaration(self._arrived.popitem()[1])
        moved, self._moved = self._moved, {}
        for uid in moved:
            if uid in self._job_of:
                self._due[self._job_of[uid]] = None
            if (placement := self._cluster.placements.by_uid.get(uid)) is not None:
                self._due[as_one_job(placement.gang) or uid] = None
        due, self._due = self._due, {}
        for job in due:
            self._review(job, now)

    def cluster_changed(self, changes: Changes) -> None:
        for pod in changes.pods:
            self._moved[pod.uid] = None

    def before_attempt(self, unit: PendingUnit) -> Wait | None:
        until = unit.gang.requeued_at + _SECONDS_TO_TERMINATE if unit.gang and unit.gang.requeued_at else 0
        if self._cluster.now < until and is_job(unit.pods[0].controller):
            return Wait("Its Job has met its time limit, and is being terminated.", until)
        return None

    def _start_afresh(self) -> None:
        """Any limit may have changed, and with it the run time of any pod."""
        cluster, updates = self._cluster, self._scheduler.updates
        before, self._is_stale = dict(self._limits), False
        self._limits.clear()
        if not self._is_new and all(self.limit(queue) == limit for queue, limit in before.items()):
            return
        self._is_new = False
        cluster.shared(EndTimes).read_all_again()
        cluster.changes.queue_tree = True  # so that holds are planned again
        self._moved |= dict.fromkeys(cluster.placements.by_uid)
        for gang in cluster.gangs.values():
            if gang.group is not None:
                self._arrived[gang.group.uid] = gang.group
            if gang.waiting:
                updates.gang_changed(gang)
        for pod in [pod for pod in cluster.store.of(POD).values() if not pod.status.ended]:
            self._arrived[pod.uid] = pod
            if pod.uid in cluster.waiting:
                updates.pod_changed(pod, pod)
        self._scheduler.backlog.wake_all()

    def _limit_of(self, pod: Pod) -> TimeLimit:
        cluster = self._cluster
        if pod.is_daemon and not gpus.are_wanted(pod):  # it would come straight back, and it keeps no job waiting
            return TimeLimit()
        if (placement := cluster.placements.by_uid.get(pod.uid)) is not None:
            return self.limit(placement.job.queue) if placement.job else TimeLimit()
        waiting = cluster.waiting.get(pod.uid)
        return self.limit((waiting[0] if waiting else cluster.job_of(pod, cluster.gang_of(pod))).queue)

    def _check_declaration(self, obj: Object) -> None:
        cluster, warning = self._cluster, ""
        if not isinstance(obj, Pod):
            if (gang := as_one_job(cluster.gangs.get((obj.kind, obj.key)))) is not None and gang.job is not None:
                warning = self.limit(gang.job.queue).warning_for(group_run_time(obj, cluster.store))
        elif obj.uid in cluster.waiting or obj.uid in cluster.placements.by_uid:
            gang = cluster.gang_of(obj)
            warning = self._limit_of(obj).warning_for(run_time(obj, gang.group if gang else None, cluster.store))
            obj = _subject(as_one_job(gang), obj)
        if warning and obj.uid not in self._told:
            self._told.add(obj.uid)
            self._scheduler.writes.send(RecordEvent(obj, "RunTimeAboveLimit", warning, warning=True))

    def _review(self, job: Gang | str, now: float) -> None:
        cluster, placements = self._cluster, self._running(job)
        pods = [cluster.latest(each.pod) for each in placements]
        limit = min((self._limit_of(pod) for pod in pods), default=TimeLimit())
        run = self._follow(job, pods if limit.seconds < UNKNOWN else [], now)
        if run is None:
            self._annotate(pods, None)
            return
        notice = min(_NOTICE_SECONDS, limit.seconds / 4)
        deadline = (run.bound if run.started == math.inf else run.started) + limit.seconds
        if now < deadline - notice:
            run.deadline, wake = None, deadline - notice
        else:
            # A job that is found past a new limit gets its notice too. Its annotations say if it had that before.
            earlier = run.deadline or min([math.floor(now + notice), *filter(None, map(_annotated, pods))])
            wake = deadline = max(deadline, earlier)
            if run.deadline != deadline > now:
                message = f"It will be evicted at {format_time(deadline)}: {limit.clause}."
                self._tell(job, pods, "TimeLimitNear", message)
            run.deadline = deadline
            wake = max([wake, *(self._refused_until.get(pod.uid, 0) for pod in pods)])
        if now < wake:
            self._annotate(pods, run.deadline)
            self._scheduler.timers.set((self, job), wake, lambda: self._due.setdefault(job))
        elif not run.is_stopping:
            run.is_stopping = True
            self._tell(job, pods, REASON, f"It is evicted: {limit.clause}.")
            self._stop(job, pods[0], run)

    def _running(self, job: Gang | str) -> list[Placement]:
        cluster = self._cluster
        if isinstance(job, Gang):
            found = list(job.placements.values()) if as_one_job(job) else []
        else:
            lone = cluster.placements.by_uid.get(job)
            found = [lone] if lone and lone.pod.deleted is None and not as_one_job(lone.gang) else []
        return [each for each in found if each.job and each.pod.key not in cluster.placeholders]

    def _follow(self, job: Gang | str, pods: Sequence[Pod], now: float) -> _Run | None:
        """A job that replaces its pods one at a time is still in the same run."""
        run, members = self._runs.pop(job, None), {pod.uid for pod in pods}
        for uid in run.members if run else ():
            if self._job_of.get(uid) == job:
                del self._job_of[uid]
        if not pods:
            self._scheduler.timers.cancel((self, job))
            return None
        run = self._runs[job] = run if run and not members.isdisjoint(run.members) else _Run()
        if any(pod.node_name for pod in pods):
            run.bound = min(run.bound, now)
        run.members = members
        run.started = min([run.started, *(pod.status.started for pod in pods if pod.status.started is not None)])
        self._job_of |= dict.fromkeys(members, job)
        return run

    def _annotate(self, pods: Sequence[Pod], deadline: float | None) -> None:
        writes, text = self._scheduler.writes, None if deadline is None else format_time(deadline)
        for pod in pods:
            if pod.annotations.get(TIME_LIMIT_AT) != text and pod.uid not in self._annotating:
                self._annotating.add(pod.uid)
                patch = Patch(pod, {"metadata": {"annotations": {TIME_LIMIT_AT: text}}})
                writes.send(patch, partial(self._annotation_ended, pod.uid))

    def _annotation_ended(self, uid: str, write: Write) -> None:
        self._annotating.remove(uid)
        self._moved[uid] = None

    def _tell(self, job: Gang | str, pods: Sequence[Pod], reason: str, message: str) -> None:
        subject = _subject(job if isinstance(job, Gang) else None, pods[0])
        self._scheduler.writes.send(RecordEvent(subject, reason, message, warning=True))

    def _stop(self, job: Gang | str, pod: Pod, run: _Run) -> None:
        """A Volcano Job is ordered to end first. Otherwise, after a crash, its policies could restart it."""
        cluster, owner = self._cluster, pod.controller
        known = cluster.store.get(JOB, object_key(pod.namespace, owner.name)) if owner else None
        if owner is None or not is_job(owner) or (known is not None and known.uid != owner.uid):
            self._evict(job, run)
            return
        command = _termination(pod.namespace, owner, self._limit_of(pod))

        def ended(write: Write) -> None:
            if write.failure is Failure.UNAVAILABLE:
                self._scheduler.writes.send(command, ended, told_at_once=(Failure.REFUSED, Failure.GONE))
            else:  # timers fire before the controllers run, which would delete the pods with no reason given
                self._scheduler.timers.set(write, cluster.now, partial(self._evict, job, run))

        self._scheduler.writes.send(command, ended, told_at_once=(Failure.REFUSED, Failure.GONE))

    def _evict(self, job: Gang | str, run: _Run) -> None:
        if self._runs.get(job) is run:
            run.is_stopping = False
            if isinstance(job, Gang):  # or its new pods would take the room back from those that waited
                job.requeued_at = self._cluster.now
                self._cluster.reconsider(job)
            self._scheduler.evict([self._cluster.evict(each, REASON) for each in self._running(job)])

    def _eviction_failed(self, evict: Evict, failure: Failure, message: str, now: float) -> None:
        if failure is Failure.REFUSED and evict.reason == REASON and self._cluster.store.current(evict.pod):
            self._refused_until[evict.pod.uid] = now + _SECONDS_AFTER_REFUSAL


def _subject(gang: Gang | None, pod: Pod) -> Object:
    return pod if gang is None or gang.group is None or not gang.group.resource_version else gang.group


def _annotated(pod: Pod) -> float | None:
    try:
        return parse_time(pod.annotations[TIME_LIMIT_AT])
    except (KeyError, FieldError):
        return None


def _termination(namespace: str, job: Owner, limit: TimeLimit) -> Create:
    """A Command works under Volcano's controllers too."""
    target = {"apiVersion": job.api_version, "kind": job.kind, "name": job.name, "uid": job.uid}
    metadata = {"name": f"time-limit-{job.uid}".lower(), "namespace": namespace, "ownerReferences": [target]}
    order = {"action": Action.TERMINATE_JOB.value, "target": target, "reason": REASON, "message": limit.clause}
    return Create(COMMAND, {"apiVersion": COMMAND.api_version, "kind": COMMAND.name, "metadata": metadata, **order})
