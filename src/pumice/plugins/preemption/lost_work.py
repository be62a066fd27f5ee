"""The work that evicting a pod would throw away, in GPU-seconds, as the choice of victims counts it.

A declaration can only lower it, since a pod that declares nothing would lose all since its start. So the way to be
spared is never to save. That lasts until the jobs that do save have lost, in such a job's place, a day of its work.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pumice.api.checkpoints import Checkpoints, declared_checkpoints
from pumice.api.gpu_amounts import weight
from pumice.api.job import stops_on_eviction
from pumice.api.kinds import JOB, POD
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.run_times import job_of
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, Placement, as_one_job, role_of
from pumice.framework.cached import LruCache

REFRESH_SECONDS = 10  # for so long, an order of victims by lost work is used again
_MARGIN_SECONDS = 15  # after a checkpoint is due, for it to be written
_DAY = 24 * 3600
_MOST_PODS = 200_000


class _Declared(NamedTuple):
    """What a placed pod's loss depends on, and the versions of the objects that said so."""

    gpus: float
    started: float | None
    checkpoints: Checkpoints
    stops_its_job: bool
    group: Object | None
    job: Object | None


class LostWork:
    """Each placed pod's loss, from what it, its group and its Job declare."""

    def __init__(self, cluster: Cluster) -> None:
        self.is_counted = False  # whether victims are chosen by it
        self.longest_wait = 0.0  # of a preemptor for its victims' next checkpoints
        self.would_wait: Callable[[list[Placement], list[Placement]], bool] = lambda nominees, victims: False
        self._cluster = cluster
        self._declared: LruCache[Placement, _Declared] = LruCache(cluster.caches, _MOST_PODS)
        self._of_gangs: dict[tuple[Gang, int, float], tuple[float, float]] = {}
        self._of_gangs_as_of = 0.0
        self._lost_by_savers = Counter[int]()  # by priority: since a job with a day unsaved was last evicted
        self._passed_over: dict[int, float] = {}  # by priority: when such a job was last a candidate

    def of(self, placement: Placement, wait_cost: float = math.inf) -> tuple[float, float]:
        """Its GPUs, and the seconds that each would lose. Those are above 0, so that fewer GPUs always lose less.

        They are counted to the end of the present `REFRESH_SECONDS`. Otherwise every kept estimate would be too low
        a second later, and each search would try all the nodes that cost about the same.
        Where that is less, it is the wait for its next checkpoint, of which each second counts `wait_cost` times.
        """
        declared, now = self._read(placement), self._cluster.now // 1
        seconds = 0.0 if declared.started is None else declared.checkpoints.unsaved_seconds(declared.started, now)
        seconds += (-now - 1) % REFRESH_SECONDS
        if declared.checkpoints.interval and wait_cost < math.inf:
            seconds = min(seconds, wait_cost * self.wait(placement.pod, declared.checkpoints, declared.started))
        if seconds >= _DAY and placement.job is not None:
            priority, gang = placement.job.priority, as_one_job(placement.gang)
            self._passed_over[priority] = now
            if (lost := self._lost_by_savers[priority]) and lost >= _DAY * (_gpus_of(gang) if gang else declared.gpus):
                seconds = 0
        return declared.gpus, seconds + 1

    def wait(self, pod: Pod, checkpoints: Checkpoints, started: float | None) -> float:
        """In how many seconds it could be evicted with its work saved. Infinite if a preemptor may not wait so long."""
        if started is None or self._cluster.reservations.terms is not None:  # booked nodes are lent only from now
            return math.inf
        seconds = checkpoints.seconds_to_next(started, self._cluster.now // 1) + _MARGIN_SECONDS
        return seconds if seconds + (pod.spec.grace_seconds or 0) <= self.longest_wait else math.inf

    def counts_on_a_wait_in_vain(self, nominees: list[Placement], victims: list[Placement]) -> bool:
        """Whether some victims are cheap only by a wait for their checkpoints, which the preemptor would not make."""
        is_cheaper = self.longest_wait > 0 and self.total(victims, 1)[1] < self.total(victims)[1]
        return is_cheaper and not self.would_wait(nominees, victims)

    @contextmanager
    def without_waits(self) -> Iterator[None]:
        longest, self.longest_wait = self.longest_wait, 0
        try:
            yield
        finally:
            self.longest_wait = longest

    def total(self, placements: Iterable[Placement], wait_cost: float = math.inf) -> tuple[float, float]:
        """Their GPUs, and their loss."""
        losses = [self.of(each, wait_cost) for each in placements]
        return sum([gpus for gpus, _ in losses]), sum([gpus * seconds for gpus, seconds in losses])

    def of_gang(self, gang: Gang, wait_cost: float) -> tuple[float, float]:
        """The `total` of its placed members."""
        if self._of_gangs_as_of != self._cluster.now:
            self._of_gangs, self._of_gangs_as_of = {}, self._cluster.now
        if (key := (gang, gang.placed, wait_cost)) not in self._of_gangs:
            self._of_gangs[key] = self.total(gang.placements.values(), wait_cost)
        return self._of_gangs[key]

    def stops_its_job(self, placement: Placement) -> bool:
        """Whether its Job's policy would restart or end the other pods too."""
        return self._read(placement).stops_its_job

    def note_evicted(self, victims: Iterable[Placement]) -> None:
        now = self._cluster.now
        for victim in victims:
            declared = self._read(victim)
            if victim.job is None or declared.started is None:
                continue
            priority, seconds = victim.job.priority, declared.checkpoints.unsaved_seconds(declared.started, now)
            if seconds >= _DAY:
                self._lost_by_savers.pop(priority, None)
            elif declared.checkpoints.are_declared and self._passed_over.get(priority, 0) >= now - 2 * REFRESH_SECONDS:
                self._lost_by_savers[priority] += round(declared.gpus * seconds)
        self._of_gangs = {}

    def _read(self, placement: Placement) -> _Declared:
        store, group = self._cluster.store, placement.gang.group if placement.gang else None
        known = self._declared.get(placement)
        if known and known.started and known.group is group and known.job is (known.job and store.current(known.job)):
            return known
        pod = store.get(POD, placement.pod.key) or placement.pod
        job = job_of(pod, store)
        stops_its_job = job is not None and job.kind is JOB and stops_on_eviction(job.body.spec, role_of(pod))
        checkpoints = declared_checkpoints(pod, group, store)
        declared = _Declared(weight(placement.amounts), pod.status.started, checkpoints, stops_its_job, group, job)
        return self._declared.put(placement, declared)


def _gpus_of(gang: Gang) -> float:
    return weight(tuple(gang.used.items()))
