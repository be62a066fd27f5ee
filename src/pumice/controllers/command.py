"""The Command controller. Commands for one target are carried out one by one, and each is deleted once it shows."""

from __future__ import annotations

from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.admission.job_makers import check_command
from pumice.api.command import INSTALL_NAMESPACE, OPEN_QUEUE, QUEUE_COMMAND_NAMESPACE, Command
from pumice.api.effects import Delete, Effect, RecordEvent
from pumice.api.job import Action, Job
from pumice.api.objects import object_key
from pumice.api.queue import ROOT_QUEUE, Queue
from pumice.api.queue_tree import is_open
from pumice.controllers import job as jobs
from pumice.controllers.job.saved_state import SavedState
from pumice.controllers.protocol import Plan, Ref, View
from pumice.controllers.queue import CLOSED_BY_PARENT, enter, mark

_TARGET_WAIT_SECONDS = 10  # one watch may bring a Command before another brings its target


class CommandController:
    """Carries out Commands. A Queue has no namespace, so a Command for one counts only in `default` and pumice's."""

    watches = (kinds.COMMAND, kinds.JOB, kinds.QUEUE)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self, own_namespace: str = INSTALL_NAMESPACE) -> None:
        self._trusted = QUEUE_COMMAND_NAMESPACE, own_namespace
        self._commands: dict[str, dict[str, Command]] = {}  # by target, then by key

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = old or new
        if obj.kind is not kinds.COMMAND:
            return [key] if self._commands and (key := _key((obj.kind, obj.key))) in self._commands else []
        if old and (others := self._commands.get(was := self._key_of(old))) is not None:
            others.pop(old.key, None)
            if not others:
                del self._commands[was]
        if new and new.deleted is None:
            self._commands.setdefault(self._key_of(new), {})[new.key] = new
        return [self._key_of(each) for each in (old, new) if each]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        if key not in self._commands:
            return Plan()
        # Timestamps have whole seconds. Versions order the rest, and are numbers of any length.
        command = min(self._commands[key].values(), key=lambda each: (each.created, each.resource_version.zfill(32)))
        if faults := list(check_command(msgspec.json.decode(command.raw))):
            return Plan(_refuse(command, "; ".join(map(str, faults))))
        if self._is_misplaced(command):
            where = " or ".join(self._trusted)
            return Plan(_refuse(command, f"a Command for a Queue counts only in the namespace {where}"))
        target: Any = view.store.get(*_target(command))
        if target is None:
            if now < (deadline := command.created + _TARGET_WAIT_SECONDS):
                return Plan(wake_at=deadline)
            return Plan(_refuse(command, f"there is no {command.body.target.kind} {command.body.target.name}"))
        return Plan(_for_job(command, target, now) if target.kind is kinds.JOB else _for_queue(view, command, target))

    def _is_misplaced(self, command: Command) -> bool:
        return _target(command)[0] is kinds.QUEUE and command.namespace not in self._trusted

    def _key_of(self, command: Command) -> str:
        """A misplaced one has a key of its own, so that it cannot hold up those that count."""
        return _key((kinds.COMMAND, command.key) if self._is_misplaced(command) else _target(command))


def _target(command: Command) -> Ref:
    target = command.body.target
    return (
        (kinds.QUEUE, target.name)
        if target.kind == "Queue"
        else (kinds.JOB, object_key(command.namespace, target.name))
    )


def _key(target: Ref) -> str:
    return f"{target[0].name} {target[1]}"


def _for_job(command: Command, job: Job, now: float) -> list[Effect]:
    action = command.body.action
    if patch := jobs.command(job, Action(action), command.uid, now, command.body.reason):
        return [patch]
    if SavedState.read(job.body.status.controlled_resources).command == command.uid:
        return [Delete(command), RecordEvent(job, "CommandIssued", f"{action}, by the Command {command.name}")]
    message = f"the Command {action} does not apply to a Job that is {job.body.status.state.phase or 'new'}"
    return [Delete(command), RecordEvent(job, "CommandIgnored", message, warning=True)]


def _for_queue(view: View, command: Command, queue: Queue) -> list[Effect]:
    if command.body.action == OPEN_QUEUE:
        if closed := view.queues.closed_ancestor(queue):
            return _refuse(command, f"the queue {queue.name} cannot open while {closed.name}, above it, is closed")
        return [Delete(command) if is_open(queue) else enter(queue, "Open")]
    if queue.name == ROOT_QUEUE:
        return _refuse(command, "the root queue cannot be closed")
    if is_open(queue):
        return [enter(queue, "Closing")]
    # Closed for its own sake now, it does not open with its parent.
    return [mark(queue, closed_by_parent=False) if CLOSED_BY_PARENT in queue.annotations else Delete(command)]


def _refuse(command: Command, message: str) -> list[Effect]:
    return [Delete(command), RecordEvent(command, "CommandIgnored", message, warning=True)]
