"""Telling people: pods' conditions and the status of PodGroups and Queues, written only on change."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from pumice.api.effects import MarkWaiting, Patch
from pumice.api.hyper_node import ALLOCATED_ANNOTATION
from pumice.api.kinds import COSCHEDULING_GROUP, KAI_GROUP, NATIVE_GROUP, POD_GROUP, QUEUE
from pumice.api.node_flavor import is_by_flavor
from pumice.api.objects import Object
from pumice.api.place_in_line import EXACT_PLACES, IN_LINE
from pumice.api.pod import Pod
from pumice.api.pod_group import PodGroupCondition
from pumice.api.privacy import as_seen_from
from pumice.api.quantity import spell
from pumice.api.requests import PADDING_OF
from pumice.api.wire import Json
from pumice.cluster.gangs import Gang
from pumice.framework.faults import blame
from pumice.framework.writes import Write
from pumice.scheduler.admission import sentence
from pumice.scheduler.awaited_pods import PODS_DELETED, TOO_FEW_PODS
from pumice.scheduler.backlog.buckets import Bucket
from pumice.scheduler.checkpoint_waits import CheckpointWaits
from pumice.scheduler.explain.conditions import condition_changes
from pumice.scheduler.explain.gangs import obstacles_before_nodes
from pumice.scheduler.explain.native_status import native_status
from pumice.scheduler.explain.obstacles import followed_by, nodes_requested
from pumice.scheduler.explain.reasons import LazyReasons, Reasons
from pumice.scheduler.explain.summary import summarise_untried
from pumice.scheduler.explain.without_figures import says_the_same, without_figures
from pumice.scheduler.refused_bindings import BINDING_REFUSED
from pumice.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from pumice.scheduler.explain.places import Places, Waiter

UNSCHEDULABLE = "Unschedulable"
"""The one reason for which autoscalers add nodes."""

WAITING_FOR_GANG = "WaitingForGang"
WAITING_FOR_NODES = "WaitingForNodes"
WAITING_FOR_QUEUE = "WaitingForQueue"
SCHEDULER_ERROR = "SchedulerError"

_SCHEDULED = PodGroupCondition("Scheduled", "True", "tasks in gang are ready to be scheduled")
_REASONS = {  # for each cause: the group's, and its pods'
    "nodes": ("NotEnoughResources", UNSCHEDULABLE),
    "request": ("NotEnoughResources", WAITING_FOR_NODES),
    "admission": ("NotEnoughResources", UNSCHEDULABLE),
    "queue": ("QueueLimit", WAITING_FOR_QUEUE),
    "quota": ("QuotaLimit", WAITING_FOR_QUEUE),
    "group": ("", WAITING_FOR_GANG),
    "pods": (TOO_FEW_PODS, WAITING_FOR_GANG),
    "wait": ("Waiting", WAITING_FOR_QUEUE),
    "error": (SCHEDULER_ERROR, SCHEDULER_ERROR),
    "gates": ("SchedulingGated", WAITING_FOR_GANG),
}

# Live, a report does only so much, in units of some 10 µs. The rest waits for the next.
_MOST_WORK = 2500
_WORK_OF_A_JOB, _WORK_OF_A_REASON = 3, 50
_NODES_IN_A_UNIT = 50


class _Due(NamedTuple):
    """A job that has yet to be told how it stands."""

    since: float
    reasons: Reasons


class Reporter:
    """Only a phase that a controller may be waiting for is written at once. The rest waits until `report`.

    A group whose pods are all another scheduler's is left to that one. So are Queues and groups with no pods yet, if
    pumice runs `beside_volcano`: two that wrote one status would never stop.

    Live, a waiting group is also told its place in line, and the reasons of those at the front are kept up to date.
    """

    def __init__(self, scheduler: Scheduler, *, beside_volcano: bool = False) -> None:
        self._beside_volcano = beside_volcano
        self._scheduler = scheduler
        self._unreported: dict[Gang, float] = {}  # with when its phase last changed
        self._phases: dict[Gang, str] = {}  # as last worked out, for those
        self.places = _places(scheduler) if scheduler.is_live else None
        self._due: OrderedDict[Gang | str, _Due] = OrderedDict()  # by the owner of a unit
        self._due_later: OrderedDict[Gang | str, _Due] = OrderedDict()  # those far back in line that have a reason
        self._explained: set[Bucket | None] = set()  # in this report
        self._work = 0.0
        self._has_only_lined_up = False
        self._writing: set[str] = set()  # the UIDs of the objects whose status is being written

    def write_phases(self, now: float) -> None:
        for gang in self._scheduler.updates.take_touched():
            group = gang.group
            if gang.members == gang.foreign and (gang.members or group is None or self._beside_volcano):
                for noted in (self._unreported, self._phases, self._due, self._due_later):
                    noted.pop(gang, None)
                continue
            phase = self._phase(gang)
            if self._phases.get(gang) != phase:
                self._unreported[gang], self._phases[gang] = now, phase
            if group is None or not (group.owners or not gang.members) or group.uid in self._writing:
                continue
            if group.kind in (NATIVE_GROUP, KAI_GROUP):  # they have no phase
                continue
            if phase != (group.body.status.phase or "Pending") and phase not in ("Running", "Completed", "Finished"):
                self._write(group, {"phase": phase})

    def report(self, now: float) -> None:
        scheduler = self._scheduler
        moved = self.places.update(now) if self.places and not self._has_only_lined_up else []
        for waiter in moved:
            self._look_again(waiter)
        self.write_phases(now)
        self._has_only_lined_up = bool(moved and self.places and self.places.count > _MOST_WORK)
        if self._has_only_lined_up:  # lines so long are enough for one report
            return
        self._take_unreported(now)
        for due in (self._due, self._due_later):
            self._work = 0
            while due and (self._work < _MOST_WORK or not scheduler.is_live):
                self._report_on(*due.popitem(last=False))
        self._explained.clear()
        scheduler.writes.send_all(scheduler.cluster.jobs.priorities.take_events())
        for pod, message in scheduler.binder.backoff.take_unreported():
            self._mark([pod], "error", message)
        self._report_queues()

    def _look_again(self, waiter: Waiter) -> None:
        updates = self._scheduler.updates
        if isinstance(waiter, Gang):
            updates.status_changed(waiter)
        for unit in filter(None, map(updates.unit_of, waiter.waiting if isinstance(waiter, Gang) else [waiter])):
            self._scheduler.backlog.report_again(unit)

    def _take_unreported(self, now: float) -> None:
        updates = self._scheduler.updates
        gangs, self._unreported = self._unreported, {}
        for blocked in filter(None, map(updates.unit_of, gangs)):
            self._scheduler.backlog.report_again(blocked)  # its reason depends on those that wait before it
        reasons = (LazyReasons if self.places else Reasons)(self._scheduler)
        due = _Due(now, reasons)
        for unit in reasons.unreported_units():
            can_wait = self.places and unit.pods[0].status.scheduled and self.places.is_far_back(unit)
            (self._due_later if can_wait and unit.owner not in self._due else self._due)[unit.owner] = due
        for unit, wait in updates.take_unreported():
            if isinstance(unit.owner, Gang):
                gangs.setdefault(unit.owner, now)
            else:
                self._mark(unit.pods, "wait", wait.message)
        for gang, since in gangs.items():
            self._due[gang] = _Due(since, reasons)

    def _report_on(self, owner: Gang | str, due: _Due) -> None:
        scheduler = self._scheduler
        self._due_later.pop(owner, None)
        unit, position = scheduler.updates.unit_of(owner), scheduler.cluster.placements.log.end
        if isinstance(owner, Gang):
            try:
                self._report_gang(owner, *due)
            except Exception as error:
                blame(error, owner)
                raise
            self._phases.pop(owner, None)
        elif unit is not None and unit.bucket is not None and unit.bucket.hints is not None:
            is_far_back = self.places is not None and self.places.is_far_back(unit)
            for index, (pod, (cause, message, _)) in enumerate(due.reasons.of_single(unit)):
                self._mark([pod], cause, message, most_with_figures=0 if is_far_back else EXACT_PLACES - index)
        self._work += _WORK_OF_A_JOB + 3 * (scheduler.cluster.placements.log.end - position)
        if unit is not None and unit.bucket not in self._explained:
            self._explained.add(unit.bucket)
            self._work += _WORK_OF_A_REASON + scheduler.cluster.nodes.count / _NODES_IN_A_UNIT

    def _report_gang(self, gang: Gang, since: float, reasons: Reasons) -> None:
        scheduler, condition = self._scheduler, None
        unit = scheduler.updates.unit_of(gang)
        place = self.places.of_gang(gang) if self.places else None
        is_far_back = place is not None and not place.is_exact
        most_with_figures = 0 if is_far_back else EXACT_PLACES
        if unit is not None:
            if unit.bucket is None or unit.bucket.hints is None:
                self._unreported[gang] = since  # it has yet to be tried
                return
            cause, message, short_form = reasons.of_gang(unit)
            short_form = without_figures(cause, message) if is_far_back else short_form
            note = nodes_requested(scheduler, unit) if cause == "nodes" else ""
            group_reason = _REASONS["request" if note else cause][0]
            condition = PodGroupCondition(UNSCHEDULABLE, "True", group_reason, followed_by(short_form or message, note))
            real = (
                [pod for pod in gang.waiting.values() if pod.uid not in gang.placeholders]
                if gang.placeholders
                else unit.pods
            )
            self._mark(real, cause, message, note, most_with_figures=most_with_figures)
        elif gang.application is not None:
            return  # an application has no status, and its single pods are told with their buckets
        elif gang.placed and (problem := gang.binding_problem):
            condition = PodGroupCondition(UNSCHEDULABLE, "True", BINDING_REFUSED, problem)
        elif scheduler.admission.has_admitted(gang) and gang.is_ready:
            condition = _SCHEDULED if gang.ready_count else None
        elif self._phase(gang) in ("Completed", "Finished", "Running"):
            condition = _SCHEDULED
        elif obstacles := obstacles_before_nodes(scheduler, gang, list(gang.waiting.values())):
            cause, message = next(iter(obstacles.items()))
            if self.places and (place is None or is_far_back):  # nothing would keep its figures up to date
                most_with_figures = 0
                short_form = " ".join(
                    without_figures(*each) for each in obstacles.items() if not place or each[0] == cause
                )
            else:
                short_form = sentence(summarise_untried(scheduler.picker, gang, obstacles))
            reason = PODS_DELETED if not gang.members and scheduler.admission.has_run(gang) else _REASONS[cause][0]
            condition = PodGroupCondition(UNSCHEDULABLE, "True", reason, short_form)
            self._mark(scheduler.updates.candidates(gang), cause, message, most_with_figures=most_with_figures)
            self._work += _WORK_OF_A_JOB
        group = gang.group
        if group is None or group.uid in self._writing or group.kind is KAI_GROUP:
            return
        if condition is not None:
            condition = replace(condition, message=as_seen_from(group.namespace, condition.message))
        in_line = place and PodGroupCondition(IN_LINE, "True", IN_LINE, str(place))
        status = self._status_changes(gang, condition, in_line, since)
        if group.kind is POD_GROUP and gang.layout and gang.layout.topology and gang.placed:
            domain = scheduler.cluster.network.tree.holding(gang.layout.rows[None])[0].name or None
            if domain != group.annotations.get(ALLOCATED_ANNOTATION):
                # A PodGroup has no status subresource, so one write does for both.
                changes = {"metadata": {"annotations": {ALLOCATED_ANNOTATION: domain}}, "status": status}
                self._send(Patch(group, changes, if_unchanged=True))
                return
        if status:
            self._write(group, status)

    def _write(self, obj: Object, status: Json) -> None:
        # Conditional, because it is worked out against this version: a lagging watch must not make it twice.
        self._send(Patch(obj, {"status": status}, status=True, if_unchanged=True))

    def _send(self, patch: Patch) -> None:
        self._writing.add(patch.target.uid)
        self._scheduler.writes.send(patch, partial(self._write_ended, patch.target.uid))

    def _write_ended(self, uid: str, write: Write) -> None:
        self._writing.remove(uid)
        if (gang := self._scheduler.cluster.gangs.get(write.ref)) is not None:
            self._scheduler.updates.status_changed(gang)

    def _mark(
        self, pods: Iterable[Pod], cause: str, message: str, note: str = "", *, most_with_figures: int = EXACT_PLACES
    ) -> None:
        """The pods are of one job. `note` says that it has asked an autoscaler for nodes."""
        reason, text = _REASONS["request" if note else cause][1], ""
        for index, pod in enumerate(pods):
            if not index or (self.places and index == most_with_figures):
                plain = without_figures(cause, message) if self.places and index >= most_with_figures else message
                text = as_seen_from(pod.namespace, followed_by(plain, note))
            was = pod.status.scheduled
            if was is None or (was.status, was.reason) != ("False", reason) or not says_the_same(was.message, text):
                self._scheduler.writes.send(MarkWaiting(pod, reason, text))
            self._work += 0.2

    def _report_queues(self) -> None:
        cluster = self._scheduler.cluster
        for obj in () if self._beside_volcano else cluster.store.of(QUEUE).values():
            used = cluster.queues.get(obj.name).used_in_all_pools()
            allocated = {
                name: spell(name, size)
                for name, size in used.items()
                if size and name not in PADDING_OF.values() and not is_by_flavor(name)
            }
            was = obj.body.status.allocated
            if allocated != was and obj.uid not in self._writing:
                self._write(obj, {"allocated": dict.fromkeys(was) | dict(sorted(allocated.items()))})

    def _status_changes(
        self, gang: Gang, condition: PodGroupCondition | None, in_line: PodGroupCondition | None, since: float
    ) -> Json:
        assert gang.group is not None
        if gang.group.kind is NATIVE_GROUP:
            return native_status(gang, condition, in_line, since)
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
        if gang.group.kind is POD_GROUP:
            # One verdict at a time: in Volcano, Unschedulable stays true beside Scheduled, which misleads.
            verdicts = [condition] if condition else [each for each in was.conditions if each.type != IN_LINE]
            status |= condition_changes(gang.group, [*verdicts, in_line] if in_line else verdicts, since)
        return status

    def _phase(self, gang: Gang) -> str:
        needed, failed, succeeded = gang.minimum.members, gang.phases["Failed"], gang.phases["Succeeded"]
        admitted = self._scheduler.admission.has_admitted(gang)
        have_all_ended = gang.members == failed + succeeded
        if have_all_ended and (last := self._last_phase(gang)) in ("Completed", "Finished"):
            return last  # clearing its pods away does not undo its work
        if gang.binding_problem:
            return "Inqueue" if gang.key[0] is POD_GROUP else "Scheduling"
        if self._runs_until_checkpoint(gang):
            return "Running"
        if gang.key[0] is not POD_GROUP:
            if succeeded and succeeded >= needed and have_all_ended:
                return "Finished"
            # By the rules of coscheduling's own controller, which would otherwise write over ours, and we over its.
            started = gang.phases["Running"] + succeeded if gang.key[0] is COSCHEDULING_GROUP else gang.ready_count
            if started + failed >= max(needed, 1):
                return "Failed" if failed else "Running"
            return "Scheduling" if gang.members >= max(needed, 1) else "Pending"
        if gang.ready_count + failed >= max(needed, 1):
            if have_all_ended:
                return "Completed"
            if gang.placed or gang.is_ready:
                return "Running"
        if gang.phases["Running"] and gang.placed:
            return "Unknown"
        return "Inqueue" if admitted else "Pending"

    def _runs_until_checkpoint(self, gang: Gang) -> bool:
        """Its members count as terminating once they are told of their eviction, but it still runs whole."""
        if gang.placed or gang.phases["Running"] < max(1, gang.minimum.members - gang.phases["Succeeded"]):
            return False
        waits = self._scheduler.hooks.find(CheckpointWaits)
        return waits is not None and waits.has_told(gang)

    def _last_phase(self, gang: Gang) -> str:
        if gang.group is None or gang.group.kind is NATIVE_GROUP:
            return ""
        last: str = self._phases.get(gang) or gang.group.body.status.phase
        return last


def _places(scheduler: Scheduler) -> Places:
    """Imported late, since it brings extensions that a simulation may have no use for."""
    from pumice.scheduler.explain.places import Places

    return Places(scheduler)
