"""From the rows of a job log to jobs: when each came, what it held, and for how long."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.job import MOST_PODS
from pumice.api.queue import DEFAULT_QUEUE
from pumice.api.wire import printable, show
from pumice.traces.columns import SECONDS_IN
from pumice.traces.table import Row, Table
from pumice.traces.values import LONGEST_VALUE, ValueFormat, date_order, decimal_mark, epoch_seconds, is_nothing

T = TypeVar("T")

_MOST_ERRORS = 10
_LONGEST_SECONDS = 100 * 365 * 86400
_MOST_GPUS, _MOST_CPUS, _MOST_BYTES = MOST_PODS, 10**8, 2**60
_MOMENTS = ("submit", "start", "end")
_MEASURES = ("duration", "limit", "gpus", "gpus-per-node", "cpus", "memory", "nodes")
_NO_LIMIT = ("unlimited", "infinite", "partition_limit", "invalid", "inf")
_GRES = re.compile(r"(?:gres[/:])?gpu(?::[^:,=]*)??[:=]([0-9]{1,9})(?:\(.*\))?")
_TYPED_GRES = re.compile(r"(?:gres[/:])?gpu:([^:,=(]+)[:=][0-9]")
_SPREADSHEET_DAYS = (36526, 55000)  # 2000 to 2050
_EPOCH_FROM = 10**8  # a smaller number counts from the start of the log

NEVER_RAN = "left out, as the log has no run time for them"
REPEATED = "left out, as they repeat another row"
STILL_RUNNING = "still running, and given the time that they have run so far"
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


class JobReader:
    """Turns a table into jobs. `decimal` and `order`, if given, settle what its values leave ambiguous."""

    def __init__(self, table: Table, file: str, decimal: str, order: str) -> None:
        self.warning_counts: Counter[str] = Counter()  # how many jobs there are of each sort
        self._table = table
        self._file = file
        self._units = {field: column.unit for field, column in table.columns.items()}
        self._duration_unit = self._units.get("duration", "")
        shown = decimal_mark(self._all(*_MEASURES, *_MOMENTS))
        if not shown and table.has_decimal_points and not any("," in each for each in self._all(*_MEASURES)):
            shown = "."
        self._format = ValueFormat(decimal or shown, order or date_order(self._all(*_MOMENTS)), table.is_slurm)
        self._first_clock = ""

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
            yield f"{titles['queue']} is cut short, so queues may have merged: give sacct -P"
        if self._table.is_slurm:
            if "Eligible" not in (*titles.values(), *self._table.unread):
                yield "with no column Eligible, throttled, held and dependent jobs arrive too early: add it to sacct -o"
            return
        if len(queues) > 1 and all(re.fullmatch(r"[0-9.,:]+", each) for each in queues - {DEFAULT_QUEUE}):
            yield f"{titles['queue']} holds only numbers: if they are not queues, give --column queue=TITLE"
        if "gpus" in titles and any(0 < job.gpus < job.nodes for job in jobs):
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
        is_bare = self._first_clock == "a number" and not self._units["submit"]
        if is_bare and _SPREADSHEET_DAYS[0] <= first <= last <= _SPREADSHEET_DAYS[1]:
            advice = f"name the column {show(title + ' (days)')} or {show(title + ' (s)')}"
            message = f"{first:g} could be seconds, or a spreadsheet's date: {advice}"
            raise InputError([Problem(message, self._file, self._table.rows[0].line, field=printable(title))])
        zero = 0 if self._first_clock == "a number" and first < _EPOCH_FROM else first
        if last - zero > _LONGEST_SECONDS:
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
        if submit is None:
            raise self._fault("submit", f"expected a time such as 2026-01-31 14:30:00, got {show(cells['submit'])}")
        # Until it is eligible, a job waits for a dependency, a hold or its array's limit, and not for the cluster.
        submit = max(submit, self._read(cells, "eligible", self._moment) or submit)
        duration = self._duration(cells)
        if duration is None or (not duration and state.startswith("CANCEL")):
            self.warning_counts[NEVER_RAN] += 1
            return None
        self.warning_counts[STILL_RUNNING] += _is_running(cells)
        gpus, cpus, memory, nodes = self._resources(cells)
        self.warning_counts[ASKS_NOTHING] += not (gpus or cpus or memory)
        name, number, queue, user = (cells.get(field, "")[:LONGEST_VALUE] for field in ("name", "id", "queue", "user"))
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
        )

    def _duration(self, cells: Mapping[str, str]) -> float | None:
        duration = self._read(cells, "duration", lambda text, unit: self._format.duration(text, unit or "s"))
        if duration is None:
            start, end = self._read(cells, "start", self._moment), self._read(cells, "end", self._moment)
            if start is None or end is None:
                return None
            if (duration := end - start) < 0:
                raise self._fault("end", f"expected a time after the start, {cells['start']}, got {show(cells['end'])}")
        if duration > _LONGEST_SECONDS:
            raise FieldError("", "expected a run time of under 100 years")
        return duration

    def _resources(self, cells: Mapping[str, str]) -> tuple[int, float, float, int]:
        formats = self._format
        held = self._read(cells, "tres", self._tres) or self._read(cells, "requested-tres", self._tres) or {}
        nodes = int(held.get("node") or self._read(cells, "nodes", lambda text, _: formats.count(text)) or 0)
        cpus = held.get("cpu") or self._read(cells, "cpus", lambda text, _: formats.cpus(text)) or 0
        gpus = held.get("gpu") or self._read(cells, "gpus", self._gpus)
        gpus = gpus or (self._read(cells, "gpus-per-node", self._gpus) or 0) * (nodes or 1)

        def size(text: str, unit: str) -> float:
            if self._table.is_slurm and text[-1] in "nc?":  # for each node or CPU, until Slurm 21.08
                return formats.size(text[:-1], "m") * (cpus if text[-1] == "c" else nodes or 1)
            return formats.size(text, unit)

        memory = held.get("mem") or self._read(cells, "memory", size) or 0
        limits = ("GPUs", gpus, _MOST_GPUS), ("nodes", nodes, MOST_PODS), ("CPUs", cpus, _MOST_CPUS)
        for name, amount, most in (*limits, ("bytes of memory", memory, _MOST_BYTES)):
            if amount > most:
                raise FieldError("", f"expected at most {most:,} {name} in a job, got {amount:,.0f}")
        return int(gpus), cpus, memory, nodes

    def _read(self, cells: Mapping[str, str], field: str, reader: Callable[[str, str], T]) -> T | None:
        if is_nothing(text := cells.get(field, "")):
            return None
        title = self._table.columns[field].title
        if len(text) > LONGEST_VALUE:
            raise self._fault(field, f"expected at most {LONGEST_VALUE:,} characters, got {show(text)}")
        if text.endswith("+") and (self._table.is_clipped or self._table.is_slurm) and field != "limit":
            raise self._fault(field, f"{show(text)} is cut short: give sacct -P, or a width such as {title}%80")
        try:
            return reader(text, self._units[field])
        except FieldError as error:
            raise self._fault(field, error.message) from None

    def _fault(self, field: str, message: str) -> FieldError:
        return FieldError(self._table.columns[field].title, message)

    def _moment(self, text: str, unit: str) -> float:
        if moment := self._format.moment(text):
            clock, seconds = f"a date with {'a' if moment.tzinfo else 'no'} time zone", epoch_seconds(moment)
        else:
            clock, seconds = "a number", self._format.duration(text, unit or "s")
            while not unit and seconds >= 10**11:  # since 1970, in milliseconds or finer
                seconds /= 1000
        self._first_clock = self._first_clock or clock
        if clock != self._first_clock:
            raise FieldError("", f"expected {self._first_clock}, as in the first row, got {show(text)}")
        return seconds

    def _limit(self, text: str, unit: str) -> float:
        if text.lower() in _NO_LIMIT or text.startswith("Partition"):
            return 0
        if text.endswith("+"):  # of 100 days or more, less the last digits of its seconds
            text = text.rpartition(":")[0] + ":00"
        # Where run times are in another unit, seconds would be a guess.
        return min(self._format.duration(text, unit or ("" if self._duration_unit else "s")), 1e9)

    def _gpus(self, text: str, _unit: str) -> int:
        if ":" not in text and "=" not in text:
            return self._format.count(text)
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


def _follows_as_step(cells: Mapping[str, str], job: Mapping[str, str]) -> bool:
    """A step never waits. The other tasks of an array, whose IDs are cut short alike, share a name and a `Submit`."""
    is_alike = all(cells.get(field) == job.get(field) for field in ("name", "submit"))
    has_same_id = "id" in cells and job.get("id", "").startswith(cells["id"][:-1])
    return has_same_id and not is_alike and cells["submit"] == cells.get("start", cells["submit"])
