"""The gangs of Kubernetes 1.35, where a pod names a group within a Workload.

Each replica of such a group is a gang of its own, and the API server has no object for it. So the engine is shown the
PodGroup that later releases would have, for as long as the Workload lists the group and a pod names it.
"""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from pumice.api.decoding import decode
from pumice.api.kinds import NATIVE_GROUP, WORKLOAD
from pumice.api.native_group import WorkloadBody, WorkloadReference
from pumice.api.objects import Object, Resource
from pumice.api.pod import Pod
from pumice.api.pod_group import PodGroup
from pumice.api.store import Store


class WorkloadGroups:
    """The PodGroups that stand for the groups of Workloads. Told of a change, it names those that are affected."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._members: dict[str, dict[str, set[str]]] = {}  # pods' UIDs, by the Workload's key and the gang's name

    def pod_added(self, pod: Pod) -> list[WorkloadReference]:
        if (reference := WorkloadReference.of(pod.native_group)) is None:
            return []
        groups = self._members.setdefault(f"{pod.namespace}/{reference.name}", {})
        is_first = pod.native_group not in groups
        groups.setdefault(pod.native_group, set()).add(pod.uid)
        return [reference] if is_first else []

    def pod_removed(self, pod: Pod) -> list[WorkloadReference]:
        if (reference := WorkloadReference.of(pod.native_group)) is None:
            return []
        groups = self._members[key := f"{pod.namespace}/{reference.name}"]
        groups[pod.native_group].discard(pod.uid)
        if groups[pod.native_group]:
            return []
        del groups[pod.native_group]
        if not groups:
            del self._members[key]
        return [reference]

    def workload_changed(self, workload: Object) -> list[WorkloadReference]:
        return list(filter(None, map(WorkloadReference.of, sorted(self._members.get(workload.key, ())))))

    def group(self, namespace: str, reference: WorkloadReference) -> PodGroup | None:
        """The PodGroup that should exist now, if any."""
        workload = self._store.get(WORKLOAD, f"{namespace}/{reference.name}")
        if workload is None or reference.group_name not in self._members.get(workload.key, ()):
            return None
        return _group_of(workload, reference)


def _group_of(workload: Resource[WorkloadBody], reference: WorkloadReference) -> PodGroup | None:
    listed = next((each for each in workload.body.spec.pod_groups if each.name == reference.pod_group), None)
    if listed is None:
        return None
    metadata = {
        "name": reference.group_name,
        "namespace": workload.namespace,
        "uid": f"{workload.uid} {reference.group_name}",
        "resourceVersion": workload.resource_version,
        "annotations": workload.annotations,
    }
    document = {"metadata": metadata, "spec": {"schedulingPolicy": listed.policy}}
    group = decode(NATIVE_GROUP, msgspec.json.encode(document))
    body = replace(group.body, spec=replace(group.body.spec, scheduled_condition=""))
    return replace(group, created=workload.created, body=body)
