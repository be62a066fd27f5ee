"""Fair share over time: a queue's past use counts against it, and is kept over a restart on the Queue `root`.

An annotation is kept under anybody's CRD, and one on `root` is out of the tenants' reach. The record says what each
queue holds as well as its average, so it stays true, and needs no write, for as long as that does not change.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from pumice.api.effects import Create, Effect, Patch, RecordEvent
from pumice.api.errors import FieldError
from pumice.api.kinds import QUEUE
from pumice.api.queue import ROOT_QUEUE, builtin_queue
from pumice.api.times import format_time, parse_time
from pumice.framework.extension import Extension
from pumice.framework.policy import Policy
from pumice.framework.writes import Write
from pumice.plugins.short_waits.past_use import PastUse, QueueUse
from pumice.scheduler.scheduler import Scheduler

PAST_USE = "scheduling.pumice/past-use"

_WRITES_PER_HALF_LIFE = 288  # one in five minutes, if it is a day
_MOST_QUEUES = 2000  # an object's annotations must fit in 256 KiB
_Part = Annotated[float, Meta(ge=0, le=1e6)]


def _key_for(policy: Policy) -> str:
    """Each node pool's process has a record of its own. Until it has written one, it reads the plain one."""
    digest = hashlib.sha256(msgspec.json.encode(sorted(policy.node_selector))).hexdigest()
    return f"{PAST_USE}-{digest[:8]}" if policy.node_selector else PAST_USE


class _Record(msgspec.Struct):
    """The stored checkpoint of the queues' past use."""

    version: Literal[1]
    time: str
    queues: dict[str, tuple[_Part, _Part]]  # the average, and what it holds


class FairShare(Extension):
    """Follows what each queue has held, and writes a checkpoint of that now and then."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return bool(policy.half_life)

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._store = scheduler, scheduler.cluster.store
        self._past = PastUse(scheduler.cluster, scheduler.policy.half_life or 0)
        self._key = _key_for(scheduler.policy)
        self._text: str | None = None  # as it was last read
        self._complaints: list[Effect] = []
        self._has_written = self._is_writing = False
        self._recorded: set[str] = set()
        self._version = self._past.version
        self._written_at = -math.inf
        scheduler.shares.count_past_use(self._past.share)

    def before_cycle(self, now: float) -> None:
        self._read()
        self._past.advance(now)
        self._scheduler.backlog.queue_order.expire()

    def after_cycle(self, now: float) -> None:
        self._past.advance(now)

    @contextmanager
    def looking_ahead(self) -> Iterator[PastUse]:
        """Within the block queues are ranked by a copy of their past use, which the caller may advance."""
        future, shares = self._past.fork(), self._scheduler.shares
        shares.count_past_use(future.share)
        try:
            yield future
        finally:
            shares.count_past_use(self._past.share)

    def report(self, now: float) -> None:
        self._scheduler.writes.send_all(self._complaints)
        self._complaints = []
        root = self._store.get(QUEUE, ROOT_QUEUE)
        if not self._must_write(now) or (root is None and not self._scheduler.is_live):
            return
        metadata = {"annotations": {self._key: self._record(now)}}
        if root is None:  # a queues.yaml needs no Queue objects
            effect: Effect = Create(QUEUE, builtin_queue(ROOT_QUEUE) | {"metadata": {"name": ROOT_QUEUE, **metadata}})
        else:
            effect = Patch(root, {"metadata": metadata})
        self._scheduler.writes.send(effect, self._write_ended)
        self._has_written = self._is_writing = True
        self._written_at, self._version = now, self._past.version

    def _read(self) -> None:
        """Until this engine has written the record, whoever did knows better."""
        root = None if self._has_written else self._store.get(QUEUE, ROOT_QUEUE)
        if root is None or (text := root.annotations.get(self._key, root.annotations.get(PAST_USE))) in (
            None,
            self._text,
        ):
            return
        self._text = text
        try:
            record = msgspec.json.decode(text or "", type=_Record)
            since = parse_time(record.time)
        except (msgspec.MsgspecError, FieldError) as error:
            message = f"metadata.annotations[{self._key}] cannot be read, so past use starts from nothing: {error}"
            self._complaints = [RecordEvent(root, "InvalidPastUse", message, warning=True)]
            return
        self._past.restore({name: QueueUse(since, *parts) for name, parts in record.queues.items()})
        self._recorded = set(record.queues)

    def _write_ended(self, write: Write) -> None:
        self._is_writing = False
        if write.failure is not None:
            self._written_at, self._version = -math.inf, -1

    def _must_write(self, now: float) -> bool:
        past = self._past
        if self._version == past.version or self._is_writing:
            return False
        has_new_queues = not self._recorded.issuperset(past.uses)
        return has_new_queues or now >= self._written_at + past.half_life / _WRITES_PER_HALF_LIFE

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
