"""Alibaba's 2023 GPU trace, "openb", as manifests, and an audit of what was made of it.

The trace and the protocol are those of Weng and others, "Beware of Fragmentation" (USENIX ATC 2023).
"""

import csv
import random
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

CARD = 1000  # a card's memory, so that the trace's thousandths of a GPU are the request
_SLOTS = 20  # the smallest request is 50
_MODEL = "nvidia.com/gpu.product"
_ARRIVAL_GAP_SECONDS = 10


@dataclass(frozen=True)
class Shape:
    cpu: int
    memory: int
    cards: int
    size: int
    models: tuple[str, ...]

    @property
    def gpu(self):
        return self.cards * self.size


@dataclass
class Host:
    """What is left of a node."""

    cpu: int
    memory: int
    gaps: list[int]
    model: str

    def fits(self, shape):
        return (
            (not shape.models or self.model in shape.models)
            and self.cpu >= shape.cpu
            and self.memory >= shape.memory
            and sum(gap >= shape.size for gap in self.gaps) >= shape.cards
        )


def read_pods(path: Path) -> list[Shape]:
    return [
        Shape(
            *(int(row[column]) for column in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")),
            tuple(sorted(set(filter(None, (row.get("gpu_spec") or "").split("|"))))),
        )
        for row in _rows(path)
    ]


def read_hosts(path: Path) -> list[Host]:
    return [
        Host(int(row["cpu_milli"]), int(row["memory_mib"]), [CARD] * int(row["gpu"]), row["model"])
        for row in _rows(path)
    ]


def with_cpu_only_share(pods: list[Shape], share: float) -> list[Shape]:
    """The same GPU pods, and as many drawn from the others as make up that share of all."""
    with_gpu, without = [pod for pod in pods if pod.cards], [pod for pod in pods if not pod.cards]
    return with_gpu + random.Random(0).choices(without, k=round(len(with_gpu) * share / (1 - share)))


def arrange(pods: list[Shape], hosts: list[Host], load: float, seed: int) -> tuple[list[Shape], dict[str, Host]]:
    """The pods shuffled, then thinned or extended at random to that load. The nodes are shuffled too, for ties."""
    dice, target = random.Random(seed), load * sum(sum(host.gaps) for host in hosts)
    arrivals, demand = list(pods), sum(pod.gpu for pod in pods)
    dice.shuffle(arrivals)
    if demand > target:
        while demand > target:
            demand -= arrivals.pop(dice.randrange(len(arrivals))).gpu
    else:
        while (demand := demand + (drawn := pods[dice.randrange(len(pods))]).gpu) <= target:
            arrivals.append(drawn)
    hosts = [Host(host.cpu, host.memory, list(host.gaps), host.model) for host in hosts]
    dice.shuffle(hosts)
    return arrivals, {f"node-{rank:04d}": host for rank, host in enumerate(hosts)}


def manifests(arrivals: list[Shape], hosts: dict[str, Host]) -> list[dict]:
    return [*(_node(*each) for each in hosts.items()), *(_pod(*each) for each in enumerate(arrivals))]


def audit(arrivals: list[Shape], hosts: dict[str, Host], result: dict, load: float) -> float:
    """The percentage that `replay` finds. Raises ValueError if a pod is passed over."""
    share, passed_over = replay(arrivals, hosts, result, load)
    if passed_over:
        raise ValueError(f"{passed_over[0]} fitted, but was passed over")
    return share


def replay(arrivals: list[Shape], hosts: dict[str, Host], result: dict, load: float) -> tuple[float, list[str]]:
    """The percentage of GPU allocated, and the pods that fitted but were not bound as they arrived.

    The percentage is the mean over the arrivals at which demand rounds to the load. It plays the result on `hosts`,
    and raises ValueError if a pod is given what is not there.
    """
    pods = {obj["metadata"]["name"]: obj for obj in result["objects"] if obj["kind"] == "Pod"}
    shapes = {f"pod-{index}": shape for index, shape in enumerate(arrivals)}
    bindings = deque(each for each in result["events"] if each["type"] == "Bound")
    capacity = sum(sum(host.gaps) for host in hosts.values())
    bound, hopeless, passed_over, tenants, shares = set(), set(), [], Counter(), []
    demand = allocated = 0
    for place, (name, shape) in enumerate(shapes.items(), 1):
        demand += shape.gpu
        while bindings and bindings[0]["time"] <= _ARRIVAL_GAP_SECONDS * place:
            started = bindings.popleft()["name"]
            if node := pods[started]["spec"].get("nodeName"):
                _charge(hosts[node], shapes[started], pods[started], tenants)
                allocated += shapes[started].gpu
                bound.add(started)
        if name not in bound and shape not in hopeless:
            if any(host.fits(shape) for host in hosts.values()):
                passed_over.append(name)
            else:
                hopeless.add(shape)
        if round(100 * demand / capacity) == round(100 * load):
            shares.append(100 * allocated / capacity)
    return sum(shares) / len(shares) if shares else 100 * allocated / capacity, passed_over


def _charge(host, shape, pod, tenants):
    name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
    entries = [each.split(",") for each in pod["metadata"]["annotations"].get("volcano.sh/vgpu-ids-new", "").split(":")]
    given = {entry[0]: int(entry[2]) for entry in entries if entry[0]}
    if not host.fits(shape) or list(given.values()) != [shape.size] * shape.cards:
        raise ValueError(f"{name} does not fit {node}, or was not given what it asked for")
    host.cpu -= shape.cpu
    host.memory -= shape.memory
    for card in given:
        owner, _, index = card.removeprefix("GPU-").rpartition("-")
        host.gaps[int(index)] -= shape.size
        tenants[card] += 1
        if owner != node or host.gaps[int(index)] < 0 or tenants[card] > _SLOTS:
            raise ValueError(f"{name} was given {card}, which is on another node or is full")


def _rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _node(name, host):
    cards = len(host.gaps)
    amounts = {"cpu": f"{host.cpu}m", "memory": f"{host.memory}Mi", "pods": "1001"}
    sizes = {"number": _SLOTS, "memory": CARD, "cores": 100}
    amounts |= {f"volcano.sh/vgpu-{resource}": str(cards * size) for resource, size in sizes.items()}
    register = "".join(f"GPU-{name}-{i},{_SLOTS},{CARD},NVIDIA-{host.model},true,hami-core:" for i in range(cards))
    annotations = {"volcano.sh/node-vgpu-register": register}
    metadata = {"name": name, "labels": {_MODEL: host.model}, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": amounts}}


def _pod(index, shape):
    resources = {"requests": {"cpu": f"{shape.cpu}m", "memory": f"{shape.memory}Mi"}}
    if shape.cards:
        resources["limits"] = {"volcano.sh/vgpu-number": str(shape.cards), "volcano.sh/vgpu-memory": str(shape.size)}
    spec = {"containers": [{"name": "main", "image": "openb", "resources": resources}]}
    if shape.models:
        terms = [{"matchExpressions": [{"key": _MODEL, "operator": "In", "values": list(shape.models)}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    annotations = {"sim.pumice/submit-at": f"{_ARRIVAL_GAP_SECONDS * (index + 1)}s"}
    metadata = {"name": f"pod-{index}", "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
