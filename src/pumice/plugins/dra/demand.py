"""What pods' queue will be charged for devices, as far as that is known before they have a node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from pumice.api.kinds import RESOURCE_CLAIM
from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.cluster import Cluster
from pumice.plugins.dra.claim_tracker import CLASS_PREFIX, ClaimTracker


def least_devices(cluster: Cluster, pods: Iterable[Pod]) -> Amounts:
    """A claim that has a user is paid for. A request with options in several classes is sure to take from none."""
    keys = dict.fromkeys(entry.key for pod in pods for entry in pod.spec.claims)
    if not keys:
        return ()
    tracker = cluster.shared(ClaimTracker)
    tracker.catch_up()
    counts: Counter[str] = Counter()
    for claim in filter(None, map(cluster.store.of(RESOURCE_CLAIM).get, keys)):
        for request in () if tracker.placed_users(claim) else claim.body.spec.devices.requests:
            options = [option for option in request.options().values() if not option.admin_access]
            if len({option.device_class_name for option in options}) == 1:
                counts[CLASS_PREFIX + options[0].device_class_name] += min(option.count or 1 for option in options)
    return tuple(counts.items())
