"""Whom KAI spares: work that is not preemptible, and jobs that have yet to run for their queue's minimum time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from pumice.api.errors import FieldError
from pumice.api.kinds import KAI_QUEUE
from pumice.api.times import parse_duration
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import Queue
from pumice.framework.unit import PendingUnit
from pumice.plugins.kai.jobs import NotPreemptible
from pumice.plugins.preemption.preempt import Preempt
from pumice.plugins.preemption.protections import Lapses, TimedProtection
from pumice.plugins.preemption.reclaim import Reclaim


class Preemptibility(TimedProtection):
    """Keeps work that is not preemptible. Its lapses are those of the minimum run times."""

    name = "preemptibility"

    def protects(self, victim: Placement, now: float) -> bool:
        return victim.job is not None and any(isinstance(each, NotPreemptible) for each in victim.job.accounts)


class KaiPreempt(Preempt):
    """Preemption that heeds `preemptMinRuntime`."""

    def allows(self, unit: PendingUnit, victims: Sequence[Placement]) -> bool:
        return _has_run(self.cluster, victims, unit.job.queue.path, "preempt_min_runtime")


class KaiReclaim(Reclaim):
    """Reclaim that heeds `reclaimMinRuntime`: that of the common ancestor's child on the victim's side."""

    def allows(self, unit: PendingUnit, victims: Sequence[Placement]) -> bool:
        assert victims[0].job is not None
        path = victims[0].job.queue.path
        below = sum(each not in unit.job.queue.path for each in path)
        return super().allows(unit, victims) and _has_run(
            self.cluster, victims, path[max(below - 1, 0) :], "reclaim_min_runtime"
        )


def _has_run(cluster: Cluster, victims: Sequence[Placement], path: Iterable[Queue], field: str) -> bool:
    """Whether the victims have run for as long as the first queue that states a time asks. Surplus pods need not."""
    queues = (cluster.store.get(KAI_QUEUE, each.name) for each in path)
    stated = next(filter(None, (getattr(each.body.spec, field) for each in queues if each is not None)), None)
    if stated is None or ((gang := victims[0].gang) and not gang.needs([each.pod for each in victims])):
        return True
    with suppress(FieldError):  # admission has said why
        return cluster.shared(Lapses).has_run(victims[0].pod, parse_duration(stated), cluster.now)
    return True
