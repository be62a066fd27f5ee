"""PodDisruptionBudgets: eviction always avoids breaking them, and with `pdb` it never does."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from pumice.api.constraints import Term
from pumice.api.disruption import Budget
from pumice.api.kinds import DISRUPTION_BUDGET
from pumice.api.pod import Pod
from pumice.api.selectors import EVERYTHING, compile_selector
from pumice.cluster.changes import NEVER
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.placements import Change
from pumice.framework.sharing import Protection
from pumice.plugins.pods.domains import Topology
from pumice.plugins.pods.selector_index import SelectorIndex
from pumice.plugins.pods.topology_counts import Query, TopologyCounts


@dataclass(eq=False)
class _Watched:
    """A budget, with the query that counts its pods."""

    budget: Budget
    query: Query
    most: int = 0  # the most pods that this version of it has been seen to have
    allowed: int = 0  # when it was last looked at


class Budgets:
    """What each budget allows, by counting its pods: a status lags behind evictions, and offline there is none."""

    _skips_empty = True  # as in kube-scheduler, an empty selector and a pod without labels match nothing

    def __init__(self, cluster: Cluster) -> None:
        self.objects = cluster.store.of(DISRUPTION_BUDGET)
        self.log = cluster.object_log(DISRUPTION_BUDGET)
        self.relaxations = 0  # how often a budget has come to allow more
        self._counts = cluster.shared(TopologyCounts)
        self._placements = cluster.placements
        self._position = self._pod_position = NEVER
        self._watched: dict[str, _Watched] = {}
        self._index: SelectorIndex[_Watched] = SelectorIndex()

    @property
    def version(self) -> Hashable:
        """It changes when some budget may allow more than it did."""
        return self.log.end, self.relaxations

    def catch_up(self) -> None:
        """To be called before a trial, since it counts pods."""
        is_current = self._position == self.log.end
        if not is_current:
            self._follow_objects()
        log, stale = self._placements.log, self._watched.values()
        changes = log.since(self._pod_position) if is_current and self._watched else None
        self._pod_position = log.end
        for watched in stale if changes is None or len(changes) > 8 * len(stale) else self._selecting(changes):
            watched.most = max(watched.most, self._counts.matching(watched.query).total)
            before, watched.allowed = watched.allowed, self._allowed(watched)
            self.relaxations += watched.allowed > before

    def violating(self, victims: Iterable[Placement]) -> set[Placement]:
        """Those whose budgets would have run out if all went, in this order."""
        spent: Counter[_Watched] = Counter()
        found = set()
        for victim in victims if self._watched else ():
            for watched in self._covering(victim.pod):
                spent[watched] += 1
                if spent[watched] > self._allowed(watched):
                    found.add(victim)
        return found

    def of(self, pod: Pod) -> list[tuple[str, int]]:
        """The key of each budget that covers a pod, with how many disruptions it allows."""
        return [(each.budget.key, self._allowed(each)) for each in self._covering(pod)] if self._watched else []

    def _follow_objects(self) -> None:
        changes = self.log.since(self._position)
        self._position = self.log.end
        keys = self._watched.keys() | self.objects.keys() if changes is None else {(a or b).key for a, b in changes}
        for key in sorted(keys):
            if old := self._watched.pop(key, None):
                self._index.remove(old.query.terms[0].selector, old)
            if (budget := self.objects.get(key)) is None:
                continue
            if (selector := compile_selector(budget.body.spec.selector)) != EVERYTHING or not self._skips_empty:
                term = Term("", selector, frozenset((budget.namespace,)), None)
                query = Query((term,), Topology(None), with_terminating=False)
                self._watched[key] = _Watched(budget, query)
                self._index.add(selector, self._watched[key])

    def _selecting(self, changes: list[Change]) -> set[_Watched]:
        """The budgets that may count any of the pods that came or went."""
        return {watched for each, _ in changes for watched in self._index.candidates(each.pod.labels)}

    def _covering(self, pod: Pod) -> list[_Watched]:
        return [
            watched
            for watched in (self._index.candidates(pod.labels) if pod.labels or not self._skips_empty else ())
            if self._counts.selects(watched.query.terms[0], pod)
            and pod.name not in watched.budget.body.status.disrupted_pods
        ]

    def _allowed(self, watched: _Watched) -> int:
        count, spec = self._counts.matching(watched.query).total, watched.budget.body.spec
        expected = max(count, watched.most)
        if (stated := watched.budget.body.status.disruptions_allowed) is not None:
            return stated - (expected - count)
        if spec.max_unavailable is not None:
            return _pods(spec.max_unavailable, expected) - (expected - count)
        return count - _pods(spec.min_available or 0, expected)


class DrainBudgets(Budgets):
    """As the Eviction API reads them, for disruptions that nobody has a right to: an empty selector selects all."""

    _skips_empty = False


class WithinBudget(Protection):
    """Protects the pods whose budgets allow no more disruption."""

    name = "pdb"

    def protects(self, victim: Placement, now: float) -> bool:
        return bool(self.cluster.shared(Budgets).violating((victim,)))

    def is_idle(self) -> bool:
        return not self.cluster.shared(Budgets).objects

    def protects_together(self, victims: Iterable[Placement], now: float) -> bool:
        return bool(self.cluster.shared(Budgets).violating(victims))

    def version(self, now: float) -> Hashable:
        budgets = self.cluster.shared(Budgets)
        budgets.catch_up()
        return budgets.version


def _pods(amount: int | str, expected: int) -> int:
    if isinstance(amount, int):
        return amount
    percent = amount.removesuffix("%")
    return math.ceil(expected * int(percent) / 100) if percent.isascii() and percent.isdigit() else expected
