"""Running counts. They are plain numbers, so that the metrics library is loaded only by those who ask for metrics."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import Counter

from pumice.api.effects import Bind, Effect, Failure


class Histogram:
    """Counts of values, in buckets whose bounds double."""

    def __init__(self, first_bound: float, buckets: int) -> None:
        self.bounds = [first_bound * 2**power for power in range(buckets)]
        self.counts = [0] * (buckets + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Counters:
    """What a driver has written, and how long things took."""

    def __init__(self) -> None:
        self.writes: Counter[tuple[str, str]] = Counter()  # by the effect's name and the outcome
        self.slices = Histogram(5, 15)  # milliseconds, in Volcano's buckets
        self.waits = Histogram(5, 15)

    def count(self, effect: Effect, failure: Failure | None) -> None:
        self.writes[type(effect).__name__, failure.name.lower() if failure else "done"] += 1
        if failure is None and isinstance(effect, Bind):
            self.waits.observe(max(0, 1000 * (time.time() - effect.pod.created)))
