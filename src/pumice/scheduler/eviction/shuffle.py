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
from pumice.framework.policy import Policy
from pumice.framework.routines import Sweep, Sweeper
from pumice.framework.sharing import Protection
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.eviction.evictor import Evictor


class Shuffler:
    def __init__(self, chooser: Chooser, policy: Policy, evictor: Evictor) -> None:
        self._chooser = chooser
        self._cluster = chooser.cluster
        self._evictor = evictor
        self._routines = [use.plugin(self._cluster, use.args) for use in policy.routines]
        self._now = -math.inf
        self._rested = {each: -math.inf for each in self._routines if isinstance(each, Sweeper)}
        self._fruitless: dict[Sweeper, Hashable] = {}  # the `_state` in which a round found nothing

    @property
    def next_wake(self) -> float | None:
        times = [*(each.next_wake for each in self._routines), *map(self._next_round, self._rested)]
        return min((time for time in times if time is not None), default=None)

    @property
    def _state(self) -> Hashable:
        return self._now, self._cluster.placements.log.end, self._cluster.nodes.log.end

    def advance(self, now: float) -> None:
        self._now = now
        for routine in self._routines:
            routine.advance(now)

    def evictions(self) -> list[Evict]:
        cluster, now, effects = self._cluster, self._now, []
        for sweeper in self._rested:
            if (due := self._next_round(sweeper)) is None or due > now:
                continue
            self._evictor.shields(now)  # which brings the protections up to date
            with cluster.trial() as trial:
                sweeper.sweep(sweep := _Sweep(self._chooser, self._evictor.protections, trial, now))
            for victim in sweep.victims:
                effects.append(
                    Evict(cluster.mark_evicted(victim.pod, now), cluster.nodes.names[victim.row], sweeper.reason)
                )
            self._rested[sweeper] = now + sweeper.period_seconds
            self._fruitless[sweeper] = None if sweep.victims else self._state
        return effects

    def _next_round(self, sweeper: Sweeper) -> float | None:
        if not sweeper.has_work:
            return None
        earliest = max(self._rested[sweeper], self._now)
        if self._fruitless.get(sweeper) != self._state:
            return earliest
        lapses = [lapse for each in self._evictor.protections if (lapse := each.next_lapse())]
        return max(earliest, min(lapses)) if lapses else None


class _Sweep(Sweep):
    def __init__(self, chooser: Chooser, protections: Sequence[Protection], trial: Trial, now: float) -> None:
        self.victims: list[Placement] = []
        self._chooser = chooser
        self._cluster = chooser.cluster
        self._protections = protections
        self._trial = trial
        self._now = now

    def unit(self, victim: Placement) -> list[Placement]:
        cluster, pod, unit = self._cluster, victim.pod, [victim]
        if victim.job is None or pod.deleted is not None or cluster.placements.by_uid.get(pod.uid) is not victim:
            return []
        if not cluster.store.of(POD)[pod.key].node_name:
            return []  # its binding is still on its way
        if victim.gang is not None and self._chooser.places_gangs_whole:
            unit += self._falling_with(victim, victim.gang)
        return [] if any(each.shields_together(unit, self._now) for each in self._protections) else unit

    def destination(self, victim: Placement) -> Placement | None:
        assert victim.job is not None
        pod = replace(victim.pod, node_name="")
        with self._cluster.trial() as trial:
            trial.remove(victim)
            needs = self._chooser.judge(pod).needs(pod)
            return self._chooser.placement_past_limits(pod, needs, victim.job, victim.gang)

    def evict(self, unit: list[Placement], replacement: Placement | None = None) -> None:
        self.victims += unit
        for victim in unit:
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
