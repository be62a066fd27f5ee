"""What the `claims` workload adds to a cluster: GPUs that a driver publishes, and a claim for each pod."""

from collections import Counter
from typing import Any

Json = dict[str, Any]

_API, _DRIVER = "resource.k8s.io/v1", "gpu.example.test"
PATHS = {
    "DeviceClass": f"/apis/{_API}/deviceclasses",
    "ResourceSlice": f"/apis/{_API}/resourceslices",
    "ResourceClaim": f"/apis/{_API}/namespaces/default/resourceclaims",
}


def objects(nodes: int, pods: int) -> list[Json]:
    """A node has 8 GPUs, or more if the pods would not fit otherwise."""
    gpus = max(8, pods // nodes + 3)
    large = f'device.capacity["{_DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0'
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "selectors": [{"cel": {"expression": large}}]}}
    return [
        _object("DeviceClass", "gpu", {"selectors": [{"cel": {"expression": f'device.driver == "{_DRIVER}"'}}]}),
        *(_slice(f"node-{index:05}", gpus) for index in range(nodes)),
        *(_object("ResourceClaim", f"pod-{index:06}", {"devices": {"requests": [request]}}) for index in range(pods)),
    ]


def overbooked(cluster: list[Json], node_of: dict[str, str]) -> list[str]:
    gpus = {
        each["spec"]["nodeName"]: len(each["spec"]["devices"]) for each in cluster if each["kind"] == "ResourceSlice"
    }
    return [
        f"{name} is over its GPUs" for name, pods in Counter(node_of.values()).items() if pods > gpus.get(name, pods)
    ]


def _slice(node: str, gpus: int) -> Json:
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "index": {"int": index},
                "model": {"string": "large"},
                "uuid": {"string": f"{node}-{index}"},
            },
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for index in range(gpus)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return _object("ResourceSlice", node, {"driver": _DRIVER, "nodeName": node, "pool": pool, "devices": devices})


def _object(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": _API, "kind": kind, "metadata": {"name": name}, "spec": spec}
