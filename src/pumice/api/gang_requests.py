"""The gangs that Kueue and KAI make of pods that name no PodGroup, and the topology that each asks for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pumice.api import kai, kueue
from pumice.api.automatic_groups import awaits_group
from pumice.api.kinds import BATCH_JOB, KUEUE_TOPOLOGY, LOCAL_QUEUE, STATEFUL_SET
from pumice.api.label_topology import COMPLETION_INDEX, Layout
from pumice.api.native_group import SameLabel
from pumice.api.objects import Object
from pumice.api.owners import lineage
from pumice.api.pod import Pod
from pumice.api.selectors import whole_number
from pumice.api.store import Store


class GangRequest(NamedTuple):
    """A gang that a pod must join before it is placed."""

    owner: Object | None  # None for a group of plain pods
    members: int
    layout: Layout = Layout()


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
    return _request(store, pod, owner, members, kueue_layout(store, pod.annotations, members))


def kai_gang(store: Store, pod: Pod) -> GangRequest | None:
    """KAI places the pods of a Job one by one, unless it asks for a minimum or a topology."""
    chain = lineage(store, pod)
    owner: Any = chain[-2] if len(chain) > 1 else None
    if owner is None or owner.kind is not BATCH_JOB:
        return None
    notes = {key: text for each in reversed(chain) for key, text in each.annotations.items()}
    return _request(store, pod, owner, _at_once(owner, _count(notes.get(kai.MIN_MEMBER, "")) or 1), kai_layout(notes))


def kueue_layout(store: Store, notes: Mapping[str, str], pods: int) -> Layout:
    """Of one pod set. The other levels are those of the first Topology that has the one it names."""
    required, preferred = notes.get(kueue.REQUIRED_TOPOLOGY, ""), notes.get(kueue.PREFERRED_TOPOLOGY, "")
    own, size = SameLabel.of(required, preferred), _count(notes.get(kueue.SLICE_SIZE, ""))
    of_slice = SameLabel.of(notes.get(kueue.SLICE_TOPOLOGY, ""), "") if size else None
    if (whole := SameLabel.around(own, [of_slice])) is None:
        return Layout()
    known = (each.body.labels for _, each in sorted(store.of(KUEUE_TOPOLOGY).items()))
    levels = next((labels for labels in known if set(whole.labels) <= set(labels)), whole.labels)
    slices = [Layout.part("slices", of_slice, {}, (COMPLETION_INDEX,), size, pods // size)] if of_slice else []
    return Layout(SameLabel(mode=whole.mode, key=whole.key, levels=levels), tuple(slices))


def kai_layout(notes: Mapping[str, str]) -> Layout:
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
