"""A fast answer counts only if it is right. This checks placements without any of pumice's code."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from benchmarks import claims, volumes
from benchmarks.workloads import ZONE, Json

Placed = list[tuple[Json, Json]]


def audit(objects: list[Json], node_of: dict[str, str]) -> list[str]:
    """What is wrong with the nodes that the pods of a workload were given, by name."""
    nodes = {_name(each): each for each in objects if each["kind"] == "Node"}
    pods = [each for each in objects if each["kind"] == "Pod"]
    placed = [(pod, nodes[node_of[_name(pod)]]) for pod in pods if _name(pod) in node_of]
    zones = {node["metadata"]["labels"][ZONE] for node in nodes.values()}
    unplaced = [f"{_name(pod)} is not placed" for pod in pods if _name(pod) not in node_of]
    unplaced += claims.overbooked(objects, node_of) + volumes.misplaced(objects, node_of)
    return [*unplaced, *_unwelcome(placed), *_overfull(placed, nodes), *_crowded(placed), *_skewed(placed, zones)]


def _unwelcome(placed: Placed) -> Iterator[str]:
    for pod, node in placed:
        selected = pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
        if not selected or (node["spec"]["taints"] and "tolerations" not in pod["spec"]):
            yield f"{_name(pod)} may not run on {_name(node)}"


def _overfull(placed: Placed, nodes: dict[str, Json]) -> Iterator[str]:
    used: Counter[tuple[str, str]] = Counter()
    for pod, node in placed:
        for resource, text in (pod["spec"]["containers"][0]["resources"]["requests"] | {"pods": "1"}).items():
            used[_name(node), resource] += _thousandths(text)
    for (name, resource), amount in used.items():
        if amount > _thousandths(nodes[name]["status"]["allocatable"][resource]):
            yield f"{name} is over its {resource}"


def _crowded(placed: Placed) -> Iterator[str]:
    together = Counter((_app(pod), _name(node)) for pod, node in placed if "affinity" in pod["spec"])
    return (f"{count} pods of {app} are on {host}" for (app, host), count in together.items() if count > 1)


def _skewed(placed: Placed, zones: set[str]) -> Iterator[str]:
    apps: defaultdict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(zones, 0))
    for pod, node in placed:
        if "topologySpreadConstraints" in pod["spec"]:
            apps[_app(pod)][node["metadata"]["labels"][ZONE]] += 1
    return (f"{app} is skewed" for app, counts in apps.items() if max(counts.values()) - min(counts.values()) > 1)


def _thousandths(text: str) -> int:
    digits = text.rstrip("mMGi")
    return int(digits) * {"m": 1, "": 1000, "Mi": 1000 * 2**20, "Gi": 1000 * 2**30}[text[len(digits) :]]


def _name(obj: Json) -> str:
    return obj["metadata"]["name"]


def _app(pod: Json) -> str:
    return pod["metadata"]["labels"]["app"]
