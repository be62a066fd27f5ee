"""Which other pods must go when one is evicted, since they would be of no use without it."""

from __future__ import annotations

from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement, role_of


def evicted_with(cluster: Cluster, victim: Placement, *, gang_survives: bool = False) -> list[Placement]:
    """For a pod that is still placed: the rest of its gang, the rest of its subgroup, or nobody."""
    gang = victim.gang
    if gang is None or not cluster.places_gangs_whole:
        return []
    if not gang_survives and is_essential(cluster, victim):
        return [each for each in gang.placements.values() if each is not victim]
    if gang.layout is None or not (broken := gang.layout.would_break([victim.pod])):
        return []
    subgroup_of = gang.layout.subgroup_of
    return [each for each in gang.placements.values() if each is not victim and subgroup_of(each.pod.labels) in broken]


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
