"""Text for a terminal. Everything passes through here as plain text, so a name cannot carry markup or an escape."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pumice.report.words import escaped

Span = str | tuple[str, str]
"""Text, or text and its style."""

# Nothing is wrapped in a pipe: grep finds a whole message, whatever the window that it was redirected from.
_WIDTH_OF_A_PIPE = 2**16


class Page:
    """Headings, lines and tables, gathered and then rendered for a terminal or a pipe."""

    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, width=None if stream.isatty() else _WIDTH_OF_A_PIPE)
        self._parts: list[RenderableType] = []

    @property
    def width(self) -> int:
        return self._console.width

    def heading(self, *spans: Span) -> None:
        self.gap()
        self._parts.append(_text(spans, "bold"))

    def gap(self) -> None:
        if self._parts:
            self._parts.append(Text())

    def line(self, *spans: Span, indent: int = 2) -> None:
        self._parts.append(Padding.indent(_text(spans), indent))

    def sentences(self, message: str, indent: int = 2) -> None:
        """A line for each, since a long message is hard to read as one paragraph."""
        for sentence in re.split(r"(?<=\.) (?=[A-Z0-9])", message):
            self.line(sentence, indent=indent)

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[Span]], *, indent: int = 2) -> None:
        """A header that starts with `>` aligns its column to the right."""
        table = Table(box=None, pad_edge=False, header_style="dim")
        for header in headers:
            right = header.startswith(">")
            table.add_column(_text([header.removeprefix(">")]), justify="right" if right else "left", overflow="fold")
        for row in rows:
            table.add_row(*(_text([cell]) for cell in row))
        self._parts.append(Padding.indent(table, indent))

    def render(self) -> bytes:
        with self._console.capture() as captured:
            for part in self._parts:
                self._console.print(part)
        return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()).encode()


def _text(spans: Iterable[Span], style: str = "") -> Text:
    styled = ((span, "") if isinstance(span, str) else span for span in spans)
    return Text.assemble(*((escaped(words), own) for words, own in styled), style=style)
