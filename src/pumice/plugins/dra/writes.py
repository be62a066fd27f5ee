"""Writing allocations and reservations, and taking them back.

Every write is conditional on the claim's version, since the claim controller and other schedulers write there too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec

from pumice.api.claims import DELETE_PROTECTION, AllocationResult, Claim, User
from pumice.api.effects import Patch
from pumice.api.kinds import DEVICE_CLASS
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.api.wire import Json
from pumice.plugins.dra.search import applies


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
