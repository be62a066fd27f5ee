"""The rules of KAI's objects."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.admission.known_fields import top_level
from pumice.api.admission.spelling import fields
from pumice.api.errors import FieldError
from pumice.api.kai import UNLIMITED, GroupBody, QueueBody
from pumice.api.times import parse_duration
from pumice.api.wire import Json, read_value, show

_ALLOWANCE = fields("quota limit overQuotaWeight")
_CONSTRAINT = fields("topology requiredTopologyLevel preferredTopologyLevel")
QUEUE_FIELDS = top_level(
    "status",
    spec=fields(
        "displayName parentQueue priority preemptMinRuntime reclaimMinRuntime",
        resources=fields(gpu=_ALLOWANCE, cpu=_ALLOWANCE, memory=_ALLOWANCE),
    ),
)
GROUP_FIELDS = top_level(
    "status",
    spec=fields(
        "queue priorityClassName minMember minSubGroup preemptibility preemptionDelay stalenessGracePeriod "
        "markUnschedulable schedulingBackoff parallelism completions backoffLimit",
        topologyConstraint=_CONSTRAINT,
        subGroups=fields("name parent minMember minSubGroup", topologyConstraint=_CONSTRAINT),
    ),
)


def check_queue(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, QueueBody).spec
    for resource in ("gpu", "cpu", "memory"):
        given = getattr(spec.resources, resource)
        for name, amount in (("quota", given.quota), ("limit", given.limit)):
            if amount < 0 and amount != UNLIMITED:
                message = f"expected 0 or more, or -1 for unlimited, got {amount:g}"
                yield FieldError(f"spec.resources.{resource}.{name}", message)
    for name, text in (("preempt", spec.preempt_min_runtime), ("reclaim", spec.reclaim_min_runtime)):
        try:
            parse_duration(text or "0s")
        except FieldError as error:
            yield FieldError(f"spec.{name}MinRuntime", error.message)


def check_group(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, GroupBody).spec
    if spec.min_member and spec.min_sub_group is not None:
        yield FieldError("spec.minSubGroup", "cannot be given with minMember: keep one")
    names = [each.name for each in spec.sub_groups]
    for index, each in enumerate(spec.sub_groups):
        if each.name in names[:index]:
            yield FieldError(f"spec.subGroups[{index}].name", f"repeats {show(each.name)}")
        if each.parent and each.parent not in names:
            yield FieldError(f"spec.subGroups[{index}].parent", f"there is no subgroup {show(each.parent)}")
