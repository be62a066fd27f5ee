"""A bounded search for a way to fit pods of several classes, for when placing them one by one has failed.

Nodes are filled one after another. Each is given, in turn, every mix of the classes to which no pod could be added,
and a state from which the remaining nodes cannot hold enough is never entered, or entered twice. That is exact, unless
the budget runs out. It sees resources and which nodes take which class, so what it finds must then be tried for real.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from heapq import nsmallest
from itertools import accumulate
from operator import sub
from typing import NamedTuple

import numpy as np

from pumice.api.constraints import Term
from pumice.api.kinds import PERSISTENT_VOLUME_CLAIM, RESOURCE_CLAIM
from pumice.api.pod import Pod
from pumice.api.storage import is_bound
from pumice.api.store import Store
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.gangs import role_of
from pumice.cluster.network import Domain, Tier
from pumice.cluster.nodes import Nodes
from pumice.framework.questions import rejected
from pumice.framework.runtime import PodClass
from pumice.scheduler.placement.capacity import Capacity, PodSet
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.open_room import OpenRoom

_BUDGET = 4000  # mixes, beyond one for each node
_MOST_CLASSES = 32
_MOST_ZONES = 4

Counts = tuple[int, ...]
"""A number for each class."""

Resources = dict[str | Term, int]
"""A term by which pods repel their like counts as a resource, of which each node has one."""


class _Class(NamedTuple):
    """Pods that ask for the same, and are interchangeable."""

    pods: list[Pod]
    role: str
    amounts: Resources
    slots: Vector


def find_assignments(picker: NodePicker, pod_set: PodSet, domain: Domain) -> list[tuple[Pod, int]]:
    """A row for each of enough of the pods; nothing if none was found."""
    cluster = picker.cluster
    grouped: dict[tuple[PodClass, str], list[Pod]] = {}
    for pod in pod_set.pods:
        grouped.setdefault((picker.pod_class(pod), role_of(pod) if pod_set.roles else ""), []).append(pod)
    if len(grouped) < 2 or len(grouped) > _MOST_CLASSES:  # pods that are all alike fit in any order, or in none
        return []
    if OpenRoom(picker, pod_set.pods).by_domain()(Tier([domain]))[0] < pod_set.least:
        return []
    classes = [
        _Class(pods, role, _amounts(pods[0], pod_class), _slots(cluster, pods[0], pod_class))
        for (pod_class, role), pods in grouped.items()
    ]
    classes.sort(key=lambda each: int(each.slots[domain.rows].sum()) / len(each.pods))
    rows = _rows_worth_trying(picker, classes, domain, len(pod_set.pods))
    mixes = _Backtracking(classes, pod_set, rows, [_free(picker, classes, pod_set, row) for row in rows]).run()
    unassigned = [iter(each.pods) for each in classes]
    row_of = {
        next(pods).uid: row
        for row, mix in zip(rows, mixes, strict=False)
        for pods, count in zip(unassigned, mix, strict=True)
        for _ in range(count)
    }
    return [(pod, row_of[pod.uid]) for pod in pod_set.pods if pod.uid in row_of]


def zones_to_gather_in(picker: NodePicker, pod_set: PodSet, domain: Domain) -> list[Domain]:
    """The first of some pods that must be near each other chooses for them all. These are the roomiest choices."""
    drawn = [pod for pod in pod_set.pods if pod.spec.terms and pod.spec.terms.near]
    if not drawn or drawn[0].spec.terms is None:
        return []
    table, room = picker.cluster.nodes, picker.cluster.shared(Capacity)
    rows = domain.rows if domain.name else np.array([table.row_of[name] for name in sorted(table.row_of)], np.intp)
    codes = table.label(drawn[0].spec.terms.near[0].topology_key).codes[rows]
    classes = Counter([picker.pod_class(pod) for pod in drawn])
    slots = np.add.reduce([room.slots(pod_class)[rows] for pod_class in classes])
    sums = np.bincount(codes, slots * (codes != 0))
    least = max(1, pod_set.least - len(pod_set.pods) + len(drawn))
    roomiest = np.argsort(-sums, kind="stable")[:_MOST_ZONES].tolist()
    return [Domain("one zone", 0, rows[codes == code]) for code in roomiest if sums[code] >= least]


def nodes_to_share_on(picker: NodePicker, pod_set: PodSet, domain: Domain) -> tuple[set[str], list[Domain]]:
    """So does the first of some pods that share a claim. These are their UIDs, and the roomiest nodes for them all."""
    if len(sharers := sharing_a_claim(picker.cluster.store, pod_set.pods)) < 2:
        return set(), []
    table, room = picker.cluster.nodes, picker.cluster.shared(Capacity)
    classes = Counter([picker.pod_class(pod) for pod in sharers])
    slots = np.add.reduce([room.slots(pod_class) for pod_class in classes])
    if (unfit := rejected(next(iter(classes)).wide, Nodes(table))) is not None:
        slots = slots * ~unfit
    rows = domain.rows[slots[domain.rows] >= max(1, pod_set.least - len(pod_set.pods) + len(sharers))].tolist()
    roomiest = nsmallest(_MOST_ZONES, rows, key=lambda row: (-slots[row], table.names[row]))
    return {pod.uid for pod in sharers}, [pinned(row) for row in roomiest]


def sharing_a_claim(store: Store, pods: list[Pod]) -> list[Pod]:
    """The most of these pods that name one claim which has no volume or devices yet."""
    users: dict[tuple[str, str], list[Pod]] = {}
    for pod in pods:
        for claim in _open_claims(store, pod) if pod.spec.claims or pod.spec.volumes else ():
            users.setdefault(claim, []).append(pod)
    return max(users.values(), key=len, default=[])


def _open_claims(store: Store, pod: Pod) -> Iterator[tuple[str, str]]:
    """The kinds and keys of a pod's claims that have no volume or devices yet."""
    for key in dict.fromkeys(use.key for use in pod.spec.volumes.claims) if pod.spec.volumes else ():
        if (storage := store.get(PERSISTENT_VOLUME_CLAIM, key)) is not None and not is_bound(storage):
            yield PERSISTENT_VOLUME_CLAIM.name, key
    for key in dict.fromkeys(entry.key for entry in pod.spec.claims):
        if (devices := store.get(RESOURCE_CLAIM, key)) is not None and devices.body.status.allocation is None:
            yield RESOURCE_CLAIM.name, key


def _amounts(pod: Pod, pod_class: PodClass) -> Resources:
    terms = () if pod.spec.terms is None else pod.spec.terms.apart
    return dict([*pod_class.amounts, *((term, 1) for term in terms if term.selector.matches(pod.labels))])


def _slots(cluster: Cluster, pod: Pod, pod_class: PodClass) -> Vector:
    """Pods that are already placed may bar a node. Only affinity and spread can be won over by placing more."""
    slots = cluster.shared(Capacity).slots(pod_class)
    if pod.spec.hard_spread or (pod.spec.terms is not None and pod.spec.terms.near):
        return slots
    unfit = rejected(pod_class.wide, Nodes(cluster.nodes))
    return slots if unfit is None else slots * ~unfit


def _rows_worth_trying(picker: NodePicker, classes: list[_Class], domain: Domain, pods: int) -> list[int]:
    """With as many nodes for each class as there are pods, every pod could have one to itself: more add nothing."""
    names, kept = picker.cluster.nodes.names, set[int]()
    for each in classes:
        rows = domain.rows[each.slots[domain.rows] > 0].tolist()
        most = pods + len(picker.cluster.reservations.on_node)
        kept.update(sorted(rows, key=names.__getitem__)[:most] if len(rows) > most else rows)
    return sorted(kept, key=lambda row: ([-int(each.slots[row]) for each in classes], names[row]))


def _free(picker: NodePicker, classes: list[_Class], pod_set: PodSet, row: int) -> Resources:
    table = picker.cluster.nodes
    names = {name for each in classes for name in each.amounts}
    free = {name: max(0, int(table.resource(name).free_at[row])) if isinstance(name, str) else 1 for name in names}
    ahead = picker.reserved_ahead(pod_set.pods[0], row)
    own = {pod.uid for pod in pod_set.pods} if ahead else set()
    for nominee in (each.pod for each in ahead if each.pod.uid not in own):
        for name, amount in nominee.spec.requests.charge:
            if name in free:
                free[name] = max(0, free[name] - amount)
    return free


class _Backtracking:
    """A depth-first search for how many pods of each class go on each node."""

    def __init__(self, classes: list[_Class], pod_set: PodSet, rows: list[int], free: list[Resources]) -> None:
        self._classes = classes
        self._pod_set = pod_set
        self._free = free
        self._slots = [[int(each.slots[row]) for row in rows] for each in classes]
        self._slots_from = [_sums_from(slots) for slots in self._slots]
        names = dict.fromkeys(name for each in classes for name in each.amounts)
        self._free_from = {name: _sums_from([each[name] for each in free]) for name in names}
        self._smallest_first = {
            name: sorted((each.amounts.get(name, 0), index) for index, each in enumerate(classes)) for name in names
        }
        self._budget = _BUDGET + len(rows)

    def run(self) -> list[Counts]:
        """The mix for each of the first nodes."""
        start = tuple(len(each.pods) for each in self._classes)
        if not self._could_finish(0, start):
            return []
        path, seen = [start], set[tuple[int, Counts]]()
        options = [self._mixes(0, start, self._free[0], ())]
        while options and self._budget > 0:
            if (mix := next(options[-1], None)) is None:
                options.pop()
                path.pop()
                continue
            node, left = len(path), tuple(map(sub, path[-1], mix))
            if self._is_enough(left):
                return [tuple(map(sub, before, after)) for before, after in zip(path, [*path[1:], left], strict=True)]
            if (node, left) not in seen and self._could_finish(node, left):
                seen.add((node, left))
                path.append(left)
                options.append(self._mixes(node, left, self._free[node], ()))
        return []

    def _mixes(self, node: int, left: Counts, free: Resources, chosen: Counts) -> Iterator[Counts]:
        index = len(chosen)
        if index == len(left):
            self._budget -= 1
            if not any(count < self._most(node, each, left, free, count) for each, count in enumerate(chosen)):
                yield chosen
            return
        amounts, most = self._classes[index].amounts, self._most(node, index, left, free, 0)
        for count in (most,) if index + 1 == len(left) else range(most, -1, -1):
            if self._budget > 0:
                rest = free | {name: free[name] - count * amount for name, amount in amounts.items()} if count else free
                yield from self._mixes(node, left, rest, (*chosen, count))

    def _most(self, node: int, index: int, left: Counts, free: Resources, placed: int) -> int:
        """How many of a class a node could have in all, if it has `placed` and so much free."""
        most = min(left[index], self._slots[index][node])
        if most <= placed:
            return most
        return min(
            [most, *(placed + free[name] // size for name, size in self._classes[index].amounts.items() if size)]
        )

    def _is_enough(self, left: Counts) -> bool:
        pod_set = self._pod_set
        if len(pod_set.pods) - sum(left) < pod_set.least:
            return False
        placed: Counter[str] = Counter()
        for each, count in zip(self._classes, left, strict=True) if pod_set.roles else ():
            placed[each.role] += len(each.pods) - count
        return all(placed[role] >= least for role, least in pod_set.roles.items())

    def _could_finish(self, node: int, left: Counts) -> bool:
        at_best = tuple([max(0, count - slots[node]) for count, slots in zip(left, self._slots_from, strict=True)])
        if node == len(self._free) or not self._is_enough(at_best):
            return False
        for name, smallest_first in self._smallest_first.items():
            lacking, needed = self._pod_set.least - len(self._pod_set.pods) + sum(left), 0
            for amount, index in smallest_first:
                count = max(0, min(lacking, left[index] - at_best[index]))
                lacking, needed = lacking - count, needed + count * amount
            if needed > self._free_from[name][node]:
                return False
        return True


def _sums_from(values: list[int]) -> list[int]:
    """For each index, and one past the last, the sum of the values from there on."""
    return list(accumulate(reversed(values), initial=0))[::-1]


def pinned(row: int) -> Domain:
    """A domain of one node."""
    return Domain("one node", 0, np.array([row], np.intp))
