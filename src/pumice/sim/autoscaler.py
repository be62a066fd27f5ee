"""A stand-in for cluster-autoscaler, with ProvisioningRequests on. Only a run with node pools has one.

As the real one does, it knows no gangs, queues or private reservations: it tries pods on a picture of its own. That
picture is a second engine, which never runs, and in which every pool has all the nodes that it could have.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec.structs import replace

from pumice.api.admission import Invalid, prepare
from pumice.api.errors import FieldError
from pumice.api.kinds import DAEMON_SET, JOB, NODE, POD, POD_TEMPLATE, PROVISIONING_REQUEST, QUEUE, WORKLOAD
from pumice.api.objects import Object, Resource
from pumice.api.pod import Pod
from pumice.api.provisioning import (
    ACCEPTED,
    ADDED,
    ATOMIC_CLASS,
    BAD_TEMPLATE,
    FAILED,
    FOUND,
    LOWEST_PRIORITY,
    NOT_FOUND,
    PROVISIONED,
    RequestBody,
)
from pumice.api.requests import is_extended
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import GROUP_KINDS, Placement
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import Trial
from pumice.engine import Engine
from pumice.framework.runtime import PodClass
from pumice.framework.timers import Timers
from pumice.policy.defaults import DEFAULT_POLICY
from pumice.scheduler.explain.status import UNSCHEDULABLE
from pumice.sim.clock import after
from pumice.sim.cluster.controllers.daemon_set import would_run_on
from pumice.sim.cluster.controllers.owned_pods import template_of
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.server import Change, Removed, object_of
from pumice.sim.input.pools import Pool, PoolLimit, pools_of
from pumice.sim.input.script import Script
from pumice.sim.loop import Listener, show

_UNNEEDED_SECONDS = _BOOKING_SECONDS = 600
_UNSEEN_KINDS = frozenset({*GROUP_KINDS, WORKLOAD, JOB, QUEUE, PROVISIONING_REQUEST, POD_TEMPLATE})

Request = Resource[RequestBody]


class Autoscaler(Listener):
    """Grows the pools for `Unschedulable` pods and for requests, and removes the nodes that stay empty."""

    def __init__(self, cluster: FakeCluster, script: Script) -> None:
        pools = pools_of(script.manifests.objects, script.pool_models)
        self.timers = Timers()
        self._cluster, self._server = cluster, cluster.server
        self._pools = sorted(pools, key=_cost)
        self._limits = {pool.model.name: PoolLimit(0, 0, 0) for pool in pools}
        self._pool_of = {name: pool for pool in pools for name in pool.members}
        self._absent = set(self._pool_of)  # neither there nor on their way
        self._empty: set[str] = set()  # the nodes that a timer will remove
        self._to_check: dict[str, None] = {}  # those that may have become empty, or ceased to be
        self._unschedulable: dict[str, Pod] = {}  # by UID
        self._causes: dict[str, set[str]] = {}  # by a node that no pod has used yet: the UIDs that it was added for
        self._futile: set[str] = set()  # the UIDs of pods that left their node unused. They would for ever
        self._booked: dict[str, list[Pod]] = {}  # by a granted request's UID
        self._daemons: dict[str, list[Pod]] = {}  # by pool: those that each of its nodes gets
        self._is_due = False
        self._engine = Engine(DEFAULT_POLICY, controllers=False)
        self._picture = self._engine.cluster
        for pool in pools:
            show(self._engine, (obj for objects in pool.members.values() for obj in objects))
            for limit in pool.limits:
                time = after(script.start, limit.since)
                self.timers.set((pool.model.name, limit), time, partial(self._set_limit, pool, limit))

    def delivering(self, changes: Sequence[Change]) -> None:
        for change in changes:
            obj, is_gone = object_of(change), isinstance(change, Removed)
            if obj.kind not in _UNSEEN_KINDS:
                show(self._engine, [change])
            if isinstance(obj, Pod):
                self._pod_changed(obj, is_gone=is_gone)
                continue
            self._is_due |= obj.kind in (NODE, PROVISIONING_REQUEST)
            if obj.kind is DAEMON_SET:
                self._daemons = self._find_daemons()
            if obj.kind is PROVISIONING_REQUEST and is_gone:
                self._booked.pop(obj.uid, None)
                self.timers.cancel(obj.uid)
            elif obj.kind is NODE and obj.name in self._pool_of and not is_gone:
                self._to_check[obj.name] = None
            elif obj.kind is NODE and obj.name in self._pool_of:
                self._absent.add(obj.name)
                show(self._engine, self._pool_of[obj.name].members[obj.name])

    def scan(self) -> None:
        """Once the scheduler has said why pods wait."""
        if self._is_due:
            self._is_due = False
            with self._picture.trial() as trial:
                self._scale_up(trial)
        to_check, self._to_check = self._to_check, {}
        for name in to_check:
            if not self._is_empty(name):
                self._empty.discard(name)
                self.timers.cancel(name)
            elif name not in self._empty:
                self._empty.add(name)
                self.timers.set(name, after(self._server.now, _UNNEEDED_SECONDS), partial(self._remove, name))
        self._picture.changes.clear()
        self._picture.placements.trim_logs()

    def _pod_changed(self, pod: Pod, *, is_gone: bool) -> None:
        condition = pod.status.scheduled
        waits = not (is_gone or pod.node_name or pod.deleted is not None or pod.status.ended or pod.is_daemon)
        if waits and condition and condition.reason == UNSCHEDULABLE and pod.priority >= LOWEST_PRIORITY:
            self._unschedulable[pod.uid], self._is_due = pod, True
        else:
            self._unschedulable.pop(pod.uid, None)
        self._is_due |= bool(pod.node_name)
        if pod.node_name in self._pool_of and not pod.is_daemon:
            self._to_check[pod.node_name] = None
            self._empty.discard(pod.node_name)
            self._causes.pop(pod.node_name, None)

    def _scale_up(self, trial: Trial) -> None:
        requests = [each for each in self._server.store.of(PROVISIONING_REQUEST).values() if _is_open(each)]
        pods = [pod for pod in self._unschedulable.values() if not pod.status.nominated_node]
        pods = [pod for pod in pods if pod.uid not in self._futile] if any(map(self._headroom, self._pools)) else []
        if not requests and not pods:
            return
        for node, reserved in self._picture.reservations.on_node.items():  # here, only nominations
            if (row := self._picture.nodes.row_of.get(node)) is not None:
                self._engine.scheduler.picker.assume(trial, list(reserved.values()), row)
        for booked in self._booked.values():
            self._fill(trial, booked, self._coming())
        for request in requests:
            self._serve(request)
        left = self._fill(trial, pods, self._coming())[1]
        for pool in self._pools:
            placed, left = self._fill(trial, left, self._headroom_rows(pool))
            self._add_nodes(pool, placed)
            for each in placed:
                self._causes.setdefault(self._picture.nodes.names[each.row], set()).add(each.pod.uid)

    def _serve(self, request: Request) -> None:
        try:
            pods = list(self._pods_of(request))
        except (FieldError, Invalid) as error:
            return self._answer(request, FAILED, "True", BAD_TEMPLATE, str(error))
        with self._picture.trial() as trial:
            left = self._fill(trial, pods, self._coming())[1]
            if left and not any(self._grow_for_all(pool, left) for pool in self._pools):
                return self._answer(request, PROVISIONED, "False", NOT_FOUND, "no pool can grow so far")
            trial.keep()
        self._booked[request.uid] = pods
        self.timers.set(request.uid, after(self._server.now, _BOOKING_SECONDS), partial(self._unbook, request.uid))
        return self._answer(request, PROVISIONED, "True", ADDED if left else FOUND, "")

    def _grow_for_all(self, pool: Pool, pods: list[Pod]) -> bool:
        with self._picture.trial() as trial:
            placed, left = self._fill(trial, pods, self._headroom_rows(pool))
            if not left:
                trial.keep()
                self._add_nodes(pool, placed)
        return not left

    def _fill(self, trial: Trial, pods: Iterable[Pod], allowed: Mask) -> tuple[list[Placement], list[Pod]]:
        """Puts each pod on the first of some nodes that it fits. Returns the placements, and the pods that are left."""
        placed, left, failed = [], [], set[PodClass]()
        for pod in pods:
            pod_class = self._engine.scheduler.picker.pod_class(pod)
            framework = pod_class.framework
            rows = np.zeros(0, np.intp) if pod_class in failed else framework.candidates(pod, pod_class).rows
            for row in rows[allowed[rows]].tolist():
                if not self._start_daemons(trial, row) or framework.fits(pod_class, row):
                    placed.append(Placement(pod, row, None, pod_class.allocate(pod, row)))
                    trial.place(placed[-1])
                    break
            else:
                failed.add(pod_class)
                left.append(pod)
        return placed, left

    def _start_daemons(self, trial: Trial, row: int) -> bool:
        """On a node that is yet to come, and is tried for the first time. Returns whether it has any."""
        name = self._picture.nodes.names[row]
        if not self._daemons or self._server.store.get(NODE, name) or self._picture.placements.on_row.get(row):
            return False
        for pod in (pods := self._daemons.get(self._pool_of[name].model.name, [])):
            trial.place(Placement(replace(pod, uid=f"{pod.uid} {name}"), row))
        return bool(pods)

    def _find_daemons(self) -> dict[str, list[Pod]]:
        found: dict[str, list[Pod]] = {}
        for owner in self._server.store.of(DAEMON_SET).values():
            with suppress(FieldError, Invalid):  # it then makes no pods either
                pod = replace(_pod_from(template := template_of(owner) or {}, owner), uid=owner.uid)
                for model in (pool.model for pool in self._pools if would_run_on(pool.model, template["spec"])):
                    found.setdefault(model.name, []).append(pod)
        return found

    def _coming(self) -> Mask:
        """The nodes that are there, or on their way."""
        return np.logical_not(Nodes(self._picture.nodes).named(self._absent))

    def _headroom(self, pool: Pool) -> list[str]:
        absent = [name for name in pool.members if name in self._absent]
        return absent[: max(0, self._limits[pool.model.name].most_nodes - len(pool.members) + len(absent))]

    def _headroom_rows(self, pool: Pool) -> Mask:
        return Nodes(self._picture.nodes).named(self._headroom(pool))

    def _add_nodes(self, pool: Pool, placed: list[Placement]) -> None:
        time = after(self._server.now, self._limits[pool.model.name].takes_seconds)
        for name in sorted({self._picture.nodes.names[each.row] for each in placed}):
            self._absent.remove(name)
            self.timers.set((name, ADDED), time, partial(self._cluster.submit, pool.members[name]))

    def _is_empty(self, name: str) -> bool:
        residents = self._picture.placements.on_row.get(self._picture.nodes.row_of[name], {}).values()
        return self._server.store.get(NODE, name) is not None and all(each.pod.is_daemon for each in residents)

    def _remove(self, name: str) -> None:
        self._empty.discard(name)
        self._futile |= self._causes.pop(name, set())
        for document in self._pool_of[name].members[name]:
            if obj := self._server.store.get(document.kind, document.key):
                self._server.remove(obj)

    def _set_limit(self, pool: Pool, limit: PoolLimit) -> None:
        self._limits[pool.model.name], self._is_due = limit, True

    def _unbook(self, uid: str) -> None:
        del self._booked[uid]
        self._is_due = True

    def _pods_of(self, request: Request) -> Iterator[Pod]:
        most = 1 + int(self._picture.nodes.resource("pods").allocatable.sum())  # any more fail alike
        for index, each in enumerate(request.body.spec.pod_sets):
            template = self._server.store.get(POD_TEMPLATE, f"{request.namespace}/{each.pod_template_ref.name}")
            given = template.json().get("template") if template else None
            if not isinstance(given, dict):
                raise FieldError(f"spec.podSets[{index}].podTemplateRef", "names no PodTemplate that has a template")
            pod = _pod_from(given, request)
            for number in range(min(each.count, most)):
                name = f"{request.name}-{index}-{number}"
                yield replace(pod, name=name, key=f"{request.namespace}/{name}", uid=f"{request.uid} {name}")

    def _answer(self, request: Request, name: str, status: str, reason: str, message: str) -> None:
        if not any((each.type, each.status) == (name, status) for each in request.body.status.conditions):
            stamp = {"lastTransitionTime": format_time(self._server.now), "message": message}
            conditions = [
                {"type": ACCEPTED, "status": "True", "reason": ACCEPTED} | stamp | {"message": ""},
                {"type": name, "status": status, "reason": reason} | stamp,
            ]
            self._server.patch(request, {"status": {"conditions": conditions}}, status=True)


def _pod_from(template: Json, owner: Object) -> Pod:
    metadata = (template.get("metadata") or {}) | {"name": owner.name, "namespace": owner.namespace}
    return prepare(POD, {"metadata": metadata, "spec": template.get("spec")})


def _is_open(request: Request) -> bool:
    is_settled = any(each.type != ACCEPTED and each.status == "True" for each in request.body.status.conditions)
    return request.body.spec.provisioning_class_name == ATOMIC_CLASS and not is_settled


def _cost(pool: Pool) -> tuple[int, int, str]:
    """Of the pools that suit, the one with the smallest nodes grows."""
    has = dict(pool.model.allocatable)
    return sum(has[name] for name in filter(is_extended, has)), has.get("cpu", 0), pool.model.name
