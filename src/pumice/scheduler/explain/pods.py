"""Why a pod can or cannot start, node by node. Its trials are thrown away."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from pumice.api.pod import Pod
from pumice.api.times import format_time
from pumice.cluster.nodes import Nodes
from pumice.cluster.reservations import Reservation
from pumice.framework.unit import PendingUnit
from pumice.framework.verdicts import unavailable_message, weighted_scores
from pumice.scheduler.explain.gangs import explain_gang
from pumice.scheduler.explain.obstacles import (
    Preemption,
    beyond_room,
    held_for,
    pod_class_within,
    queue_objection,
    rejections_of,
    reserved_quota,
    would_evict,
)
from pumice.scheduler.explain.topology import bounds
from pumice.scheduler.scheduler import Scheduler


@dataclass(frozen=True, slots=True)
class NodeVerdict:
    """Why one node was rejected, or how it scored."""

    fits: bool
    plugin: str = ""
    reasons: tuple[str, ...] = ()
    scores: dict[str, int] = field(default_factory=dict)
    total: int = 0
    details: tuple[str, ...] = ()  # such as what each card lacks


@dataclass(frozen=True)
class ReservedRoom:
    """Room that a pod fits in, and that is kept for another."""

    owner: str
    kind: str
    reason: str
    end: str | None  # None if only the owner's starting, or its ceasing to be able to, ends it
    nodes: list[str]  # none for part of a queue's limit


@dataclass(frozen=True)
class PodExplanation:
    """Whether a pod could start, node by node."""

    pod: Pod
    feasible: list[str]
    best: str | None
    message: str
    nodes: dict[str, NodeVerdict]
    gates: tuple[str, ...]
    preemption: Preemption | None = None
    queue_message: str = ""  # what its queue has against it, whatever the nodes
    awaits_gang: bool = False  # its application's task groups cannot all start, and `queue_message` says why
    reservations: tuple[ReservedRoom, ...] = ()
    must_wait: bool = False  # `queue_message` is from an extension's `Wait`, and not from its queue
    beyond_room: str = ""  # if it fits nowhere: what keeps it off the nodes that have room


def explain_pod(scheduler: Scheduler, pod: Pod) -> PodExplanation:
    """Considers a pod alone. One that is already placed is treated as if it were not."""
    picker, cluster, table = scheduler.picker, scheduler.cluster, scheduler.cluster.nodes
    gang = cluster.gang_of(pod)
    unit = PendingUnit.of_pod(cluster, pod)
    with cluster.trial() as trial:
        if (own := cluster.placements.by_uid.get(pod.uid)) is not None:
            trial.remove(own)
        domain = bounds(picker, gang, pod) if gang and gang.layout else None
        found, reserved = rejections_of(picker, pod, domain)
        fitting = table.present.copy()
        verdicts: dict[int, NodeVerdict] = {}
        questions = {each[0].name: each for each in picker.pod_class(pod).questions}
        for rejection in found:
            fitting &= ~rejection.nodes
            plugin, ask = questions.get(rejection.plugin, (None, None))
            for row in np.flatnonzero(rejection.nodes).tolist():
                earlier = verdicts[row].reasons if row in verdicts else ()
                details = plugin.details(ask, row) if plugin else ()
                verdicts[row] = NodeVerdict(False, rejection.plugin, (*earlier, rejection.reason), details=details)
        rows = np.flatnonzero(fitting)
        framework = picker.framework(pod)
        columns = {
            name: values.tolist() for name, values in weighted_scores(framework, pod, Nodes(table, rows)).items()
        }
        for index, row in enumerate(rows.tolist()):
            scores = {name: values[index] for name, values in columns.items()}
            verdicts[row] = NodeVerdict(True, scores=scores, total=sum(scores.values()))
        pod_class = pod_class_within(picker, pod, domain)
        best = picker.choose(pod, pod_class)
        choice = None if len(rows) else scheduler.preemptor.as_kube_scheduler(unit, scheduler.cluster.now)
        if choice and domain and choice.row not in domain.row_set:
            choice = None
        preemption = Preemption(choice.node, sorted(victim.pod.key for victim in choice.victims)) if choice else None
        wait, cause = None, "" if len(rows) else beyond_room(picker, pod, found, reserved)
        if queue_message := queue_objection(picker, unit):
            preemption = would_evict(scheduler, unit)
            reserved = {each: [] for each in reserved_quota(unit)} | reserved
        elif wait := scheduler.hooks.wait_for(unit):
            queue_message, preemption = wait.message, None
    of_gang = (
        explain_gang(scheduler, gang).message if gang is not None and gang.placeholders and not gang.is_ready else ""
    )
    nodes = dict(sorted((table.names[row], verdict) for row, verdict in verdicts.items()))
    return PodExplanation(
        pod,
        [name for name, verdict in nodes.items() if verdict.fits],
        None if best is None else table.names[best],
        "" if len(rows) else unavailable_message(pod_class, found, table.count) + held_for(cluster, pod.uid),
        nodes,
        pod.spec.gates,
        preemption,
        of_gang or queue_message,
        bool(of_gang),
        _by_owner(reserved, table.names),
        must_wait=wait is not None,
        beyond_room=cause,
    )


def _by_owner(reserved: dict[Reservation, list[int]], names: list[str]) -> tuple[ReservedRoom, ...]:
    """A gang may have a reservation for each of its pods."""
    rooms: dict[str, ReservedRoom] = {}
    for each, rows in reserved.items():
        end = format_time(each.end) if each.end < math.inf else None
        room = ReservedRoom(repr(each.job.obj), each.kind.name.lower(), each.description, end, [])
        nodes = rooms.setdefault(room.reason, room).nodes
        nodes += [names[row] for row in rows if names[row] not in nodes[-1:]]
    return tuple(rooms.values())
