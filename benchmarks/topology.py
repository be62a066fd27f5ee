"""Times one decision: a 1,024-pod gang in subgroups of 16, on 10,000 half-full nodes in three tiers."""

import argparse
import gc
import json
import random
import sys
import time
from collections import Counter, defaultdict
from typing import Any

from pumice.api import kinds
from pumice.api.decoding import decode
from pumice.api.effects import Bind
from pumice.engine import Engine
from pumice.policy.defaults import DEFAULT_POLICY

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
_NODES, _PODS, _SUBGROUP = 10_000, 1024, 16
_NODES_IN = {"rack": 40, "spine": 400, "hall": 5000}
_GOAL_SECONDS = 0.2


def node(name: str, has: dict[str, int], labels: dict[str, str]) -> Json:
    status = {"allocatable": {resource: str(amount) for resource, amount in has.items()} | {"pods": "110"}}
    return _manifest("v1", "Node", name, {"labels": labels | {"kubernetes.io/hostname": name}}, status=status)


def hyper_node(name: str, tier: int, label: str) -> Json:
    """It holds the nodes on which the label has its name."""
    spec = {"tier": tier, "members": [{"type": "Node", "selector": {"labelMatch": {"matchLabels": {label: name}}}}]}
    return _manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, {}, spec=spec)


def group(least: int, topology: Json | None, subgroup_size: int) -> Json:
    """The PodGroup `train`. Each of its subgroups must share a rack."""
    spec: Json = {"minMember": least, "networkTopology": topology}
    if subgroup_size:
        sizes = {"subGroupSize": subgroup_size, "minSubGroups": least // subgroup_size}
        spec["subGroupPolicy"] = [sizes | {"matchLabelKeys": ["part"], "networkTopology": {"highestTierAllowed": 1}}]
    return _manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "train", {"namespace": "default"}, spec=spec)


def pod(name: str, asks: dict[str, int], part: int | None = None, **spec: Any) -> Json:
    """With a `part`, it is a member of `train`."""
    metadata: Json = {"namespace": "default"}
    if part is not None:
        metadata["labels"] = {"job": "train", "part": str(part)}
        metadata["annotations"] = {"scheduling.k8s.io/group-name": "train"}
    requests = {resource: str(amount) for resource, amount in asks.items() if amount}
    containers = [{"name": "main", "image": "work", "resources": {"requests": requests}}]
    return _manifest("v1", "Pod", name, metadata, spec=spec | {"containers": containers})


def engine_with(objects: list[Json], engine: Engine | None = None) -> Engine:
    engine = engine or Engine(DEFAULT_POLICY, controllers=False)
    for each in objects:
        kind = kinds.find(each["apiVersion"], each["kind"])
        assert kind is not None
        engine.observe(decode(kind, json.dumps(each).encode()))
    return engine


def bindings(engine: Engine) -> dict[str, str]:
    return {effect.pod.name: effect.node for effect in engine.run(0.0) if isinstance(effect, Bind)}


def _manifest(api_version: str, kind: str, name: str, metadata: Json, **fields: Any) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata | {"name": name, "uid": name}, **fields}


def _domains(index: int) -> dict[str, str]:
    hall, within = divmod(index, _NODES_IN["hall"])
    return {label: f"{label}-{hall}-{within // size}" for label, size in _NODES_IN.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="which half of the nodes is busy")
    rng = random.Random(parser.parse_args().seed)
    asks = {"cpu": 96, "memory": 2**39, GPU: 8}
    domains = {f"node-{index:05}": _domains(index) for index in range(_NODES)}
    busy = set(rng.sample(sorted(domains), _NODES // 2))
    objects = [node(name, {"cpu": 128, "memory": 2**40, GPU: 8}, labels) for name, labels in domains.items()]
    for tier, label in enumerate(_NODES_IN, 1):
        objects += [hyper_node(name, tier, label) for name in sorted({each[label] for each in domains.values()})]
    engine = engine_with(objects + [pod(f"on-{name}", asks, nodeName=name) for name in sorted(busy)])
    bindings(engine)
    members = [pod(f"train-{index}", asks, index // _SUBGROUP) for index in range(_PODS)]
    engine_with([group(_PODS, {"highestTierAllowed": 3}, _SUBGROUP), *members], engine)
    gc.collect()

    began, cpu_before = time.perf_counter(), time.process_time()
    bound = bindings(engine)
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_before

    racks = defaultdict(set)
    for name, where in bound.items():
        racks[int(name.removeprefix("train-")) // _SUBGROUP].add(domains[where]["rack"])
    is_right = (
        len(set(bound.values()) - busy) == _PODS
        and all(len(each) == 1 for each in racks.values())
        and len(Counter(domains[where]["hall"] for where in bound.values())) == 1
    )
    print(f"{len(bound)} pods placed in {seconds * 1000:.0f} ms ({cpu_seconds * 1000:.0f} ms of CPU)")
    if not is_right:
        print("the placement is incomplete, or breaks a limit", file=sys.stderr)
    return int(not is_right or seconds > _GOAL_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
