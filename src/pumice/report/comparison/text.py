"""A comparison, for people."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from pumice.report.comparison.figures import METRICS, Comparison, Figures, Pair
from pumice.report.comparison.thresholds import Verdict
from pumice.report.comparison.waits import NEVER, is_lower_bound
from pumice.report.page import Page, Span
from pumice.report.words import counted, duration

_MOST_ROWS = 30
_STYLES = {1: "green", -1: "red", 0: ""}
_WORK = ("useful-gpu-hours", "lost-work")
_WAITS = ("jobs", "left-out", "still-waiting", "median-waited", "p95-waited")
_LOSSES = ("evicted-pods", "lost-work")
_OVERALL = (
    *(
        *_WORK,
        "start-up",
        "goodput",
        "median-waited",
        "p95-waited",
        "jobs",
        "left-out",
        "still-waiting",
        "evicted-pods",
    ),
    *("nodes", "node-hours", "gpus", "offered-gpu-hours", "run-length"),
)
_ONLY_IF_ANY = ("start-up", "still-waiting")
_SHORT_TITLES = {"useful-gpu-hours": "Useful", "lost-work": "Lost work", "offered-gpu-hours": "Offered"}


class Section(NamedTuple):
    """A table that both the terminal and the page show."""

    title: str
    headers: list[str]  # as `Page.table` takes them
    rows: list[list[Span]]


def describe_comparison(page: Page, comparison: Comparison, verdicts: Sequence[Verdict]) -> None:
    page.line(("Baseline:  ", "bold"), comparison.baseline.label, indent=0)
    page.line(("Candidate: ", "bold"), comparison.candidate.label, indent=0)
    for title, headers, rows in sections(comparison):
        page.heading(title)
        page.table(headers, islice(rows, _MOST_ROWS))
        if len(rows) > _MOST_ROWS:
            page.line((f"and {counted(len(rows) - _MOST_ROWS, 'more row')}: -o json and -o csv have them all", "dim"))
    if notes := list(caveats(comparison)):
        page.gap()
        for note in notes:
            page.line((note, "dim"), indent=0)
    if verdicts:
        page.heading("Thresholds")
        for verdict in verdicts:
            page.line(("FAILED ", "bold red") if verdict.is_crossed else ("passed ", "green"), str(verdict))


def sections(comparison: Comparison) -> Iterator[Section]:
    unused = [name for name in _ONLY_IF_ANY if not any(side[name] for side in comparison.total)]
    waits = [name for name in _WAITS if name not in unused]
    total: list[list[Span]] = []
    for metric in (METRICS[name] for name in _OVERALL if name not in unused):
        before, after = (side[metric.name] for side in comparison.total)
        change = metric.say_change(before, after), _STYLES[metric.verdict(before, after)]
        total.append([metric.title, *(_say(metric.name, side) for side in comparison.total), change])
    yield Section("Overall", ["", ">Baseline", ">Candidate", ">Change"], total)
    if queues := comparison.queues:
        yield _breakdown("By queue", "Queue", queues, (*_WORK, *waits))
    if flavors := comparison.flavors:
        named = {f"{flavor}, {queue or 'all queues'}": pair for (flavor, queue), pair in flavors.items()}
        yield _breakdown("By flavor", "Flavor and queue", named, (*_WORK, "offered-gpu-hours"))
    if sizes := comparison.sizes:
        yield _breakdown("By job size", "Size", sizes, waits)
    if interruptions := comparison.interruptions:
        rows: list[list[Span]] = [
            [job, queue, reason, for_job or "-", for_queue or "-", *(_cell(name, pair) for name in _LOSSES)]
            for (job, queue, for_job, for_queue, reason), pair in interruptions.items()
        ]
        yield Section("Interrupted", ["Job", "Queue", "Why", "For", "Queue", *_headers(_LOSSES)], rows)


def caveats(comparison: Comparison) -> Iterator[str]:
    if any(side["gpu-hours"] for side in comparison.total):
        yield f"GPU-hours and node-hours are of the same {duration(comparison.span)} on both sides."
    if any(
        side["p95-waited"] == NEVER
        for pair in (*comparison.queues.values(), *comparison.sizes.values())
        for side in pair
    ):
        yield "A job that cannot start counts as the longest wait of all."
    for role, side in ("baseline", comparison.baseline), ("candidate", comparison.candidate):
        if gone := side.gone_for_good:
            yield f"In the {role}, {counted(gone, 'interrupted job')} never came back, which leaves it less work to do."
    if comparison.baseline.cut_short or comparison.candidate.cut_short:
        yield "The clock was stopped with more to come, so a job that still waits counts with its wait so far."


def _breakdown(title: str, noun: str, pairs: Mapping[str, Pair], names: Sequence[str]) -> Section:
    rows: list[list[Span]] = [[key, *(_cell(name, pair) for name in names)] for key, pair in pairs.items()]
    return Section(title, [noun, *_headers(names)], rows)


def _headers(names: Sequence[str]) -> list[str]:
    return [f">{_SHORT_TITLES.get(name, METRICS[name].title)}" for name in names]


def _say(name: str, figures: Figures) -> str:
    return "≥ " * is_lower_bound(name, figures) + METRICS[name].say(figures[name])


def _cell(name: str, pair: Pair) -> Span:
    first, second = (_say(name, side) for side in pair)
    verdict = METRICS[name].verdict(pair.before[name], pair.after[name])
    return first if first == second else (f"{first} → {second}", _STYLES[verdict])
