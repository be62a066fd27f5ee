"""What a valid input lacks, so that its answers would be true of it and yet mislead."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, cast

from pumice.api.admission.spelling import resource_warning
from pumice.api.config_map import DEVICE_CONFIG_KEY
from pumice.api.errors import FieldError, Problem
from pumice.api.kinds import COHORT, CONFIG_MAP, QUEUE, QUEUE_POLICY, RESERVATION
from pumice.api.manifests import Manifests
from pumice.api.node import Node
from pumice.api.objects import Object, Resource
from pumice.api.pod import Pod
from pumice.api.queue import DEFAULT_QUEUE, ROOT_QUEUE
from pumice.api.queue_policy import QueuePolicyBody, policy_names
from pumice.api.reservation import ReservationObject
from pumice.api.wire import printable
from pumice.controllers.discovery import SETTINGS_KEY, read_settings
from pumice.framework.policy import Policy
from pumice.plugins.devices.adapters.config import check_config
from pumice.plugins.queues.proportion import inner_queues
from pumice.plugins.yunikorn.config import Partition
from pumice.plugins.yunikorn.labels import illegible
from pumice.policy.presets import QUEUE_KINDS

_VGPU_MEMORY, _VGPU_NUMBER = "volcano.sh/vgpu-memory", "volcano.sh/vgpu-number"


def omissions(manifests: Manifests) -> Iterator[Problem]:
    nodes = [obj for obj in manifests.objects if isinstance(obj, Node)]
    # By name, since an update need not repeat the status.
    roomy = {node.name for node in nodes if "pods" in dict(node.allocatable)}
    if bare := [node for node in nodes if node.name not in roomy]:
        message = "is missing, so no pod fits this node: a kubelet reports 110 by default"
        yield told_once(manifests, bare, "status.allocatable[pods]", message)

    known = {node.name for node in nodes}
    bound = (obj for obj in manifests.objects if isinstance(obj, Pod) and obj.node_name)
    if strays := [pod for pod in bound if pod.node_name not in known and not pod.status.ended]:
        message = f"the input has no node {printable(strays[0].node_name)}, so the pod takes no room"
        yield told_once(manifests, strays, "spec.nodeName", message)

    has_vgpus = any(name == _VGPU_MEMORY for node in nodes for name, _ in node.allocatable)
    pods = (obj for obj in manifests.objects if isinstance(obj, Pod)) if has_vgpus else ()
    if blind := [pod for pod in pods if _has_vgpu_memory_alone(pod)]:
        message = f"has {_VGPU_MEMORY} but no {_VGPU_NUMBER}: it is given a card, but will see no GPU"
        yield told_once(manifests, blind, "spec.containers", message)


def idle_queue_fields(manifests: Manifests) -> Iterator[Problem]:
    """Those that Volcano's CRD accepts and pumice never reads. Their defaults, which every dump has, go unremarked."""
    specs = [(obj, obj.json().get("spec") or {}) for obj in manifests.objects if obj.kind is QUEUE]
    if strict := [obj for obj, spec in specs if spec.get("dequeueStrategy") == "fifo"]:
        message = "has no effect: a job that fits may pass an earlier one that does not"
        yield told_once(manifests, strict, "spec.dequeueStrategy", message)
    if extended := [obj for obj, spec in specs if spec.get("extendClusters")]:
        yield told_once(manifests, extended, "spec.extendClusters", "has no effect: pumice schedules one cluster")


def idle_queue_policies(manifests: Manifests, policy: Policy) -> Iterator[Problem]:
    """One with a misspelt name would leave its queue open to all, and such a Reservation its nodes to nobody."""
    given = [obj for obj in manifests.objects if obj.kind is QUEUE_POLICY]
    bookings = [obj for obj in manifests.objects if obj.kind is RESERVATION]
    if not given and not bookings:
        return
    if isinstance(partition := policy.shares.args, Partition):
        names, paths = set[str](), [config.path for config in partition.queues]
    elif policy.defines_queues:
        names = {
            ROOT_QUEUE,
            DEFAULT_QUEUE,
            *(obj.name for obj in manifests.objects if obj.kind in QUEUE_KINDS.values()),
        }
        paths = [f"cohort/{obj.name}" for obj in manifests.objects if obj.kind is COHORT]
    else:
        queues = [obj for obj in manifests.objects if obj.kind is QUEUE]
        names = {ROOT_QUEUE, DEFAULT_QUEUE, *(queue.name for queue in queues)}
        paths = [path for queue in queues for path in inner_queues(queue.annotations)]
    names.update(*map(policy_names, paths))
    for obj in bookings:
        for index, name in enumerate(cast("ReservationObject", obj).body.spec.queues):
            if name not in names and name not in paths:
                yield manifests.problem(obj, f"spec.queues[{index}]", "names no queue, so nobody could use the nodes")
    flavors = {obj.name for obj in manifests.objects if obj.kind.name.endswith("Flavor")}  # or Kueue's ResourceFlavor
    for obj in given:
        for index, quota in enumerate(cast("Resource[QueuePolicyBody]", obj).body.spec.flavors):
            if quota.name not in flavors:
                message = "names no NodeFlavor, so it has no effect until there is one"
                yield manifests.problem(obj, f"spec.flavors[{index}].name", message)
        if obj.name not in names:
            yield manifests.problem(obj, "metadata.name", "names no queue, so it has no effect until there is one")
        budget = obj.body.spec.budget if isinstance(obj, Resource) else None
        if budget and (slip := resource_warning(budget.resource)):
            yield manifests.problem(obj, "spec.budget.resource", slip)


def invalid_annotations(manifests: Manifests) -> Iterator[Problem]:
    """YuniKorn's, which mean something only beside a `queues.yaml`."""
    alike: dict[tuple[str, str], list[Object]] = {}
    for obj in manifests.objects:
        for fault in illegible(obj) if obj.annotations else ():
            alike.setdefault(fault, []).append(obj)
    for (key, message), objects in alike.items():
        yield told_once(manifests, objects, f"metadata.annotations[{key}]", message)


def invalid_settings(manifests: Manifests) -> Iterator[Problem]:
    """Those in ConfigMaps. A run goes on without them, as it must on a cluster, so only a check calls them errors."""
    readers: dict[str, Callable[[str], object]] = {
        DEVICE_CONFIG_KEY: check_config,
        SETTINGS_KEY: read_settings,
    }
    config_maps: list[Any] = [obj for obj in manifests.objects if obj.kind is CONFIG_MAP]
    for config_map, key in product(config_maps, readers):
        try:
            readers[key](config_map.body.data.get(key, ""))
        except FieldError as error:
            yield manifests.problem(config_map, f"data[{key}]", str(error))


def _has_vgpu_memory_alone(pod: Pod) -> bool:
    return any(_VGPU_MEMORY in each.limits and _VGPU_NUMBER not in each.limits for each in pod.spec.containers)


def told_once(manifests: Manifests, objects: Sequence[Object], field: str, message: str) -> Problem:
    others = len({obj.key for obj in objects}) - 1
    return manifests.problem(objects[0], field, message + (f" (and in {others:,} more)" if others else ""))
