"""The figures of jobs' waits. A page's `waits.js` works them out in the same way."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pumice.report.history.records import WAITING, JobRow, Run

NEVER = math.inf
"""The wait of a job that never starts. It ranks above every other, so leaving a job out cannot shorten the waits."""


class Waited(NamedTuple):
    """How long one job waited."""

    whole: float  # NEVER unless it started, and does not wait at the end
    least: float  # the same, but the time so far if the clock was stopped or the job deleted first
    still_waits: bool  # and has run before, or might yet


def waits_of(run: Run) -> dict[JobRow, Waited]:
    """Of the jobs that had to be placed."""
    history, found = run.history, {}
    unfinished = {wait.job: history.now - wait.start for wait in history.waits.rows if wait.end is None}
    for job in history.jobs.rows:
        waits = job.state == WAITING
        if waits or job.started is None:
            is_cut_off = run.cut_short if waits else job.state == "deleted"
            least = round((job.waited or 0) + unfinished.get(job.id, 0), 6) if is_cut_off else NEVER
            found[job] = Waited(NEVER, least, waits and (run.cut_short or job.started is not None))
        elif job.waited is not None:
            found[job] = Waited(job.waited, job.waited, False)
    return found


def wait_figures(jobs: Sequence[Waited]) -> Mapping[str, float | None]:
    whole, least = sorted(job.whole for job in jobs), sorted(job.least for job in jobs)
    never, waiting = whole.count(NEVER), sum(job.still_waits for job in jobs)
    figures: dict[str, float | None] = {
        "jobs": len(jobs),
        "never-started": never,
        "left-out": never - waiting,
        "still-waiting": waiting,
    }
    for name, percent in ("median", 50), ("p95", 95):
        for key, waits in (f"{name}-wait", whole), (f"{name}-waited", least):
            figures[key] = _percentile(waits, percent)
            figures[of_the_started(key)] = _percentile(waits[: len(waits) - waits.count(NEVER)], percent)
    return figures


def of_the_started(name: str) -> str:
    """The key of a wait that leaves out the jobs that never start. It only settles a tie of never against never."""
    return f"{name} of those that started"


def is_lower_bound(name: str, figures: Mapping[str, float | None]) -> bool:
    """Whether the waits that were cut off could have raised a figure."""
    return name.endswith("-waited") and figures[name] != figures[name.removesuffix("ed")]


def _percentile(waits: Sequence[float], percent: int) -> float | None:
    return waits[math.ceil(percent * len(waits) / 100) - 1] if waits else None
