"""The CronJob controller.

A run's Job has a name that follows from its time, and carries that time. So the Job is made first, and the status is
then read off the Jobs: a crash in between neither loses the run nor repeats it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import msgspec

from pumice.api import kinds
from pumice.api.admission.job_makers import check_cron_job
from pumice.api.cron_job import CronJob
from pumice.api.effects import Create, Delete, Effect
from pumice.api.errors import FieldError
from pumice.api.job import Job, Phase
from pumice.api.objects import Object, object_key
from pumice.api.schedules import read_schedule
from pumice.api.times import format_time, parse_time
from pumice.controllers.job.status import FINAL
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import (
    controller_key,
    invalid_spec,
    owned_manifest,
    reference_to,
    set_status,
    tell_refusals,
)

_SCHEDULED_AT = "volcano.sh/cronjob-scheduled-timestamp"


class CronJobController:
    """Makes a CronJob's Jobs when they are due, and deletes the old ones."""

    watches = (kinds.CRON_JOB, kinds.JOB)
    wants_unowned_pods = False
    first_keys = ()

    def changed(self, old: Object | None, new: Object | None) -> list[str]:
        if (obj := old or new) and obj.kind is kinds.CRON_JOB:
            return [obj.key]
        return [key for job in (old, new) if (key := controller_key(job, kinds.CRON_JOB))]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        cron = view.store.get(kinds.CRON_JOB, key)
        if cron is None or cron.deleted is not None:
            return Plan()
        jobs = sorted(view.store.owned(kinds.JOB, cron.uid).values(), key=lambda job: (job.created, job.name))
        active = [job for job in jobs if job.body.status.state.phase not in FINAL and job.deleted is None]
        stored = cron.body.status
        successes = (job.body.status.state.last_transition_time for job in _in_phase(jobs, Phase.COMPLETED))
        last_run = _latest(stored.last_schedule_time, *(job.annotations.get(_SCHEDULED_AT, "") for job in jobs))
        last_success = _latest(stored.last_successful_time, *successes)
        status = {
            "active": [reference_to(job) | {"namespace": job.namespace} for job in active],
            "lastScheduleTime": last_run and format_time(last_run),
            "lastSuccessfulTime": last_success and format_time(last_success),
        }
        # No Job is deleted before the status holds what was read off it.
        if effects := set_status(cron, status):
            return Plan(effects)
        spec = cron.body.spec
        limits = {Phase.COMPLETED: spec.successful_jobs_history_limit, Phase.FAILED: spec.failed_jobs_history_limit}
        plan = Plan() if spec.suspend else _next_run(view, cron, active, last_run or cron.created, now)
        return plan._replace(effects=[*plan.effects, *_beyond(limits, jobs)])


def _next_run(view: View, cron: CronJob, active: list[Job], since: float, now: float) -> Plan:
    spec, document = cron.body.spec, msgspec.json.decode(cron.raw)
    if warnings := invalid_spec(cron, check_cron_job(document)):
        return Plan(warnings)
    if active and spec.concurrency_policy == "Forbid":
        return Plan()  # the Job's end brings it up again
    schedule = read_schedule(spec.schedule, spec.time_zone)
    due, wake_at = schedule.latest(since, now), schedule.following(since, now)
    deadline = spec.starting_deadline_seconds
    if due is None or (deadline is not None and now // 1 > due + deadline):
        return Plan(wake_at=wake_at)
    name = f"{cron.name}-{int(due // 60)}"
    if view.store.get(kinds.JOB, key := object_key(cron.namespace, name)) is not None:
        return Plan(wake_at=wake_at, awaits=[(kinds.JOB, key)])
    if active and spec.concurrency_policy == "Replace":
        return Plan([Delete(job) for job in active])
    given = spec.job_template.metadata
    annotations = given.annotations | {_SCHEDULED_AT: format_time(due)}
    fields = {"spec": document["spec"]["jobTemplate"]["spec"]}
    manifest = owned_manifest(cron, kinds.JOB, name, fields, labels=given.labels, annotations=annotations)
    return Plan([Create(kinds.JOB, manifest), *tell_refusals(view, cron)], wake_at)


def _in_phase(jobs: Iterable[Job], phase: Phase) -> list[Job]:
    return [job for job in jobs if job.body.status.state.phase == phase and job.deleted is None]


def _beyond(limits: Mapping[Phase, int], jobs: list[Job]) -> list[Effect]:
    return [Delete(job) for phase, kept in limits.items() for job in _in_phase(reversed(jobs), phase)[kept:]]


def _latest(*times: str) -> float:
    """0 if none can be read."""
    latest = 0.0
    for text in filter(None, times):
        try:
            latest = max(latest, parse_time(text))
        except FieldError:
            continue
    return latest
