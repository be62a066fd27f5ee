"""The figures by which two runs are compared."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from pumice.api.node_flavor import flavors_of
from pumice.report.comparison.waits import NEVER, Waited, wait_figures, waits_of
from pumice.report.history.goodput import goodput, gpu_hours, lost_by_interruption
from pumice.report.history.records import SIZES, Interruption, Machine, OverheadRow, PodRun, Run
from pumice.report.words import duration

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
        Metric("useful-gpu-hours", "usefulGpuHours", "Useful GPU-hours", "hours", 1),
        Metric("lost-work", "lostWorkGpuHours", "Lost work, GPU-hours", "hours", -1),
        Metric("start-up", "startUpGpuHours", "Start-up, GPU-hours", "hours", 0),
        Metric("goodput", "goodput", "Goodput", "share", 1),
        Metric("offered-gpu-hours", "offeredGpuHours", "GPU-hours offered", "hours", 0),
        Metric("gpu-use", "gpuUse", "GPU use", "share", 1),
        Metric("gpu-hours", "gpuHours", "GPU-hours used", "hours", 0),
        Metric("median-wait", "medianWaitSeconds", "Median wait", "seconds", -1),
        Metric("p95-wait", "p95WaitSeconds", "p95 wait", "seconds", -1),
        Metric("median-waited", "medianWaitedSeconds", "Median wait", "seconds", -1),
        Metric("p95-waited", "p95WaitedSeconds", "p95 wait", "seconds", -1),
        Metric("jobs", "jobs", "Jobs", "count", 0),
        Metric("never-started", "neverStarted", "Never started", "count", -1),
        Metric("left-out", "leftOut", "Never started", "count", -1),
        Metric("still-waiting", "stillWaiting", "Still waiting", "count", -1),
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


class Cause(NamedTuple):
    """One reason for which a job was interrupted, however often."""

    job: str
    queue: str
    for_job: str
    for_queue: str
    reason: str


_Key = TypeVar("_Key", bound=tuple[str, ...])


@dataclass(frozen=True)
class Side:
    """The figures of one run."""

    label: str
    total: Figures
    queues: Mapping[str, Figures]
    sizes: Mapping[str, Figures]
    eviction_pairs: Mapping[EvictionPair, Figures]
    interruptions: Mapping[Cause, Figures]
    flavors: Mapping[tuple[str, str], Figures]  # by flavor and queue, which is empty for all queues together
    cut_short: bool
    is_idle: bool  # no pod ever ran
    gone_for_good: int  # interrupted jobs whose pods nothing made again


class Pair(NamedTuple):
    """The same figures for the baseline and the candidate."""

    before: Figures
    after: Figures


@dataclass(frozen=True)
class Comparison:
    """The figures of two runs, paired by queue, job size and eviction."""

    baseline: Side
    candidate: Side
    span: float  # over which GPU time is measured on both sides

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

        def of(side: Mapping[tuple[str, str], Figures], key: tuple[str, str]) -> Figures:
            offered = side.get((key[0], ""), {}).get("offered-gpu-hours", 0)
            return side.get(key, {**_NO_USE, "offered-gpu-hours": offered})

        return {key: Pair(of(before, key), of(after, key)) for key in sorted({*before, *after})}

    @property
    def eviction_pairs(self) -> dict[EvictionPair, Pair]:
        return _costliest_first(self.baseline.eviction_pairs, self.candidate.eviction_pairs, "lost-gpu-hours")

    @property
    def interruptions(self) -> dict[Cause, Pair]:
        return _costliest_first(self.baseline.interruptions, self.candidate.interruptions, "lost-work")


def _costliest_first(before: Mapping[_Key, Figures], after: Mapping[_Key, Figures], cost: str) -> dict[_Key, Pair]:
    pairs = {key: Pair(before.get(key, _NO_LOSS), after.get(key, _NO_LOSS)) for key in sorted({*before, *after})}
    return dict(sorted(pairs.items(), key=lambda item: -max(side[cost] or 0 for side in item[1])))


@dataclass
class _Account:
    """The rows of one queue, or of the whole cluster."""

    waits: list[Waited] = field(default_factory=list)
    pod_runs: list[PodRun] = field(default_factory=list)
    overheads: list[OverheadRow] = field(default_factory=list)
    interruptions: list[Interruption] = field(default_factory=list)

    def on(self, nodes: Container[str]) -> _Account:
        pod_runs = [row for row in self.pod_runs if row.node in nodes]
        return _Account(pod_runs=pod_runs, overheads=[row for row in self.overheads if row.node in nodes])


def compare_runs(baseline: Run, candidate: Run) -> Comparison:
    """A run that has come to rest stays as it is, so it is measured for as long as the other. One cut short is not."""
    runs = baseline, candidate
    span = min((run.history.now for run in runs if run.cut_short), default=max(run.history.now for run in runs))
    return Comparison(_measure(baseline, span), _measure(candidate, span), span)


def _measure(run: Run, span: float) -> Side:
    history, waits = run.history, waits_of(run)
    whole = _Account(
        [*waits.values()], [*history.pod_runs.rows], [*history.overheads.rows], [*history.interruptions.rows]
    )
    queues: defaultdict[str, _Account] = defaultdict(_Account)
    sizes: defaultdict[str, list[Waited]] = defaultdict(list)
    eviction_pairs: defaultdict[EvictionPair, list[Interruption]] = defaultdict(list)
    causes: defaultdict[Cause, list[Interruption]] = defaultdict(list)
    account_of = {job.id: queues[job.queue] for job in history.jobs.rows}
    for job, waited in waits.items():
        account_of[job.id].waits.append(waited)
        sizes[job.size].append(waited)
    for pod_run in whole.pod_runs:
        account_of[pod_run.job].pod_runs.append(pod_run)
    for overhead in whole.overheads:
        queues[overhead.queue].overheads.append(overhead)
    for each in whole.interruptions:
        queues[each.queue].interruptions.append(each)
        causes[Cause(each.name, each.queue, each.for_job, each.for_queue, each.reason)].append(each)
        if each.evicted:
            eviction_pairs[EvictionPair(each.name, each.queue, each.for_job, each.for_queue)].append(each)

    machines, lost = list(history.machines.rows), lost_by_interruption(history, span)
    use = _use_of(machines, history.now, span)

    def figures(account: _Account) -> dict[str, float | None]:
        return {**use(account), **wait_figures(account.waits), **_evictions(account.interruptions)}

    def losses(rows: Sequence[Interruption]) -> Figures:
        return {**_evictions(rows), "lost-work": round(math.fsum(lost[each.id] for each in rows), 6)}

    return Side(
        run.label,
        figures(whole) | _capacity(machines, span) | {"run-length": history.now},
        {name: figures(account) for name, account in queues.items()},
        {name: wait_figures(members) for name, members in sizes.items()},
        {parties: losses(rows) for parties, rows in eviction_pairs.items()},
        {cause: losses(rows) for cause, rows in causes.items()},
        dict(_use_by_flavor(run, span, {"": whole, **queues})),
        run.cut_short,
        not whole.pod_runs,
        sum(job.state in ("evicted", "interrupted") for job in history.jobs.rows),
    )


def _capacity(machines: Sequence[Machine], span: float) -> dict[str, float | None]:
    last = [machine for machine in machines if machine.end is None]
    lives = ((span if each.end is None else min(each.end, span)) - each.start for each in machines if each.is_node)
    return {
        "offered-gpu-hours": round(gpu_hours(machines, span), 6),
        "nodes": sum(each.is_node for each in last),
        "node-hours": round(math.fsum(life for life in lives if life > 0) / _HOUR, 6),
        "gpus": round(sum(each.gpus for each in last), 6),
    }


def _use_by_flavor(run: Run, span: float, queues: Mapping[str, _Account]) -> Iterator[tuple[tuple[str, str], Figures]]:
    """GPU use is of the flavor's own GPUs. A node counts for the flavors that it had last."""
    history = run.history
    labels = history.node_labels or {}
    for flavor, wanted in history.flavors.items():
        nodes = {name for name in labels if flavors_of(labels[name], {flavor: wanted})}
        machines = [each for each in history.machines.rows if each.is_node and each.name in nodes]
        use, offered = _use_of(machines, history.now, span), round(gpu_hours(machines, span), 6)
        for queue, account in queues.items():
            if (there := account.on(nodes)).pod_runs or not queue:
                yield (flavor, queue), {**use(there), "offered-gpu-hours": offered}


def _use_of(machines: Sequence[Machine], end: float, span: float) -> Callable[[_Account], Figures]:
    def amount(rows: Iterable[PodRun | Machine]) -> float:
        """GPU-hours or, if the run took no time, GPUs."""
        return gpu_hours(rows, end) if end else math.fsum(row.gpus for row in rows if row.end is None)

    offered = amount(machines)

    def use(account: _Account) -> Figures:
        held, work = amount(account.pod_runs), goodput(account.pod_runs, account.overheads, span)
        return {
            "useful-gpu-hours": work.useful,
            "lost-work": work.lost,
            "start-up": work.start_up,
            "goodput": work.share,
            "gpu-use": round(held / offered, 6) if offered else None,
            "gpu-hours": round(end and held, 6),
        }

    return use


def _evictions(rows: Sequence[Interruption]) -> Figures:
    held = math.fsum(each.held for each in rows) / _HOUR
    return {"evicted-pods": sum(each.evicted for each in rows), "lost-gpu-hours": round(held, 6)}


_NO_WAITS, _NO_LOSS = wait_figures(()), {**_evictions(()), "lost-work": 0.0}
_NO_USE: Figures = {**_use_of((), 0, 0)(_Account()), "gpu-use": 0}
_NO_JOBS: Figures = {**_NO_USE, **_NO_WAITS, **_NO_LOSS}
