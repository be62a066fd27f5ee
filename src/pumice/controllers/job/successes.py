"""Which of a Job's pods have succeeded. A pod's object may go, as with its node, but its work stays done."""

from __future__ import annotations

from pumice.api.objects import Owner, object_key
from pumice.api.pod import Pod
from pumice.controllers.job.pods import JobPods, PodSet, first, task_and_index
from pumice.controllers.job.spec import ResolvedJob
from pumice.controllers.job.status import FINAL, StatusDraft


class Successes:
    """Keeps each success in the Job's saved state. One whose pod goes before that is stored is held here until then."""

    def __init__(self) -> None:
        self._unstored: dict[str, dict[tuple[str, str], PodSet]] = {}  # by the Job's key, then its UID and the task

    def follow(self, job: Owner, old: Pod, new: Pod | None) -> None:
        # A pod that exits with 0 because it is being deleted has not done its work.
        has_succeeded = old.status.phase == "Succeeded" and old.deleted is None
        if has_succeeded and (new is None or new.deleted is not None) and (place := task_and_index(job.name, old)):
            tasks = self._unstored.setdefault(object_key(old.namespace, job.name), {})
            tasks[job.uid, place[0]] = tasks.get((job.uid, place[0]), 0) | 1 << place[1]

    def forget(self, key: str) -> None:
        self._unstored.pop(key, None)

    def record(self, draft: StatusDraft, resolved: ResolvedJob, job_pods: JobPods) -> None:
        """Brings the saved state, and each task's `cleared`, up to date. A restart or scaling down undoes a success."""
        job, saved = draft.job, draft.saved
        unstored = self._unstored.pop(job.key, {})
        for task in resolved.spec.tasks:
            pods, stored = job_pods[task.name], saved.succeeded.get(task.name, 0)
            staying = pods.present & ~pods.terminating
            if draft.phase not in FINAL and not resolved.fault:
                wanted = first(task.replicas) & ~saved.restarting.get(task.name, 0)
                gone = (stored | unstored.get((job.uid, task.name), 0)) & wanted & ~staying
                saved.succeeded[task.name] = gone | (pods.phases["Succeeded"] & wanted)
                if gone & ~stored:
                    self._unstored.setdefault(job.key, {})[job.uid, task.name] = gone & ~stored
            pods.cleared = saved.succeeded.get(task.name, 0) & ~staying
