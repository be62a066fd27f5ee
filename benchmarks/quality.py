"""How well a simulated day went, worked out from its manifests and its events alone."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from benchmarks.loads.manifests import GPU, SUBMIT_AT
from benchmarks.workloads import Json

_LARGE = 8  # a large job asks for more GPUs than this
_JOB, _TASK = "volcano.sh/job-name", "volcano.sh/task-spec"


@dataclass(frozen=True)
class Quality:
    """The figures that a faster scheduler must not make worse."""

    gpu_use: float
    """The percentage of the nodes' GPU time that Jobs' pods held."""
    lost_gpu_hours: float
    """What pods had held before they ended in any other way than by succeeding."""
    large_jobs_wait: float
    """The mean seconds until a large job's first pod is bound. One that never starts counts until the end."""


def judge(manifests: Iterable[Json], events: Iterable[Json], end: float) -> Quality:
    gpus_of_node: dict[str, int] = {}
    gpus_of_task: dict[tuple[str, str], int] = {}
    large_jobs: dict[str, float] = {}
    for each in manifests:
        name = each["metadata"]["name"]
        if each["kind"] == "Node":
            gpus_of_node[name] = int(each["status"]["allocatable"].get(GPU, 0))
        elif each["kind"] == "Job":
            tasks = each["spec"]["tasks"]
            gpus_of_task |= {(name, task["name"]): _gpus(task) for task in tasks}
            submitted = float(each["metadata"]["annotations"][SUBMIT_AT].removesuffix("s"))
            if sum(task["replicas"] * _gpus(task) for task in tasks) > _LARGE and not name.startswith("never-"):
                large_jobs[name] = submitted

    held = lost = 0.0
    started: dict[str, float] = {}
    for bound, until, is_lost in _runs(events, end):
        job = bound["labels"][_JOB]
        started[job] = min(bound["time"], started.get(job, end))
        gpu_seconds = gpus_of_task[job, bound["labels"][_TASK]] * (until - bound["time"])
        held += gpu_seconds
        lost += gpu_seconds if is_lost else 0
    waits = [started.get(job, end) - submitted for job, submitted in large_jobs.items() if submitted < end]
    return Quality(100 * held / (sum(gpus_of_node.values()) * end), lost / 3600, statistics.fmean(waits or [0]))


def _runs(events: Iterable[Json], end: float) -> Iterator[tuple[Json, float, bool]]:
    """For each run of a Job's pod: its `Bound` event, when it stopped, and whether its work was lost."""
    running: dict[tuple[str, str], Json] = {}
    for event in events:
        pod = event["namespace"], event["name"]
        if event["type"] == "Bound" and _JOB in event["labels"]:
            running[pod] = event
        elif event["type"] in ("Succeeded", "Failed", "Evicted", "Deleted") and pod in running:
            yield running.pop(pod), event["time"], event["type"] != "Succeeded"
    yield from ((bound, end, False) for bound in running.values())


def _gpus(task: Json) -> int:
    return sum(int(each["resources"]["limits"].get(GPU, 0)) for each in task["template"]["spec"]["containers"])
