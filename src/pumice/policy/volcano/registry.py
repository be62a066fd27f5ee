"""Every action and plugin that Volcano has, each with the function that compiles it, or None if pumice lacks it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pumice.plugins.preemption.budgets import WithinBudget
from pumice.plugins.preemption.protections import Cooldown, Critical
from pumice.policy.volcano import (
    devices,
    evictions,
    extender,
    jobs,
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

ACTIONS: Mapping[str, Compile | None] = {
    "allocate": jobs.place,
    "backfill": jobs.place,
    "enqueue": jobs.enqueue,
    "gangpreempt": evictions.gang_action("gangpreempt"),
    "gangreclaim": evictions.gang_action("gangreclaim"),
    "preempt": evictions.preempt,
    "reclaim": evictions.reclaim,
    "shuffle": shuffling.shuffle,
}

PLUGINS: Mapping[str, Compile | None] = {
    "binpack": nodes.binpack,
    "capacity": sharing.capacity,
    "cdp": evictions.protection(Cooldown),
    "conformance": evictions.protection(Critical),
    "deviceshare": devices.deviceshare,
    "drf": sharing.drf,
    "extender": extender.extender,
    "gang": sharing.gang,
    "network-topology-aware": network.network_topology_aware,
    "nodegroup": nodes.nodegroup,
    "nodeorder": nodes.nodeorder,
    "numa-aware": locality.numa_aware,
    "overcommit": sharing.overcommit,
    "pdb": evictions.protection(WithinBudget),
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
