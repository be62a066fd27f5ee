"""Times the pages at 5,000 nodes and 100,000 jobs: writing one, using it in Firefox, and serving it live."""

import asyncio
import gc
import json
import random
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import click
from msgspec.structs import replace

from benchmarks.workloads import Json, node
from pumice.api.admission import prepare
from pumice.api.kinds import NODE, POD
from pumice.engine import Engine
from pumice.live.engine_thread import EngineThread
from pumice.live.memory import short_collections
from pumice.policy.defaults import DEFAULT_POLICY
from pumice.report.html.dashboard import Dashboard
from testbed.browser import firefox

_GPU, _QUEUES, _WAVES = "nvidia.com/gpu", 8, 48
_MOST_LOAD_SECONDS, _MOST_ACTION_SECONDS, _MOST_STALL_SECONDS = 3.0, 0.5, 0.05

_ACTIONS = {
    "move the moment": "Object.assign(byId('moment'), {value: 300}).dispatchEvent(new Event('input'))",
    "scroll the jobs": "Object.assign(byId('timeline'), {scrollTop: 1e6}).dispatchEvent(new Event('scroll'))",
    "find a job": "Object.assign(byId('job-filter'), {value: '7'}).dispatchEvent(new Event('input'))",
    "next node": "byId('map').dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowRight'}))",
    "zoom in": "byId('zoom-in').click()",
    "choose a queue": "byId('legend').firstChild.click()",
}
_UNTIL_PAINTED = """
const byId = (id) => document.getElementById(id), began = performance.now();
%s;
requestAnimationFrame(() => setTimeout(() => arguments[0]((performance.now() - began) / 1000)));
"""


def gpu_node(index: int) -> Json:
    made = node(index)
    made["spec"], made["status"]["allocatable"][_GPU] = {}, "8"
    return made


def job(index: int, rng: random.Random, gpus: int | None = None) -> Json:
    """Twenty to a node keep a cluster about full for a day."""
    wave = int(rng.triangular(0, _WAVES))
    annotations = {
        "sim.pumice/submit-at": f"{30 * wave}m",
        "sim.pumice/run-for": f"{30 * rng.randint(1, 8)}m",
        "scheduling.volcano.sh/queue-name": f"team-{int(rng.triangular(0, _QUEUES, wave * _QUEUES / _WAVES))}",
    }
    limits = {"cpu": "1", _GPU: str(rng.choice((1, 1, 2, 4, 8)) if gpus is None else gpus)}
    spec = {"containers": [{"name": "main", "image": "work:1", "resources": {"limits": limits}}]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"job-{index}", "annotations": annotations},
        "spec": spec,
    }


def cpu_seconds(*arguments: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "pumice", *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def write(folder: Path, nodes: int, jobs: int) -> Path:
    rng, cluster, page = random.Random(1), folder / "cluster.json", folder / "page.html"
    head = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
    queues = [head | {"metadata": {"name": f"team-{index}"}} for index in range(_QUEUES)]
    objects = [*queues, *map(gpu_node, range(nodes)), *(job(index, rng) for index in range(jobs))]
    cluster.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    plain, paged = (
        cpu_seconds("simulate", "-f", cluster, "--summary", "-o", "json", *more) for more in ((), ("--html", page))
    )
    click.echo(f"simulate: {plain:.1f} s of CPU, and {paged:.1f} s with --html; {page.stat().st_size / 1e6:.1f} MB")
    return page


def use(page: Path, jobs: int) -> list[str]:
    """Returns what was too slow."""
    with firefox(page.with_suffix(".log")) as browser:
        began = time.monotonic()
        browser.get(page.as_uri())
        browser.execute_async_script(_UNTIL_PAINTED % "")
        times = {"load": time.monotonic() - began}
        if (listed := browser.find_element("id", "job-count").text) != f"{jobs:,}":
            raise click.ClickException(f"the page lists {listed or 'no'} jobs")
        times |= {name: browser.execute_async_script(_UNTIL_PAINTED % code) for name, code in _ACTIONS.items()}
    click.echo("Firefox: " + ", ".join(f"{name} {1000 * seconds:,.0f} ms" for name, seconds in times.items()))
    return [
        name for name, took in times.items() if took > (_MOST_LOAD_SECONDS if name == "load" else _MOST_ACTION_SECONDS)
    ]


async def serve(nodes: int, jobs: int) -> list[str]:
    """The real dashboard and engine, without an API server: half the pods are there at the start, and half come."""
    engine, rng = Engine(DEFAULT_POLICY), random.Random(1)
    supervisor = SimpleNamespace(engine=engine, is_sound=True)
    driver = SimpleNamespace(is_current=True, supervisor=supervisor, thread=EngineThread(), informers=[], shadow=None)
    machines = [prepare(NODE, gpu_node(index)) for index in range(nodes)]
    made = (prepare(POD, job(index, rng, int(index < 8 * nodes))) for index in range(jobs))
    pods = [replace(pod, uid=pod.name, node_name=machines[index % nodes].name) for index, pod in enumerate(made)]
    for obj in machines + pods[: jobs // 2]:
        engine.observe(obj)
    gc.freeze()  # as the live driver does
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    dashboard, gaps = Dashboard("127.0.0.1", port, (), "benchmark"), []

    async def fetch(session: aiohttp.ClientSession) -> list[bytes]:
        async with session.get(f"http://127.0.0.1:{port}/history.json") as response:
            return [piece async for piece in response.content.iter_any()] if response.ok else []

    async with dashboard.attend(driver), aiohttp.ClientSession() as session:
        ticking = asyncio.create_task(_longest_turn(gaps))
        while not (pieces := await fetch(session)):
            await asyncio.sleep(0.1)
        for index, pod in enumerate(pods[jobs // 2 :]):
            engine.observe(pod)
            dashboard.changed(None, pod)
            if index % 50 == 0:
                await asyncio.sleep(0)
        while sum(piece.count(b'"running"') for piece in pieces) < 0.99 * jobs:  # a piece may end within a word
            await asyncio.sleep(0.5)
            pieces = await fetch(session)
        ticking.cancel()
    click.echo(
        f"live: the loop's longest turn took {1000 * max(gaps):.0f} ms of CPU; {sum(map(len, pieces)) / 1e6:.1f} MB"
    )
    return ["the live loop"] if max(gaps) > _MOST_STALL_SECONDS else []


async def _longest_turn(gaps: list[float]) -> None:
    """Wants every turn of the loop, as a busy scheduler does, and notes each wait that is the longest yet."""
    gaps.append(0)
    while True:
        before = time.thread_time()
        await asyncio.sleep(0)
        if (gap := time.thread_time() - before) > gaps[-1]:
            gaps.append(gap)


@click.command()
@click.option("--nodes", type=click.IntRange(1), default=5000, show_default=True)
@click.option("--jobs", type=click.IntRange(1), default=100_000, show_default=True)
@click.option("--keep", type=click.Path(file_okay=False, exists=True), help="Leave the input and the page here.")
def main(nodes: int, jobs: int, keep: str | None) -> None:
    """Fails if the page takes over 3 s to load or 0.5 s to answer, or if the live loop is held for over 50 ms."""
    with tempfile.TemporaryDirectory() as folder:
        slow = use(write(Path(keep or folder), nodes, jobs), jobs)
    with short_collections():  # as under `pumice run`
        slow += asyncio.run(serve(nodes, jobs))
    if slow:
        raise click.ClickException(f"too slow: {', '.join(slow)}")


if __name__ == "__main__":
    main()
