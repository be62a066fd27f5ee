"""Times `pumice simulate` on Volcano Jobs, from submission to completion."""

import json
import resource
import subprocess
import sys
import tempfile
import time

import click

from benchmarks.workloads import Json, node

_PODS_PER_JOB = 8


def job(index: int, plugin: str | None) -> Json:
    requests = {"cpu": str(1 + index % 4), "memory": "2Gi"}
    container = {"name": "main", "image": f"example.test/work:{index}", "resources": {"requests": requests}}
    template = {
        "metadata": {"annotations": {"sim.pumice/run-for": f"{600 + index}s"}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }
    tasks = [
        {"name": name, "replicas": replicas, "template": template}
        for name, replicas in (("master", 1), ("worker", _PODS_PER_JOB - 1))
    ]
    spec = {"tasks": tasks, "plugins": {plugin: []} if plugin else {}}
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": f"job-{index}"},
        "spec": spec,
    }


@click.command()
@click.option("--jobs", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--nodes", type=click.IntRange(1), default=500, show_default=True)
@click.option("--plugin", type=click.Choice(["pytorch", "mpi"]), help="Give every Job this plugin.")
@click.option("--limit", type=float, default=5.0, show_default=True, help="Fail if it takes more seconds.")
def main(jobs: int, nodes: int, plugin: str | None, limit: float) -> None:
    """Runs Jobs of 8 pods to their end. The time is that of the whole command, with every object printed."""
    objects = [*map(node, range(nodes)), *(job(index, plugin) for index in range(jobs))]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as cluster:
        json.dump({"apiVersion": "v1", "kind": "List", "items": objects}, cluster)
        cluster.flush()
        command = [sys.executable, "-m", "pumice", "simulate", "-f", cluster.name, "-o", "json"]
        started = time.monotonic()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        wall = time.monotonic() - started
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    phases = [each["status"]["state"]["phase"] for each in json.loads(output)["objects"] if each["kind"] == "Job"]
    click.echo(f"{jobs:,} Jobs of {_PODS_PER_JOB} pods on {nodes:,} nodes: {wall:.2f} s, {cpu:.2f} s of CPU")
    if (completed := phases.count("Completed")) != jobs:
        raise click.ClickException(f"only {completed:,} Jobs completed")
    if wall > limit:
        raise click.ClickException(f"that is over the limit of {limit:g} s")


if __name__ == "__main__":
    main()
