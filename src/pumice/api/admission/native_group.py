"""What the API server asks of Kubernetes' own PodGroup."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.admission.known_fields import top_level
from pumice.api.admission.metadata import LABEL_KEY
from pumice.api.admission.spelling import fields
from pumice.api.errors import FieldError
from pumice.api.native_group import VERSION_OF_1_36, DisruptionMode, NativeGroupBody, Policy, WorkloadBody
from pumice.api.wire import Json, read_value

_POLICY = fields("basic", gang=fields("minCount"))
FIELDS = top_level(
    "status",
    spec=fields(
        "podGroupTemplateRef workloadRef parentCompositePodGroupName priorityClassName priority preemptionPolicy "
        "resourceClaims",
        disruptionMode=fields("single all"),
        schedulingPolicy=_POLICY,
        schedulingConstraints=fields(topology=fields("key")),
    ),
)
WORKLOAD_FIELDS = top_level(spec=fields("controllerRef", podGroups=fields("name", policy=_POLICY)))
# From 1.37, a gang's `minCount` may change.
IMMUTABLE = (
    "spec.schedulingPolicy.basic",
    "spec.schedulingConstraints",
    "spec.disruptionMode",
    "spec.priorityClassName",
)


def check(manifest: Json) -> Iterator[FieldError]:
    given = read_value(manifest, NativeGroupBody)
    mode, topology = given.spec.disruption_mode, given.spec.scheduling_constraints.topology
    yield from _check_policy(given.spec.scheduling_policy, "spec.schedulingPolicy")
    if given.api_version == VERSION_OF_1_36:
        if isinstance(mode, DisruptionMode):
            yield FieldError("spec.disruptionMode", f"expected Pod or PodGroup in {VERSION_OF_1_36}")
    elif isinstance(mode, str) or (mode is not None and (mode.single is None) == (mode.all is None)):
        yield FieldError("spec.disruptionMode", "expected exactly one of `single: {}` and `all: {}`")
    if len(topology) > 1:
        yield FieldError("spec.schedulingConstraints.topology", f"expected one key at most, got {len(topology)}")
    for index, each in enumerate(topology):
        yield from LABEL_KEY.check(each.key, f"spec.schedulingConstraints.topology[{index}].key")


def check_workload(manifest: Json) -> Iterator[FieldError]:
    for index, group in enumerate(read_value(manifest, WorkloadBody).spec.pod_groups):
        yield from _check_policy(group.policy, f"spec.podGroups[{index}].policy")


def _check_policy(policy: Policy, field: str) -> Iterator[FieldError]:
    if (policy.basic is None) == (policy.gang is None):
        yield FieldError(field, "expected exactly one of `basic: {}` and `gang: {minCount: N}`")
