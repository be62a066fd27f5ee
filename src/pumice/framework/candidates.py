"""The nodes that one pod fits, which are scored only if there is a choice to make."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import RelativeScorer

Weighing = tuple[RelativeScorer[Any], Hashable, int]
"""A relative score, with its ask and its weight."""


class Candidates:
    """The nodes that pass every filter for a pod, in the order of their names. Of equal nodes the first is best."""

    __slots__ = ("_nodes", "_own_scores", "_weighings", "rows")

    def __init__(self, nodes: Nodes, own_scores: Vector, weighings: Sequence[Weighing]) -> None:
        self.rows = nodes.row_numbers()
        self._nodes = nodes
        self._own_scores = own_scores
        self._weighings = weighings

    def totals(self) -> Vector:
        """Each one's total score, less any part that all share."""
        totals = self._own_scores
        for plugin, ask, weight in self._weighings if len(self.rows) > 1 else ():
            totals = totals + weight * plugin.score(ask, self._nodes).astype(np.int32, copy=False)
        return totals

    def best(self) -> int | None:
        return self.rows.item(self.totals().argmax()) if len(self.rows) else None

    def best_first(self, wanted: Mask) -> Iterator[int]:
        """Some of them, as they score among all. They are sorted only if the best will not do."""
        rows = self.rows[wanted]
        if len(rows) < 2:
            yield from rows.tolist()
            return
        totals = self.totals()[wanted]
        yield rows.item(totals.argmax())
        yield from rows.take(np.argsort(-totals, kind="stable")[1:]).tolist()
