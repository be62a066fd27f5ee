"""Running the periodic plugins, and evicting the pods that they name.

A round that found nothing to evict is not repeated until something changes, so an idle cluster sets no timer.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from pumice.cluster.gangs import Placement
from pumice.cluster.placements import Trial
from pumice.framework.extension import Extension
from pumice.framework.periodic import EvictionRound, PeriodicEvictor
from pumice.framework.policy import Policy
from pumice.framework.sharing import Protection
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.evicted_with import evicted_with
from pumice.scheduler.scheduler import Scheduler


class Shuffle(Extension):
    """Volcano's `shuffle` action, and the clock of the plugins that act as time passes."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return bool(policy.periodics)

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster, self._preemptor = scheduler, scheduler.cluster, scheduler.preemptor
        self._periodics = [config.plugin(self._cluster, config.args) for config in scheduler.policy.periodics]
        self._next_allowed = {each: -math.inf for each in self._periodics if isinstance(each, PeriodicEvictor)}
        self._fruitless: dict[PeriodicEvictor, Hashable] = {}  # the `_state` in which a round found nothing

    def before_cycle(self, now: float) -> None:
        for periodic in self._periodics:
            periodic.advance(now)
        self._set_timer()

    def after_cycle(self, now: float) -> None:
        cluster = self._cluster
        for evictor in self._next_allowed:
            if (due := self._next_round(evictor)) is None or due > now:
                continue
            self._preemptor.protects(now)  # which brings the protections up to date
            with cluster.trial() as trial:
                evictor.sweep(sweep := _EvictionRound(self._scheduler.picker, self._preemptor.protections, trial, now))
            self._scheduler.evict([cluster.evict(victim, evictor.reason) for victim in sweep.victims])
            self._next_allowed[evictor] = now + evictor.period_seconds
            self._fruitless[evictor] = None if sweep.victims else self._state
        self._set_timer()

    @property
    def _state(self) -> Hashable:
        return self._cluster.now, self._cluster.placements.log.end, self._cluster.nodes.log.end

    def _set_timer(self) -> None:
        times = [*(each.due_at for each in self._periodics), *map(self._next_round, self._next_allowed)]
        self._scheduler.timers.set(self, min((time for time in times if time is not None), default=None))

    def _next_round(self, evictor: PeriodicEvictor) -> float | None:
        if not evictor.has_work:
            return None
        earliest = max(self._next_allowed[evictor], self._cluster.now)
        if self._fruitless.get(evictor) != self._state:
            return earliest
        lapses = [lapse for each in self._preemptor.protections if (lapse := each.next_lapse())]
        return max(earliest, min(lapses)) if lapses else None


class _EvictionRound(EvictionRound):
    """One round, in a trial that is thrown away once its victims are known."""

    def __init__(self, picker: NodePicker, protections: Sequence[Protection], trial: Trial, now: float) -> None:
        self.victims: list[Placement] = []
        self._picker = picker
        self._cluster = picker.cluster
        self._protections = protections
        self._trial = trial
        self._now = now

    def eviction_group(self, victim: Placement) -> list[Placement]:
        cluster, pod = self._cluster, victim.pod
        if victim.job is None or pod.deleted is not None or cluster.placements.by_uid.get(pod.uid) is not victim:
            return []
        if not cluster.latest(pod).node_name:
            return []  # its binding is still on its way
        group = [victim, *evicted_with(cluster, victim)]
        return [] if any(each.protects_together(group, self._now) for each in self._protections) else group

    def destination(self, victim: Placement) -> Placement | None:
        assert victim.job is not None
        pod = replace(victim.pod, node_name="")
        with self._cluster.trial() as trial:
            trial.remove(victim)
            pod_class = self._picker.pod_class(pod)
            found = self._picker.past_limits().placement(pod, pod_class, victim.job, victim.gang)
            return found if isinstance(found, Placement) else None

    def evict(self, eviction_group: list[Placement], replacement: Placement | None = None) -> None:
        self.victims += eviction_group
        for victim in eviction_group:
            self._trial.remove(victim)
        if replacement is not None:
            # It is no member yet, so it counts for no gang, and for no disruption budget.
            self._trial.place(replace(replacement, pod=replace(replacement.pod, deleted=self._now), gang=None))
