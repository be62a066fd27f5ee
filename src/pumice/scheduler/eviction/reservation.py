"""Choosing whole nodes to keep for a pod, or for the minimum of a gang, until enough of their pods have ended."""

from __future__ import annotations

from heapq import nlargest
from operator import itemgetter

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import Gang
from pumice.cluster.network import Domain
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import Placement
from pumice.framework.needs import Needs, rejected
from pumice.framework.sharing import Asker
from pumice.scheduler.arrangement import job_want
from pumice.scheduler.assembly import fill_minimum, orders_to_try
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.domains import Domains
from pumice.scheduler.eviction.plan import Plan
from pumice.scheduler.eviction.survey import CANDIDATES
from pumice.scheduler.predicates import for_reservation
from pumice.scheduler.room import Room, copies_if_empty


def reserve_nodes(chooser: Chooser, asker: Asker, pods: list[Pod], *, whole: bool) -> Plan | None:
    for domain in _domains_to_try(chooser, asker.gang, pods, whole):
        if plan := _reserve_in(domain, chooser, asker, pods, whole):
            return plan
    return None


def _reserve_in(domain: Domain | None, chooser: Chooser, asker: Asker, pods: list[Pod], whole: bool) -> Plan | None:
    cluster, gang = chooser.cluster, asker.gang
    for order in orders_to_try(cluster, pods):
        with cluster.trial() as trial:
            sites = _Sites(chooser, asker, domain)

            def place(pod: Pod, needs: Needs, sites: _Sites = sites) -> Placement | None:
                if placement := sites.take(pod, needs):
                    trial.place(placement)
                return placement

            if whole and gang is not None:
                placed = fill_minimum(chooser, gang, order, place)
                if gang.is_ready:
                    return Plan(placed, [])
            elif placement := place(pods[0], chooser.judge(pods[0]).needs(pods[0])):
                return Plan([placement], [])
    return None


def _domains_to_try(chooser: Chooser, gang: Gang | None, pods: list[Pod], whole: bool) -> list[Domain | None]:
    """Nodes that its hard limits would not let a gang use together must not be kept: two such gangs would deadlock."""
    if gang is None or gang.layout is None:
        return [None]
    domains = Domains(chooser, gang)
    tree = domains.tree
    if any(tree.limit(policy.network_topology) < tree.top.tier for policy in gang.layout.policies):
        return []
    want = job_want(chooser, gang, pods, whole=whole)
    if tree.limit(want.topology) >= tree.top.tier:
        return [None]
    [(needs, count)] = domains.classes(pods).most_common(1)
    if_empty = copies_if_empty(dict(needs.amounts), chooser.cluster.nodes)
    if_empty *= needs.judge.steady_fit(needs) & chooser.cluster.shared(_Unreserved).current()
    slots = domains.room.slots(needs)
    large_enough = [
        (free, domain)
        for tier in domains.allowed(want, tree.top)
        for domain, most, free in zip(tier.domains, tier.sum(if_empty), tier.sum(slots), strict=True)
        if most >= min(want.least, count)
    ]
    roomiest = [domain for _, domain in nlargest(chooser.domain_choice.eviction_trials, large_enough, itemgetter(0))]
    return list(filter(None, [domains.promised(want, tree.top), *roomiest]))


class _Unreserved:
    """The nodes on which nothing is promised."""

    def __init__(self, cluster: Cluster) -> None:
        self._table, self._promises = cluster.nodes, cluster.promises
        self._position = NEVER
        self._rows_as_of = NEVER, 0
        self._mask: Mask

    def current(self) -> Mask:
        table, promises = self._table, self._promises
        names = promises.log.since(self._position)
        if names is None or self._rows_as_of != (table.log.end, len(table)):
            self._mask = ~Nodes(table).named(promises.on_node)
        else:
            for name in filter(table.row_of.__contains__, names):
                self._mask[table.row_of[name]] = name not in promises.on_node
        self._position, self._rows_as_of = promises.log.end, (table.log.end, len(table))
        return self._mask


class _Sites:
    def __init__(self, chooser: Chooser, asker: Asker, domain: Domain | None) -> None:
        self._chooser, self._cluster, self._asker = chooser, chooser.cluster, asker
        self._domain = domain
        self._own: dict[str, Placement] = {}

    def take(self, pod: Pod, needs: Needs) -> Placement | None:
        row = self._as_before(pod, needs)
        confined = needs if self._domain is None else self._cluster.shared(Room).confine(needs, self._domain)
        if row is None and (row := self._chooser.choose(pod, confined)) is None:
            row = next((row for row in self._nearest_first(pod, needs) if self._fits_once_empty(pod, row)), None)
        if row is None:
            return None
        self._own[pod.uid] = Placement(pod, row, self._asker.gang, (), self._asker.job)
        return self._own[pod.uid]

    def _as_before(self, pod: Pod, needs: Needs) -> int | None:
        """What has come free on a node would be lost by moving to another."""
        promise = self._cluster.promises.by_uid.get(pod.uid)
        row = None if promise is None else self._cluster.nodes.row_of.get(promise.node)
        if row is None or (self._domain is not None and row not in self._domain.row_set):
            return None
        return row if self._fits_once_empty(pod, row) else None

    def _nearest_first(self, pod: Pod, needs: Needs) -> list[int]:
        if needs.refusal:
            return []
        table = self._cluster.nodes
        open_to_it = needs.judge.steady_fit(needs) & (
            self._cluster.shared(_Unreserved).current() | Nodes(table).among(each.row for each in self._own.values())
        )
        if self._domain is not None:
            open_to_it &= Nodes(table).among(self._domain.row_set)
        # Waiting cures a lack of room. A clash with the pods that are there makes a node not worth the wait.
        lasting = for_reservation(needs)
        clashes = rejected((*lasting.local, *lasting.wide), Nodes(table))
        if clashes is not None:
            open_to_it &= ~clashes
        shortfall = np.zeros(len(table))
        for name, amount in needs.amounts:
            column = table.resource(name)
            allocatable = column.allocatable.astype(float)
            for each in self._own.values():
                allocatable[each.row] -= dict(each.amounts).get(name, 0)
            open_to_it &= allocatable >= amount
            shortfall += np.maximum(amount - column.free.astype(float), 0) / max(amount, 1)
        order = table.name_order()
        rows = np.flatnonzero(open_to_it) if order is None else order[open_to_it[order]]
        if len(rows) > CANDIDATES:
            rows = rows[shortfall[rows] <= np.partition(shortfall[rows], CANDIDATES)[CANDIDATES]]
        nearest: list[int] = rows[np.argsort(shortfall[rows], kind="stable")[:CANDIDATES]].tolist()
        return nearest

    def _fits_once_empty(self, pod: Pod, row: int) -> bool:
        """A DaemonSet's pods never end, and nor do those of a gang that is waiting for the rest."""
        judge = self._chooser.judge(pod)
        needs, own = judge.needs(pod), self._asker.gang if self._own else None
        if not judge.steady_fit(needs)[row]:
            return False
        with self._cluster.trial() as trial:
            for resident in list(self._cluster.placements.on_row[row].values()):
                if not resident.pod.is_daemon and (own is None or resident.gang is not own):
                    trial.remove(resident)
            return judge.fits_locally(needs, row)
