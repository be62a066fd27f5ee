"""The longest time for which `pumice run` holds its event loop, through a real API server.

Times are the CPU time of this process, in which pumice runs, so other work on the machine hardly changes them.
"""

import asyncio
import gc
import json
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import click

from benchmarks.loads.preemptors import full_cluster
from benchmarks.workloads import Json
from pumice.live.driver import Driver
from pumice.live.kube.kubeconfig import find_endpoint
from pumice.live.service import Settings, serve
from testbed.binaries import SetupError
from testbed.cluster import Cluster
from testbed.control_plane import ApiError, ControlPlane

_MOST_PAUSE_SECONDS = 0.1
_TICK_SECONDS = 0.002
_QUIET_SECONDS = 5
_NEEDED_FIRST = ("Namespace", "PriorityClass")


class Stopwatch:
    """An observer of a driver, which keeps the longest time of each kind and stops the driver once it is quiet."""

    def __init__(self, most_seconds: int) -> None:
        self.longest: dict[str, float] = {"event loop": 0}
        self.stop = asyncio.Event()
        self._most_seconds = most_seconds
        self._collection_began = 0.0

    @asynccontextmanager
    async def attend(self, driver: Driver) -> AsyncIterator[None]:
        self.writes, run = driver.counters.writes, driver.thread.run
        driver.thread.run = lambda step, **options: run(self._timed(step), **options)
        tasks = [asyncio.create_task(each) for each in (self._tick(), self._stop_when_quiet(driver))]
        gc.callbacks.append(self._collecting)
        yield
        gc.callbacks.remove(self._collecting)
        for task in tasks:
            task.cancel()

    def changed(self, old: object, new: object) -> None: ...

    def wrote(self, effect: object) -> None: ...

    def _note(self, name: str, seconds: float) -> None:
        self.longest[name] = max(self.longest.get(name, 0), seconds)

    def _timed(self, step: Callable[[], Any]) -> Callable[[], Any]:
        def timed() -> Any:
            began = time.thread_time()
            result = step()
            self._note(f"step: {getattr(step, 'func', step).__name__.strip('_')}", time.thread_time() - began)
            return result

        return timed

    def _collecting(self, phase: str, _: object) -> None:
        if phase == "start":
            self._collection_began = time.thread_time()
        else:
            self._note("garbage collection", time.thread_time() - self._collection_began)

    async def _tick(self) -> None:
        while True:
            before = time.process_time()
            await asyncio.sleep(_TICK_SECONDS)
            self._note("event loop", time.process_time() - before)

    async def _stop_when_quiet(self, driver: Driver) -> None:
        while not (driver.is_leading and driver.is_current):
            await asyncio.sleep(0.1)
        deadline = time.monotonic() + self._most_seconds
        quiet_since = time.monotonic()
        while time.monotonic() < min(deadline, quiet_since + _QUIET_SECONDS):
            await asyncio.sleep(0.1)
            await driver.thread.idle()
            is_writing = driver.outbox.bindings.unfinished or driver.outbox.actions.unfinished
            is_deciding = driver.supervisor.engine.scheduler.backlog.is_awake
            if is_writing or is_deciding or "step: report" not in self.longest:
                quiet_since = time.monotonic()
        self.stop.set()


def load(cluster: Cluster, objects: list[Json]) -> None:
    """All at once, whatever the simulator's annotations say. No kubelets run, so no pod gets a grace period."""

    def create(manifest: Json) -> None:
        spec = manifest.get("spec", {})
        pods = [spec] if manifest["kind"] == "Pod" else [task["template"]["spec"] for task in spec.get("tasks", ())]
        for pod in pods:
            pod["terminationGracePeriodSeconds"] = 0
        try:
            cluster.create(manifest)
        except ApiError as error:
            if error.status != 409:  # a later version of an object
                raise

    namespaces = {each["metadata"].get("namespace", "default") for each in objects}
    objects = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in namespaces] + objects
    with ThreadPoolExecutor(8) as pool:
        for is_first in (True, False):
            list(pool.map(create, [each for each in objects if (each["kind"] in _NEEDED_FIRST) == is_first]))


@click.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--config", "configs", multiple=True, help="As for `pumice run`.")
@click.option("--nodes", type=click.IntRange(53), default=5000, show_default=True, help="If there is no FILE.")
@click.option("--seconds", type=click.IntRange(1), default=300, show_default=True, help="Then it is stopped.")
def main(file: Path | None, configs: tuple[str, ...], nodes: int, seconds: int) -> None:
    """Schedules FILE, a JSON List, or else a full cluster. Fails if the loop is held for over 100 ms."""

    async def schedule(kubeconfig: Path) -> Stopwatch:
        stopwatch = Stopwatch(seconds)
        settings = Settings(scheduler_names=("volcano", "default-scheduler"), config_files=configs, leader_elect=False)
        await serve(find_endpoint(str(kubeconfig)), settings, stopwatch.stop, stopwatch)
        return stopwatch

    with ControlPlane() as plane:
        cluster = Cluster(plane)
        load(cluster, json.loads(file.read_text())["items"] if file else full_cluster(nodes, 2 * nodes // 5))
        stopwatch = asyncio.run(schedule(cluster.pumice_kubeconfig()))
    click.echo(
        ", ".join(f"{count:,} {write} {outcome}" for (write, outcome), count in sorted(stopwatch.writes.items()))
    )
    for name, longest in sorted(stopwatch.longest.items()):
        click.echo(f"{1000 * longest:>8,.0f} ms  {name}")
    if stopwatch.longest["event loop"] > _MOST_PAUSE_SECONDS:
        raise click.ClickException("the event loop was held for over 100 ms")


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        raise SystemExit(f"Error: {error}") from None
