"""A run, for people: what ran, what waits and why, how full the cluster was, and how long pods waited."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from pumice.api.kinds import RESERVATION
from pumice.api.manifests.skipped import Skipped
from pumice.api.objects import object_key
from pumice.api.pod import Pod
from pumice.report.history.goodput import lost_by_interruption, total_goodput
from pumice.report.history.records import LOST, Details, History, Interruption, PodRecord, Run
from pumice.report.page import Page, Span
from pumice.report.usage import usage
from pumice.report.waits import Waiting, still_waiting
from pumice.report.words import amount, counted, duration, incomplete, skipped_kinds, some_of
from pumice.report.workloads import by_workload, requests_of, resource_order
from pumice.sim.cluster.journal import REFUSED
from pumice.sim.simulation import Outcome

_MOST_ROWS = 20
_MOST_REASONS = 8
_BAR_WIDTH = 20
_WIDTH_BESIDE_A_BAR = 60


def describe_run(page: Page, outcome: Outcome, run: Run, skipped: Skipped, *, summary_only: bool) -> None:
    """Starts, waits and use come from the history, as on the pages. The journal lists evictions and refusals."""
    history, details = run.history, run.history.details
    assert details is not None
    records = details.pods.values()
    waits = {
        each: each.started - each.waits_from for each in records if each.started is not None and not each.came_with_node
    }
    waiting = still_waiting(outcome.store)
    _headline(page, history, len(waits), _count_waiting(waiting.values()))
    _goodput(page, history)
    if skipped.with_pods:
        page.line((incomplete(skipped), "yellow"))
    for sentence in _not_started_here(records):
        page.line(sentence)
    if outcome.cut_short and not outcome.endless:
        page.line(("Stopped by --until, with more to come.", "dim"))
    if skipped:
        page.line((skipped_kinds(skipped), "dim"))
    if not summary_only:
        _ran(page, details, waits)
        _evicted(page, outcome)
        _lost_work(page, history)
        _waiting(page, outcome, waiting, details)
        _next_in_line(page, run)
        _failed_to_start(page, records)
        _refused(page, outcome)
    if reservations := outcome.store.of(RESERVATION):
        from pumice.report.reservations import reservations_text

        page.heading("Reservations")
        reservations_text(page, [each.json() for each in reservations.values()], indent=2)
    _use(page, details, history.now)
    _waits(page, sorted(waits.values()))


def _headline(page: Page, history: History, started: int, waiting: str) -> None:
    nodes = [row for row in history.machines.rows if row.is_node]
    ever, left = len({row.name for row in nodes}), sum(row.end is None for row in nodes)
    page.heading(
        f"{duration(history.now)} simulated on {counted(ever, 'node')}",
        f" ({left:,} at the end): " if left != ever else ": ",
        (f"{counted(started, 'pod')} started", "green" if started else ""),
        ", ",
        (f"{waiting} still waiting", "yellow") if waiting else "nothing waiting",
        ".",
    )


def _goodput(page: Page, history: History) -> None:
    if any(work := total_goodput(history)):
        start_up = f", {work.start_up:,.1f} in start-up" if work.start_up else ""
        lost = f"{work.lost:,.1f} lost", "red" if work.lost else ""
        page.line("GPU-hours: ", (f"{work.useful:,.1f} useful", "bold"), ", ", lost, f"{start_up}.")


def _not_started_here(records: Collection[PodRecord]) -> Iterator[str]:
    """The pods that the count of starts and the waits leave out."""
    if came := sum(each.came_with_node for each in records):
        yield f"{counted(came, 'pod')} came with a node."
    endings = Counter(each.ending for each in records if each.started is None)
    if gave_up := endings["deleted"]:
        yield f"{counted(gave_up, 'pod')} {'was' if gave_up == 1 else 'were'} deleted while waiting."
    if endings["failed"]:
        yield f"{counted(endings['failed'], 'pod')} failed without starting."


def _count_waiting(waiting: Collection[Waiting]) -> str:
    counts = {"job": sum(len(each.jobs) for each in waiting), "pod": sum(len(each.pods) for each in waiting)}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


def _ran(page: Page, details: Details, waits: Mapping[PodRecord, float]) -> None:
    if not (pods := [each.pod for each in waits]):
        return
    title, groups = "Workload", by_workload(pods)
    if len(groups) > _MOST_ROWS:
        title, groups = "Namespace", _by_namespace(pods)

    def row(name: str, members: list[Pod]) -> list[Span]:
        records = [details.pods[pod.uid] for pod in members]
        fates = Counter(each.ending or "running" for each in records)
        nodes = sorted({pod.node_name for pod in members})
        return [
            name,
            duration(records[0].started or 0),
            duration(max(waits[each] for each in records)),
            (", ".join(_fate(*each) for each in fates.most_common()), "red" if fates["failed"] else ""),
            ", ".join(nodes) if len(nodes) <= 4 else counted(len(nodes), "node"),
        ]

    page.heading("Ran")
    shown = list(groups.items())[:_MOST_ROWS]
    page.table([title, ">Started at", ">Longest wait", "Pods", "On"], (row(*group) for group in shown))
    _more(page, len(groups) - len(shown), "more namespace")


def _fate(ending: str, count: int) -> str:
    node = f" with {'its' if count == 1 else 'their'} node" if ending == LOST else ""
    return f"{count:,} {ending}{node}"


def _evicted(page: Page, outcome: Outcome) -> None:
    victims: defaultdict[tuple[float, str, str], list[str]] = defaultdict(list)
    for event in outcome.journal:
        if whom := event.beneficiary:
            # A Job's PodGroup has the Job's UID in its name, which says nothing to people.
            owner = None if isinstance(whom, Pod) else whom.controller
            name = object_key(whom.namespace, owner.name) if owner else whom.key
            victims[event.time, name, event.reason].append(event.subject.key)
    if victims:
        page.heading("Evicted")
        rows = (
            [duration(time - outcome.start), name, reason, some_of(keys)]
            for (time, name, reason), keys in list(victims.items())[:_MOST_ROWS]
        )
        page.table([">At", "For", "Why", "Pods"], rows)
        _more(page, len(victims) - _MOST_ROWS, "more decision")


def _lost_work(page: Page, history: History) -> None:
    lost, by_job = lost_by_interruption(history, history.now), defaultdict[str, list[Interruption]](list)
    for each in (each for each in history.interruptions.rows if lost[each.id]):
        by_job[each.name].append(each)
    hours = Counter({name: sum(lost[each.id] for each in own) for name, own in by_job.items()})

    def row(name: str, total: float) -> list[Span]:
        reasons = Counter(each.reason for each in by_job[name]).most_common()
        return [name, f"{total:,.1f}", ", ".join(f"{count:,} {reason}" for reason, count in reasons)]

    if hours:
        page.heading("Lost work")
        page.table(["Job", ">GPU-hours", "Interruptions"], (row(*each) for each in hours.most_common(_MOST_ROWS)))
        _more(page, len(hours) - _MOST_ROWS, "more job")


def _waiting(page: Page, outcome: Outcome, waiting: Mapping[str, Waiting], details: Details) -> None:
    if not waiting:
        return
    page.heading("Waiting")
    for reason, group in list(waiting.items())[:_MOST_REASONS]:
        names = [*(job.key for job in group.jobs), *by_workload(group.pods)]
        named = ", ".join(names) if len(names) <= 3 else f"{names[0]} and others"
        arrivals = [max(job.created - outcome.start, 0) for job in group.jobs]
        arrivals += [details.pods[pod.uid].waits_from for pod in group.pods if pod.uid in details.pods]
        waited = max((outcome.end - outcome.start - time for time in arrivals), default=0)
        since = f", for {'up to ' * (len(names) > 1)}{duration(waited)}" if round(waited, 6) else ""
        page.line((named, "yellow"), f": {_count_waiting([group])}", "" if group.pods else " with no pods yet", since)
        if not group.jobs and len({pod.spec.requests for pod in group.pods}) == 1:
            page.line(f"{'Each' if group.pods[1:] else 'It'} asks for {requests_of(group.pods[0])}.", indent=4)
        page.sentences(reason, indent=4)
    if rest := list(waiting.values())[_MOST_REASONS:]:
        page.line((f"and {_count_waiting(rest)}, for {counted(len(rest), 'other reason')}", "dim"))


def _next_in_line(page: Page, run: Run) -> None:
    """Unless the clock was stopped, nothing that waits will ever start."""
    if run.cut_short and (placed := [each for each in run.reasons if each.place]):
        names = {job.id: job.name for job in run.history.jobs.rows}
        placed.sort(key=lambda each: (each.start or math.inf, len(each.place.split()[0]), each.place))
        rows = ([names[each.job], each.place, duration(each.start) if each.start else "-"] for each in placed)
        page.heading("Next in line")
        page.table(["Job", "Place", ">Starts at about"], islice(rows, _MOST_REASONS))
        _more(page, len(placed) - _MOST_REASONS, "more job")


def _failed_to_start(page: Page, records: Collection[PodRecord]) -> None:
    by_reason: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in (each.pod for each in records if each.started is None and each.ending == "failed"):
        by_reason[(pod.json().get("status") or {}).get("message") or ""].append(pod)
    if by_reason:
        page.heading("Failed without starting")
        for reason, pods in list(by_reason.items())[:_MOST_REASONS]:
            page.line((some_of(list(by_workload(pods))), "red"), f": {counted(len(pods), 'pod')}")
            page.sentences(reason, indent=4)
        _more(page, len(by_reason) - _MOST_REASONS, "more reason")


def _refused(page: Page, outcome: Outcome) -> None:
    if refusals := [event for event in outcome.journal if event.type == REFUSED]:
        page.heading("Refused")
        rows = ([duration(event.time - outcome.start), repr(event.subject), event.reason] for event in refusals)
        page.table([">At", "Object", "Why"], list(rows)[:_MOST_REASONS])
        _more(page, len(refusals) - _MOST_REASONS, "more refusal")


def _use(page: Page, details: Details, end: float) -> None:
    uses = usage(details.amounts, end)
    # Nodes list resources that few clusters use, such as huge pages, and a row for each would bury the rest.
    names = [name for name, use in uses.items() if use.peak_share or name in ("cpu", "memory") or "/" in name]
    if not names:
        return
    timed = end > 0
    bar_width = min(max(page.width - _WIDTH_BESIDE_A_BAR, 0), _BAR_WIDTH)
    rows: list[list[Span]] = []
    for name in sorted(names, key=resource_order)[:_MOST_ROWS]:
        use = uses[name]
        filled = min(round(use.average_share * bar_width), bar_width)
        bar = ("█" * filled + "░" * (bar_width - filled), "cyan")
        shares: list[Span] = [bar, f"{use.average_share:.0%}", *([f"{use.peak_share:.0%}"] if timed else [])]
        rows.append([name, _size(name, use.allocatable), _size(name, use.held), *shares])
    page.heading("Use")
    last = [">At the end", "", ">Average", ">Peak"] if timed else [">Requested", "", ">Share"]
    page.table(["Resource", ">Allocatable", *last], rows)
    _more(page, len(names) - _MOST_ROWS, "more resource")


def _size(resource: str, size: float) -> str:
    """Only shares of cards come to a fraction."""
    return amount(resource, int(size)) if size == int(size) else f"{size:,.2f}".rstrip("0").removesuffix(".")


def _waits(page: Page, waits: Sequence[float]) -> None:
    if not waits:
        return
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
    return dict(sorted(gathered.items(), key=lambda group: -len(group[1])))


def _more(page: Page, count: int, noun: str) -> None:
    if count > 0:
        page.line((f"and {counted(count, noun)}", "dim"))
