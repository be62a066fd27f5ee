"""From logged jobs to the objects of a trace.

Each job becomes a PodGroup and its pods, which are submitted again if they are evicted. A Volcano Job would come back
too, but its controller's writes take several times as long to play as the scheduling does.
"""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from pumice.api import kinds
from pumice.api.checkpoints import CHECKPOINT_INTERVAL, START_UP_TIME
from pumice.api.formats import annotation_duration
from pumice.api.node import HOST_LABEL
from pumice.api.objects import Kind
from pumice.api.pod_group import GROUP_ANNOTATION
from pumice.api.queue import ROOT_QUEUE
from pumice.api.run_times import EXPECTED_RUN_TIME
from pumice.api.wire import Json
from pumice.traces.faults import Span
from pumice.traces.jobs import LoggedJob

_GPU = "nvidia.com/gpu"
MODEL_LABEL = "nvidia.com/gpu.product"
_MIB = 2**20
_CARD = {"count": 100, "devmem": 100_000, "devcore": 100, "health": True}  # as HAMi registers one. 1% is the least part
_LONGEST_NAME = 48  # a pod's name, of 63 at most, adds a number for repeats and an index


class Size(NamedTuple):
    """The resources of a pod or a node."""

    gpus: int
    millicpus: int
    mebibytes: int

    def quantities(self) -> dict[str, str]:
        cpu = f"{self.millicpus}m" if self.millicpus % 1000 else str(self.millicpus // 1000)
        memory = f"{self.mebibytes}Mi" if self.mebibytes % 1024 else f"{self.mebibytes // 1024}Gi"
        spelt = {_GPU: str(self.gpus), "cpu": cpu, "memory": memory}
        return {name: text for (name, text), amount in zip(spelt.items(), self, strict=True) if amount}

    def holds(self, other: Size) -> bool:
        return all(mine >= theirs for mine, theirs in zip(self, other, strict=True))


USUAL_NODE = Size(8, 96_000, 768 * 1024)


def pods_of(job: LoggedJob, node: Size) -> list[tuple[int, Size]]:
    """How many pods of each size: one on each of its nodes or, if those are not known, as few as will hold its GPUs."""
    if job.nodes:
        each, larger = divmod(job.gpus, job.nodes)
        split = [(larger, each + 1, 1 / job.nodes), (job.nodes - larger, each, 1 / job.nodes)]
    elif job.gpus > node.gpus > 0:
        whole, rest = divmod(job.gpus, node.gpus)
        split = [(whole, node.gpus, node.gpus / job.gpus), (int(rest > 0), rest, rest / job.gpus)]
    elif job.splits_cpus and (millicpus := round(1000 * job.cpus)) > node.millicpus:
        whole, rest = divmod(millicpus, node.millicpus)
        split = [(whole, 0, node.millicpus / millicpus), (int(rest > 0), 0, rest / millicpus)]
    else:
        split = [(1, job.gpus, 1)]
    return [
        (count, Size(gpus, round(1000 * job.cpus * share), round(job.memory * share / _MIB)))
        for count, gpus, share in split
        if count
    ]


def node_for(
    jobs: Sequence[LoggedJob], gpus: int | None, millicpus: int | None, mebibytes: int | None, *, counts_pods: bool
) -> Size:
    """What is not given is as in the largest pod if the log counts nodes, and otherwise no less than is usual."""
    given = Size(gpus or USUAL_NODE.gpus, millicpus or USUAL_NODE.millicpus, 0)
    sizes = [size for job in jobs for _, size in pods_of(job, given)]
    least = Size(0, 0, 0) if all(job.nodes for job in jobs) and not counts_pods else USUAL_NODE
    largest = Size(*map(max, zip(least, *sizes, strict=True)))
    return Size(
        largest.gpus if gpus is None else gpus,
        millicpus or max(largest.millicpus, USUAL_NODE.millicpus),
        mebibytes or max(largest.mebibytes, USUAL_NODE.mebibytes),
    )


def pod_count(jobs: Sequence[LoggedJob], node: Size) -> int:
    return sum(count for job in jobs for count, _ in pods_of(job, node))


def nodes_at_peak(jobs: Sequence[LoggedJob], node: Size) -> int:
    """The fewest nodes that have the resources for every job to start as it arrives."""
    peaks = [1.0]
    for index, each_node in enumerate(node):
        amounts = [(job.gpus * job.gpu_share, 1000 * job.cpus, job.memory / _MIB)[index] for job in jobs]
        steps = [(job.submit, amount) for job, amount in zip(jobs, amounts, strict=True)]
        steps += [(job.submit + job.duration, -amount) for job, amount in zip(jobs, amounts, strict=True)]
        peaks.append(max(accumulate(amount for _, amount in sorted(steps))) / (each_node or math.inf))
    return math.ceil(round(max(peaks), 6))


def with_models(jobs: Sequence[LoggedJob], *, fewest: float) -> list[LoggedJob]:
    """Each with its model as a valid name, or all with none if the log names fewer than `fewest`."""
    names = {given: _slug(given) for given in {job.model for job in jobs}}
    keeps_apart = len(set(names.values()) - {""}) >= fewest
    return [replace(job, model=names[job.model] if keeps_apart else "") if job.model else job for job in jobs]


def with_checkpoints(jobs: Sequence[LoggedJob], interval: float, start_up: float) -> list[LoggedJob]:
    """Gives these to each job that has none of its own."""
    return [
        replace(job, checkpoint_interval=job.checkpoint_interval or interval, start_up=job.start_up or start_up)
        for job in jobs
    ]


def node_names(count: int) -> list[str]:
    return [f"node-{index:0{len(str(count - 1))}}" for index in range(count)]


def nodes_by_model(jobs: Sequence[LoggedJob], nodes: int, node: Size) -> dict[str, int]:
    """Each model gets what its widest job needs, if the nodes are enough for that. The rest go by their peaks."""
    by_model = {model: [job for job in jobs if job.model == model] for model in sorted({job.model for job in jobs})}
    if not (peaks := {model: nodes_at_peak(own, node) for model, own in by_model.items() if model}):
        return {"": nodes}
    least = {model: max(nodes_at_peak([job], node) for job in by_model[model]) for model in peaks}
    counts = least if sum(least.values()) <= nodes else dict.fromkeys(peaks, 0)
    for _ in range(nodes - sum(counts.values())):
        counts[min(counts, key=lambda model: counts[model] / peaks[model])] += 1
    return counts


def trace_objects(
    jobs: Sequence[LoggedJob], nodes: Mapping[str, int], node: Size, outages: Mapping[str, Sequence[Span]]
) -> Iterator[Json]:
    """`nodes` says how many there are of each model."""
    models, is_shared = list(Counter(nodes).elements()), any(job.gpu_share < 1 for job in jobs)
    for model in filter(None, nodes):
        yield _object(kinds.NODE_FLAVOR, model, {}, spec={"nodeLabels": {MODEL_LABEL: model}})
    for name, model in zip(node_names(len(models)), models, strict=True):
        yield _node(name, model, node, outages.get(name, ()), is_shared=is_shared)
    queue_names = _Names("queue", taken=(ROOT_QUEUE,))
    queues = {given: queue_names.new(given) for given in sorted({job.queue for job in jobs})}
    for given, name in queues.items():
        yield _object(kinds.QUEUE, name, {"annotations": _original(given)}, spec={"weight": 1})
    for priority in sorted({job.priority for job in jobs} - {0}):
        yield _object(kinds.PRIORITY_CLASS, _class_name(priority), {}, value=priority)
    names = _Names("job")
    for number, job in enumerate(jobs, 1):
        yield from _group_and_pods(job, names.new(job.name or str(number)), queues[job.queue], node)


def _node(name: str, model: str, size: Size, outages: Sequence[Span], *, is_shared: bool) -> Json:
    """Shared GPUs are HAMi's, which work under every configuration."""
    capacity, annotations = size.quantities() | {"pods": "110"}, {}
    if is_shared and size.gpus:
        cards = [
            {"id": f"GPU-{name}-{index}", "type": f"NVIDIA-{model or 'GPU'}"} | _CARD for index in range(size.gpus)
        ]
        annotations["hami.io/node-nvidia-register"] = json.dumps(cards, separators=(",", ":"))
        capacity[_GPU] = str(size.gpus * _CARD["count"])
    if outages:
        annotations["sim.pumice/outages"] = ",".join("-".join(map(annotation_duration, span)) for span in outages)
    labels = {HOST_LABEL: name} | ({MODEL_LABEL: model} if model else {})
    metadata = {"labels": labels} | ({"annotations": annotations} if annotations else {})
    return _object(kinds.NODE, name, metadata, status={"capacity": capacity, "allocatable": capacity})


def _group_and_pods(job: LoggedJob, name: str, queue: str, node: Size) -> Iterator[Json]:
    sizes = [size for count, size in pods_of(job, node) for _ in range(count)]
    start_up = min(job.start_up, job.duration)  # the logged run time includes it
    arrival = {"sim.pumice/submit-at": annotation_duration(job.submit)}
    declared = _durations(
        {EXPECTED_RUN_TIME: job.limit or 0, CHECKPOINT_INTERVAL: job.checkpoint_interval, START_UP_TIME: start_up}
    )
    labelled = {"labels": {"user": user}} if (user := _slug(job.user)) else {}
    ranked = {"priorityClassName": _class_name(job.priority)} if job.priority else {}
    metadata = {"annotations": arrival | declared | _original(job.name), **labelled}
    yield _object(kinds.POD_GROUP, name, metadata, spec={"queue": queue, **ranked, "minMember": len(sizes)})
    behaviour = {"sim.pumice/run-for": annotation_duration(job.duration - start_up), "sim.pumice/resubmit": "true"}
    behaviour |= _durations({"sim.pumice/checkpoint-every": job.checkpoint_interval, "sim.pumice/start-up": start_up})
    metadata = {"annotations": {GROUP_ANNOTATION: name} | arrival | behaviour, **labelled}
    selecting = {"nodeSelector": {MODEL_LABEL: job.model}} if job.model else {}
    for index, size in enumerate(sizes):
        limits = size.quantities() | (_part_of_gpu(job.gpu_share) if size.gpus else {})
        container = {"name": "main", "image": "imported", "resources": {"limits": limits}}
        spec = {"restartPolicy": "Never", **ranked, **selecting, "containers": [container]}
        yield _object(kinds.POD, f"{name}-{index}", metadata, spec=spec)


def _durations(seconds: Mapping[str, float]) -> dict[str, str]:
    return {name: annotation_duration(each) for name, each in seconds.items() if each >= 0.001}


def _part_of_gpu(share: float) -> dict[str, str]:
    percent = max(1, math.ceil(round(100 * share, 6)))
    return dict.fromkeys(("nvidia.com/gpumem-percentage", "nvidia.com/gpucores"), str(percent)) if percent < 100 else {}


class _Names:
    """Makes valid names of any text, each unlike those before."""

    def __init__(self, prefix: str, taken: Sequence[str] = ()) -> None:
        self._prefix = prefix
        self._uses = Counter(taken)

    def new(self, text: str) -> str:
        slug = _slug(text)
        stem = name = slug if slug[:1].isalpha() else f"{self._prefix}-{slug}"[:_LONGEST_NAME].rstrip("-")
        while self._uses[name]:
            self._uses[stem] += 1
            name = f"{stem}-{self._uses[stem]}"
        self._uses[name] = 1
        return name


def _slug(text: str) -> str:
    unaccented = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return "-".join(re.findall(r"[a-z0-9]+", unaccented.casefold()))[:_LONGEST_NAME].rstrip("-")


def _original(text: str) -> dict[str, str]:
    """A name in another script leaves nothing in its slug by which to know it."""
    return {} if text.isascii() else {"kubernetes.io/description": text}


def _class_name(priority: int) -> str:
    return f"priority-{priority}".replace("--", "-minus-")


def _object(kind: Kind[Any], name: str, metadata: Json, **body: Any) -> Json:
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name} | metadata, **body}
