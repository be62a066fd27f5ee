"""Microsoft's Philly trace, `cluster_job_log`: a JSON list of jobs, each with its attempts to run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.wire import read
from pumice.traces.table import Table, table_of

_TITLES = ("jobid", "vc", "user", "submitted_time", "duration (s)", "gpus", "nodes")


class _Server(Struct, frozen=True):
    """What an attempt held on one server."""

    gpus: tuple[str, ...] = ()


class _Attempt(Struct, frozen=True):
    """One run of a job. A time that the log lacks is null, or the text `None`."""

    start_time: str | None = None
    end_time: str | None = None
    detail: tuple[_Server, ...] = ()


class _Job(Struct, frozen=True):
    """One job in the log."""

    jobid: str
    submitted_time: str
    attempts: tuple[_Attempt, ...]
    vc: str = ""
    user: str = ""


class _Log(Struct, frozen=True):
    """The list under a name, so that an error says which of its items is wrong."""

    jobs: tuple[_Job, ...]


def read_philly(text: str, file: str, chosen: Mapping[str, str]) -> Table:
    try:
        jobs = read(b'{"jobs":%s}' % text.encode(), _Log).jobs
    except (FieldError, ValueError, RecursionError) as error:
        raise InputError([Problem(f"is a JSON list, but not Philly's cluster_job_log: {error}", file)]) from None
    return table_of("Philly's cluster_job_log", _TITLES, [(None, _cells(job)) for job in jobs], file, chosen)


def _cells(job: _Job) -> list[str]:
    """It ran for the sum of its attempts, on as many servers as its last."""
    seconds = []
    for attempt in job.attempts:
        with suppress(ValueError, TypeError):
            start, end = (datetime.fromisoformat(each or "") for each in (attempt.start_time, attempt.end_time))
            seconds.append(max(0, round((end - start).total_seconds())))
    servers = next((each.detail for each in reversed(job.attempts) if each.detail), ())
    gpus, duration = sum(len(each.gpus) for each in servers), str(sum(seconds)) if seconds else ""
    return [job.jobid, job.vc, job.user, job.submitted_time, duration, str(gpus), str(len(servers))]
