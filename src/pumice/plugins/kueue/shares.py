"""Kueue's tree as the policy's shares: which queue's first job is tried next, and on which flavor."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import IntEnum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pumice.api.kinds import RESOURCE_FLAVOR
from pumice.api.kueue import KueueSettings
from pumice.api.node_flavor import FlavorLabels, FlavorSet
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.api.queue import ROOT_QUEUE
from pumice.api.requests import is_extended
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import Queue, QueueSpec
from pumice.framework.sharing import Shares
from pumice.framework.unit import PendingUnit, demand_of
from pumice.plugins.kueue.claims import Claim
from pumice.plugins.kueue.fair_sharing import FairClaim
from pumice.plugins.kueue.jobs import KueueJobs
from pumice.plugins.kueue.quota import Ledger
from pumice.plugins.queues.flavors import FlavorFilter

T = TypeVar("T")


class Way(IntEnum):
    """How a job can come by its quota on a flavor, the best first."""

    FITS = auto()
    RECLAIMS = auto()  # from other queues alone
    PREEMPTS = auto()
    WAITS = auto()  # it has a claim, but no victims would do
    CANNOT = auto()


class Option(NamedTuple):
    """A flavor for a job."""

    sets: list[FlavorSet]  # the nodes on which it would be charged to that flavor
    way: Way
    reach: int  # how far up the tree it borrows what it lacks, once any victims have gone
    widest_reach: int  # the same of all its resources
    amounts: Amounts


class KueueShares(Shares):
    """Each queue deserves its nominal quota. Queues take turns, and in a turn those that need not borrow go first."""

    name = "kueue"
    takes_turns = True

    def __init__(self, cluster: Cluster, args: KueueSettings) -> None:
        super().__init__(cluster)
        self.settings = args
        self.jobs = cluster.jobs.rules = KueueJobs(cluster)
        self.tree = self.jobs.tree
        self._known: dict[Hashable, Any] = {}  # of one unit, in one state of the cluster
        self._known_as_of: object = None
        cluster.queues.builtin = (ROOT_QUEUE,)
        cluster.queues.reclaims = True  # so that work which cannot be evicted does not borrow

    def specs(self) -> Iterator[QueueSpec]:
        yield from self.tree.specs()
        yield QueueSpec(self.jobs.unmanaged, reclaimable=False, shares=False)
        self.jobs.forget_queues()

    def flavors(self) -> FlavorLabels:
        return {name: each.body.spec.node_labels for name, each in self.cluster.store.of(RESOURCE_FLAVOR).items()}

    def manages(self, queue: Queue) -> bool:
        return not queue.problem and queue.name in self.tree.cluster_queues

    def rank_in_turn(self, unit: PendingUnit) -> tuple[Any, ...]:
        queue = unit.job.queue
        if not self.manages(queue) or not (options := self.options(unit)):
            return ()
        if not self.settings.fair_strategies:
            return (options[0].widest_reach,)
        ledger, amounts = Ledger(self.tree.quotas), options[0].amounts
        ledger.add(queue, amounts)
        branches = queue.path[-3::-1]  # from below the top cohort down
        return tuple([(ledger.borrows_any(each, dict(amounts)), ledger.share(each)) for each in branches])

    def is_kept_for(self, first: PendingUnit, unit: PendingUnit) -> bool:
        """Whether a unit needs quota that the first job of a StrictFIFO queue waits for, and could not take back."""
        queue, quota = first.job.queue, self.tree.quotas[first.job.queue.name]
        if self.tree.cluster_queues[queue.name].preemption.reclaim_within_cohort == "Any":
            return False
        ahead, own = self.options(first)[:1], self.options(unit)[:1]
        if not (ahead and own) or ahead[0].way is not Way.WAITS or own[0].way >= Way.WAITS:
            return False
        claim = self._claim(unit, own[0].sets[0])  # a new one, since its ledger is changed
        for victim in claim.victims(lambda _: True) or ():
            claim.ledger.add(victim.job.queue, victim.amounts, -1)
        for name, amount in ahead[0].amounts:
            most = quota.total[name] + (quota.borrowing_limit.get(name, math.inf) if ahead[0].widest_reach else 0)
            kept = min(amount, most - Ledger(self.tree.quotas).use(queue, name))
            claim.ledger.add(queue, ((name, int(max(kept, 0))),))
        return not claim.ledger.fits(claim.queue, claim.amounts)

    def claim(self, unit: PendingUnit, flavors: FlavorSet | None) -> Claim:
        """To the quota that a unit would take on such nodes. With None, on any, if it is charged alike on all."""
        return self._remembered(self._claim, unit, flavors)

    def _remembered(self, work_out: Callable[..., T], unit: PendingUnit, *more: Hashable) -> T:
        """One attempt asks the same of each rule and flavor many times."""
        cluster = self.cluster
        if cluster.placements.has_uncommitted:
            return work_out(unit, *more)
        counts = cluster.placements.commits, cluster.changes.round, cluster.queues.version
        state = counts, cluster.reservations.edits.end, cluster.nodes.log.end, unit.job, unit.pods, unit.pod_classes
        if state != self._known_as_of:
            self._known, self._known_as_of = {}, state
        if (key := (work_out, *more)) not in self._known:
            self._known[key] = work_out(unit, *more)
        found: T = self._known[key]
        return found

    def _claim(self, unit: PendingUnit, flavors: FlavorSet | None) -> Claim:
        if flavors is None and len(by_charge := self.nodes_by_charge(unit)) == 1:
            flavors = by_charge[0][0]
        cluster, job, reserved = self.cluster, unit.job, Counter[str]()
        for uid in cluster.reservations.by_uid.keys() & {pod.uid for pod in unit.pods}:
            reserved.update(dict(cluster.reservations.by_uid[uid].by_flavor))
        amounts = cluster.flavors.amounts(job.queue, flavors or (), _demand_on_one_flavor(unit))
        kind = FairClaim if self.settings.fair_strategies else Claim
        claim = kind(cluster, job, tuple([each for each in amounts if each[1]]), tuple(reserved.items()))
        if isinstance(claim, FairClaim):
            claim.strategies = self.settings.fair_strategies
        return claim

    def options(self, unit: PendingUnit) -> list[Option]:
        """The flavors that a unit could use, the one that its queue's `flavorFungibility` chooses first."""
        return self._remembered(self._options, unit)

    def _options(self, unit: PendingUnit) -> list[Option]:
        rule = self.tree.cluster_queues[unit.job.queue.name].flavor_fungibility

        def preference(option: Option) -> tuple[int, ...]:
            evicts_first = option.way is not Way.FITS and rule.when_can_preempt != "TryNextFlavor"
            borrows_first = not option.reach or rule.when_can_borrow != "TryNextFlavor"
            if option.way < Way.WAITS and (option.way is Way.FITS or evicts_first) and borrows_first:
                return (0,)  # the search stops at the first such
            if rule.preference == "PreemptionOverBorrowing":
                return 1, option.way is Way.CANNOT, option.reach, option.way
            return 1, option.way, option.reach

        return sorted((self._option(unit, sets) for sets in self.nodes_by_charge(unit)), key=preference)

    def nodes_by_charge(self, unit: PendingUnit) -> list[list[FlavorSet]]:
        """The nodes that it could use, in the order of its queue's flavors. Other queues' flavors may split those."""
        queue, flavors, found = unit.job.queue, self.cluster.shared(FlavorFilter), dict[Amounts, list[FlavorSet]]()
        if unit.pod_classes:
            sets = flavors.reachable(max(unit.pod_classes, key=lambda each: _has_devices(each.amounts)))
        else:
            sets = [each for each in self.cluster.flavors.sets if each not in flavors.barred(queue, unit.demand)]
        for each in sorted(sets, key=partial(_listed, queue)):
            found.setdefault(self.cluster.flavors.amounts(queue, each, unit.demand), []).append(each)
        return list(found.values())

    def _option(self, unit: PendingUnit, sets: list[FlavorSet]) -> Option:
        claim = self.claim(unit, sets[0])
        victims = claim.victims(lambda _: True)
        if victims is None:
            way = Way.CANNOT if claim.is_hopeless else Way.WAITS
        elif any(each.job.queue is claim.queue for each in victims):
            way = Way.PREEMPTS
        else:
            way = Way.RECLAIMS if victims else Way.FITS
        reach, widest = (claim.reach_without(victims or (), names) for names in (claim.contested, dict(claim.amounts)))
        return Option(sets, way, reach, widest, claim.amounts)


def _demand_on_one_flavor(unit: PendingUnit) -> Amounts:
    """Beside pods with devices, those with none may have another flavor."""
    with_devices: list[Pod] = [pod for pod in unit.pods if _has_devices(pod.spec.requests.amounts)]
    return demand_of(unit.cluster, with_devices) if 0 < len(with_devices) < unit.size == len(unit.pods) else unit.demand


def _has_devices(amounts: Sequence[tuple[str, int]]) -> bool:
    return any(is_extended(name) for name, _ in amounts)


def _listed(queue: Queue, flavors: FlavorSet) -> list[int]:
    """Where such nodes stand in each of the queue's lists of flavors."""
    groups = (group.flavors for group in queue.spec.flavor_groups)
    return [next((place for place, name in enumerate(group) if name in flavors), len(group)) for group in groups]
