"""Stopping a long search for victims at a budget of work, and going on with it later.

A trial cannot stay open while the cluster changes. So a search that pauses is rolled back, and keeps only what it has
decided. Next time it repeats those decisions, which costs little, and searches anew where a node has changed.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

from pumice.cluster.cluster import Cluster
from pumice.framework.sharing import PreemptionRule

_PAUSES_PER_RAISE = 16


class SearchPaused(Exception):
    """The budget is spent. Nothing has been changed, and the same call goes on from here."""


class Step:
    """A point in a search: what was decided there, and the points that follow it."""

    __slots__ = ("_next", "decision", "is_decided")

    def __init__(self) -> None:
        self.is_decided = False
        self.decision: Any = None
        self._next: dict[Hashable, Step] = {}

    def then(self, *key: Hashable) -> Step:
        return self._next.get(key) or self._next.setdefault(key, Step())

    def decide(self, decision: Any) -> None:
        self.is_decided, self.decision = True, decision


class Progress:
    """One unit's search. Its work is counted in pods that it looks at: a few microseconds each."""

    def __init__(self, cluster: Cluster) -> None:
        self.first_step = Step()
        self.work = 0  # since it began or last went on
        self.is_outdated = False  # whether the cluster has changed since it began
        self.was_nominated = self.has_tried_to_evict = False
        self.former_nodes: dict[str, str] = {}  # by UID: the nominations that it gave up to search again
        self.passed_over_slow: set[PreemptionRule] = set()  # the rules under which it did
        self._cluster = cluster
        self._state = self._cluster_state()
        self._budget = math.inf
        self._pauses = 0

    def go_on(self, budget: float) -> None:
        """The budget grows with the pauses, so that a search ends even if changes keep undoing its work."""
        self.is_outdated |= self._state != self._cluster_state()
        self.work, self._budget = 0, budget * (1 + self._pauses // _PAUSES_PER_RAISE)
        self._pauses += 1

    def spend(self, work: int) -> None:
        self.work += work

    def pause_if_spent(self) -> None:
        """For right after something was found that will be kept."""
        if self.work > self._budget:
            raise SearchPaused

    def _cluster_state(self) -> Hashable:
        cluster = self._cluster
        return cluster.placements.commits, cluster.reservations.log.end, cluster.nodes.log.end, cluster.changes.round
