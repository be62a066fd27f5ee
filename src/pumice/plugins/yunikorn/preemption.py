"""The rules by which an application may have room that others hold.

Preemption cannot loop. A pod comes by it only while its queue stays within its guarantee, and goes by it only from
under another guarantee or none, and only while its own queue stays at or above that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from pumice.api.kinds import PRIORITY_CLASS
from pumice.api.quantity import Amounts
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import Queue, UsageView
from pumice.cluster.reservations import ReservationKind
from pumice.framework.sharing import PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.plugins.yunikorn.labels import ALLOW_PREEMPTION
from pumice.plugins.yunikorn.registry import applications_of

_RESERVATION_DELAY_SECONDS = 2


class _EvictionRule(PreemptionRule):
    """The base of YuniKorn's rules that evict, with its order of victims."""

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._applications = applications_of(cluster)
        self._properties = self._applications.tree.properties

    def victim_tier(self, unit: PendingUnit, victim: Placement) -> int:
        """Pods whose class opts out go last, and before them an application's first pod, which may be its driver."""
        its_class = self.cluster.store.get(PRIORITY_CLASS, victim.pod.spec.priority_class)
        notes = victim.pod.annotations
        if its_class is not None and ALLOW_PREEMPTION not in notes:  # YuniKorn's webhook copies it to the pod
            notes = its_class.annotations
        opts_out = notes.get(ALLOW_PREEMPTION, "").lower() == "false"
        return 2 * opts_out + self._applications.is_first_pod(victim.pod, victim.gang)


class _Claim(NamedTuple):
    """The queues from which a unit may take."""

    claimant: Queue  # the nearest queue with a guarantee: no victim comes under it too
    fence: Queue  # victims are inside it
    lenders: frozenset[Queue]


class Guarantee(_EvictionRule):
    """The rule by which a queue below its guarantee preempts."""

    name = "preemption"
    reason = "Preempted"

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        cluster.queues.reclaims = True
        self._lenders: frozenset[Queue] = frozenset()
        self._round = -1

    def could_apply(self, unit: PendingUnit) -> bool:
        return unit.pod is not None and any(each.spec.deserved for each in unit.job.queue.path)

    def due(self, unit: PendingUnit) -> float:
        assert unit.pod is not None
        return unit.pod.created + self._properties(unit.job.queue).preemption_delay

    def eligibility(self, unit: PendingUnit) -> _Claim | None:
        job, amounts = unit.job, unit.demand
        claimant = next(each for each in job.queue.path if each.spec.deserved)
        if not any(name in claimant.spec.deserved for name, _ in amounts) or not _stays_within(claimant, amounts):
            return None
        if job.needs_slot and job.excess((), UsageView.SETTLED):
            return None
        if any(account.excess(amounts, UsageView.SETTLED) for account in job.accounts):
            return None
        fence = next(each for each in job.queue.path if self._is_fence(each, amounts))
        lenders = self._find_lenders()
        is_any = any(fence in each.path and _stands_apart(each, claimant) for each in lenders)
        return _Claim(claimant, fence, lenders) if is_any else None

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        claim = self.eligibility(unit) if self.could_apply(unit) else None
        verdicts: dict[tuple[Queue, int], bool] = {}

        def covered(victim: Placement) -> bool:
            if claim is None or victim.job is None or victim.pod.is_daemon:
                return False
            key = victim.job.queue, victim.pod.priority
            if key not in verdicts:
                verdicts[key] = self._yields(unit, claim, *key)
            return verdicts[key]

        return covered

    def allows(self, unit: PendingUnit, victims: Sequence[Placement]) -> bool:
        assert victims[0].job is not None
        unshared = (each for each in victims[0].job.queue.path if each not in unit.job.queue.path)
        return _keep_their_guarantees(unshared, victims)

    def _yields(self, unit: PendingUnit, claim: _Claim, queue: Queue, priority: int) -> bool:
        if not queue.spec.reclaimable or claim.fence not in queue.path or not _stands_apart(queue, claim.claimant):
            return False
        own = unit.job.queue.path
        return self._lifted(priority, queue.path, own) <= self._lifted(unit.job.priority, own, queue.path)

    def _lifted(self, priority: int, path: Sequence[Queue], other: Sequence[Queue]) -> int:
        """A priority as it stands where two paths meet."""
        for queue in path:
            if queue not in other:
                priority = self._properties(queue).lift(priority)
        return priority

    def _is_fence(self, queue: Queue, amounts: Amounts) -> bool:
        if queue.parent is None or self._properties(queue).is_preemption_fence:
            return True
        if any(name in queue.limit and queue.held(name) + amount > queue.limit[name] for name, amount in amounts):
            return True
        return not _stays_within(queue, amounts)  # room from outside would take it past its own guarantee

    def _find_lenders(self) -> frozenset[Queue]:
        if self._round != self.cluster.changes.round:
            self._round = self.cluster.changes.round
            queues = self.cluster.queues.by_name.values()
            self._lenders = frozenset(filter(_may_lend, queues))
        return self._lenders


class OwnNode(_EvictionRule):
    """The rule by which a DaemonSet's pod may clear its one node, whatever the guarantees."""

    name = "daemonset"
    reason = "Preempted"

    def could_apply(self, unit: PendingUnit) -> bool:
        return unit.pod is not None and unit.pod.is_daemon and unit.pod.spec.required_nodes is not None

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        return None if unit.job.excess(unit.demand, UsageView.SETTLED) else self.name

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        highest = unit.job.priority
        return lambda victim: victim.job is not None and not victim.pod.is_daemon and victim.pod.priority <= highest


class OverQuota(_EvictionRule):
    """The rule that evicts from a queue which holds more than its max. The unit stands for that queue."""

    name = "quota preemption"
    reason = "OverQuota"

    def eligibility(self, unit: PendingUnit) -> Hashable:
        return True

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        def covered(victim: Placement) -> bool:
            if victim.job is None or victim.pod.is_daemon:
                return False
            return victim.job.queue.spec.reclaimable and unit.job.queue in victim.job.queue.path

        return covered

    def allows(self, unit: PendingUnit, victims: Sequence[Placement]) -> bool:
        assert victims[0].job is not None
        path = victims[0].job.queue.path
        return _keep_their_guarantees(path[: path.index(unit.job.queue) + 1], victims)


class Reservation(PreemptionRule):
    """The rule by which a pod that has waited reserves a whole node."""

    name = "reservation"
    reason = "Reserved"
    evicts = False
    reserves = ReservationKind.WHOLE_NODE

    def could_apply(self, unit: PendingUnit) -> bool:
        return unit.pod is not None and not unit.job.queue.problem

    def due(self, unit: PendingUnit) -> float:
        assert unit.pod is not None
        return unit.pod.created + _RESERVATION_DELAY_SECONDS

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        return None if unit.job.excess(unit.demand, UsageView.SETTLED) else True

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        return lambda _: False


def _stays_within(queue: Queue, amounts: Amounts) -> bool:
    guaranteed = queue.spec.deserved
    return all(queue.held(name) + amount <= guaranteed[name] for name, amount in amounts if name in guaranteed)


def _stands_apart(leaf: Queue, claimant: Queue) -> bool:
    """Two leaves that lean on one guarantee would each have a claim on the other."""
    return next((each for each in leaf.path if each.spec.deserved), None) is not claimant


def _may_lend(queue: Queue) -> bool:
    """Whether a leaf holds anything but what is guaranteed to it."""
    if not queue.priorities or not queue.spec.reclaimable:
        return False
    return any(queue.held(name) > queue.spec.deserved.get(name, 0) for name in queue.shared_resources())


def _keep_their_guarantees(queues: Iterable[Queue], victims: Sequence[Placement]) -> bool:
    """Each must be left at or above its guarantee in something that the victims use, and cross it in nothing."""
    taken: Counter[str] = Counter()
    for victim in victims:
        taken.update(dict(victim.charged))
    for queue in queues:
        spare = {name: queue.held(name) - amount for name, amount in queue.spec.deserved.items() if taken[name]}
        if spare and (max(spare.values()) < 0 or any(0 <= size < taken[name] for name, size in spare.items())):
            return False
    return True
