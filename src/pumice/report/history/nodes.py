"""The part of a history that says what there was to run on."""

from __future__ import annotations

from collections import defaultdict

from pumice.api.claims import SliceBody
from pumice.api.kinds import NODE
from pumice.api.node import Node, is_lost
from pumice.api.objects import Resource
from pumice.api.quantity import Amounts
from pumice.cluster.cluster import Cluster
from pumice.plugins import gpus
from pumice.report.history.records import History, Machine

_Place = tuple[str, bool]
"""A name, and whether it is a node's."""


class NodeTracker:
    """Keeps the rows of nodes and of device pools."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._current: dict[_Place, Machine] = {}
        self._devices: defaultdict[_Place, dict[str, list[str]]] = defaultdict(dict)  # by the slice's name
        self._place_of_slice: dict[str, _Place] = {}
        self._stale: dict[_Place, None] = {}

    def node_changed(self, name: str) -> None:
        self._stale[name, True] = None

    def slice_changed(self, name: str, now: Resource[SliceBody] | None) -> None:
        if before := self._place_of_slice.pop(name, None):
            del self._devices[before][name]
            self._stale[before] = None
        if now and (devices := gpus.published(spec := now.body.spec)):
            place = self._place_of_slice[name] = spec.node_name or spec.pool.name, bool(spec.node_name)
            self._devices[place][name] = devices
            self._stale[place] = None

    def catch_up(self, cluster: Cluster) -> None:
        history = self._history
        for place in self._stale:
            old, new = self._current.get(place), self._machine(cluster, place)
            if not self._devices[place]:
                del self._devices[place]
            node = cluster.store.get(NODE, place[0]) if history.details and place[1] else None
            amounts = history.details.amounts if history.details and node else {}
            has = _allocatable(cluster, node) if node else ()
            if old and new and _offer(old) == _offer(new) and (not node or amounts.get(old) == has):
                continue
            if old:
                self._current.pop(place).end = history.now
                history.retire(old)
            if new:
                self._current[place] = history.machines.add(new)
                if node:
                    amounts[new] = has
        self._stale.clear()

    def _machine(self, cluster: Cluster, place: _Place) -> Machine | None:
        (name, is_node), now = place, self._history.now
        devices = tuple(dict.fromkeys(device for each in self._devices[place].values() for device in each))
        if not is_node:
            return Machine(name, len(devices), 0, 0, devices, False, "", now) if devices else None
        row = cluster.nodes.row_of.get(name)
        if row is None or (node := cluster.nodes.objects[row]) is None:
            return None
        if self._history.node_labels is not None:
            self._history.node_labels[name] = node.labels
        sizes, cards = gpus.offered(cluster, node)
        cards += devices
        return Machine(name, sizes.whole + len(cards), sizes.cpu, sizes.memory, cards, True, _why_closed(node), now)


def _why_closed(node: Node) -> str:
    """A taint that is named after a resource only keeps off the pods that do not ask for it."""
    if is_lost(node):
        return "not ready"
    if node.unschedulable:
        return "cordoned"
    taints = [
        each for each in node.taints if each.effect != "PreferNoSchedule" and each.key not in dict(node.allocatable)
    ]
    names = dict.fromkeys(f"{each.key}={each.value}" if each.value else each.key for each in taints)
    return f"tainted {', '.join(names)}" if names else ""


def _allocatable(cluster: Cluster, node: Node) -> Amounts:
    """With the extended resources that it has through DRA, and with shared cards in place of their slots."""
    if (row := cluster.nodes.row_of.get(node.name)) is None:
        return node.allocatable
    other = dict(cluster.nodes.supplied.get(row) or ()) | gpus.allocatable_in_cards(cluster, node)
    return tuple(sorted((dict(node.allocatable) | other).items())) if other else node.allocatable


def _offer(machine: Machine) -> tuple[object, ...]:
    return machine.gpus, machine.cpu, machine.memory, machine.cards, machine.closed
