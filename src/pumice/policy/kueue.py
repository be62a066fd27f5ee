"""The preset `kueue`: Kueue's objects define the tree. Kueue's own Configuration turns it on too, and tunes it."""

from __future__ import annotations

from dataclasses import replace

from pumice.api import kinds
from pumice.api.kueue import KueueSettings
from pumice.api.wire import one_of, show
from pumice.framework.policy import Policy
from pumice.framework.profile import PluginConfig, Profile
from pumice.plugins.kueue.fair_sharing import STRATEGIES
from pumice.plugins.kueue.jobs import BySubmission
from pumice.plugins.kueue.preemption import KueuePreemption, OnChosenFlavor, PreemptUnmanaged, WhereNodesLack
from pumice.plugins.kueue.shares import KueueShares
from pumice.plugins.kueue.taints import FlavorTaints
from pumice.plugins.nodes.taints import TaintFilter
from pumice.plugins.queues.orders import ByDominantShare, ByPriority, UnreadyFirst
from pumice.plugins.short_waits.order import LargeAndShortFirst
from pumice.policy.devices import map_profiles
from pumice.policy.settings import NOT_SUPPORTED, Setting

_KINDS = (
    kinds.CLUSTER_QUEUE,
    kinds.COHORT,
    kinds.LOCAL_QUEUE,
    kinds.RESOURCE_FLAVOR,
    kinds.WORKLOAD_PRIORITY_CLASS,
    kinds.KUEUE_TOPOLOGY,
    kinds.KUEUE_WORKLOAD,
    kinds.DEPLOYMENT,
)


def with_kueue(policy: Policy) -> Policy:
    """Its queues, its order and its rules for eviction take the place of the policy's."""

    def with_flavor_taints(profile: Profile) -> Profile:
        filters = (PluginConfig(FlavorTaints) if use.plugin is TaintFilter else use for use in profile.filters)
        return replace(profile, filters=tuple(filters))

    replaced = ByPriority, UnreadyFirst, ByDominantShare, LargeAndShortFirst
    orders = (use for use in policy.job_order if use.plugin not in replaced)
    rules = map(PluginConfig, (OnChosenFlavor, KueuePreemption, WhereNodesLack, PreemptUnmanaged))
    return replace(
        map_profiles(policy, with_flavor_taints),
        shares=PluginConfig(KueueShares, KueueSettings()),
        job_order=(PluginConfig(ByPriority), *orders, PluginConfig(BySubmission)),
        preemption_rules=(*rules, *(use for use in policy.preemption_rules if not use.plugin.evicts)),
        defines_queues=True,
        kinds=_KINDS,
    )


def configured(policy: Policy, setting: Setting) -> Policy:
    """`policy` has the preset. Most of a Configuration is about Kueue's own process, and is passed over."""
    resources, fair = setting["resources"], setting["fairSharing"]
    for each in (
        setting["waitForPodsReady"],
        setting["manageJobsWithoutQueueName"],
        setting["admissionFairSharing"],
        resources["transformations"],
        resources["deviceClassMappings"],
    ):
        if each.value and each["enable"].value is not False:
            each.warn(NOT_SUPPORTED)
    for each in (fair["preemptionStrategies"], resources["excludeResourcePrefixes"]):
        if each.given and not (isinstance(each.value, list) and all(isinstance(item, str) for item in each.value)):
            each.error(f"expected a list of strings, got {show(each.value)}")
            return policy
    for each in fair["preemptionStrategies"].items():
        if each.value not in STRATEGIES:
            each.error(f"expected {one_of(STRATEGIES)}, got {show(each.value)}")
    is_fair = fair["enable"].value if str(setting["apiVersion"].value).endswith("/v1beta1") else fair.given
    settings = KueueSettings(
        tuple(fair["preemptionStrategies"].value or STRATEGIES) if is_fair else (),
        tuple(resources["excludeResourcePrefixes"].value or ()),
    )
    return replace(policy, shares=PluginConfig(KueueShares, settings))
