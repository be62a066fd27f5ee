"""The search for the cheapest moves that let a unit start.

Pods are placed one by one in a trial. One that finds no room displaces some movable jobs from a node, and their pods
are then placed in the same way, so a moved pod may displace smaller ones in turn. A job that has been moved costs
nothing to displace again. For each pod the cheapest way is kept. That is greedy, so the whole is then tried again
without each of the nodes that it chose, for as long as the budget of work lasts.

Arithmetic only proposes. Each pod is placed by the scheduler's own filters, limits and reservations.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import Gang, Placement
from pumice.cluster.jobs import Job
from pumice.cluster.network import Domain
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import Change, Trial
from pumice.cluster.queues import UsageView
from pumice.framework.questions import rejected
from pumice.framework.runtime import PodClass
from pumice.framework.unit import PendingUnit
from pumice.scheduler.defrag.bookings import evicted_at
from pumice.scheduler.defrag.displacements import Displacements, Option
from pumice.scheduler.defrag.movers import REST_SECONDS, Mover, Movers
from pumice.scheduler.placement.capacity import PodSet
from pumice.scheduler.placement.domains import Domains
from pumice.scheduler.placement.gang import fill_pod_set, orders_to_try
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.open_room import OpenRoom
from pumice.scheduler.placement.place import place
from pumice.scheduler.placement.subgroups import fill_parts
from pumice.scheduler.preemption.terminating import due

_WIDTHS = (24, 8, 4)  # how many ways are tried for a waiting pod, for one that it displaces, and so on
_MOST_DOMAINS = 16
_FEW_PODS = 16  # for more, a plan that is found is not improved by swaps
_MOST_ROWS = 50  # with room, that are tried for one pod
_WORK, _WORK_PER_POD = 1000, 20  # in pods placed
_USUAL_GRACE_SECONDS = 30

Attempt = tuple[float, Callable[[float], bool]]
"""The least that it could cost, and a function that carries it out unless the total would reach a limit."""


class Solution(NamedTuple):
    """The jobs that are moved, with where each of their pods goes."""

    moves: dict[Mover, list[Placement]]
    placements: list[Placement]  # the unit's
    cost: float


class Search:
    """One search for one unit. The pods that are nearly gone must be removed in `trial`, and listed in `leaving`.

    The picker `own` is for the unit's pods, and may keep them to a flavor.
    """

    def __init__(
        self,
        picker: NodePicker,
        own: NodePicker,
        unit: PendingUnit,
        movers: Movers,
        trial: Trial,
        leaving: Iterable[Placement],
    ) -> None:
        self._picker, self._cluster, self._unit, self._movers, self._trial = picker, picker.cluster, unit, movers, trial
        self._own, self._size = own, max(1, unit.size)  # which falls as its pods are placed
        self._displacements = Displacements(picker, movers, unit.size)
        self._changes: list[Change] = []
        self._cost = 0.0
        self._moved: list[Mover] = []
        self._leaving: dict[int, dict[str, Pod]] = {}  # by row: every pod that has left it in any attempt
        self._came_from: dict[str, int] = {}  # by a successor's UID: the row of the pod that it replaces
        self._banned = np.zeros(len(self._cluster.nodes), bool)  # nobody is displaced there for the unit's own pods
        self._cleared: list[int] = []  # the rows on which somebody was, in this round
        self._work, self._most_work = 0, _WORK + _WORK_PER_POD * unit.size  # only a first round may pass `_WORK`
        self._pods = {pod.uid for pod in unit.pods}
        for each in leaving:
            self._leaving.setdefault(each.row, {})[each.pod.uid] = each.pod

    def run(self, limit: float) -> Solution | None:
        """The cheapest solution that it finds below a cost. The trial is left as it was."""
        plain = self._run(limit)
        if not self._displacements.could_swap or (plain and self._size > _FEW_PODS):
            return plain
        self._displacements.allow_swaps()
        return self._run(plain.cost if plain else limit) or plain

    def _run(self, limit: float) -> Solution | None:
        self._work = 0
        best, bans, seen = None, [frozenset[int]()], set[frozenset[int]]()
        while bans and self._work < _WORK:
            banned = bans.pop(0)
            self._banned[:], self._banned[list(banned)], self._cleared = False, True, []
            with self._cluster.trial():
                is_better = self._place_unit(limit) and self._cost < limit
                if is_better:
                    best = self._solution()
                    limit = best.cost
            self._take_back(0, 0, 0)
            if is_better or best is None:
                fresh = [each for row in self._cleared[:_MOST_DOMAINS] if (each := banned | {row}) not in seen]
                seen.update(fresh)
                bans = (fresh if is_better else bans + fresh) if len(seen) <= 4 * _MOST_DOMAINS else bans
        return best

    def _solution(self) -> Solution:
        placed = self._cluster.placements.by_uid
        moves = {mover: [placed[pod.uid] for pod in mover.successors] for mover in self._moved}
        for mover, targets in list(moves.items()):  # a later choice may have left it its own room after all
            if all(
                old.row == new.row and not old.allocations for old, new in zip(mover.placements, targets, strict=True)
            ):
                del moves[mover]
        own = [placed[pod.uid] for pod in self._unit.pods if pod.uid in placed]
        return Solution(moves, own, sum(mover.cost for mover in moves))

    def _place_unit(self, limit: float) -> bool:
        unit, gang = self._unit, self._unit.gang
        if gang is None:
            return self._insert(unit.pods[0], self._own.pod_class(unit.pods[0]), unit.job, None, limit)
        *_, largest_first = orders_to_try(self._cluster, unit.pods)
        pod_set = PodSet.of(unit)._replace(pods=largest_first)
        if gang.layout is None:
            return self._fill(gang, pod_set, None, limit)
        domains = Domains(self._picker, gang)

        def fill_job(outer: Domain, limit: float) -> bool:
            def fill_part(part: PodSet) -> bool:
                attempts = self._in_domains(domains, part, outer, partial(self._fill, gang, part))
                return self._cheapest(attempts, limit, _MOST_DOMAINS, part.least)

            return fill_parts(gang, pod_set, fill_part)

        attempts = self._in_domains(domains, pod_set, domains.tree.top, fill_job)
        return self._cheapest(attempts, limit, _MOST_DOMAINS, self._size)

    def _in_domains(
        self, domains: Domains, pod_set: PodSet, outer: Domain, fill: Callable[[Domain, float], bool]
    ) -> Iterator[Attempt]:
        """The domains that the pods may have, from the one that lacks room for the fewest of them."""
        pod, ranked = pod_set.pods[0], list[tuple[float, int, Domain]]()
        slots = OpenRoom(self._picker, [pod]).slots(pod_class := self._picker.pod_class(pod))
        could = self._displacements.slots_if_empty(pod_class)
        is_uniform = len(domains.classes(pod_set.pods)) == 1
        for tier in domains.allowed(pod_set, outer):
            for domain, has, most in zip(tier.domains, tier.sum(slots), tier.sum(could), strict=True):
                if most >= pod_set.least or not is_uniform:
                    ranked.append((max(0, pod_set.least - has), domain.tier, domain))
        return ((0, partial(fill, domain)) for *_, domain in sorted(ranked, key=lambda each: each[:2]))

    def _fill(self, gang: Gang, pod_set: PodSet, domain: Domain | None, limit: float) -> bool:
        within, spare = None, len(pod_set.pods) - pod_set.least
        if domain is not None:
            within = np.zeros(len(self._cluster.nodes), bool)
            within[domain.rows] = True

        def insert(pod: Pod, pod_class: PodClass) -> Placement | None:
            nonlocal spare
            if spare < 0 or not self._insert(pod, pod_class, self._unit.job, gang, limit, within):
                spare -= not pod_class.wide  # one that must be near another is tried again
                return None
            return self._cluster.placements.by_uid[pod.uid]

        return fill_pod_set(self._own, gang, pod_set, pod_set.pods, insert)

    def _cheapest(self, attempts: Iterable[Attempt], limit: float, width: int, pods: int = 1) -> bool:
        """Carries out the cheapest of some attempts, which come in the order of their bounds.

        Once one has succeeded, it looks for a better only with the share of the work that is due to so many pods.
        """
        enough = self._work + _WORK * pods / self._size
        mark, spent, best = (len(self._changes), len(self._moved)), self._cost, None
        for bound, attempt in islice(attempts, width):
            if spent + bound >= limit or self._work >= (enough if best else self._most_work):
                break
            with self._cluster.trial():
                if attempt(limit) and self._cost < limit:
                    best, limit = (self._changes[mark[0] :], self._moved[mark[1] :]), self._cost
            self._take_back(*mark, spent)
        if best is None:
            return False
        for change in best[0]:
            self._apply(*change)
        self._moved += best[1]
        self._cost = limit
        return True

    def _insert(
        self,
        pod: Pod,
        pod_class: PodClass,
        job: Job,
        gang: Gang | None,
        limit: float,
        within: Mask | None = None,
        depth: int = 0,
    ) -> bool:
        """Places a pod on the fullest node that has room, or else wherever that costs the least."""
        put = partial(self._put, pod, job, gang)
        if any(map(put, self._rows_with_room(pod, pod_class, within))):
            return True
        if depth == len(_WIDTHS):
            return False
        if not depth:
            within = ~self._banned if within is None else within & ~self._banned
        options = self._displacements.cheapest_first(pod, pod_class, within)
        attempts = ((each.cost, partial(self._displace, each, pod, put, depth)) for each in options)
        if is_placed := self._cheapest(attempts, limit, _WIDTHS[depth]):
            self._cleared += [self._cluster.placements.by_uid[pod.uid].row] * (not depth)
        return is_placed

    def _rows_with_room(self, pod: Pod, pod_class: PodClass, within: Mask | None) -> list[int]:
        has_room = OpenRoom(self._own if pod.uid in self._pods else self._picker, [pod]).slots(pod_class) > 0
        if pod_class.wide and (unfit := rejected(pod_class.wide, Nodes(self._cluster.nodes))) is not None:
            has_room &= ~unfit
        rows = np.flatnonzero(has_room if within is None else has_room & within)
        return self._displacements.by_free(pod, rows)[:_MOST_ROWS]

    def _displace(self, option: Option, pod: Pod, put: Callable[[int], bool], depth: int, limit: float) -> bool:
        displaced = self._displacements.completed(option, pod)
        if displaced is None:
            return False
        homeless: list[tuple[Mover, Pod]] = []
        new = [mover for mover, resident in displaced if resident is None]
        if new and self._movers.are_too_many([*self._moved, *new]):
            return False
        for mover, resident in displaced:
            homeless += [(mover, each) for each in (mover.successors if resident is None else [resident.pod])]
            for each in mover.placements if resident is None else [resident]:
                self._apply(each, -1)
        for mover in new:
            self._moved.append(mover)
            self._cost += mover.cost
            self._displacements.note_moved(mover)
            for each, successor in zip(mover.placements, mover.successors, strict=True):
                self._leaving.setdefault(each.row, {})[each.pod.uid] = each.pod
                self._came_from[successor.uid] = each.row
        if self._cost >= limit or not put(option.row):
            return False
        laid_out = [mover for mover in new if mover.gang and mover.gang.layout]
        homeless.sort(key=lambda each: self._displacements.size(each[1]), reverse=True)
        return all(map(self._place_whole, laid_out)) and all(
            self._place_again(mover, pod, limit, depth + 1) for mover, pod in homeless if mover not in laid_out
        )

    def _place_again(self, mover: Mover, pod: Pod, limit: float, depth: int) -> bool:
        """It stays on its flavor."""
        flavors, within = self._cluster.flavors, None
        if flavors.in_use:
            own = flavors.of_row(mover.placements[mover.successors.index(pod)].row)
            within = flavors.column.map(lambda each: (each or ()) == own, slice(None))
        return self._insert(pod, self._picker.pod_class(pod), mover.job, mover.placements[0].gang, limit, within, depth)

    def _place_whole(self, mover: Mover) -> bool:
        """A gang with a network topology is placed as the scheduler would place it, and displaces nobody."""
        cluster, gang = self._cluster, mover.gang
        assert gang is not None
        flavors = {cluster.flavors.of_row(each.row) for each in mover.placements if cluster.flavors.in_use}
        with cluster.trial():
            while left := [pod for pod in mover.successors if pod.uid not in gang.placements]:
                unit = PendingUnit(cluster, mover.job, gang, left, not gang.is_ready)
                if not place(self._picker.among(flavors, unit) if flavors else self._picker, unit).placements:
                    return False
            targets = [gang.placements[pod.uid] for pod in mover.successors]
        return all(self._put(each.pod, mover.job, gang, each.row) for each in targets)

    def _put(self, pod: Pod, job: Job, gang: Gang | None, row: int) -> bool:
        cluster, picker = self._cluster, self._picker
        self._work += 1
        pod_class = picker.pod_class(pod)
        if not (pod_class.framework.fits(pod_class, row) and picker.is_open(pod, pod_class, row)):
            return False
        is_own = pod.uid in self._pods
        if not (is_own or (self._would_start_at_once(pod, pod_class, row) and self._could_stay(pod, job, row))):
            return False
        placement = cluster.flavors.charging(Placement(pod, row, gang, pod_class.allocate(pod, row), job))
        # A moved pod has its quota back before any job for which some is held.
        charged = placement.charged
        if picker.limit_in_way(pod, job, charged) if is_own else job.excess(charged, UsageView.CAUTIOUS):
            return False
        self._apply(placement, 1)
        return True

    def _would_start_at_once(self, pod: Pod, pod_class: PodClass, row: int) -> bool:
        """Whether a moved pod could start on a node as soon as the old one has gone."""
        cluster, start = self._cluster, due(self._cluster, pod) + _USUAL_GRACE_SECONDS
        placed = cluster.placements.by_uid
        leaving = [each for uid, each in self._leaving.get(row, {}).items() if uid not in placed]
        if any(due(cluster, each) > start for each in leaving):
            return False
        # Only its node can be reserved. Beside pods that are leaving, it might be given the card that they leave.
        if leaving and any(each.usage for each in pod_class.allocate(pod, row)):
            return False
        return not any(row in hold.will_block([pod], start) for hold in cluster.reservations.node_holds)

    def _could_stay(self, pod: Pod, job: Job, row: int) -> bool:
        """Whether no Reservation would evict a moved pod within a day, or none sooner than on the node that it has."""
        cluster = self._cluster
        if not cluster.reservations.node_holds:
            return True
        there, here = (evicted_at(cluster, pod, job.queue, each) for each in (row, self._came_from[pod.uid]))
        return there >= min(here, cluster.now + REST_SECONDS)

    def _apply(self, placement: Placement, sign: int) -> None:
        (self._trial.place if sign > 0 else self._trial.remove)(placement)
        self._changes.append((placement, sign))
        self._displacements.note_changed(placement.row)

    def _take_back(self, changes: int, moved: int, cost: float) -> None:
        """Follows a trial that was rolled back."""
        for placement, _ in self._changes[changes:]:
            self._displacements.note_changed(placement.row)
        del self._changes[changes:], self._moved[moved:]
        self._cost = cost
