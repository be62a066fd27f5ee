"""The defaults and refusals of what makes or steers Volcano's Jobs: CronJob, JobTemplate, JobFlow and Command."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import msgspec

from pumice.api.admission.job import JOB_SPEC_FIELDS, check_job, default_job
from pumice.api.admission.known_fields import METADATA, top_level
from pumice.api.admission.metadata import DNS_NAME, check_annotations, check_labels
from pumice.api.admission.spelling import fields
from pumice.api.command import CLOSE_QUEUE, OPEN_QUEUE, CommandBody
from pumice.api.cron_job import CronJobBody
from pumice.api.errors import FieldError
from pumice.api.job import Action
from pumice.api.job_flow import JobFlowBody
from pumice.api.schedules import read_schedule
from pumice.api.wire import Json, one_of, read_value, show

_LONGEST_CRON_NAME = 52
_ACTIONS = {"Job": tuple(Action), "Queue": (OPEN_QUEUE, CLOSE_QUEUE)}
_CRON_DEFAULTS = {
    "concurrencyPolicy": "Allow",
    "suspend": False,
    "successfulJobsHistoryLimit": 3,
    "failedJobsHistoryLimit": 1,
}

COMMAND_FIELDS = top_level(
    "action reason message", target=fields("apiVersion kind name uid controller blockOwnerDeletion")
)
CRON_JOB_FIELDS = top_level(
    "status",
    spec=fields(
        f"schedule timeZone startingDeadlineSeconds {' '.join(_CRON_DEFAULTS)}",
        jobTemplate=fields(metadata=METADATA, spec=JOB_SPEC_FIELDS),
    ),
)
JOB_FLOW_FIELDS = top_level(
    "status", spec=fields("jobRetainPolicy", flows=fields("name patch", dependsOn=fields("targets probe")))
)


def check_command(manifest: Json) -> Iterator[FieldError]:
    body = read_value(manifest, CommandBody)
    if body.target.kind not in _ACTIONS:
        yield FieldError("target.kind", f"expected {one_of(_ACTIONS)}, got {show(body.target.kind)}")
    elif body.action not in (actions := _ACTIONS[body.target.kind]):
        yield FieldError("action", f"expected {one_of(actions)}, got {show(body.action)}")
    yield from DNS_NAME.check(body.target.name, "target.name")


def default_cron_job(manifest: Json) -> None:
    spec = manifest.get("spec") or {}
    spec |= {name: value for name, value in _CRON_DEFAULTS.items() if spec.get(name) is None}


def check_cron_job(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, CronJobBody).spec
    if len(str((manifest.get("metadata") or {}).get("name"))) > _LONGEST_CRON_NAME:
        yield FieldError("metadata.name", f"must be no more than {_LONGEST_CRON_NAME} characters")
    try:
        read_schedule(spec.schedule, spec.time_zone)
    except FieldError as error:
        yield error.under("spec")
    yield from check_labels(spec.job_template.metadata.labels, "spec.jobTemplate.metadata.labels")
    yield from check_annotations(spec.job_template.metadata.annotations, "spec.jobTemplate.metadata.annotations")
    template = (manifest.get("spec") or {}).get("jobTemplate") or {}
    yield from (error.under("spec.jobTemplate") for error in check_job_template(template))


def check_job_template(manifest: Json) -> Iterator[FieldError]:
    """Judges a copy: the defaults are given to each Job, and not to its template."""
    job = {"metadata": {"name": "j"}, "spec": msgspec.json.decode(msgspec.json.encode(manifest.get("spec") or {}))}
    default_job(job)
    return check_job(job)


def check_job_flow(manifest: Json) -> Iterator[FieldError]:
    steps = read_value(manifest, JobFlowBody).spec.flows
    graph: dict[str, tuple[str, ...]] = {}
    for position, step in enumerate(steps):
        yield from DNS_NAME.check(step.name, f"spec.flows[{position}].name")
        if step.name in graph:
            yield FieldError(f"spec.flows[{position}].name", f"duplicated flow name {show(step.name)}")
        graph[step.name] = step.depends_on.targets
    for position, step in enumerate(steps):
        for target in step.depends_on.targets:
            if target not in graph:
                yield FieldError(f"spec.flows[{position}].dependsOn.targets", f"there is no flow {show(target)}")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as cycle:
        yield FieldError("spec.flows", f"the flows are not a DAG, as they form a cycle: {' -> '.join(cycle.args[1])}")
