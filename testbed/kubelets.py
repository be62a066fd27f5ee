"""Stand-ins for every node's kubelet. They run nothing, and tell the API server what a kubelet would.

A bound pod runs at once. It ends after its `sim.pumice/run-for`, with its `sim.pumice/exit-code`. A deleted pod is
seen out after its grace period; with the default of 30 s it goes at once, as it does in the simulator.

What they write has the shape of a real kubelet's: a node lists its huge pages though it has none, and a pod's
containers are reported in order of name, with the resources that each was given.
"""

import heapq
import itertools
import json
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from pumice.api.errors import FieldError
from pumice.api.times import format_time, parse_duration
from testbed.control_plane import REQUEST_ERRORS, ApiError, ControlPlane

Json = Pod = dict[str, Any]

_BOUND_PODS = "/api/v1/pods?fieldSelector=spec.nodeName%21%3D"
_NODES = "/api/v1/nodes?fieldSelector="
_HUGE_PAGES = "hugepages-1Gi", "hugepages-2Mi"
_MERGE = "application/strategic-merge-patch+json"
_DEFAULT_GRACE_SECONDS = 30
_RETRY_SECONDS = 0.2
_SIGTERM_EXIT_CODE = 143
_GONE_OR_REPLACED = (404, 409, 422)


class Kubelets:
    """A context manager. It outlasts a restart of the API server."""

    def __init__(self, plane: ControlPlane) -> None:
        self.refusing: dict[str, str] = {}  # by node: the reason, such as OutOfcpu, for which it admits no pod
        self._plane = plane
        self._changed = threading.Condition()
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._stopping = threading.Event()
        self._watches: dict[str, socket.socket] = {}
        self._started: set[str] = set()  # these three hold UIDs
        self._ended: set[str] = set()
        self._leaving: set[str] = set()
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

    def finish(self, pod: Pod, exit_code: int = 0) -> None:
        """Ends a running pod now."""
        if pod["metadata"]["uid"] not in self._ended:
            ending = {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed", "finishedAt": _now()}
            self._report(pod, "Failed" if exit_code else "Succeeded", {"terminated": ending})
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
        listed = node["status"].get("capacity", {})
        if missing := {name: "0" for name in _HUGE_PAGES if listed and name not in listed}:
            metadata = {"resourceVersion": node["metadata"]["resourceVersion"]}
            patch = {"metadata": metadata, "status": {"capacity": missing, "allocatable": missing}}
            path = f"/api/v1/nodes/{node['metadata']['name']}/status"
            self._after(0, lambda: self._plane.request("PATCH", path, patch, _MERGE))

    def _notice(self, pod: Pod) -> None:
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        uid = metadata["uid"]
        if phase in ("Succeeded", "Failed"):
            self._ended.add(uid)
        if "deletionTimestamp" in metadata:
            if uid not in self._leaving:
                self._leaving.add(uid)
                grace = metadata.get("deletionGracePeriodSeconds", 0)
                self._after(0 if grace == _DEFAULT_GRACE_SECONDS else grace, lambda: self._see_out(pod))
        elif uid not in self._started and uid not in self._ended:
            self._started.add(uid)
            self._after(0, lambda: self._start(pod))

    def _start(self, pod: Pod) -> None:
        if pod["status"]["phase"] == "Pending" and pod["metadata"]["uid"] not in self._ended:
            if reason := self.refusing.get(pod["spec"]["nodeName"]):
                self._write_status(pod, {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {reason}"})
                self._ended.add(pod["metadata"]["uid"])
                return
            self._report(pod, "Running", {"running": {"startedAt": _now()}})
        annotations = pod["metadata"].get("annotations", {})
        if "sim.pumice/run-for" in annotations:
            try:
                seconds = parse_duration(annotations["sim.pumice/run-for"])
                exit_code = int(annotations.get("sim.pumice/exit-code", "0"))
            except (FieldError, ValueError):
                seconds, exit_code = 0, 2  # as a program fails on a bad argument
            self._after(seconds, lambda: self.finish(pod, exit_code))

    def _see_out(self, pod: Pod) -> None:
        self.finish(pod, _SIGTERM_EXIT_CODE)  # a kubelet gives a pod its last phase before it lets it go
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._plane.request("DELETE", _path(pod), options)

    def _report(self, pod: Pod, phase: str, state: dict[str, Any]) -> None:
        running = phase == "Running"
        conditions = dict.fromkeys(("PodReadyToStartContainers", "Ready", "ContainersReady"), running)
        conditions["Initialized"] = True
        done = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": _now()}}
        status = {
            "phase": phase,
            "conditions": [{"type": name, "status": str(it)} for name, it in conditions.items()],
            "initContainerStatuses": [
                _container_status(it, state if it.get("restartPolicy") == "Always" else done)
                for it in pod["spec"].get("initContainers", ())
            ],
            "containerStatuses": [
                _container_status(it, state) for it in sorted(pod["spec"]["containers"], key=lambda it: it["name"])
            ],
        }
        if running:
            status["startTime"] = _now()
        self._write_status(pod, status)

    def _write_status(self, pod: Pod, status: Json) -> None:
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._plane.request("PATCH", f"{_path(pod)}/status", patch, _MERGE)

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


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _now() -> str:
    return format_time(time.time())
