"""Evicting only once the API server knows whom the room is for.

Writes that are sent together land in any order. Were pumice to die between an eviction and its nomination, the next
leader would give the room to whoever came first.
"""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any

from pumice.api.effects import Effect, Evict, Failure, Nominate
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.framework.extension import Extension
from pumice.scheduler.scheduler import Scheduler

_LONGEST_WAIT_SECONDS = 120  # a nomination that another write overtakes may never show


class NominationsFirst(Extension):
    """Holds each cycle's evictions back until the watch shows its nominations, and those of the cycles before."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._cluster, self._writes, self._timers = scheduler.cluster, scheduler.writes, scheduler.timers
        self._decided: set[Effect] = set()  # in this cycle. Other evictions are being sent again
        self._unseen: dict[str, Nominate] = {}  # by the pod's UID
        self._held: deque[tuple[list[str], list[Effect]]] = deque()  # the nominees' UIDs, and the evictions
        self._writes.on_failure(Nominate, self._nomination_failed)

    @property
    def is_due(self) -> bool:
        return bool(self._held) and self._unseen.keys().isdisjoint(self._held[0][0])

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        nominate = self._unseen.get(old.uid) if self._unseen and kind is POD and old else None
        if nominate is not None and _is_settled(nominate, new):
            self._stop_waiting(old.uid)

    def before_evicting(self, effects: list[Effect]) -> list[Effect]:
        self._decided.update(effects)
        return effects

    def before_writing(self, effects: list[Effect]) -> list[Effect]:
        if self._decided:
            decided, self._decided = self._decided, set()
            nominations = {each.pod.uid: each for each in effects if isinstance(each, Nominate)}
            for nominate in nominations.values():
                self._wait_for(nominate)
            if evictions := dict.fromkeys(each for each in effects if isinstance(each, Evict) and each in decided):
                self._held.append((list(nominations), list(evictions)))
                effects = [each for each in effects if each not in evictions]
        while self.is_due:
            effects = effects + self._held.popleft()[1]
        return effects

    def _wait_for(self, nominate: Nominate) -> None:
        uid = nominate.pod.uid
        if _is_settled(nominate, self._cluster.store.current(nominate.pod)):
            self._stop_waiting(uid)
        else:
            self._unseen[uid] = nominate
            self._timers.set((self, uid), self._cluster.now + _LONGEST_WAIT_SECONDS, partial(self._stop_waiting, uid))

    def _stop_waiting(self, uid: str) -> None:
        self._unseen.pop(uid, None)
        self._timers.cancel((self, uid))

    def _nomination_failed(self, nominate: Nominate, failure: Failure, message: str, now: float) -> None:
        if self._unseen.get(nominate.pod.uid) is not nominate:
            return
        if failure is Failure.UNAVAILABLE:
            self._writes.send(nominate)
        else:
            self._stop_waiting(nominate.pod.uid)


def _is_settled(nominate: Nominate, pod: Pod | None) -> bool:
    return pod is None or bool(pod.node_name) or nominate.node in ("", pod.status.nominated_node)
