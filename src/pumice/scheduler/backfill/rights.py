"""Which of two turns has the better right to room."""

from __future__ import annotations

from collections.abc import Mapping

from pumice.api.core import SYSTEM_CLASSES
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Queue
from pumice.framework.sharing import Shares
from pumice.plugins.waits.order import Sizes, first_to_start, size_class
from pumice.scheduler.assembly import charge_of, least_needed
from pumice.scheduler.backlog import Turn
from pumice.scheduler.filing import Filing
from pumice.scheduler.order import Rank

_SYSTEM_PRIORITY = min(each.value for each in SYSTEM_CLASSES.values())


class Rights:
    def __init__(self, cluster: Cluster, filing: Filing, shares: Shares) -> None:
        self.is_before_any_turn = False  # holds are only foreseen, so whoever is ahead of a holder would never meet it
        self._cluster, self._filing, self._shares = cluster, filing, shares
        self._sizes = cluster.shared(Sizes)

    def standing(self, turn: Turn) -> Rank:
        """Its place in the order in which turns are taken."""
        lane = turn.line.lane if turn.line else None
        is_contested = len(self._cluster.queues.by_name) > 2
        queues = tuple(map(self._shares.rank, lane.path[-2::-1])) if lane and is_contested else ()
        return lane is not None, queues, turn.rank

    def displaces(self, turn: Turn, holder: Turn) -> bool:
        if turn is holder or self._overrides(holder.job, _mends(holder), self.amounts(holder), turn):
            return False
        if self._overrides(turn.job, _mends(turn), self.amounts(turn), holder):
            return True
        return self._class_of(turn) > self._class_of(holder) and self.standing(turn) < self.standing(holder)

    def is_exempt(self, pod: Pod, holder: Turn) -> bool:
        cluster, gang = self._cluster, self._cluster.gang_of(pod)
        if holder.owner in (pod.uid, gang) or pod.is_daemon or pod.uid in cluster.promises.by_uid:
            return True
        turn = (gang and self._filing.turn_of(gang)) or self._filing.turn_of(pod.uid)
        if self.is_before_any_turn and turn and self.standing(turn) < self.standing(holder):
            return True
        return self._overrides(cluster.job_of(pod, gang), bool(turn and _mends(turn)), charge_of(cluster, pod), holder)

    def amounts(self, turn: Turn) -> Amounts:
        if isinstance(turn.owner, Gang):
            return least_needed(self._cluster, turn.owner, turn.pods)
        return charge_of(self._cluster, turn.pods[0])

    def _overrides(self, job: Job, mends: bool, amounts: Amounts, holder: Turn) -> bool:
        """Whether a job goes before the holder, however long that has waited."""
        if mends or _mends(holder):
            return not _mends(holder)
        queue, other = job.queue, holder.job.queue
        if queue is other or not self._shares.orders_queues or job.priority >= _SYSTEM_PRIORITY:
            return job.priority > holder.job.priority
        if lead := _lead(queue, other):
            return lead > 0
        return _is_entitled(queue, amounts) and not _is_entitled(other, self.amounts(holder))

    def _class_of(self, turn: Turn) -> int:
        pods = first_to_start(turn.owner, turn.pods, whole=True) if isinstance(turn.owner, Gang) else turn.pods[:1]
        return size_class(self._sizes.of(pods))


def entitlement(queue: Queue) -> Mapping[str, int]:
    return queue.spec.deserved or queue.spec.guarantee


def _is_entitled(queue: Queue, amounts: Amounts) -> bool:
    """Whether so much more is within what was set aside for it."""
    own = entitlement(queue)
    named = [(name, amount) for name, amount in amounts if name in own]
    return bool(named) and all(queue.held(name) + amount <= own[name] for name, amount in named)


def _mends(turn: Turn) -> bool:
    """Whether it is a gang's that has lost a member."""
    return turn.line is not None and turn.line.lane is None


def _lead(queue: Queue, other: Queue) -> int:
    """By how much its priority is higher, where their paths from the root part."""
    pairs = zip(reversed(queue.path), reversed(other.path), strict=False)
    return next((own.spec.priority - rival.spec.priority for own, rival in pairs if own is not rival), 0)
