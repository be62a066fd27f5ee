"""How much work a shared training cluster loses to evictions and to real node faults, under the default configuration.

python -m benchmarks.goodput PHILLY_FOLDER FAULT_TRACE
"""

import csv
import gzip
import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.philly import GPU, GPUS_PER_NODE, manifest

NODES, HOUR, DAY = 400, 3600, 86400
PRIORITIES = {"small": 0, "gang": 500, "pretrain": 1000}
FIRST_DAYS = {1: 10, 2: 90, 3: 170, 4: 250}  # of the fault trace, for each period


class Job(NamedTuple):
    name: str
    tier: str
    arrives: int
    work: int
    pods: int
    gpus_each: int
    checkpoint: int
    start_up: int


def outages(path, first_day, days, seed):
    """For each node, the spans of seconds in which it is down. Faults that overlap are one span."""
    events = sorted(json.loads(path.read_text()), key=lambda event: event["event_time"])
    names = [f"node-{index:03}" for index in range(NODES)]
    spans = {name: [] for name in names}
    random.Random(seed).shuffle(names)
    name_of = dict(zip(sorted({event["node_id"] for event in events}), names, strict=False))
    faults, began = Counter(), {}
    for event in events:
        name, time = name_of[event["node_id"]], round((event["event_time"] - first_day) * DAY)
        faults[name] += 1 if event["event_type"] == "fault_start" else -1
        if faults[name] > 0:
            began.setdefault(name, time)
        elif name in began and (start := began.pop(name)) < days * DAY and time > 0:
            start, own = max(start, 0), spans[name]
            if own and start <= own[-1][1]:
                own[-1][1] = max(own[-1][1], time)
            else:
                own.append([start, max(time, start + 60)])
    return spans


def draw_jobs(folder, days, seed):
    """One run that never ends, a gang every five hours, and Philly's jobs of an hour or more, three times over."""
    draw, time = random.Random(seed), 0.0
    jobs = [Job("pretrain", "pretrain", 0, round(10 * days * DAY), 128, GPUS_PER_NODE, HOUR, 600)]
    while (time := time + draw.expovariate(1 / (5 * HOUR))) < days * DAY:
        work, [pods] = round(draw.uniform(4, 44) * HOUR), draw.choices((8, 16, 32, 64), (4, 3, 2, 1))
        jobs.append(Job(f"gang-{len(jobs):04}", "gang", round(time), work, pods, GPUS_PER_NODE, HOUR, 600))
    with gzip.open(folder / "jobs.csv.gz", "rt") as table:
        rows = [row for row in csv.DictReader(table) if float(row["duration"]) >= HOUR]
    rows = [row for row in rows if row["submit_time"] >= "2017-10"]
    times = [datetime.fromisoformat(row["submit_time"]) for row in rows]
    period = (times[-1] - times[0]).total_seconds()
    offset = draw.uniform(0, period)
    for copy in range(3):
        for row, submitted in zip(rows, times, strict=True):
            arrives = ((submitted - times[0]).total_seconds() + offset + copy * period / 3) % period
            if arrives < days * DAY:
                gpus, checkpoint = int(row["gpus"]), draw.choice((1, 2, 4, 8, 24)) * HOUR // 2
                size = -(-gpus // GPUS_PER_NODE), min(gpus, GPUS_PER_NODE)
                work = round(float(row["duration"]))
                jobs.append(Job(f"small-{len(jobs):05}", "small", round(arrives), work, *size, checkpoint, 120))
    return jobs


def manifests(jobs, down):
    size = {"cpu": "96", "memory": "768Gi", "pods": "110", GPU: str(GPUS_PER_NODE)}
    for name, value in PRIORITIES.items():
        yield manifest("scheduling.k8s.io/v1", "PriorityClass", name, {}, value=value)
    for name, spans in down.items():
        notes = {"sim.pumice/outages": ",".join(f"{start}s-{end}s" for start, end in spans)} if spans else {}
        yield manifest("v1", "Node", name, notes, status={"capacity": size})
    yield from map(_job_manifest, jobs)


def _job_manifest(job):
    declared = {
        "sim.pumice/submit-at": f"{job.arrives}s",
        "scheduling.pumice/checkpoint-interval": f"{job.checkpoint}s",
        "scheduling.pumice/start-up-time": f"{job.start_up}s",
    }
    played = {
        "sim.pumice/run-for": f"{job.work}s",
        "sim.pumice/checkpoint-every": f"{job.checkpoint}s",
        "sim.pumice/start-up": f"{job.start_up}s",
    }
    trainer = {"name": "train", "image": "train:1", "resources": {"limits": {GPU: str(job.gpus_each)}}}
    pod = {"schedulerName": "volcano", "restartPolicy": "Never", "priorityClassName": job.tier, "containers": [trainer]}
    if job.pods == 1:
        made = manifest("v1", "Pod", job.name, declared | played | {"sim.pumice/resubmit": "true"}, spec=pod)
        made["metadata"]["labels"] = {"job": job.name}
        return made
    template = {"metadata": {"labels": {"job": job.name}, "annotations": played}, "spec": pod}
    spec = {
        "priorityClassName": job.tier,
        "maxRetry": 100_000,
        "tasks": [{"name": "w", "replicas": job.pods, "template": template}],
        "policies": [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}],
    }
    return manifest("batch.volcano.sh/v1alpha1", "Job", job.name, declared, spec=spec)


class Audit:
    """Each job's progress, from its pods' events alone. A run lasts until its first pod ends."""

    def __init__(self, jobs, down):
        self.lost, self.saved, self.first_start = Counter(), Counter(), {}  # GPU-seconds by cause; seconds by job
        self._jobs, self._down = {job.name: job for job in jobs}, down
        self._members, self._began, self._used = defaultdict(dict), {}, Counter()

    def see(self, event):
        job, time = self._jobs[event["labels"]["job"]], event["time"]
        members = self._members[job.name]
        if event["type"] == "Bound":
            members[event["name"]] = event["node"], time
            self._used[event["node"]] += job.gpus_each
            _require(self._used[event["node"]] <= GPUS_PER_NODE, f"{event['node']} is over-committed at {time} s")
            if len(members) == job.pods:
                _require(all(since == time for _, since in members.values()), f"{job.name} started in parts")
                self._began[job.name] = time
                self.first_start.setdefault(job.name, time)
        elif event["name"] in members:
            node, since = members.pop(event["name"])
            self._used[node] -= job.gpus_each
            self._check_was_up(node, since, time)
            if (start := self._began.pop(job.name, None)) is not None:
                self._end_run(job, start, event, node)

    def end(self, time):
        for name, start in self._began.items():
            self.saved[name] += max(0, time - start - self._jobs[name].start_up)
            _require(self.saved[name] <= self._jobs[name].work + 1, f"{name} ran past its work")
            for node, since in self._members[name].values():
                self._check_was_up(node, since, time)

    def _end_run(self, job, start, event, node):
        kept = ran = max(0, event["time"] - start - job.start_up)
        if event["type"] == "Succeeded":
            _require(abs(self.saved[job.name] + ran - job.work) <= 1, f"{job.name} did not do the work that it had")
        else:
            kept = (ran + 1e-3) // job.checkpoint * job.checkpoint
            is_fault = any(abs(began - event["time"]) < 1e-3 for began, _ in self._down[node])
            self.lost["faults" if is_fault else "evictions"] += (
                (event["time"] - start - kept) * job.pods * job.gpus_each
            )
        self.saved[job.name] += kept

    def _check_was_up(self, node, since, until):
        _require(not any(since < end and start < until for start, end in self._down[node]), f"{node} was down")


def _require(is_true, fault):
    if not is_true:
        raise click.ClickException(fault)


class Period(NamedTuple):
    lost_to_faults: float
    lost_to_evictions: float
    useful: float
    effective_time: float
    gangs_mean_wait: float


def play(jobs, down, seconds, configs):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({"apiVersion": "v1", "kind": "List", "items": list(manifests(jobs, down))}, file)
        file.flush()
        command = [sys.executable, "-m", "pumice", "simulate", "-f", file.name, "--until", f"{seconds}s", "-o", "json"]
        events = json.loads(subprocess.check_output([*command, *(f"--config={each}" for each in configs)]))["events"]
    audit = Audit(jobs, down)
    for event in events:
        audit.see(event)
    audit.end(seconds)
    return Period(
        audit.lost["faults"] / HOUR,
        audit.lost["evictions"] / HOUR,
        sum(audit.saved[job.name] * job.pods * job.gpus_each for job in jobs) / HOUR,
        100 * audit.saved["pretrain"] / seconds,
        statistics.fmean(audit.first_start.get(job.name, seconds) - job.arrives for job in jobs if job.tier == "gang"),
    )


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("fault_trace", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--period", "chosen", type=click.IntRange(1, 4), multiple=True, help="Only these. The totals have no goal."
)
@click.option("--days", type=click.IntRange(1), default=80, show_default=True, help="Of each period.")
@click.option("--config", "configs", multiple=True, help="In place of the default configuration.")
def main(folder, fault_trace, chosen, days, configs):
    """Plays four periods, audits each, and fails if a goal is missed."""
    row = "{:<8}{:>16,.0f}{:>20,.0f}{:>18,.0f}{:>15.2f}%{:>17,.0f} s"
    click.echo("period    lost to faults   lost to evictions  useful GPU-hours  effective time   gangs' mean wait")
    periods = []
    for seed in chosen or FIRST_DAYS:
        down = outages(fault_trace, FIRST_DAYS[seed], days, seed)
        periods.append(play(draw_jobs(folder, days, seed), down, days * DAY, configs))
        click.echo(row.format(seed, *periods[-1]))
    faults, evictions, useful, effective, waits = zip(*periods, strict=True)
    click.echo(row.format("all", sum(faults), sum(evictions), sum(useful), min(effective), max(waits)))
    goals = {
        "at most 155,000 GPU-hours lost": sum(faults) + sum(evictions) <= 155_000,
        "at least 22,250,000 useful": sum(useful) >= 22_250_000,
        "an effective time of at least 98.9%": min(effective) >= 98.9,
        "a mean wait of at most 1,500 s": max(waits) <= 1500,
    }
    missed = [goal for goal, is_met in goals.items() if not is_met]
    if missed and not (chosen or configs) and days == 80:
        raise click.ClickException(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
