"""PodGroups for the gangs that Kueue's and KAI's labels ask for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pumice.api import kinds
from pumice.api.automatic_groups import has_group
from pumice.api.effects import Create, Delete, Patch
from pumice.api.gang_requests import REQUESTED, GangRequest, group_key, requested_key
from pumice.api.pod import Pod
from pumice.api.pod_group import GROUP_ANNOTATION
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import reference_to


class RequestedGroupController:
    """Makes and sizes those groups, and has their pods join. Its keys are those of the groups."""

    watches = (kinds.POD, kinds.POD_GROUP, kinds.LOCAL_QUEUE, kinds.BATCH_JOB, kinds.STATEFUL_SET)
    wants_unowned_pods = True
    first_keys = ()

    def __init__(self, serves: frozenset[str] | None, request_of: Callable[[Store, Pod], GangRequest | None]) -> None:
        self._serves, self._request_of = serves, request_of
        self._pods: dict[str, dict[str, Pod]] = {}  # by the key of the group that they would have, and by name

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = new or old
        if obj.kind is kinds.POD_GROUP:
            return [obj.key] if REQUESTED in obj.annotations else []
        if obj.kind is kinds.LOCAL_QUEUE:  # one called `default` takes in jobs that name none
            return [key for key in self._pods if old is None and key.startswith(f"{obj.namespace}/")]
        if obj.kind is not kinds.POD:
            return [key for key in [group_key(obj.namespace, obj.name, obj.uid)] if key in self._pods]
        before, after = (pod and self._key_of(pod) for pod in (old, new))
        if before and self._pods[before].pop(old.name) and not self._pods[before]:
            del self._pods[before]
        if after:
            self._pods.setdefault(after, {})[new.name] = new
        return [key for key in (before, after) if key and not (before == after and new.node_name)]

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        group, pods = view.store.get(kinds.POD_GROUP, key), list(self._pods.get(key, {}).values())
        if not pods:
            return Plan([Delete(group)] if group and not group.owners and group.deleted is None else [])
        live = [pod for pod in pods if pod.deleted is None and not pod.status.ended]
        request = self._request_of(view.store, max(live, key=lambda pod: pod.created)) if live else None
        loose, name = [pod for pod in live if not has_group(pod)], key.partition("/")[2]
        if group is None:
            is_named = len(loose) < len(live)  # its pods would wait for ever
            return Plan([Create(kinds.POD_GROUP, _manifest(key, request, live))] if request or is_named else [])
        if live and group.body.spec.min_member != (members := request.members if request else 1):
            return Plan([Patch(group, {"spec": {"minMember": members}})])
        return Plan([Patch(pod, {"metadata": {"annotations": {GROUP_ANNOTATION: name}}}) for pod in loose])

    def _key_of(self, pod: Pod) -> str:
        return requested_key(pod) if self._serves is None or pod.spec.scheduler_name in self._serves else ""


def _manifest(key: str, request: GangRequest | None, pods: list[Pod]) -> Json:
    request, (namespace, _, name) = request or GangRequest(None, 1), key.partition("/")
    metadata: Json = {"name": name, "namespace": namespace, "annotations": {REQUESTED: "true"}}
    if request.owner is not None:
        metadata["ownerReferences"] = [reference_to(request.owner) | {"controller": True}]
    spec: Json = {"minMember": request.members}
    if priority_class := max(pods, key=lambda pod: pod.priority).spec.priority_class:
        spec["priorityClassName"] = priority_class
    header = {"apiVersion": kinds.POD_GROUP.api_version, "kind": kinds.POD_GROUP.name}
    return request.layout.written_to(header | {"metadata": metadata, "spec": spec})
