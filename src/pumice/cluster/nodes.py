"""What a plugin sees of the nodes that it is asked about."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import numpy as np

from pumice.api.constraints import RequiredNodes, Tolerations
from pumice.api.node import Taint
from pumice.api.selectors import NodeSelector, NodeSelectorTerm, Requirement, Selector, whole_number
from pumice.cluster.columns import Mask, Rows, Vector
from pumice.cluster.node_table import NodeTable

ALL_ROWS = slice(None)


class Nodes:
    """Some rows of the node table. Each method gives a new array with an entry for each of them."""

    __slots__ = ("rows", "table")

    def __init__(self, table: NodeTable, rows: Rows = ALL_ROWS) -> None:
        self.table = table
        self.rows = rows

    def __len__(self) -> int:
        return len(self.table) if isinstance(self.rows, slice) else len(self.rows)

    def row_numbers(self) -> Vector:
        return np.arange(len(self.table))[self.rows] if isinstance(self.rows, slice) else self.rows

    def none(self) -> Mask:
        return np.zeros(len(self), bool)

    def among(self, rows: Iterable[int]) -> Mask:
        wanted = np.zeros(len(self.table), bool)
        wanted[list(rows)] = True
        return wanted[self.rows]

    def named(self, names: Iterable[str]) -> Mask:
        row_of = self.table.row_of
        return self.among(row_of[name] for name in names if name in row_of)

    def cordoned(self) -> Mask:
        return self.table.coded(("cordon",), attrgetter("unschedulable")).map(bool, self.rows)

    def by_taints(self, function: Callable[[tuple[Taint, ...]], Any], dtype: type = bool) -> Vector:
        column = self.table.coded(("taints",), attrgetter("taints"))
        return column.map(lambda taints: function(taints or ()), self.rows, dtype)

    def repelling(self, tolerations: Tolerations) -> Mask:
        """The nodes with a taint that keeps such a pod off."""
        return self.by_taints(
            lambda taints: any(each.effect != "PreferNoSchedule" and not tolerations.tolerate(each) for each in taints)
        )

    def label_int(self, key: str, default: int) -> Vector:
        def number(value: str | None) -> int:
            parsed = None if value is None else whole_number(value)
            return default if parsed is None else parsed

        return self.table.label(key).map(number, self.rows, np.int64)

    def has_label(self, key: str) -> Mask:
        present: Mask = self.table.label(key).codes[self.rows] != 0
        return present

    def matching(self, selector: Selector) -> Mask:
        return self._meeting_all(selector.requirements)

    def matching_term(self, term: NodeSelectorTerm) -> Mask:
        if not term.match_expressions and not term.match_fields:
            return self.none()
        matches = self._meeting_all(term.match_expressions)
        for requirement in term.match_fields:  # the only field is metadata.name
            named = self.named(requirement.values)
            matches &= named if requirement.operator == "In" else ~named
        return matches

    def matching_any(self, selector: NodeSelector) -> Mask:
        matches = self.none()
        for term in selector.node_selector_terms:
            matches |= self.matching_term(term)
        return matches

    def satisfying(self, required: RequiredNodes) -> Mask:
        matches = self.matching(required.selector)
        return matches if required.affinity is None else matches & self.matching_any(required.affinity)

    def _meeting_all(self, requirements: Iterable[Requirement]) -> Mask:
        matches = ~self.none()
        for requirement in requirements:
            column = self.table.label(requirement.key)
            match requirement.operator:
                case "In":
                    matches &= column.among(requirement.values, self.rows)
                case "NotIn":
                    matches &= ~column.among(requirement.values, self.rows)
                case _:
                    matches &= column.map(requirement.accepts, self.rows)
        return matches
