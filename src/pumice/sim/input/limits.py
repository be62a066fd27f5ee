"""An input that asks for more pods than a run could hold. A few lines can, so it is found before any is made."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pumice.api import kinds
from pumice.api.admission.workloads import check_size
from pumice.api.errors import Problem
from pumice.api.job import MOST_PODS
from pumice.api.manifests import Manifests
from pumice.api.operators.membership import JOB_KINDS

_MOST_PODS_IN_ALL = 10_000_000
_SETS = frozenset({kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET})
_WORKLOADS = _SETS | {kinds.BATCH_JOB, kinds.JOB}


def excesses(manifests: Manifests) -> Iterator[Problem]:
    asked: dict[object, tuple[int, Any, str]] = {}
    workloads: list[Any] = [obj for obj in manifests.objects if obj.kind in _WORKLOADS]
    for obj in workloads:
        spec, faults = obj.body.spec, []
        if obj.kind is kinds.JOB:  # its controller makes no pods for one that is too large
            field, pods = "spec.tasks", spec.replicas if spec.replicas <= MOST_PODS else 0
        else:
            field, pods = (
                ("spec.replicas", spec.replicas) if obj.kind in _SETS else ("spec.parallelism", spec.parallelism)
            )
            if obj.uid:  # a cluster takes any number, and admission has judged the others
                faults = list(check_size(obj.json(), field, pods))
            if obj.kind is kinds.BATCH_JOB and (spec.completions or 0) > pods:
                field, pods = "spec.completions", spec.completions
        yield from (manifests.problem(obj, fault.field, fault.message) for fault in faults)
        if not faults:
            asked[obj.kind, obj.key] = pods, obj, field
    if jobs := [obj for obj in manifests.objects if obj.kind in JOB_KINDS]:
        from pumice.api.admission.operators import pods_asked

        for obj, pods in pods_asked(jobs, manifests.objects):
            if pods <= MOST_PODS:
                asked[obj.kind, obj.key] = pods, obj, "spec"
            elif obj.uid:
                yield manifests.problem(obj, "spec", f"expected {MOST_PODS} pods at most, got {pods}")
    if (total := sum(pods for pods, _, _ in asked.values())) > _MOST_PODS_IN_ALL:
        pods, obj, field = max(asked.values(), key=lambda each: each[0])
        message = f"expected {_MOST_PODS_IN_ALL:,} pods at most from all workloads, got {total:,}: {pods:,} here"
        yield manifests.problem(obj, field, message)
