"""InterPodAffinity: a pod's own terms, and the terms of placed pods that select it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from pumice.api.constraints import Term
from pumice.api.kinds import NAMESPACE
from pumice.api.pod import Pod
from pumice.api.selectors import EVERYTHING
from pumice.cluster.changes import Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import MAX_SCORE, Filter, RelativeScorer
from pumice.plugins.pods.domains import Topology
from pumice.plugins.pods.topology_counts import Bearing, Borne, Query, TopologyCounts, borne_by


@dataclass(frozen=True)
class AffinityWeights:
    """The arguments of InterPodAffinity."""

    hard_weight: int = 1  # of a placed pod's required affinity to the incoming one
    ignores_placed_preferences: bool = False  # for a pod that has no preferences of its own


class RequiredTerms(NamedTuple):
    """The required terms that bear on a pod: its own, and those of placed pods."""

    near: tuple[Term, ...]
    may_lead: bool  # the pod matches its own `near` terms, so it may be the first of its kind
    apart: tuple[Term, ...]
    repelled_by: frozenset[Borne]


class PodAffinityFilter(Filter[RequiredTerms]):
    """The filter for required terms. It asks which terms select a pod, so pods with other labels share a class."""

    name = "InterPodAffinity"
    reads = Reads.NODE_LABELS | Reads.ALL_PODS
    by_template = True
    kinds = (NAMESPACE,)

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._counts = cluster.shared(TopologyCounts)

    def ask(self, pod: Pod) -> RequiredTerms | None:
        terms = pod.spec.terms
        if terms is None and not self.cluster.placements.with_terms:
            return None
        near, apart = (_own(terms.near), _own(terms.apart)) if terms else ((), ())
        repelled_by = frozenset(borne for borne in self._counts.borne_towards(pod) if borne[0] is Bearing.APART)
        if not (near or apart or repelled_by):
            return None
        return RequiredTerms(near, all(self._counts.selects(term, pod) for term in near), apart, repelled_by)

    def reject(self, ask: RequiredTerms, nodes: Nodes) -> dict[str, Mask]:
        counts = self._counts
        crowded = [counts.matching(Query((term,), Topology(term.topology_key))) for term in ask.apart]
        repelling = [counts.bearers(borne) for borne in ask.repelled_by]
        found = {"node(s) didn't match pod affinity rules": self._too_far(ask, nodes)} if ask.near else {}
        for reason, tallies in (
            ("node(s) didn't match pod anti-affinity rules", crowded),
            ("node(s) didn't satisfy existing pods anti-affinity rules", repelling),
        ):
            if occupied := [tally.at(nodes) > 0 for tally in tallies if tally.total]:
                mask = reduce(or_, occupied)
                for earlier in found.values():  # a node is given the first reason only
                    mask &= ~earlier
                found[reason] = mask
        return found

    def concerns(self, ask: RequiredTerms, pod: Pod) -> bool:
        selected = any(self._counts.selects(term, pod) for term in ask.near + ask.apart)
        return selected or not ask.repelled_by.isdisjoint(borne_by(pod))

    def takes_one_of(self, ask: RequiredTerms, pods: Sequence[Pod], nodes: Nodes) -> Mask:
        """The nodes that could take only one of these pods, since they repel each other."""
        mask = nodes.none()
        for term in ask.apart:
            if all(self._counts.selects(term, pod) for pod in pods):
                mask |= nodes.has_label(term.topology_key)
        return mask

    def _too_far(self, ask: RequiredTerms, nodes: Nodes) -> Mask:
        # Only a pod that matches every term counts for any of them.
        tallies = {t.topology_key: self._counts.matching(Query(ask.near, Topology(t.topology_key))) for t in ask.near}
        leads = ask.may_lead and not any(tally.total for tally in tallies.values())
        far = nodes.none()
        for key, tally in tallies.items():
            far |= ~nodes.has_label(key) if leads else tally.at(nodes) == 0
        return far


class PreferredTerms(NamedTuple):
    """The terms that count in a pod's score: its own, and those of placed pods."""

    own: tuple[tuple[Term, int], ...]
    others: tuple[Borne, ...]


class PodAffinityScore(RelativeScorer[PreferredTerms]):
    """The score for preferred affinity and anti-affinity to pods."""

    name = "InterPodAffinity"
    reads = Reads.NODE_LABELS | Reads.ALL_PODS
    by_template = True
    kinds = (NAMESPACE,)

    def __init__(self, cluster: Cluster, args: AffinityWeights | None = None) -> None:
        super().__init__(cluster)
        self._weights = args or AffinityWeights()
        self._counts = cluster.shared(TopologyCounts)

    def ask(self, pod: Pod) -> PreferredTerms | None:
        if not self.cluster.placements.with_terms and pod.spec.terms is None:
            return None
        own = pod.spec.terms.preferred if pod.spec.terms else ()
        if self._weights.ignores_placed_preferences and not own:
            return None
        others = tuple(borne for borne in self._counts.borne_towards(pod) if borne[0] is not Bearing.APART)
        return PreferredTerms(own, others) if own or others else None

    def score(self, ask: PreferredTerms, feasible: Nodes) -> Vector:
        raw = np.zeros(len(feasible))
        for term, weight in ask.own:
            raw += self._counts.matching(Query(_own((term,)), Topology(term.topology_key))).at(feasible) * weight
        for borne in ask.others:
            weight = self._weights.hard_weight if borne[0] is Bearing.NEAR else borne[2]
            raw += self._counts.bearers(borne).at(feasible) * weight
        raw -= raw.min()
        span = raw.max()
        return np.floor(MAX_SCORE * (raw / span)) if span else raw


def _own(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    """The terms of the incoming pod, as kube-scheduler 1.34 reads them.

    It also tries their namespace selectors on no labels at all, so one made of `NotIn` and `DoesNotExist` alone selects
    every namespace. The terms of placed pods are read as written.
    """
    for term in terms:
        if term.namespace_selector is not None:
            return tuple(map(_widened, terms))
    return terms


def _widened(term: Term) -> Term:
    by_label = term.namespace_selector
    return replace(term, namespace_selector=EVERYTHING) if by_label is not None and by_label.matches({}) else term
