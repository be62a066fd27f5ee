"""The part of a history that says which runs were ended early, why, and which GPU time was not useful."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count

from pumice.accounts.losses import EVICTED, NODE_LOST, RESTART_SECONDS, RESTARTED, CheckpointSource, Losses, Run
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.report.history.jobs import Entry
from pumice.report.history.records import History, Interruption, OverheadRow, PodRun

_ANSWER_SECONDS = 30


class JobRun(Run, kw_only=True):
    """A pod, with the job that it belongs to and its rows."""

    entry: Entry
    rows: tuple[PodRun, ...] = ()  # more than one if what it holds has changed
    began: float = 0  # before its first row, if it was running when the history began
    eviction: Interruption | None = None  # for which pumice evicted it, or its Job stopped it
    interruptions: tuple[Interruption, ...] = ()  # one for each of its setbacks
    overhead_rows: tuple[OverheadRow, ...] = ()

    @property
    def is_victim(self) -> bool:
        return self.eviction is not None

    @property
    def is_disrupted(self) -> bool:
        return bool(self.setbacks) and self.since is None and self.setbacks[-1].cause != RESTARTED

    def holdings(self) -> Iterator[tuple[float, float, float]]:
        """Its GPUs, from when and until when."""
        for row in self.rows:
            yield row.gpus, self.began if row is self.rows[0] else row.start, math.inf if row.end is None else row.end


class InterruptionTracker:
    """Keeps the rows of interruptions and overheads, as `Losses` decides them."""

    def __init__(self, history: History, checkpoints_of: CheckpointSource) -> None:
        self._history = history
        self._losses = Losses(checkpoints_of, self._write_rows)
        self._ids = count()

    def arrived(self, pod: Pod) -> None:
        self._losses.arrived(pod, self._now)

    def started(self, cluster: Cluster, run: JobRun) -> None:
        history, started = self._history, run.pod.status.started
        run.began = started - history.origin if started is not None and started < history.origin else history.now
        run.entry.interruption = None
        self._losses.started(cluster, run, history.origin + run.began)

    def stopped(self, cluster: Cluster, run: JobRun) -> None:
        self._losses.stopped(cluster, run, self._now, is_victim=run.is_victim)

    def ended(self, cluster: Cluster, run: JobRun) -> None:
        self._losses.ended(cluster, run, self._now)

    def forget_old(self) -> None:
        self._losses.forget_old(self._now)

    def evicted(self, run: JobRun, for_job: str, for_queue: str, reason: str) -> None:
        """A watch may show a pod's end before the answer to its eviction comes, which then explains that row."""
        now, cause = self._history.now, (for_job, for_queue, reason)
        is_set_back = run.stopped is not None and run.since is None and run.interruptions
        row = run.interruptions[-1] if is_set_back else run.entry.interruption
        if row and not row.evicted and row.reason != NODE_LOST and now <= row.time + _ANSWER_SECONDS:
            row.for_job, row.for_queue, row.reason = cause
        elif row is None or (row.for_job, row.for_queue, row.reason) != cause:
            row = self._add(run.entry, now, *cause)
        row.evicted += 1
        self._count_held(run, row)
        if run.stopped is not None:
            self._losses.disrupted(run, EVICTED)

    def stopped_by_job(self, run: JobRun) -> None:
        if (row := run.entry.interruption) and row.evicted and not run.is_victim:
            self._count_held(run, row)

    @property
    def _now(self) -> float:
        return self._history.origin + self._history.now

    def _count_held(self, run: JobRun, row: Interruption) -> None:
        run.eviction, now = row, self._history.now
        row.held = round(row.held + sum(gpus * (min(end, now) - start) for gpus, start, end in run.holdings()), 6)

    def _add(self, entry: Entry, time: float, for_job: str, for_queue: str, reason: str) -> Interruption:
        job, history = entry.row, self._history
        row = Interruption(next(self._ids), time, job.id, job.name, job.queue, for_job, for_queue, reason)
        entry.interruption = history.interruptions.add(row)
        history.retire(row)
        return row

    def _interruption_of(self, run: JobRun, time: float, cause: str) -> Interruption:
        """The pods of a job that stop at about one time, for one cause, share a row."""
        if run.eviction is not None:
            return run.eviction
        last = run.entry.interruption
        is_alike = last and cause in (last.reason, RESTARTED, EVICTED if last.evicted else "")
        if last and (not cause or (is_alike and time <= last.time + RESTART_SECONDS)):
            return last
        return self._add(run.entry, time, "", "", cause or RESTARTED)

    def _write_rows(self, run: JobRun) -> None:
        history = self._history
        for setback in run.setbacks[len(run.interruptions) :]:
            run.interruptions += (self._interruption_of(run, self._time(setback.time), setback.cause),)
            run.interruptions[-1].pods += 1
        for row in run.overhead_rows:
            history.overheads.rows.pop(row, None)
        run.overhead_rows = tuple(map(history.overheads.add, self._overhead_rows(run)))
        for row in run.overhead_rows if run.ended < math.inf else ():
            history.retire(row)

    def _overhead_rows(self, run: JobRun) -> Iterator[OverheadRow]:
        for each in run.overheads():
            lost_in = None if each.setback is None else run.interruptions[run.setbacks.index(each.setback)].id
            for gpus, first, last in run.holdings():
                start, end = max(first, self._time(each.start)), min(last, self._time(each.end))
                if gpus and start < end:
                    until = None if end == math.inf else end
                    yield OverheadRow(run.entry.row.queue, run.pod.node_name, gpus, lost_in, start, until)

    def _time(self, unix_time: float) -> float:
        return round(unix_time - self._history.origin, 6)
