"""The figures by which two runs are compared."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pumice.api.node_flavor import flavors_of
from pumice.report.history.records import SIZES, WAITING, Eviction, History, JobRow, Machine, PodRun
from pumice.report.words import duration

NEVER = math.inf
"""The wait of a job that never starts. It ranks above every other, so leaving a job out cannot shorten the waits."""

_HOUR = 3600


class Metric(NamedTuple):
    """A figure that is compared, and how it is shown."""

    name: str  # on the command line and in CSV
    field: str  # in JSON
    title: str
    unit: str  # share, seconds, hours or count
    better: int  # 1 if more is, -1 if less is, and otherwise 0

    def say(self, value: float | None) -> str:
        if value is None:
            return "-"
        if self.unit == "seconds":
            return "never" if value == NEVER else duration(value)
        return {"share": f"{value:.1%}", "hours": f"{value:,.1f}", "count": f"{value:,.0f}"}[self.unit]

    def say_change(self, before: float | None, after: float | None) -> str:
        """Empty if there is none to speak of."""
        if before is None or after is None or before == after:
            return ""
        if NEVER in (before, after):
            return "worse" if after == NEVER else "better"
        size = f"{100 * abs(after - before):.1f} pt" if self.unit == "share" else self.say(abs(after - before))
        return ("+" if after > before else "-") + size if size.strip("0. pts") else ""

    def verdict(self, before: float | None, after: float | None) -> int:
        """1 if the change is for the better, -1 if for the worse."""
        if before is None or after is None or not self.say_change(before, after):
            return 0
        return self.better if after > before else -self.better


METRICS = {
    each.name: each
    for each in (
        Metric("gpu-use", "gpuUse", "GPU use", "share", 1),
        Metric("gpu-hours", "gpuHours", "GPU-hours used", "hours", 0),
        Metric("median-wait", "medianWaitSeconds", "Median wait", "seconds", -1),
        Metric("p95-wait", "p95WaitSeconds", "p95 wait", "seconds", -1),
        Metric("jobs", "jobs", "Jobs", "count", 0),
        Metric("never-started", "neverStarted", "Never started", "count", -1),
        Metric("evicted-pods", "evictedPods", "Pods evicted", "count", -1),
        Metric("lost-gpu-hours", "lostGpuHours", "GPU-hours lost", "hours", -1),
        Metric("nodes", "nodes", "Nodes", "count", 0),
        Metric("node-hours", "nodeHours", "Node-hours", "hours", 0),
        Metric("gpus", "gpus", "GPUs", "count", 0),
        Metric("run-length", "simulatedSeconds", "Run length", "seconds", 0),
    )
}

Figures = Mapping[str, float | None]
"""By a metric's name. None where there is nothing to measure."""


class EvictionPair(NamedTuple):
    """One job that was evicted for another, however often."""

    job: str
    queue: str
    for_job: str
    for_queue: str


@dataclass(frozen=True)
class Side:
    """The figures of one run."""

    label: str
    total: Figures
    queues: Mapping[str, Figures]
    sizes: Mapping[str, Figures]
    eviction_pairs: Mapping[EvictionPair, Figures]
    flavors: Mapping[tuple[str, str], Figures]  # by flavor and queue, which is empty for all queues together
    cut_short: bool
    is_idle: bool  # no pod ever ran
    last_arrival: float
    evicted_for_good: int  # jobs whose pods nothing made again


class Pair(NamedTuple):
    """The same figures for the baseline and the candidate."""

    before: Figures
    after: Figures


@dataclass(frozen=True)
class Comparison:
    """The figures of two runs, paired by queue, job size and eviction."""

    baseline: Side
    candidate: Side

    @property
    def total(self) -> Pair:
        return Pair(self.baseline.total, self.candidate.total)

    @property
    def queues(self) -> dict[str, Pair]:
        before, after = self.baseline.queues, self.candidate.queues
        return {name: Pair(before.get(name, _NO_JOBS), after.get(name, _NO_JOBS)) for name in sorted({*before, *after})}

    @property
    def sizes(self) -> dict[str, Pair]:
        before, after = self.baseline.sizes, self.candidate.sizes
        names = [name for name, _ in SIZES if name in before or name in after]
        return {name: Pair(before.get(name, _NO_WAITS), after.get(name, _NO_WAITS)) for name in names}

    @property
    def flavors(self) -> dict[tuple[str, str], Pair]:
        before, after = self.baseline.flavors, self.candidate.flavors
        return {key: Pair(before.get(key, _NO_USE), after.get(key, _NO_USE)) for key in sorted({*before, *after})}

    @property
    def eviction_pairs(self) -> dict[EvictionPair, Pair]:
        """The costliest first."""
        before, after = self.baseline.eviction_pairs, self.candidate.eviction_pairs
        pairs = {
            parties: Pair(before.get(parties, _NO_LOSS), after.get(parties, _NO_LOSS)) for parties in {*before, *after}
        }
        order = sorted(
            pairs, key=lambda parties: (-max(side["lost-gpu-hours"] or 0 for side in pairs[parties]), parties)
        )
        return {parties: pairs[parties] for parties in order}


@dataclass
class _Account:
    """The rows of one queue, or of the whole cluster."""

    jobs: list[JobRow] = field(default_factory=list)
    pod_runs: list[PodRun] = field(default_factory=list)
    evictions: list[Eviction] = field(default_factory=list)


def measure(history: History, label: str, *, cut_short: bool) -> Side:
    whole = _Account(list(history.jobs.rows), list(history.pod_runs.rows), list(history.evictions.rows))
    queues: defaultdict[str, _Account] = defaultdict(_Account)
    sizes: defaultdict[str, list[JobRow]] = defaultdict(list)
    eviction_pairs: defaultdict[EvictionPair, list[Eviction]] = defaultdict(list)
    account_of = {job.id: queues[job.queue] for job in whole.jobs}
    for job in whole.jobs:
        account_of[job.id].jobs.append(job)
        if _wait(job) is not None:
            sizes[job.size].append(job)
    for run in whole.pod_runs:
        account_of[run.job].pod_runs.append(run)
    for each in whole.evictions:
        queues[each.queue].evictions.append(each)
        eviction_pairs[EvictionPair(each.job, each.queue, each.for_job, each.for_queue)].append(each)

    machines, end = list(history.machines.rows), history.now
    last = [machine for machine in machines if machine.end is None]
    use = _use_of(machines, end)

    def figures(account: _Account) -> dict[str, float | None]:
        return {**use(account.pod_runs), **_waits(account.jobs), **_losses(account.evictions)}

    capacity = {"nodes": sum(each.is_node for each in last), "gpus": round(sum(each.gpus for each in last), 6)}
    lives = ((end if each.end is None else each.end) - each.start for each in machines if each.is_node)
    capacity["node-hours"] = round(math.fsum(lives) / _HOUR, 6)
    return Side(
        label,
        figures(whole) | capacity | {"run-length": end},
        {name: figures(account) for name, account in queues.items()},
        {name: _waits(jobs) for name, jobs in sizes.items()},
        {parties: _losses(evictions) for parties, evictions in eviction_pairs.items()},
        dict(_use_by_flavor(history, queues)),
        cut_short,
        not whole.pod_runs,
        max((job.arrived for job in whole.jobs), default=0),
        sum(job.state == "evicted" for job in whole.jobs),
    )


def _use_by_flavor(history: History, queues: Mapping[str, _Account]) -> Iterator[tuple[tuple[str, str], Figures]]:
    """GPU use is of the flavor's own GPUs. A node counts for the flavors that it had last."""
    labels = history.node_labels or {}
    for flavor, wanted in history.flavors.items():
        nodes = {name for name in labels if flavors_of(labels[name], {flavor: wanted})}
        use = _use_of([each for each in history.machines.rows if each.is_node and each.name in nodes], history.now)
        yield (flavor, ""), use([run for run in history.pod_runs.rows if run.node in nodes])
        for queue, account in queues.items():
            if queue and (runs := [run for run in account.pod_runs if run.node in nodes]):
                yield (flavor, queue), use(runs)


def _use_of(machines: Sequence[Machine], end: float) -> Callable[[Sequence[PodRun]], Figures]:
    def amount(rows: Iterable[PodRun | Machine]) -> float:
        """GPU-seconds or, if the run took no time, GPUs."""
        if not end:
            return math.fsum(row.gpus for row in rows if row.end is None)
        return math.fsum(row.gpus * ((end if row.end is None else row.end) - row.start) for row in rows)

    offered = amount(machines)

    def use(pod_runs: Sequence[PodRun]) -> Figures:
        held = amount(pod_runs)
        return {"gpu-use": round(held / offered, 6) if offered else None, "gpu-hours": round(end and held / _HOUR, 6)}

    return use


def of_the_started(name: str) -> str:
    """The key of a wait that leaves out the jobs that never start. It only settles a tie of never against never."""
    return f"{name} of those that started"


def _wait(job: JobRow) -> float | None:
    return NEVER if job.started is None or job.state == WAITING else job.waited


def _waits(jobs: Iterable[JobRow]) -> Figures:
    waits = sorted(wait for job in jobs if (wait := _wait(job)) is not None)
    never = waits.count(NEVER)
    figures: dict[str, float | None] = {"jobs": len(waits), "never-started": never}
    for name, percent in ("median-wait", 50), ("p95-wait", 95):
        for key, count in (name, len(waits)), (of_the_started(name), len(waits) - never):
            figures[key] = waits[math.ceil(percent * count / 100) - 1] if count else None
    return figures


def _losses(evictions: Sequence[Eviction]) -> Figures:
    lost = math.fsum(each.lost for each in evictions) / _HOUR
    return {"evicted-pods": sum(each.pods for each in evictions), "lost-gpu-hours": round(lost, 6)}


_NO_WAITS, _NO_LOSS = _waits(()), _losses(())
_NO_USE: Figures = {"gpu-use": 0, "gpu-hours": 0}
_NO_JOBS: Figures = {**_NO_USE, **_NO_WAITS, **_NO_LOSS}
