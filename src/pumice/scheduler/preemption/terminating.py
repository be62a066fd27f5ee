"""How long a pod would take to free its room, and so whether a preemptor may count on that room."""

from __future__ import annotations

from collections.abc import Iterable

from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement

SLOW_SECONDS = 600
LATE_SECONDS = 120


def due(cluster: Cluster, pod: Pod) -> float:
    """When it should be gone. Until the API server has taken the deletion, all its grace period is to come."""
    deleted = cluster.store.of(POD).get(pod.key, pod).deleted if pod.deleted is not None else None
    return cluster.now + (pod.spec.grace_seconds or 0) if deleted is None else deleted


def is_slow(cluster: Cluster, pod: Pod) -> bool:
    if pod.deleted is None:
        return (pod.spec.grace_seconds or 0) > SLOW_SECONDS
    return cluster.now < due(cluster, pod) - SLOW_SECONDS


def is_nearly_gone(cluster: Cluster, pod: Pod) -> bool:
    """Whether it is terminating, and is neither slow nor stuck."""
    return pod.deleted is not None and (time := due(cluster, pod)) - SLOW_SECONDS <= cluster.now < time + LATE_SECONDS


def turning_points(cluster: Cluster, placements: Iterable[Placement]) -> list[float]:
    """The times at which `is_nearly_gone` changes for any of these."""
    times = {due(cluster, each.pod) for each in placements if each.pod.deleted is not None}
    return [time + offset for time in times for offset in (-SLOW_SECONDS, LATE_SECONDS)]


def given_up_at(cluster: Cluster, placements: Iterable[Placement]) -> float:
    """When the last of these victims would count as stuck."""
    return max((due(cluster, each.pod) for each in placements), default=cluster.now) + LATE_SECONDS
