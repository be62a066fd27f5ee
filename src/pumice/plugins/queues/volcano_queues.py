"""Volcano's Queue objects as a tree, and the `capacity` plugin, which takes what they deserve from their specs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from pumice.api.errors import FieldError
from pumice.api.kinds import QUEUE
from pumice.api.quantity import Quantity, read_amounts
from pumice.api.queue import ROOT_QUEUE, Queue
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import QueueSpec
from pumice.framework.sharing import Shares


@dataclass(frozen=True)
class QueueSettings:
    """The switches of a plugin that shares the cluster among queues."""

    hierarchy: bool = False
    orders_queues: bool = True
    enforces_limits: bool = True


class Unshared(Shares):
    """With no queue plugin, queues are only names, and jobs go in one order across them."""

    name = "queues"
    orders_queues = False

    def specs(self) -> Iterator[QueueSpec]:
        for queue in self.cluster.store.of(QUEUE).values():
            yield QueueSpec(queue.name, reclaimable=queue.body.spec.reclaimable)


class VolcanoShares(Shares):
    """The base of the plugins that read Volcano's Queues."""

    def __init__(self, cluster: Cluster, args: QueueSettings | None = None) -> None:
        super().__init__(cluster)
        self.settings = args or QueueSettings()
        self.orders_queues = self.settings.orders_queues

    def spec_of(self, queue: Queue) -> QueueSpec:
        given = queue.body.spec
        limit = {
            name: amount
            for name, amount in _amounts(given.capability).items()
            if amount or name not in ("cpu", "memory")
        }
        enforced = self.settings.enforces_limits
        return QueueSpec(
            queue.name,
            weight=max(given.weight, 1),
            priority=given.priority,
            created=queue.created,
            limit=limit if enforced else {},
            guarantee=_amounts(given.guarantee.resource) if enforced else {},
            reclaimable=given.reclaimable,
            is_open=queue.body.status.state in ("", "Open"),
        )


class Capacity(VolcanoShares):
    """Shares as each Queue's `deserved` states them."""

    name = "capacity"

    def specs(self) -> Iterator[QueueSpec]:
        for queue in self.cluster.store.of(QUEUE).values():
            spec, given = self.spec_of(queue), queue.body.spec
            deserved = {name: min(size, spec.limit.get(name, size)) for name, size in _amounts(given.deserved).items()}
            deserved |= {name: size for name, size in spec.guarantee.items() if size > deserved.get(name, 0)}
            parent = given.parent if self.settings.hierarchy and given.parent else ROOT_QUEUE
            yield replace(spec, parent=parent, deserved=deserved)


def _amounts(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    """Volcano never compares `pods`. An amount that cannot be read is left out: admission has said why."""
    amounts: dict[str, int] = {}
    for name, quantity in quantities.items():
        try:
            amounts |= read_amounts({name: quantity}, "") if name != "pods" else ()
        except FieldError:
            continue
    return amounts
