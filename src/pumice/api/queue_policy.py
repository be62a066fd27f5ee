"""QueuePolicy: rules for a queue and those below it, however the queue tree is spelt."""

from __future__ import annotations

import math
import re
from calendar import monthrange
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

from pumice.api.errors import FieldError
from pumice.api.node_flavor import on_flavor
from pumice.api.quantity import Quantity, read_amounts
from pumice.api.queue import ROOT_QUEUE
from pumice.api.times import parse_duration
from pumice.api.wire import Wire

TIME_LIMIT_AT = "scheduling.pumice/time-limit-at"
"""On the pods of a job that is near its time limit: when it will be evicted."""


class Budget(Wire, frozen=True):
    """So many hours of a resource in each calendar week or month, in UTC."""

    hours: float
    per: Literal["week", "month"]
    resource: str = "nvidia.com/gpu"

    def __str__(self) -> str:
        unit = "GPU-hours" if self.resource.endswith("/gpu") else f"hours of {self.resource}"
        return f"{self.hours:,.10g} {unit} a {self.per}"

    def hours_of(self, amount: int, seconds: float) -> float:
        """`amount` is in the scheduler's units."""
        return amount * seconds / (3600 * 1000 if self.resource == "cpu" else 3600)

    def period_of(self, time: float) -> tuple[float, float]:
        """The start and the end of the week, from Monday, or of the month."""
        day = datetime.fromtimestamp(time // 86400 * 86400, UTC)
        if self.per == "week":
            start = (day - timedelta(day.weekday())).timestamp()
            return start, start + 7 * 86400
        start = day.replace(day=1).timestamp()
        return start, start + monthrange(day.year, day.month)[1] * 86400


class BudgetStatus(Wire, frozen=True):
    """What was used of a budget in the period that began at `since`, up to `as_of`."""

    resource: str
    used_hours: float
    since: str
    as_of: str
    renews_at: str


class QueuePolicyStatus(Wire, frozen=True):
    """A QueuePolicy's `status`."""

    budget: BudgetStatus | None = None


class FlavorQuota(Wire, frozen=True):
    """As a queue's own amounts, but counting only the pods on one flavor's nodes."""

    name: str = ""
    guarantee: dict[str, Quantity] = {}
    deserved: dict[str, Quantity] = {}
    capability: dict[str, Quantity] = {}


class QueuePolicySpec(Wire, frozen=True):
    """A QueuePolicy's `spec`."""

    namespaces: frozenset[str] | None = None  # None allows every namespace, and an empty list allows none
    flavors: tuple[FlavorQuota, ...] = ()
    max_run_time: str | None = None
    budget: Budget | None = None

    @property
    def max_run_seconds(self) -> float:
        """Infinite with no limit, and with one that admission would have refused."""
        try:
            return seconds if (seconds := parse_duration(self.max_run_time or "0")) > 0 else math.inf
        except FieldError:
            return math.inf


class QueuePolicyBody(Wire, frozen=True):
    """A QueuePolicy."""

    spec: QueuePolicySpec = QueuePolicySpec()
    status: QueuePolicyStatus = QueuePolicyStatus()


def amounts_by_flavor(quotas: Iterable[FlavorQuota], field: str) -> dict[str, int]:
    """One field of each. An amount that cannot be read is left out: admission has said why."""
    amounts: dict[str, int] = {}
    for quota in quotas:
        for resource, quantity in getattr(quota, field).items():
            with suppress(FieldError):
                amounts |= {on_flavor(name, quota.name): size for name, size in read_amounts({resource: quantity}, "")}
    return amounts


def not_listed(queue: str, policy: str) -> str:
    """Why the work of a namespace that a policy leaves out waits."""
    return f"its namespace may not use queue {queue}: QueuePolicy {policy} does not list it"


def policy_names(queue: str) -> tuple[str, str]:
    """The names that a policy may have for a queue that is known by its path: with `root.` in front, and without.

    An object's name cannot hold every character that a path can, so the others are written as dashes.
    """
    dotted = queue.replace("/", ".") if queue.startswith(f"{ROOT_QUEUE}/") else queue
    name = re.sub("[^a-z0-9.-]", "-", dotted.lower())
    return name, name.removeprefix(f"{ROOT_QUEUE}.")
