"""Running counts. They are plain numbers, so that the metrics library is loaded only by those who ask for metrics."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping

from pumice.api.effects import Bind, Effect, Failure
from pumice.api.objects import Object
from pumice.api.pod_group import GROUP_ANNOTATION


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

    def __init__(self, groups: Mapping[str, Object]) -> None:
        self._groups = groups  # Volcano's PodGroups, by key
        self.writes: Counter[tuple[str, str]] = Counter()  # by the effect's name and the outcome
        self.slices = Histogram(5, 15)  # milliseconds, in Volcano's buckets
        self.waits = Histogram(5, 15)
        self.job_waits = Histogram(32, 10)
        self.latest_job_waits: dict[str, float] = {}  # by the PodGroup's UID

    def count(self, effect: Effect, failure: Failure | None) -> None:
        self.writes[type(effect).__name__, failure.name.lower() if failure else "done"] += 1
        if failure is None and isinstance(effect, Bind):
            self.waits.observe(max(0, 1000 * (time.time() - effect.pod.created)))
            if name := effect.pod.annotations.get(GROUP_ANNOTATION):
                self._count_job_wait(f"{effect.pod.namespace}/{name}")

    def _count_job_wait(self, key: str) -> None:
        if (group := self._groups.get(key)) is None:
            return
        waited = self.latest_job_waits[group.uid] = max(0, 1000 * (time.time() - group.created))
        self.job_waits.observe(waited)
        if len(self.latest_job_waits) > 2 * len(self._groups):
            alive = {each.uid for each in self._groups.values()}
            self.latest_job_waits = {uid: each for uid, each in self.latest_job_waits.items() if uid in alive}
