"""The free volumes of one storage class, and how much its provisioner has room for.

Volumes that are alike in all that a claim can ask for share a bin, so a search looks at sorts, not at volumes.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pumice.api.selectors import NodeSelector, NodeSelectorTerm, Selector, compile_selector
from pumice.api.storage import (
    CapacityBody,
    Claim,
    Volume,
    claimed_size,
    reachable_from,
    volume_size,
    wanted_labels,
)
from pumice.cluster.columns import Vector
from pumice.cluster.node_table import NodeTable
from pumice.framework.cached import LruCache
from pumice.plugins.indexes import remove_under
from pumice.plugins.volumes.sites import Label, Site, Sites, SiteVector

_MOST_VECTORS = 256


class Sort(NamedTuple):
    """All that a claim can ask of a volume. Sorts are ordered as volumes are preferred: the smallest first."""

    size: int
    access_modes: tuple[str, ...]
    flavour: tuple[str, str]  # the volume mode and the attributes class
    labels: tuple[Label, ...]

    @staticmethod
    def of(volume: Volume) -> Sort:
        spec = volume.body.spec
        flavour = spec.volume_mode, spec.volume_attributes_class_name
        return Sort(volume_size(volume), spec.access_modes, flavour, tuple(sorted(volume.labels.items())))


class Want(NamedTuple):
    """What a claim asks of a volume."""

    size: int
    access_modes: frozenset[str]
    flavour: tuple[str, str]
    labels: Selector | None

    @staticmethod
    def of(claim: Claim) -> Want:
        spec = claim.body.spec
        flavour = spec.volume_mode, spec.volume_attributes_class_name
        return Want(claimed_size(claim), frozenset(spec.access_modes), flavour, wanted_labels(claim))

    def accepts(self, sort: Sort) -> bool:
        return (
            sort.size >= self.size
            and sort.flavour == self.flavour
            and self.access_modes.issubset(sort.access_modes)
            and (self.labels is None or self.labels.matches(dict(sort.labels)))
        )

    def anchors(self) -> list[Label | None]:
        """Labels of which a volume must have one; None stands for any volume."""
        anchor = self.labels and self.labels.anchor()
        return [(anchor.key, value) for value in anchor.values] if anchor else [None]


class _FreeVolumes:
    """The free volumes of one site, by sort."""

    __slots__ = ("bins", "sorts")

    def __init__(self) -> None:
        self.bins: dict[Sort, list[str]] = {}  # names, in order
        self.sorts: dict[Label | None, list[Sort]] = {}  # in order: those with each label, and under None all


class Pool:
    """The free volumes of one storage class."""

    def __init__(self, table: NodeTable) -> None:
        self._sites = Sites(table, _FreeVolumes)
        self._free: dict[str, tuple[Site[_FreeVolumes], Sort]] = {}
        self._sites_with: dict[Label | None, dict[Site[_FreeVolumes], None]] = {}
        self._size_counts: Counter[int] = Counter()
        self._sizes: list[int] = []
        self._vectors: LruCache[tuple[Want, ...], SiteVector[_FreeVolumes]] = LruCache(table.caches, _MOST_VECTORS)

    def __len__(self) -> int:
        return len(self._free)

    def add(self, volume: Volume) -> None:
        site, sort = self._free[volume.name] = self._sites.site(reachable_from(volume)), Sort.of(volume)
        free = site.contents
        if sort not in free.bins:
            free.bins[sort] = []
            for label in (None, *sort.labels):
                insort(free.sorts.setdefault(label, []), sort)
                self._sites_with.setdefault(label, {})[site] = None
            self._count_size(sort.size, 1)
        self._sites.changed(site, len(free.bins[sort]))
        insort(free.bins[sort], volume.name)

    def discard(self, name: str) -> None:
        if name not in self._free:
            return
        site, sort = self._free.pop(name)
        free, names = site.contents, site.contents.bins[sort]
        del names[bisect_left(names, name)]
        self._sites.changed(site, len(names))
        if names:
            return
        del free.bins[sort]
        self._count_size(sort.size, -1)
        for label in (None, *sort.labels):
            sorts = free.sorts[label]
            del sorts[bisect_left(sorts, sort)]
            if not sorts:
                del free.sorts[label]
                remove_under(self._sites_with, label, site)
        if not free.bins:
            self._sites.drop(site)

    def served(self, wants: tuple[Want, ...]) -> Vector:
        """For each want, the nodes on which it gets a volume of its own after those before it have had theirs."""
        wants = tuple([self._rounded_up(want) for want in wants])
        vector = self._vectors.get(wants)
        if vector is None:

            def compute(sites: tuple[Site[_FreeVolumes], ...]) -> list[bool]:
                return [bool(name) for name in _match(wants, sites)]

            def candidates() -> Iterable[int]:
                labels = {label for want in wants for label in want.anchors()}
                return {row for label in labels for site in self._sites_with.get(label, ()) for row in site.rows}

            vector = self._vectors.put(wants, SiteVector(self._sites, compute, len(wants), bool, candidates))
        return vector.current()

    def choose(self, wants: tuple[Want, ...], row: int) -> list[str]:
        """The name of the volume that each want gets on a node, or an empty string."""
        self._sites.catch_up()
        return _match(wants, self._sites.on_row.get(row, ()))

    def _rounded_up(self, want: Want) -> Want:
        """Claims of any size between two sizes of volume get the same answer, and so can share it."""
        index = bisect_left(self._sizes, want.size)
        return want if index == len(self._sizes) else Want(self._sizes[index], *want[1:])

    def _count_size(self, size: int, sign: int) -> None:
        if not self._size_counts[size]:
            insort(self._sizes, size)
        self._size_counts[size] += sign
        if not self._size_counts[size]:
            del self._size_counts[size], self._sizes[bisect_left(self._sizes, size)]


def _match(wants: tuple[Want, ...], sites: tuple[Site[_FreeVolumes], ...]) -> list[str]:
    chosen: list[str] = []
    for want in wants:
        offers = [offer for site in sites for label in want.anchors() if (offer := _offer(site, label, want, chosen))]
        chosen.append(min(offers)[-1] if offers else "")
    return chosen


def _offer(
    site: Site[_FreeVolumes], label: Label | None, want: Want, chosen: list[str]
) -> tuple[Sort, int, str] | None:
    """A site's best volume for a want. Of equal volumes, the one that fewer other nodes could use is better."""
    sorts = site.contents.sorts.get(label, [])
    for index in range(bisect_left(sorts, (want.size,)), len(sorts)):
        if want.accepts(sort := sorts[index]):
            for name in site.contents.bins[sort]:
                if name not in chosen:
                    return sort, len(site.rows), name
    return None


class Capacities:
    """The largest volume that can be provisioned for each node, by CSIStorageCapacity objects."""

    def __init__(self, table: NodeTable) -> None:
        self._sites: Sites[dict[str, int]] = Sites(table, dict)
        self._largest = SiteVector(self._sites, _largest, 1, np.int64, lambda: self._sites.on_row)

    def largest(self) -> Vector:
        largest: Vector = self._largest.current()[0]
        return largest

    def replace(self, key: str, old: CapacityBody | None, new: CapacityBody | None) -> None:
        before, after = self._site_of(old), self._site_of(new)
        if before is not None:
            del before.contents[key]
            self._sites.changed(before)
        if after is not None and new is not None:
            after.contents[key] = new.largest_volume or 0
            self._sites.changed(after)
        if before is not None and not before.contents:
            self._sites.drop(before)

    def _site_of(self, body: CapacityBody | None) -> Site[dict[str, int]] | None:
        if body is None or body.node_topology is None:
            return None
        requirements = compile_selector(body.node_topology).requirements
        return self._sites.site(NodeSelector((NodeSelectorTerm(requirements),)) if requirements else None)


def _largest(sites: tuple[Site[dict[str, int]], ...]) -> int:
    return max((size for site in sites for size in site.contents.values()), default=0)
