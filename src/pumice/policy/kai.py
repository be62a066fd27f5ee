"""The preset `kai`: KAI's Queues define the tree."""

from __future__ import annotations

from dataclasses import replace

from pumice.api import kai, kinds
from pumice.framework.policy import Policy
from pumice.framework.profile import PluginConfig
from pumice.plugins.kai.fractions import GpuFractions, WholeGpus
from pumice.plugins.kai.preemption import KaiPreempt, KaiReclaim, Preemptibility
from pumice.plugins.kai.shares import KaiShares
from pumice.policy.devices import map_profiles


def with_kai(policy: Policy) -> Policy:
    """Its queues, and its rules for eviction, take the place of the policy's."""
    filters = PluginConfig(GpuFractions), PluginConfig(WholeGpus)
    waiting = (use for use in policy.preemption_rules if not use.plugin.evicts)
    return replace(
        map_profiles(policy, lambda profile: replace(profile, filters=(*profile.filters, *filters))),
        shares=PluginConfig(KaiShares),
        preemption_rules=(PluginConfig(KaiReclaim), PluginConfig(KaiPreempt), *waiting),
        protections=(*policy.protections, PluginConfig(Preemptibility)),
        defines_queues=True,
        scheduler_names=(*policy.scheduler_names, kai.SCHEDULER_NAME),
        kinds=(kinds.KAI_QUEUE, kinds.DEPLOYMENT),
    )
