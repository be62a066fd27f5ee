"""Emptying the caches and logs of a process that runs for months.

Each has a limit, but one made for the largest cluster. Left alone they would fill, for weeks, with pods that are long
gone, and memory would follow history. Refilling them costs about as much as reading the cluster, so they are emptied
whenever as many objects have gone as there are.
"""

from __future__ import annotations

import gc
import sys

from pumice.api import kinds
from pumice.cluster.changes import Log
from pumice.cluster.cluster import Cluster
from pumice.framework.cached import LruCache
from pumice.scheduler.scheduler import Scheduler

_FEWEST_DEPARTURES = 200


class Caches:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._emptied_at = 0  # in departures

    def empty_if_due(self) -> None:
        """Not for within a trial."""
        cluster = self._scheduler.cluster
        if has_turned_over(cluster, since=self._emptied_at):
            self._emptied_at = cluster.departures
            cluster.nodes.forget_codes()
            _empty_within(self._scheduler)
            _empty_memos()
            gc.collect()  # much of it is in cycles, and old: the collector would let several such lots pile up


def has_turned_over(cluster: Cluster, since: int = 0) -> bool:
    """Whether as many objects have gone, since so many had, as there are."""
    gone = cluster.departures - since
    return gone >= _FEWEST_DEPARTURES and gone >= sum(len(cluster.store.of(kind)) for kind in kinds.ALL)


def _empty_within(scheduler: Scheduler) -> None:
    """Finds them by looking, so that a plugin need not declare its own."""
    cluster, frameworks = scheduler.cluster, scheduler.picker.frameworks
    plugins = [
        plugin
        for framework in frameworks
        for plugin in (*framework.filters, *(scorer for scorer, _ in framework.scorers))
    ]
    due = [
        cluster.nodes,
        cluster.placements,
        cluster.reservations,
        scheduler.preemptor,
        *frameworks,
        *plugins,
        *cluster.indexes,
    ]
    seen = set(map(id, due))
    while due:
        for value in getattr(due.pop(), "__dict__", {}).values():
            for part in value.values() if isinstance(value, dict) else (value,):
                if isinstance(part, LruCache | Log):
                    part.clear()
                elif type(part).__module__.startswith("pumice.plugins.") and id(part) not in seen:
                    seen.add(id(part))
                    due.append(part)
    for log in cluster.object_logs:
        log.clear()


def _empty_memos() -> None:
    """Those without a limit are left: they hold little, and what they return must stay the same object."""
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("pumice.") else ():
            if hasattr(type(value), "cache_clear") and value.cache_info().maxsize:
                value.cache_clear()
