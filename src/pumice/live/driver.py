"""The live driver: it passes the cluster's changes to the engine and the engine's writes to the cluster."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any, NoReturn, Protocol

from pumice.api.effects import Bind, Create, Effect, Evict, Failure, MarkWaiting, Patch, RecordEvent
from pumice.api.kinds import NODE, POD, POD_GROUP, PROVISIONING_REQUEST
from pumice.api.load import Measurement
from pumice.api.objects import Kind, Object
from pumice.engine import Engine
from pumice.live import memory
from pumice.live.engine_thread import EngineThread
from pumice.live.kube.client import Client
from pumice.live.kube.informer import Informer
from pumice.live.logs import about
from pumice.live.metrics.counters import Counters
from pumice.live.metrics.node_usage import LoadPoller
from pumice.live.permissions import BY_PRESET, ONLY_FOR_WRITING, watched
from pumice.live.shadow import Shadow
from pumice.live.slices import in_slices
from pumice.live.supervisor import Supervisor, unreadable_event
from pumice.live.writing.outbox import Outbox
from pumice.live.writing.writer import LONGEST_WRITE_SECONDS, Again, Done, Failed, Write, Writer

_log = logging.getLogger(__name__)

_SLICE_SECONDS = 0.005
_ATTEMPTS_AT_A_TIME = 8
# Deciding far ahead of the bindings would keep a later, more urgent pod waiting behind them.
_FEW_QUEUED, _ENOUGH_QUEUED = 32, 128
_MOST_UNSETTLED = 1024
_HELD_UP_SECONDS = 0.25  # how often the controllers run while the bindings hold the scheduler up
_REPORT_SECONDS = 1.0
_BUSY_REPORT_SECONDS = 15.0
_LAST_STEP_SECONDS = 2.0  # how long closing waits for a step that is running


class Observer(Protocol):
    """A listener to changes and writes, such as the dashboard.

    It is told on the event loop, so it must only take a note, and must not raise. It may read the engine only after
    `driver.thread.idle()`.
    """

    def attend(self, driver: Driver) -> AbstractAsyncContextManager[None]:
        """Entered before anything is listed, and left when the service stops."""

    def changed(self, old: Object | None, new: Object | None) -> None: ...

    def wrote(self, effect: Effect) -> None: ...


class Driver:
    """The loop that connects informers, an engine and the outbox.

    `seconds_to_write` says for how long a write that starts now may take: 0 if none may start. The methods
    that say so run on the engine's thread. They must not change the outbox.
    """

    def __init__(
        self,
        client: Client,
        make_engine: Callable[[], Engine],
        *,
        identity: str,
        controllers: bool,
        dry_run: bool,
        seconds_to_write: Callable[[], float],
        observer: Observer | None = None,
        shadow: Shadow | None = None,
    ) -> None:
        self.is_leading = False
        self.outbox = Outbox(self._attempt, self._ended)
        self.loads = LoadPoller(client, self._measured)
        self.thread = EngineThread()
        self._make_engine: Callable[[], Engine] = lambda: self.loads.informed(make_engine())
        self.supervisor = Supervisor(self._make_engine, self._objects, self._record_event_soon)
        listener = self._changed if observer or shadow else self.supervisor.changed
        self.informers = [
            Informer(client, kind, detail, listener, self._wake, gate=self.thread.idle)
            for kind, detail in watched(controllers=controllers).items()
            if not (dry_run and kind in ONLY_FOR_WRITING)
        ]
        self._new_informer = partial(Informer, client, listener=listener, notify=self._wake, gate=self.thread.idle)
        self.counters = Counters(next(each.objects for each in self.informers if each.kind is POD_GROUP))
        self._requests = next(each for each in self.informers if each.kind is PROVISIONING_REQUEST)
        self._writer = Writer(client, identity)
        self._dry_run = dry_run
        self.shadow = shadow
        self._observer = observer
        self._seconds_to_write = seconds_to_write
        self._following: list[asyncio.Task[NoReturn]] = []
        self._loop = asyncio.get_running_loop()
        self._wakeup = asyncio.Event()
        self._decided: deque[Effect] = deque()  # on their way from the engine's thread to the outbox
        self._is_held_up = False
        self._wants_rebuild = False
        self._rebuilt_at = -math.inf
        self._reported_at = -math.inf

    @property
    def is_current(self) -> bool:
        return all(informer.is_current for informer in self.informers)

    @property
    def may_write(self) -> bool:
        return self.is_leading and self._seconds_to_write() > 0

    async def follow(self) -> None:
        """Lists everything afresh, and watches from there."""
        await self.stop_following()
        for informer in self.informers:
            informer.require_list()
        self._following = [asyncio.create_task(informer.follow()) for informer in self.informers]

    async def stop_following(self) -> None:
        for task in self._following:
            task.cancel()
        await asyncio.gather(*self._following, return_exceptions=True)

    def policy_changed(self) -> None:
        self._wants_rebuild = True
        self._wakeup.set()

    async def stand_by(self) -> NoReturn:
        """An engine that never runs keeps all its changes for the first cycle, so it is replaced from time to time."""
        while True:
            if self._wants_rebuild or self.supervisor.engine.cluster.has_turned_over:
                await self._replace_engine()
            await self._sleep(0 if self._wants_rebuild else None)

    async def lead(self) -> NoReturn:
        await self.thread.idle()
        if self._wants_rebuild:
            await self._replace_engine()
        # A standby's watch may lag, and nothing tells by how much. Only a list is sure to show all that the last leader
        # did, and it is quick: objects that have not changed are not decoded again.
        self._keep_whole_objects()
        await self.follow()
        self.is_leading = True
        while not self.is_current:
            await self._sleep(None)
        _log.info("scheduling", extra=about(objects=sum(len(informer.objects) for informer in self.informers)))
        for obj in self.supervisor.unreadable.values():
            self.record_event(unreadable_event(obj))
        self._reported_at = time.monotonic()
        while True:
            if self.supervisor.engine.extenders and self._keep_whole_objects():
                await self.follow()
            await self._sleep(await self._step() if self.is_current else None)

    async def close(self) -> None:
        await self.stop_following()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.thread.idle(), _LAST_STEP_SECONDS)
        await self._writer.extender_client.close()

    def _keep_whole_objects(self) -> bool:
        """Extenders are sent whole objects, which are otherwise not kept. Returns whether more must be listed."""
        extenders = self.supervisor.engine.extenders
        whole = {POD: bool(extenders), NODE: any(not each.knows_nodes for each in extenders)}
        return bool([informer for informer in self.informers if whole.get(informer.kind) and informer.keep_whole()])

    async def _step(self) -> float:
        """Does a slice of work, and returns how long to sleep if nothing happens."""
        supervisor = self.supervisor
        if supervisor.set_aside:
            await self.thread.run(partial(supervisor.retry, time.time()))
        if self._wants_rebuild or not supervisor.is_sound:
            # A fault that no object can be blamed for would otherwise have us do nothing but rebuild.
            if (pause := self._rebuilt_at + 1 - time.monotonic()) > 0:
                return pause
            self.outbox.keep_only_decisions()
            await self._replace_engine()
            self._rebuilt_at = time.monotonic()
            return 0
        engine = supervisor.engine
        engine.use_provisioning_requests(self._requests.is_installed and not self._dry_run)
        wake = engine.next_wake
        if engine.busy or (wake is not None and wake <= time.time()):
            self.counters.slices.observe(1000 * await self.thread.run(self._decide, if_long=self._send_decided))
            self._send_decided()
        report_in = await self._report() if supervisor.is_sound else 0
        self.outbox.send()
        if self.shadow:
            await self.thread.run(partial(self.shadow.review, supervisor, time.time()))
        if self._wants_rebuild or not supervisor.is_sound:
            return 0
        self._is_held_up = engine.busy and not self._can_bind(_ENOUGH_QUEUED)
        if engine.busy:
            return _HELD_UP_SECONDS if self._is_held_up else 0
        wake = engine.next_wake
        return report_in if wake is None else min(report_in, wake - time.time())

    async def _replace_engine(self) -> None:
        self._wants_rebuild = False
        engine = self._make_engine()
        self._watch_too(engine.scheduler.policy.kinds)
        await self.thread.run(partial(self.supervisor.rebuild, engine))
        if self._following:  # otherwise the old engine was empty
            await self.thread.run(memory.collect_all)  # it is made of cycles, so only the collector can free it

    def _watch_too(self, kinds: Sequence[Kind[Any]]) -> None:
        """Nothing is decided until they are listed, since an informer starts out not current."""
        known = {informer.kind for informer in self.informers}
        for access in (each for each in BY_PRESET if each.kind in kinds and each.kind not in known):
            self.informers.append(informer := self._new_informer(access.kind, access.detail))
            if self._following:
                self._following.append(asyncio.create_task(informer.follow()))

    def _decide(self) -> float:
        """Decides for a slice of time, on the engine's thread. Returns how many seconds that took."""
        supervisor, began, bindings = self.supervisor, time.monotonic(), 0
        while True:
            limit = _ATTEMPTS_AT_A_TIME if self._can_bind(_ENOUGH_QUEUED, unqueued=bindings) else 0
            effects = supervisor.run(time.time(), limit)
            self._decided += effects
            bindings += sum(isinstance(effect, Bind) for effect in effects)
            spent = time.monotonic() - began
            if not limit or spent > _SLICE_SECONDS or not supervisor.is_sound or not supervisor.engine.busy:
                return spent

    def _send_decided(self) -> None:
        while self._decided:
            self._submit(self._decided.popleft())
        self.outbox.send()

    async def _report(self) -> float:
        """Reports if it is time to, and returns in how many seconds it will be."""
        is_busy = self.supervisor.engine.busy or self.outbox.bindings.queue or self.outbox.bindings.in_flight
        due_in = self._reported_at + (_BUSY_REPORT_SECONDS if is_busy else _REPORT_SECONDS) - time.monotonic()
        if due_in > 0:
            return min(due_in, _REPORT_SECONDS)
        if self.supervisor.engine.cluster.has_turned_over:
            memory.thaw()  # the report empties the caches, and collects what that leaves
        effects = await self.thread.run(partial(self.supervisor.report, time.time()))
        async for effect in in_slices(effects, _SLICE_SECONDS):
            self._submit(effect, urgent=False)
        self._reported_at = time.monotonic()
        return _REPORT_SECONDS

    def _can_bind(self, most_queued: int, *, unqueued: int = 0) -> bool:
        bindings = self.outbox.bindings
        return len(bindings.queue) + unqueued < most_queued and bindings.unfinished + unqueued < _MOST_UNSETTLED

    def _submit(self, effect: Effect, *, urgent: bool = True) -> None:
        if not self._dry_run:
            self.outbox.add(effect, urgent=urgent)
        elif not isinstance(effect, RecordEvent):
            # No outcome comes back, so a pod keeps the room that it would have had, and nothing is asked for twice.
            _log.debug("would write", extra=about(**_described(effect)))
            if self.shadow:
                self.shadow.decided(effect)

    def record_event(self, event: RecordEvent) -> None:
        if self.is_leading:
            self._submit(event)
            self.outbox.send()

    def _record_event_soon(self, event: RecordEvent) -> None:
        """For the engine's thread too."""
        self._loop.call_soon_threadsafe(self.record_event, event)

    async def _attempt(self, write: Write) -> Done | Failed | Again:
        effect = write.effect
        if (seconds := int(min(self._seconds_to_write(), LONGEST_WRITE_SECONDS))) <= 0:
            return Again(1, "the lease has run out")
        if not isinstance(effect, Bind) and not self.is_current:
            # A server that is starting refuses everything for a moment, and a refusal would be taken as final.
            return Again(_HELD_UP_SECONDS, "a watch is down")
        condition: Object | None = effect.pod if isinstance(effect, MarkWaiting) else None
        if isinstance(effect, Patch) and effect.if_unchanged:
            condition = effect.target
        if condition is not None and (conflict := self.supervisor.is_outdated(condition)):
            return conflict
        outcome = await self._writer.attempt(write, seconds)
        if isinstance(outcome, Again):
            self.counters.writes[type(effect).__name__, "repeated"] += 1
            level = logging.WARNING if write.attempts % 5 == 0 else logging.DEBUG
            _log.log(level, "a write will be repeated", extra=about(**_described(effect), error=outcome.message))
        return outcome

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if self.shadow:
            self.shadow.changed(self.supervisor, old, new, time.time())
        else:
            self.supervisor.changed(old, new)
        if self._observer:
            self._observer.changed(old, new)

    def _ended(self, effect: Effect, outcome: Done | Failed) -> None:
        self.counters.count(effect, outcome.failure if isinstance(outcome, Failed) else None)
        if not isinstance(effect, RecordEvent):
            self.thread.when_idle(partial(self.supervisor.ended, effect, outcome))
        if self._observer and isinstance(outcome, Done):
            self._observer.wrote(effect)
        if event := _event_about(effect, outcome):
            self.outbox.add(event)
        if isinstance(outcome, Failed):
            level = logging.DEBUG if outcome.failure in (Failure.CONFLICT, Failure.GONE) else logging.WARNING
            _log.log(level, "a write failed", extra=about(**_described(effect), error=outcome.message))
        elif _log.isEnabledFor(logging.DEBUG):
            _log.debug("wrote", extra=about(**_described(effect)))
        self._wake()

    def _measured(self, measurement: Measurement) -> None:
        def tell() -> None:
            if self.supervisor.is_sound:  # otherwise the next engine is told
                self.supervisor.engine.measured(measurement)
                self._wake()

        self.thread.when_idle(tell)

    def _wake(self) -> None:
        if not self._is_held_up or self._can_bind(_FEW_QUEUED):
            self._wakeup.set()

    async def _sleep(self, seconds: float | None) -> None:
        self._wakeup.clear()
        if seconds is not None and seconds <= 0:
            await asyncio.sleep(0)
            return
        self._is_held_up = self._is_held_up and seconds is not None
        timer = None if seconds is None else self._loop.call_later(seconds, self._wakeup.set)
        await self._wakeup.wait()
        if timer:
            timer.cancel()

    def _objects(self) -> Iterator[Object]:
        for informer in self.informers:
            yield from informer.objects.values()


def _event_about(effect: Effect, outcome: Done | Failed) -> RecordEvent | None:
    if isinstance(effect, Bind):
        if isinstance(outcome, Done):
            return RecordEvent(effect.pod, "Scheduled", f"Successfully assigned {effect.pod.key} to {effect.node}")
        if outcome.failure is Failure.REFUSED:
            return RecordEvent(effect.pod, "FailedScheduling", f"Binding rejected: {outcome.message}", warning=True)
    elif isinstance(effect, Evict) and isinstance(outcome, Done):
        return RecordEvent(effect.pod, effect.reason, effect.message)
    elif isinstance(effect, MarkWaiting) and isinstance(outcome, Done):
        return RecordEvent(effect.pod, "FailedScheduling", effect.message, warning=True)
    return None


def _described(effect: Effect) -> dict[str, str]:
    """Fields for a log. Never a manifest or a patch, which may hold a Secret's data."""
    fields = {"write": type(effect).__name__}
    if isinstance(effect, Create):
        metadata = effect.manifest["metadata"]
        return fields | {"object": f"{effect.kind.name} {metadata.get('namespace', '')}/{metadata['name']}"}
    fields["object"] = repr(getattr(effect, "pod", None) or getattr(effect, "target", None))
    return fields | {name: getattr(effect, name) for name in ("node", "reason") if hasattr(effect, name)}
