"""What Kueue and KAI would obey in an object, and pumice does not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pumice.api import kai, kinds, kueue
from pumice.api.errors import FieldError
from pumice.api.objects import Object

_KEYS = {  # labels and annotations, each with what happens instead
    f"{kueue.GROUP}/max-exec-time-seconds": "the job is not stopped; a QueuePolicy's maxRunTime does that",
    f"{kueue.GROUP}/podset-slice-required-topology-constraints": "slices may be anywhere",
    f"{kueue.GROUP}/podset-group-name": "each pod set has a domain of its own",
    f"{kueue.GROUP}/prebuilt-workload-name": "the job is queued by its own labels and pods",
    "kai.scheduler/preemption-delay": "the job may evict others at once",
}


def unsupported_fields(obj: Object) -> Iterator[FieldError]:
    for part, given in (("labels", obj.labels), ("annotations", obj.annotations)):
        for key in sorted(_KEYS.keys() & given.keys()) if given else ():
            yield _unsupported(f"metadata.{part}[{key}]", _KEYS[key])
    if obj.kind is not kinds.POD and b"/podset-" in obj.raw:
        in_templates = (key for key in _KEYS if key not in obj.annotations and f'"{key}":'.encode() in obj.raw)
        yield from (_unsupported(f"template.metadata.annotations[{key}]", _KEYS[key]) for key in in_templates)
    if (check := _CHECKS.get(obj.kind)) is not None:
        yield from (_unsupported(*each) for each in check(obj))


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
