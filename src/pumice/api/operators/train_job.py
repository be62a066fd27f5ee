"""TrainJob, which makes one JobSet from its runtime."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from pumice.api import kinds
from pumice.api.errors import FieldError
from pumice.api.operator_jobs import PodTemplate, ReplicatedJob, RuntimeSpec, TrainSpec
from pumice.api.operators.description import Description, PodSet, check_length, containers_of, labelled
from pumice.api.operators.membership import OperatorJob
from pumice.api.store import Store
from pumice.api.wire import show

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_REPLACED = ("affinity", "tolerations", "schedulingGates")


def train_job(job: OperatorJob, store: Store) -> Description:
    spec: TrainSpec = job.body.spec
    name, is_own = spec.runtime_ref.name, spec.runtime_ref.kind == kinds.TRAINING_RUNTIME.name
    kind = kinds.TRAINING_RUNTIME if is_own else kinds.CLUSTER_TRAINING_RUNTIME
    if (found := store.get(kind, f"{job.namespace}/{name}" if is_own else name)) is None:
        raise FieldError("spec.runtimeRef.name", f"there is no {kind.name} {show(name)}: add it to the input")
    runtime: RuntimeSpec = found.body.spec
    metadata, job_set = runtime.template.metadata, runtime.template.spec
    check_length(job_set.replicated_jobs, "spec.runtimeRef")
    check_length(spec.runtime_patches, "spec.runtimePatches")
    check_length(spec.pod_template_overrides, "spec.podTemplateOverrides")
    for patch in spec.runtime_patches:
        more = patch.training_runtime_spec.template.metadata
        metadata = labelled(PodTemplate(metadata), more.labels, more.annotations).metadata
    jobs = tuple(_resolved(each, spec, runtime) for each in job_set.replicated_jobs)
    made = PodSet(
        role="jobset",
        field="spec.runtimeRef",
        template=None,
        name=job.name,
        kind=kinds.JOB_SET,
        spec=msgspec.to_builtins(replace(job_set, replicated_jobs=jobs)),
        metadata=metadata,
    )
    return Description(
        pod_sets=(made,),
        is_suspended=spec.suspend,
        ends_with=(made.role,),
        deadline_seconds=spec.active_deadline_seconds or None,
    )


def _resolved(given: ReplicatedJob, spec: TrainSpec, runtime: RuntimeSpec) -> ReplicatedJob:
    job, trainer, mpi = given.template.spec, spec.trainer, runtime.ml_policy.mpi
    is_trainer = given.template.metadata.labels.get(_STEP) == "trainer"
    template = job.template
    if given.name == "node" or (is_trainer and not mpi):
        nodes = runtime.ml_policy.num_nodes if trainer.num_nodes is None else trainer.num_nodes
        nodes = max(nodes - 1, 1) if mpi and mpi.run_launcher_as_node else nodes
        job = replace(job, parallelism=nodes, completions=nodes)
    if given.name == "node" or is_trainer:
        own = {"image": trainer.image, "resources": msgspec.to_builtins(trainer.resources_per_node)}
        own = {key: value for key, value in own.items() if value}
        containers = containers_of(template)
        main = next((each for each in containers if each.get("name") == "node"), containers and containers[0])
        template = labelled(template, {}, containers=[each | own if each is main else each for each in containers])
    for patch in _patches(spec, given.name):
        fields = {key: patch.spec[key] for key in _REPLACED if patch.spec.get(key)}
        for key in filter(patch.spec.get, ("nodeSelector", "volumes")):
            match template.spec.get(key), patch.spec[key]:
                case dict(old), dict(new):
                    fields[key] = old | new
                case list(old), list(new):
                    fields[key] = old + new
                case _, new:
                    fields[key] = new
        template = labelled(template, patch.metadata.labels, patch.metadata.annotations, **fields)
    return replace(given, template=replace(given.template, spec=replace(job, template=template)))


def _patches(spec: TrainSpec, name: str) -> Iterator[PodTemplate]:
    yield from (each for each in spec.pod_template_overrides if any(job.name == name for job in each.target_jobs))
    for patch in spec.runtime_patches:
        jobs = patch.training_runtime_spec.template.spec.replicated_jobs
        yield from (each.template.spec.template for each in jobs if each.name == name)
