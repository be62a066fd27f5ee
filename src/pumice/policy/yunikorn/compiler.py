"""From a `queues.yaml` to the policy. Every partition is checked, and only `default` is used."""

from __future__ import annotations

import math
from dataclasses import replace

from pumice.api.wire import show
from pumice.framework.policy import Policy
from pumice.framework.profile import PluginConfig
from pumice.framework.sharing import PreemptionRule
from pumice.plugins.yunikorn.config import Partition
from pumice.plugins.yunikorn.orders import BySortPolicy, ConfiguredQueues, NodeSort, NodeSorting
from pumice.plugins.yunikorn.preemption import Guarantee, OverQuota, OwnNode, Reservation
from pumice.policy.defaults import DEFAULT_PROFILE
from pumice.policy.settings import NOT_SUPPORTED, Setting
from pumice.policy.yunikorn import values
from pumice.policy.yunikorn.queues import compile_queues
from pumice.policy.yunikorn.rules import compile_rules

_PARTITION_KEYS = ("name", "queues", "placementrules", "limits", "preemption", "nodesortpolicy", "usergroupresolver")


def compile_yunikorn(setting: Setting) -> Policy | None:
    """None if there is no partition to use, which is an error."""
    values.keys(setting, "partitions", "checksum")
    policies: dict[str, Policy] = {}
    for partition in values.items(setting["partitions"]):
        name = values.text(partition["name"]).lower() or "default"
        if name in policies:
            partition["name"].error(f"duplicate name: two partitions are called {show(name)}")
        elif name != "default":
            partition["name"].warn("has no effect: Kubernetes uses only the partition default")
        policies[name] = _compile_partition(partition)
    if "default" not in policies:
        setting["partitions"].error("expected a partition named default: Kubernetes uses no other")
    return policies.get("default")


def _compile_partition(setting: Setting) -> Policy:
    values.keys(setting, *_PARTITION_KEYS)
    if setting["usergroupresolver"]["type"].value:
        setting["usergroupresolver"].warn(f"{NOT_SUPPORTED}: groups come from the pod's user.info")
    queues = compile_queues(setting)
    rules = compile_rules(setting["placementrules"], {queue.path: queue for queue in queues})
    preemption = setting["preemption"]
    values.keys(preemption, "enabled", "quotapreemptionenabled")
    for_quota = values.switch(preemption["quotapreemptionenabled"])
    for_guarantees: list[PluginConfig[PreemptionRule]] = (
        [PluginConfig(Guarantee)] if values.switch(preemption["enabled"], default=True) else []
    )
    node_sort = PluginConfig(
        NodeSort, _node_sorting(setting["nodesortpolicy"]), origin=setting["nodesortpolicy"].origin
    )
    return Policy(
        default_profile=replace(DEFAULT_PROFILE, scorers=(node_sort,)),
        shares=PluginConfig(ConfiguredQueues, Partition(tuple(queues), rules, for_quota)),
        job_order=(PluginConfig(BySortPolicy),),
        preemption_rules=(PluginConfig(OwnNode), *for_guarantees, PluginConfig(Reservation)),
        over_quota_rule=PluginConfig(OverQuota) if for_quota else None,
        placeholders=True,
        defines_queues=True,
        scheduler_names=("yunikorn",),
    )


def _node_sorting(setting: Setting) -> NodeSorting:
    values.keys(setting, "type", "resourceweights")
    kind = values.text(setting["type"])
    if kind not in ("", "fair", "binpacking"):
        setting["type"].error(f"expected a node sort policy, fair or binpacking, got {show(kind)}")
    weights = []
    for key in values.keys(setting["resourceweights"]):
        weight = setting["resourceweights"][key]
        if type(weight.value) not in (int, float) or not -math.inf < weight.value < 1e100:
            weight.error(f"expected a number, got {show(weight.value)}")
        elif weight.value < 0:
            weight.error(f"expected a weight that is not negative, got {weight.value}")
        else:
            weights.append((values.resource_name(key), float(weight.value)))
    return NodeSorting(kind == "binpacking", tuple(weights) or NodeSorting().weights)
