"""Events, read from how things stand rather than from what happened, and the actions that policies give them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pumice.api.job import Action, Event, Policy, Task
from pumice.api.times import parse_duration
from pumice.controllers.job.pods import JobPods, TaskPods, first, indexes, lowest
from pumice.controllers.job.saved_state import Delay, Occurrence, SavedState
from pumice.controllers.job.spec import ResolvedJob

PARTIAL_RESTARTS = (Action.RESTART_TASK, Action.RESTART_PARTITION, Action.RESTART_POD)


class Trigger(NamedTuple):
    """An action that a policy calls for, with its cause and its time."""

    due: float
    cause: Occurrence
    action: Action


def triggers(
    resolved: ResolvedJob, job_pods: JobPods, saved: SavedState, version: int, *, gang_broken: bool, now: float
) -> list[Trigger]:
    """The actions that are called for, earliest first. Delays begin and are cancelled in `saved`."""
    for cause in [cause for cause in saved.delays if _recovered(cause, resolved, job_pods)]:
        del saved.delays[cause]
    found: list[Trigger] = []
    matches: list[tuple[Occurrence, Policy]] = []
    for task in resolved.spec.tasks:
        if policies := task.policies + resolved.spec.policies:
            pods = job_pods[task.name]
            matches += _matches(task, pods, policies, saved.seen.get(task.name, 0), version)
            found += _overdue_pods(task, pods, policies, version)
    policy = _policy(resolved.spec.policies, Event.UNKNOWN) if gang_broken else None
    if policy and policy.action not in PARTIAL_RESTARTS:
        matches.append((Occurrence(Event.UNKNOWN), policy))
    for cause, policy in matches:
        if not policy.timeout:
            found.append(Trigger(now, cause, Action(policy.action)))
        elif cause not in saved.delays:
            due = round(now + max(parse_duration(policy.timeout), 0), 3)  # as exact as the saved state keeps it
            saved.delays[cause] = Delay(Action(policy.action), due)
    return sorted(found + [Trigger(due, cause, action) for cause, (action, due) in saved.delays.items()])


def _matches(
    task: Task, pods: TaskPods, policies: Sequence[Policy], seen: int, version: int
) -> Iterator[tuple[Occurrence, Policy]]:
    wanted = first(task.replicas)
    current = wanted & ~pods.older_than(version)
    for code, failed in pods.failed_by_code.items():
        if failed & current and (policy := _policy(policies, Event.POD_FAILED, code)):
            for index in indexes(failed & current) if policy.timeout else [lowest(failed & current)]:
                yield Occurrence(Event.POD_FAILED, task.name, index), policy
    # A pod that the controller replaces is struck from `seen` first, so that its going raises nothing.
    if (evicted := seen & wanted & ~pods.present & ~pods.cleared) and (policy := _policy(policies, Event.POD_EVICTED)):
        for index in indexes(evicted):
            yield Occurrence(Event.POD_EVICTED, task.name, index), policy
    if pods.restarts >= task.max_retry and (policy := _policy(policies, Event.TASK_FAILED)):
        suspects = indexes(pods.unfinished & current)
        worst = max(suspects, key=lambda index: pods.pods[index].status.restarts, default=None)
        if worst is not None:
            yield Occurrence(Event.TASK_FAILED, task.name, worst), policy
    # Nothing says in which version a pod that is gone succeeded, so after an action it raises nothing by itself.
    recent = current & ~pods.cleared if version else current
    if recent and not wanted & ~pods.succeeded and (policy := _policy(policies, Event.TASK_COMPLETED)):
        yield Occurrence(Event.TASK_COMPLETED, task.name, task.replicas - 1), policy


def _overdue_pods(task: Task, pods: TaskPods, policies: Sequence[Policy], version: int) -> Iterator[Trigger]:
    """A pending pod carries the time of its creation, so its delay needs no entry in the saved state."""
    pending = pods.phases["Pending"] & first(task.replicas) & ~pods.older_than(version)
    if pending and (policy := _policy([each for each in policies if each.timeout], Event.POD_PENDING)):
        index = pods.oldest(pending)
        due = pods.pods[index].created + parse_duration(policy.timeout)
        yield Trigger(due, Occurrence(Event.POD_PENDING, task.name, index), Action(policy.action))


def _policy(policies: Sequence[Policy], event: Event, exit_code: int | None = None) -> Policy | None:
    for policy in policies:
        events = policy.all_events
        if event in events or Event.ANY in events or (exit_code is not None and policy.exit_code == exit_code):
            return None if policy.action == Action.RESUME_JOB else policy  # a Job at work has nothing to resume
    return None


def _recovered(cause: Occurrence, resolved: ResolvedJob, job_pods: JobPods) -> bool:
    if not cause.task:
        return False
    task = resolved.tasks.get(cause.task)
    if task is None or cause.pod >= task.replicas:
        return True
    pods = job_pods[cause.task]
    runs_again = (pods.phases["Running"] | pods.succeeded) >> cause.pod & 1
    return bool(runs_again) and cause.event in (Event.POD_FAILED, Event.POD_EVICTED)
