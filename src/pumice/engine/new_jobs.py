"""On a real cluster a new Job's pods take several writes to appear, and those of two Jobs appear in any order.

Whichever came first would take all the room, whatever the priorities and shares. So an idle scheduler waits a moment
for the pods. A busy one never pauses, so a stream of Jobs costs no throughput.
"""

from __future__ import annotations

from pumice.api.effects import Create
from pumice.api.kinds import JOB, POD_GROUP
from pumice.framework.timers import Timers
from pumice.framework.writes import Writes

_LONGEST_PAUSE_SECONDS = 1.0  # the period of Volcano's own cycle


class NewJobs:
    """The pause in placing pods while those of new Jobs are being made."""

    def __init__(self, writes: Writes, timers: Timers) -> None:
        self._writes, self._timers = writes, timers
        self._has_arrived = False  # a Job, since the last cycle
        self._was_idle = True
        self._is_paused = False

    @property
    def are_awaited(self) -> bool:
        return self._is_paused and any(
            write.failure is None and (type(write.effect) is Create or kind is JOB or kind is POD_GROUP)
            for (kind, _), writes in self._writes.under_way.items()
            for write in writes
        )

    def arrived(self) -> None:
        self._has_arrived = True

    def update(self, now: float) -> None:
        """Starts or ends the pause, once the controllers and admission have sent their writes."""
        if self._has_arrived and self._was_idle and not self._is_paused:
            self._is_paused = True
            self._timers.set(self, now + _LONGEST_PAUSE_SECONDS, self._resume)
        self._has_arrived = False
        if self._is_paused and not self.are_awaited:
            self._resume()

    def cycle_ended(self, *, is_idle: bool) -> None:
        self._was_idle = is_idle

    def _resume(self) -> None:
        self._is_paused = self._was_idle = False
        self._timers.cancel(self)
