"""Builders of DRA manifests, and the invariants of claims."""

from collections import Counter
from copy import deepcopy

from pumice.api.kinds import POD, RESOURCE_CLAIM, RESOURCE_SLICE
from pumice.api.quantity import millis
from pumice.plugins.dra.claim_tracker import ClaimAllocation, ClaimTracker, claim_id
from tests.support.manifests import manifest, node

API, DRIVER = "resource.k8s.io/v1", "gpu.example.com"
GPU_CLASS = manifest(
    API, "DeviceClass", "gpu", spec={"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]}
)
EXTENDED_CLASS = GPU_CLASS | {"spec": GPU_CLASS["spec"] | {"extendedResourceName": "nvidia.com/gpu"}}
_PLACES = {"nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection"}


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


def slice_of(name, devices, **spec):
    """The one slice of a pool, on the node of that name unless `spec` says where."""
    made = device_slice(name, 0, **(spec if spec.keys() & _PLACES else {"nodeName": name} | spec))
    made["spec"]["devices"] = devices
    return made


def shared_gpu(name="gpu-0", memory="80Gi", **policy):
    capacity = {"value": memory} | ({"requestPolicy": policy} if policy else {})
    return {"name": name, "allowMultipleAllocations": True, "capacity": {"memory": capacity}}


def counters(**amounts):
    return {name: {"value": str(amount)} for name, amount in amounts.items()}


def partition(name, counter_set="card", **amounts):
    consumed = [{"counterSet": counter_set, "counters": counters(**amounts)}]
    return {"name": name, "attributes": {"name": {"string": name}}, "consumesCounters": consumed}


def taint_rule(name, effect="NoSchedule", **selector):
    taint = {"key": "example.com/unhealthy", "effect": effect}
    return manifest(API, "DeviceTaintRule", name, spec={"deviceSelector": selector, "taint": taint})


def asking(count=1, selector=None, *, memory=None, **fields):
    """Keywords for a claim or a template."""
    capacity = {"capacity": {"requests": {"memory": memory}}} if memory else {}
    return {"requests": [{"name": "gpu", "exactly": option(count, selector, **capacity, **fields)}]}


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
    if "DynamicResources" not in engine.cluster.holders:
        return
    table = engine.cluster.nodes
    supplied = dict(table.supplied.get(table.row_of[bind.node], ()))
    if any(name in supplied for name, _ in bind.pod.spec.requests.amounts):
        assert any(entry.is_extended for entry in bind.pod.spec.claims), f"{bind.pod} was bound with no claim"
    if not bind.pod.spec.claims:
        return
    claims = engine.store.of(RESOURCE_CLAIM)
    holders = Counter(each for other in claims.values() for each in _devices(other.body.status.allocation))
    for entry in bind.pod.spec.claims:
        status = claims[entry.key].body.status
        assert status.allocation is not None, f"{bind.pod} was bound before {entry.key} was allocated"
        assert bind.pod.uid in [user.uid for user in status.reserved_for], f"{entry.key} is not reserved for {bind.pod}"
        assert all(holders[each] == 1 for each in _devices(status.allocation)), f"{entry.key} has another's device"
        for result in status.allocation.devices.results:
            _check_amounts(engine, result)


def _check_amounts(engine, result):
    """No capacity of a result's device, and no counter of it, is given out beyond what there is."""
    pool = result.driver, result.pool
    specs = [each.body.spec for each in engine.store.of(RESOURCE_SLICE).values()]
    specs = [spec for spec in specs if (spec.driver, spec.pool.name) == pool]
    devices = {device.name: device for spec in specs for device in spec.devices}
    if result.admin_access or (device := devices.get(result.device)) is None:
        return
    allocations = filter(None, (each.body.status.allocation for each in engine.store.of(RESOURCE_CLAIM).values()))
    given = [each for one in allocations for each in one.devices.results if (each.driver, each.pool) == pool]
    given = [each for each in given if not each.admin_access]
    for name in result.consumed_capacity:
        used = sum(millis(each.consumed_capacity.get(name, 0)) for each in given if each.device == device.name)
        assert used <= millis(device.capacity[name].value), f"too much {name} of {device.name} is given out"
    in_use = [
        use for name in {each.device for each in given} & devices.keys() for use in devices[name].consumes_counters
    ]
    sets = {each.name: each.counters for spec in specs for each in spec.shared_counters}
    for own in device.consumes_counters:
        alike = [use.counters for use in in_use if use.counter_set == own.counter_set]
        for name in own.counters:
            used = sum(millis(each[name].value) for each in alike if name in each)
            assert used <= millis(sets[own.counter_set][name].value), f"too much of the counter {name} is given out"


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
        allocations |= {share.claim_id: share.allocation for share in (claimed.shares if claimed else ())}
    written = engine.store.of(RESOURCE_CLAIM).values()
    allocations |= {claim_id(each): each.body.status.allocation for each in written if each.body.status.allocation}
    held = {device for allocation in allocations.values() for device in _devices(allocation)}
    tracker = cluster.shared(ClaimTracker)
    tracker.catch_up()
    for row in cluster.nodes.row_of.values():
        node_devices = tracker.inventory.node_devices(row)
        bits = [1 << index for index, (slice_, each) in enumerate(node_devices) if (*slice_.pool, each.name) in held]
        assert node_devices.taken() == sum(bits), cluster.nodes.names[row]


def _devices(allocation):
    results = allocation.devices.results if allocation else ()
    return [
        (result.driver, result.pool, result.device)
        for result in results
        if not (result.admin_access or result.share_id)
    ]
