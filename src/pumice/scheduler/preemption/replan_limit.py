"""A bound on how often promises change while nothing else does.

Plans are greedy, and each sees the promises of the others. So two jobs can each make the other plan again, for ever.
"""

from __future__ import annotations

from collections import Counter

from pumice.cluster.cluster import Cluster

_MOST_CHANGES = 4


class ReplanLimit:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._changes: Counter[str] = Counter()  # by the UID of a turn's job or pod
        self._state: tuple[int, int] | None = None

    def is_holding(self, uid: str) -> bool:
        """Whether a turn must keep what it has, until a pod comes to a node or leaves one, or a node changes."""
        state = self._cluster.placements.commits, self._cluster.nodes.log.end
        if state != self._state:
            self._state = state
            self._changes.clear()
        return self._changes[uid] >= _MOST_CHANGES

    def note_change(self, uid: str) -> None:
        self._changes[uid] += 1
