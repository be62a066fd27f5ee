"""The life of a YuniKorn application: placeholders for its members, its timeout, its backoff, and its failure.

A placeholder is a pod that exists only in the engine. It waits, is placed and is charged as any other, so filters,
limits, reservations and eviction need know nothing of it. It is never bound, and no write about it leaves the engine.
Its nomination is written to a real pod of its role, where the next leader finds it.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from pumice.api.effects import Effect, Evict, Nominate, Patch, RecordEvent
from pumice.api.job import MOST_PODS
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.cluster.application_spec import ApplicationSpec, Refusal
from pumice.cluster.changes import Changes
from pumice.cluster.gangs import Gang, Minimum, Placement
from pumice.cluster.jobs import Job
from pumice.cluster.queues import UsageView
from pumice.framework.extension import DEFERRED, Deferred, Extension
from pumice.framework.policy import Policy
from pumice.framework.unit import Blocked, PendingUnit, Placed
from pumice.framework.writes import Write
from pumice.scheduler.scheduler import Scheduler

_TIMERS = ("timeout", "backoff", "failing")  # that an application may have
_SECONDS_BETWEEN_FAILURES = 10  # for one controller's pods: a ReplicaSet replaces each at once, without end


@dataclass(slots=True)
class _GangStart:
    """An application's placeholders, and the time that it has to fill them."""

    terms: ApplicationSpec
    placeholders: dict[str, dict[str, Pod]] = field(default_factory=dict)  # by role and UID
    deadline: float | None = None
    podless: int = 0  # how many of its members had no pod when it began, for as long as it has placeholders
    is_over: bool = False  # all were placed, or the time is up


@dataclass(slots=True)
class _Backoff:
    """An application's pause after its pods have found no room."""

    since: float
    failed: dict[str, int] = field(default_factory=dict)  # at that instant: how many pods each unit stood for
    until: float = 0


class Placeholders(Extension):
    """Makes an application's placeholders, and gives their room to its real pods."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return policy.placeholders

    def __init__(self, scheduler: Scheduler) -> None:
        assert scheduler.cluster.applications is not None
        self._picker, self._cluster, self._updates = scheduler.picker, scheduler.cluster, scheduler.updates
        self._timers, self._writes = scheduler.timers, scheduler.writes
        self._applications = scheduler.cluster.applications
        self._starts: dict[Gang, _GangStart] = {}
        self._podless: Counter[str] = Counter()  # by namespace
        self._backoffs: dict[Gang, _Backoff] = {}
        self._failing: dict[Gang, dict[str, str]] = {}  # by UID: the version of each pod that a write is out for
        self._quiet_until: dict[str, float] = {}  # by a controller's UID, the earliest first

    @property
    def is_due(self) -> bool:
        return bool(self._applications.changed or self._applications.doubts)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD and new is not None and new.status.nominated_node and not new.node_name:
            gang, reservations = self._cluster.gang_of(new), self._cluster.reservations
            if gang is not None and gang.placeholders and new.uid not in reservations.by_uid:
                reservations.withdrawn[new.uid] = new.status.nominated_node  # it is a placeholder's

    def before_cycle(self, now: float) -> None:
        self._review_changed(now)

    def cluster_changed(self, changes: Changes) -> None:
        self._review_changed(self._cluster.now)

    def place(self, unit: PendingUnit) -> Placed | Deferred | None:
        if (gang := unit.gang) is None:
            return None
        # A backoff begins only when there is something to try, so an application that stays stuck sets no timers.
        if (backoff := self._backoffs.get(gang)) is not None and backoff.since < self._cluster.now < backoff.until:
            gang.is_resting = True
            self._review_at(gang, "backoff", backoff.until)
            self._updates.gang_changed(gang)
            return DEFERRED
        if gang.placeholders and not unit.is_minimum and gang.layout is None:
            return Placed([taken]) if (taken := self._take_over(unit.pods[0], unit.job, gang)) else None
        return None

    def placed(self, unit: PendingUnit, placements: list[Placement]) -> None:
        if (gang := unit.gang) is not None and placements[0].pod.uid in gang.placeholders:
            self._start_timer(gang, self._cluster.now)
            self._starts[gang].is_over = True

    def before_preemption(self, unit: PendingUnit, why: Blocked) -> None:
        if (gang := unit.gang) is None or gang.application is None:
            return
        if unit.is_minimum and gang.placeholders:
            self._start_timer_if_any_fits(gang, unit.job)
        elif gang.application.patience and not why.limits:
            now = self._cluster.now
            if (backoff := self._backoffs.get(gang)) is None or backoff.since != now:
                backoff = self._backoffs[gang] = _Backoff(now)
            backoff.failed[unit.pods[0].uid] = sum(1 for _ in self._updates.pods_of(unit))
            if sum(backoff.failed.values()) >= gang.application.patience:
                backoff.until = now + gang.application.rest_seconds

    def before_evicting(self, effects: list[Effect]) -> list[Effect]:
        """Does at once what is meant for placeholders, and returns the rest."""
        real: list[Effect] = []
        bearers = cache(self._bearers)
        for effect in effects:
            if isinstance(effect, Evict | Nominate) and (gang := self._cluster.gang_of(effect.pod)) is not None:
                self._applications.note(gang)
                if effect.pod.uid in gang.placeholders:
                    if isinstance(effect, Evict):
                        self._release(gang, gang.placeholders[effect.pod.uid])
                        self._applications.note(gang, is_new=not gang.placed)  # or its pods would start singly
                    elif pod := bearers(gang).get(effect.pod.uid):
                        real.append(Nominate(pod, effect.node))
                    continue
            real.append(effect)
        return real

    def _bearers(self, gang: Gang) -> dict[str, Pod]:
        """By a placeholder's UID: the real pod that bears its nomination."""
        start, bearers = self._starts[gang], dict[str, Pod]()
        unpaired = {role: iter(uids) for role, uids in start.placeholders.items()}
        for pod in sorted(gang.waiting.values(), key=lambda pod: pod.key):
            uids = unpaired.get(pod.annotations.get(start.terms.role_key, ""))
            if pod.uid not in gang.placeholders and uids and (uid := next(uids, None)):
                bearers[uid] = pod
        return bearers

    def _inherit_nominations(self, gang: Gang) -> None:
        reservations = self._cluster.reservations
        for uid, pod in self._bearers(gang).items() if reservations.by_uid else ():
            if (found := reservations.by_uid.get(pod.uid)) and not found.is_ours:
                reservations.withdraw(pod.uid)
                reservations.make(dataclasses.replace(found, owner=gang, pod=gang.placeholders[uid], is_ours=True))

    def _review_changed(self, now: float) -> None:
        changed = self._applications.changed
        while changed:
            for gang in list(changed):
                self._review(gang, now, is_new=changed.pop(gang))
                if not (gang.placeholders or gang.is_resting or (gang.waiting and gang.refusal)):
                    for purpose in _TIMERS:
                        self._timers.cancel((gang, purpose))
        while self._applications.doubts:
            pod, message = self._applications.doubts.pop(0)
            self._writes.send(RecordEvent(pod, "Doubtful", message, warning=True))

    def _review_at(self, gang: Gang, purpose: str, time: float) -> None:
        self._timers.set((gang, purpose), time, partial(self._applications.note, gang))

    def _start_timer_if_any_fits(self, gang: Gang, job: Job) -> None:
        start, picker = self._starts[gang], self._picker
        for placeholders in start.placeholders.values() if start.deadline is None else ():
            pod = next(iter(placeholders.values()))
            if isinstance(picker.placement(pod, picker.pod_class(pod), job, gang), Placement):
                self._start_timer(gang, self._cluster.now)

    def _take_over(self, pod: Pod, job: Job, gang: Gang) -> Placement | None:
        """Places a pod in place of a placeholder of its role: on that node if it passes there, else on any."""
        start, framework = self._starts[gang], self._picker.framework(pod)
        if not (placeholders := start.placeholders.get(pod.annotations.get(start.terms.role_key, ""))):
            return None
        first = next(iter(placeholders.values()))
        held = dict(first.spec.requests.amounts)
        is_larger = any(amount > held.get(name, 0) for name, amount in pod.spec.requests.amounts)

        def on_its_node(row: int) -> Placement | None:
            if not framework.fits(pod_class := self._picker.pod_class(pod), row):
                return None
            return self._cluster.flavors.charging(Placement(pod, row, gang, pod_class.allocate(pod, row), job))

        def on_any(_: int) -> Placement | None:
            found = self._picker.placement(pod, self._picker.pod_class(pod), job, gang)
            return found if isinstance(found, Placement) else None

        for placeholder in () if is_larger else placeholders.values():
            if placement := self._swap(gang, placeholder, on_its_node):
                return placement
        if (placement := self._swap(gang, first, on_any)) is None and is_larger:
            for placeholder in list(
                placeholders.values()
            ):  # they are too small for the role's pods, and only in their way
                self._release(gang, placeholder)
        return placement

    def _swap(self, gang: Gang, placeholder: Pod, place: Callable[[int], Placement | None]) -> Placement | None:
        if (held := self._cluster.placements.by_uid.get(placeholder.uid)) is None:
            return None  # it has found no room itself
        with self._cluster.trial() as trial:
            trial.remove(held)
            if (placement := place(held.row)) is None:
                return None
            if placement.allocations and placement.job and placement.job.excess(placement.charged, UsageView.ACTUAL):
                return None
            trial.place(placement)
            trial.keep()
        self._release(gang, placeholder)
        return placement

    def _review(self, gang: Gang, now: float, *, is_new: bool) -> None:
        if self._applications.is_over(gang):
            self._drop_start(gang)
            self._backoffs.pop(gang, None)
            self._failing.pop(gang, None)
            gang.is_resting = False
            self._applications.retire(gang)
            return
        if is_new:
            self._drop_start(gang)
            self._updates.gang_changed(gang)
        if gang.is_resting and self._backoffs[gang].until <= now:
            gang.is_resting = False
            self._updates.gang_changed(gang)
        if gang.application is not None and gang.application.roles and not gang.refusal:
            self._follow_start(gang, gang.application, now)
        if refusal := gang.refusal:
            self._fail(gang, refusal, now)

    def _follow_start(self, gang: Gang, terms: ApplicationSpec, now: float) -> None:
        start = self._starts.get(gang)
        if start is None:
            if gang.waiting or gang.placed:
                self._make_placeholders(gang, terms, now)
            return
        if gang.placeholders and start.deadline is not None and start.deadline <= now:
            if not start.is_over and not gang.placed:
                gang.failure = terms.on_timeout
            if not start.is_over:
                gang.minimum = Minimum(0)
            start.is_over = True
            self._release_all(gang)
        if not gang.placed and len(gang.waiting) == len(gang.placeholders):
            self._drop_start(gang)  # it was evicted whole, and whatever replaces it gets new placeholders
        elif not start.is_over:
            if gang.minimum.members != gang.ready_count + len(
                gang.placeholders
            ):  # a member that it counted on has gone
                gang.minimum = Minimum(gang.ready_count + len(gang.placeholders))
                self._updates.gang_changed(gang)
        elif gang.minimum.members and gang.minimum.members != (least := self._least_of(gang, terms)):
            gang.minimum = Minimum(least)
            self._updates.gang_changed(gang)

    def _least_of(self, gang: Gang, terms: ApplicationSpec) -> int:
        """What is left of a gang is evicted whole, but waits for nobody: only for a member whose binding failed."""
        failed_nodes = self._picker.failed_nodes
        returning = sum(uid in failed_nodes for uid in gang.waiting) if failed_nodes and not gang.placeholders else 0
        return min(sum(role.members for role in terms.roles), gang.ready_count + returning)

    def _make_placeholders(self, gang: Gang, terms: ApplicationSpec, now: float) -> None:
        """Members that are already bound, as after a restart, need no placeholder and have started the timer."""
        start = self._starts[gang] = _GangStart(terms)
        bound = [placement.pod for placement in gang.placements.values()]
        if bound:
            self._start_timer(gang, min(pod.status.started or pod.created for pod in bound))
        present = Counter(pod.annotations.get(terms.role_key) for pod in bound)
        wanted = sum(role.members for role in terms.roles)
        is_in_time = start.deadline is None or start.deadline > now
        for role in (
            terms.roles
            if is_in_time and self._allow_placeholders(gang, wanted - len(bound) - len(gang.waiting))
            else ()
        ):
            for index in range(present[role.name], role.members):
                name = f"{role.template.name} {index}"  # no real pod has a space in its name
                key = f"{role.template.namespace}/{name}"
                placeholder = replace(role.template, name=name, key=key, uid=key)
                gang.placeholders[key] = start.placeholders.setdefault(role.name, {})[key] = placeholder
                self._cluster.placeholders[key] = placeholder
                self._updates.pod_changed(None, placeholder)
        self._inherit_nominations(gang)
        start.is_over = not gang.placeholders
        gang.minimum = Minimum(
            gang.ready_count + len(gang.placeholders) if gang.placeholders else min(wanted, gang.ready_count)
        )
        self._updates.gang_changed(gang)

    def _allow_placeholders(self, gang: Gang, podless: int) -> bool:
        """No quota counts a placeholder, and one pod's annotation may ask for thousands."""
        start = self._starts[gang]
        namespace = start.terms.roles[0].template.namespace
        if self._podless[namespace] + podless > MOST_PODS:
            if not gang.placed:
                message = f"The task groups in its namespace would have over {MOST_PODS:,} members that have no pod."
                gang.failure = Refusal("ApplicationRejected", message)
            return False
        if podless > 0:
            start.podless = podless
            self._podless[namespace] += podless
        return True

    def _start_timer(self, gang: Gang, since: float) -> None:
        if (start := self._starts[gang]).deadline is None:
            start.deadline = since + start.terms.timeout
            self._review_at(gang, "timeout", start.deadline)

    def _drop_start(self, gang: Gang) -> None:
        if gang in self._starts:
            gang.minimum = Minimum(0)
            self._release_all(gang)
            del self._starts[gang]

    def _release_all(self, gang: Gang) -> None:
        for placeholder in list(gang.placeholders.values()):
            self._release(gang, placeholder)
        self._updates.gang_changed(gang)

    def _release(self, gang: Gang, placeholder: Pod) -> None:
        start = self._starts[gang]
        del self._cluster.placeholders[placeholder.key]
        self._updates.pod_changed(placeholder, None)
        del (
            gang.placeholders[placeholder.uid],
            start.placeholders[placeholder.annotations[start.terms.role_key]][placeholder.uid],
        )
        if start.podless and not gang.placeholders:
            self._podless -= Counter({placeholder.namespace: start.podless})
        self._applications.note(gang)

    def _fail(self, gang: Gang, refusal: Refusal, now: float) -> None:
        quiet, before = self._quiet_until, self._failing.get(gang, {})
        while quiet and quiet[first := next(iter(quiet))] <= now:
            del quiet[first]
        status = {"status": {"phase": "Failed", "reason": refusal.reason, "message": refusal.message}}
        failing = self._failing[gang] = {}
        owners, later = [], set()
        for uid, pod in gang.waiting.items():
            if before.get(uid) != pod.resource_version:
                if (owner := pod.controller) is not None and owner.uid in quiet:
                    later.add(quiet[owner.uid])
                    continue
                owners += [owner.uid] if owner else []
                patch = Patch(pod, status, status=True, if_unchanged=True)
                self._writes.send(patch, partial(self._write_ended, gang, uid))
            failing[uid] = pod.resource_version
        quiet |= dict.fromkeys(owners, now + _SECONDS_BETWEEN_FAILURES)
        if later:
            self._review_at(gang, "failing", min(later))

    def _write_ended(self, gang: Gang, uid: str, write: Write) -> None:
        if write.is_worth_repeating and self._failing.get(gang, {}).pop(uid, None) is not None:
            self._applications.note(gang)
