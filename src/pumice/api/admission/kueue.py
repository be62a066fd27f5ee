"""The rules of Kueue's objects, as its webhooks have them."""

from __future__ import annotations

from collections.abc import Iterator

from pumice.api.admission.known_fields import top_level
from pumice.api.admission.metadata import check_labels
from pumice.api.admission.spelling import fields
from pumice.api.errors import FieldError
from pumice.api.kueue import ClusterQueueBody, ClusterQueueSpec, CohortBody, CohortSpec, FlavorBody, ResourceQuota
from pumice.api.quantity import Quantity, millis
from pumice.api.wire import Json, one_of, read_value, show

_WEIGHT = fields("weight")
_GROUPS = fields(
    "coveredResources", flavors=fields("name", resources=fields("name nominalQuota borrowingLimit lendingLimit"))
)
CLUSTER_QUEUE_FIELDS = top_level(
    "status",
    spec=fields(
        "cohortName cohort namespaceSelector queueingStrategy stopPolicy admissionChecks admissionChecksStrategy "
        "admissionScope concurrentAdmissionPolicy",
        resourceGroups=_GROUPS,
        fairSharing=_WEIGHT,
        flavorFungibility=fields("whenCanBorrow whenCanPreempt preference"),
        preemption=fields(
            "withinClusterQueue reclaimWithinCohort", borrowWithinCohort=fields("policy maxPriorityThreshold")
        ),
    ),
)
COHORT_FIELDS = top_level("status", spec=fields("parentName parent", resourceGroups=_GROUPS, fairSharing=_WEIGHT))
LOCAL_QUEUE_FIELDS = top_level("status", spec=fields("clusterQueue stopPolicy", fairSharing=_WEIGHT))
FLAVOR_FIELDS = top_level(spec=fields("nodeLabels nodeTaints tolerations topologyName"))


def check_cluster_queue(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, ClusterQueueBody).spec
    yield from check_quotas(spec)
    if spec.preemption.borrow_within_cohort.policy != "Never" and spec.preemption.reclaim_within_cohort == "Never":
        yield FieldError("spec.preemption.borrowWithinCohort", "needs a reclaimWithinCohort other than Never")


def check_cohort(manifest: Json) -> Iterator[FieldError]:
    return check_quotas(read_value(manifest, CohortBody).spec)


def check_flavor(manifest: Json) -> Iterator[FieldError]:
    return check_labels(read_value(manifest, FlavorBody).spec.node_labels, "spec.nodeLabels")


def check_quotas(spec: ClusterQueueSpec | CohortSpec) -> Iterator[FieldError]:
    yield from _check_quantity(spec.fair_sharing.weight, "spec.fairSharing.weight")
    resources, flavors = set[str](), set[str]()
    for index, group in enumerate(spec.resource_groups):
        place = f"spec.resourceGroups[{index}]"
        for name in group.covered_resources:
            if name in resources:
                yield FieldError(f"{place}.coveredResources", f"repeats {show(name)}: a resource has one group")
            resources.add(name)
        for position, flavor in enumerate(group.flavors):
            inner = f"{place}.flavors[{position}]"
            if flavor.name in flavors:
                yield FieldError(f"{inner}.name", f"repeats {show(flavor.name)}: a flavor has one group")
            flavors.add(flavor.name)
            if sorted(each.name for each in flavor.resources) != sorted(group.covered_resources):
                covered = one_of(map(show, group.covered_resources or ("",)))
                yield FieldError(f"{inner}.resources", f"expected one entry for each of coveredResources: {covered}")
            for number, quota in enumerate(flavor.resources):
                yield from _check_quota(quota, f"{inner}.resources[{number}]", spec)


def _check_quota(quota: ResourceQuota, place: str, spec: ClusterQueueSpec | CohortSpec) -> Iterator[FieldError]:
    limits = {"borrowingLimit": quota.borrowing_limit, "lendingLimit": quota.lending_limit}
    given = {"nominalQuota": quota.nominal_quota} | {name: each for name, each in limits.items() if each is not None}
    if faults := [fault for name, each in given.items() for fault in _check_quantity(each, f"{place}.{name}")]:
        yield from faults
    elif not spec.above:
        parent = "cohortName" if isinstance(spec, ClusterQueueSpec) else "parentName"
        yield from (FieldError(f"{place}.{name}", f"needs a spec.{parent}") for name in limits if name in given)
    elif isinstance(spec, ClusterQueueSpec) and millis(quota.lending_limit or 0) > millis(quota.nominal_quota):
        yield FieldError(
            f"{place}.lendingLimit", f"expected no more than nominalQuota, got {show(quota.lending_limit)}"
        )


def _check_quantity(quantity: Quantity, field: str) -> Iterator[FieldError]:
    try:
        if millis(quantity) < 0:
            yield FieldError(field, f"expected a quantity of 0 or more, got {show(quantity)}")
    except FieldError as error:
        yield FieldError(field, error.message)
