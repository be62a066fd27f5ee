"""CSV in which text stays text, in a spreadsheet and on a terminal."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence

from pumice.report.words import escaped

Cell = str | float | None

# Where the separator is a semicolon, as in much of Europe, a spreadsheet starts a new cell after one.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""")


def csv_document(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(headers)
    writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue().encode()


def _inert(text: str) -> str:
    """A spreadsheet takes what follows an apostrophe as text."""
    return _FORMULA.sub(r"\1'", escaped(text))
