"""What the `local` and `disks` workloads add to a cluster: local volumes, and a claim for each pod."""

from collections import Counter
from typing import Any

Json = dict[str, Any]

WORKLOADS = ("local", "disks")
PATHS = {
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "PersistentVolumeClaim": "/api/v1/namespaces/default/persistentvolumeclaims",
}

_HOST = "kubernetes.io/hostname"


def objects(workload: str, nodes: list[Json], pods: int) -> list[Json]:
    """In `local` each claim is bound already. In `disks` every node has free disks, and the scheduler picks one."""
    hosts = [node["metadata"]["labels"][_HOST] for node in nodes if not node["spec"]["taints"]]
    storage_class = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "local"},
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    count = pods if workload == "local" else len(hosts) * (pods // len(hosts) + 1)
    volumes = [_volume(f"disk-{index:06}", hosts[index % len(hosts)]) for index in range(count)]
    claims = [_claim(f"pod-{index:06}") for index in range(pods)]
    for volume, claim in zip(volumes, claims, strict=True) if workload == "local" else ():
        volume["spec"]["claimRef"] = {"namespace": "default", "name": claim["metadata"]["name"]}
        claim["spec"]["volumeName"] = volume["metadata"]["name"]
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        volume["status"] = claim["status"] = {"phase": "Bound"}
    return [storage_class, *volumes, *claims]


def misplaced(cluster: list[Json], node_of: dict[str, str]) -> list[str]:
    volumes = [each for each in cluster if each["kind"] == "PersistentVolume"]
    disks = Counter(map(_host, volumes))
    own = {each["spec"]["claimRef"]["name"]: _host(each) for each in volumes if "claimRef" in each["spec"]}
    return [
        *(f"{pod} is not with its volume" for pod, node in node_of.items() if own.get(pod, node) != node),
        *(
            f"{node} is over its disks"
            for node, pods in Counter(node_of.values()).items()
            if disks and pods > disks[node]
        ),
    ]


def _host(volume: Json) -> str:
    return volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"][0]


def _volume(name: str, host: str) -> Json:
    term = {"matchExpressions": [{"key": _HOST, "operator": "In", "values": [host]}]}
    spec = {
        "storageClassName": "local",
        "capacity": {"storage": "500Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": f"/mnt/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def _claim(name: str) -> Json:
    spec = {
        "storageClassName": "local",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "100Gi"}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
