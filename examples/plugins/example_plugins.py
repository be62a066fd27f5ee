"""A filter, a score and an order. `pyproject.toml` gives them the names by which a configuration enables them."""

import math

from pumice import Filter, Job, Mask, Nodes, Order, Pod, Reads, Score


class MinGpuMemory(Filter):
    """Keeps a pod off nodes whose GPUs are smaller than it asks for."""

    reads = Reads.NODE_LABELS

    def ask(self, pod: Pod) -> int | None:
        return pod.annotation_int("example.com/min-gpu-memory-mib")  # None skips the plugin

    def reject(self, wanted_mib: int, nodes: Nodes) -> dict[str, Mask]:
        memory_mib = nodes.label_int("nvidia.com/gpu.memory", default=0)
        return {"node(s) had too little GPU memory": memory_mib < wanted_mib}


class CheapNodes(Score):
    """Prefers the nodes that cost least. One that has no price counts as the dearest."""

    reads = Reads.NODE_LABELS

    def __init__(self, dearest: int = 1000):
        self.dearest = int(dearest)

    def ask(self, pod: Pod) -> bool:
        return True  # the same for every pod

    def score(self, ask: bool, nodes: Nodes):
        cents = nodes.label_int("example.com/cents-per-hour", default=self.dearest)
        return 100 - 100 * cents.clip(0, self.dearest) // self.dearest


class ShortestFirst(Order):
    """Jobs that say how long they take go first, the shortest of them before the rest."""

    def key(self, job: Job) -> float:
        minutes = job.annotation_int("example.com/minutes")
        return math.inf if minutes is None else minutes
