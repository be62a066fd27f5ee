"""Runs `pumice simulate` from a checkout, and measures the whole command. It needs Linux."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from benchmarks.quality import Quality, judge
from benchmarks.workloads import Json

_MOST_RUNS, _ENOUGH_SECONDS = 3, 10


@dataclass(frozen=True)
class Load:
    """An input to `simulate`."""

    manifests: Callable[[], Iterable[Json]]
    config: Path | None = None
    until: int | None = None
    preset: str = ""


@dataclass(frozen=True)
class Cost:
    """What one whole command used, and the summary that it printed."""

    cpu_seconds: float
    mebibytes: float
    summary: Json


class Checkout:
    """An installed pumice. With `saved`, a result that this file has for the same commit and input is used again."""

    def __init__(self, folder: Path | None = None, saved: Path | None = None) -> None:
        self._python = str(folder / ".venv/bin/python") if folder else sys.executable
        self._saved = saved
        # Each runs from bytecode, as an installed program does, and nothing is written into the checkout.
        self._bytecode = tempfile.TemporaryDirectory()
        self._environment = os.environ | {"PYTHONPYCACHEPREFIX": self._bytecode.name, "PYTHONDONTWRITEBYTECODE": ""}
        self._results: Json = json.loads(saved.read_text()) if saved and saved.exists() else {}
        head = ["git", "-C", str(folder), "rev-parse", "--short", "HEAD"]
        self.name = subprocess.check_output(head, text=True).strip() if folder else "this checkout"

    def cost(self, load: Load) -> Cost:
        """The least of a few runs, unless one takes long."""

        def measure(arguments: list[str]) -> Json:
            if not any(Path(self._bytecode.name).iterdir()):
                self._simulate([*arguments, "--summary", "--until", "1s"])
            runs: list[Cost] = []
            while len(runs) < _MOST_RUNS and sum(run.cpu_seconds for run in runs) < _ENOUGH_SECONDS:
                cpu_seconds, mebibytes, output = self._simulate([*arguments, "--summary"])
                runs.append(Cost(cpu_seconds, mebibytes, output["summary"]))
            return asdict(min(runs, key=lambda run: run.cpu_seconds))

        return Cost(**self._result("cost", load, measure))

    def quality(self, load: Load) -> Quality:
        def measure(arguments: list[str]) -> Json:
            *_, output = self._simulate(arguments)
            end = load.until or output["summary"]["simulatedSeconds"]
            return asdict(judge(load.manifests(), output["events"], end))

        return Quality(**self._result("quality", load, measure))

    def _result(self, figure: str, load: Load, measure: Callable[[list[str]], Json]) -> Json:
        with _written(load) as (arguments, digest):
            key = f"{self.name} {figure} {digest}"
            if key not in self._results:
                self._results[key] = measure(arguments)
                if self._saved:
                    self._saved.write_text(json.dumps(self._results, indent=2) + "\n")
        result: Json = self._results[key]
        return result

    def _simulate(self, arguments: list[str]) -> tuple[float, float, Json]:
        with tempfile.TemporaryFile() as output:
            command = [self._python, "-m", "pumice", "simulate", "-o", "json", *arguments]
            child = os.posix_spawn(
                self._python, command, self._environment, file_actions=[(os.POSIX_SPAWN_DUP2, output.fileno(), 1)]
            )
            _, status, usage = os.wait4(child, 0)
            if status:
                raise click.ClickException(f"{self.name} failed, with exit code {os.waitstatus_to_exitcode(status)}")
            output.seek(0)
            return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, json.load(output)


@contextmanager
def _written(load: Load) -> Iterator[tuple[list[str], str]]:
    """The arguments that give the load to `simulate`, and a digest of all that is in it."""
    with tempfile.NamedTemporaryFile("w+b", suffix=".json") as file:
        # An object at a time, since a child's peak memory is never reported as less than its parent's.
        file.write(b'{"apiVersion": "v1", "kind": "List", "items": [')
        file.writelines(b",\n" * bool(index) + json.dumps(each).encode() for index, each in enumerate(load.manifests()))
        file.write(b"]}")
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256")
        arguments = ["-f", file.name]
        if load.config:
            arguments += ["--config", str(load.config)]
            digest.update(load.config.read_bytes())
        if load.preset:
            arguments += ["--config", load.preset]
            digest.update(load.preset.encode())
        if load.until:
            arguments += ["--until", f"{load.until}s"]
            digest.update(str(load.until).encode())
        yield arguments, digest.hexdigest()[:16]
