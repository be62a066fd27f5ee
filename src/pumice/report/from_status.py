"""The output of `explain` for a person who may not read the cluster. It repeats what the statuses say."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from pumice.api.place_in_line import PlaceInLine
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.live.own_namespace import OwnJob, condition, is_pending
from pumice.report.page import Page
from pumice.report.troubles import troubles
from pumice.report.words import counted

_MOST_UNASKED = 20
_NOT_TOLD = "The scheduler has not said why yet. If that lasts, check that pumice runs and serves its schedulerName."
_ASSUMING = "The estimate holds if jobs run as long as they declare and no others arrive."
_NO_ESTIMATE = "the scheduler has no grounds for an estimate"
_FAR_BACK = "only the jobs at the front of a line get an estimate"
_CAUSES = {  # by the reason of a group's condition
    "NotEnoughResources": "nodes",
    "Unschedulable": "nodes",
    "QueueLimit": "queue",
    "QuotaLimit": "quota",
    "NotEnoughTasks": "pods",
    "PodDeleted": "pods",
    "SchedulingGated": "gates",
}
_ONLY_WAITS = ("PodGroupPending", "PodsPending")


def place_in_words(place: PlaceInLine, now: float) -> str:
    """Such as `3rd in vision, about 14:00`."""
    return place.position if place.start is None else f"{place.position}, about {clock_time(place.start, now)}"


def clock_time(time: float, now: float) -> str:
    """In the reader's time zone, and with the day unless it is today."""
    then, today = (datetime.fromtimestamp(each).astimezone() for each in (time, now))
    return f"{then:%H:%M}" + ("" if then.date() == today.date() else f" on {then.day} {then:%b}")


def reasons(job: OwnJob) -> Iterator[str]:
    """By its controller, if that has more to say than that it waits, and by the scheduler."""
    state = job.job.get("status", {}).get("state", {})
    of_scheduler = _verdict(job).get("message") or next(filter(None, map(_why, job.pending)), "")
    if (message := state.get("message")) and not (of_scheduler and state.get("reason") in _ONLY_WAITS):
        starts_with_a_word = message.partition(" ")[0].isalpha()  # and not with the path of a field
        yield f"{message[0].upper() if starts_with_a_word else message[0]}{message[1:].removesuffix('.')}."
    if of_scheduler:
        yield of_scheduler


def answer_text(page: Page, jobs: Sequence[OwnJob], pods: Sequence[Json], now: float, *, named: bool) -> None:
    in_order = jobs if named else sorted(jobs, key=lambda job: (job.place is None, job.place and job.place[:2]))
    alike: defaultdict[str, list[Json]] = defaultdict(list)
    for pod in pods:
        alike[_key(pod) if named else _why(pod)].append(pod)
    most = None if named else _MOST_UNASKED
    for group in list(alike.values())[:most]:
        _pods(page, group)
    for job in in_order[:most]:
        _job(page, job, now)
    if rest := len(in_order[most:]) + sum(map(len, list(alike.values())[most:])) if most else 0:
        page.heading(f"Not shown: {rest:,} more. Name those that you want, or use -o json for all.")


def answer_json(jobs: Sequence[OwnJob], pods: Sequence[Json], now: float) -> Json:
    """What only the nodes could tell is null."""
    unknown = dict.fromkeys(("feasible", "nodes", "preemption"))
    told = [
        {"namespace": pod["metadata"]["namespace"], "name": pod["metadata"]["name"], "message": _why(pod)} | unknown
        for pod in pods
    ]
    return {"source": "status", "pods": told, "jobs": [_job_json(job, now) for job in jobs]}


def _job(page: Page, job: OwnJob, now: float) -> None:
    title, place = f"{job.kind} {job.namespace}/{job.name}", job.place
    if not job.waits:
        page.heading(f"{title} is not pending: {f'it is {job.phase}' if job.phase else 'none of its pods waits'}.")
    elif place:
        page.heading(f"{title} ", ("waits", "yellow"), f": {place_in_words(place, now)}.")
    elif job.phase == "Running":
        page.heading(f"{title} is running, with ", (counted(len(job.pending), "pending pod"), "yellow"), ".")
    else:
        page.heading(f"{title} ", ("waits", "yellow"), ".")
    for message in (list(reasons(job)) or [_NOT_TOLD]) if job.waits else ():
        page.sentences(message)
    for sentence in troubles(job.pods):
        page.line(sentence)
    if place:
        page.line(_ASSUMING if place.start else f"Its start is unknown: {_why_no_estimate(place)}.")


def _pods(page: Page, alike: Sequence[Json]) -> None:
    pod = alike[0]
    subject = f"Pod {_key(pod)}" + (f" (and {len(alike) - 1:,} like it)" if len(alike) > 1 else "")
    if is_pending(pod):
        page.heading(f"{subject} ", ("waits", "yellow"), ".")
        page.sentences(_why(pod) or _NOT_TOLD)
        return
    node = pod["spec"].get("nodeName")
    page.heading(f"{subject} is not pending: {f'it was placed on node {node}' if node else 'it is being deleted'}.")
    for sentence in troubles([pod]):
        page.line(sentence)


def _job_json(job: OwnJob, now: float) -> Json:
    place, verdict = job.place, _verdict(job)
    start = place and place.start
    return {
        "namespace": job.namespace,
        "name": job.name,
        "kind": job.kind,
        "queue": job.queue or job.job.get("spec", {}).get("queue"),
        "needs": job.group.get("spec", {}).get("minMember"),
        "fits": None,
        "blockedBy": [_CAUSES.get(verdict.get("reason", ""), "wait")] if job.waits else [],
        "message": " ".join(reasons(job)) if job.waits else "",
        "place": place and {"first": place.first, "last": place.last},
        "start": {
            "inSeconds": max(0, round(start - now)) if start else None,
            "time": format_time(start) if start else None,
            "reason": _why_no_estimate(place) if job.waits and not start else "",
        },
    }


def _why_no_estimate(place: PlaceInLine | None) -> str:
    return _NO_ESTIMATE if place is None or place.is_exact else _FAR_BACK


def _verdict(job: OwnJob) -> Json:
    """Volcano leaves the condition on a group that has started."""
    return {} if job.phase == "Running" or not job.waits else condition(job.group, "Unschedulable", "True")


def _why(pod: Json) -> str:
    if gates := pod["spec"].get("schedulingGates"):
        return f"It is held by scheduling gates: {', '.join(each['name'] for each in gates)}."
    return str(condition(pod, "PodScheduled", "False").get("message", ""))


def _key(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
