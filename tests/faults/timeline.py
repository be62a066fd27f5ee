"""Virtual time, and a log of what happened in it."""

import math
from heapq import heappop, heappush

TICK = 1 / 32  # how long anything takes when all is well


class Timeline:
    """A clock with the actions that are due. It stands in for the module `time` in pumice's live code."""

    def __init__(self, start, rng):
        self.now = self.start = start
        self._rng = rng
        self._due = []
        self._entries = []

    def time(self):
        return self.now

    monotonic = time

    @property
    def next(self):
        return self._due[0][0] if self._due else math.inf

    def after(self, seconds, action, *arguments):
        """Things that fall in one tick happen in any order."""
        time = self.now + max(1, math.ceil(seconds / TICK)) * TICK
        heappush(self._due, (time, self._rng.random(), action, arguments))

    def do_what_is_due(self):
        while self._due and self._due[0][0] <= self.now:
            _, _, action, arguments = heappop(self._due)
            action(*arguments)

    def record(self, *words):
        """They are turned into text only if someone asks for the log."""
        self._entries.append((self.now, words))

    def log(self, describe):
        return "\n".join(f"{time - self.start:8.2f}  {' '.join(map(describe, words))}" for time, words in self._entries)
