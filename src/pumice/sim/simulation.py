"""A run of `pumice simulate`: a script, played until nothing more can happen."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pumice.api.effects import Caller
from pumice.api.errors import InputError
from pumice.api.store import Store
from pumice.cluster.cluster import Cluster
from pumice.engine import Engine
from pumice.framework.policy import Policy
from pumice.sim.clock import END_OF_TIME, NEVER, after
from pumice.sim.cluster.controllers import stand_ins
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.journal import Event
from pumice.sim.cluster.server import Change
from pumice.sim.delays import DelayedLoop, Delays
from pumice.sim.input.limits import excesses
from pumice.sim.input.script import Script
from pumice.sim.loop import Listener, Loop
from pumice.sim.watchdog import Endless, Watchdog

if TYPE_CHECKING:
    from pumice.sim.autoscaler import Autoscaler

_REPORT_SECONDS = 1  # as under `run`. Any sooner, and writes that are still under way would be made again

ChangeHandler = Callable[[Cluster, Sequence[Change]], None]
"""Hears of each batch of changes, once the scheduler has."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a run ended, and what happened in it."""

    store: Store  # every object at the end
    journal: list[Event]
    start: float
    end: float
    scheduling_seconds: float
    cut_short: bool  # more would have happened
    endless: str  # what repeats, if the run was stopped for that


class Simulation(Listener):
    """One run. Another thread may read `cluster` while it goes on, to show progress."""

    def __init__(
        self,
        script: Script,
        policy: Policy,
        until: float | None = None,
        call: Caller | None = None,
        delays: Delays | None = None,
    ) -> None:
        if too_large := list(excesses(script.manifests)):
            raise InputError(too_large)
        self.cluster = FakeCluster(script)
        self.cluster.watches_lag = bool(delays)
        self.on_changes: ChangeHandler | None = None
        self.on_rest: Callable[[], None] | None = None  # when all that was due at an instant has been done
        self._engine = engine = Engine(
            policy, watches_lag=bool(delays), stand_ins=stand_ins(script.kinds), given_kinds=script.kinds, call=call
        )
        self.scheduler = engine.scheduler
        engine.cluster.is_resubmitted = self.cluster.would_come_back
        self._start = script.start
        self._until = NEVER if until is None else after(script.start, until)
        self._watchdog = Watchdog()
        listeners: list[Listener] = [self._watchdog, self]
        self._autoscaler: Autoscaler | None = None
        self._reported_at = -NEVER
        if script.pool_models:
            from pumice.sim import autoscaler

            self._autoscaler = autoscaler.Autoscaler(self.cluster, script)
            listeners.append(self._autoscaler)
            engine.use_provisioning_requests(True)
        self._loop = (
            DelayedLoop(self.cluster, engine, listeners, delays) if delays else Loop(self.cluster, engine, listeners)
        )

    def run(self) -> Outcome:
        """Raises `InputError` with every document that admission refused for what it says."""
        began, cluster = time.perf_counter(), self.cluster
        try:
            cut_short, endless = self._play(), ""
        except Endless as repeats:
            cut_short, endless = True, str(repeats)
        if cluster.errors:
            raise InputError(cluster.errors)
        self._loop.finish()
        spent = time.perf_counter() - began
        return Outcome(
            cluster.server.store, cluster.journal, self._start, cluster.server.now, spent, cut_short, endless
        )

    def delivered(self, changes: Sequence[Change]) -> None:
        if self.on_changes:
            self.on_changes(self._engine.cluster, changes)

    def _step(self, now: float) -> float:
        """An autoscaler acts on why pods wait. Without one, that is written only at the end."""
        if (autoscaler := self._autoscaler) is None:
            return self._loop.step(now)
        server = self.cluster.server
        server.now = now
        autoscaler.timers.fire(now)
        following = self._loop.step(now)
        if following == now or following < self._reported_at + _REPORT_SECONDS:
            return min(following, autoscaler.timers.earliest())
        version, self._reported_at = server.version, now
        self._loop.write(effects := self._engine.report(now))
        self._loop.deliver()
        autoscaler.scan()
        if effects or server.version != version or self._engine.busy:
            return now
        wake = self._engine.next_wake
        return min(following, autoscaler.timers.earliest(), NEVER if wake is None else wake)

    def _play(self) -> bool:
        """Returns whether time ran out."""
        cluster, kubelets, watchdog = self.cluster, self.cluster.kubelets, self._watchdog
        now = self._start
        while (following := self._step(now)) < NEVER:
            watchdog.round_over(
                now, len(cluster.journal) + kubelets.faults_met, waiting=kubelets.timers.earliest() < NEVER
            )
            if following > now:
                if self.on_rest:
                    self.on_rest()
                if following > self._until:
                    cluster.server.now = self._until
                    return True
                if following > END_OF_TIME:
                    raise Endless("the clock would pass the year 9999")
                if cluster.next_scripted() < NEVER or self._until < NEVER:
                    watchdog.reset()
                now = following
        if self.on_rest:
            self.on_rest()
        return False
