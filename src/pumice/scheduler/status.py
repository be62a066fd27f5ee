"""Telling people: pods' conditions and PodGroups' status, each written only when it differs from the object's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pumice.api.effects import Effect, MarkWaiting, Patch
from pumice.api.kinds import POD_GROUP
from pumice.api.pod import Pod, PodCondition
from pumice.api.pod_group import PodGroup, PodGroupCondition
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.cluster.gangs import Gang
from pumice.scheduler.backlog import Line, Turn
from pumice.scheduler.explanation import explain_gang, obstacles_before_nodes, why_no_node
from pumice.scheduler.scheduler import Scheduler

UNSCHEDULABLE = "Unschedulable"
"""The one reason for which autoscalers add nodes."""

WAITING_FOR_GANG = "WaitingForGang"

_SCHEDULED = PodGroupCondition("Scheduled", "True", "tasks in gang are ready to be scheduled")
_GROUP_REASONS = {"admission": "NotEnoughResources", "pods": "NotEnoughTasks", "gates": "SchedulingGated"}


class Reporter:
    """Only a phase that a controller may be waiting for is written at once. The rest waits until `report`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._unreported: dict[Gang, float] = {}  # with when its phase last changed
        self._phases: dict[Gang, str] = {}  # as last worked out, for those
        self._writing: dict[str, Patch] = {}  # by the group's UID: writes in flight

    def urgent(self, now: float) -> list[Effect]:
        effects: list[Effect] = []
        touched, self._scheduler.touched = self._scheduler.touched, {}
        for gang in touched:
            group = gang.group
            if group is None and not gang.members:
                self._unreported.pop(gang, None)
                self._phases.pop(gang, None)
                continue
            phase = self._phase(gang)
            if self._phases.get(gang) != phase:
                self._unreported[gang], self._phases[gang] = now, phase
            if group is None or not (group.owners or not gang.members) or group.uid in self._writing:
                continue
            if phase != (group.body.status.phase or "Pending") and phase not in ("Running", "Completed", "Finished"):
                effects.append(self._write(group, {"phase": phase}))
        return effects

    def report(self, now: float) -> list[Effect]:
        effects = self.urgent(now)
        backlog = self._scheduler.backlog
        untold, backlog.untold = backlog.untold, {}
        gangs, self._unreported, self._phases = self._unreported, {}, {}
        messages: dict[Line, str] = {}
        for line, newcomers in untold.items():
            for turn in line if newcomers is None else (turn for turn in newcomers if turn.line is line):
                if isinstance(turn.owner, Gang):
                    gangs.setdefault(turn.owner, now)
                else:
                    effects += _marks(turn.pods, UNSCHEDULABLE, self._why_blocked(turn, messages))
        for gang, since in gangs.items():
            effects += self._report_gang(gang, since, messages)
        return effects

    def is_writing(self, patch: Patch) -> bool:
        return self._writing.get(patch.target.uid) is patch

    def write_ended(self, patch: Patch, *, worth_repeating: bool = False) -> None:
        del self._writing[patch.target.uid]
        gang = self._scheduler.cluster.gangs.get((patch.target.kind, patch.target.key))
        # While the watch has yet to show a newer group, its coming will bring the gang up again.
        if gang is not None and (worth_repeating or gang.group is not patch.target):
            self._scheduler.touched[gang] = None

    def _report_gang(self, gang: Gang, since: float, messages: dict[Line, str]) -> Iterator[Effect]:
        scheduler, condition = self._scheduler, None
        turn = scheduler.filing.turn_of(gang)
        if turn is not None:
            if turn.line is None or turn.line.hints is None:
                self._unreported[gang] = since  # it has yet to be tried
                return
            condition = PodGroupCondition(
                UNSCHEDULABLE, "True", "NotEnoughResources", self._why_blocked(turn, messages)
            )
            yield from _marks(turn.pods, UNSCHEDULABLE, condition.message)
        elif scheduler.admission.has_admitted(gang) and gang.is_ready:
            condition = _SCHEDULED if gang.standing else None
        elif self._phase(gang) in ("Completed", "Finished", "Running"):
            condition = _SCHEDULED
        elif obstacles := obstacles_before_nodes(scheduler, gang, list(gang.waiting.values())):
            cause, message = next(iter(obstacles.items()))
            condition = PodGroupCondition(UNSCHEDULABLE, "True", _GROUP_REASONS.get(cause, ""), message)
            reason = UNSCHEDULABLE if cause == "admission" else WAITING_FOR_GANG
            yield from _marks(scheduler.filing.candidates(gang), reason, message)
        group = gang.group
        if group and group.uid not in self._writing and (status := self._status_changes(gang, condition, since)):
            yield self._write(group, status)

    def _write(self, group: PodGroup, status: Json) -> Patch:
        # Conditional, because it is worked out against this version: a lagging watch must not make it twice.
        patch = self._writing[group.uid] = Patch(group, {"status": status}, status=True, if_unchanged=True)
        return patch

    def _why_blocked(self, turn: Turn, messages: dict[Line, str]) -> str:
        assert turn.line is not None
        if turn.line not in messages:
            if isinstance(turn.owner, Gang):
                messages[turn.line] = explain_gang(self._scheduler, turn.owner).message
            else:
                messages[turn.line] = why_no_node(self._scheduler.chooser, turn.pods[0])
        return messages[turn.line]

    def _status_changes(self, gang: Gang, condition: PodGroupCondition | None, since: float) -> Json:
        assert gang.group is not None
        was = gang.group.body.status
        status: Json = {
            field: count or None
            for field, before, count in (
                ("running", was.running, gang.phases["Running"]),
                ("succeeded", was.succeeded, gang.phases["Succeeded"]),
                ("failed", was.failed, gang.phases["Failed"]),
            )
            if count != before
        }
        if (phase := self._phase(gang)) != was.phase:
            status["phase"] = phase
        # One condition at a time: in Volcano, Unschedulable stays true beside Scheduled, which misleads.
        if gang.group.kind is POD_GROUP and condition is not None and was.conditions != (condition,):
            fields = {
                "type": condition.type,
                "status": "True",
                "reason": condition.reason,
                "message": condition.message,
            }
            stamps = {"lastTransitionTime": format_time(since), "transitionID": gang.group.uid}
            status["conditions"] = [{key: value for key, value in fields.items() if value} | stamps]
        return status

    def _phase(self, gang: Gang) -> str:
        needed, failed, succeeded = gang.minimum.members, gang.phases["Failed"], gang.phases["Succeeded"]
        admitted = self._scheduler.admission.has_admitted(gang)
        if gang.key[0] is not POD_GROUP:
            if succeeded and succeeded >= needed:
                return "Finished"
            if gang.standing + failed >= max(needed, 1):
                return "Failed" if failed else "Running"
            return "Scheduling" if admitted and gang.members >= needed else "Pending"
        if gang.standing + failed >= max(needed, 1):
            return "Running" if gang.placed else "Completed"
        if gang.phases["Running"] and gang.placed:
            return "Unknown"
        return "Inqueue" if admitted else "Pending"


def _marks(pods: Iterable[Pod], reason: str, message: str) -> list[Effect]:
    wanted = PodCondition("False", reason, message)
    return [MarkWaiting(pod, reason, message) for pod in pods if pod.status.scheduled != wanted]
