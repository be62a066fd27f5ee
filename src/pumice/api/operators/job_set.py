"""JobSet."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from pumice.api.errors import FieldError
from pumice.api.kinds import BATCH_JOB
from pumice.api.operator_jobs import JobSetSpec, ReplicatedJob
from pumice.api.operators.description import Description, PodSet, Stage, check_length, exclusive, hashed, labelled
from pumice.api.operators.membership import OperatorJob
from pumice.api.wire import Json, show

_PREFIX = "jobset.sigs.k8s.io/"
REPLICATED_JOB, JOB_KEY = f"{_PREFIX}replicatedjob-name", f"{_PREFIX}job-key"
EXCLUSIVE, _BY_SELECTOR = f"alpha.{_PREFIX}exclusive-topology", f"alpha.{_PREFIX}node-selector"


def job_set(job: OperatorJob) -> Description:
    spec: JobSetSpec = job.body.spec
    check_length(spec.replicated_jobs, "spec.replicatedJobs")
    sets: list[PodSet] = []
    stages: dict[frozenset[tuple[str, Stage]], str] = {frozenset(): ""}  # each named after its first replicated job
    for given in spec.replicated_jobs:
        field = f"spec.replicatedJobs[{len(sets)}]"
        check_length(given.depends_on, f"{field}.dependsOn")
        after: list[tuple[str, Stage]] = [(each.name, each.status) for each in given.depends_on]
        if unknown := [name for name, _ in after if all(name != each.role for each in sets)]:
            raise FieldError(f"{field}.dependsOn", f"expected an earlier replicated job, got {show(unknown[0])}")
        if spec.startup_policy.startup_policy_order == "InOrder":
            after += [(each.role, "Ready") for each in sets]
        pod_set = _pod_set(job, given, field, first_index=sum(each.replicas for each in sets))
        sets.append(replace(pod_set, after=tuple(after), gang=stages.setdefault(frozenset(after), given.name)))
    return Description(
        pod_sets=tuple(sets),
        is_suspended=spec.suspend,
        ends_with=spec.success_policy.target_replicated_jobs or tuple(each.role for each in sets),
        ends_with_any=spec.success_policy.operator == "Any",
        retries=spec.failure_policy.max_restarts,
        ttl_seconds=spec.ttl_seconds_after_finished,
    )


def first_pod_leads(annotations: Mapping[str, str]) -> bool:
    """Whether the operator's webhook refuses a Job's other pods until its first is bound."""
    return EXCLUSIVE in annotations and _BY_SELECTOR not in annotations


def as_admitted(template: Json) -> Json:
    """The template of such a Job, whose pods have a domain to themselves."""
    metadata = template["metadata"]
    key = (metadata.get("labels") or {}).get(JOB_KEY, "")
    return template | {"spec": exclusive(template.get("spec") or {}, JOB_KEY, key, metadata["annotations"][EXCLUSIVE])}


def _pod_set(job: OperatorJob, given: ReplicatedJob, field: str, first_index: int) -> PodSet:
    spec, name = given.template.spec, f"{job.name}-{given.name}"
    mode = spec.completion_mode or "Indexed"
    completions = spec.parallelism if spec.completions is None and mode == "Indexed" else spec.completions
    said = {**job.annotations, **given.template.metadata.annotations}
    placement = {key: said[key] for key in (EXCLUSIVE, _BY_SELECTOR) if key in said and EXCLUSIVE in said}

    def labels(index: int) -> dict[str, str]:
        values = {
            "jobset-name": job.name,
            "jobset-uid": job.uid,
            "replicatedjob-name": given.name,
            "replicatedjob-replicas": given.replicas,
            "global-replicas": sum(each.replicas for each in job.body.spec.replicated_jobs),
            "job-index": index,
            "job-global-index": first_index + index,
            "job-key": hashed(job.namespace, f"{name}-{index}"),
            "restart-attempt": job.body.status.restarts,
        }
        return {_PREFIX + key: str(value) for key, value in values.items()}

    return PodSet(
        role=given.name,
        field=f"{field}.template.spec.template",
        template=labelled(
            spec.template, {}, placement, restartPolicy=spec.template.spec.get("restartPolicy") or "OnFailure"
        ),
        name=f"{name}-{{index}}",
        replicas=given.replicas,
        kind=BATCH_JOB,
        spec={
            "parallelism": spec.parallelism,
            "completions": completions,
            "completionMode": mode,
            "backoffLimit": spec.backoff_limit,
            "activeDeadlineSeconds": spec.active_deadline_seconds,
        },
        metadata=given.template.metadata,
        pods_each=spec.parallelism if completions is None else min(spec.parallelism, completions),
        labels=labels,
        first_pod_leads=first_pod_leads(placement),
        on_failure="RestartJob",
    )
