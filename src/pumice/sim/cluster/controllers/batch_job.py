"""`batch/v1` Jobs. An evicted pod is made again, and does not count against `backoffLimit`."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pumice.api import kinds
from pumice.api.effects import Delete, Effect
from pumice.api.errors import FieldError
from pumice.api.operators import job_set
from pumice.api.pod import Pod
from pumice.api.times import format_time, parse_time
from pumice.api.wire import Json
from pumice.api.workloads import BatchJob
from pumice.controllers.job.pods import PodSet, first, indexes, read_set, spell_set
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import controller_key, set_status
from pumice.sim.cluster.controllers.owned_pods import (
    OwnedPods,
    PodMaker,
    fresh_names,
    least_needed,
    make_pod,
    template_of,
)
from pumice.sim.cluster.documents import NewStatus

_INDEX = "batch.kubernetes.io/job-completion-index"
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 10, 600


@dataclass(slots=True)
class _Outcomes:
    """How the pods have ended. It stands in for the finalizers by which Kubernetes counts pods that have gone."""

    succeeded: int = 0
    failed: int = 0
    done: PodSet = 0  # the indexes that succeeded
    failures_in_a_row: int = 0
    not_before: float = 0.0

    def add(self, pod: Pod) -> None:
        if pod.status.phase == "Succeeded":
            self.succeeded += 1
            self.done |= _index_of(pod)
            self.failures_in_a_row, self.not_before = 0, 0.0
            return
        self.failed += 1
        if isinstance(pod.status, NewStatus):
            delay = min(_FIRST_BACKOFF_SECONDS * 2 ** min(self.failures_in_a_row, 16), _LONGEST_BACKOFF_SECONDS)
            self.failures_in_a_row, self.not_before = self.failures_in_a_row + 1, pod.status.since + delay


class BatchJobController(PodMaker):
    """Kubernetes' Job controller."""

    kind = kinds.BATCH_JOB

    def __init__(self) -> None:
        super().__init__()
        self._outcomes: defaultdict[str, _Outcomes] = defaultdict(_Outcomes)

    def changed(self, old: Any, new: Any) -> list[str]:
        if (old or new).kind is self.kind:
            if new is None:
                self._outcomes.pop(old.key, None)
        elif (key := controller_key(new, self.kind)) and _has_just_ended(old, new):
            self._outcomes[key].add(new)
        return super().changed(old, new)

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        job = view.store.get(kinds.BATCH_JOB, key)
        if job is None or job.deleted is not None:
            return Plan()
        spec, stored, owned, outcomes = job.body.spec, job.body.status, self.owned_by[key], self._outcomes[key]
        for each in stored.conditions:
            if each.type in ("Complete", "Failed") and each.status == "True":
                return _expire(job, _time(each.last_transition_time, now), now)
        # A dump may count pods that it no longer holds.
        outcomes.succeeded, outcomes.failed = (
            max(outcomes.succeeded, stored.succeeded),
            max(outcomes.failed, stored.failed),
        )
        outcomes.done |= read_set(stored.completed_indexes)
        started = None if spec.suspend else _time(stored.start_time, now)
        limit = spec.active_deadline_seconds
        deadline = math.inf if started is None or limit is None else started + limit
        status: Json = {
            "active": len(owned.active),
            "ready": owned.ready,
            "succeeded": outcomes.succeeded,
            "failed": outcomes.failed,
            "completedIndexes": spell_set(outcomes.done),
            "startTime": started and format_time(started),
        }
        ending = _ending(job, owned, outcomes, late=deadline <= now)
        lacking = (0 if ending or spec.suspend else _wanted(job, owned, outcomes)) - len(owned.active)
        if lacking < 0:
            return Plan([Delete(pod) for pod in least_needed(owned, -lacking)])
        if ending:
            time = format_time(now)
            condition = {"type": ending[0], "status": "True", "reason": ending[1], "lastTransitionTime": time}
            status |= {"conditions": [condition], "completionTime": ending[0] == "Complete" and time}
        resting = lacking and outcomes.not_before > now
        made = _pods(view, job, owned, outcomes, lacking) if lacking and not resting else []
        wake_at = min(deadline, outcomes.not_before if resting else math.inf)
        return Plan([*made, *set_status(job, status)], None if ending or wake_at == math.inf else wake_at)


def _has_just_ended(old: Pod | None, new: Pod) -> bool:
    """The last phase that a kubelet gives a deleted pod does not count."""
    return new.status.ended and not (old and (old.status.ended or new.deleted is not None))


def _ending(job: BatchJob, owned: OwnedPods, outcomes: _Outcomes, *, late: bool) -> tuple[str, str] | None:
    spec = job.body.spec
    if outcomes.failed > spec.backoff_limit:
        return "Failed", "BackoffLimitExceeded"
    if not owned.active and outcomes.succeeded >= (1 if spec.completions is None else spec.completions):
        return "Complete", "CompletionsReached"
    return ("Failed", "DeadlineExceeded") if late else None


def _wanted(job: BatchJob, owned: OwnedPods, outcomes: _Outcomes) -> int:
    spec = job.body.spec
    if spec.completions is None:  # a work queue: the first success means that no more work is left to take
        return len(owned.active) if outcomes.succeeded else spec.parallelism
    return max(min(spec.parallelism, spec.completions - outcomes.succeeded), 0)


def _pods(view: View, job: BatchJob, owned: OwnedPods, outcomes: _Outcomes, count: int) -> list[Effect]:
    template, taken = template_of(job), view.store.of(kinds.POD)
    identity = {"job-name": job.name, "controller-uid": job.uid}
    labels = identity | {f"batch.kubernetes.io/{key}": value for key, value in identity.items()}
    if job.body.spec.completion_mode != "Indexed":
        names = islice(fresh_names(job, f"{job.name}-", owned, taken), count)
        return [make_pod(job, template, name, labels=labels) for name in names]
    covered = outcomes.done
    for pod in owned.active.values():
        covered |= _index_of(pod)
    if job_set.first_pod_leads((template.get("metadata") or {}).get("annotations") or {}):
        template = job_set.as_admitted(template)
        if not outcomes.done & 1 and not any(_index_of(pod) == 1 and pod.node_name for pod in owned.active.values()):
            count = int(not covered & 1)
    effects: list[Effect] = []
    for index in islice(indexes(first(covered.bit_length() + count) & ~covered), count):
        name, own = next(fresh_names(job, f"{job.name[:50]}-{index}-", owned, taken)), {_INDEX: str(index)}
        effects.append(make_pod(job, template, name, labels=labels | own, annotations=own))
    return effects


def _index_of(pod: Pod) -> PodSet:
    text = pod.annotations.get(_INDEX, "")
    return 1 << int(text) if text.isdecimal() and len(text) < 7 else 0


def _expire(job: BatchJob, finished: float, now: float) -> Plan:
    ttl = job.body.spec.ttl_seconds_after_finished
    if ttl is None:
        return Plan()
    return Plan([Delete(job, "Foreground")]) if finished + ttl <= now else Plan(wake_at=finished + ttl)


def _time(text: str, default: float) -> float:
    try:
        return parse_time(text)
    except FieldError:
        return default
