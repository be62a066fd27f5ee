"""Sums of a history's GPU time: what was useful, what was lost, and what went on start-up."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pumice.report.history.records import History, Machine, OverheadRow, PodRun

_HOUR = 3600


class Goodput(NamedTuple):
    """GPU-hours. `lost` includes work from before time 0, if a pod that came running lost it."""

    useful: float
    lost: float
    start_up: float

    @property
    def share(self) -> float | None:
        return round(self.useful / sum(self), 6) if any(self) else None


def gpu_hours(rows: Iterable[PodRun | Machine | OverheadRow], until: float, since: float = 0) -> float:
    """What has no end lasts `until`."""
    spans = ((row.gpus, max(row.start, since), until if row.end is None else min(row.end, until)) for row in rows)
    return math.fsum(gpus * (end - start) for gpus, start, end in spans if start < end) / _HOUR


def goodput(pod_runs: Iterable[PodRun], overheads: Sequence[OverheadRow], until: float) -> Goodput:
    useful = max(0.0, gpu_hours(pod_runs, until) - gpu_hours(overheads, until))
    lost = gpu_hours((row for row in overheads if row.interruption is not None), until, -math.inf)
    start_up = gpu_hours((row for row in overheads if row.interruption is None), until)
    return Goodput(round(useful, 6), round(lost, 6), round(start_up, 6))


def total_goodput(history: History) -> Goodput:
    return goodput(history.pod_runs.rows, list(history.overheads.rows), history.now)


def lost_by_interruption(history: History, until: float) -> defaultdict[int, float]:
    """GPU-hours, by ID."""
    lost = defaultdict[int, float](float)
    for row in history.overheads.rows:
        if row.interruption is not None:
            lost[row.interruption] += gpu_hours([row], until, -math.inf)
    return lost
