"""Every action and plugin that Volcano has, each with the function that compiles it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pumice.plugins.preemption.budgets import WithinBudget
from pumice.plugins.preemption.protections import Cooldown, Critical
from pumice.policy.volcano import (
    actions,
    devices,
    extender,
    load,
    locality,
    network,
    nodes,
    sharing,
    shuffling,
    strategy,
)
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options

Compile = Callable[[Options, Draft], None]

ACTIONS: Mapping[str, Compile] = {
    "allocate": actions.error_cache,
    "backfill": actions.error_cache,
    "enqueue": actions.no_arguments,
    "gangpreempt": actions.gang_action("gangpreempt"),
    "gangreclaim": actions.gang_action("gangreclaim"),
    "preempt": actions.preempt,
    "reclaim": actions.error_cache,
    "shuffle": actions.no_arguments,
}

PLUGINS: Mapping[str, Compile] = {
    "binpack": nodes.binpack,
    "capacity": sharing.capacity,
    "cdp": actions.protection(Cooldown),
    "conformance": actions.protection(Critical),
    "deviceshare": devices.deviceshare,
    "drf": sharing.drf,
    "extender": extender.extender,
    "gang": sharing.gang,
    "network-topology-aware": network.network_topology_aware,
    "nodegroup": nodes.nodegroup,
    "nodeorder": nodes.nodeorder,
    "numa-aware": locality.numa_aware,
    "overcommit": sharing.overcommit,
    "pdb": actions.protection(WithinBudget),
    "predicates": nodes.predicates,
    "priority": sharing.priority,
    "proportion": sharing.proportion,
    "rescheduling": shuffling.rescheduling,
    "resource-strategy-fit": strategy.resource_strategy_fit,
    "resourcequota": sharing.resourcequota,
    "sla": sharing.sla,
    "task-topology": locality.task_topology,
    "tdm": shuffling.tdm,
    "usage": load.usage,
}
