"""The JobFlow and JobTemplate controllers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.admission.job_makers import check_job_flow
from pumice.api.admission.metadata import LABEL_VALUE
from pumice.api.effects import Create, Delete, Effect, RecordEvent
from pumice.api.job import Job, Phase
from pumice.api.job_flow import JobFlow, JobTemplate
from pumice.api.objects import Object, object_key
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.controllers.job.status import FINAL
from pumice.controllers.protocol import Plan, Ref, View
from pumice.controllers.writes import controller_key, invalid_spec, owned_manifest, set_status, tell_refusals

_BY_FLOW, _BY_TEMPLATE = "volcano.sh/createdByJobFlow", "volcano.sh/createdByJobTemplate"
_LISTS: Mapping[str, str] = {
    Phase.PENDING: "pendingJobs",
    Phase.RUNNING: "runningJobs",
    Phase.COMPLETED: "completedJobs",
    Phase.FAILED: "failedJobs",
    Phase.TERMINATED: "terminatedJobs",
}
_OTHERS = "unKnowJobs"


class JobFlowController:
    """Starts a JobFlow's Jobs. Its status keeps how each ended, so one that its TTL deletes does not run again."""

    watches = (kinds.JOB_FLOW, kinds.JOB)
    wants_unowned_pods = False
    first_keys = ()

    def changed(self, old: Object | None, new: Object | None) -> list[str]:
        if (obj := old or new) and obj.kind is kinds.JOB_FLOW:
            return [obj.key]
        return [key for job in (old, new) if (key := controller_key(job, kinds.JOB_FLOW))]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        flow = view.store.get(kinds.JOB_FLOW, key)
        if flow is None or flow.deleted is not None:
            return Plan()
        jobs = {job.name: job for job in view.store.owned(kinds.JOB, flow.uid).values()}
        status = _status(flow, jobs)
        if effects := set_status(flow, status):
            return Plan(effects)
        phase = status["state"]["phase"]
        if phase == "Succeed" and flow.body.spec.job_retain_policy == "delete":
            return Plan([Delete(job) for job in jobs.values() if job.deleted is None])
        if phase in ("Succeed", "Failed"):
            return Plan()
        if warnings := invalid_spec(flow, check_job_flow(msgspec.json.decode(flow.raw))):
            return Plan(warnings)
        return _next_jobs(view, flow, status["conditions"])


class JobTemplateController:
    """Lists in each JobTemplate's status the Jobs that were made from it."""

    watches = (kinds.JOB_TEMPLATE, kinds.JOB)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self._jobs: dict[str, set[str]] = {}  # names, by the key of their template

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = old or new
        if obj.kind is kinds.JOB_TEMPLATE:
            return [obj.key]
        was, now = _template_key(old), _template_key(new)
        if was == now:
            return []
        if was:
            self._jobs[was].remove(obj.name)
            if not self._jobs[was]:
                del self._jobs[was]
        if now:
            self._jobs.setdefault(now, set()).add(obj.name)
        return [key for key in (was, now) if key]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        template = view.store.get(kinds.JOB_TEMPLATE, key)
        return Plan(set_status(template, {"jobDependsOnList": sorted(self._jobs.get(key, ()))}) if template else ())


def _template_key(job: Job | None) -> str:
    return job.annotations.get(_BY_TEMPLATE, "").replace(".", "/", 1) if job else ""


def _next_jobs(view: View, flow: JobFlow, conditions: Mapping[str, Json]) -> Plan:
    effects = tell_refusals(view, flow)
    awaits: list[Ref] = []
    for step in flow.body.spec.flows:
        name = f"{flow.name}-{step.name}"
        before = (conditions.get(f"{flow.name}-{target}", {}).get("phase") for target in step.depends_on.targets)
        if name in conditions or any(phase != Phase.COMPLETED for phase in before):
            continue
        job_key, template_key = object_key(flow.namespace, name), object_key(flow.namespace, step.name)
        template = view.store.get(kinds.JOB_TEMPLATE, template_key)
        if template is None:
            awaits.append((kinds.JOB_TEMPLATE, template_key))
            effects.append(RecordEvent(flow, "FailedCreate", f"there is no JobTemplate {step.name}", warning=True))
        elif view.store.get(kinds.JOB, job_key) is not None:
            awaits.append((kinds.JOB, job_key))
            effects.append(RecordEvent(flow, "FailedCreate", f"the Job {name} is not this JobFlow's", warning=True))
        else:
            effects.append(_make(flow, template, name))
    return Plan(effects, awaits=awaits)


def _make(flow: JobFlow, template: JobTemplate, name: str) -> Effect:
    origin = {_BY_FLOW: f"{flow.namespace}.{flow.name}", _BY_TEMPLATE: f"{template.namespace}.{template.name}"}
    labels = {key: value for key, value in origin.items() if LABEL_VALUE.pattern.fullmatch(value)}
    fields = {"spec": msgspec.json.decode(template.raw).get("spec") or {}}
    return Create(kinds.JOB, owned_manifest(flow, kinds.JOB, name, fields, labels=labels, annotations=origin))


def _status(flow: JobFlow, jobs: Mapping[str, Job]) -> Json:
    stored = flow.body.status
    conditions = {name: each for name, each in stored.conditions.items() if each.get("phase") in FINAL}
    entries = {str(each.get("name")): each for each in stored.job_status_list}
    for name, job in jobs.items():
        conditions[name] = _condition(job)
        entries[name] = _entry(job, entries.get(name, {}).get("runningHistories") or [])
    lists: dict[str, list[str]] = {field: [] for field in (*_LISTS.values(), _OTHERS)}
    for name, condition in sorted(conditions.items()):
        lists[_LISTS.get(condition["phase"], _OTHERS)].append(name)
    steps = flow.body.spec.flows
    if stored.state.phase in ("Succeed", "Failed"):
        phase = stored.state.phase
    elif lists["failedJobs"] or lists["terminatedJobs"]:
        phase = "Failed"
    elif all(conditions.get(f"{flow.name}-{step.name}", {}).get("phase") == Phase.COMPLETED for step in steps):
        phase = "Succeed"
    else:
        phase = "Running" if lists["runningJobs"] or lists["completedJobs"] else stored.state.phase or "Pending"
    listed = [entries[name] for name in sorted(conditions) if name in entries]
    return {"state": {"phase": phase}, "conditions": conditions, "jobStatusList": listed, **lists}


def _condition(job: Job) -> Json:
    status = job.body.status
    condition = {
        "phase": status.state.phase or Phase.PENDING.value,
        "createTime": format_time(job.created),
        "runningDuration": status.running_duration,
        "taskStatusCount": msgspec.to_builtins(status.task_status_count),
    }
    return {field: value for field, value in condition.items() if value}


def _entry(job: Job, history: list[Json]) -> Json:
    state = job.body.status.state
    phase, since = state.phase or Phase.PENDING.value, state.last_transition_time or format_time(job.created)
    if not history or history[-1].get("state") != phase:
        closed = [history[-1] | {"endTimestamp": since}] if history else []
        history = [*history[:-1], *closed, {"state": phase, "startTimestamp": since}]
    entry = {"name": job.name, "state": phase, "startTimestamp": format_time(job.created), "runningHistories": history}
    extras = {"restartCount": job.body.status.retry_count, "endTimestamp": phase in FINAL and since}
    return entry | {field: value for field, value in extras.items() if value}
