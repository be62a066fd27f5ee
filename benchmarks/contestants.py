"""Running one scheduler on one workload."""

import http.client
import json
import re
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import cycle
from math import nan
from pathlib import Path

from benchmarks import claims, volumes
from benchmarks.processes import cpu_seconds, peak_mebibytes
from benchmarks.workloads import Json
from testbed.binaries import SetupError, binary
from testbed.cluster import Cluster
from testbed.control_plane import ControlPlane, free_ports

NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"
_PATHS = {"Node": NODES, "Pod": PODS, "PodGroup": "/apis/scheduling.volcano.sh/v1beta1/namespaces/default/podgroups"}
_PATHS |= {"PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses"} | claims.PATHS | volumes.PATHS
_VOLUMES = _PATHS["PersistentVolume"]
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_PATIENCE_SECONDS = 900
_VERSION = re.compile(rb'"resourceVersion":"(\d+)"')
_ADDED = b'{"type":"ADDED"'
_PLACEHOLDER = b'/placeholder":"true"'
CLIENT_QPS = 5000  # more than the API server can take

Process = subprocess.Popen[bytes]
Start = Callable[[], Process | None]


@dataclass(frozen=True)
class Result:
    node_of: dict[str, str]
    deciding_seconds: float
    wall_seconds: float
    bindings_per_second: float = nan  # from the first binding or eviction that is seen, to the last binding
    cpu_seconds: float = nan  # start-up included
    peak_mebibytes: float = nan

    @property
    def decisions_per_second(self) -> float:
        return len(self.node_of) / self.deciding_seconds


def simulate(objects: list[Json]) -> Result:
    """`pumice simulate`. Its deciding time is all but reading and printing, so it includes the simulated cluster."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as cluster:
        json.dump({"apiVersion": "v1", "kind": "List", "items": objects}, cluster)
        cluster.flush()
        command = [sys.executable, "-m", "pumice", "simulate", "-f", cluster.name, "-o", "json"]
        started = time.monotonic()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        wall = time.monotonic() - started
    result = json.loads(output)
    node_of = {event["name"]: event["node"] for event in result["events"] if event["type"] == "Bound"}
    return Result(node_of, result["summary"]["schedulingSeconds"], wall)


def kube_scheduler(objects: list[Json]) -> Result:
    """The default profile against a fresh API server. Its deciding time is its own metric, which leaves out binding."""
    with ControlPlane() as plane:
        load(plane, [each for each in objects if each["kind"] != "PodGroup"])
        [port] = free_ports(1)
        result = measure(plane, objects, lambda: _start_kube_scheduler(plane, port))
        deciding = _metric(plane, port, "scheduler_scheduling_algorithm_duration_seconds_sum")
        return replace(result, deciding_seconds=deciding)


def pumice(objects: list[Json]) -> Result:
    """`pumice run` against a fresh API server, under the RBAC and the FlowSchema that it ships."""
    with ControlPlane() as plane:
        kubeconfig = Cluster(plane).pumice_kubeconfig()
        load(plane, objects)
        return measure(plane, objects, lambda: start_pumice(plane, kubeconfig))


def ceiling(objects: list[Json]) -> Result:
    """Ready-made bindings, dealt to the nodes in turn: as fast as the API server takes them."""
    nodes, pods = ([each["metadata"]["name"] for each in objects if each["kind"] == kind] for kind in ("Node", "Pod"))
    with ControlPlane() as plane, ThreadPoolExecutor(32) as pool:
        load(plane, [each for each in objects if each["kind"] != "PodGroup"])

        def bind(pod: str, node: str) -> None:
            plane.request("POST", f"{PODS}/{pod}/binding", {"metadata": {"name": pod}, "target": {"name": node}})

        def send() -> None:
            pool.map(bind, pods, cycle(nodes))

        return measure(plane, objects, send)


def load(plane: ControlPlane, objects: list[Json]) -> None:
    def create(manifest: Json) -> None:
        plane.request("POST", _PATHS[manifest["kind"]], manifest)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, objects))
    if any(each["kind"] == "PersistentVolume" and "claimRef" not in each["spec"] for each in objects):
        # Only the volume controller makes them available, and binds the one that a scheduler picks.
        plane.start_controller_manager("persistentvolume-binder-controller")
        while any(each["status"]["phase"] == "Pending" for each in plane.request("GET", _VOLUMES)["items"]):
            time.sleep(2)


def start_pumice(plane: ControlPlane, kubeconfig: Path) -> Process:
    return plane.spawn(sys.executable, "-m", "pumice", "run", f"--kubeconfig={kubeconfig}")


def pods_version(plane: ControlPlane) -> str:
    return plane.request("GET", f"{PODS}?limit=1")["metadata"]["resourceVersion"]


def watch_bindings(plane: ControlPlane, version: str) -> Iterator[float]:
    """When each binding after `version` is seen."""
    return (time.monotonic() for line in _bound_pods(plane, version, _PATIENCE_SECONDS) if line.startswith(_ADDED))


def await_bindings(
    plane: ControlPlane, count: int, start: Start, seconds: int = _PATIENCE_SECONDS
) -> tuple[Process | None, float]:
    """Starts a scheduler, and returns it with its pods a second, once it has bound `count` or had its time."""
    watcher = ThreadPoolExecutor(1)
    watching = watcher.submit(_rate, _bound_pods(plane, pods_version(plane), seconds), count)
    watcher.shutdown(wait=False)  # after a failure, the watch ends with the API server
    process = start()
    while not wait([watching], timeout=1).done:
        if process and process.poll() is not None:
            log = (plane.folder / f"{Path(process.args[0]).name}.log").read_text()
            raise SetupError(f"the scheduler has ended\n{log[-1500:]}")
    return process, watching.result()


def measure(plane: ControlPlane, objects: list[Json], start: Start, seconds: int = _PATIENCE_SECONDS) -> Result:
    names = {each["metadata"]["name"] for each in objects if each["kind"] == "Pod"}
    waiting = sum(each["kind"] == "Pod" and "nodeName" not in each["spec"] for each in objects)
    started = time.monotonic()
    process, rate = await_bindings(plane, waiting, start, seconds)
    wall = time.monotonic() - started
    cost = (
        (cpu_seconds(process.pid), peak_mebibytes(process.pid)) if process and sys.platform == "linux" else (nan, nan)
    )
    pods = plane.request("GET", PODS)["items"]
    node_of = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}
    return Result({name: node for name, node in node_of.items() if node and name in names}, nan, wall, rate, *cost)


def _bound_pods(plane: ControlPlane, version: str, seconds: int) -> Iterator[bytes]:
    """The changes to pods that have a node. To this watch, a pod is added when it is bound."""
    deadline = time.monotonic() + seconds
    while (left := round(deadline - time.monotonic())) > 0:  # the server ends a watch that falls behind
        query = f"watch=1&resourceVersion={version}&fieldSelector=spec.nodeName%21%3D&timeoutSeconds={left}"
        with plane.stream(f"{PODS}?{query}", timeout=left + 30, accept=_METADATA_ONLY) as watch:
            for line in watch:
                if not (found := _VERSION.search(line)):
                    raise SetupError(f"the watch on pods has failed: {line.decode()}")
                version = found[1].decode()
                yield line


def _rate(bound_pods: Iterator[bytes], count: int) -> float:
    """A victim starts the clock but is not counted. So does one of YuniKorn's placeholders, a gang's first step."""
    first, seen = None, 0
    for pod in bound_pods:
        first = first or time.monotonic()
        seen += pod.startswith(_ADDED) and _PLACEHOLDER not in pod
        if seen == count:
            break
    return seen / (time.monotonic() - first) if first and seen > 1 else 0


def _start_kube_scheduler(plane: ControlPlane, port: int) -> Process:
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": CLIENT_QPS, "burst": CLIENT_QPS},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "volcano"}],
    }
    (plane.folder / "scheduler.json").write_text(json.dumps(configuration))
    return plane.spawn(
        binary("kube-scheduler"),
        "--config=scheduler.json",
        "--cert-dir=scheduler-certs",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        "--authorization-always-allow-paths=/metrics",
    )


def _metric(plane: ControlPlane, port: int, name: str) -> float:
    context = ssl.create_default_context(cafile=plane.folder / "scheduler-certs" / "kube-scheduler.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=30)
    connection.request("GET", "/metrics")
    [value] = re.findall(rf"^{name} (\S+)", connection.getresponse().read().decode(), re.MULTILINE)
    return float(value)
