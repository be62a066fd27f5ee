"""The scheduler's own kinds of plugin that stand for a user's. Only a profile that names one has any of them.

Only a filter can fail a pod, so a score and an order each come with a filter that does nothing else.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Filter, RelativeScorer
from pumice.framework.runtime import PodClass
from pumice.framework.sharing import JobOrder
from pumice.plugins.custom.guard import Custom, Fault, Guards

T = TypeVar("T")


def adapted(adapter: type[T], custom: Custom) -> type[T]:
    """The adapter under the name of a user's plugin. It takes the `Custom` as its arguments."""
    return cast("type[T]", _subclass(cast(Any, adapter), custom.name, getattr(custom.plugin, "reads", Reads.NODE_NAME)))


@cache  # so that equal configurations give equal policies
def _subclass(adapter: type, name: str, reads: Reads) -> type:
    return type(adapter.__name__, (adapter,), {"name": name, "reads": reads})


def is_failure(plugin: str, reason: str) -> bool:
    """Whether a reason tells of a plugin's fault, and not of a node's."""
    return reason.startswith(_failure(plugin, Fault("")))


def failure_among(pod_classes: Iterable[PodClass]) -> str:
    """What a plugin has failed with for any of these pods; empty if none has."""
    for plugin, ask in (question for pod_class in pod_classes for question in pod_class.questions):
        if isinstance(plugin, CustomCheck) and isinstance(verdict := plugin.verdict(ask), Fault):
            return _failure(plugin.name, verdict)
    return ""


def _failure(plugin: str, fault: Fault) -> str:
    return f"plugin {plugin} failed: {fault.what}"


class _Question(NamedTuple):
    """A user's ask, with the state of the nodes that it was put to."""

    ask: Hashable
    version: int  # of the nodes, so that no cache outlives the answer that it was filled from
    is_failing: bool


class CustomCheck(Filter[_Question | Fault]):
    """A filter that fails a pod when a user's plugin has a fault."""

    def __init__(self, cluster: Cluster, args: Custom) -> None:
        super().__init__(cluster)
        self._guard = cluster.shared(Guards)[args]

    @abstractmethod
    def _consult(self, ask: Hashable) -> dict[str, Mask] | Fault: ...

    def ask(self, pod: Pod) -> _Question | Fault | None:
        ask = self._guard.ask(pod)
        if ask is None or isinstance(ask, Fault):
            return ask
        if self._guard.reads_pods:
            return _Question(ask, 0, False)
        return _Question(ask, self._guard.version(), isinstance(self._consult(ask), Fault))

    def refuse(self, ask: _Question | Fault) -> str | None:
        return _failure(self.name, ask) if isinstance(ask, Fault) else None

    def verdict(self, ask: Any) -> dict[str, Mask] | Fault:
        return ask if isinstance(ask, Fault) else self._consult(ask.ask)

    def reject(self, ask: _Question | Fault, nodes: Nodes) -> dict[str, Mask]:
        verdict = self.verdict(ask)
        if isinstance(verdict, Fault):
            return {_failure(self.name, verdict): ~nodes.none()}
        return {reason: mask[nodes.rows].copy() for reason, mask in verdict.items()}

    def is_wide(self, ask: _Question | Fault) -> bool:
        """A change to any one node may bring a fault for all, or end it."""
        return isinstance(ask, _Question) and (ask.is_failing or self._guard.reads_pods)

    def concerns(self, ask: _Question | Fault, pod: Pod) -> bool:
        return self._guard.reads_pods


class CustomFilter(CustomCheck):
    """A user's filter."""

    def _consult(self, ask: Hashable) -> dict[str, Mask] | Fault:
        return self._guard.rejections(ask)


class ScoreCheck(CustomCheck):
    """The filter that reports the faults of a user's score."""

    def _consult(self, ask: Hashable) -> dict[str, Mask] | Fault:
        scores = self._guard.scores(ask)
        return scores if isinstance(scores, Fault) else {}


class OrderCheck(CustomCheck):
    """The filter that reports the faults of a user's order."""

    def ask(self, pod: Pod) -> Fault | None:
        key = self._guard.key(self.cluster.job_of(pod, self.cluster.gang_of(pod)))
        return key if isinstance(key, Fault) else None

    def _consult(self, ask: Hashable) -> dict[str, Mask]:
        return {}


class CustomScore(RelativeScorer[Hashable]):
    """A user's score."""

    def __init__(self, cluster: Cluster, args: Custom) -> None:
        super().__init__(cluster)
        self._guard = cluster.shared(Guards)[args]

    def ask(self, pod: Pod) -> Hashable | None:
        ask = self._guard.ask(pod)
        return None if isinstance(ask, Fault) else ask

    def score(self, ask: Hashable, feasible: Nodes) -> Vector:
        scores = self._guard.scores(ask)
        return np.zeros(len(feasible), np.int32) if isinstance(scores, Fault) else scores[feasible.rows]


class CustomOrder(JobOrder):
    """A user's job order."""

    def __init__(self, cluster: Cluster, args: Custom) -> None:
        super().__init__(cluster)
        self._guard = cluster.shared(Guards)[args]

    def key(self, job: Job, gang: Gang | None) -> float:
        key = self._guard.key(job)
        return math.inf if isinstance(key, Fault) else key
