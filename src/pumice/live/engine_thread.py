"""The engine works on a thread of its own, so that no decision can hold the event loop up.

The loop and the engine still take turns. The loop hands over a step and waits for it, which for nearly all steps is as
if it had made the call itself. If a step runs long, the loop goes on beside it: it sends the writes that are already
decided, and answers probes. Whatever reads or changes the engine waits for the step to end. So a decision never sees
an event arrive, and its answer does not depend on how long it takes.
"""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn, TypeVar

_T = TypeVar("_T")

_SHORT_STEP_SECONDS = 0.02
_HEARTBEAT_SECONDS = 0.5
# The loop gives up the GIL at each system call. By default it would then wait 5 ms for a long step to give it back.
_SWITCH_SECONDS = 0.0001


class EngineThread:
    """The thread that runs the engine's steps, one at a time. Its methods are for the event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._steps: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._idle = asyncio.Event()
        self._idle.set()
        self._deferred: deque[Callable[[], None]] = deque()
        self._heartbeat = time.monotonic()
        self._usual_switch_seconds = sys.getswitchinterval()
        # An executor's thread would not do: the process could not exit while a step is stuck.
        threading.Thread(target=self._work, name="engine", daemon=True).start()

    @property
    def stalled_seconds(self) -> float:
        """For how long one step has run, or the loop has not turned. Any thread may ask."""
        return time.monotonic() - self._heartbeat

    async def run(self, step: Callable[[], _T], if_long: Callable[[], None] = lambda: None) -> _T:
        """Returns or raises what `step` does. Cancelling this does not stop the step."""
        await self.idle()
        outcome: Future[_T] = Future()
        self._steps.put((step, outcome))
        if not wait([outcome], _SHORT_STEP_SECONDS).done:
            self._idle.clear()
            sys.setswitchinterval(_SWITCH_SECONDS)
            outcome.add_done_callback(self._tell_loop)
            if_long()
            await self.idle()
        return outcome.result()

    async def idle(self) -> None:
        """Waits until no step is running. The caller may use the engine until it next awaits."""
        while not self._idle.is_set():
            await self._idle.wait()

    def when_idle(self, callback: Callable[[], None]) -> None:
        """Calls it at once, or as soon as the step that is running has ended."""
        if self._idle.is_set():
            callback()
        else:
            self._deferred.append(callback)

    async def keep_beating(self) -> NoReturn:
        while True:
            await self.idle()
            self._heartbeat = time.monotonic()
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    def stop(self) -> None:
        self._steps.put(None)

    def _work(self) -> None:
        for step, outcome in iter(self._steps.get, None):
            try:
                outcome.set_result(step())
            except BaseException as error:
                outcome.set_exception(error)

    def _tell_loop(self, _: Future[Any]) -> None:
        with suppress(RuntimeError):  # the loop has closed meanwhile
            self._loop.call_soon_threadsafe(self._long_step_ended)

    def _long_step_ended(self) -> None:
        sys.setswitchinterval(self._usual_switch_seconds)
        self._idle.set()
        while self._deferred:
            self._deferred.popleft()()
