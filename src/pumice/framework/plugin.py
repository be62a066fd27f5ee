"""What a plugin is.

A plugin sees a pod once, in `ask`, which returns the little that the plugin needs of it: its tolerations, say. That
value is called the ask. Every other method is given the ask and never the pod, so pods with equal asks can share cached
answers, and the cache key cannot miss a field. `reads` and `kinds` say which changes make those answers stale, and
should have a waiting pod tried again.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pumice.api.effects import Patch
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Rows, Vector
from pumice.cluster.gangs import Allocation
from pumice.cluster.nodes import Nodes
from pumice.framework.steps import READY, Binding, Step

Ask = TypeVar("Ask", bound=Hashable)

MAX_SCORE = 100


class Shortcut(Protocol):
    """A filter and some scores at once: each row's total, or -1. None if the plugins must be asked after all."""

    def rank(self, rows: Rows) -> Vector | None: ...

    def row_ranking(self, vetoes: Sequence[int]) -> Callable[[int], int] | None:
        """The same for one row, without numpy. A row whose veto is not 0 does not fit."""


class Plugin(ABC, Generic[Ask]):
    """What filters and scorers have in common."""

    name: ClassVar[str]
    reads: ClassVar[Reads]
    kinds: tuple[Kind[Any], ...] = ()  # other objects that its asks or answers depend on
    by_template: ClassVar[bool] = False  # whether `ask` is the same for pods that `same_template` pairs

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        self.cluster = cluster

    @abstractmethod
    def ask(self, pod: Pod) -> Ask | None:
        """All that the plugin needs to know of a pod. None skips the plugin."""


class Filter(Plugin[Ask]):
    """A plugin that says which nodes a pod cannot go to, and why."""

    is_allocator: ClassVar[bool] = False  # it is an `Allocator`; isinstance is slow for abstract classes

    @abstractmethod
    def reject(self, ask: Ask, nodes: Nodes) -> dict[str, Mask]:
        """For each reason, the nodes that it holds for."""

    def refuse(self, ask: Ask) -> str | None:
        """A reason for which no node will do."""
        return None

    def narrow(self, ask: Ask) -> frozenset[str] | None:
        """The names of the only nodes that are worth filtering. `reject` must reject the others too."""
        return None

    def amounts(self, ask: Ask) -> Amounts:
        """The resources that it insists a node has free. Knowing them spares trials when victims are sought."""
        return ()

    def shortcut(self, ask: Ask, scorings: Sequence[tuple[Scorer[Any], Any, int]]) -> Shortcut | None:
        """A speed-up for a filter that is a class's only one to read `NODE_PODS`: it and these scores at once."""
        return None

    def row_test(self, ask: Ask) -> Callable[[int], bool] | None:
        """Whether one row passes, without numpy: a speed-up for a filter that reads `NODE_PODS`."""
        return None

    def is_wide(self, ask: Ask) -> bool:
        """Whether, whatever it `reads`, its answer to this ask depends on the pods of other nodes."""
        return False

    def details(self, ask: Ask, row: int) -> tuple[str, ...]:
        """For people: what one node that it rejects lacks, where the reasons are too coarse to say."""
        return ()

    def concerns(self, ask: Ask, pod: Pod) -> bool:
        """For a filter that reads `ALL_PODS`: whether this pod's coming or going could alter its answer."""
        return True


class Allocator(Filter[Ask]):
    """A filter that also allocates devices or volumes. It counts what is taken in a `PlacementIndex`."""

    is_allocator = True
    staged: ClassVar[type[Allocation] | None] = None  # those of exactly this class go through `prepare` and so on
    takes_turns: ClassVar[bool] = False  # and are handed over to a node one at a time

    @abstractmethod
    def allocate(self, ask: Ask, pod: Pod, row: int) -> Allocation | None:
        """What the pod would get on a node that passed the filter. Choosing it changes nothing."""

    def holding(self, pod: Pod) -> Allocation | None:
        """What a bound pod has, by the objects alone."""
        return None

    def shortfall(self, ask: Ask, row: int) -> Amounts:
        """The least `Allocation.usage` that a node's pods must give up for this one to fit. It guides preemption."""
        return ()

    def is_clearing(self, ask: Ask, row: int) -> bool:
        """Whether pods that have left a node still hold something there, which will be freed with no eviction."""
        return False

    def unblock(self, ask: Ask) -> list[Patch]:
        """Writes that could help a pod that has found no node. No outcome comes back."""
        return []

    def tidy(self, pod: Pod) -> Patch | None:
        """For a pod that is not bound or has ended: the removal of what an earlier allocation has left on it.

        For one that is first seen bound: what its binding could not carry.
        """
        return None

    def prepare(self, allocation: Any, binding: Binding) -> Step:
        """What must be done before any pod of the decision is bound."""
        return READY

    def hand_over(self, allocation: Any, binding: Binding) -> Step:
        """What must be done right before this pod is bound."""
        return READY

    def release(self, allocation: Any, binding: Binding) -> Step:
        """What must be undone, since the pod was not bound after all. It may be gone, and so may its node."""
        return READY


class Scorer(Plugin[Ask]):
    """Scores each node by itself, so that only the nodes that change are scored again."""

    @abstractmethod
    def score(self, ask: Ask, nodes: Nodes) -> Vector:
        """Whole numbers from 0 to `MAX_SCORE`. Those of nodes that do not fit are never used."""

    def row_score(self, ask: Ask) -> Callable[[int], float] | None:
        """The score of one row, without numpy: a speed-up for a scorer that reads `NODE_PODS`."""
        return None


class RelativeScorer(Plugin[Ask]):
    """Scores a node against the others that fit, or by the state of the whole cluster."""

    @abstractmethod
    def score(self, ask: Ask, feasible: Nodes) -> Vector:
        """Whole numbers from 0 to `MAX_SCORE`."""

    def is_flat(self, ask: Ask) -> bool:
        """True if all nodes are sure to score alike, so that choosing among them can do without this plugin.

        It is asked again only when `Changes.generation` has advanced.
        """
        return False


class OverridingScorer(RelativeScorer[Ask]):
    """Takes the place of some other scores for each pod that it has an ask for. A profile has at most one."""

    overrides: ClassVar[tuple[type[Plugin[Any]], ...]]

    @abstractmethod
    def is_active(self) -> bool:
        """All of the cluster's state that `ask` depends on. It is called for every pod, so it must be quick."""
