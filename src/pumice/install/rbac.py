"""RBAC rules from the tables of what `pumice run` reads and writes."""

from __future__ import annotations

from collections.abc import Iterable

from pumice.api.wire import Json
from pumice.live.access import Access


def rules(table: Iterable[Access]) -> list[Json]:
    """One rule for each API group and set of verbs."""
    verbs: dict[tuple[str, str], set[str]] = {}
    for access in table:
        kind = access.kind
        verbs.setdefault((kind.group, kind.plural), set()).update(access.verbs)
        for subresource, its_verbs in access.subresources.items():
            verbs.setdefault((kind.group, f"{kind.plural}/{subresource}"), set()).update(its_verbs)
    resources: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for (group, resource), allowed in sorted(verbs.items()):
        if allowed:
            resources.setdefault((group, tuple(sorted(allowed))), []).append(resource)
    return [
        {"apiGroups": [group], "resources": names, "verbs": list(allowed)}
        for (group, allowed), names in resources.items()
    ]
