"""Volcano's gpushare, which counts memory alone, and gpu-number, which gives whole cards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.plugins.devices.adapters.base import NANOSECONDS, UNHEALTHY, Adapter, Lock, capacity, limit, listed, number
from pumice.plugins.devices.model import MOST_CARDS, Card, Demand, Share, Want
from pumice.plugins.devices.settings import DeviceSettings

_NAME = "gpushare"
_MEMORY, _NUMBER = "volcano.sh/gpu-memory", "volcano.sh/gpu-number"
_ALLOCATED, _TIME, _ASSIGNED = "volcano.sh/gpu-index", "volcano.sh/predicate-time", "volcano.sh/gpu-assigned"


class GpuShare(Adapter):
    """The adapter for gpushare and gpu-number."""

    name = _NAME
    title = "Volcano gpushare"
    allocated_key = _ALLOCATED
    written_keys = frozenset({_ALLOCATED, _TIME, _ASSIGNED})
    stamp_keys = (_TIME,)
    ticks_a_second = NANOSECONDS

    def __init__(self, settings: DeviceSettings) -> None:
        self.resources = frozenset([_MEMORY] * settings.gpu_memory + [_NUMBER] * settings.gpu_number)
        self._locks = settings.node_lock

    def cards(self, node: Node) -> tuple[Card, ...] | None:
        if (count := capacity(node, _NUMBER)) <= 0:
            return None
        memory, unhealthy = capacity(node, _MEMORY) // count, listed(node.annotations, "volcano.sh/gpu-unhealthy-ids")
        ids = map(str, range(count if count <= MOST_CARDS else 0))
        return tuple(Card(id=each, memory=memory, fault=UNHEALTHY if each in unhealthy else "") for each in ids)

    def demand(self, pod: Pod) -> Demand | None:
        if memory := self._memory(pod):
            return Demand(pool=_NAME, wants=(Want(memory=memory),))
        count = _peak(pod, _NUMBER) if _NUMBER in self.resources else 0
        return Demand(pool=_NAME, wants=(Want(count=count, alone=True, whole=True),)) if count else None

    def shares(self, pod: Pod) -> Iterator[Share]:
        memory = self._memory(pod) or (0 if _peak(pod, _NUMBER) else _peak(pod, _MEMORY))
        for index in map(number, listed(pod.annotations, _ALLOCATED)):
            if index is not None:
                yield Share(pool=_NAME, card=str(index), memory=memory, whole=not memory)

    def annotations(self, pod: Pod, shares: Sequence[Share], node: str, stamp: int) -> dict[str, str]:
        return {_ALLOCATED: ",".join(sorted((share.card for share in shares), key=int)), _TIME: str(stamp)}

    def is_unserved(self, pod: Pod) -> bool:
        return pod.status.phase == "Pending" and pod.annotations.get(_ASSIGNED) != "true"

    def lock_for(self, pod: Pod) -> Lock | None:
        return Lock("gpu") if self._locks and self._memory(pod) else None

    def _memory(self, pod: Pod) -> int:
        return _peak(pod, _MEMORY) if _MEMORY in self.resources else 0


def _peak(pod: Pod, resource: str) -> int:
    limits = [(limit(container, resource) or 0, container.lasting) for container in pod.spec.containers]
    return max([sum(size for size, lasting in limits if lasting), *(size for size, lasting in limits if not lasting)])
