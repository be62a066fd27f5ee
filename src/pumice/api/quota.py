"""ResourceQuotas."""

from __future__ import annotations

from typing import Literal

from pumice.api.objects import Resource
from pumice.api.quantity import Quantity
from pumice.api.wire import Wire

Scope = Literal[
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
]


class ScopeRequirement(Wire, frozen=True):
    """One expression of a `scopeSelector`."""

    scope_name: Scope
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class _ScopeSelector(Wire, frozen=True):
    """A ResourceQuota's `scopeSelector`."""

    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Wire, frozen=True):
    """A ResourceQuota's `spec`."""

    hard: dict[str, Quantity] = {}
    scopes: tuple[Scope, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()

    @property
    def requirements(self) -> tuple[ScopeRequirement, ...]:
        return (*(ScopeRequirement(scope, "Exists") for scope in self.scopes), *self.scope_selector.match_expressions)


class _QuotaStatus(Wire, frozen=True):
    """A ResourceQuota's `status`."""

    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class QuotaBody(Wire, frozen=True):
    """A ResourceQuota."""

    spec: QuotaSpec = QuotaSpec()
    status: _QuotaStatus = _QuotaStatus()


ResourceQuota = Resource[QuotaBody]
