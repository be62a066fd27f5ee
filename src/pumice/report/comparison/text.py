"""A comparison, for people."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from pumice.report.comparison.figures import METRICS, Comparison, EvictionPair, Pair
from pumice.report.comparison.thresholds import Verdict
from pumice.report.page import Page, Span
from pumice.report.words import counted, duration

_MOST_ROWS = 30
_STYLES = {1: "green", -1: "red", 0: ""}
_WAITS = ("jobs", "never-started", "median-wait", "p95-wait")
_LOSSES = ("evicted-pods", "lost-gpu-hours")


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
    total: list[list[Span]] = []
    for name, metric in METRICS.items():
        before, after = (side[name] for side in comparison.total)
        change = metric.say_change(before, after), _STYLES[metric.verdict(before, after)]
        total.append([metric.title, metric.say(before), metric.say(after), change])
    yield Section("Overall", ["", ">Baseline", ">Candidate", ">Change"], total)
    if queues := comparison.queues:
        yield _breakdown("By queue", "Queue", queues, (*_WAITS, "gpu-use"))
    if flavors := comparison.flavors:
        named = {f"{flavor}, {queue or 'all queues'}": pair for (flavor, queue), pair in flavors.items()}
        yield _breakdown("By flavor", "Flavor and queue", named, ("gpu-use", "gpu-hours"))
    if sizes := comparison.sizes:
        yield _breakdown("By job size", "Size", sizes, _WAITS)
    if eviction_pairs := comparison.eviction_pairs:
        rows = [
            [*_parties(parties), *(_cell(name, pair) for name in _LOSSES)] for parties, pair in eviction_pairs.items()
        ]
        yield Section("Evicted", ["Job", "Queue", "For", "Queue", *_headers(_LOSSES)], rows)


def caveats(comparison: Comparison) -> Iterator[str]:
    if any(side["never-started"] for side in comparison.total):
        yield "A job that never starts counts as the longest wait of all."
    if any(side["lost-gpu-hours"] for side in comparison.total):
        yield "GPU use includes the hours that were lost."
    for role, side in ("baseline", comparison.baseline), ("candidate", comparison.candidate):
        if gone := side.evicted_for_good:
            yield f"In the {role}, {counted(gone, 'evicted job')} never came back, which leaves it less work to do."
    last, shortest = comparison.baseline.last_arrival, min(side["run-length"] or 0 for side in comparison.total)
    if comparison.baseline.total["gpu-use"] and 0 < 2 * last < shortest:
        yield f"No job arrives after {duration(last)}, so GPU use is mostly that of a cluster that is emptying."
    if comparison.baseline.cut_short or comparison.candidate.cut_short:
        yield "The clock was stopped with more to come, so some of the jobs that wait might yet have started."


def _breakdown(title: str, noun: str, pairs: Mapping[str, Pair], names: Sequence[str]) -> Section:
    rows: list[list[Span]] = [[key, *(_cell(name, pair) for name in names)] for key, pair in pairs.items()]
    return Section(title, [noun, *_headers(names)], rows)


def _headers(names: Sequence[str]) -> list[str]:
    return [f">{METRICS[name].title}" for name in names]


def _parties(parties: EvictionPair) -> list[Span]:
    return [parties.job, parties.queue, parties.for_job or "-", parties.for_queue or "-"]


def _cell(name: str, pair: Pair) -> Span:
    metric, before, after = METRICS[name], pair.before[name], pair.after[name]
    first, second = metric.say(before), metric.say(after)
    verdict = 0 if metric.unit == "share" else metric.verdict(before, after)  # one queue's gain is another's loss
    return first if first == second else (f"{first} → {second}", _STYLES[verdict])
