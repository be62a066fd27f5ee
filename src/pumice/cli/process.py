"""Settings of the whole process, which save a short command a good part of its time."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import click


class OwnProcess:
    """The click context's object when the process runs this one command and exits, as it does outside tests."""

    def __init__(self) -> None:
        # Before numpy is imported, or it starts a thread for each core. They spin, and no array here is worth sharing.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@contextmanager
def collector_paused() -> Iterator[None]:
    """Nearly all that a run allocates lives to its end, so the cycle collector would only scan it over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if click.get_current_context().find_object(OwnProcess):
            gc.freeze()  # or the interpreter scans it all, and frees it piece by piece, on its way out
        if was_enabled:
            gc.enable()
