"""Volcano's Queue."""

from __future__ import annotations

from msgspec import field

from pumice.api.objects import Object, Resource
from pumice.api.quantity import Quantity
from pumice.api.wire import Int32, Json, Wire

ROOT_QUEUE = "root"
DEFAULT_QUEUE = "default"
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
QUEUE_GATE = "scheduling.volcano.sh/queue-allocation-gate"  # the name of both a scheduling gate and an annotation


class Guarantee(Wire, frozen=True):
    """A Queue's `guarantee`."""

    resource: dict[str, Quantity] = {}


class NodeGroups(Wire, frozen=True):
    """The node groups that a queue's affinity requires and prefers."""

    required: tuple[str, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[str, ...] = field(default=(), name="preferredDuringSchedulingIgnoredDuringExecution")


class QueueAffinity(Wire, frozen=True):
    """A Queue's `affinity`."""

    node_group_affinity: NodeGroups = NodeGroups()
    node_group_anti_affinity: NodeGroups = NodeGroups()


class QueueSpec(Wire, frozen=True):
    """A Queue's `spec`."""

    weight: Int32 = 1
    reclaimable: bool = True
    priority: Int32 = 0
    parent: str = ""
    capability: dict[str, Quantity] = {}
    deserved: dict[str, Quantity] = {}
    guarantee: Guarantee = Guarantee()
    affinity: QueueAffinity | None = None


class QueueStatus(Wire, frozen=True):
    """A Queue's `status`."""

    state: str = ""  # none means Open
    allocated: dict[str, Quantity] = {}


class QueueBody(Wire, frozen=True):
    """A Volcano Queue."""

    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()


Queue = Resource[QueueBody]


def own_queue(namespace: Object | None) -> str:
    """The queue for a Namespace's work that names none."""
    return (namespace.annotations.get(QUEUE_ANNOTATION) if namespace else "") or DEFAULT_QUEUE


def builtin_queue(name: str) -> Json:
    """The manifest of `root` or `default`, for a cluster that lacks it."""
    spec = {"reclaimable": False} if name == ROOT_QUEUE else {"reclaimable": True, "parent": ROOT_QUEUE}
    header = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": name}}
    return header | {"spec": {"weight": 1, **spec}, "status": {"state": "Open"}}
