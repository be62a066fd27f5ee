"""Runs `pumice run` on a real API server while work comes and goes. It reads /proc, so it needs Linux."""

import http.client
import json
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import count
from typing import NamedTuple

import click

from benchmarks import census, traffic
from benchmarks.census import CAPPED, growing
from benchmarks.processes import cpu_seconds, resident_mebibytes
from benchmarks.workloads import Json
from testbed.binaries import SetupError
from testbed.cluster import Cluster
from testbed.control_plane import ApiError, ControlPlane, free_ports
from testbed.kubelets import Kubelets

_STAGGER = 4  # steps from the start of one shift to that of the next
_WARM_UP = 0.4  # of the rounds
_MOST_GROWTH = 0.03  # of resident memory, after that
_PATIENCE_SECONDS = 180
_BOUND, _EVICTED = (f'pumice_writes_total{{outcome="done",write="{name}"}}' for name in ("Bind", "Evict"))
_ROW = "{:>7}{:>8}{:>9}{:>8}{:>9}{:>12}{:>11}"


class Sample(NamedTuple):
    mebibytes: float
    metrics: dict[str, float]
    census: Counter[str]


@click.command()
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=20, show_default=True)
@click.option("--shifts", type=click.IntRange(1), default=6, show_default=True, help="Teams in a round.")
@click.option("--step", type=click.FloatRange(0.1), default=0.75, show_default=True, help="Seconds between arrivals.")
def main(minutes: float, shifts: int, step: float) -> None:
    """After each round the cluster is as it began, and the process is measured."""
    samples: list[Sample] = []
    with ControlPlane() as plane, Kubelets(plane):
        cluster = Cluster(plane)
        plane.start_controller_manager()
        scheduler = _Scheduler(cluster)
        cluster.create(*traffic.standing())
        click.echo(_ROW.format("minute", "bound", "evicted", "MiB", "series", "references", "in caches"))
        began, numbers = time.monotonic(), count()
        while time.monotonic() < began + 60 * minutes:
            _play(cluster, [traffic.shift(next(numbers), step) for _ in range(shifts)], step)
            samples.append(sample := scheduler.sample_at_rest())
            capped = sum(size for name, size in sample.census.items() if name.startswith(CAPPED))
            work = (f"{sample.metrics.get(name, 0):,.0f}" for name in (_BOUND, _EVICTED))
            held = f"{sample.mebibytes:.1f}", len(sample.metrics), f"{sample.census.total() - capped:,}", f"{capped:,}"
            click.echo(_ROW.format(f"{(time.monotonic() - began) / 60:.1f}", *work, *held))
        lines = scheduler.log().count("\n")
        click.echo(f"{cpu_seconds(scheduler.process.pid):.0f} s of CPU, {lines} lines of log")
    if faults := list(_faults(samples, len(samples) * shifts)):
        raise click.ClickException("\n".join(faults))


def _faults(samples: list[Sample], shifts: int) -> Iterator[str]:
    warm, last = samples[int(_WARM_UP * len(samples)) :], samples[-1]
    if len(warm) < 3:
        yield "too few rounds to judge by: give more --minutes"
        return
    if last.metrics.get(_BOUND, 0) < 8 * shifts or last.metrics.get(_EVICTED, 0) < shifts / 2:
        yield "too few pods were bound or evicted"
    if last.metrics["pumice_faults_total"]:
        yield "the engine met a fault"
    third = len(warm) // 3  # caches fill and are emptied, so only peaks compare
    first, most = (max(each.mebibytes for each in part) for part in (warm[:third], warm[third:]))
    click.echo(f"after warm-up, peak memory went from {first:.1f} to {most:.1f} MiB: {most / first - 1:+.1%}")
    if most > first * (1 + _MOST_GROWTH):
        yield f"memory grew by over {_MOST_GROWTH:.0%}"
    series = [Counter(name.partition("{")[0] for name in each.metrics) for each in warm]
    for name, peaks in (growing(series) | growing([each.census for each in warm])).items():
        yield f"{name} grows: {peaks}"


def _play(cluster: Cluster, shifts: list[list[traffic.Visit]], step_seconds: float) -> None:
    began = time.monotonic()
    for step in range(traffic.STEPS + _STAGGER * (len(shifts) - 1)):
        time.sleep(max(0, began + step * step_seconds - time.monotonic()))
        for position, visits in enumerate(shifts):
            own_step = step - position * _STAGGER
            cluster.create(*(each.manifest for each in visits if each.comes == own_step))
            for visit in visits:
                if visit.goes == own_step:
                    _delete(cluster, visit.manifest)


def _delete(cluster: Cluster, manifest: Json) -> None:
    metadata, kind = manifest["metadata"], f"{manifest['apiVersion']}/{manifest['kind']}"
    try:
        cluster.delete(kind, metadata["name"], metadata.get("namespace", "default"))
    except ApiError as error:
        if error.status != 404:  # it was evicted
            raise


class _Scheduler:
    def __init__(self, cluster: Cluster) -> None:
        folder = cluster.plane.folder
        [self._port] = free_ports(1)
        self._census, config = folder / "census.json", folder / "volcano.yaml"
        self._log = folder / f"{sys.executable.rpartition('/')[2]}.log"
        config.write_text(traffic.CONFIGURATION)
        flags = f"--kubeconfig={cluster.pumice_kubeconfig()}", f"--config={config}", f"--listen=127.0.0.1:{self._port}"
        self.process = cluster.plane.spawn(sys.executable, census.__file__, str(self._census), "run", *flags)
        self._await("start", lambda: "scheduling" in self.log())
        self._namespaces = len(cluster.all("Namespace"))

    def log(self) -> str:
        return self._log.read_text()

    def sample_at_rest(self) -> Sample:
        self._await("come to rest", self._is_at_rest)
        self._census.unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        self._await("take a census", self._census.exists)
        held = Counter(json.loads(self._census.read_text()))
        return Sample(resident_mebibytes(self.process.pid), self._metrics(), held)

    def _is_at_rest(self) -> bool:
        metrics = self._metrics()
        writes = sum(value for name, value in metrics.items() if name.startswith("pumice_unfinished_writes"))
        return not writes and metrics['pumice_objects{kind="Namespace"}'] == self._namespaces

    def _metrics(self) -> dict[str, float]:
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        pairs = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in pairs}

    def _await(self, what: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError):
                if is_done():
                    return
            time.sleep(0.5)
        raise click.ClickException(f"pumice did not {what}\n{self.log()[-3000:]}")


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        raise SystemExit(f"Error: {error}") from None
