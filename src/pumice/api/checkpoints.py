"""What a pod, its PodGroup or its Job declares of its checkpoints, and so how much work an eviction would lose."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pumice.api.errors import FieldError
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.run_times import job_of
from pumice.api.store import Store
from pumice.api.times import parse_duration, parse_time

CHECKPOINT_INTERVAL = "scheduling.pumice/checkpoint-interval"
START_UP_TIME = "scheduling.pumice/start-up-time"
LAST_CHECKPOINT = "scheduling.pumice/last-checkpoint"
MOVABLE = "scheduling.pumice/movable"
EVICT_AT = "scheduling.pumice/evict-at"  # pumice sets it on a victim whose next checkpoint it waits for


class Checkpoints(NamedTuple):
    """When a pod saves its work. What it does not declare is 0."""

    interval: float  # counted from the end of start-up
    start_up: float
    last: float

    @property
    def are_declared(self) -> bool:
        return bool(self.interval or self.last)

    def seconds_to_next(self, started: float, now: float) -> float:
        """Until its next checkpoint is due. Infinite if it declares no interval."""
        counted_from = self.last if started <= self.last <= now else started + self.start_up
        if not self.interval:
            return math.inf
        return max(0, counted_from - now) + self.interval - max(0, now - counted_from) % self.interval

    def unsaved_seconds(self, started: float, now: float, at: float | None = None) -> float:
        """The time since its last checkpoint, or since its start: now, or `at` a later time.

        A pod that has reported a checkpoint in this run is believed until now, even if the next is overdue.
        """
        at = now if at is None else at
        is_reported = started <= self.last <= now
        saved, counted_from = (self.last, self.last) if is_reported else (started, started + self.start_up)
        if self.interval and at >= counted_from + self.interval:
            latest = at - (at - counted_from) % self.interval
            if latest > now or not is_reported:
                saved = latest
        return max(0.0, at - saved)


def declared_checkpoints(pod: Pod, group: Object | None, store: Store) -> Checkpoints:
    """Of each annotation the nearest counts: the pod's, then its group's, then its Job's."""
    holders = [each for each in (pod, group, job_of(pod, store)) if each is not None and each.annotations]
    return Checkpoints(
        _nearest(holders, CHECKPOINT_INTERVAL, parse_duration),
        _nearest(holders, START_UP_TIME, parse_duration),
        _nearest(holders, LAST_CHECKPOINT, parse_time),
    )


def declared_movable(pod: Pod, group: Object | None, store: Store) -> bool | None:
    """The nearest counts. Nothing is moved for a value that cannot be read."""
    said = (each.annotations.get(MOVABLE) for each in (pod, group, job_of(pod, store)) if each is not None)
    return next((text == "true" for text in said if text is not None), None)


def unsaved_seconds(pod: Pod, group: Object | None, store: Store, now: float, at: float | None = None) -> float:
    """How much running time a placed pod would lose to an eviction. Times its GPUs, that is the work that is lost."""
    started = now if pod.status.started is None else pod.status.started
    return declared_checkpoints(pod, group, store).unsaved_seconds(started, now, at)


def _nearest(holders: list[Object], key: str, parse: Callable[[str], float]) -> float:
    """A bad value declares nothing. In a file it is an error, but a cluster's objects are taken as they are."""
    for holder in holders:
        if text := holder.annotations.get(key):
            with suppress(FieldError):
                if (value := parse(text)) >= 0:
                    return value
    return 0.0
