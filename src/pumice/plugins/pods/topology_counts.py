"""How many pods of some description each topology domain holds, kept up to date as pods come and go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from pumice.api.constraints import Term
from pumice.api.kinds import NAMESPACE
from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.placements import PlacementIndex
from pumice.framework.cached import LruCache, vectors_to_keep
from pumice.plugins.pods.domains import Domains, Tally, Topology
from pumice.plugins.pods.selector_index import SelectorIndex

_SHAPES_DOMAINS = (Reads.NODE_LABELS | Reads.NODE_TAINTS).value


class Query(NamedTuple):
    """The pods that match all of some terms."""

    terms: tuple[Term, ...]
    topology: Topology
    with_terminating: bool = True


class Bearing(Enum):
    """The ways in which a placed pod can bear a term."""

    NEAR = auto()
    APART = auto()
    PREFERRED = auto()


Borne = tuple[Bearing, Term, int]  # with its weight, which is 1 unless it is preferred


def borne_by(pod: Pod) -> list[Borne]:
    if (terms := pod.spec.terms) is None:
        return []
    return [
        *((Bearing.NEAR, term, 1) for term in terms.near),
        *((Bearing.APART, term, 1) for term in terms.apart),
        *((Bearing.PREFERRED, term, weight) for term, weight in terms.preferred),
    ]


class TopologyCounts(PlacementIndex):
    """The index of placed pods that affinity and spread share."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.placements)
        self._cluster = cluster
        self._namespace_log = cluster.object_log(NAMESPACE)
        self._node_position = self._namespace_position = self._layout = NEVER
        self.clear()

    def selects(self, term: Term, pod: Pod) -> bool:
        if not term.selector.matches(pod.labels):
            return False
        by_label = term.namespace_selector
        return pod.namespace in term.namespaces or (
            by_label is not None and by_label.matches(self._cluster.namespace_labels(pod.namespace))
        )

    def matching(self, query: Query) -> Tally:
        """The placed pods that a query selects."""
        self._refresh()
        if known := self._tallies.get(query):
            return known[1]
        tally = Tally(self._domains_of(query.topology))
        for placement in self._candidates(query):
            if self._counts(query, placement.pod):
                tally.add(placement.row, 1)
        self._queries.add(query.terms[0].selector, self._tallies.put(query, (query, tally)))
        return tally

    def borne_towards(self, pod: Pod) -> list[Borne]:
        """The terms of placed pods that select this one."""
        self._refresh()
        return [borne for borne in self._borne.candidates(pod.labels) if self.selects(borne[1], pod)]

    def bearers(self, borne: Borne) -> Tally:
        """The placed pods that bear a term."""
        self._refresh()
        tally = self._bearer_tallies.get(borne)
        if tally is None:
            tally = self._bearer_tallies.put(borne, Tally(self._domains_of(Topology(borne[1].topology_key))))
            for row, count in self._bearer_rows.get(borne, {}).items():
                tally.add(row, count)
        return tally

    def clear(self) -> None:
        self._by_label: dict[str, dict[str, dict[str, Placement]]] = {}  # by key, value and UID; keys as needed
        self._bearer_rows: dict[Borne, Counter[int]] = {}
        self._borne: SelectorIndex[Borne] = SelectorIndex()
        self._drop_tallies()

    def count(self, placement: Placement, sign: int) -> None:
        pod = placement.pod
        for key, value in pod.labels.items():
            if (values := self._by_label.get(key)) is None:
                continue
            if sign > 0:
                values.setdefault(value, {})[pod.uid] = placement
            else:
                del values[value][pod.uid]
                if not values[value]:
                    del values[value]
        for query, tally in self._queries.candidates(pod.labels):
            if self._counts(query, pod):
                tally.add(placement.row, sign)
        for borne in borne_by(pod):
            self._count_bearer(borne, placement.row, sign)

    def _count_bearer(self, borne: Borne, row: int, sign: int) -> None:
        rows = self._bearer_rows.get(borne)
        if rows is None:
            rows = self._bearer_rows[borne] = Counter()
            self._borne.add(borne[1].selector, borne)
        rows[row] += sign
        if not rows[row]:
            del rows[row]
        if not rows:
            del self._bearer_rows[borne]
            self._borne.remove(borne[1].selector, borne)
        if tally := self._bearer_tallies.get(borne):
            tally.add(row, sign)

    def _counts(self, query: Query, pod: Pod) -> bool:
        return (query.with_terminating or pod.deleted is None) and all(self.selects(t, pod) for t in query.terms)

    def _candidates(self, query: Query) -> Iterable[Placement]:
        everyone = self._placements.by_uid
        anchor = query.terms[0].selector.anchor()
        if anchor is None:
            return everyone.values()
        if anchor.key not in self._by_label:
            values = self._by_label[anchor.key] = {}
            for uid, placement in everyone.items():
                if anchor.key in placement.pod.labels:
                    values.setdefault(placement.pod.labels[anchor.key], {})[uid] = placement
        values = self._by_label[anchor.key]
        return [placement for value in set(anchor.values) for placement in values.get(value, {}).values()]

    def _domains_of(self, topology: Topology) -> Domains:
        return self._domains.get(topology) or self._domains.put(topology, Domains(self._cluster.nodes, topology))

    def _refresh(self) -> None:
        table = self._cluster.nodes
        is_laid_out_anew = self._layout != table.epoch
        if is_laid_out_anew or self._namespace_position != self._namespace_log.end:
            self._drop_tallies()
        elif self._node_position != table.log.end:
            changes = table.log.since(self._node_position)
            if changes is None or any(changed & _SHAPES_DOMAINS for _, changed in changes):
                self._drop_tallies()
        self._node_position = table.log.end
        self.catch_up()
        if is_laid_out_anew:  # which is rare, but comes round: no pod may ever have these keys again
            self._by_label = {key: values for key, values in self._by_label.items() if values}

    def _drop_tallies(self) -> None:
        self._layout, self._namespace_position = self._cluster.nodes.epoch, self._namespace_log.end
        limit = vectors_to_keep(self._cluster)
        queries: SelectorIndex[tuple[Query, Tally]] = SelectorIndex()
        self._queries = queries
        self._tallies: LruCache[Query, tuple[Query, Tally]] = LruCache(
            self._cluster.caches, limit, lambda dropped: queries.remove(dropped[0].terms[0].selector, dropped)
        )
        self._bearer_tallies: LruCache[Borne, Tally] = LruCache(self._cluster.caches, limit)
        self._domains: LruCache[Topology, Domains] = LruCache(self._cluster.caches, limit // 4)
