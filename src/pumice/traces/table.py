"""From a job log's text to rows of cells: finding the header, and how the lines are divided."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pumice.api.errors import InputError, Problem
from pumice.api.wire import printable, show
from pumice.traces.columns import Column, find_columns
from pumice.traces.misnamed import misnamed
from pumice.traces.public import PublicFormat, public_format

SACCT_COMMAND = (
    "sacct -a -X -P -D -S START -o JobID,JobName,User,Account,Submit,Eligible,Start,Elapsed,Timelimit,AllocTRES,State"
)

_MOST_TITLE_LINES = 100
_SAMPLE_ROWS = 500  # by which a column is judged
_SEPARATORS = ",;\t| "
_SLURM_TITLES = (
    *({title} for title in ("JobIDRaw", "ElapsedRaw", "AllocTRES", "ReqTRES", "AllocCPUS")),
    *({"JobID", title} for title in ("Elapsed", "NCPUS", "ReqCPUS", "NNodes")),
)
_RESOURCES = {"gpus", "gpus-per-node", "gpu-share", "cpus", "cpus-per-node", "tres", "requested-tres"}
_RULER = re.compile(r"-+(?: +-+)+ *")
_TIME_ALONE = re.compile(r"[0-9]{1,2}:[0-9:.,]+ ?[A-Za-z]*")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|average|mean)\b.*", re.IGNORECASE)
_TOTAL_ALONE = re.compile(r"(Grand )?(Totals?|TOTALS?|total|Sum|Summe):?")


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
    public: PublicFormat | None = None
    misnamed: Sequence[tuple[str, str, str]] = ()  # a title, the field that it is not, and what it holds
    splits_cpus: bool = False  # a job's CPUs may be on any number of nodes


_Lines = Iterator[tuple[int, list[str]]]


class Layout(NamedTuple):
    """One way to read a file: which line is its header, and how its lines divide."""

    header: int  # the index of its line
    titles: list[str]
    separator: str  # none for fixed widths
    split: Callable[[Sequence[str]], _Lines]

    def rows(self, lines: Sequence[str]) -> _Lines:
        """The cells of each line below the header, with its number."""
        return ((self.header + 2 + index, cells) for index, cells in self.split(lines[self.header + 1 :]))

    def check(self, cells: Sequence[str], columns: Mapping[str, Column], line: Problem) -> None:
        """Raises `InputError` unless the cells match the header. `line` has the line's text for its message."""
        if len(cells) <= max(each.position for each in columns.values()) or any(cells[len(self.titles) :]):
            width = max(position for position, title in enumerate(self.titles) if title) + 1
            message = f"expected {width} values as in the header, got {len(cells)}: {show(line.message)}"
            advice = "; quote any that hold the separator" if len(cells) > width else ""
            raise InputError([replace(line, message=message + advice)])


def find_layout(lines: Sequence[str], known_titles: Callable[[Sequence[str]], int]) -> Layout | None:
    """The one whose header has the most titles that are known."""
    layout = max(_layouts(lines), key=lambda each: known_titles(each.titles), default=None)
    return layout if layout and known_titles(layout.titles) else None


def read_table(text: str, file: str, chosen: Mapping[str, str]) -> Table:
    lines = text.split("\n")
    if (layout := find_layout(lines, lambda titles: len(find_columns(titles, chosen)))) is None:
        message = "has no header that names its columns: expected a line such as submit,duration,gpus"
        raise InputError([Problem(f"{message}. For sacct, leave out -n", file)])
    titles, header = layout.titles, Problem("", file, layout.header + 1)
    is_slurm, public = any(each <= set(titles) for each in _SLURM_TITLES), public_format(titles)
    sample = [] if is_slurm else _sample(layout, lines)
    columns, notes = _columns_by_values(titles, sample, chosen, public)
    columns = _checked(columns, titles, chosen, header, is_slurm, notes)
    # sacct quotes nothing, not even a value that holds its separator.
    unquoted = columns.get({"|": "name", ",": "tres"}.get(layout.separator, "")) if is_slurm else None
    rows, is_total = [], False
    for number, cells in layout.rows(lines):
        if is_no_row(cells, titles, columns["submit"].position):
            continue
        if unquoted and (extra := len(cells) - len(titles)) > 0:
            parts = slice(unquoted.position, unquoted.position + extra + 1)
            cells[parts] = [layout.separator.join(cells[parts])]
        if len(cells) != len(titles):
            layout.check(cells, columns, Problem(lines[number - 1], file, number))
        by_field = {field: _plain(cells[each.position]) for field, each in columns.items()}
        if "date" in by_field and _TIME_ALONE.fullmatch(by_field["submit"]):
            by_field["submit"] = f"{by_field['date']} {by_field['submit']}"
        rows.append(Row(number, by_field))
        is_total = bool(_TOTAL_ALONE.fullmatch(next(filter(None, cells))))
    if is_total:  # where times are numbers, it has their sum
        rows.pop()
    has_points = is_slurm or layout.separator in ","
    return Table(columns, rows, _unread(titles, columns), is_slurm, not layout.separator, has_points, public, notes)


def table_of(
    format_name: str,
    titles: Sequence[str],
    rows: Iterable[tuple[int | None, Sequence[str]]],
    file: str,
    chosen: Mapping[str, str],
    *,
    is_slurm: bool = False,
    splits_cpus: bool = False,
) -> Table:
    """For a format that is no table itself. Each row has its line, if that is known."""
    columns = _checked(find_columns(titles, chosen), titles, chosen, Problem("", file), is_slurm)
    by_field = [Row(line, {field: cells[each.position] for field, each in columns.items()}) for line, cells in rows]
    public = None if is_slurm else PublicFormat(format_name, "", {})
    return Table(columns, by_field, _unread(titles, columns), is_slurm, public=public, splits_cpus=splits_cpus)


def _sample(layout: Layout, lines: Sequence[str]) -> list[list[str]]:
    """Whole rows, from all through the file: the first of a log may all be alike."""
    body = lines[layout.header + 1 :]
    rows = (cells for _, cells in layout.split(body[:: len(body) // _SAMPLE_ROWS + 1]))
    return [each for each in rows if len(each) >= len(layout.titles) and not is_no_row(each, layout.titles, len(each))]


def _columns_by_values(
    titles: Sequence[str], sample: Sequence[Sequence[str]], chosen: Mapping[str, str], public: PublicFormat | None
) -> tuple[dict[str, Column], list[tuple[str, str, str]]]:
    """Where its values contradict a column's title, the next best column is tried."""
    ruled_out: dict[tuple[str, int], str] = {}
    while True:
        columns = find_columns(titles, chosen, public, ruled_out)
        values = {field: [_plain(cells[each.position]) for cells in sample] for field, each in columns.items()}
        wrong = {
            (field, columns[field].position): holds
            for field, holds in misnamed(columns, titles, values)
            if field not in chosen and not (public and field in public.columns)
        }
        if not wrong:
            return columns, [(titles[position], field, holds) for (field, position), holds in ruled_out.items()]
        ruled_out |= wrong


def _checked(
    columns: dict[str, Column],
    titles: Sequence[str],
    chosen: Mapping[str, str],
    place: Problem,
    is_slurm: bool,
    notes: Sequence[tuple[str, str, str]] = (),
) -> dict[str, Column]:
    if faults := list(_header_faults(titles, columns, chosen, is_slurm)):
        hints = "".join(f". The column {printable(title)} holds {holds}" for title, _, holds in notes)
        raise InputError(replace(place, message=fault + hints) for fault in faults)
    if is_slurm and "Eligible" in titles and "submit" not in chosen and columns["submit"].title != "Eligible":
        columns["eligible"] = Column(titles.index("Eligible"), "Eligible", "")
    return columns


def _unread(titles: Sequence[str], columns: Mapping[str, Column]) -> list[str]:
    used = {each.position for each in columns.values()}
    return [title for position, title in enumerate(titles) if title and position not in used]


def _layouts(lines: Sequence[str]) -> Iterator[Layout]:
    """Every way to read one of the first lines as the header."""
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        below = lines[index + 1] if index + 1 < len(lines) else ""
        if len(line) > 10_000 or not line.strip():
            continue
        if below.startswith("-") and _RULER.fullmatch(below):
            fixed = partial(_fixed_width, [each.span() for each in re.finditer("-+", below)])
            yield Layout(index, next(fixed([line]))[1], "", fixed)
            continue
        for separator in _SEPARATORS:
            if separator in line:
                split = partial(_delimited, separator, separator != "|" or '"' in line)
                yield Layout(index, next(split([line]))[1], separator, split)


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


def is_no_row(cells: Sequence[str], titles: Sequence[str], time: int) -> bool:
    """A blank line, a ruler, a comment, the header again, or a total. A real row has a time at that position."""
    first = next((cell for cell in cells if cell.strip("-=: ") and not cell.startswith("```")), "")
    if not first or cells == titles:
        return True
    if first.startswith("#") and len(cells) != len(titles):
        return True
    has_time = time < len(cells) and any(each.isdigit() for each in cells[time]) and cells[time] != first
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
        "gpus": ("GPUs or CPUs", not _RESOURCES.isdisjoint(columns)),
    }
    if lacking := {field: what for field, (what, is_met) in needs.items() if not is_met and not chosen.get(field)}:
        flags = " ".join(f"--column {field}=TITLE" for field in lacking)
        advice = f"save it with: {SACCT_COMMAND}" if is_slurm else f"say which it is with {flags}"
        yield f"no column says {' or '.join(lacking.values())} among {found}; {advice}"
