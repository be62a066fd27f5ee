"""Makes HyperNodes from the labels of nodes, as `networkTopologyDiscovery` in Volcano's controller ConfigMap says.

The lowest select their nodes by label, so nothing is written as nodes come and go, only as whole domains do.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from pumice.api import kinds
from pumice.api.config_map import CONTROLLER_CONFIG_MAPS
from pumice.api.effects import Create, Delete, Effect, Patch, RecordEvent, merge_patch
from pumice.api.errors import FieldError
from pumice.api.hyper_node import HyperNodeSpec
from pumice.api.manifests import read_embedded
from pumice.api.node import HOST_LABEL
from pumice.api.selectors import EVERYTHING, LabelSelector, Selector, compile_selector
from pumice.api.store import Store
from pumice.api.wire import Json, Wire, show
from pumice.controllers.protocol import Plan, View

SOURCE_LABEL = "volcano.sh/network-topology-source"
SETTINGS_KEY = "volcano-controller.conf"
_SOURCE = "label"
_HYPER_NODES, _COMPLAINT = "hypernodes", "complaint"  # the two keys


class _Level(Wire, frozen=True):
    """One level of a network topology, and the node label that names its domains."""

    node_label: str
    tier_name: str = ""


class _Profile(Wire, frozen=True):
    """The levels of one topology, and the nodes that it covers."""

    levels: tuple[_Level, ...]
    node_selector: LabelSelector | None = None


class _Config(Wire, frozen=True):
    """The settings of the discovery source that reads labels."""

    network_topology_types: dict[str, tuple[_Level, ...] | _Profile] = {}


class _Source(Wire, frozen=True):
    """One entry of `networkTopologyDiscovery`."""

    source: str = ""
    enabled: bool = False
    config: _Config = _Config()


class _Settings(Wire, frozen=True):
    """The controller's configuration, as far as discovery reads it."""

    network_topology_discovery: tuple[_Source, ...] = ()


class _Topology(NamedTuple):
    """One hierarchy of node labels, and the nodes that it covers."""

    name: str
    selector: Selector
    levels: tuple[_Level, ...]  # from the top down


_Path = tuple[_Topology, tuple[str, ...]]
"""A domain: the values of the labels from the top down to it."""


class DiscoveryController:
    """Keeps HyperNodes in step with node labels. It changes none unless a label source is enabled and valid."""

    watches = (kinds.CONFIG_MAP, kinds.NODE, kinds.HYPER_NODE)
    wants_unowned_pods = False
    first_keys = ()

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}  # by the ConfigMap's key
        self._topologies: list[_Topology] = []
        self._problem = ""
        self._labels: dict[str, Mapping[str, str]] = {}  # by node
        self._paths: Counter[_Path] = Counter()  # how many nodes each lowest domain has

    def changed(self, old: Any, new: Any) -> list[str]:
        obj = new or old
        if obj.kind is kinds.CONFIG_MAP:
            return self._configure(obj.key, new) if obj.key in CONTROLLER_CONFIG_MAPS else []
        if obj.kind is kinds.HYPER_NODE:
            is_same = old and new and (old.body.spec, old.labels) == (new.body.spec, new.labels)
            return [_HYPER_NODES] if self._topologies and not is_same else []
        before = self._labels.pop(obj.name, None)
        if new:
            self._labels[obj.name] = new.labels
        if not self._topologies or (new and before == new.labels):
            return []
        domains_changed = False
        for path in self._paths_of(new.labels if new else {}):
            self._paths[path] += 1
            domains_changed |= self._paths[path] == 1
        for path in self._paths_of(before or {}):
            self._paths[path] -= 1
            if not self._paths[path]:
                del self._paths[path]
                domains_changed = True
        return [_HYPER_NODES] if domains_changed else []

    def reconcile(self, view: View, key: str, now: float) -> Plan:
        if key == _COMPLAINT:
            target = view.store.get(kinds.CONFIG_MAP, min(self._texts)) if self._problem else None
            return Plan([RecordEvent(target, "InvalidConfiguration", self._problem, warning=True)] if target else ())
        return Plan(self.writes(view.store))

    def writes(self, store: Store) -> list[Effect]:
        if not self._topologies:
            return []
        wanted, existing = _specs(self._paths), store.of(kinds.HYPER_NODE)
        ours = {name: each for name, each in existing.items() if each.labels.get(SOURCE_LABEL) == _SOURCE}
        effects: list[Effect] = [Delete(each) for name, each in ours.items() if not (name in wanted or each.deleted)]
        # The highest first: without them, a job's limit could reach the implied top, which holds every node.
        for name, spec in sorted(wanted.items(), key=lambda item: -item[1]["tier"]):
            if name not in existing:
                kind, metadata = kinds.HYPER_NODE, {"name": name, "labels": {SOURCE_LABEL: _SOURCE}}
                manifest = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
                effects.append(Create(kind, manifest))
            elif name in ours and ours[name].body.spec != msgspec.convert(spec, HyperNodeSpec):
                effects.append(Patch(ours[name], {"spec": merge_patch(ours[name].json()["spec"], spec)}))
        return effects

    def _configure(self, key: str, config_map: Any) -> list[str]:
        text = config_map.body.data.get(SETTINGS_KEY) if config_map else None
        if text == self._texts.get(key):
            return []
        self._texts.pop(key, None)
        if text is not None:
            self._texts[key] = text
        try:
            self._topologies, self._problem = read_settings(self._texts[min(self._texts)]) if self._texts else ([], "")
        except FieldError as error:
            self._topologies, self._problem = [], f"{SETTINGS_KEY}: {error}"
        self._paths = Counter(path for labels in self._labels.values() for path in self._paths_of(labels))
        return [_HYPER_NODES, _COMPLAINT]

    def _paths_of(self, labels: Mapping[str, str]) -> Iterator[_Path]:
        for topology in self._topologies:
            if topology.selector.matches(labels) and all(level.node_label in labels for level in topology.levels):
                yield topology, tuple([labels[level.node_label] for level in topology.levels])


def undiscovered(store: Store) -> list[Json]:
    """The HyperNodes that the controller would make, unless there are signs that one has been at work."""
    if any(SOURCE_LABEL in each.labels for each in store.of(kinds.HYPER_NODE).values()):
        return []
    controller = DiscoveryController()
    for obj in (*store.of(kinds.NODE).values(), *store.of(kinds.CONFIG_MAP).values()):
        controller.changed(None, obj)
    return [effect.manifest for effect in controller.writes(store) if isinstance(effect, Create)]


def read_settings(text: str) -> tuple[list[_Topology], str]:
    """The topologies of the label source, and a complaint about any other."""
    settings = read_embedded(text, _Settings, configuration=True)
    topologies, problem = [], ""
    for source in (each for each in settings.network_topology_discovery if each.enabled):
        if source.source != _SOURCE:
            problem = f"{SETTINGS_KEY}: the source {show(source.source)} is not supported: only {_SOURCE} is"
            continue
        for name, given in source.config.network_topology_types.items():
            profile = given if isinstance(given, _Profile) else _Profile(given)
            selector = EVERYTHING if profile.node_selector is None else compile_selector(profile.node_selector)
            if levels := tuple(level for level in profile.levels if level.node_label != HOST_LABEL):
                topologies.append(_Topology(name, selector, levels))
    return topologies, problem


def _specs(paths: Mapping[_Path, int]) -> dict[str, Json]:
    specs: dict[str, Json] = {}
    for topology, values in sorted(paths, key=lambda path: (path[0].name, path[1])):
        selector: Json = {"matchLabels": {each.node_label: values[i] for i, each in enumerate(topology.levels)}}
        if topology.selector.requirements:
            selector["matchExpressions"] = [msgspec.to_builtins(each) for each in topology.selector.requirements]
        member: Json = {"type": "Node", "selector": {"labelMatch": selector}}
        for tier, level in enumerate(reversed(topology.levels), 1):
            name = _name(topology.name, tier, values[: len(values) - tier + 1])
            if name in specs:
                specs[name]["members"].append(member)
                break
            specs[name] = {"tier": tier, "tierName": level.tier_name or level.node_label, "members": [member]}
            member = {"type": "HyperNode", "selector": {"exactMatch": {"name": name}}}
    return specs


def _name(topology: str, tier: int, values: tuple[str, ...]) -> str:
    """The hash tells apart two racks that are both called 1, under different switches."""
    digest = hashlib.sha256("\n".join((topology, *values)).encode()).hexdigest()[:8]
    return re.sub("[^a-z0-9]+", "-", f"hypernode-{topology[:63]}-tier{tier}-{values[-1]}-{digest}".lower())
