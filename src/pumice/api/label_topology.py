"""A topology by node labels, as a Volcano PodGroup holds it.

With the annotation `scheduling.pumice/topology-levels`, each `highestTierName` of the group is one of those labels.
"""

from __future__ import annotations

from typing import NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from pumice.api.native_group import SameLabel
from pumice.api.pod_group import NetworkTopology, PodGroup, PodGroupSpec, SubGroupPolicy
from pumice.api.wire import Json

LEVELS = "scheduling.pumice/topology-levels"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class Slices(SubGroupPolicy, frozen=True):
    """Subgroups of pods whose completion indexes follow each other."""


class Layout(NamedTuple):
    """The topology of a gang, and those of its parts."""

    topology: SameLabel | None = None
    parts: tuple[SubGroupPolicy, ...] = ()

    def written_to(self, manifest: Json) -> Json:
        if self.topology is not None:
            parts = [replace(each, network_topology=_spelt(each.network_topology)) for each in self.parts]
            manifest["metadata"].setdefault("annotations", {})[LEVELS] = ",".join(self.topology.labels)
            manifest["spec"]["networkTopology"] = msgspec.to_builtins(_spelt(self.topology))
            manifest["spec"] |= {"subGroupPolicy": msgspec.json.decode(msgspec.json.encode(parts))} if parts else {}
        return manifest


def _spelt(topology: NetworkTopology | None) -> NetworkTopology:
    assert isinstance(topology, SameLabel)
    return NetworkTopology("hard" if topology.is_hard else "soft", highest_tier_name=topology.key)


def with_labels(group: PodGroup) -> PodGroupSpec:
    """A group's spec, with its topologies by labels if it has the annotation."""
    spec = group.body.spec
    if not (levels := tuple(filter(None, group.annotations.get(LEVELS, "").split(",")))):
        return spec

    def by_label(given: NetworkTopology | None) -> SameLabel | None:
        return None if given is None else SameLabel(mode=given.mode, key=given.highest_tier_name, levels=levels)

    policies = [replace(each, network_topology=by_label(each.network_topology)) for each in spec.sub_group_policy]
    policies = [Slices(*astuple(each)) if COMPLETION_INDEX in each.match_label_keys else each for each in policies]
    whole = by_label(spec.network_topology or NetworkTopology("soft"))
    return replace(spec, network_topology=whole, sub_group_policy=tuple(policies))
