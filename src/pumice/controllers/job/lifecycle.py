"""The Job's state machine.

    Pending <-> Running -> Completed | Failed             by what its pods do
    Pending, Running -> Restarting -> Pending | Failed    by an action
                     -> Aborting -> Aborted               (from either, ResumeJob leads to Restarting)
                     -> Completing -> Completed
                     -> Terminating -> Terminated

An action only changes the status. Which pods must go then follows from the stored status (see `pods_to_delete`), so
an action is taken exactly once, and is carried through by whichever process next reads it.
"""

from __future__ import annotations

from pumice.api.effects import Patch
from pumice.api.job import Action, Job, Phase, Task, pod_name
from pumice.controllers.job.pods import JobPods, PodSet, TaskPods, first
from pumice.controllers.job.policies import PARTIAL_RESTARTS
from pumice.controllers.job.saved_state import Occurrence
from pumice.controllers.job.spec import ResolvedJob
from pumice.controllers.job.status import ACTIVE, StatusDraft

_STOPS = {
    Action.ABORT_JOB: Phase.ABORTING,
    Action.COMPLETE_JOB: Phase.COMPLETING,
    Action.TERMINATE_JOB: Phase.TERMINATING,
}
_ENDS: dict[str, Phase] = {
    Phase.ABORTING: Phase.ABORTED,
    Phase.COMPLETING: Phase.COMPLETED,
    Phase.TERMINATING: Phase.TERMINATED,
}


def command(job: Job, action: Action, uid: str, now: float, reason: str = "") -> Patch | None:
    """The write that carries out the Command of that UID, or None if it is done already or does not apply.

    The UID is stored with the action, so the Command may be deleted once this returns None, and still runs only once.
    """
    draft = StatusDraft(job, now)
    if action is Action.RESUME_JOB:
        applies = draft.phase in (Phase.ABORTING, Phase.ABORTED)
    else:
        applies = action not in PARTIAL_RESTARTS and draft.phase in ("", *ACTIVE, Phase.RESTARTING)
        applies &= not (action is Action.RESTART_JOB and draft.phase == Phase.RESTARTING)
    if draft.saved.command == uid or not applies:
        return None
    draft.saved.command = uid
    draft.say("CommandIssued", f"{action}, by a Command{reason and f': {reason}'}")
    act(draft, ResolvedJob(job), action)
    return draft.patch(None)


def answer(draft: StatusDraft, resolved: ResolvedJob, action: Action, cause: Occurrence) -> None:
    """Takes the action that a policy gives to an event."""
    if not cause.task:
        subject = "the PodGroup"
    elif cause.event.startswith("Task"):
        subject = f"task {cause.task}"
    else:
        subject = f"pod {pod_name(draft.job.name, cause.task, cause.pod)}"
    draft.say(str(cause.event), f"{action}, on {cause.event} of {subject}")
    if action not in PARTIAL_RESTARTS:
        act(draft, resolved, action)
        return
    saved = draft.saved
    scope = _scope(resolved.tasks[cause.task], action, cause.pod)
    saved.restarting = {cause.task: scope}
    saved.seen[cause.task] = saved.seen.get(cause.task, 0) & ~scope
    saved.delays = {
        other: delay for other, delay in saved.delays.items() if other.task != cause.task or not scope >> other.pod & 1
    }
    _retry(draft, resolved)


def act(draft: StatusDraft, resolved: ResolvedJob, action: Action) -> None:
    """Takes an action on the whole Job."""
    saved = draft.saved
    draft.version += 1
    saved.seen, saved.delays = {}, {}
    if action in _STOPS:
        draft.enter(_STOPS[action])
    elif action is Action.RESUME_JOB:
        draft.enter(Phase.RESTARTING)
    else:
        _retry(draft, resolved)
        if draft.phase == Phase.RESTARTING:  # after the last run, pods that have ended stay for their logs
            saved.restarting = {task.name: first(task.replicas) for task in resolved.spec.tasks}


def pods_to_delete(draft: StatusDraft, task: str, pods: TaskPods, replicas: int | None) -> PodSet:
    """The pods of a task that are still to be deleted. `replicas` is None if the spec is not to be trusted."""
    unwanted = draft.saved.restarting.get(task, 0)
    if draft.phase in (*ACTIVE, Phase.RESTARTING):
        unwanted |= (pods.unfinished | pods.evicted) & pods.older_than(draft.version)
        if replicas is not None:
            unwanted |= ~first(replicas)
    else:
        unwanted |= pods.unfinished
    return unwanted & pods.present & ~pods.terminating


def finish_action(draft: StatusDraft, resolved: ResolvedJob, job_pods: JobPods) -> None:
    """Leaves a phase that only waits for pods to go, if they have."""
    if draft.phase != Phase.RESTARTING and draft.phase not in _ENDS:
        return
    if any(pods_to_delete(draft, task, pods, None) for task, pods in job_pods.items()):
        return
    terminating = sum(pods.terminating.bit_count() for pods in job_pods.values())
    if draft.phase == Phase.RESTARTING and terminating <= max(resolved.spec.replicas - draft.min_available, 0):
        draft.saved.restarting = {}
        draft.enter(Phase.PENDING)
    elif draft.phase in _ENDS and not terminating:
        draft.saved.restarting = {}
        draft.enter(_ENDS[draft.phase])


def released_tasks(resolved: ResolvedJob, job_pods: JobPods) -> list[str]:
    """The tasks whose pods may be made: those that wait for no other, or no longer."""
    if not resolved.has_dependencies:
        return list(resolved.tasks)

    def started(name: str) -> bool:
        pods = job_pods[name]
        return (pods.ready | pods.succeeded).bit_count() >= resolved.tasks[name].minimum

    return [
        task.name
        for task in resolved.spec.tasks
        if not task.depends_on.name
        or job_pods[task.name].present & ~job_pods[task.name].terminating
        or job_pods[task.name].cleared
        or (any if task.depends_on.iteration == "any" else all)(map(started, task.depends_on.name))
    ]


def follow_pods(draft: StatusDraft, resolved: ResolvedJob, job_pods: JobPods, released: list[str]) -> None:
    """Moves a Pending or Running Job on by what its pods have done."""
    spec = resolved.spec
    total = pending = running = succeeded = failed = 0
    for task in spec.tasks:
        pods, wanted = job_pods[task.name], first(task.replicas)
        total += task.replicas
        pending += (pods.phases["Pending"] & wanted).bit_count()
        running += (pods.phases["Running"] & wanted).bit_count()
        succeeded += (pods.succeeded & wanted).bit_count()
        failed += (pods.phases["Failed"] & wanted).bit_count()
    ended = succeeded + failed
    if draft.phase == Phase.PENDING and running + ended >= spec.min_available:
        draft.enter(Phase.RUNNING)
    if draft.phase == Phase.RUNNING and spec.min_success and succeeded >= spec.min_success:
        _end(draft, Phase.COMPLETED, "MinSuccessReached", f"{succeeded} of {total} pods succeeded")
    elif total and ended == sum(resolved.tasks[name].replicas for name in released):
        shortfall = _shortfall(resolved, job_pods, released, succeeded)
        if shortfall is None:
            _end(draft, Phase.COMPLETED, "PodsSucceeded", f"{succeeded} of {total} pods succeeded")
        elif not draft.saved.delays:  # a delayed action may yet save the Job
            _end(draft, Phase.FAILED, *shortfall)
    elif draft.phase == Phase.RUNNING and pending > total - spec.min_available:
        draft.enter(Phase.PENDING)


def missing_pods(resolved: ResolvedJob, job_pods: JobPods, released: list[str]) -> str:
    """What a Running Job lacks, if anything. As in Volcano, its phase stays when pods fail or are being deleted."""
    spec = resolved.spec
    standing = {
        task.name: (
            (job_pods[task.name].phases["Running"] | job_pods[task.name].succeeded) & first(task.replicas)
        ).bit_count()
        for task in spec.tasks
    }
    if (total := sum(standing.values())) < spec.min_available:
        return f"only {total} of the {spec.min_available} pods that the Job needs run or have succeeded"
    if spec.min_available >= sum(task.minimum for task in spec.tasks):  # or the tasks' minimums do not count
        for name in released:
            if standing[name] < (needed := resolved.tasks[name].minimum):
                return f"only {standing[name]} of the {needed} pods that task {name} needs run or have succeeded"
    return ""


def _shortfall(resolved: ResolvedJob, job_pods: JobPods, released: list[str], succeeded: int) -> tuple[str, str] | None:
    """Why a Job has failed, when every pod that it could make has ended."""
    spec = resolved.spec
    for task in spec.tasks:
        if task.replicas and task.name not in released:
            return "DependencyFailed", f"task {task.name} cannot start: too few pods that it depends on succeeded"
    if spec.min_available >= sum(task.minimum for task in spec.tasks):
        for task in spec.tasks:
            if (done := job_pods[task.name].succeeded.bit_count()) < task.minimum:
                return "PodsFailed", f"{done} pods of task {task.name} succeeded, and it needs {task.minimum}"
    needed = max(spec.min_available, spec.min_success or 0)
    return ("PodsFailed", f"{succeeded} pods succeeded, and the Job needs {needed}") if succeeded < needed else None


def _end(draft: StatusDraft, phase: Phase, reason: str, message: str) -> None:
    draft.saved.seen, draft.saved.delays = {}, {}
    draft.enter(phase)
    draft.say(reason, message)


def _retry(draft: StatusDraft, resolved: ResolvedJob) -> None:
    draft.retry_count += 1
    draft.enter(Phase.RESTARTING)
    if draft.retry_count >= resolved.spec.max_retry:
        message = f"no run is left of the {resolved.spec.max_retry} that maxRetry allows: {draft.message}"
        _end(draft, Phase.FAILED, "MaxRetryReached", message)


def _scope(task: Task, action: Action, index: int) -> PodSet:
    """A task that has no partitions is one partition."""
    if action is Action.RESTART_POD:
        return 1 << index
    if action is Action.RESTART_PARTITION and task.partition_policy:
        size = task.partition_policy.partition_size
        return first(size) << index // size * size
    return first(task.replicas)
