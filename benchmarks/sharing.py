"""How long queues, reclaim and preemption take to decide: `python -m benchmarks.sharing`."""

from __future__ import annotations

import gc
import json
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from pumice.api import kinds
from pumice.api.decoding import decode
from pumice.api.effects import Bind, Effect, Evict
from pumice.engine import Engine
from pumice.policy import load_policy

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
VOLCANO = "scheduling.volcano.sh/v1beta1"
RUNS = 3
CONFIGURATION = """
actions: enqueue, allocate, preempt, reclaim, backfill
tiers:
- plugins: [{name: priority}, {name: gang, enablePreemptable: false, enableReclaimable: false}, {name: conformance}]
- plugins: [{name: overcommit}, {name: drf}, {name: predicates}, {name: proportion}, {name: nodeorder}]
"""


def manifest(api_version: str, kind: str, name: str, annotations: Json | None = None, **fields: Any) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "annotations": annotations}, **fields}


def nodes(how_many: int) -> Iterator[Json]:
    capacity = {"cpu": 64, "memory": "512Gi", "pods": 110, GPU: 8}
    return (manifest("v1", "Node", f"node-{index:05}", status={"capacity": capacity}) for index in range(how_many))


def queue(name: str) -> Json:
    return manifest(VOLCANO, "Queue", name, spec={"weight": 1})


def job(name: str, queue_name: str, *, pods: int = 1, gpus: int = 1, node: str = "", **spec: Any) -> Iterator[Json]:
    yield manifest(VOLCANO, "PodGroup", name, spec={"minMember": pods, "queue": queue_name, **spec})
    asks = {"cpu": 1, "memory": "4Gi", GPU: gpus}
    containers = [{"name": "main", "image": "work", "resources": {"limits": asks, "requests": asks}}]
    for index in range(pods):
        joined = {"scheduling.k8s.io/group-name": name}
        yield manifest("v1", "Pod", f"{name}-{index}", joined, spec={"nodeName": node, "containers": containers})


def full_cluster(node_count: int, queue_name: str, per_node: int) -> Iterator[Json]:
    yield from nodes(node_count)
    for index in range(node_count * per_node):
        yield from job(f"running-{index}", queue_name, gpus=8 // per_node, node=f"node-{index // per_node:05}")


def decide(standing: list[Json], arriving: list[Json]) -> tuple[float, list[Effect]]:
    """The least CPU time, of a few runs, from the arrivals to the last decision."""
    uids = count()

    def decoded(each: Json) -> Any:
        kind = kinds.find(each["apiVersion"], each["kind"])
        assert kind is not None
        return decode(kind, json.dumps(each | {"metadata": each["metadata"] | {"uid": str(next(uids))}}).encode())

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "volcano.yaml").write_text(CONFIGURATION)
        policy, _ = load_policy([str(Path(folder, "volcano.yaml"))])
    before, after, times = list(map(decoded, standing)), list(map(decoded, arriving)), []
    for _ in range(RUNS):
        engine, effects = Engine(policy, controllers=False), []
        for obj in before:
            engine.observe(obj)
        engine.run(0)
        gc.collect()
        gc.disable()  # as `simulate` does
        began = time.process_time()
        for obj in after:
            engine.observe(obj)
        while engine.busy:
            effects += engine.run(1)
        times.append(time.process_time() - began)
        gc.enable()
    return min(times), effects


def expect(effects: list[Effect], sort: type[Effect], wanted: int) -> None:
    if (found := sum(isinstance(effect, sort) for effect in effects)) != wanted:
        raise SystemExit(f"expected {wanted} of {sort.__name__}, got {found}")


def reclaim() -> None:
    waiting = [each for index in range(4000) for each in job(f"waiting-{index}", "owed")]
    seconds, effects = decide([queue("lent"), queue("owed"), *full_cluster(500, "lent", 8)], waiting)
    expect(effects, Evict, 2000)
    print(f"reclaim for 4,000 jobs that are owed half of 500 nodes: {seconds:.2f} s")


def preempt(per_node: int) -> None:
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)
    gang = list(job("large", "default", pods=256, gpus=8, priorityClassName="urgent"))
    seconds, effects = decide([urgent, *full_cluster(5000, "default", per_node)], gang)
    expect(effects, Evict, 256 * per_node)
    print(f"victims for a gang of 256 on 5,000 full nodes of {per_node} pods each: {seconds * 1000:.0f} ms")


def many_queues() -> None:
    seconds = []
    for queues in (1, 1000):
        waiting = [each for index in range(20_000) for each in job(f"job-{index}", f"queue-{index % queues}")]
        spent, effects = decide([*nodes(5000), *(queue(f"queue-{index}") for index in range(queues))], waiting)
        expect(effects, Bind, 20_000)
        seconds.append(spent)
    print(
        f"20,000 jobs in 1 queue: {seconds[0]:.2f} s; in 1,000: {seconds[1]:.2f} s, {seconds[1] / seconds[0]:.2f} times"
    )


if __name__ == "__main__":
    reclaim()
    preempt(per_node=1)
    preempt(per_node=8)
    many_queues()
