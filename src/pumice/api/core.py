"""The fields that scheduling reads of the smaller built-in kinds."""

from __future__ import annotations

from typing import Literal

from msgspec import to_builtins

from pumice.api.constraints import Toleration
from pumice.api.quantity import Quantity, read_millis
from pumice.api.wire import Int32, Wire


class Opaque(Wire, frozen=True):
    """A mapping of which no field is read, such as the body of a kind that matters only for its metadata."""


class Named(Wire, frozen=True):
    """An item of which only the name is read."""

    name: str = ""


class TemplateMetadata(Wire, frozen=True):
    """What a template passes on to the objects that are made from it."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _PlainSelectorSpec(Wire, frozen=True):
    """A `spec` whose selector is a plain map of labels."""

    selector: dict[str, str] | None = None


class PlainSelecting(Wire, frozen=True):
    """A Service or a ReplicationController."""

    spec: _PlainSelectorSpec = _PlainSelectorSpec()


class PriorityClassBody(Wire, frozen=True):
    """A PriorityClass."""

    value: Int32 = 0
    global_default: bool = False
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"


SYSTEM_CLASSES = {
    "system-cluster-critical": PriorityClassBody(2_000_000_000),
    "system-node-critical": PriorityClassBody(2_000_001_000),
}


class _Overhead(Wire, frozen=True):
    """A RuntimeClass's `overhead`."""

    pod_fixed: dict[str, Quantity] = {}


class _RuntimeScheduling(Wire, frozen=True):
    """A RuntimeClass's `scheduling`."""

    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClassBody(Wire, frozen=True):
    """A RuntimeClass."""

    handler: str = ""
    overhead: _Overhead = _Overhead()
    scheduling: _RuntimeScheduling = _RuntimeScheduling()

    def check_quantities(self) -> None:
        read_millis(self.overhead.pod_fixed, "overhead.podFixed")


class Limit(Wire, frozen=True):
    """One of a LimitRange's limits."""

    type: str
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class _LimitRangeSpec(Wire, frozen=True):
    """A LimitRange's `spec`."""

    limits: tuple[Limit, ...] = ()


class LimitRangeBody(Wire, frozen=True):
    """A LimitRange."""

    spec: _LimitRangeSpec = _LimitRangeSpec()

    def check_quantities(self) -> None:
        for index, limit in enumerate(self.spec.limits):
            for name, given in to_builtins(limit).items():
                if name != "type":
                    read_millis(given, f"spec.limits[{index}].{name}")
