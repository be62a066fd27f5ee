"""A plan of moves for one waiting unit, or the reason why there is none. Nothing is changed."""

from __future__ import annotations

import math
from enum import Enum
from typing import NamedTuple

from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import OverLimit, UsageView
from pumice.cluster.reservations import Reservation, ReservationKind
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backfill.room_over_time import RoomOverTime
from pumice.scheduler.defrag.movers import Mover, Movers
from pumice.scheduler.defrag.search import Search, Solution
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.place import would_place
from pumice.scheduler.preemption.terminating import is_nearly_gone
from pumice.scheduler.scheduler import Scheduler


class MovePlan(NamedTuple):
    """Where a unit's pods would go, once some jobs have been moved."""

    placements: list[Placement]
    moves: dict[Mover, list[Placement]]  # the new place of each of its pods
    leaving: list[Placement]  # pods that are terminating already, and whose room it counts on

    @property
    def victims(self) -> list[Placement]:
        return [each for mover in self.moves for each in mover.placements]

    def lost(self, at: float | None = None) -> float:
        """In GPU-seconds."""
        return sum([mover.lost(at) for mover in self.moves])


class NoPlan(Enum):
    """Why no move would start a unit."""

    FITS = "Fits"  # now, or once the pods that are terminating have gone
    AT_A_LIMIT = "AtALimit"
    TOO_FEW_NODES = "TooFewNodes"  # even if they were empty
    TOO_LITTLE_FREE = "TooLittleFree"  # in the whole cluster, however it were arranged
    NOT_FOUND = "NotFound"


class FreeTotals(dict[str, float]):
    """By resource: what is free on all nodes that take pods. Moves make no more of it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def __missing__(self, name: str) -> float:
        cluster, table = self._cluster, self._cluster.nodes
        is_counted = table.provides(name) and name not in cluster.parameters
        self[name] = cluster.totals.free(name) if is_counted else math.inf
        return self[name]

    def lacking(self, unit: PendingUnit) -> tuple[str, int] | None:
        return next(((name, amount) for name, amount in unit.demand if amount > self[name]), None)


def limit_in_way(unit: PendingUnit) -> OverLimit | None:
    has_quota = unit.pods[0].uid in unit.cluster.reservations.by_uid  # it counts as reserved already
    return unit.job.excess(unit.demand, UsageView.CLEARED if has_quota else UsageView.SETTLED)


def plan_moves(scheduler: Scheduler, unit: PendingUnit, movers: Movers) -> MovePlan | NoPlan:
    """The cheapest plan that is found."""
    cluster = scheduler.cluster

    def is_own(reservation: Reservation) -> bool:
        """The unit starts by the plan, so it needs no other room."""
        return reservation.owner == unit.owner and reservation.kind < ReservationKind.RESTART

    picker = scheduler.picker.overruling(is_own)
    if limit_in_way(unit):
        return NoPlan.AT_A_LIMIT
    if not RoomOverTime(picker, unit).could_ever_fit():
        return NoPlan.TOO_FEW_NODES
    leaving = [each for each in cluster.placements.terminating.values() if is_nearly_gone(cluster, each.pod)]
    with cluster.trial() as trial:
        for each in leaving:
            trial.remove(each)
        if would_place(picker, unit):
            return NoPlan.FITS
        if FreeTotals(cluster).lacking(unit):
            return NoPlan.TOO_LITTLE_FREE
        best, limit = None, math.inf
        for confined in _by_flavor(picker, unit):
            found = Search(picker, confined, unit, movers, trial, leaving).run(limit)
            if found and (placements := _checked(confined, unit, found)):
                rows = {each.row for each in placements}
                best, limit = (
                    MovePlan(placements, found.moves, [each for each in leaving if each.row in rows]),
                    found.cost,
                )
    return best if best and not movers.breaks_a_budget(best.moves) else NoPlan.NOT_FOUND


def _by_flavor(picker: NodePicker, unit: PendingUnit) -> list[NodePicker]:
    """Nobody is moved for a gang that would then run on mixed flavors."""
    if not picker.cluster.flavors.in_use or len(unit.pods) == 1:
        return [picker]
    return [picker.among([each], unit) for tier in picker.flavors_for(unit) for each in tier]


def _checked(picker: NodePicker, unit: PendingUnit, found: Solution) -> list[Placement]:
    """Where the scheduler itself puts the unit once the moves are done."""
    with picker.cluster.trial() as trial:
        for mover in found.moves:
            for each in mover.placements:
                trial.remove(each)
        for targets in found.moves.values():
            for each in targets:
                trial.place(each)
        return would_place(picker, unit) if found.moves else []
