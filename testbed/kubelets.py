"""Stand-ins for every node's kubelet. They run nothing, and tell the API server what a kubelet would.

A bound pod runs at once, and the `sim.pumice/` annotations of pods and nodes say what happens next, as they do in the
simulator. A deleted pod is killed after its grace period; with the default of 30 s it stops at once. For a node that
is unreachable they also write what the node lifecycle and taint eviction controllers would.

tests/nodes/test_all_kubelets.py holds what they write to what a real kubelet does.
"""

import heapq
import itertools
import json
import math
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

from pumice.api.errors import FieldError
from pumice.api.times import format_time, parse_duration
from pumice.sim.cluster.node_lifecycle import (
    BY_NODE_TAINT,
    UNREACHABLE_TAINT,
    node_readiness,
    node_taints,
    pod_eviction,
    pod_readiness,
    tolerated_seconds,
)
from pumice.sim.input.annotations import (
    EXIT_CODE,
    EXIT_REASON,
    FOREVER,
    REFUSE_PODS,
    RUN_FOR,
    UNREACHABLE,
    WAITING_REASON,
    how_often,
)
from testbed.control_plane import REQUEST_ERRORS, ApiError, ControlPlane

Json = Pod = dict[str, Any]

_BOUND_PODS = "/api/v1/pods?fieldSelector=spec.nodeName%21%3D"
_NODES = "/api/v1/nodes?fieldSelector="
_HUGE_PAGES = "hugepages-1Gi", "hugepages-2Mi"
_MERGE = "application/strategic-merge-patch+json"
_REPLACE = "application/merge-patch+json"  # which takes a list whole
_DEFAULT_GRACE_SECONDS = 30
_RETRY_SECONDS = 0.2
_STOPPED, _KILLED = 143, 137  # the exit codes after SIGTERM and SIGKILL
_PAST_DEADLINE = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}
_WHY_NOT_READY = {"Pending": "ContainersNotReady", "Succeeded": "PodCompleted", "Failed": "PodFailed"}
_GONE_OR_REPLACED = (404, 409, 422)


class Kubelets:
    """A context manager. It outlasts a restart of the API server."""

    def __init__(self, plane: ControlPlane) -> None:
        self.refusing: dict[str, str] = {}  # by node: the reason, such as OutOfcpu, for which it admits no pod
        self._pods_to_refuse: dict[str, str] = {}  # by node, as its annotation says
        self._refused: Counter[str] = Counter()
        self._put_off: dict[str, list[Callable[[], None]]] = {}  # by unreachable node: what its kubelet has yet to do
        self._plane = plane
        self._changed = threading.Condition()
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._stopping = threading.Event()
        self._watches: dict[str, socket.socket] = {}
        self._started: set[str] = set()  # these three hold UIDs
        self._ended: set[str] = set()
        self._leaving: dict[str, bool] = {}  # whether at once
        watches = (_BOUND_PODS, self._notice), (_NODES, self._notice_node)
        self._threads = [threading.Thread(target=self._follow, args=each, daemon=True) for each in watches]
        self._threads.append(threading.Thread(target=self._do_chores, daemon=True))

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with self._changed:
            self._changed.notify()
        for thread in self._threads:
            while thread.is_alive():
                for watch in list(self._watches.values()):
                    with suppress(OSError):
                        watch.shutdown(socket.SHUT_RDWR)
                thread.join(0.05)

    def finish(self, pod: Pod, exit_code: int = 0, reason: str = "", more: Json | None = None) -> None:
        """Ends a running pod now. `reason` is its containers', and `more` goes in its status."""
        if pod["metadata"]["uid"] not in self._ended:
            reason = reason or ("Error" if exit_code else "Completed")
            ending = {"exitCode": exit_code, "reason": reason, "finishedAt": _now()}
            self._report(pod, "Failed" if exit_code else "Succeeded", {"terminated": ending}, more)
            self._ended.add(pod["metadata"]["uid"])

    def _follow(self, collection: str, notice: Callable[[Json], None]) -> None:
        while not self._stopping.is_set():
            with suppress(*REQUEST_ERRORS, json.JSONDecodeError):
                listed = self._plane.request("GET", collection)
                for each in listed["items"]:
                    notice(each)
                path = f"{collection}&watch=1&resourceVersion={listed['metadata']['resourceVersion']}"
                with (
                    self._plane.stream(path, timeout=600) as events,
                    socket.fromfd(events.fileno(), socket.AF_INET, socket.SOCK_STREAM) as self._watches[collection],
                ):
                    for event in map(json.loads, events):
                        if event["type"] in ("ADDED", "MODIFIED"):
                            notice(event["object"])
            self._stopping.wait(_RETRY_SECONDS)

    def _notice_node(self, node: Json) -> None:
        name = node["metadata"]["name"]
        self._pods_to_refuse[name] = _annotations(node).get(REFUSE_PODS, "0")
        if UNREACHABLE in _annotations(node) or name in self._put_off:
            self._after(0, lambda: self._follow_reachability(name))
        listed = node["status"].get("capacity", {})
        if missing := {size: "0" for size in _HUGE_PAGES if listed and size not in listed}:
            metadata = {"resourceVersion": node["metadata"]["resourceVersion"]}
            patch = {"metadata": metadata, "status": {"capacity": missing, "allocatable": missing}}
            path = f"/api/v1/nodes/{name}/status"
            self._after(0, lambda: self._plane.request("PATCH", path, patch, _MERGE))

    def _notice(self, pod: Pod) -> None:
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        uid = metadata["uid"]
        if phase in ("Succeeded", "Failed"):
            self._ended.add(uid)
        if "deletionTimestamp" in metadata:
            grace = metadata.get("deletionGracePeriodSeconds", 0)
            at_once = uid in self._ended or grace == _DEFAULT_GRACE_SECONDS
            if self._leaving.get(uid) != at_once:
                self._leaving[uid] = at_once
                self._on_node(
                    pod, 0 if at_once else grace, partial(self._see_out, pod, _STOPPED if at_once else _KILLED)
                )
        elif uid not in self._started and uid not in self._ended:
            self._started.add(uid)
            self._on_node(pod, 0, lambda: self._start(pod))

    def _start(self, pod: Pod) -> None:
        annotations = _annotations(pod)
        if pod["status"]["phase"] == "Pending" and pod["metadata"]["uid"] not in self._ended:
            if reason := self._refusal(pod["spec"]["nodeName"]):
                self._write_status(pod, {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {reason}"})
                self._ended.add(pod["metadata"]["uid"])
                return
            if WAITING_REASON in annotations:
                self._report(pod, "Pending", {"waiting": {"reason": annotations[WAITING_REASON]}})
            else:
                self._report(pod, "Running", {"running": {"startedAt": _now()}})
        if deadline := pod["spec"].get("activeDeadlineSeconds"):
            self._on_node(pod, deadline, lambda: self.finish(pod, _KILLED, more=_PAST_DEADLINE))
        if annotations.get(RUN_FOR, FOREVER) != FOREVER and WAITING_REASON not in annotations:
            try:
                seconds = parse_duration(annotations[RUN_FOR])
                exit_code = int(annotations.get(EXIT_CODE, "0"))
            except (FieldError, ValueError):
                seconds, exit_code = 0, 2  # as a program fails on a bad argument
            self._on_node(pod, seconds, lambda: self.finish(pod, exit_code, annotations.get(EXIT_REASON, "")))

    def _refusal(self, name: str) -> str | None:
        with suppress(FieldError):
            if self._refused[name] < how_often(self._pods_to_refuse.get(name, "0")):
                self._refused[name] += 1
                return "UnexpectedAdmissionError"
        return self.refusing.get(name)

    def _follow_reachability(self, name: str) -> None:
        path, now = f"/api/v1/nodes/{name}", time.time()
        node = self._plane.request("GET", path)
        reachable = _annotations(node).get(UNREACHABLE) != "true"
        if reachable != (name in self._put_off):
            return
        taint = "" if reachable else UNREACHABLE_TAINT
        self._plane.request("PATCH", f"{path}/status", node_readiness(node, now, taint), _REPLACE)
        self._plane.request("PATCH", path, node_taints(node, now, taint, was=UNREACHABLE_TAINT), _REPLACE)
        pods = self._plane.request("GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")["items"]
        outage = self._put_off.pop(name) if reachable else self._put_off.setdefault(name, [])
        for pod in (each for each in pods if each["metadata"]["uid"] not in self._ended):
            if pod["status"]["phase"] == "Running":
                self._after(0, partial(self._write_condition, pod, pod_readiness({}, now, ready=reachable)))
            if not reachable and (seconds := tolerated_seconds(pod, taint)) < math.inf:
                self._after(seconds, partial(self._evict, pod, outage))
        for chore in outage:
            self._after(0, chore)

    def _evict(self, pod: Pod, outage: list[Callable[[], None]]) -> None:
        if self._put_off.get(pod["spec"]["nodeName"]) is outage:
            self._write_condition(pod, pod_eviction({}, time.time(), BY_NODE_TAINT))
            self._plane.request("DELETE", _path(pod), {"preconditions": {"uid": pod["metadata"]["uid"]}})

    def _write_condition(self, pod: Pod, patch: Json) -> None:
        self._write_status(pod, patch["status"])

    def _see_out(self, pod: Pod, exit_code: int) -> None:
        self.finish(pod, exit_code)  # a kubelet gives a pod its last phase before it lets it go
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._plane.request("DELETE", _path(pod), options)

    def _report(self, pod: Pod, phase: str, state: Json, more: Json | None = None) -> None:
        is_starting = "terminated" not in state
        ready = {"status": str(phase == "Running"), "reason": _WHY_NOT_READY.get(phase)}
        conditions = {"PodReadyToStartContainers": {"status": str(is_starting)}, "Initialized": {"status": "True"}}
        conditions |= {"Ready": ready, "ContainersReady": ready}
        done = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": _now()}}
        status = {
            "phase": phase,
            "conditions": [{"type": name} | it for name, it in conditions.items()],
            "initContainerStatuses": [
                _container_status(it, state)
                if it.get("restartPolicy") == "Always"
                else _container_status(it, done) | {"ready": True}
                for it in pod["spec"].get("initContainers", ())
            ],
            "containerStatuses": [
                _container_status(it, state) for it in sorted(pod["spec"]["containers"], key=lambda it: it["name"])
            ],
        }
        if is_starting:
            status["startTime"] = _now()
        self._write_status(pod, status | (more or {}))

    def _write_status(self, pod: Pod, status: Json) -> None:
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._plane.request("PATCH", f"{_path(pod)}/status", patch, _MERGE)

    def _on_node(self, pod: Pod, seconds: float, chore: Callable[[], None]) -> None:
        """As `_after`, for what only the pod's kubelet can do."""

        def do_or_put_off() -> None:
            if (later := self._put_off.get(pod["spec"]["nodeName"])) is None:
                chore()
            else:
                later.append(chore)

        self._after(seconds, do_or_put_off)

    def _after(self, seconds: float, chore: Callable[[], None]) -> None:
        with self._changed:
            heapq.heappush(self._due, (time.monotonic() + seconds, next(self._order), chore))
            self._changed.notify()

    def _do_chores(self) -> None:
        while chore := self._next_chore():
            try:
                chore()
            except REQUEST_ERRORS as error:
                if not (isinstance(error, ApiError) and error.status in _GONE_OR_REPLACED):
                    self._after(_RETRY_SECONDS, chore)

    def _next_chore(self) -> Callable[[], None] | None:
        with self._changed:
            while not self._stopping.is_set():
                wait = self._due[0][0] - time.monotonic() if self._due else None
                if wait is not None and wait <= 0:
                    return heapq.heappop(self._due)[2]
                self._changed.wait(wait)
        return None


def _container_status(container: Json, state: Json) -> Json:
    running, resources = "running" in state, container.get("resources", {})
    status = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0, "state": state}
    given = {"resources": resources, "allocatedResources": resources.get("requests", {})}
    return status | given | {"ready": running, "started": running}


def _annotations(found: Json) -> dict[str, str]:
    return found["metadata"].get("annotations", {})


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _now() -> str:
    return format_time(time.time())
