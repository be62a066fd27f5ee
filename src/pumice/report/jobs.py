"""The output of `job list` and `job describe`, from objects as the API server returns them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec

from pumice.api.decoding import decode
from pumice.api.errors import FieldError
from pumice.api.kinds import JOB
from pumice.api.pod_trouble import trouble_of
from pumice.api.store import Store
from pumice.api.times import parse_time
from pumice.api.wire import Json
from pumice.plugins import gpus
from pumice.report.page import Page, Span
from pumice.report.troubles import troubles
from pumice.report.words import duration

_POD_PHASES = ("Pending", "Running", "Succeeded", "Failed")
_STYLES = {"Running": "green", "Pending": "yellow", "Failed": "red", "Warning": "yellow"}
_MOST_PODS, _MOST_EVENTS = 40, 20


def phase_of(job: Json) -> str:
    """`New` until a controller has seen it."""
    phase: str = job.get("status", {}).get("state", {}).get("phase") or "New"
    return phase


def jobs_text(page: Page, jobs: Sequence[Json], queues: Sequence[str], now: float, *, with_namespace: bool) -> None:
    first = 0 if with_namespace else 1
    counts = [f">{name.upper()}" for name in ("pods", *_POD_PHASES, "retries", "gpus", "run time", "age")]
    rows = [_job_row(job, queue, now)[first:] for job, queue in zip(jobs, queues, strict=True)]
    page.table(["NAMESPACE", "NAME", "STATE", "QUEUE", *counts][first:], rows, indent=0)


def job_text(page: Page, details: Json, now: float) -> None:
    job = details["job"]
    metadata, status = job["metadata"], job.get("status", {})
    page.heading(f"Job {metadata['namespace']}/{metadata['name']} is ", _styled(phase_of(job)))
    retries = f"Retries: {status.get('retryCount', 0)}."
    page.line(f"Queue: {details['queue']}. Age: {_age(metadata['creationTimestamp'], now)}. {retries}")
    for message in dict.fromkeys(filter(None, _messages(details))):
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


def _messages(details: Json) -> Iterator[str]:
    """Why it is as it is: by its controller, and by the scheduler of its group, or else of its first waiting pod."""
    yield details["job"].get("status", {}).get("state", {}).get("message", "")
    of_group = _conditions(details["podGroup"] or {}, "Unschedulable", "True")
    of_pods = [message for pod in details["pods"] for message in _conditions(pod, "PodScheduled", "False")]
    is_waiting = phase_of(details["job"]) == "Pending"  # Volcano leaves the condition on a group that has started
    yield from ((is_waiting and of_group) or of_pods)[:1]


def _conditions(obj: Json, name: str, status: str) -> list[str]:
    conditions = obj.get("status", {}).get("conditions", ())
    return [each.get("message", "") for each in conditions if (each.get("type"), each.get("status")) == (name, status)]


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
