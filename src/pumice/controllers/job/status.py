"""A Job's next status, while it is being worked out."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from pumice.api.effects import Patch
from pumice.api.job import Job, JobCondition, JobState, JobStatus, Phase, TaskCounts
from pumice.api.times import format_time
from pumice.controllers.job.pods import JobPods
from pumice.controllers.job.saved_state import SavedState
from pumice.controllers.writes import merge_patch

ACTIVE = (Phase.PENDING, Phase.RUNNING)
FINAL = (Phase.COMPLETED, Phase.FAILED, Phase.TERMINATED)
STOPPED = (*FINAL, Phase.ABORTED)

_LONGEST_MESSAGE = 1024


class StatusDraft:
    """The status that a reconcile is working out, beside the one that is stored."""

    def __init__(self, job: Job, now: float) -> None:
        self.job = job
        self.now = now
        self.stored = stored = job.body.status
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
        status = replace(
            self.stored,
            state=JobState(self.phase, self.reason, self.message, self._since),
            min_available=self.min_available,
            version=self.version,
            retry_count=self.retry_count,
            running_duration=self._duration,
            controlled_resources=self.saved.entries(),
            conditions=self._conditions,
        )
        if job_pods is not None:
            status = _counted(status, job_pods, keep_ended=self.stored.state.phase in FINAL)
        if status == self.stored:
            return None
        changes = merge_patch(msgspec.to_builtins(self.stored), msgspec.to_builtins(status))
        return Patch(self.job, {"status": changes}, status=True, if_unchanged=True)


def _counted(status: JobStatus, job_pods: JobPods, *, keep_ended: bool) -> JobStatus:
    """With `keep_ended`, the outcome of a finished Job stays on record when its pods are cleared away."""
    counts = {
        task: {phase: count for phase in (*pods.phases, "Succeeded") if (count := pods.in_phase(phase).bit_count())}
        for task, pods in sorted(job_pods.items())
    }
    if keep_ended:
        for task, recorded in status.task_status_count.items():
            for phase in ("Succeeded", "Failed"):
                if recorded.phase.get(phase, 0) > counts.setdefault(task, {}).get(phase, 0):
                    counts[task][phase] = recorded.phase[phase]
    totals = dict.fromkeys(("pending", "running", "succeeded", "failed", "unknown"), 0)
    for phases in counts.values():
        for phase, count in phases.items():
            totals[phase.lower()] += count
    return replace(
        status,
        terminating=sum(pods.terminating.bit_count() + len(pods.abandoned) for pods in job_pods.values()),
        task_status_count={task: TaskCounts(dict(sorted(phases.items()))) for task, phases in counts.items() if phases},
        **totals,
    )


def _spell_duration(seconds: float) -> str:
    minutes, seconds = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes}m{seconds}s" if hours else f"{minutes}m{seconds}s" if minutes else f"{seconds}s"
