"""The history of a real cluster. It is written on the scheduler's loop, so in slices, and never for long."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn

from pumice.api.effects import Effect, Evict
from pumice.api.kinds import JOB
from pumice.api.objects import Object
from pumice.live.driver import Driver
from pumice.live.kube.decoding import Unreadable
from pumice.live.slices import in_slices
from pumice.report.history.builder import KINDS, HistoryBuilder
from pumice.report.history.reasons import ReasonTracker
from pumice.report.history.records import Run

_log = logging.getLogger(__name__)

MOST_SECONDS = 24 * 3600
MOST_ROWS = 300_000  # of the past. A job of one pod that had to wait makes about four
SLICE_SECONDS = 0.002
_REST_SECONDS = 0.25
_SECONDS_BETWEEN_REASONS = 1
_REST_AFTER_A_FAULT_SECONDS = 60
_KINDS = frozenset(KINDS)


class LiveHistory:
    """The history of a live cluster. Changes are only queued while the scheduler works, and `follow` applies them."""

    def __init__(self) -> None:
        self._builder: HistoryBuilder | None = None  # until the cluster has been read
        self._past_reasons: ReasonTracker
        self._changes: deque[tuple[float, Object | Evict, bool]] = deque()
        self._is_recording = False
        self._lock = asyncio.Lock()

    def changed(self, old: Object | None, new: Object | None) -> None:
        if self._is_recording and (obj := new or old) is not None and obj.kind in _KINDS:
            self._changes.append((time.time(), obj, new is None))

    def wrote(self, effect: Effect) -> None:
        if self._is_recording and isinstance(effect, Evict):
            self._changes.append((time.time(), effect, False))

    async def follow(self, driver: Driver) -> NoReturn:
        rest = _REST_SECONDS
        while True:
            await asyncio.sleep(rest)
            rest = _REST_SECONDS
            async with self._lock:
                try:
                    await self._catch_up(driver)
                except Exception:  # whatever the fault, scheduling must go on
                    _log.exception("a fault in the dashboard, whose history starts again")
                    self._builder, self._is_recording = None, False
                    self._changes.clear()
                    rest = _REST_AFTER_A_FAULT_SECONDS

    @asynccontextmanager
    async def paused(self, driver: Driver, label: str) -> AsyncIterator[Run | None]:
        """The history, which stays as it is within the block. None until the cluster has been read."""
        async with self._lock:
            if (builder := self._builder) is None:
                yield None
                return
            await driver.thread.idle()
            engine = driver.supervisor.engine
            places = None if driver.shadow else engine.places
            found = in_slices(
                builder.reasons(engine.scheduler, engine.store, places), SLICE_SECONDS, driver.thread.idle
            )
            reasons = [each async for each in found if each.message]
            yield Run(label, builder.history, reasons, cut_short=True)

    async def _catch_up(self, driver: Driver) -> None:
        supervisor, changes, idle = driver.supervisor, self._changes, driver.thread.idle
        await idle()
        if self._builder is None and not (driver.is_current and supervisor.is_sound):
            return
        if self._builder is None:
            sees_jobs = any(informer.kind is JOB for informer in driver.informers)  # a dry run has no right to
            self._builder, self._is_recording = HistoryBuilder(time.time(), backdate=True, sees_jobs=sees_jobs), True
            self._past_reasons = self._builder.follow_reasons(_SECONDS_BETWEEN_REASONS)
            present = [list(supervisor.engine.store.of(kind).values()) for kind in KINDS]
            async for obj in in_slices((obj for objects in present for obj in objects), SLICE_SECONDS, idle):
                self._builder.see(supervisor.engine.cluster, [(obj, False)])
        builder = self._builder
        async for _ in in_slices(range(len(changes)), SLICE_SECONDS, idle):
            when, change, is_gone = changes.popleft()
            builder.advance(when)
            if isinstance(change, Evict):
                builder.evicted(change.pod, change.reason, change.beneficiary)
            elif isinstance(change, Unreadable) and (is_gone or change.remains is None):
                builder.forget_unreadable(supervisor.engine.cluster, change)
            else:
                readable = change.remains if isinstance(change, Unreadable) else change
                builder.see(supervisor.engine.cluster, [(readable, is_gone)])
        builder.advance(changes[0][0] if changes else time.time())
        if not driver.shadow:  # a dry run does not keep the room that it would
            builder.look_at_reserved_room(supervisor.engine.cluster)
        looks = self._past_reasons.look(lambda entry: builder.why(supervisor.engine.cluster, entry))
        async for _ in in_slices(looks, SLICE_SECONDS, idle):
            pass
        builder.forget(most_rows=MOST_ROWS, most_seconds=MOST_SECONDS)
