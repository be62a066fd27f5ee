"""How the cost of `pumice simulate` grows with its input."""

import gc
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import click
from click.testing import CliRunner

from benchmarks import workloads
from benchmarks.features import SCENARIOS, Scenario
from benchmarks.workloads import Json
from pumice.cli import main as pumice

_MOST_GROWTH = 13  # for ten times the pods: twelve, and what two measurements differ by
_MOST_SECONDS, _MOST_GIBIBYTES = 120, 6
_SMALL_RUNS = 3
_ROW = "{:<18}{:>14}{:>14}{:>8}"


@click.group()
def main() -> None:
    """Use an otherwise idle machine."""


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)), metavar="[SCENARIO]...")
@click.option("--pods", type=click.IntRange(1100), default=1200, show_default=True, help="The smaller size.")
def growth(names: tuple[str, ...], pods: int) -> None:
    """CPU seconds at one size and at ten times that, with reading but without Python's start."""
    click.echo(_ROW.format("scenario", f"{pods:,} pods", f"{10 * pods:,} pods", "ratio"))
    steep = []
    for name in names or SCENARIOS:
        with _saved(SCENARIOS[name](pods)) as small, _saved(SCENARIOS[name](10 * pods)) as large:
            # The first run pays for the imports, so it is never the median.
            before = statistics.median(small.cpu_seconds() for _ in range(_SMALL_RUNS))
            after = large.cpu_seconds()
        click.echo(_ROW.format(name, f"{before:.3f}", f"{after:.3f}", f"{after / before:.1f}"))
        if after > _MOST_GROWTH * before:
            steep.append(name)
    if steep:
        raise click.ClickException(f"over {_MOST_GROWTH} times: {', '.join(steep)}")


@main.command()
@click.option("--nodes", type=click.IntRange(53), default=50_000, show_default=True)
@click.option("--pods", type=click.IntRange(1), default=1_000_000, show_default=True)
@click.option("--workload", type=click.Choice(["basic", "mixed", "unique", "spread", "anti"]), default="mixed")
def largest(nodes: int, pods: int, workload: str) -> None:
    """Time and memory of one whole command, from its start to its last byte. It needs Linux."""
    rng = random.Random(1)
    objects = chain(map(workloads.node, range(nodes)), (workloads.pod(workload, index, rng) for index in range(pods)))
    with tempfile.TemporaryDirectory() as folder:
        arguments = _arguments(Path(folder), objects)
        began = time.monotonic()
        output = subprocess.run([sys.executable, "-m", "pumice", *arguments], stdout=subprocess.PIPE, check=True).stdout
        seconds = time.monotonic() - began
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    gibibytes = usage.ru_maxrss / 2**20
    cost = f"{seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {gibibytes:.2f} GiB"
    click.echo(f"{workload}, {pods:,} pods on {nodes:,} nodes: {cost}")
    _check(output, bound=pods, evicted=0)
    if seconds > _MOST_SECONDS or gibibytes > _MOST_GIBIBYTES:
        raise click.ClickException(f"that is over {_MOST_SECONDS} s or {_MOST_GIBIBYTES} GiB")


class _Saved:
    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self._arguments = _arguments(folder, scenario.objects, scenario.config)
        self._bound, self._evicted = scenario.bound, scenario.evicted

    def cpu_seconds(self) -> float:
        gc.collect()
        began = time.process_time()
        done = CliRunner().invoke(pumice, self._arguments)
        seconds = time.process_time() - began
        if done.exit_code:
            raise click.ClickException(done.stderr[:2000])
        _check(done.stdout_bytes, self._bound, self._evicted)
        return seconds


@contextmanager
def _saved(scenario: Scenario) -> Iterator[_Saved]:
    with tempfile.TemporaryDirectory() as folder:
        yield _Saved(scenario, Path(folder))


def _arguments(folder: Path, objects: Iterable[Json], config: str = "") -> list[str]:
    """Writes the input, an object at a time."""
    with (folder / "cluster.json").open("w") as file:
        file.write('{"apiVersion": "v1", "kind": "List", "items": [')
        file.writelines("," * bool(index) + json.dumps(each) for index, each in enumerate(objects))
        file.write("]}")
    if ":" in config:
        (folder / "config.yaml").write_text(config)
        config = str(folder / "config.yaml")
    return [
        "simulate",
        "-f",
        str(folder / "cluster.json"),
        "--summary",
        "-o",
        "json",
        *["--config", config] * bool(config),
    ]


def _check(output: bytes, bound: int, evicted: int) -> None:
    summary = json.loads(output)["summary"]
    if (summary["bound"], summary["evicted"]) != (bound, evicted):
        raise click.ClickException(f"expected {bound:,} pods bound and {evicted:,} evicted, got {summary}")


if __name__ == "__main__":
    main()
