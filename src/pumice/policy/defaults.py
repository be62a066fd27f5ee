"""The policy with no configuration: kube-scheduler's default filters, scores and weights."""

from __future__ import annotations

from pumice.framework.policy import Policy, Profile, Use
from pumice.plugins.nodes.affinity import NodeAffinityFilter, NodeAffinityScore
from pumice.plugins.nodes.allocation import Allocation
from pumice.plugins.nodes.balance import BalancedAllocation
from pumice.plugins.nodes.fit import ResourceFit
from pumice.plugins.nodes.images import ImageLocality
from pumice.plugins.nodes.node_name import NodeName
from pumice.plugins.nodes.ports import NodePorts
from pumice.plugins.nodes.taints import TaintFilter, TaintScore
from pumice.plugins.nodes.unschedulable import NodeUnschedulable
from pumice.plugins.pods.affinity import PodAffinityFilter, PodAffinityScore
from pumice.plugins.pods.spread import SpreadFilter, SpreadScore

DEFAULT_PROFILE = Profile(
    filters=(
        Use(NodeUnschedulable),
        Use(NodeName),
        Use(TaintFilter),
        Use(NodeAffinityFilter),
        Use(NodePorts),
        Use(ResourceFit),
        Use(SpreadFilter),
        Use(PodAffinityFilter),
    ),
    scorers=(
        Use(TaintScore, weight=3),
        Use(NodeAffinityScore, weight=2),
        Use(Allocation),
        Use(SpreadScore, weight=2),
        Use(PodAffinityScore, weight=2),
        Use(BalancedAllocation),
        Use(ImageLocality),
    ),
)
DEFAULT_POLICY = Policy(DEFAULT_PROFILE)
