"""What bears on a queue's jobs besides its present use: its past use, its budgets and its time limit."""

from __future__ import annotations

import math
from typing import NamedTuple

import msgspec

from pumice.api.kinds import QUEUE_POLICY
from pumice.api.objects import Object
from pumice.api.run_times import run_time
from pumice.api.wire import Json
from pumice.cluster.queues import Queue
from pumice.report.words import some_of
from pumice.scheduler.budgets import Budgets, Spending
from pumice.scheduler.scheduler import Scheduler
from pumice.scheduler.time_limits import TimeLimit, TimeLimits
from pumice.sim.explain import Explainer


class QueueNotes(NamedTuple):
    """Those of one queue."""

    past_share: float | None
    budgets: list[Spending]
    time_limit: TimeLimit

    @staticmethod
    def of(scheduler: Scheduler, queue: Queue) -> QueueNotes:
        budgets, limits = scheduler.hooks.find(Budgets), scheduler.hooks.find(TimeLimits)
        past = scheduler.shares.past_share(queue)
        return QueueNotes(
            past, budgets.binding(queue) if budgets else [], limits.limit(queue) if limits else TimeLimit()
        )

    def json(self) -> Json:
        """Only the fields that apply."""
        budgets = [
            {"policy": each.policy, "hours": each.budget.hours, "per": each.budget.per}
            | msgspec.to_builtins(each.status())
            for each in self.budgets
        ]
        return {
            **({} if self.past_share is None else {"pastShare": round(self.past_share, 4)}),
            **({"budgets": budgets} if budgets else {}),
            **({"maxRunSeconds": self.time_limit.seconds} if self.time_limit.seconds < math.inf else {}),
        }


def notes_for_waiting(explainer: Explainer, asked: Object) -> list[str]:
    """Sentences for a job or a pod. A budget that is spent is among its obstacles already."""
    scheduler = explainer.scheduler
    has_notes = scheduler.policy.half_life or explainer.store.of(QUEUE_POLICY)
    if not has_notes or (obj := explainer.what_must_start(asked)) is None:
        return []
    waiting = explainer.waiting_job(obj)
    queue, group = waiting.job.queue, waiting.gang.group if waiting.gang else None
    declared = max((run_time(pod, group, explainer.store) for pod in waiting.pods), default=0)
    notes = QueueNotes.of(scheduler, queue)
    said = [_past_use(scheduler, each) for each in queue.path]
    said += [each.description for each in notes.budgets if not each.is_spent]
    return [*filter(None, (*said, notes.time_limit.warning_for(declared)))]


def _past_use(scheduler: Scheduler, queue: Queue) -> str:
    """Empty unless it puts the queue behind a sibling that has work waiting."""
    shares = scheduler.shares
    if queue.problem or not (past := shares.past_share(queue)) or queue.parent is None:
        return ""
    ahead = [
        f"{each.name} ({theirs:.0%})"
        for each in queue.parent.children
        if each.spec.priority == queue.spec.priority and shares.rank(each) < shares.rank(queue)
        if round(theirs := shares.past_share(each) or 0, 2) < round(past, 2) and _has_waiting(each)  # as printed
    ]
    used = f"Queue {queue.name} has lately used {past:.0%} of its share"
    return f"{used}, and that counts against it: it comes after {some_of(ahead)}." if ahead else ""


def _has_waiting(queue: Queue) -> bool:
    return any(queue.wanted.values()) or any(map(_has_waiting, queue.children))
