"""Fair share over time: the part of the cluster that each queue has held, averaged so that the past fades."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import NamedTuple

from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.placements import PlacementIndex
from pumice.cluster.queues import Queue
from pumice.plugins.queues.orders import dominant_share

_NEGLIGIBLE = 1e-9


class QueueUse(NamedTuple):
    """One queue's average use. It needs updating only when what the queue holds changes."""

    since: float
    average: float  # as it was then
    held: float  # from then on

    def at(self, now: float, half_life: float) -> float:
        left: float = 0.5 ** (max(0.0, now - self.since) / half_life)
        return self.held + (self.average - self.held) * left


class PastUse(PlacementIndex):
    """Each queue's average use of the cluster, in which the past fades by a half-life."""

    def __init__(self, cluster: Cluster, half_life: float) -> None:
        super().__init__(cluster.placements)
        self.half_life = half_life
        self.uses: dict[str, QueueUse] = {}  # by the queue's name
        self.version = 0  # advances when a queue holds more or less than it did
        self._cluster = cluster
        self._now = 0.0
        self._changed: dict[str, None] = {}
        self._charged: dict[Queue, None] = {}  # the same, for these and the queues above them
        self._nodes_position = NEVER
        self._weights: dict[Queue, float] = {}  # of each parent's children

    def clear(self) -> None:
        self._changed |= dict.fromkeys([*self.uses, *self._cluster.queues.by_name])

    def count(self, placement: Placement, sign: int) -> None:
        if placement.job is not None:
            self._charged[placement.job.queue] = None

    def restore(self, uses: Mapping[str, QueueUse]) -> None:
        self.uses = dict(uses)
        self.clear()

    def fork(self) -> PastUse:
        """A copy that can be advanced without this one."""
        fork = copy(self)
        fork.uses, fork._changed, fork._charged = dict(self.uses), dict(self._changed), dict(self._charged)
        return fork

    def advance(self, now: float) -> None:
        """Takes note of what the queues hold from now on."""
        self._now, self._weights, cluster = now, {}, self._cluster
        self.catch_up()
        if self._nodes_position != cluster.nodes.log.end:
            self._nodes_position = cluster.nodes.log.end
            self.clear()
        changed, self._changed = self._changed, {}
        if self._charged:
            changed |= {above.name: None for queue in self._charged for above in queue.path}
            self._charged = {}
        for name in changed:
            queue, use = cluster.queues.by_name.get(name), self.uses.get(name)
            held = dominant_share(cluster, queue.used.items()) if queue and queue.parent else 0.0
            if held != (use.held if use else 0):
                self.uses[name] = QueueUse(now, use.at(now, self.half_life) if use else 0.0, held)
                self.version += 1

    def forget_faded(self) -> None:
        now, half_life = self._now, self.half_life
        self.uses = {name: use for name, use in self.uses.items() if use.held or use.at(now, half_life) > _NEGLIGIBLE}

    def share(self, queue: Queue) -> float:
        """1 for a queue that has long held just what is its due."""
        use, parent = self.uses.get(queue.name), queue.parent
        if use is None or parent is None:
            return 0.0
        due = dominant_share(self._cluster, queue.spec.deserved.items())
        return use.at(self._now, self.half_life) / (due or self._due_by_weight(queue))

    def _due_by_weight(self, queue: Queue) -> float:
        if (parent := queue.parent) is None:
            return 1.0
        if parent not in self._weights:
            self._weights[parent] = sum(child.spec.weight for child in parent.children)
        return self._due_by_weight(parent) * queue.spec.weight / max(self._weights[parent], queue.spec.weight)
