"""Where a command's result goes: standard output, or a file."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pumice.api.wire import Json
    from pumice.report.page import Page


def write(chunks: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(chunks)
    sys.stdout.buffer.flush()


@contextmanager
def page() -> Iterator[Page]:
    """Printed when the block ends, unless it fails."""
    from pumice.report.page import Page

    text = Page(sys.stdout)
    yield text
    write([text.render()])


def document(content: Json, output: str) -> None:
    """As `kubectl get -o json` or `-o yaml` would print it."""
    if output == "yaml":
        from pumice.install.rendering import render

        write([render([content]).removeprefix("---\n").encode()])
    else:
        import msgspec

        write([msgspec.json.format(msgspec.json.encode(content)), b"\n"])


def save(path: str, chunks: Iterable[bytes]) -> None:
    try:
        with open(path, "wb") as file:
            file.writelines(chunks)
    except OSError as error:
        raise OSError(f"{path}: cannot be written: {(error.strerror or str(error)).lower()}") from None
