"""Numatopologies: a node's CPUs by NUMA node, as its exporter reports them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pumice.api.errors import FieldError
from pumice.api.objects import Resource
from pumice.api.quantity import Quantity
from pumice.api.wire import Wire, show

NUMA_POLICY_ANNOTATION = "volcano.sh/numa-topology-policy"

_SPAN = r"[0-9]{1,4}(-[0-9]{1,4})?"
_CPU_SET = re.compile(rf"({_SPAN}(, ?{_SPAN})*)?")


class NumaResource(Wire, frozen=True):
    """What a node has of one resource, and what is allocatable."""

    allocatable: str = ""  # those that no container has to itself
    capacity: int = 0


class CpuPlace(Wire, frozen=True):
    """A CPU's NUMA node, socket and core."""

    numa: int = 0
    socket: int = 0
    core: int = 0


class ContainerAllocation(Wire, frozen=True):
    """What one container has been allocated."""

    name: str = ""
    allocations: dict[str, str] = {}


class PodAllocation(Wire, frozen=True):
    """What one pod's containers have been allocated."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    container_allocations: tuple[ContainerAllocation, ...] = ()


class NumatopologySpec(Wire, frozen=True):
    """A Numatopology's `spec`."""

    policies: dict[str, str] = {}
    res_reserved: dict[str, Quantity] = {}
    numares: dict[str, NumaResource] = {}
    cpu_detail: dict[str, CpuPlace] = {}
    pod_allocations: tuple[PodAllocation, ...] = ()


class NumatopologyBody(Wire, frozen=True):
    """A Numatopology."""

    spec: NumatopologySpec = NumatopologySpec()


Numatopology = Resource[NumatopologyBody]


def cpus_in(cpu_set: str) -> set[str]:
    """The IDs in a set such as `0-3,8`, as `cpuDetail` spells them. Empty if it cannot be read."""
    spans = [span.split("-") for span in cpu_set.split(",") if span] if _CPU_SET.fullmatch(cpu_set) else []
    return {str(cpu) for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def unreadable_sets(spec: NumatopologySpec) -> Iterator[FieldError]:
    sets = {"spec.numares[cpu].allocatable": spec.numares.get("cpu", NumaResource()).allocatable}
    for index, pod in enumerate(spec.pod_allocations):
        for position, container in enumerate(pod.container_allocations):
            field = f"spec.podAllocations[{index}].containerAllocations[{position}].allocations[cpu]"
            sets[field] = container.allocations.get("cpu", "")
    for field, text in sets.items():
        if not _CPU_SET.fullmatch(text):
            yield FieldError(field, f"expected CPUs such as 0-3,8, got {show(text)}")
