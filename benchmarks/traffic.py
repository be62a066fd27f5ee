"""Work that comes and goes, and in which nothing recurs: no name, label, shape, priority, queue, namespace or node.

It comes in shifts. Each has a team with a queue, a namespace and a node of its own, and leaves nothing behind.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.sharing import GPU, VOLCANO
from benchmarks.workloads import GROUP, HOST, ZONE, Json

STEPS = 24
"""In a shift. All that it makes is deleted by the last."""

CONFIGURATION = """
actions: enqueue, allocate, preempt, reclaim, backfill
tiers:
- plugins: [{name: priority}, {name: gang, enablePreemptable: false, enableReclaimable: false}, {name: conformance}]
- plugins: [{name: overcommit}, {name: drf}, {name: predicates}, {name: capacity}, {name: nodeorder}, {name: pdb}]
- plugins: [{name: resourcequota}, {name: sla}, {name: task-topology}, {name: binpack}]
"""

_DRA, _DRIVER = "resource.k8s.io/v1", "gpu.example.test"
_QUEUE = "scheduling.volcano.sh/queue-name"
_NODES = 6


class Visit(NamedTuple):
    manifest: Json
    comes: int
    goes: int


def standing() -> list[Json]:
    """What outlasts every shift, such as a pod that runs and one that never can."""
    selector = {"cel": {"expression": f'device.driver == "{_DRIVER}"'}}
    local = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    return [
        *(_node(f"node-{index}", {ZONE: f"zone-{index % 2}"}, {}) for index in range(_NODES)),
        _object(_DRA, "DeviceClass", "gpu", spec={"selectors": [selector]}),
        _object("storage.k8s.io/v1", "StorageClass", "local", **local),
        _object(VOLCANO, "Queue", "owed", spec={"deserved": {"cpu": "20"}}),
        _object("v1", "Pod", "resident", spec=_spec({"cpu": "1"})),
        _object("v1", "Pod", "too-large", spec=_spec({"cpu": "1000"})),
    ]


def shift(number: int, step_seconds: float) -> list[Visit]:
    return list(_Shift(number, step_seconds).visits())


class _Shift:
    def __init__(self, number: int, step_seconds: float) -> None:
        self._number, self._team = number, f"team-{number}"
        self._runs = {"sim.pumice/run-for": f"{3 * step_seconds:g}s"}
        self._on_own_node = {
            "nodeSelector": {self._team: "yes"},
            "tolerations": [{"key": self._team, "operator": "Exists"}],
        }
        self._made = 0

    def visits(self) -> Iterator[Visit]:
        team, last = self._team, STEPS - 1
        urgent = _object("scheduling.k8s.io/v1", "PriorityClass", team, value=1000 + self._number)
        lasting = _object("v1", "Namespace", team), _object(VOLCANO, "Queue", team, spec={"weight": 1}), urgent
        yield from (Visit(each, 0, last) for each in lasting)
        yield from (Visit(each, 0, last - 2) for each in self._hardware())
        work = (
            self._job,
            self._gang,
            self._low,
            self._lone,
            self._devices,
            self._urgent,
            self._stuck,
            self._replicas,
            self._failing,
            self._owed,
        )
        for step, make in enumerate(work, 1):
            for manifest in make(f"{make.__name__[1:]}-{self._number}"):
                manifest["metadata"]["namespace"] = team
                yield Visit(manifest, step, step + 9)

    def _hardware(self) -> Iterator[Json]:
        team = self._team
        node = _node(team, {team: "yes", ZONE: team}, {GPU: "10", f"example.test/{team}": "1"})
        card = {
            "id": team,
            "count": 10,
            "devmem": 16000 + self._number,
            "devcore": 100,
            "type": "NVIDIA-A100",
            "health": True,
        }
        node["metadata"]["annotations"] = {"hami.io/node-nvidia-register": json.dumps([card])}
        yield node | {"spec": {"taints": [{"key": team, "effect": "NoSchedule"}]}}
        pool = {"name": team, "generation": 1, "resourceSliceCount": 1}
        devices = {"driver": _DRIVER, "nodeName": team, "pool": pool, "devices": [{"name": team}]}
        yield _object(_DRA, "ResourceSlice", team, spec=devices)
        here = {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOST, "operator": "In", "values": [team]}]}]}
        disk = {"capacity": {"storage": "1Ti"}, "local": {"path": f"/{team}"}, "nodeAffinity": {"required": here}}
        yield _object("v1", "PersistentVolume", team, spec=disk | _ON_LOCAL_DISK)
        members = [{"type": "Node", "selector": {"regexMatch": {"pattern": f"^(node-.*|{team})$"}}}]
        yield _object("topology.volcano.sh/v1alpha1", "HyperNode", team, spec={"tier": 1, "members": members})

    def _job(self, name: str) -> Iterator[Json]:
        """It runs to its end."""
        template = self._template(name, "200m", self._runs, restartPolicy="Never")
        tasks = [{"name": f"task-{self._number}", "replicas": 2, "template": template}]
        spec = {"queue": self._team, "tasks": tasks, "plugins": {"svc": [], "env": []}}
        yield _object("batch.volcano.sh/v1alpha1", "Job", name, spec=spec)

    def _gang(self, name: str) -> Iterator[Json]:
        term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {name: name}}}
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        yield self._group(name, 2, networkTopology={"mode": "hard", "highestTierAllowed": 1})
        yield from (self._pod(name, index, "100m", {GROUP: name}, affinity=apart) for index in range(2))

    def _low(self, name: str) -> Iterator[Json]:
        yield self._group(name, 1)
        yield self._pod(name, 0, "5", {GROUP: name}, **self._on_own_node)
        budget = {"selector": {"matchLabels": {name: "other"}}, "minAvailable": 1}
        yield _object("policy/v1", "PodDisruptionBudget", name, spec=budget)

    def _urgent(self, name: str) -> Iterator[Json]:
        """It has room only once `_low` is evicted."""
        yield self._group(name, 1, priorityClassName=self._team)
        yield self._pod(name, 0, "5", {GROUP: name}, priorityClassName=self._team, **self._on_own_node)

    def _owed(self, name: str) -> Iterator[Json]:
        """Where queues deserve what they say, it reclaims from `_urgent`."""
        yield self._pod(name, 0, "5", {_QUEUE: "owed"}, **self._on_own_node)

    def _failing(self, name: str) -> Iterator[Json]:
        template = self._template(name, "100m", self._runs | {"sim.pumice/exit-code": "1"}, restartPolicy="Never")
        template["spec"]["schedulingGates"] = [{"name": "scheduling.volcano.sh/queue-allocation-gate"}]
        spec = {"queue": self._team, "tasks": [{"name": "try", "replicas": 1, "template": template}], "maxRetry": 2}
        spec["policies"] = [{"event": "PodFailed", "action": "RestartJob"}]
        yield _object("batch.volcano.sh/v1alpha1", "Job", name, spec=spec)

    def _lone(self, name: str) -> Iterator[Json]:
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
        spread["labelSelector"] = {"matchLabels": {name: name}}
        pod = self._pod(name, 0, "100m", self._runs, topologySpreadConstraints=[spread])
        pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 1024 + self._number % 60000}]
        yield pod

    def _devices(self, name: str) -> Iterator[Json]:
        request = {"name": name, "exactly": {"deviceClassName": "gpu"}}
        yield _object(_DRA, "ResourceClaimTemplate", name, spec={"spec": {"devices": {"requests": [request]}}})
        size = {"resources": {"requests": {"storage": f"{1 + self._number}Mi"}}}
        yield _object("v1", "PersistentVolumeClaim", name, spec=size | _ON_LOCAL_DISK)
        uses = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}], **self._on_own_node}
        yield self._pod(
            name, 0, "100m", {}, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": name}], **uses
        )
        sharer = self._pod(name, 1, "100m", {}, **self._on_own_node)
        slice_of_card = {GPU: "1", f"{GPU}mem": str(100 + self._number), f"example.test/{self._team}": "1"}
        sharer["spec"]["containers"][0]["resources"]["limits"] |= slice_of_card
        yield sharer

    def _stuck(self, name: str) -> Iterator[Json]:
        """One wants what no node has, and the other a queue that there is not."""
        pod = self._pod(name, 0, "100m", {GROUP: name})
        pod["spec"]["containers"][0]["resources"]["limits"][f"example.test/{name}"] = "1"
        yield from (self._group(name, 1), pod)
        yield self._pod(name, 1, "100m", {_QUEUE: name})

    def _replicas(self, name: str) -> Iterator[Json]:
        spec = {"replicas": 1, "selector": {"matchLabels": {name: name}}, "template": self._template(name, "100m", {})}
        yield _object("apps/v1", "ReplicaSet", name, spec=spec)

    def _group(self, name: str, least: int, **spec: object) -> Json:
        return _object(VOLCANO, "PodGroup", name, spec={"minMember": least, "queue": self._team, **spec})

    def _pod(self, name: str, index: int, cpu: str, annotations: Json, **spec: object) -> Json:
        template = self._template(name, cpu, annotations, **spec)
        return (
            {"apiVersion": "v1", "kind": "Pod"}
            | template
            | {"metadata": template["metadata"] | {"name": f"{name}-{index}"}}
        )

    def _template(self, name: str, cpu: str, annotations: Json, **spec: object) -> Json:
        self._made += 1
        limits = {"cpu": cpu, "memory": f"{1024 + 100 * self._number + self._made}Ki"}
        return {"metadata": {"labels": {name: name}, "annotations": annotations}, "spec": _spec(limits, name) | spec}


_ON_LOCAL_DISK = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}


def _spec(limits: Json, image: str = "work") -> Json:
    container = {"name": "main", "image": f"example.test/{image}:1", "resources": {"limits": limits}}
    return {"schedulerName": "volcano", "containers": [container]}


def _node(name: str, labels: Json, more: Json) -> Json:
    has = {"cpu": "8", "memory": "256Gi", "pods": "110"} | more
    node = _object("v1", "Node", name, status={"capacity": has, "allocatable": has})
    node["metadata"]["labels"] = labels | {HOST: name}
    return node


def _object(api_version: str, kind: str, name: str, **fields: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
