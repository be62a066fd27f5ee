"""Placing the successor of a pod that a kubelet refused on another node, if one fits."""

from __future__ import annotations

from functools import partial
from typing import Any

from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.framework.extension import Extension
from pumice.scheduler.scheduler import Scheduler

_AVOID_SECONDS = 600


class RefusingNodes(Extension):
    """Keeps `NodePicker.refusing_nodes`. Other workloads do not avoid the node, since the pod may be at fault."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._nodes, self._timers = scheduler.picker.refusing_nodes, scheduler.timers
        self._new: list[tuple[str, str]] = []

    @property
    def follows_routine_changes(self) -> bool:
        return False

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD and new is not None and new.status.refused and (owner := new.controller):
            self._nodes.setdefault((new.namespace, owner.uid), set()).add(new.node_name)
            self._new.append((new.namespace, owner.uid))

    def before_cycle(self, now: float) -> None:
        while self._new:
            owner = self._new.pop()
            self._timers.set((self, owner), now + _AVOID_SECONDS, partial(self._forget, owner))

    def _forget(self, owner: tuple[str, str]) -> None:
        self._nodes.pop(owner, None)
