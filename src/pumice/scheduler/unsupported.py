"""On a cluster, telling of what pumice does not obey in Kueue's and KAI's objects."""

from __future__ import annotations

from typing import Any

from pumice.api import kai
from pumice.api.effects import RecordEvent
from pumice.api.kinds import RESOURCE_FLAVOR
from pumice.api.objects import Kind, Object
from pumice.api.unsupported import unsupported_fields
from pumice.framework.extension import Extension, Wait
from pumice.framework.policy import Policy
from pumice.framework.unit import PendingUnit
from pumice.scheduler.scheduler import Scheduler


class UnsupportedFields(Extension):
    """Records an Event for each such field, and holds back the fractions of a GPU that nothing could hand over."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return bool(policy.kinds)

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._holds_fractions = scheduler.is_live and scheduler.shares.name == "kai"
        self._unread: dict[str, Object] = {}  # by UID

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if new is None:
            self._unread.pop(old.uid, None)
        elif self._scheduler.is_live and (
            old is None or (kind in self._scheduler.policy.kinds and old.body != new.body)
        ):
            self._unread[new.uid] = new

    def before_attempt(self, unit: PendingUnit) -> Wait | None:
        for pod in unit.pods if self._holds_fractions else ():
            for key in filter(pod.annotations.__contains__, (kai.GPU_FRACTION, kai.GPU_MEMORY)):
                return Wait(
                    f"The annotation {key} is not supported on a cluster: only KAI's binder can share a GPU so."
                )
        return None

    def report(self, now: float) -> None:
        scheduler, unread, self._unread = self._scheduler, self._unread, {}
        flavors, settings = scheduler.cluster.store.of(RESOURCE_FLAVOR), scheduler.policy.shares.args
        for obj in unread.values():
            if faults := [f"{each.field} {each.message}." for each in unsupported_fields(obj, flavors, settings)]:
                scheduler.writes.send(RecordEvent(obj, "NotSupported", " ".join(faults), warning=True))
