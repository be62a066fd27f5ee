"""Which waiting jobs could not start even if nothing else ran. They take no room, so they are ahead of nobody."""

from __future__ import annotations

from pumice.api.quantity import Amounts
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue
from pumice.framework.runtime import PodClass
from pumice.scheduler.backfill.room_over_time import RoomOverTime
from pumice.scheduler.backlog.buckets import Bucket, QueuedUnit
from pumice.scheduler.placement.capacity import copies_if_empty
from pumice.scheduler.scheduler import Scheduler


class OutOfReach:
    """It counts and makes no trial, so it may miss such a job, but never names one that could start.

    It keeps its answers, which hold until a node or a limit changes.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._of_bucket: dict[Bucket, bool] = {}
        self._slots: dict[PodClass, float] = {}  # how many such pods the empty nodes would hold

    def has_unit(self, unit: QueuedUnit) -> bool:
        if unit.bucket is None:
            return self._judge(unit)
        if (known := self._of_bucket.get(unit.bucket)) is None:
            known = self._of_bucket[unit.bucket] = self._judge(unit)
        return known

    def has_group(self, gang: Gang) -> bool:
        """For one that is not admitted. It may have no pods yet, so only its `minResources` count."""
        assert gang.job is not None
        nodes, minimum = self._scheduler.cluster.nodes, gang.minimum.resources
        return (
            _is_above_a_limit(gang.job, minimum)
            or any(nodes.provides(name) and size > nodes.resource(name).allocatable.sum() for name, size in minimum)
            or self._scheduler.admission.is_ruled_out(gang)
        )

    def _judge(self, unit: QueuedUnit) -> bool:
        if self._is_strict(unit.job.queue):  # there the first job keeps the rest waiting, whether or not it fits
            return False
        return _is_above_a_limit(unit.job, self._scheduler.picker.sure_demand(unit)) or self._is_too_large(unit)

    def _is_too_large(self, unit: QueuedUnit) -> bool:
        if any(each.refusal for each in unit.pod_classes):  # such as for a claim that is yet to be made
            return False
        if len(unit.pod_classes) != 1 or (unit.gang and unit.gang.layout):
            return not RoomOverTime(self._scheduler.picker, unit, heeds_holds=False).could_ever_fit()
        [pod_class] = unit.pod_classes
        if pod_class not in self._slots:
            slots = copies_if_empty(dict(pod_class.amounts), self._scheduler.cluster.nodes)
            self._slots[pod_class] = float(slots[pod_class.framework.static_fit(pod_class)].sum(dtype=float))
        return self._slots[pod_class] < unit.size

    def _is_strict(self, queue: Queue) -> bool:
        if self._scheduler.cluster.jobs.rules is None:
            return False
        from pumice.scheduler.kueue import StrictOrder  # late, as few configurations have a use for it

        order = self._scheduler.hooks.find(StrictOrder)
        return order is not None and order.applies_to(queue)


def _is_above_a_limit(job: Job, amounts: Amounts) -> bool:
    return any(size > account.limit.get(name, size) for account in job.all_accounts() for name, size in amounts)
