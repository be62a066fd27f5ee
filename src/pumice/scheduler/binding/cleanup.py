"""Removing what an earlier grant, ours or another scheduler's, has left on a pod that has no use for it."""

from __future__ import annotations

from pumice.api.effects import Effect
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.framework.plugin import Allocator
from pumice.framework.runtime import Framework
from pumice.framework.steps import Step


class Cleanup:
    """Each write is conditional, and whatever makes one fail brings the pod here again."""

    def __init__(self, cluster: Cluster, framework: Framework) -> None:
        self.due: dict[str, Effect] = {}  # by the pod's UID
        self.untidy: set[str] = set()  # a binding cannot remove anything, so theirs must wait
        self._cluster = cluster
        allocators = (plugin for plugin in framework.filters if isinstance(plugin, Allocator))
        self._tidiers = [plugin.tidy for plugin in allocators if type(plugin).tidy is not Allocator.tidy]

    def see(self, pod: Pod) -> None:
        if not pod.node_name or pod.status.ended:
            for tidy in self._tidiers:
                # Another scheduler may annotate its pods first and bind them after.
                if (patch := tidy(pod)) is not None and (pod.node_name or self._cluster.serves(pod)):
                    self.due[pod.uid] = patch
                    self.untidy.add(pod.uid)

    def forget(self, pod: Pod) -> None:
        """For a version of a pod that has been replaced or deleted."""
        self.due.pop(pod.uid, None)
        self.untidy.discard(pod.uid)

    def step(self, pod: Pod) -> Step:
        """For the binder, which repeats the write so as to learn if it is refused."""
        return Step(ready=True, writes=[patch for tidy in self._tidiers if (patch := tidy(pod))][:1])

    def take(self) -> list[Effect]:
        due, self.due = self.due, {}
        return list(due.values())
