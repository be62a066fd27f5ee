"""RBAC rules: for `pumice run`, from the tables of what it reads and writes, and for a namespace's users."""

from __future__ import annotations

from collections.abc import Iterable

from pumice.api import kinds
from pumice.api.wire import Json
from pumice.live.permissions import Access, Detail

_WORKLOADS = (kinds.JOB, kinds.CRON_JOB, kinds.JOB_FLOW, kinds.JOB_TEMPLATE, kinds.POD_GROUP, kinds.COMMAND)
_ACCOUNTS = (kinds.CLUSTER_USAGE_RECORD, kinds.USAGE_RECORD)
VIEWERS = tuple(
    Access(kind, Detail.NONE, ("get", "list", "watch"))
    for kind in (*_WORKLOADS, *_ACCOUNTS, kinds.QUEUE, kinds.QUEUE_POLICY, kinds.RESERVATION, kinds.NODE_FLAVOR)
)
# No status, where the controllers keep their state, and no Queue, even for one who may edit in every namespace.
EDITORS = tuple(
    Access(kind, Detail.NONE, ("create", "update", "patch", "delete", "deletecollection")) for kind in _WORKLOADS
)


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
