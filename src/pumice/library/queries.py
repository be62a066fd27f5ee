"""Questions about one pod and one node, put to the same filters and trials by which the scheduler decides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from pumice.api import kinds
from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import Trial
from pumice.framework.verdicts import Rejection, rejections
from pumice.plugins.custom.interface import EVERYTHING
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.whole_nodes import for_reservation

_WILDCARD, _ALL = "*", "All"

_EVENTS: dict[Reads, dict[str, tuple[str, ...]]] = {  # by kube-scheduler's names, where it has a finer one than Update
    Reads.NODE_NAME: {"Node": ("Add",)},
    Reads.NODE_LABELS: {"Node": ("UpdateNodeLabel",)},
    Reads.NODE_ANNOTATIONS: {"Node": ("UpdateNodeAnnotation",)},
    Reads.NODE_TAINTS: {"Node": ("UpdateNodeTaint",)},
    Reads.NODE_CORDON: {"Node": ("UpdateNodeTaint",)},
    Reads.NODE_ALLOCATABLE: {"Node": ("UpdateNodeAllocatable",)},
    Reads.NODE_DEVICES: {
        repr(kind): (_ALL,) for kind in (kinds.RESOURCE_SLICE, kinds.RESOURCE_CLAIM, kinds.DEVICE_TAINT_RULE)
    },
    Reads.NODE_PODS: {"Pod": ("Update", "Delete")},
    Reads.ALL_PODS: {"Pod": (_ALL,), "Node": ("Delete",)},
}


def objections(picker: NodePicker, pod: Pod, row: int, *, reserving: bool) -> list[Rejection]:
    """Those of the first plugin that rejects the node. A pod that is placed is treated as if it were not."""
    with _unplaced(picker, pod) as trial:
        node, framework = Nodes(picker.cluster.nodes, np.array([row])), picker.framework(pod)
        if reserving:
            return rejections(for_reservation(framework.pod_class(pod)), node)
        alone = rejections(framework.pod_class(pod), node)
        if not (ahead := picker.reserved_ahead(pod, row)):
            return alone
        picker.assume(trial, ahead, row)
        return rejections(framework.pod_class(pod), node) or alone


def first_fit(
    picker: NodePicker, pod: Pod, row: int, victims: Sequence[str], start: int
) -> tuple[int, list[Rejection]]:
    """The first index from `start` up to which the victims must go for the pod to fit; else -1, and what is left."""
    found: list[Rejection] = []
    with _unplaced(picker, pod) as trial:
        residents = {each.pod.key: each for each in picker.cluster.placements.on_row[row].values()}
        for index, key in enumerate(victims):
            if (victim := residents.pop(key, None)) is not None:
                trial.remove(victim)
            if index >= start and not (found := objections(picker, pod, row, reserving=False)):
                return index, []
    return -1, found


def waking_events(picker: NodePicker) -> dict[str, set[str]]:
    """For each resource, the actions that could turn some filter's rejection into a fit."""
    filters = [plugin for framework in picker.frameworks for plugin in framework.filters]
    if any(plugin.reads == EVERYTHING for plugin in filters):
        return {_WILDCARD: {_ALL}}
    events: defaultdict[str, set[str]] = defaultdict(set)
    for plugin in filters:
        for aspect in plugin.reads | Reads.NODE_NAME:
            for resource, actions in _EVENTS.get(aspect, {"Node": ("Update",)}).items():
                events[resource].update(actions)
    # A plugin may go by a kind of its own making, which it derives from one that it watches.
    for kind in (*picker.cluster.watched_kinds, *(kind for plugin in filters for kind in plugin.kinds)):
        if kind in kinds.ALL:
            events[repr(kind)].add(_ALL)
    return {resource: _merged(events[resource]) for resource in sorted(events)}


def _merged(actions: set[str]) -> set[str]:
    if _ALL in actions or actions >= {"Add", "Update", "Delete"}:
        return {_ALL}
    return {each for each in actions if each == "Update" or not ("Update" in actions and each.startswith("Update"))}


@contextmanager
def _unplaced(picker: NodePicker, pod: Pod) -> Iterator[Trial]:
    with picker.cluster.trial() as trial:
        if (own := picker.cluster.placements.by_uid.get(pod.uid)) is not None:
            trial.remove(own)
        yield trial
