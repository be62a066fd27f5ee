"""Pods that are never victims, whichever tier says so."""

from __future__ import annotations

from collections.abc import Hashable
from heapq import heappop, heappush
from typing import Any

from pumice.api.errors import FieldError
from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.api.times import parse_duration
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.framework.sharing import Protection

_COOLDOWN = "volcano.sh/cooldown-time"
_LONGEST_COOLDOWN_ON_BORROWED_ROOM = 3600
_PASSED_OVER_SECONDS = 300
_CRITICAL = ("system-cluster-critical", "system-node-critical")


class OptedOut(Protection):
    """A pod, or its PodGroup, says that it is not preemptable, or says something that cannot be read."""

    name = "preemptable"

    def protects(self, victim: Placement, now: float) -> bool:
        return self.cluster.jobs.protected.covers(victim.pod, victim.gang)


class Critical(Protection):
    """The pods that the cluster itself needs."""

    name = "conformance"

    def protects(self, victim: Placement, now: float) -> bool:
        return victim.pod.namespace == "kube-system" or victim.pod.spec.priority_class in _CRITICAL


class Lapses:
    """The times at which pods will have run for long enough to be evicted."""

    def __init__(self, cluster: Cluster) -> None:
        self._pods = cluster.store.of(POD)
        self._times: list[float] = []
        self._known: set[float] = set()
        self._lapsed = 0

    def has_run(self, pod: Pod, seconds: float, now: float) -> bool:
        started = self._pods.get(pod.key, pod).status.started
        lapse = (now if started is None else started) + seconds
        if lapse > now and lapse not in self._known:
            self._known.add(lapse)
            heappush(self._times, lapse)
        return lapse <= now

    def count(self, now: float) -> int:
        while self._times and self._times[0] <= now:
            self._known.remove(heappop(self._times))
            self._lapsed += 1
        return self._lapsed

    @property
    def next(self) -> float | None:
        return self._times[0] if self._times else None


class TimedProtection(Protection):
    """One that has the units that it kept waiting tried again at each of the `Lapses`."""

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._lapses = cluster.shared(Lapses)

    def version(self, now: float) -> Hashable:
        return self._lapses.count(now)

    def next_lapse(self) -> float | None:
        return self._lapses.next


class Cooldown(TimedProtection):
    """A pod is left alone for a stated time after it starts, but cannot keep borrowed room for long that way."""

    name = "cdp"

    def protects(self, victim: Placement, now: float) -> bool:
        said = victim.pod.labels.get(_COOLDOWN) or victim.pod.annotations.get(_COOLDOWN)
        if said is None:
            return False
        try:
            seconds = parse_duration(said)
        except FieldError:
            return False
        if victim.job is not None and victim.job.queue.borrows(victim.amounts):
            seconds = min(seconds, _LONGEST_COOLDOWN_ON_BORROWED_ROOM)
        return not self._lapses.has_run(victim.pod, seconds, now)


class Undeletable(Protection):
    """A pod whose deletion was refused, say by a webhook, is passed over for a while."""

    name = "refused"

    def __init__(self, cluster: Cluster, args: Any = None) -> None:
        super().__init__(cluster)
        self._until: dict[str, float] = {}
        self._version = 0

    def note(self, pod: Pod, now: float) -> None:
        self._until[pod.uid] = now + _PASSED_OVER_SECONDS

    def protects(self, victim: Placement, now: float) -> bool:
        return victim.pod.uid in self._until

    def is_idle(self) -> bool:
        return not self._until

    def version(self, now: float) -> Hashable:
        if (lapse := self.next_lapse()) is not None and lapse <= now:
            self._until = {uid: until for uid, until in self._until.items() if until > now}
            self._version += 1
        return self._version

    def next_lapse(self) -> float | None:
        return min(self._until.values(), default=None)
