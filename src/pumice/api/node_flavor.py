"""NodeFlavor: a name for the nodes that have some labels, such as those of one GPU model.

A resource on a flavor's nodes has a name of its own, such as `nvidia.com/gpu on h100`. To a queue that is one more
resource, so limits, guarantees and shares need no code for flavors.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from pumice.api.objects import Resource
from pumice.api.wire import Wire

FlavorSet = tuple[str, ...]
"""All the flavors that one node has, by name."""

FlavorLabels = Mapping[str, Mapping[str, str]]
"""By flavor: the labels of its nodes."""

_ON = " on "  # no resource's own name has a space


class NodeFlavorSpec(Wire, frozen=True):
    """A NodeFlavor's `spec`."""

    node_labels: dict[str, str] = {}


class NodeFlavorBody(Wire, frozen=True):
    """A NodeFlavor."""

    spec: NodeFlavorSpec = NodeFlavorSpec()


def on_flavor(resource: str, flavor: str) -> str:
    return f"{resource}{_ON}{flavor}"


def split_flavor(name: str) -> tuple[str, str]:
    """The resource and the flavor, which is empty for a plain name."""
    resource, _, flavor = name.partition(_ON)
    return resource, flavor


def is_by_flavor(name: str) -> bool:
    return _ON in name


def labels_by_flavor(objects: Iterable[Resource[NodeFlavorBody]]) -> FlavorLabels:
    return {each.name: each.body.spec.node_labels for each in objects}


def flavors_of(labels: Mapping[str, str], flavors: FlavorLabels) -> FlavorSet:
    """A node has each flavor whose labels it has."""
    return tuple(sorted(name for name, wanted in flavors.items() if wanted.items() <= labels.items()))


def flavor_of(labels: Mapping[str, str], flavors: FlavorLabels) -> str:
    """One name for a node, for reports: of its flavors, that with the most labels. Empty if it has none."""
    return max(flavors_of(labels, flavors), key=lambda name: len(flavors[name]), default="")
