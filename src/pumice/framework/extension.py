"""Optional parts of the scheduling cycle. `docs/architecture.md` shows how to add one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from pumice.api.effects import Effect
from pumice.api.kinds import NODE, POD, POD_GROUP
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.queue import QUEUE_GATE
from pumice.cluster.changes import Changes
from pumice.cluster.gangs import Placement
from pumice.framework.policy import Policy
from pumice.framework.unit import Blocked, PendingUnit, Placed


class Wait(NamedTuple):
    """Keeps a unit out of the backlog, until a time or until it changes."""

    message: str  # a sentence for its pods' conditions, and for `explain`
    until: float = math.inf


class Deferred(Enum):
    """The extension has taken the unit out of the backlog, and will put it back itself."""

    DEFERRED = "deferred"


DEFERRED = Deferred.DEFERRED
ChangeHook = Callable[[Kind[Any], Any, Any], None]


def is_routine(kind: Kind[Any], old: Any, new: Any) -> bool:
    """Whether a change leaves a pod that only waits or runs, leaves a PodGroup there, or adds a healthy node."""
    if new is None:
        return False
    if kind is POD:
        is_special = new.status.ended or new.status.nominated_node or new.deleted is not None or new.spec.gates
        return not is_special and QUEUE_GATE not in new.annotations
    return kind is POD_GROUP or (kind is NODE and old is None and new.ready and not new.taints)


class Extension:
    """Hooks into the cycle, in the order in which they are called. One that is not overridden costs nothing."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return True

    @property
    def is_due(self) -> bool:
        """Whether it needs another cycle, though nothing changes and no timer fires."""
        return False

    @property
    def follows_routine_changes(self) -> bool:
        """Whether `changed` is needed just now for the changes that `is_routine` accepts, which are nearly all."""
        return True

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """An object was added, changed or deleted. The store holds the change, and the cluster does not yet."""

    def before_cycle(self, now: float) -> None: ...

    def cluster_changed(self, changes: Changes) -> None:
        """Before the backlog hears of these changes: at the start of a cycle, and after each attempt."""

    def queued(self, unit: PendingUnit) -> None:
        """A unit has joined the backlog."""

    def after_admission(self, now: float) -> None: ...

    def before_next_unit(self) -> None:
        """The backlog is up to date, and is about to be asked for its first unit."""

    def before_attempt(self, unit: PendingUnit) -> Wait | None:
        """Whether the unit must wait. `explain` asks too, so this must change nothing."""
        return None

    def place(self, unit: PendingUnit) -> Placed | Blocked | Deferred | None:
        """Places the unit in place of the scheduler. None leaves it to the next extension, and at last to that."""
        return None

    def placed(self, unit: PendingUnit, placements: list[Placement]) -> None: ...

    def before_preemption(self, unit: PendingUnit, why: Blocked) -> Deferred | None:
        return None

    def before_evicting(self, effects: list[Effect]) -> list[Effect]:
        """Returns those of one decision's evictions and nominations that are to be written."""
        return effects

    def blocked(self, unit: PendingUnit, why: Blocked) -> None:
        """The unit found no room and could make none. It is not tried again until something changes."""

    def after_cycle(self, now: float) -> None: ...

    def before_writing(self, effects: list[Effect]) -> list[Effect]:
        """Returns what the driver is to get in place of a cycle's effects."""
        return effects

    def report(self, now: float) -> None:
        """The time for writes that nothing waits for."""

    def nodes_requested(self, unit: PendingUnit) -> str:
        """A sentence for a gang that lacks nodes, if it asks an autoscaler for them otherwise than by its pods."""
        return ""

    def explaining(self, pods: Sequence[Pod], unit: PendingUnit | None) -> AbstractContextManager[object]:
        """Surrounds an explanation: of a gang with these pods, or of the single pod that is `unit`."""
        return nullcontext()


ExtensionT = TypeVar("ExtensionT", bound=Extension)


class Hooks:
    """The extensions of one scheduler. Each hook is a list of the methods that override it."""

    def __init__(self) -> None:
        self.extensions: list[Extension] = []
        self.changed: list[ChangeHook] = []
        self.before_cycle: list[Callable[[float], None]] = []
        self.cluster_changed: list[Callable[[Changes], None]] = []
        self.queued: list[Callable[[PendingUnit], None]] = []
        self.after_admission: list[Callable[[float], None]] = []
        self.before_next_unit: list[Callable[[], None]] = []
        self.before_attempt: list[Callable[[PendingUnit], Wait | None]] = []
        self.place: list[Callable[[PendingUnit], Placed | Blocked | Deferred | None]] = []
        self.placed: list[Callable[[PendingUnit, list[Placement]], None]] = []
        self.before_preemption: list[Callable[[PendingUnit, Blocked], Deferred | None]] = []
        self.before_evicting: list[Callable[[list[Effect]], list[Effect]]] = []
        self.blocked: list[Callable[[PendingUnit, Blocked], None]] = []
        self.after_cycle: list[Callable[[float], None]] = []
        self.before_writing: list[Callable[[list[Effect]], list[Effect]]] = []
        self.report: list[Callable[[float], None]] = []
        self.nodes_requested: list[Callable[[PendingUnit], str]] = []
        self.explaining: list[Callable[[Sequence[Pod], PendingUnit | None], AbstractContextManager[object]]] = []

    def add(self, extension: Extension) -> None:
        self.extensions.append(extension)
        for name, methods in vars(self).items():
            if methods is not self.extensions and getattr(type(extension), name) is not getattr(Extension, name):
                methods.append(getattr(extension, name))

    def remove(self, extension: Extension) -> None:
        for methods in vars(self).values():
            methods[:] = [each for each in methods if getattr(each, "__self__", each) is not extension]

    def find(self, sort: type[ExtensionT]) -> ExtensionT | None:
        return next((each for each in self.extensions if isinstance(each, sort)), None)

    def for_routine_changes(self) -> list[ChangeHook]:
        return [
            each.changed for each in self.extensions if each.changed in self.changed and each.follows_routine_changes
        ]

    def wait_for(self, unit: PendingUnit) -> Wait | None:
        for hook in self.before_attempt:
            if wait := hook(unit):
                return wait
        return None
