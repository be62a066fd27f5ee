"""From the rows of a job log to jobs: when each came, what it held, and for how long."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.job import MOST_PODS
from pumice.api.queue import DEFAULT_QUEUE
from pumice.api.wire import printable, show
from pumice.traces.columns import SECONDS_IN
from pumice.traces.table import SACCT_COMMAND, Row, Table
from pumice.traces.values import EPOCH_FROM, LONGEST_SECONDS, LONGEST_VALUE, ValueFormat, doubt_about_days, is_nothing

T = TypeVar("T")

_MOST_ERRORS = 10
_MOST_GPUS, _MOST_CPUS, _MOST_BYTES = MOST_PODS, 10**8, 2**60
_MOMENTS = ("submit", "start", "end")
_MEASURES = (
    *("duration", "limit", "checkpoint-interval", "start-up-time", "nodes", "gpu-share"),
    *(name + scope for name in ("gpus", "cpus", "memory") for scope in ("", "-per-node")),
)
_NO_LIMIT = ("unlimited", "infinite", "partition_limit", "invalid", "inf")
_GRES = re.compile(r"(?:gres[/:])?gpu(?::[^:,=]*)??[:=]([0-9]{1,9})(?:\(.*\))?")
_TYPED_GRES = re.compile(r"(?:gres[/:])?gpu:([^:,=(]+)[:=][0-9]")

NEVER_RAN = "that are left out, as the log has no run time for them"
BEFORE_THE_LOG = "that are left out, as they began before the log did"
REPEATED = "that are left out, as they repeat another row"
STILL_RUNNING = "that were still running, and are given the time that they had run so far"
ASKS_NOTHING = "that ask for no GPUs, CPUs or memory"


@dataclass(frozen=True, slots=True)
class LoggedJob:
    """One job of a log."""

    name: str
    queue: str
    user: str
    submit: float  # seconds from the start of the log
    duration: float
    limit: float | None
    gpus: int  # this and the next two are totals
    cpus: float
    memory: float
    nodes: int  # 0 if the log does not say
    priority: int
    model: str  # of its GPUs; empty if the log does not say, or names several
    gpu_share: float = 1  # the part of each GPU that it takes
    checkpoint_interval: float = 0
    start_up: float = 0  # a part of its duration
    splits_cpus: bool = False  # its CPUs may be on any number of nodes


class JobReader:
    """Turns a table into jobs. `decimal` and `order`, if given, settle what its values leave ambiguous."""

    def __init__(self, table: Table, file: str, decimal: str, order: str) -> None:
        self.warning_counts: Counter[str] = Counter()  # how many jobs there are of each sort
        self._table = table
        self._file = file
        self._units = {field: column.unit for field, column in table.columns.items()}
        self._duration_unit = self._units.get("duration", "")
        self._format = ValueFormat.of(
            list(self._all(*_MEASURES)),
            list(self._all(*_MOMENTS)),
            decimal,
            order,
            has_decimal_points=table.has_decimal_points,
            is_slurm=table.is_slurm,
        )
        self._first_clock = ""
        self.zero = 0.0  # the start of the trace in seconds since 1970, if the log has dates

    def read(self) -> list[LoggedJob]:
        """In order of submission. Raises `InputError` with the first few faults."""
        errors: list[Problem] = []
        read: list[LoggedJob] = []
        for row in self._slurm_jobs() if self._table.is_slurm else self._table.rows:
            try:
                read += filter(None, [self._job(row.cells)])
            except FieldError as error:
                subject = "" if row.line else f"job {printable(row.cells['id'])}"
                errors.append(Problem(error.message, self._file, row.line, subject, printable(error.field)))
                if len(errors) == _MOST_ERRORS or ": give --" in error.message:  # one flag fixes them all
                    break
        if errors or not read:
            raise InputError(errors or [Problem("holds no job that ran", self._file)])
        return self._from_zero(read)

    def column_warnings(self, jobs: Sequence[LoggedJob]) -> Iterator[str]:
        """About columns that were read in the usual way, but look as if they mean something else."""
        titles = {field: column.title for field, column in self._table.columns.items()}
        queues = {job.queue for job in jobs}
        if self._table.is_clipped and any(each.endswith("+") for each in queues):
            yield f"{titles['queue']} is cut short, so queues may have merged: run sacct with -P"
        if self._table.is_slurm:
            if "Eligible" not in (*titles.values(), *self._table.unread):
                yield (
                    "with no column Eligible, jobs that were held, throttled or waited for others arrive too early. "
                    f"Add it, and -D to keep the earlier runs of requeued jobs: {SACCT_COMMAND}"
                )
            return
        are_numbers = len(queues) > 1 and all(re.fullmatch(r"[0-9.,:]+", each) for each in queues - {DEFAULT_QUEUE})
        if are_numbers and not self._table.public:
            yield f"{titles['queue']} holds only numbers: if they are not queues, give --column queue=TITLE"
        if "gpus" in titles and not self._table.public and any(0 < job.gpus < job.nodes for job in jobs):
            advice = f"if it counts those of each, give --column gpus-per-node={titles['gpus']}"
            yield f"{titles['gpus']} is read as a job's total, and is less than its {titles['nodes']}: {advice}"
        is_bare = all(each.replace(".", "").isdigit() and len(each) < 9 for each in self._all("submit"))
        if is_bare and jobs[-1].submit and not self._units["submit"] and SECONDS_IN.get(self._duration_unit, 1) != 1:
            yield f"{titles['submit']} is read as seconds, unlike {titles['duration']}: put its unit in its title"

    def _slurm_jobs(self) -> list[Row]:
        """When the output for two periods is joined, a job that spans them is in both, and may have ended in one."""
        kept: dict[object, Row] = {}
        last_job: Mapping[str, str] = {}
        for row in self._table.rows:
            if self._is_step(row.cells, last_job):
                continue
            last_job = row.cells
            identity = tuple(row.cells.get(field, "") for field in ("id", *_MOMENTS[:2]))
            key = identity if identity[0] and not identity[0].endswith("+") else len(kept)
            self.warning_counts[REPEATED] += key in kept
            if key not in kept or not _is_running(row.cells) or _is_running(kept[key].cells):
                kept[key] = row
        return list(kept.values())

    def _from_zero(self, jobs: list[LoggedJob]) -> list[LoggedJob]:
        jobs.sort(key=lambda job: job.submit)
        first, last, title = jobs[0].submit, jobs[-1].submit, self._table.columns["submit"].title
        if message := doubt_about_days(self._first_clock, self._units["submit"], title, first, last):
            raise InputError([Problem(message, self._file, self._table.rows[0].line, field=printable(title))])
        self.zero = zero = 0 if self._first_clock == "a number" and first < EPOCH_FROM else first
        if last - zero > LONGEST_SECONDS:
            raise InputError([Problem("expected times within 100 years", self._file, field=printable(title))])
        return [replace(job, submit=job.submit - zero) for job in jobs]

    def _is_step(self, cells: Mapping[str, str], last_job: Mapping[str, str]) -> bool:
        """A step's resources are its job's. sacct leaves these fields blank for one, whose ID may be cut short."""
        identity = cells.get("id", "+")
        blank = [not cells[field] for field in ("user", "limit", "requested-tres") if field in cells]
        looks_so = cells.get("name") in ("batch", "extern") or (bool(blank) and all(blank))
        return "." in identity or (identity.endswith("+") and (looks_so or _follows_as_step(cells, last_job)))

    def _job(self, cells: Mapping[str, str]) -> LoggedJob | None:
        state = cells.get("state", "").upper()
        if state in ("PENDING", "PD") or (self._table.is_slurm and is_nothing(cells.get("start", "known"))):
            self.warning_counts[NEVER_RAN] += 1
            return None
        submit = self._read(cells, "submit", self._moment)
        if submit is None and "start" in cells and not self._table.is_slurm:
            self.warning_counts[BEFORE_THE_LOG] += 1
            return None
        if submit is None:
            raise self._fault("submit", f"expected a time such as 2026-01-31 14:30:00, got {show(cells['submit'])}")
        # Until it is eligible, a job waits for a dependency, a hold or its array's limit, and not for the cluster.
        submit = max(submit, self._read(cells, "eligible", self._moment) or submit)
        duration = self._duration(cells)
        if duration is None or (not duration and state.startswith("CANCEL")):
            self.warning_counts[NEVER_RAN] += 1
            return None
        self.warning_counts[STILL_RUNNING] += self._outlasts_log(cells) or (_is_running(cells) and not _has_end(cells))
        gpus, gpu_share, cpus, memory, nodes = self._resources(cells)
        self.warning_counts[ASKS_NOTHING] += not (gpus or cpus or memory)
        name, number, queue, user = (_text(cells.get(field, "")) for field in ("name", "id", "queue", "user"))
        return LoggedJob(
            name="-".join(filter(None, [name[:30], number])) if self._table.is_slurm else name or number,
            queue=queue.casefold().rstrip(".") or DEFAULT_QUEUE,
            user=user,
            submit=submit,
            duration=duration,
            limit=self._read(cells, "limit", self._limit) or None,
            gpus=gpus,
            cpus=cpus,
            memory=memory,
            nodes=nodes,
            # Slurm's is a score that grows as a job waits, and gives no right to evict.
            priority=0 if self._table.is_slurm else self._read(cells, "priority", self._priority) or 0,
            model=_model(cells) if gpus else "",
            gpu_share=gpu_share,
            checkpoint_interval=self._read(cells, "checkpoint-interval", self._limit) or 0,
            start_up=self._read(cells, "start-up-time", self._limit) or 0,
            splits_cpus=self._table.splits_cpus,
        )

    def _duration(self, cells: Mapping[str, str]) -> float | None:
        duration = self._read(cells, "duration", lambda text, unit: self._format.duration(text, unit or "s"))
        if duration is None:
            start, end = self._read(cells, "start", self._moment), self._read(cells, "end", self._moment)
            if self._outlasts_log(cells):
                end = self._end_of_log
            if start is None or end is None:
                return None
            if (duration := end - start) < 0:
                raise self._fault("end", f"expected a time after the start, {cells['start']}, got {show(cells['end'])}")
        if duration > LONGEST_SECONDS:
            raise FieldError("", "expected a run time of under 100 years")
        return duration

    def _outlasts_log(self, cells: Mapping[str, str]) -> bool:
        is_open = "end" in cells and not _has_end(cells) and is_nothing(cells.get("duration", ""))
        return is_open and not self._table.is_slurm and (_is_running(cells) or is_nothing(cells.get("state", "")))

    @cached_property
    def _end_of_log(self) -> float:
        latest = -math.inf
        for row in self._table.rows:
            for field in _MOMENTS:
                with suppress(FieldError):  # it is reported with its own row
                    latest = max(latest, self._read(row.cells, field, self._moment) or 0)
        return latest

    def _resources(self, cells: Mapping[str, str]) -> tuple[int, float, float, float, int]:
        """Its GPUs, the part of each that it takes, its CPUs, its bytes of memory and its nodes."""
        formats = self._format
        held = self._read(cells, "tres", self._tres) or self._read(cells, "requested-tres", self._tres) or {}
        nodes = int(held.get("node") or self._read(cells, "nodes", lambda text, _: formats.count(text)) or 0)

        def total(field: str, reader: Callable[[str, str], float]) -> float:
            each_node = f"{field}-per-node"
            return self._read(cells, field, reader) or (self._read(cells, each_node, reader) or 0) * (nodes or 1)

        def size(text: str, unit: str) -> float:
            if self._table.is_slurm and text[-1] in "nc?":  # for each node or CPU, until Slurm 21.08
                return formats.size(text[:-1], "m") * (cpus if text[-1] == "c" else nodes or 1)
            return formats.size(text, unit)

        cpus = held.get("cpu") or total("cpus", formats.amount)
        memory = held.get("mem") or total("memory", size)
        gpus = held.get("gpu") or total("gpus", self._gpus)
        limits = ("GPUs", gpus, _MOST_GPUS), ("nodes", nodes, MOST_PODS), ("CPUs", cpus, _MOST_CPUS)
        for name, amount, most in (*limits, ("bytes of memory", memory, _MOST_BYTES)):
            if amount > most:
                raise FieldError("", f"expected at most {most:,} {name} in a job, got {amount:,.0f}")
        return *self._cards(cells, gpus, nodes or 1), cpus, memory, nodes

    def _cards(self, cells: Mapping[str, str], gpus: float, nodes: int) -> tuple[int, float]:
        """How many GPUs it uses, and what part of each. A public trace's 1.5 is three quarters of two."""
        share = self._read(cells, "gpu-share", self._format.amount) or 0
        if share > 1:
            raise self._fault("gpu-share", f"expected a part of one GPU, such as 0.5, got {show(cells['gpu-share'])}")
        if share and not {"gpus", "gpus-per-node"} & cells.keys():
            gpus = nodes
        each = round(gpus / nodes, 6)
        is_whole = not round(gpus, 6) % 1 and not (each % 1 and "gpus-per-node" in cells)
        if not is_whole and each > 1 and not self._table.public:
            field = "gpus" if "gpus" in cells else "gpus-per-node"
            raise self._fault(field, f"expected a whole number or a part of one GPU, got {show(cells[field])}")
        cards = round(gpus) if is_whole else nodes * math.ceil(each)
        return cards, (share or 1) * (1 if is_whole or not cards else gpus / cards)

    def _read(self, cells: Mapping[str, str], field: str, reader: Callable[[str, str], T]) -> T | None:
        if is_nothing(text := cells.get(field, "")):
            return None
        title = self._table.columns[field].title
        if len(text) > LONGEST_VALUE:
            raise self._fault(field, f"expected at most {LONGEST_VALUE:,} characters, got {show(text)}")
        if text.endswith("+") and (self._table.is_clipped or self._table.is_slurm) and field != "limit":
            raise self._fault(
                field, f"{show(text)} is cut short: run sacct with -P, or with a width such as {title}%80"
            )
        try:
            return reader(text, self._units[field])
        except FieldError as error:
            raise self._fault(field, error.message) from None

    def _fault(self, field: str, message: str) -> FieldError:
        return FieldError(self._table.columns[field].title, message)

    def _moment(self, text: str, unit: str) -> float:
        self._first_clock, seconds = self._format.time(text, unit, self._first_clock)
        return seconds

    def _limit(self, text: str, unit: str) -> float:
        if text.lower() in _NO_LIMIT or text.startswith("Partition"):
            return 0
        if text.endswith("+"):  # of 100 days or more, less the last digits of its seconds
            text = text.rpartition(":")[0] + ":00"
        # Where run times are in another unit, seconds would be a guess.
        return min(self._format.duration(text, unit or ("" if self._duration_unit else "s")), 1e9)

    def _gpus(self, text: str, unit: str) -> float:
        if ":" not in text and "=" not in text:
            return self._format.amount(text, unit)
        counts = [int(match[1]) for part in text.split(",") if (match := _GRES.fullmatch(part.strip()))]
        if not counts and not self._table.is_slurm:
            raise FieldError("", f"expected a number of GPUs, or gpu:4, got {show(text)}")
        return sum(counts)

    def _tres(self, text: str, _unit: str) -> dict[str, float]:
        """As in `cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=64G,node=1`, where both of those are the same two cards."""
        if not all("=" in part for part in text.split(",")):
            raise FieldError("", f"expected resources such as cpu=8,gres/gpu=2,mem=64G,node=1, got {show(text)}")
        given, slurm = dict(part.strip().split("=", 1) for part in text.split(",")), ValueFormat(".", "", True)
        typed = sum(slurm.count(count) for name, count in given.items() if name.startswith("gres/gpu:"))
        held: dict[str, float] = {name: slurm.count(given.get(name, "0")) for name in ("cpu", "node")}
        gpus = slurm.count(given.get("gres/gpu", "0")) or typed
        return held | {"gpu": gpus, "mem": slurm.size(given.get("mem", "0"), "m")}

    def _priority(self, text: str, _unit: str) -> int:
        if self._table.public and text.lower() in self._table.public.priorities:
            return self._table.public.priorities[text.lower()]
        if not re.fullmatch(r"[+-]?[0-9]{1,9}(?:[.,]0+)?", text):
            advice = "to do without priorities, give --column priority="
            raise FieldError("", f"expected a whole number, got {show(text)}; {advice}")
        return int(re.split("[.,]", text)[0])

    def _all(self, *fields: str) -> Iterator[str]:
        present = [field for field in fields if field in self._table.columns]
        return (row.cells[field] for row in self._table.rows for field in present)


def _model(cells: Mapping[str, str]) -> str:
    """From a column of its own, or as in `gres/gpu:a100=2` and `gpu:a100:2`."""
    if not is_nothing(stated := cells.get("model", "")[:LONGEST_VALUE]):
        return "" if re.search("[|,;]", stated) else stated
    for field in ("tres", "requested-tres", "gpus", "gpus-per-node"):
        if models := set(_TYPED_GRES.findall(cells.get(field, "")[:LONGEST_VALUE])):
            return models.pop() if len(models) == 1 else ""
    return ""


def _is_running(cells: Mapping[str, str]) -> bool:
    return cells.get("state", "").upper() in ("RUNNING", "R", "SUSPENDED")


def _text(cell: str) -> str:
    """A table that has been through pandas has 7.0 for the name 7."""
    return cell[:-2] if cell.endswith(".0") and cell[:-2].isdigit() else cell[:LONGEST_VALUE]


def _has_end(cells: Mapping[str, str]) -> bool:
    return not is_nothing(cells.get("end", ""))


def _follows_as_step(cells: Mapping[str, str], job: Mapping[str, str]) -> bool:
    """A step never waits. The other tasks of an array, whose IDs are cut short alike, share a name and a `Submit`."""
    is_alike = all(cells.get(field) == job.get(field) for field in ("name", "submit"))
    has_same_id = "id" in cells and job.get("id", "").startswith(cells["id"][:-1])
    return has_same_id and not is_alike and cells["submit"] == cells.get("start", cells["submit"])
