"""Every object at the end of a run, with the automatic PodGroups that a cluster would hold by then.

Nothing in a run depends on those groups, so they are made here, for whoever asks to see them, and cost the run nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256

from pumice.api import kinds
from pumice.api.automatic_groups import has_group, owner_of
from pumice.api.pod import Pod
from pumice.api.pod_group import GROUP_ANNOTATION
from pumice.api.queue import QUEUE_ANNOTATION, ROOT_QUEUE
from pumice.api.queue_choice import queue_for
from pumice.api.store import Store
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.controllers.automatic_groups import group_manifest, group_name
from pumice.sim.cluster.documents import document_of


def list_objects(store: Store) -> Iterator[Json]:
    joining: dict[str, list[Pod]] = {}  # by the key of the group
    automatic = store.get(kinds.QUEUE, ROOT_QUEUE) is not None  # else the queues are not Volcano's
    for pod in store.of(kinds.POD).values():
        document = document_of(pod)
        if automatic and not has_group(pod):
            name = group_name(pod)
            document["metadata"]["annotations"] = {**pod.annotations, GROUP_ANNOTATION: name}
            joining.setdefault(f"{pod.namespace}/{name}", []).append(pod)
        yield document
    in_use = {queue_for(store, pod.namespace, pod.annotations.get(QUEUE_ANNOTATION)) for pod, *_ in joining.values()}
    for kind in kinds.ALL:
        for obj in store.of(kind).values() if kind is not kinds.POD else ():
            document = document_of(obj)
            if kind is kinds.POD_GROUP and (pods := joining.pop(obj.key, None)):
                owned = store.owned(kinds.POD, owner.uid).values() if (owner := pods[0].controller) else ()
                members = pods + [pod for pod in owned if pod.annotations.get(GROUP_ANNOTATION) == obj.name]
                document["status"] = _status(members, obj.body.spec.min_member, obj.uid)
            elif kind is kinds.QUEUE and obj.name in in_use and obj.body.status.state == "Closed":
                document["status"]["state"] = "Closing"
            yield document
    for pods in joining.values():
        yield _group(store, pods)


def _group(store: Store, pods: Sequence[Pod]) -> Json:
    first = pods[0]
    group = group_manifest(store, first, owner_of(store, first) if first.owners else None)
    digits = sha256(f"{first.namespace}/{group['metadata']['name']}".encode()).hexdigest()
    uid = f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
    stamps = {
        "resourceVersion": first.resource_version,
        "generation": 1,
        "creationTimestamp": format_time(first.created),
    }
    group["metadata"] |= {"uid": uid, **stamps}
    group["status"] = _status(pods, group["spec"]["minMember"], uid)
    return group


def _status(pods: Sequence[Pod], minimum: int, uid: str) -> Json:
    phases = Counter([pod.status.phase for pod in pods])
    status: Json = {phase.lower(): phases[phase] for phase in ("Running", "Succeeded", "Failed") if phase in phases}
    placed = [pod for pod in pods if pod.node_name or pod.status.ended]
    if len(placed) >= max(minimum, 1):
        status["phase"] = "Completed" if all(pod.status.ended for pod in pods) else "Running"
        condition = {"type": "Scheduled", "reason": "tasks in gang are ready to be scheduled"}
        since = placed[0].status.started or placed[0].created
    else:
        status["phase"] = "Unknown" if phases["Running"] else "Pending"
        waiting = next((pod for pod in pods if pod.status.scheduled and pod.status.scheduled.message), None)
        if waiting is None or waiting.status.scheduled is None:
            return status
        message, since = waiting.status.scheduled.message, waiting.created
        condition = {"type": "Unschedulable", "reason": "NotEnoughResources", "message": message}
    stamps = {"status": "True", "lastTransitionTime": format_time(since), "transitionID": uid}
    return status | {"conditions": [condition | stamps]}
