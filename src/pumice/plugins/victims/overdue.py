"""`sla`: room that comes free is kept for a job that has waited too long. Nobody is evicted."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

from pumice.cluster.cluster import Cluster
from pumice.cluster.jobs import Job
from pumice.cluster.placements import Placement
from pumice.framework.sharing import Asker, Ground
from pumice.plugins.queues.orders import waiting_time


class Overdue(Ground):
    """Its argument is the waiting time of a job that states none."""

    name = "sla"
    reason = "Overdue"
    evicts = False
    is_firm = True

    def __init__(self, cluster: Cluster, args: float | None = None) -> None:
        super().__init__(cluster)
        self._default = args

    def likeness(self, job: Job) -> float:
        return waiting_time(job, self._default)

    def could_apply(self, asker: Asker) -> bool:
        has_started = asker.gang is not None and asker.gang.is_ready and asker.gang.standing > 0
        return not has_started and self.likeness(asker.job) < math.inf

    def due(self, asker: Asker) -> float:
        return asker.job.obj.created + self.likeness(asker.job)

    def opening(self, asker: Asker) -> Hashable | None:
        return True

    def covers(self, asker: Asker) -> Callable[[Placement], bool]:
        return lambda holder: asker.gang is None or holder.gang is not asker.gang
