"""What each holder is entitled to at one moment, and what it borrows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain

from pumice.accounts.figures import Holder
from pumice.api import gpu_amounts
from pumice.api.node_flavor import split_flavor
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import Queue
from pumice.framework.sharing import Shares

Entitlement = tuple[Holder, float, float]
"""A holder, the GPUs that it is entitled to, and those that it borrows."""


class Entitlements:
    """Divides what each queue deserves, and what it holds above that, among its holders by what they hold."""

    def __init__(self, cluster: Cluster, shares: Shares) -> None:
        self._cluster, self._shares = cluster, shares
        self._waiting_in: dict[Queue, str] = {}  # for queues that hold nothing and want something: a namespace

    def now(self, held: Mapping[Holder, float], charged: Mapping[str, float]) -> list[Entitlement]:
        """`charged` is what each queue's pods count as in its share, where a part of a card may count as a GPU."""
        by_queue: defaultdict[str, dict[Holder, float]] = defaultdict(dict)
        for holder, size in held.items():
            by_queue[holder.queue][holder] = size
        found, waiting_in = list[Entitlement](), dict[Queue, str]()
        for queue in self._cluster.queues.by_name.values():
            own = by_queue.get(queue.name, {})
            if queue.children or not ((deserved := self._deserved(queue)) or own):
                continue
            if own and (count := charged.get(queue.name)):
                deserved = {flavor: size * sum(own.values()) / count for flavor, size in deserved.items()}
            elif not own and any(queue.wanted.values()):
                waiting_in[queue] = self._waiting_in.get(queue) or self._namespace_waiting_in(queue)
            namespace = next(iter(own)).namespace if own else waiting_in.get(queue, "")
            found += _divided(Holder(queue.name, namespace, ""), deserved, own)
        self._waiting_in = waiting_in
        # Where no queue has a share, there is nobody to borrow from.
        return found if any(entitled for _, entitled, _ in found) else []

    def _deserved(self, queue: Queue) -> dict[str, float]:
        """GPUs by flavor. Under no flavor is what its plain share has beyond those."""
        deserved: defaultdict[str, float] = defaultdict(float)
        for name, size in self._shares.deserved(queue).items():
            resource, flavor = split_flavor(name)
            if size and (each := gpu_amounts.counted(((resource, 1),))):
                deserved[flavor] += size * each
        if plain := deserved.pop("", 0):
            deserved[""] = max(0, plain - sum(deserved.values()))
        return deserved

    def _namespace_waiting_in(self, queue: Queue) -> str:
        cluster = self._cluster
        jobs = chain((job for job, _ in cluster.waiting.values()), (gang.job for gang in cluster.gangs.values()))
        return next((job.obj.namespace for job in jobs if job is not None and job.queue is queue), "")


def _divided(idle: Holder, deserved: Mapping[str, float], held: Mapping[Holder, float]) -> Iterator[Entitlement]:
    """A share of which nothing is held goes to `idle`."""
    for flavor in {"": 0, **deserved}:
        own = {each: size for each, size in held.items() if (each.flavor if each.flavor in deserved else "") == flavor}
        share, total = deserved.get(flavor, 0), sum(own.values())
        for holder, size in own.items():
            yield holder, share * size / total, max(0, total - share) * size / total
        if share and not own:
            yield idle._replace(flavor=flavor), share, 0
