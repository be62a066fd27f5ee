"""kube-scheduler's plugins, in its default order, and what stands for each in pumice."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pumice.framework.plugin import Filter, RelativeScorer, Scorer
from pumice.plugins.dra.plugin import DynamicResources
from pumice.plugins.nodes.affinity import NarrowingOnly, NodeAffinityFilter, NodeAffinityScore, UnnarrowedAffinityFilter
from pumice.plugins.nodes.allocation import ResourceAllocation
from pumice.plugins.nodes.balance import BalancedAllocation
from pumice.plugins.nodes.fit import ResourceFit
from pumice.plugins.nodes.images import ImageLocality
from pumice.plugins.nodes.node_name import NodeName
from pumice.plugins.nodes.ports import NodePorts
from pumice.plugins.nodes.taints import TaintFilter, TaintScore
from pumice.plugins.nodes.unschedulable import NodeUnschedulable
from pumice.plugins.pods.affinity import PodAffinityFilter, PodAffinityScore
from pumice.plugins.pods.spread import SpreadFilter, SpreadScore
from pumice.plugins.volumes.binding import VolumeBinding
from pumice.plugins.volumes.limits import NodeVolumeLimits
from pumice.plugins.volumes.restrictions import VolumeRestrictions
from pumice.plugins.volumes.zone import VolumeZone
from pumice.policy.kube import arguments
from pumice.policy.kube.arguments import Arguments
from pumice.policy.settings import Setting

POINTS = (
    *("preEnqueue", "queueSort", "preFilter", "filter", "postFilter", "preScore", "score"),
    *("reserve", "permit", "preBind", "bind", "postBind"),
)

_FILTERS = ("preFilter", "filter")
_SCORES = ("preScore", "score")


@dataclass(frozen=True)
class KubePlugin:
    """One of kube-scheduler's plugins, and what implements it here."""

    points: tuple[str, ...]  # the extension points at which kube-scheduler can run it
    filter: type[Filter[Any]] | None = None
    scorer: type[Scorer[Any] | RelativeScorer[Any]] | None = None
    weight: int = 1
    read_arguments: Callable[[Setting], Arguments] = arguments.no_arguments
    # Mostly the `pre` points only prepare, and pumice has no need of them. These are for where they decide something.
    without_pre_filter: type[Filter[Any]] | None = None
    pre_filter_alone: type[Filter[Any]] | None = None


PLUGINS: Mapping[str, KubePlugin] = {
    "SchedulingGates": KubePlugin(("preEnqueue",)),
    "PrioritySort": KubePlugin(("queueSort",)),
    "NodeUnschedulable": KubePlugin(("filter",), NodeUnschedulable),
    "NodeName": KubePlugin(("filter",), NodeName),
    "TaintToleration": KubePlugin(("filter", *_SCORES), TaintFilter, TaintScore, 3),
    "NodeAffinity": KubePlugin(
        _FILTERS + _SCORES,
        NodeAffinityFilter,
        NodeAffinityScore,
        2,
        arguments.node_affinity_arguments,
        without_pre_filter=UnnarrowedAffinityFilter,
        pre_filter_alone=NarrowingOnly,
    ),
    "NodePorts": KubePlugin(_FILTERS, NodePorts),
    "NodeResourcesFit": KubePlugin(_FILTERS + _SCORES, ResourceFit, ResourceAllocation, 1, arguments.fit_arguments),
    "VolumeRestrictions": KubePlugin(_FILTERS, VolumeRestrictions),
    "NodeVolumeLimits": KubePlugin(_FILTERS, NodeVolumeLimits),
    "VolumeBinding": KubePlugin(
        (*_FILTERS, *_SCORES, "reserve", "preBind"), VolumeBinding, read_arguments=arguments.volume_arguments
    ),
    "VolumeZone": KubePlugin(_FILTERS, VolumeZone),
    "PodTopologySpread": KubePlugin(_FILTERS + _SCORES, SpreadFilter, SpreadScore, 2, arguments.spread_arguments),
    "InterPodAffinity": KubePlugin(
        _FILTERS + _SCORES, PodAffinityFilter, PodAffinityScore, 2, arguments.pod_affinity_arguments
    ),
    "DynamicResources": KubePlugin(
        ("preEnqueue", *_FILTERS, "postFilter", "reserve", "preBind"),
        DynamicResources,
        read_arguments=arguments.claim_arguments,
    ),
    "DefaultPreemption": KubePlugin(("preEnqueue", "postFilter"), read_arguments=arguments.preemption_arguments),
    "NodeResourcesBalancedAllocation": KubePlugin(_SCORES, None, BalancedAllocation, 1, arguments.balance_arguments),
    "ImageLocality": KubePlugin(("score",), None, ImageLocality),
    "DefaultBinder": KubePlugin(("bind",)),
}
