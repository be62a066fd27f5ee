"""The definitions of Volcano's kinds, and of pumice's own.

The former accept what Volcano's do, and stand in for its webhooks where CEL can.
"""

from __future__ import annotations

from pumice.api.wire import Json
from pumice.install.crds import reservation, scheduling, topology, usage, workloads


def definitions() -> list[Json]:
    return [
        workloads.job(),
        workloads.cron_job(),
        workloads.job_template(),
        workloads.job_flow(),
        workloads.command(),
        scheduling.pod_group(),
        scheduling.queue(),
        scheduling.queue_policy(),
        reservation.reservation(),
        scheduling.node_flavor(),
        usage.cluster_usage_record(),
        usage.usage_record(),
        topology.hyper_node(),
        topology.numa_topology(),
    ]
