"""Ascend MindCluster's dynamic slices of 310P chips. A chip's AI CPUs are its slots."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from pumice.api.config_map import ConfigMapBody
from pumice.api.kinds import CONFIG_MAP
from pumice.api.node import Node
from pumice.api.objects import Resource
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.plugins.devices import preferences
from pumice.plugins.devices.adapters.base import NANOSECONDS, SERVED_STAMP, UNHEALTHY, Adapter, limit, listed, number
from pumice.plugins.devices.model import MOST_CARDS, Card, Demand, Room, Share, Want
from pumice.plugins.devices.settings import DeviceSettings

NAME = "mindcluster"

_CORES = "huawei.com/npu-core"
_TIME, _REAL = "predicate-time", "huawei.com/AscendReal"
_CHIPS, _STATE, _STATUS = "huawei.com/Ascend310P", "mindx-dl-deviceinfo-", "mindx-dl-nodeinfo-"
_GATHERED = "mindx-dl/cluster-info-"
_UNLISTED = "unlisted"
_AI_CPUS = 7
_UNSAID = -1
_VIDEO, _NO_VIDEO = "vir04_4c_dvpp", "vir04_3c_ndvpp"
_TEMPLATES = {  # AI cores and AI CPUs
    "vir01": (1, 1),
    "vir02_1c": (2, 1),
    "vir02": (2, 2),
    "vir04_3c": (4, 3),
    "vir04": (4, 4),
    _VIDEO: (4, 4),
    _NO_VIDEO: (4, 3),
}
_LOW, _HIGH = {1: "vir01", 2: "vir02_1c", 4: "vir04_3c"}, {1: "vir01", 2: "vir02", 4: "vir04"}
_GROUP = re.compile(r"_([0-9]{1,3})$")
_FULL_LEVEL_POINTS = 1000  # more than free cores can give, so that a node that needs no fallback always wins


class MindCluster(Adapter):
    """The adapter for MindCluster, with the chip states from its ConfigMaps."""

    name = NAME
    title = "MindCluster"
    noun = "NPU"
    slots = "AI CPUs"
    resources = frozenset({_CORES})
    allocated_key = _CORES
    written_keys = frozenset({_CORES, _TIME})
    stamp_keys = (_TIME,)
    ticks_a_second = NANOSECONDS

    def __init__(self, settings: DeviceSettings, store: Store) -> None:
        self.weight = settings.weight or 1
        self._settings = settings
        # By ConfigMap, then by the name that a node's own ConfigMap has.
        self._reports: dict[str, dict[str, Json]] = {}
        self._gathered: set[str] = set()  # the few ConfigMaps in which the cluster's manager reports for many nodes
        for config_map in store.of(CONFIG_MAP).values():
            self.follow(None, config_map)

    def follow(self, old: Resource[ConfigMapBody] | None, new: Resource[ConfigMapBody] | None) -> list[str]:
        """Takes in a change to any ConfigMap, and returns the nodes whose reports it alters."""
        before = self._reports.pop(old.key, {}) if old is not None else {}
        after = self._reports_in(new) if new is not None else {}
        if new is not None and after:
            self._reports[new.key] = after
            if new.key.startswith(_GATHERED):
                self._gathered.add(new.key)
        changed = sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
        return [key.removeprefix(_STATE).removeprefix(_STATUS) for key in changed]

    def cards(self, node: Node) -> tuple[Card, ...] | None:
        kind, _, size = node.labels.get("servertype", "").partition("-")
        if kind != "Ascend310P" or not (cores := number(size.partition("-")[0])):
            return None
        lists = self._report(_STATE + node.name, "kube-system")
        faulty = {*listed(lists, f"{_CHIPS}-Unhealthy"), *listed(lists, f"{_CHIPS}-Recovering")}
        free, names = set(listed(lists, _CHIPS)), set(_object(node.annotations.get("baseDeviceInfos", "")))
        fault = "" if lists else "has no state in MindCluster's ConfigMaps"
        if self._report(_STATUS + node.name, "mindx-dl").get("NodeStatus") == "PreSeparate":
            fault = "is on a node that is about to be isolated"
        indices = {number(name.removeprefix("Ascend310P-")): name for name in names | self._listed_too(free, faulty)}
        return tuple(
            Card(
                id=str(index),
                cores=cores,
                slots=_AI_CPUS,
                model=node.labels.get("node.kubernetes.io/npu.chip.name", kind),
                mode="" if self._settings.self_maintained_chips or indices[index] in free else _UNLISTED,
                fault=UNHEALTHY if indices[index] in faulty else fault,
            )
            for index in sorted(index for index in indices if index is not None)[:MOST_CARDS]
        )

    def demand(self, pod: Pod) -> Demand | None:
        asking = [cores for container in pod.spec.containers if (cores := limit(container, _CORES))]
        if not asking or (pod.labels.get("ring-controller.atlas") != "ascend-310P"):
            return None
        if len(asking) > 1:
            return Demand(pool=NAME, refusal=f"only one container of a pod may ask for {_CORES}")
        cores, level, video = asking[0], pod.labels.get("vnpu-level", "low"), pod.labels.get("vnpu-dvpp", "null")
        if level not in ("low", "high") or video not in ("yes", "no", "null"):
            return Demand(pool=NAME, refusal="vnpu-level must be low or high, and vnpu-dvpp yes, no or null")
        templates: tuple[str, ...] = ()
        if cores == 4 and video != "null":
            templates = (_VIDEO if video == "yes" else _NO_VIDEO,)
        elif cores in _LOW:
            templates = tuple(dict.fromkeys([_HIGH[cores]] * (level == "high") + [_LOW[cores]]))
        return Demand(
            pool=NAME,
            wants=(_slice(templates[-1]) if templates else Want(alone=True),),
            order=preferences.fewest_free_cores,
            card_points=preferences.idleness if len(templates) > 1 else None,
            node_points=preferences.fewest_free_cores_node,
            keeps_own_policy=True,  # chips are cut by templates, of which the packer knows nothing
            detail=(cores, templates),
        )

    def wants_on(self, demand: Demand, rooms: Sequence[Room]) -> list[tuple[Want, ...]]:
        detail: Any = demand.detail
        cores, templates = detail
        if rooms and cores % rooms[0].total_cores == 0:
            return [(Want(count=cores // rooms[0].total_cores, alone=True, whole=True),)]
        return [(_slice(template),) for template in templates]

    def objection(self, want: Want, room: Room) -> str:
        others = [share.template for share in room.shares]
        if room.card.mode == _UNLISTED and not others:
            return "is not among the node's available chips"
        if (want.template == _VIDEO and set(others) - {_NO_VIDEO}) or (_VIDEO in others and want.template != _NO_VIDEO):
            return "would mix a slice that has vnpu-dvpp: yes with one that lacks vnpu-dvpp: no"
        if any(share.group == _UNSAID for share in room.shares):
            return f"has a pod with no {_REAL} yet"
        # Slices that are not made yet will take new vGroups: one each, or one for two of a single core.
        planned = [min(share.cores, 2) for share in room.shares if share.group is None]
        groups = len({share.group for share in room.shares} - {None}) + (sum(planned) + 1) // 2
        return f"has {groups} vGroups in use" if groups >= {2: 4, 4: 3}.get(want.cores, _AI_CPUS + 1) else ""

    def points(self, demand: Demand, picks: Sequence[tuple[Room, Share]]) -> float:
        return _FULL_LEVEL_POINTS if picks[0][1].template in _HIGH.values() else 0

    def shares(self, pod: Pod) -> Iterator[Share]:
        chip, _, template = pod.annotations[_CORES].partition("-")
        if template in _TEMPLATES and (index := number(chip)) is not None:
            cores, cpus = _TEMPLATES[template]
            real = pod.annotations.get(_REAL, "")
            group = int(found[1]) if (found := _GROUP.search(real)) else None if real else _UNSAID
            yield Share(pool=NAME, card=str(index), cores=cores, slots=cpus, template=template, group=group)
            return
        for index in map(number, chip.split(",")):
            if index is not None:
                yield Share(pool=NAME, card=str(index), whole=True)

    def annotations(self, pod: Pod, shares: Sequence[Share], node: str, stamp: int) -> dict[str, str]:
        chips = ",".join(share.card for share in shares)
        return {_CORES: f"{chips}-{shares[0].template}" if shares[0].template else chips, _TIME: str(stamp)}

    def is_unserved(self, pod: Pod) -> bool:
        is_sliced = "-" in pod.annotations.get(_CORES, "")
        is_done = _REAL in pod.annotations if is_sliced else pod.annotations.get(_TIME) == SERVED_STAMP
        return pod.status.phase == "Pending" and not is_done

    def _listed_too(self, free: set[str], faulty: set[str]) -> set[str]:
        return set() if self._settings.self_maintained_chips else free | faulty

    def _report(self, name: str, namespace: str) -> Json:
        if (own := self._reports.get(f"{namespace}/{name}")) is not None:
            return own.get(name, {})
        gathered = (self._reports.get(key, {}) for key in sorted(self._gathered))
        return next((reports[name] for reports in gathered if name in reports), {})

    def _reports_in(self, config_map: Resource[ConfigMapBody]) -> dict[str, Json]:
        settings, name, data = self._settings, config_map.name, config_map.body.data
        if config_map.namespace not in ("kube-system", "mindx-dl"):
            return {}
        # With no configuration, both ways of reporting are read.
        if settings.cluster_info_manager and config_map.key.startswith(_GATHERED):
            reports = _object(data.get(name, ""))
            if name.startswith("cluster-info-device"):
                return {key: _device_lists(report) for key, report in reports.items()}
            if name.startswith("cluster-info-node"):
                return {_STATUS + key.removeprefix(_STATUS): _status(report) for key, report in reports.items()}
        if not settings.cluster_info_manager or not settings.chosen:
            if name.startswith(_STATE):
                return {name: _device_lists(_object(data.get("DeviceInfoCfg", "")).get("DeviceInfo"))}
            if name.startswith(_STATUS):
                report = _object(data.get("NodeInfo", ""))
                return {name: _status(report.get("NodeInfo", report))}
        return {}


def _slice(template: str) -> Want:
    cores, cpus = _TEMPLATES[template]
    return Want(cores=cores, slots=cpus, template=template)


def _object(text: str) -> Json:
    try:
        return msgspec.json.decode(text.encode(errors="replace"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}


def _device_lists(report: Any) -> Json:
    lists = report.get("DeviceList") if isinstance(report, dict) else None
    return {key: text for key, text in lists.items() if isinstance(text, str)} if isinstance(lists, dict) else {}


def _status(report: Any) -> Json:
    return {"NodeStatus": report.get("NodeStatus")} if isinstance(report, dict) else {}
