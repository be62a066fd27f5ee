"""One search's answer on every node. Every class of pod that has the same demands shares it.

Where all the devices in question are the nodes' own, an answer stands until its node changes. A device that many nodes
reach changes all their answers when it is taken, so then only each node's situation stands, and each distinct one is
solved again.
"""

from __future__ import annotations

import numpy as np

from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import NodeVector, RowFunction
from pumice.plugins.dra.claim_tracker import ClaimTracker
from pumice.plugins.dra.search import Demand, Search, Situation

READS = Reads.NODE_LABELS | Reads.NODE_ALLOCATABLE | Reads.NODE_DEVICES | Reads.NODE_PODS

_FEW_NODES = 16


class Verdicts:
    """One search's verdict on each node: 0, or the number of a reason."""

    def __init__(self, cluster: Cluster, demands: tuple[Demand, ...]) -> None:
        self._cluster = cluster
        self._tracker = cluster.shared(ClaimTracker)
        self.search = Search(demands, cluster.store, self._tracker.inventory)
        self._reasons: dict[str, int] = {}
        self._verdicts = self._vector_of(self._verdict_on)
        self._forget_situations()

    def of_row(self, row: int) -> int:
        self._tracker.catch_up()
        return self._verdict_on(row)

    def reject(self, nodes: Nodes) -> dict[str, Mask]:
        self._tracker.catch_up()
        if len(nodes) <= _FEW_NODES:
            verdicts = _each(self._verdict_on, nodes)
        elif self.search.may_take_remote():
            verdicts = self._by_situation(nodes)
        else:
            verdicts = self._verdicts.current()[nodes.rows]
        return {reason: verdicts == number for reason, number in self._reasons.items()}

    def _by_situation(self, nodes: Nodes) -> Vector:
        if len(self._situations) > 2 * len(nodes.table):  # most are then past
            self._forget_situations()
        situations = self._situation_of.current()[nodes.rows]
        verdicts = np.zeros(len(self._situations), np.int32)
        for number in np.flatnonzero(np.bincount(situations)).tolist():
            situation, taken, verdict = self._situations[number]
            if taken is not situation.shared.taken or situation.consuming is not None:
                verdict = self._verdict(situation)
                self._situations[number] = situation, situation.shared.taken, verdict
            verdicts[number] = verdict
        return verdicts.take(situations)

    def _forget_situations(self) -> None:
        self._numbers: dict[Situation, int] = {}
        self._situations: list[tuple[Situation, int | None, int]] = []  # with what was taken, and the verdict then
        self._situation_of = self._vector_of(self._situation_on)

    def _situation_on(self, row: int) -> int:
        situation = self.search.situation(row)
        number = self._numbers.setdefault(situation, len(self._numbers))
        if number == len(self._situations):
            self._situations.append((situation, None, 0))
        return number

    def _verdict_on(self, row: int) -> int:
        return self._verdict(self.search.situation(row))

    def _verdict(self, situation: Situation) -> int:
        answer = situation.solve()
        return self._reasons.setdefault(answer, len(self._reasons) + 1) if isinstance(answer, str) else 0

    def _vector_of(self, function: RowFunction) -> NodeVector:
        return NodeVector(self._cluster, READS.value, lambda nodes: _each(function, nodes), lambda: function)


def _each(function: RowFunction, nodes: Nodes) -> Vector:
    return np.fromiter(map(function, nodes.row_numbers().tolist()), np.int32, len(nodes))
