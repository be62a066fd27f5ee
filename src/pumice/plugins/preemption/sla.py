"""`sla`: room that comes free is kept for a job that has waited too long. Nobody is evicted."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable

from pumice.cluster.cluster import Cluster
from pumice.cluster.jobs import Job
from pumice.cluster.placements import Placement
from pumice.cluster.queues import Queue, UsageView
from pumice.framework.sharing import Asker, PreemptionRule
from pumice.plugins.queues.orders import waiting_time


class Overdue(PreemptionRule):
    """Its argument is the waiting time of a job that states none. A job may ask for a longer one here."""

    name = "sla"
    reason = "Overdue"
    evicts = False
    is_firm = True

    def __init__(self, cluster: Cluster, args: float | None = None) -> None:
        super().__init__(cluster)
        self._default = args

    def signature(self, job: Job) -> float:
        return max(waiting_time(job, self._default), self._default or math.inf)

    def could_apply(self, asker: Asker) -> bool:
        has_started = asker.gang is not None and asker.gang.is_ready and asker.gang.ready_count > 0
        return not has_started and self.signature(asker.job) < math.inf

    def due(self, asker: Asker) -> float:
        return asker.job.obj.created + self.signature(asker.job)

    def eligibility(self, asker: Asker) -> Hashable | None:
        return True

    def covers(self, asker: Asker) -> Callable[[Placement], bool]:
        return lambda holder: asker.gang is None or holder.gang is not asker.gang


class OverdueByRequest(Overdue):
    """A job may ask for a shorter wait than the plugin gives, but not with room that another queue is owed."""

    def signature(self, job: Job) -> float:
        stated = waiting_time(job, None)
        return stated if stated < (self._default or math.inf) else math.inf

    def eligibility(self, asker: Asker) -> Hashable | None:
        queue, own = asker.job.queue, self._promised_to(asker)
        deserved = self.shares.deserved(queue)
        borrowed = [name for name, size in asker.amounts if queue.held(name) - own[name] + size > deserved.get(name, 0)]
        others = (each for each in self.cluster.queues.by_name.values() if each is not queue and not each.problem)
        return None if any(self._is_owed(each, name) for each in others for name in borrowed) else True

    def _is_owed(self, queue: Queue, resource: str) -> bool:
        waits = queue.wanted.get(resource, 0) > 0
        return waits and queue.held(resource, UsageView.CLEARED) < self.shares.deserved(queue).get(resource, 0)

    def _promised_to(self, asker: Asker) -> Counter[str]:
        reservations, total = self.cluster.reservations.by_uid, Counter[str]()
        uids = asker.gang.waiting if asker.gang is not None else [asker.job.obj.uid]
        for uid in filter(reservations.__contains__, uids):
            total.update(dict(reservations[uid].amounts))
        return total
