"""Whether Reservations are kept, and what making way for them costs, on Philly's trace with real node faults.

python -m benchmarks.reservations PHILLY_FOLDER FAULT_TRACE
"""

import json
import random
import tempfile
import time
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path

import click

from benchmarks import philly
from benchmarks.philly import GPU, GPUS_PER_NODE
from pumice.api.times import format_time, parse_time
from pumice.cli import offline
from pumice.sim.cluster.server import Removed
from pumice.sim.simulation import Simulation

HOUR, DAY = 3600, 86400
ORIGIN = parse_time("2026-01-01T00:00:00Z")
NODES_IN_THE_FAULT_TRACE = 400
LAST_MINUTES = 600  # a node that fails within these may delay a start
_QUEUE = "scheduling.volcano.sh/v1beta1", "Queue"


def outages(path, nodes, seconds, draw):
    """For each node, the spans in which it is down. It stands for one of the trace's, most of which never fail."""
    events = sorted(json.loads(path.read_text()), key=lambda event: event["event_time"])
    failing = sorted({event["node_id"] for event in events})
    index_of = dict(zip(failing, draw.sample(range(max(NODES_IN_THE_FAULT_TRACE, nodes)), len(failing)), strict=True))
    spans, faults = [[] for _ in range(nodes)], Counter()
    for event in events:
        index, at = index_of[event["node_id"]], round(event["event_time"] * DAY)
        faults[index] += 1 if event["event_type"] == "fault_start" else -1
        if index < nodes and at < seconds:
            own = spans[index]
            if faults[index] > 0 and (not own or own[-1][1] < at):
                own.append([at, seconds])
            elif own:
                own[-1][1] = seconds if faults[index] > 0 else max(at, own[-1][0] + 60)
    return spans


def manifests(jobs, down, seconds, count, declaring, draw):
    size = {"cpu": "96", "memory": "768Gi", "pods": "110", GPU: str(GPUS_PER_NODE)}
    for index, spans in enumerate(down):
        edges = [0, *(edge for span in spans for edge in span), seconds + 1]
        for comes, goes in zip(edges[::2], edges[1::2], strict=True):
            clock = {"sim.pumice/submit-at": f"{comes}s", "sim.pumice/delete-at": f"{goes}s"}
            yield from [philly.manifest("v1", "Node", f"node-{index:03}", clock, status={"capacity": size})] * (
                comes < goes
            )
    for index in range(count):
        name, nodes, lasts = f"booked-{index:02}", draw.randint(8, 32), draw.randint(6, 48) * HOUR
        start = draw.randrange(DAY, max(seconds - lasts, DAY + 1), 60)
        made = {"sim.pumice/submit-at": f"{max(0, start - draw.randint(DAY, 7 * DAY))}s"}
        spec = {"start": format_time(ORIGIN + start), "duration": f"{lasts}s", "nodes": nodes, "queues": [name]}
        yield philly.manifest(*_QUEUE, name, {}, spec={})
        yield philly.manifest("scheduling.pumice/v1alpha1", "Reservation", name, made, spec=spec)
        group, *pods = philly.manifests([philly.Job(name, start, HOUR, HOUR, [GPUS_PER_NODE] * nodes)], 0)
        yield from (group | {"spec": group["spec"] | {"queue": name}}, *pods)
    for each in philly.manifests(jobs, 0):
        annotations = each["metadata"]["annotations"]
        if each["kind"] == "Pod":
            annotations["sim.pumice/resubmit"] = "true"
            each["spec"]["terminationGracePeriodSeconds"] = 30
        elif draw.random() >= declaring:
            del annotations["scheduling.pumice/expected-run-time"]
        yield each


class Audit:
    """Sums over time, from the changes to the API server's objects alone."""

    def __init__(self):
        self.seconds = Counter()  # of nodes that were "booked" and "there"; of GPUs "offered" and "idled"
        self.stays = {}  # by a pod's UID: its GPU-seconds on a node
        self.spans, self.started, self.failures = {}, {}, defaultdict(list)  # by Reservation
        self._now, self._up, self._nodes = 0, set(), {}
        self._running, self._on, self._used = {}, defaultdict(Counter), Counter()
        self._waiting = defaultdict(dict)  # by job: the GPUs of each pod

    def advance(self, now):
        if now <= self._now:
            return
        lasted, booked = now - self._now, set()
        for name, (start, end, wanted) in self.spans.items():
            if (inside := min(now, end) - max(self._now, start)) > 0:
                nodes = self._nodes[name] - booked
                booked |= nodes
                there = sum(node in self._up and self._on[node].keys() <= {name} for node in nodes)
                self.seconds.update(booked=inside * wanted, there=inside * min(there, wanted))
        self.seconds["offered"] += lasted * len(self._up) * GPUS_PER_NODE
        if self._waiting:
            free = [GPUS_PER_NODE - self._used[node] for node in self._up - booked]
            self.seconds["idled"] += lasted * _usable(free, self._waiting.values())
        self._now = now

    def see(self, obj, *, is_gone):
        if obj.kind.name == "Node":
            (self._up.discard if is_gone else self._up.add)(obj.name)
            for name in (name for name, nodes in self._nodes.items() if is_gone and obj.name in nodes):
                self.failures[name].append(self._now)
        elif obj.kind.name == "Reservation" and obj.body.status.phase in ("Confirmed", "Active"):
            start, end = obj.body.spec.span()
            self.spans[obj.name] = start - ORIGIN, end - ORIGIN, obj.body.spec.nodes
            self._nodes[obj.name] = set(obj.body.status.nodes)
        elif obj.kind.name == "Pod":
            self._see_pod(obj, obj.name.rpartition("-")[0], is_over=is_gone or obj.status.ended)

    def _see_pod(self, pod, job, *, is_over):
        gpus, node = dict(pod.spec.requests.amounts)[GPU], pod.node_name
        if not node and not is_over:
            self._waiting[job][pod.uid] = gpus
        elif job in self._waiting and self._waiting[job].pop(pod.uid, None) and not self._waiting[job]:
            del self._waiting[job]
        if node and is_over == (pod.uid in self._running):
            self._on[node][job] += -1 if is_over else 1
            self._on[node] = +self._on[node]
            self._used[node] += -gpus if is_over else gpus
            if is_over:
                self.stays[pod.uid] = gpus * (self._now - self._running.pop(pod.uid))
            else:
                self._running[pod.uid] = self._now
                self.started.setdefault(job, self._now)

    def late(self):
        """The Reservations whose jobs did not start on the dot, each with whether a node had only just failed."""
        return {
            name: any(start - LAST_MINUTES <= at <= start for at in self.failures[name])
            for name, (start, _, _) in self.spans.items()
            if self.started.get(name) != start
        }


def _usable(free, waiting):
    """The GPUs that waiting jobs could start on at once, the largest first. `free` has each node's."""
    total, free = 0, sorted(filter(None, free))
    for pods in sorted((job.values() for job in waiting), key=sum, reverse=True):
        if not free:
            break
        left = free.copy()
        for gpus in pods:
            if (index := bisect_left(left, gpus)) == len(left):
                break
            if spare := left.pop(index) - gpus:
                insort(left, spare)
        else:
            free, total = left, total + sum(pods)
    return total


def measure(documents, seconds):
    """Returns the audit, and the GPU-seconds that pods had had when they were evicted for a Reservation."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.json")
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(documents)}))
        simulation, audit = Simulation(*offline.load([str(path)], []), until=seconds), Audit()

    def follow(_, changes):
        audit.advance(simulation.cluster.server.now - ORIGIN)
        for change in changes:
            is_gone = isinstance(change, Removed)
            audit.see(change.last if is_gone else change, is_gone=is_gone)

    simulation.on_changes = follow
    journal = simulation.run().journal
    audit.advance(seconds)
    evicted = {event.subject.uid for event in journal if event.type == "Evicted" and event.reason == "Reserved"}
    return audit, sum(audit.stays.get(uid, 0) for uid in evicted)


@click.command(help=__doc__.splitlines()[0])
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("faults", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--nodes", default=128, type=click.IntRange(min=32), show_default=True)
@click.option("--days", default=61, type=click.IntRange(min=3), show_default=True, help="From 1 October 2017.")
@click.option("--reservations", default=50, type=click.IntRange(min=1), show_default=True)
@click.option(
    "--declaring",
    default=0.5,
    type=click.FloatRange(0, 1),
    show_default=True,
    help="The part of the jobs that declare a run time.",
)
@click.option("--seed", default=1, show_default=True)
def main(folder, faults, nodes, days, reservations, declaring, seed):
    since, seconds, draw = datetime(2017, 10, 1), days * DAY, random.Random(seed)
    try:
        jobs = philly.read_jobs(folder, since, since + timedelta(days), overestimate=3)
        down = outages(faults, nodes, seconds, draw)
    except KeyError as error:
        raise click.ClickException(f"the data lacks the field {error}") from None
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    audit, lost = measure(manifests(jobs, down, seconds, reservations, declaring, draw), seconds)
    if not audit.spans:
        raise click.ClickException("no Reservation was confirmed")
    there, late = audit.seconds["there"] / audit.seconds["booked"], audit.late()
    idled, lost = (each / audit.seconds["offered"] for each in (audit.seconds["idled"], lost))
    print(
        f"{len(jobs):,} jobs on {nodes} nodes, with {sum(map(len, down))} outages: {time.process_time():.0f} s of CPU"
    )
    print(
        f"confirmed         {len(audit.spans)} of {reservations}, for {audit.seconds['booked'] / HOUR:,.0f} node-hours"
    )
    print(f"there on time     {there:.4%}   goal 99%")
    print(f"started late      {len(late)}, of which {sum(late.values())} just after a node failed   goal no others")
    print(f"idled or lost     {idled + lost:.3%}: {idled:.3%} idled, {lost:.3%} lost   goal under 1%")
    if there < 0.99 or not all(late.values()) or idled + lost >= 0.01:
        raise click.ClickException("a goal is missed")


if __name__ == "__main__":
    main()
