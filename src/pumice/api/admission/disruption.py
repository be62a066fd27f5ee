"""The API server's rules for PodDisruptionBudgets."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pumice.api.admission.known_fields import SELECTOR, top_level
from pumice.api.admission.placement_checks import check_selector
from pumice.api.admission.spelling import fields
from pumice.api.disruption import BudgetBody
from pumice.api.errors import FieldError
from pumice.api.wire import Json, read_value, show

_PERCENTAGE = re.compile(r"0*(100|[0-9]{1,2})%")

BUDGET_FIELDS = top_level(
    "status", spec=fields("minAvailable maxUnavailable unhealthyPodEvictionPolicy", selector=SELECTOR)
)


def check_budget(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, BudgetBody).spec
    if spec.min_available is not None and spec.max_unavailable is not None:
        yield FieldError("spec", "minAvailable and maxUnavailable cannot be both set: keep one")
    for field, amount in (("spec.minAvailable", spec.min_available), ("spec.maxUnavailable", spec.max_unavailable)):
        if amount is not None and not (amount >= 0 if isinstance(amount, int) else _PERCENTAGE.fullmatch(amount)):
            yield FieldError(field, f"expected a whole number, 0 or more, or 0% to 100%, got {show(amount)}")
    yield from check_selector(spec.selector, "spec.selector")
