"""The gauges of shared cards, under the names that Volcano's and HAMi's dashboards use."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric

from pumice.cluster.cluster import Cluster
from pumice.plugins.devices.adapters import hami, vgpu
from pumice.plugins.devices.usage import CardUse, Tenancy, card_uses

_MIB = 2**20
_Samples = Mapping[tuple[str, ...], float]


class _Gauge(NamedTuple):
    """A metric of devices, and how to read it."""

    name: str
    meaning: str
    labels: tuple[str, ...]
    read: Callable[[CardUse], _Samples]  # by the values of the labels that follow the card's and the node's


def _memory_used(use: CardUse) -> int:
    return sum(each.memory for each in use.tenancies)


def _cores_used(use: CardUse) -> int:
    return sum(each.cores for each in use.tenancies)


def _by_pod_name(use: CardUse, field: str) -> _Samples:
    """Volcano's labels have no namespace, so pods of one name add up."""
    sums: dict[tuple[str, ...], float] = {}
    for each in use.tenancies:
        sums[each.pod.name,] = sums.get((each.pod.name,), 0) + getattr(each, field)
    return sums


def _volcano(name: str, meaning: str, read: Callable[[CardUse], _Samples], *more: str) -> _Gauge:
    return _Gauge(f"volcano_vgpu_device_{name}", meaning, ("devID", "NodeName", *more), read)


def _hami(name: str, meaning: str, read: Callable[[CardUse], float]) -> _Gauge:
    labels = "device_uuid", "node", "device_index", "device_type"
    return _Gauge(f"hami_gpu_{name}", meaning, labels, lambda u: {(str(u.room.index), u.room.card.model): read(u)})


def _hami_pod(name: str, meaning: str, read: Callable[[Tenancy], float]) -> _Gauge:
    def by_pod(use: CardUse) -> _Samples:
        return {(each.pod.namespace, each.pod.name): read(each) for each in use.tenancies}

    return _Gauge(f"hami_vgpu_{name}", meaning, ("device_uuid", "node", "namespace", "pod"), by_pod)


_GAUGES = {
    vgpu.NAME: (
        _volcano("shared_number", "Containers on a card.", lambda use: {(): use.room.users}),
        _volcano("allocated_memory", "A card's memory that is given out.", lambda use: {(): _memory_used(use)}),
        _volcano("allocated_cores", "A card's cores that are given out.", lambda use: {(): _cores_used(use)}),
        _volcano("memory_limit", "A card's memory.", lambda use: {(): use.room.total_memory}),
        _volcano(
            "memory_allocation_for_a_certain_pod", "A pod's memory.", lambda u: _by_pod_name(u, "memory"), "podName"
        ),
        _volcano("core_allocation_for_a_certain_pod", "A pod's cores.", lambda u: _by_pod_name(u, "cores"), "podName"),
    ),
    hami.NAME: (
        _hami("shared_count", "Containers on a card.", lambda use: use.room.users),
        _hami("memory_allocated_bytes", "A card's memory that is given out.", lambda use: _memory_used(use) * _MIB),
        _hami("memory_limit_bytes", "A card's memory.", lambda use: use.room.total_memory * _MIB),
        _hami("core_allocated_ratio", "A card's cores that are given out.", _cores_used),
        _hami("core_limit_ratio", "A card's cores.", lambda use: use.room.total_cores),
        _hami_pod("memory_allocated_bytes", "A pod's memory.", lambda tenancy: tenancy.memory * _MIB),
        _hami_pod("core_allocated_ratio", "A pod's cores.", lambda tenancy: tenancy.cores),
    ),
}


def device_metrics(cluster: Cluster) -> Iterator[Metric]:
    families: dict[str, GaugeMetricFamily] = {}
    for use in card_uses(cluster):
        for name, meaning, labels, read in _GAUGES.get(use.pool.adapter.name, ()):
            if name not in families:
                families[name] = GaugeMetricFamily(name, meaning, labels=labels)
            for more, value in read(use).items():
                families[name].add_metric((use.room.card.id, use.node, *more), value)
    yield from families.values()
