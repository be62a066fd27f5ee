"""A gang that loses a member, or whose pods are replaced, keeps the room that it had.

Each lost member leaves a reservation on its node, for a copy of the old pod until there is a new one to take it over.
From then on it works as a nomination does: the pod goes back to that node, and its quota is waiting for it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from pumice.api.effects import Effect, Evict, Nominate
from pumice.api.kinds import JOB, POD, POD_GROUP
from pumice.api.objects import Kind, Owner
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Changes
from pumice.cluster.gangs import GROUP_KINDS, Gang, GangKey, Placement, role_of
from pumice.cluster.jobs import Job
from pumice.cluster.reservations import PodReservation, ReservationKind
from pumice.framework.extension import Extension
from pumice.framework.faults import blaming
from pumice.framework.policy import Policy
from pumice.framework.unit import PendingUnit
from pumice.scheduler.preemption.terminating import LATE_SECONDS
from pumice.scheduler.restarts.expected import KEEP_SECONDS, expected_back, is_job
from pumice.scheduler.restarts.records import Record, Records
from pumice.scheduler.scheduler import Scheduler

T = TypeVar("T")

_USUAL_GRACE_SECONDS = 30
_LONGEST_GRACE_SECONDS = 3600  # for which the gang's other room is left idle


class RestartReservation(PodReservation):
    """The room of one member of a gang that restarts."""

    @property
    def notice(self) -> str:
        return (
            "It is restarting. The room that it had is kept for it for up to 10 minutes, while it waits for the rest."
        )


@dataclass(slots=True, eq=False)
class _Vacancy:
    """The room that a lost member had."""

    pod: Pod  # the old pod, or one of its size
    node: str
    charge: Amounts = ()
    free_since: float | None = None
    is_unusable: bool = False  # its node no longer takes such a pod
    holder: str = ""  # the UID under which it is reserved

    @property
    def successor(self) -> Pod:
        """A copy of the old pod under another UID, since trials place it while that one may still be there."""
        return replace(self.pod, uid=f"after {self.pod.uid}", deleted=None)


@dataclass(slots=True)
class _Restart:
    """A gang's vacancies. It outlasts the gang's group, which may be deleted and made again."""

    gang: Gang
    job: Job
    controller: Owner | None
    vacancies: list[_Vacancy] = field(default_factory=list)
    is_recorded: bool = False


@dataclass(slots=True)
class _Earlier:
    """What a new process finds of a restart that was under way."""

    record: Record | None = None
    terminating: list[Placement] = field(default_factory=list)


class Restarts(Extension):
    """Follows the gangs that have lost members, and reserves their vacancies for as long as new pods can come."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return policy.gangs

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster, self._picker = scheduler, scheduler.cluster, scheduler.picker
        self._reservations = scheduler.cluster.reservations
        self._records = Records(scheduler.cluster.store, scheduler.writes, Record)
        self._restarts: dict[GangKey, _Restart] = {}
        self._due: dict[GangKey, None] = {}
        self._earlier: defaultdict[GangKey, _Earlier] = defaultdict(_Earlier)  # each until its group is there
        self._to_resume: list[GangKey] = []
        self._has_run = False

    @property
    def is_due(self) -> bool:
        return bool(self._due or self._to_resume)

    @property
    def follows_routine_changes(self) -> bool:
        return bool(self._restarts or self._earlier)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD:
            is_lost = new is None or new.deleted is not None or new.status.phase == "Failed"
            placement = self._cluster.placements.by_uid.get(old.uid) if is_lost and old and self._has_run else None
            if placement is not None and placement.gang is not None:  # a victim has left its gang already
                self._lose(placement.gang, placement)
            if self._restarts and (gang := self._cluster.gang_of(new or old)) is not None:
                self._note(gang.key)
        elif self._restarts and kind is JOB:
            job = new or old
            self._note((POD_GROUP, f"{job.key}-{job.uid}"))
            self._note((POD_GROUP, job.key))
        elif (self._restarts or self._earlier) and kind in GROUP_KINDS:
            self._note(key := (kind, (new or old).key))
            if key in self._earlier:
                self._to_resume.append(key)

    def before_cycle(self, now: float) -> None:
        if not self._has_run:
            self._has_run = True
            self._find_earlier()
        while self._to_resume:
            gang = self._cluster.gangs.get(key := self._to_resume.pop())
            if gang is not None and gang.job is not None and key in self._earlier:
                with blaming(gang):
                    self._resume(gang, gang.job, self._earlier.pop(key), now)
        self._save()
        self.cluster_changed(self._cluster.changes)

    def cluster_changed(self, changes: Changes) -> None:
        if not self._restarts:
            return
        if changes.nodes:
            for key, restart in self._restarts.items():
                with blaming(restart.gang):
                    if self._move_unusable(restart, changes) | self._leave_booked(restart):
                        self._note(key)
        due, self._due = self._due, {}
        for key in due:
            with blaming(self._restarts[key].gang):
                self._review(self._restarts[key], self._cluster.now)
        self._save()

    def placed(self, unit: PendingUnit, placements: list[Placement]) -> None:
        if self._restarts and unit.gang is not None and (restart := self._restarts.get(unit.gang.key)):
            names = self._cluster.nodes.names
            filled = _pair(
                restart.vacancies,
                placements,
                (lambda vacancy: vacancy.holder, lambda placement: placement.pod.uid),
                (lambda vacancy: vacancy.node, lambda placement: names[placement.row]),
                (lambda vacancy: _role_and_size(vacancy.pod), lambda placement: _role_and_size(placement.pod)),
            )
            self._give_up(restart, set(filled))
            self._note(unit.gang.key)

    def before_evicting(self, effects: list[Effect]) -> list[Effect]:
        for effect in effects if self._restarts else ():
            gang = self._cluster.gang_of(effect.pod) if isinstance(effect, Evict | Nominate) else None
            if gang is not None and (restart := self._restarts.get(gang.key)):
                self._note(gang.key)  # a nomination that is withdrawn leaves the vacancy to be reserved again
                if isinstance(effect, Evict):
                    self._give_up(restart, set(restart.vacancies))
        return effects

    def _note(self, key: GangKey) -> None:
        if key in self._restarts:
            self._due[key] = None

    def _lose(self, gang: Gang, placement: Placement) -> None:
        pod = placement.pod
        is_gang = gang.minimum.members > 1 or is_job(pod.controller) or (gang.application and gang.application.roles)
        if (is_gang or gang.key in self._restarts) and placement.job is not None:
            restart = self._restart_of(gang, gang.job or placement.job, pod.controller)
            charge = placement.amounts if placement.allocations else ()
            restart.vacancies.append(_Vacancy(pod, self._cluster.nodes.names[placement.row], charge))

    def _restart_of(self, gang: Gang, job: Job, controller: Owner | None) -> _Restart:
        self._due[gang.key] = None
        return self._restarts.setdefault(gang.key, _Restart(gang, job, controller))

    def _find_earlier(self) -> None:
        """The restarts that began before this process did, as records and terminating pods show them."""
        cluster, kinds = self._cluster, {kind.api_version: kind for kind in GROUP_KINDS}
        for record in self._records.read():
            if record.kind in kinds:
                self._earlier[kinds[record.kind], record.group].record = record
        for placement in cluster.placements.by_uid.values():
            pod = placement.pod
            is_lost = pod.deleted is not None and pod.status.disruption != "PreemptionByScheduler"
            if is_lost and (gang := cluster.gang_of(pod)) is not None:
                self._earlier[gang.key].terminating.append(placement)
        self._to_resume = list(self._earlier)

    def _resume(self, gang: Gang, job: Job, earlier: _Earlier, now: float) -> None:
        cluster, record = self._cluster, earlier.record
        terminating = [each for each in earlier.terminating if each.pod.uid in cluster.placements.by_uid]
        for placement in terminating:
            self._lose(gang, placement)
        if terminating and gang.ready_count + len(terminating) >= gang.minimum.members:
            had = Counter(gang.used)
            for placement in terminating:
                had.update(dict(placement.amounts))
            gang.had = dict(had | Counter(gang.had))
        if record is None or record.until <= now:
            return
        restart = self._restart_of(gang, job, record.controller)
        restart.is_recorded, gang.had = True, record.had
        self._records.put(job.queue.name, gang.key, record)
        present = Counter(cluster.nodes.names[each.row] for each in (*terminating, *gang.placements.values()))
        for pod, node in record.stand_ins():
            present[node] -= 1
            if present[node] < 0:
                restart.vacancies.append(_Vacancy(pod, node, free_since=min(now, record.until - KEEP_SECONDS)))

    def _review(self, restart: _Restart, now: float) -> None:
        cluster, key = self._cluster, restart.gang.key
        gang = cluster.gangs.get(key, restart.gang)
        if gang is not restart.gang:
            restart.gang, gang.had = gang, restart.gang.had
        restart.job = gang.job or restart.job
        ends = {} if restart.job.queue.problem else self._ends(restart, now)
        self._give_up(restart, set(restart.vacancies) - ends.keys())
        if gang.is_restarting != bool(ends):
            gang.is_restarting = bool(ends)
            self._requeue(gang)
        self._scheduler.timers.set((self, key), min(ends.values(), default=None), partial(self._note, key))
        if not ends:
            del self._restarts[key]
            self._records.remove(key)
            return
        self._reserve(restart, ends)
        if not restart.is_recorded and gang.group is not None:
            restart.is_recorded = True
            self._records.put(restart.job.queue.name, key, self._record(restart, now))

    def _ends(self, restart: _Restart, now: float) -> dict[_Vacancy, float]:
        """Until when each vacancy is kept. Those whose time is up are left out."""
        cluster = self._cluster
        count, for_deleted, for_failed = expected_back(cluster.store, restart.gang, restart.controller)
        waits: dict[_Vacancy, tuple[float, int]] = {}  # from when, and for how many seconds
        for vacancy in restart.vacancies:
            if vacancy.free_since is None and vacancy.pod.uid not in cluster.placements.by_uid:
                vacancy.free_since = now
            old = cluster.store.current(vacancy.pod)
            if vacancy.free_since is None and old and old.deleted is not None and now >= old.deleted + LATE_SECONDS:
                vacancy.free_since = old.deleted  # it may never go, and the wait must end
            stays = old is not None and old.deleted is None and not (old.status.refused or old.status.evicted)
            since = max(now, (old and old.deleted) or now) if vacancy.free_since is None else vacancy.free_since
            waits[vacancy] = since, for_failed if stays else for_deleted
        # A gang cannot be whole before its slowest pod has gone, so the room that came free earlier waits for that.
        slow = (since for each, (since, _) in waits.items() if (each.pod.spec.grace_seconds or 0) >= KEEP_SECONDS)
        last_gone = max(slow, default=0)
        ends: dict[_Vacancy, float] = {}
        for vacancy, (since, seconds) in waits.items():
            awaits_slowest = seconds == KEEP_SECONDS and last_gone <= since + _LONGEST_GRACE_SECONDS + LATE_SECONDS
            end = max(since + seconds, last_gone + LATE_SECONDS if awaits_slowest else 0)
            if end > now and len(ends) < count:
                ends[vacancy] = end
        return ends

    def _reserve(self, restart: _Restart, ends: dict[_Vacancy, float]) -> None:
        gang, reserved = restart.gang, self._reservations.by_uid
        successors = _pair(
            [vacancy for vacancy in ends if vacancy.free_since is not None],
            [pod for pod in gang.candidates if not pod.spec.gates],
            (lambda vacancy: vacancy.holder, lambda pod: pod.uid),
            (lambda vacancy: vacancy.pod.key, lambda pod: pod.key),
            (lambda vacancy: (role_of(vacancy.pod), vacancy.pod.spec.requests.amounts), _role_and_size),
            (lambda vacancy: vacancy.pod.spec.requests.amounts, lambda pod: pod.spec.requests.amounts),
        )
        has_changed = False
        for vacancy, end in ends.items():
            pod = successors.get(vacancy)
            if pod is None or pod.spec.requests.amounts != vacancy.pod.spec.requests.amounts:  # no more than it had
                pod = vacancy.successor
            if vacancy.holder != pod.uid:
                self._release(vacancy)
            vacancy.holder, before = pod.uid, reserved.get(pod.uid)
            if before is not None and before.is_nomination:
                continue
            if before is None or (before.owner, before.job, before.node, before.end) != (
                gang,
                restart.job,
                vacancy.node,
                end,
            ):
                has_changed |= pod.uid in gang.waiting
                self._reservations.make(
                    RestartReservation(
                        owner=gang,
                        kind=ReservationKind.RESTART,
                        job=restart.job,
                        pod=pod,
                        end=end,
                        node=vacancy.node,
                        is_ours=True,
                        follows=vacancy.pod.uid if vacancy.free_since is None else "",
                        charge=vacancy.charge,
                    )
                )
        if has_changed:
            self._requeue(gang)

    def _move_unusable(self, restart: _Restart, changes: Changes) -> bool:
        """A vacancy on a node that was drained or has failed moves to the first room that comes free."""
        cluster, picker, gang, has_moved = self._cluster, self._picker, restart.gang, False
        for vacancy in restart.vacancies if gang.layout is None else ():
            row, own = cluster.nodes.row_of.get(vacancy.node), self._reservations.by_uid.get(vacancy.holder)
            pod = own.pod if own is not None else vacancy.successor
            if not pod.created or (own and own.is_nomination):  # a stand-in does not say which nodes would suit
                continue
            pod_class = picker.pod_class(pod)
            if row is None or row in changes.nodes:
                with cluster.trial() as trial:
                    if (old := cluster.placements.by_uid.get(vacancy.pod.uid)) is not None:
                        trial.remove(old)
                    vacancy.is_unusable = row is None or not pod_class.framework.fits(picker.pod_class(pod), row)
                if row is not None and cluster.reservations.terms and (hold := picker.blocking(pod, row)):
                    vacancy.is_unusable |= hold.kind is ReservationKind.CALENDAR
            if not vacancy.is_unusable or (row := self._free_row(restart, pod)) is None:
                continue
            if vacancy.free_since is None:
                vacancy.free_since = cluster.now
            vacancy.node, vacancy.is_unusable, has_moved = cluster.nodes.names[row], False, True
        restart.is_recorded &= not has_moved  # the next process could not move a stand-in
        return has_moved

    def _leave_booked(self, restart: _Restart) -> bool:
        """Gives up the vacancies that could not move from nodes which are now booked for others."""
        booked, row_of, queue = self._cluster.placements.booked, self._cluster.nodes.row_of, restart.job.queue
        admits = {each: booked.get(row_of.get(each.node, -1)) for each in restart.vacancies if booked}
        if lost := {vacancy for vacancy, is_for in admits.items() if is_for and not is_for(queue)}:
            self._give_up(restart, lost)
        return bool(lost)

    def _free_row(self, restart: _Restart, pod: Pod) -> int | None:
        """The best node beside those that the gang keeps already."""
        row_of = self._cluster.nodes.row_of
        kept = {row_of[vacancy.node] for vacancy in restart.vacancies if vacancy.node in row_of}
        return self._picker.best_open(pod, self._picker.pod_class(pod), kept)

    def _give_up(self, restart: _Restart, vacancies: set[_Vacancy]) -> None:
        for vacancy in restart.vacancies:
            if vacancy in vacancies:
                self._release(vacancy)
                if vacancy.holder in restart.gang.waiting:
                    self._requeue(restart.gang)
        restart.vacancies = [vacancy for vacancy in restart.vacancies if vacancy not in vacancies]

    def _release(self, vacancy: _Vacancy) -> None:
        if isinstance(self._reservations.by_uid.get(vacancy.holder), RestartReservation):
            self._reservations.drop(vacancy.holder)

    def _requeue(self, gang: Gang) -> None:
        if self._cluster.gangs.get(gang.key) is gang:
            self._scheduler.updates.gang_changed(gang)

    def _record(self, restart: _Restart, now: float) -> Record:
        """It has the members that still run too, since the controller may be about to delete them."""
        gang, names = restart.gang, self._cluster.nodes.names
        members = [(vacancy.pod, vacancy.node) for vacancy in restart.vacancies]
        members += [(placement.pod, names[placement.row]) for placement in gang.placements.values()]
        by_size = defaultdict(list)
        for pod, node in members:
            by_size[pod.spec.requests.amounts].append(node)
        until = now + max(pod.spec.grace_seconds or _USUAL_GRACE_SECONDS for pod, _ in members) + KEEP_SECONDS
        return Record(gang.key[0].api_version, gang.key[1], restart.controller, until, gang.had, list(by_size.items()))

    def _save(self) -> None:
        if self._scheduler.is_live:
            self._records.save()


def _role_and_size(pod: Pod) -> Hashable:
    return role_of(pod), pod.spec.requests.amounts


def _pair(
    vacancies: list[_Vacancy],
    others: Sequence[T],
    *keys: tuple[Callable[[_Vacancy], Hashable], Callable[[T], Hashable]],
) -> dict[_Vacancy, T]:
    """Pairs those that agree on the first key, then those of the rest that agree on the second, and so on."""
    pairs: dict[_Vacancy, T] = {}
    for of_vacancy, of_other in keys:
        unpaired = defaultdict(list)
        for other in reversed(others):
            unpaired[of_other(other)].append(other)
        for vacancy in vacancies:
            if vacancy not in pairs and (alike := unpaired.get(of_vacancy(vacancy))):
                pairs[vacancy] = alike.pop()
        others = [other for alike in unpaired.values() for other in reversed(alike)]
    return pairs
