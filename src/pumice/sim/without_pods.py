"""Workloads that have yet to run and have no pods, so that `explain` has nothing of them to judge."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pumice.api.kinds import BATCH_JOB, DEPLOYMENT, JOB, OPERATOR_JOBS, STATEFUL_SET
from pumice.api.objects import Kind, Resource
from pumice.api.operators.membership import descendants
from pumice.api.pod import Pod
from pumice.api.store import Store

_KINDS: tuple[Kind[Resource[Any]], ...] = (JOB, *OPERATOR_JOBS, BATCH_JOB, DEPLOYMENT, STATEFUL_SET)


def notes_on_workloads(store: Store) -> Iterator[str]:
    for job in (each for kind in _KINDS for each in store.of(kind).values()):
        if not job.owners and job.deleted is None and (why := why_no_pods(store, job)):
            yield f"{job!r} {why}."


def why_no_pods(store: Store, job: Resource[Any]) -> str:
    """What follows its name in a sentence. Empty if it has pods, or has ended."""
    if job.kind is JOB:
        is_aborted = job.body.status.state.phase == "Aborted"
        return "is suspended (Aborted), and has no pods until it is resumed" if is_aborted else ""
    if any(isinstance(each, Pod) for each in descendants(store, job)) or ending_of(job):
        return ""
    document = job.json()
    spec = document.get("spec") or {}
    if spec.get("suspend") or (spec.get("runPolicy") or {}).get("suspend"):
        return "is suspended, and has no pods until it is resumed"
    # One with a status came from a cluster, and its pods may have been left out of the dump on purpose.
    is_new = job.kind not in OPERATOR_JOBS and not document.get("status") and spec.get("template")
    wants_pods = is_new and spec.get("replicas", spec.get("parallelism")) != 0
    return "has no pods in the input, so it is not judged: `pumice simulate` makes them" if wants_pods else ""


def ending_of(job: Resource[Any]) -> str:
    """Such as "Succeeded", of an operator's job."""
    ending: str = job.body.status.ending if job.kind in OPERATOR_JOBS else ""
    return ending
