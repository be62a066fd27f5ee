"""How the rest of pumice learns what changed.

Nothing derived from the cluster is told of a change. It remembers its place in a log, and catches up when it is next
needed. A rollback appends the opposite changes, so whatever follows the log is undone without any undo code.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntFlag, auto
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet

from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.cluster.queues import Account

T = TypeVar("T")

NEVER = -1
"""A position from before any log began."""

_KEPT_ENTRIES = 4096


class Reads(IntFlag):
    """What an answer about a node depends on."""

    NODE_NAME = auto()  # changes when the node comes or goes
    NODE_LABELS = auto()  # and the features that it declares
    NODE_ANNOTATIONS = auto()
    NODE_TAINTS = auto()
    NODE_CORDON = auto()  # and its conditions
    NODE_ALLOCATABLE = auto()
    NODE_IMAGES = auto()
    NODE_DEVICES = auto()  # those that ResourceSlices offer it, and which of them claims hold
    NODE_STATE = auto()  # what its object does not show: its load, its NUMA nodes, whether its zone is open
    NODE_PODS = auto()  # the pods on that node. One more of them must never turn a rejection into a fit
    ALL_PODS = auto()  # the pods on other nodes too


class Cache(Protocol):
    """Anything that can be emptied between two cycles, at no cost but time. See `Cluster.empty_caches`."""

    def clear(self) -> None: ...


Caches = WeakSet[Cache]
"""Those of one cluster. Each adds itself when it is made, and drops out when its owner lets go of it."""


class Log(Generic[T]):
    """The most recent changes of one sort. A reader that is further behind than it reaches rebuilds its state."""

    __slots__ = ("__weakref__", "end", "entries")

    def __init__(self, caches: Caches) -> None:
        caches.add(self)
        self.entries: list[T] = []
        self.end = 0

    def append(self, entry: T) -> None:
        self.entries.append(entry)
        self.end += 1

    def since(self, position: int) -> list[T] | None:
        start = len(self.entries) - (self.end - position)
        return self.entries[start:] if start >= 0 else None

    def clear(self) -> None:
        """Keeps only the last entry, which a reader that is one behind reads without asking."""
        del self.entries[:-1]

    def trim(self, rebuild_cost: int) -> None:
        """Keeps enough that rebuilding a reader, at a cost of so many entries, stays rare."""
        kept = max(_KEPT_ENTRIES, rebuild_cost // 8)
        if len(self.entries) > 2 * kept:
            del self.entries[:-kept]


@dataclass(slots=True)
class Changes:
    """What has changed for good, outside any trial, and so might help a pod that waits."""

    nodes: dict[int, int] = field(default_factory=dict)  # row -> the `Reads` that changed
    pods: list[Pod] = field(default_factory=list)  # those that came to a node or left one
    kinds: set[Kind[Any]] = field(default_factory=set)
    requeue: dict[str, Any] = field(default_factory=dict)  # by key: pods of which a plugin might ask something else
    supplied: bool = False  # there is more of something that is no one node's
    accounts: set[Account] = field(default_factory=set)  # those that were given something back
    queue_tree: bool = False  # its shape or its settings
    demand: bool = False  # what queues ask for, since this `round` began
    round: int = 0  # advances between attempts, whenever what queues deserve may have changed
    generation: int = 0  # advances, in trials too, whenever a plugin might ask something else of an unchanged pod

    def touch(self, row: int, changed: int) -> None:
        self.nodes[row] = self.nodes.get(row, 0) | changed

    def clear(self) -> None:
        """For when all that waits has heard of them."""
        self.supplied = self.queue_tree = False
        self.nodes.clear()
        self.pods.clear()
        self.kinds.clear()
        self.accounts.clear()
