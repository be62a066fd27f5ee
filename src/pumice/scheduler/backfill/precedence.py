"""Which of two units has the better right to room."""

from __future__ import annotations

from collections.abc import Mapping

from pumice.api.core import SYSTEM_CLASSES
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue
from pumice.framework.sharing import Shares
from pumice.framework.unit import PendingUnit, pod_demand
from pumice.plugins.short_waits.order import Sizes, first_to_start, size_class
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.backlog.updates import BacklogUpdates
from pumice.scheduler.order import Rank
from pumice.scheduler.placement.nodes import NodePicker

_SYSTEM_PRIORITY = min(each.value for each in SYSTEM_CLASSES.values())


class Precedence:
    """The rules for who may take a hold from its holder, or use its room regardless."""

    def __init__(self, picker: NodePicker, updates: BacklogUpdates, shares: Shares) -> None:
        self.is_before_any_attempt = False  # holds are only predicted, and those ahead of a holder would not meet them
        self._picker, self._cluster, self._updates, self._shares = picker, picker.cluster, updates, shares
        self._sizes = picker.cluster.shared(Sizes)

    def position(self, unit: QueuedUnit) -> Rank:
        """Its place in the order in which units are tried."""
        queue = unit.bucket.queue if unit.bucket else None
        is_contested = len(self._cluster.queues.by_name) > 2
        queues = tuple(map(self._shares.rank, queue.path[-2::-1])) if queue and is_contested else ()
        return queue is not None, queues, unit.rank

    def displaces(self, unit: QueuedUnit, holder: QueuedUnit) -> bool:
        if unit is holder or self._overrides(holder.job, _is_repair(holder), self._picker.sure_demand(holder), unit):
            return False
        if self._overrides(unit.job, _is_repair(unit), self._picker.sure_demand(unit), holder):
            return True
        return self._class_of(unit) > self._class_of(holder) and self.position(unit) < self.position(holder)

    def is_exempt(self, pod: Pod, holder: QueuedUnit, row: int | None = None) -> bool:
        cluster, gang = self._cluster, self._cluster.gang_of(pod)
        if holder.owner in (pod.uid, gang) or pod.is_daemon or self._has_reserved_room(pod, row):
            return True
        unit = (gang and self._updates.unit_of(gang)) or self._updates.unit_of(pod.uid)
        if self.is_before_any_attempt and unit and self.position(unit) < self.position(holder):
            return True
        return self._overrides(cluster.job_of(pod, gang), bool(unit and _is_repair(unit)), self._demand_of(pod), holder)

    def is_entitled(self, unit: QueuedUnit) -> bool:
        """Whether all of it is within what was set aside for its queue."""
        return _is_entitled(unit.job.queue, self._picker.sure_demand(unit))

    def may_be_entitled(self, unit: QueuedUnit) -> bool:
        """Whether any of its pods is within what was set aside for its queue."""
        one_of_each = {pod.spec.requests: pod for pod in unit.pods}.values()
        return any(_is_entitled(unit.job.queue, self._demand_of(pod)) for pod in one_of_each)

    def _has_reserved_room(self, pod: Pod, row: int | None) -> bool:
        """A nomination counts only on its own nodes. On others it would pass the holder, and have evicted in vain."""
        table = self._cluster.reservations
        if (own := table.by_uid.get(pod.uid)) is None or row is None or not own.is_nomination:
            return own is not None
        return any(each.owner == own.owner for each in table.on_node.get(self._cluster.nodes.names[row], {}).values())

    def _demand_of(self, pod: Pod) -> Amounts:
        if self._cluster.flavors.in_use:
            return self._picker.sure_demand(PendingUnit.of_pod(self._cluster, pod))
        return pod_demand(self._cluster, pod)

    def _overrides(self, job: Job, is_repair: bool, amounts: Amounts, holder: QueuedUnit) -> bool:
        """Whether a job goes before the holder, however long that has waited."""
        if is_repair or _is_repair(holder):
            return not _is_repair(holder)
        queue, other = job.queue, holder.job.queue
        if queue is other or not self._shares.orders_queues or job.priority >= _SYSTEM_PRIORITY:
            return job.priority > holder.job.priority
        if lead := _lead(queue, other):
            return lead > 0
        return _is_entitled(queue, amounts) and not self.is_entitled(holder)

    def _class_of(self, unit: QueuedUnit) -> int:
        pods = first_to_start(unit.owner, unit.pods, whole=True) if isinstance(unit.owner, Gang) else unit.pods[:1]
        return size_class(self._sizes.of(pods))


def entitlement(queue: Queue) -> Mapping[str, int]:
    return {**queue.spec.guarantee, **queue.spec.deserved} if queue.spec.guarantee else queue.spec.deserved


def _is_entitled(queue: Queue, amounts: Amounts) -> bool:
    """Whether so much more is within what was set aside for it."""
    own = entitlement(queue)
    named = [(name, amount) for name, amount in amounts if name in own]
    return bool(named) and all(queue.held(name) + amount <= own[name] for name, amount in named)


def _is_repair(unit: QueuedUnit) -> bool:
    """Whether its gang has lost a member."""
    return unit.bucket is not None and unit.bucket.queue is None


def _lead(queue: Queue, other: Queue) -> int:
    """By how much its priority is higher, where their paths from the root part."""
    pairs = zip(reversed(queue.path), reversed(other.path), strict=False)
    return next((own.spec.priority - theirs.spec.priority for own, theirs in pairs if own is not theirs), 0)
