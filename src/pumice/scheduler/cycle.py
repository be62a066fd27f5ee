"""The scheduling cycle: apply changes, admit, take the next unit, place it or else make room, and bind."""

from __future__ import annotations

import math

from pumice.cluster.gangs import Placement
from pumice.framework.extension import DEFERRED, Deferred
from pumice.framework.faults import blame
from pumice.framework.unit import Blocked, Placed
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.events import EventHandlers
from pumice.scheduler.placement.place import place
from pumice.scheduler.preemption.progress import SearchPaused
from pumice.scheduler.preemption.shortage import find_shortage
from pumice.scheduler.scheduler import Scheduler

SEARCH_BUDGET = 5000  # the work that a search for victims may do in a cycle that has a limit: some 40 ms


class Cycle:
    """The steps, in order. Whatever is optional is an `Extension`, and is called through `hooks`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.events = EventHandlers(scheduler)
        self._scheduler = scheduler
        self._cluster, self._hooks = scheduler.cluster, scheduler.hooks
        self._backlog, self._updates = scheduler.backlog, scheduler.updates
        self._search_budget = math.inf
        self._has_placed = False  # since shares were last worked out

    @property
    def is_due(self) -> bool:
        scheduler = self._scheduler
        is_due = self.events.is_due or self._backlog.is_awake or scheduler.admission.is_due or scheduler.binder.is_due
        return is_due or scheduler.preemption_hints.is_due or any(each.is_due for each in self._hooks.extensions)

    def admit(self, now: float) -> None:
        """The first half of a cycle: brings the queues, admission and the backlog up to date."""
        self.events.update_queues()
        for hook in self._hooks.before_cycle:
            hook(now)
        self.events.start_round()
        if self._scheduler.admission.is_due:
            for gang in self._scheduler.admission.admit_held(now):
                self._updates.review(gang)
            self._updates.apply()
        for hook in self._hooks.after_admission:
            hook(now)

    def allocate(self, now: float, limit: int | None) -> None:
        """The second half: tries units in order, until none is left that could succeed or `limit` have been tried."""
        attempts, self._search_budget = 0, math.inf if limit is None else SEARCH_BUDGET
        self._backlog.recall_postponed()
        self._scheduler.preemption_hints.look(now)
        while attempts != limit and (unit := self._next_unit()) is not None:
            attempts += 1
            try:
                self._attempt(unit)
            except Exception as error:
                blame(error, *unit.pods, unit.gang)
                raise
            self.events.catch_up()
        for hook in self._hooks.after_cycle if limit != 0 else ():
            hook(now)
        self._scheduler.binder.cancel_evicted(now)
        self._cluster.placements.trim_logs()
        self._cluster.sweep_if_due()

    def _next_unit(self) -> QueuedUnit | None:
        for hook in self._hooks.before_next_unit:
            hook()
        return self._backlog.first() or self._after_the_last_unit()

    def _attempt(self, unit: QueuedUnit) -> None:
        if unit.job.queue.problem:
            self._backlog.block(unit)
        elif wait := self._hooks.wait_for(unit):
            self._updates.hold_back(unit, wait)
        elif not self._backlog.gives_way(unit):
            is_current = unit.generation == self._cluster.changes.generation  # asked now: placing may advance it
            result = self._place(unit)
            if isinstance(result, Placed):
                self._bind(unit, result.placements)
            elif isinstance(result, Blocked) and not self._make_room(unit, result):
                self._block(unit, result, is_current=is_current)

    def _place(self, unit: QueuedUnit) -> Placed | Blocked | Deferred:
        for hook in self._hooks.place:
            if (result := hook(unit)) is not None:
                return result
        return place(self._scheduler.picker, unit)

    def _bind(self, unit: QueuedUnit, placements: list[Placement]) -> None:
        self._updates.placed(unit, placements)
        self._has_placed = True
        for hook in self._hooks.placed:
            hook(unit, placements)
        self._scheduler.binder.bind(placements)

    def _make_room(self, unit: QueuedUnit, why: Blocked) -> bool:
        """Evicts or reserves for the unit, if it has a right to. Returns whether anything was done about it."""
        scheduler = self._scheduler
        if DEFERRED in [hook(unit, why) for hook in self._hooks.before_preemption]:
            return True
        if self._backlog.has_postponed:  # the paused search comes first, and might take the room that this one made
            self._backlog.postpone(unit)
            return True
        try:
            effects = scheduler.preemptor.make_room(unit, self._cluster.now, self._search_budget)
            if effects is None and scheduler.preemptor.last_search_was_outdated:
                # That failure proves nothing. On a busy cluster, neither would that of another search with pauses.
                effects = scheduler.preemptor.make_room(unit, self._cluster.now)
        except SearchPaused:
            self._backlog.postpone(unit)
            return True
        finally:
            self._cluster.placements.trim_logs()
        if effects is not None:
            scheduler.carry_out(unit, effects)
        return effects is not None

    def _block(self, unit: QueuedUnit, why: Blocked, *, is_current: bool) -> None:
        # A bucket stands for what its units asked for when they were queued. If this one now asks for something else,
        # its failure says nothing about the others.
        is_current &= self._cluster.reservations.terms is None  # who may borrow booked nodes changes with time
        if not is_current and not self._updates.is_in_its_bucket(unit):
            self._updates.requeue(unit)
            return
        shortage = None if why.limits else find_shortage(self._scheduler.picker, unit, None)
        self._backlog.block(unit, why.limits, shortage)
        self._scheduler.preemption_hints.watch(unit, self._cluster.now)
        for hook in self._hooks.blocked:
            hook(unit, why)
        for pod_class in unit.pod_classes:
            for patch in pod_class.unblocking():
                self._scheduler.writes.send_until_done(patch)

    def _after_the_last_unit(self) -> QueuedUnit | None:
        """What was placed may have put a queue above its share, and so opened a way for another."""
        scheduler = self._scheduler
        if self._has_placed:
            self._has_placed = False
            self._cluster.changes.round += 1
            scheduler.preemption_hints.look(self._cluster.now)
            if scheduler.preemptor.rules:
                scheduler.admission.retry()
        if (unit := self._backlog.first()) is None and not self._backlog.has_postponed:
            scheduler.admission.all_were_tried()
            scheduler.picker.unbound_at_start.clear()
        return unit
