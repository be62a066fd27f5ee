"""Whether the pods for which a group was admitted can still come. Only then do its `minResources` count against others.

Nothing says when a controller will make its pods, so a group that has too few is given a minute: from its admission,
and again from each pod that it gains. A new process reads that time from the objects, and so does not start it again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pumice.api.errors import FieldError
from pumice.api.job import Job
from pumice.api.kinds import JOB, POD_GROUP
from pumice.api.pod_group import PodGroup
from pumice.api.store import Store
from pumice.api.times import parse_time
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.framework.timers import Timers

TOO_FEW_PODS, PODS_DELETED = "NotEnoughTasks", "PodDeleted"
"""Reasons in a PodGroup's condition. They carry the start of its minute, and that it has run, over a restart."""

_GRACE_SECONDS = 60
_LAPSES_KEPT = 64
_PHASES_AFTER_A_START = ("Running", "Unknown", "Completed", "Finished", "Failed")
_REASONS_FOR_NO_PODS = ("FailedCreate", "InvalidSpec", "PluginError", "PVCError")  # in a Job's status


@dataclass(slots=True)
class _Progress:
    """How far one PodGroup has come towards having its pods."""

    uid: str
    has_run: bool
    pods: int  # placed, succeeded or waiting, when it was last looked at
    deadline: float | None = None  # while it is admitted and has too few


class AwaitedPods:
    """Follows the groups that state `minResources`, and times those that have too few pods to start."""

    def __init__(self, cluster: Cluster, timers: Timers, time_is_up: Callable[[Gang], None]) -> None:
        self._cluster, self._timers, self._time_is_up = cluster, timers, time_is_up
        self._progress: dict[Gang, _Progress] = {}
        self._ran_out: deque[tuple[str, float]] = deque(maxlen=_LAPSES_KEPT)  # whose minute did, by namespace, and when

    def has_run(self, gang: Gang) -> bool:
        return gang in self._progress and self._progress[gang].has_run

    def review(self, gang: Gang, *, is_admitted: bool) -> bool:
        """Takes note of how a gang stands, and returns whether it has its pods or can still get them."""
        group = gang.group
        if group is None or not gang.minimum.resources:
            if self._progress and (progress := self._progress.pop(gang, None)):
                self._stop_timer(gang, progress)
            return False
        progress = self._progress.get(gang)
        if progress is None or progress.uid != group.uid:
            progress = self._progress[gang] = self._recall(gang, group)
        before, progress.pods = progress.pods, gang.ready_count + len(gang.waiting)
        progress.has_run |= bool(gang.ready_count or gang.phases["Failed"])
        job = owning_job(self._cluster.store, group)
        is_deserted = not gang.members and (group.kind is not POD_GROUP or (progress.has_run and job is None))
        if is_deserted or makes_no_pods(job):
            self._stop_timer(gang, progress)
            return False
        if not is_admitted:
            return True
        if _has_enough_pods(gang):
            self._stop_timer(gang, progress)
            return True
        if progress.deadline is None and job is None and progress.pods <= before and self._follows_lapses(group):
            progress.deadline = self._cluster.now
        elif progress.deadline is None or progress.pods > before:
            progress.deadline = self._start_timer(gang, self._cluster.now)
        return self._cluster.now < progress.deadline

    def _recall(self, gang: Gang, group: PodGroup) -> _Progress:
        """For a group that is seen for the first time: what an earlier process knew of it."""
        status = group.body.status
        has_run = status.phase in _PHASES_AFTER_A_START or (
            group.kind is POD_GROUP
            and any(each.type == "Scheduled" or each.reason == PODS_DELETED for each in status.conditions)
        )
        progress = _Progress(group.uid, has_run, gang.ready_count + len(gang.waiting))
        is_new = group.kind is POD_GROUP and status.phase in ("", "Pending")
        if not is_new and not _has_enough_pods(gang):
            since = max(
                group.created,
                condition_since(group, TOO_FEW_PODS, PODS_DELETED),
                *(pod.created for pod in gang.waiting.values()),
            )
            progress.deadline = self._start_timer(gang, min(since, self._cluster.now))
        return progress

    def _start_timer(self, gang: Gang, since: float) -> float:
        if (deadline := since + _GRACE_SECONDS) > self._cluster.now:
            self._timers.set((self, gang), deadline, partial(self._run_out, gang))
        return deadline

    def _run_out(self, gang: Gang) -> None:
        if gang.group is not None:
            self._ran_out.append((gang.group.namespace, self._cluster.now))
        self._time_is_up(gang)

    def _follows_lapses(self, group: PodGroup) -> bool:
        """Whether it waited while two of its namespace let their minutes run out. Many would hold up all others."""
        since = max(group.created, self._cluster.now - 2 * _GRACE_SECONDS)
        return sum(namespace == group.namespace and time > since for namespace, time in self._ran_out) > 1

    def _stop_timer(self, gang: Gang, progress: _Progress) -> None:
        progress.deadline = None
        self._timers.cancel((self, gang))


def owning_job(store: Store, group: PodGroup) -> Job | None:
    if (owner := group.controller) is None:
        return None
    job = store.get(JOB, f"{group.namespace}/{owner.name}")
    return job if job is not None and job.uid == owner.uid else None


def makes_no_pods(job: Job | None) -> bool:
    """Whether a Job's controller says that something, such as a ResourceQuota, keeps it from making its pods."""
    return job is not None and job.body.status.state.reason in _REASONS_FOR_NO_PODS


def _has_enough_pods(gang: Gang) -> bool:
    """One that runs may go on to make more, as a Spark driver does."""
    if gang.placed and gang.is_ready:
        return True
    may_start = gang.waiting and gang.ready_count + len(gang.waiting) >= gang.minimum.members
    return bool(may_start) and gang.could_start_with(list(gang.waiting.values()))


def condition_since(group: PodGroup, *reasons: str) -> float:
    """When its condition came to give one of these reasons; 0 if it does not."""
    for condition in (group.json().get("status") or {}).get("conditions") or ():
        if condition.get("reason") in reasons:
            with suppress(FieldError):
                return parse_time(str(condition.get("lastTransitionTime")))
    return 0
