"""Whom a job may evict in order to come within quota, and whom Kueue would choose. Victims are whole jobs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pumice.api.quantity import Amounts
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.jobs import Job
from pumice.cluster.placements import PlacementIndex
from pumice.cluster.queues import Queue
from pumice.cluster.residents import Residents
from pumice.plugins.indexes import remove_under
from pumice.plugins.kueue.jobs import jobs_of
from pumice.plugins.kueue.quota import Ledger, cohorts_of, leaves
from pumice.plugins.preemption.lost_work import LostWork

MayGo = Callable[[Placement], bool]
"""Whether nothing but quota stands in the way of evicting a pod."""


class Running(NamedTuple):
    """A job with its pods on nodes."""

    job: Job
    placements: list[Placement]
    amounts: Amounts  # by flavor
    rank: tuple[object, ...]  # lower is evicted first


class _RunningJobs(PlacementIndex):
    """The pods of each queue that are not terminating, by job."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self.by_queue: dict[Queue, dict[str, dict[Placement, None]]] = {}

    def clear(self) -> None:
        self.by_queue.clear()

    def count(self, placement: Placement, sign: int) -> None:
        if (job := placement.job) is None or placement.pod.deleted is not None:
            return
        jobs = self.by_queue.setdefault(job.queue, {})
        if sign > 0:
            jobs.setdefault(job.obj.uid, {})[placement] = None
        else:
            remove_under(jobs, job.obj.uid, placement)
        if not jobs:
            del self.by_queue[job.queue]


def _below(policy: str, priority: int) -> float:
    if policy in ("Never", "Any"):
        return math.inf if policy == "Any" else -math.inf
    return priority + (policy == "LowerOrNewerEqualPriority")


def is_out_of_quota(cluster: Cluster, queue: Queue, priority: int, name: str, amount: int, is_fair: bool) -> bool:
    """A quick test that most waiting jobs fail: only its own queue's jobs could go for it, and they hold too little."""
    tree = jobs_of(cluster).tree
    if (spec := tree.cluster_queues.get(queue.name)) is None or queue.problem or queue.reserved.get(name):
        return False
    ledger, policy = Ledger(tree.quotas), spec.preemption
    if (below := _below(policy.within_cluster_queue, priority)) > -math.inf:
        ledger.add(queue, ((name, cluster.shared(Residents).held_below(queue, below, name)),), -1)
    if not ledger.limit_in_way(queue, name, amount):
        return False
    if policy.reclaim_within_cohort == "Never" or not cohorts_of(queue):
        return True
    has_no_right = ledger.lender(queue, name, amount) is queue.path[-2]
    return has_no_right and not is_fair and policy.borrow_within_cohort.policy == "Never"


class Claim:
    """A job's claim to some amounts by flavor, as the queues' use now stands.

    Its queue has the better right against another if it is within its total below their common cohort. It may then
    take whatever its `reclaimWithinCohort` allows. Without that right it must not borrow, but by `borrowWithinCohort`.
    """

    strategies: tuple[str, ...] = ()  # of fair sharing

    def __init__(self, cluster: Cluster, job: Job, amounts: Amounts, reserved: Amounts = ()) -> None:
        """`reserved` is what the queues count for this very job already."""
        self.job, self.queue, self.amounts = job, job.queue, amounts
        self._cluster, self._rules = cluster, jobs_of(cluster)
        self.ledger = ledger = Ledger(self._rules.tree.quotas)
        ledger.add(job.queue, reserved, -1)
        self.policy = self._rules.tree.cluster_queues[job.queue.name].preemption
        self.lacking = [name for name, amount in amounts if ledger.limit_in_way(job.queue, name, amount)]
        self.contested = self.lacking or [name for name, _ in amounts]  # with quota enough, it is nodes that lack
        self.is_hopeless = any(self._is_out_of_reach(*each) for each in amounts if each[0] in self.lacking)
        self.is_in_vain = self.is_hopeless or any(
            is_out_of_quota(cluster, job.queue, job.priority, *each, bool(self.strategies)) for each in amounts
        )
        self.lenders: dict[Queue, bool] = {} if self.is_in_vain else dict(self._lenders())  # and if it has the right
        self.may_borrow = True  # whether it may end up borrowing, given the victims that were chosen

    def below(self, queue: Queue) -> float:
        """No job of that queue with this priority or more is a candidate."""
        policy = self.policy.within_cluster_queue if queue is self.queue else self.policy.reclaim_within_cohort
        return _below(policy, self.job.priority)

    def covers(self, other: Job) -> bool:
        if other.queue is not self.queue:
            return other.queue in self.lenders and other.priority < self.below(other.queue)
        if other.obj.uid == self.job.obj.uid or other.priority >= self.below(self.queue):
            return False
        return other.priority < self.job.priority or self._rules.queued_at(other) > self._rules.queued_at(self.job)

    def may_borrow_from(self, other: Job) -> bool:
        """Whether it may evict that job though its own queue then borrows."""
        rule = self.policy.borrow_within_cohort
        if other.queue is self.queue or self.lenders.get(other.queue):
            return True
        highest = math.inf if rule.max_priority_threshold is None else rule.max_priority_threshold
        return rule.policy != "Never" and other.priority < self.job.priority and other.priority <= highest

    def still_borrows(self, lender: Queue, ledger: Ledger) -> bool:
        """Whether a queue borrows, and so does each cohort between it and the one that both are in."""
        return all(ledger.borrows_any(each, self.contested) for each in lender.path if each not in self.queue.path)

    def victims(self, may_go: MayGo) -> list[Running] | None:
        """The jobs whose going gives it the quota. None if there are none such."""
        if not self.lacking:
            self.may_borrow = self.ledger.reach(self.queue, self.amounts) > 0
            return []
        return None if self.is_in_vain else self._choose(self._candidates(may_go))

    def reach_without(self, victims: Iterable[Running], names: Iterable[str]) -> int:
        """How far up the tree it would borrow some of its amounts with these gone."""
        self._count(victims := list(victims), -1)
        reach = self.ledger.reach(self.queue, tuple([each for each in self.amounts if each[0] in names]))
        self._count(victims, 1)
        return reach

    def _is_out_of_reach(self, name: str, amount: int) -> bool:
        ledger, queue = self.ledger, self.queue
        if amount > ledger.most(queue, name):
            return True
        is_owed = amount <= ledger.quotas[queue.name].total[name] or len(ledger.lender(queue, name, amount).path) > 2
        return not is_owed and not self._may_evict_to_borrow

    @property
    def _may_evict_to_borrow(self) -> bool:
        return self.policy.borrow_within_cohort.policy != "Never"

    def _lenders(self) -> Iterator[tuple[Queue, bool]]:
        ledger, amounts, inner, has_right = self.ledger, self.amounts, self.queue, False
        for cohort in cohorts_of(self.queue) if self.policy.reclaim_within_cohort != "Never" else ():
            has_right = has_right or not any(ledger.borrows(inner, *each) for each in amounts)
            amounts = tuple([(name, max(0, amount - ledger.idle_kept(inner, name))) for name, amount in amounts])
            others = (leaf for child in cohort.children if child is not inner for leaf in leaves(child))
            yield from ((each, has_right) for each in others if each.priorities and self.still_borrows(each, ledger))
            inner = cohort

    def _candidates(self, may_go: MayGo) -> list[Running]:
        """Those that it has the better right against, then the other borrowers, then its own queue's."""
        running, found = self._cluster.shared(_RunningJobs), []
        running.catch_up()
        for queue in (*self.lenders, self.queue):
            for pods in running.by_queue.get(queue, {}).values():
                job = next(iter(pods)).job
                assert job is not None
                if self.covers(job) and (each := self._running(job, list(pods))) and all(map(may_go, pods)):
                    found.append(each)
        return sorted(found, key=lambda each: (each.rank[0], not self.lenders.get(each.job.queue), each.rank))

    def _running(self, job: Job, placements: list[Placement]) -> Running | None:
        amounts = Counter[str]()
        for placement in placements:
            amounts.update(dict(placement.by_flavor))
        if amounts.keys().isdisjoint(self.lacking):
            return None
        started = min(self._cluster.latest(each.pod).status.started or math.inf for each in placements)
        lost_work = self._cluster.shared(LostWork)
        loss = lost_work.total(placements)[1] if lost_work.is_counted else 0
        rank = job.queue is self.queue, job.priority, loss, -started, -self._rules.queued_at(job), job.obj.key
        return Running(job, placements, tuple(amounts.items()), rank)

    def _choose(self, candidates: list[Running]) -> list[Running] | None:
        for may_borrow in self._attempts(candidates):
            self.may_borrow, taken = may_borrow, []
            for each in candidates:
                is_own = each.job.queue is self.queue
                is_allowed = not self.may_borrow or self.may_borrow_from(each.job)
                if is_own or (is_allowed and self.still_borrows(each.job.queue, self.ledger)):
                    self._count([each], -1)
                    taken.append(each)
                    if self._fits():
                        return self._without_needless(taken)
            self._count(taken, 1)
        return None

    def _attempts(self, candidates: list[Running]) -> tuple[bool, ...]:
        """Whether to let it borrow. If not there are more candidates, but more must go."""
        others = [self.lenders[each.job.queue] for each in candidates if each.job.queue is not self.queue]
        total = self.ledger.quotas[self.queue.name].total
        has_quota_left = all(self.ledger.use(self.queue, name) < total[name] for name in self.lacking)
        if not others or not (self._may_evict_to_borrow or has_quota_left):
            return (True,)
        return (True, False) if self._may_evict_to_borrow or any(others) else (False, True)

    def _fits(self) -> bool:
        ledger, queue = self.ledger, self.queue
        is_within = self.may_borrow or not any(ledger.borrows(queue, *each) for each in self.amounts)
        return is_within and ledger.fits(queue, self.amounts)

    def _without_needless(self, taken: list[Running]) -> list[Running]:
        """Spares those that it can, the last taken first, and puts the ledger back."""
        needed = taken[-1:]
        for each in reversed(taken[:-1]):
            self._count([each], 1)
            if not self._fits():
                self._count([each], -1)
                needed.append(each)
        self._count(needed, 1)
        return needed

    def _count(self, jobs: Iterable[Running], sign: int) -> None:
        for each in jobs:
            self.ledger.add(each.job.queue, each.amounts, sign)
