"""Every action and plugin that Volcano has, each with the function that compiles it, or None if pumice lacks it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pumice.policy.volcano import devices, jobs, nodes
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options

Compile = Callable[[Options, Draft], None]

ACTIONS: Mapping[str, Compile | None] = {
    "allocate": jobs.place,
    "backfill": jobs.place,
    "enqueue": jobs.enqueue,
    "gangpreempt": None,
    "gangreclaim": None,
    "preempt": None,
    "reclaim": None,
    "shuffle": None,
}

PLUGINS: Mapping[str, Compile | None] = {
    "binpack": nodes.binpack,
    "capacity": None,
    "cdp": None,
    "conformance": None,
    "deviceshare": devices.deviceshare,
    "drf": None,
    "extender": None,
    "gang": jobs.gang,
    "network-topology-aware": None,
    "nodegroup": None,
    "nodeorder": nodes.nodeorder,
    "numa-aware": None,
    "overcommit": None,
    "pdb": None,
    "predicates": nodes.predicates,
    "priority": jobs.priority,
    "proportion": None,
    "rescheduling": None,
    "resource-strategy-fit": None,
    "resourcequota": None,
    "sla": None,
    "task-topology": None,
    "tdm": None,
    "usage": None,
}
