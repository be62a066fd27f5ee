"""Why each node does or does not fit, in kube-scheduler's words. It uses no cached answer."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.runtime import Framework, PodClass


@dataclass(frozen=True)
class Rejection:
    """One reason of one filter, and the nodes that it holds for."""

    plugin: str
    reason: str
    nodes: Mask
    by_narrowing: bool = False


def rejections(pod_class: PodClass, nodes: Nodes) -> list[Rejection]:
    """The reasons of the first plugin that rejects each node."""
    undecided = nodes.table.present[nodes.rows].copy()
    if pod_class.refusal:
        return [Rejection(*pod_class.refusal, undecided)]
    found = []
    narrowing = {plugin.name: names for plugin, ask in pod_class.questions if (names := plugin.narrow(ask)) is not None}
    if narrowing:
        plugins = sorted(narrowing)
        outside = undecided & ~nodes.named(frozenset.intersection(*narrowing.values()))
        reason = f"node(s) didn't satisfy plugin(s) [{' '.join(plugins)}]"
        found.append(Rejection(plugins[0], reason, outside, by_narrowing=True))
        undecided &= ~outside
    for plugin, ask in pod_class.questions:
        own = [Rejection(plugin.name, reason, mask & undecided) for reason, mask in plugin.reject(ask, nodes).items()]
        for rejection in own:
            undecided &= ~rejection.nodes
        found += own
    return [rejection for rejection in found if rejection.nodes.any()]


def unavailable_message(pod_class: PodClass, found: list[Rejection], node_count: int) -> str:
    if not node_count:
        return "no nodes available to schedule pods"
    if pod_class.refusal:
        return f"0/{node_count} nodes are available: {pod_class.refusal[1]}."
    counts: Counter[str] = Counter()
    for rejection in found:
        counts[rejection.reason] += int(np.count_nonzero(rejection.nodes))
    return f"0/{node_count} nodes are available: {', '.join(sorted(f'{n} {why}' for why, n in counts.items()))}."


def weighted_scores(framework: Framework, pod: Pod, feasible: Nodes) -> dict[str, Vector]:
    asks = [(plugin, plugin.ask(pod), weight) for plugin, weight in framework.scorers_for(pod).every if len(feasible)]
    return {
        plugin.name: plugin.score(ask, feasible).astype(np.int64) * weight
        for plugin, ask, weight in asks
        if ask is not None
    }
