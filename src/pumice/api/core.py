"""The fields that scheduling reads of the smaller built-in kinds."""

from __future__ import annotations

from pumice.api.selectors import LabelSelector
from pumice.api.wire import Wire


class Opaque(Wire, frozen=True):
    """The body of a kind of which only the metadata is read."""


class _PlainSelectorSpec(Wire, frozen=True):
    selector: dict[str, str] | None = None


class PlainSelecting(Wire, frozen=True):
    """A Service or a ReplicationController."""

    spec: _PlainSelectorSpec = _PlainSelectorSpec()


class _SelectorSpec(Wire, frozen=True):
    selector: LabelSelector | None = None


class Selecting(Wire, frozen=True):
    """A ReplicaSet or a StatefulSet."""

    spec: _SelectorSpec = _SelectorSpec()


class PriorityClassBody(Wire, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"
