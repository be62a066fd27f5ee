"""Releasing a partly bound gang that holds what another needs, so that the two do not wait for each other for ever.

Where what such gangs hold is by itself too much for a limit, no other pod's ending can help, and one is released at
once. Any other wait may end without that, so the gangs first keep their nodes for as long as a restart may take.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

from pumice.api.effects import Effect
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.placements import Placement
from pumice.cluster.queues import Account, UsageView
from pumice.framework.sharing import Asker, PreemptionRule
from pumice.scheduler.backlog.backlog import PendingUnit
from pumice.scheduler.backlog.updates import BacklogUpdates
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.preemptor import Preemptor

_CHECK_SECONDS = 10  # from a change to the check that it causes, which bounds the cost on a busy cluster
_KEEP_SECONDS = 600


class _GangBroken(PreemptionRule):
    """A partly bound gang may take the room of some others that are partly bound."""

    name = "deadlock"
    reason = "GangBroken"
    view = UsageView.CLEARED  # the quota that is reserved for the victims goes with them

    def __init__(self, cluster: Cluster, gangs: frozenset[Gang]) -> None:
        super().__init__(cluster)
        self._gangs = gangs

    def eligibility(self, asker: Asker) -> Hashable:
        return self._gangs

    def covers(self, asker: Asker) -> Callable[[Placement], bool]:
        return lambda placement: placement.gang in self._gangs and placement.job is not None


class Deadlocks:
    """Follows the partly bound gangs that could not be completed. It does nothing until there are two."""

    def __init__(
        self, picker: NodePicker, preemptor: Preemptor, updates: BacklogUpdates, asker: Callable[[PendingUnit], Asker]
    ) -> None:
        self.next_wake: float | None = None
        self._picker, self._cluster = picker, picker.cluster
        self._preemptor = preemptor
        self._updates = updates
        self._asker = asker
        self._blocked_since: dict[Gang, float] = {}
        self._checked: Hashable = None  # the state of the cluster at the last check

    def failed(self, gang: Gang, now: float) -> None:
        self._blocked_since.setdefault(gang, now)
        self._checked = None

    def release(self, now: float) -> tuple[PendingUnit, list[Effect]] | None:
        """If it is time to: the turn of one gang, and the evictions and nominations that will complete it."""
        if not self._blocked_since:
            return None
        self._blocked_since = {gang: since for gang, since in self._blocked_since.items() if gang.is_broken}
        if len(self._blocked_since) < 2:
            self.next_wake = None
            return None
        state = self._cluster.placements.commits, self._cluster.nodes.log.end, self._preemptor.protects(now)
        if self.next_wake is None or now < self.next_wake:
            if state != self._checked:
                self.next_wake = min(now + _CHECK_SECONDS, self.next_wake or now + _CHECK_SECONDS)
            return None
        released = next(self._releases(now), None)
        times = [since + _KEEP_SECONDS for since in self._blocked_since.values()]
        times += [lapse for each in self._preemptor.protections if (lapse := each.next_lapse())]
        self._checked, self.next_wake = state, min((time for time in times if time > now), default=None)
        return released

    def _releases(self, now: float) -> Iterator[tuple[PendingUnit, list[Effect]]]:
        """The gang that is first in line is the first to be completed."""
        units = {
            gang: unit
            for gang in self._blocked_since
            if (unit := self._updates.unit_of(gang))
            and unit.bucket in self._updates.backlog.failed
            and not unit.job.queue.problem
            and not self._awaits_victims(unit)
        }
        askers = {gang: self._asker(units[gang]) for gang in sorted(units, key=lambda gang: units[gang].rank)}
        deadlocked = _over_a_limit_together(askers)
        overdue = {gang for gang in askers if self._blocked_since[gang] + _KEEP_SECONDS <= now}
        for gang, asker in askers.items():
            overdue.discard(gang)  # short of a certain deadlock, a gang gives way only to one that is ahead of it
            if victims := overdue | (deadlocked - {gang} if gang in deadlocked else set()):
                rule = _GangBroken(self._cluster, frozenset(victims))
                if effects := self._make_room(asker, rule, units[gang], now):
                    yield units[gang], effects

    def _make_room(self, asker: Asker, rule: PreemptionRule, unit: PendingUnit, now: float) -> list[Effect] | None:
        """The gang is owed its room, so the reservations that the others have made do not count against it."""
        before = self._picker.unbound_at_start
        self._picker.unbound_at_start = before | {pod.uid for pod in unit.pods}
        try:
            return self._preemptor.evict_on(rule, asker, unit.pods, now)
        finally:
            self._picker.unbound_at_start = before

    def _awaits_victims(self, unit: PendingUnit) -> bool:
        reservations = self._cluster.reservations.by_uid
        return any(pod.uid in reservations and not reservations[pod.uid].is_reservation for pod in unit.pods)


def _over_a_limit_together(askers: dict[Gang, Asker]) -> set[Gang]:
    """The gangs of which none would be within its limits even if they were all that ran."""
    gangs = set(askers)
    while True:
        held: defaultdict[Account, Counter[str]] = defaultdict(Counter)
        for gang in gangs:
            for account in askers[gang].job.all_accounts():
                held[account].update(gang.used)
        over = {
            gang
            for gang in gangs
            for account in askers[gang].job.all_accounts()
            for resource, amount in askers[gang].amounts
            if resource in account.limit and held[account][resource] + amount > account.limit[resource]
        }
        if over == gangs:
            return gangs
        gangs = over
