"""Running one scheduler on one workload."""

import http.client
import json
import re
import ssl
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice

from benchmarks.workloads import Json
from testbed.binaries import binary
from testbed.control_plane import ControlPlane, free_ports

_NODES, _PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_PATIENCE_SECONDS = 900


@dataclass(frozen=True)
class Result:
    node_of: dict[str, str]
    deciding_seconds: float
    wall_seconds: float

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
        with ThreadPoolExecutor(8) as pool:
            for kind, path in (("Node", _NODES), ("Pod", _PODS)):
                list(pool.map(partial(_create, plane, path), (each for each in objects if each["kind"] == kind)))
        version = plane.request("GET", f"{_PODS}?limit=1")["metadata"]["resourceVersion"]
        started = time.monotonic()
        port = _start_kube_scheduler(plane)
        _await_bindings(plane, version, sum(each["kind"] == "Pod" for each in objects))
        wall = time.monotonic() - started
        pods = plane.request("GET", _PODS)["items"]
        node_of = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"]}
        return Result(node_of, _metric(plane, port, "scheduler_scheduling_algorithm_duration_seconds_sum"), wall)


def _create(plane: ControlPlane, path: str, manifest: Json) -> None:
    plane.request("POST", path, manifest)


def _start_kube_scheduler(plane: ControlPlane) -> int:
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "volcano"}],
    }
    (plane.folder / "scheduler.json").write_text(json.dumps(configuration))
    [port] = free_ports(1)
    plane.spawn(
        binary("kube-scheduler"),
        "--config=scheduler.json",
        "--cert-dir=scheduler-certs",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        "--authorization-always-allow-paths=/metrics",
    )
    return port


def _await_bindings(plane: ControlPlane, version: str, count: int) -> None:
    query = f"watch=1&resourceVersion={version}&fieldSelector=spec.nodeName%21%3D&timeoutSeconds={_PATIENCE_SECONDS}"
    with plane.stream(f"{_PODS}?{query}", timeout=_PATIENCE_SECONDS + 30, accept=_METADATA_ONLY) as watch:
        list(islice((True for line in watch if line.startswith(b'{"type":"ADDED"')), count))


def _metric(plane: ControlPlane, port: int, name: str) -> float:
    context = ssl.create_default_context(cafile=plane.folder / "scheduler-certs" / "kube-scheduler.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=30)
    connection.request("GET", "/metrics")
    [value] = re.findall(rf"^{name} (\S+)", connection.getresponse().read().decode(), re.MULTILINE)
    return float(value)
