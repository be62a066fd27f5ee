"""Volcano's plugins that keep work close together: a job's tasks on a node, and a pod's CPUs within one."""

from __future__ import annotations

from pumice.framework.profile import PluginConfig
from pumice.plugins.nodes.numa import NumaFilter, NumaScore
from pumice.plugins.pods.tasks import ByBucket, TaskTopology
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options


def task_topology(options: Options, draft: Draft) -> None:
    if options.switch("enableTaskOrder"):
        draft.member_order = PluginConfig(ByBucket, origin=options.setting.origin)
    draft.add_scorer(options, TaskTopology, weight=options.weight("task-topology.weight", 1))
    draft.node_tuning.append(options.setting)


def numa_aware(options: Options, draft: Draft) -> None:
    draft.add_filter(options, NumaFilter)
    draft.add_scorer(options, NumaScore, weight=options.weight("weight", 1))
    draft.node_tuning.append(options.setting)
