"""Label selectors and node selectors, as hashable values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from pumice.api.wire import Wire

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,19}")


def whole_number(text: str) -> int | None:
    """A label's value as Kubernetes reads it for `Gt` and `Lt`."""
    return int(text) if _WHOLE_NUMBER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class Requirement(Wire, frozen=True):
    """One of a selector's `matchExpressions`."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value, or None for no such label, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1:
            return False
        actual, bound = whole_number(value), whole_number(self.values[0])
        if actual is None or bound is None:
            return False
        return actual > bound if self.operator == "Gt" else actual < bound


class Selector(Struct, frozen=True, gc=False, cache_hash=True):
    """Requirements that must all hold. With none, it selects everything."""

    requirements: tuple[Requirement, ...] = ()

    @staticmethod
    def of(labels: Mapping[str, str]) -> Selector:
        return Selector(tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items())))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.accepts(labels.get(each.key)) for each in self.requirements)

    def anchor(self) -> Requirement | None:
        """A requirement that names the values that a label must have, by which matches can be looked up."""
        return next((each for each in self.requirements if each.operator == "In"), None)


EVERYTHING = Selector()
NOTHING = Selector((Requirement("", "In"),))


class LabelSelector(Wire, frozen=True):
    """A label selector, as it is written."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


def compile_selector(given: LabelSelector | None) -> Selector:
    """An absent selector selects nothing, while an empty one selects everything."""
    if given is None:
        return NOTHING
    return Selector(Selector.of(given.match_labels).requirements + given.match_expressions)


class NodeSelectorTerm(Wire, frozen=True):
    """Requirements that must all hold. With none, it selects no node."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Wire, frozen=True):
    """Terms of which one must hold."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """For one node. The scheduler asks it of all at once, in `plugins/nodes/affinity.py`."""
        return any(
            Selector(term.match_expressions).matches(labels) and all(each.accepts(name) for each in term.match_fields)
            for term in self.node_selector_terms
            if term.match_expressions or term.match_fields
        )
