"""Writes and watches that take time, as they do on a real cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from pumice.api.effects import Effect
from pumice.api.objects import Object
from pumice.engine import Engine
from pumice.framework.timers import Timers
from pumice.sim.clock import NEVER, after
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.server import Change, WriteError, object_of
from pumice.sim.loop import Listener, Loop

_SHORTEST_SECONDS = 1e-6  # one tick of the clock


class Delays(NamedTuple):
    """The longest that a request, a reply or a watch event takes, and the seed from which each delay is drawn."""

    longest_seconds: float
    seed: int = 0


class DelayedLoop(Loop):
    """A loop in which each request, each reply and each batch of a watch has a delay of its own.

    So writes that are under way together land in any order, and a reply may come before or after the watch shows the
    write. Each kind has its own watch, which keeps its order. What is there at the start is listed, and comes at once.
    """

    def __init__(self, cluster: FakeCluster, engine: Engine, listeners: Sequence[Listener], delays: Delays) -> None:
        super().__init__(cluster, engine, listeners)
        self._longest_seconds, self._random = delays.longest_seconds, Random(delays.seed)
        self._in_flight = Timers()
        self._last_arrival: defaultdict[Hashable, float] = defaultdict(float)  # of each watch, by kind
        self._is_watching = False

    def step(self, now: float) -> float:
        return min(super().step(now), self._in_flight.earliest())

    def finish(self) -> None:
        """The clock has stopped, so what is in flight arrives at once, and so do the last writes."""
        self._arrive_at_once()
        super().finish()
        self._arrive_at_once()

    def deliver(self) -> None:
        if not self._is_watching:
            self._is_watching = True
            super().deliver()
            return
        self._in_flight.fire(self._server.now)
        by_kind: defaultdict[Hashable, list[Change]] = defaultdict(list)
        for change in self._cluster.take_changes():
            by_kind[object_of(change).kind].append(change)
        for kind, changes in by_kind.items():
            self._last_arrival[kind] = self._later(partial(self._deliver, changes), self._last_arrival[kind])

    def write(self, effects: list[Effect]) -> None:
        for effect in effects:
            self._later(partial(Loop.write, self, [effect]))

    def _answer(self, effect: Effect, result: Object | WriteError | None) -> None:
        self._later(partial(Loop._answer, self, effect, result))

    def _arrive_at_once(self) -> None:
        self.deliver()
        while (time := self._in_flight.earliest()) < NEVER:
            self._in_flight.fire(time)
            self.deliver()

    def _later(self, action: Callable[[], None], previous: float = 0) -> float:
        """Returns when it will happen, which is after `previous`."""
        time = after(self._server.now, self._random.uniform(_SHORTEST_SECONDS, self._longest_seconds))
        time = max(time, after(previous, _SHORTEST_SECONDS))
        self._in_flight.set(action, time, action)
        return time
