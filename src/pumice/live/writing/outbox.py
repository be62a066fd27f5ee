"""The order in which writes go out.

The API server is what limits a burst, so whatever is not a binding waits while bindings do. On a cluster that never
rests that would be for ever, so a lane that has waited long is let through, one write at a time.
"""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from pumice.api.effects import Bind, Call, Effect, Evict, Failure, MarkWaiting, Nominate, RecordEvent
from pumice.live.writing.writer import Again, Done, Failed, Write

_log = logging.getLogger(__name__)

_TRICKLE_SECONDS = 0.05
_MOST_EVENTS = 10_000


@dataclass(slots=True, eq=False)
class Lane:
    """A queue of writes of one priority, with its limits."""

    name: str
    width: int  # how many writes may be in flight
    per_second: float = math.inf
    patience: float = 0  # for how many seconds it waits while higher lanes are busy
    queue: OrderedDict[Hashable, Write] = field(default_factory=OrderedDict)
    in_flight: int = 0
    resting: int = 0  # waiting to be tried again
    next_start: float = 0
    held_since: float | None = None

    @property
    def unfinished(self) -> int:
        return len(self.queue) + self.in_flight + self.resting


class Outbox:
    """The writes that are queued or in flight.

    Each effect that is added is given to `ended` once, unless it is dropped: an Event, a mark or a nomination.
    """

    def __init__(
        self,
        attempt: Callable[[Write], Awaitable[Done | Failed | Again]],
        ended: Callable[[Effect, Done | Failed], None],
    ) -> None:
        self.bindings = Lane("bindings", width=64)
        self.actions = Lane("actions", width=16, patience=2)
        self.status = Lane("status", width=8, per_second=200, patience=15)
        self.events = Lane("events", width=2, per_second=50, patience=30)
        # Nothing gives way to these, or a slow extender would hold up more than its own pods.
        self.calls = Lane("calls", width=64)
        self.handed_over = Lane("bindings by extenders", width=16)
        self._ranked = (self.bindings, self.actions, self.status, self.events)
        self.lanes = (*self._ranked, self.calls, self.handed_over)
        self._attempt = attempt
        self._ended = ended
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._closed: set[Lane] = set()

    def add(self, effect: Effect, *, urgent: bool = True) -> None:
        """Queues a write, in place of any that it makes pointless. `send` starts it."""
        key: Hashable = id(effect)
        if isinstance(effect, Bind):
            lane = self.bindings if effect.through is None else self.handed_over
            self.status.queue.pop(effect.pod.uid, None)
        elif isinstance(effect, Call):
            lane = self.calls
        elif isinstance(effect, MarkWaiting):
            lane, key = self.status, effect.pod.uid
        elif isinstance(effect, Nominate):  # side by side, the earlier could land last
            lane, key = self.actions, effect.pod.uid
        elif isinstance(effect, RecordEvent):
            lane, key = self.events, (effect.target.uid, effect.reason)
            if len(lane.queue) >= _MOST_EVENTS:
                if not effect.warning:
                    return
                lane.queue.popitem(last=False)
        else:
            lane = self.actions if urgent else self.status
        if lane not in self._closed:
            lane.queue[key] = Write(effect)

    def send(self) -> None:
        now, giving_way, wake_at = time.monotonic(), False, math.inf
        for lane in (self.calls, self.handed_over):
            self._start(lane, now, giving_way=False)
        for lane in self._ranked:
            if lane.queue:
                wake_at = min(wake_at, self._start(lane, now, giving_way))
            if lane.queue or lane.in_flight:
                giving_way = True
            if not lane.queue:
                lane.held_since = None
        if wake_at < (self._timer.when() if self._timer else math.inf):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(wake_at, self._wake)

    def keep_only_decisions(self) -> None:
        """For when the engine is gone. The next is told of bindings and evictions, and works out the rest afresh."""
        for key in [key for key, write in self.actions.queue.items() if not isinstance(write.effect, Evict)]:
            del self.actions.queue[key]
        self.status.queue.clear()

    async def close(self, seconds: float) -> bool:
        """Finishes bindings and evictions, so that no gang is left in part. Returns whether nothing is under way."""
        self.keep_only_decisions()
        self._closed |= {self.actions, self.status, self.events, self.calls}
        for lane in self._closed - {self.actions}:
            lane.queue.clear()
        deadline = time.monotonic() + seconds
        while (self.bindings.unfinished or self.actions.queue or self._tasks) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        finished = not (self.bindings.unfinished or self._tasks)
        for lane in (self.bindings, self.actions, self.handed_over):
            self._closed.add(lane)
            lane.queue.clear()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        return finished

    def _wake(self) -> None:
        self._timer = None
        self.send()

    def _start(self, lane: Lane, now: float, giving_way: bool) -> float:
        """Starts what may start, and returns when more could if no write ends before."""
        width, gap = lane.width, 1 / lane.per_second
        if not giving_way:
            lane.held_since = None
        else:
            lane.held_since = lane.held_since or now
            if now < lane.held_since + lane.patience:
                return lane.held_since + lane.patience
            width, gap = 1, max(gap, _TRICKLE_SECONDS)
        while lane.queue and lane.in_flight < width:
            if now < lane.next_start:
                return lane.next_start
            lane.next_start = max(lane.next_start, now - gap * (width - 1)) + gap
            lane.in_flight += 1
            self._tasks.add(self._loop.create_task(self._write(lane, *lane.queue.popitem(last=False))))
        return math.inf

    async def _write(self, lane: Lane, key: Hashable, write: Write) -> None:
        try:
            outcome = await self._attempt(write)
        except Exception as error:
            _log.exception("a fault while writing")
            # Nothing is known of a binding, so its room must stay held.
            outcome = Again(10, str(error)) if lane is self.bindings else Failed(Failure.REFUSED, str(error))
        finally:
            lane.in_flight -= 1
            self._tasks.discard(asyncio.current_task())
        if isinstance(outcome, Again):
            lane.resting += 1
            self._loop.call_later(outcome.seconds, self._resume, lane, key, write)
        else:
            self._ended(write.effect, outcome)
        self.send()

    def _resume(self, lane: Lane, key: Hashable, write: Write) -> None:
        lane.resting -= 1
        if lane not in self._closed and key not in lane.queue:
            lane.queue[key] = write
            lane.queue.move_to_end(key, last=False)
            self.send()
