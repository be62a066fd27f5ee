"""Which nodes each booking has. No two bookings that overlap in time ever share one.

So the plan is itself the proof that all the promises can be kept. A booking that has not begun may be moved to other
nodes: to make room for another, or because they are cheaper to clear.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import islice

import numpy as np

from pumice.api.node import is_lost
from pumice.api.quantity import read_amounts
from pumice.api.selectors import EVERYTHING, compile_selector
from pumice.cluster.end_times import EndTimes
from pumice.cluster.nodes import Nodes
from pumice.framework.runtime import PodClass
from pumice.scheduler.calendar.booking import Booking
from pumice.scheduler.calendar.losses import Cost, Losses
from pumice.scheduler.placement.capacity import Capacity
from pumice.scheduler.scheduler import Scheduler

_MOST_MOVES = 200  # that are tried for one booking. Finding a plan is a colouring problem, so there must be an end


class Plan:
    """A draft of the bookings' rows, which changes nothing until the calendar adopts it."""

    def __init__(self, scheduler: Scheduler, bookings: Iterable[Booking]) -> None:
        self._scheduler, self._cluster, self._table = scheduler, scheduler.cluster, scheduler.cluster.nodes
        self._usable: dict[Booking, frozenset[int]] = {}
        self._losses: dict[Booking, Losses] = {}
        self._moves = 0
        self.rows = {each: each.rows for each in bookings}

    def take_up(self, booking: Booking, nodes: Iterable[str]) -> None:
        """Gives it those of the nodes that it can still have."""
        named = {self._table.row_of.get(name) for name in nodes}
        rows = self._open(booking, self.usable(booking) & named)
        rows &= next(iter(self._domains(booking, rows)), frozenset())
        if len(rows) > self.wanted(booking):
            in_order = sorted(self._by_name(rows), key=self.losses(booking).has_owners, reverse=True)
            rows = frozenset(in_order[: self.wanted(booking)])
        self.rows[booking] = rows

    def name_of(self, row: int) -> str:
        return self._table.names[row]

    def losses(self, booking: Booking) -> Losses:
        return self._losses.get(booking) or self._losses.setdefault(booking, Losses(self._scheduler, booking))

    def matching(self, booking: Booking) -> frozenset[int]:
        spec, table = booking.spec, self._table
        selector = EVERYTHING if spec.node_selector is None else compile_selector(spec.node_selector)
        matches = Nodes(table).matching(selector) & table.present
        for name, amount in read_amounts(spec.min_allocatable, ""):
            matches &= table.resource(name).allocatable >= amount if table.provides(name) else not amount
        return frozenset(np.flatnonzero(matches).tolist())

    def usable(self, booking: Booking) -> frozenset[int]:
        """One that takes all the nodes that match takes the failed ones too: they may be why it was made."""
        if booking not in self._usable:
            rows = self.matching(booking)
            if booking.spec.nodes is not None:
                has_failed = self._table.coded(("failed",), lambda node: node.unschedulable or is_lost(node))
                rows -= frozenset(np.flatnonzero(has_failed.map(bool, slice(None))).tolist())
            self._usable[booking] = rows
        return self._usable[booking]

    def wanted(self, booking: Booking) -> int:
        return booking.spec.nodes or len(self.usable(booking))

    def most_nodes(self, booking: Booking) -> int:
        """How many it could have if there were no other booking."""
        return max(map(len, self._domains(booking, frozenset())), default=0)

    def fill(self, booking: Booking, *, in_time: bool) -> bool:
        """Gives it as many of the nodes that it lacks as can be had; `in_time`, of those that can be empty by then."""
        self._moves = 0
        return self._fill(booking, self.wanted(booking), frozenset(), in_time=in_time)

    def choose(self, booking: Booking, kept: frozenset[int] = frozenset()) -> None:
        """Moves it to the nodes that are cheapest to clear, of those that no other booking needs."""
        current, best = self.rows[booking], None
        for domain in self._domains(booking, current)[: 1 if kept else None] if current - kept else ():
            rows = self._open(booking, domain) - kept
            if len(rows) >= (count := len(current - kept)):
                cost, chosen = self.losses(booking).cheapest(rows, count, current)
                if best is None or cost < best:
                    best, self.rows[booking] = cost, kept | chosen
        # It must not pass on to another booking a node that is unsuitable, or that cannot be cleared in time.
        if best is not None and best.work and not any(best.standing) and not booking.is_active:
            self._take_from_later(booking, best)

    def _take_from_later(self, booking: Booking, to_beat: Cost) -> None:
        """Bookings that start later give up cheap nodes if they can have others, whose jobs have longer to end."""
        before, current = self.rows, self.rows[booking]
        later = [each for each in before if each.is_movable and each.overlaps(booking) and each.start > booking.start]
        if not later:
            return
        self.rows = before | dict.fromkeys(later, frozenset())
        rows = self._open(booking, self._domains(booking, current)[0])
        cost, chosen = self.losses(booking).cheapest(rows, len(current), current)
        self.rows, self._moves = before | {booking: frozenset()}, 0
        holders = [each for each in later if before[each] & chosen]
        if cost >= to_beat or not self._take(booking, list(chosen), holders, frozenset([booking])):
            self.rows = before

    def move_off(self, booking: Booking, pod_classes: Iterable[PodClass], barring: Iterable[Booking]) -> bool:
        """Trades its nodes that have room for some pods, for others that are of no use to them and free of victims.

        Those are the nodes with no room, and the ones that another of the `barring` bookings has at another time.
        """
        cluster, current, losses = self._cluster, self.rows[booking], self.losses(booking)
        has_room = np.logical_or.reduce([cluster.shared(Capacity).slots(each) > 0 for each in pod_classes])
        barred = frozenset[int]().union(*[self.rows[each] for each in barring if each is not booking])
        if not (wanted := sorted(self._by_name(filter(has_room.item, current)), key=barred.__contains__)):
            return False
        is_useless = ~has_room | Nodes(self._table).among(barred)
        ends_in_time = np.flatnonzero((cluster.shared(EndTimes).latest() <= booking.start) & is_useless).tolist()
        if rows := self._open(booking, frozenset(ends_in_time)) - current:
            rows &= self._domains(booking, current)[0]
        for row in sorted(self._by_name(rows), key=barred.__contains__, reverse=True):
            if not wanted or (wanted[0] in barred and has_room[row]):  # that trade would open no node
                continue
            is_free = not losses.on([row]) and losses.empty_by(row) <= booking.start and not losses.has_owners(row)
            if is_free and not losses.is_stuck(row) and losses.unsuitability(row) <= losses.unsuitability(wanted[0]):
                self.rows[booking] = self.rows[booking] - {wanted.pop(0)} | {row}
        return self.rows[booking] != current

    def _fill(self, booking: Booking, count: int, moving: frozenset[Booking], *, in_time: bool) -> bool:
        before = best = self.rows
        current = before.setdefault(booking, frozenset())
        for domain in self._domains(booking, current)[: 1 if booking.is_active and current else None]:
            if len(best[booking]) >= count:
                break
            self.rows = before | {booking: current & domain}
            self._grow(booking, count, domain, moving | {booking}, in_time=in_time)
            if len(self.rows[booking]) > len(best[booking]):
                best = self.rows
        self.rows = best
        return len(best[booking]) >= count

    def _grow(
        self, booking: Booking, count: int, domain: frozenset[int], moving: frozenset[Booking], *, in_time: bool
    ) -> None:
        """First the nodes that nobody has, then those whose bookings can have others in their place."""
        others = [(each, rows) for each, rows in self.rows.items() if each.overlaps(booking)]
        free = self._open(booking, domain)
        by_holders: defaultdict[tuple[Booking, ...], list[int]] = defaultdict(list, {(): []})
        for row in self._by_name(domain - self.rows[booking]):
            by_holders[() if row in free else tuple([each for each, rows in others if row in rows])].append(row)
        losses = self.losses(booking)
        for holders, rows in by_holders.items():
            if not all(each.is_movable and each not in moving for each in holders):
                continue
            clearable = (row for row in rows if not in_time or losses.empty_by(row) <= booking.start)
            offer = list(islice(clearable, count - len(self.rows[booking])))
            while offer and not self._take(booking, offer, holders, moving):
                offer = offer[: len(offer) // 2]
            if offer and holders and len(self.rows[booking]) < count:  # the holders are now elsewhere
                self._grow(booking, count, domain, moving, in_time=in_time)
                return

    def _take(self, booking: Booking, rows: list[int], holders: Iterable[Booking], moving: frozenset[Booking]) -> bool:
        before = self.rows
        self.rows = before | {each: before[each].difference(rows) for each in holders}
        self.rows[booking] = before[booking].union(rows)
        for holder in holders:
            self._moves += 1
            if self._moves > _MOST_MOVES or not self._fill(holder, len(before[holder]), moving, in_time=True):
                self.rows = before
                return False
        return True

    def _open(self, booking: Booking, rows: frozenset[int]) -> frozenset[int]:
        """Those that no other booking has at the time."""
        return rows.difference(*[held for each, held in self.rows.items() if each.overlaps(booking)])

    def _domains(self, booking: Booking, current: Set[int]) -> list[frozenset[int]]:
        """The sets of rows that its nodes must all come from, the one where it has the most first."""
        usable, topology = self.usable(booking), booking.spec.network_topology
        if topology is None or not topology.is_hard:
            return [usable]
        tree = self._cluster.network.tree
        if (limit := tree.limit(topology)) >= tree.top.tier:
            return [usable]
        domains = [usable & domain.row_set for tier in tree.outermost(limit) for domain in tier.domains]
        return sorted(domains, key=lambda rows: -len(rows & current))

    def _by_name(self, rows: Iterable[int]) -> list[int]:
        return sorted(rows, key=self._table.names.__getitem__)

    def times_to_try(self, booking: Booking) -> list[float]:
        """The later starts at which it might have more nodes, each on a whole minute."""
        ends = {each.end for each in self.rows if each.owner != booking.owner}
        emptied = {self.losses(booking).empty_by(row) for row in self.usable(booking)}
        # The minute to spare is for whoever is told: a grace period begins only once they have asked again.
        times = {time for time in ends if time > booking.start} | {
            time + 60 for time in emptied if time > booking.start
        }
        return sorted({math.ceil(time / 60) * 60.0 for time in times})
