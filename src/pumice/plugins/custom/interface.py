"""What users' plugins are written against. It is public, so it shows little, and nothing that they could damage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, ClassVar

import numpy as np

from pumice.api.selectors import whole_number
from pumice.cluster import nodes
from pumice.cluster.changes import Reads
from pumice.cluster.columns import Mask, Vector

EVERYTHING = reduce(or_, Reads)


@dataclass(frozen=True)
class Job:
    """A PodGroup, or a pod that has none."""

    namespace: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    queue: str
    priority: int
    created: float  # in seconds since 1970

    def annotation_int(self, key: str) -> int | None:
        """None if it is absent. Raises `ValueError` if it is no whole number."""
        return _annotation_int(self.annotations, key)


@dataclass(frozen=True)
class Pod:
    """A pod that is to be placed."""

    namespace: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    queue: str
    priority: int
    requests: Mapping[str, int]  # thousandths for cpu, whole units for the rest

    def annotation_int(self, key: str) -> int | None:
        """None if it is absent. Raises `ValueError` if it is no whole number."""
        return _annotation_int(self.annotations, key)


class Nodes:
    """All the nodes. Each method gives a new numpy array with an entry for each, in no particular order."""

    def __init__(self, shown: nodes.Nodes, reads: Reads) -> None:
        self._shown = shown
        self._reads = reads

    def __len__(self) -> int:
        return len(self._shown)

    def names(self) -> Vector:
        names: Vector = np.array(self._shown.table.names, object)[self._shown.rows]
        return names

    def has_label(self, key: str) -> Mask:
        return self._reading(Reads.NODE_LABELS).has_label(key)

    def label(self, key: str, default: str = "") -> Vector:
        column = self._reading(Reads.NODE_LABELS).table.label(key)
        return column.map(lambda value: default if value is None else value, self._shown.rows, object)

    def label_int(self, key: str, default: int) -> Vector:
        """The default also stands for a value that is no whole number."""
        return self._reading(Reads.NODE_LABELS).label_int(key, default)

    def allocatable(self, resource: str) -> Vector:
        column = self._reading(Reads.NODE_ALLOCATABLE).table.resource(resource)
        amounts: Vector = column.allocatable[self._shown.rows].astype(float)
        return amounts

    def free(self, resource: str) -> Vector:
        column = self._reading(Reads.NODE_ALLOCATABLE, Reads.NODE_PODS).table.resource(resource)
        amounts: Vector = column.free[self._shown.rows].astype(float)
        return amounts

    def _reading(self, *aspects: Reads) -> nodes.Nodes:
        """An answer that depends on more than it declares would go stale unnoticed."""
        if missing := [f"Reads.{each.name}" for each in aspects if each not in self._reads]:
            raise LookupError(f"its `reads` must include {' | '.join(missing)}")
        return self._shown


class Filter(ABC):
    """Keeps pods off some nodes."""

    reads: ClassVar[Reads] = EVERYTHING

    @abstractmethod
    def ask(self, pod: Pod) -> Hashable | None:
        """All that `reject` needs to know of a pod. None skips the plugin."""

    @abstractmethod
    def reject(self, ask: Any, nodes: Nodes, /) -> Mapping[str, Mask]:
        """For each reason, the nodes that it holds for."""


class Score(ABC):
    """Prefers some nodes to others."""

    reads: ClassVar[Reads] = EVERYTHING

    @abstractmethod
    def ask(self, pod: Pod) -> Hashable | None:
        """All that `score` needs to know of a pod. None skips the plugin."""

    @abstractmethod
    def score(self, ask: Any, nodes: Nodes, /) -> Vector:
        """From 0 to 100 for each node. Fractions are dropped."""


class Order(ABC):
    """Says which jobs of a queue go first."""

    @abstractmethod
    def key(self, job: Job) -> float:
        """Lower goes first. Equals are left to the next order, and at last to arrival."""


def _annotation_int(annotations: Mapping[str, str], key: str) -> int | None:
    if (text := annotations.get(key)) is None:
        return None
    if (number := whole_number(text)) is None:
        raise ValueError(f"the annotation {key} must be a whole number, not {text!r}")
    return number
