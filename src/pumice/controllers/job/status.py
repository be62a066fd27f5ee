"""A Job's next status, while it is being worked out."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from pumice.api.effects import Patch, merge_patch
from pumice.api.job import Job, JobCondition, JobState, Phase, TaskCounts
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.controllers.job.pods import JobPods
from pumice.controllers.job.saved_state import SavedState

ACTIVE = (Phase.PENDING, Phase.RUNNING)
FINAL = (Phase.COMPLETED, Phase.FAILED, Phase.TERMINATED)
STOPPED = (*FINAL, Phase.ABORTED)

_LONGEST_MESSAGE = 1024
_COUNT_FIELDS = {phase: phase.lower() for phase in ("Pending", "Running", "Succeeded", "Failed", "Unknown")}


class StatusDraft:
    """The status that a reconcile is working out, beside the one that is stored."""

    def __init__(self, job: Job, now: float) -> None:
        self.job = job
        self.now = now
        self.stored = stored = job.body.status
        self.patched = stored  # what the latest `patch` would make of it
        self.phase, self.reason, self.message = stored.state.phase, stored.state.reason, stored.state.message
        self.version = stored.version
        self.retry_count = stored.retry_count
        self.min_available = stored.min_available
        self.saved = SavedState.read(stored.controlled_resources)
        self._since = stored.state.last_transition_time
        self._conditions = stored.conditions
        self._duration = stored.running_duration

    def enter(self, phase: Phase) -> None:
        self.phase = phase.value
        self._since = format_time(self.now)
        others = (each for each in self._conditions if each.status != phase)
        self._conditions = (*others, JobCondition(self.phase, self._since))
        if phase not in ACTIVE:
            self._duration = _spell_duration(self.now - self.job.created)

    def has_been(self, phase: Phase) -> bool:
        return any(each.status == phase for each in self._conditions)

    def say(self, reason: str, message: str) -> None:
        self.reason, self.message = reason, message[:_LONGEST_MESSAGE]

    @property
    def decisive(self) -> bool:
        """Whether it holds a decision, which must be stored before any pod is made or deleted on the strength of it."""
        stored = self.stored
        moved = (self.phase, self.version, self.retry_count) != (stored.state.phase, stored.version, stored.retry_count)
        return moved or self.saved.entries() != stored.controlled_resources

    def patch(self, job_pods: JobPods | None) -> Patch | None:
        """The write that stores it, if any is needed. Without the pods, the counts stay as they are."""
        outcome = self.stored.task_status_count if self.stored.state.phase in FINAL else {}
        self.patched = status = replace(
            self.stored,
            state=JobState(self.phase, self.reason, self.message, self._since),
            min_available=self.min_available,
            version=self.version,
            retry_count=self.retry_count,
            running_duration=self._duration,
            controlled_resources=self.saved.entries(),
            conditions=self._conditions,
            **({} if job_pods is None else _counts(job_pods, outcome)),
        )
        if status == self.stored:
            return None
        changes = merge_patch(msgspec.to_builtins(self.stored), msgspec.to_builtins(status))
        return Patch(self.job, {"status": changes}, status=True, if_unchanged=True)


def _counts(job_pods: JobPods, outcome: dict[str, TaskCounts]) -> Json:
    """The fields that count pods. A finished Job's `outcome` stays on record when its pods are cleared away."""
    totals = dict.fromkeys(_COUNT_FIELDS.values(), 0)
    by_task: dict[str, TaskCounts] = {}
    terminating = 0
    for task in sorted(job_pods.keys() | outcome.keys()):
        counts = {}
        if (pods := job_pods.get(task)) is not None:
            terminating += pods.terminating.bit_count() + len(pods.abandoned)
            counts = {phase: members.bit_count() for phase, members in pods.phases.items() if members}
            if pods.cleared:
                counts["Succeeded"] = pods.succeeded.bit_count()
        for phase in ("Succeeded", "Failed") if task in outcome else ():
            if outcome[task].phase.get(phase, 0) > counts.get(phase, 0):
                counts[phase] = outcome[task].phase[phase]
        for phase, count in counts.items():
            totals[_COUNT_FIELDS[phase]] += count
        if counts:
            by_task[task] = TaskCounts(dict(sorted(counts.items())))
    return {"terminating": terminating, "task_status_count": by_task, **totals}


def _spell_duration(seconds: float) -> str:
    minutes, seconds = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes}m{seconds}s" if hours else f"{minutes}m{seconds}s" if minutes else f"{seconds}s"
