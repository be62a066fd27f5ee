"""How long a pod would take to free its room, and so whether a preemptor may count on that room."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import Account, Queue

SLOW_SECONDS = 600
LATE_SECONDS = 120


def due(cluster: Cluster, pod: Pod) -> float:
    """When it should be gone. Until the API server has taken the deletion, all its grace period is to come."""
    if pod.deleted is None:
        return cluster.now + (pod.spec.grace_seconds or 0)
    if (deleted := cluster.store.of(POD).get(pod.key, pod).deleted) is not None:
        return deleted
    return max(cluster.now, cluster.charges.evicted.get(pod.uid, 0)) + (pod.spec.grace_seconds or 0)


def is_slow(cluster: Cluster, pod: Pod) -> bool:
    if pod.deleted is None:
        return (pod.spec.grace_seconds or 0) > SLOW_SECONDS
    return cluster.now < due(cluster, pod) - SLOW_SECONDS


def is_nearly_gone(cluster: Cluster, pod: Pod) -> bool:
    """Whether it is terminating, and is neither slow nor stuck."""
    return pod.deleted is not None and (time := due(cluster, pod)) - SLOW_SECONDS <= cluster.now < time + LATE_SECONDS


def turning_points(cluster: Cluster, placements: Iterable[Placement]) -> list[float]:
    """The times at which `is_nearly_gone` changes for any of these."""
    times = {due(cluster, each.pod) for each in placements if each.pod.deleted is not None}
    return [time + offset for time in times for offset in (-SLOW_SECONDS, LATE_SECONDS)]


def given_up_at(cluster: Cluster, placements: Iterable[Placement]) -> float:
    """When the last of these victims would count as stuck."""
    return max((due(cluster, each.pod) for each in placements), default=cluster.now) + LATE_SECONDS


class TerminatingPods:
    """What preemptors ask about all the terminating pods. At one instant, each further victim costs one update."""

    def __init__(self, cluster: Cluster) -> None:
        self.lingering: list[Placement] = []  # slow or stuck
        self.last_due: dict[tuple[Account, str], tuple[float, Placement]] = {}  # of the others, by what they hold
        self.returning: dict[Queue, int] = {}  # the highest job priority of victims that a controller will replace
        self.next_turning_point = math.inf
        self._cluster = cluster
        self._counted: set[Placement] = set()
        self._position, self._now = NEVER, 0.0

    def catch_up(self) -> TerminatingPods:
        """To be called before a trial."""
        cluster, placements = self._cluster, self._cluster.placements
        changes = placements.log.since(self._position) if self._now == cluster.now else None
        self._position, self._now = placements.log.end, cluster.now
        changed = dict.fromkeys(each for each, _ in changes or () if each.pod.deleted is not None)
        present = [each for each in changed if placements.terminating.get(each.pod.uid) is each]
        if changes is None or not self._counted.isdisjoint(changed.keys() - present):
            self.lingering, self.last_due, self.returning, self.next_turning_point = [], {}, {}, math.inf
            self._counted, present = set(), list(placements.terminating.values())
        for placement in present:
            if placement not in self._counted:
                self._count(placement)
        return self

    def _count(self, placement: Placement) -> None:
        cluster, pod, job = self._cluster, placement.pod, placement.job
        assert job is not None
        self._counted.add(placement)
        time = due(cluster, pod)
        for point in (time - SLOW_SECONDS, time + LATE_SECONDS):
            if cluster.now < point < self.next_turning_point:
                self.next_turning_point = point
        if not time - SLOW_SECONDS <= cluster.now < time + LATE_SECONDS:
            self.lingering.append(placement)
            return
        if pod.controller is not None and cluster.is_victim(pod):
            self.returning[job.queue] = max(job.priority, self.returning.get(job.queue, job.priority))
        for account in job.all_accounts():
            for name, _ in placement.charged:
                if (last := self.last_due.get((account, name))) is None or last[0] < time:
                    self.last_due[account, name] = time, placement
