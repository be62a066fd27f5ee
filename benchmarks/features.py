"""Simulations that lean on one feature each, at any size. In all but `_backlog` the cluster grows with the pods."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks import jobs, sharing, topology, workloads
from benchmarks.sharing import GPU, manifest
from benchmarks.workloads import Json

PODS_PER_NODE = 20
_GPUS = 8  # on each of `sharing.nodes`
_DRA = "resource.k8s.io/v1"


@dataclass(frozen=True)
class Scenario:
    objects: list[Json]
    bound: int  # at the end, those that have finished included
    evicted: int = 0
    config: str = ""  # a preset's name, or a configuration's text


def _workload(name: str, pods: int) -> Scenario:
    return Scenario(workloads.generate(name, pods // PODS_PER_NODE, pods), pods)


def _jobs(pods: int) -> Scenario:
    """Volcano Jobs, each of which ends at a time of its own."""
    made = [jobs.job(index, None) for index in range(pods // 8)]
    return Scenario([*map(workloads.node, range(pods // PODS_PER_NODE)), *made], 8 * len(made))


def _backlog(pods: int, config: str = "") -> Scenario:
    """Gangs come to 16 nodes twice as fast as those can run them, so the backlog grows with the pods."""
    rng, objects, total = random.Random(1), [*sharing.nodes(16)], 0
    while total < pods:
        size, gpus = rng.choice([(1, 1), (1, 1), (1, 2), (1, 4), (2, 8), (4, 1), (8, 8)])
        seconds, arrival = rng.randrange(60, 1200), {"sim.pumice/submit-at": f"{14 * total}s"}
        times = {"sim.pumice/run-for": f"{seconds}s", "scheduling.pumice/expected-run-time": f"{2 * seconds}s"}
        group, *members = sharing.job(f"job-{total}", "default", pods=size, gpus=gpus)
        objects += [_annotated(group, arrival), *(_annotated(each, arrival | times) for each in members)]
        total += size
    return Scenario(objects, total, config=config)


def _queues(pods: int) -> Scenario:
    """A queue for every 20 jobs. Together they want twice what there is."""
    queues, nodes = pods // 20, pods // (2 * _GPUS)
    waiting = [each for index in range(pods) for each in sharing.job(f"job-{index}", f"queue-{index % queues}")]
    objects = [*sharing.nodes(nodes), *(sharing.queue(f"queue-{index}") for index in range(queues)), *waiting]
    return Scenario(objects, nodes * _GPUS)


def _preemption(pods: int) -> Scenario:
    """Urgent gangs of 4 come one after another, and take half of a full cluster."""
    nodes = pods // 12
    urgent = [
        _annotated(each, {"sim.pumice/submit-at": f"{1 + index}s"})
        for index in range(nodes)
        for each in sharing.job(f"urgent-{index}", "default", pods=4, priorityClassName="urgent")
    ]
    urgency = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)
    objects = [urgency, *sharing.full_cluster(nodes, "default", _GPUS), *urgent]
    return Scenario(objects, nodes * _GPUS, evicted=4 * nodes)


def _reclaim(pods: int) -> Scenario:
    """One queue has the whole cluster, and another asks for all of it and is owed half."""
    nodes = pods // (2 * _GPUS)
    owed = [each for index in range(nodes * _GPUS) for each in sharing.job(f"waiting-{index}", "owed")]
    objects = [sharing.queue("lent"), sharing.queue("owed"), *sharing.full_cluster(nodes, "lent", _GPUS), *owed]
    return Scenario(objects, nodes * _GPUS, evicted=nodes * _GPUS // 2, config=sharing.CONFIGURATION)


def _yunikorn(pods: int) -> Scenario:
    """Gangs of 8, in a queue for each namespace of 200 pods."""
    groups = json.dumps([{"name": "work", "minMember": 8, "minResource": {"cpu": "1", "memory": "1Gi"}}])
    notes = {"yunikorn.apache.org/task-group-name": "work", "yunikorn.apache.org/task-groups": groups}
    made = [_pod(f"pod-{index}", {"cpu": "1", "memory": "1Gi"}, notes) for index in range(pods // 8 * 8)]
    for index, pod in enumerate(made):
        pod["metadata"] |= {"namespace": f"team-{index // 200}", "labels": {"applicationId": f"app-{index // 8}"}}
    config = _queues_yaml([], placementrules=[{"name": "tag", "value": "namespace", "create": True}])
    return Scenario([*sharing.nodes(pods // PODS_PER_NODE), *made], len(made), config=config)


def _yunikorn_reclaim(pods: int, *, one_application: bool = False) -> Scenario:
    """The same as `reclaim`, in YuniKorn's spelling. An application is one pod, or all those of its queue."""
    nodes = pods // (2 * _GPUS)
    made, half = [], nodes * _GPUS // 2
    for queue in ("lent", "owed"):
        for index in range(2 * half):
            name, node = f"{queue}-{index}", f"node-{index // _GPUS:05}" if queue == "lent" else ""
            made.append(_pod(name, {"cpu": 1, "memory": "4Gi", GPU: 1}, nodeName=node))
            made[-1]["metadata"]["labels"] = {
                "applicationId": queue if one_application else name,
                "queue": f"root.{queue}",
            }
    queues = [{"name": name, "resources": {"guaranteed": {GPU: half}}} for name in ("lent", "owed")]
    return Scenario([*sharing.nodes(nodes), *made], 2 * half, evicted=half, config=_queues_yaml(queues))


def _shared_gpus(pods: int, config: str = "") -> Scenario:
    """Slices of HAMi's cards, in six sizes."""
    rng, nodes = random.Random(1), [*sharing.nodes(pods // PODS_PER_NODE)]
    card = {"count": 10, "devmem": 81920, "devcore": 100, "type": "NVIDIA-A100", "health": True}
    for index, node in enumerate(nodes):
        cards = [card | {"id": f"GPU-{index}-{position}"} for position in range(_GPUS)]
        node["metadata"]["annotations"] = {"hami.io/node-nvidia-register": json.dumps(cards)}
        node["status"] = {"capacity": node["status"]["capacity"] | {GPU: 10 * _GPUS}}
    sizes = (rng.randint(1, 6) for _ in range(pods))
    slices = ({"cpu": 1, GPU: 1, f"{GPU}mem": 4096 * size, f"{GPU}cores": 5 * size} for size in sizes)
    return Scenario([*nodes, *(_pod(f"pod-{index}", each) for index, each in enumerate(slices))], pods, config=config)


def _pooled_devices(pods: int) -> Scenario:
    """Each pod claims a DRA device that every node can reach."""
    driver, per_slice = "fabric.example.test", 100
    selector = {"cel": {"expression": f'device.driver == "{driver}"'}}
    request = {"devices": {"requests": [{"name": "port", "exactly": {"deviceClassName": "port"}}]}}
    objects = [
        *map(workloads.node, range(pods // PODS_PER_NODE)),
        manifest(_DRA, "DeviceClass", "port", spec={"selectors": [selector]}),
        manifest(_DRA, "ResourceClaimTemplate", "port", spec={"spec": request}),
    ]
    for index in range(pods // per_slice + 1):
        pool = {"name": f"fabric-{index}", "generation": 1, "resourceSliceCount": 1}
        devices = [{"name": f"port-{position}"} for position in range(per_slice)]
        spec = {"driver": driver, "allNodes": True, "pool": pool, "devices": devices}
        objects.append(manifest(_DRA, "ResourceSlice", pool["name"], spec=spec))
    claims = [{"name": "port", "resourceClaimTemplateName": "port"}]
    return Scenario(objects + [_pod(f"pod-{index}", {"cpu": 1}, resourceClaims=claims) for index in range(pods)], pods)


def _topology(pods: int) -> Scenario:
    """Gangs of 16, each of which must share a rack. A rack has 8 nodes, and a spine 8 racks."""
    nodes = [*sharing.nodes(pods // 6)]
    for index, node in enumerate(nodes):
        node["metadata"]["labels"] = {"rack": f"rack-{index // 8}", "spine": f"spine-{index // 64}"}
    domains = [
        topology.hyper_node(name, tier, label)
        for tier, label in enumerate(("rack", "spine"), 1)
        for name in sorted({node["metadata"]["labels"][label] for node in nodes})
    ]
    close = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    gangs = [each for index in range(pods // 16) for each in sharing.job(f"job-{index}", "default", pods=16, **close)]
    for each in domains:
        del each["metadata"]["uid"]
    return Scenario([*nodes, *domains, *gangs], pods // 16 * 16)


def _pod(name: str, limits: Json, annotations: Json | None = None, **spec: Any) -> Json:
    containers = [{"name": "main", "image": "example.test/work:1", "resources": {"limits": limits}}]
    return manifest("v1", "Pod", name, annotations, spec=spec | {"containers": containers})


def _annotated(obj: Json, annotations: Json) -> Json:
    return obj | {"metadata": obj["metadata"] | {"annotations": (obj["metadata"]["annotations"] or {}) | annotations}}


def _queues_yaml(queues: list[Json], **partition: Any) -> str:
    root = {"name": "root", "submitacl": "*", "queues": queues}
    return json.dumps({"partitions": [{"name": "default", "queues": [root], **partition}]})


SCENARIOS: dict[str, Callable[[int], Scenario]] = {
    **{name: partial(_workload, name) for name in ("basic", "gang", "mixed", "unique", "spread", "anti")},
    "jobs": _jobs,
    "backlog": _backlog,
    "short-waits": partial(_backlog, config="short-waits"),
    "queues": _queues,
    "preemption": _preemption,
    "reclaim": _reclaim,
    "yunikorn": _yunikorn,
    "yunikorn-reclaim": _yunikorn_reclaim,
    "large-application": partial(_yunikorn_reclaim, one_application=True),
    "shared-gpus": _shared_gpus,
    "gpu-packing": partial(_shared_gpus, config="gpu-packing"),
    "bound-volumes": partial(_workload, "local"),
    "free-volumes": partial(_workload, "disks"),
    "dra": partial(_workload, "claims"),
    "dra-pooled": _pooled_devices,
    "topology": _topology,
}
