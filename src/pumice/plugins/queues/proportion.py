"""`proportion`: queues deserve the cluster by weight, and what one does not want goes to the rest.

Volcano never lets a queue pass what it deserves, which leaves room idle when nobody's next pod fits within its share.
Here such a queue may go on, but only after all the others have had their turn.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from pumice.api.kinds import QUEUE
from pumice.api.node_flavor import is_by_flavor
from pumice.api.quantity import Amounts
from pumice.api.queue import ROOT_QUEUE
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import Queue, QueueSpec
from pumice.plugins.queues.volcano_queues import QueueSettings, VolcanoShares

_PATH, _WEIGHTS = "volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"
ROUNDING = 1 + 1e-9


class Proportion(VolcanoShares):
    """Shares by weight. With `hierarchy` it is `drf`'s tree, given in annotations and shared level by level."""

    name = "proportion"

    def __init__(self, cluster: Cluster, args: QueueSettings | None = None) -> None:
        super().__init__(cluster, args)
        self._deserved: dict[Queue, dict[str, float]] = {}
        self._round = -1
        self._is_short = False

    def specs(self) -> Iterator[QueueSpec]:
        for queue in self.cluster.store.of(QUEUE).values():
            spec, parent = self.spec_of(queue), ROOT_QUEUE
            levels = _levels(queue.annotations) if self.settings.hierarchy and queue.name != ROOT_QUEUE else []
            for name, weight in levels[:-1]:
                yield QueueSpec(f"{parent}/{name}", parent, weight)
                parent = f"{parent}/{name}"
            yield replace(spec, parent=parent, weight=levels[-1][1] if levels else spec.weight)

    def deserved(self, queue: Queue) -> Mapping[str, float]:
        if self._round != self.cluster.changes.round:
            self._round = self.cluster.changes.round
            tree, shared = self.cluster.queues, self.cluster.totals.shared
            demands: dict[Queue, Counter[str]] = {}
            whole = {name: float(total) for name in _demand(tree.root, demands) if (total := shared(name))}
            self._deserved, self._is_short = {tree.root: whole}, False
            self._divide(tree.root, demands)
            for each in tree.by_name.values() if tree.root.deserved_below else ():  # what is stated by flavor
                stated = {name: size for name, size in each.spec.deserved.items() if is_by_flavor(name)}
                self._deserved[each] = self._deserved.get(each, {}) | stated
        return self._deserved.get(queue, {})

    def is_short(self) -> bool:
        self.deserved(self.cluster.queues.root)
        return self._is_short

    def must_yield(self, queue: Queue, amounts: Amounts) -> bool:
        return any(
            name in deserved and each.held(name) + amount > deserved[name]
            for each in queue.path[:-1]
            for deserved in (self.deserved(each),)
            for name, amount in amounts
        )

    def _divide(self, parent: Queue, demands: dict[Queue, Counter[str]]) -> None:
        active = [child for child in parent.children if demands[child]]
        self._deserved |= {child: {} for child in active}
        for name, whole in self._deserved[parent].items():
            wanting = [child for child in active if name in demands[child]]
            kept = sum(child.spec.guaranteed(name) for child in parent.children if name not in demands[child])
            if kept and parent.parent is None:  # the nodes that are not shared out may be what an idle queue will use
                kept = max(0, kept - (parent.tree.total(name) - int(whole)))
            claims = [Claim.of(child, name, demands[child][name]) for child in wanting]
            self._is_short |= sum(claim.most for claim in claims) > whole - kept
            for child, amount in zip(wanting, fill(whole - kept, claims), strict=True):
                self._deserved[child][name] = amount * ROUNDING
        for child in active:
            if child.children:
                self._divide(child, demands)


class Claim(NamedTuple):
    """A queue's weight, and the bounds of what it may deserve of one resource."""

    weight: float
    least: int
    most: int

    @staticmethod
    def of(queue: Queue, resource: str, demand: int) -> Claim:
        least = queue.spec.guaranteed(resource)
        room = queue.limit[resource] - queue.elsewhere.get(resource, 0) if resource in queue.limit else demand
        return Claim(queue.spec.weight, least, max(least, min(demand, room)))


def fill(whole: float, claims: list[Claim]) -> list[float]:
    """Raises one level until all is given out: each claim gets its weight times the level, within its bounds."""
    if sum(claim.most for claim in claims) <= whole:
        return [claim.most for claim in claims]
    bends = sorted(
        bend
        for claim in claims
        for bend in ((claim.least / claim.weight, claim.weight), (claim.most / claim.weight, -claim.weight))
    )
    level, slope, left = 0.0, 0.0, whole - sum(claim.least for claim in claims)
    for bend, change in bends:
        if slope * (bend - level) >= left:
            level += left / slope if left > 0 else 0
            break
        left -= slope * (bend - level)
        level, slope = bend, slope + change
    return [min(max(level * claim.weight, claim.least), claim.most) for claim in claims]


def _demand(queue: Queue, demands: dict[Queue, Counter[str]]) -> Counter[str]:
    """What a subtree holds and waits for. A queue that takes no pods asks for nothing more."""
    demand = demands[queue] = Counter()
    for child in queue.children:
        demand.update(_demand(child, demands))
    if not queue.children:
        takes_pods = not queue.problem and not queue.is_paused
        for name in queue.used.keys() | queue.wanted.keys():
            amount = queue.used[name] - queue.leaving[name] + (queue.wanted[name] if takes_pods else 0)
            if amount > 0 and name != "pods" and not is_by_flavor(name):
                demand[name] = amount
    return demand


def inner_queues(annotations: Mapping[str, str]) -> Iterator[str]:
    """The names of the levels above a Queue that exist only in its annotations."""
    return accumulate((name for name, _ in _levels(annotations)[:-1]), "{}/{}".format, initial=ROOT_QUEUE)


def _levels(annotations: Mapping[str, str]) -> list[tuple[str, float]]:
    """A queue's path below the root with its weights; nothing if they are absent or do not match."""
    names, weights = annotations.get(_PATH, "").split("/"), annotations.get(_WEIGHTS, "").split("/")
    try:
        levels = list(zip(names, map(float, weights), strict=True))
    except ValueError:
        return []
    if not all(name and 0 < weight < 2**31 for name, weight in levels):
        return []
    return levels[1:] if names[0] == ROOT_QUEUE else levels
