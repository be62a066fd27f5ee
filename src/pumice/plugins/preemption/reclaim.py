"""Reclaim: a queue within its share takes back room from queues above theirs.

A pod may be placed by reclaim only if its queue is then not above its share, and evicted only while its queue is.
Shares are compared in the resources that are scarce, which may differ from one pod to the next, so a queue is also held
to those over which it has lost pods. Thus a victim cannot force its way back.

A share of a flavor comes before any plain share. A queue that is within one takes from all that are above their share
of that flavor, which is none unless it is stated, and nobody takes from it there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from pumice.api.node_flavor import is_by_flavor, split_flavor
from pumice.api.quantity import Amounts
from pumice.api.requests import is_extended
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import Queue
from pumice.cluster.residents import VictimScope
from pumice.framework.sharing import Condition, Obstacle, PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.plugins.preemption.lost_work import LostWork
from pumice.plugins.preemption.reclaim_guard import ReclaimGuard
from pumice.plugins.preemption.scarcity import Scarcity

_PRIORITY_RANGE = 2**32
_AFTER_ALL_BORROWERS = 2**48


@dataclass(frozen=True)
class Reclamation:
    """The arguments of `Reclaim`."""

    spares_gangs: bool = False
    ancestor_levels: int = 0  # so many ancestors may stand in for a queue that is not within its own share


class Reclaim(PreemptionRule):
    """The rule by which a queue evicts the pods of other queues, its lenders."""

    name = "reclaim"
    reason = "Reclaimed"
    is_firm = True

    def __init__(self, cluster: Cluster, args: Reclamation | None = None) -> None:
        super().__init__(cluster)
        cluster.queues.reclaims = True
        rules = args or Reclamation()
        self.spares_gangs = rules.spares_gangs
        self._levels = rules.ancestor_levels
        self._guard = cluster.shared(ReclaimGuard)
        self._lost_work = cluster.shared(LostWork)
        self._scarcity = Scarcity(cluster)
        self._lenders: dict[Queue, None] = {}
        self._round = self._scarcity_round = -1
        self._lenders_as_of: Hashable = None
        self._slack: Hashable = None  # as of then
        self._owed: list[str] = []  # the shares of flavors that gave the claim, when a `claimant` was last found

    def could_apply(self, unit: PendingUnit) -> bool:
        return len(self.cluster.queues.by_name) > 2

    def eligibility(self, unit: PendingUnit) -> Hashable | None:
        if not self.could_apply(unit):
            return None
        self._find_lenders()
        claimant = self.claimant(unit) if self._lenders else None
        if claimant is None:
            return None
        others = [queue for queue in self._lenders if claimant not in queue.path]
        one_of_each_parent = {queue.parent: queue for queue in others}
        is_within = {
            parent: self._branch_is_within(unit, each, unit.demand) for parent, each in one_of_each_parent.items()
        }
        lenders = frozenset([(queue, is_within[queue.parent]) for queue in others])
        return (claimant, lenders, *self._owed, self._scarcity.for_unit(unit)) if lenders else None

    def slack(self) -> Hashable:
        """A lender or a branch that takes more, or comes to deserve less, can spare more pods."""
        if self._slack is None:
            shares = {each: self.shares.deserved(each) for lender in self._lenders for each in lender.path[:-1]}
            self._slack = tuple(
                [each.held(name) - due.get(name, 0) for each, due in shares.items() for name in list(each.used)]
            )
        return self._slack

    def covers(self, unit: PendingUnit) -> Callable[[Placement], bool]:
        self._scarcity.for_unit(unit)  # now, before a trial has removed any victim
        lenders = dict(self.scope(unit))
        return lambda victim: victim.job is not None and victim.job.queue in lenders

    def scope(self, unit: PendingUnit) -> VictimScope:
        claimant = self.claimant(unit)
        return frozenset([(queue, math.inf) for queue in self._lenders if claimant not in queue.path])

    def lasting_scope(self, unit: PendingUnit) -> tuple[VictimScope, list[Obstacle]]:
        self._find_lenders()
        scope = frozenset([(queue, math.inf) for queue in self._lenders if queue is not unit.job.queue])
        return scope, [Condition(self._has_no_lender_but, (frozenset(self._lenders),))]

    def obstacle(self, unit: PendingUnit) -> Obstacle | None:
        conditions = [Condition(self.would_be_over_share, (unit.job.queue, *each)) for each in self.decisive(unit)]
        conditions += [Condition(self._has_no_lenders, ()), Condition(self.has_no_claim, (unit,))]
        return next((each for each in conditions if each.stands(())), None)

    def decisive(self, unit: PendingUnit) -> Amounts:
        """The parts of its demand of which any one, if it is above the share, leaves it no claim."""
        if unit.flavors is None:
            return unit.demand
        has_flavor_share = any(self._by_flavor(each, unit.demand) for each in unit.job.queue.path)
        return () if has_flavor_share else _plain(unit.demand)

    def has_no_claim(self, unit: PendingUnit) -> bool:
        self._refresh_scarcity()
        return self._claimant(unit, unit.demand, adding=True) is None

    def lack_of_lenders(self) -> Obstacle | None:
        return Condition(self._has_no_lenders, ()) if self._has_no_lenders() else None

    def would_be_over_share(self, queue: Queue, resource: str, amount: int) -> bool:
        """Whether so much more of what the whole cluster is short of would leave it no claim."""
        for each in queue.path[:-1][: self._levels + 1]:
            if each.held(resource) + amount <= self.shares.deserved(each).get(resource, math.inf):
                return False
        self._refresh_scarcity()
        return resource in self._scarcity.everywhere

    def spares_its_like(self, unit: PendingUnit, victim: Placement) -> bool:
        assert victim.job is not None
        branch, amounts = _branch(victim.job.queue, unit), victim.charged
        return any(self._is_within(unit, each, amounts) for each in branch[: self._levels + 1])

    def allows(self, unit: PendingUnit, victims: Sequence[Placement]) -> bool:
        assert victims[0].job is not None
        queue = victims[0].job.queue
        return not self.spares_its_like(unit, victims[0]) and all(
            queue.held(name) - taken >= guaranteed
            for name, guaranteed in queue.spec.guarantee.items()
            if (taken := sum(amount for victim in victims for used, amount in victim.charged if used == name))
        )

    def is_last_resort(self, unit: PendingUnit, victim: Placement) -> bool:
        assert victim.job is not None
        amounts = victim.charged
        return self._branch_is_within(unit, victim.job.queue, amounts) and self._a_branch_borrows(unit, amounts)

    def approves(self, unit: PendingUnit, placed: Sequence[Placement]) -> bool:
        return self.ends_within(unit, placed, unit.job.queue.path[-1])

    def claimant(self, unit: PendingUnit) -> Queue | None:
        """The queue whose share gives the unit its claim."""
        queue = self._claimant(unit, unit.demand, adding=True)
        stated = self._by_flavor(queue, unit.demand) if queue and unit.flavors else []
        self._owed = (
            [name for name, _ in stated] if queue and self._within_flavors(queue, unit.demand, adding=True) else []
        )
        return queue

    def ends_within(self, unit: PendingUnit, placed: Sequence[Placement], branch: Queue | None) -> bool:
        """Whether the placed unit still has a claim, by the share of this queue or of one below it."""
        # A launcher is judged by all that its gang takes, since it may ask for nothing of which the queue has a share.
        plain = tuple({name: 0 for each in placed for name, _ in each.amounts}.items())
        charges = {plain + each.by_flavor for each in placed}
        if self._owed:  # the pods that take none of that, such as a launcher, come with the rest
            charges = {tuple((name, 0) for name in self._owed)}
        claimants = (self._claimant(unit, amounts, adding=False) for amounts in charges)
        return all(each is not None and branch in each.path for each in claimants)

    def note_taken(self, placed: Sequence[Placement], victims: Sequence[Placement]) -> None:
        self._guard.note(placed, victims)
        scarce = self._scarcity.for_pods([each.pod for each in placed])
        for queue, amounts in {(victim.job.queue, victim.amounts) for victim in victims if victim.job is not None}:
            deserved = self.shares.deserved(queue)
            above = [name for name, _ in amounts if queue.held(name) > deserved.get(name, math.inf)]
            self._guard.note_loss(queue, scarce.intersection(above) or above, placed[0].pod)

    def victim_tier(self, unit: PendingUnit, victim: Placement) -> int:
        """Branches above their share give first. Then the nearest relatives, and then the queues of lowest priority.

        Where lost work counts, near and far relatives are alike, so that there are more victims to choose among.
        """
        assert victim.job is not None
        queue = victim.job.queue
        distance = 0 if self._lost_work.is_counted else sum(each not in queue.path for each in unit.job.queue.path)
        is_within = self._branch_is_within(unit, queue, victim.charged)
        return is_within * _AFTER_ALL_BORROWERS + distance * _PRIORITY_RANGE + queue.spec.priority

    def _claimant(self, unit: PendingUnit, amounts: Amounts, *, adding: bool) -> Queue | None:
        """The unit's queue, or the nearest ancestor allowed to stand in for it, that is within its share."""
        lost, charged = self._guard.lost_over(unit.job.queue), amounts
        amounts = _plain(charged) if self.cluster.flavors.in_use else charged
        for queue in unit.job.queue.path[:-1][: self._levels + 1]:
            if (
                len(amounts) < len(charged)
                and (is_within := self._within_flavors(queue, charged, adding=adding)) is not None
            ):
                if is_within:
                    return queue
                continue
            deserved = self.shares.deserved(queue)
            fits = [queue.held(name) + adding * size <= deserved[name] for name, size in amounts if name in deserved]
            if not any(fits):  # in this case and the next it does not matter what is scarce
                continue
            if all(fits):
                return queue
            compared = self._compared(unit, queue, amounts)
            compared = [each for each in compared if each[0] in self._scarcity.everywhere] or compared
            again = [each for each in amounts if each[0] in lost and each[0] in deserved]
            if compared and all(queue.held(name) + adding * size <= deserved[name] for name, size in compared + again):
                return queue
        return None

    def _by_flavor(self, queue: Queue, amounts: Amounts) -> list[tuple[str, int]]:
        """Those of the amounts that are on a flavor of which the queue has a share."""
        return [each for each in amounts if each[0] in queue.spec.deserved and is_by_flavor(each[0])]

    def _within_flavors(self, queue: Queue, amounts: Amounts, *, adding: bool) -> bool | None:
        """Whether it is within its shares of flavors. None if it has none, or has plain shares of what it is above."""
        stated, deserved = self._by_flavor(queue, amounts), self.shares.deserved(queue)
        above = [name for name, size in stated if queue.held(name) + adding * size > queue.spec.deserved[name]]
        if stated and not above:
            return True
        return None if all(split_flavor(name)[0] in deserved for name in above) else False

    def _compared(self, unit: PendingUnit, queue: Queue, amounts: Amounts) -> list[tuple[str, int]]:
        """Of what a pod uses and the queue deserves: what is scarce, or else its devices, or else all."""
        deserved = self.shares.deserved(queue)
        stated = [each for each in amounts if each[0] in deserved and not is_by_flavor(each[0])]
        if len(stated) < 2:
            return stated
        scarce = self._scarcity.for_unit(unit)
        return (
            [each for each in stated if each[0] in scarce]
            or [each for each in stated if is_extended(each[0])]
            or stated
        )

    def _is_within(self, unit: PendingUnit, queue: Queue, amounts: Amounts) -> bool:
        deserved = self.shares.deserved(queue)
        if self.cluster.flavors.in_use:
            if owed := [name for name, _ in amounts if name in self._owed]:
                return all(queue.held(name) <= deserved.get(name, 0) for name in owed)
            if (is_within := self._within_flavors(queue, amounts, adding=False)) is not None:
                return is_within
            amounts = _plain(amounts)
        within = {name: queue.held(name) <= deserved[name] for name, _ in amounts if name in deserved}
        if not any(within.values()):
            return False
        return all(within.values()) or all(within[name] for name, _ in self._compared(unit, queue, amounts))

    def _branch_is_within(self, unit: PendingUnit, lender: Queue, amounts: Amounts) -> bool:
        """Whether the lender has only borrowed from its relatives, and not from the unit's side of the tree."""
        return len(lender.path) > 2 and any(self._is_within(unit, each, amounts) for each in _branch(lender, unit)[1:])

    def _a_branch_borrows(self, unit: PendingUnit, amounts: Amounts) -> bool:
        """Whether some lender is above its share all the way up, and holds room that the unit could use."""
        return any(
            lender is not unit.job.queue
            and any(map(lender.held, self._owed or dict(self._compared(unit, unit.job.queue, amounts))))
            and not any(self._is_within(unit, each, amounts) for each in _branch(lender, unit))
            and lender in self._scarcity.queues_in_the_way(unit)
            for lender in self._lenders
        )

    def _may_lend(self, queue: Queue) -> bool:
        if not (queue.priorities and queue.spec.reclaimable):
            return False
        deserved = self.shares.deserved(queue)
        return any(queue.held(name) > deserved.get(name, 0) for name in queue.shared_resources() if name != "pods")

    def _has_no_lender_but(self, known: frozenset[Queue]) -> bool:
        return not any(self._may_lend(each) for each in self.cluster.queues.by_name.values() if each not in known)

    def _has_no_lenders(self) -> bool:
        # One lender that still is one settles it, without a look at every queue.
        if any(map(self._may_lend, self._lenders)):
            return False
        self._find_lenders()
        return not self._lenders

    def _refresh_scarcity(self) -> None:
        if self._scarcity_round != self.cluster.changes.round:
            self._scarcity_round = self.cluster.changes.round
            self._scarcity.refresh()

    def _find_lenders(self) -> None:
        """Within a round queues only lose what they have too much of, so the lenders need finding only once."""
        cluster = self.cluster
        state = cluster.changes.round, cluster.placements.commits, cluster.reservations.log.end
        if state == self._lenders_as_of:
            return
        self._refresh_scarcity()
        queues = self._lenders if self._round == cluster.changes.round else cluster.queues.by_name.values()
        self._round, self._lenders_as_of, self._slack = cluster.changes.round, state, None
        self._lenders = dict.fromkeys(filter(self._may_lend, queues))


def _plain(amounts: Amounts) -> Amounts:
    return tuple([each for each in amounts if not is_by_flavor(each[0])])


def _branch(queue: Queue, unit: PendingUnit) -> list[Queue]:
    """A queue and those of its ancestors that are not also the unit's."""
    return [each for each in queue.path if each not in unit.job.queue.path]
