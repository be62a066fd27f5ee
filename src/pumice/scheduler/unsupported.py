"""On a cluster, telling of what pumice does not obey in Kueue's and KAI's objects."""

from __future__ import annotations

from typing import Any

from pumice.api import kai
from pumice.api.effects import RecordEvent
from pumice.api.objects import Kind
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
        self._events: dict[str, RecordEvent] = {}  # by the object's UID

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if new is None:
            self._events.pop(old.uid, None)
        elif self._scheduler.is_live and (message := _message(new)) and not (old and message == _message(old)):
            self._events[new.uid] = RecordEvent(new, "NotSupported", message, warning=True)

    def before_attempt(self, unit: PendingUnit) -> Wait | None:
        for pod in unit.pods if self._holds_fractions else ():
            for key in filter(pod.annotations.__contains__, (kai.GPU_FRACTION, kai.GPU_MEMORY)):
                return Wait(
                    f"The annotation {key} is not supported on a cluster: only KAI's binder can share a GPU so."
                )
        return None

    def report(self, now: float) -> None:
        events, self._events = self._events, {}
        self._scheduler.writes.send_all(events.values())


def _message(obj: Any) -> str:
    return " ".join(f"{each.field} {each.message}." for each in unsupported_fields(obj))
