"""PodDisruptionBudgets."""

from __future__ import annotations

from pumice.api.objects import Resource
from pumice.api.selectors import LabelSelector
from pumice.api.wire import Wire


class BudgetSpec(Wire, frozen=True):
    """A PodDisruptionBudget's `spec`."""

    selector: LabelSelector | None = None
    min_available: int | str | None = None  # a number of pods, or a percentage
    max_unavailable: int | str | None = None


class BudgetStatus(Wire, frozen=True):
    """A PodDisruptionBudget's `status`."""

    disruptions_allowed: int | None = None
    disrupted_pods: dict[str, str | None] = {}


class BudgetBody(Wire, frozen=True):
    """A PodDisruptionBudget."""

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


Budget = Resource[BudgetBody]
