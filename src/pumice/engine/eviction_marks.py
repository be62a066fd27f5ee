"""Evicting a gang whole, though pumice may die between one deletion and the next.

The victims are marked first, and none is deleted until all are. So whoever leads next finds a mark on each pod that is
left, and finishes the eviction.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pumice.api.effects import Effect, Evict, Failure, Patch
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang, Placement
from pumice.framework.extension import Extension, Wait
from pumice.framework.unit import PendingUnit
from pumice.framework.writes import Write
from pumice.scheduler.preemption.evicted_with import evicted_with
from pumice.scheduler.scheduler import Scheduler

MARK = "scheduling.pumice/evicted-with-gang"
"""Its value is the pod's UID, so that it means nothing on a copy of the pod."""

_REASON = "EvictedWithGang"
_SECONDS_AFTER_REFUSAL = 30
_FINAL = frozenset(Failure) - {Failure.UNAVAILABLE}


@dataclass(slots=True)
class _Batch:
    """The evictions that wait for some marks to be written."""

    evictions: list[Evict] = field(default_factory=list)
    unanswered: int = 0


class EvictionMarks(Extension):
    """Marks victims before they are deleted, and finishes the evictions that it finds marked."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster, self._writes = scheduler, scheduler.cluster, scheduler.writes
        self._is_new = True
        self._found: dict[str, Pod] = {}  # by UID: marked pods that are yet to be looked at
        self._handled: set[str] = set()  # the UIDs whose marks are known
        self._surplus: dict[str, Pod] = {}  # by UID: victims that their gang could do without, which get no mark
        self._anchors: dict[str, Pod] = {}  # by UID: victims that a refusal or a crash would leave in their domain
        self._cleared: set[Effect] = set()  # evictions that have been sent again now that their marks are written
        self._writes.on_failure(Evict, self._eviction_failed)

    @property
    def is_due(self) -> bool:
        return bool(self._found)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if self._anchors and kind is POD and old and (new is None or new.deleted is not None):
            self._anchors.pop(old.uid, None)
        if kind is POD and new is None:
            self._handled.discard(old.uid)
            self._found.pop(old.uid, None)
            self._surplus.pop(old.uid, None)
        elif kind is POD and _is_marked(new) and new.uid not in self._handled:
            self._found[new.uid] = new

    def before_cycle(self, now: float) -> None:
        """Finishes the evictions that an earlier leader left unfinished."""
        if self._is_new:  # the room that they were for is taken up too
            self._is_new = False
            preemptor = self._scheduler.preemptor
            preemptor.nominations.inherit(preemptor.rules)
        found, self._found = self._found, {}
        for pod in map(self._cluster.latest, found.values()):
            if not _is_marked(pod):  # a standby may have seen it long ago, and the leader has since taken it back
                continue
            if (placement := self._running(pod)) is not None:
                self._evict(placement)
            elif pod.uid in self._cluster.waiting:  # it was never bound, so it may as well stay
                self._write(pod, None, _Batch())

    def before_attempt(self, unit: PendingUnit) -> Wait | None:
        """A gang is free to choose another network domain only once it is sure to leave the one that it has."""
        cluster = self._cluster
        for pod in self._anchors.values() if unit.is_minimum and unit.gang and unit.gang.layout else ():
            if cluster.gang_of(pod) is unit.gang and cluster.is_victim(pod):
                return Wait("Other pods of its gang are being evicted.")
        return None

    def before_evicting(self, effects: list[Effect]) -> list[Effect]:
        for effect in effects:
            if isinstance(effect, Evict) and (gang := self._cluster.gang_of(effect.pod)) and gang.layout is not None:
                self._anchors[effect.pod.uid] = effect.pod
        return effects

    def before_writing(self, effects: list[Effect]) -> list[Effect]:
        """Holds back the evictions that must not be left half done."""
        by_gang: dict[Gang, list[Evict]] = {}
        for effect in effects:
            if (
                isinstance(effect, Evict)
                and effect not in self._cleared
                and (gang := self._cluster.gang_of(effect.pod)) is not None
            ):
                by_gang.setdefault(gang, []).append(effect)
        self._cleared.clear()
        held: set[Effect] = set()
        earlier = self._unconfirmed() if by_gang else {}
        for gang, evictions in by_gang.items():
            falls = not gang.is_ready or not gang.placed
            victims = {evict.pod.uid: evict.pod for evict in evictions} | (earlier.get(gang, {}) if falls else {})
            if len(victims) > 1 and (falls or gang.layout is not None):
                batch = _Batch(evictions)
                held.update(evictions)
                for uid, pod in victims.items():
                    self._write(pod, uid, batch)
            elif not falls:
                self._surplus |= victims
        return [effect for effect in effects if effect not in held] if held else effects

    def _unconfirmed(self) -> dict[Gang | None, dict[str, Pod]]:
        """Surplus victims whose deletion has not been seen. Should it fail, they could be all that is left."""
        stored, placements = map(self._cluster.store.current, self._surplus.values()), self._cluster.placements.by_uid
        self._surplus = {pod.uid: pod for pod in stored if pod is not None and pod.deleted is None}
        by_gang: dict[Gang | None, dict[str, Pod]] = {}
        for uid, pod in self._surplus.items():
            if uid in placements and not self._running(pod):
                by_gang.setdefault(self._cluster.gang_of(pod), {})[uid] = pod
        return by_gang

    def _running(self, pod: Pod) -> Placement | None:
        placement = self._cluster.placements.by_uid.get(pod.uid)
        return placement if placement and placement.job and placement.pod.deleted is None else None

    def _evict(self, victim: Placement) -> None:
        """With all that it leaves of no use, since the marking too may have been cut short."""
        cluster = self._cluster
        others = [
            each for each in evicted_with(cluster, victim) if each.job and each.pod.key not in cluster.placeholders
        ]
        for each in (victim, *others):
            evict = cluster.evict(each, _REASON)
            self._scheduler.updates.pod_changed(evict.pod, evict.pod)
            self._handled.add(evict.pod.uid)
            self._scheduler.evict([evict])

    def _write(self, pod: Pod, value: str | None, batch: _Batch) -> None:
        self._handled.add(pod.uid)
        self._surplus.pop(pod.uid, None)
        batch.unanswered += 1
        self._send(pod, Patch(pod, {"metadata": {"annotations": {MARK: value}}}), batch)

    def _send(self, pod: Pod, patch: Patch, batch: _Batch) -> None:
        self._writes.send(patch, partial(self._write_ended, pod, patch, batch), told_at_once=_FINAL)

    def _write_ended(self, pod: Pod, patch: Patch, batch: _Batch, write: Write) -> None:
        if write.failure is Failure.UNAVAILABLE and self._cluster.store.current(pod) is not None:
            self._send(pod, patch, batch)
            return
        if write.failure is Failure.REFUSED and not batch.evictions:
            self._review_later(pod, write.failed_at)  # the next leader would evict a running gang that is left marked
        batch.unanswered -= 1
        if not batch.unanswered:
            self._cleared.update(batch.evictions)
            self._writes.send_all(batch.evictions)

    def _eviction_failed(self, evict: Evict, failure: Failure, message: str, now: float) -> None:
        if failure is Failure.REFUSED and evict.pod.uid in self._handled:
            self._review_later(evict.pod, now)

    def _review_later(self, pod: Pod, now: float) -> None:
        self._scheduler.timers.set((self, pod.uid), now + _SECONDS_AFTER_REFUSAL, partial(self._review, pod))

    def _review(self, pod: Pod) -> None:
        """After a refusal: evicts it again if its gang was broken, and otherwise takes the mark back."""
        if (placement := self._running(pod)) and placement.gang and _is_in_part(placement.gang):
            self._evict(placement)
        elif placement or pod.uid in self._cluster.waiting:
            self._write(pod, None, _Batch())


def _is_marked(pod: Pod) -> bool:
    return pod.annotations.get(MARK) == pod.uid


def _is_in_part(gang: Gang) -> bool:
    """An application's minimum shrinks to what is left of it, so its task groups must say."""
    real = gang.ready_count - len(gang.placeholders.keys() & gang.placements.keys())
    return gang.is_broken or (
        gang.application is not None and real < sum(role.members for role in gang.application.roles)
    )
