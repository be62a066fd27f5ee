"""Live, one watch may bring a pod before another brings its owner, which may make it one of a gang.

Such a pod is held back until its owner comes, or for a moment if that never does.
"""

from __future__ import annotations

from pumice.api.automatic_groups import OWNER_KINDS, has_group, owner_of
from pumice.api.pod import Pod
from pumice.api.store import Store

_PATIENCE_SECONDS = 2.0


class LateOwners:
    def __init__(self, store: Store) -> None:
        self._fresh: list[str] = []  # the UIDs whose wait begins at the next call of `given_up`
        self._store = store
        self._deadlines: dict[str, float] = {}  # earliest first

    @property
    def next_wake(self) -> float | None:
        return next(iter(self._deadlines.values()), None)

    def expect_owner_of(self, pod: Pod) -> None:
        owner, expected = pod.controller, self._store.expected
        if owner is None or pod.node_name or owner.uid in expected or has_group(pod):
            return
        if (owner.api_version, owner.kind) in OWNER_KINDS and owner_of(self._store, pod) is None:
            expected.add(owner.uid)
            self._fresh.append(owner.uid)

    def arrived(self, uid: str) -> bool:
        """Returns whether pods were waiting for it."""
        waited = uid in self._store.expected
        self._store.expected.discard(uid)
        self._deadlines.pop(uid, None)
        return waited

    def given_up(self, now: float) -> list[str]:
        self._deadlines |= {uid: now + _PATIENCE_SECONDS for uid in self._fresh if uid in self._store.expected}
        self._fresh.clear()
        overdue = []
        while (deadline := self.next_wake) is not None and deadline <= now:
            overdue.append(next(iter(self._deadlines)))
            self.arrived(overdue[-1])
        return overdue
