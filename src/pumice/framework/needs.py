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
from pumice.cluster.placements import Grant
from pumice.framework.plugin import Filter, Granter, Plugin

if TYPE_CHECKING:
    from pumice.framework.judge import Judge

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


class Needs:
    __slots__ = (
        "granting",
        "judge",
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
        judge: Judge,
        questions: list[Question],
        scopes: tuple[tuple[Question, ...], tuple[Question, ...], tuple[Question, ...]],
        reads: int,
    ) -> None:
        self.judge = judge
        self.questions = questions
        self.steady, self.local, self.wide = scopes
        self.reads = reads
        self.was_ranked = False
        self.within: tuple[Needs, Domain] | None = None  # if these are other needs, confined to a network domain
        self.refusal: tuple[str, str] | None = None  # a plugin that will take no node at all, and why
        self.granting: tuple[tuple[Granter[Any], Hashable], ...] = ()
        for plugin, ask in questions:
            if self.refusal is None and (reason := plugin.refuse(ask)):
                self.refusal = plugin.name, reason
            if plugin.grants:
                self.granting += ((cast("Granter[Any]", plugin), ask),)

    @property
    def amounts(self) -> list[tuple[str, int]]:
        return [each for plugin, ask in self.local for each in plugin.amounts(ask)]

    def grants(self, pod: Pod, row: int) -> tuple[Grant, ...]:
        return tuple([grant for plugin, ask in self.granting if (grant := plugin.grant(ask, pod, row)) is not None])

    def unblocking(self) -> list[Patch]:
        return [write for plugin, ask in self.granting for write in plugin.unblock(ask)]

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
