"""Releasing a partly bound gang that holds what another needs, so that the two do not wait for each other for ever.

Where what such gangs hold is by itself too much for a limit, no other pod's ending can help, and one is released at
once. Any other wait may end without that, so the gangs first keep their nodes for as long as a restart may take.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.queues import Account, UsageView
from pumice.framework.extension import Extension
from pumice.framework.faults import blaming
from pumice.framework.sharing import PreemptionRule
from pumice.framework.unit import Blocked, PendingUnit
from pumice.scheduler.scheduler import Scheduler

CHECK_SECONDS = 10  # from a change to the check that it causes, which bounds the cost on a busy cluster
KEEP_SECONDS = 600


class GangBroken(PreemptionRule):
    """A unit may take the room of some gangs that are partly bound."""

    name = "deadlock"
    reason = "GangBroken"
    view = UsageView.CLEARED  # the quota that is reserved for the victims goes with them

    def __init__(self, cluster: Cluster, gangs: frozenset[Gang]) -> None:
        super().__init__(cluster)
        self._gangs = gangs

    def eligibility(self, unit: PendingUnit) -> Hashable:
        return self._gangs

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        """It covers their waiting members too, so that no room which is held for those is in the way."""
        waiting = {uid for gang in self._gangs for uid in gang.waiting}
        return lambda each: (each.gang in self._gangs or each.pod.uid in waiting) and each.job is not None


class Deadlocks(Extension):
    """Follows the partly bound gangs that could not be completed. It does nothing until there are two."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster, self._preemptor = scheduler, scheduler.cluster, scheduler.preemptor
        self._blocked_since: dict[Gang, float] = {}
        self._checked: Hashable = None  # the state of the cluster at the last check
        self._next_check = math.inf

    def before_preemption(self, unit: PendingUnit, why: Blocked) -> None:
        if isinstance(gang := unit.owner, Gang) and gang.is_broken:
            self._blocked_since.setdefault(gang, self._cluster.now)
            self._checked = None

    def after_cycle(self, now: float) -> None:
        if not self._blocked_since:
            return
        self._blocked_since = {gang: since for gang, since in self._blocked_since.items() if gang.is_broken}
        state = self._cluster.placements.commits, self._cluster.nodes.log.end, self._preemptor.protects(now)
        if len(self._blocked_since) < 2:
            self._next_check = math.inf
        elif self._next_check <= now:
            self._release_one(now)
            times = [since + KEEP_SECONDS for since in self._blocked_since.values()]
            times += [lapse for each in self._preemptor.protections if (lapse := each.next_lapse())]
            self._checked, self._next_check = state, min((time for time in times if time > now), default=math.inf)
        elif state != self._checked:
            self._next_check = min(now + CHECK_SECONDS, self._next_check)
        self._scheduler.timers.set(self, self._next_check)

    def _release_one(self, now: float) -> None:
        """The gang that is first in line is the first to be completed."""
        scheduler = self._scheduler
        blocked = [
            (gang, queued)
            for gang in self._blocked_since
            if (queued := scheduler.updates.unit_of(gang))
            and queued.bucket in scheduler.backlog.failed
            and not queued.job.queue.problem
            and not any(each.is_nomination for each in self._preemptor.nominations.of(queued))
        ]
        units: dict[Gang, PendingUnit] = dict(sorted(blocked, key=lambda pair: pair[1].rank))
        deadlocked = _over_a_limit_together(units)
        overdue = {gang for gang in units if self._blocked_since[gang] + KEEP_SECONDS <= now}
        for gang, unit in units.items():
            overdue.discard(gang)  # short of a certain deadlock, a gang gives way only to one that is ahead of it
            if victims := overdue | (deadlocked - {gang} if gang in deadlocked else set()):
                # The gang is owed its room, so the reservations that the others have made do not count against it.
                rule = GangBroken(self._cluster, frozenset(victims))
                with blaming(gang):
                    effects = self._preemptor.evict_by(rule, unit, now, scheduler.picker.owing_room())
                if effects:
                    scheduler.carry_out(unit, effects)
                    return


def _over_a_limit_together(units: dict[Gang, PendingUnit]) -> set[Gang]:
    """The gangs of which none would be within its limits even if they were all that ran."""
    gangs = set(units)
    while True:
        held: defaultdict[Account, Counter[str]] = defaultdict(Counter)
        for gang in gangs:
            for account in units[gang].job.all_accounts():
                held[account].update(gang.used)
        over = {
            gang
            for gang in gangs
            for account in units[gang].job.all_accounts()
            for resource, amount in units[gang].demand
            if resource in account.limit and held[account][resource] + amount > account.limit[resource]
        }
        if over == gangs:
            return gangs
        gangs = over
