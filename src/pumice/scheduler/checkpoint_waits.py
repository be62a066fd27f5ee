"""Evicting a victim just after its next checkpoint, where that saves more work than the wait costs.

The decision stands from the start: the preemptor is nominated, and the victim counts as terminating. Only the eviction
itself is put off. The victim is told of the time, and is spared if by then the preemptor does not need it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from pumice.api.checkpoints import EVICT_AT, Checkpoints, declared_checkpoints
from pumice.api.effects import Effect, Evict, Failure, Nominate, Patch, RecordEvent
from pumice.api.gpu_amounts import weight
from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.api.times import format_time
from pumice.cluster.gangs import Gang, Placement, as_one_job
from pumice.cluster.reservations import PodReservation
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.writes import Write
from pumice.plugins.preemption.lost_work import LostWork
from pumice.scheduler.preemption.terminating import LATE_SECONDS
from pumice.scheduler.scheduler import Scheduler

_REASONS = ("Preempted", "Reclaimed")


@dataclass(eq=False)
class _Notice:
    """The evictions of one job that are put off."""

    evictions: list[Evict]
    gang: Gang | None
    told: float
    time: float  # when they are due
    gone: float  # when the pods' grace periods would end
    saved: float  # in GPU-seconds
    nominees: frozenset[str] = frozenset()  # the UIDs of the preemptor's pods
    frees_nodes: bool = True  # and not only quota


class CheckpointWaits(Extension):
    """Holds back the evictions that are worth a wait, and sends or drops each later."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return bool(policy.checkpoint_wait and policy.preemption_rules)

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._notices: list[_Notice] = []
        self._displaced: set[str] = set()  # the UIDs of waiting pods whose victims were spared
        self._telling: dict[str, str | None] = {}  # by UID: what an annotation that is being written must come to say
        self._is_new = True
        self._cluster.shared(LostWork).would_wait = self._would_wait
        scheduler.writes.on_failure(Evict, self._eviction_failed)

    def has_told(self, gang: Gang) -> bool:
        return any(each.gang is gang for each in self._notices)

    def before_cycle(self, now: float) -> None:
        """An earlier leader's notices are void. Its preemptors choose their victims again."""
        if self._is_new and self._scheduler.is_live:
            for pod in self._cluster.store.of(POD).values():
                if EVICT_AT in pod.annotations and pod.deleted is None and self._cluster.serves(pod):
                    self._tell(pod, None)
        self._is_new = False

    def before_evicting(self, effects: list[Effect]) -> list[Effect]:
        nominees = [each for each in effects if isinstance(each, Nominate) and each.node]
        evictions = [each for each in effects if isinstance(each, Evict) and each.reason in _REASONS]
        if not (notices := self._notices_for([each.pod for each in nominees], evictions)):
            return effects
        for notice in notices:
            self._give(notice, nominees)
        held = {each for notice in notices for each in notice.evictions}
        return [each for each in effects if each not in held]

    def after_cycle(self, now: float) -> None:
        if not self._notices:
            return
        notices, self._notices = self._notices, []
        for notice in notices:
            if not self._is_claimed(notice):
                self._spare(notice)
            elif now < notice.time and not self._has_saved(notice) and not self._has_stopped(notice):
                self._notices.append(notice)
            else:
                self._evict_unless_needless(notice)
        self._scheduler.timers.set(self, min([each.time for each in self._notices], default=None))

    def _would_wait(self, nominees: list[Placement], victims: list[Placement]) -> bool:
        cluster = self._cluster
        evictions = [Evict(cluster.latest(each.pod), cluster.nodes.names[each.row], "") for each in victims]
        return bool(self._notices_for([each.pod for each in nominees], evictions))

    def _notices_for(self, nominees: list[Pod], evictions: list[Evict]) -> list[_Notice]:
        """For those evictions of one decision that are worth a wait."""
        # A preemptor that has lost its room does not wait again, or two could take turns and nobody would be evicted.
        if not nominees or not self._displaced.isdisjoint(each.uid for each in nominees):
            return []
        by_job: defaultdict[Gang | str, list[Evict]] = defaultdict(list)
        for each in evictions:
            by_job[as_one_job(self._cluster.gang_of(each.pod)) or each.pod.uid].append(each)
        going = {each.pod.uid for each in evictions}
        # A gang that only shrinks loses nothing.
        whole = [each for job, each in by_job.items() if isinstance(job, str) or job.placements.keys() <= going]
        possible = list(filter(None, map(self._notice_for, whole)))
        return possible and _worth_the_wait(possible, self._waiting_gpus(nominees), self._cluster.now)

    def _notice_for(self, evictions: list[Evict]) -> _Notice | None:
        """If the job's next checkpoint is soon enough. That of its pod with the most GPUs counts."""
        now, pod = self._cluster.now, max((each.pod for each in evictions), key=self._gpus)
        checkpoints, started, lost_work = self._checkpoints(pod), pod.status.started, self._cluster.shared(LostWork)
        slowest = max((each.pod for each in evictions), key=lambda each: each.spec.grace_seconds or 0)
        if started is None or (wait := lost_work.wait(slowest, checkpoints, started)) == math.inf:
            return None
        seconds = checkpoints.unsaved_seconds(started, now) + checkpoints.seconds_to_next(started, now)
        time, gpus = now // 1 + wait, sum(self._gpus(each.pod) for each in evictions)
        if (limit := self._cluster.time_limit) and any(
            (each.pod.status.started or now) + limit(each.pod) < time for each in evictions
        ):
            return None  # a victim counts as terminating, so nothing else would stop it at its time limit
        gone = time + (slowest.spec.grace_seconds or 0)
        return _Notice(evictions, self._cluster.gang_of(pod), now, time, gone, gpus * seconds)

    def _waiting_gpus(self, nominees: list[Pod]) -> float:
        """Those of the preemptor, including the members that cannot work without the nominees."""
        gang = as_one_job(self._cluster.gang_of(nominees[0]))
        idle = weight(tuple(gang.used.items())) if gang is not None and gang.is_broken else 0
        return idle + sum(weight(each.spec.requests.charge) for each in nominees)

    def _give(self, notice: _Notice, nominees: list[Nominate]) -> None:
        cluster, nodes = self._cluster, {each.node for each in notice.evictions}
        notice.nominees = frozenset(each.pod.uid for each in nominees)
        notice.frees_nodes = any(each.node in nodes for each in nominees)
        self._notices.append(notice)
        self._scheduler.timers.set(self, min(each.time for each in self._notices))
        for each in notice.evictions:
            cluster.mark_evicted(each.pod, notice.time)
            self._tell(each.pod, format_time(notice.time))
            message = f"Will be evicted at {format_time(notice.time)}, after its next checkpoint. {each.message}"
            self._scheduler.writes.send(RecordEvent(each.pod, "EvictionPlanned", message))
        for nominee in nominees:
            held, end = cluster.reservations.by_uid.get(nominee.pod.uid), notice.gone + LATE_SECONDS
            if held is not None and held.end < end:
                cluster.reservations.make(replace(held, end=end, awaited_until=end))

    def _nominations(self, notice: _Notice) -> list[PodReservation]:
        by_uid = self._cluster.reservations.by_uid
        return [by_uid[uid] for uid in notice.nominees if uid in by_uid and by_uid[uid].is_nomination]

    def _is_claimed(self, notice: _Notice) -> bool:
        """Whether the preemptor still waits for it. Others that count on its room may have no right to evict it."""
        table = self._cluster.reservations
        if not notice.frees_nodes:
            return bool(self._nominations(notice))
        held = (each for evict in notice.evictions for each in table.on_node.get(evict.node, {}).values())
        return any(each.is_nomination and each.pod.uid in notice.nominees for each in held)

    def _evict_unless_needless(self, notice: _Notice) -> None:
        """Room may have come free meanwhile, though too little for the preemptor to start without its other victims."""
        cluster, running = self._cluster, self._running(notice)
        for each in running:
            cluster.mark_evicted(each.pod, None)
        if running and self._has_other_room(notice):
            self._spare(notice)
        else:
            now = cluster.now
            self._scheduler.evict([structs.replace(each, pod=cluster.mark_evicted(each.pod, now)) for each in running])

    def _has_other_room(self, notice: _Notice) -> bool:
        """Whether the preemptor needs no further victim, nor a node that others count on."""
        cluster, unit = self._cluster, self._scheduler.updates.unit_of(self._nominations(notice)[0].owner)
        if unit is None or (plan := self._scheduler.preemptor.plan_without_victims(unit)) is None:
            return False
        nodes = {cluster.nodes.names[each.row] for each in plan.placements}
        return all(cluster.reservations.on_node.get(node, {}).keys() <= notice.nominees for node in nodes)

    def _has_saved(self, notice: _Notice) -> bool:
        """Whether the members that report checkpoints, such as a gang's first, have done so since they were told."""
        pods = (self._cluster.latest(each.pod) for each in self._running(notice))
        reports = [last for pod in pods if (last := self._checkpoints(pod).last)]
        return bool(reports) and all(notice.told // 1 <= last <= self._cluster.now for last in reports)

    def _has_stopped(self, notice: _Notice) -> bool:
        """Whether it has lost a member, so that no checkpoint will come. One that has succeeded is not lost."""
        pods = [self._cluster.store.current(each.pod) for each in notice.evictions]
        return any(pod is None or pod.deleted is not None or pod.status.phase == "Failed" for pod in pods)

    def _running(self, notice: _Notice) -> list[Evict]:
        pods = ((each, self._cluster.store.current(each.pod)) for each in notice.evictions)
        return [each for each, pod in pods if pod is not None and pod.deleted is None and not pod.status.ended]

    def _spare(self, notice: _Notice) -> None:
        """Whoever counted on its room must plan again."""
        cluster, updates = self._cluster, self._scheduler.updates
        self._displaced = cluster.waiting.keys() & (self._displaced | notice.nominees)
        spared = {each.pod.uid: each.pod for each in self._running(notice)}
        for pod in spared.values():
            self._tell(cluster.mark_evicted(pod, None), None)
            updates.member_changed(cluster.gang_of(pod))
        for held in cluster.reservations.by_uid.values():
            if not held.awaited.isdisjoint(spared) and (unit := updates.unit_of(held.owner)) and unit.bucket:
                self._scheduler.backlog.wake(unit.bucket)

    def _tell(self, pod: Pod, time: str | None) -> None:
        """One write at a time for each pod, since two that are sent together land in any order."""
        if pod.uid not in self._telling:
            patch = Patch(pod, {"metadata": {"annotations": {EVICT_AT: time}}})
            self._scheduler.writes.send(patch, partial(self._write_ended, pod, time))
        self._telling[pod.uid] = time

    def _write_ended(self, pod: Pod, written: str | None, write: Write) -> None:
        time = self._telling.pop(pod.uid)
        if (time != written or write.is_worth_repeating) and (current := self._cluster.store.current(pod)):
            self._tell(current, time)

    def _eviction_failed(self, evict: Evict, failure: Failure, message: str, now: float) -> None:
        if failure is Failure.REFUSED and (EVICT_AT in evict.pod.annotations or evict.pod.uid in self._telling):
            self._tell(evict.pod, None)

    def _checkpoints(self, pod: Pod) -> Checkpoints:
        gang = self._cluster.gang_of(pod)
        return declared_checkpoints(pod, gang.group if gang else None, self._cluster.store)

    def _gpus(self, pod: Pod) -> float:
        placement = self._cluster.placements.by_uid.get(pod.uid)
        return weight(placement.amounts if placement else pod.spec.requests.charge)


def _worth_the_wait(notices: list[_Notice], waiting_gpus: float, now: float) -> list[_Notice]:
    """Those up to the one at which the saved work most exceeds what the waiting GPUs could have done."""
    notices.sort(key=lambda each: each.time)
    saved = best_gain = 0.0
    best = 0
    for count, notice in enumerate(notices, 1):
        saved += notice.saved
        if (gain := saved - waiting_gpus * (notice.time - now)) > best_gain:
            best, best_gain = count, gain
    return notices[:best]
