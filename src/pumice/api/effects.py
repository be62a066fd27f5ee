"""The writes that the engine asks its driver to make, and how they can end."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, Literal

from msgspec import Struct

from pumice.api.extender import Service
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod
from pumice.api.privacy import as_seen_from
from pumice.api.wire import Json


class Effect(Struct, frozen=True, gc=False, eq=False):
    """One write. It names its target by UID, so that it never lands on a later object of the same name."""


class Call(Effect, frozen=True):
    """A request to an extender. It is made once, and what comes back is an `Answer`, whatever happens."""

    service: Service
    verb: str
    pod: Pod | None
    body: Json


class Answer(Struct, frozen=True, gc=False):
    """An extender's reply to a `Call`, or the error in its place."""

    body: bytes = b""
    error: str = ""


Caller = Callable[[Call], Answer]
"""Makes a call and waits for it, which only an offline command can afford."""


class Bind(Effect, frozen=True):
    """Binds a pod to a node."""

    pod: Pod
    node: str
    annotations: Mapping[str, str] | None = None  # the API server writes them with the binding, or not at all
    through: Call | None = None  # an extender binds it instead


class MarkWaiting(Effect, frozen=True):
    """Sets the condition `PodScheduled=False`, unless the pod has changed since."""

    pod: Pod
    reason: str
    message: str


class Evict(Effect, frozen=True):
    """Gives a pod the condition `DisruptionTarget`, deletes it, and says for whom."""

    pod: Pod
    node: str
    reason: str
    beneficiary: Object | None = None  # a pod or a PodGroup; None for a periodic eviction, such as by shuffle

    @property
    def message(self) -> str:
        by_whom = "" if self.beneficiary is None else f" by {self.beneficiary!r}"
        return as_seen_from(self.pod.namespace, f"{self.reason}{by_whom} on node {self.node}")


class Nominate(Effect, frozen=True):
    """Sets `status.nominatedNodeName`, or with no node clears it."""

    pod: Pod
    node: str


class Create(Effect, frozen=True):
    """Creates an object."""

    kind: Kind[Any]
    manifest: Json


class Patch(Effect, frozen=True):
    """A JSON merge patch."""

    target: Object
    patch: Json
    status: bool = False  # it changes `status` alone, through the subresource if the kind has one
    if_unchanged: bool = False  # it is a conflict if the target's resourceVersion has moved on


def merge_patch(old: Json, new: Json) -> Json:
    """The JSON merge patch that turns `old` into `new`."""
    patch: dict[str, Any] = {key: None for key in old if key not in new}
    for key, value in new.items():
        if (was := old.get(key)) != value:
            patch[key] = merge_patch(was, value) if isinstance(was, dict) and isinstance(value, dict) else value
    return patch


class Delete(Effect, frozen=True):
    """Deletes an object."""

    target: Object
    propagation: Literal["Background", "Foreground"] = "Background"  # in the foreground, what it owns goes first


class RecordEvent(Effect, frozen=True):
    """A Kubernetes Event. It may be dropped, and no outcome comes back."""

    target: Object
    reason: str
    message: str
    warning: bool = False


class Failure(Enum):
    """Why a write was not made. A driver settles an unknown outcome itself, before it reports."""

    CONFLICT = auto()  # the name is taken, or the target has changed
    GONE = auto()
    REFUSED = auto()  # by validation, admission or authorisation: the same write would be refused again
    UNAVAILABLE = auto()  # worth trying again
