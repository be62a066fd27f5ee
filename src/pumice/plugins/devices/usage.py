"""Every card with its tenants, and whether what is free on it is of use to the pods that the cluster has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pumice.api.config_map import DEVICE_CONFIG_KEY
from pumice.api.kinds import CONFIG_MAP, POD
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.plugins.devices.adapters.config import hami_keys, is_named_like_hamis, read_config
from pumice.plugins.devices.fitting import lack
from pumice.plugins.devices.inventory import Inventory
from pumice.plugins.devices.model import Card, Demand, Room, Share, by_card, charge
from pumice.plugins.devices.pool import Pool

_MOST_REQUESTS = 64
_GONE = "is no longer registered"

_Request = tuple[Demand, int, int]
"""With the pod's CPU and memory."""


@dataclass(frozen=True, slots=True)
class Tenancy:
    """What one pod has of one card."""

    pod: Pod
    memory: int
    cores: int
    shares: tuple[Share, ...]


@dataclass(frozen=True, slots=True)
class CardUse:
    """One card, with the pods on it."""

    pool: Pool
    row: int
    node: str
    room: Room
    tenancies: list[Tenancy]


def card_uses(cluster: Cluster) -> Iterator[CardUse]:
    """By protocol and node. A card that has vanished is among them for as long as it has tenants."""
    names = cluster.nodes.names
    for pool in cluster.shared(Inventory).in_use():
        rows = pool.cards.keys() | {row for row, tenants in pool.tenants.items() if tenants}
        for row in sorted(rows, key=names.__getitem__):
            rooms = {room.card.id: (room, list[Tenancy]()) for room in pool.rooms(row)}
            for tenant in sorted(pool.tenants[row].values(), key=lambda tenant: tenant.pod.key):
                for card, shares in by_card(tenant.shares).items():
                    if card not in rooms:
                        rooms[card] = Room.of(Card(id=card, fault=_GONE), len(rooms)), []
                    room, tenancies = rooms[card]
                    tenancies.append(Tenancy(tenant.pod, *charge(shares, room.card)[:2], shares))
            yield from (CardUse(pool, row, names[row], room, tenancies) for room, tenancies in rooms.values())


def registration_warnings(cluster: Cluster) -> Iterator[str]:
    """The device ConfigMaps that are unreadable or unused, and the nodes that run a plugin and yet have no cards."""
    store = cluster.store
    if settings := cluster.shared(Inventory).settings:
        keys = hami_keys(settings, store)
        for key in dict.fromkeys((settings.config_map, *keys)):
            yield from read_config(store, [key]).faults
        used = read_config(store, keys).key
        for key, config_map in sorted(store.of(CONFIG_MAP).items()):
            if is_named_like_hamis(key) and key != used and DEVICE_CONFIG_KEY in config_map.body.data:
                where = " or ".join(settings.hami_namespaces)
                why = f"{used} is" if used else f"it is not in {where}; set deviceshare.HAMiNamespace"
                yield f"ConfigMap {key} is not used for HAMi: {why}"
    for pool in cluster.shared(Inventory).in_use():
        for name in sorted(cluster.nodes.names[row] for row, cards in pool.cards.items() if not cards):
            yield f"Node {name}: its registration for {pool.adapter.title} lists no card that can be read"


class Stranding:
    """The commonest requests of the pods that run or wait, by which a card counts as stranded."""

    def __init__(self, cluster: Cluster) -> None:
        self._table = cluster.nodes
        inventory = cluster.shared(Inventory)
        counts: dict[str, Counter[_Request]] = {}
        for pod in cluster.store.of(POD).values():
            if not pod.status.ended and (demand := inventory.demand(pod)) is not None and not demand.refusal:
                amounts = dict(pod.spec.requests.amounts)
                counts.setdefault(demand.pool, Counter())[demand, amounts.get("cpu", 0), amounts.get("memory", 0)] += 1
        self._requests = {pool: [each for each, _ in own.most_common(_MOST_REQUESTS)] for pool, own in counts.items()}

    def reason(self, use: CardUse) -> str:
        """Why none of them can use what is free on a card. Empty if one can, or if it is full or faulty."""
        room, card, requests = use.room, use.room.card, self._requests.get(use.pool.adapter.name)
        if (
            card.fault
            or not requests
            or (room.memory if card.memory else room.cores if card.cores else room.slots) <= 0
        ):
            return ""
        if room.slots <= 0:
            return f"no free {use.pool.adapter.slots}"
        if room.cores <= 0 < card.cores:
            return "no free cores"
        cpu, memory, pods = (self._table.resource(name).free_at[use.row] for name in ("cpu", "memory", "pods"))
        reason = "no pod's request fits" if room.users else ""
        for needed_cpu, needed_memory in self._fitting(use, requests):
            if needed_cpu <= cpu and needed_memory <= memory and pods >= 1:
                return ""
            reason = "the node lacks cpu, memory or room for a pod"
        return reason

    def _fitting(self, use: CardUse, requests: Iterable[_Request]) -> Iterator[tuple[int, int]]:
        adapter = use.pool.adapter
        for demand, cpu, memory in requests:
            wants = (want for way in adapter.wants_on(demand, [use.room]) for want in way)
            if any(lack(adapter, demand, want, use.room) is None for want in wants):
                yield cpu, memory
