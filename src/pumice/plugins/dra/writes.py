"""Writing allocations and reservations, and taking them back.

Every write is conditional on the claim's version, since the claim controller and other schedulers write there too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec

from pumice.api.claims import DELETE_PROTECTION, EXTENDED_CLAIM, AllocationResult, Claim, User
from pumice.api.effects import Create, Patch
from pumice.api.kinds import DEVICE_CLASS, RESOURCE_CLAIM
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.plugins.dra.extended import ExtendedClaim, requests_of
from pumice.plugins.dra.search import applies


def create(claim: ExtendedClaim, pod: Pod) -> Create:
    """The pod owns it, so it goes when the pod does."""
    metadata = {
        "name": claim.name,
        "namespace": pod.namespace,
        "annotations": {EXTENDED_CLAIM: "true"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}],
        "finalizers": [DELETE_PROTECTION],
    }
    spec = {"devices": {"requests": msgspec.json.decode(msgspec.json.encode(requests_of(claim.needs)))}}
    header = {"apiVersion": RESOURCE_CLAIM.api_version, "kind": RESOURCE_CLAIM.name}
    return Create(RESOURCE_CLAIM, header | {"metadata": metadata, "spec": spec})


def name_extended_claim(pod: Pod, claim: ExtendedClaim | None) -> Patch:
    """Tells the kubelet which of the claim's devices each container gets, or that there is no such claim."""
    status = claim and {
        "resourceClaimName": claim.name,
        "requestMappings": [
            {"containerName": container, "resourceName": need.resource, "requestName": request}
            for need in claim.needs
            for container, request in need.users
        ],
    }
    return Patch(pod, {"status": {"extendedResourceClaimStatus": status}}, status=True, if_unchanged=True)


def protect(claim: Claim) -> Patch:
    finalizers = [*claim.body.metadata.finalizers, DELETE_PROTECTION]
    return Patch(claim, {"metadata": {"finalizers": finalizers}}, if_unchanged=True)


def reserve(claim: Claim, allocation: AllocationResult, pods: Iterable[Pod], store: Store) -> Patch:
    """Adds users, and the allocation if the claim has none."""
    users = {user.uid: user for user in claim.body.status.reserved_for}
    users |= {pod.uid: User("pods", pod.name, pod.uid) for pod in pods}
    status: Json = {"reservedFor": [msgspec.to_builtins(user) for user in users.values()]}
    if claim.body.status.allocation is None:
        status["allocation"] = msgspec.json.decode(msgspec.json.encode(allocation))
        if configs := list(_configs(claim, allocation, store)):
            status["allocation"].setdefault("devices", {})["config"] = configs
    return Patch(claim, {"status": status}, status=True, if_unchanged=True)


def keep_only(claim: Claim, users: Iterable[User]) -> Patch:
    """Drops the other users, and with the last of them the allocation."""
    status: Json = {"reservedFor": [msgspec.to_builtins(user) for user in users]}
    if not status["reservedFor"]:
        status = dict.fromkeys(("reservedFor", "allocation", "devices"))
    return Patch(claim, {"status": status}, status=True, if_unchanged=True)


def _configs(claim: Claim, allocation: AllocationResult, store: Store) -> Iterator[Json]:
    """A driver reads its configuration from the allocation alone: first that of the classes, then the claim's."""
    wanted = claim.body.spec.devices
    chosen = {result.request for result in allocation.devices.results}
    for name, option in (each for request in wanted.requests for each in request.options().items()):
        if name in chosen and (device_class := store.get(DEVICE_CLASS, option.device_class_name)):
            for config in device_class.body.spec.config:
                yield {"source": "FromClass", "requests": [name], "opaque": config.opaque}
    for config in wanted.config:
        if not config.requests:
            yield {"source": "FromClaim", "opaque": config.opaque}
        elif any(applies(config.requests, name) for name in chosen):
            yield {"source": "FromClaim", "requests": list(config.requests), "opaque": config.opaque}
