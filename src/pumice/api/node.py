"""Nodes."""

from __future__ import annotations

import re
from typing import Literal

from pumice.api.objects import Object
from pumice.api.quantity import Amounts, Quantity
from pumice.api.times import parse_time
from pumice.api.wire import Wire

HOST_LABEL = "kubernetes.io/hostname"
CORDON_TAINT = "node.kubernetes.io/unschedulable"

_GPU_FAULT = re.compile(r"Gpu\w+Watch|SysLogsXIDError|SysLogsGPUFallenOff")
_LOST_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
_POOL_LABELS = frozenset(
    {
        "karpenter.sh/nodepool",
        "cloud.google.com/gke-nodepool",
        "eks.amazonaws.com/nodegroup",
        "kubernetes.azure.com/agentpool",
    }
)


class Taint(Wire, frozen=True):
    """A taint on a node."""

    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class Image(Wire, frozen=True):
    """An image that a node holds."""

    names: tuple[str, ...] = ()
    size_bytes: int = 0


class NodeCondition(Wire, frozen=True):
    """One of a Node's `status.conditions`."""

    type: str = ""
    status: str = ""
    last_transition_time: str = ""


class WireNodeSpec(Wire, frozen=True):
    """A Node's `spec`."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class WireNodeStatus(Wire, frozen=True):
    """A Node's `status`."""

    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[NodeCondition, ...] = ()
    images: tuple[Image, ...] = ()
    declared_features: tuple[str, ...] = ()


class WireNode(Wire, frozen=True):
    """A Node, as it is written."""

    spec: WireNodeSpec = WireNodeSpec()
    status: WireNodeStatus = WireNodeStatus()


class Node(Object, frozen=True, kw_only=True):
    """A node, reduced to what scheduling reads."""

    unschedulable: bool
    taints: tuple[Taint, ...]
    allocatable: Amounts
    images: tuple[Image, ...]
    ready: bool  # false only when a condition says so
    capacity: dict[str, Quantity] = {}  # unread, since only one device plugin is known by it
    declared_features: tuple[str, ...] = ()
    gpu_fault: str = ""  # the type of a condition which says that one of its GPUs is failing
    repaired: float = 0  # when it last became ready again, if it has


def gpu_fault(conditions: tuple[NodeCondition, ...]) -> str:
    """NVSentinel's conditions are true while there is a fatal fault. It reports lesser ones as Events."""
    return min(
        (each.type for each in conditions if each.status == "True" and _GPU_FAULT.fullmatch(each.type)), default=""
    )


def repaired(conditions: tuple[NodeCondition, ...], created: float) -> float:
    """A new node becomes ready too, so a change in its first hour does not count."""
    for each in conditions:
        if each.type == "Ready" and each.status == "True" and each.last_transition_time:
            time = parse_time(each.last_transition_time, "status.conditions.lastTransitionTime")
            return time if created and time > created + 3600 else 0
    return 0


def is_lost(node: Node) -> bool:
    """Whether its kubelet cannot be counted on to finish deleting a pod."""
    return not node.ready or any(taint.key in _LOST_TAINTS for taint in node.taints)


def is_in_cloud_pool(node: Node) -> bool:
    """Whether an autoscaler may be able to add more like it."""
    return not _POOL_LABELS.isdisjoint(node.labels)
