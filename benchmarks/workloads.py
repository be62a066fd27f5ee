"""Synthetic clusters and their pending pods.

At up to 30 pods a node every pod fits, except that `anti` needs at least 53 nodes.
"""

import random
from collections import Counter
from typing import Any

from benchmarks import claims, volumes

Json = dict[str, Any]
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
GROUP = "scheduling.k8s.io/group-name"
GANG_SIZE, APP_SIZE = 8, 50
WORKLOADS = {
    "basic": "identical pods",
    "mixed": "200 shapes in random order, some with selectors and tolerations",
    "unique": "no two pods ask for the same",
    "spread": "apps of 50 pods, each spread over 10 zones with maxSkew 1",
    "anti": "apps of 50 pods, no two of an app on one host",
    "gang": "PodGroups of 8 identical pods",
    "claims": "pods with a ResourceClaim each, for one of a node's 8 GPUs",
    "local": "pods with a local volume each, which is bound already",
    "disks": "pods with a claim each, for one of the free local volumes",
}


def node(index: int) -> Json:
    name, size = f"node-{index:05}", (1, 2, 3)[index % 3]
    resources = {"cpu": str(32 * size), "memory": f"{128 * size}Gi", "pods": "110"}
    labels = {HOST: name, ZONE: f"zone-{index % 10}", "pool": f"pool-{index % 4}"}
    taints = [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}] if index % 23 == 22 else []
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(workload: str, index: int, rng: random.Random) -> Json:
    app = f"app-{index // APP_SIZE}"
    meta: Json = {"name": f"pod-{index:06}", "namespace": "default", "labels": {"app": app}}
    spec: Json = {"schedulerName": "volcano"}
    millicores, mebibytes = 500, 1024
    same_app = {"matchLabels": {"app": app}}
    if workload == "mixed":
        shape = rng.randrange(200)
        millicores, mebibytes = 100 + 50 * (shape % 20), 256 * (1 + shape // 20)
        if shape % 3 == 0:
            spec["nodeSelector"] = {"pool": f"pool-{shape % 4}"}
        if shape % 5 == 0:
            spec["tolerations"] = [{"key": "dedicated", "operator": "Exists"}]
    elif workload == "unique":
        millicores, mebibytes = 100 + index % 997, 256 + index % 2003
    elif workload == "spread":
        spec["topologySpreadConstraints"] = [
            {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": same_app}
        ]
    elif workload == "anti":
        spec["affinity"] = {
            "podAntiAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOST, "labelSelector": same_app}]
            }
        }
    elif workload == "gang":
        meta["annotations"] = {GROUP: f"gang-{index // GANG_SIZE}"}
    elif workload == "claims":
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": meta["name"]}]
    elif workload in volumes.WORKLOADS:
        spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": meta["name"]}}]
    requests = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"}
    spec["containers"] = [{"name": "main", "image": "example.test/work:1", "resources": {"requests": requests}}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def pod_group(name: str, minimum: int) -> Json:
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"minMember": minimum, "queue": "default"},
    }


def generate(workload: str, nodes: int, pods: int, seed: int = 1) -> list[Json]:
    rng = random.Random(seed)
    made = [pod(workload, index, rng) for index in range(pods)]
    if workload == "claims":
        return [*map(node, range(nodes)), *claims.objects(nodes, pods), *made]
    if workload in volumes.WORKLOADS:
        cluster = [*map(node, range(nodes))]
        return [*cluster, *volumes.objects(workload, cluster, pods), *made]
    sizes = Counter(p["metadata"]["annotations"][GROUP] for p in made) if workload == "gang" else Counter()
    groups = [pod_group(name, size) for name, size in sizes.items()]
    return [*(node(index) for index in range(nodes)), *groups, *made]
