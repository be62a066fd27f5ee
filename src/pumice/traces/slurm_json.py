"""`sacct --json`, as the table that `sacct -P` would have printed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.wire import read
from pumice.traces.table import Table, table_of

_NAMES = ("JobID", "JobName", "User", "Account", "Partition")
_TITLES = (*_NAMES, "Submit", "Eligible", "Start", "ElapsedRaw", "TimelimitRaw", "AllocTRES", "State")
_NO_VALUE = 2**32 - 2  # Slurm's, and one more is its infinity


class _Optional(Struct, frozen=True):
    """How numbers are written since Slurm 23.02."""

    number: int = 0
    set: bool = True
    infinite: bool = False


class _Times(Struct, frozen=True):
    """A job's `time`."""

    submission: int | _Optional
    eligible: int | _Optional = 0
    start: int | _Optional = 0
    elapsed: int = 0
    limit: int | _Optional = 0


class _Resource(Struct, frozen=True):
    """One trackable resource (TRES) and its amount."""

    type: str
    name: str = ""
    count: int = 0


class _Resources(Struct, frozen=True):
    """A job's `tres`."""

    allocated: tuple[_Resource, ...] = ()
    requested: tuple[_Resource, ...] = ()


class _State(Struct, frozen=True):
    """A job's `state`."""

    current: str | tuple[str, ...] = ""


class _Job(Struct, frozen=True):
    """One job in the report."""

    job_id: int
    time: _Times
    name: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    state: _State = _State()
    tres: _Resources = _Resources()


class _Report(Struct, frozen=True):
    """What `sacct --json` prints."""

    jobs: tuple[_Job, ...]


def read_slurm_json(text: str, file: str, chosen: Mapping[str, str]) -> Table:
    try:
        report = read(text.encode(), _Report)
    except (FieldError, ValueError, RecursionError) as error:
        raise InputError([Problem(f"is not the output of sacct --json: {error}", file)]) from None
    rows = ((None, [str(each) for each in _cells(job)]) for job in report.jobs)
    return table_of("sacct --json", _TITLES, rows, file, chosen, is_slurm=True)


def _cells(job: _Job) -> tuple[Any, ...]:
    resources = ",".join(
        f"{each.type}{each.name and '/'}{each.name}={each.count}{'M' if each.type == 'mem' else ''}"
        for each in job.tres.allocated or job.tres.requested
    )
    time, state = job.time, job.state.current
    start = _number(time.start) or "None"
    times = _number(time.submission), _number(time.eligible), start, time.elapsed, _number(time.limit)
    return job.job_id, job.name, job.user, job.account, job.partition, *times, resources, "".join(state)


def _number(given: int | _Optional) -> int | str:
    number = given if isinstance(given, int) else given.number if given.set and not given.infinite else 0
    return number if 0 < number < _NO_VALUE else ""
