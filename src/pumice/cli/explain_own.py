"""`pumice explain` with rights in some namespaces only."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from pumice.api import kinds
from pumice.api.errors import InputError, Problem
from pumice.api.wire import Json
from pumice.cli import connection, printing
from pumice.live.kube.client import Client
from pumice.live.own_namespace import OwnJob, is_pending, read_namespace
from pumice.report.from_status import answer_json, answer_text

_NOTE = "This is what the scheduler last reported. To get remedies, you must be allowed to list nodes and all pods."
_KINDS = {"job": ""} | {
    name: kind.name for kind in kinds.OPERATOR_JOBS for name in (kind.name.lower(), kind.plural, repr(kind).lower())
}


class _Name(NamedTuple):
    """A name on the command line."""

    kind: str | None  # None for a pod, and empty for a job of any kind
    namespace: str
    name: str

    @staticmethod
    def of(given: str, namespace: str) -> _Name:
        *before, name = given.split("/", 2)
        if len(before) == 2 or (before and before[0].lower() in _KINDS):
            return _Name(_KINDS.get(before[0].lower(), before[0]), [*before, namespace][1], name)
        return _Name(None, [*before, namespace][0], name)


def explain_own(
    kubeconfig: str | None, context: str | None, namespace: str | None, names: Sequence[str], output: str
) -> None:
    async def read(client: Client) -> tuple[str, list[OwnJob], list[Json]]:
        own = namespace or client.endpoint.namespace
        asked = [_Name.of(each, own) for each in dict.fromkeys(names)]
        spaces = dict.fromkeys([connection.checked_name(each.namespace) for each in asked] or [own])
        found = {each: await read_namespace(client, each) for each in spaces}
        return ", ".join(spaces), *(_named(found, asked) if asked else _waiting(*found[own]))

    where, jobs, pods = connection.talk(kubeconfig, context, read)
    if output == "json":
        printing.document(answer_json(jobs, pods, time.time()), output)
        return
    with printing.page() as page:
        answer_text(page, jobs, pods, time.time(), named=bool(names))
        if not jobs and not pods:
            page.heading(f"Nothing is pending in namespace {where}.")
        page.gap()
        page.line((_NOTE, "dim"), indent=0)


def _waiting(jobs: list[OwnJob], pods: list[Json]) -> tuple[list[OwnJob], list[Json]]:
    """The group of a lone pod may outlast it for a moment."""
    in_jobs = {pod["metadata"]["uid"] for job in jobs for pod in job.pods}
    waiting = [job for job in jobs if job.waits and (job.pods or job.kind != "Pod")]
    return waiting, [pod for pod in pods if is_pending(pod) and pod["metadata"]["uid"] not in in_jobs]


def _named(found: dict[str, tuple[list[OwnJob], list[Json]]], asked: list[_Name]) -> tuple[list[OwnJob], list[Json]]:
    """A pod that waits brings its job, which has the place in line."""
    jobs: dict[int, OwnJob] = {}
    pods, missing = [], []
    for kind, namespace, name in asked:
        its_jobs, its_pods = found[namespace]
        if kind is None:
            named_pods = [pod for pod in its_pods if pod["metadata"]["name"] == name]
            named_jobs = [job for job in its_jobs for pod in named_pods if job.place and pod in job.pending]
            pods += [] if any(job.kind == "Pod" for job in named_jobs) else named_pods
        else:
            named_pods, named_jobs = [], [job for job in its_jobs if _is_called(job, kind, name)]
        if not named_pods and not named_jobs:
            hint = f"; name a job as job/{name}" if kind is None else " with a PodGroup"
            missing.append(
                Problem(f"namespace {namespace} has no {'pod' if kind is None else kind or 'job'} {name}{hint}")
            )
        jobs |= {id(job): job for job in [job for job in named_jobs if job.waits] or named_jobs}
    if missing:
        raise InputError(missing)
    return list(jobs.values()), pods


def _is_called(job: OwnJob, kind: str, name: str) -> bool:
    if kind:
        return (job.kind, job.name) == (kind, name)
    return name in (job.name, job.group.get("metadata", {}).get("name"))
