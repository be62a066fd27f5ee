"""Evicting a gang whole, though pumice may die between one deletion and the next.

The victims are marked first, and none is deleted until all are. So whoever leads next finds a mark on each pod that is
left, and finishes the eviction.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from pumice.api.effects import Effect, Evict, Failure, Patch
from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang
from pumice.cluster.placements import Placement
from pumice.scheduler.cycle import Scheduler

MARK = "scheduling.pumice/evicted-with-gang"
"""Its value is the pod's UID, so that it means nothing on a copy of the pod."""

_REASON = "EvictedWithGang"
_SECONDS_AFTER_REFUSAL = 30


@dataclass(slots=True)
class _Batch:
    evictions: list[Evict] = field(default_factory=list)
    unanswered: int = 0


class EvictionMarks:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._cluster = scheduler.cluster
        self._writing: dict[Patch, _Batch] = {}
        self._is_new = True
        self._ready: list[Effect] = []
        self._found: dict[str, Pod] = {}  # by UID: marked pods that are yet to be looked at
        self._handled: set[str] = set()  # the UIDs whose marks are no news
        self._surplus: dict[str, Pod] = {}  # by UID: victims that their gang could do without, which get no mark
        self._refused: deque[tuple[float, Pod]] = deque()  # with when to look again

    @property
    def busy(self) -> bool:
        return bool(self._ready or self._found)

    @property
    def next_wake(self) -> float | None:
        return self._refused[0][0] if self._refused else None

    def see(self, pod: Pod) -> None:
        if _is_marked(pod) and pod.uid not in self._handled:
            self._found[pod.uid] = pod

    def forget(self, uid: str) -> None:
        self._handled.discard(uid)
        self._found.pop(uid, None)
        self._surplus.pop(uid, None)

    def is_writing(self, patch: Patch) -> bool:
        return patch in self._writing

    def write_refused(self, patch: Patch, now: float) -> None:
        """A mark that is left on a running gang would have the next leader evict it."""
        if not self._writing[patch].evictions and isinstance(patch.target, Pod):
            self.eviction_refused(patch.target, now)

    def write_ended(self, patch: Patch, failure: Failure | None = None) -> None:
        if failure is Failure.UNAVAILABLE:
            self._ready.append(patch)
            return
        batch = self._writing.pop(patch)
        batch.unanswered -= 1
        if not batch.unanswered:
            self._ready += batch.evictions

    def eviction_refused(self, pod: Pod, now: float) -> None:
        if pod.uid in self._handled:
            self._refused.append((now + _SECONDS_AFTER_REFUSAL, pod))

    def resume(self, now: float) -> list[Effect]:
        """The evictions that were left unfinished: by an earlier leader, or for a refusal that broke a gang."""
        if self._is_new:  # the room that they were for is taken up too
            self._is_new = False
            self._scheduler.preemptor.inherit_nominations()
        # A standby may have seen a mark long ago, which the leader has since taken back.
        pods = self._cluster.store.of(POD)
        found, self._found = {uid: pod for uid, pod in self._found.items() if _is_marked(pods[pod.key])}, {}
        while self._refused and self._refused[0][0] <= now:
            pod = self._refused.popleft()[1]
            if (placement := self._standing(pod)) and placement.gang and _is_in_part(placement.gang):
                found[pod.uid] = pod
            elif placement or pod.uid in self._cluster.waiting:
                self._write(pod, None, _Batch())
        effects: list[Effect] = []
        for pod in found.values():
            if (placement := self._standing(pod)) is not None:
                effects += self._evict(placement, now)
            elif pod.uid in self._cluster.waiting:  # it was never bound, so it may as well stay
                self._write(pod, None, _Batch())
        return effects

    def screen(self, effects: list[Effect]) -> list[Effect]:
        """Holds back the evictions that must not be left half done, and adds the writes that are due."""
        by_gang: dict[Gang, list[Evict]] = {}
        for effect in effects:
            if isinstance(effect, Evict) and (gang := self._cluster.gang_of(effect.pod)) is not None:
                by_gang.setdefault(gang, []).append(effect)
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
        ready, self._ready = self._ready, []
        return ([effect for effect in effects if effect not in held] if held else effects) + ready

    def _unconfirmed(self) -> dict[Gang | None, dict[str, Pod]]:
        """Surplus victims whose deletion has not been seen. Should it fail, they could be all that is left."""
        stored, placements = self._cluster.store.of(POD), self._cluster.placements.by_uid
        self._surplus = {uid: pod for uid, pod in self._surplus.items() if stored[pod.key].deleted is None}
        by_gang: dict[Gang | None, dict[str, Pod]] = {}
        for uid, pod in self._surplus.items():
            if uid in placements and not self._standing(pod):
                by_gang.setdefault(self._cluster.gang_of(pod), {})[uid] = pod
        return by_gang

    def _standing(self, pod: Pod) -> Placement | None:
        placement = self._cluster.placements.by_uid.get(pod.uid)
        return placement if placement and placement.job and placement.pod.deleted is None else None

    def _evict(self, victim: Placement, now: float) -> list[Evict]:
        """With all that it leaves of no use, since the marking too may have been cut short."""
        gang, evictions = victim.gang, [self._evict_one(victim, now)]
        if gang is not None and self._scheduler.picker.places_gangs_whole:
            others = [each for uid, each in gang.placements.items() if each.job and uid not in gang.placeholders]
            rest = [each for each in others if _falls_with(victim, each, gang)]
            evictions += [self._evict_one(each, now) for each in rest]
        return evictions

    def _evict_one(self, victim: Placement, now: float) -> Evict:
        pod = self._cluster.mark_evicted(victim.pod, now)
        self._scheduler.changed(POD, pod, pod)
        self._handled.add(pod.uid)
        return Evict(pod, self._cluster.nodes.names[victim.row], _REASON)

    def _write(self, pod: Pod, value: str | None, batch: _Batch) -> None:
        self._handled.add(pod.uid)
        self._surplus.pop(pod.uid, None)
        patch = Patch(pod, {"metadata": {"annotations": {MARK: value}}})
        self._writing[patch] = batch
        batch.unanswered += 1
        self._ready.append(patch)


def _is_marked(pod: Pod) -> bool:
    return pod.annotations.get(MARK) == pod.uid


def _is_in_part(gang: Gang) -> bool:
    """An application's minimum shrinks to what is left of it, so its task groups must say."""
    real = gang.ready_count - len(gang.placeholders.keys() & gang.placements.keys())
    return gang.is_broken or (
        gang.application is not None and real < sum(role.members for role in gang.application.roles)
    )


def _falls_with(gone: Placement, other: Placement, gang: Gang) -> bool:
    if not gang.is_ready or gang.minimum.is_indivisible:
        return True
    if gang.layout is None:
        return False
    subgroup = gang.layout.subgroup_of(gone.pod.labels)
    return bool(gang.layout.lacks(subgroup)) and gang.layout.subgroup_of(other.pod.labels) == subgroup
