"""What the extenders have said of each pod, and for how long it holds.

Advice serves one attempt. If that fails it stays, to say why the pod waits, until there is reason to ask again.
"""

from __future__ import annotations

from heapq import heappop, heappush

from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.plugins.extenders import ExtenderResult, ResultsByPod

_BACKOFF_SECONDS = (1, 2, 4, 8, 10)
_LONGEST_TRUST_SECONDS = 60  # an extender may change its mind for reasons that do not show in the cluster


class ExtenderResults:
    """`resting` has the UIDs of the pods that are kept out of the backlog."""

    def __init__(self, cluster: Cluster, resting: set[str], *, is_live: bool) -> None:
        self.results = cluster.shared(ResultsByPod)
        self.departures = 0
        self.spent: dict[str, Pod] = {}  # by UID, as are the rest: pods whose advice has had its attempt
        self.as_of: dict[str, int] = {}  # the `changes` when the advice was sought
        self._cluster = cluster
        self._resting = resting
        self._is_live = is_live
        self._unchanged: dict[str, Pod] = {}  # pods that failed, and for which nothing has changed since
        self._changes_seen = 0
        self._attempts: dict[str, int] = {}
        self._expiry: dict[str, float] = {}
        self._timers: list[tuple[float, str, str]] = []  # a heap of when, and a pod's UID and key

    @property
    def is_due(self) -> bool:
        return bool(self.spent or (self._unchanged and self._changes_seen != self.changes))

    @property
    def next_expiry(self) -> float | None:
        while self._timers and self._expiry.get(self._timers[0][1]) != self._timers[0][0]:
            heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    @property
    def changes(self) -> int:
        """Advances with whatever could make an extender take a pod that it has turned down."""
        return self.departures + self._cluster.nodes.log.end

    def note(self, pod: Pod, advice: ExtenderResult) -> None:
        self.results[pod.uid] = advice
        self._cluster.changes.generation += 1

    def forget(self, uid: str) -> None:
        if self.results.pop(uid, None) is not None:
            self._cluster.changes.generation += 1
        self.as_of.pop(uid, None)
        self._stop_watching(uid)

    def close(self, uid: str) -> None:
        """For a pod that is bound or gone."""
        self._attempts.pop(uid, None)
        self._resting.discard(uid)
        self.forget(uid)

    def set_aside(self, uid: str) -> None:
        self._resting.add(uid)
        self._stop_watching(uid)

    def release(self, uid: str, key: str) -> None:
        self._resting.discard(uid)
        self._cluster.changes.requeue[key] = None

    def is_waiting(self, pod: Pod) -> bool:
        current = self._cluster.store.get(POD, pod.key)
        return current is not None and current.uid == pod.uid and self._cluster.is_waiting(current)

    def review(self, now: float) -> None:
        """Sets a time to ask again about each pod that has failed, and releases those whose time has come."""
        if self._changes_seen != self.changes:
            self._changes_seen, unchanged, self._unchanged = self.changes, self._unchanged, {}
            for pod in unchanged.values():
                self._back_off(pod, now)
        spent, self.spent = self.spent, {}
        for uid, pod in spent.items():
            if not self.is_waiting(pod):
                self.forget(uid)
            elif uid not in self._expiry and uid not in self._unchanged:
                self._attempts[uid] = self._attempts.get(uid, 0) + 1
                has_erred = uid in self._resting
                if (has_erred and self._is_live) or self.as_of.get(uid, self.changes) != self.changes:
                    self._back_off(pod, now)
                    continue
                self._unchanged[uid] = pod
                if self._is_live:
                    self._expire_at(pod, now + _LONGEST_TRUST_SECONDS)
        while (time := self.next_expiry) is not None and time <= now:
            _, uid, key = heappop(self._timers)
            self.forget(uid)
            self.release(uid, key)

    def _back_off(self, pod: Pod, now: float) -> None:
        self._expire_at(pod, now + _BACKOFF_SECONDS[min(self._attempts[pod.uid], len(_BACKOFF_SECONDS)) - 1])

    def _expire_at(self, pod: Pod, time: float) -> None:
        self._expiry[pod.uid] = time
        heappush(self._timers, (time, pod.uid, pod.key))

    def _stop_watching(self, uid: str) -> None:
        for kept in (self.spent, self._unchanged, self._expiry):
            kept.pop(uid, None)
