"""Keeping the queues' past use over a restart, in one annotation on the Queue `root`.

An annotation is kept under anybody's CRD, and one on `root` is out of the tenants' reach. The record says what each
queue holds as well as its average, so it stays true, and needs no write, for as long as that does not change.
"""

from __future__ import annotations

import math
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from pumice.api.effects import Create, Effect, Patch, RecordEvent
from pumice.api.errors import FieldError
from pumice.api.kinds import QUEUE
from pumice.api.queue import ROOT_QUEUE, builtin_queue
from pumice.api.store import Store
from pumice.api.times import format_time, parse_time
from pumice.plugins.short_waits.past_use import PastUse, QueueUse

PAST_USE = "scheduling.pumice/past-use"

_WRITES_PER_HALF_LIFE = 288  # one in five minutes, if it is a day
_RETRY_SECONDS = 30.0
_MOST_QUEUES = 2000  # an object's annotations must fit in 256 KiB
_Part = Annotated[float, Meta(ge=0, le=1e6)]


class _Record(msgspec.Struct):
    version: Literal[1]
    time: str
    queues: dict[str, tuple[_Part, _Part]]  # the average, and what it holds


class UsageCheckpoint:
    def __init__(self, store: Store, past: PastUse) -> None:
        self._store = store
        self._past = past
        self._text: str | None = None  # as it was last read
        self._complaint: list[Effect] = []
        self._has_written = False
        self._writing: Effect | None = None
        self._recorded: set[str] = set()
        self._version = past.version
        self._written_at = self._failed_at = -math.inf

    def read(self) -> None:
        """Until this engine has written the record, whoever did knows better."""
        root = None if self._has_written else self._store.get(QUEUE, ROOT_QUEUE)
        if root is None or (text := root.annotations.get(PAST_USE)) in (None, self._text):
            return
        self._text = text
        try:
            record = msgspec.json.decode(text or "", type=_Record)
            since = parse_time(record.time)
        except (msgspec.MsgspecError, FieldError) as error:
            message = f"metadata.annotations[{PAST_USE}] cannot be read, so past use starts from nothing: {error}"
            self._complaint = [RecordEvent(root, "InvalidPastUse", message, warning=True)]
            return
        self._past.restore({name: QueueUse(since, *parts) for name, parts in record.queues.items()})
        self._recorded = set(record.queues)

    def report(self, now: float, *, may_create: bool) -> list[Effect]:
        effects, self._complaint = self._complaint, []
        root = self._store.get(QUEUE, ROOT_QUEUE)
        if not self._is_due(now) or (root is None and not may_create):
            return effects
        metadata = {"annotations": {PAST_USE: self._record(now)}}
        if root is None:  # a queues.yaml needs no Queue objects
            self._writing = Create(QUEUE, builtin_queue(ROOT_QUEUE) | {"metadata": {"name": ROOT_QUEUE, **metadata}})
        else:
            self._writing = Patch(root, {"metadata": metadata})
        self._has_written, self._written_at, self._version = True, now, self._past.version
        return [*effects, self._writing]

    def is_writing(self, effect: Effect) -> bool:
        return effect is self._writing

    def write_failed(self, now: float) -> None:
        self._failed_at, self._written_at, self._version = now, -math.inf, -1

    def _is_due(self, now: float) -> bool:
        past = self._past
        if self._version == past.version or now < self._failed_at + _RETRY_SECONDS:
            return False
        return now >= self._written_at + past.half_life / _WRITES_PER_HALF_LIFE or not self._recorded.issuperset(
            past.uses
        )

    def _record(self, now: float) -> str:
        past = self._past
        past.forget_faded()
        self._recorded = set(past.uses)
        parts = {name: (use.at(now, past.half_life), use.held) for name, use in past.uses.items()}
        heaviest = sorted(parts, key=lambda name: -max(parts[name]))[:_MOST_QUEUES]
        queues = {name: (_rounded(parts[name][0]), _rounded(parts[name][1])) for name in sorted(heaviest)}
        return msgspec.json.encode(_Record(1, format_time(now), queues)).decode()


def _rounded(part: float) -> float:
    return float(f"{part:.5g}")
