"""Volcano's rescheduling: moves pods from busy nodes to quiet ones, by evicting them.

A pod is evicted only if the scheduler would put its replacement on a quiet node, and that node would not then be
busy. So no pod is evicted just to come back, and rounds settle.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import Placement
from pumice.framework.periodic import EvictionRound, PeriodicEvictor
from pumice.plugins.nodes.usage import Loads

RESOURCES = ("cpu", "memory", "pods")
_MOST_TRIALS = 1000  # in a round, which holds up everything else


@dataclass(frozen=True)
class Balance:
    """The arguments of `rescheduling`. Thresholds are percentages, one for each of `RESOURCES`."""

    quiet_below: tuple[float, ...]  # in all of them
    busy_above: tuple[float, ...]  # in any
    interval_seconds: float
    load_period_seconds: int | None  # with None, requests stand for load
    queues: frozenset[str] = frozenset()  # with none, all
    labels: tuple[tuple[str, str], ...] = ()


class Rebalancing(PeriodicEvictor):
    """The periodic evictor of the strategy `lowNodeUtilization`."""

    name = "rescheduling"
    reason = "Rescheduled"

    def __init__(self, cluster: Cluster, args: Balance) -> None:
        super().__init__(cluster)
        self.period_seconds = args.interval_seconds
        self._balance = args
        self._first_round = math.inf
        self._has_begun = False
        self._rounds = 0
        self._last_tried: dict[int, int] = {}  # by row: the round

    def advance(self, now: float) -> None:
        self._first_round = min(self._first_round, now + self.period_seconds)
        self._has_begun = now >= self._first_round

    @property
    def due_at(self) -> float | None:
        return None if self._has_begun or self._first_round == math.inf else self._first_round

    @property
    def has_work(self) -> bool:
        return self._has_begun

    def sweep(self, sweep: EvictionRound) -> None:
        table, limit, use = self.cluster.nodes, np.array(self._balance.busy_above), self._utilization()
        is_busy = (use > limit).any(axis=1)
        is_quiet: Any = (use < np.array(self._balance.quiet_below)).all(axis=1) & ~is_busy
        busy = np.flatnonzero(is_busy).tolist() if is_quiet.any() else []
        # Nodes that a round had no time for come first in the next.
        busy.sort(key=lambda row: (self._last_tried.get(row, 0), -(use[row] - limit).max(), table.names[row]))
        self._rounds += 1
        trials = 0
        for row in busy:
            self._last_tried[row] = self._rounds
            for victim in self._candidates(row):
                relief = self._weight(victim, row)
                if not relief[use[row] > limit].any() or sweep.eviction_group(victim) != [victim]:
                    continue
                trials += 1
                moved = sweep.destination(victim)
                if moved is not None and is_quiet[moved.row]:
                    burdened = use[moved.row] + self._weight(victim, moved.row)
                    if (burdened <= limit).all():
                        sweep.evict([victim], moved)
                        use[row], use[moved.row] = use[row] - relief, burdened
            if trials >= _MOST_TRIALS:
                return

    def _utilization(self) -> Vector:
        """A line for each row. Where the load is unknown it holds NaN, which is neither quiet nor busy."""
        table, period = self.cluster.nodes, self._balance.load_period_seconds
        columns = [table.resource(name) for name in RESOURCES]
        use = np.stack([100 * (each.allocatable - each.free) / each.divisor for each in columns], axis=1).astype(float)
        if period is not None:
            loads = self.cluster.shared(Loads).over(period)
            use[:, :2] = 100 * np.array([loads.get(name, (math.nan, math.nan)) for name in table.names])
        use[~table.present | np.isnan(use[:, 0])] = math.nan
        return use

    def _weight(self, victim: Placement, row: int) -> Vector:
        charge, table = dict(victim.pod.spec.requests.charge), self.cluster.nodes
        return np.array([100 * charge.get(name, 0) / table.resource(name).divisor[row] for name in RESOURCES], float)

    def _candidates(self, row: int) -> list[Placement]:
        """Lowest priority first, and then the newest."""
        queues, labels = self._balance.queues, self._balance.labels
        ranked = [
            ((-each.job.priority, -each.pod.priority, each.pod.created, len(each.pod.key), each.pod.key), each)
            for each in self.cluster.placements.on_row[row].values()
            if each.job is not None
            and (each.gang is None or each.gang.layout is None)  # its replacement would be bound to its domain
            and (not queues or each.job.queue.name in queues)
            and all(each.pod.labels.get(key) == value for key, value in labels)
        ]
        return [each for _, each in sorted(ranked, key=lambda pair: pair[0], reverse=True)]
