"""Placing a pending unit. The cycle, backfill, extenders and explanations all ask here."""

from __future__ import annotations

from pumice.cluster.gangs import Placement
from pumice.framework.unit import Blocked, PendingUnit, Placed
from pumice.scheduler.placement.gang import place_minimum
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.subgroups import TopologyPlacer


def place(picker: NodePicker, unit: PendingUnit) -> Placed | Blocked:
    """Places all of the unit or none of it. Outside a trial that is for good."""
    if (gang := unit.gang) is not None:
        if gang.layout is not None:
            return TopologyPlacer(picker, gang).place(unit)
        if unit.is_minimum:
            return place_minimum(picker, gang, unit)
    cluster, pod = picker.cluster, unit.pods[0]
    pod_class = unit.pod_classes[0] if unit.generation == cluster.changes.generation else picker.pod_class(pod)
    found = picker.placement(pod, pod_class, unit.job, gang)
    if isinstance(found, Placement):
        cluster.placements.settle(found)
        return Placed([found])
    return Blocked([found] if found else ())


def would_place(picker: NodePicker, unit: PendingUnit) -> list[Placement]:
    """Where the unit's pods would go, if anywhere. Nothing is changed."""
    with picker.cluster.trial():
        return list(place(picker, unit).placements)
