"""Ways to more room for a job, as adjustments: more nodes, or permission to use some that are there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import partial

import numpy as np

from pumice.api.constraints import Toleration
from pumice.api.node import CORDON_TAINT, Node, Taint
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.capacity import PodSet
from pumice.scheduler.placement.domains import Domains
from pumice.sim.whatif.changes import AddNodes, DropNodeSelector, Tolerate, Uncordon
from pumice.sim.whatif.search import Adjustment, switch
from pumice.sim.whatif.waiting_job import Shape, WaitingJob

_TAINTS, _CORDONS, _AFFINITY = "TaintToleration", "NodeUnschedulable", "NodeAffinity"
_MOST_OF_A_SORT = 2
_MOST_NEW_NODES = 2000
_LARGEST_GUESS = 10_000  # a dry run makes each new node, and a minimum may be in the billions
# They mark a node that is broken, on its way out or the control plane's. Tolerating one is no advice to give.
_NOT_TO_TOLERATE = (
    "node.kubernetes.io/",
    "node-role.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
)


def best_domain(waiting: WaitingJob, worth: Vector) -> Mask:
    """Of the widest domains that the job may have, the one whose nodes are worth most together."""
    gang, nodes = waiting.gang, Nodes(waiting.cluster.nodes)
    if gang is not None and gang.layout is not None and gang.layout.topology and gang.layout.topology.is_hard:
        domains = Domains(waiting.picker, gang)
        for tier in domains.allowed(
            PodSet.of(PendingUnit.of_gang(waiting.cluster, gang, waiting.pods)), domains.tree.top
        )[-1:]:
            return nodes.among(tier.domains[int(np.argmax(tier.sum(worth)))].rows.tolist())
    return ~nodes.none()


def more_nodes(waiting: WaitingJob, others: int, ahead: Mapping[str, int]) -> Iterator[list[Adjustment]]:
    """One for each of the commonest kinds of node that could hold its pods.

    `others` is how many other pods wait, and `ahead` is what the jobs ahead of it in line ask for.
    """
    shape, table = waiting.shapes[0], waiting.cluster.nodes
    is_open = shape.open_but_for() & (shape.per_node > 0)
    if not is_open.any():
        is_open = shape.open_but_for(_TAINTS) & (shape.per_node > 0)
    is_open &= best_domain(waiting, (np.minimum(shape.room, waiting.size) + 1e-3) * is_open)
    kinds: dict[Hashable, list[Node]] = {}
    for node in _nodes(waiting, is_open):
        if _untolerated(waiting, node) is not None:
            # Like machines differ by a few pages of memory.
            size = tuple((name, amount >> 30 if amount >> 30 else amount) for name, amount in node.allocatable)
            kinds.setdefault((size, node.taints), []).append(node)
    for nodes in sorted(kinds.values(), key=len, reverse=True)[:_MOST_OF_A_SORT]:
        model = min(nodes, key=lambda node: node.name)
        guess = -(-waiting.lack // int(shape.per_node[table.row_of[model.name]])) or 1
        if guess > _LARGEST_GUESS:
            continue
        most = max(guess, min(waiting.size + others, _MOST_NEW_NODES))
        more = max((-(-ahead.get(name, 0) // size) for name, size in model.allocatable if size), default=0)
        yield [
            Adjustment(partial(AddNodes, model.name), guess, most, more),
            *_tolerating(_untolerated(waiting, model) or ()),
        ]


def other_nodes(waiting: WaitingJob) -> Iterator[list[Adjustment]]:
    """Nodes that have room for its pods, and are shut to them for one reason."""
    tolerations = list(_tolerations(waiting))
    cordons = list(_uncordoning(waiting))
    yield from (_tolerating(taints) for taints in tolerations)
    yield from ([adjustment] for adjustment in cordons)
    if len(tolerations) + len(cordons) > 1:
        yield [*cordons, *_tolerating(tuple({taint: None for taints in tolerations for taint in taints}))]
    for shape in waiting.shapes[:1]:
        keys = shape.pod.json()["spec"].get("nodeSelector") or {}
        if keys and _gained(shape, _AFFINITY).any():
            yield [switch(DropNodeSelector(key)) for key in sorted(keys)]


def _tolerations(waiting: WaitingJob) -> Iterator[tuple[Taint, ...]]:
    room: Counter[tuple[Taint, ...]] = Counter()
    for shape in waiting.shapes:
        for node in _nodes(waiting, _gained(shape, _TAINTS)):
            if taints := _untolerated(waiting, node):
                room[taints] += min(int(shape.room[waiting.cluster.nodes.row_of[node.name]]), shape.count)
    return (taints for taints, _ in room.most_common(_MOST_OF_A_SORT))


def _uncordoning(waiting: WaitingJob) -> Iterator[Adjustment]:
    shape, row_of = waiting.shapes[0], waiting.cluster.nodes.row_of
    cordoned = [
        node for node in _nodes(waiting, _gained(shape, _TAINTS, _CORDONS)) if node.unschedulable and node.ready
    ]
    usable = [node.name for node in cordoned if _untolerated(waiting, node) == ()]
    names = sorted(usable, key=lambda name: (-shape.room[row_of[name]], name))
    if names:
        slots = np.cumsum([shape.room[row_of[name]] for name in names])
        guess = min(int(np.searchsorted(slots, waiting.lack)) + 1, len(names))
        yield Adjustment(lambda count: Uncordon(tuple(names[:count])), guess, len(names))


def _gained(shape: Shape, *plugins: str) -> Mask:
    gained: Mask = shape.open_but_for(*plugins) & ~shape.open_but_for() & (shape.room > 0)
    return gained


def _untolerated(waiting: WaitingJob, node: Node) -> tuple[Taint, ...] | None:
    """The taints that keep some of its pods off a node, a cordon apart. None if one should go on doing so."""
    taints = tuple(
        taint
        for taint in node.taints
        if taint.effect != "PreferNoSchedule"
        and not (taint.key == CORDON_TAINT and node.unschedulable)
        and not all(shape.pod.spec.tolerations.tolerate(taint) for shape in waiting.shapes)
    )
    return None if any(taint.key.startswith(_NOT_TO_TOLERATE) for taint in taints) else taints


def _tolerating(taints: tuple[Taint, ...]) -> list[Adjustment]:
    return [switch(Tolerate(Toleration(each.key, "Equal", each.value, each.effect))) for each in taints]


def _nodes(waiting: WaitingJob, mask: Mask) -> list[Node]:
    objects = waiting.cluster.nodes.objects
    return [node for row in np.flatnonzero(mask).tolist() if (node := objects[row]) is not None]
