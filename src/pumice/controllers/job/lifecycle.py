"""The Job's state machine.

    Pending <-> Running -> Completed | Failed             by what its pods do
    Pending, Running -> Restarting -> Pending | Failed    by an action
                     -> Aborting -> Aborted               (from either, ResumeJob leads to Restarting)
                     -> Completing -> Completed
                     -> Terminating -> Terminated

An action only changes the status. Which pods must go then follows from the stored status (see `doomed`), so an action
is taken exactly once, and is carried through by whichever process next reads it.
"""

from __future__ import annotations

from pumice.api.effects import Patch
from pumice.api.job import Action, Job, Phase, Task, pod_name
from pumice.controllers.job.pods import PodSet, Roster, TaskPods, first
from pumice.controllers.job.policies import PARTIAL_RESTARTS
from pumice.controllers.job.saved_state import Occurrence
from pumice.controllers.job.spec import Blueprint
from pumice.controllers.job.status import ACTIVE, Draft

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


def command(job: Job, action: Action, uid: str, now: float) -> Patch | None:
    """The write that carries out the Command of that UID, or None if it is done already or does not apply.

    The UID is stored with the action, so the Command may be deleted once this returns None, and still runs only once.
    """
    draft = Draft(job, now)
    if action is Action.RESUME_JOB:
        applies = draft.phase in (Phase.ABORTING, Phase.ABORTED)
    else:
        applies = action not in PARTIAL_RESTARTS and draft.phase in ("", *ACTIVE, Phase.RESTARTING)
        applies &= not (action is Action.RESTART_JOB and draft.phase == Phase.RESTARTING)
    if draft.ledger.command == uid or not applies:
        return None
    draft.ledger.command = uid
    draft.say("CommandIssued", f"{action}, by a Command")
    act(draft, Blueprint(job), action)
    return draft.patch(None)


def answer(draft: Draft, blueprint: Blueprint, action: Action, cause: Occurrence) -> None:
    """Takes the action that a policy gives to an event."""
    if not cause.task:
        subject = "the PodGroup"
    elif cause.event.startswith("Task"):
        subject = f"task {cause.task}"
    else:
        subject = f"pod {pod_name(draft.job.name, cause.task, cause.pod)}"
    draft.say(str(cause.event), f"{action}, on {cause.event} of {subject}")
    if action not in PARTIAL_RESTARTS:
        act(draft, blueprint, action)
        return
    ledger = draft.ledger
    scope = _scope(blueprint.tasks[cause.task], action, cause.pod)
    ledger.restarting = {cause.task: scope}
    ledger.seen[cause.task] = ledger.seen.get(cause.task, 0) & ~scope
    ledger.delays = {
        other: delay for other, delay in ledger.delays.items() if other.task != cause.task or not scope >> other.pod & 1
    }
    _retry(draft, blueprint)


def act(draft: Draft, blueprint: Blueprint, action: Action) -> None:
    """Takes an action on the whole Job."""
    ledger = draft.ledger
    draft.version += 1
    ledger.seen, ledger.delays = {}, {}
    if action in _STOPS:
        draft.enter(_STOPS[action])
    elif action is Action.RESUME_JOB:
        draft.enter(Phase.RESTARTING)
    else:
        _retry(draft, blueprint)
        if draft.phase == Phase.RESTARTING:  # after the last run, pods that have ended stay for their logs
            ledger.restarting = {task.name: first(task.replicas) for task in blueprint.spec.tasks}


def doomed(draft: Draft, task: str, pods: TaskPods, replicas: int | None) -> PodSet:
    """The pods of a task that are still to be deleted. `replicas` is None if the spec is not to be trusted."""
    condemned = draft.ledger.restarting.get(task, 0)
    if draft.phase in (*ACTIVE, Phase.RESTARTING):
        condemned |= pods.unfinished & pods.older_than(draft.version)
        if replicas is not None:
            condemned |= ~first(replicas)
    else:
        condemned |= pods.unfinished
    return condemned & pods.present & ~pods.terminating


def finish_action(draft: Draft, blueprint: Blueprint, roster: Roster) -> None:
    """Leaves a phase that only waits for pods to go, if they have."""
    if draft.phase != Phase.RESTARTING and draft.phase not in _ENDS:
        return
    if any(doomed(draft, task, pods, None) for task, pods in roster.items()):
        return
    terminating = sum(pods.terminating.bit_count() for pods in roster.values())
    if draft.phase == Phase.RESTARTING and terminating <= max(blueprint.spec.replicas - draft.min_available, 0):
        draft.ledger.restarting = {}
        draft.enter(Phase.PENDING)
    elif draft.phase in _ENDS and not terminating:
        draft.ledger.restarting = {}
        draft.enter(_ENDS[draft.phase])


def released_tasks(blueprint: Blueprint, roster: Roster) -> list[str]:
    """The tasks whose pods may be made: those that wait for no other, or no longer."""

    def started(name: str) -> bool:
        pods = roster[name]
        return (pods.ready | pods.succeeded).bit_count() >= blueprint.tasks[name].minimum

    return [
        task.name
        for task in blueprint.spec.tasks
        if not task.depends_on.name
        or roster[task.name].present & ~roster[task.name].terminating
        or roster[task.name].cleared
        or (any if task.depends_on.iteration == "any" else all)(map(started, task.depends_on.name))
    ]


def follow_pods(draft: Draft, blueprint: Blueprint, roster: Roster, released: list[str]) -> None:
    """Moves a Pending or Running Job on by what its pods have done."""
    spec = blueprint.spec

    def count(phase: str) -> int:
        return sum((roster[task.name].in_phase(phase) & first(task.replicas)).bit_count() for task in spec.tasks)

    succeeded, total = count("Succeeded"), spec.replicas
    ended = succeeded + count("Failed")
    if draft.phase == Phase.PENDING and count("Running") + ended >= spec.min_available:
        draft.enter(Phase.RUNNING)
    if draft.phase == Phase.RUNNING and spec.min_success and succeeded >= spec.min_success:
        _end(draft, Phase.COMPLETED, "MinSuccessReached", f"{succeeded} of {total} pods succeeded")
    elif total and ended == sum(blueprint.tasks[name].replicas for name in released):
        shortfall = _shortfall(blueprint, roster, released, succeeded)
        if shortfall is None:
            _end(draft, Phase.COMPLETED, "PodsSucceeded", f"{succeeded} of {total} pods succeeded")
        elif not draft.ledger.delays:  # a delayed action may yet save the Job
            _end(draft, Phase.FAILED, *shortfall)
    elif draft.phase == Phase.RUNNING and count("Pending") > total - spec.min_available:
        draft.enter(Phase.PENDING)


def _shortfall(blueprint: Blueprint, roster: Roster, released: list[str], succeeded: int) -> tuple[str, str] | None:
    """Why a Job has failed, when every pod that it could make has ended."""
    spec = blueprint.spec
    for task in spec.tasks:
        if task.replicas and task.name not in released:
            return "DependencyFailed", f"task {task.name} cannot start: too few pods that it depends on succeeded"
    if spec.min_available >= sum(task.minimum for task in spec.tasks):
        for task in spec.tasks:
            if (done := roster[task.name].succeeded.bit_count()) < task.minimum:
                return "PodsFailed", f"{done} pods of task {task.name} succeeded, and it needs {task.minimum}"
    needed = max(spec.min_available, spec.min_success or 0)
    return ("PodsFailed", f"{succeeded} pods succeeded, and the Job needs {needed}") if succeeded < needed else None


def _end(draft: Draft, phase: Phase, reason: str, message: str) -> None:
    draft.ledger.seen, draft.ledger.delays = {}, {}
    draft.enter(phase)
    draft.say(reason, message)


def _retry(draft: Draft, blueprint: Blueprint) -> None:
    draft.retry_count += 1
    draft.enter(Phase.RESTARTING)
    if draft.retry_count >= blueprint.spec.max_retry:
        message = f"no run is left of the {blueprint.spec.max_retry} that maxRetry allows: {draft.message}"
        _end(draft, Phase.FAILED, "MaxRetryReached", message)


def _scope(task: Task, action: Action, index: int) -> PodSet:
    """A task that has no partitions is one partition."""
    if action is Action.RESTART_POD:
        return 1 << index
    if action is Action.RESTART_PARTITION and task.partition_policy:
        size = task.partition_policy.partition_size
        return first(size) << index // size * size
    return first(task.replicas)
