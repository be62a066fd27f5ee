"""The ways in which a pod says where it may run."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from pumice.api.node import Taint
from pumice.api.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Selector, compile_selector, whole_number
from pumice.api.wire import Int32, Wire

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Toleration(Wire, frozen=True):
    """A pod's toleration of a node's taint."""

    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self._accepts(taint.value))
        )

    def _accepts(self, value: str) -> bool:
        if self.operator not in ("Gt", "Lt"):
            return self.value == value
        actual, bound = decimal_integer(value), decimal_integer(self.value)
        if actual is None or bound is None:
            return False
        return actual > bound if self.operator == "Gt" else actual < bound


def decimal_integer(text: str) -> int | None:
    """Stricter than for a label: no plus sign, and no leading zero."""
    number = whole_number(text)
    return number if str(number) == text else None


class Tolerations(Struct, frozen=True, gc=False, cache_hash=True):
    """A pod's tolerations, as one hashable value."""

    items: tuple[Toleration, ...] = ()

    def tolerate(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.items)


class PreferredNodes(Wire, frozen=True):
    """A preferred node affinity term."""

    weight: Int32
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Wire, frozen=True):
    """A pod's `nodeAffinity`."""

    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[PreferredNodes, ...] = field(default=(), name=PREFERRED)


class RequiredNodes(Struct, frozen=True, gc=False, cache_hash=True):
    """A pod's `nodeSelector` and its required node affinity, which must both hold."""

    selector: Selector
    affinity: NodeSelector | None


class WireTerm(Wire, frozen=True):
    """A pod affinity term, as it is written."""

    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class WireWeightedTerm(Wire, frozen=True):
    """A preferred pod affinity term, as it is written."""

    weight: Int32
    pod_affinity_term: WireTerm


class WireTerms(Wire, frozen=True):
    """A pod's `podAffinity` or `podAntiAffinity`."""

    required: tuple[WireTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[WireWeightedTerm, ...] = field(default=(), name=PREFERRED)


class WireAffinity(Wire, frozen=True):
    """A pod's `affinity`."""

    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: WireTerms = WireTerms()
    pod_anti_affinity: WireTerms = WireTerms()


class Term(Struct, frozen=True, gc=False, cache_hash=True):
    """Some pods, and the node label whose equal values count as being near them."""

    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None

    @staticmethod
    def of(given: WireTerm, own_namespace: str) -> Term:
        by_label = None if given.namespace_selector is None else compile_selector(given.namespace_selector)
        named = given.namespaces if given.namespaces or by_label is not None else (own_namespace,)
        return Term(given.topology_key, compile_selector(given.label_selector), frozenset(named), by_label)


class PodTerms(Struct, frozen=True, gc=False, cache_hash=True):
    """A pod's affinity and anti-affinity to other pods."""

    near: tuple[Term, ...]
    apart: tuple[Term, ...]
    preferred: tuple[tuple[Term, int], ...]  # with weights, which are negative for anti-affinity

    @staticmethod
    def of(given: WireAffinity, namespace: str) -> PodTerms | None:
        near, apart = given.pod_affinity, given.pod_anti_affinity
        terms = PodTerms(
            tuple(Term.of(term, namespace) for term in near.required),
            tuple(Term.of(term, namespace) for term in apart.required),
            tuple(
                (Term.of(weighted.pod_affinity_term, namespace), sign * weighted.weight)
                for sign, side in ((1, near), (-1, apart))
                for weighted in side.preferred
            ),
        )
        return terms if terms.near or terms.apart or terms.preferred else None


class WireSpread(Wire, frozen=True):
    """A topology spread constraint, as it is written."""

    max_skew: Int32
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Int32 = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Spread(Struct, frozen=True, gc=False, cache_hash=True):
    """A topology spread constraint."""

    topology_key: str
    max_skew: int
    selector: Selector
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False
    match_label_keys: tuple[str, ...] = ()

    @staticmethod
    def of(given: WireSpread) -> Spread:
        return Spread(
            given.topology_key,
            given.max_skew,
            compile_selector(given.label_selector),
            given.min_domains,
            given.node_affinity_policy == "Honor",
            given.node_taints_policy == "Honor",
            given.match_label_keys,
        )
