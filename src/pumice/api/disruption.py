"""PodDisruptionBudgets."""

from __future__ import annotations

from pumice.api.objects import Resource
from pumice.api.selectors import LabelSelector
from pumice.api.wire import Wire


class BudgetSpec(Wire, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None  # a number of pods, or a percentage
    max_unavailable: int | str | None = None


class BudgetStatus(Wire, frozen=True):
    disruptions_allowed: int | None = None
    disrupted_pods: dict[str, str | None] = {}


class BudgetBody(Wire, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


Budget = Resource[BudgetBody]
