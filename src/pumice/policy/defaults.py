"""The policy with no configuration.

Nodes are judged as kube-scheduler does by default, and jobs and queues as Volcano does. Priority preempts in a queue.
A configuration builds on `DEFAULT_POLICY`. `DEFAULT_PRESETS` adjust it only when there is none at all.
"""

from __future__ import annotations

from pumice.framework.policy import AdmissionRules, Policy
from pumice.framework.profile import PluginConfig, Profile
from pumice.plugins.devices.settings import DeviceSettings
from pumice.plugins.preemption.preempt import Preempt
from pumice.plugins.preemption.protections import Critical
from pumice.plugins.queues.orders import ByDominantShare, ByPriority, UnreadyFirst
from pumice.plugins.queues.proportion import Proportion
from pumice.policy.devices import with_devices
from pumice.policy.kube.registry import PLUGINS

DEFAULT_PRESETS = ("gpu-packing", "short-waits", "goodput")
DEFAULT_PROFILE = Profile(
    filters=tuple(PluginConfig(each.filter) for each in PLUGINS.values() if each.filter),
    scorers=tuple(PluginConfig(each.scorer, weight=each.weight) for each in PLUGINS.values() if each.scorer),
)
_WITHOUT_DEVICES = Policy(
    default_profile=DEFAULT_PROFILE,
    shares=PluginConfig(Proportion),
    admission=AdmissionRules(by_limits=True, overcommit=1.2, lets_cluster_grow=True),
    job_order=(PluginConfig(ByPriority), PluginConfig(UnreadyFirst), PluginConfig(ByDominantShare)),
    preemption_rules=(PluginConfig(Preempt),),
    protections=(PluginConfig(Critical),),
)
DEFAULT_POLICY = with_devices(_WITHOUT_DEVICES, DeviceSettings())
