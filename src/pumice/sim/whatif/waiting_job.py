"""One waiting job, as the search for its remedies sees it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pumice.api.node_flavor import split_flavor
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.nodes import Nodes
from pumice.cluster.queues import UsageView
from pumice.framework.questions import rejected
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit, pod_demand
from pumice.scheduler.explain.summary import scarcest_first
from pumice.scheduler.placement.capacity import copies, copies_if_empty
from pumice.scheduler.placement.nodes import NodePicker
from pumice.sim.whatif.applying import Subject
from pumice.sim.whatif.outcomes import Contender

_MOST_SHAPES = 4


@dataclass(frozen=True)
class Shape:
    """Like pods of a job."""

    pod: Pod
    count: int
    pod_class: PodClass

    @property
    def amounts(self) -> dict[str, int]:
        return dict(self.pod_class.amounts)

    @cached_property
    def per_node(self) -> Vector:
        """How many of them each node would hold if it were empty, and open to them."""
        table = self.pod_class.framework.cluster.nodes
        return copies_if_empty(self.amounts, table) * table.present

    @cached_property
    def room(self) -> Vector:
        """The same, as the nodes are now."""
        table = self.pod_class.framework.cluster.nodes
        return copies(self.amounts, lambda name: table.resource(name).free, len(table)) * table.present

    def open_but_for(self, *plugins: str) -> Mask:
        """The nodes that are open to them, whatever runs there, if these filters have no say."""
        table = self.pod_class.framework.cluster.nodes
        shut = rejected([each for each in self.pod_class.steady if each[0].name not in plugins], Nodes(table))
        is_open: Mask = (table.present.copy() if shut is None else table.present & ~shut) & (
            self.pod_class.refusal is None
        )
        return is_open


@dataclass(frozen=True)
class WaitingJob:
    """A job or a lone pod that has yet to start, with its pods."""

    obj: Object  # a Job, a PodGroup or a pod
    picker: NodePicker
    job: Job
    gang: Gang | None  # None if it is one pod that is asked about
    pods: list[Pod]  # those that wait or are yet to be made, in the order in which they are tried
    unmade: int  # how many of them are yet to be made
    lack: int  # for how many of its minimum the nodes have no room

    @property
    def cluster(self) -> Cluster:
        return self.picker.cluster

    @property
    def subject(self) -> Subject:
        obj = self.obj
        return Subject(obj.kind.api_version, obj.kind.name, obj.key, obj.uid, only_admitted=not self.pods)

    @property
    def size(self) -> int:
        """How many pods must still be placed for it to start."""
        return max(self.gang.minimum.members - self.gang.ready_count, 1) if self.gang else 1

    def is_itself(self, contender: Contender) -> bool:
        # The PodGroup that a Job has yet to make has another UID in each copy.
        return (self.job.obj if isinstance(self.obj, Pod) else self.obj).uid in contender.uids

    @cached_property
    def wanted(self) -> Amounts:
        """What its queue must have room for."""
        if self.gang is None:
            return scarcest_first(pod_demand(self.cluster, self.pods[0]))
        declared = Counter(dict(self.gang.minimum.resources) if not self.gang.ready_count else {})
        unit = PendingUnit.of_gang(self.cluster, self.gang, self.pods) if self.pods else None
        needed = Counter(dict(unit.demand or pod_demand(self.cluster, self.pods[0])) if unit else {})
        return scarcest_first(tuple((declared | needed).items()))

    @cached_property
    def own_gang(self) -> Gang | None:
        """Also for one pod that waits beyond its gang's minimum. An application's pods are separate jobs."""
        gang = self.gang or self.cluster.gang_of(self.pods[0])
        return gang if gang and gang.group else None

    @cached_property
    def open_rows(self) -> Mask:
        """The nodes that are open to any of its pods."""
        none = Nodes(self.cluster.nodes).none()
        is_open: Mask = np.logical_or.reduce([none, *(shape.open_but_for() for shape in self.shapes)])
        return is_open if self.pods else ~none

    @cached_property
    def scarce(self) -> list[str]:
        """The resources of which its nodes or its queue have too little; if none, the one that people count it in."""
        table, short = self.cluster.nodes, set[str]()
        for shape in self.shapes:
            is_open = shape.open_but_for()
            for name, size in shape.amounts.items():
                room = copies({name: size}, lambda each: table.resource(each).free, len(table))
                if room[is_open].sum(dtype=np.int64) < shape.count:
                    short.add(name)
        if excess := self.job.excess(self.wanted, UsageView.CAUTIOUS):
            short.add(split_flavor(excess.resource)[0])
        names = [name for name, _ in self.wanted] or ["pods"]
        return [name for name in names if name in short] or names[:1]

    @cached_property
    def shapes(self) -> list[Shape]:
        """The hardest to place first."""
        alike: dict[PodClass, list[Pod]] = {}
        for pod in self.pods:
            alike.setdefault(self.picker.pod_class(pod), []).append(pod)
        shapes = [Shape(pods[0], min(len(pods), self.size), pod_class) for pod_class, pods in alike.items()][
            : 4 * _MOST_SHAPES
        ]
        shapes.sort(key=lambda each: int(np.sum(each.room[each.open_but_for()], dtype=np.int64)) - each.count)
        return shapes[:_MOST_SHAPES]
