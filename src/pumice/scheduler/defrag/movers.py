"""Which running jobs may be moved for a waiting one, and what each would lose."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from pumice.api.checkpoints import Checkpoints, declared_checkpoints, declared_movable
from pumice.api.errors import FieldError
from pumice.api.gpu_amounts import weight
from pumice.api.kinds import NODE, POD
from pumice.api.node import is_lost
from pumice.api.pod import Pod, PodStatus
from pumice.api.times import parse_time
from pumice.cluster.gangs import Gang, Placement, as_one_job
from pumice.cluster.jobs import Job
from pumice.cluster.queues import UsageView
from pumice.framework.unit import PendingUnit
from pumice.plugins.preemption.budgets import DrainBudgets
from pumice.scheduler.defrag.replacement import why_not_replaced, why_not_together
from pumice.scheduler.preemption.terminating import is_slow
from pumice.scheduler.scheduler import Scheduler

MOVED_AT = "scheduling.pumice/moved-at"
"""Written with the binding of a moved job's new pods, so that every later leader leaves them alone."""

REST_SECONDS = 24 * 3600
_BINDING_SECONDS = 10
UNDECLARED = "it declares neither checkpoints nor that it is movable"

Work = list[tuple[float, float, Checkpoints]]
"""For each pod of a job: its GPUs, when it started, and when it saves."""


@dataclass(eq=False)
class Mover:
    """A lone pod or a whole gang that may be moved."""

    job: Job
    gang: Gang | None  # if it moves as one
    placements: list[Placement]
    work: Work
    now: float

    def lost(self, at: float | None = None) -> float:
        """In GPU-seconds: now, or `at` a later time."""
        return sum([gpus * saves.unsaved_seconds(started, self.now, at) for gpus, started, saves in self.work])

    @cached_property
    def gpus(self) -> float:
        return sum([gpus for gpus, _, _ in self.work])

    @cached_property
    def cost(self) -> float:
        """Above 0, so that of jobs that have just saved, the fewest and smallest are moved."""
        return self.lost() + self.gpus

    @cached_property
    def successors(self) -> list[Pod]:
        return [successor_of(each.pod) for each in self.placements]


def successor_of(pod: Pod) -> Pod:
    """A copy that stands for the pod that will replace it."""
    return replace(pod, uid=f"moved {pod.uid}", node_name="", deleted=None, status=PodStatus())


class Movers:
    """The jobs that may be moved for one unit, now. Each is looked at when it is first asked for.

    Judging them is most of a search's cost. So the lone pods that were movable `before` are taken to be so still, and
    those that a plan uses must then be confirmed.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        unit: PendingUnit,
        before: dict[Placement, Work] | None = None,
        *,
        assumes_movable: bool = False,
    ) -> None:
        self._before = {} if before is None else before
        self.refusals: dict[Gang | Placement, str] = {}  # why each of the others may not
        self.next_lapse = math.inf  # when time alone first lifts one of those
        self._scheduler, self._cluster, self._unit = scheduler, scheduler.cluster, unit
        self._assumes_movable = assumes_movable  # those that declare nothing
        self._known: dict[Gang | Placement, Mover | None] = {}
        self._budgets = scheduler.cluster.shared(DrainBudgets)
        self._budgets.catch_up()
        terminating = scheduler.cluster.placements.terminating.values()  # before a search takes them off
        self._leaving = Counter(each.pod.controller.uid for each in terminating if each.pod.controller)

    @property
    def count(self) -> int:
        """Of those that have been looked at, how many may be moved."""
        return len(self._known) - len(self.refusals)

    def of(self, placement: Placement) -> Mover | None:
        gang = as_one_job(placement.gang)
        if (key := gang or placement) not in self._known:
            job, work = placement.job, None if gang else self._before.get(placement)
            if job and work and job.priority <= self._unit.job.priority:
                found: Mover | str = Mover(job, None, [placement], work, self._cluster.now)
            else:
                found = self._judge(gang, list(gang.placements.values()) if gang else [placement])
            if isinstance(found, str):
                self.refusals[key] = found
            elif gang is None and found.work[0][1] < found.now:  # or it may be yet to start
                self._before[placement] = found.work
            self._known[key] = None if isinstance(found, str) else found
        return self._known[key]

    def confirms(self, movers: Iterable[Mover]) -> bool:
        return not any(isinstance(self._judge(each.gang, each.placements), str) for each in movers)

    def are_too_many(self, movers: Collection[Mover]) -> bool:
        """Whether jobs that may each be moved may not be moved together."""
        pods = (each.pod for mover in movers for each in mover.placements)
        return self._breaks_a_budget(movers) or bool(why_not_together(self._cluster.store, pods, self._leaving))

    def _breaks_a_budget(self, movers: Iterable[Mover]) -> bool:
        """Nobody has to be moved, so disruption budgets hold whether or not the configuration has `pdb`."""
        return bool(self._budgets.violating(each for mover in movers for each in mover.placements))

    def _judge(self, gang: Gang | None, placements: list[Placement]) -> Mover | str:
        cluster, first = self._cluster, placements[0]
        store, now, group = cluster.store, cluster.now, first.gang.group if first.gang else None
        if first.job is None or (gang and gang.foreign):
            return "it is another scheduler's"
        if first.pod.deleted is not None:
            return "it is terminating"
        pods, work, says_movable = [store.get(POD, each.pod.key) or each.pod for each in placements], [], True
        for pod, placement in zip(pods, placements, strict=True):
            said, saves = declared_movable(pod, group, store), declared_checkpoints(pod, group, store)
            if not (saves.are_declared or self._assumes_movable if said is None else said):
                return UNDECLARED if said is None else "it says that it is not movable"
            says_movable &= bool(said)
            work.append((weight(placement.amounts), now if pod.status.started is None else pod.status.started, saves))
        mover = Mover(first.job, gang, placements, work, now)
        return (
            self._why_it_stays(mover, pods)
            or why_not_replaced(cluster, pods, says_movable=says_movable)
            or why_not_together(store, pods, self._leaving)
            or self._why_it_would_wait(mover)
            or mover
        )

    def _why_it_stays(self, mover: Mover, pods: list[Pod]) -> str:
        cluster, unit, gang = self._cluster, self._unit, mover.gang
        if gang is not None and gang is unit.gang:
            return "it is part of the same job"
        if mover.job.priority > unit.job.priority:
            return "it has a higher priority"
        if not all(pod.node_name for pod in pods):
            self.next_lapse = min(self.next_lapse, cluster.now + _BINDING_SECONDS)
            return "it is being bound"
        if any((node := cluster.store.get(NODE, pod.node_name)) and is_lost(node) for pod in pods):
            return "one of its pods is on a lost node, and would stay Terminating"
        if gang and (gang.members != gang.placed or not gang.is_ready):
            return "not all of its pods are running"
        if (rested := max(map(_moved_at, pods)) + REST_SECONDS) > cluster.now:
            self.next_lapse = min(self.next_lapse, rested)
            return "it was moved less than a day ago"
        if any(is_slow(cluster, pod) for pod in pods):
            return "its grace period is over 10 minutes"
        if any(pod.spec.claims for pod in pods):
            return "no devices can be reserved for a ResourceClaim that is yet to be made"
        if mover.job.queue is not unit.job.queue and not cluster.placements.inside.isdisjoint(mover.placements):
            return "it runs inside a Reservation"
        if self._breaks_a_budget([mover]):
            return "its PodDisruptionBudget allows no disruption"
        for protection in self._scheduler.preemptor.protections:
            if not protection.is_idle() and protection.protects_together(mover.placements, cluster.now):
                self.next_lapse = min(self.next_lapse, protection.next_lapse() or math.inf)
                return f"it is protected from eviction ({protection.name})"
        return ""

    def _why_it_would_wait(self, mover: Mover) -> str:
        """What would keep its new pods from starting on any node."""
        cluster, job = self._cluster, mover.job
        # A pod that runs in a queue which it may not use is charged to another. Its successor would not be.
        if problem := job.queue.problem or cluster.job_of(mover.successors[0], mover.placements[0].gang).queue.problem:
            return problem
        if limit := job.excess(tuple([(name, 0) for name, _ in mover.placements[0].charged]), UsageView.CLEARED):
            return f"it could not start again: {limit}"
        with cluster.trial() as trial:
            for placement in mover.placements if mover.gang else ():  # a gang that runs is let off some waits
                trial.remove(placement)
            again = PendingUnit(cluster, job, mover.placements[0].gang, mover.successors, mover.gang is not None)
            wait = self._scheduler.hooks.wait_for(again)
        if wait is None:
            return ""
        self.next_lapse = min(self.next_lapse, wait.until)
        return f"it could not start again: {wait.message[0].lower()}{wait.message[1:].rstrip('.')}"


def _moved_at(pod: Pod) -> float:
    if text := pod.annotations.get(MOVED_AT):
        with suppress(FieldError):
            return min(parse_time(text), pod.status.started or math.inf)
    return -math.inf
