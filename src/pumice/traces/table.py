"""From a job log's text to rows of cells: finding the header, and how the lines are divided."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pumice.api.errors import InputError, Problem
from pumice.api.wire import printable, show
from pumice.traces.columns import Column, find_columns

SACCT_COMMAND = (
    "sacct -a -X -P -D -S START -o JobID,JobName,User,Account,Submit,Eligible,Start,Elapsed,Timelimit,AllocTRES,State"
)

_MOST_TITLE_LINES = 100
_SEPARATORS = ",;\t| "
_SLURM_TITLES = (
    *({title} for title in ("JobIDRaw", "ElapsedRaw", "AllocTRES", "ReqTRES", "AllocCPUS")),
    *({"JobID", title} for title in ("Elapsed", "NCPUS", "ReqCPUS", "NNodes")),
)
_RULER = re.compile(r"-+(?: +-+)+ *")
_TIME_ALONE = re.compile(r"[0-9]{1,2}:[0-9:.,]+ ?[A-Za-z]*")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|average|mean)\b.*", re.IGNORECASE)


class Row(NamedTuple):
    """One line of a job log."""

    line: int | None
    cells: dict[str, str]  # by field


@dataclass(frozen=True)
class Table:
    """A job log, split into cells."""

    columns: Mapping[str, Column]
    rows: list[Row]
    unread: Sequence[str] = ()  # the titles of the other columns
    is_slurm: bool = False
    is_clipped: bool = False  # a cell that ends in + is cut short
    has_decimal_points: bool = True  # unless its numbers show otherwise


_Lines = Iterator[tuple[int, list[str]]]


class _Layout(NamedTuple):
    """One way to read a file: which line is its header, and how its lines divide."""

    header: int  # the index of its line
    titles: list[str]
    separator: str  # none for fixed widths
    split: Callable[[Sequence[str]], _Lines]


def read_table(text: str, file: str, chosen: Mapping[str, str]) -> Table:
    lines = text.split("\n")
    layout = max(_layouts(lines), key=lambda each: len(find_columns(each.titles, chosen)), default=None)
    if layout is None or not find_columns(layout.titles, chosen):
        message = "has no header that names its columns: expected a line such as submit,duration,gpus (sacct: drop -n)"
        raise InputError([Problem(message, file)])
    titles = layout.titles
    is_slurm = any(each <= set(titles) for each in _SLURM_TITLES)
    columns = checked_columns(titles, chosen, Problem("", file, layout.header + 1), is_slurm=is_slurm)
    used = {each.position for each in columns.values()}
    rows, first = [], layout.header + 1
    width = max(position for position, title in enumerate(titles) if title) + 1
    # sacct quotes nothing, not even a value that holds its separator.
    unquoted = columns.get({"|": "name", ",": "tres"}.get(layout.separator, "")) if is_slurm else None
    for number, cells in layout.split(lines[first:]):
        if _is_no_job(cells, titles, columns["submit"].position):
            continue
        if unquoted and (extra := len(cells) - len(titles)) > 0:
            parts = slice(unquoted.position, unquoted.position + extra + 1)
            cells[parts] = [layout.separator.join(cells[parts])]
        if len(cells) <= max(used) or any(cells[max(width, len(titles)) :]):
            message = f"expected {width} values as in the header, got {len(cells)}: {show(lines[first + number])}"
            advice = "; quote any that hold the separator" if len(cells) > width else ""
            raise InputError([Problem(message + advice, file, first + number + 1)])
        by_field = {field: _plain(cells[each.position]) for field, each in columns.items()}
        if "date" in by_field and _TIME_ALONE.fullmatch(by_field["submit"]):
            by_field["submit"] = f"{by_field['date']} {by_field['submit']}"
        rows.append(Row(first + number + 1, by_field))
    unread = [title for position, title in enumerate(titles) if title and position not in used]
    return Table(columns, rows, unread, is_slurm, not layout.separator, is_slurm or layout.separator in ",")


def checked_columns(
    titles: Sequence[str], chosen: Mapping[str, str], place: Problem, *, is_slurm: bool
) -> dict[str, Column]:
    columns = find_columns(titles, chosen)
    if faults := list(_header_faults(titles, columns, chosen, is_slurm)):
        raise InputError(replace(place, message=fault) for fault in faults)
    if is_slurm and "Eligible" in titles and "submit" not in chosen and columns["submit"].title != "Eligible":
        columns["eligible"] = Column(titles.index("Eligible"), "Eligible", "")
    return columns


def _layouts(lines: Sequence[str]) -> Iterator[_Layout]:
    """Every way to read one of the first lines as the header."""
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        below = lines[index + 1] if index + 1 < len(lines) else ""
        if len(line) > 10_000 or not line.strip():
            continue
        if below.startswith("-") and _RULER.fullmatch(below):
            fixed = partial(_fixed_width, [each.span() for each in re.finditer("-+", below)])
            yield _Layout(index, next(fixed([line]))[1], "", fixed)
            continue
        for separator in _SEPARATORS:
            if separator in line:
                split = partial(_delimited, separator, separator != "|" or '"' in line)
                yield _Layout(index, next(split([line]))[1], separator, split)


def _delimited(separator: str, is_quoted: bool, lines: Sequence[str]) -> _Lines:
    quote = '"' if is_quoted else None
    given = (line.strip() for line in lines) if separator == " " else lines
    reader, start = csv.reader(given, delimiter=separator, skipinitialspace=True, quotechar=quote), 0
    try:
        for cells in reader:
            # A quote that is never closed would take the rest of the file for one cell.
            is_open = reader.line_num > start + 1 and "".join(lines[start : reader.line_num]).count('"') % 2
            yield start, [lines[start]] if is_open else [cell.strip() for cell in cells]
            start = reader.line_num
    except csv.Error:  # a cell of more than 128 KiB
        yield start, [lines[start]]


def _fixed_width(spans: Sequence[tuple[int, int]], lines: Sequence[str]) -> _Lines:
    for number, line in enumerate(lines):
        data = line.encode()
        # sacct pads to a number of bytes, and other tools to a number of characters.
        if len(data) != len(line) and all(data[end : end + 1] in b" " for _, end in spans):
            yield number, [data[start:end].decode(errors="ignore").strip() for start, end in spans]
        elif all(line[end : end + 1] in " " for _, end in spans):
            yield number, [line[start:end].strip() for start, end in spans]
        else:
            yield number, [line]


def _plain(cell: str) -> str:
    """Full-width digits and the like, in their usual form."""
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell)


def _is_no_job(cells: Sequence[str], titles: Sequence[str], submit: int) -> bool:
    """A blank line, a ruler, a comment, the header again, or a total."""
    first = next((cell for cell in cells if cell.strip("-=: ") and not cell.startswith("```")), "")
    if not first or cells == titles:
        return True
    if first.startswith("#") and len(cells) != len(titles):
        return True
    has_time = submit < len(cells) and any(each.isdigit() for each in cells[submit]) and cells[submit] != first
    return not has_time and (first.startswith("#") or bool(_TOTAL.fullmatch(first)))


def _header_faults(
    titles: Sequence[str], columns: Mapping[str, Column], chosen: Mapping[str, str], is_slurm: bool
) -> Iterator[str]:
    found = ", ".join(printable(title) for title in titles[:30] if title)
    for field, title in chosen.items():
        if title and field not in columns:
            yield f"--column {field}={printable(title)}: there is no such column among {found}"
    for column in columns.values():
        if titles.count(column.title) > 1 and not is_slurm:
            yield f"two columns are named {show(column.title)}: rename the one that should not be read"
    needs = {
        "submit": ("when each job was submitted", "submit" in columns),
        "duration": ("how long each job ran", "duration" in columns or {"start", "end"} <= columns.keys()),
        "gpus": ("GPUs or CPUs", bool({"gpus", "gpus-per-node", "cpus", "tres", "requested-tres"} & columns.keys())),
    }
    if lacking := {field: what for field, (what, is_met) in needs.items() if not is_met and not chosen.get(field)}:
        flags = " ".join(f"--column {field}=TITLE" for field in lacking)
        advice = f"save it with: {SACCT_COMMAND}" if is_slurm else f"say which it is with {flags}"
        yield f"no column says {' or '.join(lacking.values())} among {found}; {advice}"
