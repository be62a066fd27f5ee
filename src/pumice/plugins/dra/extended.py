"""Extended resources, such as `nvidia.com/gpu`, that stand for a DeviceClass on nodes that do not list them.

Such a node's devices of the class are counted as its allocatable amount, so that queues, admission, scores and
preemption treat it as any other. That is only an upper bound, since claims and taints take devices too. Which devices
a pod gets is decided by a search, for a claim that pumice makes just before the binding.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

import msgspec

from pumice.api.cel import SelectorError, compile_selector
from pumice.api.claims import MOST_DEVICES, Device, DeviceClassBody, Option, Request
from pumice.api.kinds import DEVICE_CLASS
from pumice.api.node import Node
from pumice.api.objects import Resource
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, millis
from pumice.api.requests import Container
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.plugins.dra.consumption import capacity_taken
from pumice.plugins.dra.inventory import Inventory
from pumice.plugins.indexes import add_count

DeviceClass = Resource[DeviceClassBody]

IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"  # with a class's name after it, this stands for any class
NAME_INFIX = "-extended-resources-"  # of the claims that schedulers make

_LONGEST_PREFIX = 200


class ExtendedNeed(NamedTuple):
    """What a pod's containers ask for of one extended resource, as requests of a claim."""

    resource: str
    requests: tuple[Request, ...]
    users: tuple[tuple[str, str], ...]  # the names of a container and of a request whose devices it gets


class ExtendedClaim(NamedTuple):
    """The claim that a pod needs on one node."""

    name: str
    needs: tuple[ExtendedNeed, ...]

    @staticmethod
    def of(pod: Pod, needs: tuple[ExtendedNeed, ...]) -> ExtendedClaim:
        """The name follows from the content, so a repeated attempt finds its claim, and none has to be deleted."""
        digest = sha256(msgspec.json.encode((pod.uid, needs))).hexdigest()[:10]
        return ExtendedClaim(f"{pod.name[:_LONGEST_PREFIX].rstrip('.')}{NAME_INFIX}{digest}", needs)


def requests_of(needs: Iterable[ExtendedNeed]) -> tuple[Request, ...]:
    return tuple(sorted((request for need in needs for request in need.requests), key=lambda request: request.name))


def unlisted(node: Node, resources: Iterable[str]) -> tuple[str, ...]:
    """Those of some resources that no device plugin offers on a node."""
    listed = dict(node.allocatable)
    return tuple([name for name in resources if not listed.get(name)])


class ExtendedResources:
    """Which class each extended resource stands for, and how many of its devices each node has."""

    def __init__(self, cluster: Cluster, inventory: Inventory) -> None:
        self.resource_of: dict[str, str] = {}  # by class: its `extendedResourceName`
        self._cluster = cluster
        self._inventory = inventory
        self._classes = cluster.store.of(DEVICE_CLASS)
        self._class_of: dict[str, DeviceClass] = {}  # by resource
        self._counts_implicit = False  # every class has an implicit name, but most clusters never use one
        self._suppliers: Counter[str] = Counter()  # by resource: how many nodes have it through a class
        cluster.watch(DEVICE_CLASS, lambda old, new: self._classes_changed())
        cluster.node_watchers.append(lambda row: self.recount([row]))
        cluster.totals.before_summing = self._notice

    def needs(self, pod: Pod) -> tuple[ExtendedNeed, ...]:
        needs = []
        for name, _ in pod.spec.requests.amounts:
            self._notice(name)
            if name in self._suppliers:
                needs.append(_need(pod.spec.containers, name, self._class_of[name].name))
        return tuple([need for need in needs if need.requests])

    def recount(self, rows: Iterable[int]) -> None:
        cluster, table, suppliers = self._cluster, self._cluster.nodes, self._suppliers
        if not self._class_of and not suppliers:
            return
        supplied = set(suppliers)
        for row in rows:
            before, now = table.supplied.get(row, ()), self._supply_of(row)
            if table.supply(row, now):
                cluster.touch_rows([row], Reads.NODE_ALLOCATABLE)
                for sign, amounts in ((1, now), (-1, before)):
                    for name, _ in amounts:
                        add_count(suppliers, name, sign)
        if supplied != suppliers.keys():  # pods ask for something else from now on
            cluster.changes.generation += 1

    def _notice(self, resource: str) -> None:
        if not self._counts_implicit and resource.startswith(IMPLICIT_PREFIX):
            self._counts_implicit = True
            self._classes_changed()

    def _classes_changed(self) -> None:
        """Of classes that have the same `extendedResourceName` the newest counts, and of those the first by name."""
        ranked = sorted(self._classes.values(), key=lambda each: (-each.created, each.name), reverse=True)
        class_of = {name: each for each in ranked if (name := each.body.spec.extended_resource_name)}
        resource_of = {each.name: name for each in ranked if (name := each.body.spec.extended_resource_name)}
        if resource_of != self.resource_of:
            self.resource_of = resource_of
            self._cluster.recharge_claims()
        if self._counts_implicit:
            class_of |= {IMPLICIT_PREFIX + each.name: each for each in ranked}
        if class_of != self._class_of:
            self._class_of = class_of
            self.recount(list(self._cluster.nodes.row_of.values()))

    def _supply_of(self, row: int) -> Amounts:
        if (node := self._cluster.nodes.objects[row]) is None:
            return ()
        counts = ((name, self._count(row, node, self._class_of[name])) for name in unlisted(node, self._class_of))
        return tuple(sorted(each for each in counts if each[1]))

    def _count(self, row: int, node: Node, device_class: DeviceClass) -> int:
        """Devices on which the selectors fail are counted, so that a pod gets as far as the search, which says why."""
        devices = self._inventory.node_devices(row)
        try:
            selectors = tuple(compile_selector(each.cel.expression) for each in device_class.body.spec.selectors)
        except SelectorError:
            selectors = ()
        selected, erring, _ = devices.select(selectors)
        most = dict(node.allocatable).get("pods", 0) * MOST_DEVICES
        shares = sum(_default_shares(device, most) for _, _, device in devices.among(selected & devices.shareable))
        return shares + (selected & ~devices.shareable | erring).bit_count()


def _default_shares(device: Device, most: int) -> int:
    """How many requests that name no capacity a device can serve at once."""
    taken: Mapping[str, int] = capacity_taken(device, {}) or {}
    return min([most, *(millis(device.capacity[name].value) // amount for name, amount in taken.items() if amount)])


def _need(containers: tuple[Container, ...], resource: str, class_name: str) -> ExtendedNeed:
    """An init container borrows the devices of the containers that start after it. One request serves for the rest."""
    asked = {index: count for index, each in enumerate(containers) if (count := each.requests.get(resource, 0) // 1000)}
    counts = {index: count for index, count in asked.items() if containers[index].lasting}
    users = [(index, index) for index in counts]
    lacking = {}
    for index in sorted(asked.keys() - counts.keys()):
        lacks = asked[index]
        for lender in (each for each in counts if each > index):
            if lacks > 0:
                users.append((index, lender))
                lacks -= counts[lender]
        if lacks > 0:
            lacking[index] = lacks
    if lacking:
        largest = max(lacking, key=lacking.__getitem__)
        counts[largest] = lacking[largest]
        users += [(index, largest) for index in lacking]
    names = {
        index: f"container-{index}-request-{sorted(containers[index].requests).index(resource)}" for index in counts
    }
    return ExtendedNeed(
        resource,
        tuple([Request(names[index], Option(class_name, count=count)) for index, count in counts.items()]),
        tuple([(containers[user].name, names[owner]) for user, owner in users]),
    )
