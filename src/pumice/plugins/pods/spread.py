"""PodTopologySpread."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from pumice.api.constraints import RequiredNodes, Spread, Term, Tolerations
from pumice.api.memos import memoized
from pumice.api.node import HOST_LABEL
from pumice.api.pod import Pod
from pumice.api.selectors import EVERYTHING, NOTHING, Selector
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.gangs import Placement
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, Filter, RelativeScorer
from pumice.framework.runtime import PodClass
from pumice.plugins.pods.domains import Tally, Topology
from pumice.plugins.pods.siblings import SIBLING_KINDS, Siblings
from pumice.plugins.pods.topology_counts import Query, TopologyCounts

_SKEWED = "node(s) didn't match pod topology spread constraints"


@dataclass(frozen=True)
class DefaultSpread:
    """The constraints of a pod that has none. Their selectors are replaced by that of the pod's siblings."""

    hard: tuple[Spread, ...] = ()
    soft: tuple[Spread, ...] = (Spread(HOST_LABEL, 3, NOTHING), Spread("topology.kubernetes.io/zone", 5, NOTHING))
    is_system: bool = True  # kube-scheduler's own, under which a node may lack some of the labels


class Constraint(NamedTuple):
    """A spread constraint, resolved for one pod."""

    key: str
    max_skew: int
    min_domains: int
    selects_itself: bool
    query: Query
    terminating: tuple[Placement, ...] = ()  # see `subtracting`


Constraints = tuple[Constraint, ...]


class SpreadFilter(Filter[Constraints]):
    """The filter for `DoNotSchedule` constraints."""

    name = "PodTopologySpread"
    reads = Reads.NODE_LABELS | Reads.NODE_TAINTS | Reads.ALL_PODS
    by_template = True

    def __init__(self, cluster: Cluster, args: DefaultSpread | None = None) -> None:
        super().__init__(cluster)
        self._defaults = (args or DefaultSpread()).hard
        self._index = cluster.shared(TopologyCounts)
        if self._defaults:
            self.kinds = SIBLING_KINDS

    def ask(self, pod: Pod) -> Constraints | None:
        spreads = pod.spec.hard_spread
        if self._defaults and not (spreads or pod.spec.soft_spread):
            spreads = _among(self.cluster.shared(Siblings).of(pod), self._defaults)
        return _constraints(pod, spreads, scoring=False, lenient=False) if spreads else None

    def reject(self, ask: Constraints, nodes: Nodes) -> dict[str, Mask]:
        unlabelled, skewed = nodes.none(), nodes.none()
        for constraint in ask:
            tally = self._index.matching(constraint.query)
            eligible, codes = tally.domains.eligible, tally.domains.of_node[nodes.rows]
            counts = self._counts(constraint, tally) if constraint.terminating else tally.counts
            fewest = int(counts.take(eligible).min()) if len(eligible) >= max(constraint.min_domains, 1) else 0
            too_full = counts > fewest + constraint.max_skew - constraint.selects_itself
            unlabelled |= (codes == 0) & ~skewed
            skewed |= too_full.take(codes) & ~unlabelled
        return {f"{_SKEWED} (missing required label)": unlabelled, _SKEWED: skewed}

    def _counts(self, constraint: Constraint, tally: Tally) -> Vector:
        counts = tally.counts.copy()
        for pod, row in ((each.pod, each.row) for each in constraint.terminating):
            if pod.uid not in self.cluster.placements.by_uid and self._index.selects(constraint.query.terms[0], pod):
                counts[tally.domains.counted_in[row]] -= 1
        return counts

    def concerns(self, ask: Constraints, pod: Pod) -> bool:
        return any(self._index.selects(constraint.query.terms[0], pod) for constraint in ask)


def subtracting(pod_class: PodClass, terminating: tuple[Placement, ...]) -> PodClass:
    """kube-scheduler subtracts a terminating victim although it never counted it. Only `explain` follows it."""
    wide = tuple(
        (plugin, tuple(each._replace(terminating=terminating) for each in cast("Constraints", ask)))
        if isinstance(plugin, SpreadFilter)
        else (plugin, ask)
        for plugin, ask in pod_class.wide
    )
    scopes = pod_class.steady, pod_class.local, wide
    return PodClass(pod_class.framework, pod_class.questions, scopes, pod_class.reads)


class SpreadScore(RelativeScorer[Constraints]):
    """The score for `ScheduleAnyway` constraints."""

    name = "PodTopologySpread"
    reads = Reads.NODE_LABELS | Reads.NODE_TAINTS | Reads.ALL_PODS
    by_template = True
    kinds = SIBLING_KINDS

    def __init__(self, cluster: Cluster, args: DefaultSpread | None = None) -> None:
        super().__init__(cluster)
        self._defaults = args or DefaultSpread()
        self._index = cluster.shared(TopologyCounts)
        self._siblings = cluster.shared(Siblings)

    def ask(self, pod: Pod) -> Constraints | None:
        spreads, lenient = pod.spec.soft_spread, False
        if not (spreads or pod.spec.hard_spread) and (siblings := self._siblings.of(pod)):
            spreads, lenient = _among(siblings, self._defaults.soft), self._defaults.is_system
        return _constraints(pod, spreads, scoring=True, lenient=lenient) if spreads else None

    def score(self, ask: Constraints, feasible: Nodes) -> Vector:
        labelled = ~feasible.none()
        for key in {key for constraint in ask for key in constraint.query.topology.needed_keys}:
            labelled &= feasible.has_label(key)
        if labelled.all():
            return self._score_labelled(ask, feasible)
        scores = np.zeros(len(feasible))
        if labelled.any():
            rows = np.arange(len(feasible.table))[feasible.rows][labelled]
            scores[labelled] = self._score_labelled(ask, Nodes(feasible.table, rows))
        return scores

    def _score_labelled(self, constraints: Constraints, nodes: Nodes) -> Vector:
        crowding = np.zeros(len(nodes))
        for constraint in constraints:
            tally = self._index.matching(constraint.query)
            domain_count = len(nodes)
            if constraint.key != HOST_LABEL:
                domain_count = int(np.count_nonzero(np.bincount(tally.domains.grouping[nodes.rows])))
            # With many domains each holds few pods, so each pod weighs more.
            cost = tally.at(nodes) * math.log(domain_count + 2) + (constraint.max_skew - 1)
            crowding += cost * nodes.has_label(constraint.key)
        crowding = np.floor(crowding + 0.5)
        least, most = crowding.min(), crowding.max()
        return np.floor(MAX_SCORE * (most + least - crowding) / most) if most else crowding + MAX_SCORE


def _among(siblings: Selector | None, defaults: tuple[Spread, ...]) -> tuple[Spread, ...]:
    if siblings is None:
        return ()
    return tuple(replace(spread, selector=siblings, match_label_keys=()) for spread in defaults)


def _constraints(pod: Pod, spreads: tuple[Spread, ...], *, scoring: bool, lenient: bool) -> Constraints:
    needed_keys = () if lenient else tuple(spread.topology_key for spread in spreads)
    constraints = []
    for spread in spreads:
        selector = spread.selector
        if spread.match_label_keys:
            own = {key: pod.labels[key] for key in spread.match_label_keys if key in pod.labels}
            selector = Selector(selector.requirements + Selector.of(own).requirements)
        if scoring and spread.topology_key == HOST_LABEL:
            topology = Topology(None, needed_keys)  # by node, even where two nodes carry the same hostname
        else:
            required: RequiredNodes | None = pod.spec.required_nodes if spread.honors_affinity else None
            tolerations: Tolerations | None = pod.spec.tolerations if spread.honors_taints else None
            topology = Topology(spread.topology_key, needed_keys, required, tolerations, lenient)
        query = Query((_term(selector, pod.namespace),), topology, with_terminating=False)
        selects_itself = selector.matches(pod.labels)
        constraints.append(Constraint(spread.topology_key, spread.max_skew, spread.min_domains, selects_itself, query))
    return tuple(constraints)


@memoized(1024)
def _term(selector: Selector, namespace: str) -> Term:
    # kube-scheduler counts no pod for an empty selector, although the pod itself matches it.
    return Term("", NOTHING if selector == EVERYTHING else selector, frozenset((namespace,)), None)
