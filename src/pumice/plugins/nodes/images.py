"""ImageLocality: prefers nodes that already have the pod's images."""

from __future__ import annotations

from typing import Any

import numpy as np

from pumice.api.node import Image
from pumice.api.pod import Pod
from pumice.cluster.changes import NEVER, Reads
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Vector
from pumice.cluster.nodes import Nodes
from pumice.framework.cached import LruCache
from pumice.framework.plugin import MAX_SCORE, RelativeScorer
from pumice.plugins.indexes import remove_under

_LEAST_BYTES = 23 * 2**20
_MOST_BYTES_PER_IMAGE = 1000 * 2**20

Images = tuple[str, ...]


class ImageLocality(RelativeScorer[Images]):
    """The score for the images that a node has, with an index of them."""

    name = "ImageLocality"
    reads = Reads.NODE_IMAGES
    by_template = True

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._position = NEVER
        self._listed: dict[int, tuple[Image, ...]] = {}
        self._sizes: dict[str, dict[int, int]] = {}  # by image name and row
        self._scores: LruCache[Images, Vector] = LruCache(cluster.caches, 256)

    def ask(self, pod: Pod) -> Images:
        return pod.spec.images

    def is_flat(self, ask: Images) -> bool:
        if self._position != self.cluster.nodes.log.end:
            self._catch_up()
        return not self._sizes or not any(_with_tag(image) in self._sizes for image in ask)

    def score(self, ask: Images, feasible: Nodes) -> Vector:
        if self.is_flat(ask):
            return np.zeros(len(feasible))
        scores = self._scores.get(ask)
        if scores is None or len(scores) != len(feasible.table):
            scores = self._scores.put(ask, self._score_all(ask))
        return scores[feasible.rows]

    def _score_all(self, images: Images) -> Vector:
        table = self.cluster.nodes
        held = np.zeros(len(table))
        for image in images:
            if sizes := self._sizes.get(_with_tag(image)):
                # kube-scheduler believes the first node that it hears of, which after a list is the first by name.
                size = sizes[min(sizes, key=table.names.__getitem__)]
                # An image that few nodes have counts for less, or its pods would all crowd onto them.
                held[list(sizes)] += int(size * (len(sizes) / table.count))
        most = _MOST_BYTES_PER_IMAGE * len(images)
        scores: Vector = MAX_SCORE * (held.clip(_LEAST_BYTES, most) - _LEAST_BYTES) // (most - _LEAST_BYTES)
        return scores

    def _catch_up(self) -> None:
        table = self.cluster.nodes
        changes = table.log.since(self._position)
        self._position = table.log.end
        rows = range(len(table)) if changes is None else {row for row, changed in changes if changed & self.reads.value}
        if rows:
            self._scores = LruCache(self.cluster.caches, 256)
        for row in rows:
            for name in {name for image in self._listed.pop(row, ()) for name in image.names}:
                remove_under(self._sizes, name, row)
            if (node := table.objects[row]) is not None and node.images:
                self._listed[row] = node.images
                for image in node.images:
                    for name in image.names:
                        self._sizes.setdefault(name, {}).setdefault(row, image.size_bytes)


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
