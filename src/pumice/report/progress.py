"""A line that shows how far a simulation has come. It looks at the run from its own thread, so the run pays nothing."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TextIO

from pumice.report.words import counted, duration
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.input.script import Script


def progress(
    stream: TextIO, cluster: FakeCluster, script: Script, until: float | None
) -> AbstractContextManager[object]:
    if not stream.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")
    horizon = script.arrivals[-1][0] - script.start if until is None and script.arrivals else until or 0

    def line() -> Spinner:
        elapsed = cluster.server.now - script.start
        share = f" of {duration(horizon)} ({elapsed / horizon:.0%})" if elapsed < horizon else ""
        spinner.text = Text(f"Simulating: {duration(elapsed)}{share}, {counted(len(cluster.journal), 'change')}")
        return spinner

    console = Console(file=stream)
    return Live(console=console, get_renderable=line, transient=True, redirect_stdout=False, redirect_stderr=False)
