"""Choosing whole nodes to keep for a pod, or for the minimum of a gang, until enough of their pods have ended."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import nlargest
from operator import itemgetter

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.end_times import EndTimes
from pumice.cluster.gangs import Placement
from pumice.cluster.network import Domain
from pumice.cluster.nodes import Nodes
from pumice.framework.questions import Question, Scope, rejected
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.plugins.custom.adapters import CustomCheck
from pumice.policy.kube.registry import PLUGINS
from pumice.scheduler.placement.capacity import Capacity, PodSet, copies, copies_if_empty
from pumice.scheduler.placement.domains import Domains
from pumice.scheduler.placement.gang import fill_minimum, orders_to_try
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.estimates import CANDIDATES
from pumice.scheduler.preemption.plan import Plan

_FOR_RESERVATIONS = (
    *("NodeUnschedulable", "NodeName", "TaintToleration", "NodeAffinity", "NodePorts"),
    *("PodTopologySpread", "InterPodAffinity"),
)


def reserve_nodes(picker: NodePicker, unit: PendingUnit) -> Plan | None:
    for domain in _domains_to_try(picker, unit):
        if (plan := _reserve_in(domain, picker, unit)) and _waits_for_something(plan, picker, unit):
            return plan
    return None


def _waits_for_something(plan: Plan, picker: NodePicker, unit: PendingUnit) -> bool:
    """Pods that each fit alone may lack volumes or devices together. Keeping empty nodes would never cure that."""
    cluster, arrival = picker.cluster, unit.job.obj.created
    is_awaited = cluster.shared(EndTimes).is_awaited
    return any(
        any(is_awaited(uid, arrival) for uid in cluster.placements.on_row[each.row])
        or picker.reserved_ahead(each.pod, each.row)
        for each in plan.placements
    )


def _reserve_in(domain: Domain | None, picker: NodePicker, unit: PendingUnit) -> Plan | None:
    cluster, gang, pods = picker.cluster, unit.gang, unit.pods
    for order in orders_to_try(cluster, pods):
        with cluster.trial() as trial:
            choices = _NodeChoices(picker, unit, domain)

            def place(pod: Pod, pod_class: PodClass, choices: _NodeChoices = choices) -> Placement | None:
                if placement := choices.take(pod, pod_class):
                    trial.place(placement)
                return placement

            if unit.is_minimum and gang is not None:
                placed = fill_minimum(picker, gang, order, place)
                if gang.is_ready:
                    return Plan(placed, [])
            elif placement := place(pods[0], picker.pod_class(pods[0])):
                return Plan([placement], [])
    return None


def _domains_to_try(picker: NodePicker, unit: PendingUnit) -> Iterator[Domain | None]:
    """Nodes that its hard limits would not let a gang use together must not be kept: two such gangs would deadlock."""
    if (gang := unit.gang) is None or gang.layout is None:
        yield None
        return
    domains = Domains(picker, gang)
    tree = domains.tree
    if any(tree.limit(policy.network_topology) < tree.top.tier for policy in gang.layout.policies):
        return
    pod_set = PodSet.of(unit)
    if tree.limit(pod_set.topology) >= tree.top.tier:
        yield None
        return
    [(pod_class, count)] = domains.classes(unit.pods).most_common(1)
    if_empty = copies_if_empty(dict(pod_class.amounts), picker.cluster.nodes)
    if_empty *= pod_class.framework.static_fit(pod_class) & picker.cluster.shared(_Unreserved).current()
    slots = domains.room.slots(pod_class)
    trials = picker.domain_choice.eviction_trials

    def roomiest(at_most: Vector) -> list[Domain]:
        large_enough = [
            (free, domain)
            for tier in domains.allowed(pod_set, tree.top)
            for domain, most, free in zip(tier.domains, tier.sum(at_most), tier.sum(slots), strict=True)
            if most >= min(pod_set.least, count)
        ]
        return [domain for _, domain in nlargest(trials, large_enough, itemgetter(0))]

    first = roomiest(if_empty)
    yield from filter(None, [domains.reserved(pod_set, tree.top), *first])
    if len(first) == trials:
        in_time = np.minimum(if_empty, _slots_after_waiting(unit, pod_class))
        yield from (domain for domain in roomiest(in_time) if domain not in first)


def _slots_after_waiting(unit: PendingUnit, pod_class: PodClass) -> Vector:
    """How many such pods each node could take once the pods that are worth waiting for have ended.

    It reads all those pods, so it is only for after the likeliest nodes have failed.
    """
    table, now, arrival = unit.cluster.nodes, unit.cluster.now, unit.job.obj.created
    end_times = unit.cluster.shared(EndTimes)
    soon = end_times.counted_on_by(arrival, before=now + max(end_times.patience, now - arrival) + 1)
    room = {name: table.resource(name).free.astype(float) for name, _ in pod_class.amounts}
    for placement in [each.placement for each in soon if end_times.is_awaited(each.uid, arrival)]:
        for name, amount in placement.pod.spec.requests.charge:
            if name in room:
                room[name][placement.row] += amount
    return copies(dict(pod_class.amounts), room.__getitem__, len(table))


class _Unreserved:
    """The nodes on which nothing is reserved."""

    def __init__(self, cluster: Cluster) -> None:
        self._table, self._reservations = cluster.nodes, cluster.reservations
        self._position = NEVER
        self._rows_as_of = NEVER, 0
        self._mask: Mask

    def current(self) -> Mask:
        table, reservations = self._table, self._reservations
        names = reservations.log.since(self._position)
        if names is None or self._rows_as_of != (table.log.end, len(table)):
            self._mask = ~Nodes(table).named(reservations.on_node)
        else:
            for name in filter(table.row_of.__contains__, names):
                self._mask[table.row_of[name]] = name not in reservations.on_node
        self._position, self._rows_as_of = reservations.log.end, (table.log.end, len(table))
        return self._mask


class _NodeChoices:
    """The nodes that one attempt has chosen for the pods of a unit."""

    def __init__(self, picker: NodePicker, unit: PendingUnit, domain: Domain | None) -> None:
        self._picker, self._cluster, self._unit = picker, picker.cluster, unit
        self._domain = domain
        self._own: dict[str, Placement] = {}
        self._worth_the_wait: dict[PodClass, Mask] = {}

    def take(self, pod: Pod, pod_class: PodClass) -> Placement | None:
        row = self._as_before(pod, pod_class)
        confined = (
            pod_class if self._domain is None else self._cluster.shared(Capacity).confine(pod_class, self._domain)
        )
        if row is None and (row := self._picker.choose(pod, confined)) is None:
            row = next((row for row in self._nearest_first(pod, pod_class) if self._fits_once_empty(pod, row)), None)
        if row is None:
            return None
        self._own[pod.uid] = Placement(pod, row, self._unit.gang, (), self._unit.job)
        return self._own[pod.uid]

    def _as_before(self, pod: Pod, pod_class: PodClass) -> int | None:
        """What has come free on a node would be lost by moving to another."""
        reservation = self._cluster.reservations.by_uid.get(pod.uid)
        row = None if reservation is None else self._cluster.nodes.row_of.get(reservation.node)
        if row is None or (self._domain is not None and row not in self._domain.row_set):
            return None
        return row if self._fits_once_empty(pod, row) else None

    def _nearest_first(self, pod: Pod, pod_class: PodClass) -> Iterator[int]:
        if pod_class.refusal:
            return
        table = self._cluster.nodes
        open_to_it = pod_class.framework.static_fit(pod_class) & (
            self._cluster.shared(_Unreserved).current() | Nodes(table).among(each.row for each in self._own.values())
        )
        if self._domain is not None:
            open_to_it &= Nodes(table).among(self._domain.row_set)
        # Waiting cures a lack of room. A clash with the pods that are there makes a node not worth the wait.
        lasting = for_reservation(pod_class)
        clashes = rejected((*lasting.local, *lasting.wide), Nodes(table))
        if clashes is not None:
            open_to_it &= ~clashes
        shortfall = np.zeros(len(table))
        for name, amount in pod_class.amounts:
            column = table.resource(name)
            allocatable = column.allocatable.astype(float)
            for each in self._own.values():
                allocatable[each.row] -= dict(each.amounts).get(name, 0)
            open_to_it &= allocatable >= amount
            shortfall += np.maximum(amount - column.free.astype(float), 0) / max(amount, 1)
        order = table.name_order()
        rows = np.flatnonzero(open_to_it) if order is None else order[open_to_it[order]]
        if pod_class not in self._worth_the_wait:
            yield from _nearest(rows, shortfall)
            if len(rows) <= CANDIDATES:
                return
            self._worth_the_wait[pod_class] = _slots_after_waiting(self._unit, pod_class) > 0
        yield from _nearest(rows[self._worth_the_wait[pod_class][rows]], shortfall)

    def _fits_once_empty(self, pod: Pod, row: int) -> bool:
        """Of the pods that are worth waiting for. Those of its own gang wait for it, so they stay."""
        framework = self._picker.framework(pod)
        pod_class, own = framework.pod_class(pod), self._unit.gang if self._own else None
        if not framework.static_fit(pod_class)[row]:
            return False
        is_awaited, arrival = self._cluster.shared(EndTimes).is_awaited, self._unit.job.obj.created
        residents = [each for uid, each in self._cluster.placements.on_row[row].items() if is_awaited(uid, arrival)]
        with self._cluster.trial() as trial:
            for resident in residents:
                if own is None or resident.gang is not own:
                    trial.remove(resident)
            return framework.fits_locally(pod_class, row)


def _nearest(rows: Vector, shortfall: Vector) -> list[int]:
    if len(rows) > CANDIDATES:
        rows = rows[shortfall[rows] <= np.partition(shortfall[rows], CANDIDATES)[CANDIDATES]]
    nearest: list[int] = rows[np.argsort(shortfall[rows], kind="stable")[:CANDIDATES]].tolist()
    return nearest


def for_reservation(pod_class: PodClass) -> PodClass:
    def kept(questions: Sequence[Question]) -> tuple[Question, ...]:
        return tuple(question for question in questions if _waiting_cannot_cure(question))

    scopes = kept(pod_class.steady), kept(pod_class.local), kept(pod_class.wide)
    return PodClass(pod_class.framework, list(kept(pod_class.questions)), scopes, pod_class.reads)


def _waiting_cannot_cure(question: Question) -> bool:
    """For kube-scheduler's filters that is YuniKorn's list. For the rest, it is that no pod's going has any bearing."""
    plugin, ask = question
    if plugin.name in PLUGINS:
        return plugin.name in _FOR_RESERVATIONS
    return Scope.of(plugin) is Scope.STEADY and (isinstance(plugin, CustomCheck) or not plugin.is_wide(ask))
