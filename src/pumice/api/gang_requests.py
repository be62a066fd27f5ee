"""The gangs that Kueue and KAI make of pods that name no PodGroup, and the topology that each asks for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from pumice.api import kai, kueue
from pumice.api.automatic_groups import awaits_group, has_group
from pumice.api.kinds import BATCH_JOB, KUEUE_TOPOLOGY, LOCAL_QUEUE, STATEFUL_SET
from pumice.api.label_topology import COMPLETION_INDEX, Layout
from pumice.api.native_group import SameLabel
from pumice.api.objects import Object
from pumice.api.operators.description import PodSet
from pumice.api.owners import lineage
from pumice.api.pod import Pod
from pumice.api.pod_group import GROUP_ANNOTATION, SubGroupPolicy
from pumice.api.selectors import LabelSelector, whole_number
from pumice.api.store import Store

REQUESTED = "scheduling.pumice/requested-gang"
"""Marks the PodGroups that are made for them."""

_JOB_INDEX = "jobset.sigs.k8s.io/job-index"


class GangRequest(NamedTuple):
    """A gang that a pod must join before it is placed."""

    owner: Object | None  # None for a group of plain pods
    members: int
    layout: Layout = Layout()


def requested_key(pod: Pod) -> str:
    """The key of the PodGroup that a pod would have, or has. Empty if it could be in no such group."""
    owner = pod.controller
    if (name := pod.labels.get(kueue.POD_GROUP_NAME)) and not (owner and owner.kind == STATEFUL_SET.name):
        key = group_key(pod.namespace, name, name)
    elif owner and owner.kind in (BATCH_JOB.name, STATEFUL_SET.name):
        key = group_key(pod.namespace, owner.name, owner.uid)
    else:
        return ""
    return key if not has_group(pod) or f"{pod.namespace}/{pod.annotations.get(GROUP_ANNOTATION)}" == key else ""


def group_key(namespace: str, name: str, identity: str) -> str:
    """A later Job of the same name has another group, and a label's value need not be a valid name."""
    stem = "".join(each if each.isalnum() else "-" for each in name[:160].lower()).strip("-")
    return f"{namespace}/{stem}-{sha256(identity.encode()).hexdigest()[:5]}"


def kueue_gang(store: Store, pod: Pod) -> GangRequest | None:
    """Kueue admits a Job, a StatefulSet or a group of plain pods whole."""
    chain = lineage(store, pod)
    if not kueue.local_queue_key(store.of(LOCAL_QUEUE), chain):
        return None
    owner: Any = chain[-2] if len(chain) > 1 else None
    if pod.labels.get(kueue.POD_GROUP_NAME) and not (owner and owner.kind is STATEFUL_SET):
        owner, members = None, _count(pod.annotations.get(kueue.POD_GROUP_SIZE, "")) or 1
    elif owner is not None and owner.kind is BATCH_JOB:
        members = _at_once(owner, _count(owner.annotations.get(kueue.MIN_PARALLELISM, "")))
    elif owner is not None and owner.kind is STATEFUL_SET:  # pods that are made in turn could never fill a gang
        members = owner.body.spec.replicas if owner.body.spec.pod_management_policy == "Parallel" else 1
    else:
        return None
    return _request(store, pod, owner, members, _kueue_layout(store, pod.annotations, pod))


def kai_gang(store: Store, pod: Pod) -> GangRequest | None:
    """KAI places the pods of a Job one by one, unless it asks for a minimum or a topology."""
    chain = lineage(store, pod)
    owner: Any = chain[-2] if len(chain) > 1 else None
    if owner is None or owner.kind is not BATCH_JOB:
        return None
    notes = {key: text for each in reversed(chain) for key, text in each.annotations.items()}
    return _request(store, pod, owner, _at_once(owner, _count(notes.get(kai.MIN_MEMBER, "")) or 1), _kai_layout(notes))


def operator_layout(queues_of: str, store: Store, job: Object, sets: Sequence[PodSet], member: Pod) -> Layout:
    """Of the pod sets of an operator's job that start together. Kueue's annotations are on each set's template."""
    if queues_of == "kai":
        return _kai_layout(job.annotations)
    templates = [(each, each.template.metadata) for each in sets if each.template and each.pods]
    parts: list[SubGroupPolicy] = []
    for pod_set, given in templates if queues_of == "kueue" else ():
        if len(templates) == 1 or kueue.POD_SET_GROUP in given.annotations:
            return _kueue_layout(store, given.annotations, member, pod_set.pods_each)
        role = {key: value for key, value in given.labels.items() if value == pod_set.role and "/" in key}
        slices, own = _slices(given.annotations, member, pod_set.pods_each, role), _topology(given.annotations)
        size = pod_set.pods if pod_set.minimum is None else pod_set.minimum
        if role and (slices or own):
            parts += slices or [SubGroupPolicy(pod_set.role, max(size, 1), 0, LabelSelector(role), tuple(role), own)]
    return _layout(store, None, parts)


def _kueue_layout(store: Store, notes: Mapping[str, str], member: Pod, usual_slice: int = 0) -> Layout:
    """Of a gang that is one pod set."""
    return _layout(store, _topology(notes), _slices(notes, member, usual_slice, {}))


def _topology(notes: Mapping[str, str]) -> SameLabel | None:
    return SameLabel.of(notes.get(kueue.REQUIRED_TOPOLOGY, ""), notes.get(kueue.PREFERRED_TOPOLOGY, ""))


def _slices(notes: Mapping[str, str], member: Pod, usual: int, role: Mapping[str, str]) -> list[SubGroupPolicy]:
    """Only the pods of Indexed Jobs can be told apart by their labels."""
    size, level = _count(notes.get(kueue.SLICE_SIZE, "")) or usual, notes.get(kueue.SLICE_TOPOLOGY, "")
    if not (size and level and COMPLETION_INDEX in member.labels):
        return []
    keys = (*role, *filter(member.labels.__contains__, [_JOB_INDEX]), COMPLETION_INDEX)
    return [
        SubGroupPolicy(
            next(iter(role.values()), "slices"), size, 0, LabelSelector(dict(role)), keys, SameLabel(key=level)
        )
    ]


def _layout(store: Store, own: SameLabel | None, parts: list[SubGroupPolicy]) -> Layout:
    """The other levels are those of the first Topology that has all that are named."""
    if (whole := SameLabel.around(own, [each.network_topology for each in parts])) is None:
        return Layout()
    known = (each.body.labels for _, each in sorted(store.of(KUEUE_TOPOLOGY).items()))
    levels = next((labels for labels in known if set(whole.labels) <= set(labels)), whole.labels)
    return Layout(SameLabel(mode=whole.mode, key=whole.key, levels=levels), tuple(parts))


def _kai_layout(notes: Mapping[str, str]) -> Layout:
    return Layout(SameLabel.of(notes.get(kai.REQUIRED_LEVEL, ""), notes.get(kai.PREFERRED_LEVEL, "")))


def _request(store: Store, pod: Pod, owner: Object | None, members: int, layout: Layout) -> GangRequest | None:
    """One pod with no topology needs no group, and one that awaits another group joins that."""
    is_needed = members > 1 or layout.topology is not None or kueue.POD_GROUP_NAME in pod.labels
    return GangRequest(owner, max(members, 1), layout) if is_needed and not awaits_group(store, pod) else None


def _at_once(job: Any, most: int) -> int:
    """How many pods a Job runs together at first. After a success it has started, and may make no more."""
    spec = job.body.spec
    if job.body.status.succeeded:
        return 1
    return int(min(spec.parallelism, spec.completions or spec.parallelism, most or spec.parallelism))


def _count(text: str) -> int:
    return min(max(whole_number(text) or 0, 0), 2**31 - 1)
