"""When the placed pods will end, by what they declare."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.api.run_times import UNKNOWN, end_time, run_time
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.placements import PlacementIndex

DEFAULT_PATIENCE_SECONDS = 12 * 3600.0
_OWNERS_OF_SERVICES = frozenset({"DaemonSet", "Node", "ReplicaSet", "ReplicationController", "StatefulSet"})


class EndTime(NamedTuple):
    """When one placed pod is expected to end."""

    assumed: float  # `declared`, or failing that when patience with it runs out; never, for a service
    uid: str
    started: float
    declared: float
    placement: Placement

    @property
    def doubtful_from(self) -> float:
        """From when nobody can tell how much longer it will run."""
        return self.started if self.declared == UNKNOWN else self.declared


class _Overdue(NamedTuple):
    """The overdue pods for which, at one time, a job that came at `arrival` still waited."""

    now: float
    arrival: float
    end_times: list[EndTime]


def declared_run_time(cluster: Cluster, pod: Pod) -> float:
    """Or its queue's time limit, if that is shorter."""
    gang = cluster.gang_of(pod) if cluster.gangs else None
    seconds = run_time(pod, gang.group if gang else None, cluster.store)
    return seconds if cluster.time_limit is None else min(seconds, cluster.time_limit(pod))


class EndTimes(PlacementIndex):
    """The placed pods in the order of their ends, and which of them are worth keeping room idle for."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self.patience = DEFAULT_PATIENCE_SECONDS  # change it only before the first question
        self._cluster = cluster
        self._by_uid: dict[str, EndTime] = {}
        self._in_order: list[EndTime] = []
        self._overdue: _Overdue | None = None  # until that list changes
        self._starts: dict[str, tuple[Pod, float]] = {}  # they outlast a trial, since a status may never give one
        self._changed: dict[str, None] = {}
        self._latest = np.zeros(0)
        self._changed_rows: set[int] = set()
        self._surprises = 0

    def clear(self) -> None:
        self._changed |= dict.fromkeys(self._starts)

    def count(self, placement: Placement, sign: int) -> None:
        self._changed[placement.pod.uid] = None

    def read_again(self, gang: Gang) -> None:
        """What its members declare may have changed."""
        for uid in gang.placements.keys() & self._by_uid.keys():
            self._drop(self._by_uid[uid])
            self._changed[uid] = None

    def read_all_again(self) -> None:
        self._changed |= dict.fromkeys(self._by_uid)
        self._changed_rows.update(end.placement.row for end in self._in_order)
        self._by_uid, self._in_order, self._overdue = {}, [], None

    def counted_on_by(self, arrival: float, before: float = math.inf) -> list[EndTime]:
        """Those that a job which came then still waits for, the soonest first."""
        self._refresh()
        end_times = self._in_order
        last = bisect_left(end_times, (before,))
        due = bisect_right(end_times, self._cluster.now, hi=last, key=itemgetter(0))
        return [each for each in self._overdue_for(arrival) if each.assumed < before] + end_times[due:last]

    def _overdue_for(self, arrival: float) -> list[EndTime]:
        """Those that it still waits for. A later job waits for no others, and a backlog is asked mostly in order."""
        now, known = self._cluster.now, self._overdue
        if known is not None and known.now == now and known.arrival <= arrival:
            overdue = known.end_times
        else:
            overdue = self._in_order[: bisect_right(self._in_order, now, key=itemgetter(0))]
        self._overdue = _Overdue(now, arrival, [each for each in overdue if now < self.patience_ends(each, arrival)])
        return self._overdue.end_times

    def of(self, uid: str) -> EndTime:
        """A placed pod's."""
        self._refresh()
        return self._by_uid[uid]

    def is_awaited(self, uid: str, arrival: float) -> bool:
        """Whether a job that came then may leave room idle until this pod ends. True of one that is not placed."""
        self._refresh()
        if (end := self._by_uid.get(uid)) is None:
            return True
        is_in_time = self.patience_begins(end, arrival) <= self._cluster.now < self.patience_ends(end, arrival)
        return is_in_time and end.assumed < math.inf

    def patience_begins(self, end: EndTime, arrival: float) -> float:
        """Until then, the pod's declared end is too distant for a job that came at `arrival` to keep room idle."""
        return -math.inf if end.declared == UNKNOWN else end.declared - self._patience_with(end, arrival)

    def patience_ends(self, end: EndTime, arrival: float) -> float:
        """From then, the job takes it that the pod will never end."""
        return end.doubtful_from + self._patience_with(end, arrival)

    def next_within_patience(self) -> float:
        """When the next of the distant ends stops being so."""
        self._refresh()
        index = bisect_right(self._in_order, self._cluster.now, key=lambda each: each.assumed - self.patience)
        return self._in_order[index].assumed - self.patience if index < len(self._in_order) else math.inf

    def _patience_with(self, end: EndTime, arrival: float) -> float:
        """The longer a job had waited when a pod started, the longer it waits for that pod.

        So it gives up on a pod that never ends, but no stream of pods that do can outlast it for ever.
        """
        return max(self.patience, end.started - arrival)

    def on_row(self, row: int) -> list[EndTime]:
        self._refresh()
        return [self._by_uid[uid] for uid in self._placements.on_row[row]]

    def latest(self) -> Vector:
        """For each node, when the last of its pods has declared that it ends. Read-only."""
        self._refresh()
        if missing := len(self._cluster.nodes) - len(self._latest):
            self._latest = np.concatenate((self._latest, np.zeros(missing)))
        for row in self._changed_rows:
            ends = map(self._by_uid.__getitem__, self._placements.on_row[row])
            self._latest[row] = max([each.declared for each in ends if each.assumed < math.inf], default=0)
        self._changed_rows.clear()
        return self._latest

    def surprises(self) -> int:
        """Advances when a pod has gone that was not expected to within patience."""
        self._refresh()
        return self._surprises

    def _refresh(self) -> None:
        self.catch_up()
        if not self._changed:
            return
        changed, self._changed, added, now = self._changed, {}, [], self._cluster.now
        for uid in changed:
            old, placement = self._by_uid.get(uid), self._placements.by_uid.get(uid)
            if old is not None:
                if old.placement is placement:
                    continue
                self._drop(old)
                if placement is None and old.started < now and not self._is_running(old.placement.pod):
                    self._surprises += not old.assumed - self.patience <= now < old.doubtful_from + self.patience
            if placement is not None:
                added.append(self._read(placement))
            elif uid in self._starts and not self._is_running(self._starts[uid][0]):
                del self._starts[uid]
        self._add(added)

    def _add(self, end_times: list[EndTime]) -> None:
        if end_times:
            self._overdue = None
        self._by_uid |= {each.uid: each for each in end_times}
        self._changed_rows.update(each.placement.row for each in end_times)
        if 16 * len(end_times) > len(self._in_order):
            self._in_order = sorted(self._in_order + end_times)
        else:
            for end in end_times:
                insort(self._in_order, end)

    def _drop(self, end: EndTime) -> None:
        del self._by_uid[end.uid], self._in_order[bisect_left(self._in_order, end[:2])]
        self._changed_rows.add(end.placement.row)
        self._overdue = None

    def _is_running(self, pod: Pod) -> bool:
        current = self._cluster.store.get(POD, pod.key)
        return current is not None and current.uid == pod.uid and bool(current.node_name) and not current.status.ended

    def _read(self, placement: Placement) -> EndTime:
        store, gang = self._cluster.store, placement.gang
        pod = store.get(POD, placement.pod.key) or placement.pod
        uid = placement.pod.uid
        started = pod.status.started or (self._starts[uid][1] if uid in self._starts else self._cluster.now)
        self._starts[uid] = placement.pod, started
        assumed = declared = end_time(pod, gang.group if gang else None, store, started)
        if self._cluster.time_limit is not None:
            assumed = declared = min(declared, started + self._cluster.time_limit(pod))
        if placement.pod.deleted is not None:
            assumed = declared = min(declared, placement.pod.deleted)
        if declared == UNKNOWN and not any(owner.kind in _OWNERS_OF_SERVICES for owner in pod.owners):
            assumed = started + self.patience
        return EndTime(assumed, uid, started, declared, placement)
