"""Measuring GPU time as the engine runs. Offline and live accounts both come from here.

A pod is counted from when it is seen bound until it has ended or gone. Shares and idle GPUs are sampled after each
cycle, and taken to stay so until the next.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeVar

from pumice.accounts.entitlements import Entitlement, Entitlements
from pumice.accounts.figures import OTHER_SCHEDULERS, Figures, Holder, by_day, day_of
from pumice.accounts.losses import CheckpointSource, Losses, Run
from pumice.accounts.supply import Supply
from pumice.api import gpu_amounts
from pumice.api.checkpoints import declared_checkpoints
from pumice.api.kinds import NODE, POD, RESERVATION, RESOURCE_SLICE
from pumice.api.node import is_lost
from pumice.api.node_flavor import FlavorLabels, flavor_of
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.usage_record import Capacity
from pumice.cluster.changes import Changes
from pumice.cluster.gangs import GROUP_KINDS, Placement, as_one_job
from pumice.framework.extension import Extension
from pumice.plugins import gpus
from pumice.scheduler.scheduler import Scheduler

K = TypeVar("K")

_LIVE_SAMPLE_SECONDS = 1.0


class _Span(NamedTuple):
    """A time in which a pod held the same, for the same holder."""

    holder: Holder
    gpus: float
    start: float
    end: float


class _Run(Run, kw_only=True):
    """A run, with what it holds and how much of it is in the figures."""

    placement: Placement
    holder: Holder
    gpus: float
    held_since: float  # from when it has had that holder and those GPUs
    counted: float  # up to when that is in the figures
    earlier: list[_Span] = []
    counted_overheads: tuple[tuple[_Span, bool], ...] = ()  # each with whether it was lost


class Meter(Extension):
    """Adds up GPU time from `since`. Of the time before it was made, it knows only the pods that still run.

    No loss is counted from before `began`, when the accounts were opened.
    """

    def __init__(
        self, scheduler: Scheduler, since: float, began: float, checkpoints_of: CheckpointSource = declared_checkpoints
    ) -> None:
        self._cluster = cluster = scheduler.cluster
        self._sample_seconds = _LIVE_SAMPLE_SECONDS if scheduler.is_live else 0
        self._figures = Figures()
        self._since, self._began = since, began
        self._now = since  # up to when the samples are in the figures
        self._supply, self._holdings = Supply(cluster), gpus.Holdings()
        self._losses = Losses(checkpoints_of, self._overheads_changed)
        self._may_crash = scheduler.is_live
        self._shares = Entitlements(cluster, scheduler.shares)
        self._runs: dict[str, _Run] = {}  # by the pod's UID
        self._on_node: dict[str, dict[str, _Run]] = {}
        self._held: dict[Holder, float] = {}
        self._held_on: dict[str, float] = {}  # by node
        self._charged: dict[str, float] = {}  # by queue
        self._members = Counter[Hashable]()  # how many runs each gang has
        self._flavors: FlavorLabels = cluster.flavors.labels
        self._entitlements: list[Entitlement] = []
        self._capacity: Capacity | None = None  # until the first sample
        self._sampled_at, self._is_sample_due = -math.inf, True
        self._pods: dict[str, Pod] = {}  # by UID: those that have changed, as they were last seen
        self._victims: set[str] = set()  # the UIDs of those that pumice has evicted
        self._arrivals: list[Pod] = []
        self._nodes: dict[str, None] = dict.fromkeys(cluster.store.of(NODE))
        # The UIDs of groups that may have run before. Such a group has waited only since its pods were made.
        self._may_have_run = {
            gang.group.uid
            for gang in cluster.gangs.values()
            if gang.group and (gang.members or gang.group.body.status.phase not in ("", "Pending"))
        }
        for each in cluster.store.of(RESOURCE_SLICE).values():
            self.changed(RESOURCE_SLICE, None, each)
        bound = [pod for pod in cluster.store.of(POD).values() if pod.node_name and gpus.are_wanted(pod)]
        self._pods = {pod.uid: pod for pod in sorted(bound, key=lambda pod: pod.status.started or math.inf)}

    @property
    def is_due(self) -> bool:
        return bool(self._pods or self._nodes) or (self._is_sample_due and not self._sample_seconds)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD:
            if (pod := new or old).uid in self._runs:
                if new is None or new.status.ended or new.deleted is not None:
                    self._pods[pod.uid] = pod
                    self._victims.update([pod.uid] if self._cluster.is_victim(pod) else ())
            elif new is not None and (old is None or (new.node_name and not old.node_name)) and gpus.are_wanted(new):
                self._arrivals += [new] if old is None else ()
                self._pods |= {new.uid: new} if new.node_name else {}
        elif kind is NODE:
            self._nodes[(new or old).name] = None
        elif kind is RESOURCE_SLICE:
            self._nodes |= dict.fromkeys(self._supply.slice_changed(old, new))
        elif kind is RESERVATION:
            self._is_sample_due = True
        elif new is None and kind in GROUP_KINDS:
            self._may_have_run.discard(old.uid)

    def cluster_changed(self, changes: Changes) -> None:
        """A running pod is placed anew when its queue or its devices change."""
        for pod in changes.pods:
            if pod.uid in self._runs:
                self._pods.setdefault(pod.uid, pod)

    def after_cycle(self, now: float) -> None:
        self._is_sample_due = True
        self.report(now)

    def report(self, now: float) -> None:
        is_catching_up = self._capacity is None
        now = max(now, self._now)
        if self._flavors != self._cluster.flavors.labels:
            self._flavors = self._cluster.flavors.labels
            self._nodes |= dict.fromkeys(self._on_node)
        nodes, self._nodes = self._nodes, {}
        for name in nodes:
            self._supply.update(name)
            for uid, run in self._on_node.get(name, {}).items():
                self._pods.setdefault(uid, run.pod)
        pods, self._pods = self._pods, {}
        starting = [pod for pod in pods.values() if pod.uid not in self._runs]
        for pod in [pod for pod in pods.values() if pod.uid in self._runs]:
            self._review(pod, now, is_catching_up=is_catching_up)
        for pod in self._arrivals:
            self._losses.arrived(pod, now)
        for pod in starting:
            self._review(pod, now, is_catching_up=is_catching_up)
        self._arrivals.clear()
        self._victims.clear()
        if self._is_sample_due and now >= self._sampled_at + self._sample_seconds:
            if not is_catching_up:  # otherwise the first sample stands for the time before it too
                self._count_samples(now)
            self._sample(now)

    def take(self, now: float) -> Figures:
        """What has been counted up to now, since this was last asked."""
        self.report(now)
        self._count_samples(now)
        for run in self._runs.values():
            self._count_run(run, now)
            if run.stopped is None or not self._may_crash:  # a successor would count its loss again
                self._count_overheads(run, now)
        self._losses.forget_old(now)
        figures, self._figures = self._figures, Figures()
        return figures

    def _review(self, last: Pod, now: float, *, is_catching_up: bool) -> None:
        cluster, run = self._cluster, self._runs.get(last.uid)
        current = cluster.store.current(last)
        pod, placement = current or last, cluster.placements.by_uid.get(last.uid)
        if run is not None and pod.node_name != run.pod.node_name:  # a binding inherited at a reload has failed
            self._losses.stopped(cluster, run, now, is_victim=False)
            self._end(run, now)
            run = None
        if not pod.node_name:
            return
        node = cluster.store.get(NODE, pod.node_name)
        has_lost_node = node is None or is_lost(node)
        is_leaving = current is None or pod.deleted is not None
        # Nothing may ever confirm that a pod on a lost node has stopped. Its GPUs are down from its deletion on.
        is_over = placement is None or (is_leaving and has_lost_node)
        size = 0 if is_over else self._holdings.of(cluster, pod, placement)[0]
        if run is None and placement is not None and (size or (pod.spec.claims and not is_over)):
            run = self._start(pod, placement, size, now, is_catching_up=is_catching_up)
        if run is None:
            return
        run.pod = pod
        if is_leaving or is_over or node is None:
            self._losses.stopped(cluster, run, now, is_victim=pod.uid in self._victims or cluster.is_victim(pod))
        if is_over or node is None:
            self._end(run, now)
        elif placement is not None and (placement is not run.placement or size != run.gpus or self._flavors):
            self._move(run, placement, size, now)

    def _start(self, pod: Pod, placement: Placement, size: float, now: float, *, is_catching_up: bool) -> _Run:
        gang, holder = as_one_job(self._cluster.gang_of(pod)), self._holder(placement)
        group, started = gang and gang.group, pod.status.started
        start = min(max(started, self._began), now) if is_catching_up and started is not None else now
        run = _Run(
            pod, placement=placement, holder=holder, gpus=size, held_since=start, counted=max(start, self._since)
        )
        self._losses.started(self._cluster, run, min(started, now) if is_catching_up and started is not None else now)
        run.counted_overheads = _overheads(run, run.counted)
        is_new = not is_catching_up if started is None else started >= self._since
        if is_new and not self._members[run.gang]:
            arrived = group.created if group and group.uid not in self._may_have_run else pod.created
            row, wait = self._figures.use(day_of(start), holder), max(0, start - arrived)
            row.jobs, row.wait_seconds = row.jobs + 1, row.wait_seconds + wait
            row.longest_wait_seconds = max(row.longest_wait_seconds, wait)
        if gang is not None:
            self._members[gang.key] += 1
            self._may_have_run.update([group.uid] if group else ())
        self._runs[pod.uid] = self._on_node.setdefault(pod.node_name, {})[pod.uid] = run
        self._hold(run, 1)
        return run

    def _move(self, run: _Run, placement: Placement, size: float, now: float) -> None:
        self._hold(run, -1)
        if (size, holder := self._holder(placement)) != (run.gpus, run.holder):
            self._close_span(run, now)
        run.placement, run.gpus, run.holder = placement, size, holder
        self._hold(run, 1)

    def _end(self, run: _Run, now: float) -> None:
        pod = run.pod
        self._hold(run, -1)
        self._close_span(run, now)
        del self._runs[pod.uid], self._on_node[pod.node_name][pod.uid]
        if not self._on_node[pod.node_name]:
            del self._on_node[pod.node_name]
        if run.gang is not None and (left := self._members.pop(run.gang) - 1):
            self._members[run.gang] = left
        self._losses.ended(self._cluster, run, now)
        for uid in self._holdings.release(run.placement):
            if next_user := self._runs.get(uid):
                self._review(next_user.pod, now, is_catching_up=False)

    def _holder(self, placement: Placement) -> Holder:
        node = self._cluster.nodes.objects[placement.row]
        flavor = flavor_of(node.labels, self._flavors) if node and self._flavors else ""
        return Holder(placement.job.queue.name if placement.job else OTHER_SCHEDULERS, placement.pod.namespace, flavor)

    def _hold(self, run: _Run, sign: int) -> None:
        _post(self._held, run.holder, sign * run.gpus)
        _post(self._held_on, run.pod.node_name, sign * run.gpus)
        _post(self._charged, run.holder.queue, sign * gpu_amounts.counted(run.placement.amounts))

    def _close_span(self, run: _Run, now: float) -> None:
        self._count_run(run, now)
        run.earlier.append(_Span(run.holder, run.gpus, run.held_since, now))
        run.held_since = now

    def _count_run(self, run: _Run, now: float) -> None:
        for day, seconds in by_day(run.counted, now):
            self._figures.use(day, run.holder).allocated += run.gpus * seconds
        run.counted = max(run.counted, now)

    def _overheads_changed(self, run: _Run) -> None:
        if run.ended < math.inf:
            self._count_overheads(run, run.ended)

    def _count_overheads(self, run: _Run, now: float) -> None:
        """Takes back what no longer holds, such as a start-up that has since been lost."""
        old, new = run.counted_overheads, _overheads(run, now)
        for sign, parts, unchanged in (-1, old, new), (1, new, old):
            for span, was_lost in (part for part in parts if part not in unchanged):
                for day, seconds in by_day(span.start, span.end):
                    row = self._figures.use(day, span.holder)
                    if was_lost:
                        row.lost += sign * span.gpus * seconds
                    else:
                        row.start_up += sign * span.gpus * seconds
        run.counted_overheads = new

    def _sample(self, now: float) -> None:
        """What a queue holds on reserved nodes is its own, and counts towards no share."""
        self._sampled_at, self._is_sample_due = now, False
        reserved, held, charged = self._supply.reserved(), dict(self._held), dict(self._charged)
        inside: defaultdict[Holder, float] = defaultdict(float)
        for run in (run for name in reserved for run in self._on_node.get(name, {}).values()):
            inside[run.holder] += run.gpus
            _post(held, run.holder, -run.gpus)
            _post(charged, run.holder.queue, -gpu_amounts.counted(run.placement.amounts))
        self._entitlements = [*self._shares.now(held, charged), *((each, size, 0) for each, size in inside.items())]
        self._capacity = self._supply.divide(sum(self._held.values()), self._held_on, reserved)

    def _count_samples(self, now: float) -> None:
        for day, seconds in by_day(self._now, now) if self._capacity and self._capacity.total else ():
            assert self._capacity is not None
            self._figures.capacity(day).add(self._capacity, seconds)
            for holder, entitled, borrowed in self._entitlements:
                row = self._figures.use(day, holder)
                row.entitled += entitled * seconds
                row.borrowed += borrowed * seconds
        self._now = max(self._now, now)


def _overheads(run: _Run, until: float) -> tuple[tuple[_Span, bool], ...]:
    return tuple(
        (_Span(span.holder, span.gpus, start, end), each.setback is not None)
        for each in run.overheads()
        for span in (*run.earlier, _Span(run.holder, run.gpus, run.held_since, until))
        if (start := max(span.start, each.start)) < (end := min(span.end, each.end))
    )


def _post(totals: dict[K, float], key: K, amount: float) -> None:
    """Parts of cards do not cancel exactly."""
    if (total := round(totals.get(key, 0) + amount, 6)) > 1e-4:
        totals[key] = total
    else:
        totals.pop(key, None)
