"""A plan of moves for one waiting unit, or the reason why there is none. Nothing is changed."""

from __future__ import annotations

import math
from contextlib import ExitStack
from enum import Enum
from functools import cache
from typing import NamedTuple

import numpy as np

from pumice.cluster.gangs import Placement
from pumice.cluster.queues import OverLimit, UsageView
from pumice.cluster.reservations import ReservationKind
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backfill.room_over_time import RoomOverTime
from pumice.scheduler.defrag.movers import Mover, Movers
from pumice.scheduler.defrag.search import Search, Solution
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.place import would_place
from pumice.scheduler.preemption.terminating import SLOW_SECONDS, is_nearly_gone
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


class Lack(NamedTuple):
    """A resource of which the whole cluster has less free than a unit needs. Moves make no more of it."""

    resource: str
    needed: int
    free: int


class FreeTotals:
    """What is free on all the nodes that take pods. It is true only for the moment."""

    def __init__(self, picker: NodePicker) -> None:
        self._picker, self._cluster = picker, picker.cluster
        self._free = cache(picker.cluster.totals.free)

    def lacking(self, unit: PendingUnit) -> Lack | None:
        """Room that is reserved for others is left out, though a moved pod might have been let into it."""
        cluster, table = self._cluster, self._cluster.nodes
        demand = [each for each in unit.demand if table.provides(each[0]) and each[0] not in cluster.parameters]
        lacks = (Lack(name, amount, self._free(name)) for name, amount in demand if amount > self._free(name))
        if (lack := next(lacks, None)) or not (cluster.reservations.node_holds or cluster.reservations.by_uid):
            return lack
        picker, is_open = _past_its_own(self._picker, unit), cluster.totals.schedulable().copy()
        is_open[list(picker.held_against(unit.pods[0]))] = False
        kept = picker.kept_from(unit.pods)
        for name, amount in demand:
            if amount > (free := int(np.maximum(table.resource(name).free - kept.get(name, 0), 0)[is_open].sum())):
                return Lack(name, amount, free)
        return None


def _past_its_own(picker: NodePicker, unit: PendingUnit) -> NodePicker:
    """The unit starts by the plan, so the moved pods may have the room that was held for it."""
    return picker.overruling(lambda each: each.owner == unit.owner and each.kind < ReservationKind.RESTART)


def limit_in_way(unit: PendingUnit) -> OverLimit | None:
    has_quota = unit.pods[0].uid in unit.cluster.reservations.by_uid  # it counts as reserved already
    return unit.job.excess(unit.demand, UsageView.CLEARED if has_quota else UsageView.SETTLED)


def plan_moves(scheduler: Scheduler, unit: PendingUnit, movers: Movers) -> MovePlan | NoPlan:
    """The cheapest plan that is found."""
    cluster, picker = scheduler.cluster, _past_its_own(scheduler.picker, unit)
    if limit_in_way(unit):
        return NoPlan.AT_A_LIMIT
    if not RoomOverTime(picker, unit).could_ever_fit():
        return NoPlan.TOO_FEW_NODES
    leaving = [each for each in cluster.placements.terminating.values() if is_nearly_gone(cluster, each.pod)]
    with cluster.trial() as trial, ExitStack() as stack:
        for each in leaving:
            trial.remove(each)
        if would_place(picker, unit):
            return NoPlan.FITS
        # A victim whose eviction is put off may yet be spared, so no move rests on its room.
        for each in (unsure := {each: None for each in leaving if cluster.latest(each.pod).deleted is None}):
            trial.place(each)
        leaving = [each for each in leaving if each not in unsure]
        if FreeTotals(picker).lacking(unit):
            return NoPlan.TOO_LITTLE_FREE
        best, limit = None, math.inf
        # It takes no booked node that may be closed to it by the time that the moved pods have gone.
        closing = (hold.will_block(unit.pods, cluster.now + SLOW_SECONDS) for hold in cluster.reservations.node_holds)
        if closed := frozenset[int]().union(*closing):
            stack.enter_context(cluster.reservations.closing(unit.job, closed))
        for confined in _by_flavor(picker, unit):
            found = Search(picker, confined, unit, movers, trial, leaving).run(limit)
            if found and (placements := _checked(confined, unit, found)):
                rows = {each.row for each in placements}
                best, limit = (
                    MovePlan(placements, found.moves, [each for each in leaving if each.row in rows]),
                    found.cost,
                )
    return best if best and not movers.are_too_many(best.moves) else NoPlan.NOT_FOUND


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
