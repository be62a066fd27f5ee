"""Kubernetes Events. One that repeats becomes a series, not a second object."""

from __future__ import annotations

import time
from collections import OrderedDict

from pumice.api.effects import RecordEvent
from pumice.api.privacy import as_seen_from
from pumice.api.times import micro_time
from pumice.live.kube.client import MERGE_PATCH, ApiError, Client, path_of
from pumice.live.permissions import EVENT

_LONGEST_NOTE_BYTES = 1024
_MOST_REMEMBERED = 4096
_ACTIONS = {"Scheduled": "Binding", "FailedScheduling": "Scheduling", "Preempted": "Preempting"}


class EventRecorder:
    """The writer of Events, which remembers recent ones in order to count repeats."""

    def __init__(self, client: Client, identity: str) -> None:
        self._client = client
        self._identity = identity
        self._recent: OrderedDict[tuple[str, str, str], tuple[str, int]] = OrderedDict()  # a name and a count

    async def record(self, event: RecordEvent) -> None:
        target, recent = event.target, self._recent
        key = target.uid, event.reason, event.message
        # The name is kept before the write, so that one whose answer is lost is not made again under another.
        name, count = recent.pop(key, (f"{target.name[:230].rstrip('.-')}.{time.time_ns():x}", 0))
        recent[key] = name, count
        if len(recent) > _MOST_REMEMBERED:
            recent.popitem(last=False)
        if not (count and await self._repeat(target.namespace or "default", name, count + 1)):
            count = 0
            await self._create(event, name)
        recent[key] = name, count + 1

    async def _repeat(self, namespace: str, name: str, count: int) -> bool:
        """Returns whether the Event is still there."""
        series = {"count": count, "lastObservedTime": micro_time(time.time())}
        try:
            await self._client.attempt("PATCH", path_of(EVENT, namespace, name), {"series": series}, MERGE_PATCH)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def _create(self, event: RecordEvent, name: str) -> None:
        target = event.target
        note = as_seen_from(target.namespace or "default", event.message)
        body = {
            "apiVersion": EVENT.api_version,
            "kind": EVENT.name,
            "metadata": {"name": name},
            "eventTime": micro_time(time.time()),
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "action": _ACTIONS.get(event.reason, event.reason),
            "note": note.encode()[:_LONGEST_NOTE_BYTES].decode(errors="ignore"),
            "reportingController": "pumice",
            "reportingInstance": self._identity[-128:],
            "regarding": {
                "apiVersion": self._client.served(target.kind).api_version,
                "kind": target.kind.name,
                "namespace": target.namespace,
                "name": target.name,
                "uid": target.uid,
            },
        }
        try:
            await self._client.attempt("POST", path_of(EVENT, target.namespace or "default"), body)
        except ApiError as error:
            is_too_late = error.status == 404 or (error.status == 403 and "being terminated" in str(error))
            if error.status != 409 and not is_too_late:  # its namespace is going, and would take it along
                raise
