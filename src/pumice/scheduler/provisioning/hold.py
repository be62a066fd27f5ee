"""The room that is kept for a gang while its nodes come, one by one."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Container
from typing import NamedTuple, cast

import numpy as np

from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.requests import is_extended
from pumice.api.times import format_time
from pumice.cluster.changes import Changes, Reads
from pumice.cluster.gangs import Gang
from pumice.cluster.nodes import Nodes
from pumice.cluster.reservations import Hold, ReservationKind
from pumice.framework.unit import PendingUnit
from pumice.scheduler.backlog.buckets import QueuedUnit
from pumice.scheduler.placement.capacity import Capacity
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.provisioning.requests import Answer, Stage
from pumice.scheduler.scheduler import Scheduler

_DEVICE_LABEL = re.compile("accelerator|gpu", re.IGNORECASE)
_EARLY_SECONDS = 60  # a node can come before the answer is written
_NODE_PODS = Reads.NODE_PODS.value


class Grant(NamedTuple):
    """A gang whose request the autoscaler has taken up."""

    unit: QueuedUnit
    asked_at: float
    answer: Answer
    end: float


class ProvisioningHold(Hold):
    """New nodes, whole, and the free room on older ones that the autoscaler has counted on.

    An autoscaler does not say which nodes it added for whom. So a gang is given those made from `new_since` on that
    suit its pods, and no more of them than its pods need. Of the older nodes it may have those in `old_nodes`.
    """

    plugin = "ProvisioningRequest"

    def __init__(
        self, picker: NodePicker, unit: PendingUnit, new_since: float, old_nodes: Container[str], end: float
    ) -> None:
        super().__init__(owner=unit.owner, kind=ReservationKind.PROVISIONING, job=unit.job, pod=unit.pods[0], end=end)
        self._picker, self._cluster, self._table = picker.past_holds(), picker.cluster, picker.cluster.nodes
        self._new_since = new_since
        self._kept: dict[int, Counter[str]] = {}
        # Backfill's hold is not asked whom it blocks: it may be out of date until the next attempt.
        self._others = {
            row
            for hold in self._cluster.reservations.node_holds
            if hold.kind <= self.kind and hold.owner is not self.owner
            for row in hold.rows
        }
        self.rows = self._kept.keys()
        alike: dict[object, list[Pod]] = {}
        for pod in unit.least_pods:
            alike.setdefault(picker.pod_class(pod), []).append(pod)
        for pods in alike.values():
            if lacking := self._keep_room(pods[0], len(pods), old_nodes):
                self._keep_starting_nodes(pods[0], lacking)
        self.node_names = frozenset(self._table.names[row] for row in self.rows)
        self._whole = set(filter(self._is_new, self.rows))

    def blocks(self, pod: Pod, row: int) -> bool:
        if row not in self._kept or pod.is_daemon or (gang := self._cluster.gang_of(pod)) is self.owner:
            return False
        if (job := self._cluster.job_of(pod, gang)).queue is self.job.queue and job.priority > self.job.priority:
            return False  # it would otherwise wait for the gang to start, and then evict it
        if (own := self._cluster.reservations.by_uid.get(pod.uid)) and own.node == self._table.names[row]:
            return False
        kept, resource = self._kept[row], self._table.resource
        return row in self._whole or any(
            name in kept and resource(name).free_at[row] - amount < kept[name]
            for name, amount in pod.spec.requests.charge
        )

    def keeps(self, row: int, resource: str) -> float:
        return math.inf if row in self._whole else self._kept[row][resource]

    def reason_for(self, pod: Pod) -> str:
        return f"node(s) were reserved for {self.job.obj!r} until its new nodes come or {format_time(self.end)}"

    @property
    def notice(self) -> str:
        return f"Room is reserved for it on {len(self.rows)} node{'s' * (len(self.rows) != 1)}."

    def _keep_room(self, pod: Pod, count: int, old_nodes: Container[str]) -> int:
        """Returns for how many such pods there is none yet."""
        picker, table = self._picker, self._table
        pod_class, charge = picker.pod_class(pod), dict(pod.spec.requests.charge)
        slots = self._cluster.shared(Capacity).slots(pod_class)
        rows = [row for row in np.flatnonzero(slots).tolist() if self._is_new(row) or table.names[row] in old_nodes]
        for row in sorted(rows, key=lambda row: (not self._is_new(row), table.names[row])):
            if not count:
                break
            if row in self._others or picker.blocking(pod, row) or picker.reserved_ahead(pod, row):
                continue
            kept = self._kept.get(row) or Counter[str]()
            left = (
                (table.resource(name).free_at[row] - kept[name]) // size for name, size in pod_class.amounts if size
            )
            if (taken := int(min([count, slots.item(row), *left]))) > 0:
                kept.update({name: taken * size for name, size in charge.items()})
                self._kept[row], count = kept, count - taken
        return count

    def _keep_starting_nodes(self, pod: Pod, count: int) -> None:
        """A node is Ready before its device plugin is, and meanwhile other pods could take its CPUs."""
        devices = [name for name, _ in pod.spec.requests.amounts if is_extended(name)]
        required, table = pod.spec.required_nodes, self._table
        rows = Nodes(table).satisfying(required) & table.present if required else table.present
        starting = [
            row
            for row in (np.flatnonzero(rows).tolist() if devices else ())
            if self._is_new(row)
            and row not in self._others
            and not any(table.resource(name).allocatable_at[row] for name in devices)
            and any(map(_DEVICE_LABEL.search, cast(Node, table.objects[row]).labels))
        ]
        for row in sorted(starting, key=table.names.__getitem__)[:count]:
            self._kept.setdefault(row, Counter())

    def _is_new(self, row: int) -> bool:
        return cast(Node, self._table.objects[row]).created >= self._new_since


class Holds:
    """The holds of all grants. They are worked out again when a node or a grant changes, the first grant first."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.by_gang: dict[Gang | None, tuple[ProvisioningHold, Answer]] = {}
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self._as_of: object = None

    def update(self, grants: list[Grant]) -> None:
        scheduler, reservations, row_of = self._scheduler, self._cluster.reservations, self._cluster.nodes.row_of
        if (state := (self._cluster.nodes.log.end, grants)) == self._as_of:
            return
        self._as_of, before, self.by_gang = state, self.by_gang, {}
        for hold, _ in before.values():
            if hold.rows:
                reservations.remove_hold(hold)
        released: list[str] = []
        for unit, asked_at, answer, end in grants:
            former, former_answer = before.pop(unit.gang, (None, None))
            had = former.node_names if former else frozenset()
            # Only the room that was free when the autoscaler counted it is kept, and not what comes free later.
            counted = () if answer.stage is not Stage.ADDED else had if answer == former_answer else row_of
            hold = ProvisioningHold(scheduler.picker, unit, max(asked_at, answer.since - _EARLY_SECONDS), counted, end)
            self.by_gang[unit.gang] = hold, answer
            if hold.rows:
                reservations.add_hold(hold)
            if hold.node_names != had:
                released += had - hold.node_names
                scheduler.backlog.report_again(unit)
        released += [name for hold, _ in before.values() for name in hold.node_names]
        self._wake_for([name for name in sorted(released) if name in row_of])
        scheduler.timers.set(self, min((grant.end for grant in grants), default=None))

    def _wake_for(self, nodes: list[str]) -> None:
        """At once, so that those who wait get the room in their order."""
        cluster = self._cluster
        for name in nodes:
            cluster.reservations.log.append(name)
            cluster.changes.touch(cluster.nodes.row_of[name], _NODE_PODS)
        self._scheduler.backlog.wake_for(Changes(nodes={cluster.nodes.row_of[name]: _NODE_PODS for name in nodes}))
