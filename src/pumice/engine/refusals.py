"""Patches that were refused, and that nothing else would bring up again.

A webhook or a right may be put right at any time, with no event to say so, while a Job waits for its group's phase
or a pod for its gate.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from pumice.api.effects import Patch

_SECONDS = 30


class RefusedPatches:
    def __init__(self) -> None:
        self._resting: deque[tuple[float, Patch]] = deque()

    @property
    def next_wake(self) -> float | None:
        return self._resting[0][0] if self._resting else None

    def add(self, patch: Patch, now: float) -> None:
        self._resting.append((now + _SECONDS, patch))

    def rested(self, now: float) -> Iterator[Patch]:
        while self._resting and self._resting[0][0] <= now:
            yield self._resting.popleft()[1]
