"""Volcano's tdm: nodes that are lent for some hours of each day, to pods that can bear to be evicted."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from datetime import datetime, time, timedelta, tzinfo
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from pumice.api.kinds import POD
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.pod_group import says_preemptable
from pumice.api.selectors import whole_number
from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.gangs import Gang, Placement, task_priority
from pumice.cluster.jobs import Job
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import PlacementIndex
from pumice.framework.periodic import EvictionRound, Periodic, PeriodicEvictor
from pumice.framework.plugin import MAX_SCORE, Filter, Scorer
from pumice.framework.sharing import JobOrder
from pumice.framework.unit import PendingUnit
from pumice.plugins.preemption.preempt import Preempt

_ZONE = "volcano.sh/revocable-zone"
_MIN_AVAILABLE, _MAX_UNAVAILABLE = "volcano.sh/jdb-min-available", "volcano.sh/jdb-max-unavailable"
_LONGEST_DAY_SECONDS = 25 * 3600


class Window(NamedTuple):
    """The daily hours in which a zone is open. It runs into the next day if it ends no later than it starts."""

    start: time
    end: time

    def at(self, now: float, time_zone: tzinfo) -> tuple[bool, float]:
        """Whether it is open, and until when that holds."""
        day = datetime.fromtimestamp(now, time_zone).date() - timedelta(days=1)
        while True:
            last_day = day + timedelta(days=self.end <= self.start)
            opens = datetime.combine(day, self.start, time_zone).timestamp()
            closes = datetime.combine(last_day, self.end, time_zone).timestamp()
            if now < closes and opens < closes:  # summer time may skip it
                return (False, opens) if now < opens else (True, closes)
            day += timedelta(days=1)


class _Preemptability(Enum):
    """What a pod says about being evicted."""

    REVOCABLE = auto()
    ORDINARY = auto()
    FIRM = auto()  # it may preempt, so it must not share a bucket with pods that may not

    @staticmethod
    def of(obj: Object) -> _Preemptability:
        zone, preemptable = obj.annotations.get(_ZONE), says_preemptable(obj)
        if zone == "*" or (zone is None and preemptable):
            return _Preemptability.REVOCABLE
        return _Preemptability.FIRM if preemptable is False else _Preemptability.ORDINARY


class _Zones(PlacementIndex):
    """Which zones are open, and the revocable pods in each."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self.is_open: dict[str, bool] = {}  # of those that have a window
        self.next_change: dict[str, float] = {}
        self._table = cluster.nodes
        self._node_position = NEVER
        self._revocable_pods: defaultdict[str, dict[str, Placement]] = defaultdict(dict)

    def of_row(self, row: int) -> str:
        node = self._table.objects[row]
        return "" if node is None else node.labels.get(_ZONE, "")

    def revocable_pods(self, zone: str) -> dict[str, Placement]:
        changes = self._table.log.since(self._node_position)
        self._node_position = self._table.log.end
        if changes is None or any(changed & Reads.NODE_LABELS.value for _, changed in changes):
            self._position = NEVER
        self.catch_up()
        return self._revocable_pods[zone]

    def clear(self) -> None:
        self._revocable_pods.clear()

    def count(self, placement: Placement, sign: int) -> None:
        pod = placement.pod
        if zone := self.of_row(placement.row):
            if sign < 0:
                self._revocable_pods[zone].pop(pod.uid, None)
            elif (
                placement.job is not None
                and pod.deleted is None
                and _Preemptability.of(pod) is _Preemptability.REVOCABLE
            ):
                self._revocable_pods[zone][pod.uid] = placement


class ZoneFilter(Filter[_Preemptability]):
    """The filter that admits only revocable pods to a zone, and only while it is open."""

    name = "tdm"
    reads = Reads.NODE_LABELS | Reads.NODE_STATE
    by_template = True

    def ask(self, pod: Pod) -> _Preemptability:
        return _Preemptability.of(pod)

    def reject(self, ask: _Preemptability, nodes: Nodes) -> dict[str, Mask]:
        zones, is_open = nodes.table.label(_ZONE), self.cluster.shared(_Zones).is_open
        if ask is not _Preemptability.REVOCABLE:
            return {"node(s) were in a revocable zone, which takes only preemptable pods": zones.map(bool, nodes.rows)}
        closed = zones.map(lambda zone: bool(zone and not is_open.get(zone)), nodes.rows)
        return {"node(s) were in a revocable zone that is closed": closed}


class ZoneScore(Scorer[bool]):
    """The score that draws revocable pods to open zones."""

    name = "tdm"
    reads = Reads.NODE_LABELS | Reads.NODE_STATE
    by_template = True

    def ask(self, pod: Pod) -> bool | None:
        return _Preemptability.of(pod) is _Preemptability.REVOCABLE or None

    def score(self, ask: bool, nodes: Nodes) -> Vector:
        return nodes.table.label(_ZONE).map(self._points, nodes.rows, np.int32)

    def row_score(self, ask: bool) -> Callable[[int], float]:
        zones = self.cluster.shared(_Zones)
        return lambda row: self._points(zones.of_row(row))

    def _points(self, zone: str | None) -> int:
        return MAX_SCORE if zone and self.cluster.shared(_Zones).is_open.get(zone) else 0


class PreemptableLast(JobOrder):
    """The order that puts preemptable jobs last."""

    name = "tdm"

    def key(self, job: Job, gang: Gang | None) -> bool:
        return bool(says_preemptable(job.obj))


class PreemptOutsideZones(Preempt):
    """Preemption under tdm: only by a pod that says it is not preemptable, and only on ordinary nodes."""

    def could_apply(self, unit: PendingUnit) -> bool:
        return _Preemptability.of(unit.pod or unit.job.obj) is _Preemptability.FIRM and super().could_apply(unit)

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        covered, zones = super().covers(unit), self.cluster.shared(_Zones)
        return lambda victim: covered(victim) and not zones.of_row(victim.row)


class Timetable(Periodic):
    """Opens and closes the zones. Its argument is their windows."""

    name = "tdm"

    def __init__(self, cluster: Cluster, args: tuple[tuple[str, Window], ...]) -> None:
        super().__init__(cluster)
        self._windows = args
        self._zones = cluster.shared(_Zones)
        self._changed_at = self._demand_changed_at = -math.inf
        self._demand: Hashable = None

    def advance(self, now: float) -> None:
        zones, table = self._zones, self.cluster.nodes
        for zone, window in self._windows:
            if zones.next_change.get(zone, now) > now:
                continue
            if zones.next_change.get(zone) == now:
                self._changed_at = now
            is_open, zones.next_change[zone] = window.at(now, self.cluster.time_zone)
            if zones.is_open.get(zone) != is_open:
                zones.is_open[zone] = is_open
                rows = np.flatnonzero(table.label(_ZONE).among((zone,), slice(None))).tolist()
                self.cluster.touch_rows(rows, Reads.NODE_STATE)
        waiting = self.cluster.waiting
        demand = len(waiting), next(reversed(waiting), None), len(self.cluster.placements.by_uid), table.count
        if now != self._changed_at or demand != self._demand:
            self._demand_changed_at, self._demand = now, demand

    @property
    def due_at(self) -> float | None:
        # After a day in which only the zones have changed, every pod that waits has been tried in each of them.
        horizon, zones = self._demand_changed_at + _LONGEST_DAY_SECONDS, self._zones
        times = [
            change
            for zone, change in zones.next_change.items()
            if self.cluster.waiting and not zones.is_open[zone] and change <= horizon
        ]
        return min(times, default=None)


class Revocation(PeriodicEvictor):
    """Empties the zones that have closed. Its argument is the time between rounds."""

    name = "tdm"
    reason = "Revoked"

    def __init__(self, cluster: Cluster, args: float) -> None:
        super().__init__(cluster)
        self.period_seconds = args
        self._zones = cluster.shared(_Zones)

    def advance(self, now: float) -> None:
        """The timetable has done all that there is to do."""

    @property
    def due_at(self) -> float | None:
        zones = self._zones
        return min((zones.next_change[zone] for zone in self._occupied(is_open=True)), default=None)

    @property
    def has_work(self) -> bool:
        return bool(self._occupied(is_open=False))

    def sweep(self, sweep: EvictionRound) -> None:
        by_job: defaultdict[Hashable, list[Placement]] = defaultdict(list)
        for zone in self._occupied(is_open=False):
            for revocable in self._zones.revocable_pods(zone).values():
                owner = revocable.pod.controller
                by_job[revocable.gang or (owner.uid if owner else revocable.pod.uid)].append(revocable)
        for revocable_pods in by_job.values():
            revocable_pods.sort(
                key=lambda each: (-task_priority(each.pod), len(each.pod.name), each.pod.name), reverse=True
            )
            allowed = self._allowance(revocable_pods)
            for revocable in revocable_pods:
                if allowed > 0 and (eviction_group := sweep.eviction_group(revocable)):
                    sweep.evict(eviction_group)
                    allowed -= len(eviction_group)

    def _occupied(self, *, is_open: bool) -> list[str]:
        zones = self._zones
        return [zone for zone, state in zones.is_open.items() if state is is_open and zones.revocable_pods(zone)]

    def _allowance(self, revocable_pods: list[Placement]) -> int:
        """How many pods their job may lose in this round."""
        first, pods = revocable_pods[0], self.cluster.store.of(POD)
        if first.gang is not None:
            members = [pods[each.pod.key] for each in first.gang.placements.values()]
            size = first.gang.members
            expected = size - first.gang.phases["Succeeded"] - first.gang.phases["Failed"]
        else:
            owner = first.pod.controller
            members = list(self.cluster.store.owned(POD, owner.uid).values()) if owner else [pods[first.pod.key]]
            size, expected = len(members), sum(not pod.status.ended for pod in members)
        running = sum(pod.status.phase == "Running" and pod.deleted is None for pod in members)
        assert first.job is not None
        budget = {**first.pod.annotations, **first.job.obj.annotations}
        if (most := _pods(budget.get(_MAX_UNAVAILABLE), size)) is not None:
            return most - (expected - running)
        least = _pods(budget.get(_MIN_AVAILABLE), size)
        return running - least if least is not None and running >= least else 1


def _pods(text: str | None, size: int) -> int | None:
    """A number of pods, or a percentage of a job's."""
    number = None if text is None else whole_number(text.removesuffix("%"))
    return math.ceil(size * number / 100) if text and number and text.endswith("%") else number
