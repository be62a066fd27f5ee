"""Reservations, and who would be evicted for a new one."""

from __future__ import annotations

from collections.abc import Sequence

from pumice.api.automatic_groups import is_automatic
from pumice.api.errors import FieldError
from pumice.api.gpu_amounts import sizes
from pumice.api.objects import Object
from pumice.api.times import format_time, parse_time
from pumice.api.wire import Json
from pumice.report.page import Page
from pumice.report.words import counted, duration, some_of
from pumice.scheduler.calendar.verdicts import Preview
from pumice.sim.explain import Explainer

_MOST_ROWS = 30


def preview_json(explainer: Explainer, found: Preview) -> Json:
    refusal = found.refusal
    return {
        "canBeKept": refusal is None,
        "message": refusal.message if refusal else "",
        "earliestStart": format_time(refusal.earliest) if refusal and refusal.earliest else None,
        "nodes": found.nodes,
        "evictions": _evictions(explainer, found),
    }


def preview_text(page: Page, explainer: Explainer, found: Preview) -> None:
    span = f"from {format_time(found.start)} until {format_time(found.end)}"
    page.heading(f"{counted(len(found.nodes), 'node')} can be kept {span}")
    page.line(f"As things stand: {some_of(found.nodes, 8)}")
    if not (evictions := _evictions(explainer, found)):
        page.heading("No job that runs now would be evicted")
        return
    lost = sum(each["lostGpuHours"] for each in evictions)
    page.heading(f"{counted(len(evictions), 'job')} would be evicted if still running, and lose {lost:,.1f} GPU-hours")
    rows = (
        [
            each["job"],
            each["queue"] or "-",
            f"{each['pods']:,}",
            f"{each['gpus']:,g}",
            duration(each["unsavedSeconds"]),
            f"{each['lostGpuHours']:,.1f}",
        ]
        for each in evictions[:_MOST_ROWS]
    )
    page.table(["Job", "Queue", ">Pods", ">GPUs", ">Unsaved", ">GPU-hours lost"], rows)
    if rest := len(evictions[_MOST_ROWS:]):
        page.line((f"-o json has {counted(rest, 'other job')}.", "dim"))


def reservations_text(page: Page, found: Sequence[Json], indent: int = 0) -> None:
    rows = []
    for each in sorted(found, key=_start_of):
        status = each.get("status", {})
        spec, nodes = status.get("confirmed", each.get("spec", {})), status.get("nodes", ())
        named = each["metadata"]["name"], status.get("phase", "New"), spec.get("start", ""), spec.get("duration", "")
        queues = ",".join(spec.get("queues", ())) or "(maintenance)"
        rows.append([*named, queues, f"{len(nodes):,}", some_of(nodes) or "-", status.get("message", "")])
    if rows:
        page.table(["NAME", "PHASE", "START", "FOR", "QUEUES", ">NODES", "WHICH", "MESSAGE"], rows, indent=indent)
    else:
        page.line("No Reservations.", indent=0)


def _start_of(reservation: Json) -> float:
    try:
        return parse_time(reservation.get("spec", {}).get("start", ""))
    except FieldError:
        return 0


def _evictions(explainer: Explainer, found: Preview) -> list[Json]:
    """By job, the greatest loss first."""
    jobs: dict[str, Json] = {}
    for loss in found.losses:
        first = loss.placements[0]
        job: Object | None = explainer.job_of(first.pod)
        if job is None or is_automatic(job):  # such a group's name is a UID
            job = first.pod
        named = {"job": job.key, "queue": first.job.queue.name if first.job else ""}
        entry = jobs.setdefault(job.uid, named | dict.fromkeys(("pods", "gpus", "unsavedSeconds", "lostGpuHours"), 0))
        entry["pods"] += len(loss.placements)
        entry["gpus"] += sum(sizes(each.amounts).asked for each in loss.placements)
        entry["unsavedSeconds"] = max(entry["unsavedSeconds"], loss.seconds)
        entry["lostGpuHours"] = round(entry["lostGpuHours"] + loss.gpu_seconds / 3600, 6)
    return sorted(jobs.values(), key=lambda each: (-each["lostGpuHours"], each["job"]))
