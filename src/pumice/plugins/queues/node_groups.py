"""`nodegroup`: a Queue names the groups of nodes that its pods may use, prefers some, and has a limit in each."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pumice.api.errors import FieldError
from pumice.api.kinds import QUEUE
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, Quantity, read_amounts
from pumice.api.queue import Queue, QueueAffinity
from pumice.api.queue_tree import QueueTree
from pumice.api.selectors import NOTHING, Requirement, Selector
from pumice.api.wire import printable, read
from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.gangs import Placement
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import PlacementIndex
from pumice.cluster.queues import ResourceTotals, post
from pumice.framework.plugin import MAX_SCORE, Filter, Scorer

_LABEL = "volcano.sh/nodegroup-name"
_LIMITS = "volcano.sh/nodegroup-resource-limits"
_NO_AFFINITY = QueueAffinity()

# A busy Queue's status changes all the time. A change of this kind is noted only when its node groups may have.
_RULES: Kind[Any] = Kind(QUEUE.group, QUEUE.version, QUEUE.name, QUEUE.plural)


@dataclass(frozen=True)
class NodeGroupSettings:
    """The arguments of `nodegroup`."""

    strict: bool = True  # otherwise a queue with no affinity may use the nodes that are in no group
    ordered: bool = False
    hierarchy: bool = False


class _Rules(NamedTuple):
    """One queue's affinity to node groups, and its limits in them."""

    queue: str
    affinity: QueueAffinity
    limits: tuple[tuple[str, Amounts], ...] = ()  # by group
    fault: str = ""


class _Request(NamedTuple):
    """The rules of a pod's queue, with what the pod would be charged."""

    rules: _Rules
    amounts: Amounts  # only if there are limits


class _RulesByQueue:
    """The rules of each Queue, cached until one changes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tree = QueueTree(cluster.store.of(QUEUE))
        self._rules: dict[tuple[str, bool], _Rules] = {}
        cluster.watch(QUEUE, self._queue_changed)

    def of(self, pod: Pod, hierarchy: bool) -> _Rules:
        return self.of_queue(self._cluster.job_of(pod, self._cluster.gang_of(pod)).queue.name, hierarchy)

    def of_queue(self, name: str, hierarchy: bool) -> _Rules:
        key = name, hierarchy
        return self._rules.get(key) or self._rules.setdefault(key, self._read(*key))

    def _read(self, name: str, hierarchy: bool) -> _Rules:
        if (queue := self._tree.queues.get(name)) is None:
            return _Rules(name, _NO_AFFINITY)
        lineage = (queue, *self._tree.ancestors(queue)) if hierarchy else (queue,)
        given = (each.body.spec.affinity for each in lineage)
        affinity = next((each for each in given if each is not None), _NO_AFFINITY)
        try:
            limits = read((queue.annotations.get(_LIMITS) or "{}").encode(), dict[str, dict[str, Quantity]])
            return _Rules(name, affinity, tuple((group, read_amounts(each, group)) for group, each in limits.items()))
        except (FieldError, ValueError) as error:
            return _Rules(name, affinity, fault=f"queue {name} has an invalid {_LIMITS}: {printable(str(error))}")

    def _queue_changed(self, old: Queue | None, new: Queue | None) -> bool:
        if _bearing(old) == _bearing(new):
            return False
        self._rules.clear()
        self._cluster.changes.kinds.add(_RULES)
        return True


def _groups(affinity: QueueAffinity) -> set[str]:
    liked, avoided = affinity.node_group_affinity, affinity.node_group_anti_affinity
    return {*liked.required, *liked.preferred}.difference(avoided.required).union(avoided.preferred)


def _bearing(queue: Queue | None) -> object:
    return queue and (queue.body.spec.affinity, queue.body.spec.parent, queue.annotations.get(_LIMITS))


class _Usage(PlacementIndex):
    """What each queue's own pods hold in each group."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self._table = cluster.nodes
        self._node_position = NEVER
        self.clear()

    def of(self, queue: str, group: str) -> ResourceTotals:
        log, counted = self._table.log, self._counted_in
        changes, self._node_position = log.since(self._node_position), log.end
        if changes is None or any(row in counted and counted[row] != self._group(row) for row, _ in changes):
            self._position = NEVER
        self.catch_up()
        return self._held[queue, group]

    def clear(self) -> None:
        self._held: defaultdict[tuple[str, str | None], ResourceTotals] = defaultdict(lambda: defaultdict(int))
        self._counted_in: dict[int, str | None] = {}  # by row

    def count(self, placement: Placement, sign: int) -> None:
        if placement.job is not None:
            group = self._counted_in[placement.row] = self._group(placement.row)
            post(self._held[placement.job.queue.name, group], placement.pod.spec.requests.charge, sign)

    def _group(self, row: int) -> str | None:
        node = self._table.objects[row]
        return None if node is None else node.labels.get(_LABEL)


class NodeGroupFilter(Filter[_Request]):
    """The filter for a queue's node groups and its limits in them."""

    name = "nodegroup"
    reads = Reads.NODE_LABELS
    kinds = (_RULES,)
    by_template = True

    def __init__(self, cluster: Cluster, args: NodeGroupSettings) -> None:
        super().__init__(cluster)
        self._settings = args
        self._rules = cluster.shared(_RulesByQueue)
        self._usage = cluster.shared(_Usage)
        cluster.flavors.node_groups = self._nodes_of

    def _nodes_of(self, queue: str) -> Selector:
        affinity = self._rules.of_queue(queue, self._settings.hierarchy).affinity
        if affinity == _NO_AFFINITY:
            return NOTHING if self._settings.strict else Selector((Requirement(_LABEL, "DoesNotExist"),))
        return Selector((Requirement(_LABEL, "In", tuple(sorted(_groups(affinity)))),))

    def ask(self, pod: Pod) -> _Request:
        rules = self._rules.of(pod, self._settings.hierarchy)
        return _Request(rules, pod.spec.requests.charge if rules.limits else ())

    def refuse(self, ask: _Request) -> str | None:
        return ask.rules.fault or None

    def is_wide(self, ask: _Request) -> bool:
        return bool(ask.rules.limits)

    def concerns(self, ask: _Request, pod: Pod) -> bool:
        # A pod that has left may have taken its PodGroup along, so only `Changes` can tell whose it was.
        return self.cluster.queues.get(ask.rules.queue) in self.cluster.changes.accounts

    def reject(self, ask: _Request, nodes: Nodes) -> dict[str, Mask]:
        queue, affinity = ask.rules.queue, ask.rules.affinity
        grouped, column = nodes.has_label(_LABEL), nodes.table.label(_LABEL)
        if affinity == _NO_AFFINITY:
            unnamed = {f"node(s) were in a node group, and queue {queue} names none": grouped}
            return unnamed | ({"node(s) were in no node group": ~grouped} if self._settings.strict else {})
        groups = _groups(affinity)
        allowed = column.among(list(groups), nodes.rows)
        reasons = {
            "node(s) were in no node group": ~grouped,
            f"node(s) were in a node group that queue {queue} may not use": grouped & ~allowed,
        }
        for group, limit in ask.rules.limits:
            held, most = self._usage.of(queue, group), dict(limit)
            for resource, amount in ask.amounts if group in groups else ():
                if resource in most and held[resource] + amount > most[resource]:
                    reason = f"node(s) were in node group {printable(group)}, where queue {queue} is out of {resource}"
                    reasons[reason] = column.among((group,), nodes.rows)
        return reasons


class NodeGroupScore(Scorer[QueueAffinity]):
    """The score for a queue's preferred groups, always at weight 1. One that is also required passes `MAX_SCORE`."""

    name = "nodegroup"
    reads = Reads.NODE_LABELS
    kinds = (_RULES,)
    by_template = True

    def __init__(self, cluster: Cluster, args: NodeGroupSettings) -> None:
        super().__init__(cluster)
        self._settings = args
        self._rules = cluster.shared(_RulesByQueue)

    def ask(self, pod: Pod) -> QueueAffinity | None:
        affinity = self._rules.of(pod, self._settings.hierarchy).affinity
        return None if affinity == _NO_AFFINITY else affinity

    def score(self, ask: QueueAffinity, nodes: Nodes) -> Vector:
        scores: dict[str | None, int] = dict.fromkeys(ask.node_group_affinity.required, MAX_SCORE)
        preferred = list(dict.fromkeys(ask.node_group_affinity.preferred))
        for position, group in enumerate(preferred):
            left = len(preferred) - position if self._settings.ordered else len(preferred)
            scores[group] = scores.get(group, 0) + MAX_SCORE // 2 * left // len(preferred)
        avoided = ask.node_group_anti_affinity.preferred
        scores |= dict.fromkeys(avoided, -1)
        lift = 1 if avoided else 0  # no score may be negative, and only differences count
        return nodes.table.label(_LABEL).map(lambda group: scores.get(group, 0) + lift, nodes.rows, np.int32)
