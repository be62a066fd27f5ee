"""Which other pods must go when one is evicted, since they would be of no use without it."""

from __future__ import annotations

from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement, role_of


def evicted_with(cluster: Cluster, victim: Placement) -> list[Placement]:
    """For a pod that is still placed: the rest of its gang, the rest of its subgroup, or nobody."""
    gang = victim.gang
    if gang is None or not cluster.places_gangs_whole:
        return []
    if is_essential(cluster, victim):
        return [each for each in gang.placements.values() if each is not victim]
    return rest_of_subgroup(victim) if gang.layout and gang.layout.would_break([victim.pod]) else []


def is_essential(cluster: Cluster, victim: Placement) -> bool:
    """Whether a placed pod's gang would be below its minimum without it."""
    gang = victim.gang
    if gang is None or not cluster.places_gangs_whole:
        return False
    loss, is_needed = (1, False) if gang.layout is None else gang.layout.falls_with(victim.pod)
    if is_needed or gang.minimum.is_indivisible or gang.ready_count - loss < gang.minimum.members:
        return True
    if roles := gang.minimum.roles:
        role = role_of(victim.pod)
        return gang.ready_by_role[role] - loss < roles.get(role, 0) or not gang.is_ready
    return False


def rest_of_subgroup(victim: Placement) -> list[Placement]:
    gang = victim.gang
    assert gang is not None
    assert gang.layout is not None
    subgroup_of = gang.layout.subgroup_of
    own = subgroup_of(victim.pod.labels)
    return [each for each in gang.placements.values() if each is not victim and subgroup_of(each.pod.labels) == own]
