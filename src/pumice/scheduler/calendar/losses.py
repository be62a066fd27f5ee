"""What a booking's start would cost on each node, and the nodes on which it costs the least."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

from pumice.api.checkpoints import declared_checkpoints
from pumice.api.gpu_amounts import sizes, weight
from pumice.cluster.end_times import EndTimes
from pumice.cluster.gangs import Gang, Placement
from pumice.plugins.gpus import offered
from pumice.scheduler.calendar.booking import Booking
from pumice.scheduler.preemption.evicted_with import is_essential
from pumice.scheduler.preemption.terminating import LATE_SECONDS, due
from pumice.scheduler.scheduler import Scheduler


class Loss(NamedTuple):
    """A pod, or a gang that falls whole, and the work that it would lose."""

    placements: list[Placement]
    seconds: float  # since its last checkpoint, or its start
    gpu_seconds: float
    weight: float  # the same, but above 0 for any victim
    is_protected: bool  # from preemption. It is evicted all the same, if no other node will do
    priority: int


class Cost(NamedTuple):
    """What it takes to clear some nodes. The lower is the better."""

    standing: tuple[bool, ...] = ()  # of the worst node: see `Losses._standing`
    worst_victim: tuple[bool, float] = (False, -math.inf)  # whether it is protected, and its priority
    work: float = 0


class Losses:
    """The victims of one booking, if the pods that run now go on as they declare."""

    def __init__(self, scheduler: Scheduler, booking: Booking) -> None:
        self._cluster, self._booking = scheduler.cluster, booking
        self._protections = scheduler.preemptor.protections
        self._end_times = self._cluster.shared(EndTimes)
        self._losses: dict[Gang | Placement, Loss] = {}

    def on(self, rows: Iterable[int]) -> dict[Gang | Placement, Loss]:
        found = {}
        for victim in (each for row in rows for each in self._booking.outsiders(row)):
            if self._will_be_evicted(victim):
                key = victim.gang if victim.gang and is_essential(self._cluster, victim) else victim
                found[key] = self._losses.get(key) or self._losses.setdefault(key, self._loss_of(key, victim))
        return found

    def empty_by(self, row: int) -> float:
        """When the outsiders could all have gone, if they were evicted now."""
        return max((due(self._cluster, each.pod) for each in self._booking.outsiders(row)), default=-math.inf)

    def has_owners(self, row: int) -> bool:
        return any(map(self._booking.is_owners, self._cluster.placements.on_row[row].values()))

    def is_stuck(self, row: int) -> bool:
        """Whether an outsider should have gone long ago."""
        cluster = self._cluster
        return any(due(cluster, each.pod) + LATE_SECONDS <= cluster.now for each in self._booking.outsiders(row))

    def unsuitability(self, row: int) -> tuple[bool, bool]:
        """A queue that books any nodes of a mixed cluster is after those with GPUs, and not the control plane's."""
        node = self._cluster.nodes.objects[row]
        assert node is not None
        return not offered(self._cluster, node)[0].asked, any(
            taint.effect != "PreferNoSchedule" for taint in node.taints
        )

    def cheapest(self, rows: Collection[int], count: int, current: Collection[int]) -> tuple[Cost, set[int]]:
        """So many of the rows, and a cost to compare them by. A gang's loss is shared by the nodes that it frees."""
        victims = {row: self.on([row]) for row in rows}
        rows_of: defaultdict[Gang | Placement, list[int]] = defaultdict(list)
        for row, losses in victims.items():
            for key in losses:
                rows_of[key].append(row)
        standing = {row: self._standing(row) for row in rows}
        has_owners = {row: self.has_owners(row) for row in rows}
        chosen: dict[int, tuple[Any, ...]] = {}

        def cost(row: int) -> tuple[Any, ...]:
            losses, left = victims[row], count - len(chosen)
            worst = max(((each.is_protected, each.priority) for each in losses.values()), default=(False, -math.inf))
            work = sum(each.weight / min(left, len(rows_of[key])) for key, each in losses.items())
            return (
                (standing[row], worst),
                work,
                has_owners[row],
                row not in current,
                self._cluster.nodes.names[row],
                row,
            )

        heap = [cost(row) for row in rows] if count else []
        heapify(heap)
        while heap and len(chosen) < count:
            entry = heappop(heap)
            if (row := entry[-1]) in chosen:
                continue
            if entry != (fresh := cost(row)):
                heappush(heap, fresh)
                continue
            chosen[row] = entry
            for key in list(victims[row]) if len(chosen) < count else ():
                for other in rows_of[key]:  # the gang goes anyway, so its other nodes cost no more
                    del victims[other][key]
                    heappush(heap, cost(other))
        work = sum(each.weight for each in self.on(sorted(chosen)).values())
        worst_node = max((entry[0] for entry in chosen.values()), default=())
        return Cost(*worst_node)._replace(work=work), set(chosen)

    def _standing(self, row: int) -> tuple[bool, ...]:
        """What counts before any loss: a node that would not be empty in time breaks the promise."""
        now, start = self._cluster.now, self._booking.start
        is_late = self.empty_by(row) > (start if now <= start else now + LATE_SECONDS)
        return self.is_stuck(row), *self.unsuitability(row), is_late

    def _will_be_evicted(self, placement: Placement) -> bool:
        end = self._end_times.of(placement.pod.uid).declared
        return placement.pod.deleted is None and not self._cluster.now < end <= self._booking.clears_at(placement.pod)

    def _loss_of(self, key: Gang | Placement, victim: Placement) -> Loss:
        cluster, group = self._cluster, victim.gang.group if victim.gang else None
        members = list(key.placements.values()) if isinstance(key, Gang) else [victim]
        at = max(cluster.now, self._booking.clears_at(victim.pod))
        seconds = [
            declared_checkpoints(each.pod, group, cluster.store).unsaved_seconds(
                self._end_times.of(each.pod.uid).started, cluster.now, at
            )
            for each in members
        ]
        work = [(each.amounts, time) for each, time in zip(members, seconds, strict=True)]
        return Loss(
            members,
            max(seconds),
            sum(sizes(amounts).asked * time for amounts, time in work),
            sum(weight(amounts) * (time + 1) for amounts, time in work),
            any(each.protects_together(members, cluster.now) for each in self._protections),
            victim.job.priority if victim.job else victim.pod.priority,
        )
