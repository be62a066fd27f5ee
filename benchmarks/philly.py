"""How long jobs wait under the default configuration, on Microsoft's Philly trace.

python -m benchmarks.philly FOLDER
"""

import csv
import gzip
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import click
from click.core import ParameterSource

from pumice.policy.defaults import DEFAULT_PRESETS

GPU, GPUS_PER_NODE = "nvidia.com/gpu", 8
GOALS = {"mean wait": 250, "large jobs' mean wait": 1500, "large jobs' longest wait": 60_000, "run": 120}


class Job(NamedTuple):
    name: str
    arrives: int
    runs: int
    declares: int
    pods: list[int]  # the GPUs of each


def read_jobs(folder, since, before, overestimate):
    """Those of the tenants that have nodes of their own."""
    with (folder / "virtual_clusters.csv").open() as table:
        tenants = {row["vc"] for row in csv.DictReader(table)}
    jobs, draw = [], random.Random(1)
    with gzip.open(folder / "jobs.csv.gz", "rt") as table:
        for row in csv.DictReader(table):
            submitted = datetime.fromisoformat(row["submit_time"])
            if row["vc"] in tenants and since <= submitted < before:
                runs, gpus = max(1, round(float(row["duration"]))), int(row["gpus"])
                pods = [min(left, GPUS_PER_NODE) for left in range(gpus, 0, -GPUS_PER_NODE)]
                arrives, declares = (submitted - since).total_seconds(), runs * draw.uniform(1, overestimate)
                jobs.append(Job(f"job-{len(jobs):05}", round(arrives), runs, round(declares), pods))
    return jobs


def manifests(jobs, nodes):
    size = {"cpu": "96", "memory": "768Gi", "pods": "110", GPU: str(GPUS_PER_NODE)}
    for index in range(nodes):
        yield manifest("v1", "Node", f"node-{index:03}", {}, status={"capacity": size})
    for job in jobs:
        arrival = {"sim.pumice/submit-at": f"{job.arrives}s"}
        of_group = arrival | {"scheduling.pumice/expected-run-time": f"{job.declares}s"}
        of_pods = arrival | {"sim.pumice/run-for": f"{job.runs}s", "scheduling.k8s.io/group-name": job.name}
        yield manifest(
            "scheduling.volcano.sh/v1beta1", "PodGroup", job.name, of_group, spec={"minMember": len(job.pods)}
        )
        for index, gpus in enumerate(job.pods):
            trainer = {"name": "train", "image": "train:1", "resources": {"limits": {GPU: str(gpus)}}}
            yield manifest("v1", "Pod", f"{job.name}-{index}", of_pods, spec={"containers": [trainer]})


def manifest(api_version, kind, name, annotations, **parts):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "annotations": annotations}, **parts}


def audited_waits(jobs, events):
    """Each job's wait. Raises `ValueError` if the run broke a rule."""
    pods = {f"{job.name}-{index}": (job, gpus) for job in jobs for index, gpus in enumerate(job.pods)}
    in_use, starts = Counter(), defaultdict(list)
    for event in events:
        job, gpus = pods[event["name"]]
        in_use[event["node"]] += gpus if event["type"] == "Bound" else -gpus
        if in_use[event["node"]] > GPUS_PER_NODE:
            raise ValueError(f"{event['node']} has more pods than GPUs at {event['time']} s")
        if event["type"] == "Bound":
            starts[job.name].append(event["time"])
    for job in jobs:
        times = starts[job.name]
        if len(times) != len(job.pods) or min(times) != max(times) or times[0] < job.arrives:
            raise ValueError(f"{job.name} did not start once, whole, after it came")
    return [starts[job.name][0] - job.arrives for job in jobs]


def measure(jobs, nodes, presets):
    """The figures of `GOALS`, in seconds."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "philly.json")
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(manifests(jobs, nodes))}))
        config = Path(folder, "presets.json")  # even an empty list turns the default presets off
        config.write_text(json.dumps({"presets": presets}))
        command = [sys.executable, "-m", "pumice", "simulate", "-f", str(path), f"--config={config}", "-o", "json"]
        began = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
        seconds = time.perf_counter() - began
    waits = audited_waits(jobs, json.loads(done.stdout)["events"])
    large = [wait for job, wait in zip(jobs, waits, strict=True) if len(job.pods) > 1] or [0]
    return dict(zip(GOALS, (statistics.mean(waits), statistics.mean(large), max(large), seconds), strict=True))


@click.command(help=__doc__.splitlines()[0] + " FOLDER holds jobs.csv.gz and virtual_clusters.csv.")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--nodes", default=96, type=click.IntRange(min=1), show_default=True)
@click.option("--since", default="2017-10-01", type=click.DateTime(), show_default=True)
@click.option("--before", default="2017-12-01", type=click.DateTime(), show_default=True)
@click.option("--overestimate", default=3.0, type=click.FloatRange(min=0.01), show_default=True)
@click.option("--no-preset", is_flag=True, help="Start whatever fits, for comparison.")
@click.pass_context
def main(context, folder, nodes, since, before, overestimate, no_preset):
    try:
        if not (jobs := read_jobs(folder, since, before, overestimate)):
            raise ValueError("no job was submitted in that period")
        figures = measure(jobs, nodes, [] if no_preset else DEFAULT_PRESETS)
    except KeyError as error:
        raise click.ClickException(f"{folder}: a table lacks the column {error}") from None
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise click.ClickException(str(error)) from None
    options = context.params.keys() - {"folder"}
    goals = GOALS if all(context.get_parameter_source(each) is ParameterSource.DEFAULT for each in options) else {}
    print(f"{len(jobs):,} jobs on {nodes} nodes")
    for name, seconds in figures.items():
        print(f"{name:<26}{seconds:>10,.0f} s" + (f"   goal {goals[name]:,} s" if goals else ""))
    if missed := [name for name, goal in goals.items() if figures[name] > goal]:
        raise click.ClickException(f"above its goal: {', '.join(missed)}")


if __name__ == "__main__":
    main()
