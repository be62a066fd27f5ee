"""Holding quota. A job that needs much of its queue's limit would starve in that queue as a large one does on nodes."""

from __future__ import annotations

import math

from pumice.api.quantity import Amounts
from pumice.cluster.end_times import EndTime
from pumice.cluster.queues import Queue

_WORTH_HOLDING = 1 / 8  # of the limit


def needs_much(queue: Queue, amounts: Amounts) -> bool:
    return any(amount > _WORTH_HOLDING * queue.limit.get(name, math.inf) for name, amount in amounts)


def endings_for_quota(queue: Queue, amounts: Amounts, end_times: list[EndTime], until: float) -> list[EndTime] | None:
    """The queue's pods that must end before so much is within its limit, and any that end by `until` besides.

    None if it would not be, even when they all have.
    """
    short = {name: queue.used[name] + amount - queue.limit[name] for name, amount in amounts if name in queue.limit}
    awaited, is_short = [], max(short.values()) > 0
    for end in end_times:
        if end.assumed > until and not is_short:
            break
        job = end.placement.job
        if job is not None and job.queue is queue and (is_short or end.declared <= until):
            awaited.append(end)
            for name, amount in end.placement.charged:
                if name in short:
                    short[name] -= amount
            is_short = max(short.values()) > 0
    return None if is_short else awaited
