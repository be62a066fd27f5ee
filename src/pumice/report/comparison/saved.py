"""A comparison as JSON and as CSV."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pumice.api.wire import Json
from pumice.report.comparison.figures import METRICS, Cause, Comparison, EvictionPair, Figures, Pair, Side
from pumice.report.comparison.thresholds import Verdict
from pumice.report.comparison.waits import NEVER
from pumice.report.spreadsheet import Cell, csv_document
from pumice.report.streaming import FORMAT_VERSION, json_document

_COLUMNS = ("by", "queue", "size", "job", "for_queue", "for_job", "metric", "baseline", "candidate", "change")


def comparison_json(comparison: Comparison, verdicts: Sequence[Verdict], skipped: Json) -> Iterator[bytes]:
    head = {
        "formatVersion": FORMAT_VERSION,
        "baseline": _side(comparison.baseline),
        "candidate": _side(comparison.candidate),
        "spanSeconds": comparison.span,
        "passed": not any(verdict.is_crossed for verdict in verdicts),
        **skipped,
    }
    evictions = (_parties(parties) | _both(pair) for parties, pair in comparison.eviction_pairs.items())
    interruptions = (
        _parties(cause) | {"reason": cause.reason} | _both(pair) for cause, pair in comparison.interruptions.items()
    )
    flavors = (
        {"flavor": name, "queue": queue or None, **_both(pair)} for (name, queue), pair in comparison.flavors.items()
    )
    lists = {
        "queues": ({"queue": name, **_both(pair)} for name, pair in comparison.queues.items()),
        "sizes": ({"size": name, **_both(pair)} for name, pair in comparison.sizes.items()),
        **({"flavors": flavors} if comparison.flavors else {}),
        "evictions": evictions,
        "interruptions": interruptions,
        "thresholds": map(_verdict, verdicts),
    }
    return json_document(head, lists)


def comparison_csv(comparison: Comparison) -> bytes:
    """A row for each figure, which is the form that pivot tables and data frames take."""
    subjects: list[tuple[dict[str, str], Pair]] = [
        ({"by": "total"}, comparison.total),
        *(({"by": "queue", "queue": name}, pair) for name, pair in comparison.queues.items()),
        *(({"by": "size", "size": name}, pair) for name, pair in comparison.sizes.items()),
        *(
            ({"by": "flavor", "flavor": name, "queue": queue}, pair)
            for (name, queue), pair in comparison.flavors.items()
        ),
        *(({"by": "eviction", **parties._asdict()}, pair) for parties, pair in comparison.eviction_pairs.items()),
        *(
            ({"by": f"interruption: {key.reason}", **key._asdict()}, pair)
            for key, pair in comparison.interruptions.items()
        ),
    ]
    rows = (subject | cells for subject, pair in subjects for cells in _figure_cells(pair))
    columns = (*_COLUMNS, "flavor") if comparison.flavors else _COLUMNS
    return csv_document(columns, ([row.get(column) for column in columns] for row in rows))


def _figure_cells(pair: Pair) -> Iterator[dict[str, Cell]]:
    for name in filter(pair.before.__contains__, METRICS):
        before, after = pair.before[name], pair.after[name]
        change = None if before is None or after is None or NEVER in (before, after) else round(after - before, 6)
        yield {"metric": name, "baseline": _plain(before), "candidate": _plain(after), "change": change}


def _parties(key: EvictionPair | Cause) -> Json:
    return {
        "job": key.job,
        "queue": key.queue,
        "for": {"job": key.for_job, "queue": key.for_queue} if key.for_job else None,
    }


def _side(side: Side) -> Json:
    return {"label": side.label, "cutShort": side.cut_short, **_fields(side.total)}


def _both(pair: Pair) -> Json:
    return {"baseline": _fields(pair.before), "candidate": _fields(pair.after)}


def _fields(figures: Figures) -> Json:
    return {metric.field: _plain(figures[name]) for name, metric in METRICS.items() if name in figures}


def _verdict(verdict: Verdict) -> Json:
    return {
        "failIf": verdict.threshold.text,
        "queue": verdict.queue or None,
        "passed": not verdict.is_crossed,
        "message": str(verdict),
    }


def _plain(value: float | None) -> float | str | None:
    """Not null for a wait without end: jq ranks null below every number, and a string above."""
    return "never" if value == NEVER else value
