"""Running the routines, and evicting the pods that they name.

A round that found nothing to evict is not repeated until something changes, so an idle cluster sets no timer.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from pumice.api.effects import Evict
from pumice.api.kinds import POD
from pumice.cluster.gangs import Gang
from pumice.cluster.placements import Placement, Trial
from pumice.framework.periodic import EvictionRound, PeriodicEvictor
from pumice.framework.policy import Policy
from pumice.framework.sharing import Protection
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.preemptor import Preemptor


class Shuffle:
    def __init__(self, picker: NodePicker, policy: Policy, preemptor: Preemptor) -> None:
        self._picker = picker
        self._cluster = picker.cluster
        self._preemptor = preemptor
        self._periodics = [use.plugin(self._cluster, use.args) for use in policy.periodics]
        self._now = -math.inf
        self._rested = {each: -math.inf for each in self._periodics if isinstance(each, PeriodicEvictor)}
        self._fruitless: dict[PeriodicEvictor, Hashable] = {}  # the `_state` in which a round found nothing

    @property
    def next_wake(self) -> float | None:
        times = [*(each.next_wake for each in self._periodics), *map(self._next_round, self._rested)]
        return min((time for time in times if time is not None), default=None)

    @property
    def _state(self) -> Hashable:
        return self._now, self._cluster.placements.log.end, self._cluster.nodes.log.end

    def advance(self, now: float) -> None:
        self._now = now
        for periodic in self._periodics:
            periodic.advance(now)

    def evictions(self) -> list[Evict]:
        cluster, now, effects = self._cluster, self._now, []
        for evictor in self._rested:
            if (due := self._next_round(evictor)) is None or due > now:
                continue
            self._preemptor.protects(now)  # which brings the protections up to date
            with cluster.trial() as trial:
                evictor.sweep(sweep := _EvictionRound(self._picker, self._preemptor.protections, trial, now))
            for victim in sweep.victims:
                effects.append(
                    Evict(cluster.mark_evicted(victim.pod, now), cluster.nodes.names[victim.row], evictor.reason)
                )
            self._rested[evictor] = now + evictor.period_seconds
            self._fruitless[evictor] = None if sweep.victims else self._state
        return effects

    def _next_round(self, evictor: PeriodicEvictor) -> float | None:
        if not evictor.has_work:
            return None
        earliest = max(self._rested[evictor], self._now)
        if self._fruitless.get(evictor) != self._state:
            return earliest
        lapses = [lapse for each in self._preemptor.protections if (lapse := each.next_lapse())]
        return max(earliest, min(lapses)) if lapses else None


class _EvictionRound(EvictionRound):
    def __init__(self, picker: NodePicker, protections: Sequence[Protection], trial: Trial, now: float) -> None:
        self.victims: list[Placement] = []
        self._picker = picker
        self._cluster = picker.cluster
        self._protections = protections
        self._trial = trial
        self._now = now

    def eviction_group(self, victim: Placement) -> list[Placement]:
        cluster, pod, eviction_group = self._cluster, victim.pod, [victim]
        if victim.job is None or pod.deleted is not None or cluster.placements.by_uid.get(pod.uid) is not victim:
            return []
        if not cluster.store.of(POD)[pod.key].node_name:
            return []  # its binding is still on its way
        if victim.gang is not None and self._picker.places_gangs_whole:
            eviction_group += self._falling_with(victim, victim.gang)
        return (
            []
            if any(each.protects_together(eviction_group, self._now) for each in self._protections)
            else eviction_group
        )

    def destination(self, victim: Placement) -> Placement | None:
        assert victim.job is not None
        pod = replace(victim.pod, node_name="")
        with self._cluster.trial() as trial:
            trial.remove(victim)
            pod_class = self._picker.framework(pod).pod_class(pod)
            return self._picker.placement_past_limits(pod, pod_class, victim.job, victim.gang)

    def evict(self, eviction_group: list[Placement], replacement: Placement | None = None) -> None:
        self.victims += eviction_group
        for victim in eviction_group:
            self._trial.remove(victim)
        if replacement is not None:
            # It is no member yet, so it counts for no gang, and for no disruption budget.
            self._trial.place(replace(replacement, pod=replace(replacement.pod, deleted=self._now), gang=None))

    def _falling_with(self, victim: Placement, gang: Gang) -> list[Placement]:
        subgroup = []
        if (layout := gang.layout) is not None and (broken := layout.would_break([victim.pod])):
            others = (each for each in gang.placements.values() if each is not victim)
            subgroup = [each for each in others if layout.subgroup_of(each.pod.labels) in broken]
        with self._cluster.trial() as trial:
            for each in (victim, *subgroup):
                trial.remove(each)
            stands = gang.is_ready and not gang.minimum.is_indivisible
            return subgroup if stands else [*subgroup, *gang.placements.values()]
