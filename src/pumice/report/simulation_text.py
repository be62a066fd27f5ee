"""A run, for people: what ran, what waits and why, how full the cluster was, and how long pods waited."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pumice.api.kinds import JOB, NODE, POD
from pumice.api.pod import Pod
from pumice.report.page import Page, Span
from pumice.report.usage import usage
from pumice.report.words import amount, counted, duration, some_of
from pumice.report.workloads import by_workload, requests_of, resource_order
from pumice.sim.inquiry import is_pending
from pumice.sim.journal import BOUND, DELETED, EVICTED, FAILED, REFUSED, SUCCEEDED, Event
from pumice.sim.simulation import Outcome

_MOST_ROWS = 20
_MOST_REASONS = 8
_BAR_WIDTH = 20
_ENDINGS = (SUCCEEDED, FAILED, EVICTED, DELETED)


def describe_run(page: Page, outcome: Outcome, skipped: Mapping[str, int], *, summary_only: bool) -> None:
    bindings = [event for event in outcome.journal if event.type == BOUND]
    waiting = [pod for pod in outcome.store.of(POD).values() if is_pending(pod)]
    _headline(page, outcome, len(bindings), len(waiting), skipped)
    if not summary_only:
        _ran(page, outcome, bindings)
        _waiting(page, outcome, waiting)
        _refused(page, outcome)
    _use(page, outcome)
    _waits(page, [_wait(event, outcome) for event in bindings])


def _headline(page: Page, outcome: Outcome, started: int, waiting: int, skipped: Mapping[str, int]) -> None:
    page.heading(
        f"{duration(outcome.end - outcome.start)} simulated on {counted(len(outcome.store.of(NODE)), 'node')}: ",
        (f"{counted(started, 'pod')} started", "green" if started else ""),
        ", ",
        (f"{waiting:,} still waiting", "yellow") if waiting else "none waiting",
        ".",
    )
    if outcome.cut_short and not outcome.endless:
        page.line(("Stopped by --until, with more to come.", "dim"))
    if skipped:
        kinds = [f"{count:,} {kind}" for kind, count in sorted(skipped.items())]
        page.line((f"Skipped, as scheduling does not read them: {some_of(kinds, 6)}.", "dim"))


def _wait(binding: Event, outcome: Outcome) -> float:
    return binding.time - max(binding.subject.created, outcome.start)


def _ran(page: Page, outcome: Outcome, bindings: Sequence[Event]) -> None:
    if not bindings:
        return
    bound = {event.subject.uid: event for event in bindings}
    endings: dict[str, str] = {}
    for event in outcome.journal:
        if event.type in _ENDINGS:
            endings.setdefault(event.subject.uid, event.type.lower())
    pods = [event.subject for event in bindings if isinstance(event.subject, Pod)]
    title, groups = "Workload", by_workload(pods)
    if len(groups) > _MOST_ROWS:
        title, groups = "Namespace", _largest_first(_by_namespace(pods))

    def row(name: str, members: list[Pod]) -> list[Span]:
        fates = Counter(endings.get(pod.uid, "running") for pod in members)
        nodes = sorted({pod.node_name for pod in members})
        return [
            name,
            duration(bound[members[0].uid].time - outcome.start),
            duration(max(_wait(bound[pod.uid], outcome) for pod in members)),
            (", ".join(f"{count:,} {fate}" for fate, count in fates.most_common()), "red" if fates["failed"] else ""),
            ", ".join(nodes) if len(nodes) <= 4 else counted(len(nodes), "node"),
        ]

    page.heading("Ran")
    shown = list(groups.items())[:_MOST_ROWS]
    page.table([title, ">Started at", ">Longest wait", "Pods", "On"], (row(*group) for group in shown))
    _more(page, len(groups) - len(shown), "more namespace")


def _waiting(page: Page, outcome: Outcome, pods: Sequence[Pod]) -> None:
    store = outcome.store
    podless = [
        job.key
        for job in store.of(JOB).values()
        if job.body.status.state.phase in ("", "Pending") and not store.owned(POD, job.uid)
    ]
    if not pods and not podless:
        return
    by_reason: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        by_reason[_why(pod)].append(pod)
    page.heading("Waiting")
    reasons = list(_largest_first(by_reason).items())
    for reason, members in reasons[:_MOST_REASONS]:
        waited = duration(outcome.end - max(min(pod.created for pod in members), outcome.start))
        detail = counted(len(members), "pod")
        if len({pod.spec.requests for pod in members}) == 1:
            detail += f" asking for {requests_of(members[0])}" + " each" * (len(members) > 1)
        since = f", for {waited}" if outcome.end > outcome.start else ""
        page.line((some_of(list(by_workload(members))), "yellow"), f": {detail}{since}")
        page.line(reason, indent=4)
    if rest := reasons[_MOST_REASONS:]:
        others = counted(sum(len(members) for _, members in rest), "more pod")
        page.line((f"and {others}, for {counted(len(rest), 'other reason')}", "dim"))
    if podless:
        page.line((some_of(podless), "yellow"), f": {counted(len(podless), 'Job')} with no pods yet")


def _why(pod: Pod) -> str:
    if pod.spec.gates:
        return f"held by the scheduling gates {', '.join(pod.spec.gates)}"
    condition = pod.status.scheduled
    return (condition and condition.message) or "its turn had not come"


def _refused(page: Page, outcome: Outcome) -> None:
    if refusals := [event for event in outcome.journal if event.type == REFUSED]:
        page.heading("Refused")
        rows = ([duration(event.time - outcome.start), repr(event.subject), event.reason] for event in refusals)
        page.table([">At", "Object", "Why"], list(rows)[:_MOST_REASONS])
        _more(page, len(refusals) - _MOST_REASONS, "more refusal")


def _use(page: Page, outcome: Outcome) -> None:
    uses = usage(outcome.journal, outcome.start, outcome.end)
    # Nodes list resources that few clusters use, such as huge pages, and a row for each would bury the rest.
    names = [name for name, use in uses.items() if use.peak_share or name in ("cpu", "memory") or "/" in name]
    if not names:
        return
    timed = outcome.end > outcome.start
    rows: list[list[Span]] = []
    for name in sorted(names, key=resource_order)[:_MOST_ROWS]:
        use = uses[name]
        filled = min(math.ceil(use.average_share * _BAR_WIDTH), _BAR_WIDTH)
        bar = ("█" * filled + "░" * (_BAR_WIDTH - filled), "cyan")
        shares: list[Span] = [bar, f"{use.average_share:.0%}", *([f"{use.peak_share:.0%}"] if timed else [])]
        rows.append([name, amount(name, use.allocatable), amount(name, use.held), *shares])
    page.heading("Use")
    last = [">At the end", "", ">Average", ">Peak"] if timed else [">Requested", "", ">Share"]
    page.table(["Resource", ">Allocatable", *last], rows)
    _more(page, len(names) - _MOST_ROWS, "more resource")


def _waits(page: Page, waits: list[float]) -> None:
    if not waits:
        return
    waits.sort()
    page.heading("Waits")
    if not waits[-1]:
        page.line("Every pod that started did so at once.")
        return
    median, high = (waits[math.ceil(share * len(waits)) - 1] for share in (0.5, 0.95))
    figures = {"median": median, "mean": sum(waits) / len(waits), "95th percentile": high, "longest": waits[-1]}
    said = ", ".join(f"{name} {duration(seconds)}" for name, seconds in figures.items())
    page.line(f"Of the {counted(len(waits), 'pod')} that started: {said}.")


def _by_namespace(pods: Sequence[Pod]) -> dict[str, list[Pod]]:
    gathered = defaultdict(list)
    for pod in pods:
        gathered[pod.namespace].append(pod)
    return gathered


def _largest_first(groups: Mapping[str, list[Pod]]) -> dict[str, list[Pod]]:
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def _more(page: Page, count: int, noun: str) -> None:
    if count > 0:
        page.line((f"and {counted(count, noun)}", "dim"))
