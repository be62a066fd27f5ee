"""Admission: the pods of a group that states `minResources` are not tried, or even made, until that much is free."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from pumice.api.quantity import spell
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.nodes import Nodes


class Admission:
    def __init__(self, cluster: Cluster) -> None:
        self.held_back: dict[Gang, None] = {}
        self._cluster = cluster
        self._admitted: dict[Gang, str] = {}  # with the UID of the group that was
        self._free: dict[str, int] = {}
        self._counted_at = (0, 0)

    def has_admitted(self, gang: Gang) -> bool:
        return gang.group is not None and self._admitted.get(gang) == gang.group.uid

    def review(self, gang: Gang) -> bool:
        """Admits a gang if it can. Admission is not taken back, and the group's phase carries it over a restart."""
        if self.has_admitted(gang):
            return True
        self.held_back.pop(gang, None)
        self._admitted.pop(gang, None)
        if gang.group is None:
            return False
        if gang.group.body.status.phase in ("", "Pending") and not gang.standing and self.shortfall(gang):
            self.held_back[gang] = None
            return False
        self._admitted[gang] = gang.group.uid
        return True

    def shortfall(self, gang: Gang) -> str:
        """What the gang's `minResources` exceed; empty if nothing."""
        return ", ".join(
            f"{spell(name, amount)} {name} ({spell(name, self._free_in_all(name))} free)"
            for name, amount in gang.minimum.resources
            if name not in self._cluster.parameters and amount > self._free_in_all(name)
        )

    def _free_in_all(self, resource: str) -> int:
        table = self._cluster.nodes
        if self._counted_at != (now := (table.log.end, self._cluster.placements.log.end)):
            self._counted_at, self._free = now, {}
        if resource not in self._free:
            nodes = Nodes(table)
            usable = table.coded(("ready",), attrgetter("ready")).map(bool, nodes.rows) & ~nodes.cordoned()
            self._free[resource] = int(np.maximum(table.resource(resource).free[usable], 0).sum())
        return self._free[resource]
