"""Builders of DRA manifests, and what pumice promises of claims."""

from collections import Counter
from copy import deepcopy

from pumice.api.kinds import POD, RESOURCE_CLAIM
from pumice.plugins.dra.claim_tracker import ClaimAllocation, ClaimTracker
from tests.support.manifests import manifest, node

API, DRIVER = "resource.k8s.io/v1", "gpu.example.com"
GPU_CLASS = manifest(
    API, "DeviceClass", "gpu", spec={"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]}
)


def device_slice(name, gpus, *, attributes=None, **where):
    """`where` is nodeName, nodeSelector or allNodes. GPUs 0 and 1 share a NUMA node, then 2 and 3, and so on."""
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {"index": {"int": index}, "numa": {"int": index // 2}} | (attributes or {}),
            "capacity": {"memory": {"value": "40Gi"}},
        }
        for index in range(gpus)
    ]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    return manifest(API, "ResourceSlice", name, spec={"driver": DRIVER, "pool": pool, "devices": devices, **where})


def gpu_node(name, gpus, *, attributes=None, **keywords):
    return [node(name, **keywords), device_slice(name, gpus, attributes=attributes, nodeName=name)]


def option(count=1, selector=None, **fields):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    selectors = {"selectors": [{"cel": {"expression": selector}}]} if selector else {}
    return {"deviceClassName": "gpu", **amount, **selectors, **fields}


def claim(name, count=1, selector=None, **devices):
    """Other keywords go to `spec.devices`: `requests=[...]`, `constraints=[...]`."""
    requests = [{"name": "gpu", "exactly": option(count, selector)}]
    return manifest(API, "ResourceClaim", name, spec={"devices": {"requests": requests} | devices})


def template(name, *arguments, **devices):
    return manifest(API, "ResourceClaimTemplate", name, spec={"spec": claim(name, *arguments, **devices)["spec"]})


def as_beta(given, version):
    """A manifest of `v1` as `v1beta1` or `v1beta2` spells it."""
    beta = deepcopy(given) | {"apiVersion": f"resource.k8s.io/{version}"}
    spec = beta["spec"].get("spec", beta["spec"])
    if version == "v1beta1" and beta["kind"] == "ResourceSlice":
        spec["devices"] = [{"name": each.pop("name"), "basic": each} for each in spec["devices"]]
    elif version == "v1beta1":
        for request in spec.get("devices", {}).get("requests", ()):
            request.update(request.pop("exactly", {}))
    return beta


def using(*names):
    """Keywords for a pod."""
    return {"resourceClaims": [{"name": name, "resourceClaimName": name} for name in names]}


def using_template(name):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}


def devices_of(claim):
    """As POOL/DEVICE, from a manifest."""
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
    return [f"{result['pool']}/{result['device']}" for result in results]


def check_binding(engine, bind):
    """A pod is bound only once its claims show it as a user of devices that no other claim has."""
    if not bind.pod.spec.claims or "DynamicResources" not in engine.cluster.holders:
        return
    claims = engine.store.of(RESOURCE_CLAIM)
    holders = Counter(each for other in claims.values() for each in _devices(other.body.status.allocation))
    for entry in bind.pod.spec.claims:
        status = claims[entry.key].body.status
        assert status.allocation is not None, f"{bind.pod} was bound before {entry.key} was allocated"
        assert bind.pod.uid in [user.uid for user in status.reserved_for], f"{entry.key} is not reserved for {bind.pod}"
        assert all(holders[each] == 1 for each in _devices(status.allocation)), f"{entry.key} has another's device"


def devices_follow_the_claims(engine):
    cluster = engine.cluster
    waiting = filter(cluster.is_waiting, engine.store.of(POD).values())
    claimants = {(entry.key, pod.uid) for pod in waiting for entry in pod.spec.claims}
    assert {(key, uid) for key, uids in cluster.claimants.items() for uid in uids} == claimants
    if "DynamicResources" not in cluster.holders:
        return
    allocations = {}
    for placement in cluster.placements.by_uid.values():
        pod = engine.cluster.latest(placement.pod)
        claimed = next((each for each in placement.allocations if isinstance(each, ClaimAllocation)), None)
        assert not pod.node_name or claimed == cluster.holders["DynamicResources"](pod), pod
        allocations |= {share.uid: share.allocation for share in (claimed.shares if claimed else ())}
    written = engine.store.of(RESOURCE_CLAIM).values()
    allocations |= {each.uid: each.body.status.allocation for each in written if each.body.status.allocation}
    held = {device for allocation in allocations.values() for device in _devices(allocation)}
    tracker = cluster.shared(ClaimTracker)
    tracker.catch_up()
    for row in cluster.nodes.row_of.values():
        node_devices = tracker.inventory.node_devices(row)
        bits = [1 << index for index, (slice_, each) in enumerate(node_devices) if (*slice_.pool, each.name) in held]
        assert node_devices.taken() == sum(bits), cluster.nodes.names[row]


def _devices(allocation):
    results = allocation.devices.results if allocation else ()
    return [(result.driver, result.pool, result.device) for result in results if not result.admin_access]
