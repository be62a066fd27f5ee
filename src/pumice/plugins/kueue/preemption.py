"""Kueue's preemption as a rule. Its victims for quota go first, and more of its candidates if nodes lack room."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import OverLimit, UsageView
from pumice.cluster.residents import VictimScope
from pumice.framework.sharing import Condition, Obstacle, PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.plugins.kueue.claims import Claim, MayGo, is_out_of_quota
from pumice.plugins.kueue.quota import Ledger
from pumice.plugins.kueue.shares import KueueShares
from pumice.plugins.preemption.preempt import Preempt


class KueuePreemption(PreemptionRule):
    """Evicts by a ClusterQueue's `preemption`, on one flavor at a time."""

    name = "preempt"
    reason = "Preempted"
    is_firm = True
    shares: KueueShares

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._claim: Claim | None = None  # of the unit for which `covers` was last called
        self._for_quota: set[Placement] | None = None  # its victims for quota, once they are chosen

    def could_apply(self, unit: PendingUnit) -> bool:
        if not self.shares.manages(unit.job.queue) or not unit.pods:
            return False
        policy = self.shares.tree.cluster_queues[unit.job.queue.name].preemption
        is_on = policy.within_cluster_queue != "Never" or policy.reclaim_within_cohort != "Never"
        if not is_on or self.flavors is not None:
            return is_on
        by_charge = self.shares.nodes_by_charge(unit)  # what is left to try is to mix nodes of several flavors
        return len(unit.pods) > 1 and sum(map(len, by_charge)) > 1 and (len(by_charge) == 1 or not unit.is_one_pod_set)

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        claim = self.shares.claim(unit, self.flavors)
        scope = _scope(claim)
        if claim.is_in_vain or not any(min(queue.priorities, default=below) < below for queue, below in scope):
            return None
        is_by_age = claim.policy.within_cluster_queue == "LowerOrNewerEqualPriority"
        own = unit.job.obj.uid if is_by_age or (unit.gang and unit.gang.placed) else None
        return claim.amounts, tuple(claim.lacking), scope, tuple(claim.lenders.values()), own

    def obstacle(self, unit: PendingUnit) -> Obstacle | None:
        job, is_fair = unit.job, bool(self.shares.settings.fair_strategies)
        amounts = self.shares.claim(unit, self.flavors).amounts if self.could_apply(unit) else ()
        arguments = ((self.cluster, job.queue, job.priority, *each, is_fair) for each in amounts)
        return next((Condition(is_out_of_quota, each) for each in arguments if is_out_of_quota(*each)), None)

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        claim = self._claim = self.shares.claim(unit, self.flavors)
        self._for_quota = None
        return lambda victim: victim.job is not None and claim.covers(victim.job)

    def scope(self, unit: PendingUnit) -> VictimScope:
        return _scope(self.shares.claim(unit, self.flavors))

    def victims_for_quota(self, unit: PendingUnit, may_go: MayGo) -> Sequence[Placement] | None:
        claim, self._for_quota = self._claim, None
        assert claim is not None
        if (jobs := claim.victims(may_go)) is None:
            return None
        as_it_is = Ledger(claim.ledger.quotas, UsageView.ACTUAL)
        if not jobs and claim.may_borrow and not as_it_is.fits(claim.queue, claim.amounts):
            return None  # what terminating pods give back is lent in the usual order
        victims = [placement for each in jobs for placement in each.placements]
        self._for_quota = set(victims)
        return victims

    def allows(self, unit: PendingUnit, victims: Sequence[Placement]) -> bool:
        claim, job = self._claim, victims[0].job
        assert claim is not None
        if job is None or job.queue is claim.queue or self._for_quota is None or victims[0] in self._for_quota:
            return True
        is_allowed = not claim.may_borrow or claim.may_borrow_from(job)
        return is_allowed and claim.still_borrows(job.queue, Ledger(claim.ledger.quotas))

    def excess(self, unit: PendingUnit, placed: Sequence[Placement]) -> OverLimit | None:
        """No victim may be spared that keeps it from borrowing, if it must not."""
        claim, queue = self._claim, unit.job.queue
        assert claim is not None
        ledger = Ledger(claim.ledger.quotas)
        for name, _ in () if claim.may_borrow else claim.amounts:
            if ledger.borrows(queue, name):
                return OverLimit(queue, name, ledger.held(queue, name), ledger.quotas[queue.name].total[name])
        return None

    def reason_for(self, unit: PendingUnit, victim: Placement) -> str:
        return self.reason if victim.job is None or victim.job.queue is unit.job.queue else "Reclaimed"

    def victim_tier(self, unit: PendingUnit, victim: Placement) -> int:
        return victim.job is not None and victim.job.queue is unit.job.queue


class OnChosenFlavor(KueuePreemption):
    """The same on the flavor that `flavorFungibility` chooses. It goes before the others, which are a last resort."""

    def could_apply(self, unit: PendingUnit) -> bool:
        has_choice = any(len(group.flavors) > 1 for group in unit.job.queue.spec.flavor_groups)
        return has_choice and self.flavors is not None and super().could_apply(unit)

    def victims_for_quota(self, unit: PendingUnit, may_go: MayGo) -> Sequence[Placement] | None:
        options = self.shares.options(unit)
        return super().victims_for_quota(unit, may_go) if options and self.flavors in options[0].sets else None


class WhereNodesLack(KueuePreemption):
    """The same candidates, chosen node by node: those that Kueue would choose may free quota and no room of any use."""

    def victims_for_quota(self, unit: PendingUnit, may_go: MayGo) -> Sequence[Placement] | None:
        would_do = super().victims_for_quota(unit, may_go)
        self._for_quota = set()
        return () if would_do else None


class PreemptUnmanaged(Preempt):
    """Preemption by priority among the pods that are in no ClusterQueue."""

    shares: KueueShares

    def could_apply(self, unit: PendingUnit) -> bool:
        return unit.job.queue.name == self.shares.jobs.unmanaged and super().could_apply(unit)

    def obstacle(self, unit: PendingUnit) -> Obstacle | None:
        return super().obstacle(unit) if unit.job.queue.name == self.shares.jobs.unmanaged else None


def _scope(claim: Claim) -> VictimScope:
    return frozenset([(queue, claim.below(queue)) for queue in (claim.queue, *claim.lenders)])
