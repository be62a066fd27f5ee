"""From a manifest's `apiVersion` and `kind` to a kind that pumice reads, if it is one."""

from __future__ import annotations

from typing import Any
from unicodedata import normalize

from pumice.api import kinds
from pumice.api.admission.spelling import nearest
from pumice.api.errors import FieldError
from pumice.api.memos import memoized
from pumice.api.objects import Kind
from pumice.api.wire import one_of, show

# Only Kubernetes itself has kinds in these groups. In any other, a familiar name may be somebody else's kind.
_BUILT_IN_GROUPS = {"", "core", "apps", "batch", "extensions", "policy", "node.k8s.io", "scheduling.k8s.io"}

# Real kinds that might be taken for a typo, or for a kind of the same name in another group.
_LOOKALIKES = {
    ("batch", "CronJob"),
    ("", "PodTemplate"),
    ("", "ServiceAccount"),
}


@memoized(256)
def find_kind(api_version: str, name: str) -> Kind[Any] | None:
    """None for a kind that is skipped. Raises `FieldError` for one that no API server would take."""
    if not name:
        raise FieldError("kind", "is required: expected a kind such as Pod or Node")
    namesakes = [kind.api_version for kind in kinds.ALL if kind.name == name]
    if not api_version:
        raise FieldError("apiVersion", f"is required: expected {one_of(namesakes or ['a version such as v1'])}")
    kind, group = kinds.find(api_version, name), api_version.rpartition("/")[0]
    if kind is not None and api_version in kind.api_versions:
        return kind
    if kind is kinds.WORKLOAD and api_version in kinds.NATIVE_GROUP.api_versions:
        return None
    if kind in kinds.OPERATOR_JOBS:  # another version is another operator's, or an older one's
        return None
    if kind is not None or (namesakes and group in _BUILT_IN_GROUPS and (group, name) not in _LOOKALIKES):
        served = one_of(kind.api_versions if kind else namesakes)
        raise FieldError("apiVersion", f"{show(api_version)} is not served for {name}: use {served}")
    return None


@memoized(256)
def misspelt_kind(api_version: str, name: str) -> FieldError | None:
    """A warning for a skipped kind that is nearly one that would be read."""
    group = api_version.rpartition("/")[0]
    if (group, name) in _LOOKALIKES or kinds.find(api_version, name):
        return None
    names = [kind.name for kind in kinds.ALL if kind.group == group]
    if meant := nearest(normalize("NFKC", name), [*names, *(f"{each}List" for each in names), "List"]):
        return FieldError("kind", f"unknown kind {show(name)}, so it is skipped; did you mean {meant}?")
    if meant := nearest(api_version, [kind.api_version for kind in kinds.ALL if kind.name == name]):
        return FieldError("apiVersion", f"unknown version {show(api_version)}, so it is skipped; did you mean {meant}?")
    return None
