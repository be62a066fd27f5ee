"""The equivalence cache: from a pod to its class, and from a class to the best node.

A class's answer is built in three layers, each shared by all the classes that agree on it:

1. The gate: which nodes pass the steady filters, those that read only the Node, such as taints and node affinity. It
   changes only when a Node object does. Each filter's own part of it, its veto, is cached too.
2. The ranking: the gate, the local filters, which also read the node's own pods (free resources, ports), and the scores
   of each node by itself. A placement changes one cell.
3. The wide filters, which read pods on other nodes too (pod affinity, spread), and the relative scores. Their plugins
   work these out each time, from counts that they keep up to date.

A node that does not fit has the value -1, which has every bit set, so layers combine with a bitwise or.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, cast

import numpy as np

from pumice.api.effects import Patch
from pumice.api.pod import Pod, same_template
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask, Vector
from pumice.cluster.gangs import Allocation, gang_key
from pumice.cluster.network import Domain
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import LruCache, NodeVector, RowFunction, vectors_to_keep
from pumice.framework.candidates import Candidates, Weighing
from pumice.framework.faults import blame
from pumice.framework.plugin import Allocator, OverridingScorer, Plugin, RelativeScorer, Scorer
from pumice.framework.profile import Profile
from pumice.framework.questions import Question, Scope, rejected, row_test
from pumice.framework.support import NodeDeclaredFeatures, UnknownField

UNFIT = -1
Scoring = tuple[Scorer[Any], Hashable, int]

_NO_ROWS = np.zeros(0, np.intp)
_MOST_CLASSES = 2**16
_MOST_PODS = 4096  # whose class is remembered


class _Scorers(NamedTuple):
    """Scores with their weights: all of them, and by how they are cached."""

    every: list[tuple[Scorer[Any] | RelativeScorer[Any], int]]
    own: list[tuple[Scorer[Any], int]]
    relative: list[tuple[RelativeScorer[Any], int]]

    @staticmethod
    def of(scorers: list[tuple[Scorer[Any] | RelativeScorer[Any], int]]) -> _Scorers:
        own = [(plugin, weight) for plugin, weight in scorers if isinstance(plugin, Scorer)]
        relative = [(plugin, weight) for plugin, weight in scorers if isinstance(plugin, RelativeScorer)]
        return _Scorers(scorers, own, relative)


class PodClass:
    """The pods for which every filter's `ask` returns the same, and which therefore fit the same nodes."""

    __slots__ = (
        "allocators",
        "framework",
        "local",
        "questions",
        "reads",
        "refusal",
        "steady",
        "was_ranked",
        "wide",
        "within",
    )

    def __init__(
        self,
        framework: Framework,
        questions: list[Question],
        scopes: tuple[tuple[Question, ...], tuple[Question, ...], tuple[Question, ...]],
        reads: int,
    ) -> None:
        self.framework = framework
        self.questions = questions
        self.steady, self.local, self.wide = scopes
        self.reads = reads
        self.was_ranked = False
        self.within: tuple[PodClass, Domain] | None = None  # if it is another class, confined to a network domain
        self.refusal: tuple[str, str] | None = None  # a plugin that will take no node at all, and why
        self.allocators: tuple[tuple[Allocator[Any], Hashable], ...] = ()
        for plugin, ask in questions:
            if self.refusal is None and (reason := plugin.refuse(ask)):
                self.refusal = plugin.name, reason
            if plugin.is_allocator:
                self.allocators += ((cast("Allocator[Any]", plugin), ask),)

    @property
    def amounts(self) -> list[tuple[str, int]]:
        return [each for plugin, ask in self.local for each in plugin.amounts(ask)]

    def allocate(self, pod: Pod, row: int) -> tuple[Allocation, ...]:
        return tuple(
            [
                allocation
                for plugin, ask in self.allocators
                if (allocation := plugin.allocate(ask, pod, row)) is not None
            ]
        )

    def unblocking(self) -> list[Patch]:
        return [write for plugin, ask in self.allocators for write in plugin.unblock(ask)]

    def concerned_by(self, pods: Iterable[Pod]) -> bool:
        return any(plugin.concerns(ask, pod) for pod in pods for plugin, ask in self.wide)


class Framework:
    """The plugins of one profile, bound to one cluster."""

    def __init__(self, cluster: Cluster, profile: Profile) -> None:
        self.cluster = cluster
        self.profile = profile
        self.filters = [use.plugin(cluster, use.args) for use in profile.filters]
        self.filters += UnknownField(cluster), NodeDeclaredFeatures(cluster)
        self.scorers = [(use.plugin(cluster, use.args), use.weight) for use in profile.scorers]
        self._overrider = next((plugin for plugin, _ in self.scorers if isinstance(plugin, OverridingScorer)), None)
        overridden = self._overrider.overrides if self._overrider else ()
        self._all_scorers = _Scorers.of(self.scorers)
        self._remaining_scorers = _Scorers.of([each for each in self.scorers if not isinstance(each[0], overridden)])
        self._was_active = False
        self._ask_methods = [plugin.ask for plugin in self.filters]
        scopes = list(Scope)
        self._traits = [(plugin, scopes.index(Scope.of(plugin)), plugin.reads.value) for plugin in self.filters]
        self._ranking_reads = _reads_of(
            [plugin for plugin, _ in self._all_scorers.own] + [p for p in self.filters if Scope.of(p) is not Scope.WIDE]
        )
        plugins = [*self.filters, *(plugin for plugin, _ in self.scorers)]
        for kind in {kind for plugin in plugins for kind in plugin.kinds}:
            cluster.object_log(kind)  # from now on a change to one is logged, and wakes waiting pods
        for allocator in self.filters:
            if isinstance(allocator, Allocator) and type(allocator).holding is not Allocator.holding:
                cluster.holders.setdefault(allocator.name, allocator.holding)
        self.stagers = {each.staged: each for each in self.filters if isinstance(each, Allocator) and each.staged}
        self._changes = cluster.changes
        # Pods mostly come in runs from one template, and then the plugins need to see only the first.
        self.asks_by_template = all(plugin.by_template for plugin in plugins)
        self._last_pod_class: tuple[Pod, int, PodClass] | None = None
        self._last_class: tuple[Pod, int, PodClass, NodeVector, list[Weighing]] | None = None
        # A gang's members differ in their labels, and are asked about in one trial after another.
        self._class_of_member: LruCache[str, tuple[Pod, int, PodClass]] = LruCache(cluster.caches, _MOST_PODS)
        self._pod_class: LruCache[tuple[Hashable, ...], PodClass] = LruCache(cluster.caches, _MOST_CLASSES)
        self._reset_vectors()

    def pod_class(self, pod: Pod) -> PodClass:
        last, generation = self._last_pod_class, self._changes.generation
        if last is not None and same_template(last[0], pod) and last[1] == generation and not pod.node_name:
            return last[2]
        if (known := self._class_of_member.get(pod.uid)) and known[0] is pod and known[1] == generation:
            return known[2]
        try:
            asks = tuple([ask(pod) for ask in self._ask_methods])
            pod_class = self._pod_class.get(asks) or self._pod_class.put(asks, self._new_class(asks))
        except Exception as error:
            blame(error, pod)
            raise
        if self.asks_by_template and not pod.node_name:
            self._last_pod_class = pod, generation, pod_class
        if not pod.node_name and gang_key(pod):
            self._class_of_member.put(pod.uid, (pod, generation, pod_class))
        return pod_class

    def scorers_for(self, pod: Pod) -> _Scorers:
        is_overridden = self._overrider is not None and self._overrider.ask(pod) is not None
        return self._remaining_scorers if is_overridden else self._all_scorers

    def best_row(self, pod: Pod, pod_class: PodClass) -> int | None:
        """The row of the node that fits and scores highest; of equals, the first by name."""
        table = self.cluster.nodes
        if pod_class.within is not None or pod_class.refusal or not table.count:
            return self.candidates(pod, pod_class).best()
        _, _, _, ranking, weighings = self._classify(pod, pod_class)
        if weighings:
            return self._candidates(pod_class, ranking, weighings, table.name_order()).best()
        values, order = ranking.current(), table.name_order()
        if pod_class.wide:
            values = _without(values, rejected(pod_class.wide, Nodes(table)))
        row = int(values.argmax() if order is None else order[values.take(order).argmax()])
        return row if values.item(row) != UNFIT else None

    def candidates(self, pod: Pod, pod_class: PodClass) -> Candidates:
        table = self.cluster.nodes
        if pod_class.refusal or not table.count:
            return Candidates(Nodes(table, _NO_ROWS), _NO_ROWS, ())
        rows = table.name_order()
        if pod_class.within is not None:  # all domains share the class's one ranking
            pod_class, domain = pod_class.within
            rows = domain.rows
        _, _, _, ranking, weighings = self._classify(pod, pod_class)
        return self._candidates(pod_class, ranking, weighings, rows)

    def fits(self, pod_class: PodClass, row: int) -> bool:
        if not self.fits_locally(pod_class, row):
            return False
        unfit = rejected(pod_class.wide, self._one(row)) if pod_class.wide else None
        return unfit is None or not unfit[0]

    def static_fit(self, pod_class: PodClass) -> Mask:
        """The nodes that pass the filters on which no pod's coming or going has any bearing."""
        fit: Mask = (self.gate(pod_class.steady).current() == 0) & (pod_class.refusal is None)
        return fit

    def repeated_fit(self, pod_class: PodClass, row: int) -> Callable[[], bool]:
        """`fits`, for asking again and again while pods come and go."""
        test, epoch = None if pod_class.wide else row_test(pod_class.local), self.cluster.nodes.epoch
        if test is None or pod_class.refusal or self.gate(pod_class.steady).current()[row]:
            return lambda: self.fits(pod_class, row)
        return lambda: test(row) if self.cluster.nodes.epoch == epoch else self.fits(pod_class, row)

    def fits_locally(self, pod_class: PodClass, row: int) -> bool:
        """Whether a node passes the filters that look at no other node."""
        if pod_class.refusal or self.gate(pod_class.steady).current()[row]:
            return False
        if test := row_test(pod_class.local):
            return test(row)
        unfit = rejected(pod_class.local, self._one(row))
        return unfit is None or not unfit[0]

    def _classify(self, pod: Pod, pod_class: PodClass) -> tuple[Pod, int, PodClass, NodeVector, list[Weighing]]:
        if self._overrider is not None and self._overrider.is_active() != self._was_active:
            self._was_active, self._last_class = not self._was_active, None
        last, generation = self._last_class, self._changes.generation
        if last is not None and last[2] is pod_class and last[1] == generation and same_template(last[0], pod):
            return last
        try:
            scorers = self.scorers_for(pod)
            ranking, weighings = self._ranking(pod_class, pod, scorers.own), _weighings(pod, scorers.relative)
        except Exception as error:
            blame(error, pod)
            raise
        found = pod, generation, pod_class, ranking, weighings
        if self.asks_by_template:
            self._last_class = found
        return found

    def _candidates(
        self, pod_class: PodClass, ranking: NodeVector, weighings: list[Weighing], among: Vector | None
    ) -> Candidates:
        """`among` is in name order. None stands for all rows."""
        table, values = self.cluster.nodes, ranking.current()
        rows = (values != UNFIT).nonzero()[0] if among is None else among[values.take(among) != UNFIT]
        if pod_class.wide and len(rows) and (unfit := rejected(pod_class.wide, Nodes(table, rows))) is not None:
            rows = rows[~unfit]
        return Candidates(Nodes(table, rows), values.take(rows), weighings)

    def _one(self, row: int) -> Nodes:
        return Nodes(self.cluster.nodes, np.array([row], np.intp))

    def _new_class(self, asks: tuple[Hashable, ...]) -> PodClass:
        questions: list[Question] = []
        scopes: list[tuple[Question, ...]] = [(), (), ()]
        all_reads = 0
        for (plugin, scope, reads), ask in zip(self._traits, asks, strict=True):
            if ask is not None:
                questions.append((plugin, ask))
                scopes[-1 if plugin.is_wide(ask) else scope] += (questions[-1],)
                all_reads |= reads
        return PodClass(self, questions, (scopes[0], scopes[1], scopes[2]), all_reads)

    def _reset_vectors(self) -> None:
        limit = vectors_to_keep(self.cluster)
        self._epoch = self.cluster.nodes.epoch
        self._vetoes: LruCache[Question, NodeVector] = LruCache(self.cluster.caches, limit)
        self._gates: LruCache[tuple[Question, ...], NodeVector] = LruCache(self.cluster.caches, limit)
        self._rankings: LruCache[Hashable, NodeVector] = LruCache(self.cluster.caches, limit)

    def _veto(self, question: Question) -> NodeVector:
        def compute(nodes: Nodes) -> Vector:
            return _without(np.zeros(len(nodes), np.int32), rejected((question,), nodes))

        found = self._vetoes.get(question)
        return found or self._vetoes.put(question, NodeVector(self.cluster, question[0].reads.value, compute))

    def gate(self, questions: tuple[Question, ...]) -> NodeVector:
        """0 for each node that passes these steady filters, and `UNFIT` for the others."""
        if found := self._gates.get(questions):
            return found
        vetoes = [self._veto(question) for question in questions]

        def compute(nodes: Nodes) -> Vector:
            values: Vector = nodes.table.present[nodes.rows].astype(np.int32) - 1
            for veto in vetoes:
                values |= veto.current()[nodes.rows]
            return values

        reads = _reads_of(plugin for plugin, _ in questions)
        return self._gates.put(questions, NodeVector(self.cluster, reads, compute))

    def _ranking(self, pod_class: PodClass, pod: Pod, scorers: list[tuple[Scorer[Any], int]]) -> NodeVector:
        asks = tuple([plugin.ask(pod) for plugin, _ in scorers])
        if self._epoch != self.cluster.nodes.epoch:
            self._reset_vectors()
        key = (pod_class.steady, pod_class.local, asks)  # with fewer scorers there are fewer asks, so keys cannot clash
        ranking = self._rankings.get(key)
        if ranking is None:
            scorings = [
                (plugin, ask, weight) for (plugin, weight), ask in zip(scorers, asks, strict=True) if ask is not None
            ]
            ranking = self._new_ranking(self.gate(pod_class.steady), pod_class, scorings)
            # A class that is seen once would only push the node columns out of the processor's cache.
            if pod_class.was_ranked:
                self._rankings.put(key, ranking)
            pod_class.was_ranked = True
        return ranking

    def _new_ranking(self, gate: NodeVector, pod_class: PodClass, scorings: list[Scoring]) -> NodeVector:
        local = pod_class.local
        shortcut = local[0][0].shortcut(local[0][1], scorings) if len(local) == 1 else None

        def compute(nodes: Nodes) -> Vector:
            if shortcut is not None and (ranked := shortcut.rank(nodes.rows)) is not None:
                ranked |= gate.current()[nodes.rows]
                return ranked
            total: Vector | None = None
            for plugin, ask, weight in scorings:
                score = plugin.score(ask, nodes).astype(np.int32, copy=False)
                if weight != 1:
                    score = score * weight
                total = score if total is None else total + score
            values: Vector = gate.current()[nodes.rows] | (0 if total is None else total)
            if (unfit := rejected(local, nodes)) is not None:
                values[unfit] = UNFIT
            return values

        def compile_row() -> RowFunction | None:
            return (shortcut and shortcut.row_ranking(gate.cells)) or _row_ranking(gate, local, scorings)

        return NodeVector(self.cluster, self._ranking_reads, compute, compile_row)


def _weighings(pod: Pod, scorers: list[tuple[RelativeScorer[Any], int]]) -> list[Weighing]:
    return [
        (plugin, ask, weight)
        for plugin, weight in scorers
        if (ask := plugin.ask(pod)) is not None and not plugin.is_flat(ask)
    ]


def _row_ranking(gate: NodeVector, local: tuple[Question, ...], scorings: list[Scoring]) -> RowFunction | None:
    passes = row_test(local)
    if passes is None:
        return None
    scores: list[tuple[Callable[[int], float], int]] = []
    for plugin, ask, weight in scorings:
        if (score := plugin.row_score(ask)) is None:
            return None
        scores.append((score, weight))

    def of_row(row: int) -> int:
        if gate.cells[row] or not passes(row):
            return UNFIT
        total = 0.0
        for score, weight in scores:
            total += score(row) * weight
        return int(total)

    return of_row


def _reads_of(plugins: Iterable[Plugin[Any]]) -> int:
    return reduce(or_, (plugin.reads.value for plugin in plugins), 0)


def _without(values: Vector, unfit: Mask | None) -> Vector:
    return values if unfit is None else values | np.negative(unfit.view(np.int8))
