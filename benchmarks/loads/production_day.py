"""A day on a shared GPU cluster, with every feature in use at once. Its configuration is `production.yaml`.

Nodes: 60% H100 and 15% A100, of 8 GPUs, in racks of 8 and spines of 32; 10% with shared T4s; 15% with CPUs only. Each
runs three DaemonSet pods. During the day 2% are cordoned for an hour, and 1% are lost.

Queues: 4 departments of 4 teams, and `serving`. What a team asks for does not follow what it deserves.

Work, in 8 priorities: Deployments with anti-affinity, spread and disruption budgets; Volcano Jobs of 1 to 64 pods, each
of a shape of its own, some with a launcher, an elastic minimum, partitions or a network limit; notebooks on shared
cards; CPU sweeps; and a few jobs that can never fit. A tenth of the jobs are there at the start.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.loads.manifests import (
    GPU,
    QUEUE_NAME,
    RUN_FOR,
    SUBMIT_AT,
    manifest,
    one_per_host,
    preferred_spread,
    rack,
    within_tier,
)
from benchmarks.workloads import HOST, ZONE, Json

CONFIG = Path(__file__).with_name("production.yaml")
HOUR, DAY = 3600, 86400

_LOAD = 1.2  # the GPU time that the jobs ask for, over what the day has
_RACK_SIZE, _SPINE_SIZE = 8, 32
_TRAINING_POOLS = ("h100", "a100")
_DEPARTMENT_SHARES, _TEAM_SHARES, _SERVING_SHARE = (0.36, 0.28, 0.18, 0.10), (0.4, 0.3, 0.2, 0.1), 0.08
_TOLERATE_GPUS = [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]

# Each value, with how often it is drawn.
_CATEGORIES = {"small": 50, "gang": 22, "notebook": 15, "sweep": 12.5, "never": 0.5}
_SMALL_JOB_GPUS = {1: 55, 2: 20, 4: 15, 8: 10}
_GANG_SIZES = {2: 32, 3: 10, 4: 24, 6: 8, 8: 15, 16: 7, 32: 3, 64: 1}
_WORKER_GPUS = {8: 70, 4: 20, 2: 10}
_PRIORITIES = {0: 25, 1: 25, 2: 18, 3: 12, 4: 10, 5: 6, 6: 4}


@dataclass(frozen=True)
class Arrival:
    """A job's size and time. The rest of it is drawn from its `seed`."""

    index: int
    category: str
    workers: int
    gpus_each: int
    time: int
    relative_length: float
    seed: int

    @property
    def name(self) -> str:
        return f"{self.category}-{self.index}"

    @property
    def labels(self) -> Json:
        return {"job": f"j{self.index}"}

    @property
    def gpus(self) -> int:
        return self.workers * self.gpus_each


def generate(nodes: int, jobs: int, seed: int) -> Iterator[Json]:
    rng = random.Random(seed)
    pools = {"h100": nodes * 60 // 100, "a100": nodes * 15 // 100, "t4": nodes // 10}
    pools["cpu"] = nodes - sum(pools.values())
    for pool, count in pools.items():
        for index in range(count):
            yield from _node_and_its_daemons(pool, index, rng)
    for pool in _TRAINING_POOLS:
        yield from _network(pool, pools[pool])
    training_nodes = sum(pools[pool] for pool in _TRAINING_POOLS)
    yield from _queues(training_nodes, nodes - training_nodes)
    demand_of_team = {
        f"team{department}{team}": outer * inner * rng.uniform(0.3, 2.5)
        for department, outer in enumerate(_DEPARTMENT_SHARES)
        for team, inner in enumerate(_TEAM_SHARES)
    }
    yield from (manifest("PriorityClass", f"p{level}", value=100 * level) for level in range(8))
    for index in range(max(1, nodes // 25)):
        yield from _service(index, rng)

    arrivals = [_arrival(index, max(2, pools["h100"] // 4), rng) for index in range(jobs)]
    asked = sum(each.gpus * each.relative_length for each in arrivals if each.category != "never")
    unit_length = _LOAD * 8 * training_nodes * DAY / max(1, asked)
    for each in arrivals:
        yield from _job(each, max(60, int(each.relative_length * unit_length)), demand_of_team)


def _node_and_its_daemons(pool: str, index: int, rng: random.Random) -> Iterator[Json]:
    name = f"{pool}-{index:05}"
    zone = (index // _SPINE_SIZE if pool in _TRAINING_POOLS else index) % 3
    labels = {HOST: name, "pool": pool, "rack": f"{pool}-rack-{index // _RACK_SIZE}", ZONE: f"z{zone}"}
    resources, annotations = {"cpu": "64", "memory": "256Gi", "pods": "110"}, {}
    if pool in _TRAINING_POOLS:
        resources |= {"cpu": "128", "memory": "1024Gi", GPU: "8"}
    if pool == "t4":
        resources |= _shared_gpus(number=40, memory=64000, cores=400)
        cards = (f"GPU-{index}-{card},10,16000,NVIDIA-Tesla T4,true,hami-core:" for card in range(4))
        annotations["volcano.sh/node-vgpu-register"] = "".join(cards)
    spec: Json = {} if pool == "cpu" else {"taints": [{"key": GPU, "value": "present", "effect": "NoSchedule"}]}
    status = {"capacity": resources, "allocatable": resources}

    fate, when = rng.random(), rng.randrange(HOUR, DAY - 2 * HOUR)
    lost = {"sim.pumice/delete-at": f"{when}s"} if fate < 0.01 else {}
    yield manifest("Node", name, "", labels, annotations | lost, spec=spec, status=status)
    if fate > 0.98:
        for time, is_cordoned in ((when, True), (when + HOUR, False)):
            later = annotations | {SUBMIT_AT: f"{time}s"}
            yield manifest("Node", name, "", labels, later, spec=spec | {"unschedulable": is_cordoned}, status=status)
    yield from (_daemon_pod(daemon, name) for daemon in ("cni", "logs", "exporter"))


def _daemon_pod(daemon: str, node: str) -> Json:
    spec = {
        "nodeName": node,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "containers": _containers(200, 256),
    }
    pod = manifest("Pod", f"{daemon}-{node}", "kube-system", {"app": daemon}, status={"phase": "Running"}, spec=spec)
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": daemon, "uid": f"ds-{daemon}", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return pod


def _network(pool: str, nodes: int) -> Iterator[Json]:
    for first in range(0, nodes, _SPINE_SIZE):
        firsts = range(first, min(first + _SPINE_SIZE, nodes), _RACK_SIZE)
        racks = [f"{pool}-rack-{index // _RACK_SIZE}" for index in firsts]
        yield from map(rack, racks)
        members = [{"type": "HyperNode", "selector": {"exactMatch": {"name": name}}} for name in racks]
        yield manifest("HyperNode", f"{pool}-spine-{first // _SPINE_SIZE}", spec={"tier": 2, "members": members})


def _queues(training_nodes: int, other_nodes: int) -> Iterator[Json]:
    gpus, cpus = 8 * training_nodes, 128 * training_nodes + 64 * other_nodes
    gibibytes = 1024 * training_nodes + 256 * other_nodes

    def deserved(share: float) -> Json:
        return {GPU: str(int(gpus * share)), "cpu": str(int(cpus * share)), "memory": f"{int(gibibytes * share)}Gi"}

    def capability(share: float) -> Json:
        return {GPU: str(int(gpus * share))}

    spec: Json = {"parent": "root", "reclaimable": False, "deserved": deserved(_SERVING_SHARE)}
    yield manifest("Queue", "serving", spec=spec)
    for department, outer in enumerate(_DEPARTMENT_SHARES):
        name = f"dept{department}"
        spec = {"parent": "root", "deserved": deserved(outer), "capability": capability(0.7)}
        yield manifest("Queue", name, spec=spec)
        for team, inner in enumerate(_TEAM_SHARES):
            spec = {"parent": name, "reclaimable": True, "deserved": deserved(outer * inner)}
            yield manifest("Queue", f"team{department}{team}", spec=spec | {"capability": capability(0.5)})


def _service(index: int, rng: random.Random) -> Iterator[Json]:
    name, replicas, has_gpu = f"svc{index}", rng.randint(2, 6), index % 2 == 0
    labels = {"app": name}
    millicores, mebibytes = rng.randrange(1000, 6000, 250), rng.randrange(2048, 16384, 512)
    pod = {
        "schedulerName": "volcano",
        "priorityClassName": "p7",
        "terminationGracePeriodSeconds": 30,
        "tolerations": _TOLERATE_GPUS if has_gpu else [],
        "containers": _containers(millicores, mebibytes, {GPU: "1"} if has_gpu else None),
        "affinity": one_per_host(labels),
        "topologySpreadConstraints": preferred_spread(ZONE, labels),
    }
    template = {"metadata": {"labels": labels, "annotations": {QUEUE_NAME: "serving"}}, "spec": pod}
    selector = {"matchLabels": labels}
    spec = {"replicas": replicas, "selector": selector, "template": template}
    yield manifest("Deployment", name, "serving", spec=spec)
    yield manifest("PodDisruptionBudget", name, "serving", spec={"maxUnavailable": 1, "selector": selector})


def _arrival(index: int, largest_gang: int, rng: random.Random) -> Arrival:
    [category] = rng.choices(list(_CATEGORIES), list(_CATEGORIES.values()))
    workers, gpus_each = 1, 0
    if category == "small":
        gpus_each = _draw(_SMALL_JOB_GPUS, rng)
    elif category == "gang":
        workers, gpus_each = min(_draw(_GANG_SIZES, rng), largest_gang), _draw(_WORKER_GPUS, rng)
    elif category == "sweep":
        workers = rng.choice((1, 2, 4, 8, 16))
    elif category == "never":
        workers, gpus_each = rng.choice(((1, 16), (12, 8)))  # more than a node has, or than a rack has
    time = 0 if rng.random() < 0.1 else int(rng.triangular(0, DAY, 0.55 * DAY))
    return Arrival(index, category, workers, gpus_each, time, min(rng.lognormvariate(0, 1.2), 12), rng.getrandbits(32))


def _job(job: Arrival, seconds: int, demand_of_team: dict[str, float]) -> Iterator[Json]:
    rng = random.Random(job.seed)
    [team] = rng.choices(list(demand_of_team), list(demand_of_team.values()))
    priority = _draw(_PRIORITIES, rng)
    declares, estimate, pool, network, elastic, launcher, apart = (rng.random() for _ in range(7))

    pod = _pod_spec(_worker_containers(job, rng), tolerates_gpus=job.category != "sweep")
    if job.gpus and (pool < 0.5 or job.workers > 4):
        pod["nodeSelector"] = {"pool": "a100" if pool < 0.1 and job.workers <= 4 else "h100"}
    if job.category == "gang" and job.gpus_each < 8 and apart < 0.3:
        pod["affinity"] = one_per_host(job.labels)
    run_for = {RUN_FOR: f"{seconds}s"}
    template = {"metadata": {"labels": job.labels, "annotations": run_for}, "spec": pod}
    workers: Json = {"name": "worker", "replicas": job.workers, "template": template}
    spec: Json = {
        "queue": team,
        "priorityClassName": f"p{priority}",
        "maxRetry": 100,
        "ttlSecondsAfterFinished": 600,
        "tasks": [workers],
    }
    if job.category == "sweep":
        spec["minAvailable"] = workers["minAvailable"] = 1
    elif job.category == "never" and job.workers > 1:
        spec["networkTopology"] = within_tier(1)
    elif job.category == "gang":
        if network < 0.7:
            is_soft = network < 0.25 or job.workers > 16
            spec["networkTopology"] = {"mode": "soft"} if is_soft else within_tier(1 if job.workers <= 4 else 2)
        if network < 0.5 and job.workers >= 8 and job.workers % 4 == 0:
            partitions = {"totalPartitions": job.workers // 4, "partitionSize": 4}
            workers["partitionPolicy"] = partitions | {"networkTopology": within_tier(1)}
        if elastic < 0.15 and "partitionPolicy" not in workers:
            spec["minAvailable"] = workers["minAvailable"] = math.ceil(job.workers / 2)
        else:
            spec["policies"] = [{"event": "PodEvicted", "action": "RestartJob"}]
            if launcher < 0.3:
                template = {"metadata": {"annotations": run_for}, "spec": _pod_spec(_containers(1000, 2048))}
                spec["tasks"].insert(0, {"name": "launcher", "replicas": 1, "template": template})

    submitted = {SUBMIT_AT: f"{job.time}s"}
    declared = {"scheduling.pumice/expected-run-time": f"{int(seconds * (0.8 + 2 * estimate))}s"}  # some overrun it
    yield manifest("Job", job.name, team, annotations=submitted | (declared if declares < 0.7 else {}), spec=spec)
    if job.category == "sweep" and job.workers >= 8:
        budget = {"minAvailable": 2, "selector": {"matchLabels": job.labels}}
        yield manifest("PodDisruptionBudget", job.name, team, annotations=submitted, spec=budget)


def _pod_spec(containers: list[Json], *, tolerates_gpus: bool = True) -> Json:
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 30,
        "tolerations": _TOLERATE_GPUS if tolerates_gpus else [],
        "containers": containers,
    }


def _worker_containers(job: Arrival, rng: random.Random) -> list[Json]:
    if job.gpus:
        size = min(job.gpus_each, 8)
        millicores, gibibytes = size * rng.randrange(4000, 15000, 500), size * rng.randrange(16, 120, 4)
        return _containers(millicores, gibibytes * 1024, {GPU: str(job.gpus_each)})
    if job.category == "notebook":
        millicores, gibibytes = rng.randrange(500, 4000, 500), rng.randrange(2, 16)
        card = _shared_gpus(number=1, memory=rng.choice((2000, 4000, 8000, 12000)), cores=rng.choice((10, 25, 50)))
        return _containers(millicores, gibibytes * 1024, card)
    return _containers(rng.randrange(1000, 16000, 500), rng.randrange(2, 48) * 1024)


def _containers(millicores: int, mebibytes: int, devices: Json | None = None) -> list[Json]:
    amounts = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi", **(devices or {})}
    resources = {"requests": amounts, "limits": amounts}
    return [{"name": "main", "image": "registry.example.com/app:1", "resources": resources}]


def _shared_gpus(**amounts: int) -> Json:
    return {f"volcano.sh/vgpu-{name}": str(amount) for name, amount in amounts.items()}


def _draw(weights: dict[int, int], rng: random.Random) -> int:
    return rng.choices(list(weights), list(weights.values()))[0]
