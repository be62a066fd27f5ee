"""The pools of a cluster, made from the settings and the device plugins' ConfigMaps, and anew when those change."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pumice.api.kinds import CONFIG_MAP
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod, same_template
from pumice.api.quantity import Amounts
from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.plugins.devices.adapters import make_adapters, mindcluster
from pumice.plugins.devices.adapters.config import is_device_config
from pumice.plugins.devices.fitting import Ranking, choose
from pumice.plugins.devices.model import MOST_CARDS, CardAllocation, Demand, Share
from pumice.plugins.devices.pool import FAULTY, Pool
from pumice.plugins.devices.settings import DeviceSettings

DEVICE_CONFIGURATION: Kind[Any] = Kind("", "v1", "DeviceConfiguration", "")
"""Stands in `Changes.kinds` for the few ConfigMaps and quotas that matter here, so that others wake nothing."""


class Inventory:
    """All the device pools of a cluster. There is one: `cluster.shared(Inventory)`."""

    def __init__(self, cluster: Cluster) -> None:
        self.settings: DeviceSettings | None = None
        self.pools: dict[str, Pool] = {}
        self.resources: frozenset[str] = frozenset()  # a pod that requests none of them has no demand
        self.allocated_keys: frozenset[str] = frozenset()
        self.written_keys: frozenset[str] = frozenset()
        self._cluster = cluster
        self._pools_of: dict[str, list[Pool]] = {}  # by resource
        self._ordinary_as_of = NEVER, set[str]()
        self._last: tuple[Pod, int, Demand | None] | None = None

    def configure(self, settings: DeviceSettings) -> None:
        if self.settings is None:
            self.settings = settings
            self._cluster.watch(CONFIG_MAP, self._config_map_changed)
            self._cluster.expected_usage, self._cluster.totals.on_cards = self.expected_usage, self.total
            self._build()

    def demand(self, pod: Pod) -> Demand | None:
        resources = self.resources
        for name, _ in pod.spec.requests.amounts:
            if name in resources and name not in self._ordinary():
                break
        else:
            return None
        last, position = self._last, self._cluster.nodes.log.end
        if last is None or last[1] != position or not same_template(last[0], pod):
            last = self._last = pod, position, self._read(pod)
        return last[2]

    def holding(self, pod: Pod) -> CardAllocation | None:
        if self.allocated_keys.isdisjoint(pod.annotations):
            return None
        adapters = (pool.adapter for pool in self.pools.values() if pool.adapter.allocated_key in pod.annotations)
        return self._hold(tuple(share for adapter in adapters for share in adapter.shares(pod)))

    def expected_usage(self, pod: Pod) -> Amounts:
        """What a waiting pod's queue would be charged if it were given the smallest cards."""
        if (demand := self.demand(pod)) is None:
            return ()
        pool = self.pools[demand.pool]
        pool.follow_nodes()
        if demand.optional and len(pool.cards) < self._cluster.nodes.resource(pool.adapter.ordinary_resource).providers:
            return ()
        smallest = min((size for size, count in pool.memories.items() if count and size), default=0)
        shares = [
            Share(pool="", card=str(index), memory=want.memory_of(smallest), cores=want.cores, brief=want.brief)
            for want in demand.wants
            for index in range(min(want.count, MOST_CARDS))
        ]
        return pool.adapter.usage(shares)

    def total(self, parameter: str, rows: Vector) -> int:
        """How much of it the healthy cards of some nodes have."""
        total = 0
        for pool in self._pools_of.get(parameter, ()) if parameter in self._cluster.parameters else ():
            rooms = pool.arrays(rows)
            memory, cores = (int(each[rooms.kind > FAULTY].sum()) for each in (rooms.total_memory, rooms.total_cores))
            total += dict(pool.adapter.usage([Share(pool="", card="", memory=memory, cores=cores)])).get(parameter, 0)
        return total

    def offer(self, demand: Demand, row: int, ranking: Ranking | None = None) -> CardAllocation | None:
        """What a pod would hold on a node. The pool must be up to date."""
        pool = self.pools[demand.pool]
        picks = choose(pool.adapter, demand, pool.rooms(row), ranking)
        return self._hold(tuple(share for _, share in picks or ()))

    def _hold(self, shares: tuple[Share, ...]) -> CardAllocation | None:
        usage = [
            amount
            for name in dict.fromkeys(share.pool for share in shares)
            for amount in self.pools[name].adapter.usage([share for share in shares if share.pool == name])
        ]
        return CardAllocation(shares=shares, usage=tuple(sorted(usage))) if shares else None

    def in_use(self) -> Iterator[Pool]:
        """The pools that have cards or tenants, up to date."""
        for pool in self.pools.values():
            pool.catch_up()
            if pool.cards or any(pool.tenants.values()):
                yield pool

    def _ordinary(self) -> set[str]:
        """Those of `resources` that for now only ordinary device plugins advertise, such as most clusters' GPUs."""
        if self._ordinary_as_of[0] != (position := self._cluster.nodes.log.end):
            names = {name for name, pools in self._pools_of.items() if all(_is_unused(pool, name) for pool in pools)}
            self._ordinary_as_of = position, names
        return self._ordinary_as_of[1]

    def _read(self, pod: Pod) -> Demand | None:
        asked: dict[Pool, None] = {}
        for name, _ in pod.spec.requests.amounts:
            for pool in self._pools_of.get(name, ()):
                if not _is_unused(pool, name):
                    pool.follow_nodes()
                    asked[pool] = None
        demands = [demand for pool in asked if (demand := pool.adapter.demand(pod)) is not None]
        if len(demands) > 1:  # two protocols may have been given the same resource names
            demands = [demand for demand in demands if self.pools[demand.pool].cards] or demands[:1]
        if len(demands) > 1:
            titles = " and ".join(self.pools[demand.pool].adapter.title for demand in demands)
            return Demand(pool=demands[0].pool, refusal=f"the pod asks for the devices of both {titles}")
        return demands[0] if demands else None

    def _build(self) -> None:
        assert self.settings is not None
        adapters = make_adapters(self.settings, self._cluster.store)
        self.pools = {adapter.name: Pool(self._cluster, adapter) for adapter in adapters}
        self._pools_of, self._last, self._ordinary_as_of = {}, None, (NEVER, set())
        for pool in self.pools.values():
            for name in pool.adapter.resources:
                self._pools_of.setdefault(name, []).append(pool)
        self.resources = frozenset(self._pools_of)
        self.allocated_keys = frozenset(adapter.allocated_key for adapter in adapters)
        self.written_keys = frozenset(key for adapter in adapters for key in adapter.written_keys)
        self._cluster.parameters = frozenset(name for adapter in adapters for name in adapter.parameters)

    def _config_map_changed(self, old: Any, new: Any) -> bool:
        assert self.settings is not None
        cluster = self._cluster
        changed: Object = new or old
        if old is not None and new is not None and old.body == new.body:
            return False
        if is_device_config(self.settings, changed.key):
            self._build()
            cluster.start_afresh()
            cluster.changes.kinds.add(DEVICE_CONFIGURATION)
            return True
        if (pool := self.pools.get(mindcluster.NAME)) is not None:
            assert isinstance(pool.adapter, mindcluster.MindCluster)
            rows = map(cluster.nodes.row_of.get, pool.adapter.follow(old, new))
            cluster.touch_rows([row for row in rows if row is not None], Reads.NODE_ANNOTATIONS)
        return False


def _is_unused(pool: Pool, resource: str) -> bool:
    """Whether a request for it is no concern of the pool's, since no node runs that plugin."""
    if resource != pool.adapter.ordinary_resource:
        return False
    pool.follow_nodes()
    return not pool.cards
