"""What the extenders have said of each pod, and for how long it holds.

A result serves one attempt. If that fails it stays, to say why the pod waits, until there is reason to ask again.
"""

from __future__ import annotations

from functools import partial

from pumice.api.pod import Pod
from pumice.framework.timers import backoff_seconds
from pumice.plugins.extenders import ExtenderResult, ResultsByPod
from pumice.scheduler.binding.backoff import LONGEST_POD_BACKOFF_SECONDS
from pumice.scheduler.scheduler import Scheduler

_LONGEST_TRUST_SECONDS = 60  # an extender may change its mind for reasons that do not show in the cluster


class ExtenderResults:
    """The results by pod, with when to ask about each again."""

    def __init__(self, scheduler: Scheduler) -> None:
        cluster = scheduler.cluster
        self.results = cluster.shared(ResultsByPod)
        self.departures = 0
        self.spent: dict[str, Pod] = {}  # by UID, as are the rest: pods whose result has had its attempt
        self.as_of: dict[str, int] = {}  # the `changes` when the result was sought
        self._cluster = cluster
        self._updates, self._timers = scheduler.updates, scheduler.timers
        self._is_live = scheduler.call is None
        self._unchanged: dict[str, Pod] = {}  # pods that failed, and for which nothing has changed since
        self._changes_seen = 0
        self._attempts: dict[str, int] = {}
        self._expiring: set[str] = set()

    @property
    def is_due(self) -> bool:
        return bool(self.spent or (self._unchanged and self._changes_seen != self.changes))

    @property
    def changes(self) -> int:
        """Advances with whatever could make an extender take a pod that it has turned down."""
        return self.departures + self._cluster.nodes.log.end

    def note(self, pod: Pod, result: ExtenderResult) -> None:
        self.results[pod.uid] = result
        self._cluster.changes.generation += 1

    def forget(self, uid: str) -> None:
        if self.results.pop(uid, None) is not None:
            self._cluster.changes.generation += 1
        self.as_of.pop(uid, None)
        self._stop_watching(uid)

    def close(self, uid: str) -> None:
        """For a pod that is bound or gone."""
        self._attempts.pop(uid, None)
        self._updates.bring_back(uid)
        self.forget(uid)

    def set_aside(self, uid: str) -> None:
        self._updates.set_aside(uid)
        self._stop_watching(uid)

    def release(self, uid: str, key: str) -> None:
        self._updates.bring_back(uid)
        self._cluster.changes.requeue[key] = None

    def is_waiting(self, pod: Pod) -> bool:
        current = self._cluster.find_pod(pod.key)
        return current is not None and current.uid == pod.uid and self._cluster.is_waiting(current)

    def review(self, now: float) -> None:
        """Sets a time to ask again about each pod that has failed."""
        if self._changes_seen != self.changes:
            self._changes_seen, unchanged, self._unchanged = self.changes, self._unchanged, {}
            for pod in unchanged.values():
                self._back_off(pod, now)
        spent, self.spent = self.spent, {}
        for uid, pod in spent.items():
            if not self.is_waiting(pod):
                self.forget(uid)
            elif uid not in self._expiring and uid not in self._unchanged:
                self._attempts[uid] = self._attempts.get(uid, 0) + 1
                has_erred = self._updates.is_set_aside(uid)
                if (has_erred and self._is_live) or self.as_of.get(uid, self.changes) != self.changes:
                    self._back_off(pod, now)
                    continue
                self._unchanged[uid] = pod
                if self._is_live:
                    self._expire_at(pod, now + _LONGEST_TRUST_SECONDS)

    def _back_off(self, pod: Pod, now: float) -> None:
        self._expire_at(pod, now + backoff_seconds(self._attempts[pod.uid], LONGEST_POD_BACKOFF_SECONDS))

    def _expire_at(self, pod: Pod, time: float) -> None:
        self._expiring.add(pod.uid)
        self._timers.set((self, pod.uid), time, partial(self._expire, pod))

    def _expire(self, pod: Pod) -> None:
        self.forget(pod.uid)
        self.release(pod.uid, pod.key)

    def _stop_watching(self, uid: str) -> None:
        self.spent.pop(uid, None)
        self._unchanged.pop(uid, None)
        self._expiring.discard(uid)
        self._timers.cancel((self, uid))
