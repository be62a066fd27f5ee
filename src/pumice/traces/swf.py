"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers for each job, with -1 for unknown."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pumice.api.errors import InputError, Problem
from pumice.api.wire import show
from pumice.traces.table import Table, table_of

_FIELDS = 18
_NUMBER = r"-?[0-9]{1,15}(?:\.[0-9]{0,15})?"
_JOB = re.compile(rf"{_NUMBER}(?:\s+{_NUMBER}){{{_FIELDS - 1}}}")
_TITLES = (
    "id",
    "submit (s)",
    "duration (s)",
    "cpus",
    "limit (s)",
    "memory (kb)",
    "user",
    "group",
    "queue",
    "partition",
)
_PARTS_OF_A_RUN = (2, 3, 4)  # statuses. Another line of the same job has their sum


def is_swf(text: str) -> bool:
    first = re.search(r"^[ \t]*+([^;\s].*)", text, re.MULTILINE)
    has_header = re.match(r"\s*+;\s*+(?:Version|Computer|MaxJobs|MaxNodes|MaxProcs):", text)
    return bool(has_header or (first and _JOB.fullmatch(first[1].strip())))


def read_swf(text: str, file: str, chosen: Mapping[str, str]) -> Table:
    jobs = []
    for number, line in enumerate(text.split("\n"), 1):
        if content := line.partition(";")[0].strip():
            if not _JOB.fullmatch(content):
                message = f"expected the {_FIELDS} numbers of the Standard Workload Format, got {show(line)}"
                raise InputError([Problem(message, file, number)])
            jobs.append((number, [float(each) for each in content.split()]))
    summed = {fields[0] for _, fields in jobs if fields[10] not in _PARTS_OF_A_RUN}
    rows = [
        (number, _cells(fields))
        for number, fields in jobs
        if fields[10] not in _PARTS_OF_A_RUN or fields[0] not in summed
    ]
    return table_of("the Standard Workload Format", _TITLES, rows, file, chosen, splits_cpus=True)


def _cells(fields: list[float]) -> list[str]:
    number, submit, _, duration, allocated, _, used_kb, requested, limit, requested_kb, status, *rest = fields
    user, group, _, queue, partition, _, _ = rest
    cpus = allocated if allocated > 0 else requested
    kilobytes = max(cpus, 0) * (requested_kb if requested_kb > 0 else used_kb)  # both are for each processor
    is_cancelled = status == 5 and duration <= 0
    cells = number, submit, -1 if is_cancelled else duration, cpus, limit, kilobytes, user, group, queue, partition
    return ["" if each < 0 else f"{abs(each):.2f}".removesuffix(".00") for each in cells]
