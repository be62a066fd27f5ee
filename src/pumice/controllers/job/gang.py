"""The spec of a Job's PodGroup."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from pumice.api.demand import Demand, spell_term
from pumice.api.job import JobSpec, Task
from pumice.api.pod_group import TASK_KEY
from pumice.api.wire import Json
from pumice.controllers.job.pods import PodSet, indexes

PARTITION_LABEL = "volcano.sh/partition-id"


def group_spec(spec: JobSpec, released: Collection[str], priorities: Mapping[str, int]) -> Json:
    """The gang counts only the `released` tasks: were it to wait for one that waits for it, neither would start.

    `minResources` covers the later tasks too, so that a queue admits the Job only if it can hold it all.
    """
    tasks = [task for task in spec.tasks if task.name in released]
    later = sum(task.minimum for task in spec.tasks if task.name not in released)
    needed = max(spec.min_available - later, sum(task.minimum for task in tasks))
    group: Json = {
        "minMember": min(spec.min_available, needed, sum(task.replicas for task in tasks)),
        "minTaskMember": {task.name: task.minimum for task in tasks},
        "minResources": _min_resources(spec, priorities),
        "queue": spec.queue,
    }
    if spec.priority_class_name:
        group["priorityClassName"] = spec.priority_class_name
    if spec.network_topology is not None:
        group["networkTopology"] = msgspec.to_builtins(spec.network_topology)
    if policies := list(_sub_group_policies(tasks)):
        group["subGroupPolicy"] = policies
    return group


def without_pods(spec: JobSpec, cleared: Mapping[str, PodSet]) -> JobSpec:
    """What is left of a Job when some pods have succeeded and gone.

    The scheduler counts a succeeded pod towards the minimum only while it exists. Were the minimum to stay, the gang
    would seem to have lost a member, and no other could be replaced.
    """
    tasks = tuple(_task_without(task, cleared.get(task.name, 0)) for task in spec.tasks)
    count = sum(pods.bit_count() for pods in cleared.values())
    return replace(spec, tasks=tasks, min_available=max(spec.min_available - count, 0))


def _task_without(task: Task, cleared: PodSet) -> Task:
    count = cleared.bit_count()
    if partitions := task.partition_policy:
        incomplete = {index // partitions.partition_size for index in indexes(cleared)}
        partitions = replace(partitions, min_partitions=max(partitions.min_partitions - len(incomplete), 0))
    minimum = max(task.minimum - count, 0)
    return replace(task, replicas=task.replicas - count, min_available=minimum, partition_policy=partitions)


def _sub_group_policies(tasks: list[Task]) -> Iterator[Json]:
    for task in tasks:
        if partitions := task.partition_policy:
            policy: Json = {
                "name": task.name,
                "subGroupSize": partitions.partition_size,
                "minSubGroups": partitions.min_partitions,
                "labelSelector": {"matchLabels": {TASK_KEY: task.name}},
                "matchLabelKeys": [PARTITION_LABEL],
            }
            if partitions.network_topology is not None:
                policy["networkTopology"] = msgspec.to_builtins(partitions.network_topology)
            yield policy


def _min_resources(spec: JobSpec, priorities: Mapping[str, int]) -> dict[str, str]:
    """The first `minAvailable` pods: each task's minimum, then its spare pods, with tasks by falling priority."""
    tasks = sorted(spec.tasks, key=lambda task: -priorities[task.name])
    if spec.min_available < sum(task.minimum for task in tasks):
        offers = [(task, task.replicas) for task in tasks]
    else:
        offers = [(task, task.minimum) for task in tasks] + [(task, task.replicas - task.minimum) for task in tasks]
    total: defaultdict[str, int] = defaultdict(int)
    left = spec.min_available
    for task, offered in offers:
        if count := min(offered, left):
            left -= count
            for name, amount in Demand.of(task).amounts.items():
                total[name] += amount * count
    return {name: spell_term(name, total[name]) for name in sorted(total)}
