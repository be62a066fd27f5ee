"""Volcano's plugins that keep work close together: a job's tasks on a node, and a pod's CPUs within one."""

from __future__ import annotations

from pumice.framework.profile import PluginConfig
from pumice.plugins.nodes.numa import NumaFilter, NumaScore
from pumice.plugins.pods.tasks import ByBucket, TaskTopology
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options


def task_topology(options: Options, draft: Draft) -> None:
    weight, origin = options.weight("task-topology.weight", 1), options.setting.origin
    if options.switch("enableTaskOrder"):
        draft.member_order = PluginConfig(ByBucket, origin=origin)
    if options.switch("enableNodeOrder") and weight:
        draft.scorers.append(PluginConfig(TaskTopology, None, weight, origin))
    draft.node_tuning.append(options.setting)


def numa_aware(options: Options, draft: Draft) -> None:
    weight, origin = options.weight("weight", 1), options.setting.origin
    if options.switch("enablePredicate"):
        draft.filters.append(PluginConfig(NumaFilter, origin=origin))
    if options.switch("enableNodeOrder") and weight:
        draft.scorers.append(PluginConfig(NumaScore, None, weight, origin))
    draft.node_tuning.append(options.setting)
