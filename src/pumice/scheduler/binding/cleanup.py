"""Removing what an earlier allocation, ours or another scheduler's, has left on a pod that has no use for it."""

from __future__ import annotations

from pumice.api.effects import Patch
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.framework.plugin import Allocator
from pumice.framework.runtime import Framework
from pumice.framework.steps import Step
from pumice.framework.writes import Writes


class Cleanup:
    """The pods with such leftovers. Each write is conditional, so a pod that has changed is looked at again."""

    def __init__(self, cluster: Cluster, framework: Framework, writes: Writes) -> None:
        self.due: dict[str, Patch] = {}  # by the pod's UID
        self.untidy: set[str] = set()  # a binding cannot remove anything, so theirs must wait
        self._cluster, self._writes = cluster, writes
        allocators = (plugin for plugin in framework.filters if isinstance(plugin, Allocator))
        self._tidiers = [plugin.tidy for plugin in allocators if type(plugin).tidy is not Allocator.tidy]

    def see(self, pod: Pod) -> None:
        """For a pod that is not bound, has ended, or is first seen bound."""
        if not (pod.annotations or pod.labels):
            return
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

    def send_due(self) -> None:
        due, self.due = self.due, {}
        for patch in due.values():
            self._writes.send_until_done(patch)
