"""Reasons for a report that may tell only some of those that wait."""

from __future__ import annotations

from pumice.scheduler.backlog.buckets import Bucket, QueuedUnit
from pumice.scheduler.explain.obstacles import queue_objection
from pumice.scheduler.explain.reasons import Reason, Reasons

_LIMITS, _NODES = Reason("queue", ""), Reason("nodes", "")


class LazyReasons(Reasons):
    """Sharing out a queue's headroom takes only the kind of each reason. Its words take trials, and can wait."""

    _kinds: dict[Bucket | None, Reason] | None = None  # while the headroom is shared out

    def _spend_headroom(self, units: list[QueuedUnit]) -> None:
        self._kinds = {}
        super()._spend_headroom(units)
        self._kinds = None

    def _shared(self, unit: QueuedUnit) -> Reason:
        if self._kinds is None:
            return super()._shared(unit)
        if (kind := self._kinds.get(unit.bucket)) is None:
            is_reserved = unit.pods[0].uid in self._scheduler.cluster.reservations.by_uid
            is_at_a_limit = not is_reserved and queue_objection(self._scheduler.picker, unit)
            kind = self._kinds[unit.bucket] = _LIMITS if is_at_a_limit else _NODES
        return kind
