"""Writes that did not go through: bindings that are tried again after a rest, and evictions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush

from pumice.api.effects import Bind, Effect, Evict, Nominate
from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.scheduler.backlog.updates import BacklogUpdates
from pumice.scheduler.placement.nodes import NodePicker

_BACKOFF_SECONDS = (1, 2, 4, 8, 10)


class BindBackoff:
    def __init__(self, picker: NodePicker, updates: BacklogUpdates) -> None:
        self.failures: dict[str, int] = {}  # by UID: how many in a row
        self.unreported: dict[str, tuple[str, str]] = {}  # by UID: a pod's key, and what went wrong
        self._picker, self._cluster, self._updates = picker, picker.cluster, updates
        self._retries: list[tuple[float, str, str]] = []  # a heap of when, and a pod's key and UID
        self._evictions: list[tuple[float, str, Evict]] = []
        self._recalled: tuple[float, set[str]] = 0.0, set()  # an instant, and the UIDs whose bindings were called off

    @property
    def next_wake(self) -> float | None:
        if not self._retries and not self._evictions:
            return None
        return min(heap[0][0] for heap in (self._retries, self._evictions) if heap)

    def binding_failed(self, bind: Bind, now: float, message: str) -> None:
        if (pod := self.still_unbound(bind.pod.key, bind.pod.uid)) is None:
            return
        self._picker.failed_nodes.setdefault(pod.uid, set()).add(bind.node)
        self.unreported[pod.uid] = pod.key, f"Binding it to {bind.node} failed{f': {message}' if message else '.'}"
        self._try_again([pod], now)
        # A member keeps its room meanwhile, or others could take it and leave the gang partly bound for good.
        if self._cluster.gang_of(pod) is None:
            self._rest(pod)

    def give_up(self, pods: Sequence[Pod], blamed: Bind | None, now: float) -> list[Pod]:
        """Takes back a decision of which nothing was bound. Its pods rest, and come back together."""
        if blamed is not None:
            self._picker.failed_nodes.setdefault(blamed.pod.uid, set()).add(blamed.node)
        unbound = [pod for each in pods if (pod := self.still_unbound(each.key, each.uid))]
        self._try_again(unbound, now)
        for pod in unbound:
            self._rest(pod)
        return unbound

    def without_needless_bindings(self, effects: list[Effect], now: float) -> tuple[list[Effect], list[Pod]]:
        """A pod that one cycle has both placed and evicted goes back to waiting, and neither write is made.

        That comes about when a job gives way to other queues, and a lesser one of its own queue need not. A pod is
        spared once in an instant: after that its eviction is made, so that a loop ends or comes to light.
        """
        if self._recalled[0] != now:
            self._recalled = now, set()
        victims, gang_of = [each.pod for each in effects if isinstance(each, Evict)], self._cluster.gang_of
        unsent = {each.pod.uid for each in effects if isinstance(each, Bind)} - self._recalled[1] if victims else ()
        falling = {gang_of(pod) for pod in victims if pod.uid not in unsent} - {None}  # a gang that ran goes whole
        spared = {pod.uid: pod for pod in victims if pod.uid in unsent and gang_of(pod) not in falling}
        self._recalled[1].update(spared)
        pods = [self._cluster.mark_evicted(pod, None) for pod in spared.values()]
        effects = [each for each in effects if not (isinstance(each, Bind | Evict) and each.pod.uid in spared)]
        for pod in pods:
            self._cluster.take_back(pod)
            if pod.uid in self._cluster.reservations.by_uid:  # or it would take the room again, ahead of the preemptor
                self._cluster.reservations.withdraw(pod.uid)
                effects.append(Nominate(pod, ""))
        return effects, pods

    def eviction_failed(self, evict: Evict, now: float) -> None:
        heappush(self._evictions, (now + _BACKOFF_SECONDS[0], evict.pod.uid, evict))

    def rested(self, now: float) -> Iterator[Pod]:
        """The pods that are to be scheduled afresh."""
        while self._retries and self._retries[0][0] <= now:
            _, key, uid = heappop(self._retries)
            self._updates.resting.discard(uid)
            if (pod := self.still_unbound(key, uid)) is not None:
                self._cluster.take_back(pod)
                yield pod

    def evictions_to_repeat(self, now: float) -> Iterator[Evict]:
        while self._evictions and self._evictions[0][0] <= now:
            _, uid, evict = heappop(self._evictions)
            pod = self._cluster.store.get(POD, evict.pod.key)
            if pod is not None and pod.uid == uid and pod.deleted is None:
                yield evict

    def forget(self, uid: str) -> None:
        self.failures.pop(uid, None)
        self.unreported.pop(uid, None)
        self._picker.failed_nodes.pop(uid, None)

    def still_unbound(self, key: str, uid: str) -> Pod | None:
        pod = self._cluster.store.get(POD, key)
        return pod if pod is not None and pod.uid == uid and not pod.node_name else None

    def _try_again(self, pods: list[Pod], now: float) -> None:
        failures = 1 + max((self.failures.get(pod.uid, 0) for pod in pods), default=0)
        until = now + _BACKOFF_SECONDS[min(failures, len(_BACKOFF_SECONDS)) - 1]
        for pod in pods:
            self.failures[pod.uid] = failures
            heappush(self._retries, (until, pod.key, pod.uid))

    def _rest(self, pod: Pod) -> None:
        self._updates.resting.add(pod.uid)
        self._cluster.take_back(pod)
