"""What the filters asked of a pod. Pods with equal needs fit the same nodes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, cast

from pumice.api.effects import Patch
from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.columns import Mask
from pumice.cluster.network import Domain
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import Allocation
from pumice.framework.plugin import Allocator, Filter, Plugin

if TYPE_CHECKING:
    from pumice.framework.runtime import Framework

Question = tuple[Filter[Any], Hashable]


class Scope(Enum):
    """How far a change reaches in a plugin's answers, which decides how they are cached."""

    STEADY = auto()  # only a change to the node itself alters its answer
    LOCAL = auto()  # so does a pod that comes to it or leaves it
    WIDE = auto()  # so may a pod anywhere

    @staticmethod
    def of(plugin: Plugin[Any]) -> Scope:
        if Reads.ALL_PODS in plugin.reads:
            return Scope.WIDE
        return Scope.LOCAL if Reads.NODE_PODS in plugin.reads else Scope.STEADY


class PodClass:
    __slots__ = (
        "allocators",
        "framework",
        "local",
        "questions",
        "reads",
        "refusal",
        "steady",
        "was_ranked",
        "wide",
        "within",
    )

    def __init__(
        self,
        framework: Framework,
        questions: list[Question],
        scopes: tuple[tuple[Question, ...], tuple[Question, ...], tuple[Question, ...]],
        reads: int,
    ) -> None:
        self.framework = framework
        self.questions = questions
        self.steady, self.local, self.wide = scopes
        self.reads = reads
        self.was_ranked = False
        self.within: tuple[PodClass, Domain] | None = None  # if these are other needs, confined to a network domain
        self.refusal: tuple[str, str] | None = None  # a plugin that will take no node at all, and why
        self.allocators: tuple[tuple[Allocator[Any], Hashable], ...] = ()
        for plugin, ask in questions:
            if self.refusal is None and (reason := plugin.refuse(ask)):
                self.refusal = plugin.name, reason
            if plugin.is_allocator:
                self.allocators += ((cast("Allocator[Any]", plugin), ask),)

    @property
    def amounts(self) -> list[tuple[str, int]]:
        return [each for plugin, ask in self.local for each in plugin.amounts(ask)]

    def allocate(self, pod: Pod, row: int) -> tuple[Allocation, ...]:
        return tuple(
            [
                allocation
                for plugin, ask in self.allocators
                if (allocation := plugin.allocate(ask, pod, row)) is not None
            ]
        )

    def unblocking(self) -> list[Patch]:
        return [write for plugin, ask in self.allocators for write in plugin.unblock(ask)]

    def concerned_by(self, pods: Iterable[Pod]) -> bool:
        return any(plugin.concerns(ask, pod) for pod in pods for plugin, ask in self.wide)


def rejected(questions: Iterable[Question], nodes: Nodes) -> Mask | None:
    """The nodes that any of the filters rejects; None if they gave no reason at all."""
    union = None
    for plugin, ask in questions:
        for mask in plugin.reject(ask, nodes).values():
            union = mask if union is None else union | mask
    return union


def row_test(questions: Iterable[Question]) -> Callable[[int], bool] | None:
    """Whether a row passes all the filters, if each of them can tell without numpy."""
    tests = []
    for plugin, ask in questions:
        if (test := plugin.row_test(ask)) is None:
            return None
        tests.append(test)
    return tests[0] if len(tests) == 1 else lambda row: all(test(row) for test in tests)
