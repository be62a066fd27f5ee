"""The taints and tolerations of ResourceFlavors."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from pumice.api.constraints import Tolerations
from pumice.api.kinds import CLUSTER_QUEUE, RESOURCE_FLAVOR
from pumice.api.pod import Pod
from pumice.api.selectors import Selector
from pumice.cluster.changes import Reads
from pumice.cluster.columns import Mask
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Filter
from pumice.plugins.nodes.taints import TaintFilter


class _OnFlavor(NamedTuple):
    """What a pod tolerates on the nodes of one flavor."""

    nodes: Selector
    tolerations: Tolerations | None  # None if it does not tolerate the flavor's own `nodeTaints`


_Ask = tuple[Tolerations, tuple[_OnFlavor, ...]]


class FlavorTaints(Filter[_Ask]):
    """The filter for taints, where a pod also has the tolerations of its queue's flavors, each on its own nodes."""

    name = TaintFilter.name
    reads = Reads.NODE_TAINTS | Reads.NODE_LABELS
    kinds = (RESOURCE_FLAVOR, CLUSTER_QUEUE)
    by_template = True

    def ask(self, pod: Pod) -> _Ask:
        cluster, own, found = self.cluster, pod.spec.tolerations, []
        asked = dict(pod.spec.requests.charge)
        for group in cluster.job_of(pod, cluster.gang_of(pod)).queue.spec.flavor_groups:
            for name in () if group.resources.isdisjoint(asked) else group.flavors:
                flavor = cluster.store.get(RESOURCE_FLAVOR, name)
                if flavor is None or not ((spec := flavor.body.spec).node_taints or spec.tolerations):
                    continue
                # They are not written to the pod, so its kubelet would refuse it for a NoExecute taint.
                added = (replace(each, effect="NoSchedule") for each in spec.tolerations if each.effect != "NoExecute")
                both = Tolerations((*own.items, *added))
                is_open = all(each.effect == "PreferNoSchedule" or both.tolerate(each) for each in spec.node_taints)
                found.append(_OnFlavor(Selector.of(spec.node_labels), both if is_open else None))
        return own, tuple(found)

    def reject(self, ask: _Ask, nodes: Nodes) -> dict[str, Mask]:
        repelling, closed = nodes.repelling(ask[0]), nodes.none()
        for flavor in ask[1]:
            if flavor.tolerations is None:
                closed |= nodes.matching(flavor.nodes)
            else:
                repelling &= ~nodes.matching(flavor.nodes) | nodes.repelling(flavor.tolerations)
        return {
            "node(s) had untolerated taint(s)": repelling,
            "node(s) had a flavor with untolerated nodeTaints": closed & ~repelling,
        }
