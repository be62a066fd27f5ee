"""What must be in place before a Job's pods are: its claims, its plugins' objects and an admitted PodGroup."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.effects import Create, Delete, Effect, Patch, merge_patch
from pumice.api.job import Job
from pumice.api.objects import Kind, Object, object_key
from pumice.api.pod_group import PodGroup, PodGroupCondition
from pumice.api.quantity import read_millis
from pumice.api.queue_choice import queue_for
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.controllers.job.manifests import group_manifest, group_name
from pumice.controllers.job.plugins.base import JOB_NAME_KEY
from pumice.controllers.job.spec import ResolvedJob
from pumice.controllers.protocol import Ref, View
from pumice.controllers.writes import owned_manifest

DISPOSABLE: tuple[Kind[Any], ...] = (
    kinds.POD_GROUP,
    kinds.SERVICE,
    kinds.CONFIG_MAP,
    kinds.SECRET,
    kinds.NETWORK_POLICY,
)
"""The kinds that a Job gives up when it stops. Its claims stay."""


@dataclass(slots=True)
class Dependencies:
    """How far the objects that a Job's pods need are from being in place."""

    effects: list[Effect] = field(default_factory=list)
    awaits: list[Ref] = field(default_factory=list)
    obstacle: tuple[str, str] | None = None  # a reason and a message: something that the controller cannot put right
    group: str = ""  # the PodGroup's name, once it is admitted
    conditions: tuple[PodGroupCondition, ...] = ()  # those of the PodGroup

    @property
    def ready(self) -> bool:
        return bool(self.group) and not self.effects and self.obstacle is None


def find_group(store: Store, job: Job) -> PodGroup | None:
    """The Job's own PodGroup, else one that bears its bare name and belongs to nothing else."""
    if own := store.get(kinds.POD_GROUP, object_key(job.namespace, group_name(job))):
        return own
    named = store.get(kinds.POD_GROUP, job.key)
    return named if named and (named.controller is None or _owns(job, named)) else None


def provide(view: View, job: Job, resolved: ResolvedJob, group_spec: Json, *, has_pods: bool) -> Dependencies:
    provided = Dependencies()
    if resolved.claims:
        _provide_claims(provided, view.store, job, resolved)
    group = find_group(view.store, job)
    queue = _queue_of(view, job, resolved, group)
    if not has_pods and group is None:
        _check_queue(provided, view, job, queue)
    if provided.obstacle is None:  # a Job that cannot start should hold no place in its queue
        _provide_group(provided, job, group, group_spec | {"queue": queue})
    _provide_attachments(provided, view, job, resolved, has_pods)
    return provided


def queue_of(view: View, job: Job, resolved: ResolvedJob) -> str:
    return _queue_of(view, job, resolved, find_group(view.store, job))


def _queue_of(view: View, job: Job, resolved: ResolvedJob, group: PodGroup | None) -> str:
    """Once a Job has its PodGroup, a change to its Namespace's queue does not rewrite that."""
    queue = queue_for(view.store, job.namespace, group.body.spec.queue if group else resolved.spec.queue)
    return queue if queue in view.queues.queues or view.queues.is_in_use else resolved.spec.queue


def withdraw(store: Store, job: Job) -> list[Effect]:
    owned = store.kinds_owned_by(job.uid)
    objects = (each for kind in DISPOSABLE if kind in owned for each in store.owned(kind, job.uid).values())
    return [Delete(each) for each in objects if each.deleted is None]


def _check_queue(provided: Dependencies, view: View, job: Job, name: str) -> None:
    """No webhook has kept the Job out of a queue that takes none, so it waits until the queue does."""
    if refusal := view.queues.refusal(name):
        provided.obstacle = "QueueUnavailable", refusal
        queue = view.queues.queues.get(name)
        others = [*view.queues.ancestors(queue), *view.queues.children(name)[:1]] if queue else []
        provided.awaits += [(kinds.QUEUE, each) for each in (name, *(other.name for other in others))]
        provided.awaits.append((kinds.NAMESPACE, job.namespace))


def _provide_group(provided: Dependencies, job: Job, group: PodGroup | None, wanted: Json) -> None:
    if group is None:
        provided.effects.append(Create(kinds.POD_GROUP, group_manifest(job, wanted)))
        return
    if not _owns(job, group):
        provided.awaits.append((kinds.POD_GROUP, group.key))
    elif _differs(group, wanted):
        provided.effects.append(Patch(group, {"spec": merge_patch(group.json().get("spec") or {}, wanted)}))
    provided.conditions = group.body.status.conditions
    if group.body.status.phase not in ("", "Pending") and group.deleted is None:
        provided.group = group.name


def _differs(group: PodGroup, wanted: Json) -> bool:
    """Only these fields change in a Job's life. Another writer may spell the amounts in its own way."""
    spec = group.body.spec
    policies = zip(spec.sub_group_policy, wanted.get("subGroupPolicy", ()), strict=False)
    return (
        spec.min_member != wanted["minMember"]
        or spec.min_task_member != wanted["minTaskMember"]
        or any(have.min_sub_groups != want["minSubGroups"] for have, want in policies)
        or spec.priority_class_name != wanted.get("priorityClassName", "")
        or (
            spec.min_resources != wanted["minResources"]
            and read_millis(spec.min_resources, "") != read_millis(wanted["minResources"], "")
        )
    )


def _provide_claims(provided: Dependencies, store: Store, job: Job, resolved: ResolvedJob) -> None:
    volumes = resolved.spec.volumes
    kind = kinds.PERSISTENT_VOLUME_CLAIM
    for name, volume in dict(zip(resolved.claims, volumes, strict=True)).items():
        key = object_key(job.namespace, name)
        if store.get(kind, key) is not None:
            continue
        if volume.volume_claim is None:
            provided.awaits.append((kind, key))
            provided.obstacle = "PVCError", f"the PersistentVolumeClaim {name} does not exist"
        else:
            provided.effects.append(Create(kind, owned_manifest(job, kind, name, {"spec": volume.volume_claim})))


def name_claims(job: Job, resolved: ResolvedJob) -> Patch | None:
    """The write that shows, in the Job's spec, the names of the claims that are made for it."""
    volumes = resolved.spec.volumes
    if all(volume.volume_claim_name for volume in volumes):
        return None
    named = [
        msgspec.to_builtins(volume) | {"volumeClaimName": name}
        for name, volume in zip(resolved.claims, volumes, strict=True)
    ]
    return Patch(job, {"spec": {"volumes": named}}, if_unchanged=True)


def _provide_attachments(provided: Dependencies, view: View, job: Job, resolved: ResolvedJob, has_pods: bool) -> None:
    for attachment in resolved.attachments:
        kind, name, key = attachment.kind, attachment.name, object_key(job.namespace, attachment.name)
        existing = view.store.get(kind, key)
        if existing is None and attachment.irreplaceable and has_pods:
            provided.awaits.append((kind, key))
            message = f"the {kind.name} {name} is gone, and a new one would not suit the pods that run; restart the Job"
            provided.obstacle = "PluginError", message
        elif existing is None:
            fields = attachment.fields(view.entropy)
            manifest = owned_manifest(job, kind, name, fields, labels={JOB_NAME_KEY: job.name})
            provided.effects.append(Create(kind, manifest))
        elif not _owns(job, existing):
            # One that its user made is used as it is. One that an earlier Job left is about to be collected.
            provided.awaits.append((kind, key))
            if existing.controller and existing.controller.api_version == job.kind.api_version:
                provided.obstacle = "PluginError", f"the {kind.name} {name} belongs to another Job"
        elif attachment.data is not None and existing.body.data != attachment.data:
            provided.effects.append(Patch(existing, {"data": merge_patch(existing.body.data, attachment.data)}))


def _owns(job: Job, obj: Object) -> bool:
    return any(owner.uid == job.uid for owner in obj.owners)
