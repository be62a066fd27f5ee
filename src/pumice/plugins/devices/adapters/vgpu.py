"""Volcano's vGPU, with dynamic MIG."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.gangs import gang_key
from pumice.plugins.devices import preferences
from pumice.plugins.devices.adapters import base
from pumice.plugins.devices.adapters.base import UNHEALTHY, Adapter, Lock, limit, listed, number
from pumice.plugins.devices.adapters.config import DeviceConfig, Geometries, Layout
from pumice.plugins.devices.adapters.device_lists import awaits_plugin, card_and_cut, entries, segments
from pumice.plugins.devices.model import ALL_CORES, Card, CardFilter, Cut, Demand, Partition, Share, Want
from pumice.plugins.devices.settings import DeviceSettings

NAME = "vgpu"
TO_ALLOCATE = "volcano.sh/devices-to-allocate"

_REGISTER = "volcano.sh/node-vgpu-register"
_ALLOCATED, _NODE, _PHASE = "volcano.sh/vgpu-ids-new", "volcano.sh/vgpu-node", "volcano.sh/bind-phase"
_TIMES = ("volcano.sh/vgpu-time", "volcano.sh/bind-time")
_NOT_OFFERED = "is on a node that lacks an allocatable vGPU number, memory or cores"
_ORDERS = {"": preferences.last_first, "binpack": preferences.most_memory_used, "spread": preferences.fewest_users}
_POINTS = {"binpack": preferences.fullness, "spread": preferences.idleness}


class Vgpu(Adapter):
    """The adapter for Volcano's vGPU plugin."""

    name = NAME
    title = "Volcano vGPU"
    allocated_key = _ALLOCATED
    written_keys = frozenset({_ALLOCATED, TO_ALLOCATE, _NODE, _PHASE, *_TIMES})
    stamp_keys = _TIMES

    def __init__(self, settings: DeviceSettings, config: DeviceConfig) -> None:
        nvidia = config.names
        self._count = nvidia.resource_count_name or "volcano.sh/vgpu-number"
        self._memory = nvidia.resource_memory_name or "volcano.sh/vgpu-memory"
        self._percent = nvidia.resource_memory_percentage_name or "volcano.sh/vgpu-memory-percentage"
        self._cores = nvidia.resource_core_name or "volcano.sh/vgpu-cores"
        self.resources = frozenset({self._count, self._memory})
        self.parameters = frozenset({self._percent})
        self.weight = settings.weight
        self._settings = settings
        self._fault = nvidia.fault or config.vgpu.fault
        factor = config.vgpu.gpu_memory_factor or 1
        self._geometries = [(each, tuple(_partitions(each, factor))) for each in config.geometries]

    def cards(self, node: Node) -> tuple[Card, ...] | None:
        if (text := node.annotations.get(_REGISTER)) is None:
            return None
        listings = [fields for entry in text.split(":") if len(fields := entry.split(",")) >= 5]
        offered = all(base.allocatable(node, name) for name in (self._count, self._memory, self._cores))
        # Plugins from before 2025 say "false" of every good card.
        knows_health = any(fields[4] == "true" for fields in listings)
        return base.distinct(
            self._card(fields, UNHEALTHY if knows_health and fields[4] != "true" else "" if offered else _NOT_OFFERED)
            for fields in listings
        )

    def demand(self, pod: Pod) -> Demand | None:
        wants = []
        for index, container in enumerate(pod.spec.containers):
            count, memory = limit(container, self._count), limit(container, self._memory)
            if not (count or (memory and count is None)):
                continue
            if container.init:
                refusal = f"init container {container.name} asks for a vGPU, which the device plugin cannot serve"
                return Demand(pool=NAME, refusal=refusal)
            percent = limit(container, self._percent) or (0 if memory else 100)
            cores = limit(container, self._cores) or 0
            memory = 0 if percent else memory or 0
            wants.append(Want(container=index, count=count or 1, memory=memory, percent=percent, cores=cores))
        if not wants:
            return None
        settings = self._settings
        return Demand(
            pool=NAME,
            wants=tuple(wants),
            refusal=self._fault,
            only=_card_filter(pod),
            avoids=self._tags(pod, pod.annotations.get("volcano.sh/vgpu-podgroup-policy") == "spread"),
            order=_ORDERS[settings.policy],
            card_points=_POINTS.get(settings.policy) if settings.weight else None,
        )

    def shares(self, pod: Pod) -> Iterator[Share]:
        first = _first_container(pod)
        for segment, _, device, memory, cores in entries(pod.annotations[_ALLOCATED]):
            card, cut = card_and_cut(device)
            yield Share(pool=NAME, card=card, container=first + segment, memory=memory, cores=cores, cut=cut)

    def annotations(self, pod: Pod, shares: Sequence[Share], node: str, stamp: int) -> dict[str, str]:
        containers = range(_first_container(pod), shares[-1].container + 1)
        # The kubelet never calls the plugin for a container without a count, so its cards would go to another.
        counted = [share for share in shares if limit(pod.spec.containers[share.container], self._count)]
        return {
            _ALLOCATED: ";".join(segments(shares, "NVIDIA", containers)),
            TO_ALLOCATE: ";".join(segments(counted, "NVIDIA", containers)),
            _NODE: node,
            _PHASE: "allocating",
            **dict.fromkeys(_TIMES, str(stamp)),
        }

    def is_unserved(self, pod: Pod) -> bool:
        return awaits_plugin(pod, _PHASE, TO_ALLOCATE)

    def usage(self, shares: Sequence[Share]) -> Amounts:
        return tuple(zip((self._memory, self._cores), base.totals(shares), strict=True))

    def lock_for(self, pod: Pod) -> Lock | None:
        is_due = self._settings.node_lock and any(limit(container, self._count) for container in pod.spec.containers)
        return Lock("hamivgpu") if is_due else None

    def warning(self, pod: Pod) -> str:
        for container in pod.spec.containers:
            if limit(container, self._memory) and limit(container, self._count) is None:
                return f"container {container.name} has {self._memory} but no {self._count}, so it will see no GPU"
        return ""

    def tags(self, pod: Pod) -> frozenset[Hashable]:
        return self._tags(pod, True)

    def _tags(self, pod: Pod, with_group: bool) -> frozenset[Hashable]:
        rules = self._settings.exclusive_rules
        tags: list[Hashable] = [rule for rule in rules if all(pod.labels.get(key) == value for key, value in rule)]
        if with_group and (group := _group(pod)) is not None:
            tags.append(group)
        return frozenset(tags)

    def _card(self, fields: list[str], fault: str) -> Card | None:
        slots, memory, model = number(fields[1]), number(fields[2]), fields[3]
        if slots is None or memory is None:
            return None
        partitions = None
        if fields[5:6] == ["mig"] and (
            known := next((each for each in self._geometries if each[0].covers(model)), None)
        ):
            geometries, partitions = known
            if not partitions:
                fault = fault or f"has no MIG geometries: {geometries.fault or 'none for its model has a group'}"
        return Card(
            id=fields[0].strip(),
            memory=memory,
            cores=ALL_CORES,
            slots=slots,
            model=model,
            mode="hami-core" if partitions is None else "mig",
            fault=fault,
            partitions=partitions,
        )


def _partitions(geometries: Geometries, factor: int) -> Iterator[Partition]:
    # The plugin is told a layout by the name of its group, so one in HAMi's spelling is of no use.
    for layout in (each for each in geometries.allowed_geometries if isinstance(each, Layout)):
        sizes = [each.memory // factor for each in layout.geometries for _ in range(each.count)]
        yield from (Partition(Cut(layout.group, position), size) for position, size in enumerate(sizes))


def _card_filter(pod: Pod) -> CardFilter | None:
    annotations = pod.annotations
    wanted = base.models(annotations, "nvidia.com/use-gputype")
    only = CardFilter(
        models=wanted,
        not_models=() if wanted else base.models(annotations, "nvidia.com/nouse-gputype"),
        modes=(mode,) if (mode := annotations.get("volcano.sh/vgpu-mode")) else (),
        ids=listed(annotations, "volcano.sh/vgpu-use-gpuuuid"),
        not_ids=listed(annotations, "volcano.sh/vgpu-nouse-gpuuuid"),
    )
    return base.unless_empty(only)


def _group(pod: Pod) -> Hashable:
    """A controller's pods get a PodGroup that is named after its UID, but may be placed before they have joined it."""
    key, owner = gang_key(pod), pod.controller
    return owner.uid if owner is not None and (key is None or key[1].endswith(owner.uid)) else key


def _first_container(pod: Pod) -> int:
    return sum(container.init for container in pod.spec.containers)
