"""A filter with what it asked of a pod, and asking several at once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from enum import Enum, auto
from typing import Any

from pumice.cluster.changes import Reads
from pumice.cluster.columns import Mask
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Filter, Plugin

Question = tuple[Filter[Any], Hashable]
"""A filter, and what its `ask` returned for a pod."""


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
