"""Live, one watch may bring a pod before another brings its owner, which may make it one of a gang.

Such a pod is held back until its owner comes, or for a moment if that never does.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pumice.api.automatic_groups import OWNER_KINDS, has_group, owner_of
from pumice.api.operators.membership import job_key
from pumice.api.pod import Pod
from pumice.api.store import Store
from pumice.framework.timers import Timers

_PATIENCE_SECONDS = 2.0


class LateOwners:
    """The owners that pods wait for. `give_up` is told of one that has not come in time.

    An owner goes by its UID. An operator's job, whose UID a pod may not hold, goes by the key of the pod that waits.
    """

    def __init__(self, store: Store, timers: Timers, give_up: Callable[[str], None]) -> None:
        self._store, self._timers, self._give_up = store, timers, give_up
        self._fresh: list[str] = []  # the UIDs whose wait begins with the next cycle

    def expect_owner_of(self, pod: Pod) -> None:
        owner, expected = pod.controller, self._store.expected
        if owner is None or pod.node_name or owner.uid in expected or has_group(pod):
            return
        if (owner.api_version, owner.kind) in OWNER_KINDS and owner_of(self._store, pod) is None:
            expected.add(owner.uid)
            self._fresh.append(owner.uid)

    def expect_job_of(self, pod: Pod) -> None:
        if not pod.node_name and not has_group(pod) and (job := job_key(pod)) and self._store.get(*job) is None:
            self._store.expected.add(pod.key)
            self._fresh.append(pod.key)

    def arrived(self, uid: str) -> bool:
        """Returns whether pods were waiting for it."""
        waited = uid in self._store.expected
        self._store.expected.discard(uid)
        self._timers.cancel((self, uid))
        return waited

    def start_waiting(self, now: float) -> None:
        for uid in filter(self._store.expected.__contains__, self._fresh):
            self._timers.set((self, uid), now + _PATIENCE_SECONDS, partial(self._time_out, uid))
        self._fresh.clear()

    def _time_out(self, uid: str) -> None:
        self.arrived(uid)
        self._give_up(uid)
