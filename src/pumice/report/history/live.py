"""The history of a real cluster. It is written on the scheduler's loop, so in slices, and never for long."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NoReturn, TypeVar

from pumice.api.effects import Effect, Evict
from pumice.api.objects import Object
from pumice.live.driver import Driver
from pumice.live.kube.decoding import Unreadable
from pumice.report.history.builder import KINDS, HistoryBuilder
from pumice.report.history.records import Run

_log = logging.getLogger(__name__)

T = TypeVar("T")

MOST_SECONDS = 24 * 3600
MOST_ROWS = 300_000  # of the past. A job of one pod that had to wait makes three
_SLICE_SECONDS = 0.002
_REST_SECONDS = 0.25
_REST_AFTER_A_FAULT_SECONDS = 60
_KINDS = frozenset(KINDS)


async def in_slices(steps: Iterable[T]) -> AsyncIterator[T]:
    """Gives the loop back whenever a slice of time is used up."""
    due = time.monotonic() + _SLICE_SECONDS
    for step in steps:
        yield step
        if time.monotonic() > due:
            await asyncio.sleep(0)
            due = time.monotonic() + _SLICE_SECONDS


class Following:
    """While the scheduler works, it only takes notes. `keep_up` makes a history of them."""

    def __init__(self) -> None:
        self._chronicler: HistoryBuilder | None = None  # until the cluster has been read
        self._notes: deque[tuple[float, Object | Evict, bool]] = deque()
        self._is_noting = False
        self._pen = asyncio.Lock()

    def changed(self, old: Object | None, new: Object | None) -> None:
        if self._is_noting and (obj := new or old) is not None and obj.kind in _KINDS:
            self._notes.append((time.time(), obj, new is None))

    def wrote(self, effect: Effect) -> None:
        if self._is_noting and isinstance(effect, Evict):
            self._notes.append((time.time(), effect, False))

    async def keep_up(self, driver: Driver) -> NoReturn:
        rest = _REST_SECONDS
        while True:
            await asyncio.sleep(rest)
            rest = _REST_SECONDS
            async with self._pen:
                try:
                    await self._catch_up(driver)
                except Exception:  # whatever the fault, scheduling must go on
                    _log.exception("a fault in the dashboard, whose history starts again")
                    self._chronicler, self._is_noting = None, False
                    self._notes.clear()
                    rest = _REST_AFTER_A_FAULT_SECONDS

    @asynccontextmanager
    async def held_still(self, driver: Driver, label: str) -> AsyncIterator[Run | None]:
        """The history, which stays as it is within the block. None until the cluster has been read."""
        async with self._pen:
            if (chronicler := self._chronicler) is None:
                yield None
                return
            cluster = driver.supervisor.engine.cluster
            reasons = [each async for each in in_slices(chronicler.reasons(cluster, cluster.store)) if each.message]
            yield Run(label, chronicler.history, reasons)

    async def _catch_up(self, driver: Driver) -> None:
        supervisor, notes = driver.supervisor, self._notes
        if self._chronicler is None and not (driver.is_current and supervisor.is_sound):
            return
        if self._chronicler is None:
            self._chronicler, self._is_noting = HistoryBuilder(time.time(), backdate=True), True
            present = [list(supervisor.engine.store.of(kind).values()) for kind in KINDS]
            async for obj in in_slices(obj for objects in present for obj in objects):
                self._chronicler.see(supervisor.engine.cluster, [(obj, False)])
        chronicler = self._chronicler
        async for _ in in_slices(range(len(notes))):
            when, note, is_gone = notes.popleft()
            chronicler.advance(when)
            if isinstance(note, Evict):
                chronicler.evicted(note.pod, note.reason, note.beneficiary)
            elif isinstance(note, Unreadable) and (is_gone or note.remains is None):
                chronicler.lose_sight_of(supervisor.engine.cluster, note)
            else:
                readable = note.remains if isinstance(note, Unreadable) else note
                chronicler.see(supervisor.engine.cluster, [(readable, is_gone)])
        chronicler.advance(notes[0][0] if notes else time.time())
        chronicler.history.forget(most_rows=MOST_ROWS, most_seconds=MOST_SECONDS)
