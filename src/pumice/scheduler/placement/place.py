"""Placing a pending unit. The cycle, backfill, extenders and explanations all ask here."""

from __future__ import annotations

from pumice.cluster.gangs import Placement
from pumice.cluster.queues import OverLimit
from pumice.framework.unit import Blocked, PendingUnit, Placed
from pumice.scheduler.placement.flavors import leading_pod, reserved_flavors, uses_devices, ways_to_gather
from pumice.scheduler.placement.gang import place_minimum
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.subgroups import TopologyPlacer


def place(picker: NodePicker, unit: PendingUnit) -> Placed | Blocked:
    """Places all of the unit or none of it. Outside a trial that is for good."""
    if picker.cluster.flavors.in_use and len(unit.pods) > 1:
        return _place_on_one_flavor(picker, unit)
    return _place(picker, unit)


def _place_on_one_flavor(picker: NodePicker, unit: PendingUnit) -> Placed | Blocked:
    """A gang runs at the pace of its slowest GPU, so it mixes flavors only if no one of them can take it."""
    cluster, pod, tiers = picker.cluster, leading_pod(unit), picker.flavors_for(unit)
    in_order = [each for tier in tiers for each in tier]
    is_bound_by_flavor = uses_devices(pod) or unit.job.queue.spec.flavor_groups
    if len(in_order) < 2 or not is_bound_by_flavor or len(reserved_flavors(unit)) > 1:
        return _place(picker, unit)
    if len(tiers[0]) > 1 and (row := picker.choose(pod, picker.among(tiers[0], unit).pod_class(pod))) is not None:
        in_order.sort(key=cluster.flavors.of_row(row).__ne__)
    limits: list[OverLimit] = []
    for sets in ways_to_gather(cluster, in_order):
        if isinstance(result := _place(picker.among(sets, unit), unit), Placed):
            return result
        limits += [limit._replace(is_partial=True) for limit in result.limits]
    queue = unit.job.queue
    charges = {cluster.flavors.amounts(queue, each, unit.demand) for each in in_order}
    if queue.spec.flavor_groups and len(charges) > 1 and unit.is_one_pod_set:
        return Blocked(limits)
    result = _place(picker, unit)
    return result if isinstance(result, Placed) else Blocked([*result.limits, *limits])


def _place(picker: NodePicker, unit: PendingUnit) -> Placed | Blocked:
    if (gang := unit.gang) is not None:
        if gang.layout is not None:
            return TopologyPlacer(picker, gang).place(unit)
        if unit.is_minimum:
            return place_minimum(picker, gang, unit)
    cluster, pod = picker.cluster, unit.pods[0]
    is_known = unit.generation == cluster.changes.generation and not cluster.flavors.in_use  # the picker may confine it
    pod_class = unit.pod_classes[0] if is_known else picker.pod_class(pod)
    found = picker.placement(pod, pod_class, unit.job, gang)
    if isinstance(found, Placement):
        cluster.placements.settle(found)
        return Placed([found])
    return Blocked([found] if found else ())


def would_place(picker: NodePicker, unit: PendingUnit) -> list[Placement]:
    """Where the unit's pods would go, if anywhere. Nothing is changed."""
    with picker.cluster.trial():
        return list(place(picker, unit).placements)
