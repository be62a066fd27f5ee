"""Keeping the accounts in the API server.

Each write adds one period to one ClusterUsageRecord and moves its `until`, on the condition that the record has not
changed. The record is that of the day on which the period begins. So of two processes that count from the same time,
only one can write, and nothing is counted twice. Whoever finds an `until` that is not its own starts from there.

A namespace's UsageRecords are copies, for users who may not read the whole cluster's.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import islice

import msgspec
from msgspec.structs import replace

from pumice.accounts.figures import DAY_SECONDS, Figures, bounded, day_of
from pumice.accounts.meter import Meter
from pumice.api.effects import Create, Delete, Failure, Patch
from pumice.api.errors import FieldError
from pumice.api.kinds import CLUSTER_USAGE_RECORD, NAMESPACE, USAGE_RECORD
from pumice.api.objects import Resource, object_key
from pumice.api.times import micro_time, parse_time
from pumice.api.usage_record import VERSION, ClusterUsageRecordBody, Period
from pumice.api.wire import Json, Wire, read
from pumice.framework.extension import Extension
from pumice.framework.writes import Write
from pumice.scheduler.scheduler import Scheduler

SAVE_SECONDS = 240.0  # which leaves a minute for retries, of the five that a crash may lose
KEPT_DAYS = 400

_MOST_OTHER_WRITES = 100  # of copies with each period, and as many deletions
_LASTING = (Failure.REFUSED, Failure.GONE)  # a right or the CRD is missing

Record = Resource[ClusterUsageRecordBody]


class _Rows(Wire, frozen=True):
    """A ClusterUsageRecord, with its rows."""

    spec: Period = Period()


class UsageRecords(Extension):
    """Runs a `Meter` from where the records end, and writes what it counts."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._store = scheduler, scheduler.cluster.store
        selector = sorted(scheduler.policy.node_selector)
        self._pool = sha256(repr(selector).encode()).hexdigest()[:8] if selector else ""
        self._meter: Meter | None = None
        self._saved: str | None = None  # where the records end, if there are any
        self._began = ""
        self._unsaved: Period | None = None  # taken from the meter, and written again and again until it shows
        self._due: float | None = 0  # None while a write is under way
        self._outdated: dict[tuple[str, str], None] = {}  # a namespace, and a record of which its copy is out of date

    def before_cycle(self, now: float) -> None:
        if self._meter is None:
            self._start(now)

    def report(self, now: float) -> None:
        if self._meter is None or self._due is None or now < self._due:
            return
        latest = self._series()[-1:]
        until = latest[0].body.spec.until if latest else None
        if self._unsaved is not None and until == self._unsaved.until:
            self._outdated |= {(row.namespace, latest[0].name): None for row in self._unsaved.use}
            self._saved, self._due, self._unsaved = until, parse_time(self._unsaved.until) + SAVE_SECONDS, None
            self._scheduler.timers.set(self, max(now, self._due))
            self._copy()
            self._delete_old(now)
        elif until != self._saved:
            self._start(now)
        elif self._unsaved is not None or now > parse_time(self._saved or self._began):
            period = self._unsaved or self._meter.take(now).as_period(self._saved or self._began, micro_time(now))
            if period.use or period.capacity:  # a cluster with no GPUs gets no records
                self._unsaved, self._due = period, None
                self._scheduler.writes.send(self._adding(period), self._write_ended, told_at_once=_LASTING)

    def _start(self, now: float) -> None:
        series, hooks = self._series(), self._scheduler.hooks
        self._saved, self._unsaved = series[-1].body.spec.until if series else None, None
        self._began = series[-1].body.spec.began if series else micro_time(now)
        if self._meter is not None:
            hooks.remove(self._meter)
        self._meter = Meter(self._scheduler, parse_time(self._saved or self._began), parse_time(self._began))
        hooks.add(self._meter)
        for record in series[-2:]:  # the last writer may not have got to them
            self._outdated |= {(row.namespace, record.name): None for row in _period_of(record).use}

    def _series(self) -> list[Record]:
        """This pool's records, the oldest first."""
        found = []
        for record in self._store.of(CLUSTER_USAGE_RECORD).values():
            with suppress(FieldError):
                if (spec := record.body.spec).pool == self._pool and parse_time(spec.began) <= parse_time(spec.until):
                    found.append(record)
        return sorted(found, key=lambda record: parse_time(record.body.spec.until))

    def _adding(self, period: Period) -> Create | Patch:
        name = "-".join(filter(None, (day_of(parse_time(period.since)), f"v{VERSION}", self._pool)))
        record = self._store.get(CLUSTER_USAGE_RECORD, name)
        periods = [period] if record is None else [_period_of(record), period]
        spec = _as_json(bounded(Figures(periods).as_period(periods[0].since or period.since, period.until)))
        spec |= {"version": VERSION, "pool": self._pool, "began": self._began}
        if record is not None:
            return Patch(record, {"spec": spec}, if_unchanged=True)
        header = {"apiVersion": CLUSTER_USAGE_RECORD.api_version, "kind": CLUSTER_USAGE_RECORD.name}
        return Create(CLUSTER_USAGE_RECORD, header | {"metadata": {"name": name}, "spec": spec})

    def _write_ended(self, write: Write) -> None:
        self._due = write.failed_at + SAVE_SECONDS if write.failure in _LASTING else self._scheduler.cluster.now
        self._scheduler.timers.set(self, self._due)

    def _copy(self) -> None:
        periods: dict[str, Period] = {}
        for namespace, name in list(islice(self._outdated, _MOST_OTHER_WRITES)):
            del self._outdated[namespace, name]
            home, record = self._store.get(NAMESPACE, namespace), self._store.get(CLUSTER_USAGE_RECORD, name)
            if home is None or home.deleted is not None or record is None:
                continue
            period = periods.get(name) or periods.setdefault(name, _period_of(record))
            own = replace(period, use=tuple(row for row in period.use if row.namespace == namespace), capacity=())
            month, spec = f"{name[:7]}-v{VERSION}", {"version": VERSION, "periods": {name: _as_json(own)}}
            header = {"apiVersion": USAGE_RECORD.api_version, "kind": USAGE_RECORD.name}
            copy = self._store.get(USAGE_RECORD, object_key(namespace, month))
            manifest = header | {"metadata": {"name": month, "namespace": namespace}, "spec": spec}
            effect = Create(USAGE_RECORD, manifest) if copy is None else Patch(copy, {"spec": spec})
            self._scheduler.writes.send(effect, partial(self._copy_ended, namespace, name), told_at_once=set(Failure))

    def _copy_ended(self, namespace: str, name: str, write: Write) -> None:
        if write.failure is not None:
            self._outdated[namespace, name] = None

    def _delete_old(self, now: float) -> None:
        """A name begins with the day or the month on which the record does. A day's may end much later."""
        oldest = day_of(now - KEPT_DAYS * DAY_SECONDS)
        records = self._store.of(CLUSTER_USAGE_RECORD).values()
        old = [each for each in records if "" < each.body.spec.until < oldest]
        first_month = min([oldest, *(each.name for each in records if each not in old)])[:7]
        copies = [each for each in self._store.of(USAGE_RECORD).values() if each.name[:7] < first_month]
        self._scheduler.writes.send_all([*map(Delete, old), *map(Delete, copies)][:_MOST_OTHER_WRITES])


def _period_of(record: Record) -> Period:
    """The CRD lets in no rows that cannot be read, but a record of a later version may have any."""
    with suppress(FieldError):
        if record.body.spec.version == VERSION:
            return read(record.raw, _Rows).spec
    return Period()


def _as_json(period: Period) -> Json:
    """To a thousandth of a second."""
    document: Json = msgspec.to_builtins(period)
    for row in (*document.get("use", ()), *document.get("capacity", ())):
        row |= {name: round(value, 3) for name, value in row.items() if isinstance(value, float)}
    return document
