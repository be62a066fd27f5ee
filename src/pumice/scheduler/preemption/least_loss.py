"""Victims under the preset `goodput`: of those with the lowest priority, the ones that lose the least work.

A gang that falls loses all its members' work. Where its going makes room for several of the unit's pods, each of them
bears a part of that. So a gang is taken for a large unit if that is cheaper than many small jobs, and is not taken for
one last pod. A member that its gang can do without counts as losing next to nothing, so elastic gangs shrink first.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from pumice.api.gpu_amounts import weight
from pumice.cluster.gangs import Gang, Placement, as_one_job, task_priority
from pumice.plugins.nodes.gpu_faults import chance_to_fail, large_gang_gpus
from pumice.plugins.preemption.lost_work import REFRESH_SECONDS, LostWork
from pumice.scheduler.preemption.victims import Cost, Rank, Victims

_SURPLUS = 2**-20  # the part of a surplus member's loss that counts
_SECONDS_LOST_TO_A_FAULT = 2400  # by a gang that saves each hour, and takes 10 minutes to start
_MOST_AMOUNTS = 64  # that the search for the cheapest victims on one node tells apart


class _Item(NamedTuple):
    """Pods on one node that go together, what they lose, and how much of a resource they free there."""

    loss: float
    amount: float
    pods: list[Placement]


class LeastLossVictims(Victims):
    """A cost is: budgets broken, slowness and tier, the highest priority, and the work that is lost."""

    @cached_property
    def _lost_work(self) -> LostWork:
        return self.cluster.shared(LostWork)

    @cached_property
    def _gpus_of_a_pod(self) -> float:
        return max([weight(each) for each in {pod.spec.requests.charge for pod in self.unit.pods}], default=1)

    @property
    def _wait_cost(self) -> float:
        """How many of the unit's pods wait for a victim's checkpoint, for each that needs victims."""
        if not self._lost_work.longest_wait:
            return math.inf
        gang = self.unit.gang if self.unit.is_minimum else None
        return max(1, gang.minimum.members / self.most_pods_left) if gang else 1

    @property
    def cache_key(self) -> Hashable:
        return self.cluster.now // REFRESH_SECONDS, self.pods_left, self._wait_cost, self._gpus_of_a_pod

    def importance(self, victim: Placement) -> Rank:
        if self.is_terminating(victim):
            return super().importance(victim)
        pod, gang = victim.pod, self._gang_of(victim)
        if gang is None:
            gpus, seconds = self._lost_work.of(victim, self._wait_cost)
            loss = self._share(gpus, gpus * seconds)
        else:
            loss = 0 if self._is_surplus(victim) else self._share(*self._lost_work.of_gang(gang, self._wait_cost))
        priority = pod.priority if victim.job is None else victim.job.priority
        return self.tier(victim), priority, loss, pod.priority if gang is None else task_priority(pod), self.age(pod)

    def cost(self, ranks: Mapping[Placement, Rank], violations: int = 0) -> Cost:
        *worst, lost = self._cost(ranks, violations, is_shared=True)
        return *worst, lost + self._risk(next(iter(ranks)).row)

    def cost_in_all(self, ranks: Mapping[Placement, Rank], violations: int = 0) -> Cost:
        return self._cost(ranks, violations, is_shared=False)

    def estimated_cost(self, ranks: Mapping[Placement, Rank], violations: int) -> Cost:
        return self.cost(ranks, violations)

    def violating(self, in_order: list[Placement], short: Mapping[str, float]) -> set[Placement]:
        """What a budget allows goes to those that lose the least, and first to those that free something that lacks."""
        if not self.budgets.objects:
            return set()
        return self._violating(
            sorted(in_order, key=lambda each: short.keys().isdisjoint(dict(each.pod.spec.requests.charge)))
        )

    def violations(self, violating: set[Placement], taken: Sequence[Placement], falling: Sequence[Placement]) -> int:
        return len(self._violating([*taken, *falling]))

    def weight(self, eviction_group: Sequence[Placement]) -> tuple[Any, ...]:
        return self.cost_in_all({each: self.importance(each) for each in eviction_group})

    def least_losses(self, victims: Sequence[Placement]) -> list[float]:
        """No more than each pod adds to a cost. Members of one gang on one node each bear a part of its loss."""
        lost_work, wait_cost = self._lost_work, self._wait_cost
        gangs = list(map(self._gang_of, victims))
        on_node = Counter([(gang, each.row) for each, gang in zip(victims, gangs, strict=True) if gang])

        def least_loss(victim: Placement, gang: Gang | None) -> float:
            if gang is not None and not self._is_surplus(victim):
                return self._share(*lost_work.of_gang(gang, wait_cost)) / on_node[gang, victim.row]
            gpus, seconds = lost_work.of(victim, wait_cost)
            return self._share(gpus, gpus * seconds) if gang is None else gpus * seconds * _SURPLUS

        return list(map(least_loss, victims, gangs))

    def cheapest_first(self, ranked: list[tuple[Rank, Placement]], short: Mapping[str, float]) -> list[Placement]:
        """One large pod may lose less than several small ones, so this solves a knapsack for the scarcest resource."""
        in_order = [each for _, each in ranked]
        if len({each.pod.spec.requests for each in in_order}) < 2 and not any(map(self._gang_of, in_order[1:])):
            return in_order
        held = {each: dict(each.pod.spec.requests.charge) for each in in_order if not self.is_protected(each)}
        totals = {name: sum([amounts.get(name, 0) for amounts in held.values()]) for name in short}
        name = max(filter(totals.__getitem__, short), key=lambda name: short[name] / totals[name], default="")
        lack, taken = short.get(name, 0), set[Placement]()
        for _, level in groupby(ranked, key=lambda pair: pair[0][:2]):
            items: dict[Gang | Placement, _Item] = {}
            for (_, _, loss, *_), each in (pair for pair in level if pair[1] in held):
                key = (loss and self._gang_of(each)) or each
                before = items.get(key) or _Item(loss, 0, [])
                items[key] = _Item(loss, before.amount + held[each].get(name, 0), [*before.pods, each])
            if (amount := sum([item.amount for item in items.values()])) > lack > 0:
                taken.update(_cheapest_cover(items.values(), lack))
                return sorted(in_order, key=lambda each: each not in taken)
            taken.update(each for item in items.values() for each in item.pods)
            lack -= amount
        return in_order

    def _cost(self, ranks: Mapping[Placement, Rank], violations: int, *, is_shared: bool) -> Cost:
        going: defaultdict[Gang | Placement, list[Placement]] = defaultdict(list)
        for each in ranks:
            if not self.is_terminating(each):
                going[self._gang_of(each) or each].append(each)
        lost = 0.0
        for key, members in going.items():
            gone = members
            if isinstance(key, Gang):
                gone = [each for each in members if each.pod.uid not in key.placements]  # in a trial
                is_left_whole = key.ready_count - (len(members) - len(gone)) >= key.minimum.members
                if is_left_whole and not any(ranks[each][2] for each in members):
                    lost += self._lost_work.total(members, self._wait_cost)[1] * _SURPLUS
                    continue
            gpus, loss = self._lost_work.total(gone, self._wait_cost)
            if isinstance(key, Gang):
                gpus_of_rest, loss_of_rest = self._lost_work.of_gang(key, self._wait_cost)
                gpus, loss = gpus + gpus_of_rest, loss + loss_of_rest
            lost += self._share(gpus, loss) if is_shared else loss
        tiers, priorities, *_ = zip(*ranks.values(), strict=True)
        return violations, max(tiers), max(priorities), lost

    def _risk(self, row: int) -> float:
        """What the unit can expect to lose in a day on a node that has been repaired."""
        node, unit = self.cluster.nodes.objects[row], self.unit
        if node is None or not node.repaired:
            return 0
        gpus = max([large_gang_gpus(unit.gang, pod) for pod in (unit.pods[0], unit.pods[-1])])
        return gpus * _SECONDS_LOST_TO_A_FAULT * chance_to_fail(node.repaired, self.cluster.now)

    def _share(self, gpus: float, loss: float) -> float:
        """What one pod of the unit bears, when so many GPUs come free for all that have yet to find room."""
        return loss / max(1, min(self.pods_left, gpus / self._gpus_of_a_pod))

    def _gang_of(self, victim: Placement) -> Gang | None:
        """None for a pod whose work is its own."""
        gang = victim.gang
        return as_one_job(gang) if gang is not None and gang.members > 1 and self.cluster.places_gangs_whole else None

    def _is_surplus(self, member: Placement) -> bool:
        if member.gang is self.unit.gang:
            return True
        return not self.is_essential(member) and not self._lost_work.stops_its_job(member)


def loses_less(lost_work: LostWork, victims: Sequence[Placement], others: Sequence[Placement]) -> bool:
    """Whether some victims lose less work than others, and none of them has a higher priority."""
    highest = max([each.job.priority for each in others if each.job], default=-math.inf)
    is_as_low = all(each.job.priority <= highest for each in victims if each.job)
    return is_as_low and lost_work.total(victims, 1)[1] < lost_work.total(others, 1)[1]


def _cheapest_cover(items: Iterable[_Item], lack: float) -> list[Placement]:
    """The pods of those items that free enough for the least loss."""
    best: dict[float, tuple[float, list[Placement]]] = {0: (0, [])}  # by the amount that is freed
    for loss, amount, pods in items:
        for freed, (so_far, chosen) in list(best.items()):
            total = min(lack, freed + amount)
            is_kept = total in best or total == lack or len(best) < _MOST_AMOUNTS
            if is_kept and (total not in best or so_far + loss < best[total][0]):
                best[total] = so_far + loss, chosen + pods
    return best[lack][1] if lack in best else []
