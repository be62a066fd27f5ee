"""Which network domains are worth a trial, and in what order. Sums over their nodes decide it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.gangs import Gang
from pumice.cluster.network import Domain, Tier
from pumice.framework.runtime import PodClass
from pumice.scheduler.placement.capacity import Capacity, PodSet
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.open_room import OpenRoom


class Domains:
    """The network domains that one gang may use in one attempt."""

    def __init__(self, picker: NodePicker, gang: Gang) -> None:
        assert gang.layout is not None
        self.tree = picker.cluster.network.tree_for(gang.layout.topology)
        self.room = picker.cluster.shared(Capacity)
        self._picker = picker
        self._cluster = picker.cluster
        self._gang = gang
        self._layout = gang.layout

    def classes(self, pods: list[Pod]) -> Counter[PodClass]:
        return Counter([self._picker.pod_class(pod) for pod in pods])

    def allowed(self, pod_set: PodSet, outer: Domain) -> list[Tier]:
        """The domains that the pods may have inside `outer`, lowest first."""
        if pod_set.topology is None:
            return [outer.alone]
        limit = self.tree.limit(pod_set.topology)
        if anchors := self.present(pod_set.anchors):
            return [each.alone for each in self._holding(anchors, outer) if each.tier <= limit]
        below = [tier for tier in self.tree.below(outer) if tier.number <= limit]
        return [*below, outer.alone] if outer.tier <= limit else below

    def reserved(self, pod_set: PodSet, outer: Domain) -> Domain | None:
        """The domain in which room is kept for the pods, if they may still have it."""
        reservations, row_of = self._cluster.reservations.by_uid, self._cluster.nodes.row_of
        if not reservations or pod_set.topology is None:
            return None
        nodes = [reservations[pod.uid].node for pod in pod_set.pods if pod.uid in reservations]
        if not (rows := [row_of[name] for name in nodes if name in row_of]):
            return None
        lowest = next(self._holding([*rows, *self.present(pod_set.anchors)], outer), None)
        return lowest if lowest is not None and lowest.tier <= self.tree.limit(pod_set.topology) else None

    def with_room(self, pod_set: PodSet, outer: Domain, *, for_job: bool = False) -> Iterator[Domain]:
        """By tier; then those nearest to room for the surplus, the fullest, and those with most of its pods."""
        if pod_set.topology is None:
            yield outer
            return
        if (reserved := self.reserved(pod_set, outer)) is not None:
            yield reserved
        capacity = OpenRoom(self._picker, pod_set.pods).by_domain()
        for tier in self.allowed(pod_set, outer):
            most = capacity(tier)
            if not (enough := most >= pod_set.least).any():
                continue
            if for_job and not self._layout.is_met:
                enough &= self._could_hold_subgroups(tier, pod_set.pods)
            order = np.flatnonzero(enough)
            if len(order) > 1:
                surplus = (
                    self._tier_for_all(pod_set, tier, capacity) if for_job else np.maximum(len(pod_set.pods) - most, 0)
                )
                keys = -tier.sum(self._own_pods()), -self._fill(tier, pod_set), surplus
                order = order[np.lexsort([key[order] for key in keys])]
            yield from (each for index in order.tolist() if (each := tier.domains[index]) is not reserved)

    def nearest(self, pod_class: PodClass, outer: Domain, pods: int) -> Domain:
        """The lowest domain inside `outer` for the next of so many pods.

        At each tier on the way down it is one that the gang already uses; else the tightest that holds them all, or
        the roomiest.
        """
        slots, own = self.room.slots(pod_class), self._own_pods()
        while True:
            for tier in reversed(self.tree.below(outer)):
                if (most := tier.sum(slots)).any():
                    keys = np.abs(most - pods), most < pods, tier.sum(own) == 0, most == 0
                    outer = tier.domains[int(np.lexsort(keys)[0])]
                    break
            else:
                return outer

    def hardest_first(self, pod_set: PodSet) -> Iterator[list[Pod]]:
        """One more order to try, if it is another: the subgroups with the lowest limit first, and of those the largest.

        A small subgroup, or a pod outside any, may break up the only domain that holds a large one.
        """
        layout = self._layout
        if layout.policies and pod_set.is_minimum:
            grouped = layout.by_subgroup(pod_set.pods)
            order = sorted(grouped, key=lambda each: (self.tree.limit(layout.topology_of(each)), -layout.lacks(each)))
            if order != list(grouped):
                yield [pod for each in order for pod in grouped[each]]

    def _tier_for_all(self, pod_set: PodSet, tier: Tier, capacity: Callable[[Tier], Vector]) -> Vector:
        """For each domain, how far up a job that starts in it must go to find room for its surplus too."""
        limit = min(self.tree.limit(pod_set.topology), self.tree.top.tier - 1)
        lowest = np.full(len(tier.domains), limit + 1)
        for above in reversed(self.tree.tiers) if len(self._gang.waiting) > pod_set.least else ():
            if tier.number <= above.number <= limit:
                roomy = np.zeros(len(self.tree.top.rows), bool)
                roomy[above.rows] = np.repeat(capacity(above) >= len(self._gang.waiting), above.sizes)
                lowest[tier.sum(roomy) == tier.sizes] = above.number
        return lowest

    def _could_hold_subgroups(self, tier: Tier, pods: list[Pod]) -> Mask:
        """Room that is scattered over domains too small for a subgroup is of no use to it."""
        layout, could = self._layout, np.ones(len(tier.domains), bool)
        grouped = layout.by_subgroup(pods)
        for index, policy in enumerate(layout.policies):
            limit = self.tree.limit(policy.network_topology)
            subgroups = [each for each in grouped if each and each[0] == index and layout.lacks(each)]
            if limit >= tier.number or not subgroups or not layout.lacks_subgroups(index):
                continue
            capacity = self.room.capacity(self.classes([pod for each in subgroups for pod in grouped[each]]))
            size, shares = min(map(layout.lacks, subgroups)), np.zeros(len(self.tree.top.rows))
            for inner in self.tree.outermost(limit):
                share = np.repeat(capacity(inner) // size / inner.sizes, inner.sizes)
                shares += np.bincount(inner.rows, share, len(shares))
            could &= tier.sum(shares) > layout.lacks_subgroups(index) - 0.5
        return could

    def _fill(self, tier: Tier, pod_set: PodSet) -> Vector:
        more = {name: amount * pod_set.least for name, amount in pod_set.pods[0].spec.requests.amounts}
        weights = self._picker.domain_choice.weights
        return self.room.fill(tier, dict.fromkeys(more, 1) if weights is None else dict(weights), more)

    def _own_pods(self) -> Vector:
        rows, counts = self._layout.rows.get(None, {}), np.zeros(len(self.tree.top.rows))
        counts[np.fromiter(rows, np.intp, len(rows))] = np.fromiter(rows.values(), float, len(rows))
        return counts

    def present(self, rows: Mapping[int, int]) -> list[int]:
        """A pod whose node is gone is in no domain, and holds the others to none."""
        nodes = self._cluster.nodes.objects
        return [row for row in rows if nodes[row] is not None]

    def _holding(self, rows: Collection[int], outer: Domain) -> Iterator[Domain]:
        for each in self.tree.holding(rows):
            if each is outer or (each.tier < outer.tier and (not outer.name or each.row_set <= outer.row_set)):
                yield each
