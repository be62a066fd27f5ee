"""PodGroups for pods that name none: one for each ReplicaSet, StatefulSet or other controller, else one for the pod.

Most such groups only inform. The scheduler places their pods as jobs of their own and never waits for them, so they are
written when there is time. A group whose owner asks for a minimum above 1 is a gang, and is written at once.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec

from pumice.api import kinds
from pumice.api.automatic_groups import (
    GROUP_PREFIX,
    HIGHEST_TIER,
    OWNER_KINDS,
    TOPOLOGY_MODE,
    has_group,
    has_topology,
    min_member,
    owner_of,
)
from pumice.api.demand import Demand, spell_terms
from pumice.api.effects import Create, Delete, Effect, Patch, merge_patch
from pumice.api.objects import Object
from pumice.api.operators.membership import operator_job
from pumice.api.pod import Pod
from pumice.api.pod_group import GROUP_ANNOTATION, PodGroup
from pumice.api.queue import QUEUE_ANNOTATION
from pumice.api.queue_choice import queue_for
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.controllers.protocol import Plan, View
from pumice.controllers.writes import reference_to

_INHERITED_LABELS = ("volcano.sh/preemptable", "volcano.sh/cooldown-time")
_INHERITED_ANNOTATIONS = (*_INHERITED_LABELS, "volcano.sh/revocable-zone")
_DISRUPTION_BUDGETS = ("volcano.sh/jdb-min-available", "volcano.sh/jdb-max-unavailable")
_MOST_JOINS = 50  # in one plan, for a group that is not a gang


def group_name(pod: Pod) -> str:
    return GROUP_PREFIX + ((pod.controller if pod.owners else None) or pod).uid


def group_manifest(store: Store, pod: Pod, owner: Object | None) -> Json:
    """The group of a pod and its siblings. `owner` is the pod's controller, if that is of a kind that is read."""
    references = [msgspec.to_builtins(each) for each in pod.owners] or [reference_to(pod) | {"controller": True}]
    metadata: Json = {"name": group_name(pod), "namespace": pod.namespace, "ownerReferences": references}
    if labels := {key: pod.labels[key] for key in _INHERITED_LABELS if key in pod.labels}:
        metadata["labels"] = labels
    if (owner or pod.annotations) and (annotations := dict(_annotations(pod.annotations, owner))):
        metadata["annotations"] = annotations
    queue = queue_for(store, pod.namespace, pod.annotations.get(QUEUE_ANNOTATION))
    spec = _minimums(pod, _gang_size(store, owner)) | {"queue": queue}
    if pod.spec.priority_class:
        spec["priorityClassName"] = pod.spec.priority_class
    if has_topology(pod):
        spec["networkTopology"] = _topology(pod.annotations)
    kind = kinds.POD_GROUP
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}


class _Groups:
    """What the two controllers of automatic PodGroups share. Their keys are those of the groups."""

    watches = (kinds.POD, kinds.POD_GROUP, *OWNER_KINDS.values())
    first_keys = ()

    def __init__(self, serves: frozenset[str] | None) -> None:
        self._serves = serves
        self._owners: dict[str, Any] = {}

    def _needs_group(self, pod: Pod) -> bool:
        """Whether it has yet to join, or has joined and cannot be placed if the group is missing."""
        served = self._serves is None or pod.spec.scheduler_name in self._serves
        if not served or pod.deleted is not None or pod.status.ended:
            return False
        return not has_group(pod) or (not pod.node_name and pod.annotations.get(GROUP_ANNOTATION) == group_name(pod))

    def _plan(self, view: View, key: str, ungrouped: Mapping[str, Pod], most_joins: int | None) -> Plan:
        group, owner = view.store.get(kinds.POD_GROUP, key), self._owners.get(key)
        if owner is not None and owner.kind is not kinds.BATCH_JOB and not owner.body.spec.replicas:
            return Plan([Delete(group)] if group and group.deleted is None else ())
        own = (pod for pod in ungrouped.values() if not _joins_its_job(view.store, pod))
        if group is None:
            first = next(own, None)
            return Plan([Create(kinds.POD_GROUP, group_manifest(view.store, first, owner))] if first else ())
        if owner is not None and (resize := _resize(view, group, owner)):
            return Plan([resize])
        joining = {"metadata": {"annotations": {GROUP_ANNOTATION: group.name}}}
        loose = (pod for pod in own if not has_group(pod))
        return Plan([Patch(pod, joining) for pod in islice(loose, most_joins)])


class GangGroupController(_Groups):
    """Makes the groups of owners that ask, or have asked, for a minimum above 1, or whose pods ask for a topology."""

    wants_unowned_pods = False

    def __init__(self, serves: frozenset[str] | None) -> None:
        super().__init__(serves)
        self._ungrouped: dict[str, dict[str, Pod] | None] = {}  # None until the owner's pods have been looked through
        self._revisions: dict[str, set[str]] = {}  # the keys of each Deployment's ReplicaSets, by its UID
        self._asking: dict[str, Pod] = {}  # for a topology, while their owners have yet to be looked up

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = new or old
        if obj.kind is kinds.POD:
            if new and new.annotations and has_topology(new) and (key := _key_of(new)) not in self._owners:
                self._asking[key] = new
                return [key, *self._follow(old, new)]
            return self._follow(old, new) if self._owners else []
        if obj.kind is kinds.POD_GROUP:
            return [obj.key] if obj.key in self._owners else []
        key = _key_for(obj)
        if new is None:
            self._owners.pop(key, None)
            self._ungrouped.pop(key, None)
        elif key in self._owners or min_member(new) > 1:
            self._owners[key] = new
            self._ungrouped.setdefault(key, None)
        if obj.kind is kinds.REPLICA_SET and obj.controller:  # its minimum bears on those of its Deployment's others
            revisions = self._revisions.pop(obj.controller.uid, set()) - {key} | ({key} & self._owners.keys())
            self._revisions |= {obj.controller.uid: revisions} if revisions else {}
            return sorted(revisions)
        return [key] if key in self._owners else []

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        if (asking := self._asking.pop(key, None)) and (owner := owner_of(view.store, asking)):
            self._owners[key], self._ungrouped[key] = owner, None
        if key not in self._owners:
            return Plan()
        if (ungrouped := self._ungrouped[key]) is None:
            pods = view.store.owned(kinds.POD, self._owners[key].uid).values()
            ungrouped = self._ungrouped[key] = {
                pod.key: pod for pod in pods if _key_of(pod) == key and self._needs_group(pod)
            }
        return self._plan(view, key, ungrouped, None)

    def _follow(self, old: Pod | None, new: Pod | None) -> list[str]:
        keys = []
        for pod in filter(None, (old, new)):
            if (key := _key_of(pod)) in self._owners:
                keys.append(key)
                if (ungrouped := self._ungrouped[key]) is None:
                    continue
                if pod is new and self._needs_group(pod):
                    ungrouped[pod.key] = pod
                else:
                    ungrouped.pop(pod.key, None)
        return keys


class PlainGroupController(_Groups):
    """Makes the groups of all other pods."""

    wants_unowned_pods = True

    def __init__(self, serves: frozenset[str] | None) -> None:
        super().__init__(serves)
        self._ungrouped: dict[str, dict[str, Pod]] = {}

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = new or old
        if obj.kind is kinds.POD_GROUP:
            return [obj.key] if obj.key in self._ungrouped or obj.key in self._owners else []
        if obj.kind is not kinds.POD:
            key = _key_for(obj)
            self._owners[key] = new
            if new is None:
                del self._owners[key]
            return [key]
        if old and self._needs_group(old):
            ungrouped = self._ungrouped[key := _key_of(old)]
            del ungrouped[old.key]
            if not ungrouped:
                del self._ungrouped[key]
        if new and self._needs_group(new):
            self._ungrouped.setdefault(key := _key_of(new), {})[new.key] = new
            return [key]
        return [key] if old and (key := _key_of(old)) in self._ungrouped else []

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        if min_member(self._owners.get(key)) > 1:
            return Plan()
        return self._plan(view, key, self._ungrouped.get(key, {}), _MOST_JOINS)


def _joins_its_job(store: Store, pod: Pod) -> bool:
    """Whether it is left to `operator_groups`."""
    return not has_group(pod) and (pod.key in store.expected or operator_job(store, pod) is not None)


def _key_of(pod: Pod) -> str:
    return f"{pod.namespace}/{group_name(pod)}"


def _key_for(owner: Object) -> str:
    return f"{owner.namespace}/{GROUP_PREFIX}{owner.uid}"


def _gang_size(store: Store, owner: Any) -> int:
    """A rolling update adds a few pods and waits for them to run, so meanwhile no revision can ask for all."""
    members = min_member(owner)
    if members > 1 and owner.kind is kinds.REPLICA_SET and owner.controller:
        revisions = [each.body for each in store.owned(kinds.REPLICA_SET, owner.controller.uid).values()]
        if sum(bool(each.spec.replicas) for each in revisions) > 1:
            is_serving = any(each.status.ready_replicas for each in revisions)
            return 1 if is_serving else max(min(members, owner.body.spec.replicas), 1)
    return members


def _minimums(pod: Pod, members: int) -> Json:
    return {"minMember": members, "minResources": spell_terms(Demand.of_fields(pod.spec), members)}


def _resize(view: View, group: PodGroup, owner: Object) -> Effect | None:
    pod = next(iter(view.store.owned(kinds.POD, owner.uid).values()), None)
    spec, members = group.body.spec, _gang_size(view.store, owner)
    if pod is None or spec.min_member == members:
        return None
    stored = {"minMember": spec.min_member, "minResources": spec.min_resources}
    return Patch(group, {"spec": merge_patch(stored, _minimums(pod, members))})


def _annotations(given: Mapping[str, str], owner: Object | None) -> Iterator[tuple[str, str]]:
    if owner is not None:
        yield from ((key, value) for key, value in owner.annotations.items() if "volcano.sh/" in key)
    budget = [key for key in _DISRUPTION_BUDGETS if key in given][:1]
    yield from ((key, given[key]) for key in (*_INHERITED_ANNOTATIONS, *budget) if key in given)


def _topology(annotations: Mapping[str, str]) -> Json:
    mode = "soft" if annotations.get(TOPOLOGY_MODE, "").lower() == "soft" else "hard"
    tier = annotations.get(HIGHEST_TIER, "")
    readable = tier.isascii() and tier.isdigit() and len(tier) < 10
    return {"mode": mode, "highestTierAllowed": int(tier)} if readable else {"mode": mode}
