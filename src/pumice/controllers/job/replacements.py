"""Pods that are replaced for what their nodes did: those that a kubelet refused, and those that never finish going.

A pod that stays Terminating is never deleted by force. Its containers may still run, and its object is what keeps its
devices and volumes from being given to another pod. The Job only stops counting it, and uses another name.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from pumice.api import kinds
from pumice.api.node import is_lost
from pumice.api.store import Store
from pumice.controllers.job.pods import JobPods, PodSet, TaskPods, first, indexes
from pumice.controllers.job.saved_state import SavedState
from pumice.controllers.job.spec import ResolvedJob

_PATIENCE_SECONDS = 120  # past its grace period, for a pod whose kubelet still reports
_LONGEST_PAUSE_SECONDS = 60


def abandon_overdue(job_pods: JobPods, store: Store, now: float) -> Iterator[float]:
    """Takes overdue pods out of their places. Yields the times at which the other terminating ones may be overdue."""
    for pods in job_pods.values():
        for deadline, due in list(pods.terminating_by_deadline.items()):
            if now < deadline:
                yield deadline
                continue
            for index in indexes(due):
                if now >= deadline + _PATIENCE_SECONDS or _is_lost(store, pods.pods[index].node_name):
                    pods.abandon(index)
            if deadline in pods.terminating_by_deadline:
                yield deadline + _PATIENCE_SECONDS


def _is_lost(store: Store, name: str) -> bool:
    node = store.get(kinds.NODE, name)
    return node is not None and is_lost(node)


def note_refusals(saved: SavedState, resolved: ResolvedJob, job_pods: JobPods, now: float) -> None:
    """A refusal is remembered until a pod has started in the refused one's place."""
    if not (saved.refused or saved.refused_since or any(pods.refused for pods in job_pods.values())):
        return
    refused = {}
    for task in resolved.spec.tasks:
        pods = job_pods[task.name]
        if ever := saved.refused.get(task.name, 0) | pods.refused:
            refused[task.name] = ever & first(task.replicas) & ~(pods.phases["Running"] | pods.ended)
    saved.refused = {name: pods for name, pods in refused.items() if pods}
    saved.refused_since = (saved.refused_since or math.floor(now)) if saved.refused else 0


def refused_by_time(saved: SavedState, pods: TaskPods) -> Iterator[tuple[float, PodSet]]:
    """When each refused pod is to be replaced. The pause doubles, since every node may refuse it for ever."""
    for created, pending in pods.pending_since.items() if pods.refused else ():
        if refused := pending & pods.refused:
            yield created + min(created - saved.refused_since + 1, _LONGEST_PAUSE_SECONDS), refused
