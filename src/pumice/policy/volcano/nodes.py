"""Volcano's plugins that filter and score nodes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from pumice.api.admission.spelling import resource_warning
from pumice.framework.plugin import Filter, RelativeScorer, Scorer
from pumice.framework.profile import PluginConfig
from pumice.plugins.dra.plugin import DynamicResources
from pumice.plugins.nodes.affinity import NodeAffinityFilter, NodeAffinityScore
from pumice.plugins.nodes.allocation import ResourceAllocation, Strategy
from pumice.plugins.nodes.balance import BalancedAllocation
from pumice.plugins.nodes.binpack import Binpack
from pumice.plugins.nodes.images import ImageLocality
from pumice.plugins.nodes.ports import NodePorts
from pumice.plugins.nodes.taints import TaintFilter, TaintScore
from pumice.plugins.nodes.unschedulable import NodeUnschedulable
from pumice.plugins.pods.affinity import PodAffinityFilter, PodAffinityScore
from pumice.plugins.pods.spread import SpreadFilter, SpreadScore
from pumice.plugins.queues.node_groups import NodeGroupFilter, NodeGroupScore, NodeGroupSettings
from pumice.plugins.volumes.binding import DEFAULT_TIMEOUT_SECONDS, VolumeBinding
from pumice.plugins.volumes.limits import NodeVolumeLimits
from pumice.plugins.volumes.restrictions import VolumeRestrictions
from pumice.plugins.volumes.zone import VolumeZone
from pumice.policy.kube.arguments import NO_FILTER_TIMEOUT, NO_STORAGE_SCORE
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options


class _MostAllocated(ResourceAllocation):
    """`leastrequested` may be on as well, and each score needs a name of its own."""

    name = "NodeResourcesMostAllocated"


_PREDICATES: dict[str, type[Filter[Any]]] = {
    "predicate.TaintTolerationEnable": TaintFilter,
    "predicate.NodeAffinityEnable": NodeAffinityFilter,
    "predicate.NodePortsEnable": NodePorts,
    "predicate.NodeVolumeLimitsEnable": NodeVolumeLimits,
    "predicate.VolumeBindingEnable": VolumeBinding,
    "predicate.VolumeZoneEnable": VolumeZone,
    "predicate.PodTopologySpreadEnable": SpreadFilter,
    "predicate.PodAffinityEnable": PodAffinityFilter,
    "predicate.DynamicResourceAllocationEnable": DynamicResources,
}
_SCORES: dict[str, tuple[type[Scorer[Any] | RelativeScorer[Any]], Hashable, int]] = {
    "tainttoleration.weight": (TaintScore, None, 3),
    "nodeaffinity.weight": (NodeAffinityScore, None, 2),
    "leastrequested.weight": (ResourceAllocation, None, 1),
    "mostrequested.weight": (_MostAllocated, Strategy("MostAllocated"), 0),
    "podtopologyspread.weight": (SpreadScore, None, 2),
    "podaffinity.weight": (PodAffinityScore, None, 2),
    "balancedresource.weight": (BalancedAllocation, ("cpu", "memory", "nvidia.com/gpu"), 1),
    "imagelocality.weight": (ImageLocality, None, 1),
}


def predicates(options: Options, draft: Draft) -> None:
    filters = [plugin for name, plugin in _PREDICATES.items() if options.flag(name, True)]
    # Volcano leaves VolumeRestrictions out, but a pod that it would stop could never mount its volume.
    filters += NodeUnschedulable, VolumeRestrictions
    timeout = options.weight("volumebinding.bindTimeoutSeconds", DEFAULT_TIMEOUT_SECONDS)
    args = {VolumeBinding.name: None if timeout == DEFAULT_TIMEOUT_SECONDS else timeout}
    for name in ("volumebinding.weight", "volumebinding.shape"):
        options.dismiss(name, NO_STORAGE_SCORE)
    options.dismiss("dynamicresources.filterTimeoutSeconds", NO_FILTER_TIMEOUT)
    options.dismiss("predicate.CacheEnable", "has no effect: pumice's cache never changes an answer")
    for plugin in filters:
        draft.add_filter(options, plugin, args.get(plugin.name))
    if options.is_tuned:
        draft.node_tuning.append(options.setting)


def nodeorder(options: Options, draft: Draft) -> None:
    for name, (plugin, args, default) in _SCORES.items():
        draft.add_scorer(options, plugin, args, options.weight(name, default))
    if options.is_tuned:
        draft.node_tuning.append(options.setting)


def binpack(options: Options, draft: Draft) -> None:
    keys = {"cpu": "binpack.cpu", "memory": "binpack.memory"}
    for name in filter(None, map(str.strip, options.text("binpack.resources").split(","))):
        keys.setdefault(name, f"binpack.resources.{name}")
        if doubt := resource_warning(name):
            options.argument("binpack.resources").warn(doubt)
    for key in options.setting["arguments"].value or ():
        if key.startswith("binpack.resources.") and key not in keys.values():
            options.dismiss(key, "has no effect unless binpack.resources lists the resource")
    weights = tuple((name, weight) for name, key in keys.items() if (weight := _resource_weight(options, key)))
    weight = options.weight("binpack.weight", 1)
    if options.switch("enableNodeOrder") and weight:
        draft.scorers.append(PluginConfig(Binpack, weights, weight, options.setting.origin))
        draft.node_tuning.append(options.setting)


def nodegroup(options: Options, draft: Draft) -> None:
    strict, ordered = options.flag("strict", True), options.flag("enablePreferredOrder", False)
    settings = NodeGroupSettings(strict, ordered, options.switch("enableHierarchy"))
    draft.add_filter(options, NodeGroupFilter, settings)
    draft.add_scorer(options, NodeGroupScore, settings)
    draft.node_tuning.append(options.setting)


def _resource_weight(options: Options, key: str) -> int:
    weight = options.whole_number(key, 1)
    if weight < 0:
        options.argument(key).warn(f"expected 0 or more, got {weight}: using 1, as Volcano does")
    return 1 if weight < 0 else weight
