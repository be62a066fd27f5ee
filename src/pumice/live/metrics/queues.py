"""The gauges of queues, under Volcano's names and in its units."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import filterfalse

from prometheus_client.core import GaugeMetricFamily, Metric

from pumice.api.node_flavor import is_by_flavor, on_flavor
from pumice.api.requests import PADDING_OF
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import Queue
from pumice.scheduler.scheduler import Scheduler

_OWN_SERIES = {"cpu": "milli_cpu", "memory": "memory_bytes"}
_UNSHARED = ("pods", *PADDING_OF.values())


def queue_metrics(scheduler: Scheduler) -> Iterator[Metric]:
    shares, root = scheduler.shares, scheduler.cluster.queues.root
    queues = list(_subtree(root))
    requested = {queue: Counter(scheduler.cluster.held_by(queue)) for queue in queues}
    for queue in queues:
        for each in queue.path:
            requested[each].update(queue.wanted)
    known = [*_OWN_SERIES, *requested[root]]

    def ceilings(queue: Queue) -> Mapping[str, float]:
        return {name: max(queue.ceiling(name), 0) for name in (*known, *queue.limit)}

    def is_overused(queue: Queue) -> bool:
        deserved = shares.deserved(queue)
        return bool(deserved) and all(queue.used[name] >= int(amount) for name, amount in deserved.items())

    yield from _amounts("allocated", "What a queue's pods hold.", queues, scheduler.cluster.held_by)
    yield from _amounts("request", "What they hold and wait for.", queues, requested.__getitem__)
    yield from _amounts("deserved", "A queue's share of the cluster.", queues, shares.deserved)
    yield from _amounts("capacity", "A queue's capability.", queues, lambda queue: queue.limit)
    yield from _amounts("real_capacity", "The most that guarantees and limits leave it.", queues, ceilings)
    yield _number("share", "The largest part of anything deserved that it holds.", queues, shares.share)
    yield _number("weight", "A queue's weight.", queues, lambda queue: queue.spec.weight)
    yield _number("overused", "1 if it holds all that it deserves.", queues, is_overused)
    if scheduler.cluster.flavors.labels:
        yield from _flavor_metrics(scheduler.cluster, queues)


def _flavor_metrics(cluster: Cluster, queues: list[Queue]) -> Iterator[Metric]:
    """In a quantity's own unit: cores, bytes and GPUs."""
    books: dict[str, tuple[str, Callable[[Queue], Mapping[str, int]]]] = {
        "allocated": ("What a queue's pods hold on a flavor.", lambda queue: queue.used),
        "deserved": ("A queue's share of a flavor.", lambda queue: queue.spec.deserved),
        "guarantee": ("What is kept for a queue on a flavor.", lambda queue: queue.spec.guarantee),
        "capability": ("The most that a queue may hold on a flavor.", lambda queue: queue.limit),
    }
    for name, (meaning, read) in books.items():
        family = GaugeMetricFamily(f"pumice_queue_flavor_{name}", meaning, labels=["queue_name", "flavor", "resource"])
        for queue in queues:
            for flavor, amounts in cluster.flavors.apart(read(queue))[1].items():
                for resource, amount in amounts.items():
                    family.add_metric([queue.name, flavor, resource], amount / (1000 if resource == "cpu" else 1))
        yield family
    family = GaugeMetricFamily(
        "pumice_flavor_allocatable", "What its schedulable nodes have.", labels=["flavor", "resource"]
    )
    for flavor in cluster.flavors.labels:
        for resource in cluster.nodes.provided():
            if amount := cluster.totals.allocatable(on_flavor(resource, flavor)):
                family.add_metric([flavor, resource], amount / (1000 if resource == "cpu" else 1))
    yield family


def _subtree(queue: Queue) -> Iterator[Queue]:
    yield queue
    for child in queue.children:
        yield from _subtree(child)


def _number(name: str, meaning: str, queues: list[Queue], read: Callable[[Queue], float]) -> Metric:
    family = GaugeMetricFamily(f"volcano_queue_{name}", meaning, labels=["queue_name"])
    for queue in queues:
        family.add_metric([queue.name], float(read(queue)))
    return family


def _amounts(
    name: str, meaning: str, queues: list[Queue], read: Callable[[Queue], Mapping[str, float]]
) -> Iterator[Metric]:
    by_queue = {queue: read(queue) for queue in queues}
    for resource, suffix in _OWN_SERIES.items():
        amounts = {queue: int(totals.get(resource, 0)) for queue, totals in by_queue.items()}
        yield _number(f"{name}_{suffix}", meaning, queues, amounts.__getitem__)
    scalars = GaugeMetricFamily(f"volcano_queue_{name}_scalar_resources", meaning, labels=["queue_name", "resource"])
    for queue, totals in by_queue.items():
        for resource in filterfalse(is_by_flavor, totals.keys() - {*_OWN_SERIES, *_UNSHARED}):
            scalars.add_metric([queue.name, resource], int(1000 * totals[resource]))  # Volcano counts thousandths
    yield scalars
