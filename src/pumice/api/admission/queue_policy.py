"""The rules of QueuePolicies."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pumice.api.admission.flavors import QUOTA_FIELDS, check_quotas
from pumice.api.admission.known_fields import top_level
from pumice.api.admission.metadata import DNS_LABEL
from pumice.api.admission.spelling import fields
from pumice.api.errors import FieldError
from pumice.api.queue_policy import QueuePolicyBody, QueuePolicySpec
from pumice.api.times import parse_duration
from pumice.api.wire import Json, read_value, show

FIELDS = top_level(
    "status", spec=fields("namespaces maxRunTime", flavors=QUOTA_FIELDS, budget=fields("resource hours per"))
)


def check(manifest: Json) -> Iterator[FieldError]:
    spec = manifest.get("spec") or {}
    for index, name in enumerate(spec.get("namespaces") or ()):
        yield from DNS_LABEL.check(name, f"spec.namespaces[{index}]")
    read = read_value(manifest, QueuePolicyBody).spec
    yield from check_quotas(read.flavors)
    yield from _check_time(read)


def _check_time(spec: QueuePolicySpec) -> Iterator[FieldError]:
    try:
        if spec.max_run_time is not None and parse_duration(spec.max_run_time, "spec.maxRunTime") <= 0:
            yield FieldError("spec.maxRunTime", f"expected a duration above 0, got {show(spec.max_run_time)}")
    except FieldError as error:
        yield error
    if spec.budget is not None and not 0 <= spec.budget.hours < math.inf:
        yield FieldError("spec.budget.hours", f"expected a number, 0 or more, got {show(spec.budget.hours)}")
    if spec.budget is not None and not spec.budget.resource:
        yield FieldError("spec.budget.resource", "expected the name of a resource, such as nvidia.com/gpu")
