"""Bindings that did not go through, and are tried again after a backoff."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from pumice.api.effects import Bind, Effect, Evict, Nominate
from pumice.api.pod import Pod
from pumice.framework.timers import Timers, backoff_seconds
from pumice.scheduler.backlog.updates import BacklogUpdates
from pumice.scheduler.placement.nodes import NodePicker

LONGEST_POD_BACKOFF_SECONDS = 10  # as in kube-scheduler


class BindBackoff:
    """The pods whose bindings have failed. Each is scheduled afresh, on another node if one fits."""

    def __init__(self, picker: NodePicker, updates: BacklogUpdates, timers: Timers) -> None:
        self.failures: dict[str, int] = {}  # by UID: how many in a row
        self._picker, self._cluster, self._updates, self._timers = picker, picker.cluster, updates, timers
        self._unreported: dict[str, tuple[Pod, str]] = {}  # by UID, with what went wrong
        self._cancelled: tuple[float, set[str]] = 0.0, set()  # an instant, and the UIDs whose bindings were cancelled

    def binding_failed(self, bind: Bind, now: float, message: str = "") -> None:
        if (pod := self._still_unbound(bind.pod)) is None:
            return
        self._picker.failed_nodes.setdefault(pod.uid, set()).add(bind.node)
        self._unreported[pod.uid] = pod, f"Binding it to {bind.node} failed{f': {message}' if message else '.'}"
        self._try_again([pod], now)
        # A member keeps its room meanwhile, or others could take it and leave the gang partly bound for good.
        if self._cluster.gang_of(pod) is None:
            self._take_back(pod)

    def give_up(self, pods: Sequence[Pod], blamed: Bind | None, now: float) -> None:
        """Takes back a unit of which nothing was bound. Its pods back off, and come back together."""
        if blamed is not None:
            self._picker.failed_nodes.setdefault(blamed.pod.uid, set()).add(blamed.node)
        unbound = list(filter(None, map(self._still_unbound, pods)))
        self._try_again(unbound, now)
        if blamed is not None and self._has_bound_members(blamed.pod):
            return  # they keep their room meanwhile, as after a refused binding
        for pod in unbound:
            self._take_back(pod)
            self._updates.member_changed(self._cluster.gang_of(pod))

    def without_needless_bindings(self, effects: list[Effect], now: float) -> list[Effect]:
        """A pod that one cycle has both placed and evicted goes back to waiting, and neither write is made.

        That comes about when a job gives way to other queues, and a lesser one of its own queue need not. A pod is
        spared once in an instant: after that its eviction is made, so that a loop ends or comes to light.
        """
        if self._cancelled[0] != now:
            self._cancelled = now, set()
        victims, gang_of = [each.pod for each in effects if isinstance(each, Evict)], self._cluster.gang_of
        unsent = {each.pod.uid for each in effects if isinstance(each, Bind)} - self._cancelled[1] if victims else ()
        falling = {gang_of(pod) for pod in victims if pod.uid not in unsent} - {None}  # a gang that ran goes whole
        spared = {pod.uid: pod for pod in victims if pod.uid in unsent and gang_of(pod) not in falling}
        self._cancelled[1].update(spared)
        pods = [self._cluster.mark_evicted(pod, None) for pod in spared.values()]
        effects = [each for each in effects if not (isinstance(each, Bind | Evict) and each.pod.uid in spared)]
        for pod in pods:
            self._cluster.take_back(pod)
            if pod.uid in self._cluster.reservations.by_uid:  # or it would take the room again, ahead of the preemptor
                self._cluster.reservations.withdraw(pod.uid)
                effects.append(Nominate(pod, ""))
        for pod in pods:
            self._updates.pod_changed(pod, pod)
        return effects

    def take_unreported(self) -> Iterator[tuple[Pod, str]]:
        """The pods that have yet to be told that their binding failed, each with the message."""
        unreported, self._unreported = self._unreported, {}
        return ((pod, message) for each, message in unreported.values() if (pod := self._still_unbound(each)))

    def forget(self, uid: str) -> None:
        self.failures.pop(uid, None)
        self._unreported.pop(uid, None)
        self._picker.failed_nodes.pop(uid, None)

    def _has_bound_members(self, pod: Pod) -> bool:
        gang, latest = self._cluster.gang_of(pod), self._cluster.latest
        return gang is not None and any(latest(each.pod).node_name for each in gang.placements.values())

    def _still_unbound(self, pod: Pod) -> Pod | None:
        current = self._cluster.store.current(pod)
        return current if current is not None and not current.node_name else None

    def _try_again(self, pods: list[Pod], now: float) -> None:
        failures = 1 + max((self.failures.get(pod.uid, 0) for pod in pods), default=0)
        until = now + backoff_seconds(failures, LONGEST_POD_BACKOFF_SECONDS)
        for pod in sorted(pods, key=lambda pod: pod.key):
            self.failures[pod.uid] = failures
            self._timers.set((self, pod.uid), until, partial(self._requeue, pod))

    def _take_back(self, pod: Pod) -> None:
        self._updates.set_aside(pod.uid)
        if not self._awaits_eviction(pod):
            self._cluster.take_back(pod)

    def _awaits_eviction(self, pod: Pod) -> bool:
        """Were its room taken before that is written, a crash would leave the rest of its gang running in part."""
        return pod.deleted is None and self._cluster.is_victim(pod) and self._cluster.gang_of(pod) is not None

    def _requeue(self, pod: Pod) -> None:
        if (current := self._still_unbound(pod)) is not None and self._awaits_eviction(current):
            self._timers.set((self, pod.uid), self._cluster.now + 1, partial(self._requeue, pod))  # it may be spared
            return
        self._updates.bring_back(pod.uid)
        if current is not None:
            self._cluster.take_back(current)
            self._updates.pod_changed(current, current)
