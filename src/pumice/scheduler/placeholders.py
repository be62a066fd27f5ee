"""The life of an application: room held for its members, its timeout, its rests, and its failure.

A hold is a pod that exists only in the engine's store. It waits, is placed and is charged as any other, so filters,
limits, reservations and eviction need know nothing of it. It is never bound, and no write about it leaves the engine.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush

from msgspec.structs import replace

from pumice.api.effects import Effect, Evict, Nominate, Patch, RecordEvent
from pumice.api.job import MOST_PODS
from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.cluster.applications import ApplicationRules, ApplicationSpec, Refusal
from pumice.cluster.gangs import Gang, Minimum
from pumice.cluster.jobs import Job
from pumice.cluster.placements import Placement
from pumice.cluster.queues import UsageView
from pumice.scheduler.placement.nodes import NodePicker

_SECONDS_BETWEEN_FAILURES = 10  # for one controller's pods: a ReplicaSet replaces each at once, without end


@dataclass(slots=True)
class _Gathering:
    terms: ApplicationSpec
    holds: dict[str, dict[str, Pod]] = field(default_factory=dict)  # by role and UID
    deadline: float | None = None
    podless: int = 0  # how many of its members had no pod when it began, for as long as it has holds
    is_over: bool = False  # all were placed, or the time is up


@dataclass(slots=True)
class _Rest:
    since: float
    failed: dict[str, int] = field(default_factory=dict)  # at that instant: how many pods each turn stood for
    until: float = 0


class Placeholders:
    def __init__(
        self,
        picker: NodePicker,
        applications: ApplicationRules,
        pod_changed: Callable[[Pod | None, Pod | None], None],
        gang_changed: Callable[[Gang], None],
    ) -> None:
        self._picker = picker
        self._cluster = picker.cluster
        self._applications = applications
        self._pod_changed, self._gang_changed = pod_changed, gang_changed
        self._gatherings: dict[Gang, _Gathering] = {}
        self._podless: Counter[str] = Counter()  # by namespace
        self._rests: dict[Gang, _Rest] = {}
        self._failing: dict[Gang, dict[str, str]] = {}  # by UID: the version of each pod that a write is out for
        self._quiet_until: dict[str, float] = {}  # by a controller's UID, the earliest first
        self._timers: list[tuple[float, Gang]] = []
        self._writes: list[Effect] = []

    @property
    def is_due(self) -> bool:
        return bool(self._applications.changed or self._applications.doubts or self._writes)

    @property
    def next_wake(self) -> float | None:
        timers = self._timers
        while timers and not _has_use_for_timers(timers[0][1]):
            heappop(timers)
        return timers[0][0] if timers else None

    def take_writes(self) -> list[Effect]:
        writes, self._writes = self._writes, []
        doubts, self._applications.doubts = self._applications.doubts, []
        return [*writes, *(RecordEvent(pod, "Doubtful", message, warning=True) for pod, message in doubts)]

    def review(self, now: float) -> None:
        changed = self._applications.changed
        while self._timers and self._timers[0][0] <= now:
            changed.setdefault(heappop(self._timers)[1], False)
        while changed:
            for gang in list(changed):
                self._review(gang, now, is_new=changed.pop(gang))

    def write_failed(self, pod: Pod) -> None:
        if (gang := self._cluster.gang_of(pod)) is not None and pod.uid in self._failing.get(gang, ()):
            del self._failing[gang][pod.uid]
            self._applications.changed.setdefault(gang, False)

    def sends_to_rest(self, gang: Gang, now: float) -> bool:
        """A rest begins only when there is something to try, so an application that stays stuck sets no timers."""
        rest = self._rests.get(gang)
        if rest is None or not rest.since < now < rest.until:
            return False
        gang.is_resting = True
        heappush(self._timers, (rest.until, gang))
        self._gang_changed(gang)
        return True

    def found_no_node(self, gang: Gang, uid: str, count: int, now: float) -> None:
        assert gang.application is not None
        if (rest := self._rests.get(gang)) is None or rest.since != now:
            rest = self._rests[gang] = _Rest(now)
        rest.failed[uid] = count
        if sum(rest.failed.values()) >= gang.application.patience:
            rest.until = now + gang.application.rest_seconds

    def gathered(self, gang: Gang, now: float) -> None:
        self._start_timer(gang, now)
        self._gatherings[gang].is_over = True

    def not_gathered(self, gang: Gang, job: Job, now: float) -> None:
        gathering, picker = self._gatherings[gang], self._picker
        for holds in gathering.holds.values() if gathering.deadline is None else ():
            pod = next(iter(holds.values()))
            if isinstance(picker.placement(pod, picker.framework(pod).pod_class(pod), job, gang), Placement):
                self._start_timer(gang, now)

    def take_over(self, pod: Pod, job: Job, gang: Gang) -> Placement | None:
        """Places a pod in the stead of a hold of its role: on that node if it passes there, else on any."""
        gathering, framework = self._gatherings[gang], self._picker.framework(pod)
        if not (holds := gathering.holds.get(pod.annotations.get(gathering.terms.role_key, ""))):
            return None
        first = next(iter(holds.values()))
        held = dict(first.spec.requests.amounts)
        is_larger = any(amount > held.get(name, 0) for name, amount in pod.spec.requests.amounts)

        def on_its_node(row: int) -> Placement | None:
            pod_class = framework.pod_class(pod)
            return (
                Placement(pod, row, gang, pod_class.allocate(pod, row), job) if framework.fits(pod_class, row) else None
            )

        def on_any(_: int) -> Placement | None:
            found = self._picker.placement(pod, framework.pod_class(pod), job, gang)
            return found if isinstance(found, Placement) else None

        for hold in () if is_larger else holds.values():
            if placement := self._swap(gang, hold, on_its_node):
                return placement
        if (placement := self._swap(gang, first, on_any)) is None and is_larger:
            for hold in list(holds.values()):  # they are too small for the role's pods, and only in their way
                self._release(gang, hold)
        return placement

    def screen(self, effects: list[Effect]) -> list[Effect]:
        """Does at once what is meant for holds, and returns the rest."""
        real = []
        for effect in effects:
            if isinstance(effect, Evict | Nominate) and (gang := self._cluster.gang_of(effect.pod)) is not None:
                self._applications.changed.setdefault(gang, False)
                if effect.pod.uid in gang.placeholders:
                    if isinstance(effect, Evict):
                        self._release(gang, gang.placeholders[effect.pod.uid])
                        self._applications.changed[gang] |= not gang.placed  # or the pods that wait would start singly
                    continue
            real.append(effect)
        return real

    def _swap(self, gang: Gang, hold: Pod, place: Callable[[int], Placement | None]) -> Placement | None:
        if (held := self._cluster.placements.by_uid.get(hold.uid)) is None:
            return None  # it has found no room itself
        with self._cluster.trial() as trial:
            trial.remove(held)
            if (placement := place(held.row)) is None:
                return None
            if placement.allocations and placement.job and placement.job.excess(placement.amounts, UsageView.ACTUAL):
                return None
            trial.place(placement)
            trial.keep()
        self._release(gang, hold)
        return placement

    def _review(self, gang: Gang, now: float, *, is_new: bool) -> None:
        if self._applications.is_over(gang):
            self._disband(gang)
            self._rests.pop(gang, None)
            self._failing.pop(gang, None)
            gang.is_resting = False
            self._applications.retire(gang)
            return
        if is_new:
            self._disband(gang)
            self._gang_changed(gang)
        if gang.is_resting and self._rests[gang].until <= now:
            gang.is_resting = False
            self._gang_changed(gang)
        if gang.application is not None and gang.application.roles and not gang.refusal:
            self._follow_gathering(gang, gang.application, now)
        if refusal := gang.refusal:
            self._fail(gang, refusal, now)

    def _follow_gathering(self, gang: Gang, terms: ApplicationSpec, now: float) -> None:
        gathering = self._gatherings.get(gang)
        if gathering is None:
            if gang.waiting or gang.placed:
                self._gather(gang, terms, now)
            return
        if gang.placeholders and gathering.deadline is not None and gathering.deadline <= now:
            if not gathering.is_over and not gang.placed:
                gang.failure = terms.on_timeout
            if not gathering.is_over:
                gang.minimum = Minimum(0)
            gathering.is_over = True
            self._release_all(gang)
        if not gang.placed and len(gang.waiting) == len(gang.placeholders):
            self._disband(gang)  # it was evicted whole, and whatever replaces it gathers anew
        elif not gathering.is_over:
            if gang.minimum.members != gang.ready_count + len(
                gang.placeholders
            ):  # a member that it counted on has gone
                gang.minimum = Minimum(gang.ready_count + len(gang.placeholders))
                self._gang_changed(gang)
        elif gang.minimum.members and gang.minimum.members != (least := self._least_of(gang, terms)):
            gang.minimum = Minimum(least)
            self._gang_changed(gang)

    def _least_of(self, gang: Gang, terms: ApplicationSpec) -> int:
        """What is left of a gang is evicted whole, but waits for nobody: only for a member whose binding failed."""
        failed_nodes = self._picker.failed_nodes
        returning = sum(uid in failed_nodes for uid in gang.waiting) if failed_nodes and not gang.placeholders else 0
        return min(sum(role.members for role in terms.roles), gang.ready_count + returning)

    def _gather(self, gang: Gang, terms: ApplicationSpec, now: float) -> None:
        """Members that are already bound, as after a restart, need no hold and have started the timer."""
        gathering = self._gatherings[gang] = _Gathering(terms)
        bound = [placement.pod for placement in gang.placements.values()]
        if bound:
            self._start_timer(gang, min(pod.status.started or pod.created for pod in bound))
        present = Counter(pod.annotations.get(terms.role_key) for pod in bound)
        wanted = sum(role.members for role in terms.roles)
        is_in_time = gathering.deadline is None or gathering.deadline > now
        for role in terms.roles if is_in_time and self._afford(gang, wanted - len(bound) - len(gang.waiting)) else ():
            for index in range(present[role.name], role.members):
                name = f"{role.template.name} {index}"  # no real pod has a space in its name
                key = f"{role.template.namespace}/{name}"
                hold = replace(role.template, name=name, key=key, uid=key)
                gang.placeholders[key] = gathering.holds.setdefault(role.name, {})[key] = hold
                self._cluster.store.put(hold)
                self._pod_changed(None, hold)
        gathering.is_over = not gang.placeholders
        gang.minimum = Minimum(
            gang.ready_count + len(gang.placeholders) if gang.placeholders else min(wanted, gang.ready_count)
        )
        self._gang_changed(gang)

    def _afford(self, gang: Gang, podless: int) -> bool:
        """A hold costs as much as a pod, yet no quota counts it, and one pod's annotation may ask for thousands."""
        gathering = self._gatherings[gang]
        namespace = gathering.terms.roles[0].template.namespace
        if self._podless[namespace] + podless > MOST_PODS:
            if not gang.placed:
                message = f"The task groups in its namespace would have over {MOST_PODS:,} members that have no pod."
                gang.failure = Refusal("ApplicationRejected", message)
            return False
        if podless > 0:
            gathering.podless = podless
            self._podless[namespace] += podless
        return True

    def _start_timer(self, gang: Gang, since: float) -> None:
        if (gathering := self._gatherings[gang]).deadline is None:
            gathering.deadline = since + gathering.terms.timeout
            heappush(self._timers, (gathering.deadline, gang))

    def _disband(self, gang: Gang) -> None:
        if gang in self._gatherings:
            gang.minimum = Minimum(0)
            self._release_all(gang)
            del self._gatherings[gang]

    def _release_all(self, gang: Gang) -> None:
        for hold in list(gang.placeholders.values()):
            self._release(gang, hold)
        self._gang_changed(gang)

    def _release(self, gang: Gang, hold: Pod) -> None:
        gathering = self._gatherings[gang]
        self._cluster.store.remove(POD, hold.key)
        self._pod_changed(hold, None)
        del gang.placeholders[hold.uid], gathering.holds[hold.annotations[gathering.terms.role_key]][hold.uid]
        if gathering.podless and not gang.placeholders:
            self._podless -= Counter({hold.namespace: gathering.podless})
        self._applications.changed.setdefault(gang, False)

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
                self._writes.append(Patch(pod, status, status=True, if_unchanged=True))
            failing[uid] = pod.resource_version
        quiet |= dict.fromkeys(owners, now + _SECONDS_BETWEEN_FAILURES)
        for time in later:
            heappush(self._timers, (time, gang))


def _has_use_for_timers(gang: Gang) -> bool:
    return bool(gang.placeholders or gang.is_resting or (gang.waiting and gang.refusal))
