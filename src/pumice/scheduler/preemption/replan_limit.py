"""A bound on how often reservations change while nothing else does.

Plans are greedy, and each sees the others' reservations. So two jobs can each make the other plan again, for ever.
"""

from __future__ import annotations

from collections import Counter

from pumice.cluster.cluster import Cluster

_MOST_CHANGES = 4


class ReplanLimit:
    """Counts each unit's changes of plan since the cluster last changed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._changes: Counter[str] = Counter()  # by the UID of a unit's job or pod
        self._state: tuple[int, int] | None = None

    def is_holding(self, uid: str) -> bool:
        """Whether a unit must keep what it has, until a pod comes to a node or leaves one, or a node changes."""
        state = self._cluster.placements.commits, self._cluster.nodes.log.end
        if state != self._state:
            self._state = state
            self._changes.clear()
        return self._changes[uid] >= _MOST_CHANGES

    def note_change(self, uid: str) -> None:
        self._changes[uid] += 1
