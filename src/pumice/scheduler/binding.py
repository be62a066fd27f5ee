"""From placements that are final to the writes that make them so."""

from __future__ import annotations

from pumice.api.effects import Bind, Effect
from pumice.cluster.cluster import Cluster
from pumice.cluster.placements import Placement


class Binder:
    def __init__(self, cluster: Cluster) -> None:
        self._names = cluster.nodes.names

    def bind(self, placements: list[Placement]) -> list[Effect]:
        """Takes the placements of one decision: a single pod, or a gang's minimum."""
        effects: list[Effect] = []
        for placement in placements:
            annotations = None
            if placement.grants:
                annotations = {key: text for grant in placement.grants for key, text in grant.annotations.items()}
            effects.append(Bind(placement.pod, self._names[placement.row], annotations))
        return effects
