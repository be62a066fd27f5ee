"""Giving a queue its quota back from pods that stay Terminating on a lost node."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from pumice.api.kinds import NODE, POD
from pumice.api.node import is_lost
from pumice.api.objects import Kind
from pumice.framework.extension import Extension
from pumice.scheduler.scheduler import Scheduler


class LostPods(Extension):
    """Stops charging such a pod once its grace period is over, and charges it again if its node returns.

    On a node that still reports, a pod is charged until it has gone: its owner may be the one who holds it up.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._cluster, self._timers = scheduler.cluster, scheduler.timers
        self._lost: set[str] = set()  # the names of nodes
        self._noted: dict[str, None] = {}  # the names of nodes whose pods are to be reviewed

    @property
    def is_due(self) -> bool:
        return bool(self._noted)

    @property
    def follows_routine_changes(self) -> bool:
        return False

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD:
            if self._lost and new is not None and new.deleted is not None and new.node_name in self._lost:
                self._note(new.node_name)
        elif kind is NODE:
            if new is None:
                self._lost.discard(old.name)
            elif is_lost(new) != (new.name in self._lost):
                self._lost ^= {new.name}
                self._note(new.name)

    def before_cycle(self, now: float) -> None:
        while self._noted:
            self._review(self._noted.popitem()[0], now)

    def _note(self, node: str) -> None:
        self._noted[node] = None

    def _review(self, node: str, now: float) -> None:
        cluster, next_due = self._cluster, math.inf
        row = cluster.nodes.row_of.get(node)
        for placement in [] if row is None else list(cluster.placements.on_row[row].values()):
            if (pod := cluster.latest(placement.pod)).deleted is not None:
                due = pod.deleted if node in self._lost else math.inf
                cluster.mark_lost(pod, is_lost=due <= now)
                if due > now:
                    next_due = min(next_due, due)
        self._timers.set((self, node), next_due, partial(self._note, node))
