"""What an operator's webhook, or the API server, would refuse in a job or in the pods that are made from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from pumice.api.admission.pod_checks import check_pod_template
from pumice.api.admission.workloads import check_size
from pumice.api.decoding import read_body
from pumice.api.errors import FieldError
from pumice.api.kinds import RAY_JOB, SPARK_APPLICATION, TRAINING_RUNTIMES
from pumice.api.objects import Object
from pumice.api.operators.description import PodSet
from pumice.api.operators.membership import OperatorJob
from pumice.api.operators.registry import describe
from pumice.api.store import Store


def check_operator_job(job: OperatorJob, store: Store) -> Iterator[FieldError]:
    try:
        sets = list(_pod_sets(job, store))
    except FieldError as error:
        yield error
        return
    if not sets and job.kind is not RAY_JOB:
        yield FieldError("spec", "describes no pods: expected a role with a pod template")
    seen = set()
    for each, _ in sets:
        for fault in check_pod_template(msgspec.to_builtins(each.template), each.field):
            # Spark's templates are made up of other fields, so there is no such place in the job.
            fault = (
                FieldError(each.field, f"its pods would be refused: {fault}")
                if job.kind is SPARK_APPLICATION
                else fault
            )
            if str(fault) not in seen:  # two roles may share a template
                seen.add(str(fault))
                yield fault
    if len({each.role for each, _ in sets}) < len(sets):
        yield FieldError("spec", "expected a different name for each group of pods")
    largest = max((each.template for each, _ in sets), key=lambda each: len(msgspec.json.encode(each)), default=None)
    yield from check_size({"spec": {"template": largest}}, "spec", sum(pods for _, pods in sets))


def pods_asked(jobs: Iterable[Any], objects: Iterable[Object]) -> Iterator[tuple[OperatorJob, int]]:
    """How many each job comes to. One that cannot be described gets none."""
    runtimes = Store()
    for obj in objects:
        if obj.kind in TRAINING_RUNTIMES:
            runtimes.put(obj)
    for job in jobs:
        with suppress(FieldError):
            yield job, sum(pods for _, pods in _pod_sets(job, runtimes))


def _pod_sets(job: OperatorJob, store: Store, field: str = "spec") -> Iterator[tuple[PodSet, int]]:
    """Each with the most pods or Jobs that it comes to. Those of a job that this one makes are among them."""
    sets = describe(job, store).pod_sets
    for each in sets:
        if each.template is None:
            inner = replace(job, kind=each.kind, body=read_body(each.kind, msgspec.json.encode({"spec": each.spec})))
            yield from _pod_sets(inner, store, each.field)
        else:
            owners = next((other.pods for other in sets if other.role == each.owner != ""), 1)
            pods = owners * each.replicas * max(each.pods_each, each.spec.get("completions") or 1)
            yield replace(each, field=field + each.field.removeprefix("spec")), pods
