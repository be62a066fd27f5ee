"""Removing what an earlier grant, ours or another scheduler's, has left on a pod that has no use for it."""

from __future__ import annotations

from pumice.api.effects import Effect
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.framework.judge import Judge
from pumice.framework.plugin import Granter


class Tidier:
    """It keeps no record of its writes. Each is conditional, and whatever made it fail brings the pod here again."""

    def __init__(self, cluster: Cluster, judge: Judge) -> None:
        self.due: dict[str, Effect] = {}  # by the pod's UID
        self._cluster = cluster
        granters = (plugin for plugin in judge.filters if isinstance(plugin, Granter))
        self._tidiers = [plugin.tidy for plugin in granters if type(plugin).tidy is not Granter.tidy]

    def see(self, pod: Pod) -> None:
        if pod.node_name and not pod.status.ended:
            return
        for tidy in self._tidiers:
            # Another scheduler may annotate its pods first and bind them after.
            if (patch := tidy(pod)) is not None and (pod.node_name or self._cluster.serves(pod)):
                self.due[pod.uid] = patch

    def take(self) -> list[Effect]:
        due, self.due = self.due, {}
        return list(due.values())
