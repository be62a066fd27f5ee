"""The one loop of every offline run: the cluster's changes go to the engine, and the engine's writes to the cluster."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pumice.api.effects import Create, Delete, Effect, Patch
from pumice.api.objects import Object
from pumice.engine import Engine
from pumice.sim.clock import NEVER
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.server import Change, Removed, WriteError

_ANSWERED = frozenset({Create, Patch, Delete})


class Listener:
    """Something that follows what passes between the cluster and the engine."""

    def delivering(self, changes: Sequence[Change]) -> None:
        """The engine is about to see these."""

    def delivered(self, changes: Sequence[Change]) -> None: ...

    def sending(self, effects: Sequence[Effect], now: float) -> None: ...

    def created(self, obj: Object) -> None: ...

    def failed(self, message: str) -> None: ...


class Loop:
    """An engine joined to a fake cluster. Writes and watches take no time."""

    def __init__(self, cluster: FakeCluster, engine: Engine, listeners: Sequence[Listener]) -> None:
        self._cluster, self._server, self.engine, self._listeners = cluster, cluster.server, engine, listeners

    def step(self, now: float) -> float:
        """Does what is due, and returns when there will be more: `now` again if the engine is still busy."""
        cluster, engine = self._cluster, self.engine
        cluster.advance(now)
        self.deliver()
        self.write(engine.run(now))
        self.deliver()
        if engine.busy:
            return now
        wake = engine.next_wake
        return min(cluster.next_scripted(), cluster.kubelets.timers.earliest(), NEVER if wake is None else wake)

    def finish(self) -> None:
        """Writes why pods wait, and the status of groups."""
        self.deliver()
        self.write(self.engine.report(self._server.now))

    def deliver(self) -> None:
        self._deliver(self._cluster.take_changes())

    def write(self, effects: list[Effect]) -> None:
        for listener in self._listeners:
            listener.sending(effects, self._server.now)
        perform = self._cluster.perform
        for effect in effects:
            try:
                result = perform(effect)
            except WriteError as error:
                self._answer(effect, error)
            else:
                if type(effect) in _ANSWERED:
                    self._answer(effect, result)

    def _deliver(self, changes: Sequence[Change]) -> None:
        for listener in self._listeners:
            listener.delivering(changes)
        show(self.engine, changes)
        for listener in self._listeners:
            listener.delivered(changes)

    def _answer(self, effect: Effect, result: Object | WriteError | None) -> None:
        if isinstance(result, WriteError):
            self.engine.failed(effect, result.failure, str(result), self._server.now)
            for listener in self._listeners:
                listener.failed(str(result))
            return
        self.engine.written(effect, result)
        if result is not None and type(effect) is Create:
            for listener in self._listeners:
                listener.created(result)


def show(engine: Engine, changes: Iterable[Change]) -> None:
    observe = engine.observe
    for change in changes:
        if isinstance(change, Removed):
            engine.forget(change.last)
        else:
            observe(change)
