"""The output of `job list` and `job describe`, from objects as the API server returns them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from pumice.api.decoding import decode
from pumice.api.errors import FieldError
from pumice.api.kinds import JOB
from pumice.api.place_in_line import PlaceInLine
from pumice.api.pod_trouble import trouble_of
from pumice.api.store import Store
from pumice.api.times import parse_time
from pumice.api.wire import Json
from pumice.live.own_namespace import OwnJob
from pumice.plugins import gpus
from pumice.report.from_status import place_in_words, reasons
from pumice.report.page import Page, Span
from pumice.report.troubles import troubles
from pumice.report.words import duration

_POD_PHASES = ("Pending", "Running", "Succeeded", "Failed")
_STYLES = {"Running": "green", "Pending": "yellow", "Failed": "red", "Warning": "yellow"}
_MOST_PODS, _MOST_EVENTS = 40, 20


class Row(NamedTuple):
    """A Job in a list."""

    job: Json
    queue: str
    place: PlaceInLine | None


def phase_of(job: Json) -> str:
    """`New` until a controller has seen it."""
    phase: str = job.get("status", {}).get("state", {}).get("phase") or "New"
    return phase


def jobs_text(page: Page, jobs: Sequence[Row], now: float, *, with_namespace: bool) -> None:
    counts = [f">{name.upper()}" for name in ("pods", *_POD_PHASES, "retries", "gpus", "run time", "age")]
    shown = slice(0 if with_namespace else 1, None if any(each.place for each in jobs) else -1)
    rows = [[*_job_row(job, queue, now), place_in_words(place, now) if place else "-"] for job, queue, place in jobs]
    page.table(["NAMESPACE", "NAME", "STATE", "QUEUE", *counts, "PLACE"][shown], [row[shown] for row in rows], indent=0)


def job_text(page: Page, details: Json, now: float) -> None:
    job = details["job"]
    metadata, status = job["metadata"], job.get("status", {})
    page.heading(f"Job {metadata['namespace']}/{metadata['name']} is ", _styled(phase_of(job)))
    retries = f"Retries: {status.get('retryCount', 0)}."
    own = OwnJob(metadata["namespace"], metadata["name"], "Job", job, details["podGroup"] or {}, details["pods"])
    page.line(f"Queue: {own.queue or details['queue']}. Age: {_age(metadata['creationTimestamp'], now)}. {retries}")
    if own.place:
        page.line(f"It is {place_in_words(own.place, now)}.")
    for message in reasons(own):
        page.sentences(message)
    for sentence in troubles(details["pods"]):
        page.line(sentence)
    page.heading("Tasks")
    page.table(["NAME", ">PODS", *(f">{phase.upper()}" for phase in _POD_PHASES)], _task_rows(job))
    if details["pods"]:
        _pods(page, details["pods"], now)
    if details["events"]:
        page.heading("Events")
        events = sorted(details["events"], key=lambda event: parse_time(_last_seen(event)))[-_MOST_EVENTS:]
        page.table([">AGE", "TYPE", "REASON", "MESSAGE"], [_event_row(event, now) for event in events])


def _job_row(job: Json, queue: str, now: float) -> list[Span]:
    metadata, status = job["metadata"], job.get("status", {})
    replicas = sum(task.get("replicas", 0) for task in job.get("spec", {}).get("tasks", ()))
    counts = replicas, *(status.get(phase.lower(), 0) for phase in _POD_PHASES), status.get("retryCount", 0)
    names = metadata["namespace"], metadata["name"], _styled(phase_of(job)), queue
    age = _age(metadata["creationTimestamp"], now)
    return [*names, *(f"{count:,}" for count in counts), _gpus(job), _run_time(job, now), age]


def _gpus(job: Json) -> str:
    """That it asks for by its own spec, which does not say what its claims are for."""
    try:
        return f"{gpus.asked_by_job(Store(), decode(JOB, msgspec.json.encode(job))):,g}"
    except FieldError:
        return "-"


def _run_time(job: Json, now: float) -> str:
    """Of its present run, or of its last. Its conditions say when it entered each phase; Volcano's repeat."""
    conditions = [each for each in job.get("status", {}).get("conditions", ()) if "lastTransitionTime" in each]
    phases = groupby(conditions, lambda each: each.get("status"))
    entered = [(phase, next(alike)["lastTransitionTime"]) for phase, alike in phases]
    ends = [*(parse_time(time) for _, time in entered[1:]), now]
    runs = [_age(time, end) for (phase, time), end in zip(entered, ends, strict=False) if phase == "Running"]
    return runs[-1] if runs else "-"


def _task_rows(job: Json) -> Iterator[list[Span]]:
    counted = job.get("status", {}).get("taskStatusCount", {})
    for index, task in enumerate(job.get("spec", {}).get("tasks", ())):
        name = task.get("name") or f"default{index}"
        counts = (counted.get(name, {}).get("phase", {}).get(phase, 0) for phase in _POD_PHASES)
        yield [name, *(f"{count:,}" for count in (task.get("replicas", 0), *counts))]


def _pods(page: Page, pods: Sequence[Json], now: float) -> None:
    rows: list[list[Span]] = []
    # Those that do not run come first, since a long list is cut short.
    for pod in sorted(
        pods, key=lambda pod: (_pod_state(pod) in ("Running", "Succeeded"), len(pod["metadata"]["name"]))
    ):
        metadata, node = pod["metadata"], pod["spec"].get("nodeName") or "-"
        rows.append([metadata["name"], _styled(_pod_state(pod)), node, _age(metadata["creationTimestamp"], now)])
    page.heading("Pods")
    page.table(["NAME", "STATE", "NODE", ">AGE"], rows[:_MOST_PODS])
    if len(rows) > _MOST_PODS:
        page.line(f"and {len(rows) - _MOST_PODS:,} more")


def _pod_state(pod: Json) -> str:
    if "deletionTimestamp" in pod["metadata"]:
        return "Terminating"
    phase: str = pod.get("status", {}).get("phase", "Pending")
    return f"{phase} ({trouble.reason})" if (trouble := trouble_of(pod)) else phase


def _event_row(event: Json, now: float) -> list[Span]:
    return [
        _age(_last_seen(event), now),
        _styled(event.get("type", "")),
        event.get("reason", ""),
        event.get("note", ""),
    ]


def _last_seen(event: Json) -> str:
    repeated = (event.get("series") or {}).get("lastObservedTime") or event.get("deprecatedLastTimestamp")
    seen: str = repeated or event.get("eventTime") or event["metadata"]["creationTimestamp"]
    return seen


def _age(timestamp: str, now: float) -> str:
    return duration(max(0, int(now - parse_time(timestamp))))


def _styled(word: str) -> Span:
    return word, _STYLES.get(word.partition(" ")[0], "")
