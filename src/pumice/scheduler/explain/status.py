"""Telling people: pods' conditions and the status of PodGroups and Queues, written only on change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pumice.api.effects import Effect, MarkUnschedulable, Patch
from pumice.api.hyper_node import ALLOCATED_ANNOTATION
from pumice.api.kinds import NATIVE_GROUP, POD_GROUP, QUEUE
from pumice.api.objects import Object
from pumice.api.pod import Pod, PodCondition
from pumice.api.pod_group import PodGroupCondition
from pumice.api.quantity import spell
from pumice.api.requests import PADDING_OF
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.cluster.gangs import Gang
from pumice.scheduler.admission.admission import sentence
from pumice.scheduler.awaited_pods import PODS_DELETED, TOO_FEW_PODS
from pumice.scheduler.cycle import Scheduler
from pumice.scheduler.explain.explanation import obstacles_before_nodes
from pumice.scheduler.explain.native_status import native_status
from pumice.scheduler.explain.reasons import Reasons
from pumice.scheduler.explain.summary import summarise_untried

UNSCHEDULABLE = "Unschedulable"
"""The one reason for which autoscalers add nodes."""

WAITING_FOR_GANG = "WaitingForGang"
WAITING_FOR_QUEUE = "WaitingForQueue"
SCHEDULER_ERROR = "SchedulerError"

_SCHEDULED = PodGroupCondition("Scheduled", "True", "tasks in gang are ready to be scheduled")
_REASONS = {  # for each cause: the group's, and its pods'
    "nodes": ("NotEnoughResources", UNSCHEDULABLE),
    "admission": ("NotEnoughResources", UNSCHEDULABLE),
    "queue": ("QueueLimit", WAITING_FOR_QUEUE),
    "quota": ("QuotaLimit", WAITING_FOR_QUEUE),
    "group": ("", WAITING_FOR_GANG),
    "pods": (TOO_FEW_PODS, WAITING_FOR_GANG),
    "error": (SCHEDULER_ERROR, SCHEDULER_ERROR),
    "gates": ("SchedulingGated", WAITING_FOR_GANG),
}


class Reporter:
    """Only a phase that a controller may be waiting for is written at once. The rest waits until `report`.

    A group whose pods are all another scheduler's is left to that one. So are Queues and groups with no pods yet, if
    pumice runs `beside_volcano`: two that wrote one status would never stop.
    """

    def __init__(self, scheduler: Scheduler, *, beside_volcano: bool = False) -> None:
        self._beside_volcano = beside_volcano
        self._scheduler = scheduler
        self._unreported: dict[Gang, float] = {}  # with when its phase last changed
        self._phases: dict[Gang, str] = {}  # as last worked out, for those
        self._writing: dict[str, Patch] = {}  # by the group's UID: writes in flight

    def urgent(self, now: float) -> list[Effect]:
        effects: list[Effect] = []
        touched, self._scheduler.touched = self._scheduler.touched, {}
        for gang in touched:
            group = gang.group
            if gang.members == gang.foreign and (gang.members or group is None or self._beside_volcano):
                self._unreported.pop(gang, None)
                self._phases.pop(gang, None)
                continue
            phase = self._phase(gang)
            if self._phases.get(gang) != phase:
                self._unreported[gang], self._phases[gang] = now, phase
            if group is None or not (group.owners or not gang.members) or group.uid in self._writing:
                continue
            if group.kind is NATIVE_GROUP:  # it has no phase
                continue
            if phase != (group.body.status.phase or "Pending") and phase not in ("Running", "Completed", "Finished"):
                effects.append(self._write(group, {"phase": phase}))
        return effects

    def report(self, now: float) -> list[Effect]:
        effects = self.urgent(now)
        gangs, self._unreported = self._unreported, {}
        causes = Reasons(self._scheduler)
        for unit in causes.unreported_units():
            if isinstance(unit.owner, Gang):
                gangs.setdefault(unit.owner, now)
            else:
                for pod, (cause, message, _) in causes.of_single(unit):
                    effects += _marks([pod], _REASONS[cause][1], message)
        for gang, since in gangs.items():
            effects += self._report_gang(gang, since, causes)
        self._phases = {}
        return [*effects, *self._report_setbacks(), *self._report_queues()]

    def is_writing(self, patch: Patch) -> bool:
        return self._writing.get(patch.target.uid) is patch

    def write_ended(self, patch: Patch, *, worth_repeating: bool = False) -> None:
        del self._writing[patch.target.uid]
        gang = self._scheduler.cluster.gangs.get((patch.target.kind, patch.target.key))
        # While the watch has yet to show a newer group, its coming will bring the gang up again.
        if gang is not None and (worth_repeating or gang.group is not patch.target):
            self._scheduler.touched[gang] = None

    def _report_gang(self, gang: Gang, since: float, causes: Reasons) -> Iterator[Effect]:
        scheduler, condition = self._scheduler, None
        unit = scheduler.updates.unit_of(gang)
        if unit is not None:
            if unit.bucket is None or unit.bucket.hints is None:
                self._unreported[gang] = since  # it has yet to be tried
                return
            cause, message, short_form = causes.of_gang(unit)
            condition = PodGroupCondition(UNSCHEDULABLE, "True", _REASONS[cause][0], short_form or message)
            real = (
                [pod for pod in gang.waiting.values() if pod.uid not in gang.placeholders]
                if gang.placeholders
                else unit.pods
            )
            yield from _marks(real, _REASONS[cause][1], message)
        elif gang.application is not None:
            return  # an application has no status, and its single pods are told with their lines
        elif scheduler.admission.has_admitted(gang) and gang.is_ready:
            condition = _SCHEDULED if gang.ready_count else None
        elif self._phase(gang) in ("Completed", "Finished", "Running"):
            condition = _SCHEDULED
        elif obstacles := obstacles_before_nodes(scheduler, gang, list(gang.waiting.values())):
            cause, message = next(iter(obstacles.items()))
            short_form = sentence(summarise_untried(scheduler.picker, gang, obstacles))
            reason = PODS_DELETED if not gang.members and scheduler.admission.has_run(gang) else _REASONS[cause][0]
            condition = PodGroupCondition(UNSCHEDULABLE, "True", reason, short_form)
            yield from _marks(scheduler.updates.candidates(gang), _REASONS[cause][1], message)
        group = gang.group
        if group is None or group.uid in self._writing:
            return
        status = self._status_changes(gang, condition, since)
        if group.kind is POD_GROUP and gang.layout and gang.layout.topology and gang.placed:
            domain = scheduler.cluster.network.tree.holding(gang.layout.rows[None])[0].name or None
            if domain != group.annotations.get(ALLOCATED_ANNOTATION):
                # A PodGroup has no status subresource, so one write does for both.
                changes = {"metadata": {"annotations": {ALLOCATED_ANNOTATION: domain}}, "status": status}
                yield self._writing.setdefault(group.uid, Patch(group, changes, if_unchanged=True))
                return
        if status:
            yield self._write(group, status)

    def _write(self, group: Object, status: Json) -> Patch:
        # Conditional, because it is worked out against this version: a lagging watch must not make it twice.
        patch = self._writing[group.uid] = Patch(group, {"status": status}, status=True, if_unchanged=True)
        return patch

    def _report_setbacks(self) -> Iterator[Effect]:
        backoff = self._scheduler.backoff
        unreported, backoff.unreported = backoff.unreported, {}
        for uid, (key, message) in unreported.items():
            if pod := backoff.still_unbound(key, uid):
                yield from _marks([pod], SCHEDULER_ERROR, message)

    def _report_queues(self) -> Iterator[Effect]:
        cluster = self._scheduler.cluster
        for obj in () if self._beside_volcano else cluster.store.of(QUEUE).values():
            used = cluster.queues.get(obj.name).used_in_all_pools()
            allocated = {
                name: spell(name, size) for name, size in used.items() if size and name not in PADDING_OF.values()
            }
            was = obj.body.status.allocated
            if allocated != was and obj.uid not in self._writing:
                yield self._write(obj, {"allocated": dict.fromkeys(was) | dict(sorted(allocated.items()))})

    def _status_changes(self, gang: Gang, condition: PodGroupCondition | None, since: float) -> Json:
        assert gang.group is not None
        if gang.group.kind is NATIVE_GROUP:
            return native_status(gang, condition, since)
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
        have_all_ended = gang.members == failed + succeeded
        if have_all_ended and (last := self._last_phase(gang)) in ("Completed", "Finished"):
            return last  # clearing its pods away does not undo its work
        if gang.key[0] is not POD_GROUP:
            if succeeded and succeeded >= needed and have_all_ended:
                return "Finished"
            if gang.ready_count + failed >= max(needed, 1):
                return "Failed" if failed else "Running"
            return "Scheduling" if admitted and gang.members >= needed else "Pending"
        if gang.ready_count + failed >= max(needed, 1):
            if have_all_ended:
                return "Completed"
            if gang.placed or gang.is_ready:
                return "Running"
        if gang.phases["Running"] and gang.placed:
            return "Unknown"
        return "Inqueue" if admitted else "Pending"

    def _last_phase(self, gang: Gang) -> str:
        if gang.group is None or gang.group.kind is NATIVE_GROUP:
            return ""
        last: str = self._phases.get(gang) or gang.group.body.status.phase
        return last


def _marks(pods: Iterable[Pod], reason: str, message: str) -> list[Effect]:
    wanted = PodCondition("False", reason, message)
    return [MarkUnschedulable(pod, reason, message) for pod in pods if pod.status.scheduled != wanted]
