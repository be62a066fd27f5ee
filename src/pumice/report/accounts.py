"""The output of `pumice usage`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pumice.accounts.figures import day_of
from pumice.api.times import format_time, parse_time
from pumice.api.usage_record import Capacity, Period, Use
from pumice.api.wire import Json
from pumice.report.page import Page
from pumice.report.spreadsheet import csv_document
from pumice.report.words import duration

_HOURS = {
    "useful": "useful",
    "lost": "lost",
    "startUp": "start-up",
    "allocated": "allocated",
    "entitled": "entitled",
    "borrowed": "borrowed",
}
_WAITS = ("meanWaitSeconds", "longestWaitSeconds")
_COLUMNS = ("used", "lost", "allocated", "entitled", "borrowed", "jobs", *_WAITS, "useful", "startUp")
_UNALLOCATED = {
    "down": "down",
    "reserved": "reserved",
    "idleWhileJobsWaited": "idle while jobs waited",
    "idle": "idle",
    "total": "total",
}


@dataclass(frozen=True)
class Statement:
    """The accounts of some whole days, or of as much of them as was recorded."""

    span: tuple[float, float] | None
    by: Sequence[str]
    rows: dict[tuple[str, ...], Use]
    total: Use
    capacity: Capacity | None  # None for one namespace's


def statement(
    periods: Sequence[Period], by: Sequence[str], since: float, before: float, namespace: str | None
) -> Statement:
    """`since` and `before` are the starts of days."""
    first, last = day_of(since), day_of(before)
    rows, total, capacity = dict[tuple[str, ...], Use](), Use("", ""), Capacity("")
    for period in periods:
        for row in period.use:
            if first <= row.day < last and namespace in (None, row.namespace):
                key = tuple(row.day[:7] if name == "month" else getattr(row, name) for name in by)
                rows.setdefault(key, Use("", "")).add(row)
                total.add(row)
        for each in period.capacity:
            if first <= each.day < last:
                capacity.add(each)
    start = max(since, min((parse_time(each.since) for each in periods), default=before))
    end = min(before, max((parse_time(each.until) for each in periods), default=since))
    span = (start, end) if start <= end else None
    return Statement(span, by, dict(sorted(rows.items())), total, None if namespace else capacity)


def statement_json(found: Statement) -> Json:
    since, until = map(format_time, found.span) if found.span else (None, None)
    return {
        "since": since,
        "until": until,
        "rows": [dict(zip(found.by, key, strict=True)) | _figures(row) for key, row in found.rows.items()],
        "total": _figures(found.total),
        "cluster": found.capacity and _division(found.capacity, found.total),
    }


def statement_csv(found: Statement) -> bytes:
    return csv_document([*found.by, *_COLUMNS], ([*key, *_figures(row).values()] for key, row in found.rows.items()))


def statement_text(page: Page, found: Statement) -> None:
    if found.span is None or not (found.rows or (found.capacity and found.capacity.total)):
        page.heading("No GPU time is on record for those days.")
        return
    page.heading("GPU-hours from {} to {}".format(*map(format_time, found.span)))
    rows = [[*(name or "-" for name in key), *_cells(row)] for key, row in found.rows.items()]
    rows += [["total", *[""] * (len(found.by) - 1), *_cells(found.total)]] if len(rows) > 1 else []
    headers = [*found.by, *(f">{name}" for name in (*_HOURS.values(), "jobs", "mean wait", "longest wait"))]
    page.table([name.upper() for name in headers], rows)
    if found.capacity and found.capacity.total:
        parts = _figures(found.total) | _division(found.capacity, found.total)
        titles = {"useful": "useful", "lost": "lost", "startUp": "start-up", **_UNALLOCATED}
        page.heading("The cluster's GPU-hours")
        shown = [
            [title, f"{parts[name]:,.1f}", f"{parts[name] / (parts['total'] or 1):.1%}"]
            for name, title in titles.items()
        ]
        page.table(["", ">HOURS", ">PART"], shown)


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 6)


def _figures(row: Use) -> Json:
    """A crash may have kept time out of the records that is later found to be lost."""
    lost = min(row.lost, row.allocated)
    hours = map(_hours, (row.allocated - lost, lost, row.allocated, row.entitled, row.borrowed))
    waits = (round(row.wait_seconds / row.jobs, 3), round(row.longest_wait_seconds, 3)) if row.jobs else (None, None)
    start_up = max(0.0, min(row.start_up, row.allocated - lost))
    parts_of_used = _hours(row.allocated - lost - start_up), _hours(start_up)
    return dict(zip(_COLUMNS, (*hours, row.jobs, *waits, *parts_of_used), strict=True))


def _cells(row: Use) -> list[str]:
    figures = _figures(row)
    waits = ("-" if figures[name] is None else duration(figures[name]) for name in _WAITS)
    return [*(f"{figures[name]:,.1f}" for name in _HOURS), f"{row.jobs:,}", *waits]


def _division(capacity: Capacity, total: Use) -> dict[str, float]:
    """The parts add up to the total. Pods may hold more than their nodes still offer, so that is at least theirs."""
    lost, whole = min(total.lost, total.allocated), max(capacity.total, total.allocated)
    parts, left = [total.allocated - lost, lost], whole - total.allocated
    for seconds in (capacity.down, capacity.reserved, capacity.idle_while_jobs_waited, left):
        parts.append(min(seconds, left))
        left -= parts[-1]
    return dict(zip(("used", "lost", *_UNALLOCATED), map(_hours, (*parts, whole)), strict=True))
