"""Choosing among flavors: which have quota left for a pod, and in which order a pod or a gang tries them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from pumice.api.node_flavor import FlavorSet
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.requests import is_extended
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.queues import OverLimit, Queue, UsageView
from pumice.framework.unit import PendingUnit


def uses_devices(pod: Pod) -> bool:
    return bool(pod.spec.claims) or any(is_extended(name) for name, _ in pod.spec.requests.amounts)


def leading_pod(unit: PendingUnit) -> Pod:
    """The pod that speaks for a unit's flavor. A launcher with no GPU does not."""
    return next(filter(uses_devices, unit.pods), unit.pods[0])


def preference(cluster: Cluster, queue: Queue, flavors: FlavorSet, amounts: Amounts) -> tuple[int, ...]:
    """Lower goes first: the order that the queue lists, or else its own share, then what nobody could reclaim."""
    spec, owed = queue.spec, cluster.queues.root.deserved_below
    stated = [(name, size) for name, size in cluster.flavors.amounts(queue, flavors, amounts) if name in owed]
    borrows = any(queue.held(name) + size > spec.deserved.get(name, 0) for name, size in stated)
    if not spec.flavor_groups:
        return (2 if borrows else 0 if stated else 1,)
    groups = [group.flavors for group in spec.flavor_groups if any(name in group.resources for name, _ in amounts)]
    listed = [next((place for place, name in enumerate(group) if name in flavors), len(group)) for group in groups]
    return spec.borrows_last and borrows, *listed


def in_tiers(
    cluster: Cluster, queue: Queue, sets: Sequence[FlavorSet], amounts: Amounts, first: Sequence[FlavorSet] = ()
) -> list[list[FlavorSet]]:
    """Some flavors in order of preference, those in `first` ahead of all. Within a tier, scores decide."""
    ranks = {each: (each not in first, *preference(cluster, queue, each, amounts)) for each in sets}
    return [list(tier) for _, tier in groupby(sorted(sets, key=ranks.__getitem__), ranks.__getitem__)]


def flavors_of_gang(cluster: Cluster, gang: Gang) -> list[FlavorSet]:
    """Those of the member with devices that was placed last."""
    member = next((each for each in reversed(gang.placements.values()) if uses_devices(each.pod)), None)
    return [] if member is None else [cluster.flavors.of_row(member.row)]


def reserved_flavors(unit: PendingUnit) -> list[FlavorSet]:
    """Those of the room that is kept for its pods with devices."""
    cluster, reserved = unit.cluster, unit.cluster.reservations.by_uid
    if unit.gang is not None and unit.gang.is_restarting:
        own = [each for each in reserved.values() if each.owner is unit.gang]
    else:
        own = [reserved[pod.uid] for pod in unit.pods if pod.uid in reserved]
    return sorted({cluster.flavors.of_name(each.node) for each in own if uses_devices(each.pod)})


def ways_to_gather(cluster: Cluster, in_order: list[FlavorSet]) -> Iterator[list[FlavorSet]]:
    """Where a gang would be on one flavor: on nodes that are alike in all theirs, and then on those that share one."""
    yield from ([each] for each in in_order)
    for flavor in dict.fromkeys(name for each in in_order for name in each if name in cluster.flavors.labels):
        if 1 < len(sharing := [each for each in in_order if flavor in each]) < len(in_order):
            yield sharing


def limits_by_flavor(unit: PendingUnit, sets: Sequence[FlavorSet]) -> dict[FlavorSet, OverLimit]:
    """For each of the flavors on which the whole unit would pass a limit, that limit."""
    job, amounts = unit.job, unit.cluster.flavors.amounts
    found = {each: job.excess(amounts(job.queue, each, unit.demand), UsageView.CAUTIOUS) for each in sets}
    return {each: limit for each, limit in found.items() if limit is not None}
