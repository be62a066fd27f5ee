"""Measures `pumice run` through a real API server. It reads /proc, so it needs Linux."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click

from benchmarks import contestants, peers
from benchmarks.audit import audit
from benchmarks.contestants import NODES, PODS, await_bindings, load, pods_version, start_pumice, watch_bindings
from benchmarks.jobs import job
from benchmarks.loads.preemptors import PODS_PER_NODE, full_cluster
from benchmarks.processes import cpu_seconds, peak_mebibytes
from benchmarks.workloads import WORKLOADS, Json, generate
from pumice.api.times import format_time
from testbed.binaries import SetupError
from testbed.cluster import Cluster
from testbed.control_plane import ControlPlane
from testbed.proxy import FaultProxy

_CONTESTANTS = {
    "kube-scheduler": contestants.kube_scheduler,
    "pumice": contestants.pumice,
    "ceiling": contestants.ceiling,
}
_ROW = "{:<9}{:<16}{:>8}{:>9}{:>8}{:>16}{:>10}"
_PROGRAM = click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path)
_HEARTBEAT_SECONDS = 300
_QUIET_SECONDS = 5
_PREEMPTION_GOAL = 3  # times kube-scheduler's rate

_nodes = click.option("--nodes", type=click.IntRange(53), default=5000, show_default=True)
_pods = click.option("--pods", type=click.IntRange(2), default=10000, show_default=True)


@click.group()
def main() -> None:
    """Use an otherwise idle machine."""


@main.command()
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--only", multiple=True, type=click.Choice(list(_CONTESTANTS)), help="A contestant. Repeatable.")
@click.option("--volcano", type=_PROGRAM, help="Volcano's scheduler, to race as well.")
@click.option("--yunikorn", type=_PROGRAM, help="YuniKorn's scheduler, to race as well. It opens port 9080 to all.")
@click.option(
    "--peer-seconds", type=click.IntRange(1), default=75, show_default=True, help="Then those two are stopped."
)
@_nodes
@_pods
def race(
    *,
    workloads: tuple[str, ...],
    only: tuple[str, ...],
    volcano: Path | None,
    yunikorn: Path | None,
    peer_seconds: int,
    nodes: int,
    pods: int,
) -> None:
    """How fast a backlog is bound: on basic, mixed and gang, unless workloads are named."""
    if pods > 30 * nodes:
        raise click.UsageError("more than 30 pods a node may not fit")
    brought = {"volcano": (peers.volcano, volcano), "yunikorn": (peers.yunikorn, yunikorn)}
    field = {name: partial(run, program, peer_seconds) for name, (run, program) in brought.items() if program}
    field |= {name: _CONTESTANTS[name] for name in only or _CONTESTANTS}
    click.echo(_ROW.format("workload", "contestant", "bound", "seconds", "pods/s", "CPU ms a pod", "peak MiB"))
    faults = []
    for workload in workloads or ("basic", "mixed", "gang"):
        objects = generate(workload, nodes, pods)
        for name, run in field.items():
            result = run(objects)
            bound, cost = len(result.node_of), ("-", "-")
            if not bound:
                faults.append(f"{workload}, {name}: it bound nothing in its time")
            elif name != "ceiling":
                cost = f"{1000 * result.cpu_seconds / bound:.2f}", f"{result.peak_mebibytes:.0f}"
                judged = _reached(objects, result.node_of) if name in brought else objects
                faults += [f"{workload}, {name}: {fault}" for fault in audit(judged, result.node_of)[:3]]
            speed = f"{bound:,}", f"{result.wall_seconds:.1f}", f"{result.bindings_per_second:,.0f}"
            click.echo(_ROW.format(workload, name, *speed, *cost))
    if faults:
        raise click.ClickException("the race does not count\n" + "\n".join(faults))


@main.command()
@_nodes
@click.option("--pods", type=click.IntRange(2), default=2000, show_default=True, help="Those that must preempt.")
def preempt(nodes: int, pods: int) -> None:
    """A race on a full cluster. Fails unless pumice binds 3 times as fast as kube-scheduler, with no more victims."""
    if pods > nodes:
        raise click.UsageError("more pods than nodes may not fit")
    objects = full_cluster(nodes, pods)
    click.echo(_ROW.format("victims", "contestant", "bound", "seconds", "pods/s", "CPU ms a pod", "peak MiB"))
    rates, victims, faults = {}, {}, []
    for name in ("kube-scheduler", "pumice"):
        result = _CONTESTANTS[name](objects)
        bound = sum(pod.startswith("urgent") for pod in result.node_of)
        rates[name], victims[name] = result.bindings_per_second, PODS_PER_NODE * nodes + bound - len(result.node_of)
        faults += [f"{name} bound only {bound:,} pods"] if bound < pods else []
        faults += [f"{name}: {fault}" for fault in audit(_reached(objects, result.node_of), result.node_of)[:3]]
        speed = f"{bound:,}", f"{result.wall_seconds:.1f}", f"{rates[name]:,.0f}"
        cost = f"{1000 * result.cpu_seconds / pods:.2f}", f"{result.peak_mebibytes:.0f}"
        click.echo(_ROW.format(f"{victims[name]:,}", name, *speed, *cost))
    if faults:
        raise click.ClickException("the race does not count\n" + "\n".join(faults))
    ratio = rates["pumice"] / rates["kube-scheduler"]
    click.echo(f"pumice binds {ratio:.1f} times as many a second")
    if ratio < _PREEMPTION_GOAL or victims["pumice"] > victims["kube-scheduler"]:
        raise click.ClickException(f"the goal is {_PREEMPTION_GOAL} times, with no more victims")


@main.command()
@_nodes
@click.option("--pods", type=click.IntRange(2), default=200, show_default=True)
def latency(nodes: int, pods: int) -> None:
    """From the request that creates a pod to the sight of its binding, one pod at a time, on an idle cluster."""
    objects = generate("mixed", nodes, pods + 1)
    with _loaded(objects[: nodes + 1]) as cluster:
        plane = cluster.plane
        await_bindings(plane, 1, lambda: start_pumice(plane, cluster.pumice_kubeconfig()))
        bindings, waits = watch_bindings(plane, pods_version(plane)), []
        for pod in objects[nodes + 1 :]:
            time.sleep(0.05)
            began = time.monotonic()
            plane.request("POST", PODS, pod)
            waits.append(1000 * (next(bindings) - began))
    slow = statistics.quantiles(waits, n=100, method="inclusive")[-1]
    click.echo(
        f"{nodes:,} nodes, {pods:,} pods: median {statistics.median(waits):.1f} ms, 99th percentile {slow:.1f} ms"
    )


@main.command()
@_nodes
@_pods
@click.option("--seconds", type=click.IntRange(1), default=60, show_default=True)
def idle(nodes: int, pods: int, seconds: int) -> None:
    """CPU and writes while every pod is blocked, and each node reports its status every five minutes."""
    objects = generate("mixed", nodes, pods)
    for pod in objects[nodes:]:
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1000"
    with _loaded(objects) as cluster, FaultProxy(cluster.plane) as proxy:
        process = start_pumice(cluster.plane, cluster.pumice_kubeconfig(proxy.port))
        click.echo("waiting until every pod has been told why it waits", err=True)
        while True:
            before = proxy.writes.total()
            time.sleep(_QUIET_SECONDS)
            if process.poll() is not None:
                raise click.ClickException("pumice has ended")
            if pods <= before == proxy.writes.total():
                break
        began, used = time.monotonic(), cpu_seconds(process.pid)
        for beat in range(max(1, seconds * nodes // _HEARTBEAT_SECONDS)):
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": format_time(time.time())}
            path = f"{NODES}/{objects[beat % nodes]['metadata']['name']}/status"
            cluster.plane.request("PATCH", path, {"status": {"conditions": [ready]}}, "application/merge-patch+json")
            time.sleep(max(0, began + (beat + 1) * _HEARTBEAT_SECONDS / nodes - time.monotonic()))
        share = (cpu_seconds(process.pid) - used) / (time.monotonic() - began)
        writes, peak = proxy.writes.total() - before, peak_mebibytes(process.pid)
    click.echo(
        f"{nodes:,} nodes, {pods:,} blocked pods: {share:.2%} of a core, {writes} writes, {peak:.0f} MiB at most"
    )


@main.command()
@click.option("--jobs", "count", type=click.IntRange(1), default=300, show_default=True)
def jobs(count: int) -> None:
    """Volcano Jobs of 8 pods, from a backlog to the last binding: Jobs a second, and writes a pod."""
    pods = 8 * count
    with _loaded(generate("basic", 500, 0)) as cluster, FaultProxy(cluster.plane) as proxy:
        cluster.create(*(job(index, None) for index in range(count)))
        bindings = watch_bindings(cluster.plane, pods_version(cluster.plane))
        start_pumice(cluster.plane, cluster.pumice_kubeconfig(proxy.port))
        while not proxy.writes.total() - proxy.writes["create", "leases"]:
            time.sleep(0.01)
        began = time.monotonic()
        ended = max(next(bindings) for _ in range(pods))
        before = -1
        while before != (before := proxy.writes.total()):
            time.sleep(_QUIET_SECONDS)
    click.echo(f"{count:,} Jobs: {count / (ended - began):.1f} a second, {before / pods:.2f} writes a pod")
    for (verb, resource), writes in proxy.writes.most_common():
        click.echo(f"  {writes / pods:5.2f}  {verb} {resource}")


def _reached(objects: list[Json], node_of: dict[str, str]) -> list[Json]:
    """Without the pods that a peer had no time for, or that were evicted."""
    return [each for each in objects if each["kind"] != "Pod" or each["metadata"]["name"] in node_of]


@contextmanager
def _loaded(objects: list[Json]) -> Iterator[Cluster]:
    with ControlPlane() as plane:
        cluster = Cluster(plane)
        load(plane, objects)
        yield cluster


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        raise SystemExit(f"Error: {error}") from None
