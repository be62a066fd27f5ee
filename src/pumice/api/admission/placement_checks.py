"""The API server's rules for selectors, affinity, spreading and tolerations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from pumice.api.admission.metadata import DNS_LABEL, DNS_NAME, LABEL_KEY, LABEL_VALUE, check_labels
from pumice.api.admission.pod_schema import Affinity, PodTerm, SpreadConstraint, TimedToleration
from pumice.api.constraints import PREFERRED, REQUIRED, NodeAffinity, Toleration, decimal_integer
from pumice.api.errors import FieldError
from pumice.api.selectors import LabelSelector, NodeSelectorTerm, Requirement
from pumice.api.wire import show

Errors = Iterator[FieldError]


def check_tolerations(tolerations: Sequence[Toleration], field: str) -> Errors:
    for index, each in enumerate(tolerations):
        place = f"{field}[{index}]"
        if each.key:
            yield from LABEL_KEY.check(each.key, f"{place}.key")
        elif each.operator != "Exists":
            yield FieldError(f"{place}.operator", "expected Exists, since a toleration with no key matches every taint")
        if each.operator in ("Gt", "Lt"):
            if decimal_integer(each.value) is None:
                yield FieldError(f"{place}.value", f"expected a whole number to compare with, got {show(each.value)}")
        elif each.operator != "Exists":
            yield from LABEL_VALUE.check(each.value, f"{place}.value")
        elif each.value:
            yield FieldError(f"{place}.value", f"expected none with the operator Exists, got {show(each.value)}")
        if isinstance(each, TimedToleration) and each.toleration_seconds is not None and each.effect != "NoExecute":
            yield FieldError(f"{place}.effect", f"expected NoExecute with tolerationSeconds, got {show(each.effect)}")


def check_selector(selector: LabelSelector | None, field: str) -> Errors:
    if selector is None:
        return
    yield from check_labels(selector.match_labels, f"{field}.matchLabels")
    for index, each in enumerate(selector.match_expressions):
        place = f"{field}.matchExpressions[{index}]"
        if each.operator in ("Gt", "Lt"):
            yield FieldError(f"{place}.operator", f"expected In, NotIn, Exists or DoesNotExist, got {each.operator!r}")
        else:
            yield from _check_requirement(each, place, any_values=False)


def check_affinity(affinity: Affinity, field: str, labels: Mapping[str, str]) -> Errors:
    yield from _check_node_affinity(affinity.node_affinity, f"{field}.nodeAffinity")
    for name, terms in (("podAffinity", affinity.pod_affinity), ("podAntiAffinity", affinity.pod_anti_affinity)):
        for index, term in enumerate(terms.required):
            yield from _check_pod_term(term, f"{field}.{name}.{REQUIRED}[{index}]", labels)
        for index, weighted in enumerate(terms.preferred):
            place = f"{field}.{name}.{PREFERRED}[{index}]"
            yield from _check_weight(weighted.weight, place)
            yield from _check_pod_term(weighted.pod_affinity_term, f"{place}.podAffinityTerm", labels)


def check_spread(constraints: Sequence[SpreadConstraint], field: str, labels: Mapping[str, str]) -> Errors:
    seen = set()
    for index, each in enumerate(constraints):
        place = f"{field}[{index}]"
        if not each.topology_key:
            yield FieldError(
                f"{place}.topologyKey", "is required: expected a node label such as kubernetes.io/hostname"
            )
        if (each.topology_key, each.when_unsatisfiable) in seen:
            yield FieldError(place, f"repeats {show(each.topology_key)} with {each.when_unsatisfiable}: keep one")
        seen.add((each.topology_key, each.when_unsatisfiable))
        if each.min_domains is not None and each.when_unsatisfiable != "DoNotSchedule":
            yield FieldError(f"{place}.minDomains", "can be set only with whenUnsatisfiable: DoNotSchedule")
        yield from check_selector(each.label_selector, f"{place}.labelSelector")
        yield from _check_label_keys(each.match_label_keys, each.label_selector, f"{place}.matchLabelKeys")
        yield from _check_merge(each, place, labels)


def _check_node_affinity(affinity: NodeAffinity, field: str) -> Errors:
    if affinity.required is not None:
        place = f"{field}.{REQUIRED}.nodeSelectorTerms"
        if not affinity.required.node_selector_terms:
            yield FieldError(place, "is required: expected at least one term")
        for index, term in enumerate(affinity.required.node_selector_terms):
            yield from check_node_term(term, f"{place}[{index}]", any_values=False)
    for index, preferred in enumerate(affinity.preferred):
        place = f"{field}.{PREFERRED}[{index}]"
        yield from _check_weight(preferred.weight, place)
        yield from check_node_term(preferred.preference, f"{place}.preference", any_values=True)


def check_node_term(term: NodeSelectorTerm, field: str, *, any_values: bool) -> Errors:
    for index, each in enumerate(term.match_expressions):
        yield from _check_requirement(each, f"{field}.matchExpressions[{index}]", any_values=any_values)
    for index, each in enumerate(term.match_fields):
        place = f"{field}.matchFields[{index}]"
        if each.key != "metadata.name":
            yield FieldError(f"{place}.key", f"expected metadata.name, got {show(each.key)}")
        if each.operator not in ("In", "NotIn"):
            yield FieldError(f"{place}.operator", f"expected In or NotIn, got {each.operator!r}")
        elif len(each.values) != 1:
            yield FieldError(f"{place}.values", f"expected exactly one name, got {show(each.values)}")
        else:
            yield from DNS_NAME.check(each.values[0], f"{place}.values[0]")


def _check_requirement(given: Requirement, field: str, *, any_values: bool) -> Errors:
    yield from LABEL_KEY.check(given.key, f"{field}.key")
    if given.operator in ("In", "NotIn"):
        expected, met = "at least one value", bool(given.values)
    elif given.operator in ("Gt", "Lt"):
        expected, met = "exactly one value", len(given.values) == 1
    else:
        expected, met = "no values", not given.values
    if not met:
        yield FieldError(f"{field}.values", f"expected {expected} with {given.operator}, got {show(given.values)}")
    for index, value in enumerate(() if any_values else given.values):
        yield from LABEL_VALUE.check(value, f"{field}.values[{index}]")


def _check_pod_term(term: PodTerm, field: str, labels: Mapping[str, str]) -> Errors:
    yield from LABEL_KEY.check(term.topology_key, f"{field}.topologyKey")
    yield from check_selector(term.label_selector, f"{field}.labelSelector")
    yield from check_selector(term.namespace_selector, f"{field}.namespaceSelector")
    for index, namespace in enumerate(term.namespaces):
        yield from DNS_LABEL.check(namespace, f"{field}.namespaces[{index}]")
    yield from _check_label_keys(term.match_label_keys, term.label_selector, f"{field}.matchLabelKeys")
    yield from _check_label_keys(term.mismatch_label_keys, term.label_selector, f"{field}.mismatchLabelKeys")
    yield from _check_merge(term, field, labels)
    for key in term.match_label_keys:
        if key in term.mismatch_label_keys:
            yield FieldError(f"{field}.matchLabelKeys", f"{show(key)} is in mismatchLabelKeys too: keep one")


def _check_label_keys(keys: Sequence[str], selector: LabelSelector | None, field: str) -> Errors:
    if keys and selector is None:
        yield FieldError(field, "needs a labelSelector beside it, if only an empty one")
    for index, key in enumerate(keys):
        yield from LABEL_KEY.check(key, f"{field}[{index}]")


def _check_merge(term: PodTerm | SpreadConstraint, field: str, labels: Mapping[str, str]) -> Errors:
    """Once the pod's own label is merged in, the selector may name its key only once."""
    selector = term.label_selector or LabelSelector()
    for index, key in enumerate(term.match_label_keys):
        named = [each for each in selector.match_expressions if each.key == key]
        if key in labels and (merged := Requirement(key, "In", (labels[key],))) not in named:
            named.append(merged)
        if len(named) + (key in selector.match_labels) > 1:
            yield FieldError(f"{field}.matchLabelKeys[{index}]", f"{show(key)} is in labelSelector too: keep one")


def _check_weight(weight: int, field: str) -> Errors:
    if not 1 <= weight <= 100:
        yield FieldError(f"{field}.weight", f"expected a whole number from 1 to 100, got {weight}")
