"""Which pods get an automatic PodGroup, and which of those must wait for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pumice.api.kinds import BATCH_JOB, REPLICA_SET, STATEFUL_SET
from pumice.api.objects import Kind, Object, Owner
from pumice.api.operators.membership import operator_job
from pumice.api.pod import Pod
from pumice.api.pod_group import COSCHEDULING_LABEL, GROUP_ANNOTATION, KAI_GROUP_ANNOTATION, MIN_MEMBER_ANNOTATION
from pumice.api.store import Store

GROUP_PREFIX = "podgroup-"
TOPOLOGY_MODE, HIGHEST_TIER = "volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier"

OWNER_KINDS: Mapping[tuple[str, str], Kind[Any]] = {
    (kind.api_version, kind.name): kind for kind in (REPLICA_SET, STATEFUL_SET, BATCH_JOB)
}
"""The owners whose annotations are read."""


def has_group(pod: Pod) -> bool:
    notes = pod.annotations
    is_noted = notes and (notes.get(GROUP_ANNOTATION) or notes.get(KAI_GROUP_ANNOTATION))
    return bool(pod.native_group or is_noted or pod.labels.get(COSCHEDULING_LABEL))


def lone_pod(group: Object) -> Owner | None:
    """The pod with no controller for which this group was made, if it is such a group. It never gets another."""
    owner = group.owners[0] if group.owners else None
    return owner if owner and owner.kind == "Pod" and group.name == GROUP_PREFIX + owner.uid else None


def is_automatic(group: Object) -> bool:
    return any(group.name == GROUP_PREFIX + owner.uid for owner in group.owners)


def has_topology(pod: Pod) -> bool:
    return TOPOLOGY_MODE in pod.annotations or HIGHEST_TIER in pod.annotations


def min_member(owner: Object | None) -> int:
    text = owner.annotations.get(MIN_MEMBER_ANNOTATION, "") if owner else ""
    return max(int(text), 1) if text.isascii() and text.isdigit() and len(text) < 10 else 1


def owner_of(store: Store, pod: Pod) -> Object | None:
    reference = pod.controller
    if reference is None or (kind := OWNER_KINDS.get((reference.api_version, reference.kind))) is None:
        return None
    owner: Object | None = store.get(kind, f"{pod.namespace}/{reference.name}")
    return owner if owner is not None and owner.uid == reference.uid else None


def awaits_group(store: Store, pod: Pod) -> bool:
    """Whether a pod must not be placed yet, since it is, or may prove to be, one of a gang that it has not joined."""
    if not pod.owners or has_group(pod):
        return False
    if store.expected and (pod.key in store.expected or any(owner.uid in store.expected for owner in pod.owners)):
        return True
    if operator_job(store, pod) is not None:
        return True
    owner = owner_of(store, pod)
    return owner is not None and (min_member(owner) > 1 or has_topology(pod))
