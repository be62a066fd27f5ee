"""Ascend NPUs through HAMi's plugin. Each model of chip is a pool of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, combinations

import msgspec

from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.wire import Json
from pumice.plugins.devices import preferences
from pumice.plugins.devices.adapters import base
from pumice.plugins.devices.adapters.base import UNHEALTHY, limit, listed
from pumice.plugins.devices.adapters.config import Chip, DeviceConfig
from pumice.plugins.devices.adapters.device_lists import entries
from pumice.plugins.devices.adapters.hami_wire import HamiAdapter, Registered, json_items
from pumice.plugins.devices.model import ALL_CORES, Card, CardFilter, Demand, Room, Share, Want
from pumice.plugins.devices.settings import DeviceSettings

_SOFT = "hami-core"
_TIME = "predicate-time"
_PAIRED = "Ascend910C"  # two of these chips share a module
_ORDERS = {"binpack": preferences.fullness, "spread": preferences.idleness}
_POINTS = {"binpack": preferences.fullness_before, "spread": preferences.idleness}
_NETWORK_POINTS = 10


class Ascend(HamiAdapter):
    """The adapter for one model of Ascend chip under HAMi."""

    noun = "NPU"
    together = "in whole modules"
    scores_first_card_only = True

    def __init__(self, settings: DeviceSettings, config: DeviceConfig, chip: Chip) -> None:
        word = self._word = chip.common_word
        super().__init__(word, word, {f"huawei.com/{word}", _TIME})
        self.name, self.title = f"hami-{word}", f"HAMi {word}"
        self._count = chip.resource_name
        self.memory = chip.resource_memory_name or f"{chip.resource_name}-memory"
        self.cores = chip.resource_core_name or f"{chip.resource_name}-core"
        self.parameters = frozenset({self.memory, self.cores})
        self.resources = self.parameters | {self._count}
        self.ordinary_resource = "" if settings.chosen else self._count
        self.weight = settings.weight
        self._policy = settings.policy
        self._chip = chip
        self._factor = chip.memory_factor or 1
        self._templates = sorted(chip.templates, key=lambda template: template.memory)
        self._config = config
        self._is_paired = word == _PAIRED

    def cards(self, node: Node) -> tuple[Card, ...] | None:
        if (text := node.annotations.get(f"hami.io/node-register-{self._word}")) is None:
            return None
        said = node.annotations.get("hami-vnpu-core")
        is_soft = self._config.slices_in_software if said is None else said == "true"
        idle = "" if base.allocatable(node, self._count) else f"is on a node with no allocatable {self._count}"
        chips = list(json_items(text, Registered))
        has_indexes = len({each.index for each in chips}) == len(chips)
        return base.distinct(
            Card(
                id=each.id,
                memory=each.devmem,
                cores=ALL_CORES,  # a template's AI cores go with its memory; only slices in software count cores
                slots=each.count,
                model=each.type,
                mode=_SOFT if is_soft else "",
                fault=idle if each.health else UNHEALTHY,
                group=(each.index if has_indexes else place) // 2 if self._is_paired else each.custominfo.network,
            )
            for place, each in enumerate(chips)
        )

    def demand(self, pod: Pod) -> Demand | None:
        soft, chip = _is_soft(pod), self._chip
        wants = []
        sliced = soft
        for index, container in enumerate(pod.spec.containers):
            count, asked = limit(container, self._count), (limit(container, self.memory) or 0) * self._factor
            cores = limit(container, self.cores) or 0
            if not count:
                if count is None and (asked or cores):
                    return self._refuse(f"container {container.name} has part of an NPU but no {self._count}")
                continue
            if self._is_paired and count > 1 and count % 2:
                return self._refuse(f"container {container.name} asks for {count} {self._word}s, which come in pairs")
            if not chip.fault and asked > (chip.memory_capacity or chip.memory_allocatable):
                return self._refuse(f"container {container.name} asks for more memory than an {self._word} has")
            memory = min(asked or chip.memory_allocatable, chip.memory_allocatable) if soft else self._rounded(asked)
            if count > 1 and memory < chip.memory_allocatable:
                return self._refuse(f"container {container.name} asks for parts of several NPUs, which must be whole")
            sliced |= bool(asked or cores)
            brief = not container.lasting
            wants.append(Want(container=index, count=count, memory=memory, cores=cores if soft else 0, brief=brief))
        only = CardFilter(
            modes=(_SOFT,) if soft else (),
            ids=listed(pod.annotations, f"hami.io/use-{self._word}-uuid"),
            not_ids=listed(pod.annotations, f"hami.io/no-use-{self._word}-uuid"),
        )
        grouping = preferences.largest_group_first if "910" in self._word else None
        demand = Demand(
            pool=self.name,
            wants=tuple(wants),
            detail=self._is_paired or None,  # the arrays know nothing of pairs
            refusal=chip.fault,
            optional=bool(self.ordinary_resource) and not sliced and not only.ids,
            only=base.unless_empty(only),
            apart=True,  # the plugin finds a container's template by the chip's ID
            order=_ORDERS.get(self._policy),
            grouping=_whole_modules if self._is_paired else grouping,
            card_points=_POINTS.get(self._policy) if self.weight else None,
        )
        return demand if wants else None

    def shares(self, pod: Pod) -> Iterator[Share]:
        return (self._share(pod, entry) for entry in entries(pod.annotations[self.allocated_key]))

    def annotations(self, pod: Pod, shares: Sequence[Share], node: str, stamp: int) -> dict[str, str]:
        slices = [{"UUID": share.card} | self._slice(share, soft=_is_soft(pod)) for share in shares]
        own = {f"huawei.com/{self._word}": msgspec.json.encode(slices).decode(), _TIME: str(stamp)}
        return super().annotations(pod, shares, node, stamp) | own

    def points(self, demand: Demand, picks: Sequence[tuple[Room, Share]]) -> float:
        firsts = list({share.container: (room, share) for room, share in reversed(picks)}.values())
        in_one_network = max(Counter(room.card.group for room, _ in firsts).values()) / len(firsts)
        return super().points(demand, firsts) + (_NETWORK_POINTS * in_one_network if demand.grouping else 0)

    def _rounded(self, memory: int) -> int:
        large_enough = (template.memory for template in self._templates if 0 < memory <= template.memory)
        return next(large_enough, self._chip.memory_allocatable)

    def _slice(self, share: Share, *, soft: bool) -> Json:
        if soft:
            return {"memory": share.memory} | ({"core": share.cores} if share.cores else {})
        return next(({"temp": template.name} for template in self._templates if template.memory == share.memory), {})

    def _refuse(self, why: str) -> Demand:
        return Demand(pool=self.name, refusal=why)


def _whole_modules(rooms: list[Room], count: int) -> Iterator[tuple[Room, ...]]:
    """A single chip comes from a module that is split already, if there is one."""
    modules: dict[int, list[Room]] = {}
    for room in rooms:
        modules.setdefault(room.card.group, []).append(room)
    if count == 1:
        return ((room,) for module in sorted(modules.values(), key=len) for room in module)
    pairs = [module for module in modules.values() if len(module) == 2]
    return (tuple(chain(*chosen)) for chosen in combinations(pairs, count // 2))


def _is_soft(pod: Pod) -> bool:
    return pod.annotations.get("huawei.com/vnpu-mode") == _SOFT
