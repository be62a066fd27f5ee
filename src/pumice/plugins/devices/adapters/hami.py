"""HAMi's own protocol for NVIDIA cards, with its MIG."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from pumice.api.memos import memoized
from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.requests import Container
from pumice.api.wire import Wire
from pumice.plugins.devices import preferences
from pumice.plugins.devices.adapters import base
from pumice.plugins.devices.adapters.base import UNHEALTHY, limit, listed, number
from pumice.plugins.devices.adapters.config import DeviceConfig, Geometries, Layout
from pumice.plugins.devices.adapters.device_lists import card_and_cut, entries
from pumice.plugins.devices.adapters.hami_wire import HamiAdapter, Placement, Profile, Registered, json_items
from pumice.plugins.devices.model import ALL_CORES, Card, CardFilter, Cut, Demand, Partition, Share, Want

NAME = "hami"

_REGISTER = "hami.io/node-nvidia-register"
_SCORES = "hami.io/node-nvidia-score"
_MIG = "hami.io/vgpu-mig-allocations"


class _Links(Wire, frozen=True):
    """How well one card is connected to each of the others."""

    uuid: str = ""
    score: dict[str, int] = {}


class _Instance(Struct, frozen=True, rename="camel"):
    """A MIG instance in a pod's annotation."""

    container_index: int = 0
    device_index: int = 0
    card: str = field(default="", name="gpuUUID")
    profile: str = ""
    placement: Placement = Placement()


class Hami(HamiAdapter):
    """The adapter for NVIDIA cards under HAMi."""

    name = NAME
    title = "HAMi"

    def __init__(self, config: DeviceConfig) -> None:
        super().__init__("vgpu", "NVIDIA", {_MIG})
        nvidia, self._config = config.names, config.hami
        self.count = self.ordinary_resource = nvidia.resource_count_name or "nvidia.com/gpu"
        self.memory = nvidia.resource_memory_name or "nvidia.com/gpumem"
        self.cores = nvidia.resource_core_name or "nvidia.com/gpucores"
        self._percent = nvidia.resource_memory_percentage_name or "nvidia.com/gpumem-percentage"
        self._priority = config.hami.resource_priority_name or "nvidia.com/priority"
        self._sizes = sorted((self.memory, self._percent, self.cores))
        self.parameters = frozenset({*self._sizes, self._priority})
        self.resources = frozenset({*self._sizes, self.count})
        self._factor = config.hami.memory_factor or 1
        self._fault = nvidia.fault or config.hami.fault
        self._geometries = [(each, tuple(_layouts(each))) for each in config.geometries]

    def cards(self, node: Node) -> tuple[Card, ...] | None:
        if (text := node.annotations.get(_REGISTER)) is None:
            return None
        cordoned = listed(node.annotations, "hami.io/device-cordon")
        links = {each.uuid: each.score for each in json_items(node.annotations.get(_SCORES, "[]"), _Links)}
        idle = "" if base.allocatable(node, self.count) else f"is on a node with no allocatable {self.count}"
        cards = base.distinct(
            Card(
                id=each.id,
                memory=each.devmem,
                cores=each.devcore,
                slots=each.count,
                model=each.type,
                mode=each.mode or "hami-core",
                fault=UNHEALTHY if not each.health else "is cordoned" if each.id in cordoned else idle,
                group=each.numa,
                partitions=_partitions(each.mig_profiles) if each.mode == "mig" else None,
                links=tuple(links.get(each.id, {}).items()),
            )
            for each in (json_items(text, Registered) if text.lstrip().startswith("[") else _old_registration(text))
        )
        return tuple(self._with_geometries(card) if card.partitions == () else card for card in cards)

    def demand(self, pod: Pod) -> Demand | None:
        annotations, containers = pod.annotations, pod.spec.containers
        policies = listed(annotations, "hami.io/gpu-scheduler-policy")
        wants = []
        sliced = False
        for index, container in enumerate(containers):
            parameter = next((name for name in self._sizes if limit(container, name)), None)
            if count := limit(container, self.count):
                wants.append(self._want(index, container, count, alone="mutex" in policies))
                sliced |= parameter is not None
            elif parameter is not None and count is None:
                return Demand(pool=NAME, refusal=f"container {container.name} has {parameter} but no {self.count}")
        if not wants:
            return None
        spreads = annotations.get("hami.io/node-scheduler-policy") == "spread"
        grouping = preferences.in_one_group_if_possible if "numa" in policies else None
        if annotations.get("nvidia.com/numa-bind", "").lower() in ("true", "1", "t"):
            grouping = (
                preferences.best_linked_in_one_group if "topology-aware" in policies else preferences.in_one_group
            )
        elif "topology-aware" in policies:
            grouping = preferences.best_linked
        only = _card_filter(pod)
        return Demand(
            pool=NAME,
            wants=tuple(wants),
            refusal=self._fault,
            optional=not sliced and not (only and (only.models or only.ids or only.modes)),
            only=only,
            order=preferences.most_loaded if "binpack" in policies else preferences.least_loaded,
            grouping=grouping,
            node_points=preferences.least_loaded_node if spreads else preferences.most_loaded_node,
            keeps_own_policy=spreads or "binpack" in policies or "spread" in policies,
        )

    def shares(self, pod: Pod) -> Iterator[Share]:
        cuts = {
            (each.container_index, each.card): Cut("", each.placement.start, each.placement.size, each.profile)
            for each in json_items(pod.annotations.get(_MIG, "[]"), _Instance)
        }
        for entry in entries(pod.annotations[self.allocated_key]):
            cut = card_and_cut(entry.card)[1]
            entry = entry._replace(card=entry.card.partition("[")[0])
            yield self._share(pod, entry, cuts.get((entry.segment, entry.card), cut))

    def annotations(self, pod: Pod, shares: Sequence[Share], node: str, stamp: int) -> dict[str, str]:
        instances = []
        seen: Counter[int] = Counter()
        for share in shares:
            if (cut := share.cut) is not None and not cut.layout:
                placement = {"start": cut.start, "size": cut.size}
                where = {"containerIndex": share.container, "deviceIndex": seen[share.container]}
                instances.append(where | {"gpuUUID": share.card, "profile": cut.profile, "placement": placement})
            seen[share.container] += 1
        mig = {_MIG: msgspec.json.encode(instances).decode()} if instances else {}
        return super().annotations(pod, shares, node, stamp) | mig

    def warning(self, pod: Pod) -> str:
        """HAMi's webhook leaves the pods of other schedulers alone."""
        if (wanted := self._config.runtime_class_name) and not pod.spec.runtime_class:
            return f"the pod lacks runtimeClassName: {wanted}, which HAMi is configured with, so it may see no GPU"
        return ""

    def _with_geometries(self, card: Card) -> Card:
        """Before HAMi 2.10 a MIG card registers no profiles, and its layouts are in the ConfigMap."""
        geometries, partitions = next((each for each in self._geometries if each[0].covers(card.model)), (None, ()))
        if not partitions:
            why = (geometries and geometries.fault) or f"HAMi's ConfigMap has no knownMigGeometries for {card.model}"
            return replace(card, fault=card.fault or f"has no MIG geometries: {why}")
        # The ConfigMap's round sizes may add up to a little more than the card reports.
        totals: Counter[str] = Counter()
        for each in partitions:
            totals[each.cut.layout] += each.memory
        return replace(card, partitions=partitions, memory=max(card.memory, *totals.values()))

    def _want(self, index: int, container: Container, count: int, *, alone: bool) -> Want:
        memory, percent = (limit(container, self.memory) or 0) * self._factor, 0
        if not memory:
            percent = limit(container, self._percent) or 0
            if not percent:
                memory = self._config.default_memory
                percent = 0 if memory else 100
        cores = limit(container, self.cores)
        if cores is None:
            cores = ALL_CORES if percent == 100 else self._config.default_cores
        brief = not container.lasting
        return Want(container=index, count=count, memory=memory, percent=percent, cores=cores, alone=alone, brief=brief)


@memoized(64)
def _partitions(profiles: tuple[Profile, ...]) -> tuple[Partition, ...]:
    return tuple(
        Partition(Cut("", placement.start, placement.size, profile.name), profile.memory, profile.core)
        for profile in profiles
        for placement in profile.placements
    )


def _layouts(geometries: Geometries) -> Iterator[Partition]:
    """The plugin is told a layout by its place in the list, and an instance by its place in the layout."""
    for index, layout in enumerate(geometries.allowed_geometries):
        sizes = layout.geometries if isinstance(layout, Layout) else layout
        instances = (each for each in sizes for _ in range(each.count))
        yield from (Partition(Cut(str(index), place), each.memory, each.core) for place, each in enumerate(instances))


def _old_registration(text: str) -> Iterator[Registered]:
    """`ID,SLOTS,MEMORY,CORES,TYPE,NUMA,HEALTHY[,INDEX,MODE]:`"""
    for entry in text.split(":"):
        if len(fields := entry.split(",")) >= 7:
            slots, memory, cores = map(number, fields[1:4])
            if slots is not None and memory is not None and cores is not None:
                mode, numa = "".join(fields[8:9]), number(fields[5]) or 0
                yield Registered(fields[0].strip(), slots, memory, cores, fields[4], numa, mode, fields[6] == "true")


def _card_filter(pod: Pod) -> CardFilter | None:
    annotations = pod.annotations
    only = CardFilter(
        models=base.models(annotations, "nvidia.com/use-gputype"),
        not_models=base.models(annotations, "nvidia.com/nouse-gputype"),
        modes=listed(annotations, "nvidia.com/vgpu-mode"),
        ids=listed(annotations, "nvidia.com/use-gpuuuid"),
        not_ids=listed(annotations, "nvidia.com/nouse-gpuuuid"),
    )
    return base.unless_empty(only)
