"""How long pods waited, and who still does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pumice.api.kinds import JOB, POD, POD_GROUP
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.sim.cluster.journal import APPEARED, BOUND
from pumice.sim.simulation import Outcome
from pumice.sim.whatif.snapshot import Job, is_pending


class Arrivals:
    """When each wait began. A Job gets no pods until it is admitted, so its first ones have waited since it came."""

    def __init__(self, outcome: Outcome) -> None:
        self._start = outcome.start
        self._jobs: dict[str, float] = {}
        self._first_pods: dict[str, float] = {}
        pods: list[Object] = list(outcome.store.of(POD).values())
        for event in outcome.journal:
            if event.type == APPEARED and event.subject.kind is JOB:
                self._jobs[event.subject.uid] = event.subject.created
            elif event.type == BOUND:
                pods.append(event.subject)
        for pod in pods if self._jobs else ():
            for owner in pod.owners:
                self._first_pods[owner.uid] = min(pod.created, self._first_pods.get(owner.uid, pod.created))

    def of(self, obj: Object) -> float:
        for owner in obj.owners:
            if owner.uid in self._jobs and self._first_pods.get(owner.uid) == obj.created:
                return max(self._jobs[owner.uid], self._start)
        return max(obj.created, self._start)


@dataclass(slots=True)
class Waiting:
    """All that waits for one reason."""

    pods: list[Pod] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)  # those with no pods yet

    @property
    def members(self) -> Sequence[Object]:
        return [*self.jobs, *self.pods]


def still_waiting(store: Store) -> dict[str, Waiting]:
    """By reason, the most common first."""
    by_reason: defaultdict[str, Waiting] = defaultdict(Waiting)
    for job in store.of(JOB).values():
        if job.body.status.state.phase in ("", "Pending") and not store.owned(POD, job.uid):
            by_reason[why_job_waits(store, job)].jobs.append(job)
    for pod in filter(is_pending, store.of(POD).values()):
        by_reason[why_pod_waits(pod)].pods.append(pod)
    return dict(sorted(by_reason.items(), key=lambda each: -len(each[1].members)))


def why_job_waits(store: Store, job: Job) -> str:
    """Of a Job or a PodGroup that has no pods yet."""
    groups = store.owned(POD_GROUP, job.uid).values() if job.kind is JOB else [job]
    said = " ".join(each.message for group in groups for each in group.body.status.conditions if each.message)
    return said or (job.kind is JOB and job.body.status.state.message) or "It has not been admitted."


def why_pod_waits(pod: Pod) -> str:
    if pod.spec.gates:
        return f"Held by scheduling gates: {', '.join(pod.spec.gates)}."
    condition = pod.status.scheduled
    return (condition and condition.message) or "Not placed when the run stopped."
