"""The filter that keeps a pod off the nodes of some flavors."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pumice.api.node_flavor import FlavorSet, split_flavor
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.nodes import Nodes
from pumice.cluster.queues import Queue
from pumice.framework.cached import LruCache
from pumice.framework.plugin import Filter
from pumice.framework.runtime import PodClass

ClosedFlavors = tuple[tuple[FlavorSet, str], ...]
"""The nodes to reject, by their flavors, each with the reason."""

_MOST_CACHED = 4096


class FlavorFilter(Filter[ClosedFlavors]):
    """The filter for flavors. It is in no profile: `confine` adds it to a class, and only where flavors exist."""

    name = "NodeFlavor"
    reads = Reads.NODE_LABELS

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._flavors = cluster.flavors
        self._confined: LruCache[tuple[PodClass, ClosedFlavors], PodClass] = LruCache(cluster.caches, _MOST_CACHED)
        self._reachable: LruCache[PodClass, tuple[object, list[FlavorSet]]] = LruCache(cluster.caches, _MOST_CACHED)
        self._barred: LruCache[tuple[Queue, Amounts], tuple[object, dict[FlavorSet, str]]]
        self._barred = LruCache(cluster.caches, _MOST_CACHED)

    def ask(self, pod: Pod) -> None:
        return None

    def reject(self, ask: ClosedFlavors, nodes: Nodes) -> dict[str, Mask]:
        column, reasons = self._flavors.column, dict.fromkeys(reason for _, reason in ask)
        return {why: column.among([each for each, reason in ask if reason == why], nodes.rows) for why in reasons}

    def confine(self, pod_class: PodClass, closed: Mapping[FlavorSet, str]) -> PodClass:
        """The same class, without the nodes that have these flavors."""
        if not closed:
            return pod_class
        ask = tuple(closed.items())
        if (confined := self._confined.get((pod_class, ask))) is None:
            scopes = (*pod_class.steady, (self, ask)), pod_class.local, pod_class.wide
            reads = pod_class.reads | self.reads.value
            confined = PodClass(pod_class.framework, [*pod_class.questions, (self, ask)], scopes, reads)
            if pod_class.within is not None:
                confined.within = self.confine(pod_class.within[0], closed), pod_class.within[1]
            self._confined.put((pod_class, ask), confined)
        return confined

    def reachable(self, pod_class: PodClass) -> list[FlavorSet]:
        """The flavors of the nodes that pass the class's steady filters, in order."""
        table = self.cluster.nodes
        if (known := self._reachable.get(pod_class)) is None or known[0] != (table.log.end, table.epoch):
            column = self._flavors.column
            codes = np.flatnonzero(np.bincount(column.codes[pod_class.framework.static_fit(pod_class)])).tolist()
            known = (table.log.end, table.epoch), sorted(column.values[code] or () for code in codes)
            self._reachable.put(pod_class, known)
        return known[1]

    def barred(self, queue: Queue, amounts: Amounts) -> dict[FlavorSet, str]:
        """The flavors on which a queue may never have so much, with the reasons."""
        state = self._flavors.sets, queue.tree.version
        if (known := self._barred.get((queue, amounts))) is None or known[0] != state:
            reasons = {each: why for each in self._flavors.sets if (why := self._why_barred(queue, each, amounts))}
            known = self._barred.put((queue, amounts), (state, reasons))
        return known[1]

    def _why_barred(self, queue: Queue, flavors: FlavorSet, amounts: Amounts) -> str:
        for group in queue.spec.flavor_groups:
            if set(flavors).isdisjoint(group.flavors) and any(name in group.resources for name, _ in amounts):
                return f"node(s) had none of the flavors of queue {queue.name}"
        for name, amount in self._flavors.amounts(queue, flavors, amounts):
            if amount and any(each.limit.get(name) == 0 for each in queue.path):
                resource, flavor = split_flavor(name)
                return f"node(s) had flavor {flavor}, where queue {queue.name} may have no {resource}"
        return ""
