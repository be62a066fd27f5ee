"""What the API server asks of Kubernetes' own PodGroup."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.admission.known_fields import top_level
from pumice.api.admission.metadata import LABEL_KEY
from pumice.api.admission.spelling import fields
from pumice.api.errors import FieldError
from pumice.api.native_group import NativeGroupBody
from pumice.api.wire import Json, read_value

FIELDS = top_level(
    "status",
    spec=fields(
        "podGroupTemplateRef disruptionMode priorityClassName priority",
        schedulingPolicy=fields("basic", gang=fields("minCount")),
        schedulingConstraints=fields(topology=fields("key")),
    ),
)
IMMUTABLE = ("spec.schedulingPolicy", "spec.schedulingConstraints", "spec.disruptionMode", "spec.priorityClassName")


def check(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, NativeGroupBody).spec
    policy, topology = spec.scheduling_policy, spec.scheduling_constraints.topology
    if (policy.basic is None) == (policy.gang is None):
        yield FieldError("spec.schedulingPolicy", "expected exactly one of `basic: {}` and `gang: {minCount: N}`")
    if len(topology) > 1:
        yield FieldError("spec.schedulingConstraints.topology", f"expected one key at most, got {len(topology)}")
    for index, each in enumerate(topology):
        yield from LABEL_KEY.check(each.key, f"spec.schedulingConstraints.topology[{index}].key")
