"""Which gangs ask for nodes, and what follows from each answer.

An autoscaler knows no gangs: for `Unschedulable` pods it adds what nodes it can, though the gang may need more. So a
gang that lacks nodes gets one request for all its pods, and those are not called `Unschedulable` while the autoscaler
answers requests. The requests are the state. A new process forgets only the pauses between two requests of a gang.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial
from heapq import nsmallest
from typing import Any, NamedTuple

from pumice.api.effects import Create, Delete, Failure
from pumice.api.kinds import POD, POD_TEMPLATE, PROVISIONING_REQUEST
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod
from pumice.api.provisioning import LOWEST_PRIORITY, MOST_POD_SETS
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.useful_nodes import node_constraints
from pumice.framework.extension import Extension
from pumice.framework.timers import backoff_seconds
from pumice.framework.unit import Blocked, PendingUnit
from pumice.framework.writes import Write
from pumice.scheduler.backlog.buckets import Bucket, QueuedUnit
from pumice.scheduler.placement.capacity import Capacity
from pumice.scheduler.provisioning.headroom import Headroom, is_held_by_guarantees
from pumice.scheduler.provisioning.hold import Grant, Holds
from pumice.scheduler.provisioning.requests import (
    Answer,
    Request,
    Stage,
    answer_to,
    is_named_by_pumice,
    manifests,
    pod_sets,
    request_name,
)
from pumice.scheduler.scheduler import Scheduler

_MINUTE = 60
_ANSWER_SECONDS = 2 * _MINUTE
_PROVISIONING_SECONDS = 15 * _MINUTE  # after which cluster-autoscaler gives a node up
_RETRY_SECONDS = 10 * _MINUTE
_LONGEST_PAUSE_MINUTES = 160
_MOST_OPEN = 4  # cluster-autoscaler takes one request in 10 s, or every other time, and all must have an answer in time
_GRANTED = (Stage.FOUND, Stage.ADDED)
_HOLDING = (Stage.ACCEPTED, *_GRANTED)
_REFUSALS = (Failure.GONE, Failure.REFUSED, Failure.UNAVAILABLE)


class _Open(NamedTuple):
    """A request of ours, as it stands."""

    request: Request
    owner: Pod
    answer: Answer


class _Pause(NamedTuple):
    """Keeps a gang whose request has been withdrawn from making the next at once."""

    until: float
    note: str  # for its pods. With none, they are `Unschedulable`
    lapses: int  # how many of its requests have come to nothing
    cluster_state: Hashable


class Provisioning(Extension):
    """The ProvisioningRequests of the gangs that lack nodes. The engine adds it once the cluster serves that kind."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster, self._store = scheduler, scheduler.cluster, scheduler.cluster.store
        self._unit_of, self._backlog = scheduler.updates.unit_of, scheduler.backlog
        self._is_served = False
        self._open: dict[Gang, _Open] = {}
        self._holds = Holds(scheduler)
        self._pauses: dict[Gang, _Pause] = {}
        self._asking: dict[Gang, None] = {}  # their templates, or the request after them, are being made
        self._deleting: set[str] = set()  # keys
        self._notes: dict[Gang, str] = {}  # as of the last review, for the gangs with a request or a pause
        self._last_answer = self._last_silence = -math.inf
        self._requests_have_changed = self._needs_review = True
        self._reviewed_as_of: Hashable = None

    def set_served(self, is_served: bool) -> None:
        if is_served != self._is_served:
            self._is_served, self._needs_review = is_served, True
            self._report_all_again()

    @property
    def is_due(self) -> bool:
        return self._requests_have_changed

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is PROVISIONING_REQUEST or (old is None and self._store.owned(PROVISIONING_REQUEST, new.uid)):
            self._requests_have_changed = self._needs_review = True

    def queued(self, unit: PendingUnit) -> None:
        self._needs_review |= unit.is_minimum

    def after_admission(self, now: float) -> None:
        """Before any attempt, so that no other pod takes a node that has just come."""
        if self._requests_have_changed:
            self._requests_have_changed = False
            self._open = dict(self._find_open())
        if self._open or self._holds.by_gang:
            self._update_holds(now)

    def placed(self, unit: PendingUnit, placements: list[Placement]) -> None:
        if unit.gang in self._holds.by_gang:
            self._update_holds(self._cluster.now)

    def blocked(self, unit: PendingUnit, why: Blocked) -> None:
        self._needs_review |= unit.is_minimum

    def nodes_requested(self, unit: PendingUnit) -> str:
        gang = unit.gang
        assert gang is not None
        if gang in self._open or gang in self._pauses:
            return self._note(gang)
        if self._is_served and not self._is_ignored and self._may_ask(unit):
            if Headroom().allows(unit):
                return "It waits for its turn to ask for nodes."
            return "It asks for no nodes, since the limits of its queue would not let it use them."
        return ""

    def report(self, now: float) -> None:
        """Withdraws the requests that are of no more use, and makes the next ones."""
        state = self._cluster_state
        has_changed = (self._open or self._pauses) and (
            state != self._reviewed_as_of or not all(map(self._unit_of, self._open))
        )
        if self._requests_have_changed or not (self._needs_review or has_changed):
            return
        self._needs_review, self._reviewed_as_of, was_ignored = False, state, self._is_ignored
        self._pauses = {gang: pause for gang, pause in self._pauses.items() if gang.waiting and not gang.is_ready}
        headroom, refused = Headroom(), list[QueuedUnit]()
        for gang, found in list(self._open.items()):
            if (unit := self._review(gang, found, now)) is None:
                continue
            if found.answer.stage is Stage.REFUSED:
                refused.append(unit)
            elif headroom.allows(unit):
                headroom.take(unit)
            else:
                self._withdraw(gang)
        for unit in filter(None, map(self._unit_of, self._asking)):
            headroom.take(unit)
        if self._is_served:
            self._ask_in_turn(headroom, refused, now)
        for unit in refused:  # the autoscaler may grant any of these later
            if headroom.allows(unit):
                headroom.take(unit)
            else:
                self._set_aside(unit, now)
        self._tell_pods(is_for_all=was_ignored != self._is_ignored)
        self._scheduler.timers.set(
            self, min((time for time in self._deadlines() if time > now), default=None), self._wake
        )

    @property
    def _is_ignored(self) -> bool:
        """The kind may be installed with no autoscaler to serve it. Not every gang need wait to find that out."""
        return self._last_silence > self._last_answer

    @property
    def _cluster_state(self) -> Hashable:
        return self._cluster.placements.commits, self._cluster.nodes.log.end

    def _wake(self) -> None:
        self._needs_review = True

    def _deadline(self, answer: Answer) -> float:
        """By when the autoscaler should have gone further. The simulator's does not repeat a refusal."""
        if answer.stage is Stage.UNANSWERED:
            return answer.since + _ANSWER_SECONDS
        if answer.stage is Stage.REFUSED and self._scheduler.is_live:
            return answer.since + 3 * _RETRY_SECONDS
        return answer.since + _PROVISIONING_SECONDS if answer.stage in _HOLDING else math.inf

    def _deadlines(self) -> Iterator[float]:
        yield from (pause.until for pause in self._pauses.values())
        yield from (self._deadline(found.answer) for found in self._open.values())

    def _find_open(self) -> Iterator[tuple[Gang, _Open]]:
        """The granted come first, and then the older. Another scheduler's pod makes a request that scheduler's."""
        found, gangs = [], set[Gang]()
        for request in self._store.of(PROVISIONING_REQUEST).values():
            if request.owners and is_named_by_pumice(request) and request.key not in self._deleting:
                owner = self._store.get(POD, f"{request.namespace}/{request.owners[0].name}")
                if owner and owner.uid == request.owners[0].uid and self._cluster.serves(owner):
                    found.append(_Open(request, owner, answer_to(request)))
        for each in sorted(
            found, key=lambda each: (each.answer.stage not in _GRANTED, each.request.created, each.request.key)
        ):
            if (gang := self._cluster.gang_of(each.owner)) is None or gang in gangs:
                self._delete(each.request)
            elif each.request.deleted is None:
                gangs.add(gang)
                if each.answer.stage is not Stage.UNANSWERED:
                    self._last_answer = max(self._last_answer, each.answer.since)
                yield gang, each

    def _review(self, gang: Gang, found: _Open, now: float) -> QueuedUnit | None:
        """Returns the gang's unit if its request stands."""
        unit, (stage, _, message) = self._unit_of(gang), found.answer
        is_overdue = now >= self._deadline(found.answer)
        if unit is None or not self._may_ask(unit) or found.request.name != request_name(unit, found.owner):
            self._withdraw(gang)
        elif stage is Stage.UNREADABLE:
            self._pause(gang, now, "")
        elif stage is Stage.FAILED:
            self._pause(gang, now, f"Its request for nodes failed, and will be made again: {message}.")
        elif is_overdue and stage in _HOLDING:
            self._pause(gang, now, "The room that it asked for did not come in 15 minutes, and it will ask again.")
        elif is_overdue and stage is Stage.REFUSED:
            self._withdraw(gang)  # the next will show whether there still is an autoscaler
        else:
            if is_overdue:
                self._last_silence = max(self._last_silence, self._deadline(found.answer))
            return unit
        return None

    def _may_ask(self, unit: PendingUnit) -> bool:
        """Otherwise its pods are left to the autoscaler one by one."""
        if unit.size < 2 or unit.job.queue.problem or unit.gang is None or not _real_pods(unit.gang):
            return False
        pods, reserved = unit.least_pods, self._cluster.reservations.by_uid
        # The autoscaler makes no ResourceClaims for a request's pods, and so would never find room for them.
        if any(pod.spec.claims or pod.priority < LOWEST_PRIORITY or pod.uid in reserved for pod in pods):
            return False
        sets = pod_sets(pods)
        return len(sets) <= MOST_POD_SETS and not self._needs_several_pools(sets)

    def _needs_several_pools(self, sets: list[list[Pod]]) -> bool:
        """One node group must suit all the pods of a request that find no room."""
        if len({node_constraints(pods[0]) for pods in sets}) == 1:
            return False
        slots, pod_class = self._cluster.shared(Capacity).slots, self._scheduler.picker.pod_class
        return len({node_constraints(pods[0]) for pods in sets if slots(pod_class(pods[0])).sum() < len(pods)}) > 1

    def _ask_in_turn(self, headroom: Headroom, refused: list[QueuedUnit], now: float) -> None:
        """Queues take turns, so that no backlog keeps others from asking. A refused request makes way."""
        busy = [*self._asking, *(gang for gang, found in self._open.items() if self._takes_a_turn(found, now))]
        if (free := _MOST_OPEN - len(busy)) <= 0:
            return
        turns = Counter(gang.job.queue for gang in busy if gang.job)
        line = [unit for bucket in self._backlog.failed if (unit := self._next_of(bucket, now))]
        refused.sort(key=lambda unit: self._open[_gang(unit)].request.created)

        def position(unit: QueuedUnit) -> tuple[Any, ...]:
            pause = self._pauses.get(_gang(unit))
            return pause.until if pause else 0, turns[unit.job.queue], unit.rank

        while free and (line := list(filter(headroom.allows, line))):
            line.remove(unit := min(line, key=position))
            free -= 1
            if len(refused) > free:
                self._set_aside(refused.pop(0), now)
            headroom.take(unit)
            turns[unit.job.queue] += 1
            self._ask(unit)

    def _takes_a_turn(self, found: _Open, now: float) -> bool:
        if found.answer.stage is Stage.UNANSWERED:  # one that was passed over would otherwise keep its turn for ever
            return self._is_ignored or now < self._deadline(found.answer)
        return found.answer.stage is Stage.ACCEPTED

    def _next_of(self, bucket: Bucket, now: float) -> QueuedUnit | None:
        """Gangs of one shape would all get the same answer, so each asks only once the one before it has its nodes."""
        head = bucket.head()
        if not head.is_minimum or (self._backlog.is_at_a_limit(bucket) and not is_held_by_guarantees(head)):
            return None
        ahead = sum(found.answer.stage in _GRANTED for found in self._open.values()) + len(self._pauses)
        for unit in nsmallest(ahead + 1, bucket, key=lambda each: each.rank) if ahead else [head]:
            gang = _gang(unit)
            found, pause = self._open.get(gang), self._pauses.get(gang)
            is_paused = pause is not None and not self._is_over(pause, now)
            if (found and found.answer.stage in _GRANTED) or (is_paused and pause and not pause.note):
                continue
            is_free = not (found or is_paused or gang in self._asking)
            return unit if is_free and self._may_ask(unit) and not self._is_being_deleted(unit) else None
        return None

    def _is_being_deleted(self, unit: QueuedUnit) -> bool:
        """Its last request may have the name of its next, which would lose its templates."""
        if not self._deleting:
            return False
        owner = _owner_for(unit)
        prefix = f"{owner.namespace}/{request_name(unit, owner)}"
        return any(key.startswith(prefix) for key in self._deleting)

    def _is_over(self, pause: _Pause, now: float) -> bool:
        """A cloud can change its answer at any time. Offline nothing does, and a run must come to an end."""
        return now >= pause.until and (self._scheduler.is_live or pause.cluster_state != self._cluster_state)

    def _ask(self, unit: QueuedUnit) -> None:
        """The templates come first: the autoscaler fails a request for good if it misses one."""
        gang, owner, send = _gang(unit), _owner_for(unit), self._scheduler.writes.send
        request, templates = manifests(self._scheduler.picker, unit, owner)
        steps = [*(Create(POD_TEMPLATE, each) for each in templates), Create(PROVISIONING_REQUEST, request)]

        def go_on(write: Write | None = None) -> None:
            if write and write.failure not in (None, Failure.CONFLICT):  # a conflict is with an earlier attempt
                self._pause(gang, self._cluster.now, "")
            elif steps:
                send(steps.pop(0), go_on, told_at_once=_REFUSALS)
                return
            del self._asking[gang]
            self._needs_review = self._requests_have_changed = True

        self._asking[gang] = None
        go_on()

    def _set_aside(self, unit: QueuedUnit, now: float) -> None:
        gang = _gang(unit)
        note, before = f"{_refusal(self._open[gang].answer)} It will ask again.", self._pauses.get(gang)
        self._withdraw(gang)
        self._pauses[gang] = _Pause(now + _RETRY_SECONDS, note, before.lapses if before else 0, self._cluster_state)

    def _pause(self, gang: Gang, now: float, note: str) -> None:
        """Each is twice as long as the last, since a gang that cannot use its nodes would go on buying them."""
        lapses = 1 + (self._pauses[gang].lapses if gang in self._pauses else 0)
        if gang in self._open:
            self._withdraw(gang)
        seconds = _MINUTE * backoff_seconds(lapses + 1, _LONGEST_PAUSE_MINUTES)
        self._pauses[gang] = _Pause(now + seconds, note, lapses, self._cluster_state)

    def _withdraw(self, gang: Gang) -> None:
        """For as long as a granted request exists, the autoscaler books its room a second time."""
        self._delete(self._open.pop(gang).request)
        self._requests_have_changed = True

    def _delete(self, request: Request) -> None:
        keys = (f"{request.namespace}/{each.pod_template_ref.name}" for each in request.body.spec.pod_sets)
        templates = [each for key in keys if (each := self._store.get(POD_TEMPLATE, key))]
        doomed: list[Object] = [request, *(each for each in templates if each.name.startswith(request.name))]
        for obj in doomed:
            self._deleting.add(obj.key)
            self._scheduler.writes.send(Delete(obj), partial(self._deleted, obj.key))

    def _deleted(self, key: str, write: Write) -> None:
        self._deleting.discard(key)
        self._requests_have_changed = self._needs_review = True

    def _note(self, gang: Gang) -> str:
        found, pause = self._open.get(gang), self._pauses.get(gang)
        if found is None or (pause and found.answer.stage is Stage.UNANSWERED and not pause.note):
            return pause.note if pause and not self._is_ignored else ""
        answer, name = found.answer, f"ProvisioningRequest {found.request.name}"
        if answer.stage is Stage.UNANSWERED and (self._is_ignored or self._cluster.now >= self._deadline(answer)):
            return ""
        if answer.stage in _GRANTED:
            deed = "is adding nodes" if answer.stage is Stage.ADDED else "has found room"
            return f"The autoscaler {deed} for its {name}."
        if answer.stage in (Stage.REFUSED, Stage.FAILED):
            return "" if self._is_ignored else _refusal(answer)
        return "" if answer.stage is Stage.UNREADABLE else f"It has asked for nodes by {name}."

    def _tell_pods(self, *, is_for_all: bool) -> None:
        before, self._notes = self._notes, {gang: self._note(gang) for gang in (*self._open, *self._pauses)}
        for gang in {**before, **self._notes}:
            if before.get(gang) != self._notes.get(gang) and (unit := self._unit_of(gang)):
                self._backlog.report_again(unit)
        if is_for_all:
            self._report_all_again()

    def _report_all_again(self) -> None:
        for bucket in self._backlog.failed:
            for unit in bucket if bucket.head().is_minimum else ():
                self._backlog.report_again(unit)

    def _update_holds(self, now: float) -> None:
        self._holds.update(
            [
                Grant(unit, found.request.created, found.answer, end)
                for gang, found in self._open.items()
                if found.answer.stage in _HOLDING
                and now < (end := self._deadline(found.answer))
                and (unit := self._unit_of(gang))
            ]
        )


def _refusal(answer: Answer) -> str:
    return f"The autoscaler cannot add all the nodes that it needs, and so adds none: {answer.message}."


def _owner_for(unit: PendingUnit) -> Pod:
    return min(_real_pods(_gang(unit)), key=lambda pod: (pod.created, pod.key))


def _gang(unit: PendingUnit) -> Gang:
    assert unit.gang is not None
    return unit.gang


def _real_pods(gang: Gang) -> list[Pod]:
    return [pod for uid, pod in gang.waiting.items() if uid not in gang.placeholders]
