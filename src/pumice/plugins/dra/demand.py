"""What a queue is charged for devices: `deviceclass/CLASS` is a count, and `CAPACITY.deviceclass/CLASS` an amount.

If the class stands for an extended resource, the count is charged as that too, so that a claim escapes no limit on it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import and_

from pumice.api.claims import AllocationResult, Option, Request
from pumice.api.kinds import RESOURCE_CLAIM
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, Quantity, millis
from pumice.cluster.cluster import Cluster
from pumice.plugins.dra.claim_tracker import ClaimTracker


def usage_of(
    pod: Pod, paid_for: Iterable[tuple[str, Iterable[Request], AllocationResult]], resource_of: Mapping[str, str]
) -> Amounts:
    """What a pod's claims, each with its key, keep from others. `resource_of` has the classes' extended resources."""
    usage: Counter[str] = Counter()
    own = {entry.key for entry in pod.spec.claims if not entry.is_extended}  # its requests pay for the other one
    for key, requests, allocation in paid_for:
        options = {name: each for request in requests for name, each in request.options().items()}
        for result in allocation.devices.results:
            if not result.admin_access and (option := options.get(result.request)):
                capacity = result.consumed_capacity or option.capacity.requests
                usage += _charge(option, 1, capacity, resource_of if key in own else {})
    # Usage is charged in place of a request, and the pod may ask for the resource as well.
    usage.update({name: amount for name, amount in pod.spec.requests.charge if name in usage})
    return tuple(sorted(usage.items()))


def least_devices(cluster: Cluster, pods: Iterable[Pod]) -> Amounts:
    """As far as it is known before the pods have a node.

    A claim that has a user is paid for. A request is sure to take only what each of its options would.
    """
    keys = dict.fromkeys(entry.key for pod in pods for entry in pod.spec.claims if not entry.is_extended)
    if not keys:
        return ()
    tracker = cluster.shared(ClaimTracker)
    tracker.catch_up()
    counts: Counter[str] = Counter()
    resource_of = tracker.extended.resource_of
    for claim in filter(None, map(cluster.store.of(RESOURCE_CLAIM).get, keys)):
        for request in () if tracker.placed_users(claim) else claim.body.spec.devices.requests:
            options = [option for option in request.options().values() if not option.admin_access]
            if options:
                charges = (_charge(each, each.count or 1, each.capacity.requests, resource_of) for each in options)
                counts += reduce(and_, charges)
    return tuple(counts.items())


def _charge(
    option: Option, count: int, capacity: Mapping[str, Quantity], resource_of: Mapping[str, str]
) -> Counter[str]:
    devices = f"deviceclass/{option.device_class_name}"
    charge = Counter({devices: count})
    if resource := resource_of.get(option.device_class_name):
        charge[resource] = count
    for name, amount in capacity.items():
        charge[f"{name.rpartition('/')[2]}.{devices}"] += count * -(-millis(amount) // 1000)
    return charge
