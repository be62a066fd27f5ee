"""What is held for one unit, and whom that keeps out."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.requests import Requests
from pumice.api.run_times import UNKNOWN
from pumice.api.times import format_time
from pumice.cluster.end_times import EndTime, EndTimes, declared_run_time
from pumice.cluster.gangs import Placement
from pumice.cluster.placements import Trial
from pumice.cluster.queues import OverLimit
from pumice.cluster.reservations import Hold, ReservationKind
from pumice.scheduler.backfill.earliest_start import EarliestStart
from pumice.scheduler.backfill.precedence import Precedence
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.placement.nodes import NodePicker


class BackfillHold(Hold):
    """A pod may use what is held if it will have ended by `start`, or if the holder would still fit beside it."""

    plugin = "short-waits"

    def __init__(
        self, picker: NodePicker, precedence: Precedence, unit: QueuedUnit, awaited: list[EndTime], start: float
    ) -> None:
        super().__init__(owner=unit.owner, kind=ReservationKind.BACKFILL, job=unit.job, pod=unit.pods[0])
        self.unit = unit
        self.start = start
        self._picker, self._cluster, self._precedence = picker, picker.cluster, precedence
        self._end_times = picker.cluster.shared(EndTimes)
        self._await(awaited)

    def _await(self, awaited: list[EndTime]) -> None:
        self.awaited, arrival = awaited, self.unit.job.obj.created
        self.end = min([self._end_times.patience_ends(each, arrival) for each in awaited], default=math.inf)

    @property
    def seconds_left(self) -> float:
        return self.start - self._cluster.now

    def applies_to(self, pod: Pod, row: int | None = None) -> bool:
        return not self._ends_in_time(pod) and not self._precedence.is_exempt(pod, self.unit, row)

    def has_backfilled(self, placement: Placement) -> bool:
        """Whether a pod that was just placed has held room because of its run time, and not by precedence."""
        is_inside = self.queue is not None or placement.row in self.rows
        return (
            is_inside and self._ends_in_time(placement.pod) and not self._precedence.is_exempt(placement.pod, self.unit)
        )

    def _ends_in_time(self, pod: Pod) -> bool:
        """A pod that could not be evicted for overrunning needs a deadline, which its kubelet enforces."""
        cluster, seconds = self._cluster, self.seconds_left
        if declared_run_time(cluster, pod) > seconds:
            return False
        return (
            not cluster.jobs.protected.covers(pod, cluster.gang_of(pod))
            or (pod.spec.deadline_seconds or UNKNOWN) <= seconds
        )

    def reason_for(self, pod: Pod) -> str:
        holder = f"held for {self.job.obj!r}"
        if self.seconds_left <= 0:
            return f"{holder} which may start at any moment"
        if declared_run_time(self._cluster, pod) <= self.seconds_left:
            return f"{holder} and the pod is not preemptable and has no deadline by {format_time(self.start)}"
        return f"{holder} and the pod does not declare that it ends by {format_time(self.start)}"


def start_after(end_times: list[EndTime]) -> float:
    """If the last that is waited for declares nothing, the start may be at any moment."""
    return -math.inf if not end_times or end_times[-1].declared == UNKNOWN else end_times[-1].declared


class NodeHold(BackfillHold):
    """The nodes on which a unit could start the soonest."""

    def __init__(self, picker: NodePicker, precedence: Precedence, unit: QueuedUnit, start_plan: EarliestStart) -> None:
        self.assignments: defaultdict[int, list[Pod]] = defaultdict(list)
        for assignment in start_plan.assignments:
            self.assignments[assignment.row].append(assignment.pod)
        super().__init__(picker, precedence, unit, start_plan.awaited, start_after(start_plan.awaited))
        self.rows = self.assignments.keys()
        self._leaving = {each.uid for each in self.awaited}
        self._too_full: dict[Requests, set[int]] = {}
        self._left: dict[str, list[tuple[int, float]]] = {}  # by resource: what each row has beside the holder
        self._last_end = self.awaited[-1].assumed if self.awaited else -math.inf
        counted = self._end_times.counted_on_by(unit.job.obj.created, before=self._last_end)
        self._foreseen = {each.uid: each.placement.row for each in counted}

    def take_in(self, pods: list[Pod]) -> set[int]:
        """Follows pods that came or went. Returns the rows on which all went as foreseen.

        The start was worked out as if every pod that ends before it had gone, so no such pod's end can alter it.
        """
        placed, foreseen = self._cluster.placements.by_uid, self._foreseen
        came = [self._end_times.of(pod.uid) for pod in pods if pod.uid in placed]
        gone = {uid: foreseen.pop(uid, None) for uid in {pod.uid for pod in pods} if uid not in placed}
        foreseen |= {each.uid: each.placement.row for each in came if each.assumed < self._last_end}
        rows = {row for row in gone.values() if row is not None}
        if None in gone.values() or not rows:
            return set()
        self._await([each for each in self.awaited if each.uid not in gone])
        return rows - {each.placement.row for each in came if each.uid not in foreseen}

    def eased_by(self, new: NodeHold | None) -> Collection[int]:
        """The rows on which the hold that takes its place may let in a pod that it kept out."""
        if new is None or new.unit is not self.unit or new.start != self.start:
            return self.rows
        return [row for row in self.rows if self._terms_on(row) != new._terms_on(row)]

    def _terms_on(self, row: int) -> Hashable:
        leaving = self._leaving.intersection(self._cluster.placements.on_row[row])
        return tuple([self._picker.pod_class(pod) for pod in self.assignments.get(row, ())]), frozenset(leaving)

    def reason_for(self, pod: Pod) -> str:
        return f"node(s) were {super().reason_for(pod)}"

    def keeps(self, row: int, resource: str) -> float:
        return sum(dict(pod.spec.requests.charge).get(resource, 0) for pod in self.assignments[row])

    @property
    def notice(self) -> str:
        held = f"Room is held for it on {len(self.assignments)} node{'s' * (len(self.assignments) != 1)}"
        if self.seconds_left <= 0 or any(each.declared == UNKNOWN for each in self.awaited):
            return f"{held}, where it waits for pods that have overrun or declare no run time."
        return f"{held}, whose pods have declared that they end by {format_time(self.start)}."

    def blocks(self, pod: Pod, row: int) -> bool:
        if row not in self.assignments or not self.applies_to(pod, row):
            return False
        return row in self._rows_too_full_for(pod) or not self._leaves_room(pod, row)

    def surely_blocks(self, pods: Sequence[Pod]) -> set[int]:
        first, reserved = pods[0], self._cluster.reservations.by_uid
        if not self.applies_to(first):
            return set()
        for pod in pods[1:]:  # what else makes a pod exempt, they have in common
            if pod.uid in reserved or pod.uid == self.owner or pod.is_daemon or self._ends_in_time(pod):
                return set()
        return self._rows_too_full_for(first)

    def _rows_too_full_for(self, pod: Pod) -> set[int]:
        """Those on which it would not fit beside the holder alone."""
        requests = pod.spec.requests
        if requests not in self._too_full:
            table, rows = self._cluster.nodes, set[int]()
            for name, amount in self._picker.pod_class(pod).amounts:
                allocatable = table.resource(name).allocatable_at
                if name not in self._left:
                    self._left[name] = [(row, allocatable[row] - self.keeps(row, name)) for row in self.rows]
                rows.update([row for row, left in self._left[name] if left < amount])
            self._too_full[requests] = rows
        return self._too_full[requests]

    def _leaves_room(self, pod: Pod, row: int) -> bool:
        residents = self._end_times.on_row(row)
        with self._cluster.trial() as trial:
            self._put(trial, pod, row)
            for resident in residents:
                if resident.uid in self._leaving or self._cluster.now <= resident.declared <= self.start:
                    trial.remove(resident.placement)
            placed = self._cluster.placements.by_uid  # placing one of the holder's pods twice would corrupt its node
            return all(self._put(trial, each, row) for each in self.assignments[row] if each.uid not in placed)

    def _put(self, trial: Trial, pod: Pod, row: int) -> bool:
        """Places it whether or not it fits, and says which."""
        pod_class = self._picker.pod_class(pod)
        fits = pod_class.framework.fits(pod_class, row)
        trial.place(Placement(pod, row, None, pod_class.allocate(pod, row) if fits and pod_class.allocators else ()))
        return fits


class QuotaHold(BackfillHold):
    """Part of a queue's own limit, held against the other jobs of that queue."""

    def __init__(
        self, picker: NodePicker, precedence: Precedence, unit: QueuedUnit, awaited: list[EndTime], nodes_start: float
    ) -> None:
        super().__init__(picker, precedence, unit, awaited, max(start_after(awaited), nodes_start))
        self.nodes_start = nodes_start
        self.queue = self._queue = unit.job.queue
        self.amounts = {name: amount for name, amount in picker.sure_demand(unit) if name in self._queue.limit}
        self._leaving: Counter[str] = Counter()
        for end in awaited:
            self._leaving.update(dict(end.placement.charged))

    def excess(self, pod: Pod, amounts: Amounts) -> OverLimit | None:
        queue = self._queue
        for name, amount in amounts:
            if name in self.amounts and name in queue.limit:
                then = queue.used[name] - self._leaving[name] + self.amounts[name]
                if then + amount > queue.limit[name] and self.applies_to(pod):
                    return OverLimit(queue, name, then, queue.limit[name])
        return None

    @property
    def notice(self) -> str:
        return f"Part of the limit of {self._queue.title} is held for it."
