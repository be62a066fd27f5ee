"""The gauges of queues, under Volcano's names and in its units."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric

from pumice.api.requests import PADDING_OF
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
        for resource in totals.keys() - {*_OWN_SERIES, *_UNSHARED}:
            scalars.add_metric([queue.name, resource], int(1000 * totals[resource]))  # Volcano counts thousandths
    yield scalars
