"""Stands in for the controller that evicts the users of a device with a `NoExecute` taint."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from pumice.api.claims import Result, Taint, TaintSelector
from pumice.api.errors import FieldError
from pumice.api.kinds import DEVICE_TAINT_RULE, POD, RESOURCE_CLAIM, RESOURCE_SLICE
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.times import parse_time
from pumice.sim.clock import NEVER, after
from pumice.sim.cluster import node_lifecycle
from pumice.sim.cluster.kubelets import Kubelets
from pumice.sim.cluster.server import ApiServer, Change, object_of

_Taints = dict[tuple[TaintSelector, Taint], float]
"""When each taint was put on the devices that a selector matches."""


class DeviceTaintEviction:
    """Keeps a timer for each bound pod that has a tainted device. Taking the taint off cancels it."""

    def __init__(self, server: ApiServer, kubelets: Kubelets) -> None:
        self._server, self._kubelets = server, kubelets
        self._pods = server.store.of(POD)
        self._taints: dict[str, _Taints] = {}  # by the UID of a slice or a rule

    def follow(self, changes: list[Change]) -> None:
        has_changed = False
        for change in changes:
            obj = object_of(change)
            if obj.kind is RESOURCE_SLICE or obj.kind is DEVICE_TAINT_RULE:
                has_changed |= self._read(obj, is_gone=obj is not change)
            elif self._taints and isinstance(obj, Pod) and obj.spec.claims:
                self._review(obj.key)
        for key in self._pods if has_changed else ():
            self._review(key)

    def _read(self, source: Object, *, is_gone: bool) -> bool:
        """Returns whether its taints have changed."""
        before, now = self._taints.pop(source.uid, {}), self._server.now
        taints = {
            (devices, taint): before.get((devices, taint), _time_added(taint, now))
            for devices, taint in (() if is_gone else _taints_in(source))
            if taint.effect == "NoExecute"
        }
        if taints:
            self._taints[source.uid] = taints
        return taints != before

    def _review(self, key: str) -> None:
        pod = self._pods.get(key)
        is_running = pod is not None and pod.node_name and pod.deleted is None and not pod.status.ended
        time = min(self._eviction_times(pod), default=NEVER) if pod and is_running else NEVER
        self._kubelets.timers.set((self, key), max(time, self._server.now), partial(self._evict, key))

    def _eviction_times(self, pod: Pod) -> Iterator[float]:
        for claim in filter(None, (self._server.store.get(RESOURCE_CLAIM, entry.key) for entry in pod.spec.claims)):
            allocation = claim.body.status.allocation
            for result in allocation.devices.results if allocation else ():
                for taints in self._taints.values():
                    for (devices, taint), added in taints.items():
                        if _matches(devices, result):
                            yield _tolerated_until(result, taint, added)

    def _evict(self, key: str) -> None:
        if key in self._pods:
            self._kubelets.evict(key, node_lifecycle.BY_DEVICE_TAINT)


def _taints_in(source: Any) -> list[tuple[TaintSelector, Taint]]:
    spec = source.body.spec
    if source.kind is DEVICE_TAINT_RULE:
        return [(spec.device_selector, spec.taint)]
    return [
        (TaintSelector(spec.driver, spec.pool.name, device.name), taint)
        for device in spec.devices
        for taint in device.taints
    ]


def _time_added(taint: Taint, now: float) -> float:
    """The API server sets it if it is missing."""
    with suppress(FieldError):
        return min(parse_time(taint.time_added), now)
    return now


def _matches(devices: TaintSelector, result: Result) -> bool:
    return (
        devices.driver in ("", result.driver)
        and devices.pool in ("", result.pool)
        and devices.device in ("", result.device)
    )


def _tolerated_until(result: Result, taint: Taint, added: float) -> float:
    """A toleration with no `tolerationSeconds` holds for ever. Of the others, the shortest counts."""
    given = [each.toleration_seconds for each in result.tolerations if each.tolerates(taint)]
    limits = [seconds for seconds in given if seconds is not None]
    return NEVER if len(limits) < len(given) else after(added, max(min(limits, default=0), 0))
