"""The placed pods as columns, so that what eviction could free on every node is one sum in numpy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import Queue, ResourceTotals, post

VictimScope = frozenset[tuple[Queue, float]]
"""Queues, each with a job priority. Only their pods below that priority can be victims."""

_VACANT, _TERMINATING, _FOREIGN = range(3)
_FIRST_SLOTS = 256


class Cohort(NamedTuple):
    """The running pods of one queue and job priority that are charged for the same resources."""

    code: int
    queue: Queue
    resources: tuple[str, ...]
    priority: int
    members: dict[Placement, None]
    used: ResourceTotals


class Residents:
    """One slot in each column for each placed pod. It follows trials too, but skips what they have undone."""

    def __init__(self, cluster: Cluster) -> None:
        self.placements: list[Placement | None] = []  # by slot
        self.rows: Vector = np.zeros(0, np.intp)
        self.codes: Vector = np.zeros(0, np.intp)  # of each pod's cohort
        self.code_count = _FOREIGN + 1
        self._cluster = cluster
        self._requests: dict[str, Vector] = {}
        self._slots: dict[Placement, int] = {}
        self._spare_slots: list[int] = []
        self._spare_codes: list[int] = []
        self._cohorts: dict[Queue, dict[tuple[int, tuple[str, ...]], Cohort]] = {}
        self._position = NEVER
        self._unread: set[Placement] = set()
        self._freed: dict[tuple[VictimScope | None, str, int], Vector] = {}
        self._held: dict[tuple[Queue, float, str], int] = {}

    def catch_up(self, most: int | None = None) -> int:
        """Reads the changes, or the `most` of them, and returns how many it read."""
        placements = self._cluster.placements
        if self._position != placements.log.end:
            if (changes := placements.log.since(self._position)) is None:
                self._unread = self._slots.keys() ^ set(placements.by_uid.values())
            else:
                self._unread.update([placement for placement, _ in changes])
            self._position = placements.log.end
        count = 0
        while self._unread and count != most:
            placement = self._unread.pop()
            is_placed = placements.by_uid.get(placement.pod.uid) is placement
            if is_placed != (placement in self._slots):
                count += 1
                (self._add if is_placed else self._remove)(placement)
        if count:
            self._freed.clear()
            self._held.clear()
        return count

    def cohorts(self, scope: VictimScope) -> list[Cohort]:
        self.catch_up()
        return [
            cohort
            for queue, below in scope
            if queue in self._cohorts
            for cohort in self._cohorts[queue].values()
            if cohort.priority < below
        ]

    def held_below(self, queue: Queue, priority: float, resource: str) -> int:
        """How much a queue's running pods of a lower job priority are charged."""
        self.catch_up()
        if (key := (queue, priority, resource)) not in self._held:
            cohorts = self._cohorts.get(queue, {}).values()
            self._held[key] = sum([cohort.used.get(resource, 0) for cohort in cohorts if cohort.priority < priority])
        return self._held[key]

    def queues_on(self, rows: Vector) -> set[Queue]:
        """The queues that have running pods on any of some nodes."""
        self.catch_up()
        is_asked = np.zeros(len(self._cluster.nodes), bool)
        is_asked[rows] = True
        found = np.bincount(self.codes[is_asked.take(self.rows)], minlength=self.code_count).tolist()
        return {queue for queue, cohorts in self._cohorts.items() if any(found[each.code] for each in cohorts.values())}

    def requests(self, resource: str) -> Vector:
        if resource not in self._requests:
            self._requests[resource] = np.zeros(len(self.rows))
        return self._requests[resource]

    def slots_of(self, cohorts: Iterable[Cohort], *, with_terminating: bool = False) -> Vector:
        is_wanted = np.zeros(self.code_count, bool)
        is_wanted[[cohort.code for cohort in cohorts]] = True
        is_wanted[_TERMINATING] = with_terminating
        return np.flatnonzero(is_wanted.take(self.codes))

    def room(self, scope: VictimScope | None, resource: str) -> Vector:
        """What each node would have free with the scope's pods and all terminating ones gone. None is every pod."""
        table = self._cluster.nodes
        column = table.resource(resource)
        if scope is None or column.is_wide:  # float64 would round the sums
            return column.allocatable
        self.catch_up()
        if (key := (scope, resource, len(table))) not in self._freed:
            slots = self.slots_of(self.cohorts(scope), with_terminating=True)
            self._freed[key] = np.bincount(self.rows[slots], self.requests(resource)[slots], len(table))
        room: Vector = column.free + self._freed[key]
        return room

    def _add(self, placement: Placement) -> None:
        if not self._spare_slots:
            self._grow()
        slot = self._slots[placement] = self._spare_slots.pop()
        self.placements[slot], self.rows[slot] = placement, placement.row
        for name, amount in placement.pod.spec.requests.charge:
            self.requests(name)[slot] = amount
        if placement.pod.deleted is not None or placement.job is None:
            self.codes[slot] = _FOREIGN if placement.pod.deleted is None else _TERMINATING
            return
        cohorts, key = self._cohorts.setdefault(placement.job.queue, {}), _cohort_key(placement)
        if (cohort := cohorts.get(key)) is None:
            cohort = cohorts[key] = Cohort(self._new_code(), placement.job.queue, key[1], key[0], {}, defaultdict(int))
        self.codes[slot], cohort.members[placement] = cohort.code, None
        post(cohort.used, placement.charged, 1)

    def _remove(self, placement: Placement) -> None:
        slot = self._slots.pop(placement)
        self._spare_slots.append(slot)
        self.placements[slot], self.codes[slot] = None, _VACANT
        for name, _ in placement.pod.spec.requests.charge:
            self._requests[name][slot] = 0
        if placement.pod.deleted is not None or placement.job is None:
            return
        cohorts, key = self._cohorts[placement.job.queue], _cohort_key(placement)
        del cohorts[key].members[placement]
        post(cohorts[key].used, placement.charged, -1)
        if not cohorts[key].members:
            self._spare_codes.append(cohorts.pop(key).code)
            if not cohorts:
                del self._cohorts[placement.job.queue]
            self._requests = {name: column for name, column in self._requests.items() if self._is_in_use(name)}

    def _is_in_use(self, resource: str) -> bool:
        return self._cluster.nodes.provides(resource) or bool(self._requests[resource].any())

    def _new_code(self) -> int:
        if self._spare_codes:
            return self._spare_codes.pop()
        self.code_count += 1
        return self.code_count - 1

    def _grow(self) -> None:
        size = len(self.rows)
        more = max(_FIRST_SLOTS, size // 4, len(self._cluster.placements.by_uid) - size)
        self.placements += [None] * more
        self._spare_slots += range(size, size + more)
        self.rows, self.codes = np.pad(self.rows, (0, more)), np.pad(self.codes, (0, more))
        self._requests = {name: np.pad(column, (0, more)) for name, column in self._requests.items()}


def _cohort_key(placement: Placement) -> tuple[int, tuple[str, ...]]:
    assert placement.job is not None
    return placement.job.priority, tuple([name for name, _ in placement.charged])
