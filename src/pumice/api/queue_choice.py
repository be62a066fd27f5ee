"""Which queue a pod, a PodGroup or a Job is in."""

from __future__ import annotations

from pumice.api.kinds import NAMESPACE
from pumice.api.queue import DEFAULT_QUEUE, own_queue
from pumice.api.store import Store


def queue_for(store: Store, namespace: str, named: str | None) -> str:
    """The queue that is named, else the Namespace's. `default` counts as no name, since the CRDs fill it in."""
    return named if named and named != DEFAULT_QUEUE else own_queue(store.get(NAMESPACE, namespace))
