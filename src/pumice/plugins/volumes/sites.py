"""Storage, grouped by the nodes that can reach it.

A site is one node selector. It is matched against node labels, never against names: a hostname label need not be its
node's name, and two nodes may carry the same one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from pumice.api.selectors import NodeSelector, Selector
from pumice.cluster.changes import Log, Reads
from pumice.cluster.columns import Vector
from pumice.cluster.node_table import NodeTable
from pumice.cluster.nodes import Nodes
from pumice.plugins.indexes import remove_under

T = TypeVar("T")
Label = tuple[str, str]

_MOVES_A_NODE = (Reads.NODE_NAME | Reads.NODE_LABELS).value


def selects(selector: NodeSelector | None, labels: Mapping[str, str]) -> bool:
    """None selects every node."""
    return selector is None or any(
        term.match_expressions and all(each.accepts(labels.get(each.key)) for each in term.match_expressions)
        for term in selector.node_selector_terms
    )


class Site(Generic[T]):
    """The storage that has one node selector, and the nodes that match it."""

    __slots__ = ("contents", "rows", "selector")

    def __init__(self, selector: NodeSelector | None, contents: T) -> None:
        self.selector = selector
        self.contents = contents
        self.rows: set[int] = set()


class Sites(Generic[T]):
    """The sites, and the nodes that reach each. `on_row` and `Site.rows` hold as of the last `catch_up`."""

    def __init__(self, table: NodeTable, new_contents: Callable[[], T]) -> None:
        self.table = table
        self.by_selector: dict[NodeSelector | None, Site[T]] = {}
        self.on_row: dict[int, tuple[Site[T], ...]] = {}
        self.log: Log[tuple[Collection[int], int]] = Log(
            table.caches
        )  # rows, and at least how many of what changed are left
        self._new_contents = new_contents
        self._position = table.log.end
        self._unplaced: dict[Site[T], None] = {}
        self._by_label: dict[Label | None, dict[Site[T], None]] = {}  # by a label that its nodes must have, if any

    def site(self, selector: NodeSelector | None) -> Site[T]:
        site = self.by_selector.get(selector)
        if site is None:
            site = self.by_selector[selector] = Site(selector, self._new_contents())
            self._unplaced[site] = None
            for label in _anchors(selector):
                self._by_label.setdefault(label, {})[site] = None
        return site

    def drop(self, site: Site[T]) -> None:
        del self.by_selector[site.selector]
        self._unplaced.pop(site, None)
        for label in _anchors(site.selector):
            remove_under(self._by_label, label, site)
        for row in site.rows:
            self.on_row[row] = tuple([each for each in self.on_row[row] if each is not site])

    def changed(self, site: Site[T], left: int = 0) -> None:
        if site.rows:
            self.log.append((site.rows, left))
            self.log.trim(len(self.table))

    def catch_up(self) -> None:
        log = self.table.log
        if self._position != log.end:
            changes, self._position = log.since(self._position), log.end
            moved = range(len(self.table)) if changes is None else {row for row, how in changes if how & _MOVES_A_NODE}
            for row in moved:
                self._place_node(row)
            self.log.append((moved, 0))
        while self._unplaced:
            self._place_site(self._unplaced.popitem()[0])

    def _place_node(self, row: int) -> None:
        for site in self.on_row.pop(row, ()):
            site.rows.discard(row)
        if (node := self.table.objects[row]) is None:
            return
        candidates = {site: None for label in (None, *node.labels.items()) for site in self._by_label.get(label, ())}
        self.on_row[row] = tuple(
            [site for site in candidates if site not in self._unplaced and selects(site.selector, node.labels)]
        )
        for site in self.on_row[row]:
            site.rows.add(row)

    def _place_site(self, site: Site[T]) -> None:
        reached = self.table.present
        if site.selector is not None:
            reached = reached & Nodes(self.table).matching_any(site.selector)
        site.rows.update(np.flatnonzero(reached).tolist())
        for row in site.rows:
            self.on_row[row] = (*self.on_row.get(row, ()), site)
        self.changed(site)


class SiteVector(Generic[T]):
    """`width` numbers for each node, which depend only on the sites that it reaches, and are 0 if it reaches none.

    A change to something of which `width` or more are left cannot alter them.
    """

    def __init__(
        self,
        sites: Sites[T],
        compute: Callable[[tuple[Site[T], ...]], Any],
        width: int,
        dtype: type,
        candidates: Callable[[], Iterable[int]],
    ) -> None:
        self._sites = sites
        self._compute = compute
        self._width = width
        self._candidates = candidates  # all the rows whose numbers may not be 0
        self._position = 0
        self._values: Vector = np.zeros((width, 0), dtype)

    def current(self) -> Vector:
        sites, width = self._sites, self._width
        sites.catch_up()
        changes, self._position = sites.log.since(self._position), sites.log.end
        if changes is None or self._values.shape[1] != len(sites.table):
            self._values = np.zeros((width, len(sites.table)), self._values.dtype)
            self._refresh(self._candidates())
        elif changes:
            self._refresh({row for rows, left in changes if left < width for row in rows})
        return self._values

    def _refresh(self, rows: Iterable[int]) -> None:
        alike: dict[tuple[Site[T], ...], list[int]] = {}
        on_row, by_node = self._sites.on_row, self._values.T
        for row in rows:
            alike.setdefault(on_row.get(row, ()), []).append(row)
        for reached, group in alike.items():
            by_node[group if len(group) > 1 else group[0]] = self._compute(reached)


def _anchors(selector: NodeSelector | None) -> set[Label | None]:
    if selector is None:
        return {None}
    anchors: set[Label | None] = set()
    for term in selector.node_selector_terms:
        anchor = Selector(term.match_expressions).anchor()
        anchors |= {None} if anchor is None else {(anchor.key, value) for value in anchor.values}
    return anchors
