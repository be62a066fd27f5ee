"""The predicate manager: the scheduler's filters, for one pod and one node at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pumice.api.errors import InputError, Problem
from pumice.api.kinds import NODE, POD
from pumice.api.objects import object_key
from pumice.api.pod import Pod
from pumice.framework.verdicts import Rejection
from pumice.library import queries
from pumice.plugins.custom.adapters import is_failure
from pumice.scheduler.placement.nodes import NodePicker

_NOT_ELIGIBLE = "node not eligible"


class PluginError(Exception):
    """A plugin could not answer, which is not the same as its rejecting a node."""

    def __init__(self, plugin: str, message: str) -> None:
        super().__init__(message)
        self.plugin = plugin


@dataclass(frozen=True)
class Verdict:
    """True if the pod fits."""

    fits: bool
    plugin: str = ""  # the first that rejects the node
    reasons: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.fits


class Event(NamedTuple):
    """A kind of change after which a rejected pod is worth another try."""

    resource: str
    actions: tuple[str, ...]
    hint: Any = None


class PredicateManager:
    """A pod is named as `NAMESPACE/NAME`, or `NAME` in `default`. No question changes the cluster."""

    def __init__(self, picker: NodePicker) -> None:
        self._picker = picker

    def check(self, pod: str, node: str, phase: Literal["allocation", "reservation"] = "allocation") -> Verdict:
        """Whether the pod can run on the node now or, for a reservation, whether that is worth waiting for."""
        if phase not in ("allocation", "reservation"):
            raise ValueError(f"expected the phase allocation or reservation, got {phase!r}")
        subject, row = self._find(pod, node)
        found = queries.objections(self._picker, subject, row, reserving=phase == "reservation")
        if not found:
            return Verdict(True)
        _raise_any_failure(found)
        reasons = (_NOT_ELIGIBLE if each.by_narrowing else each.reason for each in found)
        return Verdict(False, found[0].plugin, tuple(reasons))

    def first_fit(self, pod: str, node: str, victims: Sequence[str], start: int = 0) -> int:
        """The least index from `start` such that the pod fits once the victims up to and including it go; else -1.

        A victim that is not on the node is passed over.
        """
        if isinstance(victims, str):
            raise TypeError("expected a list of victims, got one name")
        subject, row = self._find(pod, node)
        index, found = queries.first_fit(self._picker, subject, row, [_key(each) for each in victims], start)
        _raise_any_failure(found)
        return index

    def events(self, hint: Any = None) -> list[Event]:
        """The changes after which a rejected pod is worth another try, by resource. Each carries the caller's hint."""
        merged = queries.waking_events(self._picker)
        return [Event(resource, tuple(sorted(actions)), hint) for resource, actions in merged.items()]

    def _find(self, pod: str, node: str) -> tuple[Pod, int]:
        cluster = self._picker.cluster
        found = cluster.store.get(POD, _key(pod))
        if found is None or cluster.store.get(NODE, node) is None:
            raise InputError([Problem(f"the input has no {f'node {node}' if found else f'pod {_key(pod)}'}")])
        return found, cluster.nodes.row_of[node]


def _key(name: str) -> str:
    return name if "/" in name else object_key("default", name)


def _raise_any_failure(found: Sequence[Rejection]) -> None:
    for each in found:
        if is_failure(each.plugin, each.reason):
            raise PluginError(each.plugin, each.reason)
