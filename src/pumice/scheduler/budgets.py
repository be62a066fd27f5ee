"""Budgets: once a QueuePolicy's hours for the week or the month are spent, its queues start nothing until the next.

What is spent is written to the policy's status every few minutes. Whoever leads next adds what the running pods have
held since then, so a crash loses only the last minutes of the pods that ended meanwhile.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from pumice.api.effects import Patch
from pumice.api.errors import FieldError
from pumice.api.kinds import QUEUE_POLICY
from pumice.api.objects import Kind
from pumice.api.queue_policy import Budget, BudgetStatus
from pumice.api.times import format_time, micro_time, parse_time
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.placements import PlacementIndex
from pumice.cluster.queue_access import bears_on_policies
from pumice.cluster.queues import Queue
from pumice.cluster.reservations import ReservationKind
from pumice.framework.extension import Extension, Wait
from pumice.framework.unit import PendingUnit
from pumice.framework.writes import Write
from pumice.scheduler.scheduler import Scheduler

SAVE_SECONDS = 240.0  # which leaves a minute for retries, of the five that a crash may lose


@dataclass(slots=True, eq=False)
class Spending:
    """What one policy's queues have used in the present period."""

    policy: str
    budget: Budget
    start: float
    end: float
    as_of: float
    hours: float = 0
    held: int = 0  # now, in the scheduler's units
    held_elsewhere: int = 0  # the same, in other node pools
    saved: tuple[float, float] | None = None  # the `start` and `hours` that were last written
    saved_at: float = -math.inf

    @property
    def is_spent(self) -> bool:
        return self.hours >= self.budget.hours * (1 - 1e-9)

    @property
    def runs_out_at(self) -> float:
        """If what it holds does not change."""
        rate = self.budget.hours_of(self.held + self.held_elsewhere, 1)
        return self.as_of + (self.budget.hours - self.hours) / rate if rate and not self.is_spent else math.inf

    @property
    def description(self) -> str:
        used = f"{self.hours:,.1f} are used, and it renews at {format_time(self.end)}"
        return f"QueuePolicy {self.policy} has a budget of {self.budget}: {used}."

    def advance(self, now: float) -> None:
        if now >= self.end:
            self.start, self.end = self.budget.period_of(now)
            self.as_of, self.hours = self.start, 0
        if now > self.as_of:
            self.hours += self.budget.hours_of(self.held + self.held_elsewhere, now - self.as_of)
            self.as_of = now

    def take_over(self, stored: BudgetStatus | None) -> None:
        """Goes on from a figure for the same resource that lies within this period."""
        with suppress(FieldError):
            if stored and stored.resource == self.budget.resource and self.start <= parse_time(stored.since) < self.end:
                self.hours = max(self.hours, stored.used_hours)
                self.as_of = max(self.as_of, min(parse_time(stored.as_of), self.end))

    def status(self) -> BudgetStatus:
        since, renews = format_time(self.start), format_time(self.end)
        return BudgetStatus(self.budget.resource, round(self.hours, 6), since, micro_time(self.as_of), renews)


class _Held(PlacementIndex):
    """Keeps each spending's `held` true to the placements."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self.spendings: dict[str, Spending] = {}  # by the policy's UID
        self._access = cluster.jobs.access
        self._binding: WeakKeyDictionary[Queue, list[Spending]] = WeakKeyDictionary()

    def replace(self, spendings: dict[str, Spending]) -> None:
        self.spendings, self._position = spendings, NEVER
        self._binding.clear()
        self.clear()

    def binding(self, queue: Queue) -> list[Spending]:
        if queue not in self._binding:
            uids = (policy.uid for policy in self._access.policies_binding(queue))
            self._binding[queue] = [self.spendings[uid] for uid in uids if uid in self.spendings]
        return self._binding[queue]

    def charges(self, placement: Placement) -> list[tuple[Spending, int]]:
        spendings = self.binding(placement.job.queue) if placement.job else ()
        return [(each, dict(placement.amounts).get(each.budget.resource, 0)) for each in spendings]

    def clear(self) -> None:
        for spending in self.spendings.values():
            spending.held = 0

    def count(self, placement: Placement, sign: int) -> None:
        for spending, amount in self.charges(placement):
            spending.held += sign * amount


class Budgets(Extension):
    """Counts what the queues of each budget use, and makes their work wait while it is spent."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._held = _Held(self._cluster)
        self._is_stale = True
        self._spent: list[tuple[Spending, float]] = []  # with the time of its renewal
        self._writing: set[str] = set()  # the UIDs of policies

    @property
    def is_due(self) -> bool:
        return self._is_stale

    @property
    def follows_routine_changes(self) -> bool:
        return False

    def binding(self, queue: Queue) -> list[Spending]:
        """The nearest first."""
        return self._held.binding(queue)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        self._is_stale |= bears_on_policies(kind, old, new)
        is_shared = kind is QUEUE_POLICY and new is not None and self._cluster.other_pools is not None
        if is_shared and (spending := self._held.spendings.get(new.uid)):  # another pool's pumice may know of more
            spending.take_over(new.body.status.budget)

    def before_cycle(self, now: float) -> None:
        for spending in self._held.spendings.values():
            spending.advance(now)
        if is_afresh := self._is_stale or self._cluster.changes.queue_tree:
            self._read_policies(now)
        self._count_held()
        spent = [(each, each.end) for each in self._held.spendings.values() if each.is_spent]
        if is_afresh or spent != self._spent:
            self._spent = spent
            self._pause_queues()

    def before_attempt(self, unit: PendingUnit) -> Wait | None:
        """A gang may replace what it has lost, since what runs goes on. A job that has evicted others starts too."""
        if not self._spent or not (spent := [each for each in self.binding(unit.job.queue) if each.is_spent]):
            return None
        own = self._cluster.reservations.by_uid.get(unit.pod.uid) if unit.pod else None
        if (own and own.cost_evictions) or _completes_its_gang(unit):
            return None
        last = max(spent, key=lambda each: each.end)
        message = f"The budget of QueuePolicy {last.policy}, {last.budget}"
        if not last.budget.hours:
            return Wait(f"{message}, lets nothing start.")
        return Wait(f"{message}, is spent. It renews at {format_time(last.end)}.", last.end)

    def after_cycle(self, now: float) -> None:
        """Offline, a timer that is always set would keep a run going for ever. It matters only while room is kept."""
        self._count_held()
        spendings, is_live = self._held.spendings.values(), self._scheduler.is_live
        times = [each.saved_at + SAVE_SECONDS for each in spendings if is_live and (each.held or _is_unsaved(each))]
        if is_live or next(iter(self._cluster.reservations), None):
            times += [each.runs_out_at + 0.001 for each in spendings if each.runs_out_at < each.end]
        self._scheduler.timers.set(self, min((time for time in times if time > now), default=None))

    def report(self, now: float) -> None:
        for uid, spending in self._held.spendings.items():
            spending.advance(now)
            policy = self._cluster.store.get(QUEUE_POLICY, spending.policy)
            # A budget that has run out or renewed is written at once, since `explain` goes by the status.
            was_spent = spending.saved is not None and spending.saved[1] >= spending.budget.hours * (1 - 1e-9)
            is_time = now >= spending.saved_at + SAVE_SECONDS or was_spent != spending.is_spent
            if policy and policy.uid == uid and is_time and _is_unsaved(spending) and uid not in self._writing:
                self._writing.add(uid)
                spending.saved, spending.saved_at = (spending.start, spending.hours), now
                patch = Patch(policy, {"status": {"budget": msgspec.to_builtins(spending.status())}}, status=True)
                self._scheduler.writes.send(patch, partial(self._write_ended, uid))
                self.after_cycle(now)

    def _write_ended(self, uid: str, write: Write) -> None:
        self._writing.remove(uid)
        if write.failure is not None and (spending := self._held.spendings.get(uid)):
            spending.saved, spending.saved_at = None, -math.inf

    def _read_policies(self, now: float) -> None:
        self._is_stale = False
        before, spendings, fresh = self._held.spendings, {}, set()
        for policy in self._cluster.store.of(QUEUE_POLICY).values():
            budget, old = policy.body.spec.budget, before.get(policy.uid)
            if old is not None and old.budget == budget:
                spendings[policy.uid] = old
            elif budget is not None:
                start, end = budget.period_of(now)
                new = spendings[policy.uid] = Spending(policy.name, budget, start, end, as_of=start)
                new.take_over(old.status() if old else policy.body.status.budget)
                fresh.add(new)
        self._held.replace(spendings)
        for placement in self._cluster.placements.by_uid.values() if fresh else ():
            for spending, amount in self._held.charges(placement):
                if spending in fresh and (pod := self._cluster.find_pod(placement.pod.key)) and pod.status.started:
                    since = max(pod.status.started, spending.as_of)
                    spending.hours += spending.budget.hours_of(amount, max(0, now - since))
        for spending in fresh:
            spending.as_of = now

    def _count_held(self) -> None:
        self._held.catch_up()
        if self._cluster.other_pools is None:
            return
        for spending in self._held.spendings.values():
            spending.held_elsewhere = 0
        for queue in self._cluster.queues.by_name.values():
            for spending in self.binding(queue) if queue.elsewhere and not queue.children else ():
                spending.held_elsewhere += queue.elsewhere.get(spending.budget.resource, 0)
        for placement in self._cluster.placements.inside:  # which `elsewhere` has too
            for spending, amount in self._held.charges(placement):
                spending.held_elsewhere -= amount

    def _pause_queues(self) -> None:
        """A queue that can start nothing asks for no share, and has no room kept for its jobs."""
        scheduler, cluster = self._scheduler, self._cluster
        for queue in cluster.queues.by_name.values():
            queue.is_paused = any(each.is_spent for each in self.binding(queue))
        for uid, each in list(cluster.reservations.by_uid.items()):
            if each.job.queue.is_paused and each.kind in (ReservationKind.SLA, ReservationKind.WHOLE_NODE):
                cluster.reservations.withdraw(uid)
        cluster.changes.demand = True
        scheduler.updates.retry_held_back()
        scheduler.backlog.wake_all()


def _completes_its_gang(unit: PendingUnit) -> bool:
    """Whether it replaces lost members, or takes the room of a placeholder, which the budget is charged for already."""
    if (gang := unit.gang) is None:
        return False
    if unit.is_minimum:
        return gang.has_lost_members
    if gang.application is None or not gang.placeholders:
        return False
    key = gang.application.role_key
    return any(each.annotations[key] == unit.pods[0].annotations.get(key) for each in gang.placeholders.values())


def _is_unsaved(spending: Spending) -> bool:
    return spending.saved != (spending.start, spending.hours)
