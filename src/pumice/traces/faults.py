"""From a log of node faults to the outages of a trace's nodes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.wire import printable, read, show
from pumice.traces.columns import SECONDS_IN, Column, words_of
from pumice.traces.table import find_layout, is_no_row
from pumice.traces.values import EPOCH_FROM, LONGEST_SECONDS, LONGEST_VALUE, ValueFormat, doubt_about_days, is_nothing

_TITLES = {
    name: field
    for field, names in (
        ("node", "node nodeid nodename host hostname"),
        ("start", "start starttime timestart from down"),
        ("end", "end endtime timeend until to up"),
    )
    for name in names.split()
}
_FIELDS = ("node", "start", "end")

Span = tuple[float, float]


class Fault(NamedTuple):
    """One fault of one node. Its times are seconds, since 1970 or from the start of the log."""

    node: str
    start: float
    end: float | None  # None if it outlasts the log


class _Event(Struct, frozen=True):
    """An item of the JSON form, which is InfiniteHBD's."""

    node_id: str | int
    event_time: float  # in days
    event_type: Literal["fault_start", "fault_end"]


class _Events(Struct, frozen=True):
    """The list under a name, so that an error says which of its items is wrong."""

    events: tuple[_Event, ...]


def read_faults(text: str, file: str, decimal: str, date_order: str) -> list[Fault]:
    is_json = re.match(r"\s*\[", text)
    if not (faults := list(_from_events(text, file) if is_json else _from_table(text, file, decimal, date_order))):
        raise InputError([Problem("holds no fault", file)])
    return faults


def outages(faults: Sequence[Fault], zero: float, last_job_end: float) -> dict[str, list[Span]]:
    """For each node of the log, when it is down in the trace. `zero` is the trace's start, on the job log's clock.

    Two logs with dates share the calendar. Otherwise each counts from its own start.
    """
    first = min(fault.start for fault in faults)
    origin = 0 if first < EPOCH_FROM else zero or first
    horizon = max(last_job_end, *((fault.end or fault.start) - origin for fault in faults))
    spans: dict[str, list[Span]] = {node: [] for node in sorted({fault.node for fault in faults})}
    for node, began, ended in sorted(faults, key=lambda fault: fault.start):
        start, own = max(0, round(began - origin)), spans[node]
        if ended is not None and ended < origin:
            continue
        end = max(start + 1, round(horizon if ended is None else ended - origin))
        if own and start <= own[-1][1]:
            own[-1] = own[-1][0], max(own[-1][1], end)
        else:
            own.append((start, end))
    return spans


def on_nodes(spans: dict[str, list[Span]], names: Sequence[str]) -> dict[str, list[Span]]:
    """A node of the log is the trace's of that name, or else one of the rest, evenly spaced. Some may be left over."""
    placed = {name: spans[name] for name in names if name in spans}
    free = [name for name in names if name not in spans]
    others = [own for name, own in spans.items() if name not in placed][: len(free)]
    return placed | {free[index * len(free) // len(others)]: own for index, own in enumerate(others)}


def _from_events(text: str, file: str) -> Iterator[Fault]:
    try:
        events = read(b'{"events":%s}' % text.encode(), _Events).events
    except (FieldError, ValueError, RecursionError) as error:
        message = f"expected a list of events with node_id, event_time and event_type: {error}"
        raise InputError([Problem(message, file)]) from None
    starts: defaultdict[str, list[float]] = defaultdict(list)
    for index, event in sorted(enumerate(events), key=lambda each: each[1].event_time):
        node, time = str(event.node_id), event.event_time * SECONDS_IN["day"]
        if not 0 <= time <= LONGEST_SECONDS:
            message = f"expected days from the start of the log, under 100 years, got {event.event_time:g}"
            raise InputError([Problem(message, file, field=f"events[{index}].event_time")])
        if event.event_type == "fault_start":
            starts[node].append(time)
        else:  # one with no start began before the log
            yield Fault(node, starts[node].pop() if starts[node] else 0, time)
    yield from (Fault(node, start, None) for node, own in starts.items() for start in own)


def _from_table(text: str, file: str, decimal: str, date_order: str) -> Iterator[Fault]:
    lines = text.split("\n")
    layout = find_layout(lines, lambda titles: len(_columns(titles)))
    if layout is None or len(columns := _columns(layout.titles)) < len(_FIELDS):
        raise InputError([Problem("has no header that names its columns: expected the line node,start,end", file)])
    rows = []
    for number, cells in layout.rows(lines):
        if not is_no_row(cells, layout.titles, columns["start"].position):
            layout.check(cells, columns, Problem(lines[number - 1], file, number))
            rows.append((number, [cells[columns[field].position][:LONGEST_VALUE] for field in _FIELDS]))
    times = [each for _, cells in rows for each in cells[1:]]
    formats = ValueFormat.of(times, times, decimal, date_order, has_decimal_points=layout.separator == ",")
    first_clock, starts = "", []
    for number, (node, *texts) in rows:
        span: list[float] = []
        for field, each in zip(_FIELDS[1:], texts, strict=True):
            try:
                if field == "end" and is_nothing(each):
                    break
                first_clock, seconds = formats.time(each, columns[field].unit, first_clock)
                if span and seconds < span[0]:
                    raise FieldError("", f"expected a time after the start, {texts[0]}, got {show(each)}")
                if seconds > 2 * LONGEST_SECONDS:
                    raise FieldError("", f"expected an earlier time, got {show(each)}")
            except FieldError as error:
                raise InputError(
                    [Problem(error.message, file, number, field=printable(columns[field].title))]
                ) from None
            span.append(seconds)
        if not node:
            raise InputError([Problem("expected a node's name", file, number, field=printable(columns["node"].title))])
        starts.append(span[0])
        yield Fault(node, span[0], span[1] if span[1:] else None)
    _, title, unit = columns["start"]
    if any(each % 1 for each in starts) and (
        doubt := doubt_about_days(first_clock, unit, title, min(starts), max(starts))
    ):
        raise InputError([Problem(doubt, file, rows[0][0], field=printable(title))])


def _columns(titles: Sequence[str]) -> dict[str, Column]:
    found: dict[str, Column] = {}
    for position, title in enumerate(titles):
        words = words_of(title)
        unit = words.pop() if words[1:] and words[-1] in SECONDS_IN else ""
        if field := _TITLES.get("".join(words)):
            found.setdefault(field, Column(position, title, unit))
    return found
