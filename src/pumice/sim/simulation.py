"""The offline driver: it passes the world's changes to the engine and the engine's writes to the world."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pumice.api.effects import Caller, Create, Delete, Effect, Evict, Patch
from pumice.api.errors import InputError
from pumice.api.objects import Object
from pumice.api.store import Store
from pumice.cluster.cluster import Cluster
from pumice.engine import Engine
from pumice.framework.policy import Policy
from pumice.sim.clock import END_OF_TIME, NEVER, after
from pumice.sim.cluster.controllers import stand_ins
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.journal import Event
from pumice.sim.cluster.server import Removed, WriteError
from pumice.sim.input.limits import excesses
from pumice.sim.input.script import Script
from pumice.sim.watchdog import Endless, Watchdog

_ANSWERED = frozenset({Create, Patch, Delete})

Witness = Callable[[Cluster, Sequence[Object | Removed]], None]
"""Hears of each batch of changes, once the scheduler has."""


@dataclass(frozen=True, slots=True)
class Outcome:
    store: Store  # every object at the end
    journal: list[Event]
    start: float
    end: float
    scheduling_seconds: float
    cut_short: bool  # more would have happened
    endless: str  # what repeats, if the run was stopped for that


class Simulation:
    """One run. Another thread may read `world` while it goes on, to show progress."""

    def __init__(self, script: Script, policy: Policy, until: float | None = None, call: Caller | None = None) -> None:
        if too_large := list(excesses(script.manifests)):
            raise InputError(too_large)
        self.world = FakeCluster(script)
        self.witness: Witness | None = None
        self._policy = policy
        self._call = call
        self._kinds = script.kinds
        self._start = script.start
        self._until = NEVER if until is None else after(script.start, until)
        self._watchdog = Watchdog()

    def run(self) -> Outcome:
        """Raises `InputError` with every document that admission refused for what it says."""
        began = time.perf_counter()
        engine, world = Engine(self._policy, stand_ins=stand_ins(self._kinds), call=self._call), self.world
        try:
            cut_short, endless = self._play(engine), ""
        except Endless as repeats:
            cut_short, endless = True, str(repeats)
        if world.errors:
            raise InputError(world.errors)
        self._deliver(engine)
        self._write(engine, engine.report(world.server.now))
        spent = time.perf_counter() - began
        return Outcome(world.server.store, world.journal, self._start, world.server.now, spent, cut_short, endless)

    def _play(self, engine: Engine) -> bool:
        """Returns whether time ran out."""
        world, server, kubelets, watchdog = self.world, self.world.server, self.world.kubelets, self._watchdog
        now = self._start
        while True:
            world.advance(now)
            self._deliver(engine)
            self._write(engine, engine.run(now))
            self._deliver(engine)

            scripted, ending, wake = world.next_scripted(), kubelets.timers.earliest(), engine.next_wake
            following = now if engine.busy else min(scripted, ending, NEVER if wake is None else wake)
            if following == NEVER:
                return False
            watchdog.round_over(now, len(world.journal) + kubelets.faults_met, waiting=ending < NEVER)
            if following > now:
                if following > self._until:
                    server.now = self._until
                    return True
                if following > END_OF_TIME:
                    raise Endless("the clock would pass the year 9999")
                if scripted < NEVER or self._until < NEVER:
                    watchdog.reset()
                now = following

    def _deliver(self, engine: Engine) -> None:
        observe = engine.observe
        changes, claims = self.world.server.take_changes(), self.world.claims
        changes = claims.follow(changes) if claims else changes
        for change in changes:
            if isinstance(change, Removed):
                engine.forget(change.last)
            else:
                observe(change)
        if self.witness:
            self.witness(engine.cluster, changes)

    def _write(self, engine: Engine, effects: list[Effect]) -> None:
        perform = self.world.perform
        for effect in effects:
            if type(effect) is Create:
                self._watchdog.attempted(effect)
            elif type(effect) is Patch and effect.status:
                self._watchdog.patched(effect)
            elif type(effect) is Evict:
                self._watchdog.evicted(effect, self.world.server.now)
            try:
                result = perform(effect)
            except WriteError as error:
                engine.failed(effect, error.failure, str(error), self.world.server.now)
                self._watchdog.failed(str(error))
                continue
            if type(effect) in _ANSWERED:
                engine.written(effect, result)
                if result is not None and type(effect) is Create:
                    self._watchdog.created(result)
