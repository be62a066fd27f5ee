"""Columns whose values show that they are not what their titles suggest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from pumice.api.errors import FieldError
from pumice.traces.columns import SECONDS_IN, Column, words_of
from pumice.traces.values import LONGEST_VALUE, ValueFormat, date_order, epoch_seconds, is_nothing

_NUMBER_OR_DURATION = re.compile(r"-?[0-9][0-9.,:]*(?: ?(?:s|m|min|h))?")
_MOST_NUMBERED_QUEUES = 100
_NAME = re.compile(r"(?!gres|gpu[:=])[A-Za-z].*")
_TIMES = ("submit", "start", "end", "duration", "queue")
_SLACK_SECONDS = 1

_Values = Mapping[str, Sequence[str]]  # by field


def misnamed(columns: Mapping[str, Column], titles: Sequence[str], values: _Values) -> Iterator[tuple[str, str]]:
    """Each such field, with what its column holds instead. `values` are those of some of the rows."""
    given = {field: [each for each in texts if not is_nothing(each)] for field, texts in values.items()}
    times = _seconds(columns, values)

    def all_match(field: str, pattern: re.Pattern[str] | str) -> bool:
        return bool(given.get(field)) and all(re.fullmatch(pattern, each) for each in given[field])

    # An account or a project may well have a number for a name, but a `queue` of numbers is more often a wait.
    if all_match("queue", _NUMBER_OR_DURATION) and words_of(columns["queue"].title) == ["queue"]:
        has_rival = any(words_of(title) in (["vc"], ["account"], ["tenant"], ["team"], ["project"]) for title in titles)
        is_numbering = all_match("queue", r"[0-9]+(?:\.0+)?") and len(set(given["queue"])) <= _MOST_NUMBERED_QUEUES
        if has_rival or not is_numbering or _is_span(times, "queue", "submit", "start"):
            yield "queue", "waits"
    if "duration" in columns and not _is_span(times, "duration", "start", "end"):
        if _is_span(times, "duration", "submit", "end"):
            yield "duration", "the wait and the run time together"
        elif any(_is_span(times, "duration", "start", "end", SECONDS_IN[unit]) for unit in ("ms", "min", "h")):
            yield "duration", "another unit than seconds"
    if "submit" in columns and _is_elapsed(times, columns["submit"]):
        yield "submit", "waits or run times"
    for field in ("gpus", "cpus", "nodes"):
        if all_match(field, _NAME):
            yield field, "names"
    if all_match("model", r"[0-9]{1,3}(?:[.,][0-9]+)?%?") and words_of(columns["model"].title) == ["gpu"]:
        yield "model", "numbers"


def _is_elapsed(times: Mapping[str, Sequence[float | None]], submit: Column) -> bool:
    """As `queued` may be, and `time` is in the output of squeue. A submission is on the same clock as a start."""
    if words_of(submit.title)[0] not in ("queued", "time"):
        return False
    pairs = [(a, b) for a, b in zip(times["submit"], times.get("start", ()), strict=False) if a is not None and b]
    return bool(pairs) and all(submitted < 10**8 < started for submitted, started in pairs)


def _is_span(times: Mapping[str, Sequence[float | None]], field: str, since: str, until: str, unit: float = 1) -> bool:
    """Whether a field is the time between two others, in nine rows of ten."""
    if not {field, since, until} <= times.keys():
        return False
    matches = [
        abs(span * unit - (end - start)) <= max(_SLACK_SECONDS, min(unit, (end - start) / 10))
        for span, start, end in zip(times[field], times[since], times[until], strict=True)
        if span is not None and start is not None and end is not None
    ]
    return bool(matches) and sum(matches) >= 0.9 * len(matches)


def _seconds(columns: Mapping[str, Column], values: _Values) -> dict[str, list[float | None]]:
    """None for a value that cannot be read. Its error comes when the jobs are."""
    fields = [field for field in _TIMES if field in columns]
    formats = ValueFormat("", date_order(each for field in fields for each in values[field]), is_slurm=False)

    def read(text: str, unit: str) -> float | None:
        try:
            moment = formats.moment(text[:LONGEST_VALUE])
            return epoch_seconds(moment) if moment else formats.duration(text[:LONGEST_VALUE], unit or "s")
        except FieldError:
            return None

    return {field: [read(each, columns[field].unit) for each in values[field]] for field in fields}
