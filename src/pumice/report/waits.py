"""Who still waits, and why."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from pumice.api.kinds import JOB, POD, POD_GROUP
from pumice.api.place_in_line import IN_LINE
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.sim.whatif.snapshot import Job, is_pending

NOT_TRIED = "No scheduler has tried to place it yet."


@dataclass(slots=True)
class Waiting:
    """All that waits for one reason."""

    pods: list[Pod] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)  # those with no pods yet


def still_waiting(store: Store) -> dict[str, Waiting]:
    """By reason, the most common first."""
    by_reason: defaultdict[str, Waiting] = defaultdict(Waiting)
    for job in store.of(JOB).values():
        if job.body.status.state.phase in ("", "Pending") and not store.owned(POD, job.uid):
            by_reason[why_job_waits(store, job)].jobs.append(job)
    for pod in filter(is_pending, store.of(POD).values()):
        by_reason[why_pod_waits(pod) or NOT_TRIED].pods.append(pod)
    return dict(sorted(by_reason.items(), key=lambda each: -len(each[1].jobs) - len(each[1].pods)))


def why_job_waits(store: Store, job: Job) -> str:
    """Of a Job or a PodGroup that has no pods yet."""
    groups = store.owned(POD_GROUP, job.uid).values() if job.kind is JOB else [job]
    said = " ".join(
        each.message
        for group in groups
        for each in group.body.status.conditions
        if each.message and each.type != IN_LINE
    )
    return said or (job.kind is JOB and job.body.status.state.message) or "It has not been admitted."


def why_pod_waits(pod: Pod) -> str:
    """Empty if no scheduler has said."""
    if pod.spec.gates:
        return f"Held by scheduling gates: {', '.join(pod.spec.gates)}."
    condition = pod.status.scheduled
    return (condition and condition.message) or ""
