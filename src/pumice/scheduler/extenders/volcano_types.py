"""Tasks, nodes, jobs and queues as Volcano sends them to an extender: under the names of the fields of its Go types."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from pumice.api.kinds import POD, POD_GROUP
from pumice.api.node import Node
from pumice.api.pod import Pod
from pumice.api.wire import Json
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang, Placement, gang_key, task_priority
from pumice.cluster.queues import Queue, ResourceTotals, post

_PENDING, _ALLOCATED, _BOUND, _RUNNING = "1", "2", "16", "32"
_ZONE_LABEL = "volcano.sh/revocable-zone"


def describe_task(cluster: Cluster, pod: Pod, node: str = "") -> Json:
    """`node` is where it is meant to go, or was."""
    placement, group = cluster.placements.by_uid.get(pod.uid), gang_key(pod)
    return {
        "UID": pod.uid,
        "Job": group[1] if group else "",
        "Name": pod.name,
        "Namespace": pod.namespace,
        "Resreq": _resource(_requests([pod])),
        "NodeName": node or (cluster.nodes.names[placement.row] if placement else ""),
        "Priority": task_priority(pod),
        "Pod": (cluster.store.get(POD, pod.key) or pod).json(),
    }


def describe_node(cluster: Cluster, node: Node) -> Raw:
    """Encoded at once, since it is sent twice and holds every pod of the node."""
    pods = [each.pod for each in cluster.placements.on_row[cluster.nodes.row_of[node.name]].values()]
    allocatable, used = dict(node.allocatable), _requests(pods)
    described = {
        "Name": node.name,
        "Node": node.json(),
        "Idle": _resource({name: amount - used.get(name, 0) for name, amount in allocatable.items()}),
        "Used": _resource(used),
        "Allocatable": _resource(allocatable),
        "Releasing": _resource(_requests(pod for pod in pods if pod.deleted is not None)),
        "Tasks": {pod.key: describe_task(cluster, pod) for pod in pods},
    }
    return Raw(msgspec.json.encode(described))


def describe_job(cluster: Cluster, subject: Gang | Pod, plan: Sequence[Placement] = ()) -> Json:
    """A pod with no group is a job of its own. The pods of `plan` are shown as allocated."""
    if isinstance(subject, Gang):
        job, group, key, least = subject.job, subject.group, subject.key[1], subject.minimum.members
        pods = subject.waiting | {uid: each.pod for uid, each in subject.placements.items()}
    else:
        job, group, key, least = cluster.job_of(subject, None), None, subject.key, 1
        pods = {subject.uid: subject}
    planned = {each.pod.uid: cluster.nodes.names[each.row] for each in plan}
    tasks = {uid: describe_task(cluster, pod, planned.get(uid, "")) for uid, pod in pods.items()}
    by_status: dict[str, Json] = {}
    for uid, task in tasks.items():
        placed = _RUNNING if task["Pod"].get("status", {}).get("phase") == "Running" else _BOUND
        status = _ALLOCATED if uid in planned else placed if task["NodeName"] else _PENDING
        by_status.setdefault(status, {})[uid] = task
    namespace, _, name = key.partition("/")
    return {
        "UID": key,
        "Name": name,
        "Namespace": namespace,
        "Queue": job.queue.name if job else "",
        "Priority": job.priority if job else 0,
        "MinAvailable": least,
        "Tasks": tasks,
        "TaskStatusIndex": by_status,
        "Allocated": _resource(_requests(pod for uid, pod in pods.items() if tasks[uid]["NodeName"])),
        "TotalRequest": _resource(_requests(pods.values())),
        "PodGroup": group.json() if group is not None and group.kind is POD_GROUP else None,
    }


def describe_queue(queue: Queue) -> Json:
    return {"UID": queue.name, "Name": queue.name, "Weight": round(queue.spec.weight)}


def describe_session(cluster: Cluster) -> Json:
    nodes = {node.name: node for node in cluster.nodes.objects if node is not None}
    described = {name: describe_node(cluster, node) for name, node in nodes.items()}
    jobs = {gang.key[1]: describe_job(cluster, gang) for gang in cluster.gangs.values() if gang.job is not None}
    return {
        "Jobs": jobs,
        "Nodes": described,
        "NodeList": list(nodes),
        "Queues": {name: describe_queue(queue) for name, queue in cluster.queues.by_name.items()},
        "NamespaceInfo": {job["Namespace"]: {"Name": job["Namespace"]} for job in jobs.values()},
        "RevocableNodes": {name: described[name] for name, node in nodes.items() if _ZONE_LABEL in node.labels},
    }


def _requests(pods: Iterable[Pod]) -> ResourceTotals:
    total: ResourceTotals = defaultdict(int)
    for pod in pods:
        post(total, (("pods", 1), *pod.spec.requests.amounts), 1)
    return total


def _resource(amounts: Mapping[str, int]) -> dict[str, Any]:
    scalars = {name: size * (1 if name == "pods" else 1000) for name, size in amounts.items()}
    return {
        "MilliCPU": amounts.get("cpu", 0),
        "Memory": amounts.get("memory", 0),
        "ScalarResources": {name: size for name, size in scalars.items() if name not in ("cpu", "memory")},
    }
