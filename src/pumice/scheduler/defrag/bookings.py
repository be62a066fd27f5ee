"""How long a pod could stay on a node that is booked for others."""

from __future__ import annotations

import math

from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.end_times import declared_run_time
from pumice.cluster.queues import Queue
from pumice.scheduler.calendar.booking import Booking


def evicted_at(cluster: Cluster, pod: Pod, queue: Queue, row: int) -> float:
    """When a Reservation would evict it, if it started on that node now. Infinite if it would have ended by then."""
    bookings = (each for each in cluster.reservations.node_holds if isinstance(each, Booking) and row in each.rows)
    time = min((each.clears_at(pod) for each in bookings if not each.admits(queue)), default=math.inf)
    return time if time < math.inf and time < cluster.now + declared_run_time(cluster, pod) else math.inf
