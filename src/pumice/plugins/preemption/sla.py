"""`sla`: room that comes free is kept for a job that has waited too long. Nobody is evicted."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable

from pumice.api.node_flavor import is_by_flavor
from pumice.cluster.cluster import Cluster
from pumice.cluster.end_times import EndTimes
from pumice.cluster.gangs import Placement
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue, UsageView
from pumice.cluster.reservations import ReservationKind
from pumice.framework.sharing import PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.plugins.queues.orders import waiting_time


class Overdue(PreemptionRule):
    """Reserves room for a job that is past the plugin's waiting time, or past a longer one of its own."""

    name = "sla"
    reason = "Overdue"
    evicts = False
    reserves = ReservationKind.SLA
    is_firm = True

    def __init__(self, cluster: Cluster, args: float | None = None) -> None:
        super().__init__(cluster)
        self._default = args
        self._end_times = cluster.shared(EndTimes)

    def signature(self, job: Job) -> float:
        return max(waiting_time(job, self._default), self._default or math.inf)

    def could_apply(self, unit: PendingUnit) -> bool:
        has_started = unit.gang is not None and unit.gang.is_ready and unit.gang.ready_count > 0
        return not has_started and self.signature(unit.job) < math.inf

    def due(self, unit: PendingUnit) -> float:
        return unit.job.obj.created + self.signature(unit.job)

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        return unit.job.obj.created, self._end_times.next_within_patience()

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        gang, arrival, is_awaited = unit.gang, unit.job.obj.created, self._end_times.is_awaited
        return lambda holder: (
            (gang is None or holder.gang is not gang or holder.pod.deleted is not None)
            and is_awaited(holder.pod.uid, arrival)
        )


class OverdueByRequest(Overdue):
    """The same for a job's own shorter waiting time, but not with room that another queue is owed."""

    def signature(self, job: Job) -> float:
        stated = waiting_time(job, None)
        return stated if stated < (self._default or math.inf) else math.inf

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        queue, own = unit.job.queue, self._reserved_for(unit)
        deserved = self.shares.deserved(queue)
        borrowed = [
            name
            for name, size in unit.demand
            if not is_by_flavor(name) and queue.held(name) - own[name] + size > deserved.get(name, 0)
        ]
        others = (each for each in self.cluster.queues.by_name.values() if each is not queue and not each.problem)
        is_owed = any(self._is_owed(each, name) for each in others for name in borrowed)
        return None if is_owed else super().eligibility(unit)

    def _is_owed(self, queue: Queue, resource: str) -> bool:
        waits = queue.wanted.get(resource, 0) > 0
        return waits and queue.held(resource, UsageView.CLEARED) < self.shares.deserved(queue).get(resource, 0)

    def _reserved_for(self, unit: PendingUnit) -> Counter[str]:
        reservations, total = self.cluster.reservations.by_uid, Counter[str]()
        uids = unit.gang.waiting if unit.gang is not None else [unit.job.obj.uid]
        for uid in filter(reservations.__contains__, uids):
            total.update(dict(reservations[uid].amounts))
        return total
