"""Full clusters on which one kind of decision is repeated many times. They need no configuration."""

from collections.abc import Iterator

from benchmarks.loads.manifests import (
    GPU,
    QUEUE_NAME,
    RUN_FOR,
    manifest,
    one_per_host,
    preferred_spread,
    rack,
    within_tier,
)
from benchmarks.workloads import GROUP, HOST, Json

GANG_VARIANTS = {
    "plain": "identical workers",
    "anti": "one worker to a host, by pod anti-affinity",
    "spread": "workers prefer to spread over hosts",
    "launcher": "one more pod, which needs no GPU",
    "parts": "subgroups of 2, each within a rack",
    "parts-short": "the same, with too few racks for the last subgroup",
}
_RACK_SIZE = 9  # odd, so that subgroups of 2 leave a node of each rack unused
_ENDING_PODS = 20


def gang_preempts(nodes: int, workers: int, variant: str) -> Iterator[Json]:
    """Every GPU has a pod of its own, and a gang of higher priority needs whole nodes."""
    racks = -(-nodes // _RACK_SIZE)
    if variant == "parts-short":
        whole_racks, rest = divmod(nodes, _RACK_SIZE)
        workers = 2 * (whole_racks * (_RACK_SIZE // 2) + rest // 2 + 1)
    yield manifest("PriorityClass", "high", value=1000)
    for index in range(nodes):
        name = f"n{index:05}"
        yield _node(name, {HOST: name, "rack": f"r{index // _RACK_SIZE}"})
        for gpu in range(8):
            spec = {"nodeName": name, "containers": _containers(1000, gpus=1)}
            yield manifest("Pod", f"low-{index}-{gpu}", spec=spec, status={"phase": "Running"})

    members = workers + (variant == "launcher")
    group: Json = {"minMember": members, "priorityClassName": "high"}
    if variant.startswith("parts"):
        yield from (rack(f"r{index}") for index in range(racks))
        subgroups = {"name": "w", "matchLabelKeys": ["part"], "subGroupSize": 2, "networkTopology": within_tier(1)}
        group["subGroupPolicy"] = [subgroups]
    yield manifest("PodGroup", "big", spec=group)
    for index in range(members):
        member: Json = {"priorityClassName": "high", "containers": _containers(1000, gpus=8 if index < workers else 0)}
        if variant == "anti":
            member["affinity"] = one_per_host({"job": "big"})
        if variant == "spread":
            member["topologySpreadConstraints"] = preferred_spread(HOST, {"job": "big"})
        labels = {"job": "big", "part": str(index // 2)}
        yield manifest("Pod", f"big-{index}", labels=labels, annotations={GROUP: "big"}, spec=member)


def deep_backlog(nodes: int, gangs: int, *, flat: bool) -> Iterator[Json]:
    """Gangs of distinct shapes wait for whole nodes, while one small pod ends each minute, which helps none of them.

    Unless `flat`, one pod has a lower priority than the rest. So preemption is possible, but never of use.
    """
    yield manifest("PriorityClass", "low", value=1)
    yield manifest("PriorityClass", "normal", value=100)
    for index in range(nodes):
        yield _node(f"n{index}")
        for gpu in range(8):
            ends = {RUN_FOR: f"{index + 1}m"} if gpu == 0 and index < _ENDING_PODS else {}
            spec = {"priorityClassName": "normal", "nodeName": f"n{index}", "containers": _containers(1000, gpus=1)}
            yield manifest("Pod", f"run-{index}-{gpu}", annotations=ends, spec=spec)
    priority = "normal" if flat else "low"
    spec = {"priorityClassName": priority, "nodeName": f"n{nodes - 1}", "containers": _containers(1000, gpus=0)}
    yield manifest("Pod", "idler", spec=spec)
    for index in range(gangs):
        yield manifest("PodGroup", f"g{index}", spec={"minMember": 2, "priorityClassName": "normal"})
        spec = {"priorityClassName": "normal", "containers": _containers(8000 + 10 * index, gpus=8)}
        for member in range(2):
            yield manifest("Pod", f"g{index}-{member}", annotations={GROUP: f"g{index}"}, spec=spec)


def at_the_limit(nodes: int) -> Iterator[Json]:
    """A queue holds its capability, which is half of the cluster. It gets one pod of higher priority for each node."""
    yield manifest("PriorityClass", "high", value=1000)
    yield manifest("Queue", "team", spec={"capability": {GPU: str(4 * nodes)}})
    in_team, containers = {QUEUE_NAME: "team"}, _containers(0, gpus=1)
    for index in range(nodes):
        yield _node(f"n{index}")
        for gpu in range(4):
            spec = {"nodeName": f"n{index}", "containers": containers}
            yield manifest("Pod", f"low-{index}-{gpu}", annotations=in_team, spec=spec)
        spec = {"priorityClassName": "high", "containers": containers}
        yield manifest("Pod", f"urgent-{index}", annotations=in_team, spec=spec)


def _node(name: str, labels: Json | None = None) -> Json:
    resources = {"cpu": "128", "memory": "1Ti", "pods": "110", GPU: "8"}
    return manifest("Node", name, labels=labels, status={"capacity": resources, "allocatable": resources})


def _containers(millicores: int, gpus: int) -> list[Json]:
    limits = ({"cpu": f"{millicores}m"} if millicores else {}) | ({GPU: str(gpus)} if gpus else {})
    return [{"name": "main", "image": "example.test/work:1", "resources": {"limits": limits}}]
