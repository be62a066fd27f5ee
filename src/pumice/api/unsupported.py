"""What Kueue and KAI would obey in an object, and pumice does not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pumice.api import kai, kinds, kueue
from pumice.api.errors import FieldError
from pumice.api.objects import Object
from pumice.api.wire import printable

_KEYS = {  # labels and annotations, each with what happens instead
    f"{kueue.GROUP}/max-exec-time-seconds": "the job is not stopped; a QueuePolicy's maxRunTime does that",
    f"{kueue.GROUP}/podset-slice-required-topology-constraints": "slices may be anywhere",
    f"{kueue.GROUP}/prebuilt-workload-name": "the job is queued by its own labels and pods",
    "kai.scheduler/preemption-delay": "the job may evict others at once",
}


def unsupported_fields(obj: Any, flavors: Mapping[str, Any], settings: object) -> Iterator[FieldError]:
    """`flavors` are the ResourceFlavors by name, and `settings` those of the policy's shares."""
    for part, given in (("labels", obj.labels), ("annotations", obj.annotations)):
        for key in sorted(_KEYS.keys() & given.keys()) if given else ():
            yield _unsupported(f"metadata.{part}[{key}]", _KEYS[key])
    if obj.kind is not kinds.POD and b"/podset-" in obj.raw:
        in_templates = (key for key in _KEYS if key not in obj.annotations and f'"{key}":'.encode() in obj.raw)
        yield from (_unsupported(f"template.metadata.annotations[{key}]", _KEYS[key]) for key in in_templates)
    if (check := _CHECKS.get(obj.kind)) is not None:
        yield from (_unsupported(*each) for each in check(obj))
    if obj.kind in (kinds.CLUSTER_QUEUE, kinds.COHORT) and isinstance(settings, kueue.KueueSettings):
        yield from _shadowed_flavors(obj.body.spec.resource_groups if obj.kind is kinds.CLUSTER_QUEUE else (), flavors)
        if str(obj.body.spec.fair_sharing.weight) != "1" and not settings.fair_strategies:
            yield FieldError("spec.fairSharing.weight", "has no effect without a Kueue Configuration with fairSharing")


def _shadowed_flavors(groups: Sequence[kueue.ResourceGroup], flavors: Mapping[str, Any]) -> Iterator[FieldError]:
    """A pod is charged to the first flavor that its node has."""
    for index, group in enumerate(groups):
        labels = {each.name: flavors[each.name].body.spec.node_labels for each in group.flavors if each.name in flavors}
        for position, each in enumerate(group.flavors):
            earlier = (other.name for other in group.flavors[:position] if other.name in labels and each.name in labels)
            if wider := next((name for name in earlier if labels[name].items() <= labels[each.name].items()), None):
                instead = f"its quota is never used, since its nodes all have the earlier flavor {printable(wider)}"
                yield _unsupported(f"spec.resourceGroups[{index}].flavors[{position}]", instead)


def _unsupported(field: str, instead: str) -> FieldError:
    return FieldError(field, f"is not supported: {instead}")


def _of_cluster_queue(queue: kueue.ClusterQueue) -> Iterator[tuple[str, str]]:
    spec = queue.body.spec
    if spec.admission_checks or spec.admission_checks_strategy.admission_checks:
        yield f"spec.admissionChecks{'' if spec.admission_checks else 'Strategy'}", "jobs start without these checks"
    if spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing":
        yield "spec.admissionScope", "past use does not change the order of its LocalQueues"


def _of_flavor(flavor: Any) -> Iterator[tuple[str, str]]:
    if any(each.effect == "NoExecute" for each in flavor.body.spec.tolerations):
        yield "spec.tolerations", "they are not written to pods, so a pod must tolerate NoExecute taints itself"


def _of_workload(workload: Object) -> Iterator[tuple[str, str]]:
    if not workload.owners:
        yield "spec.podSets", "a Workload that belongs to no job has no pods, and takes no quota"


def _of_kai_group(group: Any) -> Iterator[tuple[str, str]]:
    spec: kai.GroupSpec = group.body.spec
    if spec.unsupported_field:
        yield spec.unsupported_field, "the group waits"
    yield from ((f"spec.{name}", "it has no effect") for name in spec.ignored_fields)


_CHECKS: dict[object, Any] = {
    kinds.CLUSTER_QUEUE: _of_cluster_queue,
    kinds.RESOURCE_FLAVOR: _of_flavor,
    kinds.KUEUE_WORKLOAD: _of_workload,
    kinds.KAI_GROUP: _of_kai_group,
}
